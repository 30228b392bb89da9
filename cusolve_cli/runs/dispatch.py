"""The one loop that shares tasks among workers, on this machine or on a Dask cluster."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field

from cusolve_cli.errors import UnavailableError
from cusolve_cli.report.record import Record, ended_by, new_record
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.runner import Task

_HOLD_SECONDS = 1.0


@dataclass
class Reply:
    """What a worker made of one call's tasks. Tasks are given by their index."""

    taken: int
    """How many of them it dealt with, from the first on. The others go back in the queue."""
    records: dict[int, Record] = field(default_factory=dict)
    awaiting_gpu: set[int] = field(default_factory=set)
    """Their records come in the reply to a later call, which `Workers.serve` makes."""


@dataclass(frozen=True)
class Death:
    """The worker died during the call."""

    how: str
    repeated: bool = False
    """Whether the same call has already killed others."""


class Workers(ABC):
    """Executors that run calls, each of a few tasks."""

    has_requests = False
    """Whether `serve` has anything to do."""

    @abstractmethod
    def has_room(self) -> bool:
        """Whether another call may be submitted now."""

    @abstractmethod
    def submit(self, tasks: list[Task]) -> Future[object]: ...

    @abstractmethod
    def reply_to(self, call: Future[object]) -> Reply | Death:
        """Collect a call that is done."""

    def serve(self) -> dict[Future[object], list[Task]]:
        """Compute what workers have asked of this process, and return the calls that store the results."""
        return {}


class Dispatcher:
    """Hands out the tasks in calls of up to `call_size`, and retries those whose worker died."""

    def __init__(self, request: Request, workers: Workers, tasks: list[Task], call_size: int) -> None:
        self._request = request
        self._workers = workers
        self._waiting = deque(tasks)
        self._calls: dict[Future[object], list[Task]] = {}
        self._ordering = Ordering([task.index for task in tasks])
        self._suspects: set[int] = set()
        self._size = self._most = call_size
        self.stopped = False
        """Whether --fail-fast has ended the run. Calls that had begun are still reported."""

    def hand_out(self) -> None:
        """Fill the workers' room with calls. A task whose worker died gets a call to itself."""
        while self._waiting and not self.stopped and self._workers.has_room():
            tasks = [self._waiting.popleft()]
            while self._waiting and len(tasks) < self._size:
                if not self._suspects.isdisjoint((tasks[0].index, self._waiting[0].index)):
                    break
                tasks.append(self._waiting.popleft())
            self._calls[self._workers.submit(tasks)] = tasks

    def records(self) -> Iterator[tuple[int, Record]]:
        """Yield each record with its task's index, nearly always in the order of the tasks."""
        self.hand_out()
        while self._calls or self._workers.has_requests:
            patience = 0 if self._workers.has_requests else self._ordering.patience()
            for call in wait(self._calls, patience, FIRST_COMPLETED).done:
                tasks, reply = self._calls.pop(call), self._workers.reply_to(call)
                if isinstance(reply, Death):
                    self._retry(tasks, reply)
                else:
                    self._accept(tasks, reply)
            self.hand_out()
            yield from self._ordering.due()
            self._calls |= self._workers.serve()
        yield from self._ordering.rest()

    def _accept(self, tasks: list[Task], reply: Reply) -> None:
        self._waiting.extendleft(reversed(tasks[reply.taken :]))
        self._size = max(reply.taken, 1) if reply.taken < len(tasks) else min(2 * self._size, self._most)
        for task in tasks[: reply.taken]:
            if task.index not in reply.awaiting_gpu:
                self._report(task, reply.records.get(task.index))

    def _retry(self, tasks: list[Task], death: Death) -> None:
        """Try the tasks again one at a time, and give up one that has killed a second worker."""
        first = tasks[0]
        if len(tasks) == 1 and (death.repeated or first.index in self._suspects):
            error = UnavailableError(
                f"{first.path}: the worker that had it died again and again ({death.how}). It may need more "
                "memory: try it alone, or with fewer workers."
            )
            self._report(first, ended_by(error, new_record(self._request.options.command, first.path)))
        else:
            self._suspects.update(task.index for task in tasks)
            self._waiting.extendleft(reversed(tasks))

    def _report(self, task: Task, record: Record | None) -> None:
        self._ordering.add(task.index, record)
        self.stopped |= record is not None and self._request.stops_at(record)


class Ordering:
    """Puts records back in the order of their tasks, but holds none for longer than a second."""

    def __init__(self, indices: list[int]) -> None:
        self._expected = deque(indices)
        self._finished: set[int] = set()
        self._held: dict[int, tuple[float, Record]] = {}

    def add(self, index: int, record: Record | None) -> None:
        """Mark a task as finished. With None, it gets no record here."""
        self._finished.add(index)
        if record is not None:
            self._held[index] = time.monotonic() + _HOLD_SECONDS, record

    def patience(self) -> float | None:
        """The seconds until a record is due, whatever comes in."""
        if not self._held:
            return None
        deadline, _ = next(iter(self._held.values()))
        return max(deadline - time.monotonic(), 0.0)

    def due(self) -> Iterator[tuple[int, Record]]:
        while self._expected and self._expected[0] in self._finished:
            index = self._expected.popleft()
            self._finished.remove(index)
            if index in self._held:
                yield index, self._held.pop(index)[1]
        if self.patience() == 0:
            yield from self.rest()

    def rest(self) -> Iterator[tuple[int, Record]]:
        for index in sorted(self._held):
            yield index, self._held.pop(index)[1]
