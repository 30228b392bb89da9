"""One task an input: its files, and a result path that no other input has."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from cusolve_cli import files
from cusolve_cli.results.destination import Destination, InputGuard, destination_in, named_destination
from cusolve_cli.runs.inputs import Found
from cusolve_cli.runs.pairing import ONES, is_ones, stem_of_input
from cusolve_cli.runs.request import Request


@dataclass(frozen=True, slots=True)
class Task:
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


def make_tasks(pairs: Sequence[tuple[Found, str | None]], request: Request, many: bool) -> list[Task]:
    named = named_destination(request.output, request.format, request.options, many, request.resume)
    destinations = [named] if named else _destinations([found for found, _ in pairs], request)
    ones = is_ones(request)
    return [
        Task(index, found.path, found.dataset, None if ones else second, ones, destination)
        for index, ((found, second), destination) in enumerate(zip(pairs, destinations, strict=True))
    ]


def shard_of(tasks: list[Task], shard: tuple[int, int] | None) -> list[Task]:
    index, count = shard or (0, 1)
    return tasks[index * len(tasks) // count : (index + 1) * len(tasks) // count]


def require_inputs_spared(tasks: list[Task], everything: list[Task]) -> None:
    """Refuse the run if one of these tasks' results would overwrite any task's input."""
    taken: set[str] = set()
    for folder in output_folders(tasks):
        with contextlib.suppress(OSError):
            taken.update(os.path.join(folder, name) for name in os.listdir(folder or os.curdir))
    destinations = (task.destination for task in tasks if task.destination.form != "text")
    at_risk = [place for place in destinations if place.named or place.path in taken]
    if not at_risk:
        return
    paths = {path for task in everything for path in task.paths}
    # Finding links opens every input. A result folder holds no HDF5, so there each job checks only its own.
    if any(place.form != "folder" and os.path.exists(place.path) for place in at_risk):
        paths.update(linked_paths(everything))
    guard = InputGuard(paths)
    for place in at_risk:
        guard.require_spared_by(place.path)


def linked_paths(tasks: Iterable[Task]) -> Iterator[str]:
    """The files that these tasks read without naming them."""
    named: set[tuple[str, str | None]] = set()
    for task in tasks:
        named.add((task.path, task.dataset))
        if task.second is not None:
            named.add(files.split_spec(task.second))
    for path, dataset in named:
        yield from files.linked_files(path, dataset)


def output_folders(tasks: list[Task]) -> set[str]:
    return {os.path.dirname(task.destination.path) for task in tasks if task.destination.form != "text"}


def _destinations(everything: list[Found], request: Request) -> list[Destination]:
    ending = request.options.command
    if request.second_is_positional and request.second is not None:
        second = ONES if is_ones(request) else stem_of_input(files.split_spec(request.second)[0])
        ending = f"{second}.{ending}"
    folders = _folders(everything, request, from_common_root=False)
    names = _names(everything, folders)
    if _repeated(folders, names):
        folders = _folders(everything, request, from_common_root=True)
        names = _numbered(folders, _names(everything, folders))
    return [
        destination_in(folder, f"{name}.{ending}", request.format)
        for folder, name in zip(folders, names, strict=True)
    ]


def _folders(everything: list[Found], request: Request, from_common_root: bool) -> list[str]:
    """The output folder of each input. From the common root, inputs of different folders stay apart."""
    common = None
    if from_common_root:
        common = os.path.commonpath([os.path.abspath(found.root) for found in everything])
    known: dict[tuple[str, str, bool], str] = {}
    folders = []
    for found in everything:
        key = (os.path.dirname(found.path), found.root, found.in_directory)
        if key not in known:
            below = os.path.relpath(key[0] or os.curdir, common or found.root or os.curdir)
            # A glob such as `*/../A.npy` must not lead out of the output folder.
            parts = [part for part in below.split(os.sep) if part not in (os.curdir, os.pardir)]
            known[key] = os.path.join(_output_root(found, request), *parts)
        folders.append(known[key])
    return folders


def _output_root(found: Found, request: Request) -> str:
    if request.output is not None:
        return request.output.rstrip("/") or "/"
    if not found.in_directory:
        return ""
    return f"{os.path.basename(os.path.abspath(found.root)) or 'root'}.{request.options.command}"


def _names(everything: list[Found], folders: list[str]) -> list[str]:
    """Stems. Where they collide the extensions stay, and then the datasets are added."""
    names = [stem_of_input(found.path) for found in everything]
    # A name that grows can meet another input's stem, so each way is tried twice.
    for lengthen in (_file_name, _file_name, _file_and_dataset, _file_and_dataset):
        for position in _repeated(folders, names):
            names[position] = max(names[position], lengthen(everything[position]), key=len)
    return names


def _file_name(found: Found) -> str:
    return os.path.basename(found.path)


def _file_and_dataset(found: Found) -> str:
    return ".".join([_file_name(found), *filter(None, (found.dataset or "").split("/"))])


def _numbered(folders: list[str], names: list[str]) -> list[str]:
    while repeated := _repeated(folders, names):
        for number, position in enumerate(repeated, start=1):
            names[position] += f"~{number}"
    return names


def _repeated(folders: list[str], names: list[str]) -> list[int]:
    places = list(zip(folders, names, strict=True))
    counts = Counter(places)
    return [position for position, place in enumerate(places) if counts[place] > 1]
