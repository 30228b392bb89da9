"""The tagged elements that a MATLAB v5 file is made of, read forwards, packed or not."""

import struct
import zlib
from typing import IO

import numpy as np

from cusolve_cli.files.arrays import Array

_MATRIX = 14
_COMPRESSED = 15
# 16 to 18 are UTF-8, UTF-16 and UTF-32.
_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_TYPES |= {16: "u1", 17: "u2", 18: "u4"}
_STEP_BYTES = 1 << 22
_PACKED_STEP_BYTES = 1 << 16
_LONGEST_LABEL_BYTES = 1 << 20


class Elements:
    """One variable of the file. A damaged one raises ValueError or zlib.error."""

    def __init__(self, file: IO[bytes], offset: int, order: str) -> None:
        self.file = file
        self.order = order
        self.position = 0
        self.inflater = None
        file.seek(offset)
        kind, size = struct.unpack(order + "II", self.take(8))
        self.file_end = offset + 8 + size
        if kind == _COMPRESSED:
            self.inflater = zlib.decompressobj()
            self.position = 0
            kind, size = struct.unpack(order + "II", self.take(8))
        if kind != _MATRIX:
            raise ValueError(f"the element at byte {offset} is not a variable")
        self.end = 8 + size

    def move_to(self, position: int) -> None:
        if position < self.position:
            raise ValueError("its elements overlap")
        if self.inflater is None:
            self.file.seek(position - self.position, 1)
            self.position = position
        while self.position < position:
            self.take(min(position - self.position, _STEP_BYTES))

    def next_matrix(self) -> int:
        """Step into a struct's next field, and return where that ends."""
        self._align()
        kind, size = struct.unpack(self.order + "II", self.take(8))
        if kind != _MATRIX or self.position + size > self.end + 7:
            raise ValueError("a struct's field is not an array")
        return int(self.position + size)

    def next_array(self, most_bytes: int = _LONGEST_LABEL_BYTES, flags: int | None = None) -> Array:
        """`flags` is the length of a logical array, which MATLAB may store as bytes and label as doubles."""
        self._align()
        (kind,) = struct.unpack(self.order + "I", self.take(4))
        # A small element keeps its size in the upper half of its type.
        size = kind >> 16 or struct.unpack(self.order + "I", self.take(4))[0]
        if kind & 0xFFFF not in _TYPES or size > min(most_bytes, self.end - self.position):
            raise ValueError(f"an element has type {kind & 0xFFFF} and {size} bytes")
        return np.frombuffer(self.take(size), "u1" if size == flags else self.order + _TYPES[kind & 0xFFFF])

    def verify(self) -> None:
        """A packed variable's checksum is compared only at its end."""
        while self.inflater is not None and not self.inflater.eof:
            self._some(_STEP_BYTES)

    def take(self, count: int) -> bytearray:
        taken = bytearray()
        while len(taken) < count:
            if self.inflater is not None and self.inflater.eof:
                raise ValueError("a variable ends early")
            taken += self._some(min(count - len(taken), _STEP_BYTES))
        self.position += count
        return taken

    def _align(self) -> None:
        self.move_to(self.position + -self.position % 8)

    def _some(self, most: int) -> bytes:
        if self.inflater is None:
            packed = block = self.file.read(most)
        else:
            packed = self.inflater.unconsumed_tail or self.file.read(_PACKED_STEP_BYTES)
            block = self.inflater.decompress(packed, most)
        if not packed and not block:
            raise ValueError("a variable ends early")
        return block
