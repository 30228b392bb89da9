"""Ridge regression by any method of least squares. AᴴA is never formed, so the condition is not squared.

For a tall A, x is the least-squares answer of [√L·I; A]·x ≈ [0; b]. For a wide one, it is the end of the
answer of least norm of [√L·I, A]·z = b. Either way only the shorter side of A sets the size of I.
"""

import pkgutil
from dataclasses import replace

import numpy as np

from cusolve_cli.backends.layout import DOUBLE_EPSILON, Array, Host, relative, transposed
from cusolve_cli.backends.operand import DenseOperand, Operand, digits_within, residual
from cusolve_cli.damping import as_least_squares, damping
from cusolve_cli.methods.factorization import NO_CERTAIN_DIGIT
from cusolve_cli.problem import Fault, Findings, Outcome, Problem, Solver

# LSMR takes about 18 steps for each unit of the condition.
_CONDITION_FOR_LSMR = 300
_NO_CERTAIN_DIGIT = f"{NO_CERTAIN_DIGIT} A larger --ridge would help."
_TOO_SMALL = "The ridge is lost in the rounding of A, so X is the answer that a vanishing ridge would give."


def solve(problem: Problem, by: str, bounded: bool = False) -> Outcome:
    """`by` names the method, as `Method.run` does. A `bounded` one runs only if the ridge is large."""
    if bounded and not _condition_bound(problem) <= _CONDITION_FOR_LSMR:
        return Outcome({}, faults={0: Fault("The ridge is too small for a quick iteration.")})
    (_, m, n), (a, places) = problem.a.shape, _joined(problem)
    inner = replace(problem if problem.is_wide else as_least_squares(problem), a=a)
    outcome: Outcome = pkgutil.resolve_name(f"cusolve_cli.methods.{by}")(inner)
    if not outcome.arrays:
        return outcome
    is_short = np.zeros(1, bool)
    if problem.options.ridge:  # What the method says of the rank is not said of A.
        is_short = np.atleast_1d(outcome.details.pop("rank", min(m, n))) < min(m, n)
        outcome.warnings = [(member, _TOO_SMALL) for member in np.flatnonzero(is_short).tolist()]
    if bounded:  # It dropped nothing, and iterated in double.
        outcome.cutoff = np.array([max(m, n) * DOUBLE_EPSILON])
    outcome.solver = ridge = _Ridge(problem, outcome, places[:, m:] if problem.is_wide else None, is_short)
    outcome.arrays = {"X": ridge.x}
    return outcome


def _condition_bound(problem: Problem) -> float:
    """Of the damped matrix, since ‖A‖₂² ≤ ‖A‖₁‖A‖∞."""
    rows, columns = (problem.a.magnitudes("sum", per).max() for per in ("row", "column"))
    return float(np.sqrt(rows) * np.sqrt(columns) / damping(problem).item())


def _joined(problem: Problem) -> tuple[Operand, Host]:
    """The damped matrix, and where each line of its longer side has been put."""
    backend, a, root, (batch, m, n) = problem.backend, problem.a, damping(problem), problem.a.shape
    size, places = min(m, n), np.arange(m + n)[None]
    if not isinstance(a, DenseOperand):
        from scipy import sparse

        from cusolve_cli.backends.sparse import SparseOperand, canonical

        assert isinstance(a, SparseOperand)
        join = sparse.hstack if problem.is_wide else sparse.vstack
        joined = canonical(join([root.item() * sparse.eye_array(size), a.matrix]))
        return a.beside(joined), places
    tall = backend.zeros((batch, m + n, size), np.result_type(a.dtype, problem.dtype))
    backend.set_diagonal(tall, root)
    backend.copy(transposed(a.array) if problem.is_wide else a.array, into=tall[:, size:])
    if not problem.is_wide:
        return DenseOperand(backend, tall), places
    # Householder QR is accurate for small rows, which are A's columns here, only if the large ones lead.
    order = np.argsort(-backend.magnitudes(tall, "max", "row"), axis=1, kind="stable")
    return DenseOperand(backend, transposed(backend.copy(tall, rows=order))), np.argsort(order, axis=1)


class _Ridge(Solver):
    """The method's answer z and its solver, if it has one. For a wide A, x is z's rows in these `places`."""

    def __init__(self, problem: Problem, outcome: Outcome, places: Host | None, is_short: Host) -> None:
        """The method's digits are of another problem where it found the rank short."""
        self._is_short = is_short
        self._problem, self._solver, self._places = problem, outcome.solver, places
        self._z = outcome.arrays["X"]
        self.x: Array = self._z if places is None else problem.backend.copy(self._z, rows=places)

    def refine(self, errors: Host) -> bool:
        is_refined = bool(self._solver and self._solver.refine(errors))
        if is_refined and self._places is not None:
            self._problem.backend.copy(self._z, rows=self._places, into=self.x)
        return is_refined

    def conclude(self, errors: Host, residual_norms: Host) -> Findings:
        """The digits are the better of the method's and the gradient's, which is sharp for a large ridge."""
        problem, backend = self._problem, self._problem.backend
        # The check reports ‖b − Ax‖. The tall problem's residual adds the ridge term. The wide has none.
        whole = np.hypot(residual_norms, damping(problem) * backend.lengths(self.x)) * (not problem.is_wide)
        found = self._solver.conclude(errors, whole) if self._solver else Findings()
        if problem.options.check == "none":
            return found
        # The digits of z count from its own largest entry, which may lie outside x.
        ratios = relative(*(backend.magnitudes(one, "max", "column") for one in (self._z, self.x)))
        own = (
            found.details.get("digits", 0) * ~self._is_short - np.log10(ratios.max(axis=1, initial=1)).round()
        )
        digits = found.details["digits"] = np.fmax(own, self._digits_by_gradient()).astype(int)
        found.warnings = [(member, _NO_CERTAIN_DIGIT) for member in np.flatnonzero(digits == 0).tolist()]
        return found

    def _digits_by_gradient(self) -> Host:
        """x is within ‖Aᴴr − Lx‖/L of the answer. Each unknown is weighted by its column, as in any fit."""
        backend, a, root = self._problem.backend, self._problem.a, damping(self._problem)
        damped, norm = as_least_squares(self._problem), a.scaled_norm[:, None] / a.scale
        gradient = damped.a.times(residual(damped.a, self.x, damped.second_matrix), adjoint=True)
        rounding = (
            DOUBLE_EPSILON * norm * (norm * backend.lengths(self.x) + backend.lengths(damped.second_matrix))
        )
        weights = damped.a.column_lengths / damped.a.column_lengths.max(axis=1, keepdims=True)
        sizes = backend.magnitudes(self.x, "max", "column", weights)
        errors = relative((backend.lengths(gradient) + rounding) / root / root, sizes)
        return digits_within(errors.max(axis=1, initial=0) + self._problem.epsilon)
