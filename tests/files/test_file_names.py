"""Names, and which files a scan of a folder takes."""

import gzip

import pytest
from matrix_files import WIDE, assert_refused, saved

from cusolve_cli import files


@pytest.mark.parametrize(
    ("name", "stem"),
    [
        ("runs/A.npy", "A"),
        ("A.MTX.GZ", "A"),
        ("step.0.5.h5", "step.0.5"),
        ("step.005", "step.005"),
        ("bcsstk01.rsa.xz", "bcsstk01"),
        ("A.csv.npy", "A.csv"),
    ],
)
def test_a_stem_lacks_one_compression_and_one_format_suffix(name, stem):
    assert files.stem_of(name) == stem


def test_a_colon_starts_a_dataset_unless_the_file_has_it_in_its_name(tmp_path):
    timed = saved(tmp_path, "1", "12:30.h5")
    assert files.split_spec(timed) == (str(timed), None)
    assert files.split_spec(f"{timed}:/a:b") == (str(timed), "/a:b")
    assert files.split_spec("runs/*.mat:Problem.A") == ("runs/*.mat", "Problem.A")
    assert files.split_spec("missing:file.npy") == ("missing:file.npy", None)


@pytest.mark.parametrize(
    ("name", "content", "taken"),
    [
        ("broken.NPY", "nonsense", True),
        ("A.txt", "x y\n1 2\n3 4\n", True),
        ("A.dat.gz", gzip.compress(b"1 2\n3 4\n"), True),
        ("A.0001", "%%MatrixMarket matrix array real general\n1 1\n1\n", True),
        ("notes.txt", "Run 5 failed.\nTry 6 next.\n", False),
        ("README", "The matrices of 2024.\n", False),
        ("script.rb", "puts 1\n", False),
        ("times.log", "1 2\n3 4\n", False),
        ("plot.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", False),
    ],
)
def test_a_scan_takes_matrices_and_passes_over_notes(tmp_path, name, content, taken):
    assert files.looks_like_matrix(saved(tmp_path, content, name)) == taken


def test_a_missing_file_a_folder_and_a_needless_dataset_each_get_their_cause(tmp_path):
    files.write_array(tmp_path / "A.npy", "npy", WIDE)
    assert_refused(tmp_path / "B.npy", "no such file")
    assert_refused(tmp_path, "it is a folder")
    assert_refused(f"{tmp_path}/A.npy:K", "no dataset 'K'")
