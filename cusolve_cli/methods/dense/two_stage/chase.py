"""The second stage: a band B = Q·T·Qᴴ with T tridiagonal, by sweeps that each chase a bulge off its end."""

import itertools
from collections.abc import Iterator

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host, transposed
from cusolve_cli.backends.stages import Wall
from cusolve_cli.methods.dense.two_stage.band import inverse_of_t

# Bricks are made in about so many lots of whole courses. A lot takes nearly the matrix's memory.
_LOTS = 10


class BulgeChase:
    def __init__(self, backend: Backend, band: Array, order: int, vectors: bool) -> None:
        stages = backend.stages()
        self._backend, width = backend, stages.width
        self.wall, self.tile = Wall.of(max(order, 2), width), 2 * width
        self._reflectors = None
        if vectors:
            # A step past the end is never made. Its v is (1, 0, ...), which only flips a row of padding.
            self._reflectors = backend.zeros((4 * int(self.wall.starts[-1]), width, width), band.dtype)
            heads = self._reflectors[:, :1]
            backend.copy(backend.ones(heads.shape), into=heads)
        stages.chase(band, order, self.wall, self._reflectors)
        two_diagonals = backend.download(band[:, :2, :order])[0]
        self.diagonal: Host = two_diagonals[0].real
        self.below: Host = two_diagonals[1, :-1]

    def transform_back(self, vh: Array) -> None:
        """Vᴴ ← Vᴴ·Qᴴ, where it lacks its first column, which Q leaves alone, and has `tiles` + 1 tiles.

        A course is one batched product, from one of two buffers into the other.
        """
        backend, tiles = self._backend, self.wall.tiles
        buffers = vh, backend.zeros(vh.shape, vh.dtype)
        as_tiles = [_cut(buffer, self.tile) for buffer in buffers]
        # Tile t is first read by course tiles − 1 − t, and last written by course tiles − 1 + t.
        entering, leaving = slice(tiles % 2, tiles, 2), slice(1 - tiles % 2, tiles, 2)
        backend.copy(as_tiles[0][entering], into=as_tiles[1][entering])
        for course, bricks in enumerate(self._courses()):
            start = abs(tiles - 1 - course) * self.tile
            source, target = (
                _cut(buffers[side % 2][:, :, start : start + 2 * self.tile * len(bricks)], 2 * self.tile)
                for side in (course, course + 1)
            )
            backend.matmul(source, bricks, into=target)
        backend.copy(as_tiles[1][leaving], into=as_tiles[0][leaving])

    def _courses(self) -> Iterator[Array]:
        """The adjoints of the bricks of each course."""
        assert self._reflectors is not None
        starts, first, made = self.wall.starts.tolist(), 0, 0
        for start, stop in itertools.pairwise(starts):
            if stop > made:
                first, made = start, min(max(stop, start + starts[-1] // _LOTS), starts[-1])
                bricks = self._bricks(self._quarters(self._reflectors[4 * first : 4 * made]))
            yield bricks[start - first : stop - first]

    def _bricks(self, quarters: Array) -> Array:
        """Four times the size costs no more arithmetic to apply, and passes over V half as often."""
        backend, tile = self._backend, self.tile
        top, last, first, bottom = (quarters[index::4] for index in range(4))
        bricks = backend.zeros((len(top), 2 * tile, 2 * tile), quarters.dtype)
        backend.copy(top, into=bricks[:, :tile, :tile])
        backend.copy(bottom, into=bricks[:, tile:, tile:])
        middle = slice(tile // 2, tile // 2 + tile)
        backend.copy(backend.matmul(first, bricks[:, middle]), into=bricks[:, middle])
        backend.copy(backend.matmul(bricks[:, :, middle], last), into=bricks[:, :, middle])
        return bricks

    def _quarters(self, reflectors: Array) -> Array:
        """I − Y·Tᴴ·Yᴴ for each. Column k of Y starts in row k, since each sweep starts a row lower."""
        backend, (count, width, _) = self._backend, reflectors.shape
        room = backend.zeros((count, 2 * width + 1, width), reflectors.dtype)
        backend.copy(reflectors, into=room[:, :width])
        # Columns that are read one entry too short each start a row lower.
        flat = transposed(room).reshape(count, -1)[:, : 2 * width * width]
        y = transposed(flat.reshape(count, width, 2 * width))
        x = backend.copy(y)
        backend.trsm(inverse_of_t(backend, y), x, lower=False, adjoint=True, right=True)
        bricks = backend.matmul(x, y, adjoint_b=True, factor=-1)
        backend.set_diagonal(bricks, 1.0, add=True)
        return bricks


def _cut(a: Array, columns: int) -> Array:
    """A contiguous matrix as a stack of its runs of so many columns."""
    return transposed(transposed(a).reshape(-1, columns, a.shape[1]))
