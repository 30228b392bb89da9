"""Find the parts of a dataset that nothing was written to, which HDF5 reads as a fill value."""

import math
from typing import Any, NamedTuple

import h5py
from h5py import h5s

from cusolve_cli.files.hdf5.links import virtual_parts

Box = tuple[tuple[int, ...], tuple[int, ...]]
"""The first and the last index in each dimension."""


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
