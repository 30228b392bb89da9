"""A = Q·R, where the long one of the two goes to a file."""

from functools import partial

import numpy as np

from cusolve_cli.backends.layout import Host
from cusolve_cli.methods.streamed.reduction import Basis, basis_and_triangle, reduce_block, signs
from cusolve_cli.problem import Outcome
from cusolve_cli.streams import Block, Stream
from cusolve_cli.streams.row_file import RowFile


def factor(stream: Stream) -> Outcome:
    long = stream.new_file((stream.length, stream.width), stream.dtype, transposed=stream.is_wide)
    if stream.is_wide:
        q = stream.first(_q_of_leading_square)
        stream.run(partial(_write_r, q, long))
        return Outcome({"Q": q.astype(stream.dtype), "R": long})
    basis, r = basis_and_triangle(stream)
    # With a positive diagonal, the factors do not depend on where the blocks were cut.
    turns = signs(r.diagonal(axis1=1, axis2=2))
    basis = basis.times(stream.backend, np.diag(turns[0])[None])
    stream.run(partial(_write_q, basis, long), basis.reads)
    return Outcome({"Q": long, "R": np.triu(turns.conj()[:, :, None] * r).astype(stream.dtype)})


def _write_q(basis: Basis, file: RowFile, block: Block) -> None:
    block.write(file, basis.rows(block))


def _q_of_leading_square(block: Block) -> Host:
    square = block.a[:, : block.a.shape[2]].swapaxes(1, 2)
    return block.backend.download(reduce_block(block.backend, square, with_q=True).q)


def _write_r(q: Host, file: RowFile, block: Block) -> None:
    """Rᵀ = T·Q̄. What is past the diagonal is only rounding."""
    rows = block.times(q.conj())
    block.write(file, rows if block.index else block.backend.copy(rows, into=rows, part="lower"))
