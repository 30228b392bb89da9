"""A long stack of small matrices is solved and judged whole, on its device, with no work for each member.

The host learns only the worst figures, and which members are unusual. Those few go the ordinary way, which
scales, retries, warns or refuses as it does for any matrix.
"""

import contextlib
import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host
from cusolve_cli.commands.declaration import Sweep
from cusolve_cli.commands.facts import Structure
from cusolve_cli.core import plan
from cusolve_cli.core.job import Job, SecondShape
from cusolve_cli.core.plan import Attempt
from cusolve_cli.core.structures import symmetry_tolerance
from cusolve_cli.core.sweep_spans import Results, spans
from cusolve_cli.core.trials import Tally, Trial, declared, run_spans
from cusolve_cli.errors import UnavailableError
from cusolve_cli.problem import Check, Outcome, SweepCheck
from cusolve_cli.report.record import Deferred, json_value
from cusolve_cli.sources import ArraySource, on_host, stored_type

LEAST_MEMBERS = 1000
"""A shorter stack does not repay compiling kernels for its shape."""
_LARGEST_ORDER, _MOST_COLUMNS = 128, 64
# A sweep forms vectors for its check, and LAPACK is then three times as fast without them.
_LARGEST_FOR_VALUES_ON_CPU = 32
_PLAIN_FLAGS = {"method", "device", "check", "precision", "values_only", "memory"}
# With more unusual members than this share, the whole stack goes the ordinary way.
_MOST_UNUSUAL = 0.25


@dataclass
class Swept(Trial):
    """Its one member stands for all that passed, with their worst figures. It has every member's arrays."""

    passed: int = 0
    first: Host = field(default_factory=lambda: np.zeros(0))
    """The spectrum of that member."""

    @property
    def count(self) -> int:
        return self.passed

    @property
    def has_whole_stack(self) -> bool:
        return True

    def first_values(self, name: str) -> Host:
        return self.first


def run_sweep(job: Job) -> Tally | None:
    """None if the job has to go the ordinary way."""
    if not _is_plain(job):
        return None
    with job.phase("startup"):
        device = plan.first_device(job.facts, job.options, job.session)
    try:
        backend = job.backend(device)
        sweep = next((one for one in job.options.command.sweeps if _takes(one, job, backend)), None)
        with backend.active():
            tally = sweep and _Run(job, backend, sweep).tally()
    except UnavailableError:  # The ordinary way meets it again, and has other devices and shorter spans.
        tally = None
    if tally is None:
        job.record["details"].pop("attempts", None)
    return tally


def _is_plain(job: Job) -> bool:
    options, (batch, m, n), second = job.options, job.facts.shape, job.second
    if batch < LEAST_MEMBERS or not (options.command.sweeps and job.source and not job.saved):
        return False
    dtypes = {
        job.facts.input_dtype,
        *([stored_type(second.header.dtype)] if second and not job.has_ones else []),
    }
    return (
        options.method == "auto"
        and options.precision != "mixed"
        and options.given_flags <= _PLAIN_FLAGS
        and 0 < min(m, n) <= max(m, n) <= _LARGEST_ORDER
        and (second is None or 0 < job.facts.second_columns <= _MOST_COLUMNS)
        and dtypes == {job.facts.dtype}
    )


def _takes(sweep: Sweep, job: Job, backend: Backend) -> bool:
    order = max(job.facts.shape[1:])
    if job.options.values_only and not backend.is_gpu and order > _LARGEST_FOR_VALUES_ON_CPU:
        return False
    is_small = order <= backend.sweeps().largest_order(sweep.kernel)
    is_here = ("gpu" if backend.is_gpu else "cpu") in sweep.method.devices
    return is_small and is_here and (job.facts.is_square or sweep.method.needs is None)


@lru_cache(maxsize=32)
def _check_of(name: str, shape: tuple[int, int], dtype: DType) -> SweepCheck:
    check: SweepCheck = declared("checks", name)(shape, dtype, symmetry_tolerance(shape[1], dtype))
    return check


class _Run:
    def __init__(self, job: Job, backend: Backend, sweep: Sweep) -> None:
        self._job, self._backend, self._sweep = job, backend, sweep
        (self._batch, m, n), dtype = job.facts.shape, job.facts.dtype
        self._check = _check_of(sweep.check, (m, n), dtype)
        self._names = job.options.command.arrays(job.options, sweep.method.name)
        self._figures: list[Any] = []
        self._worst, self._unusual = np.zeros(len(self._check.limits)), [np.zeros(0, int)]
        self._routines: dict[str, None] = {}
        self._tally = Tally()

    def tally(self) -> Tally | None:
        with contextlib.ExitStack() as stack:
            results = None
            for start, inputs in stack.enter_context(contextlib.closing(spans(self._job, self._backend))):
                if (arrays := self._sweep_span(start, inputs)) is None:
                    return None
                if len(inputs[0]) < self._batch:
                    results = results or stack.enter_context(
                        contextlib.closing(Results(self._job, self._backend))
                    )
                    results.add(start, arrays)
            trial = self._trial(results.whole() if results else arrays or {})
        self._tally.trials.insert(0, trial)
        return self._tally

    def _sweep_span(self, start: int, inputs: list[Array]) -> dict[str, Array] | None:
        """Its arrays, or None if the stack has to go the ordinary way."""
        job, backend, count = self._job, self._backend, len(inputs[0])
        backend.routines = self._routines
        with job.phase("compute", backend):
            arrays = declared("methods", self._sweep.method.run)(backend, *inputs)
        with job.phase("check" if job.options.check != "none" else "compute"):
            figures = self._check.figures(backend.sweeps(), inputs, arrays)
            unusual, worst = backend.sweeps().verdict(figures, self._check.limits)
        if len(unusual) > _MOST_UNUSUAL * count:
            return None
        self._worst = np.maximum(self._worst, worst)
        self._unusual.append(start + unusual)
        arrays = {name: array for name, array in arrays.items() if name in self._names}
        if len(unusual) and not self._replace_unusual(start, unusual, inputs, arrays):
            return None
        if self._check.listed:
            self._figures.append(figures if count == self._batch else backend.download(figures))
        return arrays

    def _replace_unusual(
        self, start: int, unusual: Host, inputs: list[Array], arrays: dict[str, Array]
    ) -> bool:
        """By what the ordinary way finds, or by NaN. False if that has other arrays, or another dtype."""
        backend, few = self._backend, copy.copy(self._job)
        few.source, *seconds = (ArraySource(backend.copy(one, members=unusual)) for one in inputs)
        few.facts = replace(few.facts, shape=(len(unusual), *few.facts.shape[1:]))
        if seconds:
            few.second, few.second_shape = seconds[0], SecondShape(len(unusual), *inputs[1].shape[1:3])
        found = run_spans(few, by_structure=True)
        for name, array in arrays.items():
            values = np.full((len(unusual), *array.shape[1:]), np.nan, array.dtype)
            for trial in found.answering:
                if (
                    trial.outcome.arrays.keys() != arrays.keys()
                    or trial.outcome.arrays[name].dtype != array.dtype
                ):
                    return False
                own = trial.on_host(name)[trial.answers]
                values[trial.members[trial.answers]] = own.reshape(len(own), *array.shape[1:])
            array[backend.upload(unusual)] = backend.upload(values)
        for trial in found.trials:
            trial.members = start + unusual[trial.members]
        self._tally.trials += found.trials
        self._tally.defects |= {start + int(unusual[at]): text for at, text in found.defects.items()}
        self._tally.warnings += [(start + int(unusual[at]), text) for at, text in found.warnings]
        return True

    def _trial(self, arrays: dict[str, Any]) -> Swept:
        job, check, worst, unusual = self._job, self._check, self._worst, np.concatenate(self._unusual)
        first = next((at for at, member in enumerate(unusual) if at != member), len(unusual))
        checks = [Check(name, worst[[at]], check.limits[at]) for at, name in enumerate(check.names, 1)]
        lists = _Lists(self._backend, check, self._figures)
        details = check.summary(worst) | {name: Deferred(partial(lists.of, name)) for name in check.listed}
        attempt = Attempt(
            self._sweep.method, self._backend.name, "a long stack of small matrices, all at once", 0
        )
        checks = checks if job.options.check != "none" else []
        trial = Swept(
            attempt,
            self._backend,
            np.array([first]),
            Structure(),
            Outcome(arrays, details),
            checks,
            list(self._routines),
        )
        trial.passed = self._batch - len(unusual)
        if spectrum := job.options.command.spectrum:
            values = arrays[spectrum.array]
            values = on_host(values)[first : first + 1]
            trial.first = (values if isinstance(values, np.ndarray) else self._backend.download(values))[
                0, :, 0
            ]
        return trial


@dataclass
class _Lists:
    """The details that have an entry for each member, from the figures of each span."""

    backend: Backend
    check: SweepCheck
    figures: list[Any]

    def of(self, name: str) -> list[Any]:
        return self._all[name]

    @cached_property
    def _all(self) -> dict[str, list[Any]]:
        backend, check = self.backend, self.check
        with backend.active():
            parts = [one if isinstance(one, np.ndarray) else backend.download(one) for one in self.figures]
            return dict(zip(check.listed, map(json_value, check.lists(np.hstack(parts))), strict=True))
