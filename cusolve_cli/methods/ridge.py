"""Ridge regression by any method of least squares. AᴴA is never formed, so the condition is not squared.

For a tall A, x is the least-squares answer of [√L·I; A]·x ≈ [0; b]. For a wide one, it is the end of the
answer of least norm of [√L·I, A]·z = b. Either way only the shorter side of A sets the size of I.
"""

import pkgutil
from dataclasses import replace

import numpy as np

from cusolve_cli.backends.layout import Array, Host, relative, transposed
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.damping import as_least_squares, damping
from cusolve_cli.problem import Findings, Outcome, Problem, Solver


def solve(problem: Problem, by: str) -> Outcome:
    """`by` names the method, as `Method.run` does."""
    (_, m, _), (a, places) = problem.a.shape, _joined(problem)
    inner = replace(problem if problem.is_wide else as_least_squares(problem), a=a)
    outcome: Outcome = pkgutil.resolve_name(f"cusolve_cli.methods.{by}")(inner)
    outcome.details.pop("rank", None)  # It is not A's.
    if outcome.arrays and problem.is_wide:
        ending = _Ending(problem, outcome, places[:, m:])
        outcome.arrays, outcome.solver = {"X": ending.x}, outcome.solver and ending
    elif outcome.solver:
        outcome.solver = _WithRidgeTerm(problem, outcome)
    return outcome


def _joined(problem: Problem) -> tuple[Operand, Host]:
    """The damped matrix, and where each line of its longer side has been put."""
    backend, a, root, (batch, m, n) = problem.backend, problem.a, damping(problem), problem.a.shape
    size, places = min(m, n), np.arange(m + n)[None]
    if not isinstance(a, DenseOperand):
        from scipy import sparse

        from cusolve_cli.backends.sparse import SparseOperand, canonical, sparse_operand

        assert isinstance(a, SparseOperand)
        join = sparse.hstack if problem.is_wide else sparse.vstack
        joined = canonical(join([root.item() * sparse.eye_array(size), a.matrix]))
        return sparse_operand(backend, joined), places
    tall = backend.zeros((batch, m + n, size), np.result_type(a.dtype, problem.dtype))
    backend.set_diagonal(tall, root)
    backend.copy(transposed(a.array) if problem.is_wide else a.array, into=tall[:, size:])
    if not problem.is_wide:
        return DenseOperand(backend, tall), places
    # Householder QR is accurate for small rows, which are A's columns here, only if the large ones lead.
    order = np.argsort(-backend.magnitudes(tall, "max", "row"), axis=1, kind="stable")
    return DenseOperand(backend, transposed(backend.copy(tall, rows=order))), np.argsort(order, axis=1)


class _WithRidgeTerm(Solver):
    """The digits of a fit depend on its whole residual, and the check reports only ‖b − Ax‖."""

    def __init__(self, problem: Problem, outcome: Outcome) -> None:
        assert outcome.solver is not None
        self._problem, self._solver, self._x = problem, outcome.solver, outcome.arrays["X"]

    def refine(self, errors: Host) -> bool:
        return self._solver.refine(errors)

    def conclude(self, errors: Host, residual_norms: Host) -> Findings:
        term = damping(self._problem) * self._problem.backend.lengths(self._x)
        return self._solver.conclude(errors, np.hypot(residual_norms, term))


class _Ending(Solver):
    """x as the part of z that belongs to a wide A."""

    def __init__(self, problem: Problem, outcome: Outcome, places: Host) -> None:
        self._backend, self._solver, self._places = problem.backend, outcome.solver, places
        self._z = outcome.arrays["X"]
        self.x: Array = self._backend.copy(self._z, rows=places)

    def refine(self, errors: Host) -> bool:
        assert self._solver is not None
        is_refined = self._solver.refine(errors)
        self._backend.copy(self._z, rows=self._places, into=self.x)
        return is_refined

    def conclude(self, errors: Host, residual_norms: Host) -> Findings:
        """z has no residual. Its digits count from its own largest entry, which may lie outside x."""
        assert self._solver is not None
        found = self._solver.conclude(errors, np.zeros_like(residual_norms))
        if "digits" in found.details:
            ratios = relative(*(self._backend.magnitudes(one, "max", "column") for one in (self._z, self.x)))
            lost = np.log10(ratios.max(axis=1, initial=1)).round()
            found.details["digits"] = np.fmax(found.details["digits"] - lost, 0).astype(int)
        return found
