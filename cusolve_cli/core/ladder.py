"""Make the planned attempts in turn, each on the members that no earlier one got right."""

from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from cusolve_cli import methods
from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Host
from cusolve_cli.checks import Check, Findings, verify
from cusolve_cli.checks.conditioning import judge_conditioning
from cusolve_cli.checks.ranges import edge_of_range
from cusolve_cli.core.job import Job
from cusolve_cli.core.scaling import in_range, scale_back
from cusolve_cli.errors import UnavailableError
from cusolve_cli.methods.selection import select
from cusolve_cli.plan.facts import Attempt
from cusolve_cli.problem import Fault, Outcome, Problem, Structure


class Operands(Protocol):
    def problem(self, attempt: Attempt, backend: Backend, members: Host) -> Problem: ...


@dataclass
class Trial:
    """One attempt on some members. The outcome and the checks count them from 0, in the order given."""

    attempt: Attempt
    backend: Backend
    members: Host
    structure: Structure
    outcome: Outcome
    checks: list[Check]
    routines: list[str]
    stands: Host = field(init=False)
    """The members for which this is the last word."""

    def __post_init__(self) -> None:
        self.stands = np.ones(len(self.members), bool)

    def without(self, *statuses: str) -> Host:
        """The members that have no fault of these kinds."""
        found = np.ones(len(self.members), bool)
        found[[local for local, fault in self.outcome.faults.items() if fault.status in statuses]] = False
        return found

    @property
    def has_result(self) -> Host:
        return self.without("failed")

    @property
    def answers(self) -> Host:
        return np.asarray(self.stands & self.has_result)

    def on_host(self, name: str) -> Host:
        array = self.outcome.arrays[name]
        if isinstance(array, np.ndarray):
            return array
        with self.backend.active():
            return self.backend.download(array)


def climb(job: Job, operands: Operands, attempts: list[Attempt], members: Host) -> list[Trial]:
    """Raises `UnavailableError` if there is no result and the last attempt could not run."""
    trials: list[Trial] = []
    refusal: UnavailableError | None = None
    refused, last_ran = "", False
    for attempt in attempts:
        if attempt.standby and refusal is None:
            continue
        try:
            trial = _try(job, operands, attempt, members)
        except UnavailableError as error:
            # The traceback would keep the attempt's memory alive through the next one.
            refusal, refused, last_ran = UnavailableError(str(error)), attempt.method, False
            _note_attempt(job, attempt, str(error))
            continue
        if attempt.standby:
            job.warn(f"It ran on the CPU, because: {refusal}")
        elif refusal is not None and not last_ran:
            # Another method may write other arrays.
            job.warn(f"It ran by {attempt.method}, because {refused} could not: {refusal}")
        _supersede(trials, trial)
        trials.append(trial)
        last_ran = True
        retry = sorted(local for local, fault in trial.outcome.faults.items() if not fault.final)
        if not retry:
            return trials
        _note_attempt(job, attempt, trial.outcome.faults[retry[0]].message)
        members = members[retry]
    if refusal is not None and not last_ran and not any(trial.answers.any() for trial in trials):
        raise refusal
    return trials


def _note_attempt(job: Job, attempt: Attempt, message: str) -> None:
    entry = {"method": attempt.method, "variant": attempt.variant, "device": attempt.device}
    attempts = job.record["details"].setdefault("attempts", [])
    if all({key: earlier[key] for key in entry} != entry for earlier in attempts):
        attempts.append({**entry, "problem": message.split(". ")[0].rstrip(".")})


def _supersede(earlier: list[Trial], trial: Trial) -> None:
    """A later attempt replaces an earlier one, except where it has no result or no better one."""
    for old in earlier:
        _, in_old, in_new = np.intersect1d(
            old.members, trial.members, assume_unique=True, return_indices=True
        )
        was_ok, is_better = (
            old.without("failed", "inaccurate"),
            trial.without("failed", "inaccurate", "imprecise"),
        )
        keeps = old.answers[in_old] & np.where(was_ok[in_old], ~is_better[in_new], ~trial.has_result[in_new])
        old.stands[in_old] = keeps
        trial.stands[in_new] &= ~keeps
        if not old.answers.any():
            old.outcome.arrays.clear()


def _try(job: Job, operands: Operands, attempt: Attempt, members: Host) -> Trial:
    backend = job.backend(attempt.device)
    backend.routines = {}
    with backend.active():
        given = operands.problem(attempt, backend, members)
        with job.phase("read"):
            problem, scaling = in_range(given)
        with job.phase("compute", backend):
            outcome = methods.run(attempt.method, problem)
        trial = Trial(attempt, backend, members, problem.structure, outcome, [], [])
        if trial.has_result.any():
            trial.checks = _judge(job, attempt.method, problem, outcome)
            with job.phase("compute", backend):
                select(problem, outcome)
                loss = scaling and scale_back(problem, outcome, scaling)
            if loss and not loss.passed[trial.has_result].all():
                trial.checks.append(loss)
                for local in np.flatnonzero(~loss.passed).tolist():
                    fault = _failed_check(loss, local, edge_of_range(given, local) or "Scale the input.")
                    outcome.faults.setdefault(local, replace(fault, final=True))
        else:
            outcome.arrays.clear()
    # The factors that these hold are not needed any more.
    outcome.refine = outcome.inverse = outcome.probe = None
    trial.routines = list(backend.routines)
    return trial


def _judge(job: Job, method: str, problem: Problem, outcome: Outcome) -> list[Check]:
    backend, wanted = problem.backend, problem.options.check != "none"
    found = Findings()
    while wanted or outcome.refine:
        with job.phase("check" if wanted else "compute", backend):
            found = verify(method, problem, outcome)
        if not found.checks or outcome.refine is None:
            break
        with job.phase("compute", backend):
            if not outcome.refine(found.checks[0].values):
                break
    checks = found.checks
    outcome.details |= found.details
    outcome.warnings += found.warnings
    outcome.faults = {
        at: fault for at, fault in found.faults.items() if fault.status != "imprecise"
    } | outcome.faults
    if wanted and checks and problem.options.command == "solve":
        with job.phase("check", backend):
            judge_conditioning(problem, outcome, checks[0].values)
    # Refinement measures the residual even under --check none, and what is known is never hidden.
    for check in checks:
        for local in np.flatnonzero(~check.passed):
            if local not in outcome.faults:
                cause = edge_of_range(problem, int(local)) or check.cause or outcome.likely_cause
                outcome.faults[int(local)] = _failed_check(check, int(local), cause)
    outcome.faults = found.faults | outcome.faults
    return checks if wanted or not all(check.passed.all() for check in checks) else []


def _failed_check(check: Check, local: int, likely_cause: str) -> Fault:
    limit = np.broadcast_to(check.limits, check.values.shape)[local]
    message = f"The check of {check.name} failed: {check.values[local]:.1e} against a limit of {limit:.1e}."
    return Fault(f"{message} {likely_cause or 'Try another --method or --precision.'}", status="inaccurate")
