"""Generalized problems, singular masses and selections."""

import re

import numpy as np
import pytest
import scipy.linalg
from dense import judges
from dense.matrices import DTYPES, adjoint, eps, extreme, gaussian, matrix, orthonormal, run, run_ok, wide

from cusolve_cli.backends.base import TooLargeError
from cusolve_cli.core import Session
from cusolve_cli.errors import FailedError, InvalidInputError


def pair(n, dtype, seed=0):
    return matrix("gaussian", n, n, dtype, "hermitian", seed), matrix(
        "gaussian", n, n, dtype, "definite", seed + 1
    )


def judge_definite(a, b, kind, w, v):
    limit, a, b, v = 5 * judges.tolerance(a), wide(a), wide(b), wide(v)
    judges.assert_close(w, scipy.linalg.eigh(a, b, type=kind, eigvals_only=True), limit)
    left, right = {1: (a @ v, b @ v), 2: (a @ b @ v, v), 3: (b @ a @ v, v)}[kind]
    judges.assert_close(left, right * w, limit)
    judges.assert_close(adjoint(v) @ (np.linalg.solve(b, v) if kind == 3 else b @ v), np.eye(len(w)), limit)
    judges.assert_phases(v)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize(
    ("device", "method"),
    [
        ("cpu", "syevd"),
        *(pytest.param("gpu", method, marks=pytest.mark.gpu) for method in ("syevd", "syevj")),
    ],
)
def test_the_three_types_alone_and_in_a_stack(device, method, kind, dtype):
    a, b = pair(35, dtype)
    for fill in ("lower", "upper"):
        stored = (np.tril if fill == "lower" else np.triu)(np.stack([a, b]))
        arrays = run_ok(
            "eig", stored[0], mass=stored[1], type=kind, device=device, method=method, fill=fill
        ).arrays
        judge_definite(a, b, kind, arrays["W"], arrays["V"])
    arrays = run_ok("eig", np.stack([b, a]), mass=b, type=kind, device=device, method=method).arrays
    judge_definite(a, b, kind, arrays["W"][1], arrays["V"][1])


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_pair_at_the_ends_of_the_range(device, dtype):
    a, b = pair(9, dtype)
    for scale in (extreme(dtype), 1 / extreme(dtype)):
        arrays = run_ok("eig", a * scale, mass=b * scale, device=device).arrays
        judge_definite(a, b, 1, arrays["W"], arrays["V"] * scale**0.5)


def test_past_the_limit_of_sygvd_cholesky_and_syevd_take_over(device, monkeypatch):
    def refuse(*_):
        raise TooLargeError("too large")

    monkeypatch.setattr(type(Session().backend("cpu" if device == "cpu" else "gpu:0")), "sygvd", refuse)
    a, b = pair(20, "complex128")
    result = run_ok("eig", a, mass=b, device=device, method="syevd")
    assert any("potrf" in routine for routine in result.report["routines"])
    judge_definite(a, b, 1, result.arrays["W"], result.arrays["V"])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rotated", [False, True])
def test_a_singular_mass_puts_its_infinite_values_last(device, dtype, rotated):
    k, masses = matrix("gaussian", 12, 12, dtype, "definite"), np.r_[np.arange(1.0, 9), np.zeros(4)]
    basis = orthonormal(12, 12, dtype, 3) if rotated else np.eye(12)[::-1]
    m = ((basis * masses) @ adjoint(basis)).astype(dtype)
    expected = 1 / scipy.linalg.eigh(wide(m), wide(k), eigvals_only=True)[:3:-1]
    result = run_ok("eig", k, mass=m, device=device)
    w, v = result.arrays["W"], wide(result.arrays["V"])
    assert result.report["details"]["infinite"] == 4 and (w[8:] == np.inf).all()
    judges.assert_close(w[:8], expected, 1000 * eps(dtype))
    judges.assert_close(adjoint(v) @ m @ v, np.diag(np.arange(12) < 8), 1000 * eps(dtype))
    judges.assert_close(
        run_ok("eig", k, mass=m, device=device, largest=2).arrays["W"], expected[-2:], 1000 * eps(dtype)
    )
    assert "only 8 are finite" in run_ok("eig", k, mass=m, device=device, smallest=10).report["warnings"][0]


def test_a_named_hermitian_method_names_the_minor_of_the_mass(device):
    with pytest.raises(FailedError, match="mass is not positive definite: its leading minor of order 2"):
        run("eig", np.eye(3), mass=np.diag([1.0, -1, 1]), device=device, method="syevd")
    with pytest.raises(InvalidInputError, match="in the mass entry"):
        run("eig", np.eye(2), mass=np.array([[2.0, 1], [0.5, 2]]), device=device, method="syevd")


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_an_ill_conditioned_mass_is_named_as_the_cause_and_auto_recovers(dtype):
    a, b = matrix("gaussian", 30, 30, dtype, "hermitian"), matrix("graded", 30, 30, dtype, "definite", seed=2)
    named = run("eig", a, mass=b, device="cpu", method="syevd").report
    assert named["status"] == "inaccurate" and "cond(B)" in named["error"]
    arrays = run_ok("eig", a, mass=b, device="cpu").arrays
    w, v = arrays["W"], arrays["V"]
    assert w.dtype == float and (np.diff(w) > 0).all()
    sizes = (np.linalg.norm(a) + np.abs(w) * np.linalg.norm(b)) * np.linalg.norm(v, axis=0)
    assert (np.linalg.norm(a @ v - b @ v * w, axis=0) <= 1000 * eps(dtype) * sizes).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("form", "kind"), [("general", 1), ("hermitian", 1), ("general", 2), ("general", 3)])
def test_general_and_indefinite_pencils(device, dtype, form, kind):
    a, b = matrix("gaussian", 14, 14, dtype, form), matrix("clustered", 14, 14, dtype, form, seed=5)
    arrays = run_ok("eig", a, mass=b, type=kind, device=device).arrays
    w, v, a, b = arrays["W"], wide(arrays["V"]), wide(a), wide(b)
    left, right = {1: (a @ v, b @ v), 2: (a @ b @ v, v), 3: (b @ a @ v, v)}[kind]
    judges.assert_close(left, right * w, 1000 * eps(dtype))
    assert np.array_equal(w, np.sort_complex(w)) and np.linalg.matrix_rank(v) == 14


def test_a_general_pencil_may_have_infinite_values_and_a_singular_one_is_not_ok():
    a, b = gaussian((5, 5)), gaussian((5, 5), seed=1) * [1, 1, 1, 1, 0]
    result = run_ok("eig", a, mass=b, device="cpu")
    assert np.isinf(result.arrays["W"]).tolist() == [False] * 4 + [True]
    report = run("eig", a * [1, 1, 1, 1, 0], mass=b, device="cpu").report
    assert report["status"] == "inaccurate" and "pencil is singular" in report["error"]


def test_vectors_that_balancing_spoils_are_found_again_by_qz():
    a = np.diag(np.arange(1.0, 9)) + np.triu(np.ones((8, 8)), 1)
    a[-1, 0] = 1e-60
    result = run_ok("eig", a, device="cpu")
    judges.judge_general(a, result.arrays)


def test_auto_takes_rounding_for_symmetry_and_nothing_more(device):
    q = orthonormal(40, 40, "float64", 0)
    a = (q * np.arange(40)) @ q.T
    assert not np.array_equal(a, a.T)
    assert run_ok("eig", a, device=device).report["method"] == "syevd"
    a[3, 4] += 1e-9
    assert run_ok("eig", a, device=device).report["method"] == "geev"
    a[0, 0] = 1e20
    assert run_ok("eig", a, device=device).report["method"] == "geev"


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ([-5, 1, 2, 3], {"largest": 2}, [2, 3]),
        ([-5, 1, 2, 3], {"smallest": 2}, [-5, 1]),
        ([-5, 1, 2, 3], {"near": 1.6, "count": 2}, [1, 2]),
        ([-5, 1, 2, 3], {"near": 0}, [-5, 1, 2, 3]),
        ([-5, 1j, 2, 3], {"largest": 2}, [-5, 3]),
        ([-5, 1j, 2, 3], {"smallest": 2}, [1j, 2]),
        ([-5, 1j, 2, 3], {"near": 1 + 2j, "count": 1}, [1j]),
    ],
)
def test_selections_are_algebraic_for_hermitian_matrices_and_by_modulus_otherwise(
    device, values, options, expected
):
    q = orthonormal(4, 4, "complex128", 0)
    a = (q * values) @ adjoint(q)
    arrays = run_ok("eig", a, device=device, **options).arrays
    np.testing.assert_allclose(arrays["W"], expected, atol=1e-13)
    np.testing.assert_allclose(a @ arrays["V"], arrays["V"] * expected, atol=1e-13)


@pytest.mark.parametrize(("masses", "expected"), [(None, 2), ([1.0, 1, 4], 1), ([1.0, -1, 4], -5)])
def test_geev_selects_algebraically_where_the_problem_is_hermitian(device, masses, expected):
    mass = masses and np.diag(masses)
    result = run_ok("eig", np.diag([-5.0, 1, 2]), mass=mass, method="geev", largest=1, device=device)
    np.testing.assert_allclose(result.arrays["W"], [expected])


@pytest.mark.parametrize("form", ["general", "definite"])
@pytest.mark.parametrize("last_mass", [0, 1e-18])
def test_inf_from_a_mass_that_is_not_singular_comes_with_a_warning(form, last_mass):
    a = matrix("gaussian", 4, 4, "float64", form)
    result = run_ok("eig", a, mass=np.diag([1, 1, 1, last_mass]), method="geev", device="cpu")
    assert np.isinf(result.arrays["W"]).sum() == 1
    assert any("too large to resolve" in text for text in result.report["warnings"]) == (last_mass > 0)


def jordan(order, dtype):
    """One eigenvalue, 1, which rounding spreads by the order-th root of ε."""
    q = orthonormal(order, order, dtype, 0)
    return (q @ (np.eye(order) + np.eye(order, k=1)) @ adjoint(q)).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("order", [2, 4, 16])
def test_values_that_rounding_has_moved_far_come_with_a_warning(device, order, dtype):
    for scale in (1, extreme(dtype), 1 / extreme(dtype)):
        result = run_ok("eig", jordan(order, dtype) * scale, device=device)
        error, warnings = np.abs(result.arrays["W"] / scale - 1).max(), result.report["warnings"]
        if order == 2 and eps(dtype) > 1e-10:  # Single precision splits any close pair as far.
            assert error < 2e-3
        else:
            assert (
                error < float(re.search(r"off by up to (\S+),", warnings[0])[1]) / scale < 100 * error + 1e-6
            )


def test_that_warning_is_for_the_members_and_the_values_that_it_concerns(device):
    hard = scipy.linalg.block_diag(jordan(16, "float64"), 5)
    stack = np.stack([gaussian((17, 17)), np.full((17, 17), np.nan), hard, np.zeros((17, 17))])
    (warning,) = run("eig", stack, device=device).report["warnings"]
    assert warning.startswith("Matrix [2]: The matrix is so far from normal")
    assert run_ok("eig", hard, largest=1, device=device).report["warnings"] == []
    assert run_ok("eig", hard, smallest=1, device=device).report["warnings"] != []
    critically_damped = np.array([[0.0, 1], [-1, -2]])
    assert "defective" in run_ok("eig", critically_damped, device=device).report["warnings"][0]
