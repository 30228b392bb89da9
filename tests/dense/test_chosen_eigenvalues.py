"""--smallest and --largest keep the values that were meant, on input symmetric only to its digits."""

import numpy as np
import pytest
import scipy.linalg
from dense.matrices import DTYPES, adjoint, gaussian, matrix, orthonormal, run, run_ok
from scipy import sparse
from sparse_matrices.models import laplacian

from cusolve_cli.errors import InvalidInputError, UsageError

NEARLY = np.array([[-10, 1], [1.0000000001, 0.5]])


def warned(result, text):
    return any(text in warning for warning in result.report["warnings"])


def printed(a, digits):
    return np.vectorize(lambda value: float(f"{value:.{digits - 1}e}"))(a)


def oscillator(count, spacing, digits):
    """H and S of p²/2 + x²/2 − 10 in evenly spaced Gaussians. Its levels are −9.5, −8.5 and so on."""
    centers = spacing * (np.arange(count) - count / 2)
    gaps, middles = np.subtract.outer(centers, centers) ** 2, np.add.outer(centers, centers) / 2
    overlap = np.exp(-gaps / 2)
    return printed(overlap * ((1 - gaps) / 2 + (middles**2 + 1 / 4) / 2 - 10), digits), printed(
        overlap, digits
    )


def test_a_nearly_hermitian_matrix_gets_its_lowest_value_and_a_warning(device):
    result = run_ok("eig", NEARLY, smallest=1, device=device)
    assert result.arrays["W"] == pytest.approx([-10.0943895])
    assert warned(result, "Hermitian only to 3.2e-11") or warned(result, "Hermitian only to 1.3e-11")
    assert warned(result, "--symmetrize")
    followed = run_ok("eig", NEARLY, smallest=1, symmetrize=True, device=device)
    assert (followed.arrays["W"].dtype, followed.report["warnings"]) == (float, [])
    assert followed.report["details"]["asymmetry"] == pytest.approx(1e-10 / 10**0.5, rel=1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("with_mass", [False, True])
def test_one_noisy_k_point_does_not_corrupt_its_row(device, with_mass, dtype):
    h = np.stack([matrix("gaussian", 9, 9, dtype, "hermitian", seed) for seed in range(4)])
    s = matrix("gaussian", 9, 9, dtype, "definite") if with_mass else None
    expected = [scipy.linalg.eigvalsh(one, s)[:3] for one in h]
    h[2] += 1e-5 * gaussian((9, 9), dtype)
    result = run_ok("eig", h, mass=s, smallest=3, device=device)
    np.testing.assert_allclose(result.arrays["W"], expected, atol=1e-4)
    assert result.report["details"]["ordered_by"] == ["real"] * 4
    assert [text[:10] for text in result.report["warnings"]] == ["Matrix [2]"]


def test_a_small_row_may_be_rounded_as_coarsely_as_the_others(device):
    a = np.diag([-3.0, 0, 0, 1, 2]) + 1e-7 * gaussian((5, 5))
    assert run_ok("eig", a, smallest=1, device=device).arrays["W"] == pytest.approx([-3])


@pytest.mark.parametrize("with_mass", [False, True])
@pytest.mark.parametrize("end", ["smallest", "largest"])
def test_a_nearly_hermitian_sparse_matrix(end, with_mass):
    a = (laplacian(22, 23) - 5 * sparse.eye_array(506)).tocsr()
    mass = sparse.diags_array(np.linspace(1, 2, 506)) if with_mass else None
    values = scipy.linalg.eigvalsh(a.toarray(), mass.toarray() if with_mass else None)
    a.data *= 1 + 1e-7 * gaussian(a.data.shape)
    for symmetrize in (False, True):
        result = run_ok("eig", a, mass=mass, symmetrize=symmetrize, device="cpu", **{end: 3})
        assert (result.report["method"], warned(result, "--symmetrize")) == ("lanczos", not symmetrize)
        np.testing.assert_allclose(
            result.arrays["W"], values[:3] if end == "smallest" else values[-3:], rtol=1e-6
        )


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_fill_takes_a_diagonal_that_is_real_to_its_digits(device, storage):
    a = matrix("gaussian", 6, 6, "complex128", "hermitian")
    given = {"smallest": 2, "method": "lanczos", "device": device if storage is np.asarray else "cpu"}
    result = run_ok("eig", storage(a + 1e-6j * np.eye(6)), fill="lower", **given)
    np.testing.assert_allclose(result.arrays["W"], np.linalg.eigvalsh(a)[:2])
    assert warned(result, "dropped as rounding")
    with pytest.raises(InvalidInputError, match="give --symmetrize in place of --fill"):
        run("eig", storage(a + 1e-2j * np.eye(6)), fill="lower", **given)
    result = run_ok("eig", storage(a + 1e-2j * np.eye(6)), symmetrize=True, **given)
    np.testing.assert_allclose(result.arrays["W"], np.linalg.eigvalsh(a)[:2])


@pytest.mark.parametrize(
    ("count", "spacing", "digits"), [(40, 0.3, 11), (40, 0.25, 8), (30, 0.35, 7), (24, 0.4, 9), (50, 0.2, 17)]
)
def test_a_nearly_dependent_basis_gets_its_true_levels(device, count, spacing, digits):
    h, s = oscillator(count, spacing, digits)
    result = run_ok("eig", h, mass=s, smallest=3, device=device)
    np.testing.assert_allclose(result.arrays["W"], [-9.5, -8.5, -7.5], rtol=1e-4)
    assert warned(result, "mass is singular") == (result.report["details"].get("dropped", 0) > 0)


def test_rcond_drops_what_canonical_orthogonalization_drops(device):
    h, s = oscillator(40, 0.3, 11)
    scale = np.outer(*[np.geomspace(1, 1e3, 40)] * 2)
    masses, basis = np.linalg.eigh(s)
    kept = masses > 1e-6 * masses[-1]
    basis = basis[:, kept] / np.sqrt(masses[kept])
    result = run_ok("eig", h * scale, mass=s * scale, rcond=1e-6, device=device)
    assert (result.report["details"]["dropped"], result.report["warnings"]) == (40 - kept.sum(), [])
    np.testing.assert_allclose(result.arrays["W"], np.linalg.eigvalsh(basis.T @ h @ basis), atol=1e-7)
    stack = run_ok("eig", np.stack([h, h]), mass=np.stack([s, np.eye(40)]), rcond=1e-6, device=device)
    assert np.isinf(stack.arrays["W"]).sum(axis=1).tolist() == stack.report["details"]["dropped"]
    assert stack.report["details"]["dropped"] == [40 - kept.sum(), 0]


def test_rcond_says_so_when_it_drops_unknowns_that_only_lack_mass(device):
    k, m = matrix("gaussian", 5, 5, "float64", "definite"), np.diag([1.0, 1, 1, 1, 0])
    assert warned(run_ok("eig", k, mass=m, rcond=1e-8, device=device), "leave out --rcond")


def test_a_sparse_dependent_basis():
    h, s = (
        sparse.block_diag([part * (1 + k * 1e-3 * first) for k in range(11)])
        for first, part in zip((1, 0), oscillator(40, 0.3, 11), strict=True)
    )
    result = run_ok("eig", h, mass=s, smallest=3, device="cpu")
    np.testing.assert_allclose(result.arrays["W"], -9.5 * np.array([1.01, 1.009, 1.008]), rtol=1e-6)


def test_a_mass_with_massless_directions_that_was_printed_short(device):
    k, q = matrix("gaussian", 9, 9, "float64", "hermitian"), orthonormal(9, 6, "float64", 1)
    values = scipy.linalg.eigvals(k, q @ q.T)
    result = run_ok("eig", k, mass=printed(q @ q.T, 8), smallest=2, device=device)
    np.testing.assert_allclose(result.arrays["W"], np.sort(values[np.abs(values) < 1e8].real)[:2], rtol=1e-5)


def test_by_overrides_the_order_either_way(device):
    q = orthonormal(4, 4, "float64", 0)
    hermitian, general = (
        (q * [-5, 1, 2, 3]) @ adjoint(q),
        np.triu(np.ones((4, 4)), 1) + np.diag([-5, 1, 2, 3]),
    )
    assert run_ok("eig", hermitian, smallest=1, by="modulus", device=device).arrays["W"] == pytest.approx([1])
    default, real, modulus = (
        run_ok("eig", q @ general @ q.T, smallest=1, by=by, device=device) for by in (None, "real", "modulus")
    )
    assert [one.arrays["W"].item() for one in (default, real, modulus)] == pytest.approx([1, -5, 1])
    assert default.report["details"]["ordered_by"] == "modulus" and warned(default, "--by real")
    assert real.report["warnings"] == modulus.report["warnings"] == []
    assert (
        run_ok("eig", q @ (general + 6 * np.eye(4)) @ q.T, smallest=1, device=device).report["warnings"] == []
    )


@pytest.mark.parametrize("drift", [0.0, 0.002])
@pytest.mark.parametrize("by", ["real", "modulus", None])
@pytest.mark.parametrize("end", ["smallest", "largest"])
def test_by_on_a_sparse_matrix(end, by, drift):
    a = sparse.diags_array([-1 - drift, -0.7, -1 + drift], offsets=[-1, 0, 1], shape=(410, 410))
    values = -0.7 - 2 * np.sqrt(1 - drift**2) * np.cos(np.pi * np.arange(1, 411) / 411)
    is_modulus = by == "modulus" or (by is None and drift > 0)
    order = np.argsort(np.abs(values) if is_modulus else values)
    result = run_ok("eig", a, by=by, device="cpu", **{end: 2})
    assert (result.report["method"], warned(result, "--by real")) == ("lanczos", by is None and drift > 0)
    np.testing.assert_allclose(
        result.arrays["W"], np.sort(values[order[:2] if end == "smallest" else order[-2:]])
    )


@pytest.mark.parametrize(
    "options",
    [{"by": "real"}, {"rcond": 1e-8}, {"symmetrize": True, "fill": "lower"}, {"by": "size", "largest": 1}],
)
def test_flags_that_would_do_nothing_are_refused(options):
    with pytest.raises(UsageError):
        run("eig", NEARLY, **options)


def test_symmetrize_warns_of_a_half_matrix_and_holds_for_saved_factors(device):
    a = matrix("gaussian", 5, 5, "float64", "definite")
    assert warned(run_ok("eig", np.tril(a), symmetrize=True, device=device), "give --fill instead")
    skew = 1e-6 * (gaussian((5, 5)) - gaussian((5, 5)).T)
    factors = run_ok("factor", a + skew, symmetrize=True, device=device)
    assert factors.report["method"] == "cholesky"
    np.testing.assert_allclose(
        run_ok("solve", factors, a.sum(axis=1), device=device).arrays["X"], 1, rtol=1e-13
    )
