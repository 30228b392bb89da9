"""Sizes past the points where cuSOLVER, and cusolve's GPU back end, change their way of working."""

import numpy as np
import pytest
from dense import judges
from dense.matrices import DTYPES, adjoint, eps, gaussian, matrix, run_ok, wide

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("dtype", DTYPES)]


@pytest.mark.parametrize("kind", ["gaussian", "positive", "singular to rounding", "low rank", "ones"])
def test_the_default_svd_needs_no_second_attempt(kind, dtype):
    for shape in ((600, 520), (130, 3000)):
        a = matrix(kind, *shape, dtype)
        result = run_ok("svd", a, device="gpu")
        assert result.report["method"] == "gram"
        judges.judge_svd(a, result.arrays)


def test_a_gram_matrix_formed_by_syrk(dtype):
    a, probe = gaussian((2100, 2050), dtype), gaussian((2050, 4))
    result = run_ok("svd", a, device="gpu", method="gram")
    u, s, vh = (wide(result.arrays[name]) for name in ("U", "S", "Vh"))
    judges.assert_close(u @ (s[:, None] * (vh @ probe)), a @ probe, 1000 * eps(dtype))
    judges.assert_close(adjoint(u) @ (u @ probe), probe, 1000 * eps(dtype))


@pytest.mark.parametrize("shape", [(130, 130), (150, 100), (100, 150)])
def test_batched_qr_in_panels(shape, dtype):
    a = np.stack([matrix(kind, *shape, dtype) for kind in ("gaussian", "low rank", "ones", "graded")] * 5)
    result = run_ok("factor", a, method="qr", device="gpu")
    assert any("geqrfBatched" in routine for routine in result.report["routines"])
    triplets = run_ok("svd", a, method="gram", device="gpu").arrays
    for member in range(4):
        judges.judge_factors(a[member], "qr", {name: array[member] for name, array in result.arrays.items()})
        judges.judge_svd(a[member], {name: array[member] for name, array in triplets.items()})


@pytest.mark.parametrize(
    ("method", "form"),
    [("cholesky", "definite"), ("lu", "general"), ("qr", "general"), ("ldl", "symmetric")],
)
def test_factors_and_solutions(method, form, dtype):
    a = matrix("positive", 700, 700, dtype, form) + 20 * np.eye(700, dtype=dtype)
    judges.judge_factors(a, method, run_ok("factor", a, method=method, device="gpu").arrays)
    b = np.ones((700, 2), dtype)
    judges.judge_solution(a, b, run_ok("solve", a, b, method=method, device="gpu").arrays["X"])


@pytest.mark.parametrize("method", ["auto", "svd"])
def test_a_regression_on_many_samples(method, dtype):
    a = np.abs(gaussian((200_000, 6), dtype)).astype(dtype)
    b = (wide(a).sum(axis=1) + gaussian((200_000,))).astype(dtype)
    x = run_ok("solve", a, b, method=method, device="gpu").arrays["X"]
    judges.assert_close(x, np.linalg.lstsq(wide(a), wide(b))[0], 1000 * eps(dtype))


def test_eigenpairs(dtype):
    a = gaussian((400, 400), dtype)
    judges.judge_general(a, run_ok("eig", a, device="gpu").arrays)
    for hermitian in (a + adjoint(a), np.ones_like(a)):
        judges.judge_hermitian(hermitian, run_ok("eig", hermitian, device="gpu").arrays)
