"""Run a method that takes one matrix on each member of a dense stack, and join the outcomes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.problem import Outcome, Problem


def member_by_member(problem: Problem, method: Callable[[Problem], Outcome]) -> Outcome:
    batch = problem.a.shape[0]
    if batch == 1:
        return method(problem)
    parts = [method(_member(problem, index)) for index in range(batch)]
    faults = {index: part.faults[0] for index, part in enumerate(parts) if part.faults}
    answered = {index: part for index, part in enumerate(parts) if part.arrays}
    if not answered:
        return Outcome({}, faults=faults)
    outcome = Outcome({}, faults=faults, likely_cause=next(iter(answered.values())).likely_cause)
    outcome.warnings = [(index, message) for index, part in answered.items() for _, message in part.warnings]
    if any(part.cutoff is not None for part in parts):
        outcome.cutoff = np.array([0 if part.cutoff is None else part.cutoff.item() for part in parts])

    def join() -> None:
        outcome.arrays |= _joined(problem, {index: part.arrays for index, part in answered.items()})
        outcome.details |= _joined(problem, {index: part.details for index, part in answered.items()})

    def refine(errors: Host) -> bool:
        stepped = [part.refine(errors[[index]]) for index, part in answered.items() if part.refine]
        if any(stepped):
            join()
        return any(stepped)

    def probe() -> None:
        for index, part in answered.items():
            if part.probe:
                part.probe()
                outcome.details["rcond"][index] = part.details["rcond"].item()
            if part.faults:
                outcome.faults[index] = part.faults[0]

    def next_best(v: Array) -> Host:
        found = np.full(batch, np.nan)
        for index, part in answered.items():
            assert part.next_best is not None
            found[index] = part.next_best(v[index : index + 1]).item()
        return found

    join()
    outcome.refine = refine if any(part.refine for part in parts) else None
    outcome.probe = probe if any(part.probe for part in parts) else None
    outcome.next_best = next_best if any(part.next_best for part in parts) else None
    return outcome


def _member(problem: Problem, index: int) -> Problem:
    def cut(operand: Operand) -> Operand:
        assert isinstance(operand, DenseOperand)
        return DenseOperand(operand.backend, operand.array[index : index + 1])

    exponents = None if problem.value_exponents is None else problem.value_exponents[[index]]
    second = problem.second and cut(problem.second)
    return dataclasses.replace(problem, a=cut(problem.a), second=second, value_exponents=exponents)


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
