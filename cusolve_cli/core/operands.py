"""The operands of a span of a stack: read and measured once, and moved to where an attempt needs them."""

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Host, double_type, transposed
from cusolve_cli.backends.operand import DenseOperand
from cusolve_cli.core import reading, saved, structures
from cusolve_cli.core.job import Job
from cusolve_cli.core.reading import Loaded
from cusolve_cli.core.structures import Structures
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.methods.centering import centered
from cusolve_cli.options import Options
from cusolve_cli.plan.facts import Attempt
from cusolve_cli.plan.ladders import NEEDS, StructureError, fits
from cusolve_cli.problem import Problem, Structure
from cusolve_cli.sources import ArraySource


def refusal(error: StructureError, options: Options, name: str, found: str, structure: Structure) -> str:
    """Completes a plan's refusal with the entries that show it, and with advice that keeps the problem."""
    if error.needs == "triangular":
        return f"{error}, and this one has entries in both triangles. To use one of them, give --fill."
    if structure.lower != structure.upper:
        advice = (
            f"If it is one half of a symmetric matrix, give --fill {'lower' if structure.lower else 'upper'}."
        )
    elif structure.nearly_hermitian:
        advice = "If that is rounding, give --symmetrize."
    else:
        advice = f"Leave out {options.limited_by.removeprefix(f'{options.command} with ')}."
    return f"{error}, but in {name} {found}. {advice}"


def load_columns(job: Job, backend: Backend, start: int, stop: int) -> Loaded:
    """B or C, dense whatever its file holds."""
    source, shape = job.second, job.second_shape
    assert source is not None and shape is not None
    if shape.is_vector:
        values = source.read().toarray() if source.header.sparse else source.read()
        array = reading.read_stack(
            backend, ArraySource(values.reshape(shape.members, shape.rows, 1)), start, stop
        )
    else:
        array = reading.read_stack(backend, source, start, stop)
        array = transposed(array) if job.options.transpose else array
    return reading.inspect(backend, array, job.facts.dtype)


class DenseOperands:
    def __init__(self, job: Job, backend: Backend, start: int, stop: int) -> None:
        self._job, self._start, self._stop = job, start, stop
        self.members = np.arange(start, stop)
        self.defects: dict[int, str] = {}
        """Why a member, counted in the whole stack, cannot be used."""
        self.warnings: list[tuple[int, str]] = []
        self.asymmetry: Host | None = None
        with backend.active(), job.phase("read", backend):
            self._a = self._usable(self._load_a(backend), "The matrix")
            self._second = self._load_second(backend)
            self._of_a = self._structures = self._measure(self._a, "The matrix")
            if job.options.mass and self._second:
                self._structures = self._of_a.with_mass(self._measure(self._second, "The mass"))
            if job.options.adjoint:
                self._a = DenseOperand(backend, backend.adjoint(self._a.array))
                self._structures = self._structures.of_adjoint()
            self._set_aside_misfits()
        self.means: Host | None = None
        if job.options.center:
            with backend.active(), job.phase("compute", backend):
                self._a, self.means = centered(self._a)

    @property
    def usable(self) -> Host:
        return np.setdiff1d(self.members, list(self.defects)) if self.defects else self.members

    @property
    def held(self) -> tuple[str, int]:
        """The device that holds the operands, and their bytes."""
        return self._a.backend.name, sum(
            operand.array.nbytes for operand in (self._a, self._second) if operand
        )

    def structure(self, members: Host) -> Structure:
        return self._structures.shared_by(members - self._start)

    def structure_groups(self) -> list[Host]:
        """The usable members, grouped so that each group gets the plan that its members would get alone."""
        members = self.usable
        codes = self._structures.codes()[members - self._start]
        return [members[codes == code] for code in np.unique(codes)]

    def kinds(self) -> list[Host]:
        """The usable members, parted only where one plan for all would change an answer or refuse it."""
        members, needs = self.usable, self._needs()
        if self._job.options.command != "eig" and fits(needs, True, self.structure(members)):
            return [members]
        found = self._structures
        kinds = found.lower if needs == "triangular" else found.hermitian + found.nearly_hermitian.astype(int)
        return [members[kinds[members - self._start] == kind] for kind in (2, 1, 0)]

    def problem(self, attempt: Attempt, backend: Backend, members: Host) -> Problem:
        job, structure = self._job, self.structure(members)
        with job.phase("read", backend):
            a = self._part(self._a, backend, members)
            second = self._second and self._part(self._second, backend, members)
            problem = Problem(job.options, job.facts.dtype, a, second, structure, attempt.variant)
            return saved.with_factors(problem, job.saved, members) if job.saved else problem

    def explain(self, error: StructureError) -> str:
        misfits = (m for m in self.usable if not fits(error.needs, True, self.structure(np.array([m]))))
        index = next(misfits, self.usable[-1])
        name, operand, local = "this one", self._a, int(index - self._start)
        with operand.backend.active():
            if self._job.options.mass and self._second and self._of_a.hermitian[local]:
                name, operand = "the mass", self._second
            found = structures.worst_asymmetry(operand, local)
            own = structures.measure(operand, self._job.facts.dtype)
            is_near = structures.asymmetry(operand, operand.row_peaks) <= structures.NEARLY_HERMITIAN
        if self._job.leading:
            name = f"{'matrix' if operand is self._a else 'the mass of'} {self._job.member_name(index)}"
        structure = own._replace(nearly_hermitian=is_near).shared_by(np.array([local]))
        return refusal(error, self._job.options, name, found, structure)

    def _load_a(self, backend: Backend) -> Loaded:
        job = self._job
        if job.source is not None:
            return reading.load_matrix(
                backend, job.source, self._start, self._stop, job.reading, job.facts.dtype
            )
        assert job.saved is not None
        factors = saved.load_factors(backend, job.saved, self.members)
        columns = job.facts.shape[1 if job.options.adjoint else 2]
        product = saved.multiplied_out(
            backend, factors, len(self.members), columns, double_type(job.header.dtype)
        )
        return reading.inspect(backend, product, job.facts.dtype)

    def _load_second(self, backend: Backend) -> DenseOperand | None:
        job, source, shape = self._job, self._job.second, self._job.second_shape
        if source is None or shape is None:
            return None
        start, stop = (self._start, self._stop) if shape.members > 1 else (0, 1)
        if job.options.mass:
            loaded = reading.load_matrix(backend, source, start, stop, job.options, job.facts.dtype)
        else:
            loaded = load_columns(job, backend, start, stop)
        name = job.second_name
        if shape.members > 1 or len(self.members) == 1:
            return self._usable(loaded, name)
        if loaded.defects:
            raise InvalidInputError(f"{name} {loaded.defects[0]}")
        return DenseOperand(backend, backend.broadcast(self._usable(loaded, name).array, len(self.members)))

    def _usable(self, loaded: Loaded, name: str) -> DenseOperand:
        for local, defect in loaded.defects.items():
            self.defects.setdefault(self._start + local, f"{name} {defect}")
        self._note(loaded.warnings)
        if loaded.asymmetry is not None:
            self._note(structures.symmetrizing_warnings(loaded.asymmetry, name))
            self.asymmetry = np.maximum(loaded.asymmetry, 0 if self.asymmetry is None else self.asymmetry)
        return loaded.operand

    def _note(self, warnings: list[tuple[int, str]]) -> None:
        self.warnings += [(self._start + local, text) for local, text in warnings]

    def _measure(self, operand: DenseOperand, name: str) -> Structures:
        job = self._job
        found = structures.measure(operand, job.facts.dtype)
        if not (job.saved or reading.is_triangular_job(job.options)):
            self._note(found.empty_triangles(name))
        if (
            job.options.command == "eig"
            and operand.shape[1] == operand.shape[2]
            and not found.hermitian.all()
        ):
            gaps = structures.asymmetry(operand, structures.lenient_peaks(operand.row_peaks))
            is_near = ~found.hermitian & (gaps <= structures.NEARLY_HERMITIAN)
            self._note(structures.nearly_hermitian_warnings(gaps, is_near, name))
            found = found._replace(nearly_hermitian=found.hermitian | is_near)
        return found

    def _needs(self) -> str | None:
        """The structure that the flags demand of every member, if they leave just one method."""
        if self._job.saved:
            return None
        if reading.is_triangular_job(self._job.options):
            return "triangular"
        first, *others = self._job.options.candidates()
        return None if others or first.needs == "square" else first.needs

    def _set_aside_misfits(self) -> None:
        """A member without the structure that the flags demand does not lose the others."""
        needs = self._needs()
        if needs is None or not self._job.leading:
            return
        groups = [
            (members, fits(needs, True, self.structure(members))) for members in self.structure_groups()
        ]
        if any(fitting for _, fitting in groups):
            for member in (member for members, fitting in groups if not fitting for member in members):
                self.defects[int(member)] = (
                    f"It is not {NEEDS[needs]}, as {self._job.options.limited_by} needs."
                )

    def _part(self, operand: DenseOperand, backend: Backend, members: Host) -> DenseOperand:
        home, array = operand.backend, operand.array
        if len(members) < len(self.members):
            with home.active():
                array = home.copy(array, members=members - self._start)
        if home is not backend:
            with home.active():
                array = home.download(array)
            array = backend.upload(array)
        return operand if array is operand.array else DenseOperand(backend, array)
