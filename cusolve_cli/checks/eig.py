"""Checks of eigenvalues and eigenvectors."""

import math
from collections.abc import Callable

import numpy as np

from cusolve_cli.backends.layout import Array, Host, double_type, transposed
from cusolve_cli.backends.operand import Operand
from cusolve_cli.checks.measure import (
    Check,
    column_blocks,
    distance,
    invariant,
    orthogonality,
    relative,
    usual_limit,
)
from cusolve_cli.checks.sensitivity import warn_of_undetermined_values
from cusolve_cli.problem import Outcome, Problem
from cusolve_cli.products import Band, Factor, Input, Matrix

_LOOSEST_ORTHOGONALITY = 1e-3


def check_eig(problem: Problem, outcome: Outcome) -> list[Check]:
    w, v = outcome.arrays["W"], outcome.arrays.get("V")
    hermitian = w.dtype.kind != "c"
    w = w.astype(double_type(w.dtype))
    if v is None:
        return _invariants(problem, w, hermitian)
    if problem.second is None and hermitian:
        a = problem.a
        error, how = distance(problem, [Input(a), Matrix(v)], [Matrix(v), Band(w)], a.shape[1:], a.scale)
        residual = Check("eigen-residual", relative(error, a.scaled_norm), usual_limit(problem), how)
        return [residual, orthogonality(problem, "V", v)]
    pairs = Check("pair residual", pair_residuals(problem, w, v), usual_limit(problem))
    if hermitian:
        return [pairs, mass_orthogonality(problem, w, v, usual_limit(problem))]
    if problem.second is not None:
        return [pairs]
    warn_of_undetermined_values(problem, outcome)
    # General vectors are not orthogonal. The invariants show a value that was given twice.
    return [pairs, *_invariants(problem, w, hermitian)]


def pair_residuals(
    problem: Problem, w: Host, v: Array, scaled_norm: Callable[[Operand], Host] = lambda a: a.scaled_norm
) -> Host:
    """The worst ‖Av − λBv‖ / ((‖A‖ + |λ|‖B‖)‖v‖). For types 2 and 3, A is the product and B is I."""
    backend, a, b, kind = problem.backend, problem.a, problem.second, problem.options.type or 1
    left: list[Operand] = [a] if b is None or kind == 1 else [b, a] if kind == 2 else [a, b]
    right: list[Operand] = [b] if b is not None and kind == 1 else []

    def times(operands: list[Operand], x: Array) -> Array:
        for operand in operands:
            x = operand.quick_times(backend.copy(x, row_scale=operand.scale))
        return x

    infinite = np.isinf(w)
    ratio = math.prod(operand.scale for operand in left) / math.prod(operand.scale for operand in right)
    scaled = np.where(infinite, 0, w) * ratio
    # As a pair (α, β) with λ = α/β, an infinite value needs no special case, and nothing overflows.
    beta = np.where(infinite, 0, 1 / np.maximum(np.abs(scaled), 1))
    alpha = np.where(infinite, 1, scaled * beta)
    norms = [np.prod([scaled_norm(operand)[:, None] for operand in side], axis=0) for side in (left, right)]
    size = beta * norms[0] + np.abs(alpha) * norms[1]

    worst = np.zeros(len(w))
    for span in column_blocks(*v.shape):
        block = v[:, :, span]
        unit = backend.copy(block, double_type(v.dtype, w.dtype), column_scale=1 / backend.lengths(block))
        gap = backend.copy(times(left, unit), column_scale=beta[:, span])
        backend.copy(times(right, unit), into=gap, column_scale=-alpha[:, span], add=True)
        errors = relative(backend.lengths(gap), size[:, span])
        worst = np.maximum(worst, np.where(backend.lengths(unit) > 0, errors, np.nan).max(axis=1))
    return worst


def mass_orthogonality(problem: Problem, w: Host, v: Array, limit: float) -> Check:
    """‖VᴴBV − I‖_F / √n over the finite values. For type 3 it is ‖VVᴴ − B‖_F / ‖B‖_F."""
    assert problem.second is not None
    backend, b, count = problem.backend, problem.second, v.shape[2]
    if problem.options.type == 3:
        error, how = distance(problem, [Matrix(v), Matrix(v, True)], [Input(b)], b.shape[1:], b.scale)
        return Check("B-orthogonality of V", relative(error, b.scaled_norm), limit, how)
    finite = Band((~np.isinf(w)).astype(float))
    products: list[Factor] = [finite, Matrix(v, True), Input(b), Matrix(v), finite]
    error, how = distance(problem, products, [finite], (count, count))
    # Rounding in vᴴBv grows with Σ bᵢᵢ|vᵢ|², which is at most the condition of B on a unit diagonal.
    diagonal = np.abs(b.diagonal)
    growth = backend.magnitudes(v, "squares", "column", np.sqrt(diagonal), finite.diagonal).max(axis=1)
    limits = np.fmin(limit * np.maximum(growth, 1), max(_LOOSEST_ORTHOGONALITY, limit))
    return Check("B-orthogonality of V", error / math.sqrt(count), limits, how)


def _invariants(problem: Problem, w: Host, hermitian: bool) -> list[Check]:
    """Σλ = tr A and Σλ² = tr A². They catch gross faults only."""
    backend, a = problem.backend, problem.a
    scaled, squares = w * a.scale, a.scaled_norm**2
    trace = (a.diagonal * a.scale).sum(axis=1)
    square_trace = squares
    if not hermitian:
        # ‖A + Aᴴ‖² = 2‖A‖² + 2·Re tr A².
        both = backend.copy(problem.matrix, double_type(a.dtype), row_scale=a.scale)
        backend.copy(transposed(problem.matrix), into=both, conjugate=True, row_scale=a.scale, add=True)
        square_trace = backend.magnitudes(both, "squares", "matrix") / 2 - squares
    return [
        invariant(problem, "trace", scaled.sum(axis=1), trace, np.maximum(a.scaled_norm, np.abs(trace))),
        invariant(problem, "trace of the square", (scaled**2).real.sum(axis=1), square_trace, squares),
    ]
