"""The backward error of a solution, on a scaling that the check computes for itself."""

import numpy as np

from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.backends.operand import Residual, residual_in_range
from cusolve_cli.checks.measure import Check, relative
from cusolve_cli.problem import Outcome, Problem

LIMIT = 30
"""In units of ε, with no factor n."""


def solve_limit(problem: Problem) -> float:
    return max(LIMIT * problem.epsilon, problem.options.tol or 0)


def check_solution(problem: Problem, outcome: Outcome) -> list[Check]:
    x = outcome.arrays["X"]
    found = residual_in_range(problem.a, x, problem.second)
    norms = problem.backend.lengths(found.r)
    outcome.details["residual_norm"] = norms / found.scale
    if outcome.cutoff is None:
        errors = backward_error(problem, found, *problem.a.equilibration)
        check = Check("backward error", errors, solve_limit(problem))
    else:
        errors = _optimality(problem, found, norms)
        check = Check("least-squares optimality", errors, solve_limit(problem) + outcome.cutoff)
    if not check.passed.all() and _leaves_the_range(problem, x, ~check.passed):
        wider = ", or use --precision double" if problem.dtype.char in "fF" else ""
        outcome.likely_cause = (
            f"Some entries of X are at or past the end of {problem.dtype}'s range. "
            f"Scale the columns of A or of B{wider}."
        )
    return [check]


def backward_error(problem: Problem, found: Residual, rows: Host, columns: Host) -> Host:
    """‖r‖∞ / (‖A‖∞‖x‖∞ + ‖b‖∞) of the scaled system, for the worst column."""
    backend = problem.backend
    norm = problem.a.magnitudes("sum", "row", rows, columns).max(axis=1, keepdims=True)
    size = norm * backend.magnitudes(found.x, "max", "column", 1 / columns)
    size += backend.magnitudes(found.b, "max", "column", rows)
    return np.asarray(relative(backend.magnitudes(found.r, "max", "column", rows), size).max(axis=1))


def _optimality(problem: Problem, found: Residual, residual_norms: Host) -> Host:
    """‖Aᴴr‖ / (‖A‖(‖A‖‖x‖ + ‖b‖)) in the 2-norm, with A's columns scaled to unit length."""
    backend, a = problem.backend, problem.a
    scale = a.scale_for_adjoint(residual_norms)
    gradient = a.times(backend.copy(found.r, column_scale=scale), adjoint=True)
    # A norm that errs low can only make the check stricter.
    norm = a.norm_with_unit_columns[:, None]
    size = norm * (norm * backend.lengths(found.x, 1 / a.unit_columns) + backend.lengths(found.b))
    return np.asarray(relative(backend.lengths(gradient, a.unit_columns) / scale, size).max(axis=1))


def _leaves_the_range(problem: Problem, x: Array, members: Host) -> bool:
    """Whether X overflowed, or an entry that carries a full share of b would be subnormal."""
    backend, limits = problem.backend, np.finfo(problem.dtype)
    rows, columns = problem.a.equilibration
    smallest = backend.magnitudes(problem.second_matrix, "max", "column", rows) * columns.min(axis=1)[:, None]
    underflows = (smallest < limits.tiny) & (backend.magnitudes(problem.second_matrix, "max", "column") > 0)
    return bool((underflows | ~np.isfinite(backend.magnitudes(x, "max", "column")))[members].any())
