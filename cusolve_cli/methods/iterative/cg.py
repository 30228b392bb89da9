"""Conjugate gradients with Jacobi's preconditioner, for a positive definite A, sparse or dense."""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from cusolve_cli.backends.layout import Array, Host, unit_scale
from cusolve_cli.backends.recurrence import Recurrence
from cusolve_cli.krylov.effort import Effort
from cusolve_cli.methods.factorization import probe_vector
from cusolve_cli.methods.iterative.solving import (
    GOAL,
    MOST_STEPS,
    PROBE_RESIDUAL,
    IteratedSolution,
    Iteration,
)
from cusolve_cli.methods.members import member_by_member
from cusolve_cli.problem import Fault, Outcome, Problem

_FIRST_REDUCTION = 1e-4
_STEPS_AT_ONCE = 32
_LEAST_STEPS = 1000
_STEPS_A_ROW = 20
# With an rcond this close to the goal, an x that merely grows without bound would pass.
_NEAR_SINGULAR = 16
# A Ritz value that turns negative from this close to zero has met a null vector. Otherwise it jumps across.
_CREPT_TO_ZERO = 1e-12
_NOT_DEFINITE = "The matrix is not positive definite"


class ConjugateGradients(Iteration):
    def __init__(self, problem: Problem, bounded: bool) -> None:
        super().__init__(problem)
        a, self._epsilon = problem.a, problem.epsilon
        # A looser --tol seldom helps, since the run on a random vector must converge all the same.
        self.advice = "Use --method lu, without --tol." if problem.options.tol else "Use --method lu."
        self.rcond = 1.0
        """Of A scaled to a unit diagonal, from the extreme Ritz values."""
        self._most_steps = min(_LEAST_STEPS + _STEPS_A_ROW * a.shape[1], MOST_STEPS)
        self._effort = Effort(a, problem.method.vector_passes, a.backend.is_gpu) if bounded else None
        diagonal = a.diagonal.real
        self._weights = 1 / diagonal.astype(float).clip(np.finfo(float).tiny)
        self._roots = np.sqrt(self._weights)
        if not (diagonal > 0).all():
            entry = int((diagonal[0] > 0).argmin())
            self.faults = {
                0: Fault(f"{_NOT_DEFINITE}: its diagonal entry [{entry}, {entry}] is not positive")
            }

    @property
    def is_singular(self) -> bool:
        """An entry far above its two diagonal ones spreads the Ritz values too, but shows A indefinite."""
        if not self.rcond < self._epsilon:
            return False
        return bool(self._a.magnitudes("max", "matrix", self._roots, self._roots).item() < 2)

    def probe(self) -> None:
        """Lets `rcond` see the whole spectrum. A null vector that b does not excite stalls this run."""
        r = probe_vector(self._a, 1 / self._roots)
        rho = self.backend.lengths(r, self._roots).item() ** 2
        run = self.backend.recurrence(self._a, self._weights, r, rho)
        self.iterations = 0
        self._reach(run, PROBE_RESIDUAL**2)
        self.rcond = min(self.rcond, _ritz_rcond(run))

    def _solve_column(self, column: Array, reduction: float) -> None:
        backend = self.backend
        length = backend.lengths(column, self._roots)
        if length.item() == 0:
            return
        scale = unit_scale(length)
        r = backend.copy(column, column_scale=scale)
        size = backend.magnitudes(r, "max", "column", self._a.equilibration[0])
        run = self.backend.recurrence(self._a, self._weights, r, (length * scale).item() ** 2)
        # rho is free at each step, and the backward error is not. So rho says when to look at it.
        target = run.rhos[0] * (reduction or _FIRST_REDUCTION) ** 2
        while self._reach(run, target) and not reduction:
            error = self._backward_error(run, size)
            target = run.rhos[-1] * max(self.goal / error / 1.5, _FIRST_REDUCTION) ** 2 if error else 0
            # A lower target forces another step, and the steps are limited.
            if not (error > self.goal and target < run.rhos[-1]):
                break
        self.rcond = min(self.rcond, _ritz_rcond(run))
        backend.copy(run.x, into=column, column_scale=1 / scale)

    def _backward_error(self, run: Recurrence, size_of_b: Host) -> float:
        """As the check measures it, but from the recurrence's own residual."""
        of_x = self.backend.magnitudes(run.x, "max", "column", self._weights_of_x)
        of_r = self.backend.magnitudes(run.r, "max", "column", self._a.equilibration[0])
        return float((of_r / (of_x + size_of_b)).item())

    @cached_property
    def _weights_of_x(self) -> Host:
        rows, columns = self._a.equilibration
        return np.asarray(self._a.magnitudes("sum", "row", rows, columns).max() / columns)

    def _reach(self, run: Recurrence, target: float) -> bool:
        while run.rhos[-1] > target and not run.broke_down:
            steps = len(run.curvatures)
            if steps >= self._most_steps or (self._effort and self._effort.is_spent(self.iterations)):
                left = math.sqrt(run.rhos[-1] / run.rhos[0])
                fact = f"The residual of conjugate gradients was still {left:.1e} of b after {steps} steps"
                return self._stop(run, fact)
            run.advance(_STEPS_AT_ONCE, target)
            self.iterations += len(run.curvatures) - steps
        if run.broke_down or math.isnan(run.rhos[-1]):
            fact = f"pᴴAp is not positive in step {len(run.rhos)} of conjugate gradients"
            return self._stop(run, f"{_NOT_DEFINITE}: {fact}")
        return True

    def _stop(self, run: Recurrence, message: str) -> bool:
        """A singular matrix keeps its X, as it does in a direct solve."""
        self.rcond = min(self.rcond, _ritz_rcond(run))
        if not self.is_singular:
            self.faults = {0: Fault(message)}
        return False


def _ritz_rcond(run: Recurrence) -> float:
    """The steps' coefficients are those of Lanczos' tridiagonal matrix. Its ends are reached first."""
    rhos, count = np.array(run.rhos), len(run.curvatures)
    if count < 2 or not np.isfinite(rhos).all():
        return 1.0
    pivots, betas = np.array(run.curvatures) / rhos[:-1], rhos[1:-1] / rhos[:-2]
    diagonal = pivots + np.append(0, betas * pivots[:-1])
    low, high = (
        eigvalsh_tridiagonal(diagonal, np.sqrt(betas) * pivots[:-1], select="i", select_range=(end, end))[0]
        for end in (0, count - 1)
    )
    return 0.0 if run.broke_down and low < _CREPT_TO_ZERO * high else float(max(low / high, 0))


class _Solution(IteratedSolution):
    factors: ConjugateGradients

    def refine(self, errors: Host) -> bool:
        return not self.factors.is_singular and super().refine(errors)

    def _probe(self) -> dict[int, Fault]:
        cg, faults = self.factors, {}
        if self.problem.options.check != "none" and not (self._rcond_faults() or cg.faults):
            cg.probe()
            faults = self._faults_of_probe()
        self.rcond = np.array([cg.rcond])
        return faults | self._rcond_faults()

    def _rcond_faults(self) -> dict[int, Fault]:
        problem, cg = self.problem, self.factors
        if cg.is_singular:
            return {0: problem.singular_to_rounding(cg.rcond)}
        if cg.rcond < _NEAR_SINGULAR * min(cg.goal, GOAL * problem.epsilon):
            fact = f"With rcond {cg.rcond:.1e}, the matrix is too near to singular for conjugate gradients."
            return {0: Fault(f"{fact} {cg.advice}", status="inaccurate")}
        return {}


def solve(problem: Problem, bounded: bool = False) -> Outcome:
    """`bounded` gives up after about the time that a factorization would take."""
    if problem.options.precondition not in (None, "jacobi"):
        from cusolve_cli.methods.iterative import general

        return general.solve(problem, bounded)
    return member_by_member(problem, lambda member: _solve_one(member, bounded))


def _solve_one(problem: Problem, bounded: bool) -> Outcome:
    return _Solution(problem, ConjugateGradients(problem, bounded)).finished(
        "Conjugate gradients", preconditioner="jacobi", rcond_from="the Ritz values of conjugate gradients"
    )
