"""The backward error of a solution, on a scaling that the check computes for itself."""

from dataclasses import replace

import numpy as np

from cusolve_cli.backends.base import Residual
from cusolve_cli.backends.layout import Array, Host, relative
from cusolve_cli.backends.operand import residual_in_range
from cusolve_cli.damping import DampedOperand, as_least_squares
from cusolve_cli.problem import Answer, Check, Findings, Problem


def check_solution(problem: Problem, answer: Answer) -> Findings:
    x, limit, rows = answer.arrays["X"], problem.solve_limit, problem.a.shape[1]
    problem = as_least_squares(problem) if problem.options.given("ridge") else problem
    found = residual_in_range(problem.a, x, problem.second)
    norms = problem.backend.lengths(found.r)
    if answer.cutoff is None:
        errors = problem.backend.backward_error(problem.a, found, *problem.a.equilibration)
        check = Check("backward error", errors, limit)
    else:
        check = Check("least-squares optimality", _optimality(problem, found, norms), limit + answer.cutoff)
    if not check.passed.all() and _leaves_the_range(problem, x, ~check.passed):
        wider = ", or use --precision double" if problem.dtype.char in "fF" else ""
        cause = f"Some entries of X are at or past the end of {problem.dtype}'s range."
        check = replace(check, cause=f"{cause} Scale the columns of A or of B{wider}.")
    if rows < problem.a.shape[1]:  # The misfit is reported without the ridge term.
        norms = problem.backend.lengths(found.r[:, -rows:])
    return Findings([check], {"residual_norm": norms / found.scale})


def _optimality(problem: Problem, found: Residual, residual_norms: Host) -> Host:
    """‖Aᴴr‖ / (‖A‖(‖A‖‖x‖ + ‖b‖)) in the 2-norm, with A's columns scaled to unit length."""
    backend, a = problem.backend, problem.a
    scale = a.scale_for_adjoint(residual_norms)
    gradient = a.times(backend.copy(found.r, column_scale=scale), adjoint=True)
    # Only A's rows meet b. Under a large ridge they are small, and X = 0 would pass if all of b counted.
    of_b = backend.lengths(found.b) * (a.share_of_a if isinstance(a, DampedOperand) else 1)
    of_x, slope = backend.lengths(found.x, 1 / a.unit_columns), backend.lengths(gradient, a.unit_columns)

    def errors(norm: Host | float) -> Host:
        return np.asarray(relative(slope / scale, norm * (norm * of_x + of_b)).max(axis=1))

    # A norm that errs low can only make the check stricter. It is at least 1, and takes six passes to find.
    if a.is_long and (strictest := errors(1)).max() <= 2 * problem.epsilon:
        return strictest
    return errors(a.norm_with_unit_columns[:, None])


def _leaves_the_range(problem: Problem, x: Array, members: Host) -> bool:
    """Whether X overflowed, or an entry that carries a full share of b would be subnormal."""
    backend, limits = problem.backend, np.finfo(problem.dtype)
    rows, columns = problem.a.equilibration
    smallest = backend.magnitudes(problem.second_matrix, "max", "column", rows) * columns.min(axis=1)[:, None]
    underflows = (smallest < limits.tiny) & (backend.magnitudes(problem.second_matrix, "max", "column") > 0)
    return bool((underflows | ~np.isfinite(backend.magnitudes(x, "max", "column")))[members].any())
