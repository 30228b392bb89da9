"""Long library calls that Ctrl-C can end.

Python acts on a signal only between calls, so the main thread hands such a call to another and waits.
"""

import atexit
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

from cusolve_cli.errors import AbandonedCall

Done = TypeVar("Done")
_Call = tuple[Callable[[], Any], Future[Any]]
# A matrix with fewer entries is factored in about a second at most.
_LONG_FROM = 30_000
_LOOK_EVERY = 0.1


def is_handed_over(entries: int) -> bool:
    return entries >= _LONG_FROM and threading.current_thread() is threading.main_thread()


def interruptibly(work: Callable[[], Done], entries: int, stop: Callable[[], None] | None = None) -> Done:
    """`stop` asks the library to return. Without one, it runs on unheeded."""
    if not is_handed_over(entries):
        return work()
    future = hand_over(work)
    try:
        # A signal that comes just as a wait begins does not end that wait.
        while not wait([future], _LOOK_EVERY).done:
            pass
        return future.result()
    except KeyboardInterrupt:
        if stop is None:
            atexit.register(wait, [future])  # Shutting down would free memory that the call is using.
            raise AbandonedCall from None
        stop()
        wait([future])
        raise


def hand_over(work: Callable[[], Done]) -> Future[Done]:
    """The calls run in order, and always in the same thread."""
    future: Future[Done] = Future()
    _calls(os.getpid()).put((work, future))
    return future


@functools.cache
def _calls(process: int) -> SimpleQueue[_Call]:
    """A thread does not survive a fork. An executor's would keep the process from ending."""
    calls: SimpleQueue[_Call] = SimpleQueue()
    threading.Thread(target=_serve, args=(calls,), daemon=True).start()
    return calls


def _serve(calls: SimpleQueue[_Call]) -> None:
    while True:
        _make(*calls.get())


def _make(work: Callable[[], Any], future: Future[Any]) -> None:
    try:
        future.set_result(work())
    except Exception as error:  # It is raised again in the thread that waits.
        future.set_exception(error)
