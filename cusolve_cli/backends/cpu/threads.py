"""Share independent pieces of work among as many threads as BLAS has been given."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, TypeVar

import numpy as np

from cusolve_cli.memory import core_quota, usable_cores

Piece = TypeVar("Piece")
Done = TypeVar("Done")

# Sizes in entries. BLAS gains nothing from threads on a small matrix, and loses much on a busy machine.
_NEVER_THREADED = 24**2
_SMALL = 256**2
_MIDDLING = 1024**2


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (the controller sees only the libraries that are loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    return int(min((library["num_threads"] for library in _blas().info()), default=1))


def one_thread() -> AbstractContextManager[Any]:
    """For long loops of vector operations, which spend more on waking BLAS's threads than they gain."""
    limit: AbstractContextManager[Any] = _blas().limit(limits=1)
    return limit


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


_one_blas_thread = _BlasLimit(lambda: 1)
_usable_blas_threads = _BlasLimit(usable_cores)


def within_core_quota() -> AbstractContextManager[None]:
    """BLAS starts a thread for each core that it sees, however little CPU time a container may use."""
    return _usable_blas_threads if core_quota() else nullcontext()


def share(work: Callable[[Piece], Done], pieces: Sequence[Piece], worth_it: bool) -> list[Done]:
    threads = min(thread_count(), len(pieces)) if worth_it else 1
    if threads <= 1:
        return [work(piece) for piece in pieces]

    def quietly(piece: Piece) -> Done:
        # NumPy's error state belongs to a thread. What is not finite is caught by the checks.
        with np.errstate(all="ignore"):
            return work(piece)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(quietly, pieces))


def share_members(work: Callable[[range], None], batch: int, member_size: int) -> None:
    """Small members go one to a thread. Large ones go in turn, each with all of BLAS's threads."""
    if member_size <= _NEVER_THREADED or member_size > (_SMALL if batch < 8 else _MIDDLING):
        work(range(batch))
        return
    if batch < 8 or (threads := thread_count()) == 1:
        with _one_blas_thread:
            work(range(batch))
        return
    step = -(-batch // (4 * threads))
    ranges = [range(start, min(start + step, batch)) for start in range(0, batch, step)]
    with _one_blas_thread, ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, ranges))
