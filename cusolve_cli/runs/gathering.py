"""The middle step: compute several jobs, as stacks where they are small and alike."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Hashable

from cusolve_cli.errors import CusolveError
from cusolve_cli.jobs.compute import Computed, Inputs, Session, can_gather, compute, compute_together
from cusolve_cli.options import Options
from cusolve_cli.report.record import Record
from cusolve_cli.runs.failures import failure_record
from cusolve_cli.sources import SavedFactors

Outcome = Computed | Record
"""A result, or the record of a job that has none."""


def warm_up(session: Session, device: str | None) -> None:
    if device is not None:
        with contextlib.suppress(CusolveError):  # Each job will get that error for its record.
            session.backend(device)


def compute_all(batch: list[Inputs], options: Options, session: Session) -> list[Outcome]:
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for position, inputs in enumerate(batch):
        if can_gather(inputs, options):
            alike[_likeness(inputs)].append(position)
    gathered: dict[int, Computed | None] = {}
    for positions in alike.values():
        if len(positions) > 1:
            stack = _together([batch[position] for position in positions], options, session)
            gathered.update(zip(positions, stack, strict=True))
    return [
        gathered.get(position) or compute_alone(inputs, options, session)
        for position, inputs in enumerate(batch)
    ]


def compute_alone(
    inputs: Inputs, options: Options, session: Session, on_phase: Callable[[str], None] | None = None
) -> Outcome:
    try:
        return compute(inputs, options, session, on_phase)
    except Exception as error:
        path = inputs.a.path if isinstance(inputs.a, SavedFactors) else inputs.a.header.path
        return failure_record(error, options.command, path)


def _together(stack: list[Inputs], options: Options, session: Session) -> list[Computed | None]:
    try:
        return compute_together(stack, options, session)
    except Exception:
        # Alone, the guilty one gets an error that names it, and the others get their results.
        return [None] * len(stack)


def _likeness(inputs: Inputs) -> Hashable:
    assert not isinstance(inputs.a, SavedFactors)
    headers = [source.header for source in (inputs.a, inputs.second) if source is not None]
    return tuple((header.shape, header.dtype, header.symmetry) for header in headers)
