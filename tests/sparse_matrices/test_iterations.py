"""MINRES, BiCGSTAB and LOBPCG, and their preconditioners."""

import numpy as np
import pytest
from dense.matrices import DTYPES, run, run_ok
from scipy import linalg, sparse
from sparse_matrices.models import (
    backward_error,
    consistent_mass,
    definite,
    gaussian,
    graph_with_hubs,
    judge_modes,
    laplacian,
    laplacian_values,
    perturbed,
    saddle_point,
    solved,
)

from cusolve_cli import FailedError, InvalidInputError, UnavailableError, UsageError
from cusolve_cli.commands import solve
from cusolve_cli.core import estimates
from cusolve_cli.krylov.effort import Effort
from cusolve_cli.krylov.lobpcg import Lobpcg

N = 15 * 14


def suited_to(method, dtype="float64"):
    a = definite(dtype, 15, 14)
    return (
        perturbed(a, 1, dtype)
        if method == "bicgstab"
        else a - (method == "minres") * sparse.eye_array(N, dtype=dtype)
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", ["minres", "bicgstab"])
def test_they_reach_the_error_and_the_rcond_of_a_direct_solve(device, method, dtype):
    a, b = suited_to(method, dtype), gaussian((N, 2), dtype)
    report, direct = solved(a, b, method=method, device=device), solved(a, b, device="cpu")
    assert report["device"].startswith(device) and report["details"]["iterations"] > 0
    assert 0.3 < report["details"]["rcond"] / direct["details"]["rcond"] < 5


def test_minres_takes_a_saddle_point_in_uneven_units(device):
    a = saddle_point(12)
    units = sparse.diags_array(np.where(a.diagonal() == 0, 1e-4, 1e3))
    solved(sparse.csr_array(units @ a @ units), units @ gaussian(a.shape[0]), method="minres", device=device)


@pytest.mark.parametrize("method", ["cg", "minres", "bicgstab"])
def test_multigrid_saves_steps(method):
    pytest.importorskip("pyamg")
    a, b = laplacian(50, 50), gaussian(2500)
    none, amg = (solved(a, b, method=method, precondition=name)["details"] for name in ("none", "amg"))
    assert amg["preconditioner"] == "amg" and amg["iterations"] < none["iterations"] / 3


def test_multigrid_without_pyamg_names_the_command(without_engines):
    with pytest.raises(UnavailableError, match="pip install pyamg"):
        run("solve", laplacian(15, 14), np.ones(N), precondition="amg")


@pytest.mark.parametrize("method", ["cg", "minres", "bicgstab"])
def test_a_tolerance_alone_picks_the_iteration_that_suits(method):
    a, b = suited_to(method) - 4.1 * (method == "minres") * sparse.eye_array(N), gaussian(N)
    result = run_ok("solve", a, b, tol=1e-6, device="cpu")
    assert result.report["method"] == method
    assert 30 < backward_error(a, b, result.arrays["X"]) < 1e-6 / np.finfo(float).eps


@pytest.mark.parametrize("consistent", [True, False])
@pytest.mark.parametrize("method", ["minres", "bicgstab"])
def test_a_singular_matrix_is_never_ok(device, method, consistent):
    a, b = laplacian(15, 14, free=True), gaussian(N)
    try:
        report = run("solve", a, a @ b if consistent else b, method=method, device=device).report
    except FailedError as error:
        report = error.report
    assert report["status"] != "ok" and "--min-norm" in report["error"]


def test_minres_refuses_a_matrix_that_is_not_hermitian():
    with pytest.raises(InvalidInputError, match="minres needs a Hermitian"):
        run("solve", suited_to("bicgstab"), np.ones(N), method="minres")


def test_auto_iterates_on_a_large_dominant_matrix(without_engines):
    a = laplacian(28, 28, 28)
    a = sparse.csr_array(a + sparse.tril(a, -1) + 3 * sparse.eye_array(28**3))
    assert solved(a, gaussian(28**3), device="cpu")["method"] == "bicgstab"


@pytest.mark.parametrize(("shift", "method"), [(0, "minres"), (1, "lu")])
def test_auto_iterates_on_a_saddle_point_only_if_its_block_is_dominant(
    without_engines, monkeypatch, shift, method
):
    monkeypatch.setattr(solve, "_ITERATING_FROM", 0)
    monkeypatch.setattr(estimates, "iterating_wins", lambda *arguments: True)
    monkeypatch.setattr(Effort, "is_spent", lambda self, steps: False)
    a = saddle_point(12)
    block = laplacian(2 * 12 * 13) - shift * sparse.eye_array(2 * 12 * 13)
    a = sparse.csr_array(
        a - sparse.diags_array(a.diagonal()) + sparse.block_diag([block, sparse.csr_array((144, 144))])
    )
    assert solved(a, gaussian(a.shape[0]), device="cpu")["method"] == method


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("end", ["smallest", "largest"])
def test_lobpcg_finds_repeated_values_at_either_end(device, end, dtype):
    a, values = definite(dtype, 6, 6, 6), laplacian_values(6, 6, 6)
    result = run_ok("eig", a, method="lobpcg", device=device, **{end: 5})
    report = judge_modes(result, a, values[:5] if end == "smallest" else values[-5:])
    assert not any("SuperLU" in name or "DSS" in name for name in report["routines"])


def test_lobpcg_with_a_mass(device):
    a, mass = 1e9 * laplacian(15, 14), 1e-3 * consistent_mass(15, 14)
    result = run_ok("eig", a, mass=mass, smallest=3, method="lobpcg", device=device)
    judge_modes(result, a, linalg.eigvalsh(a.toarray(), mass.toarray())[:3], mass)


def test_lobpcg_takes_multigrid_for_a_mesh_and_jacobi_for_hubs():
    pytest.importorskip("pyamg")
    for a, name in ((laplacian(40, 15, free=True), "amg"), (graph_with_hubs(400), "jacobi")):
        result = run_ok("eig", a, smallest=3, method="lobpcg", device="cpu")
        assert judge_modes(result, a, linalg.eigvalsh(a.toarray())[:3])["details"]["preconditioner"] == name


def test_the_check_notices_a_value_that_lobpcg_skipped(monkeypatch):
    lowest = Lobpcg.lowest

    def skipping(self, count, *others):
        found, kept = lowest(self, count + 3, *others), np.r_[0, 2:count, count + 2]
        return found._replace(values=found.values[kept], vectors=found.vectors[:, :, kept])

    monkeypatch.setattr(Lobpcg, "lowest", skipping)
    report = run("eig", laplacian(10, 10), smallest=4, method="lobpcg", device="cpu").report
    assert report["status"] == "inaccurate" and "none missed" in report["error"]


def test_lobpcg_refuses_the_inside_of_a_spectrum():
    with pytest.raises(UsageError, match="only an end"):
        run("eig", laplacian(10), near=1, method="lobpcg")
