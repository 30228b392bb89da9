"""Solve by MINRES, BiCGSTAB, or conjugate gradients with any preconditioner.

A recurrence's own residual drifts, so it only says when to look at the true one.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from cusolve_cli.backends.arrays import Kind
from cusolve_cli.backends.layout import Array, Host, epsilon, unit_scale
from cusolve_cli.backends.recurrence import threads_for_iterating
from cusolve_cli.krylov import recurrences
from cusolve_cli.krylov.effort import Effort
from cusolve_cli.krylov.preconditioners import preconditioner
from cusolve_cli.methods.factorization import probe_vector
from cusolve_cli.methods.iterative.solving import MOST_STEPS, PROBE_RESIDUAL, IteratedSolution, Iteration
from cusolve_cli.methods.members import member_by_member
from cusolve_cli.problem import Fault, Outcome, Problem

_ITERATIONS = {
    "minres": ("MINRES", recurrences.minres),
    "bicgstab": ("BiCGSTAB", recurrences.bicgstab),
    "cg": ("conjugate gradients", recurrences.conjugate_gradients),
}
# The true residual is formed once the estimate has gained what was lacking, within these bounds, or is late.
_LEAST_GAIN, _MOST_GAIN, _LOOK_EVERY = 2, 1e3, 50
# Below the first, an estimate may fall without the true residual. A new run then starts from that.
_MAY_DRIFT, _FOLLOWS = 1e-10, 0.7
# A run has stalled when it has gone as long without gaining a tenth as it took to get there, and this long.
_PATIENCE, _GAIN = 1000, 0.9
_MOST_RESTARTS = 20
_ROUGH, _MOST_GROWTH = 1e-2, 10

Excess = Callable[[Array, Array], float]
"""Given x and its residual: how many times too large that still is."""


class _Recurring(Iteration):
    def __init__(self, problem: Problem, bounded: bool) -> None:
        super().__init__(problem)
        a, self._problem, self._name, self.advice = problem.a, problem, problem.method.name, _advice(problem)
        self.title, self._recurrence = _ITERATIONS[self._name]
        self.products_a_step = 2 if self._name == "bicgstab" else 1
        self.preconditioner = problem.options.precondition or "jacobi"
        self._precondition = preconditioner(a, self.preconditioner, hermitian=self._name != "bicgstab")
        self._effort = Effort(a, problem.method.vector_passes, a.backend.is_gpu, 2) if bounded else None
        self._rows, self._columns = a.equilibration
        self._norm = a.magnitudes("sum", "row", self._rows, self._columns).max()

    def estimate_rcond(self) -> float:
        """From two solves, as Hager's ascent begins. A singular matrix stalls the first, a fault."""
        a, backend, rows, columns = self._a, self.backend, self._rows, self._columns
        probe = probe_vector(a, 1 / rows)
        self.iterations = 0
        x = self._solved(probe, lambda x, r: backend.lengths(r, rows).item() / PROBE_RESIDUAL)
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

    def _size(self, x: Array, kind: Kind, scale: Host) -> np.float64:
        return np.float64(self.backend.magnitudes(x, kind, "column", scale).item())

    def _solve_column(self, column: Array, reduction: float) -> None:
        """To the check's backward error."""
        of_b = self._size(column, "max", self._rows)

        def excess(x: Array, r: Array) -> float:
            size = self._norm * self._size(x, "max", 1 / self._columns) + of_b
            of_r = self._size(r, "max", self._rows)
            return float(of_r / np.maximum(self.goal * size, reduction * of_b)) if of_r else 0

        self.backend.copy(self._solved(column, excess), into=column)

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
        estimate, lacking, last = 1.0, excess(x, r), self.iterations + MOST_STEPS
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


class _Solution(IteratedSolution):
    factors: _Recurring

    def _probe(self) -> dict[int, Fault]:
        if self.problem.options.check == "none":
            return {}
        self.factors.faults = {}
        self.rcond = np.array([self.factors.estimate_rcond()])
        return self._faults_of_probe()


def solve(problem: Problem, bounded: bool = False) -> Outcome:
    """`bounded` gives up after about the time that two factorizations would take."""
    return member_by_member(problem, lambda member: _solve_one(member, bounded))


def _solve_one(problem: Problem, bounded: bool) -> Outcome:
    run = _Recurring(problem, bounded)
    details = {"preconditioner": run.preconditioner, "rcond_from": "two more runs"}
    return _Solution(problem, run).finished("The iteration", **details)


def _advice(problem: Problem) -> str:
    if problem.options.method == "auto" and not (problem.options.tol or problem.options.precondition):
        return "Try --precondition amg, or --min-norm if the matrix is singular."
    return "Try another --precondition, --method lu alone, or --min-norm alone if the matrix is singular."
