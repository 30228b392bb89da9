"""What the layers pass to each other: an input that can be read again, and an array to be written."""

import math
import os
import shutil
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import IO, Any, Literal, Protocol, runtime_checkable

import numpy as np

from cusolve_cli.errors import InvalidInputError, UnavailableError
from cusolve_cli.memory import format_bytes, host_free_bytes
from cusolve_cli.names import spec_of

Array = np.ndarray[Any, Any]
Box = list[range]
"""A part of an array: the indices that are taken along each axis."""
_MAPPED_BYTES = 1 << 28
_COPIED_BYTES = 1 << 20


@dataclass(frozen=True)
class RawLayout:
    """Where a dense array lies in a file as plain bytes of its header's dtype, in native byte order."""

    path: str
    offset: int
    fortran_order: bool
    half: Literal["float16", "bfloat16"] | None = None
    """The file has this type of two bytes, where the header has single precision."""


@dataclass(frozen=True)
class Header:
    """What is known of an input before its values are read."""

    path: str | None
    """As the user named it, without the dataset. `-` is standard input, and None an array in memory."""
    format: str
    shape: tuple[int, ...]
    """A vector has one dimension, and a stack three or more."""
    dtype: np.dtype[Any]
    """Of the array that `read` returns: bool, integer, floating or complex, in native byte order."""
    dataset: str | None = None
    entries: int | None = None
    """For a sparse matrix, about how many entries it has with any mirror expanded. None if it is dense."""
    symmetry: str | None = None
    """As the file declares it: symmetric, hermitian or skew-symmetric."""
    raw: RawLayout | None = None
    may_be_column: bool = False
    """A vector whose file cannot tell it from an m×1 matrix."""

    @property
    def sparse(self) -> bool:
        return self.entries is not None

    @property
    def members(self) -> int:
        """How many matrices it holds."""
        return math.prod(self.shape[:-2])

    @property
    def name(self) -> str:
        """As a user would type it. It is empty for an array in memory."""
        return spec_of(self.path, self.dataset) if self.path else ""


class Source(ABC):
    """One input. Its errors are `InvalidInputError` or `UnavailableError`, and name the file."""

    reads_in_parts = False
    """Whether `read_box` takes no more memory than the part, so that the input can stream."""

    def __init__(self, header: Header, warnings: Iterable[str] = ()) -> None:
        self.header = header
        self.warnings = list(warnings)
        self.find_right_hand_side: Callable[[], Source | None] | None = None

    @abstractmethod
    def read(self) -> Any:
        """Read the whole input, with any declared mirror expanded. The caller must not change it.

        Dense: a NumPy array of the header's shape and dtype, in any layout. Sparse: a SciPy `csr_array`
        with sorted indices, duplicates summed and stored zeros kept.
        """

    def read_or_map(self) -> Any:
        """As `read`, but a large input that lies raw in its file is mapped, and so may exceed memory."""
        shape, dtype, raw = self.header.shape, self.header.dtype, self.header.raw
        if raw is None or raw.half or math.prod(shape) * dtype.itemsize < _MAPPED_BYTES:
            return self.read()
        return np.memmap(raw.path, dtype, "r", raw.offset, shape, "F" if raw.fortran_order else "C")

    def read_members(self, start: int, stop: int) -> Any:
        """Read matrices start to stop of a stack, counted in C order, as (stop - start, m, n)."""
        return members_of(self.read(), start, stop)

    def read_box(self, box: Box) -> Any:
        """Read a part, with all of its axes. A format that can read less than the whole overrides this."""
        return self.read()[slices_of(box)]

    def right_hand_side(self) -> "Source | None":
        """The right-hand side that the file itself pairs with this matrix."""
        return self.find_right_hand_side() if self.find_right_hand_side else None

    def aligned_with(self, matrix: "Source") -> "Source":
        """This mass on the rows of that matrix, where both files label their rows."""
        return self

    def as_matrix(self) -> "Source":
        """This input where a matrix is wanted: a vector that may be a column becomes one."""
        if not self.header.may_be_column:
            return self
        header = replace(self.header, shape=(*self.header.shape, 1), may_be_column=False)
        return ArraySource(self.read()[:, None], header, self.warnings)


class ArraySource(Source):
    """An input that is already in memory: a NumPy or CuPy array, or a canonical `csr_array`."""

    def __init__(self, array: Any, header: Header | None = None, warnings: Iterable[str] = ()) -> None:
        entries = getattr(array, "nnz", None)
        super().__init__(header or Header(None, "array", array.shape, array.dtype, entries=entries), warnings)
        self.array = array
        self.reads_in_parts = self.header.path is None  # A caller's own array is no part of the job's memory.

    def read(self) -> Any:
        return self.array


class ErrorNamer(Protocol):
    """A file that turns the system's errors into ours, which name it."""

    def naming_errors(self) -> AbstractContextManager[None]: ...


class DeferredSource(Source):
    """An input whose values are costly to parse, so they are parsed when first asked for, and kept."""

    def __init__(
        self, file: ErrorNamer, header: Header, load: Callable[[list[str]], Any], warnings: Iterable[str] = ()
    ) -> None:
        """`load` returns the values, and adds its warnings to the list that it is given."""
        super().__init__(header, warnings)
        self.file, self.load = file, load
        self.values: Any = None

    def read(self) -> Any:
        if self.values is None:
            with self.file.naming_errors():
                self.values = self.load(self.warnings)
        return self.values


@dataclass(frozen=True)
class SavedFactors:
    """A saved result of `factor`, as the input of `solve`."""

    path: str | None
    method: str
    options: Mapping[str, Any]
    """`Options.as_dict()` of the run that made it."""
    shape: tuple[int, ...]
    """Of the matrix or stack that was factored."""
    arrays: Mapping[str, Source]
    original: Source | None
    """The matrix that it came from, if that is still there and unchanged."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """From the record of that run."""


@runtime_checkable
class DeviceArray(Protocol):
    """A result that is still on a GPU."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def to_numpy(self) -> np.ndarray[Any, Any]: ...

    def to_cupy(self) -> Any: ...

    def write_into(self, path: str, offset: int) -> None:
        """Stream the values, in C order, into an existing file. Raises `OSError` as a write would."""


class FileArray:
    """A result that is too large for memory, and lies in a scratch file in C order. It is a `DeviceArray`."""

    OFFSET = 128
    """This leaves room for the header of a .npy."""

    def __init__(self, path: str, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object) -> None:
        """The file lasts as long as its owner."""
        self.shape, self.dtype, self._owner = shape, dtype, owner
        self._path: str | None = path
        self._file = open(path, "r+b")  # noqa: SIM115  (it can then be read wherever it is moved)
        weakref.finalize(self, self._file.close)

    def reshape(self, shape: tuple[int, ...]) -> "FileArray":
        """In place."""
        self.shape = shape
        return self

    def to_numpy(self) -> Array:
        """Mapped, so that it may exceed memory."""
        if not math.prod(self.shape):
            return np.empty(self.shape, self.dtype)
        return np.asarray(np.memmap(self._file, self.dtype, "c", self.OFFSET, self.shape))

    def to_cupy(self) -> Any:
        import cupy

        return cupy.asarray(self.to_numpy())

    def write_into(self, path: str, offset: int) -> None:
        with open(path, "r+b") as stream:
            stream.seek(offset)
            self.copy_to(stream)

    def copy_to(self, stream: IO[bytes]) -> None:
        self._file.seek(self.OFFSET)
        shutil.copyfileobj(self._file, stream, _COPIED_BYTES)

    def move_to(self, path: str, header: bytes) -> bool:
        """Become that file, with this header. False if it must be copied."""
        if self._path is None or len(header) != self.OFFSET:
            return False
        os.pwrite(self._file.fileno(), header, 0)
        shutil.move(self._path, path)
        self._path = None
        return True


def is_sparse(array: Any) -> bool:
    return hasattr(array, "nnz")


def is_on_device(array: Any) -> bool:
    return hasattr(array, "write_into")


def on_host(array: Any) -> Any:
    """Download an array that is on a GPU. Any other is returned as it is."""
    return array.to_numpy() if is_on_device(array) else array


def dense_on_host(array: Any) -> Array:
    if not is_sparse(array):
        return np.asarray(on_host(array))
    (rows, columns), needed = array.shape, math.prod(array.shape) * array.dtype.itemsize
    if needed > (free := host_free_bytes()):
        raise UnavailableError(
            f"The sparse {rows} × {columns} matrix needs {format_bytes(needed)} in a dense format, "
            f"and {format_bytes(free)} of memory is free. Use mtx, npz, h5 or mat, which keep it sparse."
        )
    return np.asarray(array.toarray())


def as_double(array: Any, format: str) -> Any:
    """Convert floating values to double precision, which must hold them exactly. Integers stay integers."""
    if array.dtype.kind not in "fc":
        return array.astype(np.uint8) if array.dtype.kind == "b" else array
    with np.errstate(over="ignore", invalid="ignore"):
        double = array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)
    if array.dtype.itemsize > double.dtype.itemsize:
        before, after = (array.data, double.data) if is_sparse(array) else (array, double)
        if not np.array_equal(before, after, equal_nan=True):
            raise UnavailableError(
                f"{array.dtype} values would lose digits as {format}, which is read in double precision. "
                "Use npy, npz or h5."
            )
    return double


def members_of(stack: Any, start: int, stop: int) -> Any:
    """Matrices start to stop in C order. A reshape would copy all of a stack that is in column order."""
    members = math.prod(stack.shape[:-2])
    if stack.ndim == 3 and start == 0 and stop >= members:
        return stack
    if stack.flags.c_contiguous or stack.ndim <= 3:
        return stack.reshape(members, *stack.shape[-2:])[start:stop]
    return stack[np.unravel_index(np.arange(members)[start:stop], stack.shape[:-2])]


def transposed(matrices: Any) -> Any:
    """The plain transpose of a sparse or dense matrix, or of each matrix of a stack."""
    return matrices.T.tocsr() if is_sparse(matrices) else matrices.swapaxes(-1, -2)


def slices_of(box: Box) -> tuple[slice, ...]:
    # A range that runs down to index 0 stops at -1, which a slice would count from the end.
    return tuple(slice(kept.start, None if kept.stop < 0 else kept.stop, kept.step) for kept in box)


def stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The LAPACK type that holds a file's values: integers are double, and float16 is single."""
    if dtype.kind not in "biufc":
        raise InvalidInputError(f"Its values are of type {dtype}, which is not numeric.")
    if dtype.kind == "c":
        return np.dtype("F" if dtype.itemsize <= 8 else "D")
    return np.dtype("f" if dtype.kind == "f" and dtype.itemsize <= 4 else "d")
