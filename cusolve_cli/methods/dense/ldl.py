"""A[perm][:, perm] = L·D·Lᵀ, or L·D·Lᴴ, by Bunch and Kaufman's pivoting. D has blocks of order 1 and 2."""

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host, transposed
from cusolve_cli.methods.determinant import add_determinant
from cusolve_cli.methods.factorization import Factorization, Solution, symmetric_scale, zero_pivots
from cusolve_cli.problem import Outcome, Problem
from cusolve_cli.products import Band, permutation_of


class LDL(Factorization):
    def __init__(self, problem: Problem, scale: Host | None) -> None:
        super().__init__(problem.backend, problem.factor_type, scale, scale)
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


def solve(problem: Problem) -> Outcome:
    return Solution(problem, LDL(problem, symmetric_scale(problem, problem.a.row_peaks))).outcome()


def factor(problem: Problem) -> Outcome:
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
    outcome = Outcome({"L": lower, "D": blocks, "perm": order}, faults=ldl.faults)
    add_determinant(problem, outcome, _pivots(diagonal, below, above, opens_block[:, :-1]), 1, ldl.solve)
    if problem.structure.hermitian:
        outcome.details["inertia"] = _inertia(diagonal, opens_block)
    outcome.details["conjugated"] = ldl.conjugated
    return outcome


def _finish_swaps(backend: Backend, lower: Array, pivots: Host, opens_block: Host) -> Host:
    """sytrf swaps rows only in the columns still to come. Swap them in the others too, and give the order."""
    steps = np.arange(pivots.shape[1])
    # A block of order 2 swaps its second row, and leaves its own first column alone.
    partners = np.where(opens_block, steps, np.abs(pivots) - 1)
    backend.swap_rows(lower, partners, widths=steps - ((pivots < 0) & ~opens_block))
    return permutation_of(partners, len(steps))


def _pivots(diagonal: Host, below: Host, above: Host, opens: Host) -> Host:
    """Numbers whose product is det D. A block gives the pivots of its LU, which cannot overflow."""
    pivots = diagonal.copy()
    np.copyto(pivots[:, :-1], -below, where=opens)
    np.copyto(pivots[:, 1:], above - diagonal[:, :-1] / below * diagonal[:, 1:], where=opens)
    return pivots


def _inertia(diagonal: Host, opens_block: Host) -> Host:
    """The pivoting takes a block of order 2 only where it has one eigenvalue of each sign."""
    signs = np.where(opens_block, 1, np.where(np.roll(opens_block, 1, axis=1), -1, np.sign(diagonal.real)))
    return np.stack([(signs == sign).sum(axis=1) for sign in (1, -1, 0)], axis=1)
