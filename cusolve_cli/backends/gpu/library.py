"""The one place that calls cuSOLVER and cuBLAS: name, workspace, call, `info`, and a note of what ran."""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
from cupy_backends.cuda.libs import cublas, cusolver

from cusolve_cli.backends.base import TooLargeError
from cusolve_cli.backends.gpu import loading
from cusolve_cli.backends.gpu.routines import HANDLES, SIGNATURES, TYPED_SIGNATURES, name_of, symbol_of
from cusolve_cli.backends.layout import DType, Host
from cusolve_cli.errors import UnavailableError

WORK = object()
"""The workspace of a typed routine."""
LENGTH = object()
"""Its length."""
BYTES = object()
"""The four workspace arguments of a 64-bit routine."""
INFO = object()

_MODULES = {"cusolverDn": cusolver, "cublas": cublas}
_C_TYPES = {"p": ctypes.c_void_p, "i": ctypes.c_int, "l": ctypes.c_int64, "z": ctypes.c_size_t}
# Below this many entries an empty workspace is a true answer, and not an overflow.
_LARGE = 2**26


class StatusError(RuntimeError):
    """A routine reached through ctypes did not return success."""


LIBRARY_ERRORS = (StatusError, cusolver.CUSOLVERError, cublas.CUBLASError)


@dataclass(frozen=True)
class Pointers:
    """Stands for the array of pointers to the members of a stack, which batched routines take."""

    stack: Any


class Library:
    def __init__(self, routines: Callable[[], dict[str, None]]) -> None:
        loading.require(HANDLES)
        device = cupy.cuda.Device()
        self._handles = {"cusolverDn": device.cusolver_handle, "cublas": device.cublas_handle}
        self._routines = routines
        self.params = cusolver.createParams()

    @property
    def solver_handle(self) -> int:
        return int(self._handles["cusolverDn"])

    def solver(
        self,
        routine: str,
        dtype: DType,
        *arguments: Any,
        query: tuple[Any, ...] | None = None,
        sizes: list[int] | None = None,
        batched: bool = False,
        after_each: Callable[[], None] | None = None,
    ) -> Host:
        """Run a cuSOLVER routine on each member of the stacks among the arguments, or once if `batched`.

        The workspace query takes the arguments other than the workspace and `info`, unless `query` is given.
        With `sizes` from an earlier one, none is made.
        """
        name, function = _find("cusolverDn", routine, dtype, "")
        stacks: list[Any] = [
            getattr(item, "stack", item) for item in arguments if isinstance(item, cupy.ndarray | Pointers)
        ]
        batch = stacks[0].shape[0]
        info = cupy.empty((batch, 1, 1), np.int32)
        info.data.memset_async(0, info.nbytes)
        fills: dict[int, list[Any]] = {id(INFO): [info]}
        if any(item is WORK or item is BYTES for item in arguments):
            sizes = sizes or self._ask_for_sizes(routine, dtype, arguments, query)
            fills |= _workspace(routine, dtype, sizes, stacks[0])
        given = [value for item in arguments for value in fills.get(id(item), [item])]
        self._routines()[name] = None
        self._run(name, function, self.solver_handle, given, 1 if batched else batch, after_each)
        codes: Host = info.get()[:, 0, 0]
        if (codes < 0).any():
            raise UnavailableError(f"{name} refused its argument {-codes.min()}.")
        return codes

    def blas(self, routine: str, dtype: DType, *arguments: Any, members: int = 1, noted: bool = True) -> None:
        """Run a cuBLAS routine once for each of so many members."""
        name, function = _find("cublas", routine, dtype, "")
        if noted:
            self._routines()[name] = None
        self._run(name, function, self._handles["cublas"], list(arguments), members)

    def workspace_size(
        self, routine: str, dtype: DType, query: tuple[Any, ...], trailing: int = 0
    ) -> list[int]:
        """Elements for a typed routine; device and host bytes for a 64-bit one.

        In C the answers come before the last `trailing` arguments.
        """
        name, function = _find("cusolverDn", routine, dtype, "_bufferSize")
        places = [_place(item)[0] for item in query]
        try:
            if not isinstance(function, _Foreign):
                answer = function(self.solver_handle, *places)
                return list(answer) if isinstance(answer, tuple) else [answer]
            sizes = np.zeros(2, np.uint64) if routine.startswith("X") else np.zeros(1, np.int32)
            answers = [sizes.ctypes.data + index * sizes.itemsize for index in range(sizes.size)]
            split = len(places) - trailing
            function(self.solver_handle, *places[:split], *answers, *places[split:])
            return [int(size) for size in sizes]
        except LIBRARY_ERRORS as error:
            raise TooLargeError(f"{name} does not take a matrix of this size ({error}).") from error

    def _ask_for_sizes(
        self, routine: str, dtype: DType, arguments: tuple[Any, ...], query: tuple[Any, ...] | None
    ) -> list[int]:
        slots = [index for index, item in enumerate(arguments) if any(item is s for s in (WORK, BYTES, INFO))]
        trailing = arguments[slots[-1] + 1 :] if query is None else ()
        return self.workspace_size(
            routine, dtype, query or (*arguments[: slots[0]], *trailing), len(trailing)
        )

    def _run(
        self,
        name: str,
        function: Callable[..., Any],
        handle: int,
        arguments: list[Any],
        members: int,
        after_each: Callable[[], None] | None = None,
    ) -> None:
        places = [_place(item) for item in arguments]
        try:
            function(handle, *[start for start, _ in places])
            for member in range(1, members + 1):
                if after_each:
                    after_each()
                if member < members:
                    function(handle, *[start + member * step for start, step in places])
        except LIBRARY_ERRORS as error:
            raise UnavailableError(f"{name} could not run ({error}).") from error


def _workspace(routine: str, dtype: DType, sizes: list[int], first: Any) -> dict[int, list[Any]]:
    """The arguments that take the place of WORK and LENGTH, or of BYTES."""
    if routine.startswith("X"):
        work = cupy.empty(max(sizes[0], 1), np.uint8)
        # cuSOLVER 11.7.1 reads this workspace before it writes it.
        if routine == "XsyevBatched" and loading.cusolver_version() < (12,):
            work.data.memset_async(0, work.nbytes)
        return {id(BYTES): [work, sizes[0], np.zeros(max(sizes[1], 1), np.uint8), sizes[1]]}
    if sizes[0] < 0 or (sizes[0] == 0 and first[0].size > _LARGE):
        raise TooLargeError(f"The workspace of cuSOLVER's {routine} is past its 32-bit limit.")
    return {id(WORK): [cupy.empty(max(sizes[0], 1), dtype)], id(LENGTH): [sizes[0]]}


def _place(item: Any) -> tuple[int, int]:
    """An argument's value for the first member, and how far it moves for each further one."""
    if type(item) is int:
        return item, 0
    if isinstance(item, cupy.ndarray):
        return item.data.ptr, item.strides[0] if item.ndim == 3 else 0
    if isinstance(item, np.ndarray):
        return item.ctypes.data, 0
    if isinstance(item, Pointers):
        memory = item.stack.data
        table = _pointer_table(memory.device_id, memory.ptr, item.stack.strides[0], item.stack.shape[0])
        return table.data.ptr, 0
    return int(item), 0


@functools.lru_cache(maxsize=16)
def _pointer_table(device: int, start: int, step: int, count: int) -> Any:
    """Kept, because a stack goes through several routines in a row. That also keeps it alive for the call."""
    table, addresses = cupy.empty(count, np.int64), start + step * np.arange(count, dtype=np.int64)
    table.data.copy_from_host_async(addresses.ctypes.data, addresses.nbytes)
    return table


def c_function(symbol: str, signature: str) -> Any:
    """A routine that CuPy has no binding for, with its argument types as routines.py writes them."""
    function = loading.routine(symbol)
    function.argtypes = [_C_TYPES[letter] for letter in signature]
    return function


class _Foreign:
    """A routine in the library that CuPy loaded, called as CuPy's own bindings are."""

    def __init__(self, module: Any, symbol: str, signature: str) -> None:
        self._module = module
        self._function = c_function(symbol, signature)

    def __call__(self, handle: int, *arguments: int) -> None:
        self._module.setStream(handle, cupy.cuda.get_current_stream().ptr)
        status = self._function(handle, *arguments)
        if status != 0:
            raise StatusError(f"status {status}")


@functools.cache
def _find(prefix: str, routine: str, dtype: DType, suffix: str) -> tuple[str, Callable[..., Any]]:
    """The routine's C name, and CuPy's binding of it if there is one."""
    module, name = _MODULES[prefix], name_of(prefix, routine, dtype) + suffix
    symbol = symbol_of(prefix, routine, dtype, suffix)
    # CuPy has a binding whether or not the library has the routine.
    loading.routine(symbol)
    short = name.removeprefix(prefix)
    if binding := getattr(module, short[0].lower() + short[1:], None):
        return name, binding
    signature = SIGNATURES.get(name) or TYPED_SIGNATURES[prefix].get(routine + suffix)
    if signature is None:
        raise loading.MissingRoutineError(f"The installed CuPy lacks {name}. Install CuPy 14 or later.")
    return name, _Foreign(module, symbol, signature)
