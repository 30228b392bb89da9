"""Take one task through its three steps in this process: load, compute, store."""

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cusolve_cli import files
from cusolve_cli.commands import makes_factors
from cusolve_cli.core import Computed, Inputs, Session, compute, preview
from cusolve_cli.errors import CusolveError, FailedError, InvalidInputError, UnavailableError, UsageError
from cusolve_cli.files import CONTAINER_FORMATS
from cusolve_cli.report.export import require_writable
from cusolve_cli.report.record import PHASES, Record, ended_by, new_record
from cusolve_cli.report.text import own_fault, print_traceback_if_debugging
from cusolve_cli.results.destination import (
    CannotReplaceError,
    Destination,
    require_inputs_spared,
    require_replaceable,
)
from cusolve_cli.results.saved import (
    Fingerprint,
    Provenance,
    example_matrix,
    open_factors,
    path_resolver,
    read_saved,
    report_text,
    saved_options,
    seen_from,
    take_fingerprint,
)
from cusolve_cli.results.writer import ResultWriter
from cusolve_cli.runs.request import ONES, Request
from cusolve_cli.sources import ArraySource, Header, SavedFactors, Source

_READ_AHEAD_BYTES = 1 << 30
_LONE_FACTOR = (
    "A file of one array has no report, so solve takes it as a plain triangular matrix. "
    "To solve with the factorization later, save it as a folder or as .h5, .npz or .mat."
)


@dataclass(frozen=True, slots=True)
class Task:
    """One input of a run: its files, and a result path that no other input has."""

    index: int
    path: str
    dataset: str | None
    second: str | None
    """The second input's file. None also for a right-hand side of ones."""
    ones: bool
    destination: Destination

    @property
    def paths(self) -> list[str]:
        """The files that it reads."""
        return [self.path] if self.second is None else [self.path, files.split_spec(self.second)[0]]


@dataclass
class OpenTask:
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


class Runner:
    """Each step returns a record in place of its product if the task ends there, so a run can go on.

    `load` may run in another thread than the other steps, which share one.
    """

    def __init__(self, request: Request, session: Session) -> None:
        self.request = request
        self.session = session
        self._loader = _Loader(request)
        self._writer = ResultWriter()

    def close(self) -> None:
        """Remove the hidden folder in which results are written. The runner can be used again."""
        self._writer.close()

    def run_alone(self, task: Task, on_phase: Callable[[str], None]) -> Record:
        """Run a lone task. The core reads its values, and may stream them to a GPU."""
        started = time.perf_counter()
        on_phase("read")
        opened = self.admit(self.load(task))
        if not isinstance(opened, OpenTask):
            return opened
        computed = self.compute(opened.inputs, on_phase)
        on_phase("write")
        return self.store(opened, computed, started)

    def load(self, task: Task, read_bytes: int | None = None) -> OpenTask | Record:
        """Open the task's files, unless it is resumed. Up to `read_bytes`, their values are read too."""
        opened = None
        try:
            provenance = self._loader.provenance_of(task)
            if self.request.resume and (record := self._loader.resumed(task, provenance)):
                return record
            opened = self._loader.open(task, provenance)
            if read_bytes is not None and not self.request.dry_run:
                self._loader.read_early(opened, read_bytes)
        except Exception as error:
            return self._failure(error, task, opened)
        return opened

    def admit(self, opened: OpenTask | Record) -> OpenTask | Record:
        """Make sure that the result has somewhere to go. A dry run ends here."""
        if not isinstance(opened, OpenTask):
            return opened
        destination = opened.task.destination
        try:
            if self.request.dry_run:
                return self._preview(opened)
            if destination.form != "text":
                self._writer.require_writable(destination.path)
        except Exception as error:
            return self._failure(error, opened.task, opened)
        return opened

    def compute(self, inputs: Inputs, on_phase: Callable[[str], None] | None = None) -> Computed:
        """Compute the inputs. A failure is a record with no arrays."""
        try:
            return compute(inputs, self.request.options, self.session, on_phase)
        except Exception as error:
            path = inputs.a.path if isinstance(inputs.a, SavedFactors) else inputs.a.header.path
            return Computed({}, _failure_record(error, new_record(self.request.options.command.name, path)))

    def store(self, opened: OpenTask, computed: Computed, started: float | None = None) -> Record:
        """Write the result and finish its record. The total time counts from `started`, if that is given."""
        record, destination = computed.record, opened.task.destination
        record["warnings"] = [*opened.warnings, *record["warnings"]]
        seconds = record["seconds"] = dict(record["seconds"])
        seconds["read"] += opened.read_seconds
        writing = time.perf_counter()

        def stop_clock() -> None:
            now = time.perf_counter()
            seconds["write"] = now - writing if computed.arrays else 0.0
            seconds["total"] = sum(seconds[phase] for phase in PHASES if phase != "total")
            if started is not None:
                seconds["total"] = max(seconds["total"], now - started)

        def report(arrays: dict[str, Any]) -> str:
            stop_clock()
            return report_text(record, opened.provenance, arrays)

        if not computed.arrays:
            stop_clock()
            return _with_earlier_result(record, destination)
        record["output"] = destination.path
        if self.request.options.command.makes_factors and not destination.has_report:
            record["details"]["notes"] = [*record["details"].get("notes", []), _LONE_FACTOR]
        try:
            self._writer.write(
                destination, computed.arrays, report, lambda: self._loader.require_replaceable(opened)
            )
        except BrokenPipeError:  # Nobody reads the output any more, which ends the run.
            raise
        except Exception as error:
            failure = self._failure(error, opened.task, opened)
            record["status"], record["error"], record["output"] = failure["status"], failure["error"], None
        if record["output"] is None or not destination.has_report:
            stop_clock()
        return record

    def _preview(self, opened: OpenTask) -> Record:
        destination = opened.task.destination
        if destination.form != "text" and not os.path.lexists(destination.path):
            require_writable("the result", destination.path)
        record = preview(opened.inputs, self.request.options, self.session)
        record["warnings"] = [*opened.warnings, *record["warnings"]]
        record["details"]["would_write"] = destination.path
        return record

    def _failure(self, error: Exception, task: Task, opened: OpenTask | None) -> Record:
        record = new_record(self.request.options.command.name, task.path, opened.header if opened else None)
        record = _failure_record(error, record)
        if isinstance(error, CannotReplaceError):  # It already says what lies there.
            return record
        return _with_earlier_result(record, task.destination)


class _Loader:
    """Opens tasks' files, and finds out whether there is anything to compute."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._options = saved_options(request.options)
        self._reading = request.reading
        self._second_reading = self._reading if request.options.mass else files.Reading()
        self._resolve = path_resolver()
        self._second_fingerprint: dict[str, Fingerprint] = {}
        self._second_source: Source | None = None

    def provenance_of(self, task: Task) -> Provenance:
        result = self._resolve(task.destination.path)
        matrix = seen_from(result, self._fingerprint(task.path, task.dataset, self._reading))
        if task.second is None:
            return Provenance(task.destination.format, self._options, matrix, ONES if task.ones else None)
        # One file often serves every task. It is fingerprinted and read once.
        if task.second not in self._second_fingerprint:
            taken = self._fingerprint(*files.split_spec(task.second), self._second_reading)
            self._second_fingerprint, self._second_source = {task.second: taken}, None
        second = seen_from(result, self._second_fingerprint[task.second])
        return Provenance(task.destination.format, self._options, matrix, second)

    def _fingerprint(self, path: str, dataset: str | None, reading: files.Reading) -> Fingerprint:
        return take_fingerprint(path, dataset, reading.read_as, self._resolve(path))

    def resumed(self, task: Task, provenance: Provenance) -> Record | None:
        """The record of the task's result, if that is whole and was made from the same things."""
        destination = task.destination
        saved = read_saved(destination.path)
        if saved is None or not saved.has_known_version:
            return None
        if not saved.is_made_from(provenance) or saved.damaged_names():
            return None
        record = saved.record
        record["input"]["path"] = task.path
        return {**record, "output": destination.path, "resumed": True}

    def open(self, task: Task, provenance: Provenance) -> OpenTask:
        """Open the task's files. Call it right after `provenance_of`, for the same task."""
        started = time.perf_counter()
        a = self._open_a(task)
        inputs = Inputs(a, self._open_second(task, a))
        opened = OpenTask(task, inputs, provenance, time.perf_counter() - started)
        if self._request.second_is_positional and _is_same_square(opened.shape, opened.inputs.second):
            opened.warnings.append(
                f"{task.second} is square, with A's shape, and was taken as the right-hand sides. If a shell "
                "glob put it there, quote the glob; if it is meant, --rhs says so without this warning."
            )
        self._require_format_holds(opened)
        if task.destination.form != "text":
            self._require_unnamed_inputs_spared(opened)
            self.require_replaceable(opened)
        return opened

    def read_early(self, opened: OpenTask, most_bytes: int) -> None:
        """Read small files now, so that their values can travel. Have the system prefetch a larger one."""
        a, second = opened.inputs.a, opened.inputs.second
        if isinstance(a, SavedFactors):
            return
        if opened.nbytes > most_bytes:
            _prefetch(opened.task.path)
            return
        started = time.perf_counter()
        second = None if second is None else _in_memory(second)
        # A second that is read with --read-as is fitted to each A, so it cannot be kept.
        if opened.task.second is not None and not self._second_reading.read_as:
            self._second_source = second
        opened.inputs = Inputs(_in_memory(a), second)
        opened.read_seconds += time.perf_counter() - started

    def require_replaceable(self, opened: OpenTask) -> None:
        dataset = opened.header.dataset if opened.header else None
        require_replaceable(opened.task.destination, opened.provenance.input, dataset, self._request.force)

    def _open_a(self, task: Task) -> Source | SavedFactors:
        """Open A. A matrix is the common case, so saved factors are looked for only where they could be."""
        try:
            source = files.open_matrix(task.path, task.dataset, self._reading)
        except InvalidInputError as error:
            if os.path.isdir(task.path) and not os.access(task.path, os.R_OK | os.X_OK):
                raise InvalidInputError(f"{task.path}: no permission to look in this folder.") from error
            if (factors := self._saved_factors(task)) is None:
                raise
            return factors
        if self._request.options.command.from_factors and source.header.format in CONTAINER_FORMATS:
            return self._saved_factors(task) or source
        return source

    def _saved_factors(self, task: Task) -> SavedFactors | None:
        saved = read_saved(task.path) if task.path != "-" else None
        if saved is None or (task.dataset is not None and not saved.is_folder):
            return None
        if not saved.has_known_version:
            raise InvalidInputError(f"{task.path}: {saved.why_too_new()}")
        command, made_by = self._request.options.command, saved.record["command"]
        if command.from_factors and makes_factors(made_by) and task.dataset is None:
            return open_factors(saved)
        takes = "a matrix or a whole result of factor" if command.from_factors else "a matrix"
        example = example_matrix(saved)
        advice = f"To use one of its arrays, name it: {example}." if example else "It holds no matrix."
        raise InvalidInputError(
            f"{task.path}: it is a result of {made_by}, and {command.name} takes {takes}. {advice}"
        )

    def _open_second(self, task: Task, a: Source | SavedFactors) -> Source | None:
        if task.second is not None:
            second = self._second_source or files.open_matrix(task.second, None, self._second_reading)
            self._second_source = second
            return second.aligned_with(a) if isinstance(a, Source) else second
        if task.ones or not self._request.needs_second:
            return None
        matrix = a.original if isinstance(a, SavedFactors) else a
        own = None if matrix is None else matrix.right_hand_side()
        if own is None:
            raise InvalidInputError(
                f"{task.path}: it holds no right-hand side of its own. Give B, --rhs FILE or --rhs ones."
            )
        return own

    def _require_format_holds(self, opened: OpenTask) -> None:
        shape, second, options = opened.shape, opened.inputs.second, self._request.options
        if len(shape) <= 2:
            return
        vectors = self._request.needs_second and (second is None or len(second.header.shape) < len(shape))
        if len(shape) > 3 or not (options.values_only or vectors):
            files.require_holds(opened.task.destination.format, shape)

    def _require_unnamed_inputs_spared(self, opened: OpenTask) -> None:
        """Raise if the result would replace the matrix behind saved factors, or a file that HDF5 links to."""
        a, destination = opened.inputs.a, opened.task.destination.path
        paths: list[str] = []
        if isinstance(a, SavedFactors) and a.original is not None and (path := a.original.header.path):
            paths += [path, *files.linked_files(path, a.original.header.dataset)]
        sources = (source for source in (a, opened.inputs.second) if isinstance(source, Source))
        if any(source.header.format in ("h5", "mat") for source in sources) and os.path.exists(destination):
            paths += linked_paths([opened.task])
        if paths:
            require_inputs_spared(paths, [destination])


def linked_paths(tasks: Iterable[Task]) -> Iterator[str]:
    """The files that these tasks read without naming them."""
    named: set[tuple[str, str | None]] = set()
    for task in tasks:
        named.add((task.path, task.dataset))
        if task.second is not None:
            named.add(files.split_spec(task.second))
    for path, dataset in named:
        yield from files.linked_files(path, dataset)


def bytes_of(header: Header) -> int:
    """About how many bytes the input takes in memory, in double precision."""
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


def _prefetch(path: str) -> None:
    if hasattr(os, "posix_fadvise") and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:  # It is only a hint.
            os.posix_fadvise(file.fileno(), 0, _READ_AHEAD_BYTES, os.POSIX_FADV_WILLNEED)


def _is_same_square(shape: tuple[int, ...], b: Source | None) -> bool:
    return b is not None and b.header.shape == shape and len(shape) >= 2 and shape[-2] == shape[-1] > 1


def _failure_record(error: Exception, record: Record) -> Record:
    """Turn whatever ended a task into its record. An error that nothing meant to raise is named as a bug."""
    print_traceback_if_debugging(error)
    path = record["input"]["path"]
    if isinstance(error, MemoryError):
        error = UnavailableError(f"{path}: out of memory. {error}".strip())
    if not isinstance(error, CusolveError):
        error = FailedError(f"{path}: {own_fault(error)}")
    return ended_by(error, record)


def _with_earlier_result(record: Record, destination: Destination) -> Record:
    """Add to an error that an earlier result stays, so that nobody takes it for this run's."""
    if destination.form == "text" or record["status"] == UsageError.status:
        return record
    stays = os.path.isfile(destination.path) if destination.form == "array" else read_saved(destination.path)
    if stays:
        record["error"] = f"{record['error']} The earlier result, {destination.path}, is unchanged."
    return record
