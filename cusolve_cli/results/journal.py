"""A journal: results on their way into one HDF5 file, appended to a plain file as each is finished.

HDF5 takes one writer, and a kill in mid-write can spoil the whole file. A journal loses only its last entry.
An entry is the length of its arrays' bytes, those bytes, and a line of JSON that says what they are.
"""

import contextlib
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from cusolve_cli.files.binary import write_values
from cusolve_cli.files.container import parts_of
from cusolve_cli.sources import is_sparse

SUFFIX = ".journal"
_LENGTH_BYTES = 8
_BUFFER_BYTES = 1 << 18
_MAPPED_BYTES = 1 << 24


class JournalWriter:
    """Appends to a journal of its own, so that workers need no lock. After `close` it starts another."""

    def __init__(self) -> None:
        self._stream: IO[bytes] | None = None

    def add(self, folder: str, group: str, arrays: Mapping[str, Any], report: Callable[[], str]) -> None:
        if self._stream is None:
            self._stream = open(os.path.join(folder, os.urandom(8).hex() + SUFFIX), "xb", _BUFFER_BYTES)  # noqa: SIM115
        stream, start = self._stream, self._stream.tell()
        parts = {name: parts_of(array) if is_sparse(array) else {"": array} for name, array in arrays.items()}
        dense = [part for own in parts.values() for part in own.values()]
        layout = {
            name: [arrays[name].shape, {leaf: [part.shape, part.dtype.str] for leaf, part in own.items()}]
            for name, own in parts.items()
        }
        try:
            length = sum(math.prod(part.shape) * part.dtype.itemsize for part in dense)
            stream.write(int(length).to_bytes(_LENGTH_BYTES))
            for part in dense:
                write_values(stream, part)
            stream.write(json.dumps([group, layout, report()], default=int).encode() + b"\n")
            stream.flush()
        except BaseException:
            self.close()
            with contextlib.suppress(OSError):  # It only gives the room back: a cut entry is never read.
                os.truncate(stream.name, start)
            raise

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            with contextlib.suppress(OSError):  # Each whole entry has been flushed.
                stream.close()


class Entry(NamedTuple):
    """One result in a journal."""

    group: str
    layout: dict[str, Any]
    report: str
    path: str
    offset: int
    length: int

    def arrays(self) -> dict[str, Any]:
        if self.length < _MAPPED_BYTES:
            with open(self.path, "rb", buffering=0) as file:
                content: Any = os.pread(file.fileno(), self.length, self.offset)
        else:
            content = np.memmap(self.path, np.uint8, "r", self.offset, self.length)
        arrays, at = {}, 0
        for name, (size, own) in self.layout.items():
            parts = {}
            for leaf, (shape, dtype) in own.items():
                parts[leaf] = np.ndarray(shape, dtype, content, at)
                at += parts[leaf].nbytes
            arrays[name] = parts[""] if "" in parts else _sparse(parts, size)
        return arrays


def entries_in(folder: str) -> Iterator[Entry]:
    """Yield the whole entries of every journal in the folder."""
    for path in (os.path.join(folder, name) for name in sorted(os.listdir(folder)) if name.endswith(SUFFIX)):
        with open(path, "rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            while (length := int.from_bytes(stream.read(_LENGTH_BYTES))) + (offset := stream.tell()) < size:
                stream.seek(offset + length)
                try:
                    group, layout, report = json.loads(stream.readline())
                except (ValueError, TypeError):  # Its writer was killed here.
                    break
                yield Entry(group, layout, report, path, offset, length)


def _sparse(parts: dict[str, Any], shape: list[int]) -> Any:
    from scipy import sparse

    return sparse.csr_array((parts["data"], parts["indices"], parts["indptr"]), tuple(shape))
