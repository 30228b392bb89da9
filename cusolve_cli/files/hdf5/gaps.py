"""Values that a file lacks, for which HDF5 gives zeros or other values, and no error."""

import os
from typing import Any

import h5py

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files.container import BrokenLink
from cusolve_cli.files.hdf5.links import Identity, dead_end, identity, links_on, raw_parts, virtual_parts
from cusolve_cli.files.origin import Origin


def node_at(origin: Origin, group: h5py.Group, location: str) -> Any:
    """The dataset or group there, a `BrokenLink`, or None."""
    if origin.is_copy and any(link.is_external for link in links_on(group, location)):
        raise _needs_other_file(origin, location)
    node = group.get(location)
    if node is not None or (link := dead_end(group, location)) is None:
        return node
    return BrokenLink(link.target, "is missing or unreadable" if link.file else "is missing")


def require_sources(
    origin: Origin, dataset: h5py.Dataset, name: str, above: tuple[Identity, ...] = ()
) -> None:
    """Refuse a dataset whose values lie elsewhere, at any remove, and are not there."""
    for path, size in raw_parts(dataset):
        if origin.is_copy:
            raise _needs_other_file(origin, name)
        if not os.path.isfile(path):
            raise _lacks(origin, name, path, "is missing")
        if os.path.getsize(path) < size:
            raise _lacks(origin, name, path, "is cut short")
    if not dataset.is_virtual:
        return
    if (key := identity(dataset)) in above:
        raise origin.invalid(f"{name!r} takes its values from a virtual dataset that is its own source.")
    if origin.is_copy:
        _require_own_sources(origin, dataset, name)
    for part in virtual_parts(dataset):
        if part.file is None:
            raise _lacks(origin, name, part.file_name, "is missing")
        if part.dataset is None:
            link = dead_end(part.file, part.location)
            place = part.location if part.file_name == "." else f"{part.file_name}:{part.location}"
            raise _lacks(origin, name, link.target if link else place, "is missing")
        require_sources(origin, part.dataset, name, (*above, key))


def _require_own_sources(origin: Origin, dataset: h5py.Dataset, name: str) -> None:
    properties = dataset.id.get_create_plist()
    for mapping in range(properties.get_virtual_count()):
        links = links_on(dataset.file, properties.get_virtual_dsetname(mapping))
        if properties.get_virtual_filename(mapping) != "." or any(link.is_external for link in links):
            raise _needs_other_file(origin, name)


def _lacks(origin: Origin, name: str, place: str, fault: str) -> InvalidInputError:
    return origin.invalid(f"{name!r} takes its values from {place!r}, which {fault}.")


def _needs_other_file(origin: Origin, name: str) -> InvalidInputError:
    """HDF5 reads a copy as a stream, and would take that same stream for any other file that it names."""
    return origin.invalid(
        f"{name!r} lies in another file, which cannot be reached from a compressed or piped one. "
        "Unpack it beside that file."
    )
