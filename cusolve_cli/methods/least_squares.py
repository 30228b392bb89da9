"""Solve by QR: least squares for a tall A, and the answer of least norm for a wide one."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host, unit_scale
from cusolve_cli.backends.operand import is_extreme, random_block
from cusolve_cli.methods.copies import is_wide, tall_copy
from cusolve_cli.methods.factorization import is_well_scaled, solved
from cusolve_cli.methods.polishing import LeastSquares, fitted
from cusolve_cli.problem import Fault, Outcome, Problem, faults_where

_POWER_STEPS = 4
RCOND_MARGIN = 4
"""The estimate of rcond errs on the high side. Under auto, the SVD decides whatever is this close."""


class TallQR(LeastSquares):
    """Q·R of a tall matrix with scaled columns. A subclass holds Q."""

    r: Array

    @abstractmethod
    def project(self, b: Array) -> Array:
        """The first n rows of Qᴴb."""

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        x = self.project(b)
        self.backend.trsm(self.r, x, lower=False)
        return self.backend.copy(x)

    def solve_normal(self, gradient: Array) -> Array:
        self.backend.trsm(self.r, gradient, lower=False, adjoint=True)
        self.backend.trsm(self.r, gradient, lower=False)
        return gradient


class Householder(TallQR):
    """Of A, or of Aᴴ if A is wide."""

    def __init__(self, problem: Problem, rows: Host | None, columns: Host | None) -> None:
        super().__init__(problem.backend, problem.dtype, rows, columns)
        self._of_adjoint = is_wide(problem)
        self._packed = tall_copy(problem, rows, columns)
        self._tau = self.backend.geqrf(self._packed)
        self.r = self._packed[:, : self._packed.shape[2]]

    def project(self, b: Array) -> Array:
        self.backend.ormqr(self._packed, self._tau, b, adjoint=True)
        return b[:, : self.r.shape[1]]

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        if adjoint == self._of_adjoint:
            return super().solve_scaled(b, False)
        self.backend.trsm(self.r, b, lower=False, adjoint=True)
        x = self.backend.zeros((b.shape[0], self._packed.shape[1], b.shape[2]), self.dtype)
        self.backend.copy(b, into=x[:, : b.shape[1]])
        self.backend.ormqr(self._packed, self._tau, x, adjoint=False)
        return x

    def correction(self, problem: Problem, residuals: Array) -> Array:
        _, m, n = problem.a.shape
        return super().correction(problem, residuals) if m > n else self.solve(residuals)


def rank_cutoff(problem: Problem) -> float:
    given = problem.options.rcond
    return max(problem.a.shape[1:]) * problem.epsilon if given is None else given


def rank_deficient(problem: Problem, rcond: float) -> Fault:
    advice = "Solve with the matrix itself and --method svd" if problem.from_factors else "Use --method svd"
    # An rcond near ε is only rounding, and a cutoff below it would give an X of noise.
    if rcond > 2 * RCOND_MARGIN * problem.epsilon:
        advice += f", or give --rcond {rcond / 2 / RCOND_MARGIN:.0e} to keep the full rank"
    return Fault(
        f"The matrix is rank-deficient: its scaled rcond is {rcond:.1e}, "
        f"and the cutoff is {rank_cutoff(problem):.1e}. {advice}."
    )


def solve(problem: Problem, method: str) -> Outcome:
    _, m, n = problem.a.shape
    if m == n and problem.options.rcond is None:
        return _solve_square(problem)
    if m >= n:
        factors = Householder(problem, None, unit_scale(problem.a.column_lengths))
    else:
        factors = Householder(problem, unit_scale(problem.a.row_peaks), None)
    return solved_if_full_rank(problem, factors)


def solved_if_full_rank(problem: Problem, factors: TallQR) -> Outcome:
    batch, m, n = problem.a.shape
    rcond, cutoff = _estimate_rcond(problem.backend, factors.r), rank_cutoff(problem)

    margin = RCOND_MARGIN if problem.options.method == "auto" else 1
    factors.faults = faults_where(~(rcond > margin * cutoff), lambda at: rank_deficient(problem, rcond[at]))
    outcome = fitted(problem, factors, rcond, np.zeros(batch))
    outcome.details["rank"] = np.full(batch, min(m, n))
    return outcome


def _solve_square(problem: Problem) -> Outcome:
    # Even rows can hold a subnormal column, which the libraries mishandle. LU then gives way to this.
    is_plain = is_well_scaled(problem) and not is_extreme(problem.a.equilibration[1], problem.dtype)
    factors = Householder(problem, *((None, None) if is_plain else problem.a.equilibration))
    zeros = problem.backend.diagonal(factors.r) == 0

    def describe(member: int) -> Fault:
        return problem.singular(f"column {zeros[member].argmax()} depends on those before it")

    factors.faults = faults_where(zeros.any(axis=1), describe)
    return solved(problem, factors)


def _estimate_rcond(backend: Backend, packed: Array) -> Host:
    """σmin/σmax of R with unit columns, by power iteration on it and on its inverse."""
    r = backend.copy(packed, part="upper")
    lengths = backend.lengths(r)
    backend.copy(r, into=r, column_scale=1 / np.where(lengths > 0, lengths, 1))

    def inverse(x: Array, adjoint: bool) -> Array:
        backend.trsm(r, x, lower=False, adjoint=adjoint)
        return x

    def largest(apply: Callable[[Array, bool], Array]) -> Host:
        x = backend.copy(random_block(backend, (r.shape[0], r.shape[1], 2), seed=1), r.dtype)
        for step in range(2 * _POWER_STEPS):
            x = apply(backend.copy(x, column_scale=1 / backend.lengths(x)), step % 2 == 1)
        return np.asarray(backend.lengths(x).max(axis=1))

    condition = largest(lambda x, adjoint: backend.matmul(r, x, adjoint_a=adjoint)) * largest(inverse)
    return np.asarray(np.where(condition > 0, 1 / condition, 0))
