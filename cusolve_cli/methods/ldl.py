"""A[perm][:, perm] = L·D·Lᵀ, or L·D·Lᴴ, by Bunch and Kaufman's pivoting. D has blocks of order 1 and 2."""

from typing import Any

import numpy as np

from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.methods.factorization import (
    Factorization,
    factor_type,
    solved,
    symmetric_scale,
    zero_pivots,
)
from cusolve_cli.problem import Outcome, Problem


class LDL(Factorization):
    def __init__(self, problem: Problem, scale: Host | None) -> None:
        super().__init__(problem.backend, factor_type(problem), scale, scale)
        # A complex matrix that is both is real, and the symmetric routine runs on either device.
        self.conjugated = not problem.structure.symmetric
        self.packed = self.backend.copy(problem.matrix, self.dtype, row_scale=scale, column_scale=scale)
        self.pivots, info = self.backend.sytrf(self.packed, self.conjugated)
        self.faults = zero_pivots(problem, info)

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        # For a complex symmetric A, Aᴴ is its conjugate.
        conjugate = adjoint and not self.conjugated and self.dtype.kind == "c"
        if conjugate:
            self.backend.copy(b, into=b, conjugate=True)
        self.backend.sytrs(self.packed, self.pivots, b, self.conjugated)
        return self.backend.copy(b, into=b, conjugate=True) if conjugate else b


def solve(problem: Problem, method: str) -> Outcome:
    return solved(problem, LDL(problem, symmetric_scale(problem, problem.a.row_peaks)))


def factor(problem: Problem, method: str) -> Outcome:
    backend = problem.backend
    ldl = LDL(problem, None)
    lower = np.tril(backend.download(ldl.packed))
    pivots = backend.read_vectors(ldl.pivots).copy()
    pivots[list(ldl.faults)] = np.arange(1, lower.shape[1] + 1)
    order, opens_block = _apply_swaps(lower, pivots)

    steps = np.arange(lower.shape[1])
    diagonal = lower[:, steps, steps]
    below = np.where(opens_block[:, :-1], lower[:, steps[1:], steps[:-1]], 0)
    lower[:, steps, steps] = 1
    lower[:, steps[1:], steps[:-1]] -= below
    above = below.conj() if ldl.conjugated else below

    blocks = backend.zeros(lower.shape, ldl.dtype)
    for view, values in ((blocks, diagonal), (blocks[:, 1:], below), (blocks[:, :, 1:], above)):
        backend.set_diagonal(view, values)
    details = _determinant_and_inertia(diagonal, below, above, opens_block, problem.structure.hermitian)
    details["conjugated"] = ldl.conjugated
    return Outcome({"L": backend.upload(lower), "D": blocks, "perm": order}, details, ldl.faults)


def _apply_swaps(lower: Host, pivots: Host) -> tuple[Host, Host]:
    """sytrf swaps rows only in the columns still to come. Swap them in the finished ones too.

    Returns the permutation, and where each block of order 2 begins.
    """
    batch, n = pivots.shape
    members = np.arange(batch)
    order = np.tile(np.arange(n, dtype=np.int64), (batch, 1))
    opens_block = (pivots < 0) & (np.cumsum(pivots < 0, axis=1) % 2 == 1)
    for step in range(n):
        # A block of order 2 swaps its second row, and leaves its own first column alone.
        closes = (pivots[:, step] < 0) & ~opens_block[:, step]
        partner = np.where(opens_block[:, step], step, np.abs(pivots[:, step]) - 1)
        order[members, step], order[members, partner] = order[members, partner], order[members, step]
        for chosen, stop in ((members[closes], step - 1), (members[~closes], step)):
            other = partner[chosen]
            lower[chosen, step, :stop], lower[chosen, other, :stop] = (
                lower[chosen, other, :stop],
                lower[chosen, step, :stop],
            )
    return order, opens_block


def _determinant_and_inertia(
    diagonal: Host, below: Host, above: Host, opens_block: Host, hermitian: bool
) -> dict[str, Any]:
    opens = opens_block[:, :-1]
    single = ~(opens_block | np.roll(opens_block, 1, axis=1))
    # The determinant of a block is below·above·(ratio − 1). Formed so, it cannot overflow.
    ratio = (diagonal[:, :-1] / below) * (diagonal[:, 1:] / above)
    of_blocks = np.where(opens, 2 * np.log(np.abs(below)) + np.log(np.abs(ratio - 1)), 0)
    of_singles = np.where(single, np.log(np.abs(diagonal)), 0)
    details = {"log_abs_det": of_blocks.sum(axis=1, dtype=float) + of_singles.sum(axis=1, dtype=float)}
    if hermitian:
        # The pivoting takes a block of order 2 only where it has one eigenvalue of each sign.
        signs, blocks = np.where(single, np.sign(diagonal.real), np.nan), opens.sum(axis=1)
        counts = [
            (signs > 0).sum(axis=1) + blocks,
            (signs < 0).sum(axis=1) + blocks,
            (signs == 0).sum(axis=1),
        ]
        details["inertia"] = np.stack(counts, axis=1)
    return details
