"""What a saved result says of itself: its record, and the `saved` section that follows it."""

import json
import os
from dataclasses import dataclass
from typing import Any, cast

from cusolve_cli import files
from cusolve_cli.errors import CusolveError, InvalidInputError
from cusolve_cli.options import Options
from cusolve_cli.report.record import Record
from cusolve_cli.results.fingerprint import Fingerprint, same_content
from cusolve_cli.sources import Source
from cusolve_cli.version import VERSION

FORMAT_VERSION = 1
REPORT_NAME = "report.json"
REPORT_START = b'{\n  "schema"'

_SECTION_TYPES = {"format": str, "options": dict, "input": dict, "arrays": dict}
_FINGERPRINT_KEYS = {"path", "relative", "dataset", "digest"}
_encode = json.JSONEncoder(allow_nan=False).encode


@dataclass(frozen=True, slots=True)
class Provenance:
    """What a result is made from."""

    options: dict[str, Any]
    input: Fingerprint
    second: Fingerprint | str | None
    """B, the mass or C; `ones`; or None where no second file was named."""


@dataclass(frozen=True)
class SavedResult:
    path: str
    is_folder: bool
    record: Record
    section: dict[str, Any]

    @property
    def has_known_version(self) -> bool:
        """Nothing else can be asked of a newer result."""
        return bool(self.section["format_version"] <= FORMAT_VERSION)

    def require_known_version(self) -> None:
        if not self.has_known_version:
            version = self.section["format_version"]
            raise InvalidInputError(
                f"{self.path}: it has result format {version}, from a newer cusolve. This one ({VERSION}) "
                f"knows formats up to {FORMAT_VERSION}. Upgrade cusolve."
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
        return [name for name, size in sizes.items() if _size(os.path.join(self.path, name)) != size]

    def is_made_from(self, provenance: Provenance, format: str) -> bool:
        return (
            self.section["format"] == format
            and self.section["options"] == provenance.options
            and same_content(self.section["input"], provenance.input)
            and same_content(self.section["second"], provenance.second)
        )


def saved_options(options: Options) -> dict[str, Any]:
    """Without the GPU's number, which differs from worker to worker."""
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


def _size(path: str) -> int | None:
    try:
        return os.stat(path).st_size
    except OSError:
        return None
