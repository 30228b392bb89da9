import numpy as np
import pytest
from dense.matrices import DTYPES, run, run_ok
from scipy import sparse
from sparse_matrices.models import arrow, backward_error, definite, gaussian, laplacian, solved

from cusolve_cli.errors import CusolveError, FailedError, InvalidInputError


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("storage", ["sparse", "dense"])
def test_it_reaches_the_backward_error_of_a_direct_solve(device, storage, dtype):
    a, b = definite(dtype, 17, 19), gaussian((323, 3), dtype)
    b[:, 1] = 0
    report = solved(a if storage == "sparse" else a.toarray(), b, method="cg", device=device)
    assert report["device"].startswith(device) and report["dtype"] == dtype
    assert report["details"]["phases"]["solve"] == report["device"]
    assert 40 < report["details"]["iterations"] < 300


def test_a_real_matrix_takes_a_complex_right_hand_side(device):
    solved(laplacian(20, 20), gaussian(400, "D"), method="cg", device=device)


def test_rcond_comes_from_the_ritz_values(device):
    a = laplacian(15, 16)
    rcond = solved(a, gaussian(240), method="cg", device=device)["details"]["rcond"]
    assert rcond == pytest.approx(1 / np.linalg.cond(a.toarray()), rel=0.05)


def test_the_preconditioner_undoes_a_bad_scaling(device):
    scale = sparse.diags_array(10 ** np.linspace(-5, 5, 400))
    a, x = sparse.csr_array(scale @ laplacian(20, 20) @ scale), gaussian(400)
    result = run_ok("solve", a, scale @ (laplacian(20, 20) @ x), method="cg", device=device)
    np.testing.assert_allclose(scale @ result.arrays["X"], x, atol=1e-8)
    assert result.report["details"]["iterations"] < 200


def test_penalty_rows_do_not_hide_the_others(device):
    a, b = laplacian(20, 20).tolil(), np.ones(400)
    a[0, 0] = b[0] = 1e20
    x = run_ok("solve", a.tocsr(), b, method="cg", device=device).arrays["X"]
    np.testing.assert_allclose(x, np.linalg.solve(a.toarray(), b), rtol=1e-11)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_extreme_magnitudes_are_safe(device, size):
    solved(laplacian(20, 20) * size, gaussian(400) * size, method="cg", device=device)


def test_a_very_long_row_does_not_spoil_the_residual(device):
    x = run_ok("solve", arrow(200_000), np.ones(200_000), method="cg", device=device).arrays["X"]
    first = (1 - 0.1 * 199_999) / (0.1 * 200_000 - 0.01 * 199_999)
    np.testing.assert_allclose(x, [first] + [1 - 0.1 * first] * 199_999, rtol=1e-13)


def test_a_looser_tol_stops_sooner_and_moves_the_limit(device):
    a, b = laplacian(30, 30), gaussian(900)
    tight, loose = (run_ok("solve", a, b, method="cg", tol=tol, device=device) for tol in (None, 1e-6))
    assert loose.report["details"]["iterations"] < 0.7 * tight.report["details"]["iterations"]
    assert loose.report["checks"][0]["limit"] == 1e-6
    assert 30 < backward_error(a, b, loose.arrays["X"]) < 1e-6 * 2**52


def test_an_indefinite_matrix_fails_and_says_so(device):
    with pytest.raises(FailedError, match=r"not positive definite.*--method lu"):
        run("solve", laplacian(20, 20) - sparse.eye_array(400), gaussian(400), method="cg", device=device)


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("seed", range(3))
def test_a_singular_system_with_no_solution_never_ends_ok(device, dtype, seed):
    a, b = laplacian(20, 21, free=True).astype(dtype), gaussian(420, dtype, seed) + 1
    with pytest.raises((CusolveError, AssertionError), match=r"singular|not positive definite"):
        run_ok("solve", a, b, method="cg", device=device)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [0, 1])
def test_a_singular_system_that_has_solutions_is_inaccurate_and_keeps_one(device, dtype, size):
    a = laplacian(20, 21, free=True).astype(dtype)
    b = a @ np.round(10 * size * gaussian(420, dtype))
    result = run("solve", a, b, method="cg", device=device)
    assert result.report["status"] == "inaccurate"
    assert "singular to working precision" in result.report["error"]
    assert backward_error(a, b, result.arrays["X"]) <= 30


@pytest.mark.parametrize("offset", [0, 1])
def test_auto_does_not_factor_what_it_has_shown_to_be_singular(device, offset):
    a = laplacian(28, 28, 28, free=True)
    report = run("solve", a, a @ gaussian(28**3) + offset, device=device).report
    assert (report["status"], report["method"]) == ("inaccurate", "cg")
    assert report["details"]["rcond"] < 2**-52 and "--method svd" not in report["error"]


def test_a_null_vector_that_is_orthogonal_to_ones_is_found_in_a_stack(device):
    signs = np.diag((-1.0) ** np.arange(42))
    a = np.stack([laplacian(6, 7).toarray(), signs @ laplacian(6, 7, free=True) @ signs])
    report = run("solve", a, a[1] @ np.arange(42), method="cg", device=device).report
    assert report["status"] == "inaccurate" and report["details"]["failed"] == [1]


def test_rcond_does_not_depend_on_what_b_excites(device):
    a = laplacian(15, 16)
    top = np.linalg.eigh(a.toarray())[1][:, -1]
    rcond = solved(a, top, method="cg", device=device)["details"]["rcond"]
    assert rcond == pytest.approx(1 / np.linalg.cond(a.toarray()), rel=0.05)


def test_an_asymmetric_matrix_is_refused_with_its_entries():
    a = laplacian(20, 20)
    a[3, 4] = -1.5
    with pytest.raises(InvalidInputError, match=r"entry \[3, 4\] is -1.5 and entry \[4, 3\] is -1"):
        run("solve", a, np.ones(400), method="cg", device="cpu")


def test_one_bad_member_of_a_dense_stack_does_not_lose_the_others(device):
    a, b = laplacian(6, 7).toarray(), gaussian(42)
    result = run("solve", np.stack([a, a - np.eye(42), 2 * a]), b, method="cg", device=device)
    x = result.arrays["X"]
    assert result.report["details"]["failed"] == [1] and np.isnan(x[1]).all()
    assert max(backward_error(a, b, x[0]), backward_error(2 * a, b, x[2])) <= 30


def test_auto_tries_it_first_on_a_large_matrix(device):
    report = solved(laplacian(30, 30, 30), gaussian(27_000), device=device)
    assert report["method"] == "cg" and report["device"].startswith(device)


@pytest.mark.parametrize("shift", [0, 0.01])
def test_auto_goes_on_to_the_direct_solver_after_a_bounded_effort(shift):
    report = solved(laplacian(30_000) - shift * sparse.eye_array(30_000), np.ones(30_000), device="cpu")
    (attempt,) = report["details"]["attempts"]
    assert (attempt["method"], report["method"]) == ("cg", "lu")
    assert ("not positive definite" if shift else "after 256 steps") in attempt["problem"]
