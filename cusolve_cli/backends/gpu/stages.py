"""The two-stage eigensolver's kernels on the GPU: those of reduction.cu and secular.cu."""

from typing import Any

import cupy
import numpy as np

from cusolve_cli.backends.gpu.arrays import GpuArrays, addresses, kernels, struct
from cusolve_cli.backends.layout import Array, DType, Host, leading
from cusolve_cli.backends.stages import SECULAR, Level, Stages, Wall

# These agree with the kernels' own.
_PANEL_THREADS, _MOST_PANEL_BLOCKS = 512, 64
_CHASE_THREADS, _COUNTERS_APART = 288, 32
_SECULAR_WARPS, _SECULAR_ARRAYS = 8, 9


class GpuStages(Stages):
    def __init__(self, arrays: GpuArrays) -> None:
        self._arrays = arrays
        self._multiprocessors = _multiprocessors(arrays.index)

    def factor_panel(self, panel: Array, copies: tuple[Array, Array, Array]) -> Array:
        rows, width = panel.shape[1], self.width
        # A cooperative launch needs room for all its blocks, and each multiprocessor has room for one.
        most = min(_MOST_PANEL_BLOCKS, self._multiprocessors)
        rows_a_block = max(width, -(-rows // (32 * most)) * 32)
        blocks = -(-rows // rows_a_block)
        inverse_t = self._arrays.empty((1, width, width), panel.dtype)
        slots = _unset(width * (blocks + 1) * width, panel.dtype)
        sizes = rows, rows_a_block, *map(leading, (panel, *copies))
        fields = struct(*addresses(panel, *copies, inverse_t, slots), *sizes)
        self._note("factor_panel")
        self._reduction(panel.dtype)["factor_panel"].kernel(
            (blocks,), (_PANEL_THREADS,), (fields,), enable_cooperative_groups=True
        )
        return inverse_t

    def chase(self, band: Array, order: int, wall: Wall, reflectors: Array) -> None:
        first_bricks = self._arrays.upload(wall.first_bricks)
        counters = cupy.zeros(_COUNTERS_APART * order, np.int32)
        steps = 2 * wall.tiles
        slots = _unset(steps * 2 * self.width, band.dtype)
        # Sweeps are more than a step apart, so no more than this can work at once.
        blocks = min(steps, self._multiprocessors)
        fields = struct(*addresses(band, reflectors, first_bricks, slots, counters), order, wall.tiles)
        self._note("chase")
        self._reduction(band.dtype)["chase"]((blocks,), (_CHASE_THREADS,), (fields,))

    def merge(self, level: Level, couplings: Array, spectra: Array) -> tuple[Array, Any]:
        n, bounds = spectra.shape[1], self._arrays.upload(level.bounds)
        merged, roots = (self._arrays.empty((1, n, count), spectra.dtype) for count in (3, _SECULAR_ARRAYS))
        columns = [one.data.ptr + 8 * n * k for one in (spectra, merged, roots) for k in range(one.shape[2])]
        fields = *addresses(bounds, couplings), *columns, level.count, level.size
        self._note("divide_and_conquer")
        self._launch("sort_poles", -(-level.count * level.size // 32), fields)
        for kernel in ("find_roots", "find_weights", "find_ends"):
            self._launch(kernel, level.count * level.size, fields)
        # The fields are addresses, so the arrays that `merged_vectors` reads are kept alive beside them.
        return merged, (fields, bounds, couplings, roots)

    def merged_vectors(self, level: Level, roots: Any, chosen: Host | None, dtype: DType) -> Array:
        table = None if chosen is None else self._arrays.upload(chosen.astype(np.int64))
        columns = level.size if chosen is None else len(chosen)
        out = self._arrays.empty((level.count, 2 * level.half, columns), dtype)
        fields = *roots[0], *addresses(out, table), *out.shape[1:], dtype.char == "f"
        self._launch("form_vectors", level.count * columns, fields)
        return out

    def _note(self, kernel: str) -> None:
        self._arrays.routines[f"cusolve {kernel}"] = None

    def _reduction(self, dtype: DType) -> dict[str, Any]:
        real = "float" if dtype.char in "fF" else "double"
        return kernels("reduction", self._arrays.name, REAL=real, IS_COMPLEX=int(dtype.kind == "c"))

    def _launch(self, kernel: str, warps: int, fields: tuple[int, ...]) -> None:
        function = kernels("secular", self._arrays.name, **SECULAR)[kernel]
        function((-(-warps // _SECULAR_WARPS),), (32 * _SECULAR_WARPS,), (struct(*fields),))


def _multiprocessors(index: int) -> int:
    runtime = cupy.cuda.runtime
    return int(runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, index))


def _unset(count: int, dtype: DType) -> Any:
    """Slots through which the blocks of a kernel pass numbers."""
    slots = cupy.empty(count, dtype)
    slots.data.memset_async(0xFF, slots.nbytes)
    return slots
