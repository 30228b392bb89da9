"""From opened inputs to a checked result in memory. Commands, Python functions and bench come here."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import plan
from cusolve_cli.core.job import Computed, Inputs, Job, Session, start_record
from cusolve_cli.core.stacking import can_gather, compute_together
from cusolve_cli.core.stream_plan import plan_stream
from cusolve_cli.core.summary import summarize
from cusolve_cli.core.sweeping import run_sweep
from cusolve_cli.core.trials import Try, run_stack
from cusolve_cli.errors import CusolveError, UnavailableError
from cusolve_cli.names import spec_of
from cusolve_cli.report.record import Record, ended_by, fill_in

__all__ = ["Computed", "Inputs", "Session", "can_gather", "compute", "compute_together", "preview"]

_UNKNOWN_FILL = (
    "The memory of sparse factors cannot be known from a header. The figure is for a 2-D mesh, and a 3-D one "
    "can need 10 to 100 times as much."
)


def compute(
    inputs: Inputs,
    options: Options,
    session: Session,
    on_phase: Callable[[str], None] | None = None,
    try_: Try | None = None,
    defer: bool = False,
) -> Computed:
    """The status is ok or inaccurate. Anything worse raises, with the record so far as its `report`.

    With `defer`, the caller has to `fill_in` the details.
    """
    record = start_record(inputs, options)
    with _reported_in(record):
        job = Job(inputs, options, session, record, on_phase)
        try:
            if streamed := plan_stream(job):
                from cusolve_cli.core.streaming import run_streamed

                arrays = run_streamed(job, streamed)
            else:
                arrays = summarize(job, (None if try_ else run_sweep(job)) or run_stack(job, try_))
        finally:
            session.end_job()
    if not defer:
        fill_in(record["details"])
    if record["error"]:
        record["error"] = _naming_the_file(record, record["error"])
    return Computed(arrays, record)


def preview(inputs: Inputs, options: Options, session: Session) -> Record:
    """The plan and its memory, from the headers alone."""
    record = start_record(inputs, options)
    with _reported_in(record):
        job = Job(inputs, options, session, record)
        streamed = plan_stream(job)
        attempts = [streamed.attempt] if streamed else plan.attempts(job.facts, job.options_of_a, session)
        attempts = [attempt for attempt in attempts if not attempt.standby]
    attempts[0].describe(record)
    record["details"]["plan"] = [
        {
            "method": attempt.method.name,
            "device": attempt.device,
            "reason": attempt.reason,
            "bytes_needed": attempt.member_bytes * plan.members_at_once(attempt, job.facts, session),
            "bytes_free": min(session.free_bytes(attempt.device), options.memory or math.inf),
        }
        for attempt in attempts
    ]
    depends_on_structure = any(method.needs for method in options.command.methods)
    if options.method == "auto" and depends_on_structure and job.facts.is_square and not job.saved:
        note = "The method may change once the matrix is read and its symmetry is measured."
        record["details"]["notes"] = [note]
        record["reason"] = record["details"]["plan"][0]["reason"] = f"a guess: {record['reason']}"
    if any(attempt.method.holds == "sparse factors" for attempt in attempts):
        record["details"].setdefault("notes", []).append(_UNKNOWN_FILL)
    return record


@contextmanager
def _reported_in(record: Record) -> Iterator[None]:
    try:
        try:
            yield
        except MemoryError as error:
            raise UnavailableError(f"The host ran out of memory: {error}.") from error
    except CusolveError as error:
        error.args = (_naming_the_file(record, str(error)),)
        error.report = dict(ended_by(error, record))
        raise


def _naming_the_file(record: Record, message: str) -> str:
    path = record["input"]["path"]
    if path is None or message.startswith(path):
        return message
    return f"{spec_of(path, record['input']['dataset'])}: {message}"
