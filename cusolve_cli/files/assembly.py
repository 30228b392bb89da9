"""Assemble the canonical sparse matrix from what a file stores, trusting none of its indices."""

from typing import Any

import numpy as np
from scipy import sparse

from cusolve_cli.files.arrays import Array
from cusolve_cli.files.origin import Origin, shape_text

# A diagonal that is real but for rounding is left as the file has it.
_ROUNDING = 1e-12


def sparse_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """SciPy's sparse matrices take neither a foreign byte order nor half precision."""
    native = stored.newbyteorder("=")
    return np.dtype(np.float32) if native == np.float16 else native


def index_dtype(*sizes: int) -> type[np.signedinteger[Any]]:
    return np.int32 if max(sizes) < 2**31 else np.int64


def require_room(origin: Origin, shape: tuple[int, ...], entries: int, dtype: np.dtype[Any]) -> None:
    """Room for the entries as they are read and as they are kept, and for the row pointers."""
    index_bytes = np.dtype(index_dtype(*shape, entries)).itemsize
    needed = entries * (2 * dtype.itemsize + 3 * index_bytes) + 3 * index_bytes * shape[0]
    origin.require_memory(needed, f"a sparse {shape_text(shape)} matrix of {entries:,} entries")
    if max(shape) >= 2**62:
        raise origin.invalid(f"the declared size, {shape_text(shape)}, is past what an index can hold.")


def from_compressed(
    origin: Origin, layout: str, shape: tuple[int, ...], pointers: Array, indices: Array, values: Array
) -> Any:
    """From `csr` or `csc` arrays that count from 0. Room past the last pointer is ignored."""
    major, minor = shape if layout == "csr" else shape[::-1]
    pointers, indices = _whole_numbers(origin, pointers), _whole_numbers(origin, indices)
    count = int(pointers[-1]) if pointers.size else 0
    if pointers.size != major + 1:
        raise origin.invalid(
            f"a {layout} matrix of {shape_text(shape)} has {major + 1} pointers, not {pointers.size}."
        )
    if pointers[0] != 0 or np.any(pointers[1:] < pointers[:-1]) or count > min(indices.size, values.size):
        raise origin.invalid(
            f"the pointers of its {layout} matrix must rise from 0 to the number of entries, "
            f"{values.size}. They run from {pointers[0]} to {count}, or fall on the way."
        )
    _require_within(origin, indices[:count], minor, shape)
    index = index_dtype(*shape, count)
    parts = (
        values.ravel()[:count].astype(sparse_dtype(values.dtype), copy=False),
        indices[:count].astype(index),
        pointers.astype(index),
    )
    build = sparse.csr_array if layout == "csr" else sparse.csc_array
    matrix = build(parts, shape=shape)
    if matrix.dtype.kind in "iu" and not matrix.has_canonical_format:
        stored = matrix.tocoo()
        return from_coordinates(origin, shape, stored.row, stored.col, stored.data)
    return canonical(matrix)


def from_coordinates(
    origin: Origin, shape: tuple[int, ...], rows: Array, columns: Array, values: Array
) -> Any:
    """From coordinates that count from 0."""
    rows, columns = _whole_numbers(origin, rows), _whole_numbers(origin, columns)
    if not rows.size == columns.size == values.size:
        raise origin.invalid(
            f"it holds {rows.size} rows and {columns.size} columns for {values.size} values."
        )
    _require_within(origin, rows, shape[0], shape)
    _require_within(origin, columns, shape[1], shape)
    values = values.ravel().astype(sparse_dtype(values.dtype), copy=False)
    matrix = canonical(sparse.coo_array((values, (rows, columns)), shape=shape))
    _require_sums_fit(origin, matrix, (rows, columns, values))
    return matrix


def from_entries(
    origin: Origin,
    shape: tuple[int, ...],
    entries: tuple[Array, Array, Array],
    symmetry: str | None,
    warnings: list[str],
) -> Any:
    """From (rows, columns, values) within the shape. Adds the declared mirror."""
    rows, columns, values = entries if symmetry is None else _with_mirror(origin, shape, entries, symmetry)
    matrix = canonical(sparse.coo_array((values, (rows, columns)), shape=shape))
    _require_sums_fit(origin, matrix, (rows, columns, values))
    if matrix.nnz < values.size:
        warnings.append(f"{origin.label}: entries that are given more than once were added together.")
    return matrix


def canonical(matrix: Any) -> Any:
    matrix = sparse.csr_array(matrix)
    if not matrix.data.flags.writeable:
        matrix = matrix.copy()
    matrix.sum_duplicates()
    return matrix


def mirror_of(values: Array, symmetry: str) -> Array:
    if symmetry == "skew-symmetric":
        return -values
    return values.conj() if symmetry == "hermitian" else values


def require_negatable(origin: Origin, values: Array, symmetry: str) -> None:
    """The least integer is its own negative."""
    if symmetry == "skew-symmetric" and values.dtype.kind == "i" and np.iinfo(values.dtype).min in values:
        raise origin.invalid(f"the mirror of {values.min()} does not fit in 64 bits. Declare the field real.")


def require_fitting_diagonal(origin: Origin, places: Array, diagonal: Array, symmetry: str) -> None:
    if symmetry == "skew-symmetric":
        wrong, rule = diagonal != 0, "zero"
    elif symmetry == "hermitian":
        wrong, rule = np.abs(diagonal.imag) > _ROUNDING * np.abs(diagonal.real).max(initial=0), "real"
    else:
        return
    if wrong.any():
        first = wrong.argmax()
        raise origin.invalid(
            f"it is declared {symmetry}, so its diagonal must be {rule}, but entry "
            f"({places[first] + 1}, {places[first] + 1}) is {diagonal[first]}. Correct it or the header."
        )


def require_equal_mirror(
    origin: Origin, rows: Array, columns: Array, lower: Array, upper: Array, symmetry: str
) -> None:
    """Where a file stores both (i, j) and (j, i), they must say the same."""
    differs = (lower != mirror_of(upper, symmetry)) & ~(np.isnan(lower) & np.isnan(upper))
    if differs.any():
        first = differs.argmax()
        row, column = rows[first] + 1, columns[first] + 1
        raise origin.invalid(
            f"it is declared {symmetry} but stores both triangles, and they disagree: ({row}, {column}) is "
            f"{lower[first]} and ({column}, {row}) is {upper[first]}. Declare it general, or drop one."
        )


def _with_mirror(
    origin: Origin, shape: tuple[int, ...], entries: tuple[Array, Array, Array], symmetry: str
) -> tuple[Array, Array, Array]:
    rows, columns, values = entries
    require_negatable(origin, values, symmetry)
    on_diagonal = rows == columns
    require_fitting_diagonal(origin, rows[on_diagonal], values[on_diagonal], symmetry)
    lacks_mirror = ~on_diagonal
    if np.any(rows < columns) and np.any(rows > columns):
        lacks_mirror &= ~_has_stored_mirror(origin, shape, entries, symmetry)
    return (
        np.concatenate((rows, columns[lacks_mirror])),
        np.concatenate((columns, rows[lacks_mirror])),
        np.concatenate((values, mirror_of(values[lacks_mirror], symmetry))),
    )


def _has_stored_mirror(
    origin: Origin, shape: tuple[int, ...], entries: tuple[Array, Array, Array], symmetry: str
) -> Array:
    rows, columns, values = entries
    stored = canonical(sparse.coo_array((values, (rows, columns)), shape=shape))
    present = sparse.csr_array((np.ones(stored.nnz, bool), stored.indices, stored.indptr), shape=shape)
    paired: Array = present[columns, rows]
    below = paired & (rows > columns)
    if below.any():
        rows, columns = rows[below], columns[below]
        require_equal_mirror(origin, rows, columns, stored[rows, columns], stored[columns, rows], symmetry)
    return paired


def _require_sums_fit(origin: Origin, matrix: Any, entries: tuple[Array, Array, Array]) -> None:
    """Repeated integers are added in their own type, where they may wrap around."""
    rows, columns, values = entries
    if values.dtype.kind not in "iu" or matrix.nnz == values.size:
        return
    bits = 8 * values.itemsize
    unwrapped = canonical(sparse.coo_array((values.astype(float), (rows, columns)), shape=matrix.shape))
    if np.any(np.abs(unwrapped.data - matrix.data) > 2.0 ** (bits - 2)):
        raise origin.invalid(f"its repeated entries add up past {bits} bits. Store them as real numbers.")


def _whole_numbers(origin: Origin, indices: Array) -> Array:
    indices = indices.ravel()
    if indices.dtype.kind == "i":
        return indices.astype(indices.dtype.newbyteorder("="), copy=False)
    with np.errstate(invalid="ignore"):
        whole = indices.real.astype(np.int64)
    if not np.array_equal(whole, indices):
        raise origin.invalid("the indices of its sparse matrix are not whole numbers.")
    return whole


def _require_within(origin: Origin, indices: Array, size: int, shape: tuple[int, ...]) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= size):
        wrong = indices.min() if indices.min() < 0 else indices.max()
        raise origin.invalid(
            f"index {wrong} lies outside its sparse {shape_text(shape)} matrix, whose indices count from 0."
        )
