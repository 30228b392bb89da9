"""MINRES, BiCGSTAB, and conjugate gradients with any preconditioner: SciPy's on the CPU, CuPy's on a GPU.

They iterate in double. Each library has its own rule for stopping, so the true residual is watched instead.
"""

import contextlib
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cusolve_cli.backends.layout import Array, Host, double_type, epsilon
from cusolve_cli.backends.recurrence import threads_for_iterating
from cusolve_cli.krylov.effort import Effort
from cusolve_cli.krylov.preconditioners import preconditioner
from cusolve_cli.methods.factorization import Factorization, Solution, probe_vector
from cusolve_cli.methods.members import member_by_member
from cusolve_cli.problem import Fault, Findings, Outcome, Problem

_TITLES = {"minres": "MINRES", "bicgstab": "BiCGSTAB", "cg": "conjugate gradients"}
# In units of ε, as for `cg.py`.
_GOAL, _GOOD_ENOUGH = 4, 15
_LOOK_EVERY = 10
_MOST_STEPS = 200_000
# A run has stalled when it has gone as long without gaining a tenth as it took to get there, and this long.
_PATIENCE, _GAIN = 1000, 0.9
_MOST_RESTARTS = 20
# No step can shrink the probe's Gaussian part along a null vector, so it gets this small with this chance.
_PROBE_RESIDUAL = 1e-3
_ROUGH = 1e-2

IsDone = Callable[[Array, Array], bool]
"""Given x and the residual."""


class _Stop(Exception):
    """Raised inside a library's callback, which has no other way to end the run."""


class Iteration(Factorization):
    def __init__(self, problem: Problem, bounded: bool) -> None:
        a, tol, self._name = problem.a, problem.options.tol, problem.method.name
        super().__init__(a.backend, double_type(a.dtype))
        self._problem, self._a, self.title = problem, a, _TITLES[self._name]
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
        x = self._solved(probe, lambda x, r: backend.lengths(r, rows).item() <= _PROBE_RESIDUAL)
        growth = self._size(x, "sum", 1 / columns) / self._size(probe, "sum", rows)
        if not self.faults:
            signs = backend.upload((np.sign(backend.read_vectors(x)) / columns)[:, :, None])
            goal = _ROUGH * a.shape[1] ** 0.5
            y = self._solved(signs, lambda x, r: backend.lengths(r, columns).item() <= goal, adjoint=True)
            growth = max(growth, self._size(y, "max", 1 / rows))
        return float(min(1 / (growth * a.magnitudes("sum", "column", rows, columns).max()), 1))

    def _size(self, x: Array, kind: Any, scale: Host) -> np.float64:
        return np.float64(self.backend.magnitudes(x, kind, "column", scale).item())

    def _goal_for(self, b: Array) -> IsDone:
        """The check's backward error. A correction has only to make up for what X still lacks."""
        of_b, reduction = self._size(b, "max", self._rows), self._goal / self.last_error / 2

        def is_done(x: Array, r: Array) -> bool:
            size = self._norm * self._size(x, "max", 1 / self._columns) + of_b
            return bool(self._size(r, "max", self._rows) <= max(self._goal * size, reduction * of_b))

        return is_done

    def _solved(self, b: Array, is_done: IsDone, adjoint: bool = False) -> Array:
        """Starts again where the library stops short, as BiCGSTAB does after a breakdown."""
        backend, x, r = self.backend, self.backend.zeros(b.shape, self.dtype), b
        watch = _Watch(backend.lengths(b, self._rows).item(), self.iterations)
        for _ in range(_MOST_RESTARTS):
            if is_done(x, r):
                return x
            if watch.has_stalled or self._is_spent():
                break
            x, r = self._run(b, x, r, is_done, adjoint, watch)
        fact = f"The residual of {self.title} was still {watch.share:.1e} of b after {self.iterations} steps"
        self.faults = self.faults if is_done(x, r) else {0: Fault(fact)}
        return x

    def _run(
        self, b: Array, start: Array, r: Array, is_done: IsDone, adjoint: bool, watch: "_Watch"
    ) -> tuple[Array, Array]:
        """One run of the library on a residual. Returns the new x, and its residual."""
        backend, a, latest = self.backend, self._a, [start, r]
        # MINRES is real. A Hermitian matrix is a symmetric one on pairs of reals.
        seen_as = np.dtype(float) if self._name == "minres" else self.dtype

        def vector(stack: Array) -> Any:
            return stack[0, :, 0].view(seen_as)

        def stack(values: Any) -> Array:
            return values.reshape(-1).view(self.dtype).reshape(1, -1, 1)

        def look(step: Any) -> None:
            x = backend.copy(stack(step), into=backend.copy(start), column_scale=size, add=True)
            r = backend.copy(a.times(x, adjoint), into=backend.copy(b), row_scale=-1, add=True)
            if watch.note(backend.lengths(r, self._rows).item(), self.iterations):
                latest[:] = x, r
            self._problem.on_progress(f"{self.title}, step {self.iterations}, residual {watch.share:.0e}")
            if watch.has_stalled or self._is_spent() or is_done(*latest):
                raise _Stop

        def count(step: Any) -> None:
            self.iterations += 1
            if self.iterations % _LOOK_EVERY == 0:
                look(step)

        # The libraries compare some scalars with ε, and so need a right-hand side of size 1.
        other = self._precondition(r) if self._name == "minres" else r
        size = abs(backend.download(backend.matmul(r, other, adjoint_a=True)).item()) ** 0.5
        library, first = backend.iterations(), vector(backend.copy(r, column_scale=1 / np.float64(size)))
        times, inverse = (
            library.LinearOperator(
                (len(first),) * 2, lambda v, apply=apply: vector(apply(stack(v))), dtype=seen_as
            )
            for apply in (lambda x: a.times(x, adjoint), self._precondition)
        )
        backend.routines[self._name], solve = None, getattr(library, self._name)
        goal = {"rtol" if "rtol" in inspect.signature(solve).parameters else "tol": epsilon(self.dtype)}
        with contextlib.suppress(_Stop), threads_for_iterating(a):
            try:
                look(solve(times, first, maxiter=_MOST_STEPS, M=inverse, callback=count, **goal)[0])
            except ValueError:  # MINRES raises it if multigrid is not definite.
                watch.has_stalled = True
        return latest[0], latest[1]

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
