"""Run a job whose matrix streams: its passes, here or on workers, its scratch files, and its result."""

import contextlib
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from cusolve_cli import files
from cusolve_cli.backends.layout import DType, Host
from cusolve_cli.commands.facts import Structure
from cusolve_cli.core.blocks import Done, Side, Work, in_order
from cusolve_cli.core.job import Inputs, Job
from cusolve_cli.core.scratch import Scratch
from cusolve_cli.core.stream_plan import StreamPlan, block_type
from cusolve_cli.core.summary import member_shape, summarize
from cusolve_cli.core.trials import Tally, Trial, declared, failed_check, run_stack
from cusolve_cli.errors import CusolveError, InvalidInputError, UnavailableError
from cusolve_cli.problem import Check, Findings, Outcome
from cusolve_cli.sources import ArraySource, FileArray, Source
from cusolve_cli.streams import Block, Found, Stream
from cusolve_cli.streams.row_file import RowFile

# The small problem comes as it is to be solved, and its memory is part of the plan.
_AS_GIVEN = {"transpose": False, "adjoint": False, "precision": None, "memory": None}
_BAR_COLUMNS = 20


def run_streamed(job: Job, plan: StreamPlan) -> dict[str, Any]:
    """Fills the job's record and returns the arrays. The long ones are in files that last as long as they."""
    plan.attempt.describe(job.record)
    with (
        contextlib.closing(Scratch(job.inputs.folder)) as scratch,
        scratch.naming_errors(),
        contextlib.closing(_JobStream(job, plan, scratch)) as stream,
    ):
        with stream.backend.active():
            with job.phase("compute"):
                outcome: Outcome = declared("methods", plan.attempt.method.run)(stream)
            checks = _judge(job, stream, outcome) if outcome.arrays else []
        return _result(job, stream, outcome, checks, scratch)


def _judge(job: Job, stream: Stream, outcome: Outcome) -> list[Check]:
    streaming, solver, found = job.options.command.streaming, outcome.solver, Findings()
    assert streaming is not None
    while job.options.check != "none":
        with job.phase("check"):
            found = declared("checks", streaming.check)(stream, outcome)
        with job.phase("compute"):
            if solver and solver.refine(found.checks[0].values):
                continue
        if solver:
            found += solver.conclude(found.checks[0].values, found.details["residual_norm"])
        break
    outcome.solver = None
    outcome.details |= found.details
    outcome.warnings += found.warnings
    for check in found.checks:
        if not check.passed.all():
            cause = "Try --precision double." if stream.dtype.char in "fF" else "Scale the input."
            outcome.faults.setdefault(0, failed_check(check, 0, cause))
    return found.checks


def _result(
    job: Job, stream: "_JobStream", outcome: Outcome, checks: list[Check], scratch: Scratch
) -> dict[str, Any]:
    written = job.options.command.arrays(job.options, stream.attempt.method.name)
    arrays = {name: array for name, array in outcome.arrays.items() if name in written}
    outcome.arrays = {name: array for name, array in arrays.items() if not isinstance(array, RowFile)}
    job.record["details"] |= {"passes": stream.passes, "blocks": stream.count}
    trial = Trial(
        stream.attempt, stream.backend, np.arange(1), Structure(), outcome, checks, [*stream.routines]
    )
    small, owner = summarize(job, Tally([trial])), scratch.handed_over()

    def in_file(name: str, file: RowFile) -> FileArray:
        shape = member_shape(job, name, (1, *(file.turned if file.by_columns else file).shape))
        return FileArray(file.path, shape, file.dtype, owner)

    return {name: small[name] if name in small else in_file(name, array) for name, array in arrays.items()}


class _JobStream(Stream):
    def __init__(self, job: Job, plan: StreamPlan, scratch: Scratch) -> None:
        self._job, self._threads, self._scratch, self.attempt = job, plan.threads, scratch, plan.attempt
        self.options, self.dtype, self.count = job.options, np.dtype(job.record["dtype"]), plan.blocks
        _, m, n = job.facts.shape
        self.length, self.width, self.is_wide = max(m, n), min(m, n), m < n
        self.routines: dict[str, None] = {}
        self._under_way = contextlib.ExitStack()
        paths = [path for source in (job.source, job.second) if source for path in _paths_of(source)]
        self._states = {path: files.file_state(path) for path in paths}
        try:
            self.backend = job.backend(plan.attempt.device)
        except UnavailableError as error:
            if self.options.device_kind != "auto":
                raise
            job.warn(f"It ran on the CPU, because: {error}")
            self.backend = job.backend("cpu")
        self.backend.routines = {}
        is_turned = self.is_wide != self.options.adjoint
        self._a = Side("The matrix", int(is_turned != self.options.transpose), is_turned)
        self._b = None
        if job.second and job.second_shape:
            axis = job.second.header.shape.index(m) if job.second_shape.is_vector else self.options.transpose
            self._b = Side(job.second_name, int(axis))
        if job.second and self._b and self.is_wide:
            with self.backend.active():
                whole = self._work(id, 0, range(m), True).load(self.backend, job.second, self._b)
                self.b, self._b = self.backend.download(whole), None

    def close(self) -> None:
        """Stop a pass that an error has left under way."""
        self._under_way.close()

    def each(self, step: Callable[[Block], Found], reads: bool = True) -> Iterator[Found]:
        title = f"pass {self.passes + 1}" if reads else "writing"
        self._show(title, 0)
        works = (self._work(step, index, self.rows_of(index), reads) for index in range(self.count))
        for index, found in enumerate(self._found_by(works), 1):
            if 100 * index // self.count > 100 * (index - 1) // self.count:
                self._show(title, index)
            yield found
        self.passes += reads

    def first(self, step: Callable[[Block], Found]) -> Found:
        found: list[Found] = list(self._found_by([self._work(step, 0, self.rows_of(0), True)]))
        return found[0]

    def new_file(self, shape: tuple[int, ...], dtype: DType, transposed: bool = False) -> RowFile:
        return self._scratch.new_file(shape, dtype, by_columns=transposed)

    def in_memory(self, a: Host, b: Host | None = None, **changes: Any) -> Outcome:
        plain = {name: value for name, value in _AS_GIVEN.items() if self.options.command.takes(name)}
        options = self.options.but(**plain, **changes, device=self.backend.name)
        inputs = Inputs(ArraySource(a[0]), None if b is None else ArraySource(b[0]))
        tally = run_stack(Job(inputs, options, self._job.session))
        trial = (tally.answering or tally.trials)[-1]
        self.routines |= dict.fromkeys(name for one in tally.trials for name in one.routines)
        self.attempt = self.attempt._replace(method=self.attempt.method.but(name=trial.attempt.method.name))
        trial.outcome.arrays = {name: trial.on_host(name) for name in trial.outcome.arrays}
        return trial.outcome

    def _work(self, step: Callable[[Block], Any], index: int, rows: range, reads: bool) -> Work:
        return Work(
            step,
            index,
            rows,
            block_type(self._job),
            a=self._a if reads else None,
            b=self._b,
            conjugates=self.options.adjoint,
            centers_rows=self.options.center and self.is_wide,
            offsets=self.offsets,
            is_first_read=self.passes == 0,
        )

    def _found_by(self, works: Iterable[Work]) -> Iterator[Any]:
        """Whatever goes wrong in a block, a file that has changed is the likelier cause."""
        workers = self._job.inputs.workers
        results = workers.results(works) if workers else self._here(works)
        try:
            for done in self._under_way.enter_context(contextlib.closing(results)):
                self._require_unchanged()
                self.routines |= dict.fromkeys(done.routines)
                self.attempt = self.attempt._replace(device=done.device)
                yield done.found
        except CusolveError:
            self._require_unchanged()
            raise

    def _here(self, works: Iterable[Work]) -> Generator[Done, None, None]:
        inputs, backend, reading = self._job.inputs, self.backend, threading.Lock()
        if self._threads == 1:
            with ThreadPoolExecutor(1) as reader:  # The next block is read while this one is worked on.
                ahead = in_order(
                    lambda work: reader.submit(lambda: (work, work.read(inputs, backend))), works, 2
                )
                yield from (work.take(block) for work, block in ahead)
            return
        from cusolve_cli.backends.cpu.library import one_blas_thread, thread_count

        # A block to a core beats all cores on a block, and reading then overlaps with arithmetic.
        threads = min(self._threads, thread_count())
        with one_blas_thread, ThreadPoolExecutor(threads) as pool:
            yield from in_order(lambda work: pool.submit(work, inputs, backend, reading), works, 2 * threads)

    def _require_unchanged(self) -> None:
        for path, state in self._states.items():
            if (now := files.file_state(path)) != state:
                what = "vanished" if now is None else "changed"
                raise InvalidInputError(
                    f"{path} {what} while it was being read, so there is no result. Run it again once "
                    "nothing else writes there."
                )

    def _show(self, title: str, done: int) -> None:
        bar = "#" * (_BAR_COLUMNS * done // self.count)
        self._job.show_progress(f"{title} [{bar:{_BAR_COLUMNS}}] {100 * done // self.count:3}%")


def _paths_of(source: Source) -> list[str]:
    """The plain files that its values come from."""
    header = source.header
    if header.path is None or header.path == "-" or not (header.raw or source.reads_in_parts):
        return []
    own = [header.raw.path] if header.raw else []
    return [header.path, *own, *files.linked_files(header.path, header.dataset)]
