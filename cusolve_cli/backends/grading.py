"""The scalings that undo a matrix's uneven rows, and whether it is semidefinite on them."""

from typing import NamedTuple

import numpy as np

from cusolve_cli.backends.layout import Host
from cusolve_cli.backends.operand import DenseOperand, Operand

SAVED_DIGITS = 1e-5
"""The coarsest rounding that is put down to how a file was written."""


class Sizes(NamedTuple):
    """Entry [i, j] counts as of size rows[i] · columns[j]. Divided by that, a typical row has length 1."""

    rows: Host
    columns: Host


def sizes_of(a: Operand | None, shape: tuple[int, int], hermitian: bool) -> Sizes:
    """Of a square operand, or of the identity for None. An empty row counts as the smallest of the others."""
    if a is None:
        return Sizes(np.ones(shape), np.ones(shape))
    graded = a.is_graded(hermitian)[:, None]
    scales, norms = [np.broadcast_to(np.sqrt(a.scale), shape)] * 2, a.scaled_norm
    if graded.any():
        used = a.row_peaks > 0, a.magnitudes("max", "column") > 0
        scales = [
            np.where(graded, np.where(mask, own, (own * mask).max(axis=1, keepdims=True)), even)
            for own, mask, even in zip(a.balanced_scales, used, scales, strict=True)
        ]
        norms = np.sqrt(a.magnitudes("squares", "matrix", *scales))
    root = np.sqrt(np.where(norms > 0, norms, 1) / shape[1] ** 0.5)[:, None]
    return Sizes(root / scales[0], root / scales[1])


def unit_diagonal(mass: Operand, floor: float = 0) -> Host:
    """The symmetric scale that makes a mass's diagonal 1. No entry counts as less than floor · peak."""
    diagonal, peak = mass.diagonal.real.astype(float), np.where(mass.peak > 0, mass.peak, 1)[:, None]
    return np.asarray(np.where(diagonal > floor * peak, diagonal, SAVED_DIGITS * peak) ** -0.5)


def is_semidefinite(a: Operand) -> Host:
    """Whether each Hermitian member is so, to `SAVED_DIGITS` on a unit diagonal."""
    scale = unit_diagonal(a, SAVED_DIGITS)
    sums = a.magnitudes("sum", "row", scale, scale)
    margin = SAVED_DIGITS * np.maximum(sums.max(axis=1, keepdims=True), 1)
    if (2 * a.diagonal.real * scale**2 + margin > sums).all():  # Gershgorin's discs settle it.
        return np.ones(len(sums), bool)
    if isinstance(a, DenseOperand):
        shifted = a.backend.copy(a.array, row_scale=scale, column_scale=scale)
        a.backend.set_diagonal(shifted, margin, add=True)
        return np.asarray(a.backend.potrf(shifted) == 0)
    from cusolve_cli.backends.pencil import Pencil
    from cusolve_cli.backends.sparse import SparseOperand, scaled

    assert isinstance(a, SparseOperand)
    if a.is_clearly_definite:
        return np.ones(1, bool)
    pencil = Pencil(a.with_values(scaled(a.matrix, scale, scale).data), None)
    return np.array([pencil.negatives(-margin.item() / pencil.unit) == 0])
