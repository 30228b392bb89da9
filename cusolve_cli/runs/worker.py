"""What runs inside a worker process on this machine.

A helper reads, computes on the CPU and writes. It never starts a GPU: it sends small inputs to the main
process, which owns the one context. A worker with a GPU of its own does everything itself.
"""

import contextlib
import ctypes
import dataclasses
import gc
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from threadpoolctl import threadpool_limits

from cusolve_cli.core import Computed, Session
from cusolve_cli.errors import CusolveError
from cusolve_cli.memory import keep_freed_memory
from cusolve_cli.report.record import Record
from cusolve_cli.runs.batches import load_batches, run_batch
from cusolve_cli.runs.dispatch import Reply
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.runner import OpenTask, Runner, Task
from cusolve_cli.sources import Header

SMALL_INPUT_BYTES = 16 << 20
# After this long a worker reports, and gives back the tasks that it has not begun.
_CALL_SECONDS = 0.05
_MAILBOX_BYTES = 64 << 20  # Pages that are never touched cost nothing.
_PR_SET_PDEATHSIG = 1
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

_worker: "Worker"
"""This process's worker. An executor can call only a module's functions."""


@dataclass(frozen=True)
class Role:
    """A worker's share of the machine."""

    threads: int
    most_bytes: int
    """The largest input that it may compute on the CPU while the other workers do the same."""
    count: int
    """The inputs over which a device repays its start."""
    gpu: str | None = None
    """A GPU of its own."""

    @property
    def forks(self) -> bool:
        """CUDA cannot be used in a fork of a process that has touched it."""
        return self.gpu is None and can_fork()


class Mailbox:
    """Passes one message at a time through memory that a forked worker shares with the main process.

    An executor's pipe moves 64 kB for each system call, and hangs if the worker is killed in mid-message.
    """

    def __init__(self, shared: bool) -> None:
        self._memory = mmap.mmap(-1, _MAILBOX_BYTES) if shared else None

    def put(self, message: Any) -> bytes | None:
        """Return what to send through the executor: None, unless the message does not fit."""
        if self._memory is not None:
            self._memory.seek(0)
            with contextlib.suppress(ValueError):  # The memory is full.
                pickle.dump(message, self._memory, protocol=5)
                return None
        return pickle.dumps(message, protocol=5)

    def get(self, sent: Any) -> Any:
        if sent is not None:
            return pickle.loads(sent)
        assert self._memory is not None
        self._memory.seek(0)
        return pickle.load(self._memory)


def can_fork() -> bool:
    """Whether forking is safe. On macOS a fork that uses the system's libraries can crash."""
    return sys.platform == "linux"


def start(request: Request, role: Role, mailbox: Mailbox) -> None:
    """Set up a new process as a worker."""
    global _worker
    gc.freeze()  # Collecting a parent's objects would copy their pages, and could free its GPU arrays.
    _die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The main process hears Ctrl-C too, and ends the workers.
    signal.set_wakeup_fd(-1)
    keep_freed_memory()
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(role.threads)))
    if not role.forks:  # The libraries that a fork has loaded were limited by its parent.
        threadpool_limits(role.threads)
    _worker = Worker(request, role, mailbox)


def call(step: Callable[["Worker", Any], Reply], sent: bytes | None) -> bytes | None:
    """Run one of `Worker`'s steps on a message from the main process."""
    with contextlib.closing(_worker.runner):
        return _worker.mailbox.put(step(_worker, _worker.mailbox.get(sent)))


class Worker:
    """Runs calls of a few tasks each. `take` is followed by `store` if any await the main process's GPU."""

    def __init__(self, request: Request, role: Role, mailbox: Mailbox) -> None:
        if role.gpu is not None:
            request = dataclasses.replace(request, options=request.options.but(device=role.gpu))
        self.runner = Runner(request, Session() if role.gpu else _HelperSession())
        self.mailbox = mailbox
        self._role = role
        self._awaiting_gpu: list[OpenTask] = []
        self._devices: dict[Hashable, str | None] = {}
        self._planner = Session()
        for session in (self._planner, self.runner.session):
            session.expect(role.count)

    def take(self, tasks: list[Task]) -> Reply:
        reply = Reply()
        deadline = time.monotonic() + _CALL_SECONDS
        for batch in load_batches(self.runner, tasks, SMALL_INPUT_BYTES):
            # A large input ends its batch. It gets a call of its own, so that no other waits behind it.
            gives_back = len(tasks) > 1 and _is_large(batch[-1])
            here = {}
            for loaded in batch[:-1] if gives_back else batch:
                index = tasks[reply.taken].index
                reply.taken += 1
                place = self._place_of(loaded) if isinstance(loaded, OpenTask) else "here"
                if place == "later":
                    reply.put_off.add(index)
                elif place == "here" or not isinstance(loaded := self.runner.admit(loaded), OpenTask):
                    here[index] = loaded
                else:
                    self._awaiting_gpu.append(loaded)
                    reply.for_gpu[index] = loaded.inputs
            stopped = self._collect(reply, here, run_batch(self.runner, list(here.values())))
            if stopped or gives_back or reply.for_gpu or time.monotonic() > deadline:
                break
        return reply

    def store(self, results: list[Computed]) -> Reply:
        awaiting, self._awaiting_gpu = self._awaiting_gpu, []
        reply = Reply(taken=len(awaiting))
        indices = [opened.task.index for opened in awaiting]
        self._collect(reply, indices, map(self.runner.store, awaiting, results))
        return reply

    def _collect(self, reply: Reply, indices: Iterable[int], records: Iterable[Record]) -> bool:
        """Add the records to the reply, and return whether --fail-fast stopped at one."""
        for index, record in zip(indices, records, strict=True):
            reply.records[index] = record
            if self.runner.request.stops_at(record):
                return True
        return False

    def _place_of(self, opened: OpenTask) -> Literal["here", "main process", "later"]:
        if self._role.gpu is not None:
            return "here"
        header = opened.header
        if self.runner.request.options.device == "cpu":
            device: str | None = "cpu"
        else:
            device = None if header is None else self._device_for(header)
        if device == "cpu":
            return "here" if opened.nbytes <= self._role.most_bytes else "later"
        travels = device and header and not header.sparse and not _is_large(opened)
        return "main process" if travels else "later"

    def _device_for(self, header: Header) -> str | None:
        """Where such an input would run."""
        kind = (header.shape, header.dtype, header.entries, header.symmetry)
        if kind not in self._devices:
            try:
                self._devices[kind] = self._planner.device_for(header, self.runner.request.options)
            except CusolveError:  # It is put off, and the main process gives it this error.
                self._devices[kind] = None
        return self._devices[kind]


class _HelperSession(Session):
    """Sees no GPU, so that the plan that is made once a matrix is read cannot start a second context."""

    def gpu(self, index: int | None) -> None:
        return None


def _is_large(loaded: OpenTask | Record) -> bool:
    return isinstance(loaded, OpenTask) and loaded.nbytes > SMALL_INPUT_BYTES


def _die_with_parent() -> None:
    """An executor's worker would wait for ever after its parent was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os._exit(1)

    if sys.platform == "linux":  # The kernel's way works even during a call that holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    threading.Thread(target=watch, daemon=True).start()
