"""Choose how this machine runs many inputs: in this process, with helpers, or with a worker on each GPU."""

import contextlib
import os
from collections.abc import Iterator

from cusolve_cli import files
from cusolve_cli.errors import CusolveError
from cusolve_cli.memory import host_free_bytes, usable_cores
from cusolve_cli.report.record import Record
from cusolve_cli.runs.in_process import run_in_process
from cusolve_cli.runs.loading import bytes_of
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.steps import BATCH_BYTES, SMALL_JOB_BYTES, Runner
from cusolve_cli.runs.tasks import Task
from cusolve_cli.runs.worker import Role, can_fork
from cusolve_cli.sources import Header

_SAMPLED_FILES = 9
# A worker is worth its start for this many files, or for this many bytes of them.
_FILES_A_WORKER = 16
_BYTES_A_WORKER = 1 << 20
_FORKS_A_FRESH_START = 16
_MOST_GPU_HELPERS = 12
# What a job takes on the CPU, as a multiple of its input. Sparse factors fill in, by as much or more.
_DENSE_COPIES = 10
_SPARSE_COPIES = 100


def run_here(runner: Runner, tasks: list[Task], one_at_a_time: bool) -> Iterator[Record]:
    request, session = runner.request, runner.session
    session.expect(len(tasks))
    typical = None if one_at_a_time else typical_header(tasks)
    device = "cpu" if typical is None and request.options.device_kind != "gpu" else None
    if typical is not None:
        with contextlib.suppress(CusolveError):  # Each job will get that error for its record.
            device = session.device_for(typical, request.options)
    roles = [] if one_at_a_time or request.dry_run else _roles(request, len(tasks), typical, device)
    warm = device if _is_sure_to_compute(request, tasks) else None
    if not roles:
        jobs_unused = (request.jobs or 1) > 1 and device not in (None, "cpu") and len(tasks) > 1
        for position, record in enumerate(run_in_process(runner, tasks, warm)):
            if jobs_unused and position == 0 and not request.dry_run:
                record["warnings"].append("--jobs is not used: large or sparse inputs take the GPU in turn.")
            yield record
        return
    if warm == "cpu":  # Once before the fork, and not in each worker.
        session.backend(warm)
    from cusolve_cli.runs.pool import Pool

    pool = Pool(request, session, tasks, first_offer=batch_size(typical))
    yield from pool.run(roles, warm)
    if pool.put_off and not pool.stopped:
        yield from run_in_process(runner, sorted(pool.put_off, key=lambda task: task.index))


def typical_header(tasks: list[Task]) -> Header | None:
    """The header of a readable file of middling size, among a few from all over the list."""
    sizes = {}
    for task in tasks[:: max(len(tasks) // _SAMPLED_FILES, 1)]:
        if os.path.isfile(task.path):
            with contextlib.suppress(OSError):
                sizes[task] = os.path.getsize(task.path)
    ranked = sorted(sizes, key=sizes.__getitem__)
    middle = len(ranked) // 2
    for task in ranked[middle:] + ranked[:middle][::-1]:
        with contextlib.suppress(Exception):  # A bad file gets its record when its turn comes.
            header = files.open_matrix(task.path, task.dataset).header
            if len(header.shape) >= 2:
                return header
    return None


def batch_size(typical: Header | None) -> int:
    """How many such inputs fill a batch."""
    return max(BATCH_BYTES // max(bytes_of(typical), 1), 1) if typical else 1


def _roles(request: Request, count: int, typical: Header | None, device: str | None) -> list[Role]:
    """One for each worker. With none, the tasks run in this process."""
    cores = usable_cores()
    if len(request.devices) > 1:
        gpus = request.devices[:count]
        share = max(count // len(gpus), 1)
        return [Role(max(cores // len(gpus), 1), most_bytes=0, count=share, gpu=gpu) for gpu in gpus]
    if device is None or request.options.method == "refactor":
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
    elif sparse or size > SMALL_JOB_BYTES:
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
