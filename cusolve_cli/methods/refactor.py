"""A sequence of sparse matrices with one pattern: choose the pivots once, and keep them while they serve."""

from typing import Any

import numpy as np
from scipy import sparse

from cusolve_cli.backends.arrays import Kind
from cusolve_cli.backends.cpu import superlu
from cusolve_cli.backends.layout import Array, Host, double_type
from cusolve_cli.backends.operand import Operand, digits_within
from cusolve_cli.backends.sparse import (
    Elimination,
    Refactorer,
    SparseOperand,
    entries_where,
    joined,
    offsets,
)
from cusolve_cli.errors import UnavailableError
from cusolve_cli.methods.factorization import Factorization, solved
from cusolve_cli.methods.settling import probe_vector
from cusolve_cli.methods.sparse_lu import SparseLU, in_mode, sparse_of
from cusolve_cli.problem import Fault, Outcome, Problem

# In units of ε. The check allows 30, and a step of refinement costs a good part of a refactorization.
_GOOD_ENOUGH = 10
# An inherited rcond is not trusted this close to ε, or where X shows that it is this many times too high.
_NEAR_SINGULAR = 100
_STALE = 100
_DOMINANCE = 1e-10


class Pivots:
    """What a fresh factorization leaves for the matrices after it."""

    def __init__(self, factors: superlu.Factors, details: dict[str, Any]) -> None:
        self._orders = factors.perm, factors.col_perm
        self._details = details
        self._ready: tuple[tuple[str, str], Refactorer] | None = None

    @property
    def rcond(self) -> float | None:
        """The checks add it to the details of the fresh solve, unless they are turned off."""
        return float(self._details["rcond"][0]) if "rcond" in self._details else None

    def refactorer(self, a: SparseOperand, mode: str) -> Refactorer:
        if self._ready is None or self._ready[0] != (a.backend.name, mode):
            self._ready = (a.backend.name, mode), self._set_up(a, mode)
        return self._ready[1]

    def _set_up(self, a: SparseOperand, mode: str) -> Refactorer:
        if not a.backend.is_gpu:
            return superlu.CpuRefactorer(a.backend, *self._orders)
        from cusolve_cli.backends.gpu.rf import GpuRefactorer

        return GpuRefactorer(a, full_pattern(a, *self._orders, mode))


def full_pattern(a: SparseOperand, perm: Host, col_perm: Host, mode: str) -> Elimination:
    """Factors with room for every matrix of A's pattern. Their values are those of a stand-in.

    SciPy's own factors leave out each entry that happens to be zero. The stand-in is an M-matrix, in which
    nothing cancels, and is only just diagonally dominant, so that its fill does not decay to an underflow.
    """
    links = a.pattern.filled(np.full(a.matrix.nnz, -1.0))[perm][:, col_perm]
    links = entries_where(links, offsets(links) != 0)
    stand_in = joined(links, sparse.diags_array(np.diff(links.indptr) * (1 + _DOMINANCE) + _DOMINANCE))
    factors = superlu.gstrf(a.backend, stand_in, superlu.GIVEN_ORDER, 0)
    assert factors is not None
    lower, upper = in_mode(*factors.triangles(), mode)
    return Elimination(lower, upper, perm[factors.perm], col_perm[factors.col_perm], mode)


class Refactored(Factorization):
    """With no search for pivots, scaling by powers of two would change no digit, so there is none."""

    def __init__(self, a: SparseOperand, refactorer: Refactorer) -> None:
        super().__init__(a.backend, double_type(a.dtype))
        self._refactorer, self.good_enough = refactorer, _GOOD_ENOUGH
        if not refactorer.refactor(a):
            self.faults = {0: Fault("One of the earlier pivots is now exactly zero.")}

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        assert not adjoint
        return self._refactorer.solve(b)


def solve(problem: Problem, method: str) -> Outcome:
    mode = problem.options.unit_diagonal or "stored-l"
    outcome = _refactored(problem, mode) if problem.variant == "reusing" else _afresh(problem, mode)
    if problem.backend.is_gpu:
        outcome.details["unit_diagonal"] = mode
    elif problem.options.unit_diagonal:
        outcome.warnings.append(
            (0, "--unit-diagonal is a setting of cusolverRf, and has no effect on the CPU.")
        )
    return outcome


def _afresh(problem: Problem, mode: str) -> Outcome:
    a, sequence = sparse_of(problem), problem.carried
    lu = SparseLU(problem, double_type(a.dtype))
    outcome = solved(problem, lu)
    outcome.details |= lu.details | {"refactored": False} | problem.phases(factor="cpu", solve="cpu")
    if lu.factors is None:
        return outcome
    sequence.pattern, sequence.pivots = a.pattern, Pivots(lu.factors, outcome.details)
    # Under auto the inputs may have nothing in common, so the set-up waits for a second one of this pattern.
    if problem.options.method == "refactor":
        try:
            sequence.pivots.refactorer(a, mode)
        except UnavailableError as error:
            sequence.pattern = sequence.pivots = None
            outcome.warnings.append((0, f"The next matrix will be factored afresh too: {error}"))
    return outcome


def _refactored(problem: Problem, mode: str) -> Outcome:
    a, pivots = sparse_of(problem), problem.carried.pivots
    factors = Refactored(a, pivots.refactorer(a, mode))
    outcome = solved(problem, factors)
    if outcome.faults:
        return outcome
    outcome.inverse = None
    outcome.details |= {"refactored": True} | problem.phases(factor=a.backend.name, solve=a.backend.name)
    outcome.likely_cause = "The earlier pivots do not suit this matrix."
    if (inherited := pivots.rcond) is not None:
        outcome.details |= {"rcond": np.array([inherited]), "rcond_from": "the last fresh factorization"}
        outcome.probe = lambda: _test_inherited_rcond(problem, factors, outcome)
    return outcome


def _test_inherited_rcond(problem: Problem, factors: Refactored, outcome: Outcome) -> None:
    """A matrix that has become singular gives a huge x with a tiny residual, though not for every b."""
    a, inherited = problem.a, outcome.details["rcond"].item()
    probe = probe_vector(a, 1 / a.equilibration[0])
    pairs = [(problem.second_matrix, outcome.arrays["X"]), (probe, factors.solve(probe))]
    # Only the 1-norm can be compared with the estimate. The ∞-norm is the sharper on a local null vector.
    rcond = min(_rcond_bound(a, pairs, "sum"), inherited)
    lowest = min(_rcond_bound(a, pairs, "max"), rcond)
    outcome.details["rcond"] = np.array([rcond])
    outcome.details["digits"] = digits_within(4 * problem.epsilon / np.array([lowest]))
    if not (rcond >= inherited / _STALE and lowest >= _NEAR_SINGULAR * problem.epsilon):
        outcome.faults = {0: Fault(f"With rcond down to {lowest:.1e}, it needs a new estimate.")}


def _rcond_bound(a: Operand, pairs: list[tuple[Array, Array]], kind: Kind) -> float:
    """The least ‖b‖ / (‖A‖‖x‖) in the equilibrated system: in the 1-norm for sum, and the ∞-norm for max."""
    (rows, columns), sizes = a.equilibration, a.backend.magnitudes
    norm = a.magnitudes("sum", "column" if kind == "sum" else "row", rows, columns).max()
    of_b = np.hstack([sizes(b, kind, "column", rows) for b, _ in pairs])
    of_x = np.hstack([sizes(x, kind, "column", 1 / columns) for _, x in pairs])
    return float(np.where(of_x == 0, 1, of_b / (norm * of_x)).min())
