"""MATLAB's .mat files up to version 7.

Versions 5 to 7 are parsed here. `scipy.io.loadmat` trusts a damaged file's sizes and indices, so that one
changed bit can crash the process, and it cannot show a struct's fields without loading them all.
"""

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
from cusolve_cli.files.container import REPORT_NAME, Container, Item
from cusolve_cli.files.origin import Origin, shape_text
from cusolve_cli.memory import format_bytes
from cusolve_cli.sources import Array, ArraySource, DeferredSource, Header, as_double, is_sparse, on_host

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
_INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
NUMERIC_CLASSES = {name: name for name in ("double", "single", *_INTEGERS)} | {"logical": "bool"}
_DTYPES = dict(zip(range(6, 16), NUMERIC_CLASSES.values(), strict=False))
# MATLAB has no one-dimensional arrays, so cusolve lists its vectors in the free text that opens the file.
_OWN_BANNER = b"MATLAB 5.0 MAT-file, written by cusolve. Vectors:"
_BANNER_BYTES = 116
_LARGEST_VARIABLE_BYTES = 2**31 - 1024


class _Elements:
    """One variable of the file. A damaged one raises ValueError or zlib.error."""

    def __init__(self, file: IO[bytes], offset: int, order: str) -> None:
        self.file, self.order, self.position = file, order, 0
        self.inflater = None
        file.seek(offset)
        kind, size = self._next_word(), self._next_word()
        self.file_end = offset + 8 + size
        if kind == _COMPRESSED:
            self.inflater, self.position = zlib.decompressobj(), 0
            kind, size = self._next_word(), self._next_word()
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
        self.move_to(self.position + -self.position % 8)
        kind, size = self._next_word(), self._next_word()
        if kind != _MATRIX or self.position + size > self.end + 7:
            raise ValueError("a struct's field is not an array")
        return self.position + size

    def next_array(self, most_bytes: int = _LONGEST_LABEL_BYTES, logicals: int | None = None) -> Array:
        """`logicals` is the length of a logical array, which MATLAB may store as bytes and label double."""
        self.move_to(self.position + -self.position % 8)
        size, kind = divmod(self._next_word(), 1 << 16)  # A small element keeps its size beside its type.
        size = size or self._next_word()
        if kind not in _TYPES or size > min(most_bytes, self.end - self.position):
            raise ValueError(f"an element has type {kind} and {size} bytes")
        return np.frombuffer(self.take(size), "u1" if size == logicals else self.order + _TYPES[kind])

    def verify(self) -> None:
        """Unpack a packed variable to its end, where its checksum is compared."""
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

    def _next_word(self) -> int:
        return int(struct.unpack(self.order + "I", self.take(4))[0])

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
    class_code: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    capacity: int
    """How many entries a sparse matrix has room for."""
    place: tuple[int, int]
    """Where its top-level variable starts in the file, and its values in that variable once unpacked."""


class Matlab5Container(Container):
    format = "mat"
    separator = "."

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        by_top_name: dict[str, list[_Variable]] = {}  # Where a name was saved twice, the later one counts.
        offset = _HEADER_BYTES
        while offset < origin.size:
            with self._elements(offset) as elements:
                if elements.file_end > origin.size:
                    raise ValueError(f"a variable ends at byte {elements.file_end} of {origin.size}")
                if variables := list(_walk(elements, offset, None)):
                    by_top_name[variables[0].name.split(self.separator)[0]] = variables
            offset = elements.file_end
        # The variable with no name holds MATLAB's own records.
        self.variables = [variable for name, found in by_top_name.items() if name for variable in found]

    def items(self) -> Iterator[tuple[str, Item]]:
        return ((variable.name, self._item(variable)) for variable in self.variables)

    def report(self, group: str = "") -> str | None:
        for variable in self.variables:
            if variable.name == REPORT_NAME and variable.class_code == _CHAR:
                with self._elements(*variable.place) as elements:
                    units = elements.next_array(4 * math.prod(variable.shape))
                    text = units.astype(units.dtype.newbyteorder("<")).tobytes()
                    return text.decode({1: "utf-8", 2: "utf-16-le"}.get(units.itemsize, "utf-32-le"))
        return None

    def _item(self, variable: _Variable) -> Item:
        origin, name, shape = self.origin, variable.name, variable.shape
        if variable.class_code == _SPARSE and len(shape) == 2:
            header = Header(origin.name, "mat", shape, variable.dtype, name, variable.capacity)
            return DeferredSource(origin, header, lambda _: self._read_sparse(variable))
        if variable.class_code not in _DTYPES:
            return f"{_OTHER_CLASSES.get(variable.class_code, 'a MATLAB object')}, not a numeric array"
        is_own, vectors = origin.head.startswith(_OWN_BANNER), origin.head[len(_OWN_BANNER) : _BANNER_BYTES]
        shape = shape[:1] if is_own and name.encode() in vectors.split() and shape[1:] == (1,) else shape
        header = Header(origin.name, "mat", shape, variable.dtype, name)
        doubts = [] if is_own else stack_warnings(origin, header)
        return DeferredSource(origin, header, lambda _: self._read_dense(variable, shape), doubts)

    def _read_dense(self, variable: _Variable, shape: tuple[int, ...]) -> Array:
        count, what = math.prod(variable.shape), f"{variable.name!r}, of {shape_text(variable.shape)},"
        self.origin.require_memory(2 * count * variable.dtype.itemsize, what)
        with self._elements(*variable.place) as elements:
            return _values(elements, variable, count, count).reshape(shape, order="F")

    def _read_sparse(self, variable: _Variable) -> Any:
        from cusolve_cli.files import assembly  # It loads SciPy, which a dense matrix does not need.

        assembly.require_room(self.origin, variable.shape, variable.capacity, variable.dtype)
        with self._elements(*variable.place) as elements:
            rows = elements.next_array(8 * max(variable.capacity, 1))
            pointers = elements.next_array(8 * (variable.shape[1] + 1))
            values = _values(elements, variable, int(pointers[-1]), max(variable.capacity, 1))
        return assembly.from_compressed(self.origin, "csc", variable.shape, (pointers, rows, values))

    @contextmanager
    def _elements(self, offset: int, position: int = 0) -> Iterator[_Elements]:
        with self.origin.naming_errors("MATLAB", _DAMAGE), self.origin.open() as file:
            elements = _Elements(file, offset, "<" if self.origin.head[126:128] == b"IM" else ">")
            elements.move_to(position or elements.position)
            yield elements


def _walk(elements: _Elements, offset: int, field: str | None) -> Iterator[_Variable]:
    """Yield the array that starts here, or the fields of the struct that does."""
    flags, capacity = _integers(elements)
    code = flags & 0xFF
    shape = () if code == _OPAQUE else _integers(elements)
    if min(shape, default=0) < 0 or len(shape) > 32 or (len(shape) < 2 and code != _OPAQUE):
        raise ValueError(f"an array has the shape {shape[:8]}")
    own_name = _name(elements.next_array().tobytes())
    name = field or own_name
    if code != _STRUCT or math.prod(shape) != 1:
        real = np.dtype(bool if flags & _LOGICAL_FLAG else _DTYPES.get(code, float))
        dtype = np.result_type(real, np.complex64) if flags & _COMPLEX_FLAG else real
        yield _Variable(name, code, dtype, shape, capacity, (offset, elements.position))
        return
    width, names = _integers(elements)[0], elements.next_array().tobytes()
    for start in range(0, len(names), max(width, 1)):
        end = elements.next_matrix()
        if end > elements.position:
            yield from _walk(elements, offset, f"{name}.{_name(names[start : start + width])}")
        if start + width < len(names):
            elements.move_to(end)


def _values(elements: _Elements, variable: _Variable, count: int, capacity: int) -> Array:
    """Read the values, which end a variable. MATLAB stores them in the narrowest type that holds them."""
    parts = []
    for _ in range(2 if variable.dtype.kind == "c" else 1):
        part = elements.next_array(8 * capacity, logicals=count if variable.dtype.kind == "b" else None)
        if not count <= part.size <= capacity:
            raise ValueError(f"{variable.name!r} declares {count} values and holds {part.size}")
        parts.append(part[:count])
    elements.verify()
    with np.errstate(invalid="ignore", over="ignore"):
        values = parts[0].astype(variable.dtype, copy=False)
        if len(parts) == 2:
            values.imag = parts[1]
    return values


def _integers(elements: _Elements) -> tuple[int, ...]:
    numbers = elements.next_array()
    if numbers.dtype.kind == "f":
        raise ValueError("a size is not a whole number")
    return tuple(numbers.tolist())


def _name(padded: bytes) -> str:
    return padded.split(b"\0")[0].decode("utf-8", "replace")


class Matlab4Container(Container):
    """Version 4, which simulation tools still write. It has no structs and no compression."""

    format = "mat"
    separator = "."

    def items(self) -> Iterator[tuple[str, Item]]:
        import scipy.io

        from cusolve_cli.files import assembly

        damage = (ValueError, TypeError, LookupError, OverflowError, Warning, scipy.io.matlab.MatReadError)
        self.origin.require_memory(3 * self.origin.size, "it")
        # SciPy only warns of a byte order that it cannot read.
        strictly = warnings.catch_warnings(action="error", category=UserWarning)
        with self.origin.naming_errors("MATLAB", damage), self.origin.open() as file, strictly:
            variables = scipy.io.loadmat(file, spmatrix=False)
        for name, array in variables.items():
            if array.dtype.kind not in "iufc":
                yield name, "text, not a numeric array"
                continue
            if is_sparse(array):
                assembly.require_room(self.origin, array.shape, array.nnz, array.dtype)
                array = assembly.from_coordinates(self.origin, array.shape, (*array.coords, array.data))
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
            entries = getattr(array, "nnz", None)
            header = Header(self.origin.name, "mat", array.shape, array.dtype, name, entries)
            yield name, ArraySource(array, header)


def stack_warnings(origin: Origin, header: Header) -> list[str]:
    warning = (
        f"{origin.label}: {header.dataset!r} is {shape_text(header.shape)}, and is read as {header.members} "
        f"matrices of {shape_text(header.shape[-2:])}. If they are MATLAB's pages, save permute(A, [3 1 2])."
    )
    return [warning] if len(header.shape) > 2 else []


def write(path: str, arrays: Mapping[str, Any], report: Callable[[], str] | None) -> None:
    """Write version 5, which MATLAB, Octave and SciPy all load."""
    import scipy.io

    banner = _OWN_BANNER
    for name, array in arrays.items():
        _require_fit(name, array)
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
        raise UnavailableError(f"{name!r} cannot name a MATLAB variable. Use letters, digits and _.")
    if is_sparse(array):
        size = array.nnz * (20 if array.dtype.kind == "c" else 12) + 4 * array.shape[1]
    else:
        size = math.prod(array.shape) * array.dtype.itemsize
    if max(size, *array.shape) > _LARGEST_VARIABLE_BYTES:
        cause = f"{name} takes {format_bytes(size)}, and a variable in a .mat file holds at most 2 GiB"
        raise UnavailableError(f"{cause} and 2³¹ rows. Use h5, which MATLAB reads with h5read.")


def _in_matlab_class(array: Any) -> Any:
    """Convert the array to a type that MATLAB has. Its sparse matrices are double or logical."""
    kind = array.dtype.kind
    if is_sparse(array) and kind in "iu":
        if array.nnz and max(int(array.data.max()), -int(array.data.min())) > 2**53:
            raise UnavailableError("Sparse integers above 2⁵³ would lose digits as mat. Use mtx, npz or h5.")
        array = array.astype(np.float64)
    elif array.dtype in (np.longdouble, np.clongdouble) or (is_sparse(array) and kind != "b"):
        array = as_double(array, "mat")
    elif array.dtype == np.float16:
        array = array.astype(np.float32)
    return array.tocsc(copy=True) if is_sparse(array) else array.reshape(-1, 1) if array.ndim < 2 else array
