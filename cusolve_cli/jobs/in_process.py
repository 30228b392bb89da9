"""Run tasks in order in this process, with the next ones being read in the meantime."""

import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import closing

from cusolve_cli.jobs.steps import Loaded, Runner
from cusolve_cli.jobs.tasks import Task
from cusolve_cli.report.record import Record

_READ_EARLY_BYTES = 256 << 20


def run_in_process(runner: Runner, tasks: list[Task]) -> Iterator[Record]:
    with closing(_read_ahead(runner.load_batches(tasks, _READ_EARLY_BYTES))) as batches:
        for batch in batches:
            for record in runner.run_batch(batch):
                yield record
                if runner.request.fail_fast and record["status"] != "ok":
                    return


def _read_ahead(batches: Iterator[list[Loaded]]) -> Generator[list[Loaded], None, None]:
    """One batch ahead. An executor would make Ctrl-C wait for the file that is being parsed."""
    ready: queue.SimpleQueue[list[Loaded] | BaseException | None] = queue.SimpleQueue()
    wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def read() -> None:
        try:
            while wanted.get():
                ready.put(next(batches, None))
        except BaseException as error:
            ready.put(error)

    threading.Thread(target=read, daemon=True).start()
    wanted.put(True)
    try:
        while (batch := ready.get()) is not None:
            if isinstance(batch, BaseException):
                raise batch
            wanted.put(True)
            yield batch
    finally:
        wanted.put(False)
