"""`--report FILE`: the records as JSON lines, as one JSON list, or flattened to CSV."""

import contextlib
import csv
import json
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any

from cusolve_cli.errors import UnavailableError
from cusolve_cli.report.destinations import make_parent, require_writable, suffix_of
from cusolve_cli.report.record import Record
from cusolve_cli.report.text import json_line, plain

SUFFIXES = (".jsonl", ".json", ".csv")
_CSV_START = b"schema,version,command,"
_FORMULA_STARTS = ("=", "+", "-", "@")

Add = Callable[[Record], None]


def check_report_path(path: str) -> None:
    suffix_of("--report", path, SUFFIXES)
    require_writable("--report", path)


def is_csv_report(path: str) -> bool:
    """Whether an earlier run wrote this file, which is then no matrix."""
    try:
        with open(path, "rb") as stream:
            return stream.read(len(_CSV_START)) == _CSV_START
    except OSError:
        return False


@contextlib.contextmanager
def reporting(path: str | None) -> Iterator[Add]:
    """Yields the function that adds a record. After each one the file on disk is complete and valid."""
    if path is None:
        yield lambda record: None
        return
    suffix = suffix_of("--report", path, SUFFIXES)
    with contextlib.ExitStack() as stack:
        with _naming(path):
            make_parent(path)
            file = open(path, "w", encoding="utf-8", newline="")  # noqa: SIM115
            stack.callback(_close, file)
            report: _JsonLines | _JsonList | _Csv
            if suffix == ".csv":
                report = _Csv(file, spool=stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8")))
            else:
                report = _JsonList(file) if suffix == ".json" else _JsonLines(file)
            file.flush()

        def add(record: Record) -> None:
            with _naming(path):
                report.add(record)
                file.flush()

        yield add


def _flatten(record: Record, prefix: str = "") -> dict[str, Any]:
    """One level, with dotted names. Each check is keyed by its name, and any other list stays whole."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if key == "checks":
            value = {check["name"]: {k: v for k, v in check.items() if k != "name"} for check in value}
        if isinstance(value, dict):
            flat.update(_flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


class _JsonLines:
    def __init__(self, file: IO[str]) -> None:
        self.file = file

    def add(self, record: Record) -> None:
        self.file.write(json_line(record) + "\n")


class _JsonList:
    """Each record is written over the closing bracket."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self.separator = "\n"
        self._append("[")

    def add(self, record: Record) -> None:
        self.file.seek(self.end)
        self._append(self.separator + json_line(record))
        self.separator = ",\n"

    def _append(self, text: str) -> None:
        self.file.write(text)
        self.end = self.file.tell()
        self.file.write("\n]\n")


class _Csv:
    """A record may bring new columns. The file is then written again from a spool, to keep memory flat."""

    def __init__(self, file: IO[str], spool: IO[str]) -> None:
        self.file = file
        self.spool = spool
        self.columns: list[str] = []

    def add(self, record: Record) -> None:
        row = {_cell(name): _cell(value) for name, value in _flatten(record).items()}
        self.spool.write(json.dumps(row) + "\n")
        new_columns = [name for name in row if name not in self.columns]
        self.columns += new_columns
        writer = csv.DictWriter(self.file, self.columns, lineterminator="\n")
        if not new_columns:
            writer.writerow(row)
            return
        self.file.seek(0)
        self.spool.seek(0)
        writer.writeheader()
        writer.writerows(json.loads(line) for line in self.spool)


def _cell(value: Any) -> str:
    if value is None or value == []:
        return ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "; ".join(value)
    if not isinstance(value, str):
        return json_line(value)
    # A spreadsheet would run such a cell as a formula.
    return ("'" if value.lstrip().startswith(_FORMULA_STARTS) else "") + plain(value)


def _close(file: IO[str]) -> None:
    """Every record was flushed, so closing can only repeat an error that was already raised."""
    with contextlib.suppress(OSError):
        file.close()


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"Cannot write --report {path}: {error.strerror or error}.") from error
