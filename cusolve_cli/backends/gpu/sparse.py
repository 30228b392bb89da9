"""Sparse products and conjugate gradients by the kernels of sparse.cu, and substitution by cuSPARSE."""

from contextlib import ExitStack
from functools import cached_property
from typing import Any

import cupy
import numpy as np

from cusolve_cli.backends.arrays import Kind, adjoint_letter
from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.gpu import loading
from cusolve_cli.backends.gpu.arrays import KINDS, OPS, SPARSE_THREADS, addresses, cuda_type, kernels, struct
from cusolve_cli.backends.gpu.routines import SPARSE_TRIANGLES
from cusolve_cli.backends.layout import Array, Host, double_type, leading
from cusolve_cli.backends.operand import Operand
from cusolve_cli.backends.recurrence import Recurrence
from cusolve_cli.backends.sparse import Csr, Pattern, SparseOperand
from cusolve_cli.errors import UnavailableError

_LONGEST = 1024
_MOST_COLUMNS = 65535
_MOST_BLOCKS = 1024


class DevicePattern:
    """A pattern on a GPU, and how its rows are shared among threads."""

    def __init__(self, backend: Backend, pattern: Pattern, places: Host | None) -> None:
        self.starts, self.columns = backend.upload(pattern.starts), backend.upload(pattern.columns)
        self._places = None if places is None else backend.upload(places)
        self._long_rows = backend.upload(np.flatnonzero(pattern.lengths > _LONGEST).astype(np.int32))
        self.rows = pattern.shape[0]
        # About two entries for each lane, and at most a warp for each row.
        self._shift = min((len(pattern.columns) // (3 * self.rows)).bit_length(), 5)
        self.blocks = self._long_rows.size + -(-(self.rows << self._shift) // SPARSE_THREADS)

    def with_values(self, values: Any) -> Host:
        """The kernels' `Csr`."""
        sizes = self.rows, self._shift, _LONGEST, self._long_rows.size, values.dtype.kind == "c"
        return struct(*addresses(self.starts, self.columns, self._places, self._long_rows, values), *sizes)


def _on_device(backend: Backend, pattern: Pattern, places: Host | None = None) -> DevicePattern:
    if backend.name not in pattern.on_devices:
        pattern.on_devices[backend.name] = DevicePattern(backend, pattern, places)
    found: DevicePattern = pattern.on_devices[backend.name]
    return found


class GpuSparse(SparseOperand):
    def __init__(self, backend: Backend, matrix: Csr, pattern: Pattern) -> None:
        super().__init__(backend, matrix, pattern)
        self.values = backend.upload(self.matrix.data)
        self.layout = _on_device(backend, pattern)
        self._plain = self.layout, self.layout.with_values(self.values)
        self._kernels = kernels("sparse", backend.name)

    @cached_property
    def _transposed(self) -> tuple[DevicePattern, Host]:
        layout = _on_device(self.backend, *self.pattern.transposed)
        return layout, layout.with_values(self.values)

    def times(self, x: Array, adjoint: bool = False) -> Array:
        dtype, count = double_type(self.dtype, x.dtype), x.shape[2]
        if x.dtype != dtype:
            x = self.backend.copy(x, dtype)
        layout, csr = self._transposed if adjoint else self._plain
        out = self.backend.empty((1, layout.rows, count), dtype)
        if count:
            sizes = (
                np.int64(x.strides[1] // x.itemsize),
                np.int64(x.strides[2] // x.itemsize),
                np.int64(count),
            )
            arguments = csr, x, out, *sizes, np.int32(dtype.kind == "c"), np.int32(adjoint)
            self._kernels["product"]((layout.blocks, min(count, _MOST_COLUMNS)), (SPARSE_THREADS,), arguments)
        return out

    def _reduce(self, kind: Kind, transposed: bool, own: Host | None, other: Host | None) -> Host:
        layout, csr = self._transposed if transposed else self._plain
        scales = [self.backend.upload(np.ones(1) if scale is None else scale) for scale in (own, other)]
        steps = [np.int64(scale.size > 1) for scale in scales]
        out = cupy.empty(layout.rows, np.float64)
        arguments = csr, *scales, out, *steps, np.int32(KINDS[kind])
        self._kernels["row_magnitudes"]((layout.blocks,), (SPARSE_THREADS,), arguments)
        return np.asarray(out.get())

    def substitute(self, b: Array, *, lower: bool, unit: bool, adjoint: bool) -> Array:
        try:
            from cupy_backends.cuda.libs import cusparse
        except ImportError as error:
            raise UnavailableError(f"cuSPARSE could not be loaded ({error}). Run cusolve doctor.") from error
        loading.require(SPARSE_TRIANGLES)
        x = self.backend.zeros(b.shape, b.dtype)  # The routine reads its output.
        if x.size == 0:
            return x
        try:
            with ExitStack() as cleanup:
                a = self._triangle(cusparse, cleanup, lower, unit)
                _spsm(cusparse, cleanup, a, b, x, adjoint)
        except cusparse.CuSparseError as error:
            raise UnavailableError(f"cusparseSpSM could not run ({error}).") from error
        self.backend.routines |= {"cusparseSpSM_analysis": None, "cusparseSpSM_solve": None}
        return x

    def _triangle(self, cusparse: Any, cleanup: ExitStack, lower: bool, unit: bool) -> int:
        arrays = addresses(self.layout.starts, self.layout.columns, self.values)
        indexing = cusparse.CUSPARSE_INDEX_32I, cusparse.CUSPARSE_INDEX_32I, cusparse.CUSPARSE_INDEX_BASE_ZERO
        a: int = cusparse.createCsr(
            *self.shape[1:], self.values.size, *arrays, *indexing, cuda_type(self.values.dtype)
        )
        cleanup.callback(cusparse.destroySpMat, a)
        fill = cusparse.CUSPARSE_FILL_MODE_LOWER if lower else cusparse.CUSPARSE_FILL_MODE_UPPER
        diagonal = cusparse.CUSPARSE_DIAG_TYPE_UNIT if unit else cusparse.CUSPARSE_DIAG_TYPE_NON_UNIT
        cusparse.spMatSetAttribute(a, cusparse.CUSPARSE_SPMAT_FILL_MODE, fill)
        cusparse.spMatSetAttribute(a, cusparse.CUSPARSE_SPMAT_DIAG_TYPE, diagonal)
        return a


def _spsm(cusparse: Any, cleanup: ExitStack, a: int, b: Array, x: Array, adjoint: bool) -> None:
    kind, one, blocks = cuda_type(b.dtype), np.ones(1, b.dtype), []
    for block in (b, x):
        place = *block.shape[1:], leading(block), block.data.ptr
        blocks.append(cusparse.createDnMat(*place, kind, cusparse.CUSPARSE_ORDER_COL))
        cleanup.callback(cusparse.destroyDnMat, blocks[-1])
    state = cusparse.spSM_createDescr()
    cleanup.callback(cusparse.spSM_destroyDescr, state)
    head = (
        cupy.cuda.Device().cusparse_handle,
        OPS[adjoint_letter(b.dtype, adjoint)],
        OPS["N"],
        one.ctypes.data,
    )
    arguments = *head, a, *blocks, kind, cusparse.CUSPARSE_SPSM_ALG_DEFAULT, state
    work = cupy.empty(max(cusparse.spSM_bufferSize(*arguments), 1), np.uint8)
    cusparse.spSM_analysis(*arguments, work.data.ptr)
    cusparse.spSM_solve(*arguments, work.data.ptr)
    cupy.cuda.get_current_stream().synchronize()


class GpuRecurrence(Recurrence):
    """The scalars stay on the GPU, so the host waits only once for many steps."""

    def __init__(self, a: Operand, weights: Host, r: Array, rho: float) -> None:
        super().__init__(a, weights, r, rho)
        self._weights = a.backend.upload(weights)
        self._parts = [cupy.empty(_MOST_BLOCKS, np.float64) for _ in range(2)]

    def advance(self, steps: int, target: float) -> None:
        backend, pairs = self.a.backend, int(self.r.dtype.kind == "c")
        length, run = self.r.size << pairs, kernels("sparse", backend.name)
        history = backend.upload(np.full((steps + 1, 2), self.rhos[-1], np.float64))
        vectors = struct(
            *addresses(self.x, self.r, self.p, self._weights, *self._parts, history), length, pairs
        )
        launch = (min(-(-length // SPARSE_THREADS), _MOST_BLOCKS),), (SPARSE_THREADS,)
        for step in range(steps):
            q, when = self.a.times(self.p), (np.float64(target), np.int32(step))
            run["cg_curvature"](*launch, (vectors, q))
            run["cg_update"](*launch, (vectors, q, *when))
            run["cg_direction"](*launch, (vectors, *when))
        rhos, curvatures = history.get().T.tolist()
        for step in range(steps):
            if not rhos[step] > target:
                return
            if not curvatures[step] > 0:
                self.broke_down = True
                return
            self.curvatures.append(curvatures[step])
            self.rhos.append(rhos[step + 1])
