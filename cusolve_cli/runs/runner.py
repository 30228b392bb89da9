"""Take one task through its steps in this process: load, admit, compute, store."""

import contextlib
import dataclasses
import functools
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cusolve_cli import files
from cusolve_cli.core import Computed, Inputs, Session, compute, preview
from cusolve_cli.core.job import Workers
from cusolve_cli.errors import CusolveError, FailedError, InvalidInputError, UnavailableError, UsageError
from cusolve_cli.files import conversion
from cusolve_cli.files.views import kernel_hint
from cusolve_cli.report.record import PHASES, Record, Values, ended_by, input_shape, new_record
from cusolve_cli.report.text import own_fault, print_traceback_if_debugging
from cusolve_cli.results import saved
from cusolve_cli.results.destination import Destination
from cusolve_cli.results.factors import open_factors
from cusolve_cli.results.fingerprints import Fingerprint, Fingerprinter, seen_from
from cusolve_cli.results.replacing import (
    CannotReplaceError,
    require_creatable,
    require_inputs_spared,
    require_replaceable,
)
from cusolve_cli.runs import capacity
from cusolve_cli.runs.request import ONES, Request
from cusolve_cli.sources import ArraySource, Header, SavedFactors, Source, dense_on_host

_READ_AHEAD_BYTES = 1 << 30
# From this size on, a matrix that lies raw in its file is left there, to stream to the GPU.
_STREAMED_BYTES = 16 << 20
_MAY_LINK = ("h5", "mat", "safetensors")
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
    provenance: saved.Provenance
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
    """A step that ends the task returns its record and does not raise, so a run can go on.

    `load` may run in another thread than the other steps, which share one.
    """

    def __init__(self, request: Request, session: Session, opener: files.Opener) -> None:
        self.request, self.session, self.opener = request, session, opener
        # A result keeps no GPU's number, which differs between workers.
        self._options = {**request.options.as_dict(), "device": request.options.device_kind}
        if request.only:
            self._options["only"] = sorted(set(request.only))
        self._reading = request.reading
        self._second_reading = self._reading if request.options.mass else files.Reading()
        self._fingerprinter = Fingerprinter(opener)
        self._second_fingerprint: dict[str, Fingerprint] = {}
        self._second_source: Source | None = None
        self._writer = saved.ResultWriter()

    def close(self) -> None:
        """Close the files, and remove the hidden folder of half-written results. It can be used again."""
        self.opener.close()
        self._writer.close()

    def run_alone(
        self, task: Task, on_phase: Callable[[str], None], workers: Workers | None = None
    ) -> Record:
        """Run a lone task. The core reads its values, and may stream them to a GPU."""
        started = time.perf_counter()
        on_phase("read")
        opened = self.admit(self.load(task))
        if not isinstance(opened, OpenTask):
            return opened
        computed = self.compute(dataclasses.replace(opened.inputs, workers=workers), on_phase)
        on_phase("write")
        return self.store(opened, computed, started)

    def load(self, task: Task, read_bytes: int | None = None) -> OpenTask | Record:
        """Open the task's files, unless it is resumed. Up to `read_bytes`, their values are read too."""
        opened = None
        try:
            provenance = self._provenance_of(task)
            if self.request.resume and (record := self._resumed(task, provenance)):
                return record
            opened = self._open(task, provenance)
            if read_bytes is not None and not self.request.dry_run:
                self._read_early(opened, read_bytes)
        except Exception as error:  # Whatever ends one task becomes its record.
            return self._failure(error, task, opened)
        return opened

    def admit(self, opened: OpenTask | Record) -> OpenTask | Record:
        """Make sure that the result has somewhere to go. A dry run ends here."""
        if not isinstance(opened, OpenTask):
            return opened
        destination = opened.task.destination
        path, is_file = destination.path, destination.is_on_disk
        try:
            capacity.require_table_holds(self.request, opened.inputs, self.session, opened.task.path)
            if not self.request.dry_run:
                if is_file:
                    self._writer.require_writable(path)
                return opened
            if is_file and not os.path.lexists(path):
                require_creatable(f"the result {path}", path)
            record = preview(opened.inputs, self.request.options, self.session)
        except Exception as error:  # As in `load`.
            return self._failure(error, opened.task, opened)
        record["warnings"] = [*opened.warnings, *record["warnings"]]
        if destination.form != "none":
            record["details"]["would_write"] = destination.name
        return record

    def compute(self, inputs: Inputs, on_phase: Callable[[str], None] | None = None) -> Computed:
        """Compute the inputs. A failure is a record with no arrays."""
        try:
            return compute(inputs, self.request.options, self.session, on_phase)
        except Exception as error:  # As in `load`.
            path = inputs.a.path if isinstance(inputs.a, SavedFactors) else inputs.a.header.path
            return Computed({}, _failure_record(error, new_record(self.request.options.command.name, path)))

    def store(self, opened: OpenTask, computed: Computed, started: float | None = None) -> Record:
        """Write the result and finish its record. The total time counts from `started`, if that is given."""
        record, destination = computed.record, opened.task.destination
        record["warnings"] = [*opened.warnings, *record["warnings"]]
        record["input"]["dataset"] = record["input"]["dataset"] or opened.task.dataset
        seconds = record["seconds"] = dict(record["seconds"])
        seconds["read"] += opened.read_seconds
        writing = time.perf_counter() - seconds["write"]  # A long stack has written some already.

        def stop_clock() -> None:
            now = time.perf_counter()
            seconds["write"] = now - writing if computed.arrays else 0.0
            seconds["total"] = sum(seconds[phase] for phase in PHASES if phase != "total")
            if started is not None:
                seconds["total"] = max(seconds["total"], now - started)

        def report(arrays: dict[str, Any]) -> str:
            stop_clock()
            return saved.report_text(record, opened.provenance, arrays)

        if not computed.arrays:
            stop_clock()
            return _with_earlier_result(record, destination)
        record["output"] = destination.name or None
        if self.request.options.command.makes_factors and destination.form in ("array", "stream"):
            record["details"]["notes"] = [*record["details"].get("notes", []), _LONE_FACTOR]
        try:
            self._write(opened, _chosen(computed, self.request.only), report)
            if name := self.request.wanted_values:
                record["values"] = Values(opened.task.index, dense_on_host(computed.arrays[name]))
        except BrokenPipeError:  # Nobody reads the output any more, which ends the run.
            raise
        except Exception as error:  # As in `load`.
            failure = self._failure(error, opened.task, opened)
            record["status"], record["error"], record["output"] = failure["status"], failure["error"], None
        if record["output"] is None or not destination.has_report:
            stop_clock()
        return record

    def _write(self, opened: OpenTask, arrays: dict[str, Any], report: saved.Report) -> None:
        place, writer = opened.task.destination, self._writer
        if place.form == "stream":
            _print(saved.only_array(arrays), place.format)
        elif place.form == "group":
            writer.write_group(place.name, place.journals, place.group, arrays, report)
        elif place.is_on_disk:
            write = writer.write_folder if place.form == "folder" else writer.write_file
            write(
                place.path, place.format, arrays, report, functools.partial(self._require_replaceable, opened)
            )

    def _resumed(self, task: Task, provenance: saved.Provenance) -> Record | None:
        """The record of the task's result, if that is whole and was made from the same things."""
        place, wanted = task.destination, self.request.wanted_values
        earlier = saved.read_saved(place.path, place.group, self.opener if place.group else files.ONCE)
        if (
            not earlier
            or earlier.why_too_new
            or not earlier.is_made_from(provenance)
            or earlier.damaged_names()
        ):
            return None
        earlier.record["input"]["path"] = task.path
        record: Record = {**earlier.record, "output": place.name, "resumed": True}
        if wanted and not self.request.dry_run:
            if wanted not in earlier.arrays:  # --only left it out.
                return None
            shape = earlier.arrays[wanted]["shape"]  # Text and MATLAB files do not keep a vector's.
            columns = shape[-1] if len(shape) == len(input_shape(record)) else 1
            capacity.require_vectors(self.request, task.path, columns)
            record["values"] = Values(task.index, earlier.open_array(wanted).read().reshape(shape))
        return record

    def _failure(self, error: Exception, task: Task, opened: OpenTask | None) -> Record:
        record = new_record(self.request.options.command.name, task.path, opened.header if opened else None)
        record = _failure_record(error, record)
        record["input"]["dataset"] = record["input"]["dataset"] or task.dataset
        if isinstance(error, CannotReplaceError):  # It already says what lies there.
            return record
        return _with_earlier_result(record, task.destination)

    def _provenance_of(self, task: Task) -> saved.Provenance:
        fingerprint, result = self._fingerprinter.take, self._fingerprinter.resolve(task.destination.path)
        matrix = seen_from(result, fingerprint(task.path, task.dataset, self._reading))
        second: Fingerprint | str | None = ONES if self.request.second_is_ones else None
        if task.second is not None:
            # One file often serves every task. It is fingerprinted and read once.
            if task.second not in self._second_fingerprint:
                taken = fingerprint(*files.split_spec(task.second), self._second_reading)
                self._second_fingerprint, self._second_source = {task.second: taken}, None
            second = seen_from(result, self._second_fingerprint[task.second])
        return saved.Provenance(task.destination.format, self._options, matrix, second)

    def _open(self, task: Task, provenance: saved.Provenance) -> OpenTask:
        """Open the task's files. Call it right after `_provenance_of`, for the same task."""
        started = time.perf_counter()
        opened = OpenTask(task, self.open_inputs(task), provenance, time.perf_counter() - started)
        if self.request.second_is_positional and _is_same_square(opened.shape, opened.inputs.second):
            opened.warnings.append(
                f"{task.second} is square, with A's shape, and was taken as the right-hand sides. If a shell "
                "glob put it there, quote the glob; if it is meant, --rhs says so without this warning."
            )
        if opened.header and (hint := kernel_hint(opened.header)):
            opened.warnings.append(hint)
        capacity.require_format_holds(self.request, opened.inputs, task.destination)
        if task.destination.is_on_disk:
            self._require_unnamed_inputs_spared(opened)
            self._require_replaceable(opened)
        return opened

    def _read_early(self, opened: OpenTask, most_bytes: int) -> None:
        """Read small files now, so that their values can travel. Have the system prefetch a larger one."""
        a, second = opened.inputs.a, opened.inputs.second
        if isinstance(a, SavedFactors):
            return
        raw, nbytes = a.header.raw, math.prod(a.header.shape) * a.header.dtype.itemsize
        if raw and nbytes >= _STREAMED_BYTES and opened.nbytes > _STREAMED_BYTES:  # A helper passes none on.
            _prefetch(raw.path, raw.offset, nbytes // (2 if raw.half else 1))
            return
        # One input is read while another is computed.
        if opened.nbytes > min(most_bytes, (self.request.options.memory or math.inf) / 8):
            _prefetch(opened.task.path, 0, _READ_AHEAD_BYTES)
            return
        started = time.perf_counter()
        second = None if second is None else _in_memory(second)
        # A second that is read with --read-as is fitted to each A, so it cannot be kept.
        if opened.task.second is not None and not self._second_reading.read_as:
            self._second_source = second
        opened.inputs = dataclasses.replace(opened.inputs, a=_in_memory(a), second=second)
        opened.read_seconds += time.perf_counter() - started

    def _require_replaceable(self, opened: OpenTask) -> None:
        dataset = opened.header.dataset if opened.header else None
        place, force = opened.task.destination, self.request.force
        opener = self.opener if place.group else files.ONCE  # A file of many results is opened once too.
        require_replaceable(place, opened.provenance.input, dataset or opened.task.dataset, force, opener)

    def open_inputs(self, task: Task) -> Inputs:
        a, place = self._open_a(task), task.destination
        return Inputs(
            a, self._open_second(task, a), os.path.dirname(place.path) if place.is_on_disk else None
        )

    def _open_a(self, task: Task) -> Source | SavedFactors:
        """Open A. A matrix is the common case, so saved factors are looked for only where they could be."""
        command = self.request.options.command
        try:
            source = self.opener.open_matrix(task.path, task.dataset, self._reading)
        except InvalidInputError as error:
            if os.path.isdir(task.path) and not os.access(task.path, os.R_OK | os.X_OK):
                raise InvalidInputError(f"{task.path}: no permission to look in this folder.") from error
            if (factors := open_factors(task.path, task.dataset, command, self.opener)) is None:
                raise
            return factors
        if command.from_factors and task.dataset is None and source.header.format in files.CONTAINER_FORMATS:
            return open_factors(task.path, None, command) or source
        return source

    def _open_second(self, task: Task, a: Source | SavedFactors) -> Source | None:
        if task.second is not None:
            second = self._second_source or self.opener.open_matrix(task.second, None, self._second_reading)
            self._second_source = second
            return second.aligned_with(a) if isinstance(a, Source) else second
        if self.request.second_is_ones or not self.request.needs_second:
            return None
        matrix = a.original if isinstance(a, SavedFactors) else a
        own = None if matrix is None else matrix.right_hand_side()
        if own is None:
            raise InvalidInputError(
                f"{task.path}: it holds no right-hand side of its own. Give B, --rhs FILE or --rhs ones."
            )
        return own

    def _require_unnamed_inputs_spared(self, opened: OpenTask) -> None:
        """Raise if the result would replace the matrix behind saved factors, or a file that HDF5 links to."""
        a, destination = opened.inputs.a, opened.task.destination.path
        paths: list[str] = []
        if isinstance(a, SavedFactors) and a.original is not None and (path := a.original.header.path):
            paths += [path, *files.linked_files(path, a.original.header.dataset)]
        sources = (source for source in (a, opened.inputs.second) if isinstance(source, Source))
        if any(source.header.format in _MAY_LINK for source in sources) and os.path.exists(destination):
            paths += linked_paths([opened.task], self.opener)
        if paths:
            require_inputs_spared(paths, [destination])


def _chosen(computed: Computed, only: tuple[str, ...]) -> dict[str, Any]:
    """The arrays of --only. Under `auto`, the method decides which there are."""
    if missing := [name for name in only if name not in computed.arrays]:
        made = f"{computed.record['method']} gives {', '.join(computed.arrays)}"
        raise UnavailableError(f"--only names {missing[0]}, but {made}. Name those, or give --method.")
    return {name: array for name, array in computed.arrays.items() if name in only or not only}


def _print(array: Any, format: str) -> None:
    try:
        conversion.write(conversion.Target("-", None if format == "txt" else format), None, array)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UnavailableError(f"Cannot write to standard output: {error.strerror}.") from error


def linked_paths(tasks: list[Task], opener: files.Opener) -> Iterator[str]:
    """The files that these tasks read without naming them."""
    named = {(task.path, task.dataset) for task in tasks}
    named |= {files.split_spec(task.second) for task in tasks if task.second}
    for path, dataset in sorted(named, key=lambda pair: pair[0]):  # So that each file is opened once.
        yield from opener.linked_files(path, dataset)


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


def _prefetch(path: str, offset: int, length: int) -> None:
    if hasattr(os, "posix_fadvise") and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:  # It is only a hint.
            os.posix_fadvise(file.fileno(), offset, min(length, _READ_AHEAD_BYTES), os.POSIX_FADV_WILLNEED)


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
    if not destination.is_on_disk or record["status"] == UsageError.status:
        return record
    path = destination.path
    if os.path.isfile(path) if destination.form == "array" else saved.read_saved(path, destination.group):
        record["error"] = f"{record['error']} The earlier result, {destination.name}, is unchanged."
    return record
