"""Solve with the factors of an earlier run, whichever method and device made them."""

import dataclasses

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, is_column_major, transposed, unit_scale
from cusolve_cli.methods.bands import BlockDiagonal, Tridiagonal
from cusolve_cli.methods.factorization import Factorization, solved
from cusolve_cli.methods.least_squares import TallQR, solved_if_full_rank
from cusolve_cli.problem import Outcome, Problem, faults_where
from cusolve_cli.products import Band, Factor, Matrix, Rows


class SavedProduct(Factorization):
    """Undoes the factors of a square matrix one after another."""

    def __init__(self, problem: Problem, dtype: DType) -> None:
        super().__init__(problem.backend, dtype)
        self._factors = [self._ready(problem, factor) for factor in problem.carried]
        self._of_adjoint = problem.options.adjoint
        # These factors are not scaled, so a tiny matrix would send a right-hand side past overflow.
        self.headroom = self.headroom * np.sqrt(np.minimum(problem.a.peak, 1))[:, None]

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        backend, adjoint = self.backend, adjoint != self._of_adjoint
        for factor in reversed(self._factors) if adjoint else self._factors:
            if isinstance(factor, Rows):
                b = factor.times(backend, b, not adjoint)
            elif isinstance(factor, BlockDiagonal | Tridiagonal):
                b = factor.solve(b, adjoint)
            elif isinstance(factor, Matrix) and factor.form == "orthonormal":
                b = backend.matmul(factor.array, b, adjoint_a=adjoint == factor.adjoint)
            elif isinstance(factor, Matrix):
                lower, flipped = factor.form == "lower", adjoint != factor.adjoint
                backend.trsm(factor.array, b, lower=lower, adjoint=flipped, unit=factor.plus_identity)
        return b

    def _ready(self, problem: Problem, factor: Factor) -> Factor | BlockDiagonal | Tridiagonal:
        backend = self.backend
        if isinstance(factor, Band):
            return Tridiagonal(backend, factor, self.dtype)
        if not isinstance(factor, Matrix) or factor.form == "orthonormal":
            return factor
        array = factor.array
        if factor.form == "blocks":
            return BlockDiagonal(backend, array)
        if not factor.plus_identity:
            fault = problem.singular("a factor has a zero on its diagonal")
            self.faults |= faults_where((backend.diagonal(array) == 0).any(axis=1), lambda _: fault)
        if array.dtype.kind != "c" and is_column_major(transposed(array)):
            form = "upper" if factor.form == "lower" else "lower"
            return Matrix(transposed(array), not factor.adjoint, form, factor.plus_identity)
        return factor if is_column_major(array) else dataclasses.replace(factor, array=backend.copy(array))


class SavedQR(TallQR):
    def __init__(self, backend: Backend, q: Array, r: Array) -> None:
        super().__init__(backend, q.dtype, None, unit_scale(backend.lengths(r)))
        self._q = q
        self.r = backend.copy(r, column_scale=self.columns)

    def project(self, b: Array) -> Array:
        return self.backend.matmul(self._q, b, adjoint_a=True)


def solve(problem: Problem, method: str) -> Outcome:
    factors: list[Factor] = problem.carried
    matrices = [factor.array for factor in factors if isinstance(factor, Matrix)]
    if problem.a.shape[1] > problem.a.shape[2]:
        return solved_if_full_rank(problem, SavedQR(problem.backend, *matrices))
    outcome = solved(problem, SavedProduct(problem, matrices[0].dtype))
    if outcome.arrays:
        # The members of a stack that could not be factored are saved as NaN.
        lost = ~np.isfinite(problem.backend.magnitudes(outcome.arrays["X"], "max", "matrix"))
        fault = dataclasses.replace(problem.singular("its saved factors give no finite answer"), final=False)
        outcome.faults = faults_where(lost, lambda _: fault) | outcome.faults
    return outcome
