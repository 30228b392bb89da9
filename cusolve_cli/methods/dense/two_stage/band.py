"""The first stage: A = Q·B·Qᴴ with B a band, by the QR of one panel of columns after another."""

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, is_column_major, transposed

# The rest of the matrix is updated once for so many panels, by a product that is then deep enough to be fast.
_PANELS_A_BLOCK = 8
# Only its lower triangle is updated, in strips of so many blocks, and the upper one is copied from that.
_BLOCKS_A_STRIP = 4


class BandReduction:
    """The band and the reflectors share one array, as in LAPACK.

    It is padded with zeros to whole panels. The reflectors are zero there, so the padding stays apart.
    """

    def __init__(self, backend: Backend, a: Array, dtype: DType, scale: Host, lower: bool) -> None:
        self._backend, self._stages = backend, backend.stages()
        n, width = a.shape[1], self._stages.width
        size = -(-n // width) * width
        # The further rows and the further column let `band` read past the end.
        self._room = backend.zeros((1, size + width, size + 1), dtype)
        self._a = self._room[:, :size, :size]
        flipped = not is_column_major(a)  # Conjugating is cheaper than transposing.
        backend.copy(
            transposed(a) if flipped else a,
            into=self._a[:, :n, :n],
            conjugate=flipped,
            part="lower" if lower != flipped else "upper",
            mirror="conjugate",
            row_scale=scale,
        )
        self._block = width * _PANELS_A_BLOCK
        # A block's update is A − [Y W]·[W Y]ᴴ.
        yw, wy = (backend.empty((1, size, 2 * self._block), dtype) for _ in range(2))
        for start in range(0, size - width, self._block):
            for first in range(start, min(start + self._block, size), width):
                used = 2 * (first - start)
                self._reduce_panel(
                    first, yw[:, first:, : used + 2 * width], wy[:, first:, : used + 2 * width]
                )
            stop = start + self._block
            self._update(self._a[:, stop:, stop:], yw[:, stop:], wy[:, stop:])

    def band(self) -> Array:
        """In the form that `Stages.chase` takes."""
        backend, size, width = self._backend, self._a.shape[1], self._stages.width
        rows = self._room.shape[1]
        # Columns that are read one entry too long each start on the diagonal.
        skewed = transposed(self._room).reshape(-1)[: size * (rows + 1)].reshape(1, size, rows + 1)
        band = backend.zeros((1, 2 * width, size + 2 * width), self._a.dtype)
        backend.copy(transposed(skewed)[:, : width + 1], into=band[:, : width + 1, :size])
        return band

    def transform_back(self, vh: Array) -> None:
        """Vᴴ ← Vᴴ·Qᴴ. It has at least as many columns as the padded matrix."""
        backend, size, width = self._backend, self._a.shape[1], self._stages.width
        for start in reversed(range(0, size - width, self._block)):
            y = backend.copy(
                self._a[:, start + width :, start : min(start + self._block, size - width)], part="lower"
            )
            backend.set_diagonal(y, 1.0)
            part = vh[:, :, start + width : size]
            weights = backend.matmul(part, y)
            backend.trsm(inverse_of_t(backend, y), weights, lower=False, adjoint=True, right=True)
            backend.matmul(weights, y, adjoint_b=True, factor=-1, add_to=part)

    def _reduce_panel(self, first: int, yw: Array, wy: Array) -> None:
        """Fills the last columns of `yw` and `wy`. The others hold the updates that are still to be made."""
        backend, width = self._backend, self._stages.width
        used, columns = yw.shape[2] - 2 * width, self._a[:, first:, first : first + width]
        backend.matmul(yw[:, :, :used], wy[:, :width, :used], adjoint_b=True, factor=-1, add_to=columns)
        if columns.shape[1] == width:
            return
        yw, wy, rest = yw[:, width:], wy[:, width:], self._a[:, first + width :, first + width :]
        y, w = yw[:, :, used : used + width], yw[:, :, used + width :]
        x = backend.empty(y.shape, y.dtype)
        inverse_t = self._stages.factor_panel(columns[:, width:], (x, y, wy[:, :, used + width :]))
        backend.trsm(inverse_t, x, lower=False, right=True)
        # With X = Y·T, W is A·X − ½·Y·Xᴴ·A·X.
        backend.matmul(rest, x, into=w)
        if used:
            weights = backend.matmul(wy[:, :, :used], x, adjoint_a=True)
            backend.matmul(yw[:, :, :used], weights, factor=-1, add_to=w)
        backend.matmul(y, backend.matmul(x, w, adjoint_a=True), factor=-0.5, add_to=w)
        backend.copy(w, into=wy[:, :, used : used + width])

    def _update(self, rest: Array, yw: Array, wy: Array) -> None:
        backend, strip = self._backend, self._block * _BLOCKS_A_STRIP
        for start in range(0, rest.shape[1], strip):
            stop = start + strip
            columns = rest[:, start:, start:stop]
            backend.matmul(yw[:, start:], wy[:, start:stop], adjoint_b=True, factor=-1, add_to=columns)
            backend.copy(transposed(columns[:, strip:]), into=rest[:, start:stop, stop:], conjugate=True)


def inverse_of_t(backend: Backend, y: Array) -> Array:
    """These reflectors multiply to I − Y·T·Yᴴ. T⁻¹ is the upper triangle of YᴴY, its diagonal halved."""
    products = backend.matmul(y, y, adjoint_a=True)
    diagonal = backend.diagonal_view(products)
    backend.copy(diagonal, into=diagonal, row_scale=0.5)
    return products
