"""Spread a reader's work over threads. It pays only for work in NumPy and SciPy, which free the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from cusolve_cli.memory import usable_cores

# Each thread holds its own temporaries, and more of them would only queue for the GIL.
_MOST_THREADS = 8
_KEPT_BYTES = 8_000_000

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    return min(usable_cores(), _MOST_THREADS)


def map_in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`, but working a few items ahead. `Executor.map` would take all of them at once."""
    # glibc keeps freed memory up to twice the largest block that it has freed. Without this one, which is
    # never touched, it hands each item's temporaries back to the system and faults them in again.
    np.empty(_KEPT_BYTES, np.uint8)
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
