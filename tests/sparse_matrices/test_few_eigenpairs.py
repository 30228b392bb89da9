"""Part of a spectrum by Lanczos and Arnoldi, against LAPACK on the dense matrices or a known formula."""

import numpy as np
import pytest
from combinations import ENGINES, alternating
from dense.judges import assert_phases
from dense.matrices import DTYPES, run, run_ok
from scipy import linalg, sparse
from sparse_matrices.models import (
    definite,
    gaussian,
    judge_modes,
    laplacian,
    laplacian_values,
    perturbed,
    scattered,
)

from cusolve_cli.errors import UnavailableError

SELECTIONS = [{"smallest": 7}, {"largest": 7}, {"near": 2.7, "count": 5}]


def distance(values, selection):
    if "near" in selection:
        return abs(values - selection["near"])
    size = abs(values) if values.dtype.kind == "c" else values
    return -size if "largest" in selection else size


def dense(matrix):
    return (matrix.toarray() if sparse.issparse(matrix) else matrix).astype(np.result_type(matrix.dtype, "d"))


def judge(a, selection, mass=None, spectrum=None, method="lanczos", device="cpu"):
    result = run_ok("eig", a, mass=mass, method=method, device=device, **selection)
    w, v = result.arrays["W"], result.arrays["V"]
    count, limit = selection.get("count") or next(iter(selection.values())), 2000 * np.finfo(w.dtype).eps
    hermitian = w.dtype.kind != "c"
    if spectrum is None:
        spectrum = (linalg.eigvalsh if hermitian else linalg.eigvals)(
            dense(a), mass if mass is None else dense(mass)
        )
    best = np.sort(distance(spectrum, selection))[:count]
    np.testing.assert_allclose(
        np.sort(distance(w, selection)), best, atol=limit * abs(spectrum).max(), rtol=0
    )
    assert np.array_equal(w, np.sort(w))
    weighted = v if mass is None else mass @ v
    size = abs(a).max() + abs(w) * (1 if mass is None else abs(mass).max())
    assert (np.linalg.norm((a @ v - weighted * w) / size, axis=0) <= limit * np.linalg.norm(v, axis=0)).all()
    if hermitian:
        np.testing.assert_allclose(v.conj().T @ weighted, np.eye(count), atol=limit)
    assert_phases(v)
    return result.report


def evidence(report):
    return report["checks"][-1]["name"]


def test_the_17_smallest_of_the_cubic_laplacian_come_with_their_multiplicities():
    report = judge(
        laplacian(20, 20, 20), {"smallest": 17}, spectrum=laplacian_values(20, 20, 20), method="auto"
    )
    assert (report["method"], evidence(report)) == ("lanczos", "none missed (inertia)")


@pytest.mark.parametrize("selection", [{"smallest": 17}, {"largest": 17}])
def test_products_alone_find_repeated_values_too(device, selection, monkeypatch):
    monkeypatch.setattr("cusolve_cli.commands.eig._PRODUCTS_FROM", 0)
    monkeypatch.setattr("cusolve_cli.krylov.searches._FACTORIZATIONS", 1e6)
    report = judge(laplacian(9, 9, 9), selection, spectrum=laplacian_values(9, 9, 9), device=device)
    assert evidence(report) == "none missed (deflated restart)" and report["device"].startswith(device)


@alternating(with_mass=[False, True], selection=SELECTIONS, dtype=DTYPES)
def test_hermitian_problems_in_each_precision(selection, dtype, with_mass):
    mass = sparse.csr_array(8 * sparse.eye_array(144) - laplacian(12, 12) / 2).astype(dtype)
    report = judge(definite(dtype, 12, 12), selection, mass if with_mass else None)
    assert report["dtype"] == dtype


@alternating(
    with_mass=[False, True],
    selection=[*SELECTIONS, {"near": 8 + 1j, "count": 4}],
    dtype=["float32", "float64", "complex128"],
)
def test_general_problems_select_by_modulus(selection, dtype, with_mass):
    mass = scattered(120, 120, dtype, seed=1, per_row=1) / 8
    judge(scattered(120, 120, dtype), selection, mass if with_mass else None)


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("kind", ["hermitian", "pair", "general"])
def test_a_dense_matrix_takes_lanczos_too(device, selection, kind):
    a = scattered(100, 100) if kind == "general" else definite("D", 10, 10) - sparse.eye_array(100)
    mass = np.diag(np.linspace(1, 3, 100)) if kind == "pair" else None
    assert judge(a.toarray(), selection, mass, device=device)["device"].startswith(device)


def test_each_member_of_a_dense_stack_gets_its_own_pairs(device):
    a = laplacian(8, 8).toarray()
    w = run_ok("eig", np.stack([a, -2 * a]), smallest=3, method="lanczos", device=device).arrays["W"]
    spectrum = laplacian_values(8, 8)
    np.testing.assert_allclose(w, [spectrum[:3], -2 * spectrum[:-4:-1]], rtol=1e-12)


@pytest.mark.parametrize("shift", [1, 3.9, 100, -100])
def test_smallest_is_algebraic_wherever_the_spectrum_lies(shift):
    a = sparse.csr_array(laplacian(25, 25) - shift * sparse.eye_array(625))
    judge(a, {"smallest": 6}, spectrum=laplacian_values(25, 25) - shift, method="auto")


def test_smallest_holds_for_an_indefinite_matrix_with_no_diagonal():
    a = scattered(450, 450) - 8 * sparse.eye_array(450)
    judge(sparse.csr_array(a + a.T), {"smallest": 5}, method="auto")


@pytest.mark.parametrize("selection", [{"smallest": 3}, {"smallest": 11}, {"near": 0, "count": 11}])
@pytest.mark.parametrize("with_mass", [False, True])
def test_a_free_structure_gives_all_its_zero_modes(selection, with_mass):
    a = sparse.block_diag([laplacian(7, 7, free=True)] * 6, format="csr")
    mass = sparse.diags_array(np.linspace(1, 2, 294), format="csr") if with_mass else None
    judge(a, selection, mass)


@pytest.mark.parametrize("general", [False, True])
def test_near_may_be_an_eigenvalue_exactly(general):
    a = sparse.diags_array([np.arange(200.0), np.full(199, 0.3 * general)], offsets=[0, 1], format="csr")
    judge(a, {"near": 50, "count": 5})


def test_near_may_be_a_value_of_high_multiplicity():
    judge(laplacian(15, 15), {"near": 4, "count": 19})
    judge(laplacian(15, 15), {"near": 4 + 1j, "count": 4})


def test_repeated_values_of_a_general_matrix_are_all_found():
    a = sparse.block_diag([perturbed(laplacian(7, 7), 0, size=0.2)] * 3, format="csr")
    judge(a, {"largest": 6})
    judge(a, {"smallest": 6})


@pytest.mark.parametrize("selection", [{"smallest": 5}, {"largest": 5}, {"near": 1.5, "count": 5}])
def test_a_singular_mass_gives_the_finite_values(selection):
    a, has_mass = laplacian(12, 13), np.arange(156) % 3 == 0
    # Static condensation, by hand.
    spectrum = 1 / linalg.eigvalsh(linalg.inv(a.toarray())[has_mass][:, has_mass])
    report = judge(a, selection, sparse.csr_array(np.diag(has_mass * 1.0)), spectrum)
    assert evidence(report) == "none missed (inertia)"


@pytest.mark.parametrize("selection", [{"smallest": 5}, {"largest": 5}, {"near": 1.5, "count": 5}])
def test_constraints_with_lagrange_multipliers_leave_the_count_right(selection):
    a, ties = laplacian(12, 13), sparse.eye_array(4, 156, k=7) - sparse.eye_array(4, 156, k=90)
    free = linalg.null_space(ties.toarray())
    whole = sparse.block_array([[a, ties.T], [ties, None]], format="csr")
    mass = sparse.diags_array(np.r_[np.ones(156), np.zeros(4)], format="csr")
    assert (
        evidence(judge(whole, selection, mass, linalg.eigvalsh(free.T @ a @ free))) == "none missed (inertia)"
    )


def test_a_tiny_mass_gives_a_huge_value_and_not_an_infinite_one():
    masses = np.ones(100)
    masses[[11, 55]] = 1e-12, 2e-12
    mass = sparse.diags_array(masses, format="csr")
    w = run_ok("eig", laplacian(10, 10), mass=mass, largest=2, method="lanczos", device="cpu").arrays["W"]
    np.testing.assert_allclose(w, [2e12, 4e12], rtol=1e-9)


def test_a_mass_of_low_rank_gives_what_there_is_and_warns():
    mass = sparse.csr_array(np.diag(1.0 * (np.arange(100) % 40 == 0)))
    result = run_ok("eig", laplacian(10, 10), mass=mass, smallest=5, method="lanczos", device="cpu")
    assert len(result.arrays["W"]) == 3 and "only 3 are finite" in result.report["warnings"][0]


def test_an_indefinite_mass_makes_the_problem_general():
    mass = sparse.diags_array(np.where(np.arange(100) % 2, 1.0, -2.0), format="csr")
    judge(laplacian(10, 10), {"smallest": 4}, mass)


def test_penalty_rows_do_not_blur_the_lowest_modes():
    a = laplacian(500).tolil()
    a[0, 0] = a[-1, -1] = 1e20
    w = run_ok("eig", a.tocsr(), smallest=4, device="cpu").arrays["W"]
    np.testing.assert_allclose(w, laplacian_values(498)[:4], rtol=1e-9)


@pytest.mark.parametrize("size", [0, 1e-200, 1e200])
@pytest.mark.parametrize("selection", SELECTIONS[:2])
def test_extreme_magnitudes_are_safe(size, selection):
    w = run_ok("eig", laplacian(9, 10) * size, method="lanczos", device="cpu", **selection).arrays["W"]
    spectrum = laplacian_values(9, 10) * size
    np.testing.assert_allclose(w, spectrum[:7] if "smallest" in selection else spectrum[-7:], rtol=1e-12)


@pytest.mark.parametrize(("order", "count"), [(1, 1), (2, 2), (6, 5), (40, 40)])
def test_a_tiny_matrix_or_the_whole_spectrum_may_be_asked_for(order, count):
    judge(sparse.csr_array(np.diag(np.arange(1.0, order + 1))), {"largest": count})
    judge(scattered(order, order), {"smallest": count})


def test_a_clustered_end_gives_way_to_shift_invert():
    report = judge(laplacian(5000), {"largest": 3}, spectrum=laplacian_values(5000), method="auto")
    assert "shift-invert" in report["reason"] and "gave way" in report["reason"]


@pytest.mark.parametrize("storage", ["sparse", "dense"])
@pytest.mark.parametrize("selection", SELECTIONS)
def test_the_check_notices_a_missing_copy_of_a_repeated_value(monkeypatch, storage, selection):
    from cusolve_cli.krylov.block_lanczos import BlockLanczos
    from cusolve_cli.krylov.searches import Deflation

    collect, collect_nearest = Deflation.collect, BlockLanczos.collect_nearest

    def skipping(self, count):
        collect(self, count + 3)
        kept = np.r_[0, 2:count, count + 2]
        self.values, self.vectors = self.values[kept], self.vectors[:, kept]

    def skipping_in_blocks(self, factors, count):
        collect_nearest(self, factors, count + 3)
        kept = np.delete(np.argsort(np.abs(self.values - factors.shift)), 1)
        self.values, self.vectors = self.values[kept], self.vectors[:, :, kept]

    monkeypatch.setattr(Deflation, "collect", skipping)
    monkeypatch.setattr(BlockLanczos, "collect_nearest", skipping_in_blocks)
    a = laplacian(10, 10)
    report = run(
        "eig", a if storage == "sparse" else a.toarray(), method="lanczos", device="cpu", **selection
    ).report
    assert report["status"] == "inaccurate" and "none missed" in report["error"]
    assert [check["passed"] for check in report["checks"]] == [True, True, False]


@pytest.mark.gpu
def test_a_job_that_needs_superlu_is_made_dense_for_the_gpu_or_refused(without_engines):
    a = laplacian(25, 25)
    assert "made dense" in judge(a, {"near": 2.7, "count": 5}, method="auto", device="gpu")["reason"]
    with pytest.raises(UnavailableError, match="no GPU method"):
        run("eig", a, near=2.7, method="lanczos", device="gpu")


def judge_triplets(a, meant, count, **options):
    result = run_ok("svd", a, largest=count, **options)
    u, s, vh = (result.arrays[name] for name in ("U", "S", "Vh"))
    limit, expected = 2000 * np.finfo(s.dtype).eps, linalg.svdvals(meant)[:count]
    np.testing.assert_allclose(s, expected, atol=limit * expected[0], rtol=0)
    np.testing.assert_allclose(meant @ vh.conj().T, u * s, atol=limit * expected[0])
    np.testing.assert_allclose(u.conj().T @ u, np.eye(count), atol=limit)
    assert "made dense" not in result.report["reason"]
    return result


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(900, 300), (300, 900)])
def test_the_largest_singular_triplets(device, shape, dtype):
    a = scattered(*shape, dtype)
    judge_triplets(a, dense(a), 4, device=device)


def test_repeated_singular_values_are_all_found(device):
    a = laplacian(8, 8, 8)
    judge_triplets(a, dense(a), 7, device=device)


def test_more_triplets_than_the_rank_are_zeros(device):
    a = sparse.csr_array(np.diag(np.r_[5.0, 1e-6, np.zeros(448)]))
    judge_triplets(a, dense(a), 4, device=device)


@pytest.mark.parametrize("method", ["auto", "subspace"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_centering_keeps_the_matrix_sparse(device, method, dtype):
    a = sparse.csr_array(scattered(900, 300, dtype) @ sparse.diags_array(1 / np.arange(1, 301)))
    a.data += 0.01 * abs(gaussian(a.nnz))
    centered = dense(a) - dense(a).mean(axis=0)
    result = judge_triplets(a, centered, 3, center=True, method=method, device=device)
    np.testing.assert_allclose(result.arrays["mean"], dense(a).mean(axis=0), atol=1e-15)
    energy = (result.arrays["S"] ** 2).sum() / linalg.norm(centered) ** 2
    assert result.report["details"]["energy"] == pytest.approx(energy, rel=1e-12)


@alternating(
    engine=ENGINES,
    selection=[{"smallest": 12}, {"near": 2.0, "count": 15}, {"largest": 3}],
    dtype=["float32", "complex128"],
)
def test_each_engine_finds_modes(engine, selection, dtype):
    a, mass = definite(dtype, 15, 15), (2 * sparse.eye_array(225)).astype(dtype)
    values = laplacian_values(15, 15) / 2
    if "near" in selection:
        expected = np.full(15, 2.0)
    else:
        expected = values[:12] if "smallest" in selection else values[-3:]
    result = run_ok("eig", a, mass=mass, engine=engine, **selection)
    report = judge_modes(result, a, expected, mass)
    assert report["details"]["engine"] == engine and "attempts" not in report["details"]


@alternating(engine=ENGINES, selection=[{"smallest": 130}, {"near": 3.3, "count": 90}])
def test_many_modes_go_in_slices(engine, selection):
    a, values = laplacian(23, 19), laplacian_values(23, 19)
    expected = (
        values[:130] if "smallest" in selection else np.sort(values[np.argsort(abs(values - 3.3))[:90]])
    )
    report = judge_modes(run_ok("eig", a, engine=engine, **selection), a, expected)
    assert report["checks"][2]["name"] == "none missed (inertia)" and "attempts" not in report["details"]


def test_each_engine_finds_many_zero_modes_and_the_values_of_a_general_matrix(engine):
    a = sparse.block_diag([laplacian(5, 4, free=True)] * 13, format="csr")
    judge_modes(run_ok("eig", a, smallest=16, engine=engine), a, linalg.eigvalsh(a.toarray())[:16])
    a = perturbed(laplacian(12, 11), 1)
    values = linalg.eigvals(a.toarray())
    found = run_ok("eig", a, near=1 + 0.1j, count=3, engine=engine).arrays["W"]
    np.testing.assert_allclose(np.sort(abs(found - 1 - 0.1j)), np.sort(abs(values - 1 - 0.1j))[:3], rtol=1e-9)
