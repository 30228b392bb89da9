"""Whatever holds an array (an input, SciPy sparse or a GPU result) as the array that a writer takes."""

import dataclasses
import math
from typing import Any

import numpy as np

from cusolve_cli.errors import InvalidInputError, UnavailableError
from cusolve_cli.files.messages import shape_text
from cusolve_cli.files.names import Reading
from cusolve_cli.memory import format_bytes, host_free_bytes
from cusolve_cli.sources import ArraySource, Source

Array = np.ndarray[Any, Any]
_MAPPED_BYTES = 1 << 28
_REAL_TO = 1e-5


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
    array, warnings = source.read(), list(source.warnings)
    diagonal = array.diagonal() if header.sparse else array.diagonal(0, -2, -1)
    is_complex = header.dtype.kind == "c"
    conjugates = is_complex and not np.any(np.abs(diagonal.imag) > _REAL_TO * np.abs(diagonal).max(initial=0))
    if is_complex and not conjugates:
        warnings.append(f"{header.path}: its diagonal is not real, so the mirror is not conjugated.")
    lower = (reading.fill == "lower") != reading.transpose
    if header.sparse:
        from scipy import sparse

        kept, side = (sparse.tril, -1) if lower else (sparse.triu, 1)
        mirror = kept(array, side).T
        whole = sparse.csr_array(kept(array) + (mirror.conj() if conjugates else mirror))
    else:
        below, mirror = np.tri(header.shape[-1], dtype=bool), array.swapaxes(-1, -2)
        whole = np.where(below if lower else below.T, array, mirror.conj() if conjugates else mirror)
    result = ArraySource(whole, dataclasses.replace(header, raw=None, entries=getattr(whole, "nnz", None)))
    result.warnings = warnings
    return result


def members_of(stack: Array, start: int, stop: int) -> Array:
    """Matrices start to stop in C order. A reshape would copy all of a stack that is in column order."""
    members = math.prod(stack.shape[:-2])
    if stack.flags.c_contiguous or stack.ndim <= 3:
        return stack.reshape(members, *stack.shape[-2:])[start:stop]
    return stack[np.unravel_index(np.arange(members)[start:stop], stack.shape[:-2])]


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
