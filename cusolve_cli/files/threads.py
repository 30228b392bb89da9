"""Spread a reader's work over threads. It pays only for work in NumPy and SciPy, which free the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from cusolve_cli.memory import keep_freed_memory, usable_cores

# Each thread holds its own temporaries, and more of them would only queue for the GIL.
_MOST_THREADS = 8
_KEPT_BYTES = 8_000_000

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    return min(usable_cores(), _MOST_THREADS)


def map_in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`, but working a few items ahead. `Executor.map` would take all of them at once."""
    keep_freed_memory(_KEPT_BYTES)
    threads = thread_count()
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
