"""Share tasks among worker processes on this machine, and serve them the main process's GPU."""

import contextlib
import gc
import math
import multiprocessing
import os
import signal
import warnings
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from threadpoolctl import ThreadpoolController

from cusolve_cli.files.arrays import on_host
from cusolve_cli.jobs.compute import Computed, Session
from cusolve_cli.report.record import Record
from cusolve_cli.runs.channel import Channel, shared_room
from cusolve_cli.runs.failures import lost_record
from cusolve_cli.runs.gathering import Outcome, compute_all, warm_up
from cusolve_cli.runs.ordering import Ordering
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.tasks import Task
from cusolve_cli.runs.worker import Finished, Role, Taken, ToCompute, can_fork, work

_MOST_OFFERED = 128
_MOST_IN_ONE_STACK = 512
_EXIT_SECONDS = 5


@dataclass(eq=False)
class _Member:
    process: BaseProcess
    channel: Channel
    role: Role
    tasks: list[Task] = field(default_factory=list)


class Pool:
    """It has no threads of its own: one loop hands out tasks, computes for the helpers and collects."""

    def __init__(self, request: Request, session: Session, tasks: list[Task], first_offer: int) -> None:
        self._request = request
        self._session = session
        self._waiting = deque(tasks)
        self._ordering = Ordering([task.index for task in tasks])
        self._members: list[_Member] = []
        self._to_compute: deque[tuple[_Member, ToCompute]] = deque()
        self._suspects: set[int] = set()
        self._offer = self._most_offered = first_offer
        self.stopped = False
        self.put_off: list[Task] = []

    def run(self, roles: list[Role], warm: str | None) -> Generator[Record, None, None]:
        """`warm` is a device to start while the workers read their first files."""
        # Two rounds each, so that one worker's writing overlaps another's computing.
        self._most_offered = min(_MOST_OFFERED, math.ceil(len(self._waiting) / (2 * len(roles))))
        self._offer = min(self._offer, self._most_offered)
        try:
            self._start(roles)
            warm_up(self._session, warm)
            yield from self._serve()
            self._dismiss()
        finally:
            self._kill()

    def _serve(self) -> Iterator[Record]:
        while any(member.tasks for member in self._members):
            members = {member.channel.connection: member for member in self._members if member.tasks}
            for connection in wait(list(members), 0 if self._to_compute else self._ordering.patience()):
                assert isinstance(connection, Connection)
                self._hear(members[connection])
            for member in self._members:
                self._offer_tasks(member)
            yield from self._ordering.due()
            self._compute_for_helpers()
        yield from self._ordering.rest()

    def _hear(self, member: _Member) -> None:
        try:
            message = member.channel.receive()
        except (EOFError, OSError):
            self._replace(member)
            return
        if isinstance(message, Taken):
            self._waiting.extendleft(reversed(member.tasks[message.count :]))
            del member.tasks[message.count :]
            self._offer = message.count
        elif isinstance(message, ToCompute):
            self._to_compute.append((member, message))
        else:
            self._finish(member, message)

    def _finish(self, member: _Member, finished: Finished) -> None:
        for task in member.tasks:
            self._report(task, finished.records.get(task.index))
        self.put_off += [task for task in member.tasks if task.index in finished.put_off]
        if len(member.tasks) > 1 or self._offer == 1:
            self._offer = min(2 * self._offer, self._most_offered)
        member.tasks = []

    def _report(self, task: Task, record: Record | None) -> None:
        self._ordering.add(task.index, record)
        if self._request.fail_fast and record is not None and record["status"] != "ok":
            self.stopped = True

    def _offer_tasks(self, member: _Member) -> None:
        if member.tasks or self.stopped or not self._waiting:
            return
        member.tasks = [self._waiting.popleft()]
        while self._waiting and len(member.tasks) < self._offer:
            if not self._suspects.isdisjoint((member.tasks[0].index, self._waiting[0].index)):
                break
            member.tasks.append(self._waiting.popleft())
        with contextlib.suppress(OSError):  # A dead worker is found out when we next listen to it.
            member.channel.send(member.tasks)

    def _compute_for_helpers(self) -> None:
        """Whatever has been asked for by now makes one stack."""
        asked: list[tuple[_Member, ToCompute]] = []
        count = 0
        while self._to_compute and count < _MOST_IN_ONE_STACK:
            asked.append(self._to_compute.popleft())
            count += len(asked[-1][1].inputs)
            if len(asked[-1][1].inputs) == 1:  # Not small: its result should not wait for others.
                break
        batch = [inputs for _, message in asked for inputs in message.inputs]
        outcomes = map(_on_host, compute_all(batch, self._request.options, self._session))
        for member, message in asked:
            answer = [next(outcomes) for _ in message.inputs]
            with contextlib.suppress(OSError):
                member.channel.send_in_bulk(answer)

    def _replace(self, dead: _Member) -> None:
        """Its tasks are tried again one at a time, and one that kills a second worker is given up."""
        dead.process.kill()
        dead.process.join()
        dead.channel.connection.close()
        self._members.remove(dead)
        self._to_compute = deque(asked for asked in self._to_compute if asked[0] is not dead)
        first = dead.tasks[0]
        if first.index in self._suspects:
            how = _cause_of_death(dead.process.exitcode)
            self._report(first, lost_record(self._request.options.command, first.path, how))
        else:
            self._suspects.update(task.index for task in dead.tasks)
            self._waiting.extendleft(reversed(dead.tasks))
        self._start([dead.role])

    def _start(self, roles: list[Role]) -> None:
        # Set before the fork, since a child that sets it would first start a full pool of BLAS threads.
        libraries = ThreadpoolController()
        users_limit = min((library["num_threads"] for library in libraries.info()), default=roles[0].threads)
        threads = min(roles[0].threads, users_limit)
        with libraries.limit(limits=threads):
            for role in roles:
                self._members.append(self._new_member(replace(role, threads=threads)))
                self._offer_tasks(self._members[-1])

    def _new_member(self, role: Role) -> _Member:
        ours, theirs = multiprocessing.Pipe()
        process: BaseProcess
        if role.gpu is None and can_fork():
            down, up = shared_room(), shared_room()
            channel = Channel(ours, down, up)
            inherited = [ours, *(member.channel.connection for member in self._members)]
            arguments = (inherited, Channel(theirs, up, down), self._request, role, os.getpid())
            process = multiprocessing.get_context("fork").Process(target=_forked, args=arguments, daemon=True)
        else:
            # CUDA cannot be used in a fork of a process that has touched it.
            channel = Channel(ours, None, None)
            fresh = (Channel(theirs, None, None), self._request, role, os.getpid())
            process = multiprocessing.get_context("spawn").Process(target=work, args=fresh, daemon=True)
        with warnings.catch_warnings():
            # The other threads draw the progress bar and listen for Ctrl-C. A child needs neither's locks.
            warnings.filterwarnings("ignore", "This process.*is multi-threaded", DeprecationWarning)
            process.start()
        theirs.close()
        return _Member(process, channel, role)

    def _dismiss(self) -> None:
        for member in self._members:
            with contextlib.suppress(OSError):
                member.channel.send(None)
        for member in self._members:
            member.process.join(_EXIT_SECONDS)

    def _kill(self) -> None:
        for member in self._members:
            member.process.kill()
        for member in self._members:
            member.process.join()
            member.channel.connection.close()


def _forked(inherited: list[Connection], channel: Channel, request: Request, role: Role, parent: int) -> None:
    # Collecting the parent's objects would copy their pages, and could free its GPU arrays.
    gc.freeze()
    for connection in inherited:
        connection.close()
    work(channel, request, role, parent)


def _on_host(outcome: Outcome) -> Outcome:
    if not isinstance(outcome, Computed):
        return outcome
    return Computed({name: on_host(array) for name, array in outcome.arrays.items()}, outcome.record)


def _cause_of_death(exit_code: int | None) -> str:
    if exit_code is not None and exit_code < 0:
        return signal.strsignal(-exit_code) or f"signal {-exit_code}"
    return f"exit status {exit_code}"
