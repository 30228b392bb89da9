"""`solve --min-norm` gives what the pseudo-inverse does, at any size."""

import numpy as np
import pytest
from dense.matrices import DTYPES, run, run_ok
from scipy import linalg, sparse
from sparse_matrices.models import definite, gaussian, graph_with_hubs, laplacian, saddle_point


def judge(a, b, nullity, **options):
    result = run_ok("solve", a, b, min_norm=True, **options)
    x, dense = result.arrays["X"], (a.toarray() if sparse.issparse(a) else a).astype(complex)
    u, s, vh = linalg.svd(dense)
    rank = len(s) - nullity
    expected = (vh[:rank].conj().T / s[:rank]) @ (u[:, :rank].conj().T @ b)
    error, details = linalg.norm(x - expected) / linalg.norm(expected), result.report["details"]
    assert details["rank"] == rank and error <= 100 * np.finfo(x.dtype).eps * s[0] / s[rank - 1]
    assert error <= max(10.0 ** -details["digits"], 1e-13)
    return result.report


def truss(side):
    """A free plane frame of springs, which has three rigid motions."""
    points = np.argwhere(np.ones((side, side))) + 0.2 * gaussian((side**2, 2))
    first, second = np.nonzero(np.triu(linalg.norm(points[:, None] - points, axis=2) < 2.1, 1))
    strains = np.zeros((len(first), side**2, 2))
    strains[range(len(first)), first] = points[first] - points[second]
    strains[range(len(first)), second] = points[second] - points[first]
    strains = sparse.csr_array(strains.reshape(len(first), -1))
    return strains.T @ strains


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_pure_neumann_problem(engine, dtype):
    report = judge(laplacian(13, 11, free=True).astype(dtype), gaussian((143, 3), dtype), 1, engine=engine)
    assert "no solution" in report["warnings"][0]


def test_a_consistent_b_gets_no_warning(engine):
    a = laplacian(13, 11, free=True)
    assert judge(a, a @ gaussian(143), 1, engine=engine)["warnings"] == []


def volumes(n):
    return sparse.diags_array(1 + np.arange(n) % 7 / 3)


FREE = laplacian(9, 8, free=True)
TURNS = sparse.diags_array(np.exp(1j * np.arange(72)))
CONSTRAINED = saddle_point(6)
PROBLEMS = {
    "many parts": (
        sparse.block_diag([laplacian(4, free=True)] * 80 + [sparse.csr_array((3, 3)), laplacian(5)]),
        83,
    ),
    "rigid motions": (sparse.block_diag([truss(6), FREE, truss(5)]), 7),
    "normalized": (volumes(72) @ FREE @ volumes(72), 1),
    "finite volumes": (sparse.block_diag([volumes(72) @ FREE, FREE @ volumes(72)]), 2),
    "magnetic": (TURNS @ FREE @ TURNS.conj(), 1),
    "negative": (-1e9 * FREE, 1),
    "repeated constraint": (
        sparse.block_array([[CONSTRAINED, CONSTRAINED[:, [-1]]], [CONSTRAINED[[-1]], None]]),
        1,
    ),
    "regular": (definite("D", 9, 8), 0),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_other_null_spaces(engine, name):
    a, nullity = PROBLEMS[name]
    judge(sparse.csr_array(a), gaussian(a.shape[0], "D"), nullity, engine=engine)


def test_a_dense_matrix(device):
    judge(FREE.toarray(), gaussian(72), 1, device=device)
    judge(FREE.toarray() + np.eye(72), gaussian(72), 0, device=device)
    assert (
        run("solve", FREE.toarray() * 0.37, np.ones(72), min_norm=False, method="qr").report["status"] != "ok"
    )


def test_a_laplacian_saved_with_few_digits_needs_a_cutoff(engine):
    weights = sparse.triu(FREE, 1) * 1.0
    weights.data *= 1 + np.random.default_rng(0).random(weights.nnz)
    exact = sparse.csr_array(weights + weights.T - sparse.diags_array((weights + weights.T).sum(axis=1)))
    a, b = exact.copy(), gaussian(72)
    a.data = a.data.round(8)
    assert "give --rcond" in run_ok("solve", a, b, min_norm=True, engine=engine).report["warnings"][0]
    x = run_ok("solve", a, b, min_norm=True, rcond=1e-7, engine=engine).arrays["X"]
    np.testing.assert_allclose(x, linalg.pinv(exact.toarray()) @ b, atol=1e-5)


def test_a_large_graph_needs_no_factors(device):
    a, x = sparse.block_diag([graph_with_hubs(10_000)] * 2, format="csr"), gaussian((2, 10_000))
    x -= x.mean(axis=1, keepdims=True)
    result = run_ok("solve", a, a @ x.ravel() + 0.5, min_norm=True, device=device)
    assert (result.report["method"], result.report["details"]["rank"]) == ("cg", 19_998)
    np.testing.assert_allclose(result.arrays["X"], x.ravel(), atol=1e-10)


def test_a_long_chain_keeps_its_small_eigenvalues():
    """They are below n·ε, the cutoff of a dense matrix. Conjugate gradients give way."""
    n = 200_000
    a, x = laplacian(n, free=True), np.cos(np.pi * (np.arange(n) + 0.5) / n)
    result = run_ok("solve", a, 4 * np.sin(np.pi / 2 / n) ** 2 * x, min_norm=True, engine="superlu")
    assert result.report["details"]["rank"] == n - 1
    np.testing.assert_allclose(result.arrays["X"], x, atol=1e-6)


def test_a_null_space_that_is_too_wide_goes_to_the_svd():
    thin = sparse.csr_array(laplacian(300)[:, ::2])
    assert judge(sparse.csr_array(thin @ thin.T), gaussian(300), 150, device="cpu")["method"] == "svd"
