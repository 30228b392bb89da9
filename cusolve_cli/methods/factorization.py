"""A factored matrix, dense or sparse, and the X that it gives: refined, with its `rcond` and its digits.

A small residual says nothing of a singular system, so every solution comes with an estimate of the condition.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from cusolve_cli.backends.arrays import null_vector_probe
from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import (
    Array,
    DType,
    Host,
    complex_type,
    double_type,
    epsilon,
    relative,
    unit_scale,
)
from cusolve_cli.backends.operand import (
    SLOWEST_RATE,
    Operand,
    digits_within,
    is_extreme,
    refinement_rate,
    residual_in_range,
)
from cusolve_cli.problem import Fault, Findings, Outcome, Problem, Saved, Solver, faults_where
from cusolve_cli.products import largest_term

# Below this many ε, a further step would only trade one rounding error for another. A correct LU
# drifts to 11ε at an order of 6,000, and one step brings it to about 0.1ε.
_GOOD_ENOUGH = 4
# A right-hand side is scaled to this size, which leaves its small entries far from underflow in single.
_HEADROOM = 2.0**32
_FAR, _LIFT = 2.0**920, 2.0**900
_STEPS, _MIXED_STEPS = 5, 30
# A and b may each be off by the backward error, and the estimate of rcond errs high.
_MARGIN = 4
NO_CERTAIN_DIGIT = "X is so sensitive to rounding that no digit of it is certain."
_UNFIT_FACTORS = Fault(
    "The matrix is so badly scaled that these factors have lost its small entries. "
    "Solve with the matrix itself and --method qr.",
    status="inaccurate",
)
_NO_DIGIT_LEFT = Fault(
    "The matrix is so badly scaled or conditioned that the rounding in its saved factors leaves no digit "
    "of X. Solve with the matrix itself.",
    status="inaccurate",
    final=True,
)


Scales = tuple[Host, Host]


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


class Solution(Solver):
    def __init__(self, problem: Problem, factors: Factorization, cutoff: Host | None = None) -> None:
        """`cutoff` marks a least-squares answer, whose `rcond` the method sets."""
        self.problem, self.factors, self.cutoff = problem, factors, cutoff
        self.rcond: Host | None = None
        self.most_digits: Host | None = None
        """Set by a method that knows of an error which no residual shows."""
        self.refinements = 0
        self._floor = max(epsilon(factors.dtype), problem.epsilon)
        self._is_mixed = self._floor > problem.epsilon
        self.steps_left = _MIXED_STEPS if self._is_mixed else _STEPS
        b = problem.second_matrix
        self._errors, self._stepped = np.full(b.shape[0], np.inf), np.ones(b.shape[0], bool)
        self._before: Array = None
        self.x: Array = None
        if len(factors.faults) < b.shape[0]:
            dtype = complex_type(problem.dtype) if b.dtype.kind == "c" else problem.dtype
            if factors.rows is None and problem.second and is_extreme(problem.second.column_peaks, dtype):
                factors.rows = np.ones((1, 1))  # Any scaling of A brings that of each column of B with it.
            x = factors.solve(b)
            self.x = x if x.dtype == dtype else problem.backend.copy(x, dtype)

    def outcome(self, **details: Any) -> Outcome:
        faults = dict(self.factors.faults)
        if self.x is None:
            return Outcome({}, details, faults)
        if self._is_mixed:  # Double precision may still succeed, so no fault is final.
            details["factor_dtype"] = self.factors.dtype.name
            faults = {member: Fault(fault.message) for member, fault in faults.items()}
        return Outcome({"X": self.x}, {"refinements": 0, **details}, faults, solver=self, cutoff=self.cutoff)

    def refine(self, errors: Host) -> bool:
        """Refines each member while its error halves, and takes back a step that made it worse."""
        problem, backend, x = self.problem, self.problem.backend, self.x
        good_enough = self.factors.good_enough * problem.epsilon
        if self._before is None and errors.max() <= good_enough:
            return False
        worse = self._stepped & ~(errors <= self._errors) & (self._before is not None)
        if worse.any():
            backend.copy(x, into=x, row_scale=~worse[:, None])
            backend.copy(self._before, into=x, row_scale=worse[:, None], add=True)
        gaining = self._stepped & (errors < self._errors / 2) & (errors > good_enough)
        self._stepped, self._errors = gaining & (self.steps_left > 0), errors
        if self._stepped.any():
            self._before = backend.copy(x)
            found = residual_in_range(problem.a, x, problem.second)
            step = self.factors.correction(problem, found.r)
            backend.copy(step, into=x, column_scale=self._stepped[:, None] / found.scale, add=True)
            self.refinements += 1
            self.steps_left -= 1
        return bool(worse.any() or self._stepped.any())

    def conclude(self, errors: Host, residual_norms: Host) -> Findings:
        """A subclass that has its own way to `rcond` sets it first."""
        found, scales = Findings(details={"refinements": self.refinements}), None
        is_checked = self.problem.options.check != "none"
        if is_checked and self.rcond is None and self.cutoff is None:
            self.rcond, scales = self._best_rcond()
        if self.rcond is None:
            return found
        found.details["rcond"] = self.rcond
        return (
            found + self._digits_and_faults(self.rcond, errors, residual_norms, scales)
            if is_checked
            else found
        )

    def _digits_and_faults(
        self, rcond: Host, errors: Host, residual_norms: Host, scales: Scales | None
    ) -> Findings:
        """`digits`, and a fault for each member that is singular to rounding. `scales` are those of rcond."""
        problem, found, limit = self.problem, Findings(), self.problem.solve_limit
        backward = self._backward_bound(rcond, errors, residual_norms, scales)

        def describe(member: int) -> Fault:
            if self._is_mixed:
                return Fault(f"With rcond {rcond[member]:.1e}, single-precision factors cannot be refined.")
            return problem.singular_to_rounding(rcond[member], bool(errors[member] <= limit))

        if self.cutoff is None:
            found.faults = faults_where(~(rcond >= self._floor), describe)
        if problem.saved and problem.saved.is_gone:
            uncertainty = _uncertainty(problem, problem.saved, *(scales or _least_squares_scales(problem.a)))
            backward = backward * np.maximum(uncertainty / np.maximum(errors, problem.epsilon), 1)
            found.faults = faults_where(uncertainty > rcond, lambda _: _NO_DIGIT_LEFT) | found.faults
        elif scales and (
            _is_uneven(*scales) if self.factors.is_saved else is_extreme(scales[1], problem.dtype)
        ):
            # Factors that were made without scaling may have lost the small entries, and then so has rcond.
            unfit = ~(refinement_rate(problem.a, self.factors.solve, scales[1]) < SLOWEST_RATE)
            found.faults |= faults_where(unfit & (rcond >= self._floor), lambda _: _UNFIT_FACTORS)
        digits = digits_within(backward / rcond)
        digits = digits if self.most_digits is None else np.minimum(digits, self.most_digits)
        found.details["digits"] = digits
        passed = errors <= limit + (0 if self.cutoff is None else self.cutoff)
        for member in np.flatnonzero(passed & (digits == 0) & (rcond > 0)).tolist():
            if member not in found.faults and member not in self.factors.faults:
                found.warnings.append((member, NO_CERTAIN_DIGIT))
        return found

    def _backward_bound(self, rcond: Host, errors: Host, residual_norms: Host, scales: Scales | None) -> Host:
        """X's relative error is at most this over rcond."""
        problem, a = self.problem, self.problem.a
        if self.cutoff is not None:
            # ‖r‖/‖x‖ on unit columns is the term that makes the error of least squares grow with cond².
            shares = relative(residual_norms, problem.backend.lengths(self.x, 1 / a.unit_columns)).max(axis=1)
            backward = np.maximum(_MARGIN * problem.epsilon, errors - self.cutoff)
            return np.asarray(backward * (1 + shares / rcond))
        # Conjugate gradients, too, give the rcond of the balanced matrix.
        if scales is not a.equilibration and self.most_digits is None and _is_uneven(*a.equilibration):
            errors = np.maximum(errors, self._backward_error(*(scales or a.balanced_scales)))
        return np.asarray(_MARGIN * errors + problem.epsilon)

    def _backward_error(self, rows: Host, columns: Host) -> Host:
        a = self.problem.a
        return a.backend.backward_error(a, residual_in_range(a, self.x, self.problem.second), rows, columns)

    def _best_rcond(self) -> tuple[Host, Scales]:
        """The better rcond of two scalings, and the factors of the rows and columns that give it."""
        a, inverse = self.problem.a, self.factors.solve
        rcond = a.backend.rcond(a, inverse, *a.equilibration, self._floor)
        if (rcond >= self._floor**0.5).all():
            return rcond, a.equilibration
        # Scaling rows first can make a graded matrix look singular. Another one counts if X passes it too.
        rows, columns = a.balanced_scales
        counts = self._backward_error(rows, columns) <= self.problem.solve_limit
        # The factors were made on another scaling, and may not hold what this one brings out.
        counts &= refinement_rate(a, inverse, columns) < SLOWEST_RATE
        balanced = np.where(counts, a.backend.rcond(a, inverse, rows, columns, self._floor), 0)
        better, (first_rows, first_columns) = (balanced > rcond)[:, None], a.equilibration
        scales = np.where(better, rows, first_rows), np.where(better, columns, first_columns)
        return np.asarray(np.maximum(rcond, balanced)), scales


def _uncertainty(problem: Problem, saved: Saved, rows: Host, columns: Host) -> Host:
    """How far an entry of the scaled product of saved factors may be from that of the matrix that is gone."""
    underflow = rows.max(axis=1) * np.finfo(problem.dtype).smallest_subnormal * columns.max(axis=1)
    scales = (columns, rows) if problem.options.adjoint else (rows, columns)
    rounding = epsilon(saved.dtype) * largest_term(problem.backend, saved.factors, *scales)
    return np.asarray(rounding + underflow)


def _is_uneven(*scales: Host) -> bool:
    return any((scale.max(axis=1) > 16 * scale.min(axis=1)).any() for scale in scales)


def _least_squares_scales(a: Operand) -> tuple[Host, Host]:
    """A tall matrix is solved with unit columns. A wide one may have its rows scaled too."""
    return a.equilibration if a.shape[1] < a.shape[2] else (np.ones(a.shape[:2]), a.unit_columns)
