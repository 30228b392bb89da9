"""TSQR: each block is factored, and the triangles are merged in pairs. It is backward stable at any rank.

The merges form a balanced tree, so their rounding and their memory grow as the logarithm of the rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import DOUBLE_EPSILON, Array, Host, double_type, unit_scale
from cusolve_cli.backends.operand import product
from cusolve_cli.errors import FailedError
from cusolve_cli.methods.dense.cholesky_qr import cholesky_qr, condition_of
from cusolve_cli.streams import Block, Stream
from cusolve_cli.streams.row_file import RowFile

_TALL = 4
# Up to this condition, Q = T·R⁻¹ is orthonormal to about as many roundings.
MILD = 32
_MILD_FOR_SINGLE = 1e7


class Reduced(NamedTuple):
    top: Host
    """R. With a B it is [R, QᴴB; 0, the lengths of the residuals], a small problem with the same answer."""
    q: Array = None


def reduce_block(backend: Backend, a: Array, b: Array = None, with_q: bool = False) -> Reduced:
    _, m, n = a.shape
    rest = None if b is None else backend.copy(b)
    if m >= _TALL * n and (thin := cholesky_qr(backend, a)):
        r, q = thin.r, thin.q() if with_q else None
        projected = None if b is None else thin.project(rest)
    else:
        scale = unit_scale(backend.magnitudes(a, "max", "column"))
        q = backend.copy(a, column_scale=scale)
        tau = backend.geqrf(q)
        r = backend.copy(q[:, :n], part="upper", column_scale=1 / scale)
        if rest is not None:
            backend.ormqr(q, tau, rest, adjoint=True)
            projected, rest = rest[:, :n], rest[:, n:]
        if with_q:
            backend.orgqr(q, tau)
    if rest is None:
        return Reduced(backend.download(r), q)
    upper = [backend.download(r), backend.download(projected)]
    return Reduced(np.block([upper, [np.zeros((1, 1, n)), backend.lengths(rest)[:, None]]]))


def top_of(block: Block) -> Host:
    return reduce_block(block.backend, block.a, block.b).top


def reduce(stream: Stream, step: Callable[[Block], Host] = top_of, nodes: RowFile | None = None) -> Host:
    """The top of all T, in one pass. The Q of each merge goes into `nodes`."""
    tops = stream.each(step)
    top = _merged(stream, tops, nodes, 0, stream.count)
    next(tops, None)  # This ends the pass.
    if not np.isfinite(top).all():
        raise FailedError("The length of a column overflows. Scale the input.")
    return top


def _merged(stream: Stream, tops: Iterator[Host], nodes: RowFile | None, start: int, stop: int) -> Host:
    """The top of blocks start to stop. A merge is filed in `nodes` under the end of its first half."""
    if stop - start == 1:
        return next(tops)
    backend, middle = stream.backend, (start + stop) // 2
    halves = [_merged(stream, tops, nodes, *span) for span in ((start, middle), (middle, stop))]
    pair = backend.upload(np.concatenate(halves, axis=1))
    a, b = pair[:, :, : stream.width], pair[:, :, stream.width :]
    top, q = reduce_block(backend, a, b if b.size else None, with_q=nodes is not None)
    if nodes:
        nodes.store(backend, 2 * (middle - 1) * nodes.columns, q)
    return top


@dataclass(frozen=True)
class Basis:
    """Orthonormal columns as long as T: either T·right, or the blocks' own Q times those of the merges."""

    right: Host
    own: RowFile | None = None
    nodes: RowFile | None = None
    count: int = 1

    @property
    def reads(self) -> bool:
        """Whether its rows take a pass over the matrix."""
        return self.own is None

    def times(self, backend: Backend, small: Host) -> "Basis":
        right = backend.download(product(backend, backend.upload(self.right), backend.upload(small)))
        return Basis(right, self.own, self.nodes, self.count)

    def rows(self, block: Block) -> Array:
        if self.own is None or self.nodes is None:
            return block.times(self.right)
        backend, size = block.backend, self.own.columns
        right, start, stop = backend.upload(self.right), 0, self.count
        while stop - start > 1:
            middle = (start + stop) // 2
            first = (2 * (middle - 1) + (block.index >= middle)) * size
            right = product(backend, self.nodes.load(backend, range(first, first + size)), right)
            start, stop = (middle, stop) if block.index >= middle else (start, middle)
        return product(backend, block.read(self.own), right, in_runs=False)


def default_cutoff(stream: Stream) -> float:
    """max(m, n)·ε, as in memory. In single precision that would reach 1 at ten million rows."""
    return min(stream.length * stream.epsilon, 1e-3)


def is_mild(stream: Stream, condition: float, most: float = MILD) -> bool:
    return condition <= (most if stream.epsilon == DOUBLE_EPSILON else _MILD_FOR_SINGLE)


def kept_basis(stream: Stream, right: Host | None = None) -> tuple[Basis, Host]:
    """Q and R of T·right, at any condition. It takes a pass, and a scratch file as large as Q."""
    size, dtype = stream.width if right is None else right.shape[2], double_type(stream.dtype)
    own, nodes = (stream.new_file((rows, size), dtype) for rows in (stream.length, 2 * stream.count * size))
    r = reduce(stream, partial(_keep_q, right, own), nodes)
    return Basis(np.eye(size, dtype=dtype)[None], own, nodes, stream.count), r


def _keep_q(right: Host | None, own: RowFile, block: Block) -> Host:
    top, q = reduce_block(block.backend, block.a if right is None else block.times(right), with_q=True)
    block.write(own, q)
    return top


def basis_and_triangle(stream: Stream, mild: float = MILD) -> tuple[Basis, Host]:
    """T = Q·R."""
    backend, r = stream.backend, reduce(stream)
    triangle = backend.copy(backend.upload(r))
    if not is_mild(stream, condition_of(backend, triangle, backend.lengths(triangle)), mild):
        return kept_basis(stream)
    inverse = backend.identity(r.shape, r.dtype)
    backend.trsm(triangle, inverse, lower=False)
    return Basis(backend.download(inverse)), r


def signs(values: Host) -> Host:
    """Each over its modulus, and 1 for a zero."""
    return np.asarray(np.where(values == 0, 1, np.sign(values)))
