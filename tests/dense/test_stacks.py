"""Stacks give what their members give alone, and one bad member loses nothing else."""

import numpy as np
import pytest
from combinations import DEVICES, alternating
from dense import judges
from dense.matrices import DEFICIENT, DTYPES, FORMS, FULL_RANK, eps, gaussian, matrix, run, run_ok, wide

from cusolve_cli.commands import COMMANDS
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import Inputs, Session, compute, compute_together, plan
from cusolve_cli.errors import FailedError, InvalidInputError
from cusolve_cli.sources import ArraySource


def stack_of(kinds, m, n, dtype, form="general"):
    return np.stack([matrix(kind, m, n, dtype, form, seed) for seed, kind in enumerate(kinds)])


def members(arrays):
    return [dict(zip(arrays, parts, strict=True)) for parts in zip(*arrays.values(), strict=True)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [7, 40])
@pytest.mark.parametrize("method", ["cholesky", "lu", "qr", "ldl", "tridiagonal", "bidiagonal"])
def test_each_member_is_factored_and_solved(device, method, n, dtype):
    a = stack_of(FULL_RANK, n, n, dtype, FORMS.get(method, "general"))
    for one, arrays in zip(a, members(run_ok("factor", a, method=method, device=device).arrays), strict=True):
        judges.judge_factors(one, method, arrays)
    for columns in (1, 3) if "diagonal" not in method else ():
        b = (wide(a) @ gaussian((n, columns), dtype)).astype(dtype)
        for system in zip(a, b, run_ok("solve", a, b, method=method, device=device).arrays["X"], strict=True):
            judges.judge_solution(*system)


@alternating(device=DEVICES, method=["auto", "gram"], shape=[(7, 7), (20, 32), (48, 40)], dtype=DTYPES)
def test_members_of_every_rank_share_one_svd(device, method, shape, dtype):
    a = stack_of(FULL_RANK + DEFICIENT, *shape, dtype)
    for options in ({}, {"full": True}, {"values_only": True}):
        result = run_ok("svd", a, method=method, device=device, **options)
        for one, arrays in zip(a, members(result.arrays), strict=True):
            judges.judge_svd(one, arrays)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [7, 40])
@pytest.mark.parametrize(
    ("form", "judge"), [("hermitian", judges.judge_hermitian), ("general", judges.judge_general)]
)
def test_each_member_gets_its_eigenpairs(device, form, judge, n, dtype):
    a = stack_of(FULL_RANK + DEFICIENT, n, n, dtype, form)
    for one, arrays in zip(a, members(run_ok("eig", a, device=device).arrays), strict=True):
        judge(one, arrays)


@pytest.mark.parametrize("shape", [(12, 8), (8, 12)])
def test_least_squares_retries_only_the_deficient_members(device, shape):
    a = stack_of(["gaussian", "low rank", "gaussian", "ones", "gaussian"], *shape, "float64")
    b = gaussian((5, shape[0]))
    result = run_ok("solve", a, b, device=device)
    assert result.report["details"]["rank"] == [8, 2, 8, 1, 8]
    np.testing.assert_allclose(
        result.arrays["X"], (np.linalg.pinv(a, 1e-12) @ b[..., None])[..., 0], atol=1e-12
    )


def test_bad_members_are_nan_and_listed_and_the_rest_are_right(device):
    a = gaussian((2, 3, 5, 5))
    a[0, 1, 2, 3], a[1, 2, :, 0] = np.nan, 0
    result = run("solve", a, np.ones(5), device=device)
    assert (result.report["status"], result.report["details"]["failed"]) == ("inaccurate", [[0, 1], [1, 2]])
    assert "2 of 6 matrices failed" in result.report["error"] and "NaN at [2, 3]" in result.report["error"]
    good = np.array([[True, False, True], [True, True, False]])
    assert np.isnan(result.arrays["X"][~good]).all()
    np.testing.assert_allclose(result.arrays["X"][good], np.linalg.solve(a[good], np.ones(5)))
    for command in ("factor", "svd", "eig"):
        assert run(command, a[0], device=device).report["details"]["failed"] == [1]


def test_a_stack_with_no_good_member_has_no_result(device):
    with pytest.raises(FailedError, match="2 of 2 matrices failed"):
        run("factor", -np.stack([np.eye(3)] * 2), method="cholesky", device=device)
    with pytest.raises(InvalidInputError, match="NaN"):
        run("svd", np.full((2, 3, 3), np.nan), device=device)


def test_factor_uses_one_method_for_a_whole_stack(device):
    a = np.array([[[2.0, 1], [1, 2]], [[1, 2], [2, 1]], [[2, 1], [0.5, 2]]])
    result = run_ok("factor", a[:2], device=device)
    assert result.report["method"] == "lu"
    for one, arrays in zip(a[:2], members(result.arrays), strict=True):
        judges.judge_factors(one, "lu", arrays)
    assert run("factor", a, device=device, method="cholesky").report["details"]["failed"] == [1, 2]


def test_a_stack_too_large_for_its_device_goes_in_spans(device, monkeypatch):
    monkeypatch.setattr(plan, "members_at_once", lambda attempt, facts, machine: min(4, facts.shape[0]))
    a, b = gaussian((10, 6, 6)) * 0.5 ** np.arange(6), gaussian((10, 6))
    np.testing.assert_allclose(
        run_ok("solve", a, b, device=device).arrays["X"], np.linalg.solve(a, b[..., None])[..., 0]
    )
    a[9] = np.eye(6)
    result = run_ok("svd", a, device=device, energy=0.9)
    kept = np.array(result.report["details"]["kept"])
    assert kept[9] == 6 > kept[0]
    np.testing.assert_allclose(
        result.arrays["S"], np.linalg.svd(a, compute_uv=False) * (np.arange(6) < kept[:, None])
    )


@pytest.mark.parametrize("command", ["factor", "solve", "svd", "eig"])
def test_gathered_inputs_get_what_they_would_get_alone(device, command):
    forms = ["general", "definite", "hermitian", "general", "definite", "general"]
    matrices = [matrix("gaussian", 6, 6, "float64", form, seed) for seed, form in enumerate(forms)]
    matrices[3][0, 0] = np.inf
    second = [ArraySource(gaussian((6,), seed=seed)) if command == "solve" else None for seed in range(6)]
    inputs = [Inputs(ArraySource(a), b) for a, b in zip(matrices, second, strict=True)]
    options, session = Options(COMMANDS[command], device=device), Session()
    together = compute_together(inputs, options, session)
    assert [result is None for result in together] == [False, False, False, True, False, False]
    for one, result in zip(inputs, together, strict=True):
        if result is not None:
            alone = compute(one, options, session)
            assert list(result.arrays) == list(alone.arrays) and result.record["residual"] < 100 * eps(float)
            assert set(alone.record["details"]) <= {*result.record["details"], "attempts"}
            for name, array in alone.arrays.items():
                expected = array if isinstance(array, np.ndarray) else array.to_numpy()
                np.testing.assert_allclose(result.arrays[name], expected, atol=1e-11)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (2, 0, 3)])
def test_empty_matrices_give_empty_results(device, shape):
    a, (*leading, m, n) = np.zeros(shape), shape
    arrays = run_ok("svd", a, device=device, full=True).arrays
    assert [arrays[name].shape[len(leading) :] for name in ("U", "S", "Vh")] == [(m, m), (0,), (n, n)]
    assert np.array_equal(run_ok("solve", a, np.ones(m), device=device).arrays["X"], np.zeros((*leading, n)))
    for method in ("auto", "lu", "qr", "bidiagonal", *(("cholesky", "ldl", "tridiagonal") if m == n else ())):
        assert all(
            array.size == 0
            for name, array in run_ok("factor", a, device=device, method=method).arrays.items()
            if name != "perm"
        )
    assert m != n or run_ok("eig", a, device=device).arrays["V"].shape == (0, 0)
    assert run_ok("solve", np.eye(2), np.ones((2, 0)), device=device).arrays["X"].shape == (2, 0)


@pytest.mark.gpu
@pytest.mark.parametrize(("command", "n"), [("svd", 8), ("eig", 8), ("eig", 33), ("factor", 8), ("solve", 8)])
def test_a_hundred_thousand_members_are_split_to_fit_the_library(command, n):
    a = gaussian((100_000, n, n))
    a = a + a.swapaxes(1, 2) + 4 * n * np.eye(n)
    result = run_ok(command, a, *[np.ones(n)] * (command == "solve"), device="gpu")
    if command in ("svd", "eig"):
        found = np.sort(result.arrays["S" if command == "svd" else "W"][::997], axis=1)
        np.testing.assert_allclose(found, np.linalg.eigvalsh(a[::997]), rtol=1e-12)


@pytest.mark.parametrize("selection", [{"largest": 1}, {"smallest": 1}])
def test_a_general_member_does_not_change_what_a_hermitian_one_selects(device, selection):
    a = np.stack([np.diag([-5.0, 1.0, 2.0]), [[-5, 1, 1], [0, 1, 1], [0, 0, 2]]])
    expected = [[2], [-5]] if "largest" in selection else [[-5], [1]]
    np.testing.assert_allclose(run_ok("eig", a, device=device, **selection).arrays["W"], expected)


@pytest.mark.parametrize("options", [{"method": "triangular"}, {"unit_diagonal": "assumed-l"}])
def test_lower_and_upper_members_share_a_stack_and_a_full_one_loses_neither(device, options):
    full, b = np.eye(4) + np.diag([2.0, 3, 4], 1) + np.diag([5.0, 6, 7], -1), gaussian((4,))
    a = np.stack([np.tril(full), full, np.triu(full)])
    result = run("solve", a, b, device=device, **options)
    assert result.report["details"]["failed"] == [1]
    assert "It is not a triangular matrix" in result.report["error"]
    np.testing.assert_allclose(result.arrays["X"][::2], np.linalg.solve(a[::2], b))


def test_ldl_solves_hermitian_and_symmetric_members_of_one_stack():
    a = np.stack([matrix("gaussian", 5, 5, "complex128", form) for form in ("hermitian", "symmetric")])
    b = gaussian((5,))
    x = run_ok("solve", a, b, method="ldl", device="cpu").arrays["X"]
    np.testing.assert_allclose(x, np.linalg.solve(a, b))


@pytest.mark.parametrize("at_once", [1, 2])
def test_ldl_factors_end_the_same_way_in_every_member(monkeypatch, at_once):
    monkeypatch.setattr(plan, "members_at_once", lambda attempt, facts, machine: min(at_once, facts.shape[0]))
    hermitian, symmetric = (
        matrix("gaussian", 5, 5, "complex128", form) for form in ("hermitian", "symmetric")
    )
    with pytest.raises(InvalidInputError, match="Hermitian and others complex symmetric"):
        run("factor", np.stack([hermitian, symmetric]), method="ldl", device="cpu")
    a, b = np.stack([hermitian.real, hermitian]), gaussian((5,))
    factors = run_ok("factor", a, method="ldl", device="cpu")
    assert factors.report["details"]["conjugated"]
    np.testing.assert_allclose(run_ok("solve", factors, b, device="cpu").arrays["X"], np.linalg.solve(a, b))


@alternating(
    device=DEVICES,
    method=["ldl", "tridiagonal", "bidiagonal"],
    columns=[1, 20],
    adjoint=[False, True],
    dtype=DTYPES,
)
def test_saved_factors_with_a_narrow_middle_solve_at_once(device, method, columns, adjoint, dtype):
    a = stack_of(["gaussian"] * 3, 12, 12, dtype, FORMS.get(method, "general"))
    a[:, np.arange(12), np.arange(12)] = 0  # So that ldl takes blocks of order 2.
    factors, b = run_ok("factor", a, method=method, device=device), gaussian((3, 12, columns), dtype)
    result = run_ok("solve", factors, b, adjoint=adjoint, device=device)
    assert result.report["reason"] == "saved factors" and result.report["details"]["refinements"] <= 1
    for system in zip(a.conj().swapaxes(1, 2) if adjoint else a, b, result.arrays["X"], strict=True):
        judges.judge_solution(*system)


def test_members_that_keep_fewer_triplets_or_fail_are_padded_or_nan(device):
    a = np.stack([np.diag([4.0, 1e-3, 0]), np.full((3, 3), np.nan), np.eye(3)])
    arrays = run("svd", a, device=device, energy=0.9).arrays
    assert np.isnan(arrays["U"][1]).all() and np.isnan(arrays["S"][1]).all()
    np.testing.assert_allclose(arrays["S"][::2], [[4, 0, 0], [1, 1, 1]])
    np.testing.assert_allclose(arrays["U"][0], np.diag([1.0, 0, 0]), atol=1e-15)


@pytest.mark.parametrize("method", ["cholesky", "lu", "ldl"])
def test_a_member_that_was_not_factored_does_not_spoil_the_figures_of_a_later_solve(device, method):
    a, b = np.stack([matrix("gaussian", 4, 4, "float64", "definite"), np.ones((4, 4))]), gaussian((4,))
    result = run("solve", run("factor", a, method=method, device=device), b, device=device)
    assert result.report["details"]["failed"] == [1]
    assert result.report["residual"] < 1e-15 and result.report["details"]["rcond"] > 0.01
    np.testing.assert_allclose(result.arrays["X"][0], np.linalg.solve(a[0], b))
    assert np.isnan(result.arrays["X"][1]).all()
