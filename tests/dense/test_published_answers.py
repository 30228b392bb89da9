"""Problems with published answers: NIST's regressions, STCollection, SuiteSparse and a SLEPc pencil."""

import json

import numpy as np
import pytest
from dense.matrices import run_ok

import cusolve_cli


def problem(public_data, name):
    expected = json.loads((public_data / "real" / "published" / f"{name}_expected.json").read_text())
    paths = {
        role: public_data / "real" / path for role, path in expected["files"].items() if role != "original"
    }
    return expected, {role: cusolve_cli.load(path) for role, path in paths.items()}


@pytest.mark.parametrize("name", ["Longley", "Filip", "Wampler1", "Wampler4"])
def test_nist_regressions_come_within_a_digit_of_householder_qr(public_data, device, name):
    expected, arrays = problem(public_data, name)
    result = run_ok("solve", arrays["A"], arrays["b"], device=device)
    errors = np.abs(result.arrays["X"] / np.array(expected["x"], float) - 1)
    assert errors.max() <= 10 ** (1 - expected["check"]["correct_digits"]["householder_qr"])
    assert result.report["warnings"] == []


@pytest.mark.parametrize("name", ["T_bcsstkm02_1", "T_494_bus", "Julien_30", "T_W21_g_1e-14", "1138_bus_svd"])
def test_spectra_match_to_1e_13_of_the_norm(public_data, device, name):
    expected, arrays = problem(public_data, name)
    command, array = ("svd", "S") if "singular_values" in expected else ("eig", "W")
    values = np.sort(np.array(expected.get("singular_values") or expected["eigenvalues_ascending"], float))
    found = np.sort(run_ok(command, arrays["A"], device=device).arrays[array])
    assert np.abs(found - values).max() <= 1e-13 * np.abs(values).max()


@pytest.mark.parametrize("name", ["T_bcsstkm02_1", "T_494_bus", "Julien_30", "T_W21_g_1e-14"])
def test_divide_and_conquer_matches_stcollection(public_data, device, name):
    expected, arrays = problem(public_data, name)
    values = np.array(expected["eigenvalues_ascending"], float)
    if device == "cpu" and len(values) > 500:
        pytest.skip("the NumPy twins are too slow for it")
    result = run_ok("eig", arrays["A"], method="two-stage", check="full", device=device)
    assert np.abs(result.arrays["W"] - values).max() <= 1e-14 * np.abs(values).max()
    assert max(check["value"] for check in result.report["checks"]) <= 1e-14


def test_the_bfw62_pencil_matches_to_the_digits_printed(public_data, device):
    expected, arrays = problem(public_data, "bfw62")
    values = np.sort_complex([complex(*parts) for parts in expected["largest_magnitude_eigenvalues"]])
    found = run_ok("eig", arrays["A"], mass=arrays["B"], largest=4, device=device).arrays["W"]
    # The source is an iterative solver, and its third value is off by one in the last digit that it printed.
    assert (np.abs(np.round(found, 5) - values) <= [1e-9, 1e-9, 1.001e-5, 1e-9]).all()
