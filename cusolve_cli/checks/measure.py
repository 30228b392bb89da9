"""What the checks share: their limits, the distance between two products of matrices, and error bounds."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cusolve_cli.backends.arrays import random_block
from cusolve_cli.backends.layout import Array, Host, is_moderate, relative
from cusolve_cli.problem import Check, Problem
from cusolve_cli.products import Factor, Input, Matrix, multiply

PROBES = 8
PARTIAL_LIMIT = 1000
"""In units of ε, for part of a spectrum."""
# As a power of ε: a value has lost too much if fewer than this share of its digits is left.
DIGITS_LEFT = 0.4
_EXACT_UP_TO = 2**25
_BLOCK_BYTES = 256 << 20


def value_bound(problem: Problem, largest: Host, residuals: Host | None) -> Host:
    """How far a singular or Hermitian value may be off, by Weyl's bound on a residual relative to ‖A‖_F.

    With no residual it is what a stable method, stopped at --tol, may lose.
    """
    a = problem.a
    if residuals is None:
        residuals = np.array(problem.options.tol or 0)
        largest = largest * (problem.rounding / problem.epsilon)
    return np.asarray(2 * (residuals * a.scaled_norm / a.scale[:, 0] + problem.epsilon * largest))


def usual_limit(problem: Problem) -> float:
    """A looser --tol moves it."""
    return max(limit_for(max(problem.a.shape[1:]), problem.epsilon), 10 * (problem.options.tol or 0))


def limit_for(order: int, epsilon: float) -> float:
    """30·max(m, n, 10)·ε, but never above 1e-3."""
    return min(30 * max(order, 10) * epsilon, 1e-3)


def column_blocks(batch: int, rows: int, columns: int) -> Iterator[slice]:
    """Spans of columns whose double-precision copies stay small."""
    step = max(64, _BLOCK_BYTES // (16 * batch * rows))
    return (slice(start, min(start + step, columns)) for start in range(0, columns, step))


def distance(
    problem: Problem,
    left: Sequence[Factor],
    right: Sequence[Factor],
    shape: tuple[int, int],
    scale: Host | None = None,
) -> tuple[Host, str]:
    """‖scale·(left − right)‖_F for two products of this shape, in double, and how it was found.

    For Gaussian x the mean of ‖Ex‖² is ‖E‖²_F, so a few columns stand in for the identity where that is dear.
    """
    backend, (batch, m, n) = problem.backend, problem.a.shape
    adjoint, width = shape[0] < shape[1], min(shape)
    is_cheap = width <= 2 * PROBES or max(m * n, math.prod(shape)) * width <= _EXACT_UP_TO
    exact = is_cheap or problem.options.check == "full"
    total, last_scale = np.zeros(batch), np.ones(1)
    if scale is not None and is_moderate(scale):  # This spares a pass over the probes.
        last_scale, scale = scale[:, 0], None
    probes = [] if exact else [random_block(backend, (batch, width, PROBES), 0)]
    for x in probes or _identity_blocks(problem, width, max(shape)):
        x = x if scale is None and not exact else backend.copy(x, row_scale=scale)
        first, second = multiply(backend, left, x, adjoint), multiply(backend, right, x, adjoint)
        if second.dtype.kind == "c":
            first, second = second, first
        backend.copy(second, into=first, row_scale=-1, add=True)
        total += backend.magnitudes(first, "squares", "matrix")
    return last_scale * np.sqrt(total if exact else total / PROBES), "exact" if exact else "probes"


def _identity_blocks(problem: Problem, size: int, longest: int) -> Iterator[Array]:
    backend, batch = problem.backend, problem.a.shape[0]
    for span in column_blocks(batch, max(longest, *problem.a.shape[1:]), size):
        block = backend.zeros((1, size, span.stop - span.start), np.dtype(float))
        backend.set_diagonal(block[:, span.start :], 1.0)
        yield backend.broadcast(block, batch)


def reconstruction(problem: Problem, factors: Sequence[Factor]) -> Check:
    """‖A − product‖_F / ‖A‖_F."""
    a = problem.a
    error, how = distance(problem, [Input(a)], factors, a.shape[1:], a.scale)
    return Check("reconstruction", relative(error, a.scaled_norm), usual_limit(problem), how)


def orthogonality(problem: Problem, name: str, q: Array, rows: bool = False) -> Check:
    """‖QᴴQ − I‖_F / √n, or the same of Q's rows."""
    size = q.shape[1 if rows else 2]
    error, how = distance(problem, [Matrix(q, not rows), Matrix(q, rows)], [], (size, size))
    return Check(f"orthogonality of {name}", error / math.sqrt(max(size, 1)), usual_limit(problem), how)


def invariant(problem: Problem, name: str, found: Host, expected: Host, size: Host) -> Check:
    return Check(name, relative(np.abs(found - expected), size), usual_limit(problem), "invariants")


def lost_to_scaling(
    problem: Problem, values: Host, errors: Host, advise: bool = True
) -> list[tuple[int, str]]:
    """A warning for each member whose uneven rows leave some of these values few digits."""
    share = problem.epsilon**DIGITS_LEFT
    sizes, structure = np.abs(values), problem.structure
    if errors.max(initial=0) <= share * sizes.min(initial=np.inf) or (structure.lower and structure.upper):
        return []
    worst = np.where(errors > share * sizes, errors, 0).max(axis=1, initial=0)
    if not worst.any():
        return []
    inputs = filter(None, (problem.a, problem.second))
    spreads = np.max([one.spread(not structure.hermitian) for one in inputs], axis=0)
    can_select = advise and not problem.options.selected_count
    advice = " --smallest K finds the lowest more accurately." * can_select
    return [
        (member, lost_digits(problem.in_given_units(worst[member], member)) + advice)
        for member in np.flatnonzero((worst > 0) & (spreads * share > 1)).tolist()
    ]


def lost_digits(error: float) -> str:
    return f"The matrix is badly scaled, so its small values may be off by {error:.0e}, or be only noise."
