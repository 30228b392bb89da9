"""NumPy's .npy, read whole or in parts. `numpy.load` is not used, as it costs more than a small matrix."""

import functools
import io
import math
import re
import tokenize
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from cusolve_cli import sources
from cusolve_cli.files.origin import HEAD_BYTES, Origin, shape_text
from cusolve_cli.files.reading import Reading
from cusolve_cli.memory import format_bytes, host_free_bytes
from cusolve_cli.sources import Array, Box, FileArray, Header, RawLayout, Source, members_of, slices_of

StreamOpener = Callable[[], AbstractContextManager[Any]]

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
        self, origin: Origin, layout: Layout, opener: StreamOpener, start: int | None, name: str | None = None
    ) -> None:
        """`opener` gives the .npy as a stream. `start` is its place in the file, unless it is compressed."""
        is_raw = start == 0 and layout.stored.isnative
        raw = RawLayout(origin.path, layout.offset, layout.order == "F") if is_raw else None
        shape, dtype = layout.shape or (1, 1), layout.stored.newbyteorder("=")
        super().__init__(Header(origin.name, "npy" if name is None else "npz", shape, dtype, name, raw=raw))
        self.origin, self.layout, self.opener, self.start = origin, layout, opener, start
        self.whole: Array | None = None
        self.reads_in_parts = start is not None

    def read(self) -> Array:
        values = self._values(0, math.prod(self.header.shape))
        return values.reshape(self.header.shape, order=self.layout.order)

    def read_members(self, start: int, stop: int) -> Any:
        members, size = range(self.header.members)[start:stop], self.header.shape[-2:]
        if len(members) == self.header.members:
            return super().read_members(start, stop)
        first = members.start * math.prod(size)
        return self._part((len(members), *size), first, lambda whole: members_of(whole, start, stop))

    def read_box(self, box: Box) -> Any:
        return self._part(tuple(map(len, box)), None, lambda whole: whole[slices_of(box)])

    def _part(self, shape: tuple[int, ...], first: int | None, select: Callable[[Array], Array]) -> Array:
        """Read a part of this shape. `first` is where it starts, if it is one run of values in C order."""
        layout, first = self.layout, first if self.layout.order == "C" else None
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
            if (found := sum(map(stream.readinto, _byte_blocks(values)))) < values.nbytes:
                raise self.origin.invalid(_cut_short(self.layout, found))
            if (first + count) * stored.itemsize == self.layout.nbytes:
                stream.read(1)  # A compressed stream compares its checksum only at its end.
        return values if stored.isnative else values.byteswap(inplace=True)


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
    nbytes = math.prod(shape) * stored.itemsize
    return Layout(shape, stored, "F" if fortran_order else "C", len(header), nbytes)


@functools.lru_cache(maxsize=256)
def _format_header(shape: tuple[int, ...], descr: str, fortran_order: bool) -> bytes:
    stream = io.BytesIO()
    fields: Any = {"descr": descr, "fortran_order": fortran_order, "shape": tuple(map(int, shape))}
    npy_format.write_array_header_1_0(stream, fields)
    return stream.getvalue()


def _c_order_header(array: Any) -> bytes:
    return _format_header(tuple(array.shape), array.dtype.str, False)


def why_not_numeric(layout: Layout) -> str | None:
    if layout.stored.kind in "biufc":
        return None
    if layout.stored.hasobject:
        advice = "Save a sparse matrix with scipy.sparse.save_npz, and a dense one as a numeric array"
        return f"a pickled object array, which is never loaded. {advice}"
    if layout.stored.names:
        return "records with named fields. Convert them with NumPy's recfunctions.structured_to_unstructured"
    return f"values of type {layout.stored}, which are not numbers"


def write(path: str, array: Any) -> None:
    if isinstance(array, FileArray) and array.move_to(path, _c_order_header(array)):
        return
    with open(path, "wb") as stream:
        if not sources.is_on_device(array):
            write_stream(stream, array)
            return
        offset = stream.write(_c_order_header(array))
    if math.prod(array.shape):
        array.write_into(path, offset)


def write_stream(stream: IO[bytes], array: Any) -> None:
    """Write as `numpy.save` does. That function loses the cause of a failed write, such as a full disk."""
    if isinstance(array, FileArray):
        stream.write(_c_order_header(array))
        array.copy_to(stream)
        return
    array = sources.dense_on_host(array)
    stream.write(_format_header(array.shape, array.dtype.str, array.flags.fnc))
    stream.writelines(_byte_blocks(array.ravel("A")))


def _byte_blocks(values: Array) -> Iterator[memoryview]:
    content = values.view(np.uint8).data
    return (content[start : start + _BLOCK_BYTES] for start in range(0, len(content), _BLOCK_BYTES))


def _cut_short(layout: Layout, found: int) -> str:
    declared = f"a {shape_text(layout.shape)} array of {format_bytes(layout.nbytes)}"
    return f"it is cut short: the header declares {declared}, and {format_bytes(found)} follow. {SAVE_AGAIN}"
