"""`cusolve info` and `cusolve convert`."""

import gzip
import itertools
import os
import subprocess
import sys
import threading

import h5py
import numpy as np
import pytest
import scipy.io
from command_line import PROGRAM, cusolve, environment, records_of
from matrix_files import FORMATS, WIDE, assert_same, read, saved
from scipy import sparse

from cusolve_cli import sources
from cusolve_cli.files import open_matrix

GAUSSIAN = np.random.default_rng(0).standard_normal((600, 600))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("A.npy", WIDE)


def test_info_gives_the_shape_dtype_density_and_norm():
    (record,) = records_of("info A.npy")
    assert record["input"] == {
        "path": "A.npy",
        "dataset": None,
        "shape": [2, 3],
        "dtype": "float64",
        "storage": "dense",
    }
    assert record["details"]["density"] == 4 / 6
    assert record["details"]["norm"] == pytest.approx(np.linalg.norm(WIDE), rel=1e-15)
    assert "66.7%, 4 nonzeros" in cusolve("info A.npy").stdout
    assert records_of("info A.npy --transpose")[0]["input"]["shape"] == [3, 2]


@pytest.mark.parametrize(
    ("matrix", "symmetry", "triangular"),
    [
        (GAUSSIAN, "general", None),
        (1e200 * (GAUSSIAN + GAUSSIAN.T), "symmetric", None),
        (GAUSSIAN + GAUSSIAN.T + 1e-15 * GAUSSIAN, "symmetric", None),
        (GAUSSIAN + GAUSSIAN.T + 1e-9 * np.eye(600, k=599), "general", None),
        (GAUSSIAN - GAUSSIAN.T, "skew-symmetric", None),
        (1j * (GAUSSIAN - GAUSSIAN.T), "hermitian", None),
        (1j * np.eye(600), "symmetric", "diagonal"),
        (np.tril(GAUSSIAN), "general", "lower"),
        (np.eye(600, k=1), "general", "upper"),
    ],
)
def test_info_measures_symmetry_and_norm_dense_or_sparse(matrix, symmetry, triangular):
    np.save("B.npy", matrix)
    sparse.save_npz("B.npz", sparse.csr_array(matrix), compressed=False)
    scale = np.abs(matrix).max()
    for record in records_of("info B.npy B.npz"):
        details = record["details"]
        assert (details["symmetry"], details["triangular"]) == (symmetry, triangular)
        assert details["norm"] == pytest.approx(scale * np.linalg.norm(matrix / scale), rel=1e-13)


def test_info_lists_each_array_of_a_container_and_counts_what_is_not_finite():
    np.savez("run.npz", stack=np.ones((5, 2, 2)), holes=[np.nan, 3, np.inf, 4], none=np.empty((0, 3)))
    found = {record["input"]["dataset"]: record["details"] for record in records_of("info run.npz")}
    assert {name: (d["norm"], d["not_finite"]) for name, d in found.items()} == {
        "stack": (20**0.5, 0),
        "holes": (5, 2),
        "none": (0, 0),
    }


def test_info_on_a_directory_goes_on_past_a_bad_file(tmp_path):
    saved(tmp_path, "1,2\n3,\n", "0.csv")
    bad, good = records_of("info .", code=4)
    assert (bad["status"], good["status"]) == ("invalid", "ok")
    assert "line 2: column 2 is empty" in bad["error"]


def test_info_on_a_result_lists_its_arrays():
    assert cusolve("svd A.npy --device cpu").exit_code == 0
    shapes = [record["input"]["shape"] for record in records_of("info A.npy A.svd")]
    assert shapes == [[2, 3], [2], [2, 2], [2, 3]]


def test_names_reach_the_terminal_as_text():
    with h5py.File("[red]odd.h5", "w") as file:
        file["\x1b[2J[bold]A"], file["B"] = WIDE, WIDE
    for line in ("info '[red]odd.h5'", "convert '[red]odd.h5' B.npy"):
        output = cusolve(line).output
        assert "\x1b" not in output
        assert "[red]odd.h5" in output
        assert r"\x1b[2J[bold]A" in output


def test_a_chain_through_every_format_loses_no_digit():
    matrix = (GAUSSIAN[:4, :5] + 1j * GAUSSIAN[4:8, :5]) * np.logspace(-300, 300, 5)
    np.save("0.npy", matrix)
    names = ["0.npy", *(f"1.{format}" for format in FORMATS), "2.mtx.gz", "3.csv.xz", "4.h5.bz2", "5.npy"]
    for before, after in itertools.pairwise(names):
        assert cusolve(f"convert {before} {after}").exit_code == 0
    assert np.load("5.npy").tolist() == matrix.tolist()
    assert scipy.io.mmread("2.mtx.gz").tolist() == matrix.tolist()


@pytest.mark.parametrize("format", FORMATS)
def test_a_sparse_matrix_becomes_dense_only_in_a_dense_format(format):
    scipy.io.mmwrite("S.mtx", sparse.coo_array(WIDE))
    storage = "dense" if format in ("npy", "csv") else "sparse"
    assert cusolve(f"convert S.mtx T.{format} --transpose").stderr == f"Wrote T.{format}: 3 x 2, {storage}.\n"
    assert_same(read(f"T.{format}"), WIDE.T)
    assert open_matrix(f"T.{format}").header.sparse == (storage == "sparse")


def test_the_transpose_of_one_column_of_text_is_a_row():
    assert cusolve("convert - - --transpose", input="1.5\n2\n3\n").stdout == "1.5 2.0 3.0\n"


@pytest.mark.parametrize("format", FORMATS)
def test_a_large_raw_input_is_mapped_and_converts_the_same(monkeypatch, format):
    monkeypatch.setattr(sources, "_MAPPED_BYTES", 1)
    assert cusolve(f"convert A.npy T.{format} --transpose").exit_code == 0
    assert_same(read(f"T.{format}"), WIDE.T)


def test_the_output_can_name_its_array():
    cusolve("convert A.npy model.mat:K")
    assert_same(scipy.io.loadmat("model.mat")["K"], WIDE)
    assert cusolve("convert A.npy B.npy:K").exit_code == 2


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_passes_through_a_pipe_even_compressed(format):
    piped = cusolve(f"convert A.npy - --format {format}").stdout_bytes
    for content in (piped, gzip.compress(piped)):
        assert cusolve("convert - -", input=content).stdout == "1.5 0.0 -2.0\n0.0 3.0 4.25\n"


def test_a_named_pipe_is_read_once_and_can_be_read_again():
    os.mkfifo("pipe")

    def feed():
        with open("pipe", "w") as pipe:
            pipe.write("%%MatrixMarket matrix array real general\n1 2\n3\n4\n")

    writer = threading.Thread(target=feed)
    writer.start()
    assert_same(read("pipe"), [[3, 4]])
    writer.join()


@pytest.mark.parametrize("link", [os.symlink, os.link, None])
def test_the_input_is_never_replaced_even_by_force_through_a_link(link):
    if link:
        link("A.npy", "B.npy")
    result = cusolve(f"convert A.npy {'B.npy' if link else './A.npy'} --transpose --force")
    assert (result.exit_code, "is the input" in result.stderr) == (2, True)
    assert_same(np.load("A.npy"), WIDE)


def test_info_gives_a_record_when_it_finds_nothing():
    (record,) = records_of("info no*", 4)
    assert (record["status"], record["input"]["path"]) == ("invalid", "no*")


def test_an_existing_file_needs_force_and_survives_a_failure(tmp_path):
    earlier = saved(tmp_path, "precious", "B.csv")
    np.save("stack.npy", np.ones((2, 2, 2)))
    assert "--force" in cusolve("convert A.npy B.csv").stderr
    assert "holds one matrix" in cusolve("convert stack.npy B.csv --force").stderr
    assert earlier.read_text() == "precious"
    assert sorted(os.listdir()) == ["A.npy", "B.csv", "stack.npy"]
    assert cusolve("convert A.npy B.csv --force").exit_code == 0
    assert earlier.read_text() == "1.5,0.0,-2.0\n0.0,3.0,4.25\n"


@pytest.mark.parametrize(
    ("output", "code", "cause"),
    [
        ("nowhere/B.npy", 5, "its folder does not exist"),
        ("B.h5:runs/.", 2, "dots alone"),
        ("B.npz:runs//K", 2, "empty name"),
        ("B.xlsx", 2, "says no format"),
        ("B.npy --format h5", 2, "says npy"),
    ],
)
def test_a_bad_output_fails_before_the_input_is_opened(output, code, cause):
    result = cusolve(f"convert missing.npy {output}")
    assert (result.exit_code, cause in result.stderr) == (code, True)


def test_a_closed_pipe_ends_quietly():
    np.save("B.npy", GAUSSIAN)
    command = [*PROGRAM, "convert", "B.npy", "-"]
    with subprocess.Popen(
        command, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        child.stdout.close()
        assert child.stderr.read() == b""


def test_npy_and_text_load_no_library_but_numpy():
    code = (
        "import sys; from cusolve_cli import files; assert 'numpy' not in sys.modules;"
        "files.write_array('B.npy', 'npy', files.open_matrix('A.npy').read());"
        "files.write_array('B.csv', 'csv', files.open_matrix('B.npy').read()); files.open_matrix('B.csv');"
        "print(sorted({'scipy', 'h5py', 'charset_normalizer'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True) == "[]\n"


def test_an_error_calls_standard_input_by_that_name():
    with open(os.devnull) as nothing:
        child = subprocess.run([*PROGRAM, "info", "-"], env=environment(), stdin=nothing, capture_output=True)
    assert b"standard input: it is empty" in child.stderr
