"""`log_abs_det` and `det_sign` are right, or come with a warning that they mean nothing."""

import io

import mpmath
import numpy as np
import pytest
import scipy.linalg
from dense.matrices import DTYPES, FORMS, eps, gaussian, matrix, run_ok, wide
from scipy import sparse

from cusolve_cli.report.table import result_table

METHODS = ["cholesky", "lu", "qr", "ldl"]


def determinant(result):
    details = result.report["details"]
    sign = np.array(details["det_sign"])
    is_complex = result.report["dtype"].startswith("complex")
    return sign @ [1, 1j] if is_complex else sign, np.array(details["log_abs_det"])


def is_doubted(result):
    return any("singular to working precision" in warning for warning in result.report["warnings"])


def kernel(n, length, dtype="float64"):
    return np.exp(-((np.subtract.outer(np.arange(n), np.arange(n)) / length) ** 2) / 2).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [1, 2, 7, 40])
def test_the_sign_and_the_logarithm_match_numpy(device, method, dtype, n):
    stack = np.stack(
        [matrix("gaussian", n, n, dtype, FORMS.get(method, "general"), seed) for seed in range(6)]
    )
    for a in (stack, stack[0]):
        result = run_ok("factor", a, method=method, device=device)
        np.testing.assert_allclose(determinant(result), np.linalg.slogdet(wide(a)), atol=1e4 * eps(dtype))
        assert result.report["warnings"] == []


@pytest.mark.parametrize("method", ["lu", "qr", "ldl"])
def test_a_hermitian_matrix_has_a_real_determinant(method):
    a = np.stack([matrix("gaussian", 6, 6, "complex128", "hermitian", seed) for seed in range(8)])
    signs, _ = determinant(run_ok("factor", a, method=method, device="cpu"))
    np.testing.assert_allclose(signs, np.sign(np.linalg.eigvalsh(a)).prod(axis=1), atol=1e-13)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(4))
def test_sparse_lu_counts_both_of_its_orders(dtype, seed):
    a = gaussian((30, 30), dtype, seed) * (gaussian((30, 30), seed=seed + 9) > 0.7)
    result = run_ok("factor", sparse.csr_array(a), method="lu", device="cpu")
    np.testing.assert_allclose(determinant(result), np.linalg.slogdet(wide(a)), atol=1e4 * eps(dtype))


@pytest.mark.parametrize("method", ["auto", "lu", "qr", "ldl"])
@pytest.mark.parametrize(
    "a", [kernel(60, 2.9), kernel(200, 8), kernel(60, 2, "float32"), scipy.linalg.hilbert(13)], ids=len
)
def test_a_matrix_that_is_singular_to_rounding_gets_a_warning(device, method, a):
    assert is_doubted(run_ok("factor", a, method=method, device=device))
    healthy = a + np.eye(len(a), dtype=a.dtype) * eps(a.dtype) ** 0.5
    assert not is_doubted(run_ok("factor", healthy, method=method, device=device))
    (warning,) = run_ok("factor", np.stack([healthy, a]), method=method, device=device).report["warnings"]
    assert warning.startswith("Matrix [1]")


def test_a_singular_sparse_matrix_gets_the_warning():
    weights = 1 + gaussian((299,)) ** 2
    edges = sparse.eye_array(299, 300) - sparse.eye_array(299, 300, k=1)
    laplacian = edges.T @ sparse.diags_array(weights) @ edges
    assert is_doubted(run_ok("factor", laplacian, device="cpu"))
    assert not is_doubted(run_ok("factor", laplacian + 1e-9 * sparse.eye_array(300), device="cpu"))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", METHODS)
def test_bad_scaling_alone_leaves_the_determinant_right(device, method, dtype):
    core = matrix("gaussian", 8, 8, dtype, FORMS.get(method, "general"))
    grades = np.random.default_rng(0).permutation(np.geomspace(eps(dtype), 1 / eps(dtype), 8))
    a = (grades[:, None] * wide(core) * grades).astype(dtype)
    a = np.tril(a) + np.tril(a.conj() if method == "cholesky" else a, -1).T if method in FORMS else a
    with mpmath.workdps(200):
        exact = mpmath.det(mpmath.matrix(wide(a).tolist()))
        expected = complex(mpmath.sign(exact)), float(mpmath.log(abs(exact)))
    result = run_ok("factor", a, method=method, device=device)
    np.testing.assert_allclose(determinant(result), expected, atol=1e4 * eps(dtype))
    assert result.report["warnings"] == []


def test_the_table_has_the_digits_to_compare_likelihoods():
    for a in (np.eye(300) * 1e10, np.stack([np.eye(300) * 1e10, np.eye(300)])):
        assert "6907.75527898" in result_table(run_ok("factor", a, device="cpu").report, io.StringIO())
