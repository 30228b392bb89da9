"""A[perm] = L·U, by Gaussian elimination with partial pivoting."""

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host, double_type, unit_scale
from cusolve_cli.backends.operand import is_extreme
from cusolve_cli.methods.determinant import add_determinant, sign_of_swaps
from cusolve_cli.methods.factorization import Factorization, Solution, is_well_scaled, zero_pivots
from cusolve_cli.problem import Outcome, Problem
from cusolve_cli.products import lu_triangles, permutation_of

# laswp swaps one row after another. Past this the host is as quick, and can work while the GPU does.
_LASWP_UP_TO = 4096


class LU(Factorization):
    def __init__(self, problem: Problem, rows: Host | None = None, columns: Host | None = None) -> None:
        super().__init__(problem.backend, problem.factor_type, rows, columns)
        self.packed = self.backend.copy(problem.matrix, self.dtype, row_scale=rows, column_scale=columns)
        self.pivots, self.info = self.backend.getrf(self.packed)

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        self.backend.getrs(self.packed, self.pivots, b, adjoint)
        return b


def scaled_lu(problem: Problem) -> LU:
    lu = LU(problem) if is_well_scaled(problem) else LU(problem, *problem.a.equilibration)
    # The GPU's routines take a subnormal column for zero, however even the rows are.
    if lu.info.any() and lu.rows is None and is_extreme(problem.a.equilibration[1], problem.dtype):
        lu = LU(problem, *problem.a.equilibration)
    lu.faults = zero_pivots(problem, lu.info)
    return lu


def solve(problem: Problem) -> Outcome:
    return Solution(problem, scaled_lu(problem)).outcome()


def factor(problem: Problem) -> Outcome:
    backend, lu = problem.backend, _unscaled_lu(problem)
    _, m, n = lu.packed.shape
    mode = problem.options.unit_diagonal or "stored-l"
    diagonal = backend.diagonal(lu.packed)
    outcome = Outcome({})
    if m == n or mode.endswith("u"):
        outcome.faults = zero_pivots(problem, lu.info)
    else:
        outcome.warnings = [
            (int(member), f"Pivot {lu.info[member]} is exactly zero, so U has a zero on its diagonal.")
            for member in np.flatnonzero(lu.info)
        ]
    swaps = backend.read_vectors(lu.pivots) - 1
    if m == n:
        add_determinant(problem, outcome, diagonal, sign_of_swaps(swaps), lu.solve)
    if problem.options.packed:
        outcome.arrays = {"LU": lu.packed, "piv": swaps.astype(np.int32)}
    else:
        lower, upper = _unpack(backend, lu.packed, diagonal, mode)
        outcome.arrays = {"L": lower, "U": upper, "perm": _permutation(backend, lu, swaps)}
    return outcome


def _unscaled_lu(problem: Problem) -> LU:
    """cuBLAS takes a complex pivot for zero when its square underflows. Scaled columns pivot the same."""
    peaks = problem.a.peak
    if problem.dtype.kind != "c" or 2.0**-20 <= peaks.min() <= peaks.max() <= 2.0**20:
        return LU(problem)
    # The large rows go above 1 so that the small ones do not underflow.
    spread = peaks / np.where(problem.a.row_peaks > 0, problem.a.row_peaks, np.inf).min(axis=1)
    tops = np.sqrt(spread).clip(1, 2.0 ** (np.finfo(problem.dtype).maxexp // 2 - 8))
    backend, scale = problem.backend, unit_scale(problem.a.column_peaks / tops[:, None])
    lu = LU(problem, columns=scale)
    packed = backend.copy(lu.packed, part="upper", column_scale=1 / scale)
    backend.copy(lu.packed[:, 1:], into=packed[:, 1:], part="lower", add=True)
    lu.packed, lu.columns = packed, None
    return lu


def _unpack(backend: Backend, packed: Array, diagonal: Host, mode: str) -> tuple[Array, Array]:
    size, ones = diagonal.shape[1], 1.0 if mode.startswith("stored") else 0.0
    if mode.endswith("l"):
        return lu_triangles(backend, packed, ones)
    lower = backend.copy(packed[:, :, :size], part="lower", column_scale=diagonal)
    inverse = 1 / diagonal.astype(double_type(diagonal.dtype))
    upper = backend.copy(packed[:, :size], part="upper", row_scale=inverse)
    backend.set_diagonal(lower, diagonal)
    backend.set_diagonal(upper, ones)
    return lower, upper


def _permutation(backend: Backend, lu: LU, swaps: Host) -> Host:
    batch, m, _ = lu.packed.shape
    if batch > 1 or m > _LASWP_UP_TO:
        return permutation_of(swaps, m)
    rows = backend.upload(np.arange(m).astype(lu.dtype).reshape(1, m, 1))
    backend.laswp(rows, lu.pivots)
    return np.asarray(backend.read_vectors(rows).real.astype(np.int64))
