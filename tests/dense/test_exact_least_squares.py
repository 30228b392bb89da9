"""Least squares ends at the exact answer of the data, in every coefficient."""

from fractions import Fraction

import numpy as np
import pytest
from dense.exact import exact_solution
from dense.matrices import DTYPES, eps, gaussian, matrix, run_ok
from scipy import sparse

from cusolve_cli.backends.operand import DenseOperand
from cusolve_cli.backends.sparse import sparse_operand
from cusolve_cli.methods.fitting import PreciseOperand, precise_difference

ROUTES = ["qr", "svd", "saved", "stack"]


def solve_by(route, a, b, device):
    if route == "stack":
        stack = np.stack([gaussian(a.shape, a.dtype), a]), np.stack([b, b])
        return run_ok("solve", *stack, device=device).arrays["X"][1]
    if route == "saved":
        return run_ok("solve", run_ok("factor", a, device=device), b, device=device).arrays["X"]
    return run_ok("solve", a, b, method=route, device=device).arrays["X"]


def assert_exact(x, a, b):
    expected = exact_solution(a, b).astype(complex).reshape(x.shape)
    assert np.abs(x / expected - 1).max() <= 4 * eps(x.dtype)


def calibration():
    """As NIST's Pontius: well conditioned, but the constant has a 2,000th of the fit."""
    loads = np.tile(np.arange(1, 21) * 150_000.0, 2)
    a = np.vander(loads, 3, increasing=True)
    return a, np.round(a @ [7e-4, 7.3e-7, -3.2e-15] + 2e-4 * gaussian((40,)), 5)


def polynomial():
    """As NIST's Filip: ill conditioned."""
    points = np.linspace(-9, -3, 40)
    return np.vander(points, 11, increasing=True), np.tanh(points + 6) + 0.003 * gaussian((40,))


def noisy():
    """As NIST's Wampler5: the residual is far larger than the fit."""
    a = np.vander(np.arange(21.0), 6, increasing=True)
    q = np.linalg.qr(a, "complete")[0]
    return a, np.round(a.sum(axis=1) + 3e7 * q[:, 6:] @ gaussian((15,)))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("regression", [calibration, polynomial, noisy])
def test_hard_regressions(device, route, regression):
    a, b = regression()
    assert_exact(solve_by(route, a, b, device), a, b)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", ["Longley", "Filip", "Wampler1", "Wampler4"])
def test_nist_regressions(public_data, device, route, name):
    a, b = (np.load(public_data / "real" / "published" / f"{name}_{role}.npy") for role in "Ab")
    assert_exact(solve_by(route, a, b, device), a, b)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_with_columns_of_b_that_differ_in_size(device, route, dtype):
    a = matrix("graded", 12, 4, dtype)
    b = (gaussian((12, 2), "D") * [1e-12, 1e12]).astype(np.result_type(dtype, "F"))
    assert_exact(solve_by(route, a, b, device), a, b)


@pytest.mark.parametrize("regression", [calibration, polynomial, noisy])
@pytest.mark.parametrize("turn", [1, 1j])
def test_the_sparse_route(regression, turn):
    a, b = regression()
    blocks = sparse.block_diag([a * turn] * 100, format="csr")
    result = run_ok("solve", blocks, np.tile(b, 100), device="cpu")
    assert "augmented" in result.report["reason"]
    assert_exact(result.arrays["X"][-a.shape[1] :] * turn, a, b)


def test_a_large_problem_is_refined_only_if_it_lacks_digits(device):
    a, b = calibration()
    assert_exact(run_ok("solve", np.tile(a, (1000, 1)), np.tile(b, 1000), device=device).arrays["X"], a, b)
    for shape in [(4000, 50), (1000, 32, 8)]:
        result = run_ok("solve", gaussian(shape), gaussian(shape[:-1]), device=device)
        assert result.report["details"]["refinements"] == 0


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("adjoint", [False, True])
def test_precise_products_show_the_rounding_error_of_plain_ones(backend, storage, adjoint):
    a, x = np.abs(gaussian((70, 70))), np.abs(gaussian((70, 1)))
    if storage == "dense":
        operand = DenseOperand(backend, backend.upload(a[None]))
    else:
        operand = sparse_operand(backend, sparse.csr_array(a))
    a = a.T if adjoint else a
    terms = PreciseOperand(operand).terms(backend.upload(x[None]), adjoint)
    found = backend.download(precise_difference(backend, backend.upload((a @ x)[None]), terms))[0]
    fractions = np.vectorize(Fraction)
    expected = (fractions(a @ x) - fractions(a) @ fractions(x)).astype(float)
    assert np.abs(found - expected).max() < 1e-10 * np.abs(expected).max()
