"""Where limits are loose, `check` measures the error: rounded answers pass, and wrong ones do not."""

import os

import numpy as np
import pytest
from command_line import ROOT
from dense.matrices import gaussian, run
from job_support import cusolve
from scipy import linalg

from cusolve_cli import load

K, M, F, X = (
    load(ROOT / "sample_data/bar" / name) for name in ("K.mtx.gz", "M.mtx.gz", "load.txt", "right.txt")
)
K, M, F, X = K.toarray(), M.toarray(), F.ravel(), X.ravel()
W, V = linalg.eigh(K, M, subset_by_index=(0, 4))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("M.npy", M)
    np.save("F.npy", F)


def printed(a, flags, format="%.6g", **arrays):
    """The record of a result in text."""
    np.save("A.npy", a)
    os.mkdir(folder := f"r{len(os.listdir())}")
    for name, array in arrays.items():
        np.savetxt(f"{folder}/{name}.txt", array, format)
    return cusolve(f"check A.npy {folder} {flags}").record


def with_condition(condition, rows=30, columns=30):
    u, _, vh = linalg.svd(gaussian((rows, columns)), full_matrices=False)
    return u * np.geomspace(1, 1 / condition, min(rows, columns)) @ vh


@pytest.mark.parametrize("format", ["%.4g", "%.6g", "%.14f"])
def test_a_rounded_solution_that_is_5_percent_off_fails(format):
    assert printed(K, "--rhs F.npy", format, X=X)["status"] == "ok"
    error = printed(K, "--rhs F.npy", format, X=1.05 * X)["error"]
    assert "X is off by 5" in error and "divided by 1.05" in error and "--tol" not in error


@pytest.mark.parametrize("condition", [1e2, 1e7, 1e12])
@pytest.mark.parametrize("format", ["%.3g", "%.6g", "%.12g"])
def test_right_answers_of_ill_conditioned_problems_pass_when_rounded(condition, format):
    a, tall = with_condition(condition), with_condition(condition**0.5, 40)
    for matrix in (a, with_condition(10) * np.geomspace(1, 1 / condition, 30)):
        np.save("b.npy", b := matrix @ gaussian((30, 2)))
        assert printed(matrix, "--rhs b.npy", format, X=linalg.solve(matrix, b))["error"] is None
    u, s, vh = linalg.svd(tall)
    w, v = linalg.eigh(tall.T @ tall)
    records = [
        printed(tall, "--rhs ones", format, X=linalg.lstsq(tall, np.ones(40))[0]),
        printed(a, "--func inv", format, X=linalg.inv(a)),
        printed(mild := with_condition(100, 40), "--func pinv", format, X=linalg.pinv(mild)),
        printed(tall, "", format, U=u, S=s, Vh=vh),
        printed(tall.T @ tall, "", format, W=w[::-1], V=v[:, ::-1]),
        printed(tall.T @ tall, "--smallest 3", format, W=w[:3]),
    ]
    assert [record["error"] for record in records] == [None] * 6


def test_rounded_modes_must_have_the_right_values_and_shapes():
    def error(w=W[:4], v=V[:, :4]):
        return printed(K, "--mass M.npy --smallest 4", "%.4g", W=w, V=v)["error"]

    assert error() is None
    assert f"lacks the eigenvalue {W[0]:.6g}" in error(w=W[:4] * [1.05, 1, 1, 1])
    assert f"lacks the eigenvalue {W[3]:.6g}" in error(W[[0, 1, 2, 4]], V[:, [0, 1, 2, 4]])
    turn = linalg.expm(0.1 * np.array([[0, 1, 0, 0], [-1, 0, 0, 0], [0] * 4, [0] * 4]))
    assert "in V is off by" in error(v=V[:, :4] @ turn)
    in_hz = error(w=W[:4] ** 0.5 / (2 * np.pi))
    assert "frequencies in Hz" in in_hz and "--tol" not in in_hz


def test_values_that_are_repeated_or_tie_may_come_with_any_of_their_vectors():
    q = linalg.qr(gaussian((8, 8)))[0]
    w = np.array([-3, -1.23456, -1.23456, 0, 1.23456, 1.23456, 2, 5])
    a = (q * w) @ q.T
    for flags, kept in (("", range(8)), ("--smallest 2", [0, 2]), ("--near 0", [1, 3]), ("--near 0", [3, 5])):
        assert printed((a + a.T) / 2, flags, W=w[kept], V=q[:, kept])["error"] is None


def test_a_small_singular_value_and_an_inverse_are_held_to_their_digits():
    a = with_condition(1e7)
    s = linalg.svdvals(a)
    assert "lacks the singular value 1e-07" in printed(a, "", S=[*s[:-1], 2 * s[-1]])["error"]
    assert "X is off by 5%" in printed(a, "--func inv", X=1.05 * linalg.inv(a))["error"]


def test_a_tolerance_excuses_no_error_above_1_percent(device):
    near, far = (
        run("check", K, X * factor, rhs=F, tol=1e-5, device=device).report for factor in (1.005, 1.05)
    )
    assert (near["status"], far["status"]) == ("ok", "inaccurate")
    assert "X is off by 0.5%" in near["warnings"][0]


def test_an_error_that_single_precision_explains_is_told(device):
    near, far = (run("check", K, (X * one).astype("f"), rhs=F, device=device).report for one in (1.02, 1.15))
    assert near["status"] == "ok" and "X is off by 2%" in near["warnings"][0]
    assert far["status"] == "inaccurate" and "divided by 1.15" in far["error"]


def test_looser_limits_are_offered_only_to_an_answer_that_is_close(device):
    noise = np.abs(X).max() * np.sin(np.arange(len(X)) / 300)
    close, far = (
        run("check", K, X + size * noise, rhs=F, device=device).report["error"] for size in (1e-6, 0.2)
    )
    assert "--tol" in close and "No digit of X is right" in far
    assert not any(words in far for words in ("--tol", "--precision", "ill-conditioned"))


def test_single_precision_excuses_no_wanted_value_that_has_no_right_digit(device):
    def report(factor):
        arrays = {"W": (W[:4] * [factor, 1, 1, 1]).astype("f"), "V": V[:, :4].astype("f")}
        return run("check", K, arrays, mass=M, smallest=4, device=device).report

    assert report(1)["status"] == "ok"
    assert f"lacks the eigenvalue {W[0]:.6g}" in report(1.2)["error"]


@pytest.mark.parametrize("wrong", [0, 4, None])
def test_a_stack_s_singular_members_are_listed_with_its_wrong_ones(wrong):
    a, b = gaussian((5, 3, 3)), gaussian((5, 3, 1))
    a[2, 2] = 0.1 * a[2, 0] + 0.7 * a[2, 1]
    x = np.linalg.solve(a + 1e-16 * np.eye(3), b)
    x[[wrong] if wrong is not None else []] *= 2
    report, failed = run("check", a, x, rhs=b).report, sorted({2, wrong} - {None})
    assert (report["status"], report["details"]["failed"]) == ("inaccurate", failed)
    assert f"{len(failed)} of 5 matrices failed. The first is [{failed[0]}]" in report["error"]
    assert ("singular" in report["error"]) == (wrong != 0)
