"""Solve by MINRES, BiCGSTAB, or conjugate gradients with any preconditioner.

They iterate in double. A recurrence's own residual drifts, so it only says when to look at the true one.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cusolve_cli.backends.layout import Array, Host, double_type, epsilon, unit_scale
from cusolve_cli.backends.recurrence import threads_for_iterating
from cusolve_cli.krylov import recurrences
from cusolve_cli.krylov.effort import Effort
from cusolve_cli.krylov.preconditioners import preconditioner
from cusolve_cli.methods.factorization import Factorization, Solution, probe_vector
from cusolve_cli.methods.members import member_by_member
from cusolve_cli.problem import Fault, Findings, Outcome, Problem

_ITERATIONS = {
    "minres": ("MINRES", recurrences.minres),
    "bicgstab": ("BiCGSTAB", recurrences.bicgstab),
    "cg": ("conjugate gradients", recurrences.conjugate_gradients),
}
# In units of ε, as for `cg.py`.
_GOAL, _GOOD_ENOUGH = 4, 15
# The true residual is formed once the estimate has gained what was lacking, within these bounds, or is late.
_LEAST_GAIN, _MOST_GAIN, _LOOK_EVERY = 2, 1e3, 50
# Below the first, an estimate may fall without the true residual. A new run then starts from that.
_MAY_DRIFT, _FOLLOWS = 1e-10, 0.7
_MOST_STEPS = 200_000
# A run has stalled when it has gone as long without gaining a tenth as it took to get there, and this long.
_PATIENCE, _GAIN = 1000, 0.9
_MOST_RESTARTS = 20
# No step can shrink the probe's Gaussian part along a null vector, so it gets this small with this chance.
_PROBE_RESIDUAL = 1e-3
_ROUGH, _MOST_GROWTH = 1e-2, 10

Excess = Callable[[Array, Array], float]
"""Given x and its residual: how many times too large that still is."""


class Iteration(Factorization):
    def __init__(self, problem: Problem, bounded: bool) -> None:
        a, tol, self._name = problem.a, problem.options.tol, problem.method.name
        super().__init__(a.backend, double_type(a.dtype))
        self._problem, self._a = problem, a
        self.title, self._recurrence = _ITERATIONS[self._name]
        self._goal = max(tol / 2, _GOAL * epsilon(self.dtype)) if tol else _GOAL * problem.epsilon
        self.good_enough = max(tol / problem.epsilon, _GOAL) if tol else _GOOD_ENOUGH
        self.preconditioner = problem.options.precondition or "jacobi"
        self._precondition = preconditioner(a, self.preconditioner, hermitian=self._name != "bicgstab")
        self._effort = Effort(a, problem.method.vector_passes, a.backend.is_gpu, 2) if bounded else None
        self._rows, self._columns = a.equilibration
        self._norm = a.magnitudes("sum", "row", self._rows, self._columns).max()
        self.iterations, self.last_error = 0, math.inf

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        for index in range(b.shape[2]):
            column = b[:, :, index : index + 1]
            if not self.faults:
                self.backend.copy(self._solved(column, self._goal_for(column)), into=column)
        return b

    def estimate_rcond(self) -> float:
        """From two solves, as Hager's ascent begins. A singular matrix stalls the first, a fault."""
        a, backend, rows, columns = self._a, self.backend, self._rows, self._columns
        probe = probe_vector(a, 1 / rows)
        self.iterations = 0
        x = self._solved(probe, lambda x, r: backend.lengths(r, rows).item() / _PROBE_RESIDUAL)
        growth = self._size(x, "sum", 1 / columns) / self._size(probe, "sum", rows)
        if not self.faults:
            signs = backend.upload((np.sign(backend.read_vectors(x)) / columns)[:, :, None])
            goal = _ROUGH * a.shape[1] ** 0.5
            share = 0 if self._name == "bicgstab" else self._share_of(probe, signs, x)
            rest = backend.copy(probe, into=backend.copy(signs), row_scale=-share, add=True)
            y = self._solved(rest, lambda x, r: backend.lengths(r, columns).item() / goal, adjoint=True)
            backend.add_multiple(y, share, x)
            growth = max(growth, self._size(y, "max", 1 / rows))
        return float(min(1 / (growth * a.magnitudes("sum", "column", rows, columns).max()), 1))

    def _share_of(self, solved: Array, b: Array, x: Array) -> complex:
        """For a Hermitian A with A·x = solved: the multiple of x that spares a run on b its slowest part."""
        share = self.backend.dot(x, b) / (self.backend.dot(x, solved) or math.inf)
        sizes = [self.backend.lengths(one, self._columns).item() for one in (solved, b)]
        return share if abs(share) * sizes[0] <= _MOST_GROWTH * sizes[1] else 0

    def _size(self, x: Array, kind: Any, scale: Host) -> np.float64:
        return np.float64(self.backend.magnitudes(x, kind, "column", scale).item())

    def _goal_for(self, b: Array) -> Excess:
        """The check's backward error. A correction has only to make up for what X still lacks."""
        of_b, reduction = self._size(b, "max", self._rows), self._goal / self.last_error / 2

        def excess(x: Array, r: Array) -> float:
            size = self._norm * self._size(x, "max", 1 / self._columns) + of_b
            of_r = self._size(r, "max", self._rows)
            return float(of_r / np.maximum(self._goal * size, reduction * of_b)) if of_r else 0

        return excess

    def _solved(self, b: Array, excess: Excess, adjoint: bool = False) -> Array:
        """Starts again where a recurrence stops short, as BiCGSTAB does after a breakdown."""
        backend, x, r = self.backend, self.backend.zeros(b.shape, self.dtype), b
        watch = _Watch(backend.lengths(b, self._rows).item(), self.iterations)
        for _ in range(_MOST_RESTARTS):
            if excess(x, r) <= 1:
                return x
            if watch.has_stalled or self._is_spent():
                break
            with threads_for_iterating(self._a):
                x, r = self._run(b, x, r, excess, adjoint, watch)
        fact = f"The residual of {self.title} was still {watch.share:.1e} of b after {self.iterations} steps"
        self.faults = self.faults if excess(x, r) <= 1 else {0: Fault(fact)}
        return x

    def _run(
        self, b: Array, x: Array, r: Array, excess: Excess, adjoint: bool, watch: "_Watch"
    ) -> tuple[Array, Array]:
        """One run of the recurrence on x's residual. Returns the new x, and its residual."""
        backend, start, times = self.backend, x, partial(self._a.times, adjoint=adjoint)
        backend.routines[self._name] = None
        scale, step = unit_scale(backend.lengths(r)), backend.zeros(r.shape, self.dtype)
        estimates = self._recurrence(
            backend, times, self._precondition, step, backend.copy(r, row_scale=scale)
        )
        estimate, lacking, last = 1.0, excess(x, r), self.iterations + _MOST_STEPS
        while lacking > 1 and estimate > epsilon(self.dtype) and self.iterations < last:
            target = estimate / min(max(lacking, _LEAST_GAIN), _MOST_GAIN)
            for _ in range(_LOOK_EVERY):
                estimate, self.iterations = next(estimates, math.nan), self.iterations + 1
                if not estimate > target:
                    break
            new = backend.copy(step, into=backend.copy(start), row_scale=1 / scale, add=True)
            left = backend.copy(times(new), into=backend.copy(b), row_scale=-1, add=True)
            if watch.note(backend.lengths(left, self._rows).item(), self.iterations):
                x, r = new, left
            self._problem.on_progress(f"{self.title}, step {self.iterations}, residual {watch.share:.0e}")
            if watch.has_stalled or self._is_spent():
                break
            lacked, lacking = lacking, excess(x, r)
            if estimate <= min(target, _MAY_DRIFT) and lacking > _FOLLOWS * lacked:
                break
        return x, r

    def _is_spent(self) -> bool:
        return bool(self._effort and self._effort.is_spent(self.iterations))


class _Watch:
    """The best residual of a solve so far, and when it last gained."""

    def __init__(self, length: float, step: int) -> None:
        self._first = self._best = length
        self._began = self._gained = step
        self.has_stalled = False

    @property
    def share(self) -> float:
        return self._best / self._first

    def note(self, length: float, step: int) -> bool:
        """False if the run has overflowed."""
        if length < _GAIN * self._best:
            self._best, self._gained = length, step
        waited = step - self._gained
        self.has_stalled = not math.isfinite(length) or waited > max(_PATIENCE, self._gained - self._began)
        return math.isfinite(length)


class _IteratedSolution(Solution):
    factors: Iteration

    def refine(self, errors: Host) -> bool:
        self.factors.last_error = errors.item()
        return super().refine(errors)

    def conclude(self, errors: Host, residual_norms: Host) -> Findings:
        run, found = self.factors, Findings(details={"iterations": np.array([self.factors.iterations])})
        if self.problem.options.check != "none":
            run.faults = {}
            self.rcond = np.array([run.estimate_rcond()])
            if run.faults:
                message = f"{run.faults[0].message}, when a random b was tried to rule out a singular matrix."
                found.faults = {0: Fault(f"{message} {_advice(self.problem)}", status="inaccurate")}
        return found + super().conclude(errors, residual_norms)


def solve(problem: Problem, bounded: bool = False) -> Outcome:
    """`bounded` gives up after about the time that two factorizations would take."""
    return member_by_member(problem, lambda member: _solve_one(member, bounded))


def _solve_one(problem: Problem, bounded: bool) -> Outcome:
    run = Iteration(problem, bounded)
    solution = _IteratedSolution(problem, run)
    if run.faults:
        return Outcome({}, faults={0: Fault(f"{run.faults[0].message}. {_advice(problem)}")})
    details = {"preconditioner": run.preconditioner, "rcond_from": "two more runs"}
    outcome = solution.outcome(**details, **problem.phases(solve=problem.backend.name))
    outcome.likely_cause = f"The iteration can get no closer on this matrix. {_advice(problem)}"
    return outcome


def _advice(problem: Problem) -> str:
    if problem.options.method == "auto" and not (problem.options.tol or problem.options.precondition):
        return "Try --precondition amg, or --min-norm if the matrix is singular."
    return "Try another --precondition, --method lu alone, or --min-norm alone if the matrix is singular."
