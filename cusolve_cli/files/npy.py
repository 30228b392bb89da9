"""NumPy's .npy, read whole or in parts. `numpy.load` is not used, as it costs more than a small matrix."""

import functools
import io
import math
import re
import tokenize
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from cusolve_cli.files.origin import HEAD_BYTES, Origin, Reading, shape_text
from cusolve_cli.memory import format_bytes, host_free_bytes
from cusolve_cli.sources import (
    Array,
    Header,
    RawLayout,
    Source,
    dense_on_host,
    is_on_device,
    members_of,
    rows_of,
)

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

SAVE_AGAIN = "Save or copy the file again."
_BLOCK_BYTES = 1 << 24


class Layout(NamedTuple):
    """What a .npy header says."""

    shape: tuple[int, ...]
    stored: np.dtype[Any]
    order: Literal["C", "F"]
    offset: int
    nbytes: int


class NpySource(Source):
    """A .npy file, or one member of a .npz."""

    def __init__(
        self, origin: Origin, layout: Layout, opener: Opener, start: int | None, name: str | None = None
    ) -> None:
        """`opener` gives the .npy as a stream. `start` is its place in the file, unless it is compressed."""
        is_raw = start == 0 and layout.stored.isnative
        raw = RawLayout(origin.path, layout.offset, layout.order == "F") if is_raw else None
        shape, dtype = layout.shape or (1, 1), layout.stored.newbyteorder("=")
        super().__init__(Header(origin.name, "npy" if name is None else "npz", shape, dtype, name, raw=raw))
        self.origin, self.layout, self.opener, self.start = origin, layout, opener, start
        self.whole: Array | None = None

    def read(self) -> Array:
        values = self._values(0, math.prod(self.header.shape))
        return values.reshape(self.header.shape, order=self.layout.order)

    def read_members(self, start: int, stop: int) -> Any:
        rows, columns = self.header.shape[-2:]
        start, stop, _ = slice(start, stop).indices(self.header.members)
        if stop - start == self.header.members:
            return super().read_members(start, stop)
        shape = (max(stop - start, 0), rows, columns)
        return self._part(shape, start * rows * columns, lambda whole: members_of(whole, start, stop))

    def read_rows(self, start: int, stop: int) -> Any:
        shape, axis = list(self.header.shape), max(len(self.header.shape) - 2, 0)
        start, stop, _ = slice(start, stop).indices(shape[axis])
        shape[axis] = max(stop - start, 0)
        first = None if axis else start * math.prod(shape[1:])
        return self._part(tuple(shape), first, lambda whole: rows_of(whole, start, stop))

    def _part(self, shape: tuple[int, ...], first: int | None, select: Callable[[Array], Array]) -> Array:
        """A part of this shape. `first` is where it starts, if it is one run of values in C order."""
        layout = self.layout
        first = first if layout.order == "C" else None
        if layout.nbytes <= _BLOCK_BYTES:
            return select(self.read())
        if self.start is not None and (first is None or self.header.format == "npz"):
            # Its values may lie all over the file: let the system fetch them.
            self.origin.require_memory(math.prod(shape) * layout.stored.itemsize, "part of its array")
            with self.origin.naming_errors("NumPy", (ValueError,)):
                offset = self.start + layout.offset
                mapped = np.memmap(self.origin.path, layout.stored, "r", offset, layout.shape, layout.order)
                return np.array(select(mapped), self.header.dtype)
        # A compressed stream must be unpacked from its start for each part, so keep it all if there is room.
        if self.whole is None:
            if first is not None and (self.start is not None or 4 * layout.nbytes >= host_free_bytes()):
                return self._values(first, math.prod(shape)).reshape(shape)
            self.whole = self.read()
        return select(self.whole)

    def _values(self, first: int, count: int) -> Array:
        stored = self.layout.stored
        offset = self.layout.offset + first * stored.itemsize
        if self.header.format == "npy" and self.origin.head_is_whole:
            values = np.frombuffer(self.origin.head, stored, count, offset)
            return values if stored.isnative and values.flags.aligned else values.astype(self.header.dtype)
        self.origin.require_memory(count * stored.itemsize, f"a {shape_text(self.header.shape)} array")
        with self.opener() as stream:
            values = np.empty(count, self.header.dtype)
            # After any seek, zipfile no longer compares the checksum. So a header is read past.
            at = stream.seek(offset) if offset > HEAD_BYTES and stream.seekable() else 0
            while at < offset and (block := stream.read(min(offset - at, _BLOCK_BYTES))):
                at += len(block)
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


def read(origin: Origin, reading: Reading) -> Source:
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
    return NpySource(origin, layout, origin.open, None if origin.compression else 0)


def parse_header(head: bytes | bytearray, origin: Origin) -> Layout:
    start = 10 if head[6:7] == b"\x01" else 12
    try:
        return _layout_of(bytes(head[: start + int.from_bytes(head[8:start], "little")]))
    except (ValueError, TypeError, SyntaxError, LookupError, RecursionError, tokenize.TokenError) as error:
        raise origin.invalid(f"the .npy header is damaged or cut short. {SAVE_AGAIN}") from error


@functools.lru_cache(maxsize=256)
def _layout_of(header: bytes) -> Layout:
    """Cached, because the files of one folder mostly share one header."""
    # Python 2 wrote long integers as 3L, for which NumPy would print a warning.
    stream = io.BytesIO(re.sub(rb"(?<=\d)L(?=[,)])", b" ", header))
    major, _ = npy_format.read_magic(stream)
    # Version 3 differs from 2 only in how the names of fields are encoded.
    old, new = npy_format.read_array_header_1_0, npy_format.read_array_header_2_0
    shape, fortran_order, stored = {1: old, 2: new, 3: new}[major](stream, HEAD_BYTES)
    if len(shape) > 32 or not all(type(size) is int and 0 <= size < 2**56 for size in shape):
        raise ValueError(f"no array has the shape {shape}")
    return Layout(
        shape, stored, "F" if fortran_order else "C", len(header), math.prod(shape) * stored.itemsize
    )


@functools.lru_cache(maxsize=256)
def _format_header(shape: tuple[int, ...], descr: str, fortran_order: bool) -> bytes:
    stream = io.BytesIO()
    fields: Any = {"descr": descr, "fortran_order": fortran_order, "shape": tuple(map(int, shape))}
    npy_format.write_array_header_1_0(stream, fields)
    return stream.getvalue()


def why_not_numeric(layout: Layout) -> str | None:
    if layout.stored.kind in "biufc":
        return None
    if layout.stored.hasobject:
        return (
            "a pickled object array, which is never loaded. Save a sparse matrix with "
            "scipy.sparse.save_npz, and a dense one as a numeric array"
        )
    if layout.stored.names:
        return "records with named fields. Convert them with NumPy's recfunctions.structured_to_unstructured"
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


def _cut_short(layout: Layout, found: int) -> str:
    return (
        f"it is cut short: the header declares a {shape_text(layout.shape)} array of "
        f"{format_bytes(layout.nbytes)}, and {format_bytes(found)} follow. {SAVE_AGAIN}"
    )
