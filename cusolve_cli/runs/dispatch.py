"""The one loop that shares tasks among workers, on this machine or on a Dask cluster."""

import math
import time
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Any

from cusolve_cli.core import Inputs
from cusolve_cli.errors import UnavailableError
from cusolve_cli.names import spec_of
from cusolve_cli.report.record import Record, ended_by, new_record
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.runner import Task

_HOLD_SECONDS = 1.0


@dataclass
class Reply:
    """What a worker made of one call's tasks. Tasks are given by their index."""

    taken: int = 0
    """How many of them it dealt with, from the first on. The others go back in the queue."""
    records: dict[int, Record] = field(default_factory=dict)
    for_gpu: dict[int, Inputs] = field(default_factory=dict)
    """Inputs for this process's GPU. Their records come in the reply to a later call, which `serve` makes."""
    put_off: set[int] = field(default_factory=set)
    """Tasks to run after all the others, since they need the GPU or the memory to themselves."""


class Dispatcher(ABC):
    """Hands out the tasks in calls of up to `call_size`, and retries those whose worker died."""

    def __init__(self, request: Request, tasks: list[Task], call_size: int) -> None:
        self.request = request
        self.calls: dict[Future[Any], list[Task]] = {}
        self.stopped = False
        """Whether --fail-fast has ended the run. Calls that had begun are still reported."""
        self._waiting = deque(tasks)
        self._ordering = Ordering([task.index for task in tasks])
        self._suspects: set[int] = set()
        self._size = self._most = call_size

    @abstractmethod
    def has_room(self) -> bool:
        """Whether another call may be submitted now."""

    @abstractmethod
    def submit(self, tasks: list[Task]) -> Future[Any]: ...

    @abstractmethod
    def collect(self, call: Future[Any], tasks: list[Task]) -> None:
        """Pass the outcome of a finished call to `accept` or `retry`."""

    def serve(self) -> bool:
        """Compute what workers have asked of this process, and return whether more is waiting."""
        return False

    def hand_out(self) -> None:
        """Fill the workers' room with calls. A task whose worker died gets a call to itself."""
        while self._waiting and not self.stopped and self.has_room():
            tasks = [self._waiting.popleft()]
            while self._waiting and len(tasks) < self._size:
                if not self._suspects.isdisjoint((tasks[0].index, self._waiting[0].index)):
                    break
                tasks.append(self._waiting.popleft())
            self.calls[self.submit(tasks)] = tasks

    def records(self) -> Iterator[Record]:
        """Yield the records, nearly always in the order of the tasks."""
        self.hand_out()
        has_work = False
        while self.calls:
            for call in wait(self.calls, 0 if has_work else self._ordering.patience(), FIRST_COMPLETED).done:
                self.collect(call, self.calls.pop(call))
            self.hand_out()
            yield from self._ordering.due()
            has_work = self.serve()
        yield from self._ordering.before(math.inf)

    def accept(self, tasks: list[Task], reply: Reply) -> None:
        self._waiting.extendleft(reversed(tasks[reply.taken :]))
        self._size = max(reply.taken, 1) if reply.taken < len(tasks) else min(2 * self._size, self._most)
        for task in tasks[: reply.taken]:
            if task.index not in reply.for_gpu:
                self._report(task, reply.records.get(task.index))

    def retry(self, tasks: list[Task], cause: str, has_killed_others: bool = False) -> None:
        """Try the tasks again one at a time, and give up one that has killed a second worker."""
        first = tasks[0]
        if len(tasks) == 1 and (has_killed_others or first.index in self._suspects):
            error = UnavailableError(
                f"{spec_of(first.path, first.dataset)}: the worker that had it died again and again "
                f"({cause}). It may need more memory: try it alone, or with fewer workers."
            )
            record = new_record(self.request.options.command.name, first.path)
            record["input"]["dataset"] = first.dataset
            self._report(first, ended_by(error, record))
        else:
            self._suspects.update(task.index for task in tasks)
            self._waiting.extendleft(reversed(tasks))

    def _report(self, task: Task, record: Record | None) -> None:
        self._ordering.add(task.index, record)
        self.stopped |= record is not None and self.request.stops_at(record)


class Ordering:
    """Puts records back in the order of their tasks, but holds none for longer than a second."""

    def __init__(self, indices: list[int]) -> None:
        self._unfinished = OrderedDict.fromkeys(indices)
        self._held: dict[int, tuple[float, Record]] = {}

    def add(self, index: int, record: Record | None) -> None:
        """Mark a task as finished. With None, it gets no record here."""
        del self._unfinished[index]
        if record is not None:
            self._held[index] = time.monotonic() + _HOLD_SECONDS, record

    def patience(self) -> float | None:
        """The seconds until a record is due, whatever comes in."""
        return next((max(deadline - time.monotonic(), 0.0) for deadline, _ in self._held.values()), None)

    def due(self) -> list[Record]:
        return self.before(math.inf if self.patience() == 0 else next(iter(self._unfinished), math.inf))

    def before(self, end: float) -> list[Record]:
        """Release the records of the tasks below this index."""
        return [self._held.pop(index)[1] for index in sorted(index for index in self._held if index < end)]
