"""Turn whatever ends one input's job into its record, so that the run can go on. Imports no NumPy."""

import os

from cusolve_cli.errors import CusolveError, FailedError, UnavailableError
from cusolve_cli.report.record import Record, record_of_error
from cusolve_cli.report.text import print_traceback


def failure_record(error: Exception, command: str, path: str | None) -> Record:
    if is_debugging():
        print_traceback(error)
    if isinstance(error, CusolveError):
        return record_of_error(error, command, path)
    if isinstance(error, MemoryError):
        return record_of_error(UnavailableError(f"{path}: out of memory. {error}".strip()), command, path)
    return record_of_error(FailedError(f"{path}: {own_fault(error)}"), command, path)


def is_debugging() -> bool:
    return os.environ.get("CUSOLVE_DEBUG") == "1"


def own_fault(error: Exception) -> str:
    """The message for an error that nothing was meant to raise."""
    again = "Run it again with CUSOLVE_DEBUG=1 for the traceback, and please report it."
    advice = "Please report it." if is_debugging() else again
    return f"cusolve met a fault of its own ({type(error).__name__}: {error}). {advice}"


def lost_record(command: str, path: str, how: str) -> Record:
    """For an input that took its worker down with it."""
    error = UnavailableError(
        f"{path}: the worker that had it died again and again ({how}). It may need more memory: "
        "try it alone, or with fewer workers."
    )
    return record_of_error(error, command, path)
