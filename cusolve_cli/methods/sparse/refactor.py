"""A sequence of sparse matrices with one pattern: choose the pivots once, and keep them while they serve."""

from typing import Any

import numpy as np

from cusolve_cli.backends.arrays import Kind
from cusolve_cli.backends.direct import engines
from cusolve_cli.backends.direct.protocol import Factors, Pivoting, Refactorer
from cusolve_cli.backends.layout import Array, Host, double_type
from cusolve_cli.backends.operand import Operand, digits_within
from cusolve_cli.backends.sparse import SparseOperand
from cusolve_cli.errors import UnavailableError
from cusolve_cli.methods.factorization import Factorization, Solution, probe_vector
from cusolve_cli.methods.sparse.direct import SparseFactors, sparse_of
from cusolve_cli.problem import Fault, Findings, Outcome, Problem

# In units of ε. The check allows 30, and a step of refinement costs a good part of a refactorization.
_GOOD_ENOUGH = 10
# An inherited rcond is not trusted this close to ε, or where X shows that it is this many times too high.
_NEAR_SINGULAR = 100
_STALE = 100


class Pivots:
    """What a fresh factorization leaves for the matrices after it."""

    def __init__(self, factors: Factors) -> None:
        self._orders = factors.orders()
        self._ready: tuple[tuple[str, str], Refactorer] | None = None
        self.rcond: Host | None = None
        """Of the fresh factorization, unless the checks were off."""

    def refactorer(self, a: SparseOperand, mode: str) -> Refactorer:
        if self._ready is None or self._ready[0] != (a.backend.name, mode):
            self._ready = (a.backend.name, mode), engines.refactorer(a, *self._orders, mode)
        return self._ready[1]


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


class _FreshSolution(Solution):
    """It leaves its rcond with the pivots."""

    pivots: Pivots

    def conclude(self, errors: Host, residual_norms: Host) -> Findings:
        found = super().conclude(errors, residual_norms)
        self.pivots.rcond = self.rcond
        return found


class _ReusingSolution(Solution):
    """Its factors cannot solve with Aᴴ, so it inherits its rcond, and tests that."""

    inherited: Host | None

    def conclude(self, errors: Host, residual_norms: Host) -> Findings:
        problem, a, self.rcond = self.problem, self.problem.a, self.inherited
        if self.rcond is None:
            return Findings(details={"refinements": self.refinements})
        found = Findings(details={"rcond_from": "the last fresh factorization"})
        if problem.options.check != "none":
            # A matrix that has become singular gives a huge x with a tiny residual, though not for every b.
            probe, inherited = probe_vector(a, 1 / a.equilibration[0]), self.rcond.item()
            pairs = [(problem.second_matrix, self.x), (probe, self.factors.solve(probe))]
            # Only the 1-norm can be compared with the estimate. The ∞-norm is sharper on a local null vector.
            rcond = min(_rcond_bound(a, pairs, "sum"), inherited)
            lowest = min(_rcond_bound(a, pairs, "max"), rcond)
            self.rcond = np.array([rcond])
            self.most_digits = digits_within(4 * problem.epsilon / np.array([lowest]))
            if not (rcond >= inherited / _STALE and lowest >= _NEAR_SINGULAR * problem.epsilon):
                found.faults = {0: Fault(f"With rcond down to {lowest:.1e}, it needs a new estimate.")}
        return found + super().conclude(errors, residual_norms)


def afresh(problem: Problem, pivoting: Pivoting = "threshold") -> Outcome:
    a, series = sparse_of(problem), problem.series
    lu = SparseFactors(problem, double_type(a.dtype), "lu", pivoting)
    solution = _FreshSolution(problem, lu)
    outcome = _outcome(solution, "cpu", **lu.details, refactored=False)
    if lu.factors is None:
        return outcome
    solution.pivots = Pivots(lu.factors)
    series.pattern, series.pivots = a.pattern, solution.pivots
    # Under auto the inputs may have nothing in common, so the set-up waits for a second one of this pattern.
    if problem.options.method != "auto":
        try:
            solution.pivots.refactorer(a, _mode(problem))
        except UnavailableError as error:
            series.pattern = series.pivots = None
            outcome.warnings.append((0, f"The next matrix will be factored afresh too: {error}"))
    return outcome


def reusing(problem: Problem) -> Outcome:
    a, pivots = sparse_of(problem), problem.series.pivots
    solution = _ReusingSolution(problem, Refactored(a, pivots.refactorer(a, _mode(problem))))
    solution.inherited = pivots.rcond
    outcome = _outcome(solution, a.backend.name, refactored=True)
    outcome.likely_cause = "The earlier pivots do not suit this matrix."
    return outcome


def _mode(problem: Problem) -> str:
    return problem.options.unit_diagonal or "stored-l"


def _outcome(solution: Solution, device: str, **details: Any) -> Outcome:
    problem = solution.problem
    outcome = solution.outcome(**details, **problem.phases(factor=device, solve=device))
    if problem.backend.is_gpu:
        outcome.details["unit_diagonal"] = _mode(problem)
    elif problem.options.unit_diagonal:
        message = "--unit-diagonal is a setting of cusolverRf, and has no effect on the CPU."
        outcome.warnings.append((0, message))
    return outcome


def _rcond_bound(a: Operand, pairs: list[tuple[Array, Array]], kind: Kind) -> float:
    """The least ‖b‖ / (‖A‖‖x‖) in the equilibrated system: in the 1-norm for sum, and the ∞-norm for max."""
    (rows, columns), sizes = a.equilibration, a.backend.magnitudes
    norm = a.magnitudes("sum", "column" if kind == "sum" else "row", rows, columns).max()
    of_b = np.hstack([sizes(b, kind, "column", rows) for b, _ in pairs])
    of_x = np.hstack([sizes(x, kind, "column", 1 / columns) for _, x in pairs])
    return float(np.where(of_x == 0, 1, of_b / (norm * of_x)).min())
