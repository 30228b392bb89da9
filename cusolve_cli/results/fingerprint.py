"""A cheap way to tell, later, whether an input is the same file and still has the same content."""

import hashlib
import os
import stat
from typing import Any

from cusolve_cli import files
from cusolve_cli.files import NPY_SIGNATURE, starts_as_hdf5

Fingerprint = dict[str, Any]

WHOLE_FILE_BYTES = 8 << 20
_SAMPLES = 16
_SAMPLE_BYTES = 1 << 16


class Fingerprinter:
    """Remembers each folder's real path, because finding one takes a system call for each of its parts."""

    def __init__(self) -> None:
        self._real_folders: dict[str, str] = {}

    def take(self, path: str, dataset: str | None, read_as: str | None = None) -> Fingerprint:
        """Take it before the file is read, so that a change during the job shows as a change."""
        digest = content_digest(path, dataset)
        fingerprint = {"path": self.absolute(path) if digest else None, "dataset": dataset, "digest": digest}
        return fingerprint | ({"read_as": read_as} if read_as else {})

    def seen_from(self, fingerprint: Fingerprint, result: str) -> Fingerprint:
        """With the way from the result to the file, which still holds after both have moved together."""
        path = fingerprint["path"]
        relative = path and os.path.relpath(path, os.path.dirname(self.absolute(result)))
        return {**fingerprint, "relative": relative}

    def absolute(self, path: str) -> str:
        folder, name = os.path.split(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self._real_folders[folder], name)


def content_digest(path: str, dataset: str | None = None) -> str | None:
    """Of the file, and of any others that the dataset's values come from.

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
    """Either may also be a word that stands for an input with no file, such as `ones`, or None."""
    if not (isinstance(saved, dict) and isinstance(current, dict)):
        return saved == current
    keys = ("digest", "dataset", "read_as")
    return current["digest"] is not None and all(saved.get(key) == current.get(key) for key in keys)


def _file_digest(path: str, status: os.stat_result) -> tuple[str, bool]:
    """And whether the file may be HDF5, so that a small one of another format is opened only once."""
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
