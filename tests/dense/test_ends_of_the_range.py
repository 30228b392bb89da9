"""Near overflow and underflow, an answer is right or the message names the range."""

import numpy as np
import pytest
from dense.matrices import gaussian, matrix, run, run_ok
from scipy import sparse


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


def stored(a, storage):
    return sparse.csr_array(a) if storage == "sparse" else a


SOLVERS = [("dense", method) for method in ("auto", "lu", "ldl", "qr", "svd", "cg")] + [("sparse", "cg")]


@pytest.mark.parametrize(("storage", "method"), SOLVERS)
@pytest.mark.parametrize(("dtype", "size"), [("float64", 1e200), ("complex64", 1e25)])
def test_a_solution_that_underflows_gets_no_digit(device, storage, method, dtype, size):
    a, b = (np.array([[3, 1], [1, 2]]) * size).astype(dtype), np.full(2, 1 / size, dtype)
    report = run("solve", stored(a, storage), b, method=method, device=device).report
    assert (report["status"], report["details"]["digits"]) == ("inaccurate", 0)
    assert "X has entries of size 1e-" in report["error"]


@pytest.mark.parametrize(("storage", "method"), SOLVERS)
@pytest.mark.parametrize("exponent", [-1068, -1040, 1021])
def test_a_system_at_either_end_is_solved_as_in_the_middle(device, storage, method, exponent):
    a, b = np.ldexp([[7.0, 6], [6, 7]], exponent), np.ldexp([1.0, 2], exponent)
    result = run_ok("solve", stored(a, storage), b, method=method, device=device)
    np.testing.assert_allclose(result.arrays["X"], [-5 / 13, 8 / 13], rtol=1e-14)


@pytest.mark.parametrize("method", ["qr", "svd"])
def test_subnormal_least_squares_in_a_stack_of_all_sizes(device, method):
    a, b = np.array([[1.0, 1], [1, 2], [1, 3]]), np.array([[1.0], [2], [2]])
    exponents = np.array([-1068, 0, 1020])[:, None, None]
    result = run_ok("solve", np.ldexp(a, exponents), np.ldexp(b, exponents), method=method, device=device)
    np.testing.assert_allclose(result.arrays["X"][:, :, 0], [[2 / 3, 1 / 2]] * 3, rtol=1e-14)
    norms = np.ldexp(np.ravel(result.report["details"]["residual_norm"]), -exponents.ravel())
    np.testing.assert_allclose(norms, 6**-0.5, rtol=0.02)


def test_a_matrix_that_spans_the_range_keeps_its_smallest_entries(device):
    a = np.array([[1e300, 1], [1, 3e-300]])
    x = run_ok("solve", a, np.array([2e150, 4e-150]), device=device).arrays["X"]
    np.testing.assert_allclose(x, [1e-150, 1e150], rtol=1e-14)


@pytest.mark.parametrize(
    "options",
    [{"method": method} for method in ("cholesky", "lu", "qr", "ldl", "tridiagonal", "bidiagonal")]
    + [{"packed": True}, {"unit_diagonal": "stored-u"}],
)
@pytest.mark.parametrize("exponent", [-900, 1000])
def test_extreme_factors_solve_and_have_the_right_determinant(device, options, exponent):
    a = matrix("gaussian", 6, 6, "float64", "definite")
    factors = run_ok("factor", np.ldexp(a, exponent), device=device, **options)
    expected = np.linalg.slogdet(a)[1] + 6 * exponent * np.log(2)
    assert factors.report["details"].get("log_abs_det", expected) == pytest.approx(expected, rel=1e-13)
    result = run_ok("solve", factors, np.ldexp(a.sum(axis=1), exponent), device=device)
    assert result.report["reason"] == "saved factors"
    np.testing.assert_allclose(result.arrays["X"], 1, rtol=1e-13)


@pytest.mark.parametrize("size", [1e-304, 1e305])
@pytest.mark.parametrize("drift", [0.0, 0.001])
def test_shift_invert_at_either_end(size, drift):
    a = sparse.diags_array([-1 - drift, 2, -1 + drift], offsets=[-1, 0, 1], shape=(500, 500))
    exact = 2 - 2 * np.sqrt(1 - drift**2) * np.cos(np.pi * np.arange(99, 102) / 501)
    result = run_ok("eig", a * size, near=exact[1] * size, count=3, device="cpu")
    assert result.report["method"] == "lanczos"
    np.testing.assert_allclose(result.arrays["W"] / size, exact, rtol=1e-10)


def test_only_the_values_that_are_kept_need_to_fit(device):
    a = np.array([[1.5, 1], [1, 1.5]]) * 1e308
    assert run_ok("eig", a, smallest=1, device=device).arrays["W"] == pytest.approx([0.5e308])
    assert run("eig", a, device=device).report["status"] == "inaccurate"


def test_right_hand_sides_at_opposite_ends_are_each_solved(device):
    a, sizes = np.eye(3) + 0.25, np.array([1.6e308, 1.7e-307])
    x = run_ok("solve", a, np.ones((3, 1)) * sizes, device=device).arrays["X"]
    np.testing.assert_allclose(x / sizes, np.full((3, 2), 1 / 1.75), rtol=1e-14)
