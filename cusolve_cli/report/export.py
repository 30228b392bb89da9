"""The file of `--report`, as JSON lines, one JSON list or CSV, and the checks of such a file's path."""

import contextlib
import csv
import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from cusolve_cli.errors import UnavailableError, UsageError, writing_errors
from cusolve_cli.files import has_matrix_suffix
from cusolve_cli.report.text import json_line, plain

REPORT_SUFFIXES = (".jsonl", ".json", ".csv")
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_CSV_START = b"schema,version,command,"
_JSON_END = b"\n]\n"
_FORMULA_STARTS = ("=", "+", "-", "@")

Add = Callable[[Mapping[str, Any]], None]


def check_report_path(path: str) -> None:
    suffix_of("--report", path, REPORT_SUFFIXES)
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
    """Yields the function that adds a record. The file on disk is valid after each, even if that fails."""
    if path is None:
        yield lambda record: None
        return
    kinds: dict[str, type[_ReportFile]] = {".jsonl": _JsonLines, ".json": _JsonList, ".csv": _Csv}
    with writing_errors(f"--report {path}"):
        make_parent(path)
        report = kinds[suffix_of("--report", path, REPORT_SUFFIXES)](path)

    def add(record: Mapping[str, Any]) -> None:
        with writing_errors(f"--report {path}"):
            report.add(record)

    try:
        yield add
    finally:
        with writing_errors(f"--report {path}"):
            report.file.close()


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


class _ReportFile(ABC):
    """A file that grows by whole records."""

    mode = "w"

    def __init__(self, path: str) -> None:
        self.file = io.FileIO(path, self.mode)
        self.size = 0

    @abstractmethod
    def add(self, record: Mapping[str, Any]) -> None: ...

    def replace_end(self, old: bytes, new: bytes) -> None:
        """Write `new` over the file's last bytes, `old`. Undoing a failed write takes no more room."""
        start = self.size - len(old)
        try:
            if old:
                self.file.seek(start)
            self._write(new)
        except BaseException:
            with contextlib.suppress(OSError):  # A pipe cannot take anything back.
                self.file.truncate(self.size)
                self.file.seek(start)
                self._write(old)
            raise
        self.size = start + len(new)

    def _write(self, content: bytes) -> None:
        while content:
            content = content[os.write(self.file.fileno(), content) :]


class _JsonLines(_ReportFile):
    def add(self, record: Mapping[str, Any]) -> None:
        self.replace_end(b"", f"{json_line(record)}\n".encode())


class _JsonList(_ReportFile):
    """Each record is written over the closing bracket."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.separator = "\n"
        try:
            self.replace_end(b"", b"[" + _JSON_END)
        except OSError:
            self.file.close()
            if os.path.isfile(path):  # An empty file is not JSON.
                os.remove(os.path.realpath(path))
            raise

    def add(self, record: Mapping[str, Any]) -> None:
        self.replace_end(_JSON_END, (self.separator + json_line(record)).encode() + _JSON_END)
        self.separator = ",\n"


class _Csv(_ReportFile):
    """A record may bring new columns. The earlier rows are then written again, with empty cells for them."""

    mode = "w+"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.columns: list[str] = []

    def add(self, record: Mapping[str, Any]) -> None:
        row = {_cell(name): _cell(value) for name, value in _flatten(record).items()}
        added = [name for name in row if name not in self.columns]
        columns = self.columns + added
        line = _csv_line(row.get(name, "") for name in columns)
        if not added:
            self.replace_end(b"", line)
            return
        self.file.seek(0)
        old = self.file.readall() if self.size else b""
        # No cell holds a line break, since `_cell` spells them out.
        rows = old.partition(b"\n")[2].replace(b"\n", b"," * len(added) + b"\n")
        self.replace_end(old, _csv_line(columns) + rows + line)
        self.columns = columns


def _csv_line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()


def _cell(value: Any) -> str:
    if value is None or value == []:
        return ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "; ".join(value)
    if not isinstance(value, str):
        return json_line(value)
    # A spreadsheet would run such a cell as a formula.
    return ("'" if value.lstrip().startswith(_FORMULA_STARTS) else "") + plain(value)


def place_in_file(path: str) -> tuple[str, str] | None:
    """The file and the group of a path such as `bands.h5:/k1`, unless a folder really has such a name."""
    for colon in re.finditer(":([^/]*)", path):
        file = path[: colon.start()]
        is_file = has_matrix_suffix(file) or (not colon[1] and os.path.isfile(file))
        if is_file and not os.path.lexists(path[: colon.end()]):
            return file, path[colon.start() + 1 :]
    return None


def suffix_of(flag: str, path: str, suffixes: Sequence[str]) -> str:
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in suffixes:
        choices = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise UsageError(f"{flag} is {path!r}. Give a file name that ends in {choices}.")
    if place := place_in_file(path):
        raise UsageError(f"{flag} {path} names a place inside {place[0]}. Give it a file of its own.")
    return suffix


def require_writable(flag: str, path: str) -> None:
    """Raise unless the file could be written, with any missing folders. Nothing is created."""
    if os.path.isdir(path):
        raise UnavailableError(f"Cannot write {flag} {path}: it is a folder. Give a file's name.")
    existing = os.path.abspath(path)
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if existing != os.path.abspath(path) and not os.path.isdir(existing):
        raise UnavailableError(f"Cannot write {flag} {path}: {existing} is not a folder. Give another path.")
    if not os.access(existing, os.W_OK):
        raise UnavailableError(f"Cannot write {flag} {path}: {existing} is read-only. Give another path.")


def require_not_input(flag: str, path: str, inputs: Iterable[str]) -> None:
    """Raise if the path is an input. Files are compared, so that no link or other spelling hides one."""
    if not os.path.exists(path):
        return
    for name in inputs:
        if os.path.exists(name) and os.path.samefile(path, name):
            raise UsageError(f"{flag} {path} would overwrite the input {name}. Give another path.")


def make_parent(path: str) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)


def for_shard(path: str, shard: tuple[int, int] | None) -> str:
    """Give each shard its own file: expand `{shard}`, or else put the index before the extension."""
    if "{shard}" in path:
        return path.replace("{shard}", str(shard[0] if shard else 0))
    if shard is None:
        return path
    stem, suffix = os.path.splitext(path)
    return f"{stem}.{shard[0]}{suffix}"
