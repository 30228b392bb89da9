"""Penalties, singular pencils and defective matrices: small residuals, and values that may mean nothing."""

import numpy as np
import pytest
import scipy.linalg
from combinations import DEVICES, alternating
from dense.matrices import DTYPES, gaussian, matrix, orthonormal, run, run_ok
from scipy import sparse
from sparse_matrices.models import laplacian


def supported_chain(n, penalty):
    """A chain whose two ends are fixed by penalties, and its three lowest values."""
    k = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n)).tolil()
    k[0, 0] = k[-1, -1] = penalty
    order = np.random.default_rng(0).permutation(n)
    return k.tocsr()[order][:, order], 2 - 2 * np.cos(np.pi * np.arange(1, 4) / (n - 1))


@alternating(
    device=DEVICES,
    chain=[(398, "sparse"), (402, "sparse"), (150, "dense")],
    penalty=[1e12, 1e20, 1e30],
    values_only=[False, True],
)
def test_penalties_do_not_swamp_the_lowest_modes(device, chain, penalty, values_only):
    n, storage = chain
    k, expected = supported_chain(n, penalty)
    result = run_ok(
        "eig", k if storage == "sparse" else k.toarray(), smallest=3, values_only=values_only, device=device
    )
    np.testing.assert_allclose(result.arrays["W"], expected, rtol=1e-9)
    assert result.report["warnings"] == [] and result.report["details"]["error_bound"] < 1e-11


def test_only_the_members_with_penalties_take_the_dearer_method(device):
    (k, expected), plain = supported_chain(30, 1e20), matrix("gaussian", 30, 30, "float64", "hermitian")
    result = run_ok("eig", np.stack([plain, k.toarray(), plain]), smallest=3, device=device)
    np.testing.assert_allclose(
        result.arrays["W"], [np.linalg.eigvalsh(plain)[:3], expected, np.linalg.eigvalsh(plain)[:3]]
    )


def test_a_named_method_that_gives_noise_is_inaccurate_and_the_whole_spectrum_warns(device):
    k, expected = supported_chain(40, 1e20)
    report = run("eig", k.toarray(), smallest=3, method="syevd", device=device).report
    assert report["status"] == "inaccurate" and "Leave --method at auto" in report["error"]
    for command in ("eig", "svd"):
        report = run_ok(command, k.toarray(), values_only=True, device=device).report
        assert "badly scaled" in report["warnings"][0] and report["details"]["error_bound"] > expected[-1]


@pytest.mark.parametrize("storage", ["sparse", "dense"])
@pytest.mark.parametrize("penalty", [0, 1e20])
def test_true_zero_modes_stay_ok(device, storage, penalty):
    grid = laplacian(21, 21) if storage == "sparse" else laplacian(6, 6)
    free = grid - sparse.diags_array(grid.sum(axis=1))
    k = sparse.block_diag([free, supported_chain(10, penalty or 2)[0]]).tocsr()
    result = run_ok("eig", k if storage == "sparse" else k.toarray(), smallest=2, device=device)
    assert abs(result.arrays["W"][0]) <= result.report["details"]["error_bound"] < 1e-11
    assert result.report["warnings"] == []


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_a_singular_pencil_is_never_ok_with_an_invented_value(dtype):
    rng = np.random.default_rng(0)
    for selection in [{}, {"values_only": True, "smallest": 2}] * 20:
        s, t = rng.integers(-5, 6, (4, 3)), rng.integers(-5, 6, (3, 4))
        a, b = ((s * weights @ t).astype(dtype) for weights in ([1, 2, 3], 1))
        report = run("eig", a, mass=b, device="cpu", **selection).report
        assert report["status"] == "inaccurate" and "pencil is singular" in report["error"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_symmetric_singular_pencil_keeps_its_true_values_alone(device, dtype):
    rng = np.random.default_rng(1)
    for _ in range(30):
        s = rng.integers(-3, 4, (4, 3)) + 7 * np.eye(4, 3)
        result = run_ok(
            "eig", (s * [1, 2, 3] @ s.T).astype(dtype), mass=(s @ s.T).astype(dtype), device=device
        )
        np.testing.assert_allclose(result.arrays["W"], [1, 2, 3], rtol=1e-3)
        assert result.report["details"]["dropped"] == 1 and "singular" in result.report["warnings"][0]


def test_a_symmetric_singular_pencil_with_an_indefinite_mass_is_not_ok():
    s = np.array([[1.0, 2, 0], [3, -1, 2], [0, 1, 4], [2, 2, 1]])
    report = run("eig", s * [1, 2, 3] @ s.T, mass=s * [1, -1, 1] @ s.T, device="cpu").report
    assert report["status"] == "inaccurate" and "pencil is singular" in report["error"]


@pytest.mark.parametrize("options", [{}, {"values_only": True}, {"type": 1}, {"type": 2}, {"type": 3}])
@pytest.mark.parametrize("order", [3, 12])
def test_defective_problems_of_every_form_are_warned_of(device, order, options):
    q, b = orthonormal(order, order, "float64", 0), gaussian((order, order)) + 9 * np.eye(order)
    a = q @ (np.eye(order) + np.eye(order, k=1)) @ q.T
    a = {None: a, 1: b @ a, 2: a @ np.linalg.inv(b), 3: np.linalg.inv(b) @ a}[options.get("type")]
    result = run_ok("eig", a, mass=b if "type" in options else None, device=device, **options)
    assert np.abs(result.arrays["W"] - 1).max() > 1e-6 and "defective" in result.report["warnings"][0]


def test_a_defective_triangle_has_exact_values_and_no_basis(device):
    a = np.array([[2.0, 1, 0], [0, 2, 0], [0, 0, 5]])
    assert "vectors of its repeated value 2" in run_ok("eig", a, device=device).report["warnings"][-1]
    assert not any(
        "defective" in text for text in run_ok("eig", a, values_only=True, device=device).report["warnings"]
    )


def test_units_and_repeated_values_are_not_taken_for_non_normality(device):
    scale, s = np.geomspace(1, 1e9, 8), gaussian((8, 8)) + 4 * np.eye(8)
    repeated = s * [1, 1, 1, 0, 0, 0, 2, 2] @ np.linalg.inv(s)
    for a in (gaussian((8, 8)) * np.outer(scale, 1 / scale), repeated, gaussian((200, 200))):
        assert run_ok("eig", a, device=device).report["warnings"] == []
    assert (
        run_ok("eig", gaussian((60, 60)), mass=gaussian((60, 60), seed=1), device=device).report["warnings"]
        == []
    )


@pytest.mark.parametrize("n", [12, 500])
@pytest.mark.parametrize("tie", [1.0001, 1 + 1e-9, 1])
def test_a_near_tie_for_last_place_beside_an_exact_shift(n, tie):
    a = sparse.diags_array([np.r_[0, 1, -tie, 3:n], np.full(n - 1, 0.1)], offsets=[0, 1])
    w = run_ok("eig", a, near=0, count=2, method="lanczos", device="cpu").arrays["W"]
    np.testing.assert_allclose(np.sort(np.abs(w)) if tie < 1.00001 else w, [0, 1], atol=1e-8)


@pytest.mark.parametrize("drift", [0.0, 0.001])
def test_a_target_that_is_all_but_zero(drift):
    a = scipy.linalg.block_diag(0, np.diag(np.arange(1.0, 40)) + drift * np.eye(39, k=1))
    w = run_ok("eig", sparse.csr_array(a), near=1e-304, count=2, method="lanczos", device="cpu").arrays["W"]
    np.testing.assert_allclose(w, [0, 1], atol=1e-12)
