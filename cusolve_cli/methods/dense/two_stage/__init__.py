"""The two-stage Hermitian eigensolver: to a band, to tridiagonal form, and back. See docs/two-stage.md."""

from collections.abc import Callable

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, real_type, transposed
from cusolve_cli.methods.dense.two_stage.band import BandReduction
from cusolve_cli.methods.dense.two_stage.chase import BulgeChase
from cusolve_cli.methods.dense.two_stage.tridiagonal import Tridiagonal

# Products are fastest when their leading dimensions are multiples of this.
_ALIGNMENT = 8


class TwoStage:
    """The eigenvalues of one matrix, from which any of its vectors can be had, once."""

    def __init__(
        self, backend: Backend, a: Array, dtype: DType, scale: Host, lower: bool, vectors: bool
    ) -> None:
        """Reads one triangle of a stack of one, and keeps it. `scale` brings its entries below 1."""
        self._backend, self._dtype, self._order = backend, dtype, a.shape[1]
        self._band = BandReduction(backend, a, dtype, scale, lower)
        self._chase = BulgeChase(backend, self._band.band(), self._order, vectors)
        self._tridiagonal = Tridiagonal(backend, self._chase.diagonal, self._chase.below)
        self.values: Host = self._tridiagonal.values
        """Of the scaled matrix, ascending, in double."""

    def vectors(self, chosen: Host | None = None) -> Array:
        """Those of the values in these places, or all. Each stage is freed as soon as it has been undone."""
        backend, n, tiles, tile = self._backend, self._order, self._chase.wall.tiles, self._chase.tile
        z = self._tridiagonal.vectors(chosen, real_type(self._dtype))
        count = z.shape[2]
        # The work is done on Vᴴ, where a tile of V's rows is one run of memory. Row 1 starts a tile.
        room = backend.zeros((1, -(-count // _ALIGNMENT) * _ALIGNMENT, (tiles + 2) * tile), self._dtype)
        vh = room[:, :, tile - 1 :]
        backend.copy(transposed(z), into=vh[:, :count, :n], column_scale=self._tridiagonal.phases.conj())
        del z, self._tridiagonal
        self._chase.transform_back(room[:, :, tile:])
        del self._chase
        self._band.transform_back(vh)
        del self._band
        return backend.copy(transposed(vh[:, :count, :n]), conjugate=True)


def every_vector(member: int, values: Host) -> None:
    """The choice of them all."""


def eigenpairs(
    backend: Backend,
    a: Array,
    dtype: DType,
    scale: Host,
    lower: bool,
    choose: Callable[[int, Host], Host | None] | None,
) -> tuple[Host, Array]:
    """The values of each scaled member, and the vectors that `choose` names for it, if there is one."""
    values, vectors = np.empty(a.shape[:2]), None
    for member in range(len(values)):
        one = slice(member, member + 1)
        solver = TwoStage(backend, a[one], dtype, scale[one], lower, choose is not None)
        values[member] = solver.values
        if choose is not None:
            v = solver.vectors(choose(member, solver.values))
            if len(values) == 1:
                return values, v
            vectors = (
                backend.empty((len(values), v.shape[1], v.shape[2]), dtype) if vectors is None else vectors
            )
            backend.copy(v, into=vectors[one])
    return values, vectors
