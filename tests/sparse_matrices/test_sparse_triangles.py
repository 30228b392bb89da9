"""Triangular solves, sparse factors in each mode, and solving with them again."""

import os

import numpy as np
import pytest
from dense.matrices import DTYPES, run, run_ok
from job_support import cusolve
from scipy import io, sparse
from sparse_matrices.models import MODES, backward_error, gaussian, laplacian, scattered, solved

from cusolve_cli.errors import FailedError, InvalidInputError


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("fill", "mode"), [("lower", None), ("upper", "assumed-u"), ("lower", "assumed-l")])
def test_one_triangle_is_solved_whatever_the_other_holds(device, fill, mode, dtype):
    a = scattered(250, 250, dtype) / 4
    meant = (sparse.tril(a) if fill == "lower" else sparse.triu(a)).tolil()
    if mode:
        meant.setdiag(1)
    spoiled = a + np.nan * sparse.eye_array(250, k=1 if fill == "lower" else -1, dtype=dtype)
    options = {"method": "triangular", "fill": fill, "unit_diagonal": mode, "device": device}
    report = solved(spoiled, gaussian((250, 2), dtype), meant, **options)
    assert ("cusparseSpSM_solve" in report["routines"]) == (device == "gpu")
    assert report["details"]["rcond"] > 1e-3


def test_auto_notices_a_triangle_and_warns_that_it_may_be_half_a_matrix(device):
    a = sparse.csr_array(sparse.triu(scattered(300, 300, "D")))
    report = solved(a, gaussian(300), a.conj().T, adjoint=True, device=device)
    assert report["method"] == "triangular" and "--fill upper" in report["warnings"][0]


def test_a_missing_diagonal_entry_is_singular(device):
    a = sparse.csr_array(sparse.diags_array([np.arange(300.0) - 7, np.ones(299)], offsets=[0, 1]))
    with pytest.raises(FailedError, match=r"diagonal entry \[7, 7\] is zero"):
        run("solve", a, np.ones(300), method="triangular", device=device)


def test_a_full_matrix_needs_fill():
    with pytest.raises(InvalidInputError, match=r"both triangles.*--fill"):
        run("solve", laplacian(20, 20), np.ones(400), method="triangular", device="cpu")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", MODES)
def test_factors_stay_sparse_in_each_mode_and_solve_takes_them_back(device, mode, dtype):
    a = scattered(80, 80, dtype, per_row=2)[np.random.default_rng(0).permutation(80)]
    result = run_ok("factor", a, method="lu", unit_diagonal=mode, device="cpu")
    assert result.arrays["L"].dtype == result.arrays["U"].dtype == dtype
    factors = {name: result.arrays[name].toarray() for name in "LU"}
    unit = factors[mode[-1].upper()]
    assert (np.diag(unit) == mode.startswith("stored")).all()
    np.fill_diagonal(unit, 1)
    assert not np.triu(factors["L"], 1).any() and not np.tril(factors["U"], -1).any()
    permuted = a.toarray()[result.arrays["perm"]][:, result.arrays["col_perm"]]
    np.testing.assert_allclose(factors["L"] @ factors["U"], permuted, atol=300 * np.finfo(dtype).eps)
    assert result.report["details"]["log_abs_det"] == pytest.approx(np.linalg.slogdet(permuted)[1], rel=1e-5)

    for adjoint in (False, True):
        meant = a.conj().T if adjoint else a
        report = solved(result, gaussian((80, 2), dtype), meant, adjoint=adjoint, device=device)
        assert report["details"]["refinements"] <= 1
        assert not any("gstrf" in routine for routine in report["routines"])


@pytest.mark.parametrize("output", ["out", "out --format mtx", "f.h5", "f.npz", "f.mat"])
def test_saved_factors_solve_with_the_matrix_and_without(in_own_folder, output):
    a = scattered(60, 60)[::-1]
    io.mmwrite("A.mtx", a)
    saved = cusolve(f"factor A.mtx --method lu --unit-diagonal assumed-u -o {output}").record["output"]
    for against in ("matrix", "factors"):
        outcome = cusolve(f"solve {saved} --rhs ones -o x.npy --force")
        assert outcome.code == 0 and outcome.record["details"]["checked_against"] == against, outcome
        assert backward_error(a, np.ones(60), np.load("x.npy")) <= 30
        if against == "matrix":
            os.remove("A.mtx")
    if output == "out":
        assert sparse.load_npz(f"{saved}/L.npz").shape == (60, 60)
