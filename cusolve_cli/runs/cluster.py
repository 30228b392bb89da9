"""Run tasks, or the blocks of one tall matrix, on a Dask cluster that shares our file system.

Only paths, records, spectra and small factors travel.
"""

import contextlib
import functools
import logging
import math
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from typing import Any

from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import Session
from cusolve_cli.core.blocks import Done, Work, in_order
from cusolve_cli.core.job import Job, Workers
from cusolve_cli.core.stream_plan import plan_stream
from cusolve_cli.errors import CusolveError, UnavailableError
from cusolve_cli.files import Opener
from cusolve_cli.memory import keep_freed_memory
from cusolve_cli.report.record import Record
from cusolve_cli.runs.batches import batch_size, run_in_order, typical_header
from cusolve_cli.runs.dispatch import Dispatcher, Reply
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.runner import Runner, Task
from cusolve_cli.version import VERSION

_CONNECT_SECONDS = 10
_MOST_IN_A_CALL = 64
_CALLS_EACH = 4
_MOST_CALLS_PENDING = 1024

_one_call_at_a_time = threading.Lock()
_worker_session = functools.cache(Session)
_worker_opener = Opener(keeps=True)


def run_on_cluster(
    runner: Runner, tasks: list[Task], on_phase: Callable[[str], None], is_lone: bool
) -> Iterator[Record]:
    request = runner.request
    with _connect(request) as client:
        if not client.nthreads():
            on_phase("waiting for a Dask worker")
            client.wait_for_workers(1)
        if is_lone and _goes_by_blocks(runner, tasks[0], workers := _BlockWorkers(client, request, tasks[0])):
            yield runner.run_alone(tasks[0], on_phase, workers)
        else:
            yield from _DaskDispatcher(client, request, tasks, runner.opener).records()


def _goes_by_blocks(runner: Runner, task: Task, workers: Workers) -> bool:
    options = runner.request.options
    try:
        inputs = replace(runner.open_inputs(task), workers=workers)
        return bool(plan_stream(Job(inputs, options, runner.session)))
    except (CusolveError, MemoryError):  # A worker meets the error too, and makes its record.
        return False


@contextlib.contextmanager
def _worker_runner(version: str, request: Request) -> Iterator[Runner]:
    """A Dask worker keeps its session, and so its GPU context, from call to call."""
    if version != VERSION:
        raise RuntimeError(f"it has cusolve {VERSION}, and this machine has {version}")
    keep_freed_memory()
    with (
        _one_call_at_a_time,
        contextlib.closing(Runner(request, _worker_session(), _worker_opener)) as runner,
    ):
        yield runner


def run_call(version: str, request: Request, tasks: list[Task], share: int) -> Reply:
    with _worker_runner(version, request) as runner:
        runner.session.expect(share)
        records = list(run_in_order(runner, tasks))
    return Reply(len(tasks), {task.index: record for task, record in zip(tasks, records, strict=False)})


def run_block(version: str, request: Request, task: Task, work: Work) -> Done | CusolveError | OSError:
    """An error of the input or the disk is returned, so that it is not taken for the cluster's."""
    with _worker_runner(version, request) as runner:
        try:
            backend = _backend_for_blocks(runner.session, request.options)
            backend.routines = {}
            return work(runner.open_inputs(task), backend)
        except (CusolveError, OSError) as error:
            return error


def _backend_for_blocks(session: Session, options: Options) -> Any:
    index = options.gpu_index
    if options.device_kind == "gpu":
        if gpu := session.gpu(index):
            return session.backend(gpu)
        raise UnavailableError(f"--device {options.device}: on a worker, {session.why_no_gpu(index)}.")
    if options.device_kind == "auto" and (gpu := session.gpu(index)):
        with contextlib.suppress(UnavailableError):
            return session.backend(gpu)
    return session.backend("cpu")


class _BlockWorkers:
    """The core's `Workers`. Dask gives a dead worker's blocks to another, and a step can be taken twice."""

    def __init__(self, client: Any, request: Request, task: Task) -> None:
        limits = [worker["memory_limit"] for worker in client.scheduler_info()["workers"].values()]
        self.count, self.least_memory = (
            max(len(client.nthreads()), 1),
            min(filter(None, limits), default=None),
        )
        self._executor, self._request = client.get_executor(pure=False), request
        self._run = functools.partial(run_block, VERSION, request, _from_anywhere(task))

    def results(self, works: Iterable[Work]) -> Generator[Done, None, None]:
        def submit(work: Work) -> Any:
            return self._executor.submit(functools.partial(self._run, work))

        with contextlib.closing(in_order(submit, works, _CALLS_EACH * self.count)) as replies:
            while True:
                try:
                    reply = next(replies, None)
                except Exception as error:  # Dask raises here whatever kept the call from running.
                    raise _could_not_run(self._request, error) from error
                if reply is None:
                    return
                if isinstance(reply, Exception):
                    raise reply
                yield reply


def _could_not_run(request: Request, error: Exception) -> UnavailableError:
    from distributed import KilledWorker

    if isinstance(error, KilledWorker):
        return UnavailableError("One block killed each Dask worker that had it. Try a smaller --memory.")
    lost = isinstance(error, CancelledError)
    cause = "the scheduler dropped it" if lost else f"{type(error).__name__}: {error}"
    return UnavailableError(
        f"The Dask cluster at {request.scheduler} could not run the job ({cause}). Check that "
        f"the scheduler is up, and that it and each worker have cusolve {VERSION}; then add --resume."
    )


class _DaskDispatcher(Dispatcher):
    """Submits to Dask's executor, which queues the calls itself and gives a dead worker's to another."""

    def __init__(self, client: Any, request: Request, tasks: list[Task], opener: Opener) -> None:
        workers = max(len(client.nthreads()), 1)
        self._share = math.ceil(len(tasks) / workers)
        self._room = 2 * workers if request.fail_fast else _MOST_CALLS_PENDING
        self._executor = client.get_executor(pure=False)
        size = min(
            _MOST_IN_A_CALL, batch_size(typical_header(request, tasks, opener)), self._share // _CALLS_EACH
        )
        # Calls carry the request, and a shell glob may have put thousands of names in it.
        super().__init__(replace(request, inputs=request.inputs[:1]), tasks, max(size, 1))

    def has_room(self) -> bool:
        return len(self.calls) < self._room

    def submit(self, tasks: list[Task]) -> Any:
        # As one opaque call, so that Dask looks for no task graph in the arguments.
        work = functools.partial(run_call, VERSION, self.request, [*map(_from_anywhere, tasks)], self._share)
        return self._executor.submit(work)

    def collect(self, call: Future[Any], tasks: list[Task]) -> None:
        from distributed import KilledWorker

        try:
            reply: Reply = call.result()
        except KilledWorker:
            self.retry(tasks, "on the Dask cluster", has_killed_others=True)
            return
        except Exception as error:  # Dask raises here whatever kept the call from running.
            raise _could_not_run(self.request, error) from error
        for task in tasks:
            if record := reply.records.get(task.index):  # It gets the paths as the user gave them.
                record["input"]["path"] = task.path
                record["output"] = record["output"] and task.destination.name
        self.accept(tasks, reply)


def _from_anywhere(task: Task) -> Task:
    """Make the task's paths absolute, since workers have working directories of their own."""
    here = os.getcwd()
    destination = replace(task.destination, path=os.path.join(here, task.destination.path))
    second = task.second and os.path.join(here, task.second)
    return replace(task, path=os.path.join(here, task.path), second=second, destination=destination)


def _connect(request: Request) -> Any:
    try:
        import distributed
    except ImportError as error:
        raise UnavailableError("--scheduler needs Dask. Install it with: pip install distributed") from error
    # Its client logs tracebacks for a lost connection, which we report in a sentence.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    connect: Callable[..., Any] = distributed.Client
    try:
        return connect(request.scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UnavailableError(
            f"No Dask scheduler answers at {request.scheduler} ({error}). Start one with `dask scheduler`, "
            "and give the address that it prints."
        ) from error
