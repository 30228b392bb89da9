"""Checks of an SVD: whole, partial, or of the values alone."""

import dataclasses

import numpy as np

from cusolve_cli.backends.arrays import random_block
from cusolve_cli.backends.layout import Array, Host, relative
from cusolve_cli.backends.operand import DenseOperand
from cusolve_cli.checks.measure import (
    PARTIAL_LIMIT,
    PROBES,
    distance,
    invariant,
    lost_to_scaling,
    orthogonality,
    reconstruction,
    value_bound,
)
from cusolve_cli.problem import Answer, Check, Findings, Problem
from cusolve_cli.products import Band, Factor, Input, Matrix, multiply

_SEARCH_STEPS = 12


def check_svd(problem: Problem, answer: Answer) -> Findings:
    values, options = answer.arrays["S"].astype(float, copy=False), problem.options
    descending = np.sort(values)[:, ::-1] if options.no_sort else values
    found, largest, count = _check_triplets(problem, answer, values), descending[:, 0], values.shape[1]
    if "U" not in answer.arrays:
        bound = value_bound(problem, largest, None)
    else:
        # Vectors that are not quite orthonormal change each value in proportion.
        main, of_u, of_vh = (check.values for check in found.checks[:3])
        width = max(answer.arrays["U"].shape[2], answer.arrays["Vh"].shape[1])
        bound = largest * (of_u + of_vh) * width**0.5
        if count == min(problem.a.shape[1:]):
            bound += value_bound(problem, largest, main)
        else:
            bound += largest * (2 * main * count**0.5 + problem.epsilon)
    found.details["error_bound"] = bound
    if not options.given("energy"):
        smallest, errors = descending[:, : options.largest][:, -1:], problem.epsilon * largest[:, None]
        found.warnings = lost_to_scaling(problem, smallest, errors, advise=False)
    return found


def _check_triplets(problem: Problem, answer: Answer, values: Host) -> Findings:
    a, arrays = problem.a, answer.arrays
    if "U" not in arrays:
        squares = a.scaled_norm**2
        found = ((values * a.scale) ** 2).sum(axis=1)
        return Findings([invariant(problem, "sum of squares", found, squares, squares)])
    count = values.shape[1]
    u, vh = arrays["U"], arrays["Vh"]
    factors: list[Factor] = [Matrix(u[:, :, :count]), Band(values), Matrix(vh[:, :count])]
    bases = [orthogonality(problem, "U", u), orthogonality(problem, "Vh", vh, rows=True)]
    if count == min(a.shape[1:]):
        return Findings([reconstruction(problem, factors), *bases])

    limit = max(PARTIAL_LIMIT * problem.epsilon, problem.options.tol or 0)
    scaled = values * a.scale
    left_out = np.full(len(values), np.nan)
    if not isinstance(a, DenseOperand) and problem.options.method == "auto":
        from cusolve_cli.checks.partial import largest_left_out  # It loads SciPy.

        # Lanczos can skip one of two close values, and only Lanczos is sharp enough to show that.
        left_out = largest_left_out(problem, scaled, u if problem.is_wide else problem.backend.adjoint(vh))
    if np.isnan(left_out).any():
        left_out = _by_power_iteration(problem, factors)
    excess = np.maximum(left_out - scaled.min(axis=1), 0)
    checks = [
        Check("triplet residual", _triplet_residuals(problem, u, values, vh), limit),
        *(dataclasses.replace(check, limits=limit) for check in bases),
        Check("none missed (deflated restart)", relative(excess, scaled.max(axis=1)), limit, "probes"),
    ]
    return Findings(checks, {"truncation_error": _truncation_error(problem, factors, scaled)})


def _triplet_residuals(problem: Problem, u: Array, values: Host, vh: Array) -> Host:
    """The largest of ‖Av − σu‖ and ‖Aᴴu − σv‖, over σ₁."""
    backend, a = problem.backend, problem.a
    v, scaled = backend.adjoint(vh), values * a.scale
    worst = np.zeros(len(values))
    for source, target, adjoint in ((v, u, False), (u, v, True)):
        gap = a.scaled_times(source, adjoint)
        backend.copy(target, into=gap, column_scale=-scaled, add=True)
        worst = np.maximum(worst, backend.lengths(gap).max(axis=1))
    return relative(worst, scaled.max(axis=1))


def _by_power_iteration(problem: Problem, factors: list[Factor]) -> Host:
    """A lower bound on the 2-norm of scale·(A − USVᴴ), by power iteration from fresh random vectors."""
    backend, a = problem.backend, problem.a
    x = random_block(backend, (a.shape[0], a.shape[2], PROBES), seed=5)
    for step in range(_SEARCH_STEPS):
        lengths = backend.lengths(x)
        x = backend.copy(x, row_scale=a.scale, column_scale=1 / np.where(lengths > 0, lengths, 1))
        adjoint = step % 2 == 1
        found = multiply(backend, factors, x, adjoint)
        x = backend.copy(a.quick_times(x, adjoint), into=found, row_scale=-1, add=True)
    return np.asarray(backend.lengths(x).max(axis=1))


def _truncation_error(problem: Problem, factors: list[Factor], scaled: Host) -> Host:
    """‖A − USVᴴ‖_F / ‖A‖_F. A difference of squares is exact until it cancels; then it is measured."""
    a = problem.a
    share = 1 - relative((scaled**2).sum(axis=1), a.scaled_norm**2)
    trusted = (share > 1e4 * problem.epsilon) & (a.scaled_norm > 0)
    if trusted.all():
        return np.asarray(np.sqrt(share))
    measured, _ = distance(problem, [Input(a)], factors, a.shape[1:], a.scale)
    return np.asarray(np.where(trusted, np.sqrt(share), relative(measured, a.scaled_norm)))
