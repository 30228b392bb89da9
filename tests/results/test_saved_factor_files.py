import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from job_support import cusolve, save

from cusolve_cli.commands import COMMANDS
from cusolve_cli.results.factors import open_factors
from cusolve_cli.results.fingerprints import WHOLE_FILE_BYTES, Fingerprinter

FORMAT_1 = Path(__file__).parent / "format_1"
FORMATS = ["npy", "mtx", "csv", "h5", "npz", "mat"]


def opened(path):
    return open_factors(path, None, COMMANDS["solve"])


def factor(line):
    outcome = cusolve(f"factor {line}")
    assert outcome.code == 0, outcome
    return outcome.record["output"]


def solution(line):
    outcome = cusolve(f"solve {line} -o x.npy")
    assert outcome.code == 0, outcome
    return np.load("x.npy"), outcome.record["warnings"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", ["float64", "float32", "complex64"])
def test_every_format_gives_back_the_arrays_as_they_were_written(format, dtype):
    np.save("A.npy", (save("A.npy") * (1 + 2j if "complex" in dtype else 1)).astype(dtype))
    expected = factor("A.npy --method lu -o plain")
    factors = opened(factor(f"A.npy --method lu --format {format}"))
    assert (factors.method, factors.shape, sorted(factors.arrays)) == ("lu", (5, 5), ["L", "U", "perm"])
    for name, source in factors.arrays.items():
        np.testing.assert_array_equal(source.read(), np.load(f"{expected}/{name}.npy"), strict=True)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("sparse", [False, True])
def test_solve_takes_factors_in_every_format(format, sparse):
    a, b = save("A.npy"), save("b.npy", seed=1, shape=(5,))
    scipy.io.mmwrite("A.mtx", scipy.sparse.coo_array(a) if sparse else a)
    x, warnings = solution(f"{factor(f'A.mtx --method lu --format {format}')} b.npy")
    np.testing.assert_allclose(x, np.linalg.solve(a, b))
    assert warnings == []


@pytest.mark.parametrize("fate", ["deleted", "changed", "changed with its time kept"])
def test_a_matrix_that_is_gone_or_changed_is_not_used(fate):
    a = save("A.npy")
    factor("A.npy")
    before = os.stat("A.npy")
    os.remove("A.npy")
    if fate != "deleted":
        save("A.npy", seed=1)
    if "kept" in fate:
        os.utime("A.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    x, warnings = solution("A.factor/ --rhs ones")
    np.testing.assert_allclose(a @ x, np.ones(5))
    assert len(warnings) == 1


def test_the_matrix_is_found_after_either_has_moved():
    a = save("project/A.npy")
    factor("project/A.npy -o project/out")
    shutil.copytree("project/out/A.factor", "far/away/A.factor")
    np.testing.assert_array_equal(opened("far/away/A.factor").original.read(), a)
    os.rename("project", "renamed")
    np.testing.assert_array_equal(opened("renamed/out/A.factor").original.read(), a)


def test_a_large_file_shows_a_change_between_the_samples():
    Path("large").write_bytes(bytes(WHOLE_FILE_BYTES + 1))
    os.utime("large", (1, 1))
    before = Fingerprinter().digest("large")
    assert Fingerprinter().digest("large") == before
    with open("large", "r+b") as file:
        file.seek(100_000)
        file.write(b"\1")
    assert Fingerprinter().digest("large") != before


def test_a_glob_gives_solve_many_saved_factors():
    matrices = {name: save(f"in/{name}.npy", seed) for seed, name in enumerate("ab")}
    cusolve("factor in -o out")
    assert cusolve("solve out/*.factor --rhs ones -o x").code == 0
    for name, a in matrices.items():
        np.testing.assert_allclose(a @ np.load(f"x/{name}.factor.solve/X.npy"), np.ones(5))


def test_an_incomplete_result_is_refused():
    save("A.npy")
    factor("A.npy --method lu")
    os.remove("A.factor/U.npy")
    record = cusolve("solve A.factor --rhs ones").record
    assert record["status"] == "invalid"
    assert "U.npy is missing" in record["error"]


@pytest.mark.parametrize(
    ("made", "line", "example"),
    [
        ("svd A.npy", "solve A.svd --rhs ones", "A.svd/U.npy"),
        ("svd A.npy -o r.h5", "solve r.h5 --rhs ones", "r.h5:U"),
        ("svd A.npy --values-only -o r.h5", "solve r.h5 --rhs ones", "holds no matrix"),
        ("factor A.npy --method qr", "svd A.factor", "A.factor/Q.npy"),
    ],
)
def test_a_result_of_the_wrong_kind_is_refused_with_a_way_forward(made, line, example):
    save("A.npy")
    cusolve(made)
    record = cusolve(line).record
    assert record["status"] == "invalid"
    assert example in record["error"]


def test_a_named_array_of_saved_factors_is_a_plain_matrix():
    save("A.npy")
    factor("A.npy --method lu -o f.npz")
    x, _ = solution("f.npz:U --rhs ones")
    np.testing.assert_allclose(np.load("f.npz")["U"] @ x, np.ones(5))


def test_a_lone_cholesky_factor_is_a_plain_matrix_and_factor_says_so():
    np.save("A.npy", [[4.0, 2.0], [2.0, 5.0]])
    record = cusolve("factor A.npy --method cholesky -o L.npy").record
    assert "plain triangular matrix" in record["details"]["notes"][-1]
    np.testing.assert_allclose(solution("L.npy --rhs ones")[0], [0.5, 0.25])


@pytest.mark.parametrize("name", ["A.factor", "A.factor.h5", "A.factor.npz", "A.factor.mat"])
@pytest.mark.parametrize("with_matrix", [True, False])
def test_results_of_format_1_open_in_every_release(name, with_matrix):
    """Never write these files again: they stand for the results that users have kept."""
    shutil.copytree(FORMAT_1, "kept")
    a = np.load("kept/A.npy")
    if not with_matrix:
        os.remove("kept/A.npy")
    x, warnings = solution(f"kept/{name} --rhs ones")
    np.testing.assert_allclose(x, np.linalg.solve(a, np.ones(3)))
    assert bool(warnings) != with_matrix
