"""The record of one input: a plain dict of JSON values, with a type for each field. Imports no NumPy."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NotRequired, TypedDict, cast

from cusolve_cli.errors import CusolveError
from cusolve_cli.version import VERSION

if TYPE_CHECKING:
    from cusolve_cli.sources import Header

SCHEMA = 1
PHASES = ("startup", "read", "compute", "check", "write", "total")


class InputEntry(TypedDict):
    """What the input is. All but the path are None until its header has been read."""

    path: str | None
    dataset: str | None
    shape: list[int] | None
    dtype: str | None
    storage: str | None


class CheckEntry(TypedDict):
    """One check, at the matrix where it did worst. A number that is not finite is None."""

    name: str
    value: float | None
    limit: float | None
    passed: bool
    how: str


class Values(NamedTuple):
    """An input's singular values, eigenvalues or solution, for `--table` and `--plot`."""

    position: int
    """Of the input, in the run."""
    array: Any


class InfoRecord(TypedDict):
    """The fields that need no computation. `cusolve info` prints only these."""

    schema: int
    version: str
    command: str
    status: str
    input: InputEntry
    details: dict[str, Any]
    warnings: list[str]
    error: str | None


class Record(InfoRecord):
    """docs/reports.md says what each field means."""

    device: str | None
    dtype: str | None
    method: str | None
    reason: str | None
    routines: list[str]
    residual: float | None
    checks: list[CheckEntry]
    seconds: dict[str, float]
    """One entry for each of `PHASES`."""
    output: str | None
    resumed: NotRequired[bool]
    values: NotRequired[Values]
    """Only on the way from a worker. `Run.records` takes it out, so no view shows it."""


def new_record(command: str, path: str | None, header: "Header | None" = None) -> Record:
    """Build a record, with its fields in the order that `--json` prints. Every record starts here."""
    entry = InputEntry(path=path, dataset=None, shape=None, dtype=None, storage=None)
    if header is not None:
        entry["dataset"], entry["shape"] = header.dataset, list(header.shape)
        entry["dtype"], entry["storage"] = header.dtype.name, "sparse" if header.sparse else "dense"
    return {
        "schema": SCHEMA,
        "version": VERSION,
        "command": command,
        "status": "ok",
        "input": entry,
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


def ended_by(error: CusolveError, record: Record) -> Record:
    """Give the error's status and message to the record that it carries, or else to this one."""
    record = cast(Record, error.report or record)
    record["status"], record["error"] = error.status, str(error)
    return record


def input_shape(record: InfoRecord) -> tuple[int, ...]:
    """The input's shape, which is empty if its header was never read."""
    return tuple(record["input"]["shape"] or ())


class Deferred:
    """A detail with an entry for each member of a long stack. It takes longer to list than to compute."""

    def __init__(self, make: Callable[[], list[Any]]) -> None:
        self._make = make
        self.changes: dict[int, Any] = {}
        """The entries that are to be replaced."""

    def listed(self) -> list[Any]:
        entries = self._make()
        for member, entry in self.changes.items():
            entries[member] = entry
        return entries


def fill_in(details: dict[str, Any]) -> None:
    """Replaces each deferred detail by its list."""
    details.update({name: one.listed() for name, one in details.items() if isinstance(one, Deferred)})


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
