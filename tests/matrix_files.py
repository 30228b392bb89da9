"""What the tests of the readers share."""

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
    if header.raw is not None:
        mapped = np.fromfile(header.raw.path, header.dtype, values.size, offset=header.raw.offset)
        assert_same(mapped.reshape(header.shape, order="F" if header.raw.fortran_order else "C"), values)
    return dense(values)


def assert_same(actual, expected):
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(actual.real, expected.real)
    np.testing.assert_array_equal(actual.imag, expected.imag)


def assert_refused(path, cause, error=InvalidInputError):
    with pytest.raises(error, match=f"^{re.escape(str(path).split(':')[0])}.*{cause}"):
        open_matrix(path).read()


def saved(folder, content, name="matrix"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
