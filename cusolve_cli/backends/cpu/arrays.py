"""The array operations in NumPy, one cache-sized tile at a time, so that they need no large temporaries."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from scipy.linalg import blas

from cusolve_cli.backends.arrays import NEARLY_LARGEST, Arrays, Kind, Recipe
from cusolve_cli.backends.cpu import library
from cusolve_cli.backends.cpu.library import share
from cusolve_cli.backends.layout import Array, DType, Host, host_array, leading, transposed, typed_name
from cusolve_cli.sources import Source

Tile = tuple[slice, slice, slice]
_EDGE = 384
_TILES_WORTH_THREADS = 12
# Up to this many multiplications a member, NumPy's loop over a stack is cheaper than a call for each.
_SMALL_PRODUCT = 64**3


class CpuArrays(Arrays):
    name = "cpu"

    def empty(self, shape: tuple[int, int, int], dtype: DType) -> Array:
        return transposed(np.empty((shape[0], shape[2], shape[1]), dtype))

    def zeros(self, shape: tuple[int, int, int], dtype: DType) -> Array:
        return transposed(np.zeros((shape[0], shape[2], shape[1]), dtype))

    def upload(self, array: Any) -> Array:
        array = host_array(array)
        whole_steps = all(step % array.itemsize == 0 for step in array.strides)
        return array if array.flags.aligned and whole_steps else array.copy()

    def download(self, a: Array) -> Host:
        return np.asarray(a)

    def load(self, source: Source, start: int, stop: int, dtype: DType) -> Array:
        return self.upload(source.read_members(start, stop)).astype(dtype, copy=False)

    def deliver(self, a: Array, shape: tuple[int, ...]) -> Any:
        return a.reshape(shape)

    def broadcast(self, a: Array, batch: int) -> Array:
        return np.broadcast_to(a, (batch, *a.shape[1:]))

    def ones(self, shape: tuple[int, int, int]) -> Array:
        return np.broadcast_to(1.0, shape)

    def diagonal_view(self, a: Array) -> Array:
        size = min(a.shape[1:])
        return np.einsum("bii->bi", a[:, :size, :size])[:, :, None]

    def triangles(self, a: Array, weights: Host, tolerance: float) -> Host:
        flags = np.ones((a.shape[0], 4), bool)
        corner = slice(None), slice(1, 3), slice(0, 1)  # It settles most matrices that have no structure.
        for members, rows, columns in (corner, *_tiles(a.shape, square=True)):
            if rows.start < columns.start or not flags[members].any():
                continue
            below, above = a[members, rows, columns], transposed(a[members, columns, rows])
            for flag, side in enumerate((above, below)):
                if flags[members, flag].any():
                    flags[members, flag] &= ~(np.tril(side, -1) if rows == columns else side).any(axis=(1, 2))
            for flag in (2, 3) if a.dtype.kind == "c" else (2,):
                mirror = above.conj() if flag == 2 else above
                if flags[members, flag].any() and not np.array_equal(below, mirror):
                    weight = weights[members, rows, None] * weights[members, None, columns]
                    flags[members, flag] &= (np.abs(below - mirror) * weight <= tolerance).all(axis=(1, 2))
            if a.dtype.kind != "c":
                flags[members, 3] = flags[members, 2]
        return flags

    def normalize_phases(self, v: Array, partner: Array = None) -> None:
        turns = np.ones((v.shape[0], v.shape[2]), v.dtype)
        for start in range(0, v.shape[2] if v.size else 0, _EDGE):
            block = v[:, :, start : start + _EDGE]
            sizes = np.abs(block)
            first = (sizes >= NEARLY_LARGEST * sizes.max(axis=1, keepdims=True)).argmax(axis=1, keepdims=True)
            entry, size = np.take_along_axis(block, first, 1), np.take_along_axis(sizes, first, 1)
            turn = np.divide(entry.conj(), size, out=np.ones_like(entry), where=size > 0)
            block *= turn
            np.put_along_axis(block, first, size, 1)
            turns[:, start : start + _EDGE] = turn[:, 0]
        if partner is not None:
            self.copy(partner, into=partner, column_scale=turns[:, : partner.shape[2]])

    def swap_rows(self, a: Array, partners: Host, widths: Host) -> None:
        for row in np.flatnonzero((partners != np.arange(a.shape[1])).any(axis=0)):
            for width in set(widths[:, row].tolist()):
                members = np.flatnonzero(widths[:, row] == width)
                own, other = (members, row, slice(width)), (members, partners[members, row], slice(width))
                a[own], a[other] = a[other], a[own]

    def dot(self, x: Array, y: Array) -> complex:
        return cast(complex, (blas.zdotc if x.dtype.kind == "c" else blas.ddot)(x[0, :, 0], y[0, :, 0]))

    def add_multiple(self, y: Array, factor: complex, x: Array) -> None:
        (blas.zaxpy if x.dtype.kind == "c" else blas.daxpy)(x[0, :, 0], y[0, :, 0], a=factor)

    def rescale(self, y: Array, factor: complex) -> None:
        y *= factor

    def row_scaling(self, weights: Host) -> Callable[[Array], Array]:
        return lambda x: transposed(np.multiply(transposed(x), weights[:, None], order="C"))

    def _copy(self, a: Array, out: Array, recipe: Recipe) -> None:
        def copy_tile(tile: Tile) -> None:
            values = _read_part(a, tile, recipe) if recipe.part else _read(a, tile, recipe)
            if recipe.conjugate:
                values = values.conj()
            values = _scaled(values, tile, recipe.row_scale, recipe.column_scale)
            if out.dtype.kind != "c":
                values = values.real
            if recipe.add:
                out[tile] += values
            else:
                out[tile] = values

        tiles = _tiles(out.shape)
        share(copy_tile, tiles, len(tiles) >= _TILES_WORTH_THREADS)

    def _magnitudes(self, a: Array, kind: Kind, rows: Host | None, columns: Host | None, total: bool) -> Host:
        combine = np.maximum if kind == "max" else np.add

        def reduce_tile(tile: Tile) -> Any:
            values = a[tile]
            sizes = np.abs(values.astype("D") if values.dtype.char == "F" else values)
            sizes = _scaled(sizes.astype("d", copy=False), tile, rows, columns)
            return (
                np.einsum("bij,bij->bi", sizes, sizes) if kind == "squares" else combine.reduce(sizes, axis=2)
            )

        tiles = _tiles(a.shape)
        out = np.zeros(a.shape[:2])
        for tile, part in zip(
            tiles, share(reduce_tile, tiles, len(tiles) >= _TILES_WORTH_THREADS), strict=True
        ):
            out[tile[:2]] = combine(out[tile[:2]], part)
        return np.asarray(combine.reduce(out, axis=1)) if total else out

    def _gemm(self, ops: str, alpha: complex, a: Array, b: Array, beta: complex, out: Array) -> None:
        _, m, n = out.shape
        inner = a.shape[2 if ops[0] == "N" else 1]
        if m * n * inner > _SMALL_PRODUCT:
            # SciPy's BLAS, not NumPy's: two pools of spinning threads would starve each other.
            scalars = np.array(alpha, out.dtype), np.array(beta, out.dtype)
            library.call(
                typed_name("gemm", out.dtype),
                out.dtype,
                *(ops[0], ops[1], m, n, inner, scalars[0], a, leading(a), b, leading(b)),
                *(scalars[1], out, leading(out)),
            )
            return
        left, right = _operated(a, ops[0]), _operated(b, ops[1])
        if beta:
            out += alpha * (left @ right)
            return
        np.matmul(transposed(right), transposed(left), out=transposed(out))
        if alpha != 1:
            out *= alpha


def _operated(a: Array, op: str) -> Array:
    return a if op == "N" else transposed(a) if op == "T" else transposed(a).conj()


def _tiles(shape: tuple[int, int, int], square: bool = False) -> list[Tile]:
    batch, m, n = shape
    area = _EDGE * _EDGE
    height = min(m, _EDGE if square else max(_EDGE, area // n))
    width = min(n, _EDGE if square else max(_EDGE, area // m))
    depth = max(1, area // (height * width))
    return [
        (slice(b, min(b + depth, batch)), slice(i, min(i + height, m)), slice(j, min(j + width, n)))
        for b in range(0, batch, depth)
        for i in range(0, m, height)
        for j in range(0, n, width)
    ]


def _cut(table: Host, members: slice, span: slice) -> Host:
    """The part of a table that belongs to a tile. An axis of length 1 is shared."""
    return table[members if table.shape[0] > 1 else slice(None), span if table.shape[1] > 1 else slice(None)]


def _read(a: Array, tile: Tile, recipe: Recipe) -> Array:
    members, rows, columns = tile
    if recipe.members is None and recipe.rows is None and recipe.columns is None:
        return a[tile]
    b = np.arange(members.start, members.stop) if recipe.members is None else recipe.members[members]
    i = None if recipe.rows is None else _cut(recipe.rows, members, rows)
    j = None if recipe.columns is None else _cut(recipe.columns, members, columns)
    if i is not None and j is not None:
        return a[b[:, None, None], i[:, :, None], j[:, None, :]]
    if i is not None:
        return a[b[:, None], i, columns]
    if j is not None:
        return transposed(transposed(a)[b[:, None], j, rows])
    return a[b, rows, columns]


def _read_part(a: Array, tile: Tile, recipe: Recipe) -> Array:
    _, rows, columns = tile
    # An entry is kept where its index along `long` is at least that along `short`.
    long, short = (rows, columns) if recipe.part == "lower" else (columns, rows)
    values = _read(a, tile, recipe)
    if long.start >= short.stop - 1:
        return values
    other = np.zeros((1, 1, 1), a.dtype) if recipe.mirror is None else _read(transposed(a), tile, recipe)
    if recipe.mirror in ("skew", "conjugate"):
        other = -other if recipe.mirror == "skew" else other.conj()
    if long.stop <= short.start:
        return other
    kept = np.tri(long.stop - long.start, short.stop - short.start, long.start - short.start, dtype=bool)
    return np.where(kept if recipe.part == "lower" else kept.T, values, other)


def _scaled(values: Array, tile: Tile, row_scale: Host | None, column_scale: Host | None) -> Array:
    members, rows, columns = tile
    for scale, span, axis in ((row_scale, rows, 2), (column_scale, columns, 1)):
        if scale is not None:
            part = _cut(scale, members, span)
            factors = part[:, :, None] if axis == 2 else part[:, None, :]
            values = values * factors if factors.all() else np.where(factors == 0, 0, values * factors)
    return values
