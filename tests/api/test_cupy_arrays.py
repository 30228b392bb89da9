"""A CuPy array in gives CuPy arrays out."""

import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import cusolve_cli as cs
from cusolve_cli.core import plan

pytestmark = pytest.mark.gpu

RNG = np.random.default_rng(0)
A = RNG.standard_normal((40, 40))
P = A @ A.T + np.eye(40)
B = RNG.standard_normal(40)


@pytest.fixture
def cupy():
    import cupy

    return cupy


def on_host(result):
    """Only a CuPy array has `get`."""
    return {name: array.get() for name, array in result.arrays.items()}


@pytest.mark.parametrize("layout", ["C", "F", "strided"])
def test_a_cupy_array_stays_on_its_gpu_and_is_not_changed(cupy, layout):
    def on_gpu(array):
        if layout == "strided":
            return cupy.asarray(np.repeat(array, 2, axis=-1))[..., ::2]
        return cupy.asarray(array, order=layout)

    a, p, b = map(on_gpu, (A, P, B))
    results = cs.svd(a), cs.eig(p), cs.factor(a), cs.solve(a, b)
    assert {result.report["device"] for result in results} == {f"gpu:{a.device.id}"}
    svd, eig, lu, solved = map(on_host, results)
    assert_allclose(svd["U"] * svd["S"] @ svd["Vh"], A, atol=1e-11)
    assert_allclose(P @ eig["V"], eig["V"] * eig["W"], atol=1e-10)
    assert_allclose(lu["L"] @ lu["U"], A[lu["perm"]], atol=1e-12)
    assert_allclose(solved["X"], np.linalg.solve(A, B))
    for given, original in ((a, A), (p, P), (b, B)):
        assert_array_equal(given.get(), original)


def host_peak(call):
    """The most host memory that a call holds at once, and its result, even if part of that failed."""

    def result():
        try:
            return call()
        except cs.InaccurateError as error:
            return error.result

    result()  # Imports and kernels are paid for here.
    tracemalloc.start()
    try:
        found = result()
        return tracemalloc.get_traced_memory()[1], found
    finally:
        tracemalloc.stop()


@pytest.fixture
def large(cupy):
    """General, indefinite and definite."""
    a = np.random.default_rng(1).standard_normal((1024, 1024))
    return [cupy.asarray(one) for one in (a, a + a.T, a + a.T + 128 * np.eye(1024))]


CALLS = {
    "svd": lambda a, s, p: cs.svd(a),
    "svd, checked in full": lambda a, s, p: cs.svd(a, center=True, energy=0.9, check="full"),
    "eig": lambda a, s, p: cs.eig(s, fill="upper"),
    "eig with a mass": lambda a, s, p: cs.eig(s, mass=p, smallest=500),
    "solve": lambda a, s, p: cs.solve(a, s, precision="mixed"),
    "least squares": lambda a, s, p: cs.solve(a[:, :900], s),
    "minimum norm": lambda a, s, p: cs.solve(a[:900], s[:900], method="svd"),
    "apply": lambda a, s, p: cs.factor(a, method="qr", apply=s),
}


@pytest.mark.parametrize("name", CALLS)
def test_no_matrix_makes_a_trip_through_the_host(large, name):
    peak, result = host_peak(lambda: CALLS[name](*large))
    assert result.report["status"] == "ok" and peak < large[0].nbytes / 4


@pytest.mark.parametrize("method", ["cholesky", "lu", "qr", "ldl", "tridiagonal", "bidiagonal"])
def test_nor_do_factors_or_the_solves_with_them(large, method):
    a, b = large[2 if method == "cholesky" else 1], large[0]
    peak, result = host_peak(lambda: cs.solve(cs.factor(a, method=method), b))
    assert peak < a.nbytes / 4
    assert_allclose(a.get() @ on_host(result)["X"], b.get(), atol=1e-8)


@pytest.mark.filterwarnings("ignore::cusolve_cli.CusolveWarning")
@pytest.mark.parametrize("in_parts", [False, True])
def test_nor_does_a_stack_whose_members_go_different_ways(cupy, monkeypatch, in_parts):
    if in_parts:
        monkeypatch.setattr(plan, "members_at_once", lambda attempt, facts, machine: min(3, facts.shape[0]))
    a, b = np.random.default_rng(2).standard_normal((2, 8, 512, 512))
    a = a[:, :, :500].copy()
    a[1, :, 0], a[6, :, 3], a[4, 0, 0] = 0, a[6, :, 4], np.nan
    given = cupy.asarray(a), cupy.asarray(b)
    peak, result = host_peak(lambda: cs.solve(*given))
    assert peak < b[0].nbytes
    assert result.report["details"]["rank"] == [500, 499, 500, 500, None, 500, 499, 500]
    x, good = on_host(result)["X"], np.arange(8) != 4
    assert np.isnan(x[4]).all()
    assert_allclose(x[good], np.linalg.pinv(a[good], 1e-10) @ b[good], atol=1e-9)


def test_a_trip_through_the_host_would_show(large):
    assert host_peak(large[0].get)[0] >= large[0].nbytes


def test_a_result_with_no_room_on_the_gpu_is_a_typed_error(cupy):
    a, pool = cupy.asarray(RNG.standard_normal((512, 512))), cupy.cuda.MemoryPool()
    pool.set_limit(size=a.nbytes // 2)
    with cupy.cuda.using_allocator(pool.malloc), pytest.raises(cs.UnavailableError, match="no room"):
        cs.factor(a, device="cpu")


def test_a_result_outlives_later_calls(cupy):
    first = cs.svd(cupy.asarray(A))
    cs.svd(cupy.asarray(P))
    assert_allclose(on_host(first)["S"], scipy.linalg.svdvals(A))


def test_work_queued_on_the_caller_s_stream_is_seen(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        busy = cupy.ones((4096, 4096))
        a = cupy.asarray(A) * (busy @ busy)[0, 0]
        values = on_host(cs.svd(a, values_only=True))["S"]
    assert_allclose(values, 4096 * scipy.linalg.svdvals(A))


def test_cupy_comes_back_even_from_the_cpu_or_beside_numpy(cupy):
    expected = np.linalg.solve(A, B)
    assert_allclose(on_host(cs.solve(cupy.asarray(A), cupy.asarray(B), device="cpu"))["X"], expected)
    assert_allclose(on_host(cs.solve(cupy.asarray(A), B))["X"], expected)
    assert_allclose(on_host(cs.solve(A, cupy.asarray(B)))["X"], expected)


@pytest.mark.parametrize("method", ["cholesky", "lu", "qr", "ldl"])
def test_factors_on_the_gpu_solve_again(cupy, method):
    p = cupy.asarray(P)
    factors = cs.factor(p, method=method)
    p *= 2
    assert_allclose(on_host(cs.solve(factors, cupy.asarray(B)))["X"], np.linalg.solve(P, B))


def test_integers_and_stacks_are_taken(cupy):
    stack = RNG.integers(-9, 9, (3, 2, 5, 4))
    values = on_host(cs.svd(cupy.asarray(stack), values_only=True))["S"]
    assert_allclose(values, np.linalg.svd(stack, compute_uv=False), atol=1e-12)


def test_a_cupyx_sparse_matrix_gives_cupy_arrays(cupy):
    import cupyx.scipy.sparse

    p = cupyx.scipy.sparse.csr_matrix(scipy.sparse.csr_matrix(P))
    assert_allclose(on_host(cs.solve(p, cupy.asarray(B)))["X"], np.linalg.solve(P, B))
    lu = on_host(cs.factor(p, method="lu", device="cpu"))
    assert_allclose((lu["L"] @ lu["U"]).toarray(), P[lu["perm"]][:, lu["col_perm"]], atol=1e-11)


def test_functions_components_ridge_and_check_take_cupy_arrays(cupy):
    a, p, b = map(cupy.asarray, (A, P, B))
    assert_allclose(on_host(cs.func("inv", a))["X"], np.linalg.inv(A), atol=1e-10)
    assert_allclose(on_host(cs.func("sqrt", p))["X"], scipy.linalg.sqrtm(P), atol=1e-11)
    assert_allclose(on_host(cs.svd(a, center=True, approximate=True))["approximation"], A, atol=1e-11)
    assert_allclose(on_host(cs.solve(a, b, ridge=2))["X"], np.linalg.solve(A.T @ A + 2 * np.eye(40), A.T @ B))
    assert cs.check(a, cs.solve(a, b), rhs=b).report["device"] == f"gpu:{a.device.id}"
