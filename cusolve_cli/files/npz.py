"""NumPy's .npz: named .npy members in a zip archive, or the parts of SciPy sparse matrices."""

import functools
import lzma
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from cusolve_cli.files import npy
from cusolve_cli.files.arrays import dense_on_host, is_sparse
from cusolve_cli.files.container import (
    PART_NAMES,
    REPORT_NAME,
    Container,
    Item,
    has_sparse_parts,
    parts_of,
    sparse_source,
)
from cusolve_cli.files.origin import HEAD_BYTES, Origin
from cusolve_cli.sources import Header, Source

# RuntimeError is how zipfile refuses an encrypted member or an unknown method.
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, LookupError)
_LONGEST_TEXT_BYTES = 64_000_000


class NpzContainer(Container):
    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self.layouts: dict[str, npy.Layout] = {}
        self.starts: dict[str, int | None] = {}
        self.foreign: list[str] = []
        with self._archive() as archive:
            for member in archive.infolist():
                if member.filename.endswith(".npy"):
                    self.layouts[member.filename[:-4]] = self._layout(archive, member)
                    self.starts[member.filename[:-4]] = _start_of(archive, member)
                elif not member.is_dir():
                    self.foreign.append(member.filename)
        if self.foreign and not self.layouts:
            if any(name.startswith("xl/") or name == "content.xml" for name in self.foreign):
                raise origin.invalid("it is a spreadsheet. Save the sheet as CSV.")
            raise origin.invalid("it is a zip archive with no .npy arrays. Unpack it, and name a file in it.")

    def items(self) -> Iterator[tuple[str, Item]]:
        folders: dict[str, dict[str, str]] = {}
        for name in self.layouts:
            folder, _, leaf = name.rpartition("/")
            folders.setdefault(folder, {})[leaf] = name
        for folder, members in folders.items():
            if "shape" in members and has_sparse_parts(members):
                yield folder, self._sparse(folder, members)
                own = PART_NAMES | {"shape", "format", "_is_array"}
                members = {leaf: name for leaf, name in members.items() if leaf not in own}
            yield from ((name, self._dense(name)) for name in members.values())
        yield from ((name, "a file that is not a .npy array") for name in self.foreign)

    def report(self) -> str | None:
        return self._text(REPORT_NAME)

    def _layout(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> npy.Layout:
        with archive.open(member) as stream:
            layout = npy.parse_header(stream.read(HEAD_BYTES), self.origin)
        if not layout.stored.hasobject and layout.offset + layout.nbytes != member.file_size:
            raise self.origin.invalid(
                f"{member.filename!r} declares {layout.nbytes:,} bytes of values, "
                f"and holds {member.file_size - layout.offset:,}. Save or copy the file again."
            )
        return layout

    def _dense(self, name: str) -> Item:
        layout = self.layouts[name]
        if problem := npy.why_not_numeric(layout):
            return problem
        header = Header(
            self.origin.name, "npz", layout.shape or (1, 1), layout.stored.newbyteorder("="), name
        )
        return npy.NpySource(
            header, self.origin, layout, functools.partial(self._member, name), self.starts[name]
        )

    def _sparse(self, folder: str, members: dict[str, str]) -> Item:
        items = {leaf: self._dense(name) for leaf, name in members.items()}
        parts = {leaf: item for leaf, item in items.items() if isinstance(item, Source)}
        size = parts["shape"].read() if "shape" in parts and parts["shape"].header.shape == (2,) else None
        layout = self._text(members["format"]) if "format" in members else None
        parts = {leaf: part for leaf, part in parts.items() if leaf in PART_NAMES}
        return sparse_source(self.origin, "npz", folder, parts, size, layout)

    def _text(self, name: str) -> str | None:
        layout = self.layouts.get(name)
        if (
            not layout
            or layout.shape
            or layout.stored.kind not in "SU"
            or layout.nbytes > _LONGEST_TEXT_BYTES
        ):
            return None
        with self._member(name) as stream:
            text = np.frombuffer(stream.read(), layout.stored, offset=layout.offset)[0]
        return text.decode("utf-8", "replace") if isinstance(text, bytes) else str(text)

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        with self.origin.naming_errors(".npz", _DAMAGE), zipfile.ZipFile(self.origin.path) as archive:
            yield archive

    @contextmanager
    def _member(self, name: str) -> Iterator[IO[bytes]]:
        with self._archive() as archive, archive.open(name + ".npy") as stream:
            yield stream


def write(path: str, arrays: Mapping[str, Any], report: Callable[[], str] | None) -> None:
    """A sparse matrix is a folder of parts. With the name "" they lie at the top, as SciPy has them."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            if not is_sparse(array):
                _write_member(archive, name, array)
                continue
            labels = {"format": np.array(b"csr"), "shape": np.array(array.shape), "_is_array": np.array(True)}
            for leaf, part in (parts_of(array) | labels).items():
                _write_member(archive, f"{name}/{leaf}" if name else leaf, part)
        if report is not None:
            _write_member(archive, REPORT_NAME, np.array(report()))


def _start_of(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int | None:
    """Where a member that is not compressed lies: after 30 bytes that end in the lengths of two fields."""
    if member.compress_type != zipfile.ZIP_STORED or archive.fp is None:
        return None
    archive.fp.seek(member.header_offset + 26)
    return member.header_offset + 30 + int(sum(struct.unpack("<HH", archive.fp.read(4))))


def _write_member(archive: zipfile.ZipFile, name: str, array: Any) -> None:
    with archive.open(name + ".npy", "w", force_zip64=True) as stream:
        npy.write_stream(stream, dense_on_host(array))
