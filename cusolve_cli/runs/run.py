"""A run: find the inputs that a request names, give each a task, and yield a record for each."""

import contextlib
import fnmatch
import glob
import os
import re
import shlex
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence

from cusolve_cli import files
from cusolve_cli.commands import makes_factors
from cusolve_cli.core import Session
from cusolve_cli.errors import InvalidInputError, UsageError
from cusolve_cli.files import CONTAINER_FORMATS, atomic
from cusolve_cli.report.export import is_csv_report
from cusolve_cli.report.record import Record
from cusolve_cli.results import destination
from cusolve_cli.results.destination import Found
from cusolve_cli.results.saved import ResultWriter, path_resolver, read_saved
from cusolve_cli.runs.request import Request, require_dataset_used
from cusolve_cli.runs.runner import Runner, Task, linked_paths

_WILDCARD = re.compile(r"[*?[]")
_DIGITS = re.compile(r"([0-9]+)")
_FIELD = re.compile(r"\{(stem|dir|match)\}")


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
        self.many, self.count, self.passed_over = listing.many, len(self._tasks), listing.passed_over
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
            with contextlib.closing(self._run(on_phase)) as records:
                for record in records:
                    # A flag's conflict with saved factors shows only once they are open.
                    if record["status"] == UsageError.status:
                        if not self.many:
                            raise UsageError(record["error"])
                        record["status"] = InvalidInputError.status  # The flag may suit the other inputs.
                    yield record
        finally:
            if self.many:  # Workers may have been killed.
                self._sweep()
            self._remove_empty_new_folders()

    def _run(self, on_phase: Callable[[str], None]) -> Generator[Record, None, None]:
        with contextlib.closing(Runner(self._request, Session())) as runner:
            if self._request.scheduler is not None and not self._request.dry_run:
                from cusolve_cli.runs.cluster import run_on_cluster

                yield from run_on_cluster(self._request, self._tasks, on_phase)
            elif self.many:
                from cusolve_cli.runs.local import run_locally

                yield from run_locally(runner, self._tasks, one_at_a_time=self._has_stream)
            else:
                yield runner.run_alone(self._tasks[0], on_phase)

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


def _make_tasks(listing: "Listing", request: Request) -> list[Task]:
    inputs, seconds = zip(*pair(listing.found, request), strict=True)
    output, format, options = request.output, request.format, request.options
    named = destination.named_destination(output, format, options, listing.many, request.resume)
    b = request.second if request.second_is_positional else None
    places = (
        [named] if named else destination.destinations_of(inputs, output, format, options.command.name, b)
    )
    return [
        Task(index, found.path, found.dataset, second, place)
        for index, (found, second, place) in enumerate(zip(inputs, seconds, places, strict=True))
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
    destination.require_inputs_spared(paths, (place.path for place in at_risk))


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
    return any(path == "-" or _is_special_file(path) for path in paths)


class Listing:
    """The inputs in natural order, and how many entries were passed over on the way.

    Each step of the walk yields a `Found` for an input, and None for an entry that it passes over.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self._output = os.path.realpath(request.output) if request.output else None
        self._scanned: set[str] = set()
        self._unopened: list[str] = []
        """The folders that -r would have looked in."""
        self.many = len(request.inputs) > 1
        require_dataset_used(request.inputs, request.dataset)
        entries = [entry for spec in request.inputs for entry in self._expand(spec)]
        if request.recursive and not self._scanned:
            raise UsageError("-r looks below directories, and no input is one. Give a directory.")
        found = list(filter(None, self._require_any(", ".join(request.inputs), entries)))
        self.passed_over = len(entries) - len(found)
        self.found = sorted(_without_repeats(found) if len(request.inputs) > 1 else found, key=_natural_key)

    def _expand(self, spec: str) -> Iterable[Found | None]:
        path, dataset = files.split_spec(spec)
        dataset, is_alone = dataset or self._request.dataset, len(self._request.inputs) == 1
        if _WILDCARD.search(path) and not os.path.lexists(path):
            self.many = True
            return self._require_any(path, list(self._glob(path, dataset)))
        if path == "-" or not os.path.isdir(path):
            return [Found(path, dataset, os.path.dirname(path)) if self._matches(path) else None]
        folder = path.rstrip("/") or "/"
        if read_saved(folder) is not None:
            is_input = is_alone or self._is_saved_factors(folder)
            return [Found(folder, dataset, os.path.dirname(folder)) if is_input else None]
        self.many = True
        entries = list(self._scan(Found(folder, dataset, folder, in_directory=True)))
        # Among several arguments, a shell glob may have put any folder there.
        return self._require_any(folder, entries) if is_alone else entries

    def _glob(self, pattern: str, dataset: str | None) -> Iterator[Found | None]:
        root = os.path.dirname(_WILDCARD.split(pattern, maxsplit=1)[0])
        for match in sorted(glob.glob(pattern, recursive=True)):
            found = Found(path := match.rstrip("/"), dataset, root)
            if self._is_saved_factors(path):
                yield found
            elif os.path.isdir(path):
                yield from self._descend(found, self._request.recursive or pattern.endswith("/"))
            else:
                yield found if not _has_strayed(path, pattern) and self._takes(path, pattern) else None

    def _scan(self, folder: Found) -> Iterator[Found | None]:
        real = os.path.realpath(folder.path)
        if real in self._scanned:  # A link has led back to it.
            return
        self._scanned.add(real)
        try:
            # Real folders first, so that no link to one decides what its files are called.
            entries = sorted(os.scandir(folder.path), key=lambda entry: (entry.is_symlink(), entry.name))
        except OSError as error:
            raise InvalidInputError(f"{folder.path}: it cannot be listed ({error.strerror}).") from error
        for entry in entries:
            found = folder._replace(path=entry.name if folder.path == os.curdir else entry.path)
            if entry.name.startswith("."):
                yield None
            elif os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                yield from self._descend(found, self._request.recursive)
            else:
                # A broken link is taken, to get its error. A pipe would wait for ever.
                readable = entry.is_file(follow_symlinks=False) or not _is_special_file(found.path)
                yield found if readable and self._takes(found.path, self._request.pattern) else None

    def _descend(self, folder: Found, is_wanted: bool) -> Iterator[Found | None]:
        if not is_wanted:
            self._unopened.append(folder.path)
        if not is_wanted or os.path.realpath(folder.path) == self._output or read_saved(folder.path):
            yield None
        elif os.access(folder.path, os.R_OK | os.X_OK):
            yield from self._scan(folder)
        else:  # It gets a record, like any input that cannot be read, and the run goes on.
            yield folder

    def _takes(self, path: str, pattern: str | None) -> bool:
        # A pattern that spells out the extension has already said which kind of file is meant.
        extension = os.path.splitext(pattern or "")[1]
        names_kind = bool(extension) and not _WILDCARD.search(extension)
        return (
            self._matches(path) and (names_kind or files.looks_like_matrix(path)) and not _is_own_file(path)
        )

    def _matches(self, path: str) -> bool:
        pattern = self._request.pattern
        return pattern is None or fnmatch.fnmatchcase(os.path.basename(path), pattern)

    def _is_saved_factors(self, path: str) -> bool:
        if not self._request.options.command.from_factors:
            return False
        if not (files.format_of_suffix(path) in CONTAINER_FORMATS or os.path.isdir(path)):
            return False
        saved = read_saved(path)
        return saved is not None and makes_factors(saved.record.get("command"))

    def _require_any(self, where: str, entries: list[Found | None]) -> list[Found | None]:
        if any(entries):
            return entries
        pattern = self._request.pattern
        fact = f"no matrix file matches --pattern {pattern!r}" if pattern else "no matrix file was found"
        passed = f" ({len(entries)} passed over)" if entries else ""
        has_depth = any(read_saved(folder) is None for folder in self._unopened)
        advice = "Check the name, or add -r to look deeper." if has_depth else "Check the name."
        for ending in ("", *(f".{format}" for format in CONTAINER_FORMATS)):
            factors = os.path.join(glob.escape(where), f"*.factor{ending}")
            if any(map(self._is_saved_factors, glob.iglob(factors))):
                advice = f"Saved factors are taken only by name or glob, such as {shlex.quote(factors)}."
        raise InvalidInputError(f"{where}: {fact}{passed}. {advice}")


def _is_special_file(path: str) -> bool:
    """Whether it is a pipe, a socket or a device."""
    return not os.path.isfile(path) and not os.path.isdir(path) and os.path.exists(path)


def _has_strayed(path: str, pattern: str) -> bool:
    """Whether a glob such as `**/*.npy` strayed into a result. `out/*/S.npy` goes there on purpose."""
    is_broad = all(map(_WILDCARD.search, os.path.split(pattern)))
    return is_broad and read_saved(os.path.dirname(path) or os.curdir) is not None


def _natural_key(found: Found) -> tuple[list[str | int], str, str]:
    """Sort m2 before m10. Text and numbers alternate, so like is always compared with like."""
    parts = [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(found.path))]
    return parts, found.path, found.dataset or ""


def _without_repeats(everything: list[Found]) -> list[Found]:
    here = os.getcwd()
    unique: dict[tuple[str, str | None], Found] = {}
    for found in everything:
        unique.setdefault((os.path.normpath(os.path.join(here, found.path)), found.dataset), found)
    return list(unique.values())


def _is_own_file(path: str) -> bool:
    """Whether it is a result in a container, or a `--report` table."""
    format = files.format_of_suffix(path)
    if format in CONTAINER_FORMATS:
        return read_saved(path) is not None
    return format == "csv" and os.path.isfile(path) and is_csv_report(path)


def pair(everything: list[Found], request: Request) -> Sequence[tuple[Found, str | None]]:
    """Give each input its right-hand side, mass or C. A file that serves as one is not an input."""
    template = request.second
    if template is None or request.second_is_ones:
        return [(found, None) for found in everything]
    pairs = [(found, _fill_in(template, found.path, request)) for found in everything]
    if len(pairs) == 1:
        return pairs
    shared = files.split_spec(template)[0]
    if pairs[0][1] == template and shared != "-" and not os.path.exists(shared):
        raise InvalidInputError(f"{shared}: no such file. Check the path of {request.second_flag}.")
    real = path_resolver()
    second_of = {found.path: files.split_spec(second)[0] for found, second in pairs}
    # One file may hold both A and its b.
    seconds = {real(second) for path, second in second_of.items() if real(second) != real(path)}
    inputs = [(found, second) for found, second in pairs if real(found.path) not in seconds]
    if not inputs:
        raise InvalidInputError(f"Every input is also a {request.second_flag} file. Check {template}.")
    return inputs


def _fill_in(template: str, path: str, request: Request) -> str:
    def value(field: re.Match[str]) -> str:
        if field[1] == "stem":
            return destination.stem_of_input(path)
        if field[1] == "dir":
            return os.path.dirname(path) or os.curdir
        return _star_match(request.pattern or "*", os.path.basename(path))

    return template if request.second_is_positional else _FIELD.sub(value, template)


def _star_match(pattern: str, name: str) -> str:
    """What the pattern's first * stands for in this name: the longest part that fits."""
    before, _, after = pattern.partition("*")
    for start in range(len(name) + 1):
        if fnmatch.fnmatchcase(name[:start], before):
            for stop in range(len(name), start - 1, -1):
                if fnmatch.fnmatchcase(name[stop:], after):
                    return name[start:stop]
    return name
