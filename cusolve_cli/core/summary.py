"""Turn the trials of a job into its record and its arrays."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cusolve_cli.backends.base import Backend, TooLargeError
from cusolve_cli.backends.direct import catalog
from cusolve_cli.backends.layout import Array, DType, Host
from cusolve_cli.core.job import Job
from cusolve_cli.core.trials import Tally, Trial
from cusolve_cli.errors import FailedError, InvalidInputError
from cusolve_cli.report.record import CheckEntry, Deferred, json_value
from cusolve_cli.sources import FileArray, is_sparse

LEADING = 6
_MEMBERS_NAMED = 3
_SLOW_SECONDS = 5
# For a stack, these details are its worst value. The others are a list with an entry for each member.
_WORST: dict[str, Callable[[Host], Any]] = {
    **dict.fromkeys(("rcond", "digits", "energy"), np.minimum.reduce),
    **dict.fromkeys(("condition", "sweeps", "jacobi_residual", "iterations", "truncation_error"), np.max),
    **dict.fromkeys(("error_bound", "asymmetry"), np.max),
}


def summarize(job: Job, tally: Tally) -> dict[str, Any]:
    """Fills the job's record and returns the arrays. Raises if no member has a result."""
    record, trials = job.record, tally.trials
    faults = {
        int(trial.members[local]): fault.message
        for trial in trials
        for local, fault in trial.outcome.faults.items()
        if trial.stands[local] and fault.status != "imprecise"
    }
    answering = tally.answering
    if trials:
        main = max(answering or trials[-1:], key=lambda trial: trial.count)
        _describe_method(job, main, trials)
    _add_warnings(job, tally, answering)
    _advise_an_engine(job, trials)
    failures = dict(sorted((tally.defects | faults).items()))
    if not answering:
        raise (FailedError if faults else InvalidInputError)(_failures_in_words(job, failures))

    record["checks"] = _worst_checks(answering)
    record["residual"] = record["checks"][0]["value"] if record["checks"] else None
    record["details"] = _details(job, answering, failures) | record["details"]
    if failures:
        record.update({"status": "inaccurate", "error": _failures_in_words(job, failures)})
    if job.stack_shape:
        indices = [np.unravel_index(member, job.stack_shape) for member in failures]
        record["details"]["failed"] = json_value([at[0] if len(at) == 1 else at for at in indices])
    return _result_arrays(job, answering)


def leading_values(values: Host) -> list[Any]:
    first = values[:LEADING]
    return list(json_value(np.stack([first.real, first.imag], axis=1) if first.dtype.kind == "c" else first))


def _describe_method(job: Job, main: Trial, trials: list[Trial]) -> None:
    record, attempt = job.record, main.attempt
    attempt.describe(record)
    record["routines"] = list(dict.fromkeys(name for trial in trials for name in trial.routines))
    given_up = record["details"].get("attempts", [])
    own = attempt.entry
    earlier = [entry for entry in given_up if any(entry[key] != own[key] for key in own)]
    others = {trial.attempt.method.name for trial in trials if trial.count} - {attempt.method.name}
    if others:
        record["reason"] = f"{attempt.reason}; some matrices took {' or '.join(sorted(others))}"
    elif earlier:
        name = " ".join(filter(None, (earlier[-1]["variant"], earlier[-1]["method"])))
        cause = earlier[-1]["problem"]
        cause = "the" + cause[3:] if cause.startswith("The ") else cause
        record["reason"] = f"{attempt.reason}; {name} gave way: {cause}"
    else:
        record["details"].pop("attempts", None)


def _add_warnings(job: Job, tally: Tally, answering: list[Trial]) -> None:
    for source in (job.source, job.second):
        for warning in source.warnings if source else []:
            job.warn(warning)
    warnings = [warning for warning in tally.warnings if warning[0] not in tally.defects]
    warnings += [
        (int(trial.members[local]), message)
        for trial in answering
        for local, message in trial.outcome.warnings
        + [(at, fault.message) for at, fault in trial.outcome.faults.items() if fault.status == "imprecise"]
        if trial.stands[local]
    ]
    for member, message in warnings[:_MEMBERS_NAMED]:
        job.warn(f"Matrix {job.member_name(member)}: {message}" if job.stack_shape else message)
    if len(warnings) > _MEMBERS_NAMED:
        job.warn(f"Warnings about single matrices that are not shown: {len(warnings) - _MEMBERS_NAMED}.")


def _advise_an_engine(job: Job, trials: list[Trial]) -> None:
    """Once in a session, after a slow job that one which is not installed would have sped up."""
    session, seconds = job.session, job.record["seconds"]["compute"] + job.record["seconds"]["check"]
    used = [trial.attempt.method for trial in trials if trial.attempt.method.holds == "sparse factors"]
    if session.has_advised_an_engine or seconds < _SLOW_SECONDS or job.options.engine or not used:
        return
    has_gpu = job.options.device_kind == "auto" and session.gpu(None)
    wanted = ["cudss"] * bool(has_gpu) + ["pardiso"] * (used[0].engine == "superlu")
    missing = [name for name in wanted if catalog.can_install(name) and not session.has_engine(name)]
    if missing and used[0].takes_any_engine:
        session.has_advised_an_engine = True
        title, command = catalog.ENGINES[missing[0]].title, catalog.install_command(missing[0])
        job.warn(f"{title} would factor this matrix several times faster. To install it, run: {command}")


def _failures_in_words(job: Job, failures: dict[int, str]) -> str:
    member, message = next(iter(failures.items()))
    if not job.stack_shape:
        return message
    count = f"{len(failures)} of {job.facts.shape[0]} matrices failed."
    return f"{count} The first is {job.member_name(member)}: {message}"


def _worst_checks(answering: list[Trial]) -> list[CheckEntry]:
    """Each check at the member where it came closest to its limit, or went furthest past it."""
    worst: dict[str, tuple[float, CheckEntry]] = {}
    for trial in answering:
        answers = trial.answers
        for check in trial.checks:
            values, limits = check.values[answers], np.full(answers.shape, check.limits)[answers]
            ratios = np.where(np.isnan(values), np.inf, values) / limits
            at = int(ratios.argmax())
            if check.name not in worst or ratios[at] > worst[check.name][0]:
                worst[check.name] = ratios[at], json_value(check.entry(values[at], limits[at]))
    return [entry for _, entry in worst.values()]


def _details(job: Job, answering: list[Trial], failed: Iterable[int]) -> dict[str, Any]:
    details: dict[str, Any] = {}
    for name in dict.fromkeys(name for trial in answering for name in trial.outcome.details):
        having = [
            (trial, trial.outcome.details[name]) for trial in answering if name in trial.outcome.details
        ]
        first = having[0][1]
        if isinstance(first, Deferred):
            details[name], first.changes = first, dict.fromkeys(failed) | _by_member(having[1:])
        elif not isinstance(first, np.ndarray):
            details[name] = first
        elif not job.stack_shape:
            details[name] = first[0]
        elif name in _WORST:
            details[name] = _WORST[name](np.concatenate([values[trial.answers] for trial, values in having]))
        elif having[0][0].count == job.facts.shape[0]:
            details[name] = first
        else:
            details[name] = list(map(_by_member(having).get, range(job.facts.shape[0])))
    if spectrum := job.options.command.spectrum:
        first_trial = min(answering, key=lambda trial: trial.members[trial.answers][0])
        count = first_trial.outcome.details["kept"][first_trial.answers][0] if job.options.between else None
        details["leading"] = leading_values(first_trial.first_values(spectrum.array)[:count])
    return dict(json_value(details))


def _by_member(having: list[tuple[Trial, Host]]) -> dict[int, Any]:
    return {
        member: value
        for trial, values in having
        for member, value in zip(
            trial.members[trial.answers].tolist(), json_value(values[trial.answers]), strict=True
        )
    }


def _result_arrays(job: Job, answering: list[Trial]) -> dict[str, Any]:
    """Each is a NumPy array, a `DeviceArray` or a sparse matrix."""
    first, batch, arrays = answering[0], job.facts.shape[0], {}
    for name in list(first.outcome.arrays):
        backend, array = first.backend, first.outcome.arrays[name]
        if first.count < batch and not first.has_whole_stack:
            with job.phase("compute"):
                backend, array = _merged(answering, name, batch)
        if job.options.between and job.stack_shape:
            array = _padded_with_nan(job, backend, array)
        shape = (*job.stack_shape, *member_shape(job, name, array.shape))
        if isinstance(array, np.ndarray | FileArray):
            arrays[name] = array.reshape(shape)
        else:
            arrays[name] = array if is_sparse(array) else backend.deliver(array, shape)
    return arrays


def _padded_with_nan(job: Job, backend: Backend, array: Array) -> Array:
    """Past the values that each member has in the band."""
    counts = np.array([count or 0 for count in job.record["details"]["kept"]])
    scale = np.where(np.arange(array.shape[-1]) < counts[:, None], 1, np.nan)
    if isinstance(array, np.ndarray):
        return (array * scale.reshape(len(scale), *[1] * (array.ndim - 2), scale.shape[1])).astype(
            array.dtype
        )
    with backend.active():
        return backend.copy(array, into=array, column_scale=scale)


def member_shape(job: Job, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """A vector B or C gives a vector, and a spectrum is one even where it is held as a column."""
    second, spectrum = job.options.command.second, job.options.command.spectrum
    is_vector = second and name == second.shapes and job.second_shape and job.second_shape.is_vector
    return shape[1:2] if is_vector or (spectrum and name == spectrum.array) else shape[1:]


def _merged(answering: list[Trial], name: str, batch: int) -> tuple[Backend, Array]:
    """A member with no result is NaN, or -1 in an order. One that keeps fewer values is padded with zeros."""
    parts = [trial.outcome.arrays[name] for trial in answering]
    dtype = np.result_type(*(part.dtype for part in parts))
    shape = (batch, *np.max([part.shape[1:] for part in parts], axis=0).tolist())
    on_gpu = [trial for trial in answering if not isinstance(trial.outcome.arrays[name], np.ndarray)]
    backend, merged = (on_gpu or answering)[0].backend, None
    if on_gpu:  # If the GPU lacks the room for a second copy, the host merges them.
        with contextlib.suppress(TooLargeError), backend.active():
            merged = _merged_on_device(backend, answering, name, shape, dtype)
    if merged is None:
        merged = _merged_on_host(answering, name, shape, dtype)
    for trial in answering:
        del trial.outcome.arrays[name]
    return backend, merged


def _merged_on_host(answering: list[Trial], name: str, shape: tuple[int, ...], dtype: DType) -> Host:
    merged = np.full(shape, -1 if dtype.kind == "i" else np.nan, dtype)
    for trial in answering:
        members, part = trial.members[trial.answers], trial.on_host(name)
        if part.shape[1:] != shape[1:]:
            merged[members] = np.inf if name == "W" else 0
        corner: tuple[Any, ...] = (members, *map(slice, part.shape[1:]))
        merged[corner] = part[trial.answers]
    return merged


def _merged_on_device(
    backend: Backend, answering: list[Trial], name: str, shape: tuple[int, ...], dtype: DType
) -> Array:
    """`copy` gathers and cannot scatter. So each part is added to all that it spans, with a mask as scale."""
    batch, m, n = shape
    merged, unanswered = backend.zeros((batch, m, n), dtype), np.full((batch, 1), np.nan)
    for trial in answering:
        part, members = backend.upload(trial.outcome.arrays[name]), trial.members[trial.answers]
        start, stop = int(members[0]), int(members[-1]) + 1
        sources, mask = np.zeros(stop - start, np.int64), np.zeros((stop - start, 1))
        sources[members - start], mask[members - start] = np.flatnonzero(trial.answers), 1
        corner = merged[start:stop, : part.shape[1], : part.shape[2]]
        backend.copy(part, members=sources, row_scale=mask, into=corner, add=True)
        unanswered[members] = 0
    if unanswered.any():
        backend.copy(backend.ones(merged.shape), row_scale=unanswered, into=merged, add=True)
    backend.synchronize()
    return merged
