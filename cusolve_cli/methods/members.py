"""Run a method that takes one matrix on each member of a dense stack, and join the outcomes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.problem import Findings, Outcome, Problem, Solver


def member_by_member(problem: Problem, method: Callable[[Problem], Outcome]) -> Outcome:
    batch = problem.a.shape[0]
    if batch == 1:
        return method(problem)
    parts = [method(problem.member(index)) for index in range(batch)]
    outcome = Outcome({}, faults={index: part.faults[0] for index, part in enumerate(parts) if part.faults})
    answered = {index: part for index, part in enumerate(parts) if part.arrays}
    if not answered:
        return outcome
    outcome.arrays = _joined(problem, {index: part.arrays for index, part in answered.items()})
    outcome.details = _joined(problem, {index: part.details for index, part in answered.items()})
    outcome.warnings = [(index, message) for index, part in answered.items() for _, message in part.warnings]
    outcome.likely_cause = next(iter(answered.values())).likely_cause
    if any(part.cutoff is not None for part in parts):
        outcome.cutoff = np.array([0 if part.cutoff is None else part.cutoff.item() for part in parts])
    if any(part.shift is not None for part in parts):
        outcome.shift = np.array([np.nan if part.shift is None else part.shift.item() for part in parts])
    outcome.preconditioner = next(iter(answered.values())).preconditioner
    if any(part.solver for part in parts):
        outcome.solver = _EachMember(problem, outcome.arrays["X"], answered)
    return outcome


class _EachMember(Solver):
    def __init__(self, problem: Problem, x: Array, parts: dict[int, Outcome]) -> None:
        self._problem, self._x = problem, x
        self._parts = {index: (part.solver, part.arrays["X"]) for index, part in parts.items() if part.solver}

    def refine(self, errors: Host) -> bool:
        stepped = [index for index, (solver, _) in self._parts.items() if solver.refine(errors[[index]])]
        for index in stepped:
            self._problem.backend.copy(self._parts[index][1], into=self._x[index : index + 1])
        return bool(stepped)

    def conclude(self, errors: Host, residual_norms: Host) -> Findings:
        each = {
            at: solver.conclude(errors[[at]], residual_norms[[at]]) for at, (solver, _) in self._parts.items()
        }
        return Findings(
            details=_joined(self._problem, {at: found.details for at, found in each.items()}),
            warnings=[(at, message) for at, found in each.items() for _, message in found.warnings],
            faults={at: found.faults[0] for at, found in each.items() if found.faults},
        )


def _joined(problem: Problem, parts: dict[int, dict[str, Any]]) -> dict[str, Any]:
    """A member with no result gets zeros, and its fault keeps them from being used."""
    backend, batch, joined = problem.backend, problem.a.shape[0], {}
    for name, first in next(iter(parts.values())).items():
        values = {index: part[name] for index, part in parts.items()}
        if not hasattr(first, "ndim"):
            joined[name] = max(values.values()) if isinstance(first, int) else first
            continue
        shape = (batch, *np.max([value.shape for value in values.values()], axis=0)[1:].tolist())
        dtype = np.result_type(*(value.dtype for value in values.values()))
        if first.ndim == 3:
            joined[name] = backend.zeros((batch, shape[1], shape[2]), dtype)
            for index, value in values.items():
                backend.copy(value, into=joined[name][index : index + 1, :, : value.shape[2]])
        else:
            joined[name] = np.full(shape, np.inf if name == "W" else 0, dtype)
            for index, value in values.items():
                joined[name][(index, *map(slice, value.shape[1:]))] = value[0]
    return joined
