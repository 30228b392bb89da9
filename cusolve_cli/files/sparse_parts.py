"""A sparse matrix kept as a few named arrays, as SciPy's .npz and HDF5 groups keep it."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from cusolve_cli.files.deferred import DeferredSource
from cusolve_cli.files.messages import shape_text
from cusolve_cli.files.origin import Origin
from cusolve_cli.sources import Header, Source

_PART_SETS = (
    {"data", "indices", "indptr"},
    {"data", "row", "col"},
    {"data", "coords"},
    {"data", "offsets"},
)
PART_NAMES = frozenset().union(*_PART_SETS)


def has_sparse_parts(names: Collection[str]) -> bool:
    return any(all(part in names for part in parts) for parts in _PART_SETS)


def parts_of(matrix: Any) -> dict[str, Any]:
    matrix = matrix.tocsr()
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}


def sparse_source(
    origin: Origin, format: str, name: str, parts: Mapping[str, Source], size: Any, layout: str | None
) -> Source | str:
    """The matrix, or why these parts make none. `layout` is SciPy's name for it, if the file has one."""
    from cusolve_cli.files.assembly import sparse_dtype

    size = np.ravel(size)
    if size.shape != (2,) or size.dtype.kind not in "iu" or size.min() < 0:
        return "the parts of a sparse matrix, but no shape of two sizes"
    shape = (int(size[0]), int(size[1]))
    if not has_sparse_parts(parts):
        return "the parts of a sparse matrix, but not as numbers"
    if "indptr" not in parts or "indices" not in parts:
        layout = "dia" if "offsets" in parts else "coo"
    elif layout not in ("csr", "csc", "bsr"):
        if shape[0] == shape[1]:
            return (
                "a square sparse matrix that does not say whether it is stored by rows or by columns. "
                "Give it a `format` of csr or csc"
            )
        layout = "csr" if parts["indptr"].header.shape == (shape[0] + 1,) else "csc"
    data = parts["data"].header
    entries = int(np.prod(data.shape, dtype=object))
    header = Header(origin.name, format, shape, sparse_dtype(data.dtype), name or None, entries)
    return DeferredSource(header, lambda warnings: _assemble(origin, header, parts, layout, warnings))


def _assemble(
    origin: Origin, header: Header, parts: Mapping[str, Source], layout: str, warnings: list[str]
) -> Any:
    from scipy import sparse

    from cusolve_cli.files import assembly

    shape = header.shape
    assembly.require_room(origin, shape, header.entries or 0, header.dtype)
    arrays = {name: part.read() for name, part in parts.items()}
    warnings += [warning for name in sorted(parts) for warning in parts[name].warnings]
    values = arrays["data"].astype(header.dtype, copy=False)
    if layout in ("csr", "csc"):
        if values.size != arrays["indices"].size:
            raise origin.invalid(f"it holds {arrays['indices'].size} indices for {values.size} values.")
        return assembly.from_compressed(origin, layout, shape, arrays["indptr"], arrays["indices"], values)
    with origin.reading(f"sparse {shape_text(shape)}", (ValueError, TypeError, ZeroDivisionError)):
        if layout == "coo":
            rows, columns = arrays["coords"] if "coords" in arrays else (arrays["row"], arrays["col"])
            return assembly.from_coordinates(origin, shape, rows, columns, values)
        if layout == "dia":
            return assembly.canonical(sparse.dia_array((values, arrays["offsets"]), shape=shape))
        blocks = sparse.bsr_array((values, arrays["indices"], arrays["indptr"]), shape=shape)
        blocks.check_format(full_check=True)
        by_row = blocks.tocsr()
        return assembly.from_compressed(origin, "csr", shape, by_row.indptr, by_row.indices, by_row.data)
