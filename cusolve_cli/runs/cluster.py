"""Run tasks on a Dask cluster that shares our file system. Only paths, records and spectra travel."""

import contextlib
import functools
import logging
import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from typing import Any

from cusolve_cli.core import Session
from cusolve_cli.errors import UnavailableError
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
    request: Request, tasks: list[Task], on_phase: Callable[[str], None], opener: Opener
) -> Iterator[Record]:
    with _connect(request) as client:
        if not client.nthreads():
            on_phase("waiting for a Dask worker")
            client.wait_for_workers(1)
        yield from _DaskDispatcher(client, request, tasks, opener).records()


def run_call(version: str, request: Request, tasks: list[Task], share: int) -> Reply:
    """Run one call on a Dask worker, which keeps its session, and so its GPU context, for the next."""
    if version != VERSION:
        raise RuntimeError(f"it has cusolve {VERSION}, and this machine has {version}")
    keep_freed_memory()
    with (
        _one_call_at_a_time,
        contextlib.closing(Runner(request, _worker_session(), _worker_opener)) as runner,
    ):
        runner.session.expect(share)
        records = list(run_in_order(runner, tasks))
    return Reply(len(tasks), {task.index: record for task, record in zip(tasks, records, strict=False)})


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
            lost = isinstance(error, CancelledError)
            cause = "the scheduler dropped it" if lost else f"{type(error).__name__}: {error}"
            raise UnavailableError(
                f"The Dask cluster at {self.request.scheduler} could not run the job ({cause}). Check that "
                f"the scheduler is up, and that it and each worker have cusolve {VERSION}; then add --resume."
            ) from error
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
