"""Open any input, and write any format, through the table of formats. Writing here is not atomic."""

import os
from collections.abc import Callable, Mapping
from typing import IO, TYPE_CHECKING, Any

from cusolve_cli.errors import CusolveError, InvalidInputError, UnavailableError
from cusolve_cli.files.formats import (
    TABLE,
    WRITTEN,
    Format,
    Holds,
    StrPath,
    detect_format,
    has_hdf5_signature,
    has_matrix_suffix,
    imported,
    split_spec,
    suffix_of,
    without_compression,
)
from cusolve_cli.files.origin import NO_FLAGS, Origin, Reading, open_origin, refuse_swelling

if TYPE_CHECKING:
    from cusolve_cli.files.container import Container
    from cusolve_cli.sources import Source

_DEFAULT_NAME = "A"
# Notes and logs have these suffixes too, so such a file must show numbers to count as a matrix.
_VAGUE_SUFFIXES = (".txt", ".dat", ".rb", ".mm", "")


def open_matrix(spec: StrPath, dataset: str | None = None, reading: Reading = NO_FLAGS) -> "Source":
    """Open `path`, `path:dataset` or `-`, reading only its header where the format has one.

    A dataset in the spec wins over the argument.
    """
    path, named = split_spec(spec)
    dataset = named or dataset
    origin = open_origin(path)
    with origin.naming_errors():
        format = detect_format(origin, reading.read_as)
        if format.is_container:
            source = _container(origin, format).open(dataset)
        else:
            source = _named(origin, _matrices(origin, format, reading), dataset)
    if reading.read_as not in (None, format.name):
        source.warnings.append(f"{origin.label}: --read-as is not used, since the file declares its format.")
    return source


def list_matrices(
    spec: StrPath, dataset: str | None = None, reading: Reading = NO_FLAGS
) -> "list[Source | InvalidInputError]":
    """The matrix that is named, or else every numeric array in the file and each broken link's error."""
    path, named = split_spec(spec)
    if named or dataset:
        return [open_matrix(spec, dataset, reading)]
    origin = open_origin(path)
    with origin.naming_errors():
        format = detect_format(origin, reading.read_as)
        return (
            _container(origin, format).open_all()
            if format.is_container
            else [*_matrices(origin, format, reading)]
        )


def linked_files(path: str, dataset: str | None) -> list[str]:
    """The other files that an input's values come from. Only a plain HDF5 file can have any."""
    try:
        origin = None if path == "-" else Origin(path, path)
        if origin is None or origin.compression or not has_hdf5_signature(origin):
            return []
        format = detect_format(origin)
        return _container(origin, format).linked_files(dataset) if format.is_container else []
    except (CusolveError, OSError):  # Reading the file raises this again, for its record.
        return []


def looks_like_matrix(path: StrPath) -> bool:
    """Whether a scan of its folder should take this file. A broken `.npy` counts, to get its error."""
    path = os.fspath(path)
    suffix = suffix_of(without_compression(path))
    if has_matrix_suffix(path) and suffix not in _VAGUE_SUFFIXES:
        return True
    try:
        origin = Origin(path, path)
        format = detect_format(origin)
    except (CusolveError, OSError):  # Nothing shows that it is a matrix.
        return False
    if format.name == "npz":
        return b".npy" in origin.head[:512]
    return format is not TABLE or (
        suffix in _VAGUE_SUFFIXES and imported("delimited.layout:shows_numbers")(origin)
    )


def read_report(path: StrPath) -> str | None:
    """The report inside a container that cusolve wrote, or None for any other file."""
    try:
        format = detect_format(origin := open_origin(os.fspath(path)))
        return _container(origin, format).report() if format.is_container else None
    except CusolveError:
        return None


def array_names(path: StrPath) -> list[str]:
    """Everything at the top of a container, numeric or not, but the report."""
    format = detect_format(origin := open_origin(os.fspath(path)))
    return _container(origin, format).array_names() if format.is_container else []


def write_array(path: StrPath, format: str, array: Any) -> None:
    """One array as one file. A sparse one becomes dense in npy and csv; in npz it is SciPy's layout."""
    require_holds(format, array.shape)
    if WRITTEN[format].is_container:
        name = "" if format == "npz" and hasattr(array, "nnz") else _DEFAULT_NAME
        write_container(path, format, {name: array})
    else:
        imported(WRITTEN[format].writer)(os.fspath(path), array)


def write_container(
    path: StrPath, format: str, arrays: Mapping[str, Any], report: Callable[[], str] | None = None
) -> None:
    """Several arrays as one h5, npz or mat file. The report is asked for once the arrays are written."""
    imported(WRITTEN[format].writer)(os.fspath(path), arrays, report)


def write_text(stream: IO[str], array: Any) -> None:
    """One array as lines of numbers with spaces between. A blank line parts the matrices of a stack."""
    imported("delimited.table:write_rows")(stream, array, " ")


def require_holds(format: str, shape: tuple[int, ...]) -> None:
    """Refuse an array that the format has no room for. Ask before the work, where the shape is known."""
    if format in WRITTEN and Holds.STACKS not in WRITTEN[format].holds and len(shape) > 2:
        raise UnavailableError(
            f"A stack of shape {tuple(shape)} cannot be written as {format}, which holds one matrix. "
            "Use npy, h5, npz or mat."
        )


def _container(origin: Origin, format: Format) -> "Container":
    refuse_swelling(origin)
    container: Container = imported(format.reader)(origin.unpacked())
    return container


def _matrices(origin: Origin, format: Format, reading: Reading) -> "list[Source]":
    """The matrix of a file that is no container, and then its right-hand side, if it has one."""
    refuse_swelling(origin)
    source: Source = imported(format.reader)(origin, reading)
    partner = source.right_hand_side()
    return [source] if partner is None else [source, partner]


def _named(origin: Origin, sources: "list[Source]", dataset: str | None) -> "Source":
    for source in sources:
        if source.header.dataset == dataset:
            return source
    raise origin.invalid(f"it holds one unnamed matrix, so it has no dataset {dataset!r}. Drop the name.")
