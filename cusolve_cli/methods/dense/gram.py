"""The Gram SVD: eigenvectors of BᴴB and a QR, repeated on what they leave unresolved. See docs/gram-svd.md.

The members of a stack finish their columns at different rates. A round works on the widest block that any
has left. In a member with fewer left, the first columns of that block are padding, which each step skips.
"""

import itertools
import math

import numpy as np

from cusolve_cli.backends.arrays import random_block
from cusolve_cli.backends.base import Backend, Triplets
from cusolve_cli.backends.layout import Array, Host, double_type, epsilon, real_type, transposed, unit_scale
from cusolve_cli.commands.eig import two_stage_wins
from cusolve_cli.methods.dense.householder import widened

TAU = 16
"""A singular value is accepted when the entries dropped with it are at most about TAU·ε·σ₁."""
MOST_ROUNDS = 6
# Cholesky QR needs nearly orthogonal columns. This margin keeps their cosines near 1/100 or below.
_CHOLESKY_MARGIN = 100
_SHIFT = 2.0**-10
_PEELING_FROM = _WIDENING_FROM = 512


def gram_svd(backend: Backend, a: Array, vectors: bool, full: bool) -> Triplets:
    """Of a tall column-major stack whose entries are at most about 1. `info` is 1 where it stalled."""
    batch, _, n = a.shape
    if _widening_pays(backend, a):
        return _in_one_round(backend, a, vectors, full)
    values, negative = np.zeros((batch, n)), np.zeros((batch, n), bool)
    finished, stalled = np.zeros(batch, int), np.zeros(batch, bool)
    block, start, active, u, v = a, 0, None, None, None
    for turn in range(MOST_ROUNDS):
        peeled = _dominant_basis(backend, block) if turn == 0 else None
        if peeled is None:
            z, resolved, failed = _directions(backend, block, active, rescale=turn > 0)
        else:
            z, resolved, failed = peeled, False, stalled
        y = backend.matmul(block, z)
        if active is not None:
            backend.set_diagonal(y, ~active, add=True)
        q, r = _orthogonalize(backend, y, resolved, vectors, full and turn == 0)
        if vectors:
            u, v = _accumulate(backend, u, q, start), _accumulate(backend, v, z, start)

        diagonal = backend.diagonal(r).real
        sigma = np.abs(diagonal) if active is None else np.abs(diagonal) * active
        beta = sigma.max(axis=1).astype(float)
        if turn == 0:
            largest = beta
        run = _accepted_run(sigma, active, beta, largest, epsilon(a.dtype))
        run = run if peeled is None else np.ones(batch, int)
        np.copyto(values[:, start:], sigma, where=True if active is None else active)
        if diagonal.min() < 0:
            negative[:, start:] ^= (diagonal < 0) & (np.arange(n - start) < run[:, None])

        stalled |= (finished < n) & (failed | (start + run == finished))
        finished = np.where(stalled, n, start + run)
        if finished.min() == n:
            break
        skip, start = finished.min() - start, finished.min()
        active = None if (finished == start).all() else np.arange(start, n) >= finished[:, None]
        block = backend.copy(r[:, skip:, skip:], row_scale=active, column_scale=active)

    info = (stalled | (finished < n)).astype(int)
    return _sorted(backend, Triplets(u, values.astype(real_type(a.dtype), copy=False), v, info), negative)


def _widening_pays(backend: Backend, a: Array) -> bool:
    batch, m, n = a.shape
    if a.dtype.char not in "fF" or n < _WIDENING_FROM or not backend.has_fast_doubles:
        return False
    return bool(2 * a.itemsize * batch * (3 * m * n + 6 * n * n) < backend.free_bytes())


def _in_one_round(backend: Backend, a: Array, vectors: bool, full: bool) -> Triplets:
    """Of a single-precision stack. Its Gram matrix in double loses only what is below single's rounding."""
    wide = backend.copy(a, double_type(a.dtype))
    if not vectors:
        squares, _, info = _eigenpairs(backend, backend.gram(wide), vectors=False)
        return Triplets(None, np.sqrt(squares[:, ::-1].clip(0)).astype(real_type(a.dtype)), None, info)
    z, resolved, failed = _directions(backend, wide, None, rescale=False)
    y, z = backend.copy(backend.matmul(wide, z), a.dtype), backend.copy(z, a.dtype)
    del wide
    q, r = _orthogonalize(backend, y, resolved, True, full)
    diagonal = backend.diagonal(r).real
    return _sorted(backend, Triplets(q, np.abs(diagonal), z, failed.astype(int)), diagonal < 0)


def _eigenpairs(backend: Backend, z: Array, vectors: bool = True) -> tuple[Host, Array, Host]:
    """Values, vectors and info, from the lower triangle, which may be overwritten."""
    n = z.shape[1]
    if not (backend.is_gpu and two_stage_wins(n, n * vectors, z.dtype, backend.has_fast_doubles)):
        values, info = backend.syevd(z, vectors)
        return values, z, info
    from cusolve_cli.methods.dense.two_stage import eigenpairs, every_vector

    scale = unit_scale(backend.magnitudes(backend.diagonal_view(z), "max", "matrix"))[:, None]
    values, z = eigenpairs(backend, z, z.dtype, scale, True, every_vector if vectors else None)
    return values / scale, z, np.zeros(len(values), int)


def _dominant_basis(backend: Backend, a: Array) -> Array | None:
    """A unitary Z that starts with the first singular vector, if σ₁ > τσ₂, as for positive entries.

    The first round would then accept that one value alone, and power iteration finds it far more cheaply.
    Each step cuts the error by (σ₂/σ₁)², which is how the gap shows.
    """
    batch, _, n = a.shape
    if n < _PEELING_FROM:
        return None
    v = backend.copy(random_block(backend, (batch, n, 1), seed=8), a.dtype)
    before = np.full(batch, np.inf)
    for step in itertools.count():
        image = backend.matmul(a, backend.matmul(a, v), adjoint_a=True)
        backend.copy(image, into=image, row_scale=backend.magnitudes(image, "squares", "column") ** -0.5)
        backend.copy(image, into=v, row_scale=-1, add=True)
        v, change = image, np.sqrt(backend.magnitudes(v, "squares", "matrix"))
        settled = change <= max(TAU, math.sqrt(n)) * epsilon(a.dtype)
        if settled.all():
            break
        if step >= 2 and not (settled | (TAU**2 * change < before)).all():
            return None
        before = change
    tau = backend.geqrf(v)
    z = widened(backend, v, n)
    backend.orgqr(z, tau)
    return z


def _accepted_run(sigma: Host, active: Host | None, beta: Host, largest: Host, eps: float) -> Host:
    """How many leading rows have σ ≥ β²/(τσ₁). If β is down to the rounding of σ₁, all are accepted."""
    threshold = np.where(beta <= eps * largest, 0, beta**2 / (TAU * largest))
    rejected = ~(sigma >= threshold[:, None])
    if active is not None:
        rejected &= active
    first = rejected.argmax(axis=1)
    return np.asarray(np.where(rejected[np.arange(len(first)), first], first, sigma.shape[1]))


def _directions(
    backend: Backend, block: Array, active: Host | None, rescale: bool
) -> tuple[Array, bool, Host]:
    """The Gram matrix's eigenvectors, largest first; whether it resolves them all; and where it failed."""
    _, m, width = block.shape
    z = backend.gram(block)
    peak = backend.magnitudes(backend.diagonal_view(z), "max", "matrix")[:, None]
    if rescale:
        backend.copy(z, into=z, row_scale=unit_scale(peak))
        peak = np.ones((1, 1))
    # A shift moves no eigenvector. Without one, the rounding noise of a matrix such as all ones shrinks at
    # each step of the reduction until it underflows, and cuSOLVER's vectors are no longer orthogonal.
    # A negative diagonal sorts the padding before every true eigenvalue.
    shift = _SHIFT * peak
    backend.set_diagonal(z, shift if active is None else np.where(active, shift, -peak), add=True)
    eigenvalues, z, info = _eigenpairs(backend, z)
    steps, members = np.arange(width), np.arange(len(info))
    pads = 0 if active is None else width - active.sum(axis=1)
    smallest, greatest = eigenvalues[members, np.minimum(pads, width - 1)], eigenvalues[:, -1]
    floor = shift[:, 0] + _CHOLESKY_MARGIN * math.sqrt(m) * epsilon(block.dtype) * greatest
    resolved = bool(((smallest > floor) | (pads == width)).all())
    if active is None:
        return backend.copy(z[:, :, ::-1]), resolved, info > 0
    order = np.where(active, width - 1 + np.reshape(pads, (-1, 1)) - steps, steps)
    z = backend.copy(z, columns=order, row_scale=active, column_scale=active)
    backend.set_diagonal(z, ~active, add=True)
    return z, resolved, info > 0


def _orthogonalize(
    backend: Backend, y: Array, resolved: bool, vectors: bool, full: bool
) -> tuple[Array, Array]:
    """Y = Q·R, in Y's place. R's diagonal is real."""
    _, m, width = y.shape
    if resolved and not (full and m > width):
        lower = backend.gram(y)
        if not backend.potrf(lower).any():
            if vectors:
                backend.trsm(lower, y, lower=True, adjoint=True, right=True)
            return y, transposed(backend.copy(lower, into=lower, part="lower", conjugate=True))
    tau = backend.geqrf(y)
    r = backend.copy(y[:, :width], part="upper")
    if vectors:
        y = widened(backend, y, m if full else width)
        backend.orgqr(y, tau)
    return y, r


def _accumulate(backend: Backend, total: Array, factor: Array, start: int) -> Array:
    if total is None:
        return factor
    columns = total[:, :, start : start + factor.shape[1]]
    backend.copy(backend.matmul(columns, factor), into=columns)
    return total


def _sorted(backend: Backend, triplets: Triplets, negative: Host) -> Triplets:
    u, values, v = triplets.u, triplets.s, triplets.v
    in_order = (values[:, :-1] >= values[:, 1:]).all()
    order = None if in_order else np.argsort(-values, axis=1, kind="stable")
    if order is not None:
        values, negative = np.take_along_axis(values, order, 1), np.take_along_axis(negative, order, 1)
    if u is not None and (order is not None or negative.any()):
        v = backend.copy(v, columns=order, column_scale=np.where(negative, -1, 1))
    if u is not None and order is not None:
        thin = u[:, :, : values.shape[1]]
        backend.copy(backend.copy(thin, columns=order), into=thin)
    return Triplets(u, values, v, triplets.info)
