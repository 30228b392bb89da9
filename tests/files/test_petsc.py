"""PETSc itself wrote the files in `petsc/`: a sparse matrix, a vector, a dense matrix and an index set."""

from pathlib import Path

import numpy as np
import pytest
from command_line import records_of
from matrix_files import COMPLEX, WIDE, assert_refused, assert_same, petsc_bytes, read, saved
from scipy import sparse

from cusolve_cli import files

SAMPLES = Path(__file__).parent / "petsc"


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize(("scalar", "matrix"), [("real", WIDE), ("complex", COMPLEX)])
def test_each_object_that_petsc_wrote_is_read(scalar, matrix, bits):
    path = SAMPLES / f"{scalar}{bits}.petsc"
    for name, expected in {"A": matrix, "b": matrix[:, 2], "A2": matrix, "is": [2, 0, 1]}.items():
        assert_same(read(path, name), expected)
    ours = petsc_bytes(sparse.csr_array(matrix), matrix[:, 2], matrix, index=f">i{bits // 8}")
    assert path.read_bytes().startswith(ours)


@pytest.mark.parametrize("line", ["A.petsc b.petsc", "both"])
def test_a_system_is_solved_from_two_files_or_from_one(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    a, b = sparse.csr_array([[2.0, 1], [1, 4]]), np.array([4.0, 9])
    for name, arrays in {"A.petsc": [a], "b.petsc": [b], "both": [a, b]}.items():
        saved(tmp_path, petsc_bytes(*arrays), name)
    assert records_of(f"solve {line} -o x.npy")[0]["warnings"] == []
    np.testing.assert_allclose(np.load("x.npy"), [1, 2])


def test_single_precision_looks_like_half_of_a_file_and_so_gets_a_warning(tmp_path):
    source = files.open_matrix(saved(tmp_path, petsc_bytes(WIDE.astype("f4"))))
    assert_same(source.read(), WIDE)
    assert "If PETSc wrote doubles, the file is cut short" in source.warnings[0]


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [(3, 2**30, "ends at byte"), (1, -2, "no matrix"), (4, 3, "rows hold 5"), (6, 3, "")],
)
def test_a_lying_number_is_refused(tmp_path, place, value, cause):
    words = np.frombuffer(petsc_bytes(sparse.csr_array(WIDE)), ">i4").copy()
    words[place] = value
    assert_refused(saved(tmp_path, words.tobytes()), cause)


def test_an_empty_matrix_cannot_claim_any_number_of_rows(tmp_path):
    assert_refused(saved(tmp_path, np.array([1211216, 2**62, 0, -1], ">i8").tobytes()), "no matrix")
