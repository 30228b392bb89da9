"""The operands of a sparse input: read as the flags say and measured on the host, then sent to a device."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import sparse

from cusolve_cli.backends.arrays import Kind, Per, Scale
from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, double_type, epsilon, host_array
from cusolve_cli.backends.operand import Operand
from cusolve_cli.backends.sparse import (
    Csr,
    Pattern,
    SparseOperand,
    canonical,
    entries_where,
    joined,
    offsets,
    scaled,
    sparse_operand,
    triangle,
)
from cusolve_cli.commands.declaration import Options, Structure
from cusolve_cli.core import saved, structures
from cusolve_cli.core.job import Job
from cusolve_cli.core.operands import (
    DenseOperands,
    bad_entry,
    complex_diagonal,
    dropped_imaginary_parts,
    imaginary_shares,
    load_columns,
    mirror_of,
    out_of_range,
    refusal,
)
from cusolve_cli.core.plan import Attempt, StructureError
from cusolve_cli.core.structures import (
    NEARLY_HERMITIAN,
    Structures,
    symmetry_tolerance,
    symmetry_weights,
    unequal_mirrors,
)
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.problem import Problem
from cusolve_cli.products import Rows, SparseTriangle
from cusolve_cli.sources import Source, stored_type

# Most matrices show in their first rows that they are not triangular, or not symmetric.
_FIRST_ROWS = 2000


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
            job.facts, continues_sequence=self._a.pattern is job.session.series.pattern
        )

    def structure(self, members: Host) -> Structure:
        own = self._a.structures
        return (own if self._mass is None else own.with_mass(self._mass.structures)).shared_by(members)

    def problem(self, attempt: Attempt, backend: Backend, members: Host) -> Problem:
        job = self._job
        if not attempt.method.sparse:
            return self._made_dense(backend).problem(attempt, backend, members)
        with job.phase("startup"):
            backend.prepare_sparse()
        with job.phase("read", backend):
            if backend.name not in self._placed:
                self._placed[backend.name] = self._place_a(backend), self._place_second(backend)
            operands, structure = self._placed[backend.name], self.structure(members)
            problem = Problem(
                job.options, job.facts.dtype, *operands, structure, attempt.method, series=job.session.series
            )
            return saved.with_factors(problem, job.saved, members) if job.saved else problem

    def explain(self, error: StructureError) -> str:
        is_of_mass = self._mass is not None and self._a.structures.hermitian.all()
        name, one = ("the mass", self._mass) if self._mass and is_of_mass else ("this one", self._a)
        found = "" if error.needs == "triangular" else _worst_asymmetry(one.matrix, one.pattern)
        gap = _asymmetry(one.matrix, _row_peaks(one.matrix))
        own = one.structures._replace(nearly_hermitian=np.array([gap <= structures.NEARLY_HERMITIAN]))
        return refusal(error, self._job.options, name, found, own.shared_by(self.members))

    def _load(self, source: Source, options: Options, name: str) -> Csr:
        a = _load_matrix(source, options, self._job.facts.dtype, name, self._job.warn)
        if not options.symmetrize:
            return a
        gap = np.array([_asymmetry(a, _row_peaks(a))])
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
        job, known = self._job, self._job.session.series.pattern
        pattern = known if known and known.matches(matrix) else Pattern(matrix)
        found = _measure_structure(matrix, pattern, job.facts.dtype)
        if not (job.saved or job.options.is_triangular):
            self.warnings += (found.of_adjoint() if job.options.adjoint else found).empty_triangles(name)
        if job.options.command.orders_by_symmetry and not found.hermitian.all():
            peaks = structures.lenient_peaks(_row_peaks(matrix))
            gap = np.array([_asymmetry(matrix, peaks)])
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


def _read_csr(source: Source) -> Csr:
    values = source.read()
    if not source.header.sparse:
        return sparse.csr_array(host_array(values).astype(stored_type(values.dtype), copy=False))
    return values.astype(stored_type(values.dtype), copy=False)


def _load_matrix(
    source: Source, options: Options, dtype: DType, name: str, warn: Callable[[str], None]
) -> Csr:
    """A or the mass: --transpose, then --fill, then a unit diagonal. Raises if it cannot be used."""
    a = _read_csr(source)
    a = stored = canonical(a.T) if options.transpose else a
    a = triangle(a, options.fill == "lower") if options.fill else a
    # Under auto, --unit-diagonal is refactor's unless the matrix is a triangle.
    is_triangle = options.is_triangular and (options.method != "auto" or any(_triangles(a)))
    if is_triangle and (options.unit_diagonal or "").startswith("assumed"):
        a = joined(entries_where(a, offsets(a) != 0), sparse.eye_array(*a.shape, dtype=a.dtype))
    _require_usable(a, dtype, name)
    mirror = None if is_triangle else mirror_of(source, options)
    if mirror is None:
        return a
    other = entries_where(a, offsets(a) != 0).T
    a = joined(a, other if mirror == "plain" else -other if mirror == "skew" else other.conj())
    if mirror == "conjugate" and a.dtype.kind == "c":
        _make_diagonal_real(a, stored, dtype, name, warn)
    return a


def _place(a: Csr, entry: int) -> tuple[int, int]:
    return int(np.searchsorted(a.indptr, entry, side="right")) - 1, int(a.indices[entry])


def _require_usable(a: Csr, dtype: DType, name: str) -> None:
    sizes, limits = np.abs(a.data.astype("D") if a.dtype.char == "F" else a.data), np.finfo(dtype)
    peak = float(sizes.max(initial=0))
    if not np.isfinite(peak):
        entry = int(np.isfinite(sizes).argmin())
        raise InvalidInputError(f"{name} {bad_entry(a.data[entry], *_place(a, entry))}")
    if peak > float(limits.max) or (epsilon(dtype) > epsilon(a.dtype) and 0 < peak < limits.tiny):
        raise InvalidInputError(f"{name} {out_of_range(peak)}")


def _row_peaks(a: Csr) -> Host:
    peaks, filled = np.zeros(a.shape[0]), np.flatnonzero(np.diff(a.indptr))
    peaks[filled] = np.maximum.reduceat(np.abs(a.data), a.indptr[filled])
    return peaks


def _make_diagonal_real(a: Csr, stored: Csr, dtype: DType, name: str, warn: Callable[[str], None]) -> None:
    diagonal, tolerance = a.diagonal(), symmetry_tolerance(a.shape[0], dtype)
    shares = imaginary_shares(diagonal, _row_peaks(a))
    entry = int(shares.argmax())
    if shares[entry] > max(NEARLY_HERMITIAN, tolerance):
        looks_hermitian = 2 * _asymmetry(stored, _row_peaks(a)) < _asymmetry(
            stored, _row_peaks(a), conjugate=False
        )
        raise InvalidInputError(f"{name} {complex_diagonal(diagonal[entry], entry, looks_hermitian)}")
    if shares[entry] > tolerance:
        warn(dropped_imaginary_parts(shares[entry]))
    a.data.imag[offsets(a) == 0] = 0


def _triangles(a: Csr) -> tuple[bool, bool]:
    """Whether it is lower triangular, and whether upper. Stored zeros do not count."""
    for part in (a[:_FIRST_ROWS], a):
        where = offsets(part)[part.data != 0]
        lower, upper = bool(where.max(initial=0) <= 0), bool(where.min(initial=0) >= 0)
        if not (lower or upper):
            break
    return lower, upper


def _gaps(a: Csr, pattern: Pattern, conjugate: bool) -> Csr:
    """The gaps between mirrored entries, relative to the peaks of their two rows."""
    transposed, places = pattern.transposed
    mirrored = a.data[places].conj() if conjugate else a.data[places]
    if pattern.is_symmetric and np.array_equal(a.data, mirrored):
        return sparse.csr_array(a.shape)
    return _weighted(a - transposed.filled(mirrored), a)


def _weighted(gaps: Csr, rows: Csr) -> Csr:
    weights = symmetry_weights(_row_peaks(rows))
    return scaled(abs(gaps).astype(float), weights, weights)


def _asymmetry(a: Csr, peaks: Host, conjugate: bool = True) -> float:
    """As that of a dense matrix."""
    weights, half = symmetry_weights(peaks), a / 2
    gaps = abs(half - (half.conj() if conjugate else half).T).astype(float)
    return 2 * float(scaled(gaps, weights, weights).data.max(initial=0))


def _measure_structure(a: Csr, pattern: Pattern, dtype: DType) -> Structures:
    if a.shape[0] != a.shape[1]:
        return Structures(*np.zeros((len(Structures._fields), 1), bool))
    tolerance = symmetry_tolerance(int(pattern.lengths.max()), dtype)
    first_rows = a[:_FIRST_ROWS]
    corner = first_rows[:, :_FIRST_ROWS]

    def mirrors(conjugate: bool) -> bool:
        gaps = _weighted(corner - (corner.conj() if conjugate else corner).T, first_rows)
        if gaps.data.max(initial=0) > tolerance:
            return False
        return bool(_gaps(a, pattern, conjugate).data.max(initial=0) <= tolerance)

    symmetric = mirrors(False)
    hermitian = mirrors(True) if a.dtype.kind == "c" else symmetric
    positive = hermitian and (a.diagonal().real > 0).all()
    return Structures(*np.array([*_triangles(a), hermitian, symmetric, positive, hermitian])[:, None])


def _worst_asymmetry(a: Csr, pattern: Pattern) -> str:
    gaps = _gaps(a, pattern, conjugate=True)
    i, j = _place(gaps, int(gaps.data.argmax()))
    return unequal_mirrors(i, j, a[i, j], a[j, i])


def sparse_means(matrix: Csr) -> Host:
    """(1, n), in double. SciPy adds up a stored column pairwise."""
    columns = matrix.astype(double_type(matrix.dtype)).tocsc() / matrix.shape[0]
    return np.asarray(columns.sum(axis=0)).reshape(1, -1)


class CenteredOperand(Operand):
    """Centering would fill a sparse matrix, so the means are taken away in each product instead."""

    def __init__(self, a: SparseOperand, means: Host) -> None:
        self.backend, self.shape, self.dtype = a.backend, a.shape, a.matrix.dtype
        self._a, self._means = a, means
        under = means[0, a.pattern.columns]
        self._stored, self._under = (
            sparse_operand(a.backend, a.pattern.filled(values), a.pattern)
            for values in (a.matrix.data - under, under)
        )
        # What is taken away is this column times this row.
        self._outer = [self.backend.upload(v) for v in (np.ones((1, a.shape[1], 1)), means[:, None, :])]

    @property
    def diagonal(self) -> Host:
        return np.asarray(self._a.diagonal - self._means[:, : min(self.shape[1:])])

    def times(self, x: Array, adjoint: bool = False) -> Array:
        backend, out = self.backend, self._a.times(x, adjoint)
        last, first = (backend.copy(v, out.dtype) for v in self._outer[:: -1 if adjoint else 1])
        weights = backend.matmul(first, backend.copy(x, out.dtype), adjoint_a=adjoint)
        return backend.matmul(last, weights, adjoint_a=adjoint, factor=-1, add_to=out)

    def magnitudes(self, kind: Kind, per: Per, row_scale: Scale = None, column_scale: Scale = None) -> Host:
        """A largest magnitude may be too high: it counts a column's mean also where an entry is stored."""
        scales = row_scale, column_scale
        rows, columns = (
            np.broadcast_to(1.0 if scale is None else scale, (1, size))
            for scale, size in zip(scales, self.shape[1:], strict=True)
        )
        rows, columns = rows / rows.max(), np.abs(self._means) * rows.max() * columns
        if kind == "squares":
            rows, columns = rows**2, columns**2
        reduce = np.max if kind == "max" else np.sum
        of_means = columns * reduce(rows) if per == "column" else rows * reduce(columns)
        of_means = reduce(of_means, axis=1) if per == "matrix" else of_means
        stored = self._stored.magnitudes(kind, per, *scales)
        if kind == "max":
            return np.asarray(np.maximum(stored, of_means))
        return np.asarray(stored + np.maximum(of_means - self._under.magnitudes(kind, per, *scales), 0))
