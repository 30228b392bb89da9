"""An input matrix as methods and checks see it, dense or sparse: products in double, and magnitudes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np

from cusolve_cli.backends.arrays import Kind, Per, Scale, random_block
from cusolve_cli.backends.base import Backend, Residual
from cusolve_cli.backends.layout import (
    Array,
    DType,
    Host,
    double_type,
    epsilon,
    extreme_size,
    is_column_major,
    transposed,
    unit_scale,
)

# A sum of n terms drifts by about √n roundings. Summing in runs keeps that well below any limit.
_RUN = 512
_MANY_RUNS = 16
_LONGEST = 2.0**1020
_POWER_STEPS = 3
_BALANCING_STEPS = 12
# A rate of 0.03 shrinks a Gaussian vector to this length with a chance of about 1 in 10,000.
_CLEARLY_INVERTED = 3e-6
SLOWEST_RATE = 0.5
"""With a `refinement_rate` below this, the inverse of the factors is within a factor of about 2 of A's."""


class Multiplies(Protocol):
    """The part of an `Operand` that a matrix has if it is known only by its products."""

    backend: Backend
    shape: tuple[int, int, int]
    dtype: DType

    def quick_times(self, x: Array) -> Array: ...


class Operand(ABC):
    backend: Backend
    shape: tuple[int, int, int]
    dtype: DType

    @abstractmethod
    def times(self, x: Array, adjoint: bool = False) -> Array:
        """A·x or Aᴴ·x in double precision, as a new column-major stack."""

    def quick_times(self, x: Array, adjoint: bool = False) -> Array:
        """As `times`, for uses that can bear √n roundings."""
        return self.times(x, adjoint)

    def scaled_times(self, x: Array, adjoint: bool = False) -> Array:
        """As `quick_times`, for scale·A."""
        return self.quick_times(self.backend.copy(x, double_type(x.dtype), row_scale=self.scale), adjoint)

    @abstractmethod
    def magnitudes(self, kind: Kind, per: Per, row_scale: Scale = None, column_scale: Scale = None) -> Host:
        """As `Arrays.magnitudes`."""

    @property
    @abstractmethod
    def diagonal(self) -> Host: ...

    @property
    def is_long(self) -> bool:
        """Whether it is so tall that a figure for each row would cost the host more than a pass over it."""
        return self.shape[1] >= max(_RUN * _MANY_RUNS, 4 * self.shape[2])

    @cached_property
    def row_peaks(self) -> Host:
        return self.magnitudes("max", "row")

    @cached_property
    def column_peaks(self) -> Host:
        is_vector = self.shape[2] == 1 and not self.is_long
        return self.peak[:, None] if is_vector else self.magnitudes("max", "column")

    @cached_property
    def peak(self) -> Host:
        """The largest magnitude in each member."""
        return np.asarray((self.column_peaks if self.is_long else self.row_peaks).max(axis=1, initial=0))

    @cached_property
    def scale(self) -> Host:
        """(batch, 1): the power of two that brings each member's peak into [½, 1)."""
        return unit_scale(self.peak)[:, None]

    @cached_property
    def scaled_norm(self) -> Host:
        """The Frobenius norm of scale·A, which cannot overflow."""
        return np.sqrt(self.magnitudes("squares", "matrix", self.scale))

    @cached_property
    def equilibration(self) -> tuple[Host, Host]:
        return self.backend.equilibrate(self)

    def spread(self, columns_too: bool = False) -> Host:
        """About how many times the largest row of each member exceeds the smallest that is not zero."""
        return self._spread_with_columns if columns_too else self._spread_of_rows

    def is_graded(self, hermitian: bool = True) -> Host:
        """Whether an error of ε·‖A‖ could cost the smallest rows a fifth of their digits."""
        return np.asarray(self.spread(not hermitian) > epsilon(self.dtype) ** -0.2)

    @cached_property
    def _spread_of_rows(self) -> Host:
        # In D·M·D a row's peak shows only one of its two factors, and the diagonal shows both.
        peaks = self.row_peaks
        return self._peak_over(np.maximum(np.abs(self.diagonal), peaks * (peaks / self.peak[:, None])))

    @cached_property
    def _spread_with_columns(self) -> Host:
        of_columns = self._peak_over(self.magnitudes("max", "column"))
        return np.asarray(np.maximum(self._peak_over(self.row_peaks), of_columns))

    def _peak_over(self, sizes: Host) -> Host:
        return np.asarray(np.fmax(self.peak / sizes.min(axis=1, where=sizes > 0, initial=np.inf), 1))

    @cached_property
    def balanced_scales(self) -> tuple[Host, Host]:
        """Ruiz's scaling, which treats rows and columns alike, and so keeps a symmetric matrix symmetric."""
        rows, columns = np.ones(self.shape[:2]), np.ones(self.shape[::2])
        for _ in range(_BALANCING_STEPS):
            down = unit_scale(np.sqrt(self.magnitudes("max", "row", rows, columns) / 2))
            across = unit_scale(np.sqrt(self.magnitudes("max", "column", rows, columns) / 2))
            if (down == 1).all() and (across == 1).all():
                break
            rows, columns = rows * down, columns * across
        return rows, columns

    @cached_property
    def column_lengths(self) -> Host:
        """For scaling: zero, or held within the range where a length and its inverse are both finite."""
        scale = unit_scale(self.column_peaks)
        lengths = np.sqrt(self.magnitudes("squares", "column", None, scale)) / scale
        return np.asarray(np.where(lengths > 0, lengths.clip(1 / _LONGEST, _LONGEST), lengths))

    @cached_property
    def unit_columns(self) -> Host:
        """The factors that give each column length 1. A zero column has factor 1."""
        return np.asarray(1 / np.where(self.column_lengths > 0, self.column_lengths, 1))

    def scale_for_adjoint(self, sizes: Host) -> Host:
        """Powers of two for vectors of these sizes, that keep their products with every column in range."""
        roots = np.sqrt(self.unit_columns)
        middle = roots.min(axis=1, keepdims=True) * roots.max(axis=1, keepdims=True)
        return unit_scale(np.fmin(sizes / middle.clip(_LONGEST**-0.5, _LONGEST**0.5), _LONGEST))

    @cached_property
    def norm_with_unit_columns(self) -> Host:
        """A lower bound on the 2-norm, by power iteration. It is at least 1."""
        backend, (batch, _, n), scale = self.backend, self.shape, self.unit_columns
        x = random_block(backend, (batch, n, 1), seed=4)
        for _ in range(_POWER_STEPS):
            image = self.times(backend.copy(x, row_scale=scale, column_scale=1 / backend.lengths(x)))
            x = backend.copy(self.times(image, adjoint=True), row_scale=scale)
        return np.asarray(np.fmax(np.sqrt(np.nan_to_num(backend.lengths(x)[:, 0], posinf=1)), 1))


class DenseOperand(Operand):
    def __init__(self, backend: Backend, array: Array) -> None:
        self.backend = backend
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype

    def times(self, x: Array, adjoint: bool = False) -> Array:
        return product(self.backend, self.array, x, adjoint)

    def quick_times(self, x: Array, adjoint: bool = False) -> Array:
        return product(self.backend, self.array, x, adjoint, in_runs=False)

    def magnitudes(self, kind: Kind, per: Per, row_scale: Scale = None, column_scale: Scale = None) -> Host:
        return self.backend.magnitudes(self.array, kind, per, row_scale, column_scale)

    @property
    def diagonal(self) -> Host:
        return self.backend.diagonal(self.array)


def product(backend: Backend, a: Array, x: Array, adjoint: bool = False, in_runs: bool = True) -> Array:
    """a·x or aᴴ·x in double. A single-precision a is widened one block at a time."""
    dtype = double_type(a.dtype, x.dtype)
    if x.dtype != dtype:
        x = backend.copy(x, dtype)
    inner = x.shape[1]
    run = max(_RUN, math.isqrt(inner)) if in_runs or a.dtype != dtype else max(inner, 1)
    is_long = adjoint and a.shape[0] == 1 and inner >= _MANY_RUNS * run
    if is_long:  # What must be copied for BLAS is copied a part at a time.
        is_ready = a.dtype == dtype and (dtype.kind != "c" or is_column_major(a))
        run = inner if is_ready else -(-inner // _MANY_RUNS)
    out = None
    for start in range(0, max(inner, 1), run):
        span = slice(start, start + run)
        block = a[:, span, :] if adjoint else a[:, :, span]
        if block.dtype != dtype:
            block = backend.copy(block, dtype)
        if is_long:
            part = long_product(backend, block, x[:, span, :])
            out = part if out is None else backend.copy(part, into=out, add=True)
        else:
            out = backend.matmul(block, x[:, span, :], adjoint_a=adjoint, add_to=out)
    return out


def long_product(backend: Backend, a: Array, x: Array) -> Array:
    """aᴴ·x for one tall matrix and an x of its dtype. The runs of rows are multiplied as one stack."""
    (_, m, n), columns = a.shape, x.shape[2]
    # The products of the runs then take a small share of a's memory.
    run = max(_RUN, math.isqrt(m), 16 * columns)
    count = m // run
    if count < 2 or not (n and columns):
        return backend.matmul(a, x, adjoint_a=True)
    runs = (one[0, : count * run].reshape(count, run, one.shape[2]) for one in (a, x))
    parts = transposed(backend.matmul(*runs, adjoint_a=True)).reshape(1, count, columns * n)
    total = backend.matmul(transposed(parts), backend.upload(np.ones((1, count, 1), a.dtype)))
    out = transposed(total.reshape(1, columns, n))
    return backend.matmul(a[:, count * run :], x[:, count * run :], adjoint_a=True, add_to=out)


def residual(a: Operand, x: Array, b: Array) -> Array:
    """b − A·x in double."""
    backend = a.backend
    ax = a.times(x)
    out = backend.copy(b, double_type(ax.dtype, b.dtype))
    return backend.copy(ax, into=out, row_scale=-1, add=True)


def residual_in_range(a: Operand, x: Array, b: Operand | None) -> Residual:
    """A residual that underflows would pass a wrong x, and one that overflows would fail a right one."""
    assert isinstance(b, DenseOperand)
    backend, double = a.backend, np.dtype(float)
    peaks = a.column_peaks if a.is_long else a.row_peaks  # Tiny rows have no weight in least squares.
    if not (is_extreme(peaks, double) or is_extreme(b.column_peaks, double)):
        return Residual(x, b.array, residual(a, x, b.array), 1.0)
    # The largest number of each column's sums goes to 2⁹⁶⁰, which leaves the most room for the smallest.
    weights = np.maximum(a.column_peaks, 1)
    near, far = (backend.magnitudes(x, "max", "column", weights * 2.0**shift) for shift in (-64, -1020))
    scale = unit_scale(np.maximum(near, b.column_peaks * 2.0**-64).clip(2.0**-124)) * 2.0**896
    scale = np.where(far > 1, unit_scale(far.clip(max=2.0**960)) * 2.0**-60, scale)
    # The last 64 bits of room are given up where the smallest row needs them.
    smallest = np.where(a.row_peaks > 0, a.row_peaks, np.inf).min(axis=1, keepdims=True)
    needed = unit_scale(smallest * 2.0**64 * backend.magnitudes(x, "max", "column")) * 2.0**-896
    scale = np.maximum(scale, np.minimum(needed, scale * 2.0**64))
    x, lifted = (backend.copy(part, double_type(part.dtype), column_scale=scale) for part in (x, b.array))
    return Residual(x, lifted, residual(a, x, lifted), scale)


def is_extreme(sizes: Host, dtype: DType) -> bool:
    """Whether a product of a few such numbers could leave the range."""
    bound = extreme_size(dtype)
    if sizes.min(initial=1) < 1 / bound and sizes[sizes < 1 / bound].any():
        return True
    return bool(sizes.max(initial=0) > bound)


def digits_within(errors: Host) -> Host:
    """The leading digits that these relative errors leave right. NaN leaves none."""
    return np.asarray(np.minimum(np.fmax(-np.log10(errors), 0), 15).astype(int))


def refinement_rate(a: Multiplies, solve: Callable[[Array], Array], columns: Host | None = None) -> Host:
    """The largest eigenvalue of I − solve·A, by power iteration: near 0 if `solve` inverts A.

    It is at least 1 if A is singular. No scaling changes it, but that of A's columns helps to find it.
    """
    backend = a.backend
    start = random_block(backend, (*a.shape[:2], 1), seed=5)
    weights = None if columns is None else 1 / columns
    x, growth = backend.copy(start, double_type(a.dtype), row_scale=columns), []
    for _ in range(_POWER_STEPS + 1):
        backend.copy(solve(a.quick_times(x)), into=x, row_scale=-1, add=True)
        growth.append(backend.lengths(x, weights)[:, 0])
        if growth[0].max() < _CLEARLY_INVERTED:
            return np.asarray(growth[0])
        backend.copy(x, into=x, column_scale=np.where(growth[-1] > 0, 1 / growth[-1], 0)[:, None])
    return np.asarray(np.where(np.isfinite(sum(growth)), np.sqrt(growth[-1] * growth[-2]), np.inf))


def hermitian_copy(
    a: Operand, dtype: DType, rows: Host | None, columns: Host | None = None, part: str | None = None
) -> Array:
    """A scaled copy to overwrite. A C-ordered one is conjugated, which is cheaper than a transpose."""
    assert isinstance(a, DenseOperand)
    flipped = not is_column_major(a.array)
    array = transposed(a.array) if flipped else a.array
    return a.backend.copy(array, dtype, conjugate=flipped, part=part, row_scale=rows, column_scale=columns)


def row_sums(a: Operand) -> Host:
    """Of scale·|A|. The largest bounds every eigenvalue."""
    return a.magnitudes("sum", "row", a.scale)


def typical_values(a: Operand, b: Operand | None) -> Host:
    """The size of an ordinary eigenvalue of each scaled member. A few penalty rows do not change it."""

    def medians(operand: Operand) -> Host:
        return np.array([np.median(sums[sums > 0]) if sums.any() else 1 for sums in row_sums(operand)])

    return np.asarray(medians(a) / (medians(b) if b else 1))
