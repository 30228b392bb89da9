"""A run: find the inputs that a request names, give each a task, and yield a record for each."""

import contextlib
import os
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

from cusolve_cli import files
from cusolve_cli.core import Session
from cusolve_cli.errors import InvalidInputError, UsageError
from cusolve_cli.files import atomic
from cusolve_cli.report.record import Record, Values
from cusolve_cli.results import destination
from cusolve_cli.results.destination import Destination, Found
from cusolve_cli.results.grouped import GroupedFile
from cusolve_cli.results.replacing import CannotReplaceError, require_inputs_spared
from cusolve_cli.results.saved import ResultWriter, read_saved
from cusolve_cli.runs.listing import Listing, is_special_file
from cusolve_cli.runs.pairing import pair
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.runner import Runner, Task, linked_paths


class Run:
    """The tasks of one request. Building it raises a `CusolveError` for whatever stops the whole run.

    `count` inputs fall to this run, which is one shard if `--shard` is given.
    """

    def __init__(self, request: Request) -> None:
        self._request, self._opener = request, files.Opener(keeps=True)
        self._grouped: GroupedFile | None = None
        with contextlib.closing(self._opener):
            self._prepare(Listing(request))

    def _prepare(self, listing: Listing) -> None:
        request, is_one_file = self._request, not listing.many
        listing.match_datasets(self._opener)
        inputs, seconds = zip(*pair(listing.found, request, self._opener), strict=True)
        named = destination.named_destination(
            request.output, request.format, request.options, request.only, listing.many, request.resume
        )
        places = _destinations(inputs, named, request, listing.many, is_one_file)
        self._everything = [
            Task(index, found.path, found.dataset, second, place)
            for index, (found, second, place) in enumerate(zip(inputs, seconds, places, strict=True))
        ]
        (shard, shards), total = request.shard or (0, 1), len(self._everything)
        self._tasks = self._everything[shard * total // shards : (shard + 1) * total // shards]
        self._has_stream = _has_stream(request, self._everything)
        self.many, self.count, self.passed_over = listing.many, len(self._tasks), listing.passed_over
        self.vectors = listing.vectors
        self._folders = set() if request.dry_run else _output_folders(self._tasks)
        self._new_folders = _missing_folders(self._folders)
        self._refuse_what_cannot_start()
        if named and named.form == "group":
            self._grouped = GroupedFile(named.path, names_group=bool(named.group))

    def input_paths(self) -> Iterator[str]:
        """Every file that any shard reads, paired ones included."""
        return (path for task in self._everything for path in task.paths)

    def linked_paths(self) -> list[str]:
        """The files that the inputs take their values from. Finding them opens every input."""
        with contextlib.closing(self._opener):
            return list(linked_paths(self._everything, self._opener))

    def records(self, on_phase: Callable[[str], None]) -> Generator[tuple[Record, Values | None], None, None]:
        """Yield a record for each input, failures too, with its values if the request wants them.

        `on_phase` hears a lone input's phases, and waits.
        """
        if not self._tasks:
            return
        self._sweep()
        try:
            with contextlib.closing(self._run(on_phase)) as records:
                for record in records:
                    # A flag's conflict with saved factors shows only once they are open.
                    if record["status"] == UsageError.status:
                        if not self.many:
                            raise UsageError(record["error"])
                        record["status"] = InvalidInputError.status  # The flag may suit the other inputs.
                    yield record, record.pop("values", None)
        finally:
            if self.many:  # Workers may have been killed.
                self._sweep()
            self._remove_empty_new_folders()

    def _run(self, on_phase: Callable[[str], None]) -> Generator[Record, None, None]:
        request, tasks, lone = self._request, self._tasks, []
        with contextlib.ExitStack() as stack:
            if self._grouped and not request.dry_run:
                folder = stack.enter_context(self._grouped.gathering())
                tasks = [
                    replace(task, destination=replace(task.destination, journals=folder)) for task in tasks
                ]
            runner = stack.enter_context(contextlib.closing(Runner(request, Session(), self._opener)))
            if request.scheduler is not None and not request.dry_run:
                from cusolve_cli.runs.cluster import run_on_cluster

                yield from run_on_cluster(request, tasks, on_phase, self._opener)
            elif self.many:
                from cusolve_cli.runs.local import run_locally

                yield from run_locally(runner, tasks, one_at_a_time=self._has_stream)
            else:
                lone.append(runner.run_alone(tasks[0], on_phase))
        yield from lone  # Only now is its result in its group.

    def _sweep(self) -> None:
        for folder in self._folders:
            atomic.sweep(folder or os.curdir)

    def _remove_empty_new_folders(self) -> None:
        for folder in sorted(self._new_folders, key=len, reverse=True):
            with contextlib.suppress(OSError):  # It holds a result, or was never made.
                os.rmdir(folder)

    def _refuse_what_cannot_start(self) -> None:
        request = self._request
        _refuse_overwriting_inputs(self._tasks, self._everything, self._opener)
        if len(request.devices) > 1 and not self.many:
            raise UsageError("A --device list shares many inputs among GPUs, and there is one. Name one GPU.")
        elsewhere = request.scheduler is not None or len(request.devices) > 1 or (request.jobs or 1) > 1
        if self.many and self._has_stream and elsewhere:
            raise UsageError("Workers cannot share standard input or a pipe. Put that input in a file.")
        if request.scheduler is not None and (self._has_stream or request.output == "-"):
            raise UsageError("--scheduler sends paths, so it cannot use a pipe or `-`. Give files.")
        if self.many and self._folders:
            try:
                with contextlib.closing(ResultWriter()) as writer:
                    writer.require_writable(self._tasks[0].destination.path)
            finally:
                self._remove_empty_new_folders()


def _destinations(
    inputs: tuple[Found, ...], named: Destination | None, request: Request, many: bool, is_one_file: bool
) -> list[Destination]:
    if request.no_write:
        return [destination.NOWHERE] * len(inputs)
    if named:
        return destination.groups_of(inputs, named, is_one_file) if many else [named]
    b = request.second if request.second_is_positional else None
    places = destination.destinations_of(
        inputs, request.output, request.format, request.options.command.name, b
    )
    of_matches = {
        os.path.dirname(place.path) for found, place in zip(inputs, places, strict=True) if found.matched
    }
    for folder in filter(read_saved, of_matches if request.output is None else ()):
        raise CannotReplaceError(
            f"Cannot put these results in {folder}: it is one result. Give a folder with -o."
        )
    return places


def _refuse_overwriting_inputs(tasks: list[Task], everything: list[Task], opener: files.Opener) -> None:
    """Refuse the run if one of these tasks' results would overwrite any task's input."""
    taken: set[str] = set()
    for folder in _output_folders(tasks):
        with contextlib.suppress(OSError):  # A folder that is yet to be made holds no input.
            taken.update(os.path.join(folder, name) for name in os.listdir(folder or os.curdir))
    destinations = {task.destination.path: task.destination for task in tasks if task.destination.is_on_disk}
    at_risk = [place for path, place in destinations.items() if place.named or place.group or path in taken]
    if not at_risk:
        return
    paths = {path for task in everything for path in task.paths}
    # Finding links opens every input. A result folder holds no HDF5, so there each task checks only its own.
    if any(place.form != "folder" and os.path.exists(place.path) for place in at_risk):
        paths.update(linked_paths(everything, opener))
    require_inputs_spared(paths, (place.path for place in at_risk))


def _output_folders(tasks: list[Task]) -> set[str]:
    return {os.path.dirname(task.destination.path) for task in tasks if task.destination.is_on_disk}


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
