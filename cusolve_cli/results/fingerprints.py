"""Fingerprints, which tell later whether an input is the same file with the same content."""

import functools
import hashlib
import os
import stat
from collections.abc import Callable
from typing import Any

from cusolve_cli import files

WHOLE_FILE_BYTES = 8 << 20
"""A larger file is fingerprinted by samples."""
_SAMPLES = 16
_SAMPLE_BYTES = 1 << 16
_KEPT_DIGESTS = 256

Fingerprint = dict[str, Any]
_relative = functools.lru_cache(maxsize=2)(os.path.relpath)  # The datasets of a file share the answer.


def path_resolver() -> Callable[[str], str]:
    """Make a function that resolves a path's folder. It keeps its answers, which cost many system calls."""
    real_folder = functools.cache(os.path.realpath)
    return lambda path: os.path.join(real_folder(os.path.dirname(path)), os.path.basename(path))


class Fingerprinter:
    """Hashes a file once for all of its datasets, unless it changes."""

    def __init__(self, opener: files.Opener = files.ONCE) -> None:
        self.resolve = path_resolver()
        self._opener = opener
        self._file_digest = functools.lru_cache(_KEPT_DIGESTS)(_file_digest)

    def take(self, path: str, dataset: str | None, reading: files.Reading) -> Fingerprint:
        """Fingerprint a file. Do so before it is read, so that a change during the job shows."""
        digest = self.digest(path, dataset)
        taken: Fingerprint = {
            "path": self.resolve(path) if digest else None,
            "dataset": dataset,
            "digest": digest,
        }
        if reading.read_as:
            taken["read_as"] = reading.read_as
        if reading.raw:
            taken["raw"] = reading.raw._asdict() | {"shape": list(reading.raw.shape) or None}
        return taken

    def digest(self, path: str, dataset: str | None = None) -> str | None:
        """Hash the file, and any others that the dataset's values come from.

        None for what cannot be read twice, or at all: standard input, a pipe, a missing file.
        """
        if path == "-":
            return None
        try:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                digest, may_link = self._of_file(path, status)
                linked = self._opener.linked_files(path, dataset) if may_link else []
                others = [self._of_file(other, os.stat(other))[0] for other in linked]
                return _hash(repr([digest, *others]).encode()) if others else digest
            if not stat.S_ISDIR(status.st_mode):
                return None
            members = (os.path.join(path, name) for name in sorted(os.listdir(path)))
            return _hash(repr([self.digest(member) for member in members if os.path.isfile(member)]).encode())
        except OSError:  # Opening it as an input gives the cause.
            return None

    def _of_file(self, path: str, status: os.stat_result) -> tuple[str, bool]:
        return self._file_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def seen_from(result: str, taken: Fingerprint) -> Fingerprint:
    """Add the path from the result to the file, which still holds after both have moved together."""
    return {**taken, "relative": taken["path"] and _relative(taken["path"], os.path.dirname(result))}


def same_content(saved: object, current: object) -> bool:
    """Compare two fingerprints. For an input with no file, either may be None or a word such as `ones`."""
    if not (isinstance(saved, dict) and isinstance(current, dict)):
        return saved == current
    keys = ("digest", "dataset", "read_as", "raw")
    return current["digest"] is not None and all(saved.get(key) == current.get(key) for key in keys)


def _file_digest(path: str, size: int, modified: int, changed: int) -> tuple[str, bool]:
    """Hash one file, and say whether it may link to others, so that any other is opened only once."""
    with open(path, "rb", buffering=0) as file:
        if size <= WHOLE_FILE_BYTES:
            content = os.read(file.fileno(), size)
            return _hash(content), files.may_link(content)
        # Samples miss a small edit. The times catch it, and nobody can set the second one back.
        times = f"{size} {modified} {changed}".encode()
        offsets = (sample * (size - _SAMPLE_BYTES) // (_SAMPLES - 1) for sample in range(_SAMPLES))
        samples = b"".join(os.pread(file.fileno(), _SAMPLE_BYTES, offset) for offset in offsets)
    return _hash(times + samples), not samples.startswith(files.NPY_SIGNATURE)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
