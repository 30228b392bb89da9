"""Cholesky QR: as accurate as Householder's where it runs, and giving way to it where it cannot."""

import numpy as np
import pytest
from dense import judges
from dense.matrices import DTYPES, adjoint, eps, gaussian, matrix, orthonormal, run_ok, wide
from dense.test_published_answers import problem

from cusolve_cli.backends.operand import product
from cusolve_cli.commands import factor

M, N = 1100, 12


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(factor, "_CHOLESKY_QR_ABOVE", 0)
    monkeypatch.setattr(factor, "_TALL", 2)


def conditioned(condition, dtype="float64", m=M, n=N):
    values = condition ** -np.linspace(0, 1, n)
    return ((orthonormal(m, n, dtype, 1) * values) @ orthonormal(n, n, dtype, 2)).astype(dtype)


def ran_alone(report):
    return "attempts" not in report["details"] and "Cholesky QR" in report["reason"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("share_of_digits", [0, 0.45, 0.9])
def test_factors_and_triplets_are_right_to_rounding_at_any_condition(device, dtype, share_of_digits):
    a = conditioned(eps(dtype) ** -share_of_digits, dtype)
    for laid_out in (a, np.asfortranarray(a * 2.0 ** np.arange(-N, N, 2)).astype(dtype)):
        result = run_ok("factor", laid_out, device=device)
        q, r = wide(result.arrays["Q"]), result.arrays["R"]
        assert ran_alone(result.report)
        assert not np.tril(r, -1).any()
        assert np.abs(adjoint(q) @ q - np.eye(N)).max() < 20 * eps(dtype)
        errors = np.linalg.norm(q @ r - laid_out, axis=0) / np.linalg.norm(laid_out, axis=0)
        assert errors.max() < 20 * eps(dtype)
    for turned, options in ((a, {}), (a.T, {}), (a, {"values_only": True})):
        result = run_ok("svd", turned, device=device, **options)
        assert ran_alone(result.report) == (device == "cpu" or eps(dtype) < 1e-10)
        judges.judge_svd(turned, result.arrays)
        assert np.abs(result.arrays["S"] - np.linalg.svd(wide(a), compute_uv=False)).max() < 30 * eps(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("share_of_digits", "ridge"), [(0.15, None), (0.3, 1e-3), (0.6, None)])
def test_least_squares_agrees_with_householder(device, dtype, share_of_digits, ridge):
    a = conditioned(eps(dtype) ** -share_of_digits, dtype)
    b = (a @ gaussian((N, 2), dtype) + 1e-6 * gaussian((M, 2), dtype)).astype(dtype)
    ours, theirs = (
        run_ok("solve", a, b, method=m, ridge=ridge, rcond=0, device=device) for m in ("auto", "geqrf")
    )
    assert ran_alone(ours.report)
    assert not any("potrf" in name for name in theirs.report["routines"])
    gap = np.abs(ours.arrays["X"] - theirs.arrays["X"]).max() / np.abs(theirs.arrays["X"]).max()
    assert gap < 1e3 * eps(dtype)
    assert 0.5 < ours.report["details"]["rcond"] / theirs.report["details"]["rcond"] < 2


@pytest.mark.parametrize("kind", ["ones", "zeros", "low rank", "zero row and column", "huge", "tiny"])
def test_any_rank_and_range_still_gets_an_answer(device, kind):
    a, b = matrix(kind, M, N, "float64"), gaussian((M,))
    judges.judge_factors(a, "qr", run_ok("factor", a, device=device).arrays)
    judges.judge_svd(a, run_ok("svd", a, device=device).arrays)
    x = run_ok("solve", a, b, device=device).arrays["X"]
    np.testing.assert_allclose(x, np.linalg.lstsq(a, b)[0], rtol=1e-9, atol=1e-12 * np.abs(x).max())


def test_a_column_whose_square_underflows_goes_to_householder(device):
    a = gaussian((M, N)) * np.r_[1e-170, np.ones(N - 1)]
    result = run_ok("factor", a, device=device)
    assert [attempt["variant"] for attempt in result.report["details"]["attempts"]] == ["cholesky"]
    np.testing.assert_allclose(result.arrays["Q"] @ result.arrays["R"][:, 0], a[:, 0], atol=1e-183)


@pytest.mark.parametrize("name", ["Longley", "Filip", "Wampler1", "Wampler4"])
def test_no_digit_of_a_nist_regression_is_lost(public_data, device, name):
    expected, arrays = problem(public_data, name)
    ours, theirs = (
        run_ok("solve", *map(arrays.get, "Ab"), method=m, device=device) for m in ("auto", "geqrf")
    )
    errors = [np.abs(one.arrays["X"] / np.array(expected["x"], float) - 1).max() for one in (ours, theirs)]
    assert ran_alone(ours.report)
    assert errors[0] <= 1.1 * errors[1] + 1e-15


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "columns"), [(1, 1), (5, 1), (1, 3), (5, 3)])
def test_a_long_product_takes_every_row_once(backend, dtype, n, columns):
    a, x = gaussian((1, 20_011, n), dtype), gaussian((1, 20_011, columns), dtype, seed=1)
    for laid_out in (backend.upload(a), backend.copy(backend.upload(a))):
        found = backend.download(product(backend, laid_out, backend.upload(x), adjoint=True))
        np.testing.assert_allclose(found, adjoint(wide(a)) @ wide(x), atol=1e-10)
