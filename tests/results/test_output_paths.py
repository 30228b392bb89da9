import io
import json
import os
from pathlib import Path

import command_line
import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from job_support import assert_is_svd, cusolve, names_in, save

SVD_FILES = ["S.npy", "U.npy", "Vh.npy", "report.json"]


def read_container(path):
    if path.endswith(".h5"):
        with h5py.File(path) as file:
            return {name: file[name][()] for name in ("U", "S", "Vh")}
    return scipy.io.loadmat(path, squeeze_me=True) if path.endswith(".mat") else dict(np.load(path))


@pytest.mark.parametrize(
    ("flags", "path"), [("", "A.svd"), ("-o out", "out/A.svd"), ("-o a/b/", "a/b/A.svd")]
)
def test_a_result_is_a_folder_named_for_its_input(flags, path, device):
    a = save("data/A.npy")
    record = cusolve(f"svd data/A.npy {flags} --device {device}").record
    assert record["output"] == path
    assert names_in(path) == SVD_FILES
    assert_is_svd(path, a)
    report = json.loads(Path(path, "report.json").read_text())
    assert report.pop("saved")["format_version"] == 1
    assert report == record
    assert record["seconds"]["total"] >= record["seconds"]["write"] > 0


@pytest.mark.parametrize("output", ["new.dat/", "there.dat", "run.2"])
def test_a_folder_may_have_a_suffix(output):
    a = save("A.npy")
    os.mkdir("there.dat")
    assert cusolve(f"svd A.npy -o {output}").code == 0
    assert_is_svd(Path(output, "A.svd"), a)


@pytest.mark.parametrize("format", ["h5", "npz", "mat"])
@pytest.mark.parametrize(("flags", "path"), [("-o out --format {}", "out/A.svd.{}"), ("-o r.{}", "r.{}")])
def test_a_container_holds_the_arrays(flags, path, format, device):
    a = save("A.npy")
    flags, path = flags.format(format), path.format(format)
    assert cusolve(f"svd A.npy {flags} --device {device}").record["output"] == path
    arrays = read_container(path)
    np.testing.assert_allclose((arrays["U"] * arrays["S"]) @ arrays["Vh"], a, atol=1e-12)


@pytest.mark.parametrize(("format", "read"), [("mtx", scipy.io.mmread), ("csv", np.loadtxt)])
def test_a_folder_takes_text_formats(format, read):
    a = save("A.npy")
    assert cusolve(f"svd A.npy --format {format}").code == 0
    assert names_in("A.svd") == [name.replace("npy", format) for name in SVD_FILES]
    np.testing.assert_allclose(np.ravel(read(f"A.svd/S.{format}")), np.linalg.svd(a)[1])


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("x.npy", np.load),
        ("x.mtx", scipy.io.mmread),
        ("x.CSV", np.loadtxt),
        ("x.txt", np.loadtxt),
        ("x.tsv", np.loadtxt),
    ],
)
def test_one_array_goes_to_one_file(name, read):
    a, b = save("A.npy"), save("b.npy", shape=(5,))
    assert cusolve(f"solve A.npy b.npy -o {name}").code == 0
    np.testing.assert_allclose(np.ravel(read(name)), np.linalg.solve(a, b))
    assert names_in() == ["A.npy", "b.npy", name]


def test_standard_output_gets_the_array_and_nothing_else():
    a = save("A.npy")
    outcome = cusolve("svd A.npy --values-only -o -")
    np.testing.assert_allclose(np.loadtxt(io.StringIO(outcome.stdout)), np.linalg.svd(a)[1], rtol=1e-14)
    assert "A.npy" in outcome.stderr
    assert names_in() == ["A.npy"]


@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("tsv", "\t"), ("txt", " ")])
def test_only_picks_one_array_for_a_table_with_the_delimiter_of_its_name(suffix, delimiter):
    a = save("A.npy")
    assert cusolve(f"svd A.npy --only U -o u.{suffix}").code == 0
    u = np.loadtxt(f"u.{suffix}", delimiter=delimiter)
    np.testing.assert_allclose(abs(u), abs(np.linalg.svd(a)[0]), atol=1e-12)


def test_a_result_of_some_arrays_is_not_taken_for_a_whole_one():
    save("A.npy")
    assert cusolve("factor A.npy --only L,U").code == 0
    assert names_in("A.factor") == ["L.npy", "U.npy", "report.json"]
    assert "saved with --only" in cusolve("solve A.factor --rhs ones").record["error"]
    assert cusolve("factor A.npy --only U,L --resume").record["resumed"]
    assert "resumed" not in cusolve("factor A.npy --resume").record


def test_only_names_an_array_that_the_chosen_method_lacks():
    save("A.npy")
    record = cusolve("factor A.npy --only Q").record
    assert (record["status"], "lu gives L, U, perm" in record["error"]) == ("unavailable", True)
    assert names_in() == ["A.npy"]


def test_no_write_checks_and_saves_nothing():
    save("runs/A.npy")
    record = cusolve("svd runs --no-write").record
    assert (record["status"], record["output"], record["checks"][0]["passed"]) == ("ok", None, True)
    assert names_in() == ["runs"]


def test_one_array_is_piped_as_npy():
    stack = save("A.npy", shape=(2, 5, 5))
    printed = command_line.cusolve("svd A.npy --only S -o - --format npy").stdout_bytes
    np.testing.assert_allclose(np.load(io.BytesIO(printed)), np.linalg.svd(stack)[1])


def test_standard_input_gives_a_result_called_stdin():
    assert cusolve("svd -", stdin="3 0\n0 4\n").record["output"] == "stdin.svd"
    assert np.load("stdin.svd/S.npy").tolist() == [4, 3]


def test_a_sparse_factor_stays_sparse():
    a = scipy.sparse.diags_array([1.0, 4.0, 2.0], offsets=[-1, 0, 1], shape=(30, 30))
    scipy.io.mmwrite("A.mtx", a)
    assert cusolve("factor A.mtx --method lu").code == 0
    lower, upper = (scipy.sparse.load_npz(f"A.factor/{name}.npz") for name in "LU")
    rows, columns = np.load("A.factor/perm.npy"), np.load("A.factor/col_perm.npy")
    np.testing.assert_allclose((lower @ upper).toarray(), a.toarray()[rows][:, columns], atol=1e-14)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("svd broken.npy -o s.npy", "--values-only"),
        ("svd broken.npy -o -", "several"),
        ("svd broken.npy --scores -o s.csv", "several"),
        ("factor broken.npy -o L.mtx", "cholesky"),
        ("solve broken.npy --rhs ones -o x.dat", "x.dat/ for a folder"),
        ("solve broken.npy --rhs ones -o x.mtx.gz", "written as .gz"),
        ("svd . -o report.json", "written as .json"),
        ("svd . --scheduler=", "--scheduler is empty"),
        ("svd broken.npy -o r.h5 --format npz", "--format"),
        ("svd broken.npy --values-only -o - --format h5", "--format"),
        ("svd broken.npy --values-only -o s.npy --resume", "report"),
        ("svd . -o r.npz", "many inputs"),
        ("svd broken.npy -o r.h5:/", "names no group"),
        ("svd broken.npy -o r.h5:/a/../b", "names no group"),
        ("svd broken.npy --only U,X", "can have: S, U, Vh"),
        ("svd broken.npy --values-only --only U", "only without --values-only"),
        ("svd broken.npy --values-only --only W", "can have: S."),
        ("svd broken.npy --only U,S -o u.csv", "several"),
        ("svd broken.npy --no-write -o out", "excludes -o"),
        ("svd broken.npy --no-write --resume", "excludes --resume"),
        ("svd broken.npy --values-only -o - --table -", "share standard output"),
        ("svd broken.npy --table t.csv --report t.csv", "its own file"),
        ("svd broken.npy --table t.xlsx", "ends in .csv"),
        ("svd broken.npy --shape 2x2", "needs --read-as raw"),
        ("svd broken.npy --read-as raw", "needs --shape"),
        ("svd broken.npy --read-as raw --shape 2x0", "as 50x40"),
        ("svd broken.npy --read-as raw --shape 2x2 --dtype O", "NumPy's name"),
        ("svd broken.npy --read-as raw --shape 2x2 --offset -1", "0 or more"),
        ("svd . --values-only -o -", "many inputs"),
        ("svd broken.npy -r", "directory"),
        ("svd . --shard 2/2", "count from 0"),
        ("svd . --jobs 2 --device gpu:0,gpu:1", "one of them"),
        ("svd . --device gpu:0,cpu", "names GPUs"),
        ("svd broken.npy --device gpu:0,gpu:1", "one GPU"),
        ("solve . --rhs ones --method refactor --jobs 2 --device auto", "in order"),
        ("solve . --rhs b_{match}.npy", "--pattern"),
        ("solve - -", "only once"),
    ],
)
def test_a_conflict_is_a_usage_error_before_anything_is_read(line, words):
    Path("broken.npy").write_text("no matrix")
    outcome = cusolve(line)
    assert outcome.code == 2
    assert words in " ".join(outcome.stderr.split())
    assert names_in() == ["broken.npy"]


@pytest.mark.parametrize("output", ["file/out", "file", "file/r.h5", "/proc/no-such-folder/out", "x" * 300])
def test_a_bad_output_path_fails_before_the_work(output):
    save("A.npy")
    Path("file").write_text("mine")
    record = cusolve(f"svd A.npy -o {output}").record
    assert (record["status"], record["routines"], record["output"]) == ("unavailable", [], None)
    assert "Cannot write" in record["error"]
    assert Path("file").read_text() == "mine"


def test_a_name_that_is_too_long_for_its_ending_fails_before_the_work():
    name = "x" * 251 + ".npy"
    save(name)
    record = cusolve(f"factor {name}").record
    assert (record["status"], record["routines"]) == ("unavailable", [])


def test_a_stack_is_refused_a_flat_format_before_the_work():
    stack = save("A.npy", shape=(3, 4, 4))
    record = cusolve("svd A.npy --format csv").record
    assert (record["status"], record["routines"]) == ("unavailable", [])
    assert cusolve("svd A.npy --values-only -o s.csv").code == 0
    np.testing.assert_allclose(np.loadtxt("s.csv", delimiter=","), np.linalg.svd(stack)[1])


@pytest.mark.parametrize("line", ["svd A.npy --dry-run", "svd . --dry-run", "factor A.npy --method cholesky"])
def test_a_run_with_no_result_makes_no_folder(line):
    np.save("A.npy", -np.eye(3))
    outcome = cusolve(f"{line} -o deep/out")
    assert outcome.code == (0 if "dry" in line else 3)
    assert names_in() == ["A.npy"]


def test_results_get_the_usual_permissions():
    save("A.npy")
    earlier = os.umask(0o022)
    try:
        cusolve("svd A.npy")
        cusolve("svd A.npy -o r.h5")
    finally:
        os.umask(earlier)
    modes = [os.stat(path).st_mode & 0o777 for path in ("A.svd", "A.svd/U.npy", "r.h5")]
    assert modes == [0o755, 0o644, 0o644]
