"""The operands of a sparse input: measured once on the host, and sent where an attempt needs them."""

import dataclasses

import numpy as np
from scipy import sparse

from cusolve_cli import methods
from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Host
from cusolve_cli.backends.operand import Operand
from cusolve_cli.backends.sparse import Csr, Pattern, canonical, joined, prepare_device, sparse_operand
from cusolve_cli.core import reading, saved, sparse_reading, structures
from cusolve_cli.core.job import Job
from cusolve_cli.core.operands import DenseOperands, load_columns, refusal
from cusolve_cli.core.structures import Structures
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.methods.sparse_centering import CenteredOperand, sparse_means
from cusolve_cli.options import Options
from cusolve_cli.plan.facts import Attempt
from cusolve_cli.plan.ladders import StructureError
from cusolve_cli.problem import Problem, Sequence, Structure
from cusolve_cli.products import Rows, SparseTriangle
from cusolve_cli.sources import Source


@dataclasses.dataclass(frozen=True)
class _Measured:
    matrix: Csr
    pattern: Pattern
    structures: Structures


class SparseOperands:
    """A stack of one, with the attributes of `DenseOperands`. An input that cannot be used raises."""

    held = None

    def __init__(self, job: Job) -> None:
        self._job = job
        self.members = self.usable = np.arange(1)
        self.defects: dict[int, str] = {}
        self.warnings: list[tuple[int, str]] = []
        self.asymmetry: Host | None = None
        self._sequence: Sequence = job.session.carried.setdefault("sequence", Sequence())
        self._placed: dict[str, tuple[Operand, Operand | None]] = {}
        self._dense: DenseOperands | None = None
        with job.phase("read"), np.errstate(all="ignore"):
            self._a = self._measured(self._load_a(), "The matrix")
            self._mass = None
            if job.options.mass and job.second:
                mass = self._load(job.second, job.options, job.second_name)
                self._mass = self._measured(mass, "The mass")
            self.means = sparse_means(self._a.matrix) if job.options.center else None
        job.facts = dataclasses.replace(
            job.facts, continues_sequence=self._a.pattern is self._sequence.pattern
        )

    def structure(self, members: Host) -> Structure:
        own = self._a.structures
        return (own if self._mass is None else own.with_mass(self._mass.structures)).shared_by(members)

    def problem(self, attempt: Attempt, backend: Backend, members: Host) -> Problem:
        job = self._job
        if not attempt.sparse:
            return self._made_dense(backend).problem(attempt, backend, members)
        with job.phase("startup"):
            prepare_device(backend)
            methods.load(job.options.command, attempt.method, attempt.variant, sparse=True)
        with job.phase("read", backend):
            if backend.name not in self._placed:
                self._placed[backend.name] = self._place_a(backend), self._place_second(backend)
            operands, structure = self._placed[backend.name], self.structure(members)
            problem = Problem(
                job.options, job.facts.dtype, *operands, structure, attempt.variant, self._sequence
            )
            return saved.with_factors(problem, job.saved, members) if job.saved else problem

    def explain(self, error: StructureError) -> str:
        is_of_mass = self._mass is not None and self._a.structures.hermitian.all()
        name, one = ("the mass", self._mass) if self._mass and is_of_mass else ("this one", self._a)
        found = "" if error.needs == "triangular" else sparse_reading.worst_asymmetry(one.matrix, one.pattern)
        gap = sparse_reading.asymmetry(one.matrix, sparse_reading.row_peaks(one.matrix))
        own = one.structures._replace(nearly_hermitian=np.array([gap <= structures.NEARLY_HERMITIAN]))
        return refusal(error, self._job.options, name, found, own.shared_by(self.members))

    def _load(self, source: Source, options: Options, name: str) -> Csr:
        a = sparse_reading.load_matrix(source, options, self._job.facts.dtype, name, self._job.warn)
        if not options.symmetrize:
            return a
        gap = np.array([sparse_reading.asymmetry(a, sparse_reading.row_peaks(a))])
        self.warnings += structures.symmetrizing_warnings(gap, name)
        self.asymmetry = np.maximum(gap, 0 if self.asymmetry is None else self.asymmetry)
        return joined(a / 2, a.conj().T / 2)

    def _load_a(self) -> Csr:
        job = self._job
        if job.source is not None:
            a = self._load(job.source, job.reading, "The matrix")
        else:
            a = self._product_of_factors()
        return canonical(a.conj().T) if job.options.adjoint else a

    def _product_of_factors(self) -> Csr:
        assert self._job.saved is not None
        rows, lower, upper, columns = saved.load_factors(
            self._job.backend("cpu"), self._job.saved, self.members
        )
        assert isinstance(rows, Rows) and isinstance(columns, Rows)
        assert isinstance(lower, SparseTriangle) and isinstance(upper, SparseTriangle)
        ones = sparse.eye_array(lower.operand.shape[1], format="csr")
        left, right = (
            one.operand.matrix + ones if one.unit else one.operand.matrix for one in (lower, upper)
        )
        return canonical((left @ right)[rows.order[0]][:, np.argsort(columns.order[0])])

    def _measured(self, matrix: Csr, name: str) -> _Measured:
        job, known = self._job, self._sequence.pattern
        pattern = known if known and known.matches(matrix) else Pattern(matrix)
        found = sparse_reading.measure_structure(matrix, pattern, job.facts.dtype)
        if not (job.saved or reading.is_triangular_job(job.options)):
            self.warnings += (found.of_adjoint() if job.options.adjoint else found).empty_triangles(name)
        if job.options.command == "eig" and not found.hermitian.all():
            peaks = structures.lenient_peaks(sparse_reading.row_peaks(matrix))
            gap = np.array([sparse_reading.asymmetry(matrix, peaks)])
            found = found._replace(nearly_hermitian=gap <= structures.NEARLY_HERMITIAN)
            self.warnings += structures.nearly_hermitian_warnings(gap, found.nearly_hermitian, name)
        return _Measured(matrix, pattern, found)

    def _place_a(self, backend: Backend) -> Operand:
        a = sparse_operand(backend, self._a.matrix, self._a.pattern)
        return a if self.means is None else CenteredOperand(a, self.means)

    def _place_second(self, backend: Backend) -> Operand | None:
        if self._mass is not None:
            return sparse_operand(backend, self._mass.matrix, self._mass.pattern)
        if self._job.second is None:
            return None
        loaded = load_columns(self._job, backend, 0, 1)
        if loaded.defects:
            raise InvalidInputError(f"{self._job.second_name} {loaded.defects[0]}")
        return loaded.operand

    def _made_dense(self, backend: Backend) -> DenseOperands:
        if self._dense is None:
            self._dense = DenseOperands(self._job, backend, 0, 1)
        if self._dense.defects:
            raise InvalidInputError(self._dense.defects[0])
        return self._dense
