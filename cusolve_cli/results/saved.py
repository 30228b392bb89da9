"""Write and read a result on disk: its arrays, its record, and the fingerprints of its inputs."""

import contextlib
import errno
import functools
import io
import json
import os
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli import files
from cusolve_cli.commands.declaration import BY_PRODUCT
from cusolve_cli.errors import CusolveError, UnavailableError
from cusolve_cli.files import atomic, npy
from cusolve_cli.report.record import Record
from cusolve_cli.results.fingerprints import Fingerprint, same_content
from cusolve_cli.results.journal import JournalWriter
from cusolve_cli.sources import Source, is_sparse
from cusolve_cli.version import VERSION

FORMAT_VERSION = 1
REPORT_NAME = "report.json"
REPORT_START = b'{\n  "schema"'
_SECTION_TYPES = {"format": str, "options": dict, "input": dict, "arrays": dict}
_ALWAYS_SHORT_NAME_BYTES = 128
_ONE_CALL_BYTES = 1 << 20
_TRIES = 8
_TAKEN = (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR)
_encode = json.JSONEncoder(allow_nan=False).encode

Report = Callable[[dict[str, Any]], str]
"""Given a description of the arrays once they are written, it returns the report's text."""


class Provenance(NamedTuple):
    """What a result is made from, as its `saved` section has it."""

    format: str
    options: dict[str, Any]
    input: Fingerprint
    second: Fingerprint | str | None
    """B, the mass or C; `ones`; or None where no second file was named."""


class SavedResult(NamedTuple):
    """A result on disk: its record, and the `saved` section that follows the record in its report."""

    path: str
    is_folder: bool
    record: Record
    section: dict[str, Any]
    group: str = ""
    """Its place in a file of many results."""
    opener: files.Opener = files.ONCE

    @property
    def name(self) -> str:
        return f"{self.path}:/{self.group}" if self.group else self.path

    @property
    def why_too_new(self) -> str | None:
        """None if this release knows its format. Otherwise its other fields must not be read."""
        if self.section["format_version"] <= FORMAT_VERSION:
            return None
        return (
            f"it has result format {self.section['format_version']}, from a newer cusolve. This one "
            f"({VERSION}) knows formats up to {FORMAT_VERSION}. Upgrade cusolve."
        )

    @property
    def arrays(self) -> dict[str, dict[str, Any]]:
        """The shape and dtype of each, and in a folder also its file and that file's bytes."""
        return dict(self.section["arrays"])

    def open_array(self, name: str) -> Source:
        if not self.is_folder:
            return self.opener.open_matrix(self.path, f"{self.group}/{name}".lstrip("/"))
        return files.open_matrix(os.path.join(self.path, os.path.basename(self.arrays[name]["file"])))

    def matrix_places(self) -> list[str]:
        """Where the matrix that it was made from may be now."""
        fingerprint = self.section["input"]
        if fingerprint["path"] is None:
            return []
        beside = os.path.join(os.path.dirname(os.path.realpath(self.path)), fingerprint["relative"])
        return list(dict.fromkeys([os.path.normpath(beside), fingerprint["path"]]))

    def foreign_names(self) -> list[str]:
        """What it holds that cusolve did not write."""
        if not self.is_folder:
            return sorted(self._held_names() - set(self.arrays))
        own = {REPORT_NAME, *(entry["file"] for entry in self.arrays.values())}
        with os.scandir(self.path) as entries:
            return sorted(e.name for e in entries if e.name not in own or e.is_dir(follow_symlinks=False))

    def damaged_names(self) -> list[str]:
        """The arrays that are missing, or no longer have the size that they were written with."""
        if not self.is_folder:
            return sorted(set(self.arrays) - self._held_names())
        sizes = {entry["file"]: entry["bytes"] for entry in self.arrays.values()}
        return [name for name, size in sizes.items() if file_size(os.path.join(self.path, name)) != size]

    def is_made_from(self, provenance: Provenance) -> bool:
        return (
            self.section["format"] == provenance.format
            and self.section["options"] == provenance.options
            and same_content(self.section["input"], provenance.input)
            and same_content(self.section["second"], provenance.second)
        )

    def _held_names(self) -> set[str]:
        return set(files.array_names(self.path, self.group, self.opener))


def read_saved(path: str, group: str = "", opener: files.Opener = files.ONCE) -> SavedResult | None:
    """Read the result at this path, or in that group of an HDF5 file. Anything else gives None."""
    is_folder = os.path.isdir(path)
    file = os.path.join(path, REPORT_NAME) if is_folder else path
    if not os.path.isfile(file):
        return None
    try:
        text = Path(file).read_bytes() if is_folder else files.read_report(file, group, opener)
        record = json.loads(text or "null")
    except (OSError, ValueError, RecursionError, CusolveError):  # Without a report it is no result.
        return None
    section = record.pop("saved", None) if isinstance(record, dict) else None
    if not isinstance(section, dict) or not isinstance(section.get("format_version"), int):
        return None
    saved = SavedResult(path, is_folder, record, section, group, opener)
    return saved if saved.why_too_new or _is_well_formed(record, section, is_folder) else None


def _is_well_formed(record: dict[str, Any], section: dict[str, Any], is_folder: bool) -> bool:
    array_keys = {"shape", "dtype", "file", "bytes"} if is_folder else {"shape", "dtype"}
    return (
        all(isinstance(section.get(key), kind) for key, kind in _SECTION_TYPES.items())
        and _has(record, {"command", "status", "method", "input"})
        and _has(record["input"], {"path", "dataset", "shape"})
        and _has(section, {"second"})
        and _has(section["input"], {"path", "relative", "dataset", "digest"})
        and all(_has(entry, array_keys) for entry in section["arrays"].values())
    )


def _has(mapping: object, keys: set[str]) -> bool:
    return isinstance(mapping, dict) and keys <= mapping.keys()


def file_size(path: str) -> int | None:
    """The size of a plain file, or None if there is none at this path."""
    try:
        status = os.stat(path)
    except OSError:  # It is missing, or out of reach.
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def report_text(record: Record, provenance: Provenance, arrays: dict[str, Any]) -> str:
    section = {"format_version": FORMAT_VERSION, **provenance._asdict(), "arrays": arrays}
    # One key a line. `indent` would switch to the encoder that is written in Python, which is slower.
    lines = [f'  "{key}": {_encode(value)}' for key, value in {**record, "saved": section}.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


class ResultWriter:
    """Writes each result in a hidden folder, which `close` removes, and renames it into place when whole."""

    def __init__(self) -> None:
        self._staging: atomic.Staging | None = None
        self._writable: set[str] = set()
        self._journal = JournalWriter()

    def require_writable(self, path: str) -> None:
        """Find out now, by trying, whether the folder of this path takes new files."""
        folder, name = os.path.split(path)
        if folder not in self._writable:
            self._persist(path, lambda staging, final: None, follows_link=False)
            self._writable.add(folder)
        if len(os.fsencode(name)) > _ALWAYS_SHORT_NAME_BYTES:
            # Another folder would not help, since the name comes from the input's.
            advice = "Give the input a shorter name, or name the result itself, as -o r.h5"
            with (
                atomic.writing_errors(path, advice),
                contextlib.suppress(FileNotFoundError),
            ):  # The name fits.
                os.lstat(path)

    def write_folder(
        self, path: str, format: str, arrays: Mapping[str, Any], report: Report, check: Callable[[], None]
    ) -> None:
        """Write a file for each array, and the report. `check` raises if what lies at the path must stay."""

        def write(staging: atomic.Staging, final: str) -> None:
            os.mkdir(new := os.path.join(staging.path, "new"))
            entries = {}
            for name, array in arrays.items():
                own_format = "npz" if is_sparse(array) and format != "mtx" else format
                file = f"{name}.{own_format}"
                size = _write_array(os.path.join(new, file), own_format, array)
                entries[name] = {**_entry(array), "file": file, "bytes": size}
            _write_bytes(os.path.join(new, REPORT_NAME), report(entries).encode())
            try:
                os.rename(new, final)  # It fails if the name is taken, so it needs no look first.
                return
            except OSError as error:
                if error.errno not in _TAKEN:
                    raise
            check()
            staging.replace_folder(new, final)

        self._persist(path, write)

    def write_file(
        self, path: str, format: str, arrays: Mapping[str, Any], report: Report, check: Callable[[], None]
    ) -> None:
        """Write a container with the report in it, or else the one array alone."""

        def write(staging: atomic.Staging, final: str) -> None:
            new = os.path.join(staging.path, f"new.{format}")
            if format in files.CONTAINER_FORMATS:
                entries = {name: _entry(array) for name, array in arrays.items()}
                files.write_container(new, format, arrays, lambda: report(entries))
            else:
                files.write_array(new, format, only_array(arrays))
            check()
            atomic.replace_file(new, final)

        self._persist(path, write)

    def write_group(
        self, name: str, folder: str, group: str, arrays: Mapping[str, Any], report: Report
    ) -> None:
        """Add the result to a journal in this folder, from which it will go into its group."""
        entries = {name: _entry(array) for name, array in arrays.items()}
        with atomic.writing_errors(name, "Give another path with -o"):
            self._journal.add(folder, group, arrays, lambda: report(entries))

    def close(self) -> None:
        self._journal.close()
        staging, self._staging = self._staging, None
        if staging is not None:
            staging.close()

    def _persist(
        self, path: str, step: Callable[[atomic.Staging, str], None], follows_link: bool = True
    ) -> None:
        """Take a step towards writing the path, and again if another run got in its way.

        That run may have taken the name, removed an empty folder that it made, or swept our hidden folder
        away where locks do not reach other hosts.
        """
        with atomic.writing_errors(path, "Give another path with -o"):
            for tries_left in reversed(range(_TRIES)):
                try:
                    final = os.path.realpath(path) if follows_link and os.path.islink(path) else path
                    step(self._staging_in(os.path.dirname(final) or os.curdir), final)
                    return
                except BaseException as error:
                    self.close()  # With whatever is half written.
                    if not tries_left or getattr(error, "errno", None) not in (errno.ENOENT, *_TAKEN):
                        raise

    def _staging_in(self, folder: str) -> atomic.Staging:
        if self._staging is None or self._staging.folder != folder:
            self.close()
            with contextlib.suppress(FileExistsError):  # It is a file, as the next line will say.
                os.makedirs(folder, exist_ok=True)
            self._staging = atomic.Staging(folder)
        return self._staging


def _write_array(path: str, format: str, array: Any) -> int:
    """Returns the file's size."""
    if format == "npy" and isinstance(array, np.ndarray) and array.nbytes <= _ONE_CALL_BYTES:
        npy.write_stream(content := io.BytesIO(), array)
        return _write_bytes(path, content.getvalue())
    files.write_array(path, format, array)
    return os.path.getsize(path)


def _write_bytes(path: str, content: bytes) -> int:
    """Three system calls, where `Path.write_bytes` makes seven. They dominate the time of a small result."""
    descriptor, done = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), 0
    try:
        while done < len(content):
            done += os.write(descriptor, content[done:])
    finally:
        os.close(descriptor)
    return done


def _entry(array: Any) -> dict[str, Any]:
    return {"shape": [int(size) for size in array.shape], "dtype": _dtype_name(array.dtype)}


def only_array(arrays: Mapping[str, Any]) -> Any:
    arrays = {name: array for name, array in arrays.items() if name != BY_PRODUCT or len(arrays) == 1}
    if len(arrays) != 1:
        raise UnavailableError(f"The result has several arrays ({', '.join(arrays)}). Give -o a folder.")
    return next(iter(arrays.values()))


@functools.cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    """Cache the name, which NumPy works out in Python each time."""
    return dtype.name
