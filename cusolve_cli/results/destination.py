"""Where a result goes and in what form, from `-o` and `--format`."""

import functools
import itertools
import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cusolve_cli import files
from cusolve_cli.commands.declaration import Options
from cusolve_cli.errors import UsageError
from cusolve_cli.files.formats import PLAIN_TEXT
from cusolve_cli.names import split_slice
from cusolve_cli.report.export import SUFFIXES
from cusolve_cli.report.text import either, plain

Form = Literal["folder", "container", "group", "array", "stream", "none"]

_ARRAY_FORMATS = ("npy", "mtx", "csv")
_USUAL_CONTAINERS = ("h5", "npz", "mat")
_OTHER_FILE_SUFFIXES = {*files.COMPRESSION_SUFFIXES, *SUFFIXES["--report"], *SUFFIXES["--plot"]}


@dataclass(frozen=True, slots=True)
class Destination:
    """Where one result goes."""

    path: str
    form: Form
    """A folder of arrays, a container, a group of an HDF5 file, a file of one array, or standard output."""
    format: str
    named: bool = False
    """Whether `-o` gave this very place, which is consent to replace another matrix's result."""
    group: str = ""
    journals: str = ""
    """The folder in which a result waits for its group. It is set once the run has begun."""

    @property
    def has_report(self) -> bool:
        return self.form in ("folder", "container", "group")

    @property
    def is_on_disk(self) -> bool:
        return self.form not in ("stream", "none")

    @property
    def name(self) -> str:
        """As a record's `output` has it."""
        return f"{self.path}:/{self.group}" if self.group else self.path


NOWHERE = Destination("", "none", "")


class Found(NamedTuple):
    """One input, and where the listing came upon it. The path of its result follows from that."""

    path: str
    dataset: str | None
    root: str
    """The folder below which the output mirrors its path."""
    in_directory: bool = False
    """Whether the root is a directory that the user named."""
    matched: bool = False
    """Whether a pattern found its dataset."""


def destinations_of(
    inputs: Sequence[Found], output: str | None, format: str | None, command: str, second: str | None
) -> list[Destination]:
    """Give each input a result of its own in an output folder, such as A.svd or, with a second, A.b.solve."""
    ending = command if second is None else f"{stem_of_input(files.split_spec(second)[0])}.{command}"
    form: Form = "folder"
    if format in files.CONTAINER_FORMATS:
        form, ending = "container", f"{ending}.{format}"
    places = _places(inputs, output, command, ".".join)
    return [Destination(f"{place}.{ending}", form, format or "npy") for place in places]


def groups_of(inputs: Sequence[Found], file: Destination, is_one_file: bool) -> list[Destination]:
    """Give each input a group below the file's, by its path and its dataset, or in one file by that alone."""

    def join(parts: list[str]) -> str:
        parts = parts[1:] if is_one_file else parts
        return "/".join(part if part.strip(".") else f"_{part}" for part in parts) or "_"

    groups = [plain(place).strip("/") for place in _places(inputs, f"/{file.group}", "", join)]
    # No result may lie inside another, so one whose name is another's parent group gets a suffix.
    above = {way for group in groups for way in ways_to(group)[:-1]}
    taken = above.union(groups)
    for position, group in enumerate(groups):
        if group in above:
            groups[position] = next(name for n in itertools.count(1) if (name := f"{group}~{n}") not in taken)
    return [Destination(file.path, "group", file.format, group=group) for group in groups]


def places_in(inputs: Sequence[Found], folder: str) -> list[str]:
    """Where `-o folder` puts each input's result, but for the ending that names its command and format."""
    return _places(inputs, folder, "", ".".join)


def ways_to(group: str) -> list[str]:
    """`a/b` gives `a` and `a/b`."""
    return list(itertools.accumulate(group.split("/"), lambda above, name: f"{above}/{name}"))


def _places(
    inputs: Sequence[Found], output: str | None, command: str, join: Callable[[list[str]], str]
) -> list[str]:
    """Give each input a path that no other has. `join` makes a name of a file's and its dataset's parts."""
    folders = _folders(inputs, output, command)
    names = _names(inputs, folders, join)
    if _repeated(folders, names):
        common = os.path.commonpath([os.path.abspath(found.root) for found in inputs])
        folders = _folders(inputs, output, command, common)
        names = _names(inputs, folders, join)
        while repeated := _repeated(folders, names):
            for number, position in enumerate(repeated, start=1):
                names[position] += f"~{number}"
    return list(map(os.path.join, folders, names))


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

    def folder_of(found: Found) -> str:
        folder = mirror(os.path.dirname(found.path), found.root, found.in_directory)
        is_loose = found.matched and output is None and not found.in_directory
        # A container's many results get a folder, as a directory's do.
        return os.path.join(folder, f"{stem_of_input(found.path)}.{command}") if is_loose else folder

    return list(map(folder_of, inputs))


def _names(inputs: Sequence[Found], folders: list[str], join: Callable[[list[str]], str]) -> list[str]:
    """Name each by its stem, match and slice. To part equal names, add the extension, then the dataset."""
    names = [join([stem_of_input(found.path), *_parts_of(found, found.matched)]) for found in inputs]
    # A name that grows can meet another input's stem, so each way is tried twice.
    for with_dataset in (False, False, True, True):
        for position in _repeated(folders, names):
            found = inputs[position]
            longer = join([os.path.basename(found.path), *_parts_of(found, with_dataset or found.matched)])
            names[position] = max(names[position], longer, key=len)
    return names


def _parts_of(found: Found, with_dataset: bool) -> list[str]:
    """`k1/H[0, 2:4]` gives `k1`, `H` and `0_2to4`, which need no quotes in a shell."""
    name, index = split_slice(found.dataset or "")
    items = filter(None, "".join(index.split()).strip("[]").split(","))
    words = "_".join(
        "all" if item == ":" else item.replace(":", "to").replace("...", "all") for item in items
    )
    return [plain(part) for part in (*(name.split("/") if with_dataset else ()), words) if part]


def _repeated(folders: list[str], names: list[str]) -> list[int]:
    places = list(zip(folders, names, strict=True))
    counts = Counter(places)
    return [position for position, place in enumerate(places) if counts[place] > 1]


def named_destination(
    output: str | None, format: str | None, options: Options, only: Sequence[str], many: bool, resume: bool
) -> Destination | None:
    """What `-o` names if it is a file, a group or standard output. None if it is a folder, or absent."""
    if output is None:
        return None
    if place := place_in_file(output):
        return _named_group(*place, format, many)
    one_array = len(only) == 1 if only else options.one_array
    formats = ("h5",) if many else (*(_ARRAY_FORMATS if one_array and not resume else ()), *_USUAL_CONTAINERS)
    fitting = [f".{name}" for name in formats if format in (None, name)]
    or_file = f", or a {either(fitting)} file" if fitting else ""
    own_format = (format or "txt") if output == "-" else files.format_of_suffix(output)
    # Earlier releases took some of these names for a folder's, as long as that folder was there.
    if output != "-" and os.path.isdir(output) and (many or own_format in (*PLAIN_TEXT, "safetensors")):
        return None
    if own_format is None:
        suffix = files.suffix_of(output)
        if (files.has_matrix_suffix(output) or suffix in _OTHER_FILE_SUFFIXES) and not os.path.isdir(output):
            raise UsageError(
                f"-o {output} looks like a file, and no result is written as {suffix}. "
                f"Give {output}/ for a folder of that name{or_file}."
            )
        return None
    if many and own_format == "h5":
        return _named_group(output, "", format, many)
    if many:
        raise UsageError(
            f"-o {output} takes one result, and there are many inputs. Give -o a folder{or_file}. "
            "--table gathers their values in one table."
        )
    is_container = own_format in files.CONTAINER_FORMATS
    if not is_container and resume:
        raise UsageError(f"--resume reads a result's report, and {output} has none. Give -o a folder.")
    if not is_container and not one_array:
        instead = "" if format not in (None, own_format) else _way_to_one_array(options)
        raise UsageError(
            f"-o {output} holds one array, and this result has several. Give a folder{or_file}{instead}."
        )
    _require_same_format(output, own_format, format)
    form: Form = "container" if is_container else "stream" if output == "-" else "array"
    return Destination(output, form, own_format, named=True)


def _require_same_format(output: str, own_format: str, format: str | None) -> None:
    if format not in (None, own_format):
        raise UsageError(f"-o {output} is a {own_format} file, but --format is {format}. Drop --format.")


def _named_group(file: str, group: str, format: str | None, many: bool) -> Destination:
    """Check the group that -o names. With many inputs, their groups go below it."""
    parts = list(filter(None, group.split("/")))
    if files.format_of_suffix(file) != "h5":
        example = f"{os.path.splitext(file)[0]}.h5:{group or '/NAME'}"
        message = f"-o names a place inside {file}, and only HDF5 has groups."
        if files.format_of_suffix(file) in files.CONTAINER_FORMATS and parts and not many:
            pipe = f"--only ARRAY --format npy -o - | cusolve convert - {shlex.quote(f'{file}:{group}')}"
            message += f" To save one array there, end with `{pipe}`. Or do you want them all?"
        raise UsageError(f"{message} Give -o {example}")
    _require_same_format(file, "h5", format)
    if not (parts or many) or not all(part.strip(".") and part.isprintable() for part in parts):
        raise UsageError(f"-o {file}:{group} names no group. Give one, as -o {file}:/k1")
    return Destination(file, "group", "h5", named=True, group="/".join(parts))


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
            return f"; --method {method.name} gives one array, and --only NAME picks one"
    has_switch = command.spectrum and not any(map(options.given, ("full", "scores", "approximate")))
    return f", or add {'--values-only or ' if has_switch else ''}--only NAME"
