"""Seeded systems that are graded, penalized, nearly symmetric, nearly singular or at an end of the range."""

import dataclasses

import numpy as np
from dense.matrices import DTYPES, adjoint, eps, run, wide
from scipy import sparse

# For each way to solve: the form of matrix that it takes, and its options.
WAYS = {
    "auto": ("general", {}),
    "auto definite": ("definite", {}),
    "auto hermitian": ("hermitian", {}),
    "triangular": ("triangular", {}),
    "cholesky": ("definite", {"method": "cholesky"}),
    "lu": ("general", {"method": "lu"}),
    "ldl": ("symmetric", {"method": "ldl"}),
    "qr": ("general", {"method": "qr"}),
    "svd": ("general", {"method": "svd"}),
    "mixed": ("general", {"precision": "mixed"}),
    "mixed definite": ("definite", {"precision": "mixed"}),
    "cg": ("definite", {"method": "cg"}),
    "cg tol": ("definite", {"tol": 1e-4}),
    "tall": ("tall", {}),
    "tall svd": ("tall", {"method": "svd"}),
    "wide": ("wide", {}),
    "wide svd": ("wide", {"method": "svd"}),
    "sparse lu": ("general", {"method": "lu"}),
    "sparse cg": ("definite", {"method": "cg"}),
    "sparse triangular": ("triangular", {"method": "triangular"}),
    "sparse refactor": ("general", {"method": "refactor"}),
    "sparse tall": ("tall", {}),
    "sparse wide": ("wide", {}),
    "saved cholesky": ("definite", {"method": "cholesky"}),
    "saved lu": ("general", {"method": "lu"}),
    "saved ldl": ("symmetric", {"method": "ldl"}),
    "saved qr": ("general", {"method": "qr"}),
    "saved tridiagonal": ("hermitian", {"method": "tridiagonal"}),
    "saved bidiagonal": ("general", {"method": "bidiagonal"}),
    "saved tall": ("tall", {}),
    "saved sparse lu": ("general", {"method": "lu"}),
    "stack": ("general", {}),
    "stack cg": ("definite", {"method": "cg"}),
    "stack tall": ("tall", {}),
    "stack wide svd": ("wide", {"method": "svd"}),
}
TROUBLES = ["none", "rows", "columns", "both", "penalty", "nearly symmetric", "one end", "whole range"]


def system(form, seed):
    """A and B. The seed picks the size, the type, the condition and the trouble."""
    rng = np.random.default_rng(seed)
    dtype, trouble = np.dtype(rng.choice(DTYPES)), TROUBLES[seed % len(TROUBLES)]
    short, more = rng.integers(1, 9), rng.integers(1, 6)
    m, n = short + more * (form == "tall"), short + more * (form == "wide")

    def draw(*shape):
        return rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype.kind == "c" else 0)

    core = _core(rng, draw, form, m, n, eps(dtype))
    rows, columns = _scales(rng, trouble, m, n, np.finfo(dtype))
    is_mirrored = form in ("definite", "hermitian", "symmetric")
    if is_mirrored:
        rows = columns = np.sqrt(rows) * np.sqrt(columns)
    with np.errstate(all="ignore"):
        a = rows[:, None] * core * columns
        if is_mirrored:
            a = np.tril(a) + np.tril(a if form == "symmetric" else a.conj(), -1).T
        if trouble == "penalty":
            held = rng.integers(short, size=2)
            a[held, held] += eps(dtype) ** -rng.uniform(0.5, 2)
        if trouble == "nearly symmetric":
            a = a * (1 + eps(dtype) * 10 ** rng.uniform(0, 2) * np.triu(rng.standard_normal((m, n)), 1))
        count = rng.integers(1, 3)
        b = [draw(m, count), rows[:, None] * draw(m, count), a @ draw(n, count)][rng.integers(3)]
        if rng.random() < 0.25:
            b = b * float(np.finfo(dtype).max) ** rng.uniform(-1.05, 1, count)
        return tuple(np.where(np.abs(x) < np.finfo(dtype).max, x, 1).astype(dtype) for x in (a, b))


def _core(rng, draw, form, m, n, epsilon):
    size = min(m, n)
    smallest = epsilon ** rng.choice([0.02, rng.uniform(0, 1), rng.uniform(0.8, 1.1)])
    values = smallest ** [np.linspace(0, 1, size), np.arange(size) == 1, np.arange(size) > 0][rng.integers(3)]
    left, right = (np.linalg.qr(draw(length, size))[0] for length in (m, n))
    if form in ("definite", "hermitian"):
        a = left * values * (1 if form == "definite" else rng.choice([-1, 1], size)) @ adjoint(left)
        return (a + adjoint(a)) / 2
    a = left * values @ (left if form == "symmetric" else right).T
    if form == "triangular":
        return np.linalg.qr(a)[1]
    holes = (rng.random((m, n)) < 0.6) & ~np.eye(m, n, dtype=bool)
    return np.where(holes, 0, a) if rng.random() < 0.25 else a


def _scales(rng, trouble, m, n, limits):
    rows, columns = (float(limits.eps) ** rng.uniform(-1, 1, length) for length in (m, n))
    if trouble == "one end":
        rows = np.ones(m)
        rows[rng.integers(m)] = rng.choice([float(limits.max) / 2, float(limits.tiny) / 1000])
        return (rows, np.ones(n)) if rng.random() < 0.5 else (np.ones(m), np.resize(rows, n))
    if trouble == "whole range":
        return (float(limits.max) ** rng.uniform(-0.52, 0.5, length) for length in (m, n))
    return rows ** (trouble in ("rows", "both")), columns ** (trouble in ("columns", "both"))


def solve_by(way, a, b, device, seed):
    """The result, also if it is inaccurate."""
    options = WAYS[way][1] | {"device": device}
    if "sparse" in way:
        a = sparse.csr_array(a)
    if way in ("sparse tall", "sparse wide"):  # A small one would be made dense.
        copies = 200 // min(a.shape) + 1
        a, b = sparse.block_diag([a] * copies, format="csr"), np.tile(b, (copies, 1))
    if "mixed" in way:
        a, b = wide(a), wide(b)
    if way == "sparse refactor":
        run("solve", sparse.csr_array(((a != 0) + len(b) * np.eye(len(b))).astype(a.dtype)), b, **options)
    if "stack" in way:
        a, b = np.stack([a, np.eye(*a.shape, dtype=a.dtype)]), np.stack([b, np.ones_like(b)])
    if "saved" not in way:
        return run("solve", a, b, **options)
    result = run("factor", a, **options)
    if seed // len(TROUBLES) % 2:
        result = dataclasses.replace(result, factors=dataclasses.replace(result.factors, original=None))
    return run("solve", result, b, device=device)
