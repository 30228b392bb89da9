"""What the tests of the readers share."""

import json
import re

import numpy as np
import pytest
from scipy import sparse

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files import open_matrix

# Not square and not symmetric, so that a transposed or reordered reading shows.
WIDE = np.array([[1.5, 0, -2], [0, 3, 4.25]])
COMPLEX = WIDE + 1j * WIDE[::-1]
BANNER = "%%MatrixMarket matrix "
FORMATS = ["npy", "npz", "h5", "mat", "mtx", "csv"]


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def read(spec, dataset=None):
    """The values as a dense array, having checked that the header told the truth of them."""
    source = open_matrix(spec, dataset)
    values, header = source.read(), source.header
    assert (values.shape, values.dtype) == (header.shape, header.dtype)
    assert sparse.issparse(values) == header.sparse
    assert values.dtype.isnative
    if header.sparse:
        assert isinstance(values, sparse.csr_array)
        assert values.has_canonical_format
        values.check_format(full_check=True)
    if header.raw is not None and not header.raw.half:
        mapped = np.fromfile(header.raw.path, header.dtype, values.size, offset=header.raw.offset)
        assert_same(mapped.reshape(header.shape, order="F" if header.raw.fortran_order else "C"), values)
    return dense(values)


def assert_same(actual, expected):
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(actual.real, expected.real)
    np.testing.assert_array_equal(actual.imag, expected.imag)


def assert_refused(path, cause, error=InvalidInputError, name=None):
    with pytest.raises(error, match=f"^{re.escape(str(name or path).split(':')[0])}.*{cause}"):
        open_matrix(path).read()


def saved(folder, content, name="matrix"):
    path = folder / name
    path.unlink(missing_ok=True)  # ext4 waits for the disk when a file is written over.
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def petsc_bytes(*arrays, index=">i4"):
    """The arrays as PETSc saves them. `test_petsc.py` holds this against files that PETSc wrote."""
    content = b""
    for array in arrays:
        if sparse.issparse(array):
            integers, values = (
                [1211216, *array.shape, array.nnz, *np.diff(array.indptr), *array.indices],
                array.data,
            )
        else:
            integers, values = (
                [1211214, len(array)] if array.ndim == 1 else [1211216, *array.shape, -1],
                array,
            )
        content += (
            np.array(integers, index).tobytes() + values.astype(values.dtype.newbyteorder(">")).tobytes()
        )
    return content


def safetensors_bytes(tensors, **changes):
    """`tensors` gives each name its type and its array. `changes` replace fields of every entry."""
    entries, content = {}, b""
    for name, (type, array) in tensors.items():
        offsets = [len(content), len(content := content + array.tobytes())]
        entries[name] = {"dtype": type, "shape": array.shape, "data_offsets": offsets} | changes
    header = json.dumps(entries).encode()
    return len(header).to_bytes(8, "little") + header + content


def bfloat16_bits(array):
    """The upper halves of singles, and the singles that they stand for."""
    bits = (array.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return bits, (bits.astype(np.uint32) << 16).view(np.float32)
