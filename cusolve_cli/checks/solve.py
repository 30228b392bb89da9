"""The backward error of a solution, on a scaling that the check computes for itself."""

import numpy as np

from cusolve_cli.backends.layout import Array, Host, unit_scale
from cusolve_cli.backends.operand import residual
from cusolve_cli.checks.measure import Check, relative
from cusolve_cli.problem import Outcome, Problem

LIMIT = 30
"""In units of ε, with no factor n."""


def solve_limit(problem: Problem) -> float:
    return max(LIMIT * problem.epsilon, problem.options.tol or 0)


def check_solution(problem: Problem, outcome: Outcome) -> list[Check]:
    x = outcome.arrays["X"]
    r = residual(problem.a, x, problem.second_matrix)
    outcome.details["residual_norm"] = problem.backend.lengths(r)
    if outcome.cutoff is None:
        return [
            Check(
                "backward error",
                backward_error(problem, x, r, *problem.a.equilibration),
                solve_limit(problem),
            )
        ]
    error = _optimality(problem, x, r, outcome.details["residual_norm"])
    return [Check("least-squares optimality", error, solve_limit(problem) + outcome.cutoff)]


def backward_error(problem: Problem, x: Array, r: Array, rows: Host, columns: Host) -> Host:
    """‖r‖∞ / (‖A‖∞‖x‖∞ + ‖b‖∞) of the scaled system, for the worst column."""
    backend = problem.backend
    norm = problem.a.magnitudes("sum", "row", rows, columns).max(axis=1, keepdims=True)
    size = norm * backend.magnitudes(x, "max", "column", 1 / columns)
    size += backend.magnitudes(problem.second_matrix, "max", "column", rows)
    return np.asarray(relative(backend.magnitudes(r, "max", "column", rows), size).max(axis=1))


def _optimality(problem: Problem, x: Array, r: Array, residual_norms: Host) -> Host:
    """‖Aᴴr‖ / (‖A‖(‖A‖‖x‖ + ‖b‖)) in the 2-norm, with A's columns scaled to unit length."""
    backend, a = problem.backend, problem.a
    scale = unit_scale(residual_norms)
    gradient = (
        backend.lengths(a.times(backend.copy(r, column_scale=scale), adjoint=True), a.unit_columns) / scale
    )
    # A norm that errs low can only make the check stricter.
    norm = a.norm_with_unit_columns[:, None]
    size = norm * (norm * backend.lengths(x, 1 / a.unit_columns) + backend.lengths(problem.second_matrix))
    return np.asarray(relative(gradient, size).max(axis=1))
