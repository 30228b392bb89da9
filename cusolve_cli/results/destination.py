"""Where a result goes and in what form, from `-o` and `--format`."""

import os
from dataclasses import dataclass
from typing import Literal

from cusolve_cli.errors import UsageError
from cusolve_cli.files import format_of_suffix
from cusolve_cli.files.writing import CONTAINER_FORMATS
from cusolve_cli.options import Options

Form = Literal["folder", "container", "array", "text"]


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
    suffix_format = format_of_suffix(output) if output else None
    if output is None or suffix_format is None:
        return None
    if format not in (None, suffix_format):
        raise UsageError(f"-o {output} is a {suffix_format} file, but --format is {format}. Drop --format.")
    if suffix_format in CONTAINER_FORMATS:
        return Destination(output, "container", suffix_format, named=True)
    _require_one_array(output, options)
    return Destination(output, "array", suffix_format, named=True)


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
