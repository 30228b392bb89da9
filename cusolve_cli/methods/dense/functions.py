"""The functions of a matrix that follow from its SVD or from its Hermitian eigensystem."""

import numpy as np

from cusolve_cli.backends.base import Jacobi, Triplets
from cusolve_cli.backends.layout import Array, Host, epsilon, relative, transposed
from cusolve_cli.backends.operand import digits_within
from cusolve_cli.methods.dense import hermitian
from cusolve_cli.methods.dense.inverse import whole_gram
from cusolve_cli.methods.dense.svd import not_converged, scaled_triplets
from cusolve_cli.methods.fitting import rank_cutoff
from cusolve_cli.problem import Fault, Outcome, Problem, faults_where

# A rank is clear if the last value that is kept is this many times the first that is dropped, and rounding.
_CLEAR_GAP = 10


class Rank:
    """Which of each member's singular values or eigenvalues count."""

    def __init__(self, problem: Problem, values: Host, cutoff: float) -> None:
        self._problem, self.cutoff = problem, cutoff
        self.shares = relative(values.astype(float), np.abs(values).max(axis=1, keepdims=True))
        self.kept = self.shares > cutoff
        self.count = self.kept.sum(axis=1)
        self.is_short = self.count < values.shape[1]
        self.least_kept = self.shares.min(axis=1, where=self.kept, initial=1)
        self.most_dropped = np.abs(self.shares).max(axis=1, where=~self.kept, initial=0)

    def outcome(self, arrays: dict[str, Array], faults: dict[int, Fault]) -> Outcome:
        details = {"rank": self.count, "condition": np.where(self.count > 0, 1 / self.least_kept, np.inf)}
        return Outcome(arrays, details, faults, cutoff=self.most_dropped)

    def outcome_on_it(self, arrays: dict[str, Array], faults: dict[int, Fault]) -> Outcome:
        """For a result that changes wholly with the rank, and loses a digit for each of the condition's."""
        outcome = self.outcome(arrays, faults)
        outcome.details["digits"] = digits_within(
            self._problem.rounding / (self.least_kept - self.most_dropped)
        )
        outcome.warnings = self._doubts()
        return outcome

    def in_words(self, member: int) -> str:
        return f"rank {self.count[member]} of {self.kept.shape[1]} at --rcond {self.cutoff:.1e}"

    def _doubts(self) -> list[tuple[int, str]]:
        """Where chance or units decided the rank."""
        problem, found = self._problem, []
        floor = np.maximum(self.most_dropped * (problem.options.rcond is None), problem.rounding)
        for member in np.flatnonzero(self.least_kept < _CLEAR_GAP * floor).tolist():
            message = (
                f"The {self.in_words(member)} is in doubt: a value of {self.least_kept[member]:.1e} times "
                "the largest is kept, and no gap parts it from rounding. Choose the cutoff with --rcond."
            )
            found.append((member, message))
        if self.is_short.any():
            is_uneven = problem.a.spread(columns_too=True) * self.cutoff * _CLEAR_GAP > 1
            for member in np.flatnonzero(
                self.is_short & is_uneven & (problem.options.rcond is None)
            ).tolist():
                message = (
                    f"Some rows or columns are so small that the {self.in_words(member)} may come from "
                    "their units alone. Scale them alike, or give a smaller --rcond."
                )
                found.append((member, message))
        return found


def _decomposed(problem: Problem, full: bool = False) -> tuple[Triplets, Rank, dict[int, Fault]]:
    triplets = scaled_triplets(problem, True, full, Jacobi())
    rank = Rank(problem, triplets.s, rank_cutoff(problem))
    return triplets, rank, not_converged(triplets.info, problem.method.name)


def _with_eigenvalues(problem: Problem, v: Array, values: Host) -> Array:
    """V·diag(values)·Vᴴ, for values that are not negative."""
    backend = problem.backend
    return whole_gram(backend, backend.copy(transposed(v), conjugate=True, row_scale=np.sqrt(values)))


def pinv(problem: Problem) -> Outcome:
    backend, (triplets, rank, faults) = problem.backend, _decomposed(problem)
    inverses = np.where(rank.kept, problem.a.scale / triplets.s, 0)
    x = backend.matmul(backend.copy(triplets.v, column_scale=inverses), triplets.u, adjoint_b=True)
    return rank.outcome_on_it({"X": x}, faults)


def polar(problem: Problem) -> Outcome:
    triplets, rank, faults = _decomposed(problem)
    u = problem.backend.matmul(triplets.u, triplets.v, adjoint_b=True)
    p = _with_eigenvalues(problem, triplets.v, triplets.s / problem.a.scale)
    outcome = rank.outcome({"U": u, "P": p}, faults)
    outcome.warnings = [
        (member, f"The matrix has {rank.in_words(member)}, so U is one of many that fit. P is unique.")
        for member in np.flatnonzero(rank.is_short).tolist()
    ]
    return outcome


def null(problem: Problem) -> Outcome:
    """A stack has one shape, so a member with a smaller null space is padded with columns of zeros."""
    backend, (batch, _, n) = problem.backend, problem.a.shape
    triplets, rank, faults = _decomposed(problem, full=problem.is_wide)
    nullity = n - rank.count
    steps = np.arange(nullity.max())
    # The best null vector comes first.
    x = backend.copy(triplets.v, columns=n - 1 - steps[None], column_scale=steps < nullity[:, None])
    backend.normalize_phases(x)
    outcome = rank.outcome_on_it({"X": x}, faults)
    outcome.details["nullity"], outcome.cutoff = nullity, np.full(batch, rank.cutoff)
    for member in np.flatnonzero(nullity == 0).tolist():
        message = (
            f"The matrix has {rank.in_words(member)}, so it has no null vector. Its least singular value is "
            f"{rank.least_kept[member]:.1e} times the largest, and an --rcond above that would drop it."
        )
        outcome.warnings.append((member, message))
    return outcome


def sqrt(problem: Problem) -> Outcome:
    w, v, rank, faults = _semidefinite_eigensystem(problem)
    # A small positive value may well be right, and its root does no harm.
    used = w > 0 if problem.options.rcond is None else rank.kept
    outcome = rank.outcome({"X": _with_eigenvalues(problem, v, np.where(used, np.sqrt(w), 0))}, faults)
    outcome.cutoff = np.abs(rank.shares).max(axis=1, where=~used, initial=0)
    for member in np.flatnonzero((w < 0).any(axis=1)).tolist():
        message = (
            f"Eigenvalues that are negative only by rounding are dropped: {(w[member] < 0).sum()} of them, "
            f"down to {rank.shares[member].min():.1e} times the largest."
        )
        outcome.warnings.append((member, message))
    return outcome


def invsqrt(problem: Problem) -> Outcome:
    w, v, rank, faults = _semidefinite_eigensystem(problem)
    x = _with_eigenvalues(problem, v, np.where(rank.kept, w**-0.5, 0))
    outcome = rank.outcome_on_it({"X": x}, faults)
    for member in np.flatnonzero(rank.is_short).tolist():
        message = (
            f"The matrix has {rank.in_words(member)}. Its other eigenvalues, which are near zero or "
            "negative by rounding, are dropped, so X·A·X is a projector and not I."
        )
        outcome.warnings.append((member, message))
    return outcome


def _semidefinite_eigensystem(problem: Problem) -> tuple[Host, Array, Rank, dict[int, Fault]]:
    found = (hermitian.two_stage if problem.method.name == "two-stage" else hermitian.syevd)(problem)
    w, given = found.arrays["W"].astype(float), problem.options.rcond
    # A matrix that was stored in single precision keeps that rounding in double.
    rounding = problem.rounding * max(epsilon(problem.a.dtype) / problem.epsilon, 1)
    rank = Rank(problem, w, rounding if given is None else given)
    lowest = rank.shares.min(axis=1)

    def indefinite(member: int) -> Fault:
        advice = "func polar takes any matrix, and its P is A with the signs of the eigenvalues dropped"
        if -lowest[member] < 0.1:
            advice = f"If that is noise in its entries, --rcond {-2 * lowest[member]:.0e} drops it"
        return Fault(
            f"The matrix is not positive semidefinite: it has an eigenvalue of {lowest[member]:.1e} times "
            f"the largest in size. {advice}.",
            final=True,
        )

    faults = faults_where(lowest < -max(rank.cutoff, rounding), indefinite)
    return w, found.arrays["V"], rank, faults | found.faults
