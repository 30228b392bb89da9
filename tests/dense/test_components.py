"""What `svd` derives from its triplets: norms, scores and an approximation."""

import numpy as np
import pytest
from dense import judges
from dense.matrices import DTYPES, adjoint, extreme, gaussian, run_ok, wide
from job_support import cusolve, save
from numpy.testing import assert_allclose
from scipy import sparse

from cusolve_cli import UnavailableError, UsageError


def principal(a, count):
    """From the covariance, as a textbook has it: the shares of the variance, and the projection."""
    mean = a.mean(axis=-2, keepdims=True)
    w, v = np.linalg.eigh(adjoint(a - mean) @ (a - mean))
    axes = v[..., -count:]
    return w[..., : -count - 1 : -1] / w.sum(axis=-1, keepdims=True), (a - mean) @ axes @ adjoint(axes) + mean


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("power", [0, 1])
def test_scores_and_the_approximation_are_those_of_pca(device, dtype, power):
    plain = wide(gaussian((2, 30, 6), dtype)) * 2.0 ** -np.arange(6) + 3
    size = extreme(dtype) ** power
    a = (plain * size).astype(dtype)
    arrays = run_ok("svd", a, center=True, largest=2, scores=True, approximate=True, device=device).arrays
    (shares, projected), limit = principal(plain, 2), judges.tolerance(a)
    assert (arrays["scores"].dtype, arrays["approximation"].dtype) == (dtype, dtype)
    judges.assert_close(arrays["explained"], shares, limit)
    judges.assert_close(arrays["approximation"], projected * size, limit)
    centered = wide(a) - arrays["mean"][:, None]
    judges.assert_close(arrays["scores"], centered @ adjoint(wide(arrays["Vh"])), limit)


def test_a_sparse_matrix_has_its_shares_of_the_whole_variance(device):
    a = sparse.random_array((600, 450), density=0.01, rng=0).tocsr() * 0.9 ** np.arange(450)
    arrays = run_ok("svd", a, center=True, largest=2, scores=True, approximate=True, device=device).arrays
    shares, projected = principal(a.toarray(), 2)
    assert_allclose(arrays["explained"], shares)
    assert_allclose(arrays["approximation"], projected, atol=1e-9)


@pytest.mark.parametrize(
    "flags",
    [{}, {"values_only": True, "check": "none"}, {"largest": 1, "method": "subspace"}, {"energy": 0.5}],
)
def test_every_record_has_the_norms_of_the_whole_matrix(device, flags):
    stack = np.array([np.diag([4e200, 3e200]), np.diag([0, 0])])
    details = run_ok("svd", stack, device=device, **flags).report["details"]
    found = [details[name] for name in ("spectral_norm", "frobenius_norm", "stable_rank")]
    assert_allclose(found, [[4e200, 0], [5e200, 0], [25 / 16, 0]])


def test_an_approximation_that_cannot_fit_is_refused_and_values_have_no_scores():
    with pytest.raises(UnavailableError, match="needs"):
        run_ok("svd", sparse.eye_array(10**6), largest=1, approximate=True)
    with pytest.raises(UsageError, match="exclude"):
        run_ok("svd", np.eye(2), values_only=True, scores=True)


def test_centered_values_can_be_printed_and_a_folder_still_gets_the_mean(in_own_folder):
    a = save("A.npy", shape=(9, 3))
    printed = cusolve("svd A.npy --center --values-only -o -").stdout
    assert_allclose(np.array(printed.split(), float), np.linalg.svd(a - a.mean(axis=0))[1])
    assert cusolve("svd A.npy --center --values-only").code == 0
    assert_allclose(np.load("A.svd/mean.npy"), a.mean(axis=0))
