"""The operands of a sparse input: read as the flags say and measured on the host, then sent to a device."""

import dataclasses
from functools import cached_property
from typing import NamedTuple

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
    is_dominant,
    is_flow_like,
    joined,
    off_diagonal,
    offsets,
    scaled,
    sparse_operand,
    triangle,
)
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import operands, saved, structures
from cusolve_cli.core.job import Job
from cusolve_cli.core.operands import DenseOperands, Operands
from cusolve_cli.core.plan import Attempt
from cusolve_cli.core.structures import NEARLY_HERMITIAN, Structures, symmetry_tolerance, symmetry_weights
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.problem import Problem
from cusolve_cli.products import Rows, SparseTriangle
from cusolve_cli.sources import Source, stored_type

# Most matrices show in their first rows that they are not triangular, or not symmetric.
_FIRST_ROWS = 2000


class _Matrix(NamedTuple):
    values: Csr
    pattern: Pattern


class _Graph:
    def __init__(self, values: Csr, pattern: Pattern) -> None:
        self._values, self._pattern = values, pattern

    @property
    def front(self) -> float:
        return self._pattern.front

    @cached_property
    def is_dominant(self) -> bool:
        return is_dominant(self._values)

    @cached_property
    def is_flow_like(self) -> bool:
        return is_flow_like(self._values)


class SparseOperands(Operands[_Matrix]):
    """A stack of one. An input that cannot be used raises."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, 0, 1)
        self._placed: dict[str, tuple[Operand, Operand | None]] = {}
        self._dense: DenseOperands | None = None
        with job.phase("read"), np.errstate(all="ignore"):
            self._a, self._mass = self._measure(self._load_a(), "The matrix"), None
            if job.options.mass and job.second:
                self._mass = self._measure(self._load(job.second, job.options, job.second_name), "The mass")
            self.means = sparse_means(self._a.values) if job.options.center else None
        pattern, series = self._a.pattern, job.session.series
        job.facts = dataclasses.replace(
            job.facts,
            continues_sequence=pattern is series.pattern,
            repeats_pattern=pattern is series.last_factored and job.facts.count > 1,
            earlier_products=series.products * (pattern is series.last_iterated and job.facts.count > 1),
            graph=_Graph(*self._a) if job.facts.is_square else None,
        )

    def problem(self, attempt: Attempt, backend: Backend, members: Host) -> Problem:
        if not attempt.method.sparse:
            return self._made_dense(backend).problem(attempt, backend, members)
        with self._job.phase("startup"):
            backend.prepare_sparse()
        with self._job.phase("read", backend):
            if backend.name not in self._placed:
                self._placed[backend.name] = self._place_a(backend), self._place_second(backend)
            engine = self._job.session.engine(attempt.method.engine or "superlu", backend)
            engine.on_progress = self._job.show_progress
            for operand in self._placed[backend.name]:
                if isinstance(operand, SparseOperand):
                    operand.engine = engine
            return self._problem(attempt, members, *self._placed[backend.name])

    def _asymmetry(self, matrix: _Matrix, lenient: bool) -> Host:
        peaks = _row_peaks(matrix.values)
        return _asymmetry(matrix.values, structures.lenient_peaks(peaks) if lenient else peaks)

    def _worst_asymmetry(self, matrix: _Matrix, local: int) -> str:
        gaps = _gaps(*matrix, conjugate=True)
        i, j = _place(gaps, int(gaps.data.argmax()))
        return structures.unequal_mirrors(i, j, matrix.values[i, j], matrix.values[j, i])

    def _load(self, source: Source, options: Options, name: str) -> Csr:
        """A or the mass: --transpose, then --fill, then a unit diagonal, then --symmetrize."""
        a = _read_csr(source)
        a = stored = canonical(a.T) if options.transpose else a
        a = triangle(a, options.fill == "lower") if options.fill else a
        # Under auto, --unit-diagonal is refactor's unless the matrix is a triangle.
        is_triangle = options.is_triangular and (options.method != "auto" or any(_triangles(a)))
        if is_triangle and (options.unit_diagonal or "").startswith("assumed"):
            a = joined(off_diagonal(a), sparse.eye_array(*a.shape, dtype=a.dtype))
        _require_usable(a, self._job.facts.dtype, name)
        if not is_triangle and (mirror := operands.mirror_of(source, options)):
            other = off_diagonal(a).T
            a = joined(a, other if mirror == "plain" else -other if mirror == "skew" else other.conj())
            if mirror == "conjugate" and a.dtype.kind == "c":
                _make_diagonal_real(self._job, a, stored, name)
        if options.symmetrize:
            self._note_symmetrizing(_asymmetry(a, _row_peaks(a)), name)
            a = joined(a / 2, a.conj().T / 2)
        return a

    def _load_a(self) -> Csr:
        job = self._job
        a = (
            self._load(job.source, job.options_of_a, "The matrix")
            if job.source
            else self._product_of_factors()
        )
        return canonical(a.conj().T) if job.options.adjoint else a

    def _product_of_factors(self) -> Csr:
        job = self._job
        assert job.saved is not None
        rows, lower, upper, columns = saved.load_factors(job.backend("cpu"), job.saved, self.members)
        assert isinstance(rows, Rows) and isinstance(columns, Rows)
        assert isinstance(lower, SparseTriangle) and isinstance(upper, SparseTriangle)
        ones = sparse.eye_array(lower.operand.shape[1], format="csr")
        left, right = (
            one.operand.matrix + ones if one.unit else one.operand.matrix for one in (lower, upper)
        )
        return canonical((left @ right)[rows.order[0]][:, np.argsort(columns.order[0])])

    def _measure(self, values: Csr, name: str) -> _Matrix:
        series = self._job.session.series
        earlier = series.pattern, series.last_factored, series.last_iterated
        known = (one for one in earlier if one and one.matches(values))
        matrix = _Matrix(values, next(known, None) or Pattern(values))
        self._note_structure(matrix, _measure_structure(*matrix, self._job.facts.dtype), name)
        return matrix

    def _place_a(self, backend: Backend) -> Operand:
        a = sparse_operand(backend, *self._a)
        return a if self.means is None else CenteredOperand(a, self.means)

    def _place_second(self, backend: Backend) -> Operand | None:
        if self._mass is not None:
            return sparse_operand(backend, *self._mass)
        if self._job.second is None:
            return None
        columns = operands.load_columns(self._job, backend, 0, 1)
        if defects := operands.defects_of(columns, self._job.facts.dtype):
            raise InvalidInputError(f"{self._job.second_name} {defects[0]}")
        return columns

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


def _place(a: Csr, entry: int) -> tuple[int, int]:
    return int(np.searchsorted(a.indptr, entry, side="right")) - 1, int(a.indices[entry])


def _require_usable(a: Csr, dtype: DType, name: str) -> None:
    sizes, limits = np.abs(a.data.astype("D") if a.dtype.char == "F" else a.data), np.finfo(dtype)
    peak = float(sizes.max(initial=0))
    if not np.isfinite(peak):
        entry = int(np.isfinite(sizes).argmin())
        raise InvalidInputError(f"{name} {operands.bad_entry(a.data[entry], *_place(a, entry))}")
    if peak > float(limits.max) or (epsilon(dtype) > epsilon(a.dtype) and 0 < peak < limits.tiny):
        raise InvalidInputError(f"{name} {operands.out_of_range(peak)}")


def _row_peaks(a: Csr) -> Host:
    peaks, filled = np.zeros(a.shape[0]), np.flatnonzero(np.diff(a.indptr))
    peaks[filled] = np.maximum.reduceat(np.abs(a.data), a.indptr[filled])
    return peaks


def _make_diagonal_real(job: Job, a: Csr, stored: Csr, name: str) -> None:
    diagonal, peaks, tolerance = a.diagonal(), _row_peaks(a), symmetry_tolerance(a.shape[0], job.facts.dtype)
    shares = operands.imaginary_shares(diagonal, peaks)
    entry = int(shares.argmax())
    if shares[entry] > max(NEARLY_HERMITIAN, tolerance):
        looks_hermitian = (2 * _asymmetry(stored, peaks) < _asymmetry(stored, peaks, conjugate=False)).item()
        defect = operands.complex_diagonal(diagonal[entry], entry, looks_hermitian)
        raise InvalidInputError(f"{name} {defect}")
    if shares[entry] > tolerance:
        job.warn(operands.dropped_imaginary_parts(shares[entry]))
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


def _asymmetry(a: Csr, peaks: Host, conjugate: bool = True) -> Host:
    """As that of a dense matrix."""
    weights, half = symmetry_weights(peaks), a / 2
    gaps = abs(half - (half.conj() if conjugate else half).T).astype(float)
    return np.array([2 * scaled(gaps, weights, weights).data.max(initial=0)])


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
        self._stored = a.with_values(a.matrix.data - under)
        self._under = a.with_values(under)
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
