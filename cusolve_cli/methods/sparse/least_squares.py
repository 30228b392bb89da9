"""Least squares for a tall sparse A, and the answer of least norm for a wide one.

With B the tall one of A and Aᴴ, both come from the LU factors of [[αI, B], [Bᴴ, 0]]. For α near B's smallest
singular value, that matrix is no worse conditioned than B, where the normal equations square the condition.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsmr

from cusolve_cli.backends.direct.engines import engine_of
from cusolve_cli.backends.layout import Array, Host, double_type, epsilon, unit_scale
from cusolve_cli.backends.operand import digits_within
from cusolve_cli.backends.sparse import Csr, canonical, scaled
from cusolve_cli.methods.factorization import Factorization, Solution
from cusolve_cli.methods.fitting import RCOND_MARGIN, LeastSquares, fitted, rank_cutoff, rank_deficient
from cusolve_cli.methods.sparse.direct import sparse_of
from cusolve_cli.problem import Outcome, Problem

_FIRST_ALPHA = 0.1
# α is lowered, at the cost of new factors, once it is this many times the smallest singular value.
_TOO_LARGE = 1e4
_MOST_FACTORIZATIONS = 5
_POWER_STEPS = 6
_LEAST_STEPS, _STEPS_A_COLUMN, _MOST_STEPS = 1000, 10, 100_000


class Augmented(LeastSquares):
    def __init__(self, problem: Problem) -> None:
        a = sparse_of(problem)
        self._is_tall, self._engine = a.shape[1] >= a.shape[2], engine_of(a)
        scales = (None, unit_scale(a.column_lengths)) if self._is_tall else (unit_scale(a.row_peaks), None)
        super().__init__(a.backend, double_type(a.dtype), *scales)
        tall = scaled(a.matrix, *scales)
        tall = tall if self._is_tall else canonical(tall.conj().T)
        self._split, width = tall.shape
        self._order = sum(tall.shape)
        start = np.random.default_rng(1).standard_normal((width, 2)).astype(self.dtype)
        largest = _power(lambda x: tall.conj().T @ (tall @ x), start) ** 0.5
        self._alpha, self.rcond = _FIRST_ALPHA, 0.0
        for _ in range(_MOST_FACTORIZATIONS):
            if not self._factor(tall):
                break
            smallest = _power(self._solve_normal, start) ** -0.5
            self.rcond = float(np.nan_to_num(smallest / largest))
            if not (self._alpha > _TOO_LARGE * smallest and self.rcond > rank_cutoff(problem)):
                break
            self._alpha, self.rcond = smallest, 0.0

    def _factor(self, tall: Csr) -> bool:
        corner = self._alpha * sparse.eye_array(self._split)
        matrix = canonical(sparse.block_array([[corner, tall], [tall.conj().T, None]]))
        self._factors = self._engine.factor(matrix, pivoting="partial")
        return self._factors is not None

    def _solve(self, part: Host, first: bool) -> tuple[Host, Host]:
        """Both halves of the solution, for a right-hand side with one half given and the other zero."""
        assert self._factors is not None
        whole = np.zeros((self._order, part.shape[1]), self.dtype, order="F")
        whole[slice(self._split) if first else slice(self._split, None)] = part
        whole = self._factors.solve(whole[None])[0]
        return np.asfortranarray(whole[: self._split]), np.asfortranarray(whole[self._split :])

    def _solve_normal(self, gradient: Host) -> Host:
        return self._solve(gradient, first=False)[1] / -self._alpha

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        upper, lower = self._solve(b[0], first=self._is_tall)
        return (lower if self._is_tall else upper)[None]

    def solve_normal(self, gradient: Array) -> Array:
        return self._solve_normal(gradient[0])[None]

    def correction(self, problem: Problem, residuals: Array) -> Array:
        return super().correction(problem, residuals) if self._is_tall else self.solve(residuals)


def _power(times: Callable[[Host], Host], x: Host) -> np.float64:
    """A lower bound on the largest eigenvalue of a positive semidefinite operator."""
    for _ in range(_POWER_STEPS):
        x = times(x / np.linalg.norm(x, axis=0))
    return np.float64(np.linalg.norm(x, axis=0).max())


class Lsmr(Factorization):
    """From a zero start, its iterates stay in the range of Aᴴ, so the answer has the least norm."""

    def __init__(self, problem: Problem) -> None:
        a = sparse_of(problem)
        super().__init__(a.backend, double_type(a.dtype), rows=a.scale)
        self._matrix = a.matrix * a.scale.item()
        self._most_steps = min(_LEAST_STEPS + _STEPS_A_COLUMN * min(a.shape[1:]), _MOST_STEPS)
        self.iterations = 0

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        self.backend.routines["lsmr"] = None
        x, goal = self.backend.empty((1, self._matrix.shape[1], b.shape[2]), self.dtype), epsilon(self.dtype)
        for column in range(b.shape[2]):
            found = lsmr(self._matrix, b[0, :, column], 0, goal, goal, 0, self._most_steps)
            x[0, :, column], self.iterations = found[0], self.iterations + found[2]
        return x


def by_factors(problem: Problem) -> Outcome:
    factors, cutoff = Augmented(problem), rank_cutoff(problem)
    if not factors.rcond > RCOND_MARGIN * cutoff:
        return Outcome({}, faults={0: rank_deficient(problem, factors.rcond)})
    solution = fitted(problem, factors, np.array([factors.rcond]), np.zeros(1))
    if problem.is_wide:
        # Elimination grows by 1/α, and no residual shows what that adds to the null space.
        error = 4 * problem.epsilon / _FIRST_ALPHA / factors.rcond
        solution.most_digits = digits_within(np.array([error]))
    return solution.outcome(rank=min(problem.a.shape[1:]), engine="superlu", **problem.phases(solve="cpu"))


def by_lsmr(problem: Problem) -> Outcome:
    factors = Lsmr(problem)
    solution = Solution(problem, factors, cutoff=np.array([rank_cutoff(problem)]))
    outcome = solution.outcome(iterations=factors.iterations, **problem.phases(solve="cpu"))
    outcome.solver = None  # A second run would gain nothing.
    outcome.likely_cause = (
        "LSMR did not converge. Scale the columns, or leave out those that depend on others."
    )
    outcome.warnings = [(0, "X is the least-squares answer of minimum norm by LSMR, which finds no rank.")]
    return outcome
