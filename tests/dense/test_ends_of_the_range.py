"""Near overflow and underflow, an answer is right or the message names the range."""

import numpy as np
import pytest
from dense.matrices import gaussian, matrix, run, run_ok


@pytest.mark.parametrize(("dtype", "size"), [("float32", 1e-33), ("complex64", 1e-33), ("float64", 1e-302)])
@pytest.mark.parametrize("method", ["cholesky", "lu", "qr", "ldl", "tridiagonal", "bidiagonal"])
def test_saved_factors_of_a_tiny_matrix_are_not_taken_for_singular(device, method, dtype, size):
    a, x = matrix("gaussian", 6, 6, dtype, "definite"), gaussian((6,), dtype)
    factors = run_ok("factor", a * size, method=method, device="cpu")
    result = run_ok("solve", factors, a @ x * size, device=device)
    assert result.report["reason"] == "saved factors"
    assert result.report["details"]["rcond"] > 0.01
    np.testing.assert_allclose(result.arrays["X"], x, atol=1e-4)


def test_a_singular_value_that_overflows_is_explained(device):
    report = run("svd", np.full((4, 4), 3e38, "float32"), device=device).report
    assert report["status"] == "inaccurate"
    assert "end of float32's range. Scale the input, or use --precision double." in report["error"]


def test_a_solution_that_overflows_is_explained(device):
    report = run("solve", np.eye(2) * 1e-200, np.full(2, 1e200), device=device).report
    assert report["status"] == "inaccurate"
    assert "X has entries of size 1e+400" in report["error"]


@pytest.mark.parametrize(("kind", "mass"), [(1, 1e-200), (2, 1e200)])
def test_eigenvalues_that_overflow_are_not_blamed_on_the_mass(device, kind, mass):
    report = run(
        "eig", np.eye(2) * 1e200, mass=np.eye(2) * mass, type=kind, method="syevd", device=device
    ).report
    assert report["status"] == "inaccurate"
    assert "The eigenvalues are of size 1e+400" in report["error"]


def test_the_least_norm_counts_columns_that_are_nearly_subnormal(device):
    row = np.array([1, 0.02, 0.01])
    x = run_ok("solve", row[None] * 2e-306, np.array([2e-306]), method="svd", device=device).arrays["X"]
    np.testing.assert_allclose(x, row / (row @ row), rtol=1e-12)


@pytest.mark.parametrize("size", [1e-200, 1e200])
@pytest.mark.parametrize("columns", [1, 5])
def test_a_product_with_q_is_checked_when_both_matrices_are_extreme(device, columns, size):
    a, c = gaussian((6, 2)), gaussian((6, columns), seed=1)
    result = run_ok("factor", a * size, apply=c * size, method="qr", device=device)
    np.testing.assert_allclose(np.abs(result.arrays["QhC"] / size), np.abs(np.linalg.qr(a)[0].T @ c))
