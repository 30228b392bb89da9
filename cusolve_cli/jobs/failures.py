"""Turn whatever ends one input's job into that input's record, so that the run can go on."""

import os
import traceback

from cusolve_cli.errors import CusolveError, FailedError, UnavailableError
from cusolve_cli.report.record import Record, record_of_error


def failure_record(error: Exception, command: str, path: str | None) -> Record:
    debugging = os.environ.get("CUSOLVE_DEBUG") == "1"
    if debugging:
        traceback.print_exception(error)
    if isinstance(error, CusolveError):
        return record_of_error(error, command, path)
    if isinstance(error, MemoryError):
        return record_of_error(UnavailableError(f"{path}: out of memory. {error}".strip()), command, path)
    advice = "Please report it." if debugging else "Run it with CUSOLVE_DEBUG=1 and please report it."
    fault = FailedError(f"{path}: cusolve met a fault of its own ({type(error).__name__}: {error}). {advice}")
    return record_of_error(fault, command, path)


def lost_record(command: str, path: str, how: str) -> Record:
    """For an input that took its worker down with it."""
    error = UnavailableError(
        f"{path}: the worker that had it died again and again ({how}). It may need more memory: "
        "try it alone, or with fewer workers."
    )
    return record_of_error(error, command, path)
