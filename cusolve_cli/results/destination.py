"""Where a result goes and in what form, from `-o` and `--format`, and what it may replace there."""

import contextlib
import functools
import os
import re
import shlex
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from cusolve_cli import files
from cusolve_cli.commands import DECLARED
from cusolve_cli.commands.declaration import Options
from cusolve_cli.errors import CusolveError, UnavailableError, UsageError
from cusolve_cli.report.export import SUFFIXES
from cusolve_cli.report.text import either
from cusolve_cli.results.saved import REPORT_NAME, REPORT_START, Fingerprint, read_saved

Form = Literal["folder", "container", "array", "text"]

_ARRAY_FORMATS = ("npy", "mtx", "csv")
_OTHER_FILE_SUFFIXES = {*files.COMPRESSION_SUFFIXES, *SUFFIXES["--report"], *SUFFIXES["--plot"]}
_LOOKS = 4


@dataclass(frozen=True, slots=True)
class Destination:
    """Where one result goes."""

    path: str
    form: Form
    """A folder of arrays, a container file, a file of one array, or text on standard output."""
    format: str
    named: bool = False
    """Whether `-o` gave this very path, which is consent to replace another matrix's result."""

    @property
    def has_report(self) -> bool:
        return self.form in ("folder", "container")


class Found(NamedTuple):
    """One input, and where the listing came upon it. The path of its result follows from that."""

    path: str
    dataset: str | None
    root: str
    """The folder below which the output mirrors its path."""
    in_directory: bool = False
    """Whether the root is a directory that the user named."""


def destinations_of(
    inputs: Sequence[Found], output: str | None, format: str | None, command: str, second: str | None
) -> list[Destination]:
    """Give each input a result of its own in an output folder, such as A.svd or, with a second, A.b.solve."""
    folders = _folders(inputs, output, command)
    names = _names(inputs, folders)
    if _repeated(folders, names):
        common = os.path.commonpath([os.path.abspath(found.root) for found in inputs])
        folders = _folders(inputs, output, command, common)
        names = _names(inputs, folders)
        while repeated := _repeated(folders, names):
            for number, position in enumerate(repeated, start=1):
                names[position] += f"~{number}"
    ending = command if second is None else f"{stem_of_input(files.split_spec(second)[0])}.{command}"
    form: Form = "folder"
    if format in files.CONTAINER_FORMATS:
        form, ending = "container", f"{ending}.{format}"
    return [
        Destination(os.path.join(folder, f"{name}.{ending}"), form, format or "npy")
        for folder, name in zip(folders, names, strict=True)
    ]


def stem_of_input(path: str) -> str:
    if path == "-":
        return "stdin"
    return files.stem_of(os.path.abspath(path) if os.path.basename(path) in (".", "..") else path)


def _folders(
    inputs: Sequence[Found], output: str | None, command: str, common: str | None = None
) -> list[str]:
    """Find the output folder of each input. Below a common root, inputs of different folders stay apart."""

    @functools.cache
    def mirror(folder: str, root: str, in_directory: bool) -> str:
        own = f"{os.path.basename(os.path.abspath(root)) or 'root'}.{command}" if in_directory else ""
        below = os.path.relpath(folder or os.curdir, common or root or os.curdir)
        # A glob such as `*/../A.npy` must not lead out of the output folder.
        parts = [part for part in below.split(os.sep) if part not in (os.curdir, os.pardir)]
        return os.path.join(own if output is None else output.rstrip("/") or "/", *parts)

    return [mirror(os.path.dirname(found.path), found.root, found.in_directory) for found in inputs]


def _names(inputs: Sequence[Found], folders: list[str]) -> list[str]:
    """Name each by its stem. Where they collide the extensions stay, and then the datasets are added."""
    names = [stem_of_input(found.path) for found in inputs]
    # A name that grows can meet another input's stem, so each way is tried twice.
    for with_dataset in (False, False, True, True):
        for position in _repeated(folders, names):
            found = inputs[position]
            groups = found.dataset.split("/") if with_dataset and found.dataset else []
            longer = ".".join([os.path.basename(found.path), *filter(None, groups)])
            names[position] = max(names[position], longer, key=len)
    return names


def _repeated(folders: list[str], names: list[str]) -> list[int]:
    places = list(zip(folders, names, strict=True))
    counts = Counter(places)
    return [position for position, place in enumerate(places) if counts[place] > 1]


def named_destination(
    output: str | None, format: str | None, options: Options, many: bool, resume: bool
) -> Destination | None:
    """What `-o` names if it is one file or standard output. None if it is a folder, or absent."""
    if output is None:
        return None
    one_array = options.one_array and not resume
    formats = (*(_ARRAY_FORMATS if one_array else ()), *files.CONTAINER_FORMATS)
    fitting = [f".{name}" for name in formats if format in (None, name) and not many]
    or_file = f", or a {either(fitting)} file" if fitting else ""
    _require_outside_files(output, fitting)
    own_format = "text" if output == "-" else files.format_of_suffix(output)
    if own_format is None:
        suffix = files.suffix_of(output)
        if (files.has_matrix_suffix(output) or suffix in _OTHER_FILE_SUFFIXES) and not os.path.isdir(output):
            raise UsageError(
                f"-o {output} looks like a file, and no result is written as {suffix}. "
                f"Give {output}/ for a folder of that name{or_file}."
            )
        return None
    if many:
        raise UsageError(f"-o {output} takes one result, and there are many inputs. Give -o a folder.")
    is_container = own_format in files.CONTAINER_FORMATS
    if not is_container and resume:
        raise UsageError(f"--resume reads a result's report, and {output} has none. Give -o a folder.")
    if not is_container and not options.one_array:
        instead = "" if format not in (None, own_format) else _way_to_one_array(options)
        raise UsageError(
            f"-o {output} holds one array, and this result has several. Give a folder{or_file}{instead}."
        )
    if format not in (None, own_format):
        raise UsageError(f"-o {output} is a {own_format} file, but --format is {format}. Drop --format.")
    form: Form = "container" if is_container else "text" if output == "-" else "array"
    return Destination(output, form, own_format, named=True)


def _require_outside_files(output: str, fitting: list[str]) -> None:
    """Refuse `-o bands.h5:/k1`, which means a group but would make a folder called `bands.h5:`."""
    if (place := place_in_file(output)) is None:
        return
    file, group = place
    stem, suffix = os.path.splitext(file)
    name = "_".join([stem, *re.findall(r"[\w-]+", group)])
    ending = suffix if f".{files.format_of_suffix(file)}" in fitting else "/"
    raise UsageError(
        f"-o {output} names a place inside the file {file}, and a result is a whole file or folder. "
        f"Give it a path of its own, such as -o {shlex.quote(name + ending)}"
    )


def place_in_file(path: str) -> tuple[str, str] | None:
    """The file and the group of a path such as `bands.h5:/k1`, unless a folder really has such a name."""
    for colon in re.finditer(":([^/]*)", path):
        file = path[: colon.start()]
        is_file = files.has_matrix_suffix(file) or (not colon[1] and os.path.isfile(file))
        if is_file and not os.path.lexists(path[: colon.end()]):
            return file, path[colon.start() + 1 :]
    return None


def _way_to_one_array(options: Options) -> str:
    command = options.command
    for method in command.methods:
        if len(command.arrays(options, method.name)) == 1:
            return f"; only --method {method.name} gives one array"
    needs_vectors = any(map(options.given, ("full", "scores", "approximate")))
    return ", or add --values-only" if command.spectrum and not needs_vectors else ""


class CannotReplaceError(UnavailableError):
    """Something that must stay lies at a result's path."""


def require_inputs_spared(inputs: Collection[str], results: Iterable[str]) -> None:
    """Raise if a result's path is an input, holds one, or is part of one, under any link or spelling."""
    own = {_identity(0 if path == "-" else path): path for path in inputs}
    holders = {_identity(folder): path for folder, path in {_holder(path): path for path in inputs}.items()}
    for known in (own, holders):
        known.pop(None, None)
    for path in filter(_identity, results):
        identity = _identity(path)
        if harmed := own.get(identity) or holders.get(identity) or own.get(_identity(_holder(path))):
            raise UsageError(f"Writing {path} would overwrite the input {harmed}. Give another path with -o.")


def require_creatable(subject: str, path: str) -> None:
    """Raise unless the file could be written, with any missing folders. Nothing is created."""
    if os.path.isdir(path):
        raise UnavailableError(f"Cannot write {subject}: it is a folder. Give a file's name.")
    existing = os.path.abspath(path)
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if existing != os.path.abspath(path) and not os.path.isdir(existing):
        raise UnavailableError(f"Cannot write {subject}: {existing} is not a folder. Give another path.")
    if not os.access(existing, os.W_OK):
        raise UnavailableError(f"Cannot write {subject}: {existing} is read-only. Give another path.")


def require_replaceable(
    destination: Destination, matrix: Fingerprint, dataset: str | None, force: bool
) -> None:
    """Raise `CannotReplaceError` unless what lies at the destination, if anything, may go."""
    path = destination.path
    for _ in range(_LOOKS):
        if (before := _identity(path)) is None:
            return
        try:
            objection = _objection(destination, matrix, dataset, force)
        except OSError as error:
            objection = f"it cannot be read ({error.strerror}). Give another path with -o."
        except CusolveError as error:
            objection = f"it cannot be read. {error}"
        if objection is None:
            return
        # Another run may have swapped its own result in while we were looking.
        if _identity(path) == before:
            break
    raise CannotReplaceError(f"Cannot replace {path}: {objection}")


def _objection(destination: Destination, matrix: Fingerprint, dataset: str | None, force: bool) -> str | None:
    path = destination.path
    mode = os.stat(path).st_mode
    elsewhere = "Move it away, or give another path with -o."
    if destination.form == "folder" and not stat.S_ISDIR(mode):
        return f"it is not a folder. {elsewhere}"
    if destination.form != "folder" and not stat.S_ISREG(mode):
        return f"it is not a plain file. {elsewhere}"
    if not os.access(path, os.W_OK):
        return f"it is read-only. {elsewhere}"
    if destination.form == "array":
        return f"it is a container, whatever its name says. {elsewhere}" if _is_container(path) else None
    saved = read_saved(path)
    if saved is None:
        return None if _is_empty_or_cut_short(path, mode) else f"cusolve did not write it. {elsewhere}"
    if saved.why_too_new:
        return saved.why_too_new
    if foreign := saved.foreign_names():
        more = f" and {len(foreign) - 1} more" if foreign[1:] else ""
        return f"it holds {foreign[0]}{more}, which cusolve did not write. {elsewhere}"
    owner, owner_dataset = saved.section["input"]["path"], saved.record["input"]["dataset"]
    file = matrix["path"]
    is_same_file = owner == file or (file and _identity(file) in map(_identity, saved.matrix_places()))
    if force or destination.named or (owner_dataset == dataset and is_same_file):
        return None
    owner = (owner or "standard input") + (f":{owner_dataset}" if owner_dataset else "")
    return f"it is the result of another matrix, {owner}. Add --force to replace it, or use -o."


def _is_empty_or_cut_short(path: str, mode: int) -> bool:
    """Whether it is empty, or what a power cut leaves of a result: our names and a report cut short."""
    if not stat.S_ISDIR(mode):
        return os.path.getsize(path) == 0
    entries = list(os.scandir(path))
    if not entries:
        return True
    arrays = [entry.name for entry in entries if entry.name != REPORT_NAME]
    if len(arrays) == len(entries) or not all(entry.is_file() for entry in entries):
        return False
    if not all(map(files.format_of_suffix, arrays)) or set(map(files.stem_of, arrays)) - _array_names():
        return False
    text = Path(path, REPORT_NAME).read_bytes().rstrip(b"\0")
    return REPORT_START.startswith(text[: len(REPORT_START)]) and not text.endswith(b"\n}\n")


def _array_names() -> set[str]:
    """The names of the arrays that any command writes, by any method and with any one switch."""
    names: set[str] = set()
    for command in DECLARED.values():
        plain = Options(command, device="auto")
        for switch in [{}, *({flag.name: True} for flag in command.flags)]:
            with contextlib.suppress(UsageError):  # The flag takes a value, or needs another flag.
                options = plain.but(**switch)
                names.update(*(command.arrays(options, method.name) for method in command.methods))
    return names


def _is_container(path: str) -> bool:
    try:
        return bool(files.array_names(path))
    except CusolveError:  # No reader knows it as one.
        return False


def _holder(path: str) -> str:
    """The folder that holds the file, or that holds what it links to."""
    return os.path.dirname(os.path.realpath(path) if os.path.islink(path) else path) or os.curdir


def _identity(path: str | int) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:  # Nothing is there, or nothing that a write could reach.
        return None
    return status.st_dev, status.st_ino
