"""--read-as triplets and abaqus."""

import numpy as np
import pytest
from command_line import cusolve, records_of
from matrix_files import assert_same, dense

import cusolve_cli

K = np.array([[4.0, -1, 0], [-1, 5, 2], [0, 2, 6]])
TRIPLETS = "1 1 4\n1 2 -1\n2 1 -1\n2 2 5\n2 3 2\n3 2 2\n3 3 6\n"
ABAQUS = "7,1, 7,1, 4.0\n7,3, 7,1, -1.0\n7,3, 7,3, 5.0\n20,1, 7,3, 2.0\n20,1, 20,1, 6.0\n"


@pytest.fixture(autouse=True)
def matrices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "triplets.dat").write_text(TRIPLETS)
    (tmp_path / "abaqus.dat").write_text(ABAQUS)
    np.savetxt("b.csv", K @ np.eye(3), delimiter=",")


@pytest.mark.parametrize("form", ["triplets", "abaqus"])
def test_every_command_takes_read_as(form):
    given = f"{form}.dat --read-as {form}"
    assert_same(dense(cusolve_cli.load(f"{form}.dat", read_as=form)), K)
    (record,) = records_of(f"info {given}")
    assert (record["details"]["format"], record["details"]["symmetry"]) == (form, "symmetric")
    assert cusolve(f"convert {given} K.npy").exit_code == 0
    assert_same(np.load("K.npy"), K)
    records_of(f"eig {given} --mass {form}.dat --values-only -o W.npy")
    np.testing.assert_allclose(np.load("W.npy"), 1)
    records_of(f"solve {given} --rhs b.csv -o X.npy")
    np.testing.assert_allclose(np.load("X.npy"), np.eye(3), atol=1e-14)


def test_a_result_resumes_only_under_the_same_read_as():
    flags = ["", "--read-as triplets", "--read-as triplets", "", ""]
    resumed = [records_of(f"svd triplets.dat --resume {flag}")[0].get("resumed", False) for flag in flags]
    assert resumed == [False, False, True, False, True]


def test_saved_factors_find_their_matrix_again():
    records_of("factor abaqus.dat --read-as abaqus")
    (record,) = records_of("solve abaqus.factor --rhs b.csv -o X.npy")
    assert record["warnings"] == []
    np.testing.assert_allclose(np.load("X.npy"), np.eye(3), atol=1e-14)


@pytest.mark.parametrize(
    ("flags", "kept"), [("--fill lower", np.tril), ("--fill lower --transpose", np.triu)]
)
def test_convert_and_load_mirror_a_triangle(flags, kept):
    np.save("half.npy", kept(K))
    assert cusolve(f"convert half.npy whole.npy {flags}").exit_code == 0
    assert_same(np.load("whole.npy"), K)
    assert_same(cusolve_cli.load("half.npy", fill="lower", transpose="transpose" in flags), K)
