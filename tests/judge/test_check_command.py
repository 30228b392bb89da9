"""`cusolve check` on files: limits from printed digits, other programs' layouts, and its own results."""

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.linalg
from job_support import contents, cusolve, save, save_many


@pytest.fixture(autouse=True)
def a(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a = save("A.npy", shape=(20, 20))
    np.save("P.npy", a @ a.T)
    return a


@pytest.mark.parametrize(("format", "digits"), [("%.3e", 4), ("%.6g", 6), ("%.8f", 8), ("%.15g", 15)])
def test_text_is_held_to_its_printed_digits_and_no_further(a, format, digits):
    x = np.linalg.solve(a, np.ones(20))
    np.savetxt("x.txt", x, format)
    before, outcome = contents(), cusolve("check A.npy x.txt --rhs ones")
    details = outcome.record["details"]
    assert (outcome.code, details["printed_digits"], contents()) == (0, digits, before)
    assert min(digits - 2, 12) <= details["digits"] <= digits
    assert bool(outcome.record["warnings"]) == (digits < 6)
    x[3] += 10.0 ** (3 - digits)
    np.savetxt("x.txt", x, format)
    assert cusolve("check A.npy x.txt --rhs ones").code == 1


def test_short_numbers_are_taken_as_exact():
    np.save("D.npy", np.diag([1, 0.5001]))
    np.savetxt("x.txt", [1, 2], "%g")
    assert cusolve("check D.npy x.txt --rhs ones").code == 1


@pytest.mark.parametrize("format", ["%.18e", "%.9g"])
def test_single_precision_shows_through_text(a, format):
    np.savetxt("x.txt", scipy.linalg.solve(a.astype("f"), np.ones(20, "f")), format)
    record = cusolve("check A.npy x.txt --rhs ones").record
    assert record["status"] == "ok" and "single-precision values" in record["warnings"][0]
    assert cusolve("check A.npy x.txt --rhs ones --precision double").code == 1


def test_a_matrix_that_was_printed_short_is_named_as_the_cause(a):
    np.savetxt("A.csv", a, "%.5g", ",")
    np.save("x.npy", np.linalg.solve(a, np.ones(20)))
    assert "the 5 digits of their files" in cusolve("check A.csv x.npy --rhs ones").record["error"]


def test_a_workspace_in_octave_s_layout_passes(a):
    u, s, vh = np.linalg.svd(a)
    scipy.io.savemat("r.mat", {"A": a, "U": u, "S": np.diag(s), "V": vh.T})
    record = cusolve("check r.mat:A r.mat").record
    assert (record["status"], record["details"]["notes"]) == ("ok", ["Not judged: A."])


def test_a_folder_of_text_in_r_s_names_and_a_group_of_a_file_pass(a, tmp_path):
    (tmp_path / "r").mkdir()
    with h5py.File("r.h5", "w") as file:
        for name, array in zip(("values", "vectors"), np.linalg.eigh(a @ a.T), strict=True):
            np.savetxt(f"r/{name}.csv", array[..., ::-1], "%.7g", ",")
            file[f"k1/{name}"], file[f"k2/{name}"] = array, 1.01 * array
    assert [cusolve(f"check P.npy {result}").code for result in ("r", "r.h5:/k1", "r.h5:/k2")] == [0, 0, 1]


@pytest.mark.parametrize(
    ("making", "flags"),
    [
        ("svd A.npy --center --energy 0.8 --precision single --format csv", ""),
        ("eig A.npy --near 1+2j --count 3 --format mat", ""),
        ("eig A.npy --fill upper --type 3", "--mass P.npy"),
        ("factor A.npy --unit-diagonal assumed-u --format h5", ""),
        ("factor A.npy --method bidiagonal", ""),
        ("solve A.npy --adjoint --ridge 3", "--rhs ones"),
        ("solve A.npy --method triangular --fill lower", "--rhs ones"),
        ("eig A.npy --fill lower --between 5 7", ""),
        ("func pinv A.npy --rcond 0.3", ""),
    ],
)
def test_a_result_of_cusolve_says_what_problem_it_answers(making, flags):
    result = cusolve(f"{making} {flags}").record["output"]
    outcome = cusolve(f"check A.npy {result} {flags}")
    assert (outcome.code, outcome.record["warnings"]) == (0, []), outcome


def test_each_matrix_of_a_directory_is_paired_with_its_result():
    for name, matrix in save_many("runs", 3).items():
        np.save(f"runs/{name}.x.npy", np.linalg.solve(matrix, np.ones(6)) + (name == "m1"))
    outcome = cusolve("check runs {dir}/{stem}.x.npy --rhs ones")
    assert (outcome.code, [record["status"] for record in outcome.records]) == (1, ["ok", "inaccurate", "ok"])


def test_what_cannot_be_judged_exits_with_neither_0_nor_1():
    assert cusolve("eig A.npy --mass P.npy").code == 0
    np.save("S.npy", [np.diag([1, 1.0]), np.diag([1, 0.01])])
    assert cusolve("svd S.npy --energy 0.9").code == 0
    lines = "A.npy missing.npz", "A.npy A.eig", "A.npy P.npy", "S.npy S.svd"
    assert [cusolve(f"check {line}").code for line in lines] == [4, 2, 2, 4]


@pytest.mark.parametrize("output", ["bands.h5", "bands.h5:/first", "out", "out --format npz"])
def test_each_input_finds_its_own_among_many_results(a, output):
    with h5py.File("run.h5", "w") as file:
        for k in range(3):
            file[f"k{k}/H"], file[f"k{k}/S"] = a + a.T + k * np.eye(20), a @ a.T + np.eye(20)
    mass, result = "--mass {file}:{group}/S", output.split()[0]
    assert cusolve(f"eig run.h5:/k[01]/H {mass} -o {output}").code == 0
    records = cusolve(f"check run.h5:/k*/H {result} {mass}").records
    assert [record["status"] for record in records] == ["ok", "ok", "invalid"]
    assert "none of run.h5:k2/H" in records[2]["error"]


def test_a_directory_is_checked_against_the_results_that_it_gave():
    save_many("runs", 3)
    for flags, result in (("", "runs.svd"), ("-o all.h5", "all.h5")):
        assert cusolve(f"svd runs {flags}").code == 0
        assert [cusolve(f"check {inputs} {result}").code for inputs in ("runs", "runs/m1.npy")] == [0, 0]
