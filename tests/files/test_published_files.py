"""Files that other people wrote, against the figures in their manifests."""

import json
import re

import numpy as np
import pytest
from matrix_files import dense
from scipy import sparse

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files import looks_like_matrix, open_matrix

# What each refusal must say, for the cause that the manifest gives in its own words.
CAUSES = {
    "zero_based.mtx": "line 3: the row index is 0, but Matrix Market indices start at 1",
    "too_few_entries.mtx": "6 entries are declared, and 4 were found",
    "integer_header_decimals.mtx": "line 3: '1.5' is not an integer",
    "real_header_complex_values.mtx": "line 3: .* has 4 fields, where real entries have 3",
    "decimal_comma.mtx": "line 3: '1,5' is not a number. It has a decimal comma",
    "array_one_row_per_line.mtx": "line 3: .* one value per line, column by column",
    "pickled_sparse.npy": "pickled object array.*scipy.sparse.save_npz",
    "lfs_pointer.npy": "Git LFS pointer",
    "zstd_filter.h5": r"filter 32015 \(zstd\).*hdf5plugin",
}


def manifest(folder):
    listed = json.loads((folder / "manifest.json").read_text())
    return next(entries for entries in listed.values() if isinstance(entries, list))


def number(value):
    return complex(*value) if isinstance(value, list) else value


def test_every_form_gives_the_outcome_in_its_manifest(public_data):
    forms = manifest(public_data / "forms")
    assert len(forms) >= 26
    for form in forms:
        path = public_data / "forms" / form["file"]
        expected = form.get("matrix") or form.get("matrix_with_hdf5plugin")
        try:
            source = open_matrix(path)
            matrix = source.read()
        except InvalidInputError as error:
            assert "refuse" in form or form["also_acceptable"].startswith("refuse"), error
            assert re.search(f"{form['file']}.*{CAUSES[form['file']]}", str(error))
            continue
        assert dense(matrix).tolist() == [[number(value) for value in row] for row in expected], form["file"]
        assert source.header.dataset == form.get("dataset")


def test_every_published_matrix_has_the_figures_in_its_manifest(public_data):
    entries = manifest(public_data / "real")
    assert len(entries) >= 39
    for entry in entries:
        name = entry["name"]
        source = open_matrix(public_data / "real" / name, entry["variable"])
        values = source.read()
        assert (list(source.header.shape), source.header.dtype) == (entry["shape"], values.dtype), name
        declared = None if entry["symmetry"] in ("general", "not declared") else entry["symmetry"]
        assert source.header.symmetry == declared, name
        assert source.warnings == [], name
        matrix = sparse.coo_array(values)
        weighted = (matrix.row + 1.0) * (matrix.col + 1.0) ** 2 * matrix.data
        assert np.count_nonzero(matrix.data) == entry["nnz"], name
        assert np.linalg.norm(matrix.data) == pytest.approx(entry["frobenius_norm"], rel=1e-13), name
        for terms, figure in ((matrix.data, "entries_sum"), (weighted, "position_weighted_sum")):
            assert abs(terms.sum() - number(entry[figure])) <= 1e-13 * np.abs(terms).sum(), name
        assert looks_like_matrix(public_data / "real" / name)


def test_a_harwell_boeing_file_gives_its_right_hand_side(public_data):
    source = open_matrix(public_data / "real" / "illc1033.rra")
    b = source.right_hand_side().read()
    x = np.linalg.lstsq(source.read().toarray(), b)[0]
    assert b.shape == (1033, 1)
    assert np.linalg.norm(b) == pytest.approx(6597.792154296953, rel=1e-14)
    assert np.linalg.norm(x) == pytest.approx(10302.315199246597, rel=1e-9)


@pytest.mark.parametrize(
    ("name", "b_shape"), [("Maragal_1", (32, 1)), ("shaw_100", (100, 1)), ("bcsstm01", None)]
)
def test_a_suitesparse_problem_needs_no_name(public_data, name, b_shape):
    source = open_matrix(public_data / "real" / f"{name}.mat")
    partner = source.right_hand_side()
    assert source.header.dataset == "Problem.A"
    assert (partner and partner.read().shape) == b_shape
