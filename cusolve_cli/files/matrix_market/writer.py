"""Write Matrix Market, with the shortest digits that read back to the same double."""

import io
from typing import Any

import numpy as np
import scipy.io
from scipy import sparse

from cusolve_cli.files.arrays import as_double, is_sparse, on_host
from cusolve_cli.files.matrix_market.header import VECTOR_COMMENT

_BLOCK_ENTRIES = 1 << 20


def write(path: str, array: Any) -> None:
    array = as_double(on_host(array), "mtx")
    field = {"f": "real", "c": "complex"}.get(array.dtype.kind, "integer")
    if field == "integer":
        too_large = array.dtype == np.uint64 and array.size and array.max() >= 2**63
        field = "unsigned-integer" if too_large else field
        array = array.astype(np.uint64 if too_large else np.int64, copy=False)
    if is_sparse(array):
        array = array.tocoo()
        head = f"coordinate {field} general\n{array.shape[0]} {array.shape[1]} {array.nnz}\n"
    elif array.ndim == 2:
        head = f"array {field} general\n{array.shape[0]} {array.shape[1]}\n"
    else:
        head = f"array {field} general\n{VECTOR_COMMENT}\n{array.size} 1\n"
    values = array.data if is_sparse(array) else array.ravel("F")
    with open(path, "wb") as stream:
        stream.write(f"%%MatrixMarket matrix {head}".encode())
        for start in range(0, values.size, _BLOCK_ENTRIES):
            part = slice(start, start + _BLOCK_ENTRIES)
            if is_sparse(array):
                block = sparse.coo_array((values[part], (array.row[part], array.col[part])), array.shape)
            else:
                block = values[part, None]
            stream.write(_entry_lines(block, field))


def _entry_lines(block: Any, field: str) -> memoryview:
    """SciPy formats into memory, so that a failed write raises here and not among its threads."""
    buffer = io.BytesIO()
    scipy.io.mmwrite(buffer, block, field=field, symmetry="general")
    buffer.seek(0)
    while buffer.readline().startswith(b"%"):
        pass  # The loop ends having read the size line.
    return buffer.getbuffer()[buffer.tell() :]
