"""Numbers that lie in a file as plain bytes: read them whole or in parts, and write them."""

import math
import os
from dataclasses import replace
from typing import IO, Any, Literal

import numpy as np

from cusolve_cli.files.origin import Origin, shape_text
from cusolve_cli.sources import Array, Box, Header, RawLayout, Source, is_on_device, members_of, slices_of

Order = Literal["C", "F"]

BFLOAT16 = np.dtype("<u2")
"""NumPy has no such type. It is the upper half of a single, and is read as one."""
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
