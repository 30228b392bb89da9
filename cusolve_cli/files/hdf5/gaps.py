"""Values that a file lacks, for which HDF5 gives zeros or other values, and no error."""

import math
import os
from typing import Any

import h5py

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files.origin import Origin


def node_at(origin: Origin, group: h5py.Group, location: str) -> Any:
    """The dataset or group there, or None."""
    node = group.get(location)
    if not origin.is_copy:
        return node
    if node is None:
        is_elsewhere = isinstance(group.get(location, getlink=True), h5py.ExternalLink)
    else:
        is_elsewhere = node.id.fileno != group.id.fileno
    if is_elsewhere:
        raise _needs_other_file(origin, location)
    return node


def require_virtual_sources(origin: Origin, dataset: h5py.Dataset, name: str) -> None:
    if not dataset.is_virtual:
        return
    for file_name, location in {(part.file_name, part.dset_name) for part in dataset.virtual_sources()}:
        if file_name != "." and origin.is_copy:
            raise _needs_other_file(origin, name)
        if "%" in file_name + location:  # A pattern, which stands for as many parts as there are.
            continue
        if missing := _missing_source(dataset.file, file_name, location):
            raise origin.invalid(f"{name!r} takes its values from {missing!r}, which is missing.")


def unwritten_part(dataset: h5py.Dataset) -> str | None:
    """`all`, `part` or None."""
    if dataset.is_virtual or dataset.external or not dataset.size:
        return None
    if not dataset.id.get_storage_size():
        return "all"
    if dataset.chunks is None:
        return None
    chunks = math.prod(-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True))
    return "part" if dataset.id.get_num_chunks() < chunks else None


def _missing_source(own: h5py.File, file_name: str, location: str) -> str | None:
    if file_name == ".":
        return location if own.get(location) is None else None
    folder = os.path.dirname(own.filename)
    beside = os.path.join(folder, os.path.basename(file_name))
    path = next(filter(os.path.exists, (os.path.join(folder, file_name), file_name, beside)), None)
    if path is None:
        return file_name
    with h5py.File(path, "r") as other:
        return f"{file_name}:{location}" if other.get(location) is None else None


def _needs_other_file(origin: Origin, name: str) -> InvalidInputError:
    """HDF5 reads a copy as a stream, and would take that same stream for any other file that it names."""
    return origin.invalid(
        f"{name!r} lies in another file, which cannot be reached from a compressed or piped one. "
        "Unpack it beside that file."
    )
