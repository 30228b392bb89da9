"""Dtypes and memory layouts of stacks, for NumPy and CuPy arrays alike."""

from typing import Any

import numpy as np

Array = Any
"""A stack (batch, m, n) on a back end's device, with any strides."""
Host = np.ndarray[Any, Any]
"""A NumPy array with one row, or one value, for each member of a stack."""
DType = np.dtype[Any]

DOUBLE_EPSILON = 2.0**-52
LETTERS = {"f": "s", "d": "d", "F": "c", "D": "z"}
"""LAPACK's prefix for each NumPy type code."""

_COMPLEX_NAMES = {
    "orgqr": "ungqr",
    "ormqr": "unmqr",
    "orgbr": "ungbr",
    "sytrd": "hetrd",
    "orgtr": "ungtr",
    "ormtr": "unmtr",
    "syevd": "heevd",
    "syevj": "heevj",
    "syevjBatched": "heevjBatched",
    "sygvd": "hegvd",
    "sygvj": "hegvj",
    "syrk": "herk",
}


def typed_name(routine: str, dtype: DType) -> str:
    """`orgqr` in complex double is `zungqr`."""
    return LETTERS[dtype.char] + (_COMPLEX_NAMES.get(routine, routine) if dtype.kind == "c" else routine)


def real_type(dtype: DType) -> DType:
    return np.dtype(dtype.char.lower())


def complex_type(dtype: DType) -> DType:
    return np.dtype(dtype.char.upper())


def double_type(*dtypes: DType) -> DType:
    return np.dtype("D" if any(dtype.kind == "c" for dtype in dtypes) else "d")


def single_type(dtype: DType) -> DType:
    return np.dtype("F" if dtype.kind == "c" else "f")


def epsilon(dtype: DType) -> float:
    return 2.0**-23 if dtype.char in "fF" else DOUBLE_EPSILON


def extreme_size(dtype: DType) -> float:
    """A product of a few numbers above this, or below its inverse, could leave the range."""
    return float(2.0 ** (np.finfo(dtype).maxexp // 4))


def transposed(a: Array) -> Array:
    return a.swapaxes(1, 2)


def is_column_major(a: Array) -> bool:
    _, rows, columns = a.shape
    _, row_step, column_step = a.strides
    rows_adjoin = rows == 1 or row_step == a.itemsize
    return bool(rows_adjoin and (columns == 1 or column_step >= rows * a.itemsize))


def leading(a: Array) -> int:
    """LAPACK's leading dimension of a column-major stack."""
    return int(a.strides[2] // a.itemsize if a.shape[2] > 1 else max(a.shape[1], 1))


def with_leading(a: Array) -> tuple[Array, int]:
    """The two arguments that LAPACK takes for a matrix."""
    return a, leading(a)


def host_array(array: Any) -> Host:
    """A caller's NumPy or CuPy array, on the host."""
    return np.asarray(array.get() if hasattr(array, "__cuda_array_interface__") else array)


def is_moderate(scale: Host) -> bool:
    """Whether these factors are so near 1 that leaving them out risks no overflow or underflow."""
    return bool(2.0**-13 <= scale.min() <= scale.max() <= 2.0**11)


def ldexp(values: Host, exponents: Host | int) -> Host:
    """values · 2 ** exponents, real or complex, rounded once."""
    out = np.ldexp(values.real, exponents).astype(values.dtype)
    if values.dtype.kind == "c":
        out.imag = np.ldexp(values.imag, exponents)
    return np.asarray(out)


def unit_scale(sizes: Host) -> Host:
    """The powers of two that bring these magnitudes into [½, 1). Multiplying by them is exact.

    No scale or its inverse overflows. Zero, Inf and NaN get 1.
    """
    sizes = np.asarray(sizes, np.float64)
    # On the exponent's bits, which is far faster than frexp and ldexp, and makes one new array.
    bits: Host = np.asarray(sizes.view(np.int64) >> 52)
    if not 2 <= bits.min(initial=2) <= bits.max(initial=2) <= 2042:
        bits = np.where(np.isfinite(sizes) & (sizes != 0), bits.clip(2, 2042), 1022)
    np.subtract(2045, bits, out=bits)
    return np.left_shift(bits, 52, out=bits).view(np.float64)


def relative(error: Host, size: Host) -> Host:
    """error / size, where no error in nothing is 0, and an infinite size hides nothing."""
    return np.asarray(np.where(np.isfinite(size), np.where(error == 0, 0, error / size), np.nan))
