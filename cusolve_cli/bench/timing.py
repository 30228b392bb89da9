"""Time one case: make or load its matrix, warm up, and take checked samples within the time that is left."""

import contextlib
import dataclasses
import math
import time
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli import files
from cusolve_cli.bench.settings import DEFAULT_REPEAT, Shape
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import Inputs, Session, compute, preview
from cusolve_cli.errors import CusolveError, InvalidInputError, UnavailableError
from cusolve_cli.memory import format_bytes, host_free_bytes
from cusolve_cli.problem import Series
from cusolve_cli.report.record import Record
from cusolve_cli.report.text import seconds_text
from cusolve_cli.sources import ArraySource, DeviceArray, Header, Source

_SMALLEST_WORK = 64**3
# What a first call pays beyond a later one is lost in a call this long.
_NEEDS_NO_WARM_UP_SECONDS = 2.0
_DEFAULT_CASE_SECONDS = 20.0
_HOST_COPIES = 3
_SEED = 0


class SeededSource(Source):
    """A random matrix that is made when it is first read, so that its header can refuse too large a size."""

    def __init__(self, kind: str, shape: Shape, dtype: Any) -> None:
        super().__init__(Header(None, "array", shape, np.dtype(dtype)))
        self.kind = kind
        self._array: Any = None

    def read(self) -> Any:
        if self._array is None:
            self._array = _seeded(self.kind, self.header.shape).astype(self.header.dtype, copy=False)
        return self._array


def _seeded(kind: str, shape: Shape) -> Any:
    """Make a matrix. A Gaussian one can be singular to single precision, so some kinds are shifted."""
    generator, n = np.random.default_rng(_SEED), shape[-1]
    a = generator.standard_normal(shape)
    if kind == "gaussian" or shape[-2] != n:
        return a
    if kind in ("symmetric", "definite", "indefinite"):
        a = a + a.swapaxes(-1, -2)
    if kind == "symmetric":
        return a
    # The eigenvalues of G + Gᵀ lie within about 2.83·√n of zero.
    shift, diagonal = 3 * math.sqrt(n) + 12, np.arange(n)
    a[..., diagonal, diagonal] += shift * (-1.0) ** diagonal if kind == "indefinite" else shift
    if kind == "well-conditioned":
        # Shuffled rows make elimination pivot, as it does on a general matrix.
        return np.take(a, generator.permutation(n), axis=-2)
    return np.tril(a) if kind == "triangular" else a


def load_input(spec: str) -> Source:
    """Read the whole file now, so that no sample includes reading it."""
    source = files.open_matrix(spec)
    header = source.header
    if len(header.shape) < 2 or 0 in header.shape:
        raise InvalidInputError(f"{spec} has shape {header.shape}. bench needs a matrix or a stack of them.")
    array = source.read()
    if not header.sparse and (isinstance(array, np.memmap) or not array.flags.writeable):
        array = np.array(array)
    return ArraySource(array, dataclasses.replace(header, raw=None), source.warnings)


def _smaller_like(source: Source, shape: Shape) -> Source:
    """Make a stack of that shape that takes the same path. The user's matrix gives its leading corner."""
    if isinstance(source, SeededSource):
        return ArraySource(SeededSource(source.kind, shape, source.header.dtype).read())
    members, m, n = shape
    if source.header.sparse:
        return ArraySource(source.read()[:m, :n])
    return ArraySource(np.array(source.read_members(0, members)[:, :m, :n]))


def work_of(shape: Shape) -> int:
    """The figure to which the time of every dense method is proportional."""
    return math.prod(shape) * min(shape[-2:])


class TooSlowError(Exception):
    """The case would run past the time limit."""


class Sample(NamedTuple):
    seconds: float
    with_transfer_seconds: float
    wall_seconds: float
    """With the checks."""
    record: Record


class Timer:
    """Takes the samples of each case, within one time limit for them all."""

    def __init__(self, session: Session, repeat: int | None, time_limit: float | None) -> None:
        self._session, self._repeat, self._limit = session, repeat, time_limit
        self._deadline = time.perf_counter() + (time_limit or math.inf)
        self._paces: dict[str, tuple[int, float]] = {}
        """The work and the wall time of the last call with each set of options."""

    def samples(self, source: Source, options: Options, cases_left: int) -> list[Sample]:
        """Take at least one sample. Raises `TooSlowError`, or a `CusolveError` as the command would."""
        self._require_memory(source, options)
        key = repr(options.as_dict())
        self._require_time(key, source, options)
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
        self._paces[key] = work_of(source.header.shape), min(sample.wall_seconds for sample in samples)
        return samples

    def _seconds_left(self) -> float:
        return self._deadline - time.perf_counter()

    def _call(self, source: Source, options: Options) -> Sample:
        self._session.series = Series()  # Or a sparse solve would reuse the last sample's factors.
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

    def _require_time(self, key: str, source: Source, options: Options) -> None:
        """Raise unless smaller matrices predict that the case fits in the time: a call cannot be stopped.

        Small matrices run less efficiently and make the forecast too long, so larger ones are tried.
        """
        if self._seconds_left() <= 0:
            raise TooSlowError(f"The time limit of {self._limit:g} s is used up.")
        shape = source.header.shape
        rehearsals = _smaller_shapes(shape)

        def rehearse(smaller: Shape) -> None:
            stand_in, started = _smaller_like(source, smaller), time.perf_counter()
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
                rehearse(rehearsals[0])
        for smaller in rehearsals:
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
