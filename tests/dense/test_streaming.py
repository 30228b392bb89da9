"""A matrix that streams gets the answer that it gets in memory, and a wrong one is caught."""

import itertools

import numpy as np
import pytest
from dense import judges
from dense.matrices import DTYPES, adjoint, eps, gaussian, matrix, run, run_ok, wide
from dense.test_cholesky_qr import conditioned
from dense.test_published_answers import problem

from cusolve_cli.errors import CusolveError, InvalidInputError, UnavailableError
from cusolve_cli.methods.streamed import least_squares, reduction
from cusolve_cli.streams.row_file import RowFile

M, N = 1501, 6
KINDS = ["gaussian", "graded", "singular to rounding", "low rank", "ones", "huge", "zeros", "tiny"]
both_ways = pytest.mark.parametrize("turn", [np.asarray, np.transpose], ids=["tall", "wide"])


def small(a):
    """A --memory that takes several blocks, and less than any method needs for the whole."""
    return 3 * a.nbytes


def streamed(command, a, *others, **options):
    result = run_ok(command, a, *others, memory=small(a), **options)
    assert result.report["details"]["blocks"] > 2
    assert 1 <= result.report["details"]["passes"] <= 4
    return result


def each_kind_in_some_dtype(device):
    """The GPU takes them all. On the CPU the kinds share the dtypes out, to keep the suite short."""
    return list(
        itertools.product(KINDS, DTYPES)
        if device == "gpu"
        else zip(KINDS, DTYPES[::-1] + DTYPES, strict=True)
    )


@both_ways
def test_factors_and_triplets_rebuild_a_matrix_of_any_kind(device, turn):
    for kind, dtype in each_kind_in_some_dtype(device):
        a = turn(matrix(kind, M, N, dtype))
        judges.judge_factors(a, "qr", streamed("factor", a, method="qr", device=device).arrays)
        judges.judge_svd(a, streamed("svd", a, device=device).arrays)


@both_ways
def test_a_condition_of_1e14_loses_nothing(device, turn):
    a = turn(conditioned(1e14, m=M, n=N))
    exact = np.linalg.svd(a, compute_uv=False)
    values = streamed("svd", a, values_only=True, device=device)
    assert np.abs(values.arrays["S"] - exact).max() < min(4e-15, values.report["details"]["error_bound"])
    assert values.report["details"]["passes"] == 2
    u, s, vh = streamed("svd", a, device=device).arrays.values()
    q, r = streamed("factor", a, device=device).arrays.values()
    for gap in (u.T @ u - np.eye(N), vh @ vh.T - np.eye(N), q.T @ q - np.eye(N), u * s @ vh - a, q @ r - a):
        assert np.linalg.norm(gap, 2) < 1e-14


@both_ways
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float32", {"largest": 2, "scores": True, "approximate": True}),
        ("float64", {"energy": 0.9, "values_only": True, "center": True}),
        ("complex128", {"largest": 5, "center": True, "scores": True, "approximate": True}),
    ],
)
def test_every_array_and_detail_is_as_in_memory(device, turn, dtype, options):
    a = turn(conditioned(300, dtype, M, N)) + options.get("center", False) * 0.5
    ours, theirs = streamed("svd", a, device=device, **options), run_ok("svd", a, device=device, **options)
    assert ours.arrays.keys() == theirs.arrays.keys()
    for name, expected in theirs.arrays.items():
        assert ours.arrays[name].dtype == expected.dtype
        np.testing.assert_allclose(ours.arrays[name], expected, atol=2000 * eps(dtype), err_msg=name)
    details, expected = ours.report["details"], theirs.report["details"]
    assert details.keys() - expected.keys() == {"passes", "blocks"} and expected.keys() <= details.keys()
    for name in ("kept", "energy", "truncation_error", "frobenius_norm", "stable_rank", "leading"):
        assert details[name] == pytest.approx(expected[name], rel=1e-3, abs=1e-6), name


def test_a_mean_that_dwarfs_the_spread_leaves_no_trace(device):
    spread = np.round(gaussian((M, N)) * 2**20) / 2**20
    spread[:, -1] = spread[:, 0]
    values = streamed("svd", spread + 2.0**30 * np.arange(N), center=True, device=device).arrays["S"]
    np.testing.assert_allclose(values, np.linalg.svd(spread - spread.mean(axis=0))[1], atol=1e-13)


def test_the_energy_of_zeros_keeps_nothing(device):
    assert streamed("svd", np.zeros((M, N)), energy=0.5, device=device).arrays["U"].shape == (M, 0)


@both_ways
@pytest.mark.parametrize("ridge", [None, 0.01])
def test_solutions_are_those_in_memory(device, turn, ridge):
    for kind, dtype in each_kind_in_some_dtype(device):
        if kind in ("graded", "singular to rounding") or (ridge and kind not in ("gaussian", "low rank")):
            continue
        a = turn(matrix(kind, M, N, dtype))
        b = gaussian((len(a), 2), dtype) + (a[:, :2] if kind == "gaussian" else 0)
        ours = streamed("solve", a, b, ridge=ridge, device=device)
        theirs = run_ok("solve", wide(a), wide(b), ridge=ridge, rcond=M * eps(dtype), device=device)
        assert ours.arrays["X"].dtype == dtype
        judges.assert_close(
            ours.arrays["X"], theirs.arrays["X"], 1e-7 if ridge and eps(dtype) < 1e-9 else 1e3 * eps(dtype)
        )
        details, expected = ours.report["details"], theirs.report["details"]
        assert details.get("rank") == expected.get("rank")
        assert details["residual_norm"] == pytest.approx(expected["residual_norm"], abs=1e-3)


@pytest.mark.parametrize("options", [{"adjoint": True}, {"adjoint": True, "transpose": True}])
@both_ways
def test_a_turned_matrix_with_a_right_hand_side_of_another_type(device, turn, options):
    for of_a, of_b in (("complex128", "float64"), ("float64", "complex128")):
        a = turn(gaussian((M, N), of_a))
        b = gaussian((a.shape[len(options) % 2],), of_b)
        ours, theirs = (call("solve", a, b, device=device, **options) for call in (streamed, run_ok))
        np.testing.assert_allclose(ours.arrays["X"], theirs.arrays["X"], atol=1e-14)


@pytest.mark.parametrize(("condition", "noise"), [(1e3, 1), (1e7, 1e-3), (1e10, 1e-9), (1e14, 0)])
def test_ill_conditioned_least_squares_beats_lapack_and_claims_no_more(device, condition, noise):
    a = conditioned(condition, m=M, n=N)
    b = a @ gaussian((N,)) + noise * gaussian((M,))
    exact = run_ok("solve", a, b, rcond=0, device=device).arrays["X"]
    result = streamed("solve", a, b, rcond=0, device=device)
    ours, lapack = (np.abs(x - exact).max() for x in (result.arrays["X"], np.linalg.lstsq(a, b, 0)[0]))
    assert ours < lapack / 3
    assert ours <= 10.0 ** -result.report["details"]["digits"] * np.abs(exact).max()


@pytest.mark.parametrize("name", ["Longley", "Filip", "Wampler1", "Wampler4"])
def test_a_nist_regression_keeps_its_digits(public_data, device, name):
    expected, arrays = problem(public_data, name)
    a, b = np.tile(arrays["A"], (32, 1)), np.tile(arrays["b"], 32)  # Repeated rows have the same answer.
    ours, theirs = streamed("solve", a, b, device=device), run_ok("solve", *map(arrays.get, "Ab"))
    errors = [np.abs(one.arrays["X"] / np.array(expected["x"], float) - 1).max() for one in (ours, theirs)]
    assert errors[0] <= 1.1 * errors[1] + 1e-15


def call(command, a, device, **options):
    others = [gaussian((len(a),)) + a.sum(axis=1)] if command == "solve" else []
    return run(command, a, *others, memory=small(a), device=device, **options)


@both_ways
@pytest.mark.parametrize(
    ("command", "options"),
    [("svd", {}), ("svd", {"largest": 2}), ("factor", {}), ("solve", {}), ("solve", {"ridge": 1.0})],
)
def test_a_wrong_answer_is_caught(monkeypatch, device, turn, command, options):
    """The fault is in one block of what is written, or else in the first row of the triangle."""
    a, store, reduce = turn(gaussian((M, N))), RowFile.store, least_squares.reduce

    def store_wrongly(file, backend, start, values):
        store(file, backend, start, backend.copy(values, row_scale=1 + 1e-8 * (start == 0)))

    monkeypatch.setattr(RowFile, "store", store_wrongly)
    monkeypatch.setattr(least_squares, "reduce", lambda stream: reduce(stream) * np.r_[np.ones(N), 1 + 1e-8])
    monkeypatch.setattr(least_squares._Fit, "can_step", lambda *_, **__: False)
    assert call(command, a, device, **options).report["status"] == "inaccurate"


def test_a_solution_that_fails_its_check_is_refined(monkeypatch, device):
    reduce = least_squares.reduce
    monkeypatch.setattr(least_squares, "reduce", lambda stream: reduce(stream) * np.r_[np.ones(N), 1 + 1e-8])
    report = call("solve", gaussian((M, N)), device).report
    assert (report["status"], report["details"]["refinements"], report["details"]["passes"]) == ("ok", 1, 4)


def test_small_values_that_only_a_gram_matrix_would_lose_are_caught(monkeypatch, device):
    reduce_block = reduction.reduce_block

    def by_gram(*arguments, **keywords):
        r = reduce_block(*arguments, **keywords).top
        return reduction.Reduced(adjoint(np.linalg.cholesky(adjoint(r) @ r + 1e-16 * np.eye(N))))

    monkeypatch.setattr(reduction, "reduce_block", by_gram)
    report = call("svd", conditioned(1e14, m=M, n=N), device, values_only=True).report
    assert "The check of singular values failed" in report["error"]


@both_ways
@pytest.mark.parametrize("command", ["svd", "factor", "solve"])
def test_a_nan_is_found_where_it_is(device, turn, command):
    a = gaussian((M, N))
    a[1400, 3] = np.nan
    place = "1400, 3" if turn is np.asarray else "3, 1400"
    with pytest.raises(InvalidInputError, match=rf"The matrix holds NaN at \[{place}\]"):
        run(command, turn(a), *["ones"] * (command == "solve"), memory=small(a), device=device)


def test_a_result_past_the_range_is_never_ok(device):
    with pytest.raises(CusolveError, match="Scale the input"):
        call("svd", np.full((M, N), 1e308), device)
    report = call("svd", np.full((M, N), 1e38, "float32"), device).report
    assert report["status"] == "inaccurate" and "--precision double" in report["error"]


def test_too_little_memory_is_refused_with_the_size_that_would_do(device):
    a = gaussian((M, N))
    with pytest.raises(
        UnavailableError, match=r"To stream, it needs 1\d(\.\d)? kB.*Raise --memory"
    ) as refusal:
        run("svd", a, memory="2kB", device=device)
    enough = str(refusal.value).split("it needs ")[1].split(". ")[0]
    judges.judge_svd(a, run_ok("svd", a, memory=enough, device=device).arrays)
    with pytest.raises(UnavailableError, match="--memory"):
        run("svd", a, full=True, memory=small(a), device=device)
