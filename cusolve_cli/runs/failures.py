"""Turn whatever ends one input's job into its record, so that the run can go on. Imports no NumPy."""

from typing import TYPE_CHECKING

from cusolve_cli.errors import CusolveError, FailedError, UnavailableError
from cusolve_cli.report.record import Record, ended_by, new_record
from cusolve_cli.report.text import own_fault, print_traceback_if_debugging

if TYPE_CHECKING:
    from cusolve_cli.sources import Header


def failure_record(
    error: Exception, command: str, path: str | None, header: "Header | None" = None
) -> Record:
    print_traceback_if_debugging(error)
    if isinstance(error, MemoryError):
        error = UnavailableError(f"{path}: out of memory. {error}".strip())
    if not isinstance(error, CusolveError):
        error = FailedError(f"{path}: {own_fault(error)}")
    return ended_by(error, new_record(command, path, header))


def lost_record(command: str, path: str, how: str) -> Record:
    """For an input that took its worker down with it."""
    error = UnavailableError(
        f"{path}: the worker that had it died again and again ({how}). It may need more memory: "
        "try it alone, or with fewer workers."
    )
    return ended_by(error, new_record(command, path))
