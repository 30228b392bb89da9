"""A long stack of small matrices is swept all at once, and gets what the ordinary way gives it."""

import os
import tracemalloc

import h5py
import numpy as np
import pytest
from dense import judges
from dense.matrices import DTYPES, eps, gaussian, run, run_ok
from job_support import cusolve

import cusolve_cli
from cusolve_cli.backends.cpu import library
from cusolve_cli.core import sweep_spans, sweeping
from cusolve_cli.files.hdf5.dataset import DatasetSource
from cusolve_cli.methods.dense import sweeps

COUNT = 41
JOBS = ["solve", "inv", "factor", "eig", "svd"]


@pytest.fixture(autouse=True)
def short_stacks_are_swept(monkeypatch):
    monkeypatch.setattr(sweeping, "LEAST_MEMBERS", COUNT)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def inputs(job, n, dtype="float64", m=None, count=COUNT):
    a = gaussian((count, m or n, n), np.result_type(dtype, "d"))
    if job in ("solve", "inv"):  # The two ways may differ on whether a nearly singular member keeps a digit.
        u, s, vh = np.linalg.svd(a)
        a = u * s.clip(0.01)[:, None] @ vh
    if job in ("eig", "factor"):
        a = a + adjoint(a) + 4 * n * np.eye(n) * (job == "factor") + 4 * np.eye(n) * (job == "factor")
    return [a.astype(dtype), gaussian((count, n, 2), dtype, 1)][: 1 + (job == "solve")]


def called(job, *arrays, **options):
    return run("func", "inv", *arrays, **options) if job == "inv" else run(job, *arrays, **options)


def both_ways(job, arrays, monkeypatch, **options):
    swept = called(job, *arrays, **options)
    with monkeypatch.context() as patch:
        patch.setattr(sweeping, "LEAST_MEMBERS", np.inf)
        ordinary = called(job, *arrays, **options)
    assert "all at once" in swept.report["reason"], swept.report
    return swept, ordinary


def assert_alike(swept, ordinary, within):
    ours, theirs = swept.report, ordinary.report
    assert [ours[key] for key in ("status", "warnings")] == [theirs[key] for key in ("status", "warnings")]
    assert (ours["error"] or "")[:60] == (theirs["error"] or "")[:60]
    assert [(one["name"], one["limit"]) for one in ours["checks"]] == [
        (one["name"], one["limit"]) for one in theirs["checks"]
    ]
    assert ours["details"].keys() - {"attempts"} == theirs["details"].keys() - {"attempts"}
    for name in {"failed", "rank", "log_abs_det", "det_sign", "leading", "stable_rank"} & ours[
        "details"
    ].keys():
        found, expected = (np.array(one["details"][name], float) for one in (ours, theirs))
        np.testing.assert_allclose(found, expected, rtol=within, atol=within, err_msg=name)
    assert swept.arrays.keys() == ordinary.arrays.keys()
    for name, array in swept.arrays.items():
        expected = ordinary.arrays[name]
        assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
        assert (np.isnan(array) == np.isnan(expected)).all()
        gaps, sizes = (
            np.nan_to_num(abs(one)).reshape(COUNT, -1).max(1) for one in (array - expected, expected)
        )
        # In a few members two entries are equally fit to set the phase of a vector.
        assert np.count_nonzero(gaps > within * sizes) <= 2 * (name in ("U", "V", "Vh")), name


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [1, 3, 16, 31, 64, 128])
@pytest.mark.parametrize("job", JOBS)
def test_each_member_gets_the_ordinary_answer(device, job, n, dtype, monkeypatch):
    if (n > 32 and device == "cpu") or (n > 64 and job != "solve"):
        pytest.skip("the CPU has one way for every order, and only a GPU's solve goes past 64")
    arrays = inputs(job, n, dtype)
    swept, ordinary = both_ways(job, arrays, monkeypatch, device=device)
    assert swept.report["status"] == "ok"
    assert_alike(swept, ordinary, min(3e4 * n * eps(dtype), 0.05))
    for name in {"rcond", "condition", "error_bound"} & swept.report["details"].keys():
        # The kernels compute in double, and so have far smaller errors in single precision.
        assert 1e-3 < swept.report["details"][name] / ordinary.report["details"][name] < 10, name
    last = {name: array[-1] for name, array in swept.arrays.items()}
    if job == "solve":
        judges.judge_solution(arrays[0][-1], arrays[1][-1], last["X"])
    elif job != "inv":
        judge = {"eig": judges.judge_hermitian, "svd": judges.judge_svd}.get(job)
        judge(arrays[0][-1], last) if judge else judges.judge_factors(arrays[0][-1], "cholesky", last)


@pytest.mark.parametrize("shape", [(7, 2), (2, 7), (1, 4), (40, 33), (5, 50)])
def test_rectangular_members(device, shape, monkeypatch):
    arrays = inputs("svd", shape[1], "complex128", shape[0])
    assert_alike(*both_ways("svd", arrays, monkeypatch, device=device), 1e-10)
    assert set(called("svd", *arrays, device=device, values_only=True).arrays) == {"S"}


def test_rcond_is_exact(device):
    a, b = inputs("solve", 3)
    a /= 2.0 ** np.frexp(abs(a).max(axis=2, keepdims=True))[1]
    a /= 2.0 ** np.frexp(abs(a).max(axis=1, keepdims=True))[1]
    found = run_ok("solve", a * [[1e9], [1], [2.0**-70]] / [[1e9 / 2**30], [1], [1]], b, device=device)
    assert found.report["details"]["rcond"] == pytest.approx(1 / np.linalg.cond(a, 1).max(), rel=1e-5)


@pytest.mark.parametrize("b", ["ones", gaussian((3,)), gaussian((COUNT, 3)), gaussian((3, 2))], ids=range(4))
def test_each_form_of_b_and_of_a(device, b, monkeypatch):
    a = np.asfortranarray(inputs("solve", 3)[0])
    a[5, 0] = 0
    assert_alike(*both_ways("solve", [a, b], monkeypatch, device=device), 1e-11)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("n", [3, 40])
@pytest.mark.parametrize("job", JOBS)
def test_unusual_members_get_their_own_verdicts(device, job, n, dtype, monkeypatch):
    arrays = inputs(job, n, dtype)
    a, limits = arrays[0], np.finfo(dtype)
    a[0, 1, 1], a[7, 0, 0] = np.nan, np.inf
    a[3] *= limits.max**0.7
    a[4] *= limits.tiny**0.7
    a[11, 0, 0] *= 1 / limits.eps
    if job in ("solve", "inv", "svd"):
        a[20], a[21], a[22] = 0, np.triu(a[21]) + 9 * np.eye(n), np.ones((n, n))
    swept, ordinary = both_ways(job, arrays, monkeypatch, device=device)
    assert {0, 7} <= set(swept.report["details"]["failed"])
    for result in (swept, ordinary):  # These have an entry for each member, and None for a failed one.
        for name in {"rank", "log_abs_det", "det_sign", "stable_rank"} & result.report["details"].keys():
            values = result.report["details"][name]
            assert values[0] is None and len(values) == COUNT
            result.report["details"][name] = [value for value in values if value is not None]
    assert_alike(swept, ordinary, min(3e4 * n * eps(dtype), 0.05))


@pytest.mark.parametrize(("job", "spoil"), [("eig", lambda a: a + np.eye(3, k=1)), ("factor", np.negative)])
def test_a_member_with_other_arrays_sends_the_whole_stack_the_ordinary_way(device, job, spoil):
    (a,) = inputs(job, 3)
    a[9] = spoil(a[9])
    result = run_ok(job, a, device=device)
    assert "all at once" not in result.report["reason"]
    assert result.arrays["W"].dtype == complex if job == "eig" else "perm" in result.arrays


@pytest.mark.parametrize(
    ("job", "method", "name"),
    [
        ("solve", "solve", "X"),
        ("inv", "inverse", "X"),
        ("factor", "cholesky", "L"),
        *(("eig", "eigh", name) for name in "WV"),
        *(("svd", "svd", name) for name in ("U", "S", "Vh")),
    ],
)
def test_a_planted_error_is_caught_and_the_member_is_solved_again(device, job, method, name, monkeypatch):
    from cusolve_cli.core import trials

    arrays, right = inputs(job, 3), getattr(sweeps, method)
    expected = called(job, *arrays, device=device).arrays[name]

    def wrong(*given):
        found = right(*given)
        found[name][17, 1, 0] += 1e-9
        return found

    monkeypatch.setattr(sweeps, method, wrong)
    monkeypatch.setattr(sweeping, "declared", trials.declared.__wrapped__)
    result = called(job, *arrays, device=device)
    assert result.report["status"] == "ok" and "all at once" in result.report["reason"]
    np.testing.assert_allclose(result.arrays[name], expected, atol=1e-12, rtol=1e-12)


def test_a_named_method_runs_its_library(device):
    routines = called("solve", *inputs("solve", 3), method="lu", device=device).report["routines"]
    assert any("getrf" in name for name in routines) and "cusolve solve" not in routines


@pytest.mark.parametrize("job", ["solve", "svd"])
def test_a_file_goes_in_spans(device, job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sweep_spans, "_SPAN_BYTES", 1500)
    arrays = inputs(job, 3)
    arrays[0][30, 0, 0] = np.nan
    for name, array in zip("ab", arrays, strict=False):
        np.save(f"{name}.npy", array)
    record = cusolve(f"{job} a.npy {'b.npy' * (job == 'solve')} -o x.npz --device {device}").record
    monkeypatch.setattr(sweep_spans, "_SPAN_BYTES", 10**9)
    whole = called(job, *arrays, device=device)
    assert "all at once" in record["reason"] and record["details"]["failed"] == [30]
    assert all(record["details"][name] == value for name, value in whole.report["details"].items())
    for name, array in whole.arrays.items():
        np.testing.assert_array_equal(np.load("x.npz")[name], array)


def test_a_budget_shortens_the_spans(device, monkeypatch):
    spans, read = [], sweep_spans.read_stack
    monkeypatch.setattr(sweep_spans, "read_stack", lambda *given: spans.append(given[2:]) or read(*given))
    (a,) = inputs("svd", 3, count=4000)
    result = called("svd", a, device=device, memory="1MB")
    assert "all at once" in result.report["reason"]
    assert 0 < max(stop - start for start, stop in spans) * a[0].nbytes <= 10**6 / 8
    np.testing.assert_allclose(result.arrays["S"], np.linalg.svd(a)[1], atol=1e-13)


def test_spans_are_written_as_they_come_and_not_held(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (a,) = inputs("eig", 8, count=40_000)
    np.save("a.npy", a)
    cusolve(f"eig a.npy[:50] --no-write --device {device}")  # What it imports is not the job's.
    tracemalloc.start()
    record = cusolve(f"eig a.npy --memory 2MB --device {device}").record
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "all at once" in record["reason"] and peak < a.nbytes / 2
    w, v = (np.load(f"a.eig/{name}.npy") for name in "WV")
    np.testing.assert_allclose(v * w[:, None] @ adjoint(v), a, atol=1e-12)
    assert record["details"]["leading"] == w[0, :6].tolist() and sorted(os.listdir()) == ["a.eig", "a.npy"]


@pytest.mark.parametrize("stack", [(60,), (4, 15), (2, 3, 10)])
def test_a_span_reads_only_its_own_vectors(device, stack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sweep_spans, "_SPAN_BYTES", 700)
    a, b = inputs("solve", 3, count=60)[0].reshape(*stack, 3, 3), gaussian((*stack, 3))
    np.save("a.npy", a)
    with h5py.File("b.h5", "w") as file:
        file["b"] = b
    monkeypatch.setattr(DatasetSource, "read", lambda self: pytest.fail("B was read whole"))
    assert "all at once" in cusolve(f"solve a.npy b.h5 -o x.npy --device {device}").record["reason"]
    np.testing.assert_allclose(np.load("x.npy"), np.linalg.solve(a, b[..., None])[..., 0], atol=1e-11)


def test_a_late_member_with_other_arrays_leaves_no_scratch_file(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sweep_spans, "_SPAN_BYTES", 1500)
    (a,) = inputs("factor", 3)
    a[39] *= -1
    np.save("a.npy", a)
    assert cusolve(f"factor a.npy --device {device}").record["method"] == "lu"
    assert sorted(os.listdir()) == ["a.factor", "a.npy"]


@pytest.mark.gpu
def test_the_result_of_cupy_arrays_stays_on_the_gpu():
    import cupy

    (a,) = inputs("eig", 3)
    result = cusolve_cli.eig(cupy.asarray(a))
    assert "all at once" in result.report["reason"] and result.arrays["W"].shape == (COUNT, 3)
    np.testing.assert_allclose(result.arrays["W"].get(), np.linalg.eigvalsh(a), atol=1e-13)


def test_the_cpu_s_threads_each_get_one_thread_of_blas(monkeypatch):
    counts, svd = set(), np.linalg.svd

    def counting(a, **options):
        counts.add(library.thread_count())
        return svd(a, **options)

    monkeypatch.setattr(np.linalg, "svd", counting)
    run_ok("svd", gaussian((COUNT, 64, 64)), device="cpu")
    assert counts == {1}
