"""PETSc's binary files: matrices and vectors one after another, with big-endian numbers.

A file does not say how wide its numbers are. That follows from the width at which its objects fill it.
Where two types have that width, the values or --dtype say which.
"""

import functools
import itertools
import math
import struct
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from cusolve_cli.files import petsc_scalars
from cusolve_cli.files.binary import BinarySource, native, read_exactly
from cusolve_cli.files.container import Container, Item
from cusolve_cli.files.origin import Origin, shape_text
from cusolve_cli.files.petsc_scalars import Scalar
from cusolve_cli.sources import Array, DeferredSource, Header, Source

_MATRIX, _VECTOR, _INDEX_SET = 1211216, 1211214, 1211218
_NAMES = {_MATRIX: "A", _VECTOR: "b", _INDEX_SET: "is"}
_DENSE = -1
_MOST_OBJECTS = 200_000
_LONGEST_AXIS = 2**56
# A sample ends at so many distinct values, or after so many blocks that are not all zeros.
_SAMPLE_VALUES, _SAMPLE_BLOCKS = 64, 32
_BLOCK_BYTES = 1 << 15


class _Object(NamedTuple):
    kind: int
    shape: tuple[int, ...]
    entries: int | None
    """Of a sparse matrix."""
    start: int
    """Where its header ends."""
    values_start: int
    """After the indices of a sparse matrix."""
    stop: int


class PetscContainer(Container):
    """The matrices are named A, A2, A3 and so on, the vectors b, b2, and the index sets is, is2."""

    format = "petsc"

    def __init__(self, origin: Origin, dtype: str | None = None) -> None:
        """`dtype` is the code of a `Scalar`, if the user gave one."""
        super().__init__(origin)
        self._index = np.dtype(">i4" if any(origin.head[:4]) else ">i8")
        candidates = [petsc_scalars.BY_CODE[dtype]] if dtype else petsc_scalars.USUAL
        with origin.open() as stream:
            readings = {scalar: self._objects(stream, scalar.width) for scalar in candidates}
        fitting = {scalar: objects for scalar, objects in readings.items() if isinstance(objects, list)}
        if not fitting:
            cause = str(readings[candidates[0]])
            misfit = origin.invalid(f"the PETSc file does not hold --dtype {dtype}, or is damaged ({cause}).")
            raise misfit if dtype else origin.damaged("PETSc", cause)
        # Too wide a type can fit by taking later objects for values. Too narrow a one finds no next object.
        self._scalar, self._found = max(fitting.items(), key=lambda reading: len(reading[1]))
        self._doubts: list[str] = []
        if dtype is None:
            with np.errstate(all="ignore"):  # A wrong reading has NaNs and overflows.
                self._scalar, self._doubts = self._told_by_values(self._scalar)
        if self._scalar.is_quad:
            self._doubts.append(f"its {self._scalar.name}s are rounded to double precision.")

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

    def _told_by_values(self, usual: Scalar) -> tuple[Scalar, list[str]]:
        """Choose between the types of this one's width, and say what doubt remains."""
        if usual.code == "f4":
            return usual, ["its size fits single precision. If PETSc wrote doubles, the file is cut short."]
        if (rare := petsc_scalars.RARE.get(usual.width)) is None:
            return usual, []
        sample = self._sample(usual.width)
        if petsc_scalars.is_certainly_rare(usual, sample):
            taken, other = rare, usual
        elif petsc_scalars.may_be_rare(usual, sample):
            taken, other = usual, rare
        else:
            return usual, []
        example = np.frombuffer(sample[0], np.uint8)
        first, otherwise = (str(one.decoded(example)[0]).strip("()") for one in (taken, other))
        doubt = (
            f"its values look like those of a {rare.name} build of PETSc, whose files do not name their "
            f"type. They are read as {taken.name}s, which gives {first} for what may be {otherwise}. "
            f"Give --dtype {taken.code} if that is right, and --dtype {other.code} if not."
        )
        if all(found.kind != _MATRIX for found in self._found):  # No flag says how B is read.
            doubt += " For a right-hand side, give it to cusolve convert."
        return taken, [doubt]

    def _sample(self, width: int) -> list[bytes]:
        """Take the bytes of the first distinct values that are not zero."""
        values: dict[bytes, None] = {}
        for block in itertools.islice(self._nonzero_blocks(), _SAMPLE_BLOCKS):
            values |= dict.fromkeys(np.frombuffer(block, f"V{width}").tolist())
            if len(values) > _SAMPLE_VALUES:
                break
        return [value for value in values if any(value.removeprefix(b"\x80"))][:_SAMPLE_VALUES]

    def _nonzero_blocks(self) -> Iterator[bytes]:
        with self.origin.open() as stream:
            for found in (found for found in self._found if found.kind != _INDEX_SET):
                stream.seek(found.values_start)
                for at in range(found.values_start, found.stop, _BLOCK_BYTES):
                    if (block := stream.read(min(_BLOCK_BYTES, found.stop - at))) != bytes(len(block)):
                        yield block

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
            is_sparse = kind == _MATRIX and entries != _DENSE
            start = at + (4 if kind == _MATRIX else 2) * width
            values_start = start + ((rows + entries) * width if is_sparse else 0)
            count = entries if is_sparse else math.prod(sizes)
            if (at := values_start + count * (width if kind == _INDEX_SET else scalar_bytes)) > size:
                return f"an array of {shape_text(sizes)} ends at byte {at:,} of {size:,}"
            objects.append(_Object(kind, sizes, entries if is_sparse else None, start, values_start, at))
        return objects

    def _source(self, found: _Object, name: str | None) -> Source:
        dtype = native(self._index) if found.kind == _INDEX_SET else self._scalar.dtype
        header = Header(self.origin.name, self.format, found.shape, dtype, name, found.entries)
        source: Source
        if found.entries is not None:
            source = DeferredSource(self.origin, header, lambda _: self._read_sparse(found, header))
        elif self._scalar.is_quad and found.kind != _INDEX_SET:
            source = DeferredSource(self.origin, header, lambda _: self._values(found).reshape(found.shape))
        else:
            source = BinarySource(self.origin, header, dtype.newbyteorder(">"), found.start)
        source.warnings += [f"{self.origin.label}: {doubt}" for doubt in self._doubts]
        return source

    def _values(self, found: _Object) -> Array:
        nbytes = found.stop - found.values_start
        self.origin.require_memory((4 if self._scalar.is_quad else 2) * nbytes, "its values")
        read_exactly(self.origin, found.values_start, content := np.empty(nbytes, np.uint8))
        return self._scalar.decoded(content)

    def _read_sparse(self, found: _Object, header: Header) -> Any:
        from cusolve_cli.files import assembly  # It loads SciPy, which a vector does not need.

        rows, entries = found.shape[0], found.entries or 0
        assembly.require_room(self.origin, found.shape, entries, header.dtype)
        read_exactly(self.origin, found.start, integers := np.empty(rows + entries, self._index))
        pointers = np.concatenate([[0], np.cumsum(integers[:rows], dtype=np.int64)])
        if pointers[-1] != entries:
            cause = f"its rows hold {pointers[-1]:,} entries, and its header declares {entries:,}"
            raise self.origin.invalid(f"the PETSc file is damaged ({cause}).")
        arrays = pointers, integers[rows:], self._values(found)
        return assembly.from_compressed(self.origin, "csr", found.shape, arrays)
