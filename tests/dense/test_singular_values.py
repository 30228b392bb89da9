"""The options of `svd`, and the hard cases of the Gram method."""

import numpy as np
import pytest
from command_line import records_of
from dense import judges
from dense.matrices import DTYPES, adjoint, eps, gaussian, matrix, orthonormal, run, run_ok

from cusolve_cli.errors import FailedError, InvalidInputError
from cusolve_cli.methods.dense import gram


def with_values(values, m, dtype="float64"):
    n = len(values)
    return ((orthonormal(m, n, dtype, 0) * values) @ adjoint(orthonormal(n, n, dtype, 1))).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "values",
    [
        np.repeat([1, 1 / 15.99, 1 / 16.01, 1 / 4095, 1 / 4097, 2.0**-28], 25),
        0.5 ** np.arange(150),
        np.r_[1, np.full(149, 1e-7)],
        np.r_[np.ones(149), 0],
    ],
    ids=["clusters at each threshold", "halving", "one dominant", "one zero"],
)
def test_gram_is_backward_stable_on_spectra_aimed_at_its_thresholds(device, dtype, values):
    a = with_values(values, 170, dtype)
    arrays = run_ok("svd", a, device=device, method="gram").arrays
    judges.judge_svd(a, arrays)
    assert np.abs(arrays["S"] - np.sort(values)[::-1]).max() <= 300 * eps(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("values", "peeled"),
    [
        ([1, 0.05, 0.04], True),
        ([1, 0, 0], True),
        ([1, 0.1, 0.1], False),
        ([1, 0.999, 0.01], False),
        ([0, 0, 0], False),
    ],
)
def test_gram_peels_off_a_dominant_value_without_an_eigenproblem(device, dtype, values, peeled, monkeypatch):
    monkeypatch.setattr(gram, "_PEELING_FROM", 2)
    directions, widths = gram._directions, []
    monkeypatch.setattr(
        gram,
        "_directions",
        lambda *given, **named: widths.append(given[1].shape[2]) or directions(*given, **named),
    )
    a = with_values(np.r_[values, np.linspace(values[-1], 0, 37)], 50, dtype)
    for options in ({}, {"full": True}, {"values_only": True}):
        judges.judge_svd(a, run_ok("svd", a, device=device, method="gram", **options).arrays)
    assert widths[0] == 40 - peeled


def test_gram_fails_when_its_rounds_run_out(monkeypatch):
    monkeypatch.setattr(gram, "MOST_ROUNDS", 2)
    with pytest.raises(FailedError, match="gram did not converge"):
        run("svd", with_values(0.5 ** np.arange(40), 40), device="cpu", method="gram")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_gram_is_the_default_on_the_gpu_and_agrees_with_the_cpu(dtype):
    a = with_values(np.linspace(2, 1, 50), 60, dtype)
    on_gpu, on_cpu = (run_ok("svd", a, device=device) for device in ("gpu", "cpu"))
    assert (on_gpu.report["method"], on_cpu.report["method"]) == ("gram", "gesdd")
    for name in ("U", "S", "Vh"):
        judges.assert_close(on_gpu.arrays[name], on_cpu.arrays[name], 2000 * eps(dtype))


@pytest.mark.parametrize("values_only", [False, True])
def test_energy_keeps_the_fewest_triplets_and_reports_the_truncation_apart(device, values_only):
    a = with_values(np.array([4.0, 2, 2, 1]), 7)
    for energy, kept in ((0.5, 1), (0.65, 2), (0.95, 3), (1, 4)):
        result = run_ok("svd", a, device=device, energy=energy, values_only=values_only)
        details, left_out = result.report["details"], [9, 5, 1, 0][kept - 1] / 25
        assert result.arrays["S"].shape == (details["kept"],) == (kept,)
        assert (details["energy"], details["truncation_error"]) == pytest.approx(
            (1 - left_out, left_out**0.5)
        )
        assert result.report["residual"] < 1e-13


@pytest.mark.parametrize("dtype", DTYPES)
def test_center_takes_the_mean_away_first_even_where_it_dwarfs_the_spread(device, dtype):
    a = gaussian((50, 6), dtype) + np.asarray(0.01 / eps(dtype) ** 0.5, dtype)
    exact = a.astype(np.clongdouble)
    arrays = run_ok("svd", a, device=device, center=True).arrays
    assert arrays["mean"].dtype == dtype
    np.testing.assert_allclose(arrays["mean"], exact.mean(axis=0).astype(complex), rtol=2 * eps(dtype))
    spread = exact - exact[0]
    spread = spread - spread.mean(axis=0)
    judges.judge_svd((spread if a.dtype.kind == "c" else spread.real).astype(dtype), arrays)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "values", [0.8 ** np.arange(90), np.r_[1, 1, 1, np.zeros(87)]], ids=["decaying", "rank 3"]
)
def test_subspace_iteration_finds_the_largest_triplets(device, dtype, values):
    for a in (with_values(values, 120, dtype), adjoint(with_values(values, 120, dtype))):
        result = run_ok("svd", a, device=device, method="subspace", largest=5)
        u, s, vh = (result.arrays[name] for name in ("U", "S", "Vh"))
        np.testing.assert_allclose(s, values[:5], atol=100 * eps(dtype))
        judges.assert_close(a @ adjoint(vh), u * s, 1000 * eps(dtype))
        judges.assert_phases(adjoint(vh))
        expected = np.linalg.norm(values[5:]) / np.linalg.norm(values)
        assert result.report["details"]["truncation_error"] == pytest.approx(expected, abs=1000 * eps(dtype))


def test_auto_iterates_on_a_decaying_spectrum_and_gives_way_on_a_flat_one(device):
    flat = gaussian((512, 512))
    for a, iterates in ((flat * 0.7 ** np.arange(512), True), (flat, False)):
        result = run_ok("svd", a, device=device, largest=4)
        assert (result.report["method"] == "subspace") == iterates
        assert iterates or "subspace gave way" in result.report["reason"]
        np.testing.assert_allclose(result.arrays["S"], np.linalg.svd(a, compute_uv=False)[:4], rtol=1e-13)
        assert result.arrays["U"].shape == (512, 4)


def test_values_only_says_that_it_checks_invariants_unless_the_check_is_full(device):
    for check, how in (("auto", "invariants"), ("full", "exact")):
        result = run_ok("svd", gaussian((9, 7)), device=device, values_only=True, check=check)
        assert (set(result.arrays), result.report["checks"][0]["how"]) == ({"S"}, how)
    assert run_ok("svd", gaussian((9, 7)), device=device, check="none").report["checks"] == []


def test_a_table_of_one_column_is_a_matrix_and_a_saved_vector_is_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "column.csv").write_text("3\n4\n")
    np.save("vector.npy", [3.0, 4.0])
    assert records_of("svd column.csv")[0]["details"]["leading"] == pytest.approx([5])
    assert "a vector of 2 entries" in records_of("svd vector.npy", 4)[0]["error"]


def test_more_triplets_than_there_are_is_refused():
    with pytest.raises(InvalidInputError, match="--largest is 4, but a 5×3 matrix has 3"):
        run("svd", gaussian((5, 3)), largest=4)


@pytest.mark.gpu
@pytest.mark.parametrize(("command", "method"), [("svd", "gesvdj"), ("eig", "syevj")])
def test_the_jacobi_controls_reach_cusolver(command, method):
    a = matrix("gaussian", 150, 150, "float64", "hermitian")
    tight, loose = (run_ok(command, a, method=method, tol=tol).report for tol in (None, 1e-4))
    assert loose["details"]["sweeps"] < tight["details"]["sweeps"]
    assert loose["details"]["jacobi_residual"] > tight["details"]["jacobi_residual"] >= 0
    with pytest.raises(FailedError, match="did not converge in 1 sweeps"):
        run(command, a, max_sweeps=1)
    stack = np.stack([np.diag([2.0, 3, 1])] * 2)
    unsorted = run_ok(command, stack, no_sort=True).arrays["S" if command == "svd" else "W"]
    np.testing.assert_allclose(unsorted, [[2, 3, 1]] * 2)
