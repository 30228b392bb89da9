"""Take tasks through their three steps in this process: load, compute, store."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from cusolve_cli.errors import UsageError
from cusolve_cli.jobs.compute import Computed, Session, can_gather, preview
from cusolve_cli.report.export import require_writable
from cusolve_cli.report.record import PHASES, Record
from cusolve_cli.results.saved import read_saved, report_text
from cusolve_cli.results.writer import ResultWriter
from cusolve_cli.runs.failures import failure_record
from cusolve_cli.runs.gathering import Outcome, compute_all, compute_alone
from cusolve_cli.runs.loading import Job, Loader
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.tasks import Task

Loaded = Job | Record
"""A job, or the record of a task that needs no computing: it failed, or was resumed."""

_BATCH_TASKS = 256
BATCH_BYTES = 8 << 20
SMALL_JOB_BYTES = 16 << 20

_LONE_FACTOR = (
    "A file of one array has no report, so solve takes it as a plain triangular matrix. "
    "To solve with the factorization later, save it as a folder or as .h5, .npz or .mat."
)


class Runner:
    """Loading may run in another thread than the other steps, which share one."""

    def __init__(self, request: Request, session: Session) -> None:
        self.request = request
        self.session = session
        self._loader = Loader(request)
        self._writer = ResultWriter()

    def close(self) -> None:
        self._writer.close()

    def run_alone(self, task: Task, on_phase: Callable[[str], None] | None) -> Record:
        """One task by itself, which leaves the reading to the core: that may stream it to a GPU."""
        started = time.perf_counter()
        announce = on_phase or (lambda phase: None)
        announce("read")
        job = self.admit(self._load(task, read_bytes=None))
        if not isinstance(job, Job):
            return job
        outcome = compute_alone(job.inputs, self.request.options, self.session, on_phase)
        announce("write")
        return self.store(job, outcome, started)

    def load_batches(self, tasks: Iterable[Task], read_bytes: int) -> Iterator[list[Loaded]]:
        """Consecutive tasks, in runs that are worth computing together and take little memory."""
        batch: list[Loaded] = []
        held = 0
        for task in tasks:
            loaded = self._load(task, read_bytes)
            batch.append(loaded)
            if isinstance(loaded, Job):
                held += loaded.nbytes
                ends = held >= BATCH_BYTES or not can_gather(loaded.inputs, self.request.options)
            else:
                ends = self.request.fail_fast and loaded["status"] != "ok"
            if ends or len(batch) == _BATCH_TASKS:
                yield batch
                batch, held = [], 0
        if batch:
            yield batch

    def run_batch(
        self, batch: list[Loaded], compute: Callable[[list[Job]], list[Outcome]] | None = None
    ) -> Iterator[Record]:
        """Each record as its result lands. With `--fail-fast` nothing follows one that is not ok."""
        batch = [self.admit(loaded) for loaded in batch]
        jobs = [loaded for loaded in batch if isinstance(loaded, Job)]
        outcomes = iter((compute or self.compute)(jobs))
        for loaded in batch:
            record = self.store(loaded, next(outcomes)) if isinstance(loaded, Job) else loaded
            yield record
            if self.request.fail_fast and record["status"] != "ok":
                return

    def compute(self, jobs: list[Job]) -> list[Outcome]:
        return compute_all([job.inputs for job in jobs], self.request.options, self.session)

    def admit(self, loaded: Loaded) -> Loaded:
        """The last gate before the work: the result must have somewhere to go, and a dry run ends here."""
        if not isinstance(loaded, Job):
            return loaded
        destination = loaded.task.destination
        try:
            if self.request.dry_run:
                return self._preview(loaded)
            if destination.form != "text":
                self._writer.require_writable(destination.path)
        except Exception as error:
            return self._failure(error, loaded.task, loaded)
        return loaded

    def store(self, job: Job, outcome: Outcome, started: float | None = None) -> Record:
        """The total is the time since `started`, or else the sum of the phases."""
        record = outcome.record if isinstance(outcome, Computed) else outcome
        record["warnings"] = [*job.warnings, *record["warnings"]]
        seconds = record["seconds"] = dict(record["seconds"])
        seconds["read"] += job.read_seconds
        destination = job.task.destination
        writing = time.perf_counter()

        def stop_clock() -> None:
            now = time.perf_counter()
            seconds["write"] = now - writing if isinstance(outcome, Computed) else 0.0
            seconds["total"] = sum(seconds[phase] for phase in PHASES if phase != "total")
            if started is not None:
                seconds["total"] = max(seconds["total"], now - started)

        def report(arrays: dict[str, Any]) -> str:
            stop_clock()
            return report_text(record, job.provenance, destination.format, arrays)

        if not isinstance(outcome, Computed):
            stop_clock()
            return _with_earlier_result(record, job.task)
        record["output"] = destination.path
        if record["command"] == "factor" and not destination.has_report:
            record["details"]["notes"] = [*record["details"].get("notes", []), _LONE_FACTOR]
        try:
            self._writer.write(
                destination, outcome.arrays, report, lambda: self._loader.require_replaceable(job)
            )
        except BrokenPipeError:
            raise
        except Exception as error:
            failure = self._failure(error, job.task, job)
            record.update({"status": failure["status"], "error": failure["error"], "output": None})
        if record["output"] is None or not destination.has_report:
            stop_clock()
        return record

    def _load(self, task: Task, read_bytes: int | None) -> Loaded:
        job = None
        try:
            provenance = self._loader.provenance_of(task)
            if self.request.resume and (record := self._loader.resumed(task, provenance)):
                return record
            job = self._loader.open(task, provenance)
            if read_bytes is not None and not self.request.dry_run:
                self._loader.read_early(job, read_bytes)
        except Exception as error:
            return self._failure(error, task, job)
        return job

    def _preview(self, job: Job) -> Record:
        destination = job.task.destination
        if destination.form != "text" and not os.path.lexists(destination.path):
            require_writable("the result", destination.path)
        record = preview(job.inputs, self.request.options, self.session)
        record["warnings"] = [*job.warnings, *record["warnings"]]
        record["details"]["would_write"] = destination.path
        return record

    def _failure(self, error: Exception, task: Task, job: Job | None) -> Record:
        record = failure_record(error, self.request.options.command, task.path, job.header if job else None)
        return _with_earlier_result(record, task)


def _with_earlier_result(record: Record, task: Task) -> Record:
    """So that nobody takes a stale result for this run's."""
    destination = task.destination
    refused = record["status"] == UsageError.status or str(record["error"]).startswith("Cannot replace")
    if destination.form == "text" or refused:
        return record
    stays = os.path.isfile(destination.path) if destination.form == "array" else read_saved(destination.path)
    if stays:
        record["error"] = f"{record['error']} The earlier result, {destination.path}, is unchanged."
    return record
