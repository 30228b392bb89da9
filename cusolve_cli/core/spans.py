"""Run a job over its stack, in spans of as many members as fit the device."""

import dataclasses
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cusolve_cli import plan
from cusolve_cli.backends.layout import Host
from cusolve_cli.core.job import Job
from cusolve_cli.core.ladder import Trial, climb
from cusolve_cli.core.operands import DenseOperands
from cusolve_cli.errors import InvalidInputError, UnavailableError
from cusolve_cli.plan.facts import Attempt
from cusolve_cli.plan.ladders import StructureError
from cusolve_cli.plan.sparse import stays_sparse

if TYPE_CHECKING:
    from cusolve_cli.core.sparse_operands import SparseOperands

# The methods that `factor` picks among, from the one that takes fewest matrices to the one that takes all.
_BY_GENERALITY = ("cholesky", "lu", "qr")


@dataclass
class Findings:
    """Members are counted in the whole stack."""

    trials: list[Trial] = field(default_factory=list)
    defects: dict[int, str] = field(default_factory=dict)
    warnings: list[tuple[int, str]] = field(default_factory=list)

    @property
    def answering(self) -> list[Trial]:
        """The trials that have the last word on some member, and a result for it."""
        return [trial for trial in self.trials if trial.answers.any()]


def run_stack(job: Job) -> Findings:
    findings = run_spans(job)
    if job.options.command != "factor":
        return findings
    used = {trial.attempt.method for trial in findings.answering}
    if used == {"ldl"}:
        _agree_on_conjugation(findings.answering)
    if len(used) < 2:
        return findings
    # A result has one set of arrays, so the whole stack takes the most general method that any member needs.
    del findings
    return run_spans(job, only=max(used, key=_BY_GENERALITY.index))


def run_spans(job: Job, only: str | None = None, by_structure: bool = False) -> Findings:
    """`by_structure` plans each kind of member on its own, as if they were separate inputs."""
    batch, findings, start = job.facts.shape[0], Findings(), 0
    if batch == 0:
        raise InvalidInputError(f"It is a stack of no matrices, of shape {job.header.shape}.")
    while start < batch:
        operands = _read_span(job, start)
        findings.defects |= operands.defects
        findings.warnings += operands.warnings
        groups = [operands.usable]
        if isinstance(operands, DenseOperands):
            groups = operands.structure_groups() if by_structure else operands.kinds()
        trials = [
            trial
            for members in groups
            if len(members)
            for trial in climb(job, operands, _plan(job, operands, members, only), members)
        ]
        for trial in trials:
            _finish(job, trial, operands)
        findings.trials += trials
        start += len(operands.members)
        del operands
    return findings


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


def _read_span(job: Job, start: int) -> "DenseOperands | SparseOperands":
    """On the first planned device that starts and has the room."""
    facts = dataclasses.replace(job.facts, shape=(job.facts.shape[0] - start, *job.facts.shape[1:]))
    with job.phase("startup"):
        attempts = plan.attempts(facts, job.reading, job.session)
    first, spare = attempts[0], next((one for one in attempts if one.standby), None)
    job.record["device"] = first.device
    if stays_sparse(facts, job.reading):
        from cusolve_cli.core.sparse_operands import SparseOperands

        return SparseOperands(job)

    def read(attempt: Attempt) -> DenseOperands:
        backend = job.backend(attempt.device)
        # Later rungs get room too, where that leaves at least one member.
        rooms = [
            plan.members_at_once(one, facts, job.session) for one in attempts if one.device == attempt.device
        ]
        return DenseOperands(job, backend, start, start + max(min(rooms), 1))

    try:
        return read(first)
    except UnavailableError as error:
        if spare is None:
            raise
        job.warn(f"It ran on the CPU, because: {error}")
    job.reading = dataclasses.replace(job.reading, device="cpu")
    return read(spare)


def _plan(
    job: Job, operands: "DenseOperands | SparseOperands", members: Host, only: str | None
) -> list[Attempt]:
    shape = (len(members), *job.facts.shape[1:])
    facts = dataclasses.replace(
        job.facts, shape=shape, structure=operands.structure(members), held=operands.held
    )
    try:
        with job.phase("startup"):
            attempts = plan.attempts(facts, job.reading, job.session)
    except StructureError as error:
        raise InvalidInputError(operands.explain(error)) from None
    return [attempt for attempt in attempts if only in (None, attempt.method)]


def _finish(job: Job, trial: Trial, operands: "DenseOperands | SparseOperands") -> None:
    arrays = trial.outcome.arrays
    if operands.means is not None and arrays:
        arrays["mean"] = operands.means[trial.members - operands.members[0]].astype(job.facts.dtype)
    if operands.asymmetry is not None:
        trial.outcome.details["asymmetry"] = operands.asymmetry[trial.members - operands.members[0]]
    # A caller whose input is on a GPU gets the result there, so it must have the room anyway.
    if len(operands.members) < job.facts.shape[0] and not job.facts.resident:
        with job.phase("compute"):
            arrays.update({name: trial.on_host(name) for name in arrays})
