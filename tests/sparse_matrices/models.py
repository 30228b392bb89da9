"""Sparse matrices with known properties, and independent judges of their results."""

import functools

import numpy as np
from dense.matrices import run_ok
from scipy import sparse

MODES = ["stored-l", "stored-u", "assumed-l", "assumed-u"]
EPS = np.finfo(float).eps


def laplacian(*sides, free=False):
    """Of a grid. A free one has the constant vector as its zero mode."""

    def line(size):
        diagonal = np.full(size, 2.0)
        diagonal[[0, -1]] -= free
        return sparse.diags_array([-np.ones(size - 1), diagonal, -np.ones(size - 1)], offsets=[-1, 0, 1])

    matrix = sparse.csr_array(functools.reduce(sparse.kronsum, map(line, sides)))
    matrix.eliminate_zeros()
    return matrix


def laplacian_values(*sides):
    lines = [4 * np.sin(np.pi * np.arange(1, size + 1) / (2 * size + 2)) ** 2 for size in sides]
    return np.sort(functools.reduce(np.add.outer, lines), axis=None)


def gaussian(shape, dtype="float64", seed=0):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def perturbed(matrix, seed, dtype="float64", size=0.02):
    """With the same pattern, and no symmetry left."""
    values = matrix.data * (1 + size * gaussian(matrix.nnz, dtype, seed))
    return sparse.csr_array((values.astype(dtype), matrix.indices, matrix.indptr), shape=matrix.shape)


def definite(dtype, *sides):
    """A Laplacian, turned by unit factors if it is complex."""
    matrix = laplacian(*sides)
    turns = gaussian(matrix.shape[0], np.result_type(dtype, "d"))
    turns = sparse.diags_array(turns / abs(turns))
    return sparse.csr_array(turns @ matrix @ turns.conj()).astype(dtype)


def scattered(m, n, dtype="float64", seed=0, per_row=4):
    """A random pattern around a strong diagonal, so that it has full rank."""
    rng = np.random.default_rng(seed)
    places = rng.integers(m, size=per_row * m), rng.integers(n, size=per_row * m)
    noise = sparse.coo_array((gaussian(per_row * m, dtype, seed), places), shape=(m, n))
    return sparse.csr_array(noise + 8 * sparse.eye_array(m, n)).astype(dtype)


def arrow(n):
    """Positive definite, with one full row and column of like entries."""
    border = sparse.csr_array(np.full((1, n - 1), 0.1))
    corner = sparse.csr_array([[0.1 * n]])
    return sparse.csr_array(sparse.block_array([[corner, border], [border.T, sparse.eye_array(n - 1)]]))


def backward_error(a, b, x):
    """In units of x's ε, with the residual in extended precision."""
    a, wide = sparse.csr_array(a), np.result_type(a.dtype, x.dtype, np.longdouble)
    r = b.astype(wide) - a.astype(wide) @ x.astype(wide)
    size = abs(a).sum(axis=1).max() * abs(x).max(axis=0) + abs(b).max(axis=0)
    return float((abs(r).max(axis=0) / np.where(size > 0, size, 1)).max() / np.finfo(x.dtype).eps)


def solved(a, b, meant=None, **options):
    """The report of a solve whose X is right for the matrix that is `meant`."""
    result = run_ok("solve", a, b, **options)
    assert result.arrays["X"].shape == b.shape
    assert backward_error(a if meant is None else meant, b, result.arrays["X"]) <= 30, result.report
    return result.report


def saddle_point(side):
    """Poisson's equation in mixed form, which has zeros on a third of its diagonal."""
    difference = sparse.diags_array([-1.0, 1.0], offsets=[-1, 0], shape=(side + 1, side))
    ones = sparse.eye_array(side)
    gradient = sparse.vstack([sparse.kron(difference, ones), sparse.kron(ones, difference)])
    matrix = sparse.block_array(
        [[sparse.eye_array(gradient.shape[0]), gradient], [gradient.T, None]], format="csr"
    )
    matrix.eliminate_zeros()
    return matrix


def consistent_mass(*sides):
    """Of bilinear or trilinear elements. It is not diagonally dominant."""
    lines = [
        sparse.diags_array([1.0, 4.0, 1.0], offsets=[-1, 0, 1], shape=(side, side)) / 6 for side in sides
    ]
    return sparse.csr_array(functools.reduce(sparse.kron, reversed(lines)))


def graph_with_hubs(n):
    """Its Laplacian. Each node joins three earlier ones, and prefers the first."""
    later = np.arange(1, n).repeat(3)
    earlier = (later * np.random.default_rng(0).random(len(later)) ** 2).astype(int)
    links = sparse.csr_array((np.ones(len(later)), (later, earlier)), shape=(n, n))
    return sparse.csr_array(sparse.diags_array((links + links.T).sum(axis=1)) - links - links.T)


def judge_modes(result, a, expected, mass=None):
    """The values are the expected ones, and the vectors are theirs and orthonormal."""
    w, v = result.arrays["W"], result.arrays["V"].astype(complex)
    limit, image = 2000 * np.finfo(w.dtype).eps, v if mass is None else mass @ v
    size = np.median(abs(a).sum(axis=1)) / (
        1 if mass is None else np.median(mass.diagonal()[mass.diagonal() > 0])
    )
    np.testing.assert_allclose(w, expected, atol=limit * size, rtol=limit)
    np.testing.assert_allclose(v.conj().T @ image, np.eye(len(w)), atol=limit)
    assert (abs(a @ v - image * w) <= limit * abs(a).sum(axis=1).max() * abs(v).max(initial=0)).all()
    return result.report
