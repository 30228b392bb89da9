"""Values that lie elsewhere or nowhere: links, virtual datasets, external storage and unwritten parts.

HDF5 gives a fill value, and no error, for most of what is missing. So the sources are looked for here, in
the places that HDF5 tries.
"""

import contextlib
import itertools
import math
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import h5py
from h5py import h5s

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files.container import Unreadable
from cusolve_cli.files.origin import Origin

DAMAGE = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError)
"""What h5py raises for a file that it cannot read."""
_MOST_LINKS = 16  # HDF5's own limit, which ends a loop.

Identity = tuple[str, tuple[int, int]]
Box = tuple[tuple[int, ...], tuple[int, ...]]
"""The first and the last index in each dimension."""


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


def open_file(source: Any) -> h5py.File:
    """Open for reading, without a lock where the file system has none, as NFS and Lustre may not."""
    try:
        return h5py.File(source, "r")
    except OSError as error:
        if isinstance(error, BlockingIOError) or not is_lock_failure(error):
            raise
        return h5py.File(source, "r", locking=False)


def is_lock_failure(error: OSError) -> bool:
    """The second wording is for a file that this process already has open without a lock."""
    return re.search("unable to lock|locking flag", str(error)) is not None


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
                with contextlib.suppress(OSError), open_file(found) as other:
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
                    file = stack.enter_context(open_file(path))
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


def node_at(origin: Origin, group: h5py.Group, location: str) -> Any:
    """The dataset or group there, a `Unreadable`, or None."""
    if origin.is_copy and any(link.is_external for link in links_on(group, location)):
        raise _needs_other_file(origin, location)
    node = group.get(location)
    if node is not None or (link := dead_end(group, location)) is None:
        return node
    fault = "is missing or unreadable" if link.file else "is missing"
    return Unreadable(f"links to {link.target!r}, which {fault}", "Mend the link")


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


class Unwritten(NamedTuple):
    extent: str
    """`all` or `part`."""
    fill: Any


def unwritten(dataset: h5py.Dataset, box: Box | None = None) -> Unwritten | None:
    """Within the box, if one is given. A contiguous dataset keeps no record of what was written to it."""
    if dataset.external or not dataset.size:
        return None
    if dataset.is_virtual:
        return _unwritten_in_virtual(dataset)
    if not dataset.id.get_storage_size():
        return Unwritten("all", dataset.fillvalue)
    if dataset.chunks is not None and _lacks_chunks(dataset, box):
        return Unwritten("part", dataset.fillvalue)
    return None


def _lacks_chunks(dataset: h5py.Dataset, box: Box | None) -> bool:
    steps = dataset.chunks
    chunks = math.prod(-(-size // step) for size, step in zip(dataset.shape, steps, strict=True))
    if dataset.id.get_num_chunks() >= chunks:
        return False
    if box is None or not hasattr(dataset.id, "chunk_iter"):  # Older HDF5 cannot list the chunks.
        return True
    corners = [
        range(first - first % step, last + 1, step) for first, last, step in zip(*box, steps, strict=True)
    ]
    inside: list[bool] = []
    dataset.id.chunk_iter(
        lambda chunk: inside.append(all(map(range.__contains__, corners, chunk.chunk_offset)))
    )
    return sum(inside) < math.prod(map(len, corners))


def _unwritten_in_virtual(dataset: h5py.Dataset) -> Unwritten | None:
    properties = dataset.id.get_create_plist()
    mapped = h5s.create_simple(dataset.shape)
    mapped.select_none()
    growing = 0  # The values of mappings with no end, which reach as far as their sources do.
    for part in virtual_parts(dataset, repeats=True):
        target = properties.get_virtual_vspace(part.mapping)
        if part.dataset is None or target.get_select_type() == h5s.SEL_NONE:
            continue
        taken = _within(properties.get_virtual_srcspace(part.mapping), part.dataset.shape)
        count = taken.get_select_npoints()
        if count and (
            gap := unwritten(part.dataset, taken.get_select_bounds() if part.dataset.ndim else None)
        ):
            return Unwritten("part", gap.fill)
        if _is_endless(target):
            growing += count
        elif count < target.get_select_npoints():  # The source is smaller than the mapping says.
            return Unwritten("part", dataset.fillvalue)
        else:
            _add(mapped, target)
    count = mapped.get_select_npoints() + growing
    return Unwritten("part" if count else "all", dataset.fillvalue) if count < dataset.size else None


def _is_endless(selection: Any) -> bool:
    if selection.get_select_type() != h5s.SEL_HYPERSLABS or not selection.is_regular_hyperslab():
        return False
    _, _, counts, blocks = selection.get_regular_hyperslab()
    return h5s.UNLIMITED in (*counts, *blocks)


def _within(selection: Any, shape: tuple[int, ...]) -> Any:
    """What a dataset of this shape has of the selection."""
    space = h5s.create_simple(shape)
    if selection.get_select_type() != h5s.SEL_ALL:
        space.select_none()
        _add(space, selection)
        if space.get_select_npoints():
            space.select_hyperslab((0,) * len(shape), (1,) * len(shape), block=shape, op=h5s.SELECT_AND)
    return space


def _add(space: Any, selection: Any) -> None:
    """Select this too. An endless selection is cut near the end of the space."""
    if selection.get_select_type() == h5s.SEL_ALL:
        space.select_all()
    elif selection.is_regular_hyperslab():
        starts, strides, counts, blocks = selection.get_regular_hyperslab()
        room = [max(size - start, 0) for size, start in zip(space.shape, starts, strict=True)]
        most = (-(-left // stride) for left, stride in zip(room, strides, strict=True))
        counts, blocks = tuple(map(min, counts, most)), tuple(map(min, blocks, room))
        space.select_hyperslab(starts, counts, strides, blocks, op=h5s.SELECT_OR)
    else:
        for first, last in selection.get_select_hyper_blocklist():
            space.select_hyperslab(tuple(first), tuple(last - first + 1), op=h5s.SELECT_OR)
