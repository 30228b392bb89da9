"""Eigenvalues that rounding leaves undetermined.

A very non-normal matrix is singular to rounding over a whole region, and any point of that passes as an
eigenvalue. So a point beside the most sensitive value is tried too.
"""

import math

import numpy as np

from cusolve_cli.backends.layout import Array, Host, complex_type
from cusolve_cli.backends.operand import random_block
from cusolve_cli.problem import Outcome, Problem

ASIDE = 2**-8.5
"""How far the point is, as a share of the values. It is not round, so that it misses an evenly spaced one."""
LEAST_ASIDE = 2**4.5
"""In units of √ε·‖A‖. Rounding splits any double value that has one vector by about one of these."""
# The point counts as an eigenvalue if so many times ε·‖A‖ make it one.
_ROUNDINGS = 10


def undetermined(value: complex) -> str:
    return (
        f"The matrix is so far from normal that points around {value:.3g} are eigenvalues to rounding "
        "too. These values may be far from the exact ones, although their residuals are small."
    )


def warn_of_undetermined_values(problem: Problem, outcome: Outcome) -> None:
    """For a dense general matrix with no mass. A triangle's values are exact, however sensitive."""
    a, v, n = problem.a, outcome.arrays["V"], problem.a.shape[1]
    if problem.structure.lower or problem.structure.upper:
        return
    values, kept = outcome.arrays["W"] * a.scale, _kept(problem, outcome.arrays["W"])
    size = a.scaled_norm / math.sqrt(n)
    radius = np.where(kept, np.abs(values), 0).max(axis=1)
    aside = np.maximum(ASIDE * radius, LEAST_ASIDE * problem.epsilon**0.5 * size)
    noise = _ROUNDINGS * problem.epsilon * size
    conditions = _conditions(problem, v) if v.shape[2] == n else np.full(values.shape, np.inf)
    conditions = np.where(kept, conditions, 0)
    conditions[list(outcome.faults)] = 0
    suspects = np.flatnonzero((conditions.max(axis=1) * noise > aside) & (size > 0))
    if not len(suspects):
        return
    worst = conditions.argmax(axis=1)
    points = values[np.arange(len(values)), worst]
    # Inwards, since computed values tend to lie on the region's edge.
    inwards = np.exp(1j * np.angle((a.diagonal * a.scale).mean(axis=1) - points))
    growth = _resolvent_norms(problem, suspects, (points + aside * inwards)[suspects])
    for member in suspects[~(growth * noise[suspects] < 1)].tolist():
        outcome.warnings.append((member, undetermined(outcome.arrays["W"][member, worst[member]])))


def _kept(problem: Problem, w: Host) -> Host:
    count = min(problem.options.selected_count or w.shape[1], w.shape[1])
    distances = problem.distance_from_wanted(w)
    return np.asarray(distances <= np.sort(distances, axis=1)[:, count - 1 : count])


def _conditions(problem: Problem, v: Array) -> Host:
    """Roughly each value's condition number: for unit vectors, the length of its row of V⁻¹."""
    backend, packed = problem.backend, problem.backend.copy(v)
    pivots, _ = backend.getrf(packed)
    x = backend.copy(random_block(backend, (len(v), v.shape[1], 2), seed=9), v.dtype)
    backend.getrs(packed, pivots, x, adjoint=False)
    return np.asarray(np.nan_to_num(backend.magnitudes(x, "max", "row"), nan=np.inf, posinf=np.inf))


def _resolvent_norms(problem: Problem, members: Host, points: Host) -> Host:
    """A lower bound on ‖(scale·A − point·I)⁻¹‖₂ for each of these members, by a step of power iteration."""
    backend, dtype = problem.backend, complex_type(problem.dtype)
    shifted = backend.copy(problem.matrix, dtype, members=members, row_scale=problem.a.scale[members])
    backend.set_diagonal(shifted, -points[:, None], add=True)
    pivots, _ = backend.getrf(shifted)
    x = random_block(backend, (len(members), shifted.shape[1], 1), seed=9)
    for adjoint in (False, True):
        x = backend.copy(x, dtype, column_scale=1 / backend.lengths(x))
        backend.getrs(shifted, pivots, x, adjoint)
    lengths = backend.lengths(x)[:, 0]
    # An overflow in the first solve leaves nothing for the second.
    return np.asarray(np.where(lengths > 0, lengths, np.inf))
