"""Problems whose few eigenvalues cannot be had, and what is said of them."""

import numpy as np
import pytest
from dense.matrices import run, run_ok
from scipy import sparse
from sparse_matrices.models import laplacian

from cusolve_cli.errors import FailedError


@pytest.mark.parametrize("drift", [0.01, 0.2])
def test_values_that_rounding_has_moved_far_come_with_a_warning(drift):
    a = sparse.diags_array([-1 - drift, 2, -1 + drift], offsets=[-1, 0, 1], shape=(600, 600))
    exact = 2 - 2 * np.sqrt(1 - drift**2) * np.cos(np.pi * np.arange(1, 4) / 601)
    result = run_ok("eig", a, smallest=3, method="lanczos", device="cpu")
    warned = any("far from normal" in warning for warning in result.report["warnings"])
    assert warned == (drift > 0.1) != np.allclose(result.arrays["W"], exact, rtol=1e-6)


@pytest.mark.parametrize("drift", [0.05, 0.6])
@pytest.mark.parametrize(
    ("storage", "device"),
    [("sparse", "cpu"), ("dense", "cpu"), pytest.param("dense", "gpu", marks=pytest.mark.gpu)],
)
def test_so_do_the_largest_values(storage, device, drift):
    a = sparse.diags_array([-1 - drift, 2, -1 + drift], offsets=[-1, 0, 1], shape=(100, 100))
    a = a if storage == "sparse" else a.toarray()
    result = run_ok("eig", a, largest=3, method="lanczos", device=device)
    assert any("far from normal" in warning for warning in result.report["warnings"]) == (drift > 0.1)


def test_an_unknown_with_neither_stiffness_nor_mass_is_named():
    a, mass = (sparse.block_diag([part, [[0]]]) for part in (laplacian(25, 25), sparse.eye_array(625)))
    with pytest.raises(FailedError, match="row 625 is zero in both A and the mass"):
        run("eig", a, mass=mass, smallest=3, device="cpu")


def test_a_target_from_which_all_values_are_equally_far_is_refused():
    with pytest.raises(FailedError, match="so far beyond the spectrum"):
        run("eig", laplacian(25, 25), near=1e300, method="lanczos", device="cpu")
