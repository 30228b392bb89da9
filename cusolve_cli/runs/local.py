"""Run many tasks on this machine: in this process, with helper processes, or with a worker on each GPU.

A helper reads, computes on the CPU and writes. It never starts a GPU: it sends small inputs to the main
process, which owns the one context. A worker with a GPU of its own does everything itself.
"""

import contextlib
import ctypes
import gc
import math
import mmap
import multiprocessing
import os
import pickle
import resource
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Literal

from threadpoolctl import ThreadpoolController, threadpool_limits

from cusolve_cli.core import Computed, Inputs, Session
from cusolve_cli.errors import CusolveError, UnavailableError
from cusolve_cli.files import Opener
from cusolve_cli.memory import host_free_bytes, keep_freed_memory, usable_cores
from cusolve_cli.report.record import Record
from cusolve_cli.runs import batches
from cusolve_cli.runs.dispatch import Dispatcher, Reply
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.runner import OpenTask, Runner, Task, bytes_of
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
_SMALL_INPUT_BYTES = 16 << 20
# After this long a worker reports, and gives back the tasks that it has not begun.
_CALL_SECONDS = 0.05
_MAILBOX_BYTES = 64 << 20  # Pages that are never touched cost nothing.
_CAN_FORK = sys.platform == "linux"  # On macOS a fork that uses the system's libraries can crash.
_PR_SET_PDEATHSIG = 1
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

_worker: "Worker"
"""This process's worker. An executor can call only a module's functions."""


def run_locally(runner: Runner, tasks: list[Task], one_at_a_time: bool) -> Iterator[Record]:
    request, session = runner.request, runner.session
    session.expect(len(tasks))
    typical = None if one_at_a_time else batches.typical_header(request, tasks, runner.opener)
    device = "cpu" if typical is None and request.options.device_kind != "gpu" else None
    if typical is not None:
        with contextlib.suppress(CusolveError):  # Each input will get that error for its record.
            device = session.device_for(typical, request.options)
    roles = [] if one_at_a_time or request.dry_run else _roles(request, len(tasks), typical, device)
    # A device is started early only if this process or its forks are sure to need it.
    may_be_done = request.resume and os.path.exists(tasks[-1].destination.path)
    early_device = None if may_be_done or request.dry_run or len(request.devices) > 1 else device
    if not roles:
        jobs_unused = (request.jobs or 1) > 1 and device not in (None, "cpu") and len(tasks) > 1
        for position, record in enumerate(batches.run_in_order(runner, tasks, early_device)):
            if jobs_unused and position == 0 and not request.dry_run:
                record["warnings"].append("--jobs is not used: large or sparse inputs take the GPU in turn.")
            yield record
        return
    if early_device == "cpu":  # Once before the fork, and not in each worker.
        batches.start_early(session, early_device)
    # Two calls each at least, so that one worker's writing overlaps another's computing.
    call_size = min(_MOST_IN_A_CALL, batches.batch_size(typical), math.ceil(len(tasks) / (2 * len(roles))))
    with contextlib.closing(_LocalDispatcher(runner, tasks, call_size, roles)) as dispatcher:
        dispatcher.hand_out()  # So that the workers read their first files while a GPU starts.
        batches.start_early(session, early_device)
        yield from dispatcher.records()
    if dispatcher.put_off and not dispatcher.stopped:
        yield from batches.run_in_order(runner, [task for task in tasks if task.index in dispatcher.put_off])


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
        return self.gpu is None and _CAN_FORK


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
    if not _CAN_FORK:
        worthwhile //= _FORKS_A_FRESH_START
    copies = _SPARSE_COPIES if sparse else _DENSE_COPIES
    free = host_free_bytes()
    if device == "cpu":
        workers = request.jobs or min(cores, worthwhile, free // max(copies * size, 1))
    elif sparse or size > _SMALL_INPUT_BYTES:
        # A sequence of sparse matrices keeps its state in one session, and large files stream to the GPU.
        return []
    else:
        workers = request.jobs or min(cores, worthwhile, _MOST_GPU_HELPERS)
    workers = min(workers, count)
    if workers < 2:
        return []
    most_bytes = max(free // (copies * workers), size)
    return [Role(max(cores // workers, 1), most_bytes, count)] * workers


class _LocalDispatcher(Dispatcher):
    """Gives each worker process one call at a time, and computes on the GPU for the helpers."""

    def __init__(self, runner: Runner, tasks: list[Task], call_size: int, roles: list[Role]) -> None:
        super().__init__(runner.request, tasks, call_size)
        self._runner = runner
        libraries = ThreadpoolController()
        # The user's environment may allow fewer threads than a role.
        threads = min([roles[0].threads, *(library["num_threads"] for library in libraries.info())])
        # The usual soft limit of 1,024 open files would not do for a worker on each of 128 cores.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError):  # The hard limit is lower.
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft + _DESCRIPTORS_A_WORKER * len(roles), hard))
        self._lanes = [_Lane(runner, replace(role, threads=threads)) for role in roles]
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
            self._lanes[self._lanes.index(lane)] = successor = _Lane(self._runner, lane.role)
            self._idle.append(successor)
            return
        self.accept(tasks, reply)
        self.put_off |= reply.put_off
        if reply.for_gpu:
            awaiting = [task for task in tasks if task.index in reply.for_gpu]
            self._asking.append((lane, awaiting, reply.for_gpu))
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
        results = (
            Computed({name: on_host(array) for name, array in result.arrays.items()}, result.record)
            for result in batches.compute_all(self._runner, everything)
        )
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


class _Lane:
    """One worker process, in an executor of its own: in a shared one, its death would fail every call."""

    def __init__(self, runner: Runner, role: Role) -> None:
        self.role = role
        self.mailbox = Mailbox(shared=role.forks)
        self.process: multiprocessing.process.BaseProcess | None = None
        context = multiprocessing.get_context("fork" if role.forks else "spawn")
        try:
            self.executor = ProcessPoolExecutor(
                1, context, _start, (runner.request, runner.opener, role, self.mailbox)
            )
        except (OSError, NotImplementedError) as error:
            advice = "Name one GPU, and give --jobs 1" if role.gpu else "Give --jobs 1"
            raise UnavailableError(f"Worker processes cannot be started ({error}). {advice}.") from error

    def call(self, step: Callable[["Worker", Any], Reply], message: Any) -> Future[Any]:
        try:
            with contextlib.nullcontext() if self.process else self._starting():
                return self.executor.submit(_call, step, self.mailbox.put(message))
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


def _start(request: Request, opener: Opener, role: Role, mailbox: Mailbox) -> None:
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
    _worker = Worker(request, opener, role, mailbox)


def _call(step: Callable[["Worker", Any], Reply], sent: bytes | None) -> bytes | None:
    """Run one of `Worker`'s steps on a message from the main process."""
    with contextlib.closing(_worker.runner):
        return _worker.mailbox.put(step(_worker, _worker.mailbox.get(sent)))


class Worker:
    """Runs calls of a few tasks each. `take` is followed by `store` if any await the main process's GPU."""

    def __init__(self, request: Request, opener: Opener, role: Role, mailbox: Mailbox) -> None:
        if role.gpu is not None:
            request = replace(request, options=request.options.but(device=role.gpu))
        self.runner = Runner(request, Session() if role.gpu else _HelperSession(), opener)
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
        for batch in batches.load_batches(self.runner, tasks, _SMALL_INPUT_BYTES):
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
            stopped = self._collect(reply, here, batches.run_batch(self.runner, list(here.values())))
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
    return isinstance(loaded, OpenTask) and loaded.nbytes > _SMALL_INPUT_BYTES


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
