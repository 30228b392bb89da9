"""Open an HDF5 file, and follow its links, virtual datasets and external storage to the values.

HDF5 gives a fill value, and no error, for most of what is missing or was never written. So the sources are
looked for here, in the places that HDF5 tries.
"""

import contextlib
import errno
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import h5py
from h5py import h5s

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files.container import Unreadable
from cusolve_cli.files.origin import Origin

DAMAGE = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError)
"""What h5py raises for a file that it cannot read."""
_MOST_LINKS = 16  # HDF5's own limit, which ends a loop.
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, 524)  # The last is the kernel's own ENOTSUPP.

Identity = tuple[str, tuple[int, int]]
Bounds = tuple[tuple[int, ...], tuple[int, ...]]
"""The first and the last index in each dimension."""


class _Link(NamedTuple):
    target: str
    """As the link names it: `/A` or `data.h5:/A`."""
    is_external: bool
    file: str | None
    """The other file, if it was found."""


class Part(NamedTuple):
    """One source of a virtual dataset. Its file and its dataset are None where they were not found."""

    mapping: int
    file_name: str
    location: str
    file: h5py.File | None
    dataset: h5py.Dataset | None


@contextlib.contextmanager
def opened(origin: Origin) -> Iterator[h5py.File]:
    with origin.naming_errors("HDF5", DAMAGE), contextlib.ExitStack() as stack:
        if (kept := origin.handle) is not None:
            yield kept
            return
        # HDF5 resolves links in a path, which a temporary copy with no name does not survive.
        source = stack.enter_context(origin.open()) if origin.is_copy else origin.path
        try:
            file = _open_file(source)
        except BlockingIOError:
            raise origin.invalid("another program has it open for writing. Close it there first.") from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            raise origin.invalid("its file system has no locks. Unset HDF5_USE_FILE_LOCKING.") from None
        if origin.keeps_handle and not origin.is_copy:
            origin.handle = file  # It closes when the last thread that uses it lets go.
        else:
            stack.enter_context(file)
        yield file


def _open_file(source: Any) -> h5py.File:
    """Open for reading, without a lock where the file system has none, as NFS and Lustre may not."""
    try:
        return h5py.File(source, "r")
    except OSError as error:
        # HDF5 also refuses to lock a file that this process has open without a lock, and then sets no errno.
        may_be_open = error.errno is None and h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)
        if isinstance(error, BlockingIOError) or not (error.errno or may_be_open):
            raise
        return h5py.File(source, "r", locking=False)


def keys_of(group: h5py.h5g.GroupID) -> list[bytes]:
    """List a group's names in one pass. h5py's own iterator counts from the start for each."""
    keys: list[bytes] = []
    group.links.iterate(keys.append)
    return keys


def _links_on(group: h5py.Group, location: str | bytes, most: int = _MOST_LINKS) -> Iterator[_Link]:
    """Yield the soft and external links on the way to a location, each before it is followed."""
    path = os.fsencode(location)  # Bytes and the low-level calls, because a name need not be UTF-8.
    node = group["/"] if path.startswith(b"/") else group
    for key in (key for key in path.split(b"/") if key not in (b"", b".")):
        if not (most and isinstance(node, h5py.Group) and node.id.links.exists(key)):
            return
        kind = node.id.links.get_info(key).type
        if kind == h5py.h5l.TYPE_SOFT:
            yield _Link(os.fsdecode(target := node.id.links.get_val(key)), False, None)
            yield from _links_on(node, target, most - 1)
        elif kind == h5py.h5l.TYPE_EXTERNAL:
            name, target = node.id.links.get_val(key)
            found = _find_file(node.file, os.fsdecode(name), "HDF5_EXT_PREFIX")
            yield _Link(os.fsdecode(name + b":" + target), True, found)
            if found is not None:
                # If that file is unreadable, the link to it is the last one, which `node_at` reports.
                with contextlib.suppress(OSError), _open_file(found) as other:
                    yield from _links_on(other, target, most - 1)
        node = node.get(key)


def _dead_end(group: h5py.Group, location: str | bytes) -> _Link | None:
    """Find the link that is to blame, if any, for a location with nothing at it."""
    ways = itertools.accumulate(os.fsencode(location).split(b"/"), lambda way, key: way + b"/" + key)
    way = next((way for way in ways if way and group.get(way) is None), b"")
    links, passed = list(_links_on(group, way)), list(_links_on(group, way.rpartition(b"/")[0]))
    return links[-1] if len(links) > len(passed) else None


def virtual_parts(dataset: h5py.Dataset, repeats: bool = False) -> Iterator[Part]:
    """Yield each source, open until the next. With `repeats`, yield it for each mapping that names it."""
    if not dataset.is_virtual:
        return
    properties, own, seen = dataset.id.get_create_plist(), dataset.file, set()
    prefix = os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix())
    for mapping in range(properties.get_virtual_count()):
        names = properties.get_virtual_filename(mapping), properties.get_virtual_dsetname(mapping)
        if names in seen and not repeats:
            continue
        seen.add(names)
        # A name with %b stands for the sources that are numbered from 0 on, and %% for a percent sign.
        is_pattern = any("%b" in name.replace("%%", "") for name in names)
        for block in map(str, itertools.count() if is_pattern else [0]):
            file_name, location = (_numbered(name, block) for name in names)
            file = own if file_name == "." else None
            path = None if file_name == "." else _find_file(own, file_name, "HDF5_VDS_PREFIX", prefix)
            with _open_file(path) if path else contextlib.nullcontext(file) as file:
                node = None if file is None else file.get(location)
                source = node if isinstance(node, h5py.Dataset) else None
                if is_pattern and source is None:
                    break
                yield Part(mapping, file_name, location, file, source)


def _raw_parts(dataset: h5py.Dataset) -> Iterator[tuple[str, int]]:
    """Yield each file of external storage and the size that it needs. HDF5 looks from the working folder."""
    left = dataset.id.get_type().get_size() * (dataset.size or 0)
    for name, offset, size in dataset.external or ():
        if left > 0:
            prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
            yield os.path.join(prefix, name), offset + min(size, left)
        left -= size


def _identity(node: Any) -> Identity:
    """Identify an object in a way that, unlike its id, holds after the file is closed and opened again."""
    return os.path.realpath(os.fsdecode(h5py.h5f.get_name(node.id))), h5py.h5g.get_objinfo(node.id).objno


def files_behind(group: h5py.Group, location: str | bytes, seen: set[Identity]) -> Iterator[str]:
    """Yield the files that lead to, or hold, the values at and below a location. Some may repeat."""
    # One unreadable object must not hide the files of the others. Reading it raises the error again.
    with contextlib.suppress(*DAMAGE):
        yield from (link.file for link in _links_on(group, location) if link.file)
        node = group.get(location)
        if node is None or (key := _identity(node)) in seen:
            return
        seen.add(key)
        yield key[0]
        if isinstance(node, h5py.Group):
            for name in keys_of(node.id):
                yield from files_behind(node, name, seen)
        elif isinstance(node, h5py.Dataset):
            yield from (path for path, _ in _raw_parts(node))
            for part in virtual_parts(node):
                if part.file is not None:
                    yield part.file.filename
                    yield from files_behind(part.file, part.location, seen)


def _find_file(own: h5py.File, name: str, variable: str, prefix: str = "") -> str | None:
    """Look for a file that `own` names where HDF5 does, which includes the folders in that variable."""
    prefixes = filter(None, [*os.environ.get(variable, "").split(os.pathsep), prefix])
    folders = (*prefixes, os.path.dirname(own.filename), "", os.path.dirname(os.path.realpath(own.filename)))
    as_given, name = ([name], os.path.basename(name)) if os.path.isabs(name) else ([], name)
    return next(filter(os.path.isfile, as_given + [os.path.join(folder, name) for folder in folders]), None)


def _numbered(name: str, block: str) -> str:
    return "%".join(piece.replace("%b", block) for piece in name.split("%%"))


def node_at(origin: Origin, group: h5py.Group, location: str | bytes) -> Any:
    """Return the dataset or group there, an `Unreadable` for a broken link, or None."""
    if origin.is_copy and any(link.is_external for link in _links_on(group, location)):
        raise _needs_other_file(origin, os.fsdecode(location))
    node = group.get(location)
    if node is not None or (link := _dead_end(group, location)) is None:
        return node
    fault = "is missing or unreadable" if link.file else "is missing"
    return Unreadable(f"links to {link.target!r}, which {fault}", "Mend the link")


def require_sources(origin: Origin, dataset: h5py.Dataset, name: str, above: Sequence[Identity] = ()) -> None:
    """Refuse a dataset whose values lie elsewhere, at any remove, and are not there."""
    if origin.is_copy and _names_other_file(dataset):
        raise _needs_other_file(origin, name)
    for path, size in _raw_parts(dataset):
        if not os.path.isfile(path) or os.path.getsize(path) < size:
            fault = "cut short" if os.path.isfile(path) else "missing"
            raise origin.invalid(f"{name!r} takes its values from {path!r}, which is {fault}.")
    if above and _identity(dataset) in above:
        raise origin.invalid(f"{name!r} takes its values from a virtual dataset that is its own source.")
    for part in virtual_parts(dataset):
        if part.dataset is None:
            place = part.file_name if part.file is None else f"{part.file_name}:{part.location}"
            link = None if part.file is None else _dead_end(part.file, part.location)
            place = link.target if link else place.removeprefix(".:")
            raise origin.invalid(f"{name!r} takes its values from {place!r}, which is missing.")
        require_sources(origin, part.dataset, name, (*above, _identity(dataset)))


def _names_other_file(dataset: h5py.Dataset) -> bool:
    properties = dataset.id.get_create_plist()
    for mapping in range(properties.get_virtual_count() if dataset.is_virtual else 0):
        links = _links_on(dataset.file, properties.get_virtual_dsetname(mapping))
        if properties.get_virtual_filename(mapping) != "." or any(link.is_external for link in links):
            return True
    return any(_raw_parts(dataset))


def _needs_other_file(origin: Origin, name: str) -> InvalidInputError:
    # HDF5 reads a copy as a stream, and would take that same stream for any other file that it names.
    cause = f"{name!r} lies in another file, which cannot be reached from a compressed or piped one."
    return origin.invalid(f"{cause} Unpack it beside that file.")


def unwritten(dataset: h5py.Dataset, box: Bounds | None = None) -> tuple[str, Any] | None:
    """If the dataset, or a box in it, was not all written, return "all" or "part", and the fill value."""
    if dataset.external or not dataset.size:
        return None
    if dataset.is_virtual:
        return _unwritten_in_virtual(dataset)
    if not dataset.id.get_storage_size():
        return "all", dataset.fillvalue
    # A contiguous dataset keeps no record of what was written to it.
    return ("part", dataset.fillvalue) if dataset.chunks and _lacks_chunks(dataset, box) else None


def _lacks_chunks(dataset: h5py.Dataset, box: Bounds | None) -> bool:
    steps = dataset.chunks
    counts = (math.ceil(size / step) for size, step in zip(dataset.shape, steps, strict=True))
    if dataset.id.get_num_chunks() >= math.prod(counts):
        return False
    if box is None or not hasattr(dataset.id, "chunk_iter"):  # Older HDF5 cannot list the chunks.
        return True
    starts = [range(low - low % step, high + 1, step) for low, high, step in zip(*box, steps, strict=True)]
    written: list[tuple[int, ...]] = []
    dataset.id.chunk_iter(lambda chunk: written.append(chunk.chunk_offset))
    return sum(all(map(range.__contains__, starts, at)) for at in written) < math.prod(map(len, starts))


def _unwritten_in_virtual(dataset: h5py.Dataset) -> tuple[str, Any] | None:
    properties, mapped = dataset.id.get_create_plist(), h5s.create_simple(dataset.shape)
    mapped.select_none()
    growing = 0  # The values of mappings with no end, which reach as far as their sources do.
    for part in virtual_parts(dataset, repeats=True):
        target = properties.get_virtual_vspace(part.mapping)
        if part.dataset is None or target.get_select_type() == h5s.SEL_NONE:
            continue
        taken = _within(properties.get_virtual_srcspace(part.mapping), part.dataset.shape)
        count = taken.get_select_npoints()
        if count and (gap := unwritten(part.dataset, taken.get_select_bounds() if taken.shape else None)):
            return "part", gap[1]
        is_regular = target.get_select_type() == h5s.SEL_HYPERSLABS and target.is_regular_hyperslab()
        if is_regular and h5s.UNLIMITED in itertools.chain(*target.get_regular_hyperslab()):
            growing += count
        elif count < target.get_select_npoints():  # The source is smaller than the mapping says.
            return "part", dataset.fillvalue
        else:
            _add(mapped, target)
    count = mapped.get_select_npoints() + growing
    return ("part" if count else "all", dataset.fillvalue) if count < dataset.size else None


def _within(selection: Any, shape: tuple[int, ...]) -> Any:
    """Cut the selection down to what a dataset of this shape has."""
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
