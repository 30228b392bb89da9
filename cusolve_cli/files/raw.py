"""`--read-as raw`: bare binary numbers, or one record of a Fortran unformatted file."""

import bisect
import itertools
import math
from dataclasses import replace
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files.binary import BinarySource, Order, native, read_exactly
from cusolve_cli.files.origin import Origin, shape_text
from cusolve_cli.files.reading import Raw, Reading
from cusolve_cli.sources import Array, Box, Header, Source

Piece = tuple[int, int]
"""The offset and the length of some of a record's values, in bytes."""
_MOST_PIECES = 1 << 16


class _Record(NamedTuple):
    byte_order: Literal["<", ">"]
    pieces: list[Piece]
    end: int

    @property
    def nbytes(self) -> int:
        return sum(length for _, length in self.pieces)


def read(origin: Origin, reading: Reading) -> Source:
    """A Fortran record is told by the lengths around it. They also show its byte order."""
    origin, raw = origin.unpacked(), reading.raw
    assert raw is not None, "`raw_of` sees to that."
    stored, start = np.dtype(raw.dtype), raw.offset or 0
    header, nbytes = Header(origin.name, "raw", raw.shape, stored), math.prod(raw.shape) * stored.itemsize
    records = _records_at(origin, start)
    for record in records:
        # With --offset, the user has picked one record among several.
        if record.nbytes == nbytes and (record.end == origin.size or raw.offset is not None):
            stored = stored if raw.dtype[0] in "<>" else stored.newbyteorder(record.byte_order)
            if len(record.pieces) == 1:
                return BinarySource(origin, header, stored, record.pieces[0][0], raw.order or "F")
            return _PiecedSource(origin, header, stored, raw.order or "F", record.pieces)
    if origin.size - start != nbytes or any(record.end == origin.size for record in records):
        raise _misfit(origin, raw, nbytes, records)
    return BinarySource(origin, header, stored, start, raw.order or "C")


def _records_at(origin: Origin, start: int) -> list[_Record]:
    """List each way in which a Fortran record starts here, with lengths of 4 or 8 bytes in either order."""
    found = []
    byte_orders: tuple[Literal["<", ">"], ...] = ("<", ">")
    with origin.open() as stream:
        for width, byte_order in itertools.product((4, 8), byte_orders):
            if pieces := _pieces_at(stream, start, origin.size, width, byte_order):
                found.append(_Record(byte_order, pieces, sum(pieces[-1]) + width))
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
        """Read `count` values from each of these places on. A piece may end inside a value."""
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


def _misfit(origin: Origin, raw: Raw, nbytes: int, records: list[_Record]) -> InvalidInputError:
    start = raw.offset or 0
    wanted = f"{shape_text(raw.shape)} values of {raw.dtype} take {nbytes:,} bytes"
    if not records:
        held = f"{max(origin.size - start, 0):,}" + (f" after the first {start:,}" if start else "")
        return origin.invalid(f"{wanted}, and it holds {held}. Check --shape, --dtype and --offset.")
    record = records[0]
    held = f"the Fortran record at byte {start} holds {record.nbytes:,}"
    if record.end == origin.size:
        return origin.invalid(f"{wanted}, and {held}. Check --shape and --dtype.")
    this_one = f"--offset {start} to take that one, or " if record.nbytes == nbytes else ""
    advice = f"Give {this_one}--offset {record.end} for the next."
    return origin.invalid(f"{wanted}, and {held}, with more after it. {advice}")
