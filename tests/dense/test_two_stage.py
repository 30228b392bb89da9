"""The two-stage eigensolver: each kernel against its twin, and the whole on matrices that are hard for it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from combinations import DEVICES, alternating
from dense import judges
from dense.matrices import DTYPES, adjoint, eps, gaussian, matrix, run, run_ok, wide
from scipy import linalg

from cusolve_cli.backends.cpu.stages import CpuStages
from cusolve_cli.backends.stages import Wall
from cusolve_cli.commands.eig import TWO_STAGE
from cusolve_cli.methods.dense import two_stage
from cusolve_cli.methods.dense.two_stage.tridiagonal import Tridiagonal, levels

# A panel has 64 columns, a block 8 panels and a strip 4 blocks. On the CPU a panel has 2, to the same effect.
EDGES = {
    "gpu": [63, 64, 65, 66, 128, 129, 130, 257, 258, 511, 513, 575, 576, 577, 1089],
    "cpu": [3, 4, 5, 6, 16, 17, 18, 19, 35],
}
PAST_A_STRIP = {"gpu": 2627, "cpu": 85}


@pytest.fixture(autouse=True)
def narrow_band_on_the_cpu(request, monkeypatch):
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(CpuStages, "width", 2)


def hermitian(n, dtype, seed=0):
    return matrix("gaussian", n, n, dtype, "hermitian", seed)


def glued_wilkinson(n):
    couplings = np.where(np.arange(1, n) % 21, 1, 1e-10)
    return np.diag(abs(np.arange(n) % 21 - 10.0)) + np.diag(couplings, 1) + np.diag(couplings, -1)


def hard(kind, n, dtype):
    g, steps = wide(hermitian(n, dtype)), np.arange(n)
    kept = (steps % 7 > 0) & (steps * 4 // n != 1)
    grading = np.geomspace(1, np.finfo(dtype).tiny ** 0.45, n)
    made = {
        "zero columns and panels": lambda: g * kept * kept[:, None],
        "block-diagonal": lambda: g * (steps * 5 // n == steps[:, None] * 5 // n),
        "diagonal": lambda: np.diag(g.diagonal()),
        "rank one": lambda: np.outer(g[0], g[0].conj()),
        "glued Wilkinson": lambda: glued_wilkinson(n),
        "tight clusters": lambda: np.diag(steps % 3) + 10 * eps(dtype) * g,
        "graded rows": lambda: g * grading * grading[:, None],
    }
    return made[kind]().astype(dtype) if kind in made else matrix(kind, n, n, dtype, "hermitian")


KINDS = [
    "zero columns and panels",
    "block-diagonal",
    "diagonal",
    "rank one",
    "glued Wilkinson",
    "tight clusters",
]
KINDS += ["graded rows", "gaussian", "ones", "huge", "tiny"]


@pytest.mark.parametrize("kind", KINDS)
def test_hard_matrices_on_both_sides_of_every_edge(device, kind):
    for index, n in enumerate(EDGES[device], KINDS.index(kind)):
        a = hard(kind, n, DTYPES[index % 4])
        judges.judge_hermitian(a, run_ok("eig", a, method="two-stage", device=device).arrays)


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_a_matrix_of_more_than_one_strip(device, dtype):
    a = hermitian(PAST_A_STRIP[device], dtype)
    report = run_ok("eig", a, method="two-stage", device=device, check="full").report
    assert max(check["value"] for check in report["checks"]) < 200 * eps(dtype)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("lower", [True, False])
def test_only_one_triangle_is_read_and_the_matrix_is_kept(backend, lower, order):
    a = hermitian(70 if backend.is_gpu else 9, "complex128") / 8
    half = np.asarray(np.where(np.tri(len(a)) if lower else np.tri(len(a)).T, a, np.nan), order=order)
    given = backend.upload(half.copy(order)[None])
    w, v = two_stage.eigenpairs(backend, given, a.dtype, np.ones((1, 1)), lower, two_stage.every_vector)
    v = backend.download(v)[0]
    np.testing.assert_allclose(v * w @ adjoint(v), a, atol=1e-13)
    np.testing.assert_array_equal(backend.download(given)[0], half)


def test_a_diagonal_matrix_keeps_its_values_exactly(device):
    values = np.geomspace(1e-200, 1, 40)
    w = run_ok("eig", np.diag(values[::-1]), method="two-stage", device=device).arrays["W"]
    np.testing.assert_array_equal(w, values)


@pytest.fixture
def formed(monkeypatch):
    """How many vectors each tridiagonal matrix was asked for."""
    counts, vectors = [], Tridiagonal.vectors

    def counting(self, chosen, dtype):
        counts.append((z := vectors(self, chosen, dtype)).shape[2])
        return z

    monkeypatch.setattr(Tridiagonal, "vectors", counting)
    return counts


@alternating(
    device=DEVICES,
    flags=[{}, {"smallest": 3}, {"largest": 3, "by": "modulus"}, {"near": 0.3, "count": 3}],
    dtype=["float32", "complex128"],
    kind=[None, 1, 2, 3],
)
def test_a_selection_forms_only_its_own_vectors(device, formed, flags, dtype, kind):
    n = 150 if device == "gpu" else 12
    a = np.stack([hermitian(n, dtype, seed) for seed in (1, 2)])
    pair = {"mass": matrix("gaussian", n, n, dtype, "definite"), "type": kind} if kind else {}
    result = run_ok("eig", a, method="two-stage", device=device, **pair, **flags)
    assert formed == [3 if flags else n] * 2
    expected = run_ok("eig", a, method="syevd", device="cpu", **pair, **flags).arrays
    np.testing.assert_allclose(
        result.arrays["W"], expected["W"], atol=result.report["details"]["error_bound"] * 4
    )
    np.testing.assert_allclose(result.arrays["V"], expected["V"], atol=eps(dtype) ** 0.5 * 10)


def test_values_alone_form_no_vectors(device, formed):
    a = hermitian(30, "float64")
    w = run_ok("eig", a, method="two-stage", values_only=True, smallest=4, device=device).arrays["W"]
    np.testing.assert_allclose(w, np.linalg.eigvalsh(a)[:4])
    assert formed == []


@pytest.mark.parametrize("kind", [None, 1, 2, 3])
def test_a_missed_value_fails_the_check_though_every_kept_pair_is_right(device, monkeypatch, kind):
    honest = two_stage.TwoStage.vectors

    def without_the_lowest(self, chosen):
        return honest(self, chosen + 1)

    def shifted(self, *arguments, start=two_stage.TwoStage.__init__):
        start(self, *arguments)
        self.values = np.append(self.values[1:], self.values[-1])

    monkeypatch.setattr(two_stage.TwoStage, "vectors", without_the_lowest)
    monkeypatch.setattr(two_stage.TwoStage, "__init__", shifted)
    pair = {"mass": matrix("gaussian", 12, 12, "float64", "definite"), "type": kind} if kind else {}
    report = run(
        "eig", hermitian(12, "float64"), method="two-stage", smallest=2, device=device, **pair
    ).report
    assert {check["name"] for check in report["checks"] if not check["passed"]} - {"trace of the square"} == {
        "trace"
    }


def test_a_mass_that_is_not_definite_is_named(device):
    with pytest.raises(ArithmeticError, match="leading minor of order 2"):
        run("eig", hermitian(3, "float64"), mass=np.diag([1.0, -1, 1]), method="two-stage", device=device)


@pytest.mark.parametrize("n", [*range(1, 20), 255, 257, 1000, 4097])
def test_the_halves_of_each_level_are_the_blocks_of_the_one_before(n):
    edges = np.arange(n + 1)
    for level in levels(n):
        first, second = np.diff(level.bounds).reshape(-1, 2).T
        assert set(level.bounds) == set(edges)
        assert (first + second <= level.size).all() and second.max() <= level.half
        assert ((first == level.half) | (second == 0)).all()
        edges = level.bounds[::2]
    assert edges.tolist() == [0, n]


@pytest.fixture
def both(session):
    backends = [session.backend(name) for name in ("cpu", "gpu:0")]
    with backends[1].active():
        yield backends


def assert_twins(found, dtype, roundings=2000):
    for of_cpu, of_gpu in zip(*found, strict=True):
        np.testing.assert_allclose(of_gpu, of_cpu, atol=roundings * eps(dtype) * np.abs(of_cpu).max())


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [64, 128, 192, 4160, 9024])
def test_the_panel_kernel_agrees_with_its_twin(both, rows, dtype):
    a, found = gaussian((1, rows, 64), dtype) / 8, []
    a[:, :, 5] = 0
    for backend in both:
        panel, copies = backend.copy(backend.upload(a)), [backend.empty(a.shape, a.dtype) for _ in range(3)]
        inverse_t = backend.stages().factor_panel(panel, tuple(copies))
        found.append([backend.download(one) for one in (panel, inverse_t, *copies)])
    assert_twins(found, dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [2, 65, 66, 200])
def test_the_chase_kernel_agrees_with_its_twin(both, n, dtype):
    """Rounding moves the late entries of a tridiagonal form, so those are compared by its eigenvalues."""
    band, wall, found = np.zeros((1, 128, n + 128), dtype), Wall.of(n, 64), []
    for offset in range(min(65, n)):
        band[0, offset, : n - offset] = hermitian(n, dtype).diagonal(-offset) / 8
    for backend in both:
        own, reflectors = (
            backend.copy(backend.upload(band)),
            backend.zeros((4 * wall.starts[-1], 64, 64), band.dtype),
        )
        backend.stages().chase(own, n, wall, reflectors)
        own, reflectors = wide(backend.download(own)[0]), backend.download(reflectors)
        assert not own[2:].any()
        values = linalg.eigvalsh_tridiagonal(own[0, :n].real, abs(own[1, : n - 1]))
        first_sweep = [wall.quarter(0, step) for step in range(2 * wall.tiles)]
        found.append([values, own[:2, :2], reflectors[first_sweep, :, 0], 1.0 * (reflectors[:, 0] == 1)])
    assert_twins(found, dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [2, 3, 37, 300])
def test_each_level_of_divide_and_conquer_agrees_with_its_twin(both, n):
    couplings = np.append(0.1 + abs(gaussian((n - 1,))) / 8, 0)[None, :, None]
    spectra = np.column_stack([gaussian((n,)) / 100, np.ones((n, 2))])[None]
    for level in levels(n):
        found = []
        for backend in both:
            stages, given = backend.stages(), backend.copy(backend.upload(spectra))
            merged, roots = stages.merge(level, backend.upload(couplings), given)
            vectors = stages.merged_vectors(level, roots, None, spectra.dtype)
            found.append([backend.download(one) for one in (merged, vectors)])
        assert_twins(found, "float64", roundings=1e6)
        spectra = found[0][0]


@pytest.mark.gpu
def test_auto_takes_it_for_a_large_matrix_and_names_what_ran():
    a = hermitian(PAST_A_STRIP["gpu"] + 500, "float64")
    report = run_ok("eig", a, device="gpu").report
    assert report["method"] == "two-stage"
    assert "cusolve chase" in report["routines"] and "cusolverDnXsyevd" not in report["routines"]
    assert run_ok("eig", a, method="syevd", device="gpu").report["routines"] == ["cusolverDnXsyevd"]
    assert "cusolve chase" in run_ok("svd", a, device="gpu").report["routines"]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_it_runs_in_the_memory_that_it_declares(dtype):
    import cupy

    a, pool = hermitian(4099, dtype), cupy.cuda.MemoryPool()
    pool.set_limit(int(TWO_STAGE.copies * a.nbytes))
    with cupy.cuda.using_allocator(pool.malloc):
        assert run_ok("eig", a, method="two-stage", device="gpu").arrays["V"].shape == a.shape


@pytest.mark.gpu
def test_it_ends_the_same_on_a_card_that_holds_one_block_or_that_is_busy(monkeypatch):
    a = hermitian(700, "float64")
    alone = run_ok("eig", a, method="two-stage", device="gpu").arrays

    def on_its_own_stream(_):
        import cupy

        with cupy.cuda.Stream(non_blocking=True):
            return run_ok("eig", a, method="two-stage", device="gpu").arrays

    with ThreadPoolExecutor(6) as pool:
        for arrays in pool.map(on_its_own_stream, range(12)):
            np.testing.assert_array_equal(arrays["V"], alone["V"])
    monkeypatch.setattr("cusolve_cli.backends.gpu.stages._multiprocessors", lambda index: 1)
    judges.judge_hermitian(a, run_ok("eig", a, method="two-stage", device="gpu").arrays)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("kind", ["gaussian", "graded", "low rank", "ones", "zeros", "singular to rounding"])
def test_a_single_precision_svd_takes_one_round_in_double(device, kind, dtype, monkeypatch):
    monkeypatch.setattr("cusolve_cli.methods.dense.gram._WIDENING_FROM", 8)
    monkeypatch.setattr("cusolve_cli.methods.dense.gram._accepted_run", None)
    for shape, options in (((90, 70), {}), ((70, 90), {"full": True}), ((90, 70), {"values_only": True})):
        a = matrix(kind, *shape, dtype)
        judges.judge_svd(a, run_ok("svd", a, method="gram", device=device, **options).arrays)
