"""Solve by undoing factors one after another: a matrix that is triangular already, or saved factors."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, double_type, is_column_major, transposed
from cusolve_cli.methods.dense.least_squares import SavedQR, solved_if_full_rank
from cusolve_cli.methods.factorization import Factorization, Solution, is_well_scaled
from cusolve_cli.problem import Fault, Outcome, Problem, faults_where
from cusolve_cli.products import Band, Factor, Matrix, Rows, SparseTriangle

if TYPE_CHECKING:
    from cusolve_cli.backends.sparse import SparseOperand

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


class Substitution(Factorization):
    def __init__(
        self, problem: Problem, dtype: DType, factors: Sequence[Factor], *scales: Host | None
    ) -> None:
        super().__init__(problem.backend, dtype, *scales)
        self.is_saved = len(factors) > 1
        self._of_adjoint = self.is_saved and problem.options.adjoint
        self._factors = [self._ready(factor) for factor in factors]

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        backend, adjoint = self.backend, adjoint != self._of_adjoint
        for factor in reversed(self._factors) if adjoint else self._factors:
            if isinstance(factor, Rows):
                b = factor.times(backend, b, not adjoint)
            elif isinstance(factor, BlockDiagonal | Tridiagonal):
                b = factor.solve(b, adjoint)
            elif isinstance(factor, SparseTriangle):  # In double, whatever precision it was made in.
                b = b if b.dtype == double_type(b.dtype) else backend.copy(b, double_type(b.dtype))
                b = factor.operand.substitute(b, lower=factor.lower, unit=factor.unit, adjoint=adjoint)
            elif isinstance(factor, Matrix) and factor.form == "orthonormal":
                b = backend.matmul(factor.array, b, adjoint_a=adjoint == factor.adjoint)
            elif isinstance(factor, Matrix):
                lower, flipped = factor.form == "lower", adjoint != factor.adjoint
                backend.trsm(factor.array, b, lower=lower, adjoint=flipped, unit=factor.plus_identity)
        return b

    def _ready(self, factor: Factor) -> Factor | BlockDiagonal | Tridiagonal:
        backend = self.backend
        if isinstance(factor, Band):
            return Tridiagonal(backend, factor, self.dtype)
        if not isinstance(factor, Matrix) or factor.form == "orthonormal":
            return factor
        array = factor.array
        if factor.form == "blocks":
            return BlockDiagonal(backend, array)
        if _is_real_in_c_order(array):
            form = "upper" if factor.form == "lower" else "lower"
            return Matrix(transposed(array), not factor.adjoint, form, factor.plus_identity)
        return factor if is_column_major(array) else dataclasses.replace(factor, array=backend.copy(array))


def _is_real_in_c_order(a: Array) -> bool:
    """Such a matrix needs no copy: it is solved as the transpose of the column-major one that it is."""
    return a.dtype.kind != "c" and is_column_major(transposed(a))


def _zeros_on_diagonal(problem: Problem, diagonal: Host, owner: str = "its") -> dict[int, Fault]:
    zeros = diagonal == 0

    def describe(member: int) -> Fault:
        entry = zeros[member].argmax()
        return problem.singular(f"{owner} diagonal entry [{entry}, {entry}] is zero")

    return faults_where(zeros.any(axis=1), describe)


def with_triangle(problem: Problem) -> Outcome:
    a, form = problem.matrix, "lower" if problem.structure.lower else "upper"
    rows, columns = (None, None) if is_well_scaled(problem) else problem.a.equilibration
    if rows is not None or a.dtype != problem.dtype or not _is_real_in_c_order(a):
        a = problem.backend.copy(a, problem.dtype, row_scale=rows, column_scale=columns)
    factors = Substitution(problem, problem.dtype, [Matrix(a, form=form)], rows, columns)
    factors.faults = _zeros_on_diagonal(problem, problem.a.diagonal)
    return Solution(problem, factors).outcome()


def with_sparse_triangles(problem: Problem) -> Outcome:
    """Those of saved factors, or else A itself."""
    if problem.saved and problem.method.holds == "saved factors":
        factors, dtype, owner = problem.saved.factors, problem.saved.dtype, "a factor's"
    else:
        unit = (problem.options.unit_diagonal or "").startswith("assumed")
        factors = [SparseTriangle(cast("SparseOperand", problem.a), problem.structure.lower, unit)]
        dtype, owner = double_type(problem.a.dtype), "its"
    product = Substitution(problem, dtype, factors)
    for factor in factors:
        if isinstance(factor, SparseTriangle) and not factor.unit:
            product.faults |= _zeros_on_diagonal(problem, factor.operand.diagonal, owner)
    return Solution(problem, product).outcome(**problem.phases(solve=problem.backend.name))


def with_saved(problem: Problem) -> Outcome:
    """Dense factors of an earlier run, whichever method and device made them."""
    assert problem.saved is not None
    backend, factors = problem.backend, problem.saved.factors
    matrices = [factor for factor in factors if isinstance(factor, Matrix)]
    if problem.a.shape[1] > problem.a.shape[2]:
        return solved_if_full_rank(problem, SavedQR(backend, *(factor.array for factor in matrices)))
    product = Substitution(problem, matrices[0].array.dtype, factors)
    # These factors are not scaled, so a tiny matrix would send a right-hand side past overflow.
    product.headroom = product.headroom * np.sqrt(np.minimum(problem.a.peak, 1))[:, None]
    zero = problem.singular("a factor has a zero on its diagonal")
    for factor in matrices:
        if factor.form in ("lower", "upper") and not factor.plus_identity:
            product.faults |= faults_where((backend.diagonal(factor.array) == 0).any(axis=1), lambda _: zero)
    outcome = Solution(problem, product).outcome()
    if outcome.arrays:
        # The members of a stack that could not be factored are saved as NaN.
        lost = ~np.isfinite(backend.magnitudes(outcome.arrays["X"], "max", "matrix"))
        fault = dataclasses.replace(problem.singular("its saved factors give no finite answer"), final=False)
        outcome.faults = faults_where(lost, lambda _: fault) | outcome.faults
    return outcome
