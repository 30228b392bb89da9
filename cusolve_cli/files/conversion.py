"""`cusolve convert`: one array from any format into another, whole or not at all."""

import contextlib
import os
import shutil
import sys
import tempfile
from typing import Any

from cusolve_cli.errors import UnavailableError, UsageError
from cusolve_cli.files import atomic, formats, opening
from cusolve_cli.files.fill import filled
from cusolve_cli.files.origin import open_compressed
from cusolve_cli.files.reading import Reading
from cusolve_cli.names import split_slice, with_default
from cusolve_cli.sources import ArraySource, Source, transposed


class Target:
    """Where the array goes. `-` is standard output: as text, unless a format is named."""

    def __init__(self, spec: str, format: str | None) -> None:
        self.path, name = formats.split_spec(spec)
        self.compression = formats.COMPRESSION_SUFFIXES.get(formats.suffix_of(self.path))
        implied = formats.format_of_suffix(formats.without_compression(self.path))
        self.format = format or implied
        if format and implied not in (None, format, *formats.PLAIN_TEXT):
            raise UsageError(f"--format is {format}, but the name {self.path} says {implied}. Drop one.")
        if self.format is None and self.path != "-":
            advice = (
                "End it in .npy, .npz, .h5, .mtx, .mat, .safetensors, .csv, .tsv or .txt, or give --format."
            )
            raise UsageError(f"The name {self.path!r} says no format. {advice}")
        self.name = name and name.strip("/")
        if self.name and split_slice(self.name)[1]:
            raise UsageError(f"{spec} names a slice, and an output is a whole array. Put it on the input.")
        if self.name is not None and not all(part.strip(".") for part in self.name.split("/")):
            raise UsageError(f"{spec} has an empty name, or one of dots alone. Give one, as out.h5:K.")
        if self.name and self.format not in formats.CONTAINER_FORMATS:
            raise UsageError(f"{spec} cannot name an array. Only a container holds names, as out.h5:K.")


def convert(spec: str, target: Target, dataset: str | None, reading: Reading, force: bool) -> Source:
    """Write the input's array to the target, and return that array with the input's warnings."""
    if target.path != "-" and os.path.isfile(target.path):
        input_path, named = formats.split_spec(spec)
        _require_replaceable(input_path, with_default(named, dataset), target.path, force)
    try:
        with contextlib.ExitStack() as stack:
            # First, so that a bad output path fails before a long read.
            new = None if target.path == "-" else stack.enter_context(atomic.replacing(target.path))
            source = filled(opening.open_matrix(spec, dataset, reading), reading)
            formats.require_holds(target.format or "", source.header.shape)
            array = _transposed(source) if reading.transpose else source.read_or_map()
            write(target, new, array)
    except BrokenPipeError:  # The command ends quietly when its reader leaves.
        raise
    except OSError as error:
        where = "to standard output" if target.path == "-" else target.path
        cause = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise UnavailableError(f"Cannot write {where}: {cause or error}. Give another output.") from error
    return ArraySource(array, None, source.warnings)


def _require_replaceable(input_path: str, dataset: str | None, path: str, force: bool) -> None:
    with contextlib.suppress(OSError, AttributeError):  # The input may be missing, or be no real file.
        read = os.fstat(sys.stdin.fileno()) if input_path == "-" else os.stat(input_path)
        if os.path.samestat(read, os.stat(path)):
            raise UsageError(f"{path} is the input, which is never replaced. Give another output.")
    if any(os.path.samefile(path, linked) for linked in opening.linked_files(input_path, dataset)):
        raise UsageError(f"{path} holds the input's values, so it is never replaced. Give another output.")
    if not force:
        raise UnavailableError(f"{path} exists. Give another name, or --force to replace the whole file.")


def _transposed(source: Source) -> Any:
    array = source.as_matrix().read_or_map()
    return transposed(array) if array.ndim > 1 else array


def write(target: Target, path: str | None, array: Any) -> None:
    """Write to the path, or with none to standard output."""
    if target.format is None:
        formats.write_text(sys.stdout, array)
        return
    is_file = path is not None and (os.path.isfile(path) or not os.path.exists(path))
    with contextlib.ExitStack() as stack:
        plain = path or ""
        if target.compression or not is_file:  # Some writers seek, which no pipe or compressor allows.
            folder = os.path.dirname(plain) if is_file else None
            plain = stack.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix="cusolve-")).name
        if target.name:
            formats.write_container(plain, target.format, {target.name: array})
        else:
            formats.write_array(plain, target.format, array)
        if plain != path:
            stream = sys.stdout.buffer if path is None else stack.enter_context(open(path, "wb"))
            if target.compression:
                stream = stack.enter_context(open_compressed(target.compression, stream, "wb"))
            shutil.copyfileobj(stack.enter_context(open(plain, "rb")), stream)
