"""From a request to one record for each of its inputs."""

import contextlib
import os
from collections.abc import Callable, Generator, Iterator

from cusolve_cli.core import Session
from cusolve_cli.errors import InvalidInputError, UsageError
from cusolve_cli.files import atomic
from cusolve_cli.report.record import Record
from cusolve_cli.results.destination import destinations_of, named_destination, require_inputs_spared
from cusolve_cli.results.writer import ResultWriter
from cusolve_cli.runs.listing import Listing, is_special_file, pair
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.runner import Runner, Task, linked_paths


class Run:
    """The tasks of one request. Building it raises a `CusolveError` for whatever stops the whole run.

    `count` inputs fall to this run, which is one shard if `--shard` is given.
    """

    def __init__(self, request: Request) -> None:
        listing = Listing(request)
        self._request = request
        self._everything = _make_tasks(listing, request)
        (shard, shards), total = request.shard or (0, 1), len(self._everything)
        self._tasks = self._everything[shard * total // shards : (shard + 1) * total // shards]
        self._has_stream = _has_stream(request, self._everything)
        self.many = listing.many
        self.count = len(self._tasks)
        self.passed_over = listing.passed_over
        self._folders = set() if request.dry_run else _output_folders(self._tasks)
        self._new_folders = _missing_folders(self._folders)
        self._refuse_what_cannot_start()

    def input_paths(self) -> Iterator[str]:
        """Every file that any shard reads, paired ones included."""
        return (path for task in self._everything for path in task.paths)

    def linked_paths(self) -> Iterator[str]:
        """The files that the inputs take their values from. Finding them opens every input."""
        return linked_paths(self._everything)

    def records(self, on_phase: Callable[[str], None]) -> Generator[Record, None, None]:
        """Yield a record for each input, failures too. `on_phase` hears a lone input's phases, and waits."""
        if not self._tasks:
            return
        self._sweep()
        try:
            with (
                contextlib.closing(Runner(self._request, Session())) as runner,
                contextlib.closing(self._run(runner, on_phase)) as records,
            ):
                yield from map(self._without_usage_status, records)
        finally:
            if self.many:  # Workers may have been killed.
                self._sweep()
            self._remove_empty_new_folders()

    def _run(self, runner: Runner, on_phase: Callable[[str], None]) -> Generator[Record, None, None]:
        if self._request.scheduler is not None and not self._request.dry_run:
            from cusolve_cli.runs.cluster import run_on_cluster

            yield from run_on_cluster(self._request, self._tasks, on_phase)
        elif self.many:
            from cusolve_cli.runs.local import run_locally

            yield from run_locally(runner, self._tasks, one_at_a_time=self._has_stream)
        else:
            yield runner.run_alone(self._tasks[0], on_phase)

    def _without_usage_status(self, record: Record) -> Record:
        """Handle a flag's conflict with saved factors, which shows only once they are open."""
        if record["status"] == UsageError.status:
            if not self.many:
                raise UsageError(record["error"])
            record["status"] = InvalidInputError.status  # The flag may suit the other inputs.
        return record

    def _sweep(self) -> None:
        for folder in self._folders:
            atomic.sweep(folder or os.curdir)

    def _remove_empty_new_folders(self) -> None:
        for folder in sorted(self._new_folders, key=len, reverse=True):
            with contextlib.suppress(OSError):  # It holds a result, or was never made.
                os.rmdir(folder)

    def _refuse_what_cannot_start(self) -> None:
        request = self._request
        _refuse_overwriting_inputs(self._tasks, self._everything)
        if len(request.devices) > 1 and not self.many:
            raise UsageError("A --device list shares many inputs among GPUs, and there is one. Name one GPU.")
        elsewhere = request.scheduler is not None or len(request.devices) > 1 or (request.jobs or 1) > 1
        if self.many and self._has_stream and elsewhere:
            raise UsageError("Workers cannot share standard input or a pipe. Put that input in a file.")
        if request.scheduler is not None and (self._has_stream or request.output == "-"):
            raise UsageError("--scheduler sends paths, so it cannot use a pipe or `-`. Give files.")
        if self.many and self._tasks and not request.dry_run:
            try:
                with contextlib.closing(ResultWriter()) as writer:
                    writer.require_writable(self._tasks[0].destination.path)
            finally:
                self._remove_empty_new_folders()


def _make_tasks(listing: Listing, request: Request) -> list[Task]:
    pairs = pair(listing.found, request)
    named = named_destination(request.output, request.format, request.options, listing.many, request.resume)
    inputs, ones = [found for found, _ in pairs], request.second_is_ones
    if named:
        destinations = [named]
    else:
        b = request.second if request.second_is_positional else None
        destinations = destinations_of(
            inputs, request.output, request.format, request.options.command.name, b
        )
    return [
        Task(index, found.path, found.dataset, None if ones else second, ones, destination)
        for index, ((found, second), destination) in enumerate(zip(pairs, destinations, strict=True))
    ]


def _refuse_overwriting_inputs(tasks: list[Task], everything: list[Task]) -> None:
    """Refuse the run if one of these tasks' results would overwrite any task's input."""
    taken: set[str] = set()
    for folder in _output_folders(tasks):
        with contextlib.suppress(OSError):  # A folder that is yet to be made holds no input.
            taken.update(os.path.join(folder, name) for name in os.listdir(folder or os.curdir))
    destinations = (task.destination for task in tasks if task.destination.form != "text")
    at_risk = [place for place in destinations if place.named or place.path in taken]
    if not at_risk:
        return
    paths = {path for task in everything for path in task.paths}
    # Finding links opens every input. A result folder holds no HDF5, so there each task checks only its own.
    if any(place.form != "folder" and os.path.exists(place.path) for place in at_risk):
        paths.update(linked_paths(everything))
    require_inputs_spared(paths, (place.path for place in at_risk))


def _output_folders(tasks: list[Task]) -> set[str]:
    return {os.path.dirname(task.destination.path) for task in tasks if task.destination.form != "text"}


def _missing_folders(folders: set[str]) -> set[str]:
    """Find which of these folders, and of those above them, do not exist."""
    missing = {folder for folder in folders if folder and not os.path.lexists(folder)}
    return missing | _missing_folders(set(map(os.path.dirname, missing))) if missing else missing


def _has_stream(request: Request, tasks: list[Task]) -> bool:
    """Whether an input can be read only once. Only one that was named by itself can be such."""
    named = set(request.inputs)
    paths = {task.path for task in tasks if task.path in named or task.path == "-"}
    paths.update(tasks[0].paths[1:])
    return any(path == "-" or is_special_file(path) for path in paths)
