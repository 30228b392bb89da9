"""MATLAB's .mat files up to version 7.

Versions 5 to 7 are parsed here. `scipy.io.loadmat` trusts a damaged file's sizes and indices, so that one
changed bit can crash the process, and it cannot show a struct's fields without loading them all.
"""

import functools
import math
import re
import struct
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from cusolve_cli.errors import UnavailableError
from cusolve_cli.files.arrays import Array, DeferredSource, as_double, is_sparse, on_host
from cusolve_cli.files.container import REPORT_NAME, Container, Item
from cusolve_cli.files.origin import Origin, shape_text
from cusolve_cli.memory import format_bytes
from cusolve_cli.sources import ArraySource, Header

_MATRIX = 14
_COMPRESSED = 15
# 16 to 18 are UTF-8, UTF-16 and UTF-32.
_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_TYPES |= {16: "u1", 17: "u2", 18: "u4"}
_STEP_BYTES = 1 << 22
_PACKED_STEP_BYTES = 1 << 16
_LONGEST_LABEL_BYTES = 1 << 20
_HEADER_BYTES = 128
_STRUCT, _CHAR, _SPARSE, _OPAQUE = 2, 4, 5, 17
_OTHER_CLASSES = {1: "a cell array", _STRUCT: "an array of structs", _CHAR: "text"}
_COMPLEX_FLAG, _LOGICAL_FLAG = 0x800, 0x200
_DAMAGE = (ValueError, IndexError, zlib.error, RecursionError)
# In the order of their codes in a v5 file, which start at 6. `logical` has a flag there, not a code.
NUMERIC_CLASSES = {
    "double": "f8",
    "single": "f4",
    "int8": "i1",
    "uint8": "u1",
    "int16": "i2",
    "uint16": "u2",
    "int32": "i4",
    "uint32": "u4",
    "int64": "i8",
    "uint64": "u8",
    "logical": "?",
}
_DTYPES = dict(zip(range(6, 16), NUMERIC_CLASSES.values(), strict=False))
# MATLAB has no one-dimensional arrays, so cusolve lists its vectors in the free text that opens the file.
_OWN_BANNER = b"MATLAB 5.0 MAT-file, written by cusolve. Vectors:"
_BANNER_BYTES = 116
_LARGEST_VARIABLE_BYTES = 2**31 - 1024


class _Elements:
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


class _Variable(NamedTuple):
    name: str
    flags: int
    shape: tuple[int, ...]
    capacity: int
    """How many entries a sparse matrix has room for."""
    offset: int
    """Of the top-level variable, in the file."""
    position: int
    """Of the values, within that variable once it is unpacked."""

    @property
    def code(self) -> int:
        return self.flags & 0xFF

    @property
    def dtype(self) -> np.dtype[Any]:
        real = np.dtype(bool if self.flags & _LOGICAL_FLAG else _DTYPES.get(self.code, float))
        return np.result_type(real, np.complex64) if self.flags & _COMPLEX_FLAG else real


class Matlab5Container(Container):
    separator = "."

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self.order = "<" if origin.head[126:128] == b"IM" else ">"

    def items(self) -> Iterator[tuple[str, Item]]:
        return ((variable.name, self._item(variable)) for variable in self._variables)

    def report(self) -> str | None:
        for variable in self._variables:
            if variable.name == REPORT_NAME and variable.code == _CHAR:
                with self._at(variable) as elements:
                    units = elements.next_array(4 * math.prod(variable.shape))
                    text = units.astype(units.dtype.newbyteorder("<")).tobytes()
                    return text.decode({1: "utf-8", 2: "utf-16-le"}.get(units.itemsize, "utf-32-le"))
        return None

    @functools.cached_property
    def _variables(self) -> list[_Variable]:
        """Where a name was saved twice, as by appending, the later one counts."""
        by_top_name: dict[str, list[_Variable]] = {}
        offset = _HEADER_BYTES
        with self._file() as file:
            while offset < self.origin.size:
                elements = _Elements(file, offset, self.order)
                if elements.file_end > self.origin.size:
                    raise ValueError(f"a variable ends at byte {elements.file_end} of {self.origin.size}")
                if variables := list(_walk(elements, offset, None)):
                    by_top_name[variables[0].name.split(self.separator)[0]] = variables
                offset = elements.file_end
        # The variable with no name holds MATLAB's own records.
        return [variable for name, variables in by_top_name.items() if name for variable in variables]

    def _item(self, variable: _Variable) -> Item:
        shape = variable.shape
        if variable.code == _SPARSE and len(shape) == 2:
            header = Header(self.origin.name, "mat", shape, variable.dtype, variable.name, variable.capacity)
            return DeferredSource(self.origin, header, lambda _: self._read_sparse(variable))
        if variable.code not in _DTYPES:
            return f"{_OTHER_CLASSES.get(variable.code, 'a MATLAB object')}, not a numeric array"
        if variable.name in _own_vectors(self.origin) and shape[1:] == (1,):
            shape = shape[:1]
        header = Header(self.origin.name, "mat", shape, variable.dtype, variable.name)
        source = DeferredSource(
            self.origin, header, lambda _: self._read_dense(variable).reshape(shape, order="F")
        )
        source.warnings += stack_warnings(self.origin, header)
        return source

    def _read_dense(self, variable: _Variable) -> Array:
        count = math.prod(variable.shape)
        what = f"{variable.name!r}, of {shape_text(variable.shape)},"
        self.origin.require_memory(2 * count * variable.dtype.itemsize, what)
        with self._at(variable) as elements:
            values = _values(elements, variable, count, count)
            elements.verify()
        return values

    def _read_sparse(self, variable: _Variable) -> Any:
        from cusolve_cli.files import assembly

        assembly.require_room(self.origin, variable.shape, variable.capacity, variable.dtype)
        with self._at(variable) as elements:
            rows = elements.next_array(8 * max(variable.capacity, 1))
            pointers = elements.next_array(8 * (variable.shape[1] + 1))
            values = _values(elements, variable, int(pointers[-1]), max(variable.capacity, 1))
            elements.verify()
        return assembly.from_compressed(self.origin, "csc", variable.shape, (pointers, rows, values))

    @contextmanager
    def _file(self) -> Iterator[IO[bytes]]:
        with self.origin.naming_errors("MATLAB", _DAMAGE), self.origin.open() as file:
            yield file

    @contextmanager
    def _at(self, variable: _Variable) -> Iterator[_Elements]:
        with self._file() as file:
            elements = _Elements(file, variable.offset, self.order)
            elements.move_to(variable.position)
            yield elements


def _walk(elements: _Elements, offset: int, field: str | None) -> Iterator[_Variable]:
    """The array that starts here, or the fields of the struct that does."""
    flags, capacity = map(int, _integers(elements))
    shape = () if flags & 0xFF == _OPAQUE else tuple(map(int, _integers(elements)))
    if min(shape, default=0) < 0 or len(shape) > 32 or (len(shape) < 2 and flags & 0xFF != _OPAQUE):
        raise ValueError(f"an array has the shape {shape[:8]}")
    own_name = _name(elements.next_array().tobytes())
    variable = _Variable(field or own_name, flags, shape, capacity, offset, elements.position)
    if variable.code != _STRUCT or math.prod(shape) != 1:
        yield variable
        return
    width = int(_integers(elements)[0])
    names = elements.next_array().tobytes()
    for start in range(0, len(names), max(width, 1)):
        end = elements.next_matrix()
        if end > elements.position:
            yield from _walk(elements, offset, f"{variable.name}.{_name(names[start : start + width])}")
        if start + width < len(names):
            elements.move_to(end)


def _values(elements: _Elements, variable: _Variable, count: int, capacity: int) -> Array:
    """MATLAB stores each part in the narrowest type that holds it, whatever the array's class."""
    parts = []
    for _ in range(2 if variable.flags & _COMPLEX_FLAG else 1):
        part = elements.next_array(8 * capacity, flags=count if variable.flags & _LOGICAL_FLAG else None)
        if not count <= part.size <= capacity:
            raise ValueError(f"{variable.name!r} declares {count} values and holds {part.size}")
        parts.append(part[:count])
    with np.errstate(invalid="ignore", over="ignore"):
        values = parts[0].astype(variable.dtype, copy=False)
        if len(parts) == 2:
            values.imag = parts[1]
    return values


def _integers(elements: _Elements) -> Array:
    numbers = elements.next_array()
    if numbers.dtype.kind == "f":
        raise ValueError("a size is not a whole number")
    return numbers


def _name(padded: bytes) -> str:
    return padded.split(b"\0")[0].decode("utf-8", "replace")


class Matlab4Container(Container):
    """Version 4, which simulation tools still write. It has no structs and no compression."""

    separator = "."

    def items(self) -> Iterator[tuple[str, Item]]:
        import scipy.io

        from cusolve_cli.files import assembly

        damage = (ValueError, TypeError, LookupError, OverflowError, Warning, scipy.io.matlab.MatReadError)
        self.origin.require_memory(3 * self.origin.size, "it")
        with (
            self.origin.naming_errors("MATLAB", damage),
            self.origin.open() as file,
            warnings.catch_warnings(),
        ):
            # SciPy only warns of a byte order that it cannot read.
            warnings.simplefilter("error", UserWarning)
            variables = scipy.io.loadmat(file, spmatrix=False)
        for name, array in variables.items():
            if array.dtype.kind not in "iufc":
                yield name, "text, not a numeric array"
                continue
            if is_sparse(array):
                assembly.require_room(self.origin, array.shape, array.nnz, array.dtype)
                array = assembly.from_coordinates(self.origin, array.shape, (*array.coords, array.data))
            else:
                array = np.asarray(array, array.dtype.newbyteorder("="))
            entries = array.nnz if is_sparse(array) else None
            header = Header(self.origin.name, "mat", array.shape, array.dtype, name, entries)
            yield name, ArraySource(array, header)


def _own_vectors(origin: Origin) -> list[str]:
    if not origin.head.startswith(_OWN_BANNER):
        return []
    return origin.head[len(_OWN_BANNER) : _BANNER_BYTES].decode("ascii", "replace").split()


def stack_warnings(origin: Origin, header: Header) -> list[str]:
    if len(header.shape) < 3 or origin.head.startswith(_OWN_BANNER):
        return []
    return [
        f"{origin.label}: {header.dataset!r} is {shape_text(header.shape)}, and is read as {header.members} "
        f"matrices of {shape_text(header.shape[-2:])}. If they are MATLAB's pages, save permute(A, [3 1 2])."
    ]


def write(path: str, arrays: Mapping[str, Any], report: Callable[[], str] | None) -> None:
    """Write version 5, which MATLAB, Octave and SciPy all load."""
    import scipy.io

    for name, array in arrays.items():
        _require_fit(name, array)
    banner = _OWN_BANNER
    for name, array in arrays.items():
        if len(array.shape) == 1 and len(banner) + 1 + len(name) <= _BANNER_BYTES:
            banner += b" " + name.encode()
    with open(path, "wb") as stream:
        # The version, and the letters whose order shows the byte order. `savemat` adds to a begun file.
        stream.write(banner.ljust(_BANNER_BYTES) + bytes(8) + np.array([0x0100, 0x4D49], np.uint16).tobytes())
        for name, array in arrays.items():
            scipy.io.savemat(stream, {name: _in_matlab_class(on_host(array))})
        if report is not None:
            scipy.io.savemat(stream, {REPORT_NAME: report()})


def _require_fit(name: str, array: Any) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", name):
        raise UnavailableError(
            f"{name!r} cannot name a MATLAB variable. Use letters, digits and underscores."
        )
    if is_sparse(array):
        size = array.nnz * (20 if array.dtype.kind == "c" else 12) + 4 * array.shape[1]
    else:
        size = math.prod(array.shape) * array.dtype.itemsize
    if max(size, *array.shape) > _LARGEST_VARIABLE_BYTES:
        raise UnavailableError(
            f"{name} takes {format_bytes(size)}, and a variable in a .mat file holds at most 2 GiB and "
            "2³¹ rows. Use h5, which MATLAB reads with h5read."
        )


def _in_matlab_class(array: Any) -> Any:
    if is_sparse(array):
        return _sparse_double(array)
    if array.dtype == np.float16:
        array = array.astype(np.float32)
    elif array.dtype in (np.longdouble, np.clongdouble):
        array = as_double(array, "mat")
    return array.reshape(array.size, 1) if array.ndim < 2 else array


def _sparse_double(matrix: Any) -> Any:
    """MATLAB's sparse matrices are double or logical."""
    if matrix.dtype.kind in "iu":
        if matrix.nnz and max(int(matrix.data.max()), -int(matrix.data.min())) > 2**53:
            raise UnavailableError("Sparse integers above 2⁵³ would lose digits as mat. Use mtx, npz or h5.")
        return matrix.astype(np.float64).tocsc()
    return (matrix if matrix.dtype.kind == "b" else as_double(matrix, "mat")).tocsc(copy=True)
