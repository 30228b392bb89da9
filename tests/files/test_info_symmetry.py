"""`info` calls a matrix symmetric exactly when the solvers do."""

import tracemalloc

import numpy as np
import pytest
from command_line import cusolve, records_of
from matrix_files import BANNER, saved
from scipy import sparse

from cusolve_cli import sources

N = 40
EPS = np.finfo(float).eps
BAND = 4 * np.eye(N) - np.eye(N, k=1) - np.eye(N, k=-1)
GRADES = np.logspace(-8, 8, N)
GRADED = BAND * np.outer(GRADES, GRADES)
PENALISED = BAND + np.diag(np.r_[1e20, np.zeros(N - 1)])
HERMITIAN = BAND + 0.5j * (np.eye(N, k=1) - np.eye(N, k=-1))


def nudged(matrix, by, at=(5, 6)):
    matrix = matrix.copy()
    matrix[at] *= 1 + by
    return matrix


# The limit is 101ε for these as dense matrices, and 51ε as sparse ones. A nudge of x is a gap of x/4.
CASES = {
    "exact": (BAND, True),
    "rounding": (nudged(BAND, 150 * EPS), True),
    "just past rounding": (nudged(BAND, 500 * EPS), False),
    "saved with ten digits": (nudged(BAND, 1e-10), False),
    "graded, rounding in a large row": (nudged(GRADED, 20 * EPS, (38, 39)), True),
    "graded, a fault in a small row": (nudged(GRADED, 1e-3), False),
    "penalised": (PENALISED, True),
    "penalised, with a fault": (nudged(PENALISED, 0.5), False),
    "single, rounding": (nudged(BAND.astype("f4"), 1e-5), True),
    "single, a fault": (nudged(BAND.astype("f4"), 1e-3), False),
    "large integers, one apart": (BAND.astype(int) * 10**15 + np.eye(N, k=1, dtype=int), True),
    "Hermitian, rounding": (nudged(HERMITIAN, 20 * EPS), True),
    "Hermitian, a fault": (nudged(HERMITIAN, 1e-9), False),
    "near overflow": (nudged(BAND * 4e307, -2), False),
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def details(arguments):
    return records_of(f"info {arguments}")[0]["details"]


def info_says_hermitian(arguments):
    return details(arguments)["symmetry"] in ("symmetric", "hermitian")


def cholesky_accepts(arguments):
    result = cusolve(f"solve {arguments} --rhs ones --method cholesky --device cpu -o X.npy --force")
    assert result.exit_code == 0 or "symmetric" in result.stderr or "Hermitian" in result.stderr
    return result.exit_code == 0


def asymmetry_of(matrix):
    half = matrix.astype(complex) / 2
    roots = np.sqrt(np.abs(half).max(axis=1))
    return (np.abs(half - half.conj().T) / roots[:, None] / roots).max()


@pytest.mark.parametrize("case", CASES)
def test_info_and_cholesky_agree_dense_or_sparse(case):
    matrix, is_hermitian = CASES[case]
    np.save("A.npy", matrix)
    sparse.save_npz("A.npz", sparse.csr_array(matrix))
    for name in ("A.npy", "A.npz"):
        assert info_says_hermitian(name) == cholesky_accepts(name) == is_hermitian
        assert details(name)["asymmetry"] == pytest.approx(asymmetry_of(matrix), rel=1e-12, abs=0)


@pytest.mark.parametrize("case", [case for case in CASES if case != "near overflow"])
def test_info_and_eig_agree_on_the_verdict_and_the_figure(case):
    np.save("A.npy", CASES[case][0])
    eig = "eig A.npy --values-only --device cpu -o W.npy --force"
    records_of(eig)
    assert info_says_hermitian("A.npy") == (np.load("W.npy").dtype.kind == "f")
    figure = records_of(f"{eig} --symmetrize")[0]["details"]["asymmetry"]
    assert details("A.npy")["asymmetry"] == pytest.approx(figure, rel=1e-6, abs=0)


@pytest.mark.parametrize(("by", "is_hermitian"), [(20 * EPS, True), (1e-9, False)])
def test_each_member_of_a_stack_is_judged_on_its_own_scale(by, is_hermitian):
    small = nudged(1e-20 * BAND, by)
    np.save("A.npy", [BAND, small, GRADED])
    assert info_says_hermitian("A.npy") == cholesky_accepts("A.npy") == is_hermitian
    assert details("A.npy")["asymmetry"] == pytest.approx(asymmetry_of(small), rel=1e-12, abs=0)


def test_a_sparse_matrix_has_the_limit_of_its_longest_row():
    matrix = nudged(BAND, 300 * EPS)
    np.save("A.npy", matrix)
    sparse.save_npz("A.npz", sparse.csr_array(matrix))
    assert (info_says_hermitian("A.npy"), cholesky_accepts("A.npy")) == (True, True)
    assert not info_says_hermitian("A.npz")
    assert "symmetric" in cusolve("solve A.npz --rhs ones --method cg --device cpu").stderr


def test_transposing_comes_before_the_rows_are_weighed():
    matrix = np.array([[1, 8, 0], [0, 2, 0], [64, 0, 3.0]])
    np.save("A.npy", matrix)
    assert details("A.npy --transpose")["asymmetry"] == pytest.approx(asymmetry_of(matrix.T))
    assert asymmetry_of(matrix.T) != pytest.approx(asymmetry_of(matrix))


def test_fill_gives_the_matrix_that_the_solvers_take(tmp_path):
    half = np.tril(HERMITIAN) + 1e-8j * np.eye(N)
    np.save("A.npy", half)
    sparse.save_npz("A.npz", sparse.csr_array(half))
    for arguments in ("A.npy --fill lower", "A.npz --fill lower"):
        assert (info_says_hermitian(arguments), cholesky_accepts(arguments)) == (True, True)
    saved(tmp_path, f"{BANNER}coordinate real skew-symmetric\n2 2 1\n2 1 3\n", "S.mtx")
    assert details("S.mtx --fill lower")["symmetry"] == "skew-symmetric"


def test_the_table_shows_the_asymmetry_and_a_wide_matrix_has_none():
    np.save("A.npy", nudged(BAND, 4e-10))
    assert "general, asymmetry 1.0e-10" in cusolve("info A.npy").stdout
    np.save("A.npy", BAND[:3])
    assert details("A.npy")["asymmetry"] is None


def test_a_mapped_matrix_is_measured_without_a_copy(monkeypatch):
    monkeypatch.setattr(sources, "_MAPPED_BYTES", 1)
    matrix = np.eye(3000)
    matrix[2999, 0] = 0.25
    np.save("A.npy", matrix)
    tracemalloc.start()
    found, (_, peak) = details("A.npy"), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found["asymmetry"] == 0.25
    assert peak < matrix.nbytes / 3
