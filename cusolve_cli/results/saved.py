"""Read a saved result: its record, the fingerprints of what it was made from, and its arrays."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import math
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli import files
from cusolve_cli.commands.declaration import Options
from cusolve_cli.errors import CusolveError, InvalidInputError
from cusolve_cli.files import NPY_SIGNATURE, starts_as_hdf5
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
"""Tells later whether an input is the same file with the same content."""

WHOLE_FILE_BYTES = 8 << 20
_SAMPLES = 16
_SAMPLE_BYTES = 1 << 16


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

    def is_made_from(self, provenance: Provenance) -> bool:
        return (
            self.section["format"] == provenance.format
            and self.section["options"] == provenance.options
            and _same_content(self.section["input"], provenance.input)
            and _same_content(self.section["second"], provenance.second)
        )


def saved_options(options: Options) -> dict[str, Any]:
    """The options as a result keeps them: without the GPU's number, which differs between workers."""
    return {**options.as_dict(), "device": options.device_kind}


def report_text(record: Record, provenance: Provenance, arrays: dict[str, Any]) -> str:
    section = {"format_version": FORMAT_VERSION, **provenance._asdict(), "arrays": arrays}
    # One key a line. `indent` would switch to the encoder that is written in Python, which is slower.
    lines = [f'  "{key}": {_encode(value)}' for key, value in {**record, "saved": section}.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_saved(path: str) -> SavedResult | None:
    """Read the result at this path. Return None for anything that is not one."""
    is_folder = os.path.isdir(path)
    file = os.path.join(path, REPORT_NAME) if is_folder else path
    if not os.path.isfile(file):
        return None
    try:
        record = json.loads((Path(file).read_bytes() if is_folder else files.read_report(file)) or "null")
    except (OSError, ValueError, RecursionError, CusolveError):  # Without a report it is no result.
        return None
    section = record.pop("saved", None) if isinstance(record, dict) else None
    if not isinstance(section, dict) or not isinstance(section.get("format_version"), int):
        return None
    saved = SavedResult(path, is_folder, record, section)
    return saved if not saved.has_known_version or _is_well_formed(record, section, is_folder) else None


def _is_well_formed(record: dict[str, Any], section: dict[str, Any], is_folder: bool) -> bool:
    array_keys = {"shape", "dtype", "file", "bytes"} if is_folder else {"shape", "dtype"}
    return (
        all(isinstance(section.get(key), kind) for key, kind in _SECTION_TYPES.items())
        and _has(record, {"command", "status", "method", "input"})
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


def path_resolver() -> Callable[[str], str]:
    """Make a function that resolves a path's folder. It keeps its answers, which cost many system calls."""
    real_folder = functools.cache(os.path.realpath)
    return lambda path: os.path.join(real_folder(os.path.dirname(path)), os.path.basename(path))


def take_fingerprint(path: str, dataset: str | None, read_as: str | None, resolved: str) -> Fingerprint:
    """Fingerprint a file. Do so before it is read, so that a change during the job shows."""
    digest = content_digest(path, dataset)
    taken = {"path": resolved if digest else None, "dataset": dataset, "digest": digest}
    return taken | ({"read_as": read_as} if read_as else {})


def seen_from(result: str, taken: Fingerprint) -> Fingerprint:
    """Add the path from the result to the file, which still holds after both have moved together."""
    return {**taken, "relative": taken["path"] and os.path.relpath(taken["path"], os.path.dirname(result))}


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
        if not stat.S_ISDIR(status.st_mode):
            return None
        members = (os.path.join(path, name) for name in sorted(os.listdir(path)))
        return _joined([content_digest(member) for member in members if os.path.isfile(member)])
    except OSError:  # Opening it as an input gives the cause.
        return None


def _same_content(saved: object, current: object) -> bool:
    """Compare two fingerprints. For an input with no file, either may be None or a word such as `ones`."""
    if not (isinstance(saved, dict) and isinstance(current, dict)):
        return saved == current
    keys = ("digest", "dataset", "read_as")
    return current["digest"] is not None and all(saved.get(key) == current.get(key) for key in keys)


def _file_digest(path: str, status: os.stat_result) -> tuple[str, bool]:
    """Hash one file, and say whether it may be HDF5, so that any other is opened only once."""
    size = status.st_size
    with open(path, "rb", buffering=0) as file:
        if size <= WHOLE_FILE_BYTES:
            content = os.read(file.fileno(), size)
            return _hash(content), starts_as_hdf5(content)
        # Samples miss a small edit. The times catch it, and nobody can set the second one back.
        times = f"{size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
        offsets = (sample * (size - _SAMPLE_BYTES) // (_SAMPLES - 1) for sample in range(_SAMPLES))
        samples = b"".join(os.pread(file.fileno(), _SAMPLE_BYTES, offset) for offset in offsets)
    return _hash(times + samples), not samples.startswith(NPY_SIGNATURE)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _joined(digests: list[str | None]) -> str:
    return _hash(repr(digests).encode())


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
    # Text and MATLAB files do not always keep a vector's shape or the dtype.
    array = source.read().astype(dtype)
    header = dataclasses.replace(source.header, shape=shape, dtype=dtype, raw=None)
    return ArraySource(array if header.sparse else array.reshape(shape), header)


def _open_original(saved: SavedResult) -> Source | None:
    fingerprint, options = saved.section["input"], saved.section["options"]
    reading = files.Reading(fingerprint.get("read_as"), options.get("fill"), options.get("transpose", False))
    for path in saved.matrix_places():
        if content_digest(path, fingerprint["dataset"]) == fingerprint["digest"]:
            with contextlib.suppress(CusolveError):  # The answer is then checked against the factors.
                return files.open_matrix(path, fingerprint["dataset"], reading)
    return None
