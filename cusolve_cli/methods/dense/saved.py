"""Solve with the factors of an earlier run, whichever method and device made them."""

import dataclasses
from functools import cached_property

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import (
    Array,
    DType,
    Host,
    double_type,
    is_column_major,
    transposed,
    unit_scale,
)
from cusolve_cli.methods.dense.least_squares import TallQR, solved_if_full_rank
from cusolve_cli.methods.factorization import Factorization, Solution
from cusolve_cli.problem import Outcome, Problem, faults_where
from cusolve_cli.products import Band, Factor, Matrix, Rows

# So few columns are vectors, which take the host's O(n) solve. A matrix stays on its GPU, for a dense one.
_FEW_COLUMNS = 16


class BlockDiagonal:
    """Blocks of order 1 and 2, whose inverse has the same form. A singular member gives Inf or NaN."""

    def __init__(self, backend: Backend, blocks: Array) -> None:
        self._backend, self._dtype = backend, blocks.dtype
        diagonal, below, above = (
            backend.diagonal(view).astype(double_type(blocks.dtype))
            for view in (blocks, blocks[:, 1:], blocks[:, :, 1:])
        )
        opens = below != 0
        # The determinant of a block is below·above·excess. Formed so, nothing overflows.
        first, second = diagonal[:, :-1] / below, diagonal[:, 1:] / above
        excess = first * second - 1
        inverse = 1 / diagonal
        np.copyto(inverse[:, :-1], second / excess / below, where=opens)
        np.copyto(inverse[:, 1:], first / excess / above, where=opens)
        self._inverse = Band(inverse, *(np.where(opens, -1 / excess / side, 0) for side in (above, below)))

    def solve(self, b: Array, adjoint: bool) -> Array:
        return self._backend.copy(self._inverse.times(self._backend, b, adjoint), self._dtype)


class Tridiagonal:
    """A real band, with or without either side. A singular member gives Inf or NaN."""

    def __init__(self, backend: Backend, band: Band, dtype: DType) -> None:
        self._backend, self._band, self._dtype = backend, band, dtype

    def solve(self, b: Array, adjoint: bool) -> Array:
        backend = self._backend
        if backend.is_gpu and b.shape[2] > _FEW_COLUMNS:
            backend.getrs(*self._dense_lu, b, adjoint)
            return b
        return backend.copy(backend.upload(self._solve_on_host(backend.download(b), adjoint)), self._dtype)

    @cached_property
    def _dense_lu(self) -> tuple[Array, Array]:
        packed = self._band.as_stack(self._backend, self._dtype)
        return packed, self._backend.getrf(packed)[0]

    def _solve_on_host(self, b: Host, adjoint: bool) -> Host:
        from scipy.linalg import LinAlgError, solve_banded

        band, (batch, n, _) = self._band, b.shape
        below, above = (0 if side is None else side for side in (band.below, band.above))
        rows = np.zeros((batch, 3, n), b.dtype)
        rows[:, 0, 1:], rows[:, 2, :-1] = (below, above) if adjoint else (above, below)
        rows[:, 1] = band.diagonal
        x = np.empty_like(b)
        for member in range(batch):
            try:
                x[member] = solve_banded((1, 1), rows[member], b[member], check_finite=False)
            except LinAlgError:
                x[member] = np.nan
        return x


class SavedProduct(Factorization):
    """Undoes the factors of a square matrix one after another."""

    is_saved = True

    def __init__(self, problem: Problem, dtype: DType, factors: list[Factor]) -> None:
        super().__init__(problem.backend, dtype)
        self._factors = [self._ready(problem, factor) for factor in factors]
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


def solve(problem: Problem) -> Outcome:
    assert problem.saved is not None
    factors = problem.saved.factors
    matrices = [factor.array for factor in factors if isinstance(factor, Matrix)]
    if problem.a.shape[1] > problem.a.shape[2]:
        return solved_if_full_rank(problem, SavedQR(problem.backend, *matrices))
    outcome = Solution(problem, SavedProduct(problem, matrices[0].dtype, factors)).outcome()
    if outcome.arrays:
        # The members of a stack that could not be factored are saved as NaN.
        lost = ~np.isfinite(problem.backend.magnitudes(outcome.arrays["X"], "max", "matrix"))
        fault = dataclasses.replace(problem.singular("its saved factors give no finite answer"), final=False)
        outcome.faults = faults_where(lost, lambda _: fault) | outcome.faults
    return outcome
