"""Where a result goes and in what form, from `-o` and `--format`."""

import os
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

Form = Literal["folder", "container", "array", "text"]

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


def named_destination(output: str | None, format: str | None, options: Options) -> Destination | None:
    """What `-o` names if it is one file or standard output. None if it is a folder, or absent."""
    if output == "-":
        _require_one_array(output, options)
        return Destination(output, "text", "text", named=True)
    if output is None:
        return None
    suffix_format = format_of_suffix(output)
    if suffix_format is None:
        _require_folder_name(output)
        return None
    if format not in (None, suffix_format):
        raise UsageError(f"-o {output} is a {suffix_format} file, but --format is {format}. Drop --format.")
    if suffix_format in CONTAINER_FORMATS:
        return Destination(output, "container", suffix_format, named=True)
    _require_one_array(output, options)
    return Destination(output, "array", suffix_format, named=True)


def _require_folder_name(output: str) -> None:
    """Whoever writes `-o x.txt` expects a file, and would get a folder of that name."""
    suffix = suffix_of(output)
    if (has_matrix_suffix(output) or suffix in _OTHER_FILE_SUFFIXES) and not os.path.isdir(output):
        raise UsageError(
            f"-o {output} looks like a file, and no result is written as {suffix}. Give a .npy, .mtx, .csv, "
            f".h5, .npz or .mat file, or {output}/ for a folder of that name."
        )


def _require_one_array(output: str, options: Options) -> None:
    if options.one_array:
        return
    if options.command == "factor":
        way_to_one = "; only --method cholesky gives one array"
    else:
        way_to_one = "" if options.center else ", or add --values-only"
    raise UsageError(
        f"-o {output} holds one array, and this result has several. "
        f"Give a folder or a .h5, .npz or .mat file{way_to_one}."
    )
