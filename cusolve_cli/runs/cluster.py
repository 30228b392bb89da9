"""Run tasks on a Dask cluster that shares our file system. Only paths and records travel."""

import contextlib
import dataclasses
import functools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from cusolve_cli.errors import UnavailableError
from cusolve_cli.jobs.compute import Session
from cusolve_cli.report.record import Record
from cusolve_cli.runs.failures import lost_record
from cusolve_cli.runs.in_process import run_in_process
from cusolve_cli.runs.many import batch_size, typical_header
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.steps import Runner
from cusolve_cli.runs.tasks import Task
from cusolve_cli.version import VERSION

_CONNECT_SECONDS = 10
_MOST_IN_A_CALL = 64
_CALLS_A_WORKER = 4
_MOST_CALLS_PENDING = 1024

_one_call_at_a_time = threading.Lock()


def run_on_cluster(
    request: Request, tasks: list[Task], on_phase: Callable[[str], None] | None
) -> Iterator[Record]:
    distributed = _import_distributed()
    with _connect(distributed, request) as client:
        if not client.nthreads():
            if on_phase is not None:
                on_phase("waiting for a Dask worker")
            client.wait_for_workers(1)
        yield from _Submission(distributed, client, request, tasks).records()


def run_call(version: str, request: Request, tasks: list[Task], share: int) -> list[Record]:
    """What a Dask worker runs. It keeps its session, and so its GPU context, from call to call."""
    if version != VERSION:
        raise RuntimeError(f"it has cusolve {VERSION}, and this machine has {version}")
    with _one_call_at_a_time, contextlib.closing(Runner(request, _worker_session())) as runner:
        runner.session.expect(share)
        return list(run_in_process(runner, tasks))


class _Submission:
    def __init__(self, distributed: Any, client: Any, request: Request, tasks: list[Task]) -> None:
        self._distributed = distributed
        self._client = client
        self._request = request
        # Calls carry the request, and a shell glob may have put thousands of names in it.
        self._sent_request = dataclasses.replace(request, inputs=request.inputs[:1])
        workers = max(len(client.nthreads()), 1)
        self._share = math.ceil(len(tasks) / workers)
        fitting = batch_size(typical_header(tasks))
        size = max(min(_MOST_IN_A_CALL, fitting, self._share // _CALLS_A_WORKER), 1)
        self._waiting = deque(tasks[start : start + size] for start in range(0, len(tasks), size))
        self._most_pending = 2 * workers if request.fail_fast else _MOST_CALLS_PENDING
        self._pending: dict[Any, list[Task]] = {}
        self._completed = distributed.as_completed(loop=client.loop)

    def records(self) -> Iterator[Record]:
        stopped = False
        self._submit()
        for future in self._completed:
            for record in self._collect(future, self._pending.pop(future)):
                yield record
                stopped |= self._request.fail_fast and record["status"] != "ok"
            if not stopped:
                self._submit()

    def _submit(self) -> None:
        while self._waiting and len(self._pending) < self._most_pending:
            tasks = self._waiting.popleft()
            sent = [_from_anywhere(task) for task in tasks]
            # As one opaque call, so that Dask looks for no task graph in the arguments.
            call = functools.partial(run_call, VERSION, self._sent_request, sent, self._share)
            future = self._client.submit(call, key=f"cusolve-{os.urandom(8).hex()}")
            self._pending[future] = tasks
            self._completed.add(future)

    def _collect(self, future: Any, tasks: list[Task]) -> list[Record]:
        try:
            records: list[Record] = future.result()
        except self._distributed.KilledWorker:
            # Dask has tried the call on several workers. Find the input that kills them.
            if len(tasks) == 1:
                return [lost_record(self._request.options.command, tasks[0].path, "on the Dask cluster")]
            self._waiting.extendleft([task] for task in reversed(tasks))
            return []
        except Exception as error:
            raise UnavailableError(
                f"The Dask cluster at {self._request.scheduler} could not run the job "
                f"({type(error).__name__}: {error}). Check that the scheduler is up, and that it and every "
                f"worker have cusolve {VERSION}; then add --resume."
            ) from error
        for task, record in zip(tasks, records, strict=False):
            record["input"]["path"] = task.path
            record["output"] = record["output"] and task.destination.path
        return records


def _from_anywhere(task: Task) -> Task:
    """Workers have working directories of their own."""
    here = os.getcwd()
    destination = dataclasses.replace(task.destination, path=os.path.join(here, task.destination.path))
    second = task.second and os.path.join(here, task.second)
    return dataclasses.replace(
        task, path=os.path.join(here, task.path), second=second, destination=destination
    )


@functools.cache
def _worker_session() -> Session:
    return Session()


def _import_distributed() -> Any:
    try:
        import distributed
    except ImportError as error:
        raise UnavailableError("--scheduler needs Dask. Install it with: pip install distributed") from error
    return distributed


def _connect(distributed: Any, request: Request) -> Any:
    try:
        return distributed.Client(request.scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UnavailableError(
            f"No Dask scheduler answers at {request.scheduler} ({error}). Start one with `dask scheduler`, "
            "and give the address that it prints."
        ) from error
