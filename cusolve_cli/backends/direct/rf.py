"""cusolverRf: LU of real double matrices of one pattern, with fixed pivots. NVIDIA has deprecated it."""

import functools
import weakref
from typing import Any

import cupy
import numpy as np

from cusolve_cli.backends.direct.protocol import Elimination, Refactorer
from cusolve_cli.backends.gpu import loading
from cusolve_cli.backends.gpu.library import c_function
from cusolve_cli.backends.gpu.routines import REFACTORING, SIGNATURES
from cusolve_cli.backends.gpu.sparse import GpuSparse
from cusolve_cli.backends.layout import Array
from cusolve_cli.backends.sparse import Csr, SparseOperand
from cusolve_cli.errors import UnavailableError

_MODES = ("stored-l", "stored-u", "assumed-l", "assumed-u")
_CSR, _FAST_MODE_ON = 0, 1
_SUCCESS, _ZERO_PIVOT = 0, 10


@functools.cache
def _routine(name: str) -> Any:
    return c_function(name, SIGNATURES[name])


def _address(item: Any) -> int:
    if isinstance(item, cupy.ndarray):
        return int(item.data.ptr)
    return int(item.ctypes.data if isinstance(item, np.ndarray) else item)


def _host_csr(matrix: Csr) -> tuple[Any, ...]:
    starts, columns = (np.ascontiguousarray(part, np.int32) for part in (matrix.indptr, matrix.indices))
    return matrix.nnz, starts, columns, np.ascontiguousarray(matrix.data, np.float64)


class GpuRefactorer(Refactorer):
    def __init__(self, a: SparseOperand, factors: Elimination) -> None:
        loading.require(REFACTORING)
        self._backend, self._n = a.backend, a.shape[1]
        orders = [order.astype(np.int32) for order in (factors.perm, factors.col_perm)]
        self._orders = [a.backend.upload(order) for order in orders]
        created = np.zeros(1, np.uint64)
        self._call("Create", created)
        self._handle = handle = int(created[0])
        # At exit the driver frees everything, and may be gone before this would run.
        weakref.finalize(self, _routine("cusolverRfDestroy"), handle).atexit = False
        self._call("SetMatrixFormat", handle, _CSR, _MODES.index(factors.mode))
        self._call("SetResetValuesFastMode", handle, _FAST_MODE_ON)
        matrices = [part for matrix in (a.matrix, factors.lower, factors.upper) for part in _host_csr(matrix)]
        self._call("SetupHost", self._n, *matrices, *orders, handle)
        self._call("Analyze", handle)

    def refactor(self, a: SparseOperand) -> bool:
        assert isinstance(a, GpuSparse)
        matrix = a.values.size, a.layout.starts, a.layout.columns, a.values
        self._call("ResetValues", self._n, *matrix, *self._orders, self._handle)
        return self._call("Refactor", self._handle, allowed=_ZERO_PIVOT) == _SUCCESS

    def solve(self, b: Array) -> Array:
        work = cupy.empty(self._n, np.float64)
        for column in range(b.shape[2]):
            self._call("Solve", self._handle, *self._orders, 1, work, self._n, b[0, :, column], self._n)
        return b

    def _call(self, step: str, *arguments: Any, allowed: int = _SUCCESS) -> int:
        name = f"cusolverRf{step}"
        self._backend.routines[name] = None
        # The library takes no stream, so it is fenced off from CuPy's on both sides.
        self._backend.synchronize()
        status: int = _routine(name)(*map(_address, arguments))
        cupy.cuda.runtime.deviceSynchronize()
        if status not in (_SUCCESS, allowed):
            raise UnavailableError(f"{name} could not run (status {status}).")
        return status
