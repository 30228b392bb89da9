"""Solve with a matrix of any shape: by QR if it has full rank, and by the SVD whatever its rank."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from cusolve_cli.backends.arrays import random_block
from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host, double_type, unit_scale
from cusolve_cli.backends.operand import digits_within, is_extreme, product
from cusolve_cli.methods.dense.cholesky_qr import ThinQR, broke_down, cholesky_qr, tall_view
from cusolve_cli.methods.dense.svd import best_svd, not_converged
from cusolve_cli.methods.factorization import Solution, is_well_scaled
from cusolve_cli.methods.fitting import RCOND_MARGIN, LeastSquares, fitted, rank_cutoff, rank_deficient
from cusolve_cli.problem import Fault, Outcome, Problem, faults_where

_POWER_STEPS = 4
_PROBES = 4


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
        self._of_adjoint = problem.is_wide
        self._packed = problem.tall_copy(rows, columns)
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


class SavedQR(TallQR):
    def __init__(self, backend: Backend, q: Array, r: Array) -> None:
        super().__init__(backend, q.dtype, None, unit_scale(backend.lengths(r)))
        self._q = q
        self.r = backend.copy(r, column_scale=self.columns)

    def project(self, b: Array) -> Array:
        return self.backend.matmul(self._q, b, adjoint_a=True)


class CholeskyQR(TallQR):
    def __init__(self, thin: ThinQR) -> None:
        super().__init__(thin.backend, thin.r.dtype, None, unit_scale(thin.backend.lengths(thin.r)))
        self._thin = thin
        self.r = self.backend.copy(thin.r, column_scale=self.columns)

    def project(self, b: Array) -> Array:
        return self._thin.project(b)


def by_cholesky_qr(problem: Problem) -> Outcome:
    """Least squares for one tall A. If it is well conditioned, one Gram matrix is all the factoring."""
    thin = cholesky_qr(problem.backend, tall_view(problem), condition=problem.epsilon ** (-1 / 6))
    if thin is None:
        return broke_down()
    return solved_if_full_rank(
        problem, CholeskyQR(thin), None if thin.rcond is None else np.array([thin.rcond])
    )


def by_qr(problem: Problem) -> Outcome:
    """Least squares for a tall A, and the answer of least norm for a wide one."""
    _, m, n = problem.a.shape
    if m == n and problem.options.rcond is None and not problem.options.min_norm:
        return Solution(problem, square_qr(problem)).outcome()
    if m >= n:
        factors = Householder(problem, None, unit_scale(problem.a.column_lengths))
    else:
        factors = Householder(problem, unit_scale(problem.a.row_peaks), None)
    return solved_if_full_rank(problem, factors)


def solved_if_full_rank(problem: Problem, factors: TallQR, known: Host | None = None) -> Outcome:
    """`known` is R's rcond, if the factoring has found it."""
    batch, m, n = problem.a.shape
    rcond = _estimate_rcond(problem.backend, factors.r) if known is None else known
    cutoff = rank_cutoff(problem)
    margin = RCOND_MARGIN if problem.options.method == "auto" else 1
    factors.faults = faults_where(~(rcond > margin * cutoff), lambda at: rank_deficient(problem, rcond[at]))
    return fitted(problem, factors, rcond, np.zeros(batch)).outcome(rank=np.full(batch, min(m, n)))


def square_qr(problem: Problem) -> Householder:
    # Even rows can hold a subnormal column, which the libraries mishandle. LU then gives way to this.
    is_plain = is_well_scaled(problem) and not is_extreme(problem.a.equilibration[1], problem.dtype)
    factors = Householder(problem, *((None, None) if is_plain else problem.a.equilibration))
    zeros = problem.backend.diagonal(factors.r) == 0

    def describe(member: int) -> Fault:
        return problem.singular(f"column {zeros[member].argmax()} depends on those before it")

    factors.faults = faults_where(zeros.any(axis=1), describe)
    return factors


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


class Pseudoinverse(LeastSquares):
    """The rank is decided on A·D, whose columns have unit length. Of all the X that then fit best, the one of
    least unscaled norm lies in the range of D⁻¹·V, where V holds the singular vectors that were kept."""

    def __init__(self, problem: Problem) -> None:
        # No residual shows what X holds for a zero column, so rounding in V must not reach it.
        columns = np.where(problem.a.column_lengths > 0, problem.a.unit_columns, 0)
        super().__init__(problem.backend, problem.dtype, None, columns)
        triplets = best_svd(self.backend, problem.tall_copy(None, columns))
        self._u, self._v = (triplets.v, triplets.u) if problem.is_wide else (triplets.u, triplets.v)
        self.faults = not_converged(triplets.info, "The SVD")
        self.values = triplets.s.astype(float)
        self.kept = self.values > rank_cutoff(problem) * self.values[:, :1]
        self._inverse_values = np.where(self.kept, 1 / self.values, 0)
        self.scaled_norm_only = np.zeros(len(self.values), bool)
        self._back = self._least_norm_map(problem)

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        return self._expand(self.backend.matmul(self._u, b, adjoint_a=True), 1)

    def solve_normal(self, gradient: Array) -> Array:
        return self._expand(self.backend.matmul(self._v, gradient, adjoint_a=True), 2)

    def error_of_least_norm(self, problem: Problem, x: Array) -> Host:
        """How far a change of ε in each column of A moves x, plain or scaled. It can far exceed ε/rcond.

        With E that change, x moves by A⁺Ex + (I − A⁺A)·Eᴴ·A⁺ᴴx. Gaussian vectors stand in for E's products.
        """
        backend, lengths = self.backend, problem.a.column_lengths
        weights = np.where(lengths > 0, lengths / lengths.max(axis=1, keepdims=True), 0)
        weights[self.scaled_norm_only] = 1
        plain, dtype = np.where(weights > 0, 1 / weights, 0), double_type(self.dtype)
        x = backend.copy(x, double_type(x.dtype), row_scale=lengths)
        backend.copy(x, into=x, column_scale=unit_scale(backend.lengths(x)))
        y = product(backend, self._back, backend.copy(x, row_scale=plain**2), adjoint=True)
        probes = random_block(backend, (*problem.a.shape[::2], _PROBES), seed=3)
        free = backend.copy(probes, dtype, row_scale=weights**2)
        kept = product(backend, self._back, product(backend, self._v, free, adjoint=True))
        backend.copy(kept, into=free, row_scale=-1, add=True)
        fitting = backend.copy(probes[:, : self.kept.shape[1]], dtype, row_scale=self._inverse_values)
        fitting = product(backend, self._back, fitting)
        errors = []
        for scale in (None, plain):
            reach = backend.lengths(free, scale).max(axis=1, keepdims=True)
            moved = reach * backend.lengths(y, self._inverse_values)
            moved += backend.lengths(fitting, scale).max(axis=1, keepdims=True)
            sizes = backend.lengths(x, scale)
            errors.append(np.where(sizes > 0, moved / sizes, 0))
        return np.asarray(problem.epsilon * np.hstack(errors).max(axis=1, initial=0))

    def _expand(self, coefficients: Array, power: int) -> Array:
        self.backend.copy(coefficients, into=coefficients, row_scale=self._inverse_values**power)
        return self.backend.matmul(self._back, coefficients)

    def _least_norm_map(self, problem: Problem) -> Array:
        """The matrix that takes y to the scaled x with Vᴴx = y whose unscaled norm is least."""
        lengths = problem.a.column_lengths
        free = (self.kept.sum(axis=1) < lengths.shape[1]) & self.kept.any(axis=1)
        if not free.any():
            return self._v
        shortest = np.where(lengths > 0, lengths, np.inf).min(axis=1, keepdims=True)
        weights = np.maximum(lengths, shortest) / lengths.max(axis=1, keepdims=True)
        back = self._weighted_map(np.where(free[:, None], weights, 1))
        # Where the columns differ hugely in size, rounding in V can send this x too far to fit any more.
        batch, count = self.kept.shape
        probe = self.backend.copy(random_block(self.backend, (batch, count, 1), seed=2), self.dtype)
        growth = self.backend.lengths(self.backend.matmul(back, probe)) / self.backend.lengths(probe)
        self.scaled_norm_only = ~(growth[:, 0] <= problem.epsilon**-0.5)
        if self.scaled_norm_only.any():
            return self._weighted_map(np.where((free & ~self.scaled_norm_only)[:, None], weights, 1))
        return back

    def _weighted_map(self, weights: Host) -> Array:
        """W·Q·R⁻ᴴ, where Q·R = W·V. Members differ in rank, so what is past each one's rank is masked."""
        backend = self.backend
        # Householder QR is accurate row by row only if the large rows come first.
        order = np.argsort(-weights, axis=1, kind="stable")
        q = backend.copy(self._v, rows=order, row_scale=np.take_along_axis(weights, order, 1))
        tau = backend.geqrf(q)
        r = backend.copy(q[:, : q.shape[2]], part="upper", column_scale=self.kept)
        backend.set_diagonal(r, ~self.kept, add=True)
        backend.orgqr(q, tau)
        back = backend.copy(q, rows=np.argsort(order, axis=1), row_scale=weights, column_scale=self.kept)
        backend.trsm(r, back, lower=False, adjoint=True, right=True)
        return back


def by_svd(problem: Problem) -> Outcome:
    factors, cutoff = Pseudoinverse(problem), rank_cutoff(problem)
    rank, most = factors.kept.sum(axis=1), factors.kept.shape[1]
    smallest_kept = np.where(factors.kept, factors.values, np.inf).min(axis=1)
    rcond = np.where(rank > 0, smallest_kept / factors.values[:, 0], 0)
    solution = fitted(problem, factors, rcond, np.where(rank < most, max(cutoff, problem.epsilon), 0))
    has_freedom = rank < problem.a.shape[2]
    if solution.x is not None and problem.options.check != "none" and has_freedom.any():
        errors = factors.error_of_least_norm(problem, solution.x)
        solution.most_digits = digits_within(np.where(has_freedom, errors, 0))
    outcome = solution.outcome(rank=rank)
    for member in np.flatnonzero(rank < most):
        message = (
            f"The matrix has rank {rank[member]} of {most} at --rcond {cutoff:.1e}. "
            "X is the least-squares answer of minimum norm."
        )
        outcome.warnings.append((int(member), message))
    message = "The columns differ too much in size for X's plain norm to be minimized: its scaled norm is."
    outcome.warnings += [(int(member), message) for member in np.flatnonzero(factors.scaled_norm_only)]
    return outcome
