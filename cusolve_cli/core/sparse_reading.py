"""Bring a sparse matrix into the form that the options say, on the host, and measure its structure."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from cusolve_cli.backends.layout import DType, Host, epsilon, host_array
from cusolve_cli.backends.sparse import (
    Csr,
    Pattern,
    canonical,
    entries_where,
    joined,
    offsets,
    scaled,
    triangle,
)
from cusolve_cli.core import reading
from cusolve_cli.core.shapes import stored_type
from cusolve_cli.core.structures import (
    NEARLY_HERMITIAN,
    Structures,
    symmetry_tolerance,
    symmetry_weights,
    unequal_mirrors,
)
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.options import Options
from cusolve_cli.sources import Source

# Most matrices show in their first rows that they are not triangular, or not symmetric.
_FIRST_ROWS = 2000


def read_csr(source: Source) -> Csr:
    values = source.read()
    if not source.header.sparse:
        return sparse.csr_array(host_array(values).astype(stored_type(values.dtype), copy=False))
    return values.astype(stored_type(values.dtype), copy=False)


def load_matrix(
    source: Source, options: Options, dtype: DType, name: str, warn: Callable[[str], None]
) -> Csr:
    """A or the mass: --transpose, then --fill, then a unit diagonal. Raises if it cannot be used."""
    a = read_csr(source)
    a = stored = canonical(a.T) if options.transpose else a
    a = triangle(a, options.fill == "lower") if options.fill else a
    # Under auto, --unit-diagonal is refactor's unless the matrix is a triangle.
    is_triangle = reading.is_triangular_job(options) and (options.method != "auto" or any(_triangles(a)))
    if is_triangle and (options.unit_diagonal or "").startswith("assumed"):
        a = joined(entries_where(a, offsets(a) != 0), sparse.eye_array(*a.shape, dtype=a.dtype))
    _require_usable(a, dtype, name)
    mirror = None if is_triangle else reading.mirror_of(source, options)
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
        raise InvalidInputError(f"{name} {reading.bad_entry(a.data[entry], *_place(a, entry))}")
    if peak > float(limits.max) or (epsilon(dtype) > epsilon(a.dtype) and 0 < peak < limits.tiny):
        raise InvalidInputError(f"{name} {reading.out_of_range(peak)}")


def row_peaks(a: Csr) -> Host:
    peaks, filled = np.zeros(a.shape[0]), np.flatnonzero(np.diff(a.indptr))
    peaks[filled] = np.maximum.reduceat(np.abs(a.data), a.indptr[filled])
    return peaks


def _make_diagonal_real(a: Csr, stored: Csr, dtype: DType, name: str, warn: Callable[[str], None]) -> None:
    diagonal, tolerance = a.diagonal(), symmetry_tolerance(a.shape[0], dtype)
    shares = reading.imaginary_shares(diagonal, row_peaks(a))
    entry = int(shares.argmax())
    if shares[entry] > max(NEARLY_HERMITIAN, tolerance):
        looks_hermitian = 2 * asymmetry(stored, row_peaks(a)) < asymmetry(
            stored, row_peaks(a), conjugate=False
        )
        raise InvalidInputError(f"{name} {reading.complex_diagonal(diagonal[entry], entry, looks_hermitian)}")
    if shares[entry] > tolerance:
        warn(reading.dropped_imaginary_parts(shares[entry]))
    a.data.imag[offsets(a) == 0] = 0


def _triangles(a: Csr) -> tuple[bool, bool]:
    """Whether it is lower triangular, and whether upper. Stored zeros do not count."""
    for part in (a[:_FIRST_ROWS], a):
        where = offsets(part)[part.data != 0]
        lower, upper = bool(where.max(initial=0) <= 0), bool(where.min(initial=0) >= 0)
        if not (lower or upper):
            break
    return lower, upper


def _asymmetry(a: Csr, pattern: Pattern, conjugate: bool) -> Csr:
    """The gaps between mirrored entries, relative to the peaks of their two rows."""
    transposed, places = pattern.transposed
    mirrored = a.data[places].conj() if conjugate else a.data[places]
    if pattern.is_symmetric and np.array_equal(a.data, mirrored):
        return sparse.csr_array(a.shape)
    return _weighted(a - transposed.filled(mirrored), a)


def _weighted(gaps: Csr, rows: Csr) -> Csr:
    weights = symmetry_weights(row_peaks(rows))
    return scaled(abs(gaps).astype(float), weights, weights)


def asymmetry(a: Csr, peaks: Host, conjugate: bool = True) -> float:
    """As that of a dense matrix."""
    weights, half = symmetry_weights(peaks), a / 2
    gaps = abs(half - (half.conj() if conjugate else half).T).astype(float)
    return 2 * float(scaled(gaps, weights, weights).data.max(initial=0))


def measure_structure(a: Csr, pattern: Pattern, dtype: DType) -> Structures:
    if a.shape[0] != a.shape[1]:
        return Structures(*np.zeros((len(Structures._fields), 1), bool))
    tolerance = symmetry_tolerance(int(pattern.lengths.max()), dtype)
    first_rows = a[:_FIRST_ROWS]
    corner = first_rows[:, :_FIRST_ROWS]

    def mirrors(conjugate: bool) -> bool:
        gaps = _weighted(corner - (corner.conj() if conjugate else corner).T, first_rows)
        if gaps.data.max(initial=0) > tolerance:
            return False
        return bool(_asymmetry(a, pattern, conjugate).data.max(initial=0) <= tolerance)

    symmetric = mirrors(False)
    hermitian = mirrors(True) if a.dtype.kind == "c" else symmetric
    positive = hermitian and (a.diagonal().real > 0).all()
    return Structures(*np.array([*_triangles(a), hermitian, symmetric, positive, hermitian])[:, None])


def worst_asymmetry(a: Csr, pattern: Pattern) -> str:
    gaps = _asymmetry(a, pattern, conjugate=True)
    i, j = _place(gaps, int(gaps.data.argmax()))
    return unequal_mirrors(i, j, a[i, j], a[j, i])
