"""`eig --between`: every value of a closed band, and none twice."""

import numpy as np
import pytest
from combinations import ENGINES, alternating
from dense.matrices import DTYPES, run, run_ok
from job_support import cusolve
from scipy import linalg, sparse
from sparse_matrices.models import (
    consistent_mass,
    definite,
    gaussian,
    judge_modes,
    laplacian,
    laplacian_values,
    perturbed,
    saddle_point,
)

from cusolve_cli import FailedError, InvalidInputError, UnavailableError, UsageError
from cusolve_cli.krylov import slicing


def within(values, low, high):
    return values[(values >= low - 1e-12) & (values <= high + 1e-12)]


@pytest.fixture(params=["dense", "sparse"])
def storage(request, device):
    """A function that runs `eig` on that form of a sparse matrix."""
    if request.param == "dense":
        return lambda a, mass=None, **flags: run_ok(
            "eig", a.toarray(), mass=None if mass is None else mass.toarray(), device=device, **flags
        )
    from cusolve_cli.backends.direct.catalog import is_installed

    if device == "gpu" and not is_installed("cudss"):
        pytest.skip("needs cuDSS")
    return lambda a, **flags: run_ok("eig", a, method="lanczos", device=device, **flags)


@alternating(engine=ENGINES, dtype=DTYPES)
def test_a_band_of_repeated_values(engine, dtype):
    a = definite(dtype, 7, 7, 7)
    expected = within(laplacian_values(7, 7, 7), 2.5, 3.6)
    report = judge_modes(run_ok("eig", a, between=(2.5, 3.6), engine=engine), a, expected)
    assert (
        report["details"]["kept"] == len(expected) and report["checks"][2]["name"] == "none missed (inertia)"
    )


def test_a_wide_band_with_a_mass_goes_in_slices(engine, monkeypatch):
    monkeypatch.setattr("cusolve_cli.krylov.block_lanczos.MOST_A_RUN", 15)
    monkeypatch.setattr(slicing, "MOST_A_RUN", 15)
    a, mass = 2e11 * laplacian(30, 20), 7.8 * consistent_mass(30, 20)
    expected = within(linalg.eigvalsh(a.toarray(), mass.toarray()), 0, 7e10)
    result = run_ok("eig", a, mass=mass, between=(0, 7e10), engine=engine)
    assert len(expected) == 100 and judge_modes(result, a, expected, mass)["details"]["slices"] > 1


def test_values_on_the_ends_are_inside(engine):
    """4 is a value 15 times over, and there the diagonal of the shifted matrix vanishes."""
    a, values = laplacian(15, 15), laplacian_values(15, 15)
    for band in ((4, 4), (3.8, 4), (4, values[125])):
        judge_modes(run_ok("eig", a, between=band, engine=engine), a, within(values, *band))


def test_zero_modes_belong_to_a_band_from_zero(storage):
    a = sparse.block_diag([0.37 * laplacian(6, 5, free=True)] * 11, format="csr")
    assert storage(a, between=(0, 0)).arrays["W"].shape == (11,)
    judge_modes(storage(a, between=(0, 0.15)), a, within(linalg.eigvalsh(a.toarray()), 0, 0.15))
    assert storage(a, between=(1e-10, 0.01)).arrays["W"].shape == (0,)


@pytest.mark.parametrize("band", [(-np.inf, -0.6), (5, np.inf), (-np.inf, np.inf), (100, 200), (-1e300, -50)])
def test_bands_that_reach_beyond_the_spectrum(storage, band):
    a, mass = laplacian(9, 8) - sparse.eye_array(72), consistent_mass(9, 8)
    judge_modes(storage(a, between=band), a, within(laplacian_values(9, 8) - 1, *band))
    expected = within(linalg.eigvalsh(a.toarray(), mass.toarray()), *band)
    judge_modes(storage(a, mass=mass, between=band), a, expected, mass)


def test_unknowns_with_no_mass_and_constraints(storage):
    a = saddle_point(9)
    mass = sparse.diags_array(1.0 * (a.diagonal() == 0), format="csr")
    expected = within(-laplacian_values(9, 9)[::-1], -2, 0)
    judge_modes(storage(a, mass=mass, between=(-2, 0)), a, expected, mass)


def test_a_penalty_neither_widens_the_band_nor_hides_a_value(storage):
    a = laplacian(12, 11).tolil()
    a[60, 60] = 1e20
    rest = np.delete(np.arange(132), 60)
    expected = within(linalg.eigvalsh(a.toarray()[rest][:, rest]), 0.5, 1.5)
    np.testing.assert_allclose(storage(a.tocsr(), between=(0.5, 1.5)).arrays["W"], expected, rtol=1e-11)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_band_is_in_the_units_of_the_input(storage, scale):
    found = storage(scale * laplacian(9, 8), between=(scale, 2 * scale), values_only=True).arrays["W"]
    np.testing.assert_allclose(found / scale, within(laplacian_values(9, 8), 1, 2), rtol=1e-12)


@pytest.mark.parametrize("method", ["auto", "two-stage"])
def test_a_stack_is_padded_with_nan(device, method):
    a = np.stack([factor * laplacian(6).toarray() for factor in (1, 3, 100, np.nan)])
    result = run("eig", a, between=(0.5, 2.5), device=device, method=method)
    w, v = result.arrays["W"], result.arrays["V"]
    assert result.report["details"]["kept"] == [3, 2, 0, None] and v.shape == (4, 6, 3)
    np.testing.assert_allclose(w[:2], [laplacian_values(6)[1:4], [*3 * laplacian_values(6)[:2], np.nan]])
    assert np.isnan(w[2:]).all() and (np.isnan(v) == np.isnan(w)[:, None]).all()
    for band, count in (((0.5, 2.5), 3), ((9, 10), 0)):
        assert run_ok("eig", a[0], between=band, device=device, method=method).arrays["V"].shape == (6, count)


@pytest.mark.parametrize("fault", ["missed", "doubled"])
def test_the_check_notices_a_value_that_is_missed_or_doubled(monkeypatch, fault):
    def spoiled(self, kept):
        kept = kept[1:] if fault == "missed" else np.r_[kept[1], kept[1:]]
        return self.values[kept], self.vectors[:, :, kept]

    monkeypatch.setattr("cusolve_cli.krylov.block_lanczos.BlockLanczos.pairs", spoiled)
    report = run("eig", laplacian(10, 10), between=(1, 2), method="lanczos", device="cpu").report
    assert report["status"] == "inaccurate"
    assert ("none missed" if fault == "missed" else "orthogonality") in report["error"]


def test_what_has_no_band_is_refused_with_the_cause(monkeypatch):
    a = laplacian(25, 20)
    for matrix in (perturbed(a, 1), gaussian((4, 4))):
        with pytest.raises(InvalidInputError, match=r"--between needs a Hermitian.*Leave out --between"):
            run("eig", matrix, between=(0, 1), device="cpu")
    with pytest.raises(FailedError, match="mass is indefinite"):
        run("eig", a, mass=a - 3 * sparse.eye_array(500), between=(0, 1), method="lanczos", device="cpu")
    for band in ((2, 1), (0, np.nan), (1,), 1, "01", (0, 1j)):
        with pytest.raises(UsageError, match="the lower first"):
            run("eig", a, between=band)
    monkeypatch.setattr("cusolve_cli.backends.cpu.backend.CpuBackend.free_bytes", lambda _: 10**5)
    with pytest.raises(UnavailableError, match=r"holds 38 eigenvalues.*narrower"):
        run("eig", a, between=(0, 1), method="lanczos", device="cpu")


def test_a_band_that_is_most_of_a_small_spectrum_is_made_dense():
    report = run_ok("eig", laplacian(25, 20), between=(0, 6), device="cpu").report
    assert report["method"] == "syevd" and "faster dense" in report["reason"]


@pytest.mark.parametrize(
    "output", ["out", "out.npz", "out.h5", "out.mat", "out --format csv", "out --format mtx"]
)
@pytest.mark.parametrize(("band", "count"), [("-inf 0.12", 3), ("-2 -1", 0)])
def test_the_command_writes_and_resumes_a_band(in_own_folder, output, band, count):
    sparse.save_npz("A.npz", laplacian(25, 20))
    line = f"eig A.npz --between {band} -o {output}"
    assert cusolve(line).record["details"]["kept"] == count
    assert cusolve(f"{line} --resume").record["resumed"]
