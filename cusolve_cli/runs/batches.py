"""Run many tasks in one process: load them in batches, and compute those that are alike as stacks."""

import contextlib
import functools
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import Future

from cusolve_cli import files
from cusolve_cli.core import Computed, Inputs, Session, can_gather, compute_together
from cusolve_cli.errors import CusolveError
from cusolve_cli.report.record import Record
from cusolve_cli.report.text import own_fault, print_traceback_if_debugging
from cusolve_cli.results.saved import file_size
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.runner import OpenTask, Runner, Task, bytes_of
from cusolve_cli.sources import Header, Source

Batch = list[OpenTask | Record]
"""Consecutive tasks. One that failed to load, or was resumed, is already its record."""

_BATCH_TASKS = 256
_BATCH_BYTES = 8 << 20
_READ_EARLY_BYTES = 256 << 20
_SAMPLED_FILES = 9


def run_in_order(runner: Runner, tasks: list[Task], early_device: str | None = None) -> Iterator[Record]:
    """Run the tasks while the next batch is read. `early_device` starts while the first one is."""
    batches = load_batches(runner, tasks, _READ_EARLY_BYTES)
    coming = _load_next(batches)
    start_early(runner.session, early_device)
    while batch := coming.result():
        coming = _load_next(batches)
        for record in run_batch(runner, batch):
            yield record
            if runner.request.stops_at(record):
                return


def load_batches(runner: Runner, tasks: Iterable[Task], read_bytes: int) -> Iterator[Batch]:
    """Load the tasks in batches that are worth computing together and take little memory."""
    batch: Batch = []
    held = 0
    for task in tasks:
        loaded = runner.load(task, read_bytes)
        batch.append(loaded)
        if isinstance(loaded, OpenTask):
            held += loaded.nbytes
            ends = held >= _BATCH_BYTES or not can_gather(loaded.inputs, runner.request.options)
        else:
            ends = runner.request.stops_at(loaded)
        if ends or len(batch) == _BATCH_TASKS:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


def run_batch(runner: Runner, batch: Batch) -> Iterator[Record]:
    """Compute a batch, and yield each record as its result lands."""
    batch = [runner.admit(loaded) for loaded in batch]
    computed = iter(compute_all(runner, [loaded.inputs for loaded in batch if isinstance(loaded, OpenTask)]))
    for loaded in batch:
        yield runner.store(loaded, next(computed)) if isinstance(loaded, OpenTask) else loaded


def compute_all(runner: Runner, everything: list[Inputs]) -> list[Computed]:
    """Compute small inputs of one shape and dtype as a stack, and the others one by one."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for position, inputs in enumerate(everything):
        if can_gather(inputs, runner.request.options):
            headers = [source.header for source in (inputs.a, inputs.second) if isinstance(source, Source)]
            alike[tuple((header.shape, header.dtype, header.symmetry) for header in headers)].append(position)
    stacked: dict[int, Computed] = {}
    for positions in alike.values():
        if len(positions) > 1:
            stack = _compute_stack(runner, [everything[position] for position in positions])
            stacked.update(zip(positions, stack, strict=True))
    return [stacked.get(position) or runner.compute(inputs) for position, inputs in enumerate(everything)]


def _compute_stack(runner: Runner, stack: list[Inputs]) -> list[Computed]:
    """Compute the inputs together. One that this leaves unanswered runs alone, so its error can name it."""
    warnings = []
    together: list[Computed | None] = [None] * len(stack)
    try:
        together = compute_together(stack, runner.request.options, runner.session)
    except MemoryError:
        pass  # One at a time takes less.
    except Exception as error:  # A bug in the stacking must show, but need cost no result.
        print_traceback_if_debugging(error)
        warnings.append(
            f"This input and {len(stack) - 1} more failed as a stack, and ran alone: {own_fault(error)}"
        )
    results = [computed or runner.compute(inputs) for computed, inputs in zip(together, stack, strict=True)]
    results[0].record["warnings"] += warnings
    return results


def start_early(session: Session, device: str | None) -> None:
    if device is not None:
        with contextlib.suppress(CusolveError):  # The session raises it again for each input's record.
            session.backend(device)


def typical_header(request: Request, tasks: list[Task], opener: files.Opener) -> Header | None:
    """The header of a readable input of middling size, among a few from all over the list."""

    @functools.cache
    def header_of(task: Task) -> Header | None:
        try:
            header = opener.open_matrix(task.path, task.dataset, request.reading).header
        except (CusolveError, MemoryError):  # A bad file gets its record in its turn.
            return None
        return header if len(header.shape) >= 2 else None

    sampled = tasks[:: max(len(tasks) // _SAMPLED_FILES, 1)]
    sizes = {task: size for task in sampled if (size := file_size(task.path)) is not None}
    with contextlib.closing(opener):  # Workers may be forked next.
        if len({task.path for task in sizes}) < len(sizes):  # A file's size says nothing of its datasets.
            sizes = {task: bytes_of(header) for task in sizes if (header := header_of(task))}
        ranked = sorted(sizes, key=sizes.__getitem__)
        middle = len(ranked) // 2
        return next(filter(None, map(header_of, ranked[middle:] + ranked[:middle][::-1])), None)


def batch_size(typical: Header | None) -> int:
    """How many such inputs fill a batch."""
    return max(_BATCH_BYTES // max(bytes_of(typical), 1), 1) if typical else 1


def _load_next(batches: Iterator[Batch]) -> Future[Batch]:
    """Load a batch in a thread of its own. A thread pool would make Ctrl-C wait for the file being parsed."""
    coming: Future[Batch] = Future()

    def load() -> None:
        try:
            coming.set_result(next(batches, []))
        except BaseException as error:  # The future raises it in the caller's thread.
            coming.set_exception(error)

    threading.Thread(target=load, daemon=True).start()
    return coming
