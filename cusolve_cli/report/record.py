"""The record of one input: plain JSON values, in the order that `--json` prints them."""

import math
from typing import Any

from cusolve_cli.errors import CusolveError
from cusolve_cli.version import VERSION

SCHEMA = 1
PHASES = ("startup", "read", "compute", "check", "write", "total")

Record = dict[str, Any]


def new_record(command: str, path: str | None) -> Record:
    return {
        "schema": SCHEMA,
        "version": VERSION,
        "command": command,
        "status": "ok",
        "input": {"path": path, "dataset": None, "shape": None, "dtype": None, "storage": None},
        "device": None,
        "dtype": None,
        "method": None,
        "reason": None,
        "routines": [],
        "residual": None,
        "checks": [],
        "details": {},
        "seconds": dict.fromkeys(PHASES, 0.0),
        "output": None,
        "warnings": [],
        "error": None,
    }


def record_of_error(error: CusolveError, command: str, path: str | None) -> Record:
    """The record of a job that ended in this error, with whatever the job had learned by then."""
    record = error.report or new_record(command, path)
    record.update(status=error.status, error=str(error))
    return record


def json_value(value: Any) -> Any:
    """NumPy numbers and arrays as strict JSON values: what is not finite becomes None."""
    if hasattr(value, "tolist"):
        # A stack's details hold thousands of numbers, and nearly always only finite ones.
        if value.ndim and (value.dtype.kind != "f" or math.isfinite(abs(value).max(initial=0))):
            return value.tolist()
        value = value.tolist()
    if isinstance(value, dict):
        return {key: json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
