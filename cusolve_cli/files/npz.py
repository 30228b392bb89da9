"""NumPy's .npz: named .npy members in a zip archive, or the parts of SciPy sparse matrices."""

import functools
import lzma
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from cusolve_cli.files import npy
from cusolve_cli.files.container import PART_NAMES, REPORT_NAME, Container, Item, has_sparse_parts, parts_of
from cusolve_cli.files.origin import HEAD_BYTES, Origin
from cusolve_cli.sources import is_sparse

# RuntimeError is how zipfile refuses an encrypted member or an unknown method.
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, LookupError)
_LONGEST_TEXT_BYTES = 64_000_000


class NpzContainer(Container):
    format = "npz"

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        with origin.naming_errors(".npz", _DAMAGE), zipfile.ZipFile(origin.path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            arrays = [member for member in members if member.filename.endswith(".npy")]
            self.arrays = {member.filename[:-4]: self._array(archive, member) for member in arrays}
        self.foreign = [member.filename for member in members if not member.filename.endswith(".npy")]
        if self.foreign and not self.arrays:
            if any(name.startswith("xl/") or name == "content.xml" for name in self.foreign):
                raise origin.invalid("it is a spreadsheet. Save the sheet as CSV.")
            raise origin.invalid("it is a zip archive with no .npy arrays. Unpack it, and name a file in it.")

    def items(self) -> Iterator[tuple[str, Item]]:
        folders: dict[str, dict[str, npy.NpySource]] = {}
        for name, array in self.arrays.items():
            folder, _, leaf = name.rpartition("/")
            folders.setdefault(folder, {})[leaf] = array
        for folder, members in folders.items():
            if "shape" in members and has_sparse_parts(members):
                yield folder, self._sparse(folder, members)
                own = PART_NAMES | {"shape", "format", "_is_array"}
                members = {leaf: array for leaf, array in members.items() if leaf not in own}
            for array in members.values():
                yield str(array.header.dataset), npy.why_not_numeric(array.layout) or array
        yield from ((name, "a file that is not a .npy array") for name in self.foreign)

    def report(self, group: str = "") -> str | None:
        return _text(self.arrays.get(REPORT_NAME))

    def _array(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> npy.NpySource:
        with archive.open(member) as stream:
            layout = npy.parse_header(stream.read(HEAD_BYTES), self.origin)
        if not layout.stored.hasobject and layout.offset + layout.nbytes != member.file_size:
            sizes = f"{layout.nbytes:,} bytes of values, and holds {member.file_size - layout.offset:,}"
            raise self.origin.invalid(f"{member.filename!r} declares {sizes}. {npy.SAVE_AGAIN}")
        start = _start_of(archive, member)
        opener = functools.partial(_open_member, self.origin, member, start)
        is_plain = member.compress_type == zipfile.ZIP_STORED
        return npy.NpySource(self.origin, layout, opener, start if is_plain else None, member.filename[:-4])

    def _sparse(self, folder: str, members: dict[str, npy.NpySource]) -> Item:
        numeric = {leaf: array for leaf, array in members.items() if not npy.why_not_numeric(array.layout)}
        shape = numeric.get("shape")
        size = shape.read() if shape and shape.header.shape == (2,) else None
        parts = {leaf: part for leaf, part in numeric.items() if leaf in PART_NAMES}
        return self.sparse_item(folder, parts, size, _text(members.get("format")))


def _text(member: npy.NpySource | None) -> str | None:
    """Read the string that a member holds, if it holds just one."""
    if member is None or (layout := member.layout).shape or layout.stored.kind not in "SU":
        return None
    text = member.read().item() if layout.nbytes <= _LONGEST_TEXT_BYTES else None
    return text.decode("utf-8", "replace") if isinstance(text, bytes) else text


@contextmanager
def _open_member(origin: Origin, member: zipfile.ZipInfo, start: int) -> Iterator[Any]:
    """`ZipFile` would read the whole list of members again for each one."""
    with origin.naming_errors(".npz", _DAMAGE), open(origin.path, "rb") as file:
        file.seek(start)
        with zipfile.ZipExtFile(file, "r", member) as part:
            yield part


def write(path: str, arrays: Mapping[str, Any], report: Callable[[], str] | None) -> None:
    """Write a sparse matrix as a folder of parts. With the name "" they lie at the top, as SciPy has them."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            labels = {"format": b"csr", "shape": array.shape, "_is_array": True}
            for leaf, part in (parts_of(array) | labels if is_sparse(array) else {"": array}).items():
                _write_member(archive, f"{name}/{leaf}".strip("/"), part)
        if report is not None:
            _write_member(archive, REPORT_NAME, report())


def _start_of(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    """Locate a member's content. It follows 30 bytes that end in the lengths of two more fields."""
    assert archive.fp is not None
    archive.fp.seek(member.header_offset + 26)
    return member.header_offset + 30 + int(sum(struct.unpack("<HH", archive.fp.read(4))))


def _write_member(archive: zipfile.ZipFile, name: str, array: Any) -> None:
    with archive.open(name + ".npy", "w", force_zip64=True) as stream:
        npy.write_stream(stream, array)
