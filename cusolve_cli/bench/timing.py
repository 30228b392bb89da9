"""Time one case: warm up, take checked samples, and keep within the time that is left."""

import contextlib
import math
import time
from dataclasses import dataclass

from cusolve_cli.bench.matrices import SeededSource, smaller_like, work_of
from cusolve_cli.bench.settings import DEFAULT_REPEAT, Operation, Shape
from cusolve_cli.core import Inputs, Session, compute, preview
from cusolve_cli.errors import CusolveError, UnavailableError
from cusolve_cli.memory import format_bytes, host_free_bytes
from cusolve_cli.options import Options
from cusolve_cli.report.record import Record
from cusolve_cli.report.text import seconds_text
from cusolve_cli.sources import DeviceArray, Source

_SMALLEST_WORK = 64**3
# What a first call pays beyond a later one is lost in a call this long.
_NEEDS_NO_WARM_UP_SECONDS = 2.0
_DEFAULT_CASE_SECONDS = 20.0
_HOST_COPIES = 3


class TooSlowError(Exception):
    """The case would run past the time limit."""


@dataclass(frozen=True)
class Sample:
    seconds: float
    with_transfer_seconds: float
    wall_seconds: float
    """With the checks."""
    record: Record


class Timer:
    def __init__(self, session: Session, repeat: int | None, time_limit: float | None) -> None:
        self._session, self._repeat, self._limit = session, repeat, time_limit
        self._deadline = time.perf_counter() + (time_limit or math.inf)
        self._paces: dict[tuple[str, Options], tuple[int, float]] = {}
        """The work and the wall time of the last call of each kind."""

    def samples(
        self, operation: Operation, source: Source, options: Options, cases_left: int
    ) -> list[Sample]:
        """At least one. Raises `TooSlowError`, or a `CusolveError` as the command itself would."""
        self._require_memory(source, options)
        self._require_time(operation, source, options)
        source.read()
        # No case takes more than its part of what is left, beyond its one sample.
        share = self._seconds_left() / cases_left
        until = time.perf_counter() + (share if self._repeat else min(share, _DEFAULT_CASE_SECONDS))
        last = self._call(source, options)
        no_time_for_more = last.wall_seconds > self._seconds_left() / 2
        samples = [last] if no_time_for_more or last.wall_seconds > _NEEDS_NO_WARM_UP_SECONDS else []
        while not samples or (
            len(samples) < (self._repeat or DEFAULT_REPEAT)
            and time.perf_counter() + last.wall_seconds < until
        ):
            last = self._call(source, options)
            samples.append(last)
        fastest = min(sample.wall_seconds for sample in samples)
        self._paces[operation.name, options] = work_of(source.header.shape), fastest
        return samples

    def _seconds_left(self) -> float:
        return self._deadline - time.perf_counter()

    def _call(self, source: Source, options: Options) -> Sample:
        self._session.carried.clear()  # Or a sparse solve would reuse the last sample's factors.
        started = time.perf_counter()
        computed = compute(Inputs(source), options, self._session)
        finished = time.perf_counter()
        for array in computed.arrays.values():
            if isinstance(array, DeviceArray):
                array.to_numpy()
        ended, phases = time.perf_counter(), computed.record["seconds"]
        transfer = 0.0 if options.device == "cpu" else phases["read"] + ended - finished
        return Sample(phases["compute"], phases["compute"] + transfer, ended - started, computed.record)

    def _require_memory(self, source: Source, options: Options) -> None:
        preview(Inputs(source), options, self._session)
        needed = _HOST_COPIES * 8 * math.prod(source.header.shape)
        if isinstance(source, SeededSource) and needed > (free := host_free_bytes()):
            raise UnavailableError(
                f"The matrix and its result need {format_bytes(needed)} on the host, "
                f"which has {format_bytes(free)} free."
            )

    def _require_time(self, operation: Operation, source: Source, options: Options) -> None:
        """A library call cannot be stopped, so its time is foretold from smaller ones.

        Small matrices run less efficiently and make the forecast too long, so larger ones are tried.
        """
        if self._seconds_left() <= 0:
            raise TooSlowError(f"The time limit of {self._limit:g} s is used up.")
        key, shape = (operation.name, options), source.header.shape
        ladder = _smaller_shapes(shape)

        def rehearse(smaller: Shape) -> None:
            stand_in, started = smaller_like(source, smaller), time.perf_counter()
            # A corner of a sound matrix may be singular. Only the case itself is judged.
            with contextlib.suppress(CusolveError):
                self._call(stand_in, options)
            self._paces[key] = work_of(smaller), time.perf_counter() - started

        def forecast(larger: Shape) -> float:
            work, seconds = self._paces[key]
            return seconds * work_of(larger) / work

        if key not in self._paces:
            # The first call loads libraries and compiles kernels.
            for _ in range(2):
                rehearse(ladder[0])
        for smaller in ladder:
            if work_of(smaller) > self._paces[key][0] and forecast(shape) > self._seconds_left():
                if forecast(smaller) > self._seconds_left() / 4:
                    break
                rehearse(smaller)
        if (expected := forecast(shape)) > (left := max(self._seconds_left(), 0)):
            raise TooSlowError(
                f"It may take {seconds_text(expected)}, and the time limit leaves {seconds_text(left)}."
            )


def _smaller_shapes(shape: Shape) -> list[Shape]:
    """Stacks, smallest first, each with about an eighth of the next one's work. Never empty."""
    members, (m, n) = math.prod(shape[:-2]), shape[-2:]
    shapes: list[Shape] = []
    while work_of((members, m, n)) > _SMALLEST_WORK:
        if members > 2:
            members = max(members // 8, 2)
        else:
            m, n = -(-m // 2), -(-n // 2)
        shapes.insert(0, (members, m, n))
    return shapes or [(members, m, n)]
