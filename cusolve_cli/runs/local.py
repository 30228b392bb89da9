"""Run many tasks on this machine: in this process, with helper processes, or with a worker on each GPU."""

import contextlib
import math
import multiprocessing
import os
import resource
import signal
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import replace
from typing import Any

from threadpoolctl import ThreadpoolController

from cusolve_cli.core import Computed, Inputs
from cusolve_cli.errors import CusolveError, UnavailableError
from cusolve_cli.memory import host_free_bytes, usable_cores
from cusolve_cli.report.record import Record
from cusolve_cli.runs import worker
from cusolve_cli.runs.batches import batch_size, compute_all, run_in_order, start_early, typical_header
from cusolve_cli.runs.dispatch import Dispatcher, Reply
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.runner import Runner, Task, bytes_of
from cusolve_cli.runs.worker import SMALL_INPUT_BYTES, Mailbox, Role, Worker, can_fork
from cusolve_cli.sources import Header, on_host

# A worker is worth its start for this many files, or for this many bytes of them.
_FILES_A_WORKER = 16
_BYTES_A_WORKER = 1 << 20
_FORKS_A_FRESH_START = 16
_MOST_GPU_HELPERS = 12
# What a job takes on the CPU, as a multiple of its input. Sparse factors fill in, by as much or more.
_DENSE_COPIES = 10
_SPARSE_COPIES = 100
_MOST_IN_A_CALL = 128
_MOST_IN_ONE_STACK = 512
_DESCRIPTORS_A_WORKER = 8


def run_locally(runner: Runner, tasks: list[Task], one_at_a_time: bool) -> Iterator[Record]:
    request, session = runner.request, runner.session
    session.expect(len(tasks))
    typical = None if one_at_a_time else typical_header(request, tasks)
    device = "cpu" if typical is None and request.options.device_kind != "gpu" else None
    if typical is not None:
        with contextlib.suppress(CusolveError):  # Each input will get that error for its record.
            device = session.device_for(typical, request.options)
    roles = [] if one_at_a_time or request.dry_run else _roles(request, len(tasks), typical, device)
    early_device = device if _is_sure_to_compute(request, tasks) else None
    if not roles:
        jobs_unused = (request.jobs or 1) > 1 and device not in (None, "cpu") and len(tasks) > 1
        for position, record in enumerate(run_in_order(runner, tasks, early_device)):
            if jobs_unused and position == 0 and not request.dry_run:
                record["warnings"].append("--jobs is not used: large or sparse inputs take the GPU in turn.")
            yield record
        return
    if early_device == "cpu":  # Once before the fork, and not in each worker.
        start_early(session, early_device)
    # Two calls each at least, so that one worker's writing overlaps another's computing.
    call_size = min(_MOST_IN_A_CALL, batch_size(typical), math.ceil(len(tasks) / (2 * len(roles))))
    with contextlib.closing(_LocalDispatcher(runner, tasks, call_size, roles)) as dispatcher:
        dispatcher.hand_out()  # So that the workers read their first files while a GPU starts.
        start_early(session, early_device)
        yield from (record for _, record in dispatcher.records())
    if dispatcher.put_off and not dispatcher.stopped:
        yield from run_in_order(runner, [task for task in tasks if task.index in dispatcher.put_off])


class _Lane:
    """One worker process, in an executor of its own: in a shared one, its death would fail every call."""

    def __init__(self, request: Request, role: Role) -> None:
        self.role = role
        self.mailbox = Mailbox(shared=role.forks)
        self.process: multiprocessing.process.BaseProcess | None = None
        context = multiprocessing.get_context("fork" if role.forks else "spawn")
        try:
            self.executor = ProcessPoolExecutor(1, context, worker.start, (request, role, self.mailbox))
        except (OSError, NotImplementedError) as error:
            raise UnavailableError(f"Worker processes cannot be started ({error}). Give --jobs 1.") from error

    def call(self, step: Callable[[Worker, Any], Reply], message: Any) -> Future[Any]:
        try:
            with contextlib.nullcontext() if self.process else self._starting():
                return self.executor.submit(worker.call, step, self.mailbox.put(message))
        except BrokenProcessPool as error:  # It died while it was idle.
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed

    @contextlib.contextmanager
    def _starting(self) -> Iterator[None]:
        """Surround the first call, with which the executor starts its process."""
        others = set(multiprocessing.active_children())
        # The child inherits this mask, so Ctrl-C cannot interrupt it before it ignores that.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            with warnings.catch_warnings():
                # The other threads draw the progress bar and serve executors. A child needs none of them.
                warnings.filterwarnings("ignore", "This process.*is multi-threaded", DeprecationWarning)
                yield
        finally:
            # An executor has no public way to name its process, or to kill it.
            self.process = next(iter(set(multiprocessing.active_children()) - others), None)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def cause_of_death(self) -> str:
        self.executor.shutdown()
        code = self.process.exitcode if self.process else None
        if code is not None and code < 0:
            return signal.strsignal(-code) or f"signal {-code}"
        return f"exit status {code}"


class _LocalDispatcher(Dispatcher):
    """Gives each worker process one call at a time, and computes on the GPU for the helpers."""

    def __init__(self, runner: Runner, tasks: list[Task], call_size: int, roles: list[Role]) -> None:
        super().__init__(runner.request, tasks, call_size)
        self._runner = runner
        libraries = ThreadpoolController()
        # The user's environment may allow fewer threads than a role.
        threads = min([roles[0].threads, *(library["num_threads"] for library in libraries.info())])
        _allow_more_open_files(_DESCRIPTORS_A_WORKER * len(roles))
        self._lanes = [_Lane(runner.request, replace(role, threads=threads)) for role in roles]
        # Set once, for all forks to inherit: after a fork, setting it starts a whole pool of BLAS threads.
        self._thread_limit = libraries.limit(limits=threads)
        self._idle = deque(self._lanes)
        self._busy: dict[Future[Any], _Lane] = {}
        self._asking: deque[tuple[_Lane, list[Task], dict[int, Inputs]]] = deque()
        self.put_off: set[int] = set()

    def has_room(self) -> bool:
        return bool(self._idle)

    def submit(self, tasks: list[Task]) -> Future[Any]:
        lane = self._idle.popleft()
        call = lane.call(Worker.take, tasks)
        self._busy[call] = lane
        return call

    def collect(self, call: Future[Any], tasks: list[Task]) -> None:
        lane = self._busy.pop(call)
        try:
            reply: Reply = lane.mailbox.get(call.result())
        except BrokenProcessPool:
            self.retry(tasks, lane.cause_of_death())
            self._lanes[self._lanes.index(lane)] = successor = _Lane(self.request, lane.role)
            self._idle.append(successor)
            return
        self.accept(tasks, reply)
        self.put_off |= reply.put_off
        if reply.for_gpu:
            self._asking.append(
                (lane, [task for task in tasks if task.index in reply.for_gpu], reply.for_gpu)
            )
        else:
            self._idle.append(lane)

    def serve(self) -> bool:
        """Compute the inputs that have come by now as one stack, and send the helpers their results."""
        served: dict[_Lane, list[Task]] = {}
        everything: list[Inputs] = []
        while self._asking and len(everything) < _MOST_IN_ONE_STACK:
            lane, tasks, inputs = self._asking.popleft()
            served[lane] = tasks
            everything += inputs.values()
            if len(inputs) == 1:  # It is not small, and its result should not wait for others.
                break
        results = map(_on_host, compute_all(self._runner, everything))
        for lane, tasks in served.items():
            call = lane.call(Worker.store, [next(results) for _ in tasks])
            self._busy[call], self.calls[call] = lane, tasks
        return bool(self._asking)

    def close(self) -> None:
        """Kill the workers. An idle one holds nothing, and results are written to survive a kill."""
        for lane in self._lanes:
            if lane.process is not None:
                lane.process.kill()
        for lane in self._lanes:
            lane.executor.shutdown()
        self._thread_limit.restore_original_limits()


def _roles(request: Request, count: int, typical: Header | None, device: str | None) -> list[Role]:
    """Share the machine among workers. With no roles, the tasks run in this process."""
    cores = usable_cores()
    if len(request.devices) > 1:
        gpus = request.devices[:count]
        share = max(count // len(gpus), 1)
        return [Role(max(cores // len(gpus), 1), most_bytes=0, count=share, gpu=gpu) for gpu in gpus]
    if device is None or request.options.is_in_order:
        return []
    size = bytes_of(typical) if typical else 0
    sparse = typical is not None and typical.sparse
    worthwhile = max(count // _FILES_A_WORKER, count * size // _BYTES_A_WORKER)
    if not can_fork():
        worthwhile //= _FORKS_A_FRESH_START
    copies = _SPARSE_COPIES if sparse else _DENSE_COPIES
    free = host_free_bytes()
    if device == "cpu":
        workers = request.jobs or min(cores, worthwhile, free // max(copies * size, 1))
    elif sparse or size > SMALL_INPUT_BYTES:
        # A sequence of sparse matrices keeps its state in one session, and large files stream to the GPU.
        return []
    else:
        workers = request.jobs or min(cores, worthwhile, _MOST_GPU_HELPERS)
    workers = min(workers, count)
    if workers < 2:
        return []
    most_bytes = max(free // (copies * workers), size)
    return [Role(max(cores // workers, 1), most_bytes, count)] * workers


def _is_sure_to_compute(request: Request, tasks: list[Task]) -> bool:
    """Whether this process or its forks will need a device, so that it can be started early."""
    may_be_done = request.resume and os.path.exists(tasks[-1].destination.path)
    return not (may_be_done or request.dry_run or len(request.devices) > 1)


def _allow_more_open_files(count: int) -> None:
    """The usual soft limit of 1,024 would not do for a worker on each of 128 cores."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # The hard limit is lower.
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft + count, hard))


def _on_host(result: Computed) -> Computed:
    return Computed({name: on_host(array) for name, array in result.arrays.items()}, result.record)
