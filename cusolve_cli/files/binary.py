"""Numbers that lie in a file as plain bytes, and `--read-as raw`: bare binary, or a Fortran record."""

import bisect
import itertools
import math
import os
from dataclasses import replace
from typing import IO, Any, Literal

import numpy as np

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files.origin import Origin, Raw, Reading, shape_text
from cusolve_cli.sources import (
    Array,
    Box,
    Header,
    RawLayout,
    Source,
    is_on_device,
    members_of,
    slices_of,
)

Order = Literal["C", "F"]
Piece = tuple[int, int]
"""The offset and the length of some of a record's values, in bytes."""

BFLOAT16 = np.dtype("<u2")
"""NumPy has no such type. It is the upper half of a single, and is read as one."""
_MOST_PIECES = 1 << 16
_BLOCK_VALUES = 1 << 21


class BinarySource(Source):
    """A dense array at an offset in a plain file. Whoever makes one has checked that the file holds it."""

    reads_in_parts = True

    def __init__(
        self, origin: Origin, header: Header, stored: np.dtype[Any], offset: int, order: Order = "C"
    ) -> None:
        """If the file has a type of two bytes and the header single precision, the values are widened."""
        self.half: Any = None
        if stored.itemsize == 2 and header.dtype == np.float32:
            self.half = "float16" if stored.kind == "f" else "bfloat16"
        dtype = np.dtype(np.float32) if self.half else native(stored)
        raw = RawLayout(origin.path, offset, order == "F", self.half) if stored.isnative else None
        super().__init__(replace(header, shape=header.shape or (1, 1), dtype=dtype, raw=raw))
        self.origin, self.stored, self.offset, self.order = origin, stored, offset, order

    def rename(self, path: str) -> None:
        """Give the header another file's name: that of an index, by which the user knows this array."""
        self.header = replace(self.header, path=path)

    def read(self) -> Array:
        stored = self._room_for(math.prod(self.header.shape))
        read_exactly(self.origin, self.offset, stored)
        return self._decoded(stored).reshape(self.header.shape, order=self.order)

    def read_box(self, box: Box) -> Array:
        return self._copied(self._mapped()[slices_of(box)])

    def read_members(self, start: int, stop: int) -> Any:
        if len(range(self.header.members)[start:stop]) == self.header.members:
            return super().read_members(start, stop)
        return self._copied(members_of(self._mapped(), start, stop))

    def _mapped(self) -> Array:
        with self.origin.naming_errors("binary", (ValueError,)):
            return np.memmap(self.origin.path, self.stored, "r", self.offset, self.header.shape, self.order)

    def _copied(self, part: Array) -> Array:
        stored = self._room_for(part.size).reshape(part.shape)
        stored[...] = part
        return self._decoded(stored)

    def _room_for(self, count: int) -> Array:
        needed = count * (self.header.dtype.itemsize + (self.stored.itemsize if self.half else 0))
        self.origin.require_memory(needed, f"a {shape_text(self.header.shape)} array")
        with self.origin.naming_errors():
            return np.empty(count, self.stored)

    def _decoded(self, stored: Array) -> Array:
        with self.origin.naming_errors():
            if self.half == "bfloat16":
                return np.asarray(np.left_shift(stored, 16, dtype=np.uint32)).view(np.float32)
            if self.half or stored.dtype.isnative:
                return stored.astype(self.header.dtype, copy=False)
            return stored.byteswap(inplace=True).view(self.header.dtype)


def native(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The same type in this machine's byte order, without the metadata that h5py attaches."""
    return np.dtype(stored.newbyteorder("=").str)


def read_exactly(origin: Origin, offset: int, into: Array) -> None:
    with origin.open() as stream:
        stream.seek(offset)
        if stream.readinto(into.view(np.uint8).data) < into.nbytes:  # type: ignore[attr-defined]
            raise origin.invalid("it was cut short while it was being read.")


def write_values(stream: IO[bytes], array: Any) -> None:
    """Write a dense array's bytes in C order, from the host or the GPU, where a named file stands now."""
    if not (count := math.prod(array.shape)):
        return
    if is_on_device(array):
        stream.flush()
        array.write_into(stream.name, stream.tell())
        stream.seek(count * array.dtype.itemsize, os.SEEK_CUR)
        return
    array = np.atleast_1d(array)
    step = max(_BLOCK_VALUES // (count // len(array)), 1)
    for start in range(0, len(array), step):
        stream.write(array[start : start + step].ravel().view(np.uint8).data)


def read_raw(origin: Origin, reading: Reading) -> Source:
    """A Fortran record is told by the lengths around it. They also show its byte order."""
    origin, raw = origin.unpacked(), reading.raw
    assert raw is not None, "`raw_of` sees to that."
    stored, start = np.dtype(raw.dtype), raw.offset or 0
    header, nbytes = Header(origin.name, "raw", raw.shape, stored), math.prod(raw.shape) * stored.itemsize
    records = _records_at(origin, start)
    for byte_order, pieces, end in records:
        # With --offset, the user has picked one record among several.
        if sum(length for _, length in pieces) == nbytes and (end == origin.size or raw.offset is not None):
            stored = stored if raw.dtype[0] in "<>" else stored.newbyteorder(byte_order)
            return _record_source(origin, header, stored, raw.order or "F", pieces)
    if origin.size - start != nbytes or any(end == origin.size for _, _, end in records):
        raise _misfit(origin, raw, nbytes, records)
    return BinarySource(origin, header, stored, start, raw.order or "C")


Record = tuple[Literal["<", ">"], list[Piece], int]
"""Its byte order, its pieces, and where it ends."""


def _records_at(origin: Origin, start: int) -> list[Record]:
    """List each way in which a Fortran record starts here, with lengths of 4 or 8 bytes in either order."""
    found: list[Record] = []
    byte_orders: tuple[Literal["<", ">"], ...] = ("<", ">")
    with origin.open() as stream:
        for width, byte_order in itertools.product((4, 8), byte_orders):
            if pieces := _pieces_at(stream, start, origin.size, width, byte_order):
                found.append((byte_order, pieces, sum(pieces[-1]) + width))
    return found


def _pieces_at(stream: IO[bytes], at: int, size: int, width: int, byte_order: str) -> list[Piece]:
    """A record past 2 GiB comes in pieces. A negative length before one says that another follows."""

    def length_at(offset: int) -> int:
        stream.seek(min(offset, size))
        marker = stream.read(width)
        whole = len(marker) == width
        return int.from_bytes(marker, "little" if byte_order == "<" else "big", signed=True) if whole else 0

    pieces: list[Piece] = []
    while len(pieces) < _MOST_PIECES and (length := length_at(at)):
        if abs(length_at(at + width + abs(length))) != abs(length):
            break
        pieces.append((at + width, abs(length)))
        if length > 0:
            return pieces
        at += abs(length) + 2 * width
    return []


def _record_source(
    origin: Origin, header: Header, stored: np.dtype[Any], order: Order, pieces: list[Piece]
) -> Source:
    if len(pieces) == 1:
        return BinarySource(origin, header, stored, pieces[0][0], order)
    return _PiecedSource(origin, header, stored, order, pieces)


class _PiecedSource(Source):
    """A Fortran record past 2 GiB, whose values are parted by the lengths of its pieces."""

    def __init__(
        self, origin: Origin, header: Header, stored: np.dtype[Any], order: Order, pieces: list[Piece]
    ) -> None:
        super().__init__(replace(header, dtype=native(stored)))
        self.origin, self.stored, self.order, self.pieces = origin, stored, order, pieces
        self.ends = list(itertools.accumulate(length for _, length in pieces))
        self.reads_in_parts = len(header.shape) <= 2

    def read(self) -> Array:
        shape = self.header.shape
        return self._runs([0], math.prod(shape)).reshape(shape, order=self.order)

    def read_box(self, box: Box) -> Any:
        if not self.reads_in_parts or not all(kept and kept.step == 1 for kept in box):
            return super().read_box(box)
        axes = slice(None, None, -1 if self.order == "F" else 1)
        (slow, fast), size = [range(1), *box[axes]][-2:], self.header.shape[axes][-1]
        if len(fast) == size:
            values = self._runs([slow.start * size], len(slow) * size)
        else:
            values = self._runs([line * size + fast.start for line in slow], len(fast))
        return values.reshape([len(kept) for kept in box], order=self.order)

    def _runs(self, firsts: list[int], count: int) -> Array:
        """So many values from each of these places on. A piece may end inside a value."""
        nbytes = count * self.stored.itemsize
        self.origin.require_memory(2 * len(firsts) * nbytes, f"a {shape_text(self.header.shape)} array")
        content = np.empty((len(firsts), nbytes), np.uint8)
        for first, rest in zip(firsts, content, strict=True):
            at = first * self.stored.itemsize
            while rest.size:
                index = bisect.bisect(self.ends, at)
                left = self.ends[index] - at
                read_exactly(self.origin, sum(self.pieces[index]) - left, rest[:left])
                at, rest = at + left, rest[left:]
        return content.view(self.stored).astype(self.header.dtype, copy=False).reshape(-1)


def _misfit(origin: Origin, raw: Raw, nbytes: int, records: list[Record]) -> InvalidInputError:
    start = raw.offset or 0
    wanted = f"{shape_text(raw.shape)} values of {raw.dtype} take {nbytes:,} bytes"
    if not records:
        held = f"{max(origin.size - start, 0):,}" + (f" after the first {start:,}" if start else "")
        return origin.invalid(f"{wanted}, and it holds {held}. Check --shape, --dtype and --offset.")
    _, pieces, end = records[0]
    held = f"the Fortran record at byte {start} holds {sum(length for _, length in pieces):,}"
    if end == origin.size:
        return origin.invalid(f"{wanted}, and {held}. Check --shape and --dtype.")
    fits = sum(length for _, length in pieces) == nbytes
    advice = "Give " + f"--offset {start} to take that one, or " * fits + f"--offset {end} for the next."
    return origin.invalid(f"{wanted}, and {held}, with more after it. {advice}")
