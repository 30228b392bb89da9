"""The products, magnitudes and substitution of each device, against NumPy on the dense matrix."""

import math

import numpy as np
import pytest
from scipy import sparse
from sparse_matrices.models import EPS, arrow, gaussian, scattered

from cusolve_cli.backends.sparse import canonical, sparse_operand


def ragged(dtype, per_row):
    """With an empty row, an empty column, and a row long enough to be shared out differently."""
    dense = scattered(301, 1500, dtype, per_row=per_row).toarray()
    dense[7] = gaussian(1500, dtype)
    dense[[0, 20, -1]] = dense[:, 5] = 0
    return dense


@pytest.mark.parametrize("per_row", [1, 5, 200])
@pytest.mark.parametrize(("dtype", "x_type"), [("f", "f"), ("d", "d"), ("d", "D"), ("F", "d"), ("D", "D")])
def test_products_are_in_double_for_any_layout(backend, dtype, x_type, per_row):
    dense = ragged(dtype, per_row)
    a, wide = sparse_operand(backend, canonical(dense)), dense.astype(np.result_type(dtype, "d"))
    for adjoint, matrix in ((False, wide), (True, wide.conj().T)):
        for order in "CF":
            x = np.asarray(gaussian((matrix.shape[1], 3), x_type), order=order)
            found = backend.download(a.times(backend.upload(x[None]), adjoint))[0]
            np.testing.assert_allclose(found, matrix @ x, atol=1e-12, err_msg=f"{adjoint=} {order=}")


@pytest.mark.parametrize("dtype", ["f", "D"])
@pytest.mark.parametrize("kind", ["max", "sum", "squares"])
def test_magnitudes_are_those_of_the_scaled_dense_matrix(backend, dtype, kind):
    dense = ragged(dtype, 5)
    a = sparse_operand(backend, canonical(dense))
    rows, columns = (abs(gaussian((1, size))) for size in dense.shape)
    for row_scale, column_scale in ((None, None), (rows, columns), (np.full((1, 1), 3.0), None)):
        sizes = abs(dense.astype("D")) * (1 if row_scale is None else row_scale.T)
        sizes = (sizes * (1 if column_scale is None else column_scale)) ** (2 if kind == "squares" else 1)
        for per, axis in (("row", 1), ("column", 0), ("matrix", None)):
            expected = sizes.max(axis=axis) if kind == "max" else sizes.sum(axis=axis)
            found = a.magnitudes(kind, per, row_scale, column_scale)[0]
            np.testing.assert_allclose(found, expected, rtol=1e-13, err_msg=per)


@pytest.mark.parametrize("adjoint", [False, True])
def test_a_row_of_a_million_like_terms_is_summed_to_a_few_roundings(backend, adjoint):
    matrix = arrow(1_000_000)
    found = sparse_operand(backend, matrix).times(backend.upload(np.ones((1, 1_000_000, 2))), adjoint)
    exact = math.fsum(matrix[[0]].data)
    assert abs(matrix @ np.ones(1_000_000) - exact)[0] > 1000 * EPS * exact
    assert abs(backend.download(found)[0, 0] - exact).max() <= 8 * EPS * exact


@pytest.mark.parametrize("dtype", ["d", "D"])
@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("diagonal", ["used", "assumed", "absent"])
@pytest.mark.parametrize("lower", [True, False])
def test_substitution_reads_one_triangle(backend, lower, diagonal, adjoint, dtype):
    dense, b = scattered(90, 90, dtype).toarray() / 4, gaussian((1, 90, 2), dtype)
    meant = np.tril(dense) if lower else np.triu(dense)
    if diagonal != "used":
        np.fill_diagonal(meant, 1)
    if diagonal == "absent":
        dense = meant - np.eye(90)
    a = sparse_operand(backend, sparse.csr_array(dense))
    x = a.substitute(backend.copy(backend.upload(b)), lower=lower, unit=diagonal != "used", adjoint=adjoint)
    np.testing.assert_allclose(
        (meant.conj().T if adjoint else meant) @ backend.download(x)[0], b[0], atol=1e-12
    )
