"""The array operations on the GPU: the kernels of dense.cu, and cuBLAS's products."""

import functools
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from cusolve_cli.backends.arrays import Arrays, Kind, Recipe
from cusolve_cli.backends.gpu import transfer
from cusolve_cli.backends.gpu.library import Library
from cusolve_cli.backends.layout import Array, DType, Host, is_column_major, leading, real_type, transposed
from cusolve_cli.sources import Source

KINDS = {"max": 0, "sum": 1, "squares": 2}
SPARSE_THREADS = 256
_NAMES = {
    "dense": ("copy", "magnitudes", "triangles", "normalize_phases", "swap_rows", "widen"),
    "sparse": ("product", "row_magnitudes", "cg_curvature", "cg_update", "cg_direction"),
    "reduction": ("factor_panel", "chase"),
    "secular": ("sort_poles", "find_roots", "find_weights", "find_ends", "form_vectors"),
}
OPS = {"N": 0, "T": 1, "C": 2}
LOWER, UPPER = 0, 1

View = tuple[int, int, int, int, int]
"""The fields of the kernels' struct of that name."""
_ABSENT: View = (0, 0, 0, 0, 0)
_TYPES = {"f": 0, "d": 1, "F": 2, "D": 3}
_CUDA_TYPES = {"f": 0, "d": 1, "F": 4, "D": 5}
_PARTS = {None: 0, "lower": 1, "upper": 2}
_MIRRORS = {None: 0, "plain": 1, "conjugate": 2, "skew": 3}
_TILE, _WARPS = 32, 8
_ENOUGH_BLOCKS = 2048
# The host reduces this many partial results in less time than a launch takes.
_FINISHED_ON_HOST = 4096
# With fewer columns syrk cannot fill the GPU, and a full product is faster.
_SYRK_FROM = 2048


@functools.cache
def kernels(file: str, device: str, **macros: object) -> dict[str, Any]:
    """The files are compiled apart, since most jobs need only the dense one."""
    with cupy.cuda.Device(int(device.removeprefix("gpu:"))):
        code = Path(__file__).with_name(f"{file}.cu").read_text(encoding="utf-8")
        options = "--std=c++17", *(f"-D{name}={value}" for name, value in macros.items())
        module = cupy.RawModule(code=code, options=options)
        return {name: module.get_function(name) for name in _NAMES[file]}


def struct(*fields: int) -> Host:
    """A kernel argument of 8-byte fields."""
    return np.array(fields, np.int64).view(_struct_type(len(fields)))


def addresses(*arrays: Any) -> list[int]:
    """None is a null pointer."""
    return [0 if array is None else array.data.ptr for array in arrays]


@functools.cache
def _struct_type(count: int) -> DType:
    return np.dtype([("fields", np.int64, count)])


def cuda_type(dtype: DType) -> int:
    return _CUDA_TYPES[dtype.char]


def _blocks(count: int, size: int) -> int:
    return -(-count // size)


def _view(a: Any) -> View:
    size = a.itemsize
    member, row, column = a.strides
    return a.data.ptr, member // size, row // size, column // size, _TYPES[a.dtype.char]


class GpuResult:
    """A finished array that is still on the GPU: the `DeviceArray` of `cusolve_cli.sources`."""

    def __init__(self, arrays: "GpuArrays", stack: Array, shape: tuple[int, ...]) -> None:
        self._arrays = arrays
        self._stack = stack
        self.shape = shape
        self.dtype = stack.dtype

    def to_cupy(self) -> Any:
        with self._stack.device:
            return self._stack.reshape(self.shape)

    def to_numpy(self) -> Host:
        with self._stack.device:
            return np.asarray(self._in_c_order().get()).reshape(self.shape)

    def write_into(self, path: str, offset: int) -> None:
        with self._stack.device:
            if self._stack.nbytes >= transfer.WORTH_STREAMING:
                transfer.write_from(self._in_c_order(), path, offset)
                return
        with open(path, "r+b") as file:
            file.seek(offset)
            file.write(self.to_numpy().tobytes())

    def _in_c_order(self) -> Any:
        stack = self._stack
        return stack if stack.flags.c_contiguous else transposed(self._arrays.copy(transposed(stack)))


class GpuArrays(Arrays):
    def __init__(self, index: int) -> None:
        super().__init__()
        self.name = f"gpu:{index}"
        self.index = index
        with cupy.cuda.Device(index):
            self._kernels = kernels("dense", self.name)
            self.library = Library(lambda: self.routines)
            self._one = self.upload(np.ones(1))

    def empty(self, shape: tuple[int, int, int], dtype: DType) -> Array:
        return transposed(cupy.empty((shape[0], shape[2], shape[1]), dtype))

    def zeros(self, shape: tuple[int, int, int], dtype: DType) -> Array:
        return transposed(cupy.zeros((shape[0], shape[2], shape[1]), dtype))

    def upload(self, array: Any) -> Array:
        if isinstance(array, cupy.ndarray):
            return array if array.device.id == self.index else array.copy()
        if array.ndim == 3 and not array.flags.c_contiguous and transposed(array).flags.c_contiguous:
            return transposed(self.upload(transposed(array)))
        out = cupy.empty(array.shape, array.dtype)
        if out.size:
            # CUDA has staged pageable memory when this returns, so the stream need not drain. A caller's
            # pinned array is read later, but it outlives the job.
            array = np.ascontiguousarray(array)
            out.data.copy_from_host_async(array.ctypes.data, array.nbytes)
        return out

    def download(self, a: Array) -> Host:
        if a.flags.c_contiguous or a.size == 0:
            return np.asarray(a.get())
        if not transposed(a).flags.c_contiguous:
            a = self.copy(a)
        return np.asarray(transposed(transposed(a).get()))

    def load(self, source: Source, start: int, stop: int, dtype: DType) -> Array:
        header, raw = source.header, source.header.raw
        m, n = header.shape[-2:]
        member_bytes = m * n * dtype.itemsize
        streams = raw is not None and header.dtype == dtype and not (raw.fortran_order and header.members > 1)
        if raw is None or not streams or (stop - start) * member_bytes < transfer.WORTH_STREAMING:
            return self.upload(source.read_members(start, stop).astype(dtype, copy=False))
        out = cupy.empty((stop - start, n, m) if raw.fortran_order else (stop - start, m, n), dtype)
        if raw.half:
            halves = cupy.empty(out.size, np.uint16)
            transfer.read_into(halves, raw.path, raw.offset + start * member_bytes // 2)
            fields = *addresses(halves, out), out.size, raw.half == "bfloat16"
            self._launch("widen", _blocks(out.size, _TILE * _WARPS), *fields)
        else:
            transfer.read_into(out, raw.path, raw.offset + start * member_bytes)
        return transposed(out) if raw.fortran_order else out

    def deliver(self, a: Array, shape: tuple[int, ...]) -> Any:
        return GpuResult(self, a, shape)

    def broadcast(self, a: Array, batch: int) -> Array:
        return a if a.shape[0] == batch else cupy.broadcast_to(a, (batch, *a.shape[1:]))

    def ones(self, shape: tuple[int, int, int]) -> Array:
        return cupy.ndarray(shape, np.float64, self._one.data, strides=(0, 0, 0))

    def diagonal_view(self, a: Array) -> Array:
        return a.diagonal(0, 1, 2)[:, :, None]

    def triangles(self, a: Array, weights: Host, tolerance: float) -> Host:
        batch, n, _ = a.shape
        alive: list[Any] = []
        broken = cupy.zeros(batch, np.int32)
        tolerance_bits = int(np.float64(tolerance).view(np.int64))
        arguments = *_view(a), *self._table(weights, alive), broken.data.ptr, n, tolerance_bits
        self._launch("triangles", batch * _blocks(n, _TILE) ** 2, *arguments)
        return np.asarray(broken.get()[:, None] & np.array([1, 2, 4, 8]) == 0)

    def normalize_phases(self, v: Array, partner: Array = None) -> None:
        batch, m, n = v.shape
        if v.size == 0:
            return
        turns = cupy.empty((batch, n, 1), v.dtype)
        self._launch("normalize_phases", _blocks(batch * n, _WARPS), *_view(v), *_view(turns), batch, m, n)
        if partner is not None:
            self._launch_copy(partner, partner, [*[_ABSENT] * 4, _view(turns)], (0, 0, 0, 0))

    def swap_rows(self, a: Array, partners: Host, widths: Host) -> None:
        batch, m, n = a.shape
        alive: list[Any] = []
        tables = [self._table(table.astype(np.int64), alive) for table in (partners, widths)]
        self._launch(
            "swap_rows", _blocks(batch * n, _TILE * _WARPS), *_view(a), *sum(tables, ()), batch, m, n
        )

    def gram(self, a: Array) -> Array:
        batch, m, n = a.shape
        if n < _SYRK_FROM or not is_column_major(a):
            return super().gram(a)
        out = self.zeros((batch, n, n), a.dtype)
        one, zero = np.array(1, real_type(a.dtype)), np.array(0, real_type(a.dtype))
        op = OPS["C" if a.dtype.kind == "c" else "T"]
        arguments = LOWER, op, n, m, one, a, leading(a), zero, out, n
        self.library.blas("syrk", a.dtype, *arguments, members=batch, noted=False)
        return out

    def _copy(self, a: Array, out: Array, recipe: Recipe) -> None:
        alive: list[Any] = []
        members = None if recipe.members is None else recipe.members[None, :]
        orders = [
            None if t is None else t.astype(np.int64, copy=False)
            for t in (members, recipe.rows, recipe.columns)
        ]
        tables = [self._table(table, alive) for table in (*orders, recipe.row_scale, recipe.column_scale)]
        flags = recipe.conjugate, _PARTS[recipe.part], _MIRRORS[recipe.mirror], recipe.add
        self._launch_copy(a, out, tables, flags)

    def _launch_copy(
        self, a: Array, out: Array, tables: list[View], flags: tuple[int, int, int, int]
    ) -> None:
        batch, m, n = out.shape
        arguments = *_view(a), *_view(out), *sum(tables, ()), m, n, *flags
        self._launch("copy", batch * _blocks(m, _TILE) * _blocks(n, _TILE), *arguments)

    def _magnitudes(self, a: Array, kind: Kind, rows: Host | None, columns: Host | None, total: bool) -> Host:
        alive: list[Any] = []
        parts = self._reduce_rows(a, kind, self._table(rows, alive), self._table(columns, alive))
        if total:
            parts = parts.reshape(a.shape[0], -1, 1)
        while parts.shape[1] > 1 and parts.size > _FINISHED_ON_HOST:
            parts = self._reduce_rows(transposed(parts), "max" if kind == "max" else "sum", _ABSENT, _ABSENT)
        found: Host = parts.get()
        values = (
            found[:, 0] if found.shape[1] == 1 else found.max(axis=1) if kind == "max" else found.sum(axis=1)
        )
        return np.asarray(values[:, 0] if total else values)

    def _reduce_rows(self, a: Array, kind: Kind, row_scale: View, column_scale: View) -> Any:
        """(batch, splits, m): long rows are split until there is work for the whole GPU."""
        batch, m, n = a.shape
        read_down = n == 1 or (m >= _WARPS and abs(a.strides[1]) <= abs(a.strides[2]))
        blocks = batch * _blocks(m, _TILE if read_down else _WARPS)
        splits = max(1, min(_blocks(_ENOUGH_BLOCKS, blocks), n // 512))
        out = cupy.empty((batch, splits, m), np.float64)
        settings = out.data.ptr, m, n, splits, KINDS[kind], read_down
        self._launch("magnitudes", blocks * splits, *_view(a), *row_scale, *column_scale, *settings)
        return out

    def _gemm(self, ops: str, alpha: complex, a: Array, b: Array, beta: complex, out: Array) -> None:
        batch, m, n = out.shape
        sizes = OPS[ops[0]], OPS[ops[1]], m, n, a.shape[2 if ops[0] == "N" else 1]
        # Each matrix is its address, its leading dimension and, in a batched call, its stride.
        fields = 2 if batch == 1 else 3
        left, right, target = ((x, leading(x), x.strides[0] // x.itemsize)[:fields] for x in (a, b, out))
        arguments = *sizes, np.array(alpha, out.dtype), *left, *right, np.array(beta, out.dtype), *target
        if batch == 1:
            self.library.blas("gemm", out.dtype, *arguments, noted=False)
        else:
            self.library.blas("gemmStridedBatched", out.dtype, *arguments, batch, noted=False)

    def _table(self, table: Host | None, alive: list[Any]) -> View:
        """A 2-D host table as a kernel argument. An axis of length 1 is shared."""
        if table is None:
            return _ABSENT
        alive.append(self.upload(table))
        batch, length = table.shape
        steps = length if batch > 1 else 0, int(length > 1), 0
        return alive[-1].data.ptr, *steps, _TYPES.get(table.dtype.char, 0)

    def _launch(self, kernel: str, blocks: int, *fields: int) -> None:
        self._kernels[kernel]((blocks,), (_TILE, _WARPS), (struct(*fields),))
