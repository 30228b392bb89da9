"""A factored matrix, dense or sparse, that solves for right-hand sides of any type and size."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from cusolve_cli.backends.arrays import null_vector_probe
from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import (
    Array,
    DType,
    Host,
    double_type,
    unit_scale,
)
from cusolve_cli.backends.operand import Operand
from cusolve_cli.problem import Fault, Problem, faults_where

# Below this many ε, a further step would only trade one rounding error for another.
_GOOD_ENOUGH = 4
# A right-hand side is scaled to this size, which leaves its small entries far from underflow in single.
_HEADROOM = 2.0**32
_FAR, _LIFT = 2.0**920, 2.0**900


class Factorization(ABC):
    """Factors of diag(rows) · A · diag(columns), held in `dtype`."""

    is_saved = False
    """Saved factors were made with no scaling, whatever the matrix needed."""

    def __init__(
        self, backend: Backend, dtype: DType, rows: Host | None = None, columns: Host | None = None
    ) -> None:
        self.backend = backend
        self.dtype = dtype
        self.rows = rows
        self.columns = columns
        self.faults: dict[int, Fault] = {}
        self.headroom: Host | float = _HEADROOM
        self.good_enough: float = _GOOD_ENOUGH
        """The backward error, in units of ε, at which refinement stops."""

    @abstractmethod
    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        """Solve with the scaled matrix. b is a column-major stack in `dtype`, and may be overwritten."""

    def solve(self, b: Array, adjoint: bool = False) -> Array:
        """A⁻¹b or A⁻ᴴb as a new stack, in the wider precision of b and the factors."""
        first, last = (self.columns, self.rows) if adjoint else (self.rows, self.columns)
        return self.through(lambda scaled: self.solve_scaled(scaled, adjoint), b, first, last)

    def correction(self, problem: Problem, residuals: Array) -> Array:
        """What one step of refinement adds to X."""
        return self.solve(residuals)

    def through(
        self, solve: Callable[[Array], Array], b: Array, first: Host | None, last: Host | None
    ) -> Array:
        """last · solve(first · b), for a b of any precision and magnitude, real or complex."""
        backend, result_type = self.backend, np.result_type(b.dtype, self.dtype)
        if b.dtype.kind == "c" and self.dtype.kind != "c":
            count = b.shape[2]
            parts = backend.empty((*b.shape[:2], 2 * count), np.dtype(b.dtype.char.lower()))
            backend.copy(b, into=parts[:, :, :count])
            backend.copy(b, into=parts[:, :, count:], row_scale=-1j)
            x = self.through(solve, parts, first, last)
            out = backend.copy(x[:, :, :count], result_type)
            return backend.copy(x[:, :, count:], into=out, row_scale=1j, add=True)
        if first is None and last is None and result_type == self.dtype:
            return solve(backend.copy(b, self.dtype))
        peaks = backend.magnitudes(b, "max", "column", first)
        # One factor cannot bring every product of b and `first` into range, and two can.
        lift = np.where(peaks < 1 / _FAR, _LIFT, np.where(peaks > _FAR, 1 / _LIFT, 1))
        is_lifted = (lift != 1).any()
        if is_lifted:
            b = backend.copy(b, double_type(b.dtype), column_scale=lift)
            peaks = backend.magnitudes(b, "max", "column", first)
        size = unit_scale(peaks / self.headroom)
        x = solve(backend.copy(b, self.dtype, row_scale=first, column_scale=size))
        if last is not None and last.max() > _LIFT:  # `last` alone could overflow.
            x, size = backend.copy(x, double_type(x.dtype), column_scale=1 / size), np.ones((1, 1))
        wide_type = double_type(result_type) if is_lifted else result_type
        x = backend.copy(x, wide_type, row_scale=last, column_scale=1 / size)
        return backend.copy(x, result_type, column_scale=1 / lift) if is_lifted else x


def is_well_scaled(problem: Problem) -> bool:
    """Whether scaling would change neither the pivots much, nor the risk of overflow."""
    peaks = problem.a.row_peaks
    low, high = peaks.min(), problem.a.peak.max()
    if problem.method.mixed or not 2.0**-20 <= low <= high <= 2.0**20:
        return False
    return bool(high <= 16 * low or (problem.a.peak <= 16 * peaks.min(axis=1)).all())


def symmetric_scale(problem: Problem, sizes: Host) -> Host | None:
    return None if is_well_scaled(problem) else unit_scale(np.sqrt(sizes))


def probe_vector(a: Operand, row_scale: Host) -> Array:
    """A right-hand side that excites any null vector."""
    values = a.backend.upload(null_vector_probe(a.backend, a.shape[1]))
    return a.backend.copy(values, double_type(a.dtype), row_scale=row_scale)


def zero_pivots(problem: Problem, info: Host) -> dict[int, Fault]:
    return faults_where(info > 0, lambda member: problem.singular(f"pivot {info[member]} is exactly zero"))
