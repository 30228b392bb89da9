"""Blocks of vectors on a device that are orthonormal in a pencil's mass, and the best pairs in their span."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from cusolve_cli.backends.arrays import random_block
from cusolve_cli.backends.layout import DOUBLE_EPSILON, Array, Host
from cusolve_cli.backends.pencil import Pencil
from cusolve_cli.problem import Problem

# In units of ε. The check allows 1000.
_GOAL = 100
_MOST_PASSES = 4
# A unit vector that keeps this much of its squared length when it is projected again was not just rounding.
_KEPT = 0.25


class Ritz(NamedTuple):
    """Ascending values, their vectors, and A·v − λ·B·v."""

    values: Host
    vectors: Array
    residuals: Array
    errors: Host
    """The length of each residual, relative to what its rounding is proportional to."""


def error_goal(problem: Problem) -> float:
    """For `Ritz.errors`. Single precision gets more than it needs, so that close values are told apart."""
    return max(_GOAL * DOUBLE_EPSILON, (problem.options.tol or 0) / 10 or min(problem.epsilon, 1e-10))


def inner(pencil: Pencil, left: Array, right: Array) -> Host:
    """leftᴴ·right, on the host."""
    backend = pencil.backend
    return np.asarray(backend.download(backend.matmul(left, right, adjoint_a=True))[0])


def combined(pencil: Pencil, block: Array, weights: Host, add_to: Array = None) -> Array:
    """block·weights."""
    backend = pencil.backend
    return backend.matmul(block, backend.upload(np.asfortranarray(weights, block.dtype)[None]), add_to=add_to)


def side_by_side(pencil: Pencil, *blocks: Array) -> Array:
    backend, ends = pencil.backend, np.cumsum([block.shape[2] for block in blocks]).tolist()
    whole = backend.empty((1, pencil.size, ends[-1]), pencil.dtype)
    for block, end in zip(blocks, ends, strict=True):
        backend.copy(block, into=whole[:, :, end - block.shape[2] : end])
    return whole


def random_start(pencil: Pencil, width: int, seed: int) -> Array:
    return pencil.backend.copy(random_block(pencil.backend, (1, pencil.size, width), seed), pencil.dtype)


def orthonormal(pencil: Pencil, block: Array, against: Sequence[Array] = (), image: Array = None) -> Array:
    """A basis of what the block adds to these orthonormal ones. `image` is B·block, if that is at hand.

    Where the columns are dependent, their rounding errors give new directions, as long as there are any.
    """
    backend, against = pencil.backend, [basis for basis in against if basis.shape[2]]
    image = pencil.b_block(block) if image is None else image
    for turn in range(_MOST_PASSES if block.shape[2] else 0):
        if against:
            parts = [backend.matmul(basis, image, adjoint_a=True) for basis in against]
            block = block if turn else backend.copy(block)
            for basis, part in zip(against, parts, strict=True):
                backend.matmul(basis, part, factor=-1, add_to=block)
            image = pencil.b_block(block)
        gram = inner(pencil, block, image)
        squares, turns = linalg.eigh(gram)
        if turn and (squares[0] > _KEPT or turn == _MOST_PASSES - 1):
            kept = squares > _KEPT
            return combined(pencil, block, turns[:, kept] / np.sqrt(squares[kept]))
        lengths = np.sqrt(np.abs(gram.diagonal()))
        scale = 1 / np.where(lengths > 0, lengths, np.inf)
        squares, turns = linalg.eigh(scale[:, None] * gram * scale)
        weights = scale[:, None] * turns / np.sqrt(np.maximum(squares, DOUBLE_EPSILON))
        block = combined(pencil, block, weights)
        # A product would carry the rounding of nearly dependent columns along.
        is_tame = pencil.b is not None and squares[0] > DOUBLE_EPSILON**0.5 and against
        image = combined(pencil, image, weights) if is_tame else pencil.b_block(block)
    return block


def ritz(pencil: Pencil, block: Array) -> Ritz:
    """Rayleigh and Ritz's pairs in the span of a nearly orthonormal block."""
    of_a, of_b = pencil.a_block(block), pencil.b_block(block)
    values, turns = linalg.eigh(inner(pencil, block, of_a), inner(pencil, block, of_b))
    return measured(pencil, values, *(combined(pencil, one, turns) for one in (block, of_a, of_b)))


def measured(pencil: Pencil, values: Host, vectors: Array, of_a: Array, of_b: Array) -> Ritz:
    """Pairs with their residuals, given A·V and B·V."""
    backend = pencil.backend
    residuals = backend.copy(of_b, into=backend.copy(of_a), column_scale=-values[None], add=True)
    squares = backend.magnitudes(residuals, "squares", "column", pencil.row_weights)
    shares = np.sqrt(squares / backend.magnitudes(of_b, "squares", "column"))[0]
    return Ritz(values, vectors, residuals, shares / (pencil.typical + np.abs(values)))
