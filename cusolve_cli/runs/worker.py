"""A worker process: it takes runs of tasks from the main process until it is told to stop.

A helper reads, computes on the CPU and writes. It never starts a GPU: it sends small jobs to the main
process, which owns the one context. A worker with a GPU of its own does everything itself.
"""

import contextlib
import ctypes
import dataclasses
import os
import signal
import sys
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from threadpoolctl import threadpool_limits

from cusolve_cli.errors import CusolveError
from cusolve_cli.jobs.compute import Inputs, Session
from cusolve_cli.report.record import Record
from cusolve_cli.runs.channel import Channel
from cusolve_cli.runs.gathering import Outcome
from cusolve_cli.runs.loading import Job
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.steps import SMALL_JOB_BYTES, Loaded, Runner
from cusolve_cli.runs.tasks import Task
from cusolve_cli.sources import Header

Place = Literal["here", "main process", "later"]

_PR_SET_PDEATHSIG = 1
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


@dataclass(frozen=True)
class Taken:
    """The worker keeps this many of the tasks that it was offered. The others are for anyone."""

    count: int


@dataclass(frozen=True)
class ToCompute:
    """Answered with one outcome for each."""

    inputs: list[Inputs]


@dataclass(frozen=True)
class Finished:
    records: dict[int, Record]
    """By task index."""
    put_off: list[int]
    """Tasks for the main process to run afterwards: they need the GPU or the memory to themselves."""


@dataclass(frozen=True)
class Role:
    threads: int
    most_bytes: int
    """The largest job that it may compute on the CPU while the other workers do the same."""
    count: int
    """The inputs over which a device repays its start."""
    gpu: str | None = None
    """A GPU of its own."""


def can_fork() -> bool:
    """On macOS a fork that uses the system's libraries, Accelerate among them, can crash."""
    return sys.platform == "linux"


def work(channel: Channel, request: Request, role: Role, parent: int) -> None:
    _die_with(parent)
    # The main process hears Ctrl-C too, and ends the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.set_wakeup_fd(-1)
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(role.threads)))
    if role.gpu is not None or not can_fork():  # A fork's loaded libraries were limited by its parent.
        threadpool_limits(role.threads)
    if role.gpu is not None:
        request = dataclasses.replace(request, options=dataclasses.replace(request.options, device=role.gpu))
    runner = Runner(request, Session() if role.gpu else _HelperSession())
    worker = _Worker(channel, runner, role)
    with contextlib.closing(runner), contextlib.suppress(EOFError, ConnectionError):
        while tasks := channel.receive():
            worker.take(tasks)


class _HelperSession(Session):
    """A plan is made again once a matrix is read. In a helper, that must not lead to a second context."""

    def gpu(self, index: int | None) -> None:
        return None


class _Worker:
    def __init__(self, channel: Channel, runner: Runner, role: Role) -> None:
        self._channel = channel
        self._runner = runner
        self._role = role
        self._devices: dict[Hashable, str | None] = {}
        self._planner = Session()
        for session in (self._planner, runner.session):
            session.expect(role.count)

    def take(self, tasks: list[Task]) -> None:
        batch = next(self._runner.load_batches(tasks, SMALL_JOB_BYTES))
        if len(batch) < len(tasks):
            self._channel.send(Taken(len(batch)))
        kept: dict[int, Loaded] = {}
        put_off = []
        for task, loaded in zip(tasks, batch, strict=False):
            if isinstance(loaded, Job) and self._place_of(loaded) == "later":
                put_off.append(task.index)
            else:
                kept[task.index] = loaded
        records = self._runner.run_batch(list(kept.values()), self._compute)
        self._channel.send_in_bulk(Finished(dict(zip(kept, records, strict=False)), put_off))

    def _compute(self, jobs: list[Job]) -> list[Outcome]:
        are_here = [self._place_of(job) == "here" for job in jobs]
        away = [job.inputs for job, is_here in zip(jobs, are_here, strict=True) if not is_here]
        if away:
            self._channel.send_in_bulk(ToCompute(away))
        ours = iter(
            self._runner.compute([job for job, is_here in zip(jobs, are_here, strict=True) if is_here])
        )
        theirs = iter(self._channel.receive() if away else ())
        return [next(ours if is_here else theirs) for is_here in are_here]

    def _place_of(self, job: Job) -> Place:
        if self._role.gpu is not None:
            return "here"
        header = job.header
        if self._runner.request.options.device == "cpu":
            device: str | None = "cpu"
        else:
            device = None if header is None else self._device_for(header)
        if device == "cpu":
            return "here" if job.nbytes <= self._role.most_bytes else "later"
        travels = device and header and not header.sparse and job.nbytes <= SMALL_JOB_BYTES
        return "main process" if travels else "later"

    def _device_for(self, header: Header) -> str | None:
        """None if it cannot run. The main process will then find out why, for the record."""
        kind = (header.shape, header.dtype, header.entries, header.symmetry)
        if kind not in self._devices:
            try:
                self._devices[kind] = self._planner.device_for(header, self._runner.request.options)
            except CusolveError:
                self._devices[kind] = None
        return self._devices[kind]


def _die_with(parent: int) -> None:
    """Elsewhere than on Linux, a worker ends when it next finds its channel closed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)
