"""A solve that ends ok is as near to the exact answer as its `digits` says."""

import numpy as np
import pytest
from dense.awkward import TROUBLES, WAYS, solve_by, system
from dense.exact import as_exact, exact_solution
from dense.matrices import DTYPES, eps, gaussian, matrix, run, run_ok, wide
from scipy import sparse

from cusolve_cli.errors import FailedError, InvalidInputError

# Seeds on which a wider search once found digits that X lacked.
CAUGHT = {
    "auto": [2406],
    "tall": [106, 212, 2023],
    "svd": [316, 2209],
    "auto hermitian": [62],
    "triangular": [111],
    "qr": [18, 42],
    "mixed": [29, 62],
    "cg": [6, 43, 283],
    "wide": [10, 18, 19],
    "wide svd": [2, 56],
    "sparse wide": [3114],
    "sparse triangular": [33],
    "saved lu": [46, 270],
    "saved tridiagonal": [6, 33, 119],
}


def weightings(a, report):
    """The sizes of the columns in each scaling that `digits` may refer to."""
    sizes, ones = np.abs(as_exact(a)), np.ones(a.shape[1])
    if a.shape[0] < a.shape[1]:
        yield ones
    elif "rank" in report["details"]:
        yield (sizes**2).sum(axis=0) ** 0.5
    else:
        yield (sizes / sizes.max(axis=1, keepdims=True)).max(axis=0)
        rows, columns = ones, ones
        for _ in range(12):
            scaled = sizes / rows[:, None] / columns
            rows, columns = rows * scaled.max(axis=1) ** 0.5, columns * scaled.max(axis=0) ** 0.5
        yield columns


def assert_has_its_digits(a, b, result):
    x, exact = as_exact(result.arrays["X"].reshape(-1, b.shape[1])[: a.shape[1]]), exact_solution(a, b)
    allowed = 10.0 ** -result.report["details"]["digits"]
    assert any(
        (np.abs((x - exact).T * weights).max(axis=1) <= allowed * np.abs(exact.T * weights).max(axis=1)).all()
        for weights in weightings(a, result.report)
    )


@pytest.mark.parametrize("way", WAYS)
def test_awkward_systems(device, way):
    judged, first = 0, 1000 + 2 * len(TROUBLES) * list(WAYS).index(way)
    for seed in [*CAUGHT.get(way, []), *range(first, first + 12)]:
        a, b = system(WAYS[way][0], seed)
        # cusolverRf is for real matrices, and the GPU has no sparse least squares.
        needs_cpu = way in ("sparse tall", "sparse wide") or ("refactor" in way and a.dtype.kind == "c")
        try:
            result = solve_by(way, a, b, "cpu" if needs_cpu else device, seed)
        except (FailedError, InvalidInputError):
            continue
        report = result.report
        # A truncated answer is that of another matrix, and its warning says so.
        is_truncated = any("minimum norm" in text or "scaled norm" in text for text in report["warnings"])
        if report["status"] == "ok" and report["details"].get("digits") and not is_truncated:
            assert_has_its_digits(a, b, result)
            judged += 1
    assert judged >= 2


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", ["cholesky", "lu", "ldl", "qr", "svd", "cg"])
def test_columns_of_b_at_both_ends_of_the_range(device, method, dtype):
    a, limits = (np.eye(4) + 0.25).astype(dtype), np.finfo(dtype)
    sizes = [float(limits.max) / 5, 80 * float(limits.tiny)]
    b = np.outer([1, -1, 0.9, -0.7], sizes).astype(dtype)
    result = run_ok("solve", a, b, method=method, device=device)
    assert 10.0 ** -result.report["details"]["digits"] < 1000 * eps(dtype)
    assert_has_its_digits(a, b, result)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("method", ["cholesky", "lu", "qr", "svd", "cg"])
@pytest.mark.parametrize("size", [1e3, 1e12])
def test_a_column_of_x_that_underflows_is_not_ok(device, method, dtype, size):
    a = np.array([[3, 1], [1, 2]], dtype) * size
    b = np.array([[1, 1e6], [1, 3141593]], dtype) * np.array([1, np.finfo(dtype).smallest_subnormal], dtype)
    report = run("solve", a, b, method=method, device=device).report
    assert report["status"] == "inaccurate" and report["details"]["digits"] <= 3
    assert "range" in report["error"]
    run_ok("solve", a, b / b[0], method=method, device=device)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("diagonal", [[1e-310, 1e-312], [1e-320, 1, 2], [1e-310, 1e200]])
def test_conjugate_gradients_end_on_a_subnormal_diagonal(device, storage, diagonal):
    result = run_ok("solve", storage(np.diag(diagonal)), np.array(diagonal), method="cg", device=device)
    np.testing.assert_allclose(result.arrays["X"], 1, rtol=1e-13)


@pytest.mark.parametrize("diagonal", [[1e-310, 1e308], [1e-300, 1e300]])
def test_a_matrix_that_spans_the_whole_range(device, diagonal):
    a = np.diag(diagonal)
    np.testing.assert_allclose(run_ok("solve", a, a.sum(axis=1), device=device).arrays["X"], 1, rtol=1e-13)
    result = run("solve", a, a.sum(axis=1), method="cg", device=device)
    assert (result.report["status"] == "ok") == np.allclose(result.arrays["X"], 1, rtol=1e-13, atol=0)


@pytest.mark.parametrize(("dtype", "size"), [("float32", 1e-40), ("float64", 1e-310)])
def test_one_subnormal_column(device, dtype, size):
    a = ((np.eye(4) + 0.25) * [1, size, 1, 1]).astype(dtype)
    b = (wide(a) @ [[1e-3], [1e-3 / size], [2e-3], [3e-3]]).astype(dtype)
    assert_has_its_digits(a, b, run_ok("solve", a, b, device=device))


def test_twin_columns_of_great_size_cost_the_least_norm_its_digits(device):
    big, small = gaussian((20, 1)) * 1e5, gaussian((20, 2), seed=1)
    b = gaussian((20, 1), seed=2)
    result = run_ok("solve", np.hstack([big, 2 * big, small]), b, device=device)
    fit = exact_solution(np.hstack([big, small]), b).astype(float)
    expected, weights = np.vstack([fit[0] / 5, fit[0] * 2 / 5, fit[1:]]), np.array([[1e5], [2e5], [1], [1]])
    error = np.abs((result.arrays["X"] - expected) * weights).max() / np.abs(expected * weights).max()
    assert error <= 10.0 ** -result.report["details"]["digits"] <= 1e-3


@pytest.mark.parametrize("gap", [1e-3, 1e-4])
def test_an_inherited_rcond_gives_no_digits_to_a_worse_matrix(device, gap):
    first = 4 * np.eye(600) - np.eye(600, k=1) - np.eye(600, k=-1)
    second = first.copy()
    second[300, 300] -= (1 - gap) / np.linalg.inv(first)[300, 300]
    for a in (first[1:, 1:], first, second):
        result = run_ok("solve", sparse.csr_array(a), a.sum(axis=1), method="refactor", device=device)
    assert 10.0 ** -result.report["details"]["digits"] >= eps(float) / gap


def test_an_answer_with_no_certain_digit_gets_a_warning(device):
    a = wide(matrix("graded", 30, 6, "float64"))
    outside = np.linalg.qr(a, "complete")[0][:, -1]
    report = run_ok("solve", a, a.sum(axis=1) + outside, device=device).report
    assert report["details"]["digits"] == 0 and "no digit" in report["warnings"][0]
