"""The Gram SVD: eigenvectors of BᴴB and a QR, repeated on what they leave unresolved. See docs/gram-svd.md.

The members of a stack finish their columns at different rates. A round works on the widest block that any
has left. In a member with fewer left, the first columns of that block are padding, which each step skips.
"""

import math

import numpy as np

from cusolve_cli.backends.base import Backend, Triplets
from cusolve_cli.backends.layout import Array, Host, epsilon, transposed
from cusolve_cli.methods.qr import widened

TAU = 16
"""A singular value is accepted when the entries dropped with it are at most about TAU·ε·σ₁."""
MOST_ROUNDS = 6
# Cholesky QR needs nearly orthogonal columns. This margin keeps their cosines near 1/100 or below.
_CHOLESKY_MARGIN = 100


def gram_svd(backend: Backend, a: Array, vectors: bool, full: bool) -> Triplets:
    """Of a tall column-major stack whose entries are at most about 1. `info` is 1 where it stalled."""
    batch, _, n = a.shape
    eps = epsilon(a.dtype)
    values, signs = np.zeros((batch, n)), np.ones((batch, n))
    finished, stalled = np.zeros(batch, int), np.zeros(batch, bool)
    block, start, u, v = a, 0, None, None
    for turn in range(MOST_ROUNDS):
        active = np.arange(start, n) >= finished[:, None]
        z, resolved, failed = _directions(backend, block, active)
        q, r = _orthogonalize(
            backend, _rotated(backend, block, z, active), resolved, vectors, full and turn == 0
        )

        diagonal = backend.diagonal(r).real.astype(float)
        sigma = np.where(active, np.abs(diagonal), 0)
        beta = sigma.max(axis=1, keepdims=True)
        if turn == 0:
            largest = beta
        accepted = ~active | (TAU * largest * sigma >= beta**2) | (beta <= eps * largest)
        accepted = np.logical_and.accumulate(accepted, axis=1)
        values[:, start:] += np.where(accepted, sigma, 0)
        signs[:, start:] *= np.where(accepted & (diagonal < 0), -1, 1)
        if vectors:
            u, v = _accumulate(backend, u, q, start), _accumulate(backend, v, z, start)

        reached = start + accepted.sum(axis=1)
        stalled |= (finished < n) & (failed | (reached == finished))
        finished = np.where(stalled, n, reached)
        if finished.min() == n:
            break
        skip, start = finished.min() - start, finished.min()
        left = None if (finished == start).all() else np.arange(start, n) >= finished[:, None]
        block = backend.copy(r[:, skip:, skip:], row_scale=left, column_scale=left)

    info = (stalled | (finished < n)).astype(int)
    return _sorted(backend, Triplets(u, values.astype(a.dtype.char.lower()), v, info), signs)


def _directions(backend: Backend, block: Array, active: Host) -> tuple[Array, bool, Host]:
    """The Gram matrix's eigenvectors, largest first; whether it resolves them all; and where it failed."""
    _, m, width = block.shape
    z, padded = backend.gram(block), not active.all()
    if padded:
        # A negative diagonal sorts the padding before every true eigenvalue.
        peak = backend.diagonal(z).real.max(axis=1, keepdims=True)
        backend.set_diagonal(z, np.where(active, 0, -np.where(peak > 0, peak, 1)), add=True)
    eigenvalues, info = backend.syevd(z)
    floor = _CHOLESKY_MARGIN * math.sqrt(m) * epsilon(block.dtype) * eigenvalues[:, -1:]
    resolved = bool(((eigenvalues > floor) | ~active).all())
    if not padded:
        return backend.copy(z, columns=np.arange(width)[None, ::-1]), resolved, info > 0
    steps, pads = np.arange(width), (~active).sum(axis=1, keepdims=True)
    order = np.where(active, width - 1 + pads - steps, steps)
    z = backend.copy(z, columns=order, row_scale=active, column_scale=active)
    backend.set_diagonal(z, ~active, add=True)
    return z, resolved, info > 0


def _rotated(backend: Backend, block: Array, z: Array, active: Host) -> Array:
    product = backend.matmul(block, z)
    if not active.all():
        backend.set_diagonal(product, ~active, add=True)
    return product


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


def _sorted(backend: Backend, triplets: Triplets, signs: Host) -> Triplets:
    u, values, v = triplets.u, triplets.s, triplets.v
    in_order = (values[:, :-1] >= values[:, 1:]).all()
    order = None if in_order else np.argsort(-values, axis=1, kind="stable")
    if order is not None:
        values, signs = np.take_along_axis(values, order, 1), np.take_along_axis(signs, order, 1)
    if u is not None and (order is not None or (signs < 0).any()):
        v = backend.copy(v, columns=order, column_scale=signs)
    if u is not None and order is not None:
        thin = u[:, :, : values.shape[1]]
        backend.copy(backend.copy(thin, columns=order), into=thin)
    return Triplets(u, values, v, triplets.info)
