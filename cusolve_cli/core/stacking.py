"""Small inputs of one shape run as one stack, and each still gets its own arrays, checks and record."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from cusolve_cli.commands.declaration import Options
from cusolve_cli.core.job import Computed, Inputs, Job, Session, start_record
from cusolve_cli.core.summary import leading_values, member_shape
from cusolve_cli.core.trials import Trial, run_spans
from cusolve_cli.errors import CusolveError
from cusolve_cli.report.record import json_value
from cusolve_cli.sources import ArraySource, Header, Source

_MOST_ENTRIES = 512 * 512


def can_gather(inputs: Inputs, options: Options) -> bool:
    a, second = inputs.a, inputs.second
    if not (isinstance(a, Source) and options.stacks):
        return False
    return len(a.header.shape) == 2 and all(_is_small(source.header) for source in (a, second) if source)


def compute_together(inputs: list[Inputs], options: Options, session: Session) -> list[Computed | None]:
    """None for each input that has anything unusual to report: `compute` then runs it alone."""
    results: list[Computed | None] = [None] * len(inputs)
    try:
        alone = Job(inputs[0], options, session)
        stack = Inputs(_stacked([one.a for one in inputs]), _stacked_seconds(inputs, alone))
        job = Job(stack, options, session)
        job.facts = replace(job.facts, count=-(-job.facts.count // len(inputs)))
        tally = run_spans(job, by_structure=True)
    except CusolveError:  # Each input then meets the error alone, where it gets its own name.
        return results
    if alone.record["warnings"] or job.record["warnings"]:
        return results
    unusual = {member for member, _ in tally.warnings} | set(tally.defects)
    seconds = {phase: time / len(inputs) for phase, time in job.record["seconds"].items()}
    for trial in tally.trials:
        for member, arrays, checks, details in _members(alone, trial):
            if member in unusual:
                continue
            record, sources = start_record(inputs[member], options), (inputs[member].a, inputs[member].second)
            trial.attempt.describe(record)
            record["dtype"], record["seconds"] = alone.record["dtype"], dict(seconds)
            record["routines"], record["checks"] = list(trial.routines), checks
            record["residual"] = checks[0]["value"] if checks else None
            record["details"] = details | {"stacked_with": len(trial.members) - 1}
            record["warnings"] = [text for one in sources if isinstance(one, Source) for text in one.warnings]
            results[member] = Computed(arrays, record)
    return results


def _is_small(header: Header) -> bool:
    return not header.sparse and 1 <= len(header.shape) <= 2 and 0 < math.prod(header.shape) <= _MOST_ENTRIES


def _stacked(sources: list[Any]) -> Source:
    """Sources of one shape and dtype. What a file declares of its symmetry must agree, for --fill's sake."""
    if len({(source.header.shape, source.header.dtype, source.header.symmetry) for source in sources}) > 1:
        raise CusolveError("The inputs differ.")
    values = np.stack([source.read() for source in sources])
    return ArraySource(
        values, Header(None, "array", values.shape, values.dtype, symmetry=sources[0].header.symmetry)
    )


def _stacked_seconds(inputs: list[Inputs], alone: Job) -> Source | None:
    if inputs[0].second is None:
        return None
    stack = _stacked([one.second for one in inputs])
    if len(stack.header.shape) == 3:
        return stack
    # Vectors become columns, which no stack can mistake for one shared matrix.
    values = stack.read()
    return ArraySource(values[:, None, :] if alone.options.transpose else values[:, :, None])


def _members(alone: Job, trial: Trial) -> Iterator[tuple[int, dict[str, Any], list[Any], dict[str, Any]]]:
    """For each member that ended well: its index, its arrays, its checks and its details."""
    outcome, clean = trial.outcome, trial.answers
    clean[[*outcome.faults, *(local for local, _ in outcome.warnings)]] = False
    if not clean.any():
        return
    arrays = {name: trial.on_host(name) for name in outcome.arrays}
    arrays = {name: a.reshape(len(a), *member_shape(alone, name, a.shape)) for name, a in arrays.items()}
    each = {
        name: json_value(value) for name, value in outcome.details.items() if isinstance(value, np.ndarray)
    }
    shared = {name: json_value(value) for name, value in outcome.details.items() if name not in each}
    checks = [
        (check, check.values.tolist(), np.broadcast_to(check.limits, clean.shape).tolist())
        for check in trial.checks
    ]
    spectrum = alone.options.command.spectrum
    for local in np.flatnonzero(clean).tolist():
        details = {name: values[local] for name, values in each.items()} | shared
        if spectrum is not None:
            details["leading"] = leading_values(arrays[spectrum.array][local])
        entries = [check.entry(values[local], limits[local]) for check, values, limits in checks]
        yield int(trial.members[local]), {name: a[local] for name, a in arrays.items()}, entries, details
