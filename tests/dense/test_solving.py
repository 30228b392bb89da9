"""What `solve` picks, what it refuses, and how far its answers can be trusted."""

import numpy as np
import pytest
import scipy.linalg
from dense import judges
from dense.matrices import DTYPES, adjoint, eps, gaussian, matrix, run, run_ok, wide

from cusolve_cli.errors import FailedError, InvalidInputError


@pytest.mark.parametrize(
    ("a", "method"),
    [
        (np.triu(matrix("gaussian", 9, 9, "float64", "definite")), "triangular"),
        (matrix("gaussian", 9, 9, "complex128", "definite"), "cholesky"),
        (np.array([[1.0, 2], [2, 1]]), "lu"),
        (gaussian((9, 9)), "lu"),
        (gaussian((12, 9)), "qr"),
        (gaussian((9, 12)), "qr"),
        (matrix("low rank", 12, 9, "float64"), "svd"),
    ],
)
def test_auto_takes_the_cheapest_method_that_fits(device, a, method):
    b = gaussian((len(a),))
    result = run_ok("solve", a, b, device=device)
    assert result.report["method"] == method
    np.testing.assert_allclose(result.arrays["X"], np.linalg.pinv(a, 1e-12) @ b, atol=1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", ["auto", "qr"])
def test_a_singular_system_never_ends_ok(device, dtype, method):
    a = np.arange(1, 10).reshape(3, 3).astype(dtype)
    try:
        report = run("solve", a, a.sum(axis=1), device=device, method=method).report
    except FailedError as error:
        report = error.report
    assert report["status"] in ("inaccurate", "failed")
    assert "--method svd" in report["error"]
    rescued = run_ok("solve", a, a.sum(axis=1), device=device, method="svd")
    np.testing.assert_allclose(rescued.arrays["X"], np.ones(3), rtol=100 * eps(dtype))
    assert rescued.report["details"]["rank"] == 2 and "rank 2 of 3" in rescued.report["warnings"][0]


@pytest.mark.parametrize("method", ["auto", "cholesky", "lu", "ldl", "qr", "svd"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_bad_scaling_alone_is_not_singularity(device, method, dtype):
    diagonal = np.array([1e-20, 1, 1e20], dtype)
    result = run_ok("solve", np.diag(diagonal), np.ones(3, dtype), device=device, method=method)
    np.testing.assert_allclose(result.arrays["X"], 1 / diagonal, rtol=4 * eps(dtype))
    assert result.report["details"]["rcond"] > 0.1


def test_a_graded_tridiagonal_matrix_is_not_taken_for_singular(device):
    grades = 1e-3 ** np.arange(30)
    core = 4 * np.eye(30) - np.eye(30, k=1) - np.eye(30, k=-1)
    result = run_ok("solve", grades[:, None] * core * grades, grades * core.sum(axis=1), device=device)
    np.testing.assert_allclose(result.arrays["X"] * grades, 1, rtol=1e-13)


@pytest.mark.parametrize("method", ["cholesky", "lu", "ldl", "qr"])
@pytest.mark.parametrize("n", [4, 7, 10])
def test_rcond_and_digits_tell_the_truth_about_hilbert_matrices(device, method, n):
    a = scipy.linalg.invhilbert(n, exact=True).astype(float)
    result = run_ok("solve", a, np.eye(n)[0], device=device, method=method)
    rows = 1 / np.abs(a).max(axis=1, keepdims=True)
    scaled = a * rows / np.abs(a * rows).max(axis=0)
    assert 0.1 < result.report["details"]["rcond"] * np.linalg.cond(scaled, 1) < 10
    error = np.abs(result.arrays["X"] - 1 / np.arange(1, n + 1)).max()
    assert error <= 10.0 ** -result.report["details"]["digits"] <= 1e-2


def test_pivot_growth_is_mended_by_refinement_or_by_qr(device):
    n = 200
    a = np.eye(n) - np.tril(np.ones((n, n)), -1)
    a[:, -1] = 1
    x = gaussian((n,))
    np.testing.assert_allclose(run_ok("solve", a, a @ x, device=device).arrays["X"], x, atol=1e-12)


@pytest.mark.parametrize(
    ("form", "method"), [("definite", "cholesky"), ("general", "lu"), ("symmetric", "ldl")]
)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_mixed_precision_reaches_double_or_gives_way_to_it(device, form, method, dtype):
    b = gaussian((40, 2), dtype)
    for kind, factored_in_single in (("huge", True), ("graded", False)):
        a = matrix(kind, 40, 40, dtype, form)
        result = run_ok("solve", a, b, device=device, method=method, precision="mixed")
        assert ("factor_dtype" in result.report["details"]) == factored_in_single
        assert result.arrays["X"].dtype == dtype
        judges.judge_solution(a, b, result.arrays["X"])


@pytest.mark.parametrize("method", ["lu", "qr", "svd"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_adjoint_and_a_complex_right_hand_side(device, method, dtype):
    for shape in [(8, 8)] + [(8, 5), (5, 8)] * (method != "lu"):
        a, b = gaussian(shape, dtype), gaussian((shape[1], 2), np.result_type(dtype, "F"))
        result = run_ok("solve", a, b, device=device, method=method, adjoint=True)
        assert result.arrays["X"].dtype == b.dtype
        judges.assert_close(result.arrays["X"], np.linalg.pinv(adjoint(wide(a))) @ b, 1000 * eps(dtype))


@pytest.mark.parametrize("shape", [(30, 12), (12, 30), (12, 12)])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_rank_is_decided_on_scaled_columns_and_x_has_the_least_plain_norm(device, shape, dtype):
    m, n = shape
    left, right = gaussian((m, 5), dtype), gaussian((5, n), dtype) * np.logspace(-2, 2, n)
    b = gaussian((m, 2), dtype)
    result = run_ok("solve", left @ right, b, device=device, method="svd" if m == n else "auto")
    assert result.report["details"]["rank"] == 5
    judges.assert_close(result.arrays["X"], np.linalg.pinv(right) @ np.linalg.pinv(left) @ b, 1e-10)
    tiny_column = np.column_stack([gaussian((m, 1)), 1e-30 * gaussian((m, 1), seed=1)])
    assert run_ok("solve", tiny_column, b, device=device).report["details"]["rank"] == 2


def test_twin_columns_far_larger_than_the_rest_still_fit(device):
    big, small = gaussian((20, 1)), gaussian((20, 2), seed=1)
    a, b = np.hstack([1e18 * big, 1e18 * big, small]), gaussian((20,))
    best = np.linalg.lstsq(np.hstack([big, small]), b)[1] ** 0.5
    np.testing.assert_allclose(run_ok("solve", a, b, device=device).report["details"]["residual_norm"], best)


def test_rcond_sets_the_rank_and_named_qr_refuses_a_deficient_matrix(device):
    a, b = matrix("graded", 20, 10, "float64"), gaussian((20,))
    values = np.linalg.svd(a / np.linalg.norm(a, axis=0), compute_uv=False)
    result = run_ok("solve", a, b, device=device, rcond=1e-4)
    assert result.report["details"]["rank"] == (values > 1e-4 * values[0]).sum()
    with pytest.raises(FailedError, match=r"rank-deficient.*--method svd"):
        run("solve", a, b, device=device, rcond=1e-4, method="qr")


def test_a_zero_matrix_and_a_zero_right_hand_side(device):
    assert not run_ok("solve", np.zeros((4, 3)), np.ones(4), device=device).arrays["X"].any()
    assert not run_ok("solve", gaussian((4, 4)), np.zeros(4), device=device).arrays["X"].any()
    with pytest.raises(FailedError, match="singular"):
        run("solve", np.zeros((3, 3)), np.ones(3), device=device)


@pytest.mark.parametrize("fill", ["lower", "upper"])
@pytest.mark.parametrize("mode", ["stored-l", "assumed-l", "assumed-u"])
def test_a_triangular_solve_reads_one_triangle_and_may_assume_ones(device, fill, mode):
    a, b = gaussian((6, 6), "complex128"), gaussian((6,))
    unread = np.triu(np.ones((6, 6), bool), mode == "stored-l")
    given = np.where(unread if fill == "lower" else unread.T, np.nan, a)
    for adjoint_too in (False, True):
        options = {"fill": fill, "unit_diagonal": mode, "adjoint": adjoint_too}
        result = run_ok("solve", given, b, device=device, method="triangular", **options)
        expected = scipy.linalg.solve_triangular(a, b, 2 * adjoint_too, fill == "lower", mode != "stored-l")
        np.testing.assert_allclose(result.arrays["X"], expected, rtol=1e-11)


def test_errors_name_the_minor_the_entry_and_the_shape(device):
    with pytest.raises(FailedError, match="leading minor of order 3"):
        run("solve", np.diag([1.0, 2, -3, 4]), np.ones(4), device=device, method="cholesky")
    with pytest.raises(
        InvalidInputError, match=r"\[0, 1\] is 2 and entry \[1, 0\] is 3.*Leave out --method cholesky"
    ):
        run("solve", np.array([[4.0, 2], [3, 4]]), np.ones(2), device=device, method="cholesky")
    with pytest.raises(InvalidInputError, match=r"right-hand side holds Inf at \[1, 0\]"):
        run("solve", np.eye(2), np.array([1, np.inf]), device=device)
    with pytest.raises(InvalidInputError, match=r"shape \(3,\), but A has 2 rows"):
        run("solve", np.eye(2), np.ones(3), device=device)
    with pytest.raises(InvalidInputError, match="needs a square matrix, and this one is 3×2"):
        run("solve", gaussian((3, 2)), np.ones(3), device=device, method="lu")
    with pytest.raises(InvalidInputError, match="outside the range of single precision"):
        run("solve", 1e100 * np.eye(2), np.ones(2), device=device, precision="single")


@pytest.mark.parametrize(("dtype", "size"), [("float32", 1e6), ("float64", 1e20), ("complex128", 1e-20)])
@pytest.mark.parametrize("shape", [(5, 20), (20, 5), (6, 6)])
def test_a_zero_column_gets_zero_whatever_the_size_of_the_others(device, shape, dtype, size):
    a, b = gaussian(shape, dtype), gaussian(shape[:1], dtype)
    a[:, 1] = 0
    x = run_ok("solve", a * size, b * size, method="svd", device=device).arrays["X"]
    assert x[1] == 0
    judges.assert_close(x, np.linalg.pinv(wide(a), 1e-10) @ b, 1000 * eps(dtype))


@pytest.mark.parametrize("method", ["qr", "tridiagonal"])
def test_the_advice_for_singular_saved_factors_can_be_followed(device, method):
    factors = run_ok("factor", np.diag([1.0, 0]), method=method, device=device)
    with pytest.raises(FailedError, match="solve with the matrix itself and --method svd"):
        run("solve", factors, np.ones(2), device=device)
