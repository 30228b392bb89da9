"""A[perm][:, perm] = L·D·Lᵀ, or L·D·Lᴴ, by Bunch and Kaufman's pivoting. D has blocks of order 1 and 2."""

from typing import Any

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host, transposed
from cusolve_cli.methods.factorization import (
    Factorization,
    factor_type,
    solved,
    symmetric_scale,
    zero_pivots,
)
from cusolve_cli.problem import Outcome, Problem
from cusolve_cli.products import Band, permutation_of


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
    backend, shape = problem.backend, problem.a.shape
    ldl = LDL(problem, None)
    pivots = backend.read_vectors(ldl.pivots).copy()
    pivots[list(ldl.faults)] = np.arange(1, shape[1] + 1)
    opens_block = (pivots < 0) & (np.cumsum(pivots < 0, axis=1) % 2 == 1)
    # In C order, where rows are quick to swap.
    lower = backend.copy(ldl.packed, part="lower", into=transposed(backend.empty(shape, ldl.dtype)))
    order = _finish_swaps(backend, lower, pivots, opens_block)

    diagonal, subdiagonal = backend.diagonal(lower), backend.diagonal(lower[:, 1:])
    below = np.where(opens_block[:, :-1], subdiagonal, 0)
    above = below.conj() if ldl.conjugated else below
    backend.set_diagonal(lower, 1.0)
    backend.set_diagonal(lower[:, 1:], subdiagonal - below)
    blocks = Band(diagonal, below, above).as_stack(backend, ldl.dtype)
    details = _determinant_and_inertia(diagonal, below, above, opens_block, problem.structure.hermitian)
    details["conjugated"] = ldl.conjugated
    return Outcome({"L": lower, "D": blocks, "perm": order}, details, ldl.faults)


def _finish_swaps(backend: Backend, lower: Array, pivots: Host, opens_block: Host) -> Host:
    """sytrf swaps rows only in the columns still to come. Swap them in the others too, and give the order."""
    steps = np.arange(pivots.shape[1])
    # A block of order 2 swaps its second row, and leaves its own first column alone.
    partners = np.where(opens_block, steps, np.abs(pivots) - 1)
    backend.swap_rows(lower, partners, widths=steps - ((pivots < 0) & ~opens_block))
    return permutation_of(partners, len(steps))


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
