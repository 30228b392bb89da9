"""Where a result goes and in what form, from `-o` and `--format`."""

import os
import re
import shlex
from dataclasses import dataclass
from typing import Literal

from cusolve_cli.errors import UsageError
from cusolve_cli.files import (
    COMPRESSION_SUFFIXES,
    CONTAINER_FORMATS,
    format_of_suffix,
    has_matrix_suffix,
    suffix_of,
)
from cusolve_cli.options import Options
from cusolve_cli.report import export, figures
from cusolve_cli.report.destinations import place_in_file

Form = Literal["folder", "container", "array", "text"]

_ARRAY_FORMATS = ("npy", "mtx", "csv")
_OTHER_FILE_SUFFIXES = {*COMPRESSION_SUFFIXES, *export.SUFFIXES, *figures.SUFFIXES}


@dataclass(frozen=True, slots=True)
class Destination:
    path: str
    form: Form
    """A folder of arrays, a container file, a file of one array, or text on standard output."""
    format: str
    named: bool = False
    """Whether `-o` gave this very path, which is consent to replace another matrix's result."""

    @property
    def has_report(self) -> bool:
        return self.form in ("folder", "container")


def destination_in(folder: str, name: str, format: str | None) -> Destination:
    """The result called `name`, such as A.svd, in an output folder."""
    path = os.path.join(folder, name)
    if format in CONTAINER_FORMATS:
        return Destination(f"{path}.{format}", "container", format)
    return Destination(path, "folder", format or "npy")


def named_destination(
    output: str | None, format: str | None, options: Options, many: bool, resume: bool
) -> Destination | None:
    """What `-o` names if it is one file or standard output. None if it is a folder, or absent."""
    if output is None:
        return None
    one_array = options.one_array and not resume
    fitting = [
        f".{name}"
        for name in (*(_ARRAY_FORMATS if one_array else ()), *CONTAINER_FORMATS)
        if format in (None, name) and not many
    ]
    _require_outside_files(output, fitting)
    own_format = "text" if output == "-" else format_of_suffix(output)
    if own_format is None:
        _require_folder_name(output, fitting)
        return None
    if many:
        raise UsageError(f"-o {output} takes one result, and there are many inputs. Give -o a folder.")
    is_container = own_format in CONTAINER_FORMATS
    if not is_container and resume:
        raise UsageError(f"--resume reads a result's report, and {output} has none. Give -o a folder.")
    if not is_container and not options.one_array:
        instead = "" if format not in (None, own_format) else _way_to_one_array(options)
        raise UsageError(
            f"-o {output} holds one array, and this result has several. "
            f"Give a folder{_or_file(fitting)}{instead}."
        )
    if format not in (None, own_format):
        raise UsageError(f"-o {output} is a {own_format} file, but --format is {format}. Drop --format.")
    form: Form = "container" if is_container else "text" if output == "-" else "array"
    return Destination(output, form, own_format, named=True)


def _require_outside_files(output: str, fitting: list[str]) -> None:
    """Whoever writes `-o bands.h5:/k1` means a group, and would get a folder called `bands.h5:`."""
    if (place := place_in_file(output)) is None:
        return
    file, group = place
    stem, suffix = os.path.splitext(file)
    name = "_".join([stem, *re.findall(r"[\w-]+", group)])
    ending = suffix if f".{format_of_suffix(file)}" in fitting else "/"
    raise UsageError(
        f"-o {output} names a place inside the file {file}, and a result is a whole file or folder. "
        f"Give it a path of its own, such as -o {shlex.quote(name + ending)}"
    )


def _require_folder_name(output: str, fitting: list[str]) -> None:
    """Whoever writes `-o x.txt` expects a file, and would get a folder of that name."""
    suffix = suffix_of(output)
    if (has_matrix_suffix(output) or suffix in _OTHER_FILE_SUFFIXES) and not os.path.isdir(output):
        raise UsageError(
            f"-o {output} looks like a file, and no result is written as {suffix}. "
            f"Give {output}/ for a folder of that name{_or_file(fitting)}."
        )


def _or_file(suffixes: list[str]) -> str:
    if not suffixes:
        return ""
    *others, last = suffixes
    return f", or a {', '.join(others)} or {last} file" if others else f", or a {last} file"


def _way_to_one_array(options: Options) -> str:
    if options.command == "factor":
        return "; only --method cholesky gives one array"
    return "" if options.center or options.full else ", or add --values-only"
