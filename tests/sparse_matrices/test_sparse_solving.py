"""SuperLU and least squares, and what the flags mean for a sparse matrix."""

import numpy as np
import pytest
from combinations import alternating
from dense.matrices import DTYPES, run, run_ok
from scipy import linalg, sparse
from scipy.sparse.linalg import splu
from sparse_matrices.models import arrow, definite, gaussian, laplacian, scattered, solved

from cusolve_cli.errors import FailedError, InvalidInputError

N = 300


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("flags", [{}, {"adjoint": True}, {"transpose": True}])
def test_a_square_system_gets_the_refinement_and_rcond_of_a_dense_one(dtype, flags):
    a = scattered(N, N, dtype)
    meant = a.conj().T if "adjoint" in flags else a.T if flags else a
    report = solved(a, gaussian(N, dtype), meant, device="cpu", **flags)
    assert report["method"] == "lu" and "made dense" not in report["reason"]
    assert report["details"]["phases"] == {"factor": "cpu", "solve": "cpu", "check": "cpu"}
    of_dense = run_ok("solve", a, gaussian(N, dtype), device="cpu", dense=True, **flags).report
    assert report["details"]["rcond"] == pytest.approx(of_dense["details"]["rcond"], rel=1e-3)


def test_mixed_precision_refines_single_factors_to_double():
    report = solved(laplacian(20, 20), gaussian(400), precision="mixed", device="cpu")
    assert report["details"]["factor_dtype"] == "float32" and "SuperLU sgstrf" in report["routines"]


def test_integers_and_a_sparse_complex_right_hand_side_are_taken():
    a, b = laplacian(20, 20).astype(np.int16), scattered(400, 2, "D")
    np.testing.assert_allclose(a @ run_ok("solve", a, b, device="cpu").arrays["X"], b.toarray(), atol=1e-12)


@pytest.mark.parametrize(
    ("a", "ordering"),
    [
        (laplacian(20, 20), "MMD_AT_PLUS_A"),
        (laplacian(20, 20)[::-1], "COLAMD"),
        (scattered(400, 400), "COLAMD"),
        (arrow(30_000), "COLAMD"),
    ],
)
def test_the_ordering_fits_the_structure(a, ordering):
    details = run_ok("solve", a, np.ones(a.shape[0]), method="lu", device="cpu").report["details"]
    assert details["ordering"] == ordering and details["factor_entries"] < 30 * a.nnz


def test_rows_of_very_different_sizes_are_equilibrated():
    scale, x = 10.0 ** np.linspace(-150, 150, N), gaussian(N)
    a = sparse.csr_array(sparse.diags_array(scale) @ scattered(N, N))
    np.testing.assert_allclose(run_ok("solve", a, a @ x, device="cpu").arrays["X"], x, atol=1e-12)


def test_growth_on_diagonal_pivots_gives_way_to_partial_pivoting():
    # Wilkinson's matrix with a small diagonal, arranged so that the ordering of a full pattern restores it.
    full = run_ok("factor", sparse.csr_array(1 + np.eye(12)), method="lu", device="cpu")
    order = np.argsort(full.arrays["col_perm"])
    a = 0.03 * np.eye(12) - np.tri(12, k=-1) + 1e-30
    a[:, -1] = np.linspace(0.5, 1, 12)
    result = run_ok("factor", sparse.csr_array(a[order][:, order]), method="lu", device="cpu")
    assert "partial pivoting" in result.report["reason"]


@pytest.mark.parametrize(
    ("spoil", "fact"),
    [
        (lambda a: a.__setitem__(5, 0), "its row 5 is zero"),
        (lambda a: a.__setitem__((slice(None), 9), 0), "its column 9 is zero"),
        (lambda a: a.__setitem__(slice(3), np.eye(1, N)), "by its structure"),
    ],
)
def test_a_structurally_singular_matrix_fails_quietly(capfd, spoil, fact, engine):
    a = scattered(N, N).toarray() + np.eye(N, k=3)
    spoil(a)
    with pytest.raises(FailedError, match=f"singular: {fact}.*--min-norm"):
        run("solve", sparse.csr_array(a), np.ones(N), engine=engine)
    assert capfd.readouterr() == ("", "")


def test_a_matrix_singular_to_rounding_ends_inaccurate():
    report = run("solve", laplacian(20, 21, free=True) * 0.1, gaussian(420), device="cpu").report
    assert report["status"] == "inaccurate" and "singular to working precision" in report["error"]


@pytest.mark.parametrize("fill", ["lower", "upper"])
@pytest.mark.parametrize("conjugate", [True, False])
def test_fill_mirrors_one_triangle_and_never_reads_the_other(fill, conjugate):
    a = definite("D", 17, 18)
    half = sparse.tril(a) if fill == "lower" else sparse.triu(a)
    other = (half - sparse.diags_array(half.diagonal())).T
    meant = half + (other.conj() if conjugate else other)
    solved(half + np.nan * other, gaussian(306), meant, fill=fill, no_conjugate=not conjugate, device="cpu")


def test_a_conjugate_mirror_needs_a_real_diagonal():
    with pytest.raises(InvalidInputError, match=r"at \[0, 0\].*--no-conjugate"):
        run("solve", laplacian(20, 20) * (1 + 1j), np.ones(400), fill="lower", device="cpu")


@pytest.mark.parametrize(("value", "fact"), [(np.nan, r"NaN at \[41, 42\]"), (1e300, "range of single")])
def test_an_unusable_entry_is_named(value, fact):
    a = laplacian(20, 20)
    a[41, 42] = value
    with pytest.raises(InvalidInputError, match=fact):
        run("solve", a, np.ones(400), precision="single", device="cpu")


def test_a_nan_in_the_right_hand_side_is_named():
    with pytest.raises(InvalidInputError, match="right-hand side holds NaN"):
        run("solve", laplacian(20, 20), np.full(400, np.nan), device="cpu")


def test_symmetry_is_measured_to_rounding_in_every_row():
    a = laplacian(60, 60)
    a[3500, 3501] *= 1 + 2**-50
    solved(a, np.ones(3600), method="cg", device="cpu")
    a[3500, 3501] *= 1 + 1e-9
    with pytest.raises(InvalidInputError, match=r"entry \[3500, 3501\]"):
        run("solve", a, np.ones(3600), method="cg", device="cpu")


@alternating(shape=[(700, 250), (250, 700)], dtype=DTYPES)
def test_a_rectangular_system_gets_the_least_squares_answer_of_least_norm(shape, dtype):
    a, b = scattered(*shape, dtype), gaussian((shape[0], 2), dtype)
    result = run_ok("solve", a, b, device="cpu")
    assert "augmented" in result.report["reason"] and result.arrays["X"].dtype == dtype
    expected = linalg.lstsq(a.toarray().astype("D"), b)[0]
    np.testing.assert_allclose(result.arrays["X"], expected, atol=100 * np.finfo(dtype).eps)


def test_least_squares_does_not_square_the_condition():
    a, x = scattered(700, 250).tolil(), gaussian(250)
    a[:, 1] = a[:, [0]] + 1e-9 * a[:, [1]]
    result = run_ok("solve", a.tocsr(), a @ x, device="cpu")
    assert result.report["method"] == "lu" and result.report["details"]["rcond"] < 1e-8
    np.testing.assert_allclose(result.arrays["X"], x, atol=1e-5)


@pytest.mark.parametrize(("dense_up_to", "method"), [(10**4, "svd"), (0, "cg")])
def test_dependent_columns_go_to_the_svd_or_if_too_large_to_lsmr(monkeypatch, dense_up_to, method):
    monkeypatch.setattr("cusolve_cli.core.plan._DENSE_BACKUP_ON_CPU", dense_up_to)
    a, b = scattered(600, 220), gaussian(600)
    a = sparse.csr_array(sparse.hstack([a, 0.3 * a[:, :3] + 0.7 * a[:, 3:6]]))
    result = run_ok("solve", a, b, device="cpu")
    assert result.report["method"] == method and "minimum norm" in result.report["warnings"][0]
    np.testing.assert_allclose(result.arrays["X"], np.linalg.pinv(a.toarray(), 1e-10) @ b, atol=1e-11)


@pytest.mark.parametrize("kind", ["constraints", "shift"])
def test_pivots_that_leave_the_diagonal_do_not_blow_up_the_fill(kind):
    a, picks = laplacian(60, 60), sparse.eye_array(3600, format="csr")
    ties = picks[:-3:11] - picks[3::11]
    a = sparse.block_array([[a, ties.T], [ties, None]]) if kind == "constraints" else a - 2.001 * picks
    report = solved(a, gaussian(a.shape[0]), device="cpu")
    assert report["details"]["factor_entries"] < 1.2 * splu(a.tocsc()).nnz


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["auto", "lu"])
def test_without_cudss_a_general_matrix_is_made_dense_for_the_gpu(without_engines, method):
    report = solved(scattered(N, N), gaussian(N), method=method, device="gpu")
    assert report["device"] == "gpu:0" and "made dense for the GPU" in report["reason"]
