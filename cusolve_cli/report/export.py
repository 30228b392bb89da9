"""The file of `--report`, as JSON lines, one JSON list or CSV."""

import contextlib
import csv
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from cusolve_cli.files.atomic import writing_errors
from cusolve_cli.report.text import json_line, plain

SUFFIXES = {"--report": (".jsonl", ".json", ".csv"), "--plot": (".png", ".svg", ".pdf"), "--table": (".csv",)}
TABLE_HEADING = b"path,dataset,member,index,value,imag\n"
_CSV_START = b"schema,version,command,"
_JSON_END = b"\n]\n"
_EMPTY_JSON = b"[" + _JSON_END
_FORMULA_STARTS = ("=", "+", "-", "@")


def is_csv_report(path: str) -> bool:
    """Whether an earlier run wrote this file as its report or its table, which is then no matrix."""
    try:
        with open(path, "rb") as stream:
            return stream.read(len(TABLE_HEADING)).startswith((_CSV_START, TABLE_HEADING))
    except OSError:  # It is then taken as an input, and its record gives the cause.
        return False


@contextlib.contextmanager
def reporting(path: str) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yield the function that adds a record. The file on disk is valid after each, even if that fails."""
    naming_the_file = writing_errors(f"--report {path}")
    report = naming_the_file(_ReportFile)(path)
    try:
        yield naming_the_file(report.add)
    finally:
        naming_the_file(report.file.close)()


def _flatten(record: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten to dotted names. Each check is keyed by its name, and any other list stays whole."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if key == "checks":
            value = {check["name"]: {k: v for k, v in check.items() if k != "name"} for check in value}
        if isinstance(value, dict):
            flat.update(_flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


class _ReportFile:
    """A file that grows by whole records."""

    def __init__(self, path: str) -> None:
        self._suffix = os.path.splitext(path)[1].lower()
        os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
        self.file = io.FileIO(path, "w+" if self._suffix == ".csv" else "w")
        self._size = 0
        self._columns: list[str] = []
        try:
            self._replace_end(b"", _EMPTY_JSON if self._suffix == ".json" else b"")
        except OSError:
            self.file.close()
            if os.path.isfile(path):  # An empty file is not JSON.
                os.remove(os.path.realpath(path))
            raise

    def add(self, record: Mapping[str, Any]) -> None:
        if self._suffix == ".csv":
            self._add_row({csv_cell(name): csv_cell(value) for name, value in _flatten(record).items()})
        elif self._suffix == ".json":
            comma = "," if self._size > len(_EMPTY_JSON) else ""
            self._replace_end(_JSON_END, f"{comma}\n{json_line(record)}".encode() + _JSON_END)
        else:
            self._replace_end(b"", f"{json_line(record)}\n".encode())

    def _add_row(self, row: dict[str, str]) -> None:
        """Add a row. If it brings new columns, the earlier rows are written again with empty cells."""
        added = [name for name in row if name not in self._columns]
        columns = self._columns + added
        old, new = b"", csv_line(row.get(name, "") for name in columns)
        if added:
            self.file.seek(0)
            old = self.file.readall() if self._size else b""
            # No cell holds a line break, since `csv_cell` spells them out.
            new = csv_line(columns) + old.partition(b"\n")[2].replace(b"\n", b"," * len(added) + b"\n") + new
        self._replace_end(old, new)
        self._columns = columns

    def _replace_end(self, old: bytes, new: bytes) -> None:
        """Write `new` over the file's last bytes, `old`. Undoing a failed write takes no more room."""
        start = self._size - len(old)
        try:
            if old:
                self.file.seek(start)
            self._write(new)
        except BaseException:
            with contextlib.suppress(OSError):  # A pipe cannot take anything back.
                self.file.truncate(self._size)
                self.file.seek(start)
                self._write(old)
            raise
        self._size = start + len(new)

    def _write(self, content: bytes) -> None:
        while content:
            content = content[os.write(self.file.fileno(), content) :]


def csv_line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()


def csv_cell(value: Any) -> str:
    if value is None or value == []:
        return ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "; ".join(value)
    if not isinstance(value, str):
        return json_line(value)
    # A spreadsheet would run such a cell as a formula.
    return ("'" if value.lstrip().startswith(_FORMULA_STARTS) else "") + plain(value)
