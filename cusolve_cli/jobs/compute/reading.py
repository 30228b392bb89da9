"""Bring one dense matrix or stack to a device as the options say, and find what is wrong with it."""

import math
from dataclasses import dataclass

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, epsilon, transposed
from cusolve_cli.backends.operand import DenseOperand
from cusolve_cli.jobs.compute.shapes import stored_type
from cusolve_cli.options import Options
from cusolve_cli.sources import ArraySource, Source

_DECLARED_MIRRORS = {"symmetric": "plain", "hermitian": "conjugate", "skew-symmetric": "skew"}


@dataclass
class Loaded:
    operand: DenseOperand
    defects: dict[int, str]
    """Why a member cannot be used, as the end of a sentence about it."""


def symmetry_tolerance(n: int, dtype: DType) -> float:
    """The gap between mirrored entries that rounding explains, relative to the peaks of their two rows."""
    return 16 * math.sqrt(max(n, 10)) * epsilon(dtype)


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
    """A or the mass: --transpose, then --fill, then a unit diagonal."""
    a = read_stack(backend, source, start, stop)
    a = transposed(a) if options.transpose else a
    assumed_ones = is_triangular_job(options) and (options.unit_diagonal or "").startswith("assumed")
    mirror = None if is_triangular_job(options) else mirror_of(source, options)
    if options.fill or assumed_ones:
        a = backend.copy(a, part=options.fill, mirror=mirror)
    if assumed_ones:
        backend.set_diagonal(a, 1.0)
    loaded = inspect(backend, a, dtype, options.fill if mirror else None)
    if mirror == "conjugate" and a.dtype.kind == "c":
        loaded.defects = _make_diagonal_real(loaded.operand, dtype) | loaded.defects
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


def complex_diagonal(value: complex, entry: int) -> str:
    return (
        f"has {value:.6g} at [{entry}, {entry}], but a Hermitian diagonal is real. "
        "For a complex symmetric matrix, add --no-conjugate."
    )


def empty_triangle(name: str, is_lower: bool) -> str:
    stored, empty = ("lower", "upper") if is_lower else ("upper", "lower")
    return (
        f"{name} has an empty {empty} triangle, and is taken as triangular. If it is one half of a "
        f"symmetric matrix, give --fill {stored}."
    )


def _make_diagonal_real(a: DenseOperand, dtype: DType) -> dict[int, str]:
    diagonal = a.backend.diagonal(a.array)
    complex_entries = np.abs(diagonal.imag) > symmetry_tolerance(a.shape[1], dtype) * a.row_peaks
    a.backend.set_diagonal(a.array, diagonal.real)
    defects = {}
    for member in np.flatnonzero(complex_entries.any(axis=1)):
        entry = int(complex_entries[member].argmax())
        defects[int(member)] = complex_diagonal(diagonal[member, entry], entry)
    return defects


def measure_structure(a: DenseOperand, dtype: DType) -> Host:
    """For each member, the fields of `Structure`."""
    batch, m, n = a.shape
    if m != n or a.array.size == 0:
        return np.full((batch, 5), m == n)
    weights = 1 / np.sqrt(np.maximum(a.row_peaks, np.finfo(float).tiny))
    flags = a.backend.triangles(a.array, weights, symmetry_tolerance(n, dtype))
    positive = (a.backend.diagonal(a.array).real > 0).all(axis=1) if flags[:, 2].any() else flags[:, 2]
    return np.column_stack([flags, positive])


def worst_asymmetry(a: DenseOperand, member: int) -> str:
    """The two mirrored entries that are furthest from being conjugates, in words."""
    backend, one = a.backend, a.array[member : member + 1]
    weights = 1 / np.sqrt(np.maximum(a.row_peaks[member : member + 1], np.finfo(float).tiny))
    gap = backend.copy(transposed(one), into=backend.copy(one), conjugate=True, row_scale=-1, add=True)
    i = int(backend.magnitudes(gap, "max", "row", weights, weights).argmax())
    j = int((np.abs(backend.download(gap[:, i : i + 1])[0]) * weights).argmax())
    first, second = (backend.download(one[:, r : r + 1, c : c + 1]).item() for r, c in ((i, j), (j, i)))
    return unequal_mirrors(i, j, first, second)


def unequal_mirrors(i: int, j: int, first: complex, second: complex) -> str:
    if i == j:
        return f"entry [{i}, {i}] is {first:.6g}, which is not real"
    return f"entry [{i}, {j}] is {first:.15g} and entry [{j}, {i}] is {second:.15g}"
