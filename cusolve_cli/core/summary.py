"""Turn the trials of a job into its record and its arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cusolve_cli.backends.layout import Host
from cusolve_cli.core.job import Job
from cusolve_cli.core.ladder import Trial
from cusolve_cli.core.result_arrays import result_arrays
from cusolve_cli.core.spans import Findings
from cusolve_cli.errors import FailedError, InvalidInputError
from cusolve_cli.report.record import CheckEntry, json_value

LEADING = 6
_MEMBERS_NAMED = 3
# For a stack, these details are its worst value. The others are a list with an entry for each member.
_WORST: dict[str, Callable[[Host], Any]] = {
    **dict.fromkeys(("rcond", "digits", "energy"), np.min),
    **dict.fromkeys(("condition", "sweeps", "jacobi_residual", "iterations", "truncation_error"), np.max),
    **dict.fromkeys(("error_bound", "asymmetry"), np.max),
}


def summarize(job: Job, findings: Findings) -> dict[str, Any]:
    """Fills the job's record and returns the arrays. Raises if no member has a result."""
    record, trials = job.record, findings.trials
    faults = {
        int(trial.members[local]): fault.message
        for trial in trials
        for local, fault in trial.outcome.faults.items()
        if trial.stands[local] and fault.status != "imprecise"
    }
    answering = findings.answering
    if trials:
        main = max(answering or trials[-1:], key=lambda trial: trial.answers.sum())
        _describe_method(job, main, trials)
    _add_warnings(job, findings, answering)
    problems = dict(sorted((findings.defects | faults).items()))
    if not answering:
        raise (FailedError if faults else InvalidInputError)(_problems_in_words(job, problems))

    record["checks"] = _worst_checks(answering)
    record["residual"] = record["checks"][0]["value"] if record["checks"] else None
    record["details"] = _details(job, answering) | record["details"]
    if problems:
        record.update({"status": "inaccurate", "error": _problems_in_words(job, problems)})
    if job.leading:
        indices = [np.unravel_index(member, job.leading) for member in problems]
        record["details"]["failed"] = json_value(
            [index[0] if len(index) == 1 else index for index in indices]
        )
    return result_arrays(job, answering)


def leading_values(values: Host) -> list[Any]:
    first = values[:LEADING]
    return list(json_value(np.stack([first.real, first.imag], axis=1) if first.dtype.kind == "c" else first))


def _describe_method(job: Job, main: Trial, trials: list[Trial]) -> None:
    record, attempt = job.record, main.attempt
    record.update({"device": attempt.device, "method": attempt.method, "reason": attempt.reason})
    record["routines"] = list(dict.fromkeys(name for trial in trials for name in trial.routines))
    given_up = record["details"].get("attempts", [])
    own = {"method": attempt.method, "variant": attempt.variant, "device": attempt.device}
    earlier = [entry for entry in given_up if any(entry[key] != own[key] for key in own)]
    others = {trial.attempt.method for trial in trials if trial.answers.any()} - {attempt.method}
    if others:
        record["reason"] = f"{attempt.reason}; some matrices took {' or '.join(sorted(others))}"
    elif earlier:
        name = " ".join(filter(None, (earlier[-1]["variant"], earlier[-1]["method"])))
        problem = earlier[-1]["problem"]
        problem = "the" + problem[3:] if problem.startswith("The ") else problem
        record["reason"] = f"{attempt.reason}; {name} gave way: {problem}"
    else:
        record["details"].pop("attempts", None)


def _add_warnings(job: Job, findings: Findings, answering: list[Trial]) -> None:
    for source in (job.source, job.second):
        for warning in source.warnings if source else []:
            job.warn(warning)
    warnings = [warning for warning in findings.warnings if warning[0] not in findings.defects]
    warnings += [
        (int(trial.members[local]), message)
        for trial in answering
        for local, message in trial.outcome.warnings
        + [(at, fault.message) for at, fault in trial.outcome.faults.items() if fault.status == "imprecise"]
        if trial.stands[local]
    ]
    for member, message in warnings[:_MEMBERS_NAMED]:
        job.warn(f"Matrix {job.member_name(member)}: {message}" if job.leading else message)
    if len(warnings) > _MEMBERS_NAMED:
        job.warn(f"There are {len(warnings) - _MEMBERS_NAMED} more warnings about single matrices.")


def _problems_in_words(job: Job, problems: dict[int, str]) -> str:
    member, message = next(iter(problems.items()))
    if not job.leading:
        return message
    count = f"{len(problems)} of {job.facts.shape[0]} matrices failed."
    return f"{count} The first is {job.member_name(member)}: {message}"


def _worst_checks(answering: list[Trial]) -> list[CheckEntry]:
    """Each check at the member where it came closest to its limit, or went furthest past it."""
    worst: dict[str, tuple[float, CheckEntry]] = {}
    for trial in answering:
        answers = trial.answers
        for check in trial.checks:
            values, limits = check.values[answers], np.broadcast_to(check.limits, answers.shape)[answers]
            ratios = np.where(np.isnan(values), np.inf, values) / limits
            at = int(ratios.argmax())
            if check.name not in worst or ratios[at] > worst[check.name][0]:
                worst[check.name] = ratios[at], json_value(check.entry(values[at], limits[at]))
    return [entry for _, entry in worst.values()]


def _details(job: Job, answering: list[Trial]) -> dict[str, Any]:
    details: dict[str, Any] = {}
    for name in dict.fromkeys(name for trial in answering for name in trial.outcome.details):
        having = [
            (trial, trial.outcome.details[name]) for trial in answering if name in trial.outcome.details
        ]
        first = having[0][1]
        if not isinstance(first, np.ndarray):
            details[name] = first
        elif not job.leading:
            details[name] = first[0]
        elif name in _WORST:
            details[name] = _WORST[name](np.concatenate([values[trial.answers] for trial, values in having]))
        elif having[0][0].answers.sum() == job.facts.shape[0]:
            details[name] = first
        else:
            each: list[Any] = [None] * job.facts.shape[0]
            for trial, values in having:
                for member, value in zip(
                    trial.members[trial.answers].tolist(), values[trial.answers].tolist(), strict=True
                ):
                    each[member] = value
            details[name] = each
    first_trial = min(answering, key=lambda trial: trial.members[trial.answers][0])
    for name in {"S", "W"} & set(first_trial.outcome.arrays):
        details["leading"] = leading_values(first_trial.outcome.arrays[name][first_trial.answers.argmax()])
    return dict(json_value(details))
