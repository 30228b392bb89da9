"""The largest singular triplets by block subspace iteration, which touches A only through products."""

import math
from collections.abc import Callable

import numpy as np

from cusolve_cli.backends.arrays import random_block
from cusolve_cli.backends.base import Backend, Triplets
from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.methods.dense.svd import best_svd, svd_arrays
from cusolve_cli.problem import Fault, Outcome, Problem, faults_where

# In units of ε·σ₁. The check allows 1000, and rounding alone can leave some tens.
_GOAL = 100
_ACCEPTABLE = 500
_LEAST_SPARE = 24
_MOST_STEPS = 1000
# Ritz triplets cost more than the products on a GPU, so they are formed once in this many steps.
_CYCLE = 4


def svd(problem: Problem, bounded: bool = False) -> Outcome:
    backend, (batch, m, n) = problem.backend, problem.a.shape
    count = problem.options.largest or 1
    width = min(count + max(count, _LEAST_SPARE), m, n)
    goal = problem.options.tol or _GOAL * problem.epsilon
    acceptable = max(goal, _ACCEPTABLE * problem.epsilon)
    # With the full SVD to fall back on, spend no more than a part of what that would cost.
    budget = max(3 * _CYCLE, min(m, n) // width) if bounded else _MOST_STEPS

    def times(x: Array, adjoint: bool = False) -> Array:
        product = problem.a.scaled_times(x, adjoint)
        return product if product.dtype == problem.dtype else backend.copy(product, problem.dtype)

    image = times(random_block(backend, (batch, n, width), seed=3))
    history: list[float] = []
    while True:
        triplets = _ritz_triplets(backend, image, times)
        image = times(triplets.v)
        errors = _residuals(backend, image, triplets, count)
        history.append(float(errors.max()))
        steps = 1 + _CYCLE * (len(history) - 1)
        steps_left = budget - steps if bounded else math.inf
        is_done = history[-1] <= goal or steps >= budget
        if is_done or not _worth_going_on(history, goal, acceptable, steps_left):
            break
        for _ in range(_CYCLE - 1):
            backend.orgqr(image, backend.geqrf(image))
            image = times(times(image, True))

    def describe(member: int) -> Fault:
        return Fault(
            f"Subspace iteration stalled at a residual of {errors[member]:.1e} after {steps} steps, "
            "since the spectrum has no gap there. Use --method auto, or a looser --tol."
        )

    kept = Triplets(triplets.u[:, :, :count], triplets.s[:, :count], triplets.v[:, :, :count], triplets.info)
    faults = faults_where(~(errors <= acceptable), describe)
    return Outcome(svd_arrays(problem, kept), {"iterations": steps}, faults)


def _ritz_triplets(backend: Backend, image: Array, times: Callable[[Array, bool], Array]) -> Triplets:
    """The SVD of A projected on the range of `image`. Aᴴu = σv holds to rounding."""
    backend.orgqr(image, backend.geqrf(image))
    small = best_svd(backend, times(image, True))
    return Triplets(backend.matmul(image, small.v), small.s, small.u, small.info)


def _residuals(backend: Backend, image: Array, triplets: Triplets, count: int) -> Host:
    """The largest ‖Av − σu‖/σ₁ among the wanted triplets of each member."""
    gap = backend.copy(image[:, :, :count])
    backend.copy(triplets.u[:, :, :count], into=gap, column_scale=-triplets.s[:, :count], add=True)
    largest, lengths = triplets.s[:, 0], np.sqrt(backend.magnitudes(gap, "squares", "column").max(axis=1))
    return np.asarray(lengths / np.where(largest > 0, largest, 1))


def _worth_going_on(history: list[float], goal: float, acceptable: float, steps_left: float) -> bool:
    """Not once rounding stops the progress, or its rate shows that the steps left will not do."""
    if not math.isfinite(history[-1]):
        return False
    if len(history) > 1 and history[-2] / 2 <= history[-1] <= acceptable:
        return False
    if len(history) < 3 or math.isinf(steps_left):
        return True
    rate = history[-1] / history[-2]
    return rate < 1 and _CYCLE * math.log(goal / history[-1]) / math.log(rate) <= 1.5 * steps_left
