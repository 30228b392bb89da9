"""Read a saved result: its record, the fingerprints of what it was made from, and its arrays."""

import dataclasses
import hashlib
import json
import math
import os
import stat
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from cusolve_cli import files
from cusolve_cli.errors import CusolveError, InvalidInputError
from cusolve_cli.files import NPY_SIGNATURE, starts_as_hdf5
from cusolve_cli.options import Options
from cusolve_cli.report.record import Record, input_shape
from cusolve_cli.sources import ArraySource, SavedFactors, Source
from cusolve_cli.version import VERSION

FORMAT_VERSION = 1
REPORT_NAME = "report.json"
REPORT_START = b'{\n  "schema"'

_SECTION_TYPES = {"format": str, "options": dict, "input": dict, "arrays": dict}
_FINGERPRINT_KEYS = {"path", "relative", "dataset", "digest"}
_encode = json.JSONEncoder(allow_nan=False).encode
Fingerprint = dict[str, Any]

WHOLE_FILE_BYTES = 8 << 20
_SAMPLES = 16
_SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class Provenance:
    """What a result is made from."""

    options: dict[str, Any]
    input: Fingerprint
    second: Fingerprint | str | None
    """B, the mass or C; `ones`; or None where no second file was named."""


@dataclass(frozen=True)
class SavedResult:
    """A result on disk: its record, and the `saved` section that follows the record in its report."""

    path: str
    is_folder: bool
    record: Record
    section: dict[str, Any]

    @property
    def has_known_version(self) -> bool:
        """Whether this release knows its format. If not, its other fields must not be read."""
        return bool(self.section["format_version"] <= FORMAT_VERSION)

    def why_too_new(self) -> str:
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
            return files.open_matrix(self.path, name)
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
            return sorted(set(files.array_names(self.path)) - set(self.arrays))
        own = {REPORT_NAME, *(entry["file"] for entry in self.arrays.values())}
        with os.scandir(self.path) as entries:
            return sorted(e.name for e in entries if e.name not in own or e.is_dir(follow_symlinks=False))

    def damaged_names(self) -> list[str]:
        """The arrays that are missing, or no longer have the size that they were written with."""
        if not self.is_folder:
            return sorted(set(self.arrays) - set(files.array_names(self.path)))
        sizes = {entry["file"]: entry["bytes"] for entry in self.arrays.values()}
        return [name for name, size in sizes.items() if file_size(os.path.join(self.path, name)) != size]

    def is_made_from(self, provenance: Provenance, format: str) -> bool:
        return (
            self.section["format"] == format
            and self.section["options"] == provenance.options
            and same_content(self.section["input"], provenance.input)
            and same_content(self.section["second"], provenance.second)
        )


def saved_options(options: Options) -> dict[str, Any]:
    """The options as a result keeps them: without the GPU's number, which differs between workers."""
    return {**options.as_dict(), "device": options.device_kind}


def report_text(record: Record, provenance: Provenance, format: str, arrays: dict[str, Any]) -> str:
    section = {
        "format_version": FORMAT_VERSION,
        "format": format,
        "options": provenance.options,
        "input": provenance.input,
        "second": provenance.second,
        "arrays": arrays,
    }
    # One key a line. `indent` would switch to the encoder that is written in Python, which is slower.
    lines = [f'  "{key}": {_encode(value)}' for key, value in {**record, "saved": section}.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_saved(path: str) -> SavedResult | None:
    """The result at this path, or None for anything that is not one."""
    is_folder = os.path.isdir(path)
    try:
        text = _folder_report(path) if is_folder else _container_report(path)
        record = json.loads(text) if text else None
    except (OSError, ValueError, RecursionError, CusolveError):
        return None
    section = record.pop("saved", None) if isinstance(record, dict) else None
    if not isinstance(section, dict) or not isinstance(section.get("format_version"), int):
        return None
    assert isinstance(record, dict)
    if section["format_version"] <= FORMAT_VERSION and not _is_well_formed(record, section, is_folder):
        return None
    return SavedResult(path, is_folder, cast(Record, record), section)


def _folder_report(path: str) -> bytes | None:
    report = os.path.join(path, REPORT_NAME)
    if not os.path.isfile(report):
        return None
    with open(report, "rb") as stream:
        return stream.read()


def _container_report(path: str) -> str | None:
    return files.read_report(path) if os.path.isfile(path) else None


def _is_well_formed(record: dict[str, Any], section: dict[str, Any], is_folder: bool) -> bool:
    if not all(isinstance(section.get(key), kind) for key, kind in _SECTION_TYPES.items()):
        return False
    array_keys = {"shape", "dtype", "file", "bytes"} if is_folder else {"shape", "dtype"}
    return (
        _has(record, {"command", "status", "method", "input"})
        and _has(record["input"], {"path", "dataset", "shape"})
        and _has(section, {"second"})
        and _has(section["input"], _FINGERPRINT_KEYS)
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


class Fingerprinter:
    """Takes fingerprints, which tell later whether an input is the same file with the same content."""

    def __init__(self) -> None:
        # Finding a real path takes a system call for each of its parts.
        self._real_folders: dict[str, str] = {}

    def take(self, path: str, dataset: str | None, read_as: str | None = None) -> Fingerprint:
        """Fingerprint a file. Do so before it is read, so that a change during the job shows."""
        digest = content_digest(path, dataset)
        fingerprint = {"path": self.absolute(path) if digest else None, "dataset": dataset, "digest": digest}
        return fingerprint | ({"read_as": read_as} if read_as else {})

    def seen_from(self, fingerprint: Fingerprint, result: str) -> Fingerprint:
        """Add the path from the result to the file, which still holds after both have moved together."""
        path = fingerprint["path"]
        relative = path and os.path.relpath(path, os.path.dirname(self.absolute(result)))
        return {**fingerprint, "relative": relative}

    def absolute(self, path: str) -> str:
        folder, name = os.path.split(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self._real_folders[folder], name)


def content_digest(path: str, dataset: str | None = None) -> str | None:
    """Hash the file, and any others that the dataset's values come from.

    None for what cannot be read twice, or at all: standard input, a pipe, a missing file.
    """
    if path == "-":
        return None
    try:
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            digest, may_link = _file_digest(path, status)
            linked = files.linked_files(path, dataset) if may_link else []
            if not linked:
                return digest
            return _joined([digest, *(_file_digest(other, os.stat(other))[0] for other in linked)])
        return _folder_digest(path) if stat.S_ISDIR(status.st_mode) else None
    except OSError:
        return None


def same_content(saved: object, current: object) -> bool:
    """Compare two fingerprints. For an input with no file, either may be None or a word such as `ones`."""
    if not (isinstance(saved, dict) and isinstance(current, dict)):
        return saved == current
    keys = ("digest", "dataset", "read_as")
    return current["digest"] is not None and all(saved.get(key) == current.get(key) for key in keys)


def _file_digest(path: str, status: os.stat_result) -> tuple[str, bool]:
    """Hash one file, and say whether it may be HDF5, so that any other is opened only once."""
    size = status.st_size
    digest = hashlib.sha256()
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if size <= WHOLE_FILE_BYTES:
            content = os.read(descriptor, size)
            digest.update(content)
            may_link = starts_as_hdf5(content)
        else:
            may_link = not os.pread(descriptor, 8, 0).startswith(NPY_SIGNATURE)
            # Samples miss a small edit. The times catch it, and nobody can set the second one back.
            digest.update(f"{size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())
            for sample in range(_SAMPLES):
                offset = sample * (size - _SAMPLE_BYTES) // (_SAMPLES - 1)
                digest.update(os.pread(descriptor, _SAMPLE_BYTES, offset))
    finally:
        os.close(descriptor)
    return digest.hexdigest()[:32], may_link


def _folder_digest(path: str) -> str:
    members = (os.path.join(path, name) for name in sorted(os.listdir(path)))
    return _joined([content_digest(member) for member in members if os.path.isfile(member)])


def _joined(digests: list[str | None]) -> str:
    return hashlib.sha256(repr(digests).encode()).hexdigest()[:32]


def open_factors(saved: SavedResult) -> SavedFactors:
    """Open a result of `factor`, in a known format, as the input of `solve`."""
    if damaged := saved.damaged_names():
        raise InvalidInputError(
            f"{saved.path}: {damaged[0]} is missing or has changed in size. Run cusolve factor again."
        )
    return SavedFactors(
        path=saved.path,
        method=str(saved.record["method"]),
        options=saved.section["options"],
        shape=input_shape(saved.record),
        arrays={name: _open_array(saved, name) for name in saved.arrays},
        original=_open_original(saved),
        details=saved.record["details"],
    )


def example_matrix(saved: SavedResult) -> str | None:
    """How to name one of a result's matrices as an input. None if it holds only vectors."""
    for name, entry in saved.arrays.items():
        if len(entry["shape"]) >= 2:
            return os.path.join(saved.path, entry["file"]) if saved.is_folder else f"{saved.path}:{name}"
    return None


def _open_array(saved: SavedResult, name: str) -> Source:
    entry, source = saved.arrays[name], saved.open_array(name)
    shape, dtype = tuple(entry["shape"]), np.dtype(entry["dtype"])
    if (source.header.shape, source.header.dtype) == (shape, dtype):
        return source
    if math.prod(source.header.shape) != math.prod(shape):
        raise InvalidInputError(
            f"{saved.path}: {name} has shape {source.header.shape}, and was saved with {shape}. "
            "Run cusolve factor again."
        )
    return _as_written(source, shape, dtype)


def _as_written(source: Source, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Source:
    """Restore a vector's shape and the dtype, which text and MATLAB files do not always keep."""
    array = source.read().astype(dtype)
    header = dataclasses.replace(source.header, shape=shape, dtype=dtype, raw=None)
    return ArraySource(array if header.sparse else array.reshape(shape), header)


def _open_original(saved: SavedResult) -> Source | None:
    fingerprint, options = saved.section["input"], saved.section["options"]
    reading = files.Reading(fingerprint.get("read_as"), options.get("fill"), options.get("transpose", False))
    for path in saved.matrix_places():
        if content_digest(path, fingerprint["dataset"]) == fingerprint["digest"]:
            try:
                return files.open_matrix(path, fingerprint["dataset"], reading)
            except CusolveError:
                continue
    return None
