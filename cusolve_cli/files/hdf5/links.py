"""Where links, virtual datasets and external storage lead, searched for in the places that HDF5 tries."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import h5py

DAMAGE = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError)
"""What h5py raises for a file that it cannot read."""
_MOST_LINKS = 16  # HDF5's own limit, which ends a loop.

Identity = tuple[str, tuple[int, int]]


class Link(NamedTuple):
    target: str
    """As the link names it: `/A` or `data.h5:/A`."""
    is_external: bool
    file: str | None
    """The other file, if it was found."""


class Part(NamedTuple):
    """One source of a virtual dataset."""

    mapping: int
    file_name: str
    location: str
    file: h5py.File | None
    """None if it was not found."""
    dataset: h5py.Dataset | None


def links_on(group: h5py.Group, location: str | bytes, most: int = _MOST_LINKS) -> Iterator[Link]:
    """The soft and external links on the way to a location, each before it is followed."""
    # Bytes and the low-level calls, because a name need not be UTF-8.
    path = location.encode() if isinstance(location, str) else location
    node = group["/"] if path.startswith(b"/") else group
    for key in (key for key in path.split(b"/") if key not in (b"", b".")):
        if not (most and isinstance(node, h5py.Group) and node.id.links.exists(key)):
            return
        kind = node.id.links.get_info(key).type
        if kind == h5py.h5l.TYPE_SOFT:
            target = node.id.links.get_val(key)
            yield Link(os.fsdecode(target), False, None)
            yield from links_on(node, target, most - 1)
        elif kind == h5py.h5l.TYPE_EXTERNAL:
            name, target = node.id.links.get_val(key)
            found = _find_file(node.file, os.fsdecode(name), _prefixes("HDF5_EXT_PREFIX"))
            yield Link(os.fsdecode(name + b":" + target), True, found)
            if found is not None:
                with contextlib.suppress(OSError), h5py.File(found, "r") as other:
                    yield from links_on(other, target, most - 1)
        node = node.get(key)


def dead_end(group: h5py.Group, location: str | bytes) -> Link | None:
    """For a location with nothing at it: the last link on the way, if the fault lies with a link."""
    path = location.encode() if isinstance(location, str) else location
    keys = path.split(b"/")
    ways = (b"/".join(keys[: count + 1]) for count in range(len(keys)))
    way = next((way for way in ways if way and group.get(way) is None), None)
    if way is None:
        return None
    passed = len(list(links_on(group, way.rpartition(b"/")[0])))
    links = list(links_on(group, way))[passed:]
    return links[-1] if links else None


def virtual_parts(dataset: h5py.Dataset, repeats: bool = False) -> Iterator[Part]:
    """Each is open only until the next. A pattern with `%b` stands for as many parts as there are.

    With `repeats`, a source comes once for each mapping that names it.
    """
    if not dataset.is_virtual:
        return
    properties = dataset.id.get_create_plist()
    prefixes = [
        *_prefixes("HDF5_VDS_PREFIX"),
        os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix()),
    ]
    own, seen = dataset.file, set()
    for mapping in range(properties.get_virtual_count()):
        names = properties.get_virtual_filename(mapping), properties.get_virtual_dsetname(mapping)
        if names in seen and not repeats:
            continue
        seen.add(names)
        is_pattern = any("%b" in name.replace("%%", "") for name in names)
        for block in itertools.count() if is_pattern else [0]:
            file_name, location = (_expanded(name, block) for name in names)
            with contextlib.ExitStack() as stack:
                file = own if file_name == "." else None
                if file is None and (path := _find_file(own, file_name, prefixes)):
                    file = stack.enter_context(h5py.File(path, "r"))
                node = None if file is None else file.get(location)
                source = node if isinstance(node, h5py.Dataset) else None
                if is_pattern and source is None:
                    break
                yield Part(mapping, file_name, location, file, source)


def raw_parts(dataset: h5py.Dataset) -> Iterator[tuple[str, int]]:
    """Each file of external storage, and the size that it needs. HDF5 looks from the working folder."""
    if not dataset.external:
        return
    prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    left = dataset.id.get_type().get_size() * (dataset.size or 0)
    for name, offset, size in dataset.external:
        if left > 0:
            yield os.path.join(prefix, name), offset + min(size, left)
        left -= size


def identity(node: Any) -> Identity:
    """Unlike an object's id, it holds after the file is closed and opened again."""
    return os.path.realpath(os.fsdecode(h5py.h5f.get_name(node.id))), h5py.h5g.get_objinfo(node.id).objno


def files_behind(group: h5py.Group, location: str | bytes, seen: set[Identity]) -> Iterator[str]:
    """The files that lead to, or hold, the values at and below a location. Some may repeat."""
    # One unreadable object must not hide the files of the others.
    with contextlib.suppress(*DAMAGE):
        yield from (link.file for link in links_on(group, location) if link.file)
        node = group.get(location)
        if node is None or (key := identity(node)) in seen:
            return
        seen.add(key)
        yield key[0]
        if isinstance(node, h5py.Group):
            for name in node:
                yield from files_behind(node, name, seen)
        elif isinstance(node, h5py.Dataset):
            yield from (path for path, _ in raw_parts(node))
            for part in virtual_parts(node):
                if part.file is not None:
                    yield part.file.filename
                    yield from files_behind(part.file, part.location, seen)


def _find_file(own: h5py.File, name: str, prefixes: list[str]) -> str | None:
    if os.path.isabs(name):
        if os.path.isfile(name):
            return name
        name = os.path.basename(name)
    beside, beside_real = os.path.dirname(own.filename), os.path.dirname(os.path.realpath(own.filename))
    folders = (*filter(None, prefixes), beside, "", beside_real)
    return next(filter(os.path.isfile, (os.path.join(folder, name) for folder in folders)), None)


def _prefixes(variable: str) -> list[str]:
    return os.environ.get(variable, "").split(os.pathsep)


def _expanded(pattern: str, block: int) -> str:
    return re.sub("%[%b]", lambda mark: "%" if mark[0] == "%%" else str(block), pattern)
