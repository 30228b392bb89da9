"""Run tasks in order in this process, with the next ones being read in the meantime."""

import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cusolve_cli.report.record import Record
from cusolve_cli.runs.gathering import warm_up
from cusolve_cli.runs.steps import Loaded, Runner
from cusolve_cli.runs.tasks import Task

_READ_EARLY_BYTES = 256 << 20


def run_in_process(runner: Runner, tasks: list[Task], warm: str | None = None) -> Iterator[Record]:
    """`warm` is a device to start while the first files are read."""
    with _reading_ahead(runner.load_batches(tasks, _READ_EARLY_BYTES)) as batches:
        warm_up(runner.session, warm)
        for batch in batches:
            for record in runner.run_batch(batch):
                yield record
                if runner.request.fail_fast and record["status"] != "ok":
                    return


@contextmanager
def _reading_ahead(batches: Iterator[list[Loaded]]) -> Iterator[Iterator[list[Loaded]]]:
    """One batch ahead. An executor would make Ctrl-C wait for the file that is being parsed."""
    ready: queue.SimpleQueue[list[Loaded] | BaseException | None] = queue.SimpleQueue()
    wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def read() -> None:
        try:
            while wanted.get():
                ready.put(next(batches, None))
        except BaseException as error:
            ready.put(error)

    def take() -> Iterator[list[Loaded]]:
        while (batch := ready.get()) is not None:
            if isinstance(batch, BaseException):
                raise batch
            wanted.put(True)
            yield batch

    threading.Thread(target=read, daemon=True).start()
    wanted.put(True)
    try:
        yield take()
    finally:
        wanted.put(False)
