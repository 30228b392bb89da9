"""A CuPy array in gives CuPy arrays out."""

import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import cusolve_cli as cs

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


def test_the_matrix_makes_no_trip_through_the_host(cupy):
    a = cupy.asarray(RNG.standard_normal((1024, 1024)))
    cs.svd(a)  # Imports and kernels are paid for here.
    tracemalloc.start()
    try:
        cs.svd(a)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < a.nbytes / 4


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
