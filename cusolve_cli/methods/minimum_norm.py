"""Solve by the SVD, for any shape and rank.

The rank is decided on A·D, whose columns have unit length. Of all the X that then fit best, the one of least
unscaled norm lies in the range of D⁻¹·V, where V holds the singular vectors that were kept.
"""

import numpy as np

from cusolve_cli.backends.layout import Array, Host, double_type, unit_scale
from cusolve_cli.backends.operand import digits_within, product, random_block
from cusolve_cli.methods.copies import is_wide, tall_copy
from cusolve_cli.methods.least_squares import rank_cutoff
from cusolve_cli.methods.polishing import LeastSquares, fitted
from cusolve_cli.methods.svd import best_svd, not_converged
from cusolve_cli.problem import Outcome, Problem

_PROBES = 4


class Pseudoinverse(LeastSquares):
    def __init__(self, problem: Problem) -> None:
        # No residual shows what X holds for a zero column, so rounding in V must not reach it.
        columns = np.where(problem.a.column_lengths > 0, problem.a.unit_columns, 0)
        super().__init__(problem.backend, problem.dtype, None, columns)
        triplets = best_svd(self.backend, tall_copy(problem, None, columns))
        self._u, self._v = (triplets.v, triplets.u) if is_wide(problem) else (triplets.u, triplets.v)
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
        probe = self.backend.copy(
            random_block(self.backend, (len(self.kept), self.kept.shape[1], 1), seed=2), self.dtype
        )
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


def solve(problem: Problem, method: str) -> Outcome:
    factors, cutoff = Pseudoinverse(problem), rank_cutoff(problem)
    rank, most = factors.kept.sum(axis=1), factors.kept.shape[1]
    smallest_kept = np.where(factors.kept, factors.values, np.inf).min(axis=1)
    rcond = np.where(rank > 0, smallest_kept / factors.values[:, 0], 0)
    outcome = fitted(problem, factors, rcond, np.where(rank < most, max(cutoff, problem.epsilon), 0))
    outcome.details["rank"] = rank
    has_freedom = rank < problem.a.shape[2]
    if outcome.arrays and problem.options.check != "none" and has_freedom.any():
        errors = factors.error_of_least_norm(problem, outcome.arrays["X"])
        outcome.details["digits"] = digits_within(np.where(has_freedom, errors, 0))
    for member in np.flatnonzero(rank < most):
        message = (
            f"The matrix has rank {rank[member]} of {most} at --rcond {cutoff:.1e}. "
            "X is the least-squares answer of minimum norm."
        )
        outcome.warnings.append((int(member), message))
    for member in np.flatnonzero(factors.scaled_norm_only):
        message = (
            "The columns differ too much in size for X's plain norm to be minimized: its scaled norm is."
        )
        outcome.warnings.append((int(member), message))
    return outcome
