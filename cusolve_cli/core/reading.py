"""Bring one dense matrix or stack to a device as the options say, and find what is wrong with it."""

from dataclasses import dataclass, field

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, epsilon, transposed
from cusolve_cli.backends.operand import DenseOperand
from cusolve_cli.core.shapes import stored_type
from cusolve_cli.core.structures import (
    NEARLY_HERMITIAN,
    asymmetry,
    half_sum,
    lenient_peaks,
    symmetry_tolerance,
)
from cusolve_cli.options import Options
from cusolve_cli.sources import ArraySource, Source

_DECLARED_MIRRORS = {"symmetric": "plain", "hermitian": "conjugate", "skew-symmetric": "skew"}


@dataclass
class Loaded:
    operand: DenseOperand
    defects: dict[int, str]
    """Why a member cannot be used, as the end of a sentence about it."""
    warnings: list[tuple[int, str]] = field(default_factory=list)
    asymmetry: Host | None = None
    """Of each member, before --symmetrize."""


def read_stack(backend: Backend, source: Source, start: int, stop: int) -> Array:
    if source.header.sparse:
        source = ArraySource(source.read().toarray())
    return backend.load(source, start, stop, stored_type(source.header.dtype))


def is_triangular_job(options: Options) -> bool:
    limited = options.method == "auto" and options.unit_diagonal is not None
    return options.command == "solve" and (options.method == "triangular" or limited)


def load_matrix(
    backend: Backend, source: Source, start: int, stop: int, options: Options, dtype: DType
) -> Loaded:
    """A or the mass: --transpose, then --fill or --symmetrize, then a unit diagonal."""
    a = read_stack(backend, source, start, stop)
    a = stored = transposed(a) if options.transpose else a
    assumed_ones = is_triangular_job(options) and (options.unit_diagonal or "").startswith("assumed")
    mirror = None if is_triangular_job(options) else mirror_of(source, options)
    if options.fill or assumed_ones:
        a = backend.copy(a, part=options.fill, mirror=mirror)
    if assumed_ones:
        backend.set_diagonal(a, 1.0)
    loaded = inspect(backend, a, dtype, options.fill if mirror else None)
    if mirror == "conjugate" and a.dtype.kind == "c":
        _make_diagonal_real(loaded, DenseOperand(backend, stored), dtype)
    if options.symmetrize:
        loaded.asymmetry = asymmetry(loaded.operand, loaded.operand.row_peaks)
        loaded.operand = DenseOperand(backend, half_sum(loaded.operand, 1))
    return loaded


def inspect(backend: Backend, a: Array, dtype: DType, triangle: str | None = None) -> Loaded:
    """Finds the members that are not finite, or that the working precision cannot hold."""
    operand, limits = DenseOperand(backend, a), np.finfo(dtype)
    peak, defects = operand.peak, {}
    narrowed = epsilon(dtype) > epsilon(a.dtype)
    for member in np.flatnonzero(~(peak <= limits.max) | (narrowed & (peak > 0) & (peak < limits.tiny))):
        if np.isfinite(peak[member]):
            defects[int(member)] = out_of_range(peak[member])
        else:
            defects[int(member)] = _first_bad_entry(operand, int(member), triangle)
    return Loaded(operand, defects)


def mirror_of(source: Source, options: Options) -> str | None:
    if not options.fill:
        return None
    return _DECLARED_MIRRORS.get(
        source.header.symmetry or "", "plain" if options.no_conjugate else "conjugate"
    )


def _first_bad_entry(a: DenseOperand, member: int, triangle: str | None) -> str:
    row = int(np.isfinite(a.row_peaks[member]).argmin())
    values = a.backend.download(a.array[member : member + 1, row : row + 1])[0, 0]
    column = int(np.isfinite(np.abs(values)).argmin())
    value = values[column]
    if triangle == "lower":
        row, column = max(row, column), min(row, column)
    return bad_entry(value, row, column)


def bad_entry(value: complex, row: int, column: int) -> str:
    what = "NaN" if np.isnan(value) else "Inf" if np.isinf(value) else "an entry whose modulus overflows"
    return f"holds {what} at [{row}, {column}] (row, column, counted from 0)."


def out_of_range(peak: float) -> str:
    return (
        f"has a largest entry of {peak:.1e}, outside the range of single precision. Use --precision double."
    )


def complex_diagonal(value: complex, entry: int, looks_hermitian: bool) -> str:
    advice = "For a complex symmetric matrix, add --no-conjugate."
    if looks_hermitian:
        advice = "Its two triangles are nearly conjugates, so give --symmetrize in place of --fill."
    return f"has {value:.6g} at [{entry}, {entry}], but a Hermitian diagonal is real. {advice}"


def imaginary_shares(diagonal: Host, row_peaks: Host) -> Host:
    return np.asarray(np.abs(diagonal.imag) / np.maximum(lenient_peaks(row_peaks), np.finfo(float).tiny))


def dropped_imaginary_parts(share: float) -> str:
    return f"The diagonal has imaginary parts of {share:.1e} of its rows, which are dropped as rounding."


def _make_diagonal_real(loaded: Loaded, stored: DenseOperand, dtype: DType) -> None:
    a = loaded.operand
    diagonal = a.diagonal
    shares = imaginary_shares(diagonal, a.row_peaks)
    a.backend.set_diagonal(a.array, diagonal.real)
    worst, tolerance = shares.max(axis=1, initial=0), symmetry_tolerance(a.shape[1], dtype)
    limit = max(NEARLY_HERMITIAN, tolerance)
    is_complex = worst > limit
    for member in np.flatnonzero((worst > tolerance) & ~is_complex).tolist():
        loaded.warnings.append((member, dropped_imaginary_parts(worst[member])))
    if is_complex.any():
        looks_hermitian = 2 * asymmetry(stored, a.row_peaks) < asymmetry(stored, a.row_peaks, conjugate=False)
        for member in np.flatnonzero(is_complex).tolist():
            entry = int((shares[member] > limit).argmax())
            loaded.defects[member] = complex_diagonal(diagonal[member, entry], entry, looks_hermitian[member])
