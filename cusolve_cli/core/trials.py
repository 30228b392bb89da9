"""Make a job's attempts on as many members at a time as fit. A later one retries those with a fault."""

import functools
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cusolve_cli.backends.base import Backend, FactorsTooLargeError
from cusolve_cli.backends.layout import Host
from cusolve_cli.commands.facts import Structure
from cusolve_cli.core import plan
from cusolve_cli.core.job import Job
from cusolve_cli.core.operands import DenseOperands, Operands
from cusolve_cli.core.plan import Attempt, StructureError, stays_sparse
from cusolve_cli.core.scaling import edge_of_range, in_range, scale_back
from cusolve_cli.errors import InvalidInputError, UnavailableError
from cusolve_cli.problem import Answer, Check, Fault, Findings, Outcome, Problem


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
    """The members whose outcome no other trial has replaced."""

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
        """The members that get their arrays from this trial."""
        return np.asarray(self.stands & self.has_result) if self.outcome.faults else self.stands.copy()

    @property
    def count(self) -> int:
        """How many members get their arrays from it."""
        return int(np.count_nonzero(self.answers))

    @property
    def has_whole_stack(self) -> bool:
        """Whether its arrays hold the answers of the other trials too."""
        return False

    def first_values(self, name: str) -> Host:
        """The spectrum of the first member that it answers."""
        return np.asarray(self.outcome.arrays[name][self.answers.argmax()])

    def on_host(self, name: str) -> Host:
        array = self.outcome.arrays[name]
        if isinstance(array, np.ndarray):
            return array
        with self.backend.active():
            return self.backend.download(array)


@dataclass
class Tally:
    """All that a job has found. Members are counted in the whole stack."""

    trials: list[Trial] = field(default_factory=list)
    defects: dict[int, str] = field(default_factory=dict)
    warnings: list[tuple[int, str]] = field(default_factory=list)

    @property
    def answering(self) -> list[Trial]:
        """The trials that give some member its arrays."""
        return [trial for trial in self.trials if trial.count]


Try = Callable[[Job, Operands[Any], Attempt, Host], Trial]
"""Makes one attempt on some members. The default computes a result, and `check` has one that is given it."""


def run_stack(job: Job, try_: Try | None = None) -> Tally:
    tally = run_spans(job, try_=try_)
    answering = tally.answering
    if any("conjugated" in trial.outcome.details for trial in answering):
        _agree_on_conjugation(answering)
    if len({frozenset(trial.outcome.arrays) for trial in answering}) < 2:
        return tally
    # A result has one set of arrays, so the whole stack takes the most general method that any member needs.
    used = {trial.attempt.method.name for trial in answering}
    del tally, answering
    return run_spans(job, only=[one.name for one in job.options.command.methods if one.name in used][-1])


def run_spans(
    job: Job, only: str | None = None, by_structure: bool = False, try_: Try | None = None
) -> Tally:
    """`by_structure` plans each kind of member on its own, as if they were separate inputs."""
    batch, tally, start = job.facts.shape[0], Tally(), 0
    if batch == 0:
        raise InvalidInputError(f"It is a stack of no matrices, of shape {job.header.shape}.")
    while start < batch:
        operands = _read_span(job, start)
        tally.defects |= operands.defects
        tally.warnings += operands.warnings
        groups = operands.structure_groups() if by_structure else operands.kinds()
        trials: list[Trial] = []
        for members in filter(len, groups):
            trials += _climb(job, operands, _plan(job, operands, members, only), members, try_ or _try)
        for trial in trials:
            _finish(job, trial, operands)
        tally.trials += trials
        start += len(operands.members)
        del operands
    return tally


def _agree_on_conjugation(trials: list[Trial]) -> None:
    """A result says once whether it ends in Lᵀ or in Lᴴ. A member that is real suits either."""
    if all(trial.structure.symmetric for trial in trials):
        return
    if not all(trial.structure.hermitian for trial in trials):
        raise InvalidInputError(
            "Some of its matrices are Hermitian and others complex symmetric, and one ldl result cannot hold "
            "both kinds. Split the stack, or use --method lu."
        )
    for trial in trials:
        trial.outcome.details["conjugated"] = True


def _read_span(job: Job, start: int) -> Operands[Any]:
    """Read as many members as fit on the planned device, or else on the CPU. A sparse A stays on the host."""
    facts = replace(job.facts, shape=(job.facts.shape[0] - start, *job.facts.shape[1:]))
    with job.phase("startup"):
        attempts = plan.attempts(facts, job.options_of_a, job.session)
    first, spare = attempts[0], next((one for one in attempts if one.standby), None)
    job.record["device"] = first.device
    if stays_sparse(facts, job.options_of_a):
        from cusolve_cli.core.sparse_operands import SparseOperands

        return SparseOperands(job)

    def read(attempt: Attempt) -> DenseOperands:
        backend = job.backend(attempt.device)
        # Later rungs get room too, where that leaves at least one member.
        rungs = [one for one in attempts if one.device == attempt.device]
        room = min(plan.members_at_once(one, facts, job.session) for one in rungs)
        return DenseOperands(job, backend, start, start + max(room, 1))

    try:
        return read(first)
    except UnavailableError as error:
        if spare is None:
            raise
        job.warn(f"It ran on the CPU, because: {error}")
    job.options_of_a = job.options_of_a.but(device="cpu")
    return read(spare)


def _plan(job: Job, operands: Operands[Any], members: Host, only: str | None) -> list[Attempt]:
    shape = (len(members), *job.facts.shape[1:])
    facts = replace(job.facts, shape=shape, structure=operands.structure(members), held=operands.held)
    try:
        with job.phase("startup"):
            attempts = plan.attempts(facts, job.options_of_a, job.session)
    except StructureError as error:
        raise InvalidInputError(operands.explain(error)) from None
    return [attempt for attempt in attempts if only in (None, attempt.method.name)]


def _finish(job: Job, trial: Trial, operands: Operands[Any]) -> None:
    arrays = trial.outcome.arrays
    if operands.means is not None and arrays:
        arrays["mean"] = operands.means[trial.members - operands.members[0]].astype(job.facts.dtype)
    if operands.asymmetry is not None:
        trial.outcome.details["asymmetry"] = operands.asymmetry[trial.members - operands.members[0]]
    # A caller whose input is on a GPU gets the result there, so it must have the room anyway.
    if len(operands.members) < job.facts.shape[0] and not job.facts.resident:
        with job.phase("compute"):
            arrays.update({name: trial.on_host(name) for name in arrays})


def _climb(
    job: Job, operands: Operands[Any], attempts: list[Attempt], members: Host, try_: Try
) -> list[Trial]:
    """Raises `UnavailableError` if there is no result and the last attempt could not run."""
    trials: list[Trial] = []
    refusal: UnavailableError | None = None
    refused, last_ran, out_of_room = "", False, set[str | None]()
    for attempt in attempts:
        method = attempt.method
        if (attempt.standby and refusal is None) or (method.holds and method.engine in out_of_room):
            continue
        try:
            trial = try_(job, operands, attempt, members)
        except UnavailableError as error:
            # The traceback would keep the attempt's memory alive through the next one.
            refusal, refused, last_ran = UnavailableError(str(error)), method.name, False
            _note_attempt(job, attempt, str(error))
            if isinstance(error, FactorsTooLargeError) and (sparse := job.options.command.sparse):
                out_of_room |= {method.engine, "superlu"}  # No engine needs more than SuperLU.
                refusal = UnavailableError(f"{error} {sparse.without_factors}".strip())
            continue
        if attempt.standby and not method.last_resort:
            job.warn(f"It ran on the CPU, because: {refusal}")
        elif refusal is not None and not last_ran:
            # Another method may write other arrays.
            job.warn(f"It ran by {method.name}, because {refused} could not: {refusal}")
        _supersede(trials, trial)
        trials.append(trial)
        last_ran = not method.last_resort
        retry = sorted(local for local, fault in trial.outcome.faults.items() if not fault.final)
        if not retry:
            return trials
        _note_attempt(job, attempt, trial.outcome.faults[retry[0]].message)
        members = members[retry]
    if refusal is not None and not last_ran and not any(trial.answers.any() for trial in trials):
        raise refusal
    return trials


def _note_attempt(job: Job, attempt: Attempt, message: str) -> None:
    entry = attempt.entry
    attempts = job.record["details"].setdefault("attempts", [])
    if all({key: earlier[key] for key in entry} != entry for earlier in attempts):
        attempts.append({**entry, "problem": message.split(". ")[0].rstrip(".")})


def _supersede(earlier: list[Trial], trial: Trial) -> None:
    """A later attempt replaces an earlier one, except where it has no result or no better one."""
    for old in earlier:
        _, in_old, in_new = np.intersect1d(
            old.members, trial.members, assume_unique=True, return_indices=True
        )
        was_ok = old.without("failed", "inaccurate")
        is_better = trial.without("failed", "inaccurate", "imprecise")
        keeps = old.answers[in_old] & np.where(was_ok[in_old], ~is_better[in_new], ~trial.has_result[in_new])
        old.stands[in_old] = keeps
        trial.stands[in_new] &= ~keeps
        if not old.answers.any():
            old.outcome.arrays.clear()


def run_method(problem: Problem) -> Outcome:
    if 0 in problem.a.shape:
        outcome: Outcome = declared("methods", problem.options.command.empty)(problem)
    else:
        outcome = declared("methods", problem.method.run)(problem, **problem.method.arguments)
    return outcome


def verify(problem: Problem, answer: Answer) -> Findings:
    """Run the command's check. An input with no entries has nothing to check."""
    if any(0 in operand.shape for operand in (problem.a, problem.second) if operand):
        return Findings()
    found: Findings = declared("checks", problem.options.command.check)(problem, answer)
    return found


@functools.cache
def declared(package: str, name: str) -> Callable[..., Any]:
    """The function that a declaration names as `module:function`. So a job imports only what it runs."""
    found: Callable[..., Any] = pkgutil.resolve_name(f"cusolve_cli.{package}.{name}")
    return found


def _try(job: Job, operands: Operands[Any], attempt: Attempt, members: Host) -> Trial:
    """Scale, compute, check, select, and scale back."""
    backend = job.backend(attempt.device)
    backend.routines = {}
    with job.phase("startup"):
        declared("methods", attempt.method.run)
    with backend.active():
        given = operands.problem(attempt, backend, members)
        with job.phase("read"):
            problem, scaling = in_range(given)
        with job.phase("compute", backend):
            outcome = run_method(problem)
        trial = Trial(attempt, backend, members, problem.structure, outcome, [], [])
        if trial.has_result.any():
            trial.checks = _judge(job, problem, outcome)
            with job.phase("compute", backend):
                _select(problem, outcome)
                loss = scaling and scale_back(problem, outcome, scaling)
                if derive := given.options.command.derive:
                    declared("methods", derive)(given, outcome)
            if loss and not loss.passed[trial.has_result].all():
                trial.checks.append(loss)
                for local in np.flatnonzero(~loss.passed).tolist():
                    fault = failed_check(loss, local, edge_of_range(given, local) or "Scale the input.")
                    outcome.faults.setdefault(local, replace(fault, final=True))
        else:
            outcome.arrays.clear()
    outcome.solver = None  # This frees its factors.
    trial.routines = list(backend.routines)
    return trial


def _judge(job: Job, problem: Problem, outcome: Outcome) -> list[Check]:
    """Check the outcome, refining a solution while that gains, and add the findings to it."""
    backend, solver, is_checked = problem.backend, outcome.solver, problem.options.check != "none"
    found, phase = Findings(), "check" if is_checked else "compute"
    while is_checked or solver:
        with job.phase(phase, backend):
            found = verify(problem, outcome)
        if not (solver and found.checks):
            break
        with job.phase("compute", backend):
            is_refined = solver.refine(found.checks[0].values)
        if not is_refined:
            with job.phase(phase, backend):
                found += solver.conclude(found.checks[0].values, found.details["residual_norm"])
            break
    outcome.details |= found.details
    outcome.warnings += found.warnings
    # A member keeps its most telling fault: the method's, a finding, a failed check, or a lack of precision.
    faults = {at: fault for at, fault in found.faults.items() if fault.status != "imprecise"} | outcome.faults
    for check in found.checks:
        for local in np.flatnonzero(~check.passed).tolist():
            if local not in faults:
                cause = edge_of_range(problem, local) or check.cause or outcome.likely_cause
                faults[local] = failed_check(check, local, cause)
    outcome.faults = found.faults | faults
    # Refinement measures the residual even under --check none, and what is known is never hidden.
    return found.checks if is_checked or not all(check.passed.all() for check in found.checks) else []


def _select(problem: Problem, outcome: Outcome) -> None:
    """Keep only the arrays, and the part of a spectrum, that were asked for."""
    options, command = problem.options, problem.options.command
    written = command.arrays(options, problem.method.name)
    outcome.arrays = {name: array for name, array in outcome.arrays.items() if name in written}
    if command.select and (options.selects or options.given("energy")):
        pkgutil.resolve_name(f"cusolve_cli.selection:{command.select}")(problem, outcome)


def failed_check(check: Check, local: int, likely_cause: str) -> Fault:
    limit = np.broadcast_to(check.limits, check.values.shape)[local]
    message = f"The check of {check.name} failed: {check.values[local]:.1e} against a limit of {limit:.1e}."
    return Fault(f"{message} {likely_cause or 'Try another --method or --precision.'}", status="inaccurate")
