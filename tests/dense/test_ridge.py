"""`solve --ridge`, dense and sparse, against the SVD's formula and against answers in 100 digits."""

import mpmath
import numpy as np
import pytest
from dense import judges
from dense.matrices import DTYPES, adjoint, eps, gaussian, matrix, run, run_ok, wide
from job_support import cusolve, save_many
from numpy.testing import assert_allclose
from scipy import sparse

from cusolve_cli import UsageError

SHAPES = [(14, 6), (6, 14), (8, 8)]


def by_svd(a, b, ridge):
    """As scikit-learn's Ridge(solver="svd", fit_intercept=False) does it."""
    u, s, vh = np.linalg.svd(wide(a), full_matrices=False)
    return adjoint(vh) @ ((s / (s**2 + ridge))[..., None] * (adjoint(u) @ b))


def exactly(a, b, ridge):
    with mpmath.workdps(100):
        a = mpmath.matrix(wide(a).tolist())
        normal = a.T * a + mpmath.mpf(ridge) * mpmath.eye(a.cols)
        return np.array(
            [float(value) for value in mpmath.lu_solve(normal, a.T * mpmath.matrix(wide(b).tolist()))]
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", ["auto", "svd"])
@pytest.mark.parametrize("shape", SHAPES)
def test_it_is_the_answer_of_the_svd_s_formula_for_each_member(device, shape, method, dtype):
    a, b = gaussian((3, *shape), dtype), gaussian((shape[0], 2), dtype)
    a[1] = 1
    result = run_ok("solve", a, b, ridge=0.7, method=method, device=device)
    x = result.arrays["X"]
    assert (x.dtype, result.report["warnings"]) == (dtype, [])
    judges.assert_close(x, by_svd(a, b, 0.7), 300 * eps(dtype))
    assert_allclose(
        result.report["details"]["residual_norm"], np.linalg.norm(b - wide(a) @ x, axis=1), rtol=1e-5
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_the_condition_is_not_squared_and_the_digits_are_true(device, shape):
    a = matrix("graded", *shape, "float64")
    b = a @ np.ones(shape[1])
    for ridge, least in ((1e-18, 5), (1e-2, 12), (1e20, 13)):
        result, exact = run_ok("solve", a, b, ridge=ridge, device=device), exactly(a, b, ridge)
        error = np.abs(result.arrays["X"] - exact).max() / np.abs(exact).max()
        assert error <= 10.0 ** -result.report["details"]["digits"] <= 10.0**-least


@pytest.mark.parametrize("size", [1e150, 1e-150])
def test_the_ridge_follows_a_matrix_at_the_end_of_the_range(device, size):
    a, b = gaussian((9, 4)), gaussian((9, 1))
    x = run_ok("solve", a * size, b, ridge=3 * size**2, device=device).arrays["X"]
    assert_allclose(x * size, by_svd(a, b, 3))


def test_a_wide_matrix_with_uneven_columns_keeps_its_small_ones(device):
    a, b = gaussian((5, 12)) * np.logspace(-6, 6, 12), gaussian((5,))
    assert_allclose(
        run_ok("solve", a, b, ridge=1e-3, device=device).arrays["X"], exactly(a, b, 1e-3), rtol=1e-9
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "ridge", "routine"),
    [
        ((700, 520), "float32", 0.5, "lsmr"),
        ((520, 700), "complex128", 0.5, "lsmr"),
        ((520, 510), "float64", 1e-6, None),
        ((230, 400), "complex64", 0.5, None),
    ],
)
def test_a_sparse_matrix_stays_sparse_and_is_iterated_on_where_the_ridge_is_large(
    shape, dtype, ridge, routine
):
    a, b = (
        sparse.random_array(shape, density=0.003, dtype=dtype, rng=0).tocsr(),
        gaussian((shape[0], 1), dtype),
    )
    result = run_ok("solve", a, b, ridge=ridge)
    assert "made dense" not in result.report["reason"] and not result.report["warnings"]
    assert ("lsmr" in result.report["routines"]) == bool(routine)
    digits = result.report["details"]["digits"]
    assert digits >= (4 if eps(dtype) > 1e-10 else 7)
    judges.assert_close(result.arrays["X"], by_svd(a.toarray(), b, ridge), max(10.0**-digits, 1e-9))


def test_the_check_sees_another_ridge_and_a_zero_under_a_huge_one(device):
    a, b = gaussian((9, 4)), gaussian((9, 1))
    verdicts = [
        run("check", a, x, rhs=b, ridge=ridge, device=device).report["checks"][0]["passed"]
        for x, ridge in ((by_svd(a, b, 2), 2), (by_svd(a, b, 2 + 1e-9), 2), (np.zeros(4), 1e40))
    ]
    assert verdicts == [True, False, False]


def test_a_ridge_that_rounding_swamps_gets_a_warning_and_no_digits(device):
    a = matrix("low rank", 14, 8, "float32")
    report = run_ok("solve", a, "ones", ridge=1e-20, device=device).report
    assert "lost in the rounding" in report["warnings"][0] and report["details"]["digits"] == 0


@pytest.mark.parametrize("flags", [{"ridge": -1}, {"ridge": np.inf}, {"ridge": 1, "method": "lu"}])
def test_a_ridge_that_cannot_be_is_refused(flags):
    with pytest.raises(UsageError, match="--ridge"):
        run("solve", np.eye(2), "ones", **flags)


def test_saved_factors_are_refused():
    with pytest.raises(UsageError, match="--ridge does not go with saved factors"):
        run("solve", run("factor", np.eye(2)), "ones", ridge=1)


def test_a_directory_resumes_only_under_the_same_ridge(in_own_folder):
    a = save_many("runs", 3)["m2"]
    for ridge, resumed in ((1, None), (1, True), (2, None)):
        assert cusolve(f"solve runs --rhs ones --ridge {ridge} --resume").records[2].get("resumed") == resumed
        assert_allclose(np.load("runs.solve/m2.solve/X.npy"), by_svd(a, np.ones((6, 1)), ridge)[:, 0])
