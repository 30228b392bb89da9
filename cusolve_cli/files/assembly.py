"""Assemble the canonical sparse matrix from what a file stores, trusting none of its indices."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from cusolve_cli.files.origin import Origin, shape_text
from cusolve_cli.sources import Array, Header, Source

Entries = tuple[Array, Array, Array]
"""Rows, columns and values. The indices count from 0."""
Shape = tuple[int, ...]
# A diagonal that is real but for rounding is left as the file has it.
_ROUNDING = 1e-12


def sparse_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """Choose a dtype for SciPy, which takes neither a foreign byte order nor half precision."""
    native = stored.newbyteorder("=")
    return np.dtype(np.float32) if native == np.float16 else native


def index_dtype(*sizes: int) -> type[np.signedinteger[Any]]:
    return np.int32 if max(sizes) < 2**31 else np.int64


def require_room(origin: Origin, shape: tuple[int, ...], entries: int, dtype: np.dtype[Any]) -> None:
    """Require memory for the entries as they are read and as they are kept, and for the row pointers."""
    index_bytes = np.dtype(index_dtype(*shape, entries)).itemsize
    needed = entries * (2 * dtype.itemsize + 3 * index_bytes) + 3 * index_bytes * shape[0]
    origin.require_memory(needed, f"a sparse {shape_text(shape)} matrix of {entries:,} entries")
    if max(shape) >= 2**62:
        raise origin.invalid(f"the declared size, {shape_text(shape)}, is past what an index can hold.")


def from_parts(
    origin: Origin, header: Header, parts: Mapping[str, Source], layout: str, warnings: list[str]
) -> Any:
    """Assemble it from the arrays of one of SciPy's layouts, under SciPy's names."""
    shape = header.shape
    require_room(origin, shape, header.entries or 0, header.dtype)
    arrays = {name: part.read() for name, part in parts.items()}
    warnings += [warning for name in sorted(parts) for warning in parts[name].warnings]
    values = arrays["data"].astype(header.dtype, copy=False)
    if layout in ("csr", "csc"):
        if values.size != arrays["indices"].size and header.format != "mat":  # MATLAB may keep spare room.
            raise origin.invalid(f"it holds {arrays['indices'].size} indices for {values.size} values.")
        return from_compressed(origin, layout, shape, (arrays["indptr"], arrays["indices"], values))
    with origin.naming_errors(f"sparse {shape_text(shape)}", (ValueError, TypeError, ZeroDivisionError)):
        if layout == "coo":
            rows, columns = arrays["coords"] if "coords" in arrays else (arrays["row"], arrays["col"])
            return from_coordinates(origin, shape, (rows, columns, values))
        if layout == "dia":
            return _canonical(sparse.dia_array((values, arrays["offsets"]), shape=shape))
        blocks = sparse.bsr_array((values, arrays["indices"], arrays["indptr"]), shape=shape)
        blocks.check_format(full_check=True)
        by_row = blocks.tocsr()
        return from_compressed(origin, "csr", shape, (by_row.indptr, by_row.indices, by_row.data))


def from_compressed(origin: Origin, layout: str, shape: Shape, arrays: tuple[Array, Array, Array]) -> Any:
    """Assemble it from the pointers, indices and values of `csr` or `csc`. Spare room is ignored."""
    major, minor = shape if layout == "csr" else shape[::-1]
    pointers, indices, values = arrays
    pointers, indices = _whole_numbers(origin, pointers), _whole_numbers(origin, indices)
    if pointers.size != major + 1:
        rule = f"a {layout} matrix of {shape_text(shape)} has {major + 1} pointers"
        raise origin.invalid(f"{rule}, not {pointers.size}.")
    count = int(pointers[-1])
    if pointers[0] != 0 or np.any(pointers[1:] < pointers[:-1]) or count > min(indices.size, values.size):
        rule = f"the pointers of its {layout} matrix must rise from 0 to the number of entries, {values.size}"
        raise origin.invalid(f"{rule}. They run from {pointers[0]} to {count}, or fall on the way.")
    _require_within(origin, indices[:count], minor, shape)
    index = index_dtype(*shape, count)
    build = sparse.csr_array if layout == "csr" else sparse.csc_array
    matrix = build((values.ravel()[:count], indices[:count].astype(index), pointers.astype(index)), shape)
    if matrix.dtype.kind in "iu" and not matrix.has_canonical_format:
        stored = matrix.tocoo()
        return _summed(origin, shape, (stored.row, stored.col, stored.data))
    return _canonical(matrix)


def from_coordinates(origin: Origin, shape: Shape, entries: Entries) -> Any:
    """Assemble it from entries whose indices are yet to be checked."""
    rows, columns, values = _whole_numbers(origin, entries[0]), _whole_numbers(origin, entries[1]), entries[2]
    if not rows.size == columns.size == values.size:
        raise origin.invalid(f"it has {rows.size} rows and {columns.size} columns for {values.size} values.")
    _require_within(origin, rows, shape[0], shape)
    _require_within(origin, columns, shape[1], shape)
    values = values.ravel().astype(sparse_dtype(values.dtype), copy=False)
    return _summed(origin, shape, (rows, columns, values))


def from_entries(
    origin: Origin, shape: Shape, entries: Entries, symmetry: str | None, warnings: list[str]
) -> Any:
    """Assemble it from entries that lie within the shape, and add the declared mirror."""
    entries = entries if symmetry is None else _with_mirror(origin, shape, entries, symmetry)
    matrix = _summed(origin, shape, entries)
    if matrix.nnz < entries[2].size:
        warnings.append(f"{origin.label}: entries that are given more than once were added together.")
    return matrix


def _summed(origin: Origin, shape: Shape, entries: Entries) -> Any:
    """Add repeated entries together, and refuse integers whose sum wraps around."""
    rows, columns, values = entries
    matrix = _canonical(sparse.coo_array((values, (rows, columns)), shape=shape))
    if values.dtype.kind in "iu" and matrix.nnz < values.size:
        bits, unwrapped = 8 * values.itemsize, _summed(origin, shape, (rows, columns, values.astype(float)))
        if np.any(np.abs(unwrapped.data - matrix.data) > 2.0 ** (bits - 2)):
            raise origin.invalid(f"its repeated entries add up past {bits} bits. Store them as real numbers.")
    return matrix


def _canonical(matrix: Any) -> Any:
    matrix = matrix.tocsr()
    matrix = matrix if matrix.data.flags.writeable else matrix.copy()
    matrix.sum_duplicates()
    return matrix


def declared_symmetry(origin: Origin, word: str, shape: Shape, is_complex: bool, line: int) -> str | None:
    """Turn Matrix Market's word into the `symmetry` of a `Header`."""
    if word != "general" and shape[0] != shape[1]:
        raise origin.invalid(f"a {word} matrix is square, and this is {shape_text(shape)}.", line)
    return {"general": None, "hermitian": "hermitian" if is_complex else "symmetric"}.get(word, word)


def mirror_of(values: Array, symmetry: str) -> Array:
    return -values if symmetry == "skew-symmetric" else values.conj() if symmetry == "hermitian" else values


def require_negatable(origin: Origin, values: Array, symmetry: str) -> None:
    """Refuse the least integer in a skew-symmetric matrix, since its negative wraps around."""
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
        place, value = places[wrong][0] + 1, diagonal[wrong][0]
        cause = f"its diagonal must be {rule}, but entry ({place}, {place}) is {value}"
        raise origin.invalid(f"it is declared {symmetry}, so {cause}. Correct it or the header.")


def require_equal_mirror(origin: Origin, matrix: Any, rows: Array, columns: Array, symmetry: str) -> None:
    """Refuse a matrix whose entries at these places differ from the mirrors that it stores too."""
    lower, upper = matrix[rows, columns], matrix[columns, rows]
    differs = (lower != mirror_of(upper, symmetry)) & ~(np.isnan(lower) & np.isnan(upper))
    if differs.any():
        first = differs.argmax()
        row, column = rows[first] + 1, columns[first] + 1
        raise origin.invalid(
            f"it is declared {symmetry} but stores both triangles, and they disagree: ({row}, {column}) is "
            f"{lower[first]} and ({column}, {row}) is {upper[first]}. Declare it general, or drop one."
        )


def _with_mirror(origin: Origin, shape: Shape, entries: Entries, symmetry: str) -> Entries:
    rows, columns, values = entries
    require_negatable(origin, values, symmetry)
    on_diagonal = rows == columns
    require_fitting_diagonal(origin, rows[on_diagonal], values[on_diagonal], symmetry)
    lacks_mirror = ~on_diagonal
    if np.any(rows < columns) and np.any(rows > columns):
        stored = _summed(origin, shape, entries)
        present = sparse.csr_array((np.ones(stored.nnz, bool), stored.indices, stored.indptr), shape=shape)
        lacks_mirror &= ~present[columns, rows]
        if (paired := ~lacks_mirror & (rows > columns)).any():
            require_equal_mirror(origin, stored, rows[paired], columns[paired], symmetry)
    mirror = columns[lacks_mirror], rows[lacks_mirror], mirror_of(values[lacks_mirror], symmetry)
    return np.append(rows, mirror[0]), np.append(columns, mirror[1]), np.append(values, mirror[2])


def _whole_numbers(origin: Origin, indices: Array) -> Array:
    indices = indices.ravel()
    if indices.dtype.kind == "i":
        return indices.astype(indices.dtype.newbyteorder("="), copy=False)
    with np.errstate(invalid="ignore"):
        whole = indices.real.astype(np.int64)
    if not np.array_equal(whole, indices):
        raise origin.invalid("the indices of its sparse matrix are not whole numbers.")
    return whole


def _require_within(origin: Origin, indices: Array, size: int, shape: Shape) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= size):
        wrong = indices.min() if indices.min() < 0 else indices.max()
        matrix = f"its sparse {shape_text(shape)} matrix"
        raise origin.invalid(f"index {wrong} lies outside {matrix}, whose indices count from 0.")
