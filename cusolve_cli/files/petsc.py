"""PETSc's binary files: matrices and vectors one after another, with big-endian numbers.

A file does not say how wide its numbers are. That follows from the one width at which its objects fill it.
"""

import functools
import struct
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from cusolve_cli.files.binary import BinarySource, read_exactly
from cusolve_cli.files.container import Container, Item
from cusolve_cli.files.origin import Origin, shape_text
from cusolve_cli.sources import DeferredSource, Header, Source

_MATRIX, _VECTOR, _INDEX_SET = 1211216, 1211214, 1211218
_NAMES = {_MATRIX: "A", _VECTOR: "b", _INDEX_SET: "is"}
_DENSE = -1
# A complex single is as wide as a double, and a real quadruple as a complex double. The usual one is taken.
_SCALARS = tuple(map(np.dtype, (">f8", ">c16", ">f4")))
_MOST_OBJECTS = 200_000
_LONGEST_AXIS = 2**56


class _Object(NamedTuple):
    kind: int
    shape: tuple[int, ...]
    entries: int | None
    """Of a sparse matrix."""
    start: int
    """Where its header ends."""


class PetscContainer(Container):
    """The matrices are named A, A2, A3 and so on, the vectors b, b2, and the index sets is, is2."""

    format = "petsc"

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self._index = np.dtype(">i4" if any(origin.head[:4]) else ">i8")
        with origin.open() as stream:
            readings = {scalar: self._objects(stream, scalar.itemsize) for scalar in _SCALARS}
        fitting = [scalar for scalar, objects in readings.items() if isinstance(objects, list)]
        if not fitting:
            raise origin.invalid(f"the PETSc file is damaged or cut short ({readings[_SCALARS[0]]}).")
        self._scalar, found = fitting[0], readings[fitting[0]]
        assert isinstance(found, list)
        self._found = found

    def items(self) -> Iterator[tuple[str, Item]]:
        counts: Counter[int] = Counter()
        for found in self._found:
            counts[found.kind] += 1
            name = _NAMES[found.kind] + (str(counts[found.kind]) if counts[found.kind] > 1 else "")
            yield name, self._source(found, name if len(self._found) > 1 else None)

    def open(self, name: str | None) -> Source:
        """A file of one matrix and then vectors is a system, as PETSc's own examples save it."""
        kinds = [found.kind for found in self._found]
        is_system = kinds[0] == _MATRIX and kinds.count(_MATRIX) == 1 and _VECTOR in kinds
        source = super().open("A" if name is None and is_system else name)
        if is_system and source.header.dataset == "A":
            source.find_right_hand_side = functools.partial(self.open, "b")
        return source

    def _objects(self, stream: IO[bytes], scalar_bytes: int) -> list[_Object] | str:
        """List the objects, or say why they do not fill the file if its numbers have this width."""
        width, size = self._index.itemsize, self.origin.size
        objects: list[_Object] = []
        at = 0
        while at < size:
            stream.seek(at)
            head = stream.read(4 * width).ljust(4 * width, b"\0")
            kind, rows, columns, entries = struct.unpack(">4i" if width == 4 else ">4q", head)
            sizes = (rows, columns) if kind == _MATRIX else (rows,)
            are_sizes = all(0 <= size < _LONGEST_AXIS for size in sizes)
            if kind not in _NAMES or not are_sizes or (kind == _MATRIX and entries < _DENSE):
                return f"no matrix or vector starts at byte {at:,}"
            if len(objects) == _MOST_OBJECTS:
                return f"it holds more than the limit of {_MOST_OBJECTS:,} objects"
            if kind != _MATRIX:
                found, length = _Object(kind, sizes, None, at + 2 * width), rows
                length *= scalar_bytes if kind == _VECTOR else width
            elif entries == _DENSE:
                found, length = _Object(kind, sizes, None, at + 4 * width), rows * columns * scalar_bytes
            else:
                found = _Object(kind, sizes, entries, at + 4 * width)
                length = (rows + entries) * width + entries * scalar_bytes
            if (at := found.start + length) > size:
                return f"an array of {shape_text(sizes)} ends at byte {at:,} of {size:,}"
            objects.append(found)
        return objects

    def _source(self, found: _Object, name: str | None) -> Source:
        stored = self._index if found.kind == _INDEX_SET else self._scalar
        dtype = np.dtype(stored.newbyteorder("=").str)
        header = Header(self.origin.name, self.format, found.shape, dtype, name, found.entries)
        if found.entries is None:
            source: Source = BinarySource(self.origin, header, stored, found.start)
        else:
            source = DeferredSource(self.origin, header, lambda _: self._read_sparse(found, header))
        if self._scalar.itemsize == 4:
            doubt = "its size fits single precision. If PETSc wrote doubles, the file is cut short"
            source.warnings.append(f"{self.origin.label}: {doubt}.")
        return source

    def _read_sparse(self, found: _Object, header: Header) -> Any:
        from cusolve_cli.files import assembly  # It loads SciPy, which a vector does not need.

        rows, entries = found.shape[0], found.entries or 0
        assembly.require_room(self.origin, found.shape, entries, header.dtype)
        integers, values = np.empty(rows + entries, self._index), np.empty(entries, self._scalar)
        read_exactly(self.origin, found.start, integers)
        read_exactly(self.origin, found.start + integers.nbytes, values)
        pointers = np.concatenate([[0], np.cumsum(integers[:rows], dtype=np.int64)])
        if pointers[-1] != entries:
            cause = f"its rows hold {pointers[-1]:,} entries, and its header declares {entries:,}"
            raise self.origin.invalid(f"the PETSc file is damaged ({cause}).")
        arrays = pointers, integers[rows:], values.astype(header.dtype)
        return assembly.from_compressed(self.origin, "csr", found.shape, arrays)
