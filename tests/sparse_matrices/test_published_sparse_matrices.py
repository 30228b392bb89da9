"""Matrices that other people published, and the figures that their manifest gives."""

import json

import numpy as np
import pytest
from dense.matrices import run, run_ok
from scipy import linalg, sparse
from sparse_matrices.models import backward_error, gaussian

import cusolve_cli
from cusolve_cli import FailedError


@pytest.fixture(scope="module")
def published(public_data):
    """Each sparse matrix by its file's name, with its entry in the manifest."""
    entries = json.loads((public_data / "real" / "manifest.json").read_text())["files"]
    loaded = [cusolve_cli.load(public_data / "real" / entry["name"], entry["variable"]) for entry in entries]
    return {entry["name"]: (a, entry) for a, entry in zip(loaded, entries, strict=True) if sparse.issparse(a)}


@pytest.mark.parametrize("method", ["auto", "lu", "cg", "refactor"])
def test_every_regular_square_matrix_solves(published, device, method):
    tried = 0
    for name, (a, entry) in published.items():
        kinds = set(entry["kind"])
        if kinds & {"rectangular", "singular"} or (method == "cg" and not kinds & {"spd", "hpd"}):
            continue
        if method == "refactor" and a.dtype.kind == "c":
            continue
        for seed in range(2):
            b = a @ gaussian(a.shape[0], seed=seed)
            x = run_ok("solve", a, b, method=method, device=device).arrays["X"]
            assert backward_error(a, b, x) <= 30, name
        tried += 1
    assert tried >= 8


def test_every_engine_solves_them_or_says_why_not(published, engine):
    for name, (a, entry) in published.items():
        if "rectangular" in entry["kind"]:
            continue
        b = a @ gaussian(a.shape[0])
        try:
            result = run("solve", a, b, engine=engine)
        except FailedError as error:
            assert "singular" in entry["kind"] and "singular" in str(error), name
            continue
        if "singular" in entry["kind"]:
            assert "singular" in result.report["error"], name
        elif result.report["status"] == "ok":
            assert backward_error(a, b, result.arrays["X"]) <= 30, name
        else:  # No order of this skew matrix has pivots within its blocks. Under auto, SuperLU takes over.
            assert name == "plskz362.mtx" and "SuperLU" in result.report["error"], (name, result.report)


@pytest.fixture(scope="module")
def spectra(published):
    """Each Hermitian matrix of middling order by its name, with its values by LAPACK."""
    return {
        name: (a, linalg.eigvalsh(a.toarray()))
        for name, (a, _) in published.items()
        if 100 < a.shape[0] == a.shape[1] < 1300 and abs(a - a.conj().T).max() == 0
    }


def test_every_engine_counts_and_finds_their_bands(spectra, engine):
    for name, (a, w) in spectra.items():
        clear = np.flatnonzero(np.diff(w) > 1e-6 * abs(w).max())
        first, last = clear[len(clear) // 2], clear[min(len(clear) // 2 + 10, len(clear) - 1)]
        band = w[first : first + 2].mean(), w[last : last + 2].mean()
        found = run_ok("eig", a, between=band, engine=engine).arrays["W"]
        np.testing.assert_allclose(
            found, w[first + 1 : last + 1], atol=1e-12 * abs(w).max(), rtol=0, err_msg=name
        )
    assert len(spectra) >= 6


@pytest.mark.parametrize("name", ["well1033.mtx", "illc1033.rra", "ash219.mtx", "Maragal_1.mat"])
def test_the_rectangular_ones_get_lapacks_answer(published, device, name):
    a, _ = published[name]
    b = gaussian(a.shape[0])
    expected = linalg.lstsq(a.toarray(), b, 1e-12)[0]
    x = run_ok("solve", a, b, device=device).arrays["X"]
    assert linalg.norm(x - expected) <= 1e-10 * linalg.norm(expected)


@pytest.mark.parametrize("name", ["LUNDA.mtx", "bcsstk01.rsa"])
@pytest.mark.parametrize("method", ["auto", "lanczos"])
def test_the_pairs_give_their_eigenvalues(published, name, method):
    a, entry = published[name]
    mass, expected = published[entry["partner"]["mass"]][0], entry["generalized_eigenvalues"]
    for selection, values in (
        ({"smallest": 5}, expected["smallest"]),
        ({"largest": 1}, [expected["largest"]]),
    ):
        w = run_ok("eig", a, mass=mass, method=method, device="cpu", **selection).arrays["W"]
        np.testing.assert_allclose(w, values, rtol=1e-9)


def test_the_largest_singular_values_are_those_of_the_manifest(published, device):
    for name, (a, entry) in published.items():
        if min(a.shape) > 400 and "largest_singular_values" in entry:
            values = run_ok("svd", a, largest=3, device=device).arrays["S"]
            np.testing.assert_allclose(values, entry["largest_singular_values"], rtol=1e-12, err_msg=name)
