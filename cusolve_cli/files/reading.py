"""Open any input: find its format, and hand it to that format's module."""

import importlib
import os
from typing import TYPE_CHECKING

from cusolve_cli.errors import CusolveError, InvalidInputError
from cusolve_cli.files.detection import detect_format, has_hdf5_signature
from cusolve_cli.files.names import (
    NO_FLAGS,
    Reading,
    StrPath,
    has_matrix_suffix,
    split_spec,
    suffix_of,
    without_compression,
)
from cusolve_cli.files.origin import Origin, open_origin

if TYPE_CHECKING:
    from cusolve_cli.files.container import Container
    from cusolve_cli.sources import Source

# Each of these modules has `open_source(origin)`.
_SINGLE_MATRIX = {
    "npy": "npy",
    "mtx": "matrix_market.reader",
    "hb": "harwell_boeing",
    "csv": "delimited.reader",
}
# Each of these has `open_container(origin)`.
_CONTAINERS = {
    "npz": "npz",
    "h5": "hdf5.reader",
    "mat73": "matlab.v73",
    "mat5": "matlab.v5",
    "mat4": "matlab.v4",
}
# Notes and logs have these suffixes too, so such a file must show numbers to count as a matrix.
_VAGUE_SUFFIXES = (".txt", ".dat", ".rb", ".mm", "")


def open_matrix(spec: StrPath, dataset: str | None = None, reading: Reading = NO_FLAGS) -> "Source":
    """Open `path`, `path:dataset` or `-`, reading only its header where the format has one.

    A dataset in the spec wins over the argument.
    """
    path, named = split_spec(spec)
    dataset = named or dataset
    origin, kind = _identify(path)
    if kind in _CONTAINERS:
        return _noted(_container(origin, kind).open(dataset), origin, reading)
    source = _single_matrix(origin, kind, reading)
    if dataset is None:
        return source
    partner = source.right_hand_side()
    if partner is None or partner.header.dataset != dataset:
        raise origin.invalid(f"it holds one unnamed matrix, so it has no dataset {dataset!r}. Drop the name.")
    return partner


def list_matrices(
    spec: StrPath, dataset: str | None = None, reading: Reading = NO_FLAGS
) -> "list[Source | InvalidInputError]":
    """The matrix that is named, or else every numeric array in the file and each broken link's error."""
    path, named = split_spec(spec)
    if named or dataset:
        return [open_matrix(spec, dataset, reading)]
    origin, kind = _identify(path)
    if kind in _CONTAINERS:
        return _container(origin, kind).open_all()
    source = _single_matrix(origin, kind, reading)
    partner = source.right_hand_side()
    return [source] if partner is None else [source, partner]


def linked_files(path: str, dataset: str | None) -> list[str]:
    """The other files that an input's values come from. Only a plain HDF5 file can have any."""
    if path == "-":
        return []
    try:
        origin = Origin(path, path)
        if origin.compression or not has_hdf5_signature(origin):
            return []
        kind = detect_format(origin)
        return _container(origin, kind).linked_files(dataset) if kind in _CONTAINERS else []
    except (CusolveError, OSError):  # Reading it will tell why.
        return []


def looks_like_matrix(path: StrPath) -> bool:
    """Whether a scan of its folder should take this file. A broken `.npy` counts, to get its error."""
    path = os.fspath(path)
    suffix = suffix_of(without_compression(path))
    if has_matrix_suffix(path) and suffix not in _VAGUE_SUFFIXES:
        return True
    try:
        origin = Origin(path, path)
        kind = detect_format(origin)
    except (CusolveError, OSError):
        return False
    if kind == "npz":
        return b".npy" in origin.head[:512]
    if kind != "csv":
        return True
    from cusolve_cli.files.delimited.reader import shows_numbers

    return suffix in _VAGUE_SUFFIXES and shows_numbers(origin)


def read_report(path: StrPath) -> str | None:
    """The report inside a container that cusolve wrote, or None for any other file."""
    try:
        origin, kind = _identify(os.fspath(path))
        return _container(origin, kind).report() if kind in _CONTAINERS else None
    except CusolveError:
        return None


def array_names(path: StrPath) -> list[str]:
    """Everything at the top of a container, numeric or not, but the report."""
    origin, kind = _identify(os.fspath(path))
    return _container(origin, kind).array_names() if kind in _CONTAINERS else []


def _identify(path: str) -> tuple[Origin, str]:
    origin = open_origin(path)
    return origin, detect_format(origin)


def _single_matrix(origin: Origin, kind: str, reading: Reading) -> "Source":
    _refuse_swelling(origin)
    if reading.read_as and kind == "csv":
        from cusolve_cli.files.coordinates import open_abaqus, open_triplets

        return {"triplets": open_triplets, "abaqus": open_abaqus}[reading.read_as](origin, reading)
    module = importlib.import_module(f"cusolve_cli.files.{_SINGLE_MATRIX[kind]}")
    source: Source = module.open_source(origin)
    return _noted(source, origin, reading)


def _noted(source: "Source", origin: Origin, reading: Reading) -> "Source":
    if reading.read_as:
        source.warnings.append(f"{origin.label}: --read-as is not used, since the file declares its format.")
    return source


def _container(origin: Origin, kind: str) -> "Container":
    _refuse_swelling(origin)
    module = importlib.import_module(f"cusolve_cli.files.{_CONTAINERS[kind]}")
    container: Container = module.open_container(origin.unpacked())
    return container


def _refuse_swelling(origin: Origin) -> None:
    if origin.compression:
        from cusolve_cli.files.compression import refuse_swelling

        refuse_swelling(origin)
