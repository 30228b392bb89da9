"""MATLAB v5 to v7. Read here, because `scipy.io.loadmat` cannot show a struct's fields without loading
them all, and trusts a damaged file's sizes and indices."""

import functools
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from cusolve_cli.files.arrays import Array
from cusolve_cli.files.container import REPORT_NAME, Container, Item
from cusolve_cli.files.deferred import DeferredSource
from cusolve_cli.files.matlab.conventions import NUMERIC_CLASSES, own_vectors, stack_warnings
from cusolve_cli.files.matlab.v5_elements import Elements
from cusolve_cli.files.messages import shape_text
from cusolve_cli.files.origin import Origin
from cusolve_cli.sources import Header

_HEADER_BYTES = 128
_STRUCT, _CHAR, _SPARSE, _OPAQUE = 2, 4, 5, 17
_DTYPES = dict(zip(range(6, 16), NUMERIC_CLASSES.values(), strict=False))
_OTHER_CLASSES = {1: "a cell array", _STRUCT: "an array of structs", _CHAR: "text"}
_COMPLEX_FLAG, _LOGICAL_FLAG = 0x800, 0x200
_DAMAGE = (ValueError, IndexError, zlib.error, RecursionError)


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
                elements = Elements(file, offset, self.order)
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
            return DeferredSource(header, lambda _: self._read_sparse(variable))
        if variable.code not in _DTYPES:
            return f"{_OTHER_CLASSES.get(variable.code, 'a MATLAB object')}, not a numeric array"
        if variable.name in own_vectors(self.origin) and shape[1:] == (1,):
            shape = shape[:1]
        header = Header(self.origin.name, "mat", shape, variable.dtype, variable.name)
        source = DeferredSource(header, lambda _: self._read_dense(variable).reshape(shape, order="F"))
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
        return assembly.from_compressed(self.origin, "csc", variable.shape, pointers, rows, values)

    @contextmanager
    def _file(self) -> Iterator[IO[bytes]]:
        with self.origin.reading("MATLAB", _DAMAGE), self.origin.open() as file:
            yield file

    @contextmanager
    def _at(self, variable: _Variable) -> Iterator[Elements]:
        with self._file() as file:
            elements = Elements(file, variable.offset, self.order)
            elements.move_to(variable.position)
            yield elements


def open_container(origin: Origin) -> Container:
    return Matlab5Container(origin)


def _walk(elements: Elements, offset: int, field: str | None) -> Iterator[_Variable]:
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


def _values(elements: Elements, variable: _Variable, count: int, capacity: int) -> Array:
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


def _integers(elements: Elements) -> Array:
    numbers = elements.next_array()
    if numbers.dtype.kind == "f":
        raise ValueError("a size is not a whole number")
    return numbers


def _name(padded: bytes) -> str:
    return padded.split(b"\0")[0].decode("utf-8", "replace")
