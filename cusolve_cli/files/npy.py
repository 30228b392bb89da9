"""NumPy's .npy. The header is parsed here, because `numpy.load` costs more than a small matrix does."""

import ast
import functools
import math
import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from cusolve_cli.files.arrays import Array, dense_on_host, is_on_device, members_of
from cusolve_cli.files.messages import shape_text
from cusolve_cli.files.origin import HEAD_BYTES, Origin
from cusolve_cli.memory import format_bytes, host_free_bytes
from cusolve_cli.sources import Header, RawLayout, Source

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_MAGIC = b"\x93NUMPY"
_BLOCK_BYTES = 1 << 24


class Layout(NamedTuple):
    """What a .npy header says."""

    shape: tuple[int, ...]
    stored: np.dtype[Any]
    fortran_order: bool
    offset: int

    @property
    def order(self) -> Literal["C", "F"]:
        return "F" if self.fortran_order else "C"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.stored.itemsize


class NpySource(Source):
    """A .npy file, or one member of a .npz."""

    def __init__(
        self, header: Header, origin: Origin, layout: Layout, opener: Opener, start: int | None
    ) -> None:
        """`opener` gives the .npy as a stream. `start` is its place in the file, unless it is compressed."""
        super().__init__(header)
        self.origin = origin
        self.layout = layout
        self.opener = opener
        self.start = start
        self.whole: Array | None = None

    def read(self) -> Array:
        values = self._values(0, math.prod(self.header.shape))
        return values.reshape(self.header.shape, order=self.layout.order)

    def read_members(self, start: int, stop: int) -> Any:
        layout, (rows, columns) = self.layout, self.header.shape[-2:]
        start, stop, _ = slice(start, stop).indices(self.header.members)
        count = max(stop - start, 0)
        if layout.nbytes <= _BLOCK_BYTES or count == self.header.members:
            return members_of(self.read(), start, stop)
        if self.start is not None and (layout.fortran_order or self.header.format == "npz"):
            # In column order a member's entries lie all over the file: let the system fetch them.
            self.origin.require_memory(count * rows * columns * layout.stored.itemsize, "part of its stack")
            with self.origin.reading("NumPy", (ValueError,)):
                offset = self.start + layout.offset
                stack = np.memmap(self.origin.path, layout.stored, "r", offset, layout.shape, layout.order)
                return np.array(members_of(stack, start, stop), self.header.dtype)
        # A compressed stream must be unpacked from its start for each part, so keep it all if there is room.
        if (
            self.start is None
            and self.whole is None
            and (layout.fortran_order or 4 * layout.nbytes < host_free_bytes())
        ):
            self.whole = self.read()
        if self.whole is not None:
            return members_of(self.whole, start, stop)
        return self._values(start * rows * columns, count * rows * columns).reshape(count, rows, columns)

    def _values(self, first: int, count: int) -> Array:
        stored = self.layout.stored
        offset = self.layout.offset + first * stored.itemsize
        if self.header.format == "npy" and self.origin.head_is_whole:
            values = np.frombuffer(self.origin.head, stored, count, offset)
            return values if stored.isnative and values.flags.aligned else values.astype(self.header.dtype)
        self.origin.require_memory(count * stored.itemsize, f"a {shape_text(self.header.shape)} array")
        with self.opener() as stream:
            values = np.empty(count, self.header.dtype)
            _skip(stream, offset)
            self._fill(stream, values.view(np.uint8))
            if (first + count) * stored.itemsize == self.layout.nbytes:
                stream.read(1)  # A compressed stream compares its checksum only at its end.
        return values if stored.isnative else values.byteswap(inplace=True)

    def _fill(self, stream: Any, room: Array) -> None:
        filled = 0
        while filled < room.size:
            count = stream.readinto(room[filled : filled + _BLOCK_BYTES].data)
            if not count:
                raise self.origin.invalid(_cut_short(self.layout, filled))
            filled += count


def open_source(origin: Origin) -> Source:
    layout = parse_header(origin.head, origin)
    if problem := why_not_numeric(layout):
        raise origin.invalid(f"it holds {problem}.")
    surplus = 0 if origin.compression else origin.size - layout.offset - layout.nbytes
    if surplus < 0:
        raise origin.invalid(_cut_short(layout, max(origin.size - layout.offset, 0)))
    if surplus > 0:
        raise origin.invalid(
            f"{format_bytes(surplus)} follow the {shape_text(layout.shape)} array that its header declares. "
            "If several arrays were saved into one file, save them with numpy.savez."
        )
    raw = None
    if layout.stored.isnative and not origin.compression:
        raw = RawLayout(origin.path, layout.offset, layout.fortran_order)
    header = Header(origin.name, "npy", layout.shape or (1, 1), layout.stored.newbyteorder("="), raw=raw)
    return NpySource(header, origin, layout, origin.open, None if origin.compression else 0)


def parse_header(head: bytes | bytearray, origin: Origin) -> Layout:
    start = 10 if head[6:7] == b"\x01" else 12
    end = start + int.from_bytes(head[8:start], "little")
    known = head.startswith(_MAGIC) and head[6:7] in (b"\x01", b"\x02", b"\x03") and end <= len(head)
    layout = _parse_fields(bytes(head[start:end]), end) if known else None
    if layout is None:
        raise origin.invalid("the .npy header is damaged or cut short. Save or copy the file again.")
    return layout


def why_not_numeric(layout: Layout) -> str | None:
    if layout.stored.kind in "biufc":
        return None
    if layout.stored.hasobject:
        return (
            "a pickled object array, which is never loaded. Save a sparse matrix with "
            "scipy.sparse.save_npz, and a dense one as a numeric array"
        )
    if layout.stored.names:
        return (
            "records with named fields. Convert them with numpy.lib.recfunctions.structured_to_unstructured"
        )
    return f"values of type {layout.stored}, which are not numbers"


def write(path: str, array: Any) -> None:
    with open(path, "wb") as stream:
        if not is_on_device(array):
            write_stream(stream, dense_on_host(array))
            return
        header = _format_header(tuple(array.shape), array.dtype.str, False)
        stream.write(header)
    if math.prod(array.shape):
        array.write_into(path, len(header))


def write_stream(stream: IO[bytes], array: Array) -> None:
    fortran_order = array.flags.f_contiguous and not array.flags.c_contiguous
    stream.write(_format_header(array.shape, array.dtype.str, fortran_order))
    values = array.ravel("F" if fortran_order else "C").view(np.uint8)
    for start in range(0, values.size, _BLOCK_BYTES):
        stream.write(values[start : start + _BLOCK_BYTES].data)


@functools.lru_cache(maxsize=256)
def _parse_fields(text: bytes, offset: int) -> Layout | None:
    """Cached, because the files of one folder mostly share one header."""
    try:
        # Python 2 wrote long integers as 3L.
        fields = ast.literal_eval(re.sub(r"(?<=\d)L\b", "", text.decode("utf-8", "replace").strip()))
        shape, fortran_order = tuple(fields["shape"]), fields["fortran_order"]
        stored = np.lib.format.descr_to_dtype(fields["descr"])
    except (ValueError, TypeError, SyntaxError, LookupError, RecursionError, MemoryError):
        return None
    sized = len(shape) <= 32 and all(type(size) is int and 0 <= size < 2**56 for size in shape)
    return Layout(shape, stored, fortran_order, offset) if sized and type(fortran_order) is bool else None


@functools.lru_cache(maxsize=256)
def _format_header(shape: tuple[int, ...], descr: str, fortran_order: bool) -> bytes:
    text = f"{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {tuple(map(int, shape))}, }}"
    text += " " * (-(len(text) + 11) % 64) + "\n"
    return _MAGIC + b"\x01\x00" + len(text).to_bytes(2, "little") + text.encode("ascii")


def _skip(stream: IO[bytes], count: int) -> None:
    # After any seek, zipfile no longer compares the checksum. So a header is read past.
    if count > HEAD_BYTES and stream.seekable():
        stream.seek(count, os.SEEK_SET)
        return
    while count and (block := stream.read(min(count, _BLOCK_BYTES))):
        count -= len(block)


def _cut_short(layout: Layout, found: int) -> str:
    return (
        f"it is cut short: the header declares a {shape_text(layout.shape)} array of "
        f"{format_bytes(layout.nbytes)}, and {format_bytes(found)} follow. Save or copy the file again."
    )
