"""What the iterations for a linear system share: their goal, and how their outcome is made."""

import math
from abc import abstractmethod

import numpy as np

from cusolve_cli.backends.layout import Array, Host, double_type, epsilon
from cusolve_cli.backends.sparse import SparseOperand
from cusolve_cli.methods.factorization import Factorization, Solution
from cusolve_cli.problem import Fault, Findings, Outcome, Problem

# In units of ε. The check allows 30, and the true residual drifts a little from a recurrence's.
GOAL, _GOOD_ENOUGH = 4, 15
MOST_STEPS = 200_000
PROBE_RESIDUAL = 1e-3
"""A probe has a Gaussian part of variance 1 along each null vector, and no step can reduce that. So a
singular matrix gets below this residual with about this probability."""


class Iteration(Factorization):
    """It stands in for factors. It iterates in double, and stops at the backward error of a direct solve."""

    advice: str
    """What to try if it fails."""
    products_a_step = 1

    def __init__(self, problem: Problem) -> None:
        tol = problem.options.tol
        super().__init__(problem.backend, double_type(problem.a.dtype))
        self._a = problem.a
        self.goal = max(tol / 2, GOAL * epsilon(self.dtype)) if tol else GOAL * problem.epsilon
        self.good_enough = max(tol / problem.epsilon, GOAL) if tol else _GOOD_ENOUGH
        self.iterations, self.last_error = 0, math.inf

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        """A correction has only to make up for what X still lacks."""
        reduction = self.goal / self.last_error / 2
        for index in range(b.shape[2]):
            if not self.faults:
                self._solve_column(b[:, :, index : index + 1], reduction)
        return b

    @abstractmethod
    def _solve_column(self, column: Array, reduction: float) -> None:
        """In place. It may stop once the residual is that share of the column, which is 0 for the first X."""


class IteratedSolution(Solution):
    """The run on b has seen only what b excites. So `rcond` comes from a run on a random vector."""

    factors: Iteration

    def refine(self, errors: Host) -> bool:
        self.factors.last_error = errors.item()
        return super().refine(errors)

    def conclude(self, errors: Host, residual_norms: Host) -> Findings:
        run, a, series = self.factors, self.problem.a, self.problem.series
        steps = run.iterations
        found = Findings(details={"iterations": np.array([steps])}, faults=self._probe())
        if isinstance(a, SparseOperand) and self.problem.backend.is_gpu:
            series.last_iterated, series.products = a.pattern, (steps + run.iterations) * run.products_a_step
        return found + super().conclude(errors, residual_norms)

    def finished(self, title: str, **details: str) -> Outcome:
        problem, run = self.problem, self.factors
        if run.faults:
            return Outcome({}, faults={0: Fault(f"{run.faults[0].message}. {run.advice}")})
        outcome = self.outcome(**details, **problem.phases(solve=problem.backend.name))
        outcome.likely_cause = f"{title} can get no closer on this matrix. {run.advice}"
        return outcome

    @abstractmethod
    def _probe(self) -> dict[int, Fault]:
        """Sets `rcond`, and returns any fault that this shows."""

    def _faults_of_probe(self) -> dict[int, Fault]:
        fact = "when a random b was tried to rule out a singular matrix"
        return {
            member: Fault(f"{fault.message}, {fact}. {self.factors.advice}", status="inaccurate")
            for member, fault in self.factors.faults.items()
        }
