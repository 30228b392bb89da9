"""How far a solution can be trusted. A small residual says nothing of a singular system."""

from collections.abc import Callable

import numpy as np

from cusolve_cli.backends.layout import Array, Host, epsilon
from cusolve_cli.backends.operand import (
    Operand,
    digits_within,
    is_extreme,
    null_vector_probe,
    refinement_rate,
    residual_in_range,
)
from cusolve_cli.checks.measure import relative
from cusolve_cli.checks.solve import backward_error, solve_limit
from cusolve_cli.problem import Fault, Outcome, Problem, faults_where

_MOST_STEPS = 4
# The estimate is seldom off by more than 3. It is refined only where it is within this factor of the limit.
_NEAR_SINGULAR = 100
# A and b may each be off by the backward error, and the estimate of rcond errs high.
_MARGIN = 4
# With a rate below this, the inverse of the factors is within a factor of about 2 of A's.
_SLOWEST_RATE = 0.5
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


def judge_conditioning(problem: Problem, outcome: Outcome, errors: Host) -> None:
    """Adds `rcond` and `digits` to the details, and a fault for each member that is singular to rounding."""
    if outcome.probe is not None:
        outcome.probe()
    details = outcome.details
    floor = epsilon(np.dtype(details.get("factor_dtype", problem.dtype)))
    scales, inverse = None, outcome.inverse
    if "rcond" not in details and inverse is not None:
        details["rcond"], scales = _best_rcond(problem, outcome, inverse, floor)
    if "rcond" not in details:
        return
    rcond = details["rcond"]
    backward = _backward_bound(problem, outcome, errors, scales)

    def describe(member: int) -> Fault:
        if floor > problem.epsilon:
            return Fault(f"With rcond {rcond[member]:.1e}, single-precision factors cannot be refined.")
        return problem.singular_to_rounding(rcond[member], bool(errors[member] <= solve_limit(problem)))

    if outcome.cutoff is None:
        outcome.faults = faults_where(~(rcond >= floor), describe) | outcome.faults
    if problem.uncertainty is not None:
        rows, columns = scales or _least_squares_scales(problem.a)
        underflow = rows.max(axis=1) * np.finfo(problem.dtype).smallest_subnormal * columns.max(axis=1)
        uncertainty = problem.uncertainty(rows, columns) + underflow
        backward = backward * np.maximum(uncertainty / np.maximum(errors, problem.epsilon), 1)
        outcome.faults = faults_where(uncertainty > rcond, lambda _: _NO_DIGIT_LEFT) | outcome.faults
    elif inverse and scales and _may_lack_scaling(problem, scales):
        # Factors that were made without scaling may have lost the small entries, and then so has rcond.
        unfit = ~(refinement_rate(problem.a, lambda b: inverse(b, False), scales[1]) < _SLOWEST_RATE)
        outcome.faults |= faults_where(unfit & (rcond >= floor), lambda _: _UNFIT_FACTORS)
    digits = digits_within(backward / rcond)
    details["digits"] = np.minimum(digits, details.get("digits", digits))
    passed = errors <= solve_limit(problem) + (0 if outcome.cutoff is None else outcome.cutoff)
    for member in np.flatnonzero(passed & (details["digits"] == 0) & (rcond > 0)).tolist():
        if member not in outcome.faults:
            outcome.warnings.append((member, "X is so sensitive to rounding that no digit of it is certain."))


def _backward_bound(
    problem: Problem, outcome: Outcome, errors: Host, scales: tuple[Host, Host] | None
) -> Host:
    """X's relative error is at most this over rcond. `scales` are those of rcond, if they are known."""
    a, details = problem.a, outcome.details
    if outcome.cutoff is not None:
        errors = np.maximum(_MARGIN * problem.epsilon, errors - outcome.cutoff)
        return np.asarray(errors * (1 + _relative_residual(problem, outcome) / details["rcond"]))
    # Conjugate gradients, too, give the rcond of the balanced matrix.
    if scales is not a.equilibration and "digits" not in details and _is_uneven(*a.equilibration):
        found = residual_in_range(a, outcome.arrays["X"], problem.second)
        errors = np.maximum(errors, backward_error(problem, found, *(scales or a.balanced_scales)))
    return np.asarray(_MARGIN * errors + problem.epsilon)


def _may_lack_scaling(problem: Problem, scales: tuple[Host, Host]) -> bool:
    """Saved factors are never scaled, and others are not where only the columns differ."""
    return _is_uneven(*scales) if problem.variant == "saved" else is_extreme(scales[1], problem.dtype)


def _is_uneven(*scales: Host) -> bool:
    return any((scale.max(axis=1) > 16 * scale.min(axis=1)).any() for scale in scales)


def _least_squares_scales(a: Operand) -> tuple[Host, Host]:
    """A tall matrix is solved with unit columns. A wide one may have its rows scaled too."""
    return a.equilibration if a.shape[1] < a.shape[2] else (np.ones(a.shape[:2]), a.unit_columns)


def _relative_residual(problem: Problem, outcome: Outcome) -> Host:
    """‖r‖/‖x‖ on unit columns: the term that makes the error of least squares grow with cond²."""
    sizes = problem.backend.lengths(outcome.arrays["X"], 1 / problem.a.unit_columns)
    return np.asarray(relative(outcome.details["residual_norm"], sizes).max(axis=1))


def _best_rcond(
    problem: Problem, outcome: Outcome, inverse: Callable[[Array, bool], Array], floor: float
) -> tuple[Host, tuple[Host, Host]]:
    """And the scales of the rows and columns that give it."""
    a = problem.a
    rcond = estimate_rcond(a, inverse, *a.equilibration, floor)
    if (rcond >= floor**0.5).all():
        return rcond, a.equilibration
    # Scaling rows first can make a graded matrix look singular. Another scaling counts if X passes it too.
    rows, columns = a.balanced_scales
    found = residual_in_range(a, outcome.arrays["X"], problem.second)
    counts = backward_error(problem, found, rows, columns) <= solve_limit(problem)
    # The factors were made on another scaling, and may not hold what this one brings out.
    counts &= refinement_rate(a, lambda b: inverse(b, False), columns) < _SLOWEST_RATE
    balanced = np.where(counts, estimate_rcond(a, inverse, rows, columns, floor), 0)
    better, (first_rows, first_columns) = (balanced > rcond)[:, None], a.equilibration
    scales = np.where(better, rows, first_rows), np.where(better, columns, first_columns)
    return np.asarray(np.maximum(rcond, balanced)), scales


def estimate_rcond(
    a: Operand, inverse: Callable[[Array, bool], Array], rows: Host, columns: Host, floor: float
) -> Host:
    """1 / (‖M‖₁‖M⁻¹‖₁) of M = diag(rows)·A·diag(columns), by Hager's ascent."""
    backend, (batch, n, _) = a.backend, a.shape
    norm = a.magnitudes("sum", "column", rows, columns).max(axis=1)

    def solve(x: Host, adjoint: bool) -> Host:
        first, last = (columns, rows) if adjoint else (rows, columns)
        room = 2.0**-64 if last.max() > 2.0**900 else 1.0  # For the answer to grow.
        y = backend.download(inverse(backend.upload(x * (room / first)[:, :, None]), adjoint))
        return np.asarray(y / (last * room)[:, :, None])

    # One column is three times faster than two on the GPU.
    start = null_vector_probe(backend, n)
    y = solve(np.broadcast_to(start / np.abs(start).sum(), (batch, n, 1)), False)
    estimate = np.abs(y).sum(axis=1).max(axis=1)
    for _ in range(_MOST_STEPS):
        steepest = np.abs(solve(np.where(y == 0, 1, np.sign(y)), True)).argmax(axis=1)
        y = solve((np.arange(n)[:, None] == steepest[:, None, :]).astype(float), False)
        previous, estimate = estimate, np.maximum(estimate, np.abs(y).sum(axis=1).max(axis=1))
        if not ((estimate > previous) & (norm * estimate * floor * _NEAR_SINGULAR > 1)).any():
            break
    return np.asarray(np.where(estimate > 0, np.minimum(1 / (norm * estimate), 1), 0))
