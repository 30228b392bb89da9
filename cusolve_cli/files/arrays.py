"""Arrays on their way from a reader, or to a writer: deferred, mapped, mirrored, dense or in double."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cusolve_cli.errors import InvalidInputError, UnavailableError
from cusolve_cli.files.origin import Origin, Reading, shape_text
from cusolve_cli.memory import format_bytes, host_free_bytes
from cusolve_cli.sources import ArraySource, Header, Source

Array = np.ndarray[Any, Any]
_MAPPED_BYTES = 1 << 28
_REAL_TO = 1e-5


class DeferredSource(Source):
    """An input whose values are costly to parse, so they are parsed when first asked for, and kept."""

    def __init__(self, origin: Origin, header: Header, load: Callable[[list[str]], Any]) -> None:
        """`load` returns the values, and adds its warnings to the list that it is given."""
        super().__init__(header)
        self.origin = origin
        self.load = load
        self.values: Any = None

    def read(self) -> Any:
        if self.values is None:
            with self.origin.naming_errors():
                self.values = self.load(self.warnings)
        return self.values


def read_or_map(source: Source) -> Any:
    """All of an input. A large one that lies raw in its file is mapped, and so may exceed memory."""
    header, raw = source.header, source.header.raw
    if raw is None or math.prod(header.shape) * header.dtype.itemsize < _MAPPED_BYTES:
        return source.read()
    return np.memmap(raw.path, header.dtype, "r", raw.offset, header.shape, "F" if raw.fortran_order else "C")


def filled(source: Source, reading: Reading) -> Source:
    """The input under --fill: one triangle, and its conjugate mirror. --transpose is left to the caller."""
    header = source.header
    if reading.fill is None:
        return source
    if len(header.shape) < 2 or header.shape[-1] != header.shape[-2]:
        raise InvalidInputError(
            f"{header.path}: --fill needs a square matrix, and this one is {shape_text(header.shape)}."
        )
    if header.symmetry:  # The reader has added the mirror that the file declares.
        return source
    array, warnings = source.read(), list(source.warnings)
    diagonal = array.diagonal() if header.sparse else array.diagonal(0, -2, -1)
    is_complex = header.dtype.kind == "c"
    conjugates = is_complex and not np.any(np.abs(diagonal.imag) > _REAL_TO * np.abs(diagonal).max(initial=0))
    if is_complex and not conjugates:
        warnings.append(f"{header.path}: its diagonal is not real, so the mirror is not conjugated.")
    elif is_complex and diagonal.imag.any():
        warnings.append(f"{header.path}: the imaginary parts of its diagonal are dropped as rounding.")
    lower = (reading.fill == "lower") != reading.transpose
    if header.sparse:
        from scipy import sparse

        kept, side = (sparse.tril, -1) if lower else (sparse.triu, 1)
        mirror = kept(array, side).T
        whole = sparse.csr_array(kept(array) + (mirror.conj() if conjugates else mirror))
        if conjugates:
            whole.data.imag[whole.tocoo().row == whole.indices] = 0
    else:
        below, mirror = np.tri(header.shape[-1], dtype=bool), array.swapaxes(-1, -2)
        whole = np.where(below if lower else below.T, array, mirror.conj() if conjugates else mirror)
        if conjugates:
            np.einsum("...ii->...i", whole.imag)[...] = 0
    result = ArraySource(whole, dataclasses.replace(header, raw=None, entries=getattr(whole, "nnz", None)))
    result.warnings = warnings
    return result


def is_sparse(array: Any) -> bool:
    return hasattr(array, "nnz")


def is_on_device(array: Any) -> bool:
    return hasattr(array, "write_into")


def on_host(array: Any) -> Any:
    """A NumPy array, or the sparse matrix as it is."""
    return array.to_numpy() if is_on_device(array) else array


def dense_on_host(array: Any) -> Array:
    if not is_sparse(array):
        return np.asarray(on_host(array))
    needed = math.prod(array.shape) * array.dtype.itemsize
    if needed > (free := host_free_bytes()):
        raise UnavailableError(
            f"The sparse {shape_text(array.shape)} matrix needs {format_bytes(needed)} in a dense format, "
            f"and {format_bytes(free)} of memory is free. Use mtx, npz, h5 or mat, which keep it sparse."
        )
    return np.asarray(array.toarray())


def as_double(array: Any, format: str) -> Any:
    """Floating values in double precision, which must hold them exactly. Integers stay as they are."""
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
