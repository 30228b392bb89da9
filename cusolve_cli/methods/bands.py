"""Solve with the narrow middle factor of a saved ldl, tridiagonal or bidiagonal result."""

from functools import cached_property

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, double_type
from cusolve_cli.products import Band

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
