"""The first step of a task: open its files, and find out whether there is anything to compute."""

import contextlib
import dataclasses
import math
import os
import time
from dataclasses import dataclass, field

from cusolve_cli import files
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files import CONTAINER_FORMATS
from cusolve_cli.jobs.compute import Inputs
from cusolve_cli.report.record import Record
from cusolve_cli.results.destination import InputGuard, require_replaceable
from cusolve_cli.results.saved import (
    Fingerprint,
    Fingerprinter,
    Provenance,
    example_matrix,
    open_factors,
    read_saved,
    saved_options,
)
from cusolve_cli.runs.pairing import ONES
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.tasks import Task, linked_paths
from cusolve_cli.sources import ArraySource, Header, SavedFactors, Source

_READ_AHEAD_BYTES = 1 << 30


@dataclass
class Job:
    """A task whose files are open."""

    task: Task
    inputs: Inputs
    provenance: Provenance
    read_seconds: float
    warnings: list[str] = field(default_factory=list)

    @property
    def header(self) -> Header | None:
        """A's header. Saved factors have none."""
        return None if isinstance(self.inputs.a, SavedFactors) else self.inputs.a.header

    @property
    def shape(self) -> tuple[int, ...]:
        """A's shape, or that of the matrix that was factored."""
        a = self.inputs.a
        return a.shape if isinstance(a, SavedFactors) else a.header.shape

    @property
    def nbytes(self) -> int:
        a, second = self.inputs.a, self.inputs.second
        sources = list(a.arrays.values()) if isinstance(a, SavedFactors) else [a]
        return sum(bytes_of(source.header) for source in (*sources, second) if source is not None)


class Loader:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._options = saved_options(request.options)
        self._reading = files.Reading(request.read_as, request.options.fill, request.options.transpose)
        self._second_reading = self._reading if request.options.mass else files.Reading()
        self._fingerprinter = Fingerprinter()
        self._last_second: tuple[str, Fingerprint] | None = None
        self._last_second_source: Source | None = None

    def provenance_of(self, task: Task) -> Provenance:
        matrix = self._fingerprinter.take(task.path, task.dataset, self._reading.read_as)
        matrix = self._fingerprinter.seen_from(matrix, task.destination.path)
        if task.second is None:
            return Provenance(self._options, matrix, ONES if task.ones else None)
        # One file often serves every task. It is fingerprinted and read once.
        if self._last_second is None or self._last_second[0] != task.second:
            taken = self._fingerprinter.take(*files.split_spec(task.second), self._second_reading.read_as)
            self._last_second = task.second, taken
            self._last_second_source = None
        second = self._fingerprinter.seen_from(self._last_second[1], task.destination.path)
        return Provenance(self._options, matrix, second)

    def resumed(self, task: Task, provenance: Provenance) -> Record | None:
        """The record of the task's result, if that is whole and was made from the same things."""
        destination = task.destination
        saved = read_saved(destination.path) if os.path.exists(destination.path) else None
        if saved is None or not saved.has_known_version:
            return None
        if not saved.is_made_from(provenance, destination.format) or saved.damaged_names():
            return None
        record = saved.record
        record["input"]["path"] = task.path
        return {**record, "output": destination.path, "resumed": True}

    def open(self, task: Task, provenance: Provenance) -> Job:
        """Call it right after `provenance_of`, for the same task."""
        started = time.perf_counter()
        a = self._open_a(task)
        job = Job(task, Inputs(a, self._open_second(task, a)), provenance, time.perf_counter() - started)
        if self._request.second_is_positional and _is_same_square(job.shape, job.inputs.second):
            job.warnings.append(
                f"{task.second} is square, with A's shape, and was taken as the right-hand sides. If a shell "
                "glob put it there, quote the glob; if it is meant, --rhs says so without this warning."
            )
        self._require_format_holds(job)
        if task.destination.form != "text":
            self._require_unnamed_inputs_spared(job)
            self.require_replaceable(job)
        return job

    def read_early(self, job: Job, most_bytes: int) -> None:
        """Read a small job's files now, so that it can travel, and have the system fetch a larger one's."""
        a, second = job.inputs.a, job.inputs.second
        if isinstance(a, SavedFactors):
            return
        if job.nbytes > most_bytes:
            _ask_for(job.task.path)
            return
        started = time.perf_counter()
        second = None if second is None else _in_memory(second)
        if job.task.second is not None and not self._second_reading.read_as:  # That one is fitted to each A.
            self._last_second_source = second
        job.inputs = Inputs(_in_memory(a), second)
        job.read_seconds += time.perf_counter() - started

    def require_replaceable(self, job: Job) -> None:
        dataset = job.header.dataset if job.header else None
        require_replaceable(job.task.destination, job.provenance.input, dataset, self._request.force)

    def _open_a(self, task: Task) -> Source | SavedFactors:
        """A matrix is the common case, so a saved result is looked for only where one could be."""
        try:
            source = files.open_matrix(task.path, task.dataset, self._reading)
        except InvalidInputError as error:
            if os.path.isdir(task.path) and not os.access(task.path, os.R_OK | os.X_OK):
                raise InvalidInputError(f"{task.path}: no permission to look in this folder.") from error
            if (factors := self._saved_factors(task)) is None:
                raise
            return factors
        if self._request.options.command == "solve" and source.header.format in CONTAINER_FORMATS:
            return self._saved_factors(task) or source
        return source

    def _saved_factors(self, task: Task) -> SavedFactors | None:
        saved = read_saved(task.path) if task.path != "-" else None
        if saved is None or (task.dataset is not None and not saved.is_folder):
            return None
        saved.require_known_version()
        command, made_by = self._request.options.command, saved.record["command"]
        if (command, made_by) == ("solve", "factor") and task.dataset is None:
            return open_factors(saved)
        takes = "a matrix or a whole result of factor" if command == "solve" else "a matrix"
        example = example_matrix(saved)
        advice = f"To use one of its arrays, name it: {example}." if example else "It holds no matrix."
        raise InvalidInputError(
            f"{task.path}: it is a result of {made_by}, and {command} takes {takes}. {advice}"
        )

    def _open_second(self, task: Task, a: Source | SavedFactors) -> Source | None:
        if task.second is not None:
            second = self._last_second_source or files.open_matrix(task.second, None, self._second_reading)
            self._last_second_source = second
            return second.aligned_with(a) if isinstance(a, Source) else second
        if task.ones or self._request.options.command != "solve":
            return None
        matrix = a.original if isinstance(a, SavedFactors) else a
        own = None if matrix is None else matrix.right_hand_side()
        if own is None:
            raise InvalidInputError(
                f"{task.path}: it holds no right-hand side of its own. Give B, --rhs FILE or --rhs ones."
            )
        return own

    def _require_format_holds(self, job: Job) -> None:
        shape, second, options = job.shape, job.inputs.second, self._request.options
        if len(shape) <= 2:
            return
        vectors = options.command == "solve" and (second is None or len(second.header.shape) < len(shape))
        if len(shape) > 3 or not (options.values_only or vectors):
            files.require_holds(job.task.destination.format, shape)

    def _require_unnamed_inputs_spared(self, job: Job) -> None:
        """The matrix behind saved factors, and the files behind HDF5's links."""
        a, destination = job.inputs.a, job.task.destination.path
        paths: list[str] = []
        if isinstance(a, SavedFactors) and a.original is not None and (path := a.original.header.path):
            paths += [path, *files.linked_files(path, a.original.header.dataset)]
        sources = (source for source in (a, job.inputs.second) if isinstance(source, Source))
        if any(source.header.format in ("h5", "mat") for source in sources) and os.path.exists(destination):
            paths += linked_paths([job.task])
        if paths:
            InputGuard(paths).require_spared_by(destination)


def bytes_of(header: Header) -> int:
    """About what it takes in memory, in double precision."""
    itemsize = 16 if header.dtype.kind == "c" else 8
    if header.entries is None:
        return math.prod(header.shape) * itemsize
    return header.entries * (itemsize + 8) + max(header.shape) * 8


def _in_memory(source: Source) -> Source:
    if type(source) is ArraySource and source.header.raw is None:
        return source
    loaded = ArraySource(source.read(), dataclasses.replace(source.header, raw=None))
    loaded.warnings = source.warnings
    return loaded


def _ask_for(path: str) -> None:
    if hasattr(os, "posix_fadvise") and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, _READ_AHEAD_BYTES, os.POSIX_FADV_WILLNEED)


def _is_same_square(shape: tuple[int, ...], b: Source | None) -> bool:
    return b is not None and b.header.shape == shape and len(shape) >= 2 and shape[-2] == shape[-1] > 1
