"""The one function that calls LAPACK and BLAS, and the threads that the work is shared among.

It goes through the pointers that SciPy exports for Cython. SciPy's Python wrappers lack gebrd, orgbr, orgtr
and ormtr. The pointers cover every routine, work in place on part of a matrix, and free the GIL.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from cusolve_cli.backends.layout import DType, Host, real_type
from cusolve_cli.memory import core_quota, usable_cores

Piece = TypeVar("Piece")
Done = TypeVar("Done")

# Sizes in entries. BLAS gains nothing from threads on a small matrix, and loses much on a busy machine.
_NEVER_THREADED = 24**2
_SMALL = 256**2
_MIDDLING = 1024**2
INFO = object()
_INT_MAX = 2**31 - 1

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (the controller sees only the libraries that are loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    return int(min((library["num_threads"] for library in _blas().info()), default=1))


class _BlasLimit:
    """Caps BLAS's threads. The limit belongs to the process, so the last thread to leave lifts it."""

    def __init__(self, most: Callable[[], int]) -> None:
        self._most = most
        self._lock, self._inside = threading.Lock(), 0
        self._restore = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._inside == 0:
                most = self._most()
                if any(library["num_threads"] > most for library in _blas().info()):
                    self._restore.enter_context(_blas().limit(limits=min(most, thread_count())))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._inside == 0:
                self._restore.close()


one_blas_thread = _BlasLimit(lambda: 1)
"""For work that has threads of its own, or loops of vector operations, which BLAS's threads only slow."""
_usable_blas_threads = _BlasLimit(usable_cores)


def within_core_quota() -> AbstractContextManager[None]:
    """BLAS starts a thread for each core that it sees, however little CPU time a container may use."""
    return _usable_blas_threads if core_quota() else nullcontext()


def share(
    work: Callable[[Piece], Done], pieces: Sequence[Piece], worth_it: bool = True, calls_blas: bool = False
) -> list[Done]:
    threads = min(thread_count(), len(pieces)) if worth_it else 1
    if threads <= 1:
        return [work(piece) for piece in pieces]

    def quietly(piece: Piece) -> Done:
        # NumPy's error state belongs to a thread. What is not finite is caught by the checks.
        with np.errstate(all="ignore"):
            return work(piece)

    with one_blas_thread if calls_blas else nullcontext(), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(quietly, pieces))


def share_members(work: Callable[[range], None], batch: int, member_size: int) -> None:
    """Small members go one to a thread. Large ones go in turn, each with all of BLAS's threads."""
    if member_size <= _NEVER_THREADED or member_size > (_SMALL if batch < 8 else _MIDDLING):
        work(range(batch))
        return
    if batch < 8 or (threads := thread_count()) == 1:
        with one_blas_thread:
            work(range(batch))
        return
    step = -(-batch // (4 * threads))
    ranges = [range(start, min(start + step, batch)) for start in range(0, batch, step)]
    with one_blas_thread, ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, ranges))


@dataclass(frozen=True)
class Work:
    """A workspace and its length, which the routine is asked for. `kind` is same, real or int."""

    kind: str = "same"


@dataclass(frozen=True)
class Scratch:
    """A workspace whose length is known."""

    kind: str
    length: int


@functools.cache
def _capsule(name: str) -> Any:
    from scipy.linalg import cython_blas, cython_lapack

    return cython_lapack.__pyx_capi__.get(name) or cython_blas.__pyx_capi__[name]


@functools.cache
def _function(name: str, count: int) -> Any:
    capsule = _capsule(name)
    address = _capsule_pointer(capsule, _capsule_name(capsule))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(address)


@functools.cache
def integer_type() -> DType:
    """LAPACK's integer: SciPy can be built with either width."""
    return np.dtype(np.int32 if b"(int *" in _capsule_name(_capsule("dgetrf")) else np.int64)


def call(name: str, dtype: DType, *arguments: Any) -> Host:
    """Run a routine on each member of the stacks among the arguments, and return each `info`.

    Letters and integers go by reference. An array with no dimensions is a scalar that all members share.
    """
    stacks = [item for item in arguments if isinstance(item, np.ndarray) and item.ndim == 3]
    batch = stacks[0].shape[0]
    info = np.zeros((batch, 1, 1), integer_type())
    given = [info if item is INFO else item for item in arguments]
    lengths = _workspace_lengths(name, dtype, given)

    def run(members: range) -> None:
        arrays = _as_arrays(given, dtype, lengths)
        function = _function(name, len(arrays))
        places = [(array.ctypes.data, array.strides[0] if array.ndim == 3 else 0) for array in arrays]
        for member in members:
            function(*[start + member * step for start, step in places])

    share_members(run, batch, max(stack[0].size for stack in stacks))
    if (info < 0).any():
        raise RuntimeError(f"LAPACK's {name} refused its argument {-info.min()}.")
    return info[:, 0, 0]


def _workspace_lengths(name: str, dtype: DType, arguments: list[Any]) -> list[int]:
    wanted = sum(isinstance(item, Work) for item in arguments)
    if not wanted:
        return []
    answers: list[Host] = []
    arrays = _as_arrays(arguments, dtype, [-1] * wanted, answers)
    _function(name, len(arrays))(*[array.ctypes.data for array in arrays])
    # Single precision rounds a large length down.
    lengths = [int(answer[0].real * (1 + 2.0**-20)) + 1 for answer in answers]
    if integer_type().itemsize == 4 and not all(0 < length <= _INT_MAX for length in lengths):
        raise MemoryError(f"the workspace of {name} is past LAPACK's 32-bit limit")
    return lengths


def _as_arrays(
    arguments: list[Any], dtype: DType, lengths: list[int], workspaces: list[Host] | None = None
) -> list[Host]:
    types = {"same": dtype, "real": real_type(dtype), "int": integer_type()}
    remaining = iter(lengths)
    arrays: list[Host] = []
    for item in arguments:
        if isinstance(item, np.ndarray):
            arrays.append(item)
        elif isinstance(item, str):
            arrays.append(np.array(ord(item), np.uint8))
        elif isinstance(item, Scratch):
            arrays.append(np.empty(max(item.length, 1), types[item.kind]))
        elif isinstance(item, Work):
            length = next(remaining)
            arrays += [np.zeros(max(length, 1), types[item.kind]), np.array(length, types["int"])]
            if workspaces is not None:
                workspaces.append(arrays[-2])
        else:
            arrays.append(np.array(item, types["int"]))
    return arrays
