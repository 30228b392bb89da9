"""HDF5: datasets at any depth, and groups that hold the parts of a sparse matrix."""

import os
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from cusolve_cli.files.container import REPORT_NAME, BrokenLink, Container, Item
from cusolve_cli.files.hdf5.dataset import DatasetSource, numeric_dtype, opened
from cusolve_cli.files.hdf5.gaps import node_at
from cusolve_cli.files.hdf5.links import files_behind
from cusolve_cli.files.origin import Origin
from cusolve_cli.files.sparse_parts import PART_NAMES, has_sparse_parts, sparse_source
from cusolve_cli.sources import Source

# As AnnData, h5sparse and SciPy name them.
_SHAPE_LABELS = ("shape", "h5sparse_shape")
_LAYOUT_LABELS = ("encoding-type", "h5sparse_format", "format")
_JULIA_BANNERS = (b"Julia data file", b"HDF5-based Julia")


class Hdf5Container(Container):
    sparse_names: tuple[str, ...] = (*sorted(PART_NAMES), *_SHAPE_LABELS, *_LAYOUT_LABELS)
    """What a sparse matrix's group is read from."""

    def items(self) -> Iterator[tuple[str, Item]]:
        with opened(self.origin) as file:
            root = self._item(file, "")
            found = list(self._walk(file, "", {file.id})) if root is None else [("", root)]
        return iter(found)

    def find(self, name: str) -> Item | None:
        location = name.replace(self.separator, "/").strip("/")
        with opened(self.origin) as file:
            node = node_at(self.origin, file, location or "/")
            return None if node is None else self._item(node, location.replace("/", self.separator))

    def linked_files(self, name: str | None) -> list[str]:
        # With no name, any array may be the one. A `Problem` brings its right-hand side along.
        location = "" if name is None or "Problem" in name else name.replace(self.separator, "/").strip("/")
        with opened(self.origin) as file:
            found = dict.fromkeys(files_behind(file, location or "/", set()))
        own = os.path.realpath(self.origin.path)
        paths = dict.fromkeys(map(os.path.realpath, found))
        return [path for path in paths if path != own and os.path.isfile(path)]

    def top_names(self) -> list[str]:
        with opened(self.origin) as file:
            return list(file)

    def report(self) -> str | None:
        with opened(self.origin) as file:
            node = file.get(REPORT_NAME)
            is_text = isinstance(node, h5py.Dataset) and node.shape == () and node.dtype.kind in "OS"
            return as_text(node[()]) if is_text else None

    def dataset_item(self, dataset: h5py.Dataset, name: str) -> Item:
        if dataset.shape is None:
            return "no values"
        if (dtype := numeric_dtype(dataset.dtype)) is None:
            fields = dataset.dtype.names
            return (
                f"records with the fields {fields}" if fields else "text or other values that are not numbers"
            )
        source = DatasetSource(self.origin, dataset, name, dtype, matlab=False)
        source.warnings += [f"{self.origin.label}: {doubt}" for doubt in self._doubts(dataset, name)]
        return source

    def group_item(self, group: h5py.Group, name: str) -> Item | None:
        """The sparse matrix that the group is, or None for an ordinary group."""
        if not has_sparse_parts(group) or (size := _label(group, _SHAPE_LABELS)) is None:
            return None
        # 10x Genomics files do not say that they store columns.
        layout = as_text(_label(group, _LAYOUT_LABELS)) or ("csc" if "barcodes" in group else "")
        parts = self.numeric_parts(group, name, PART_NAMES)
        return sparse_source(self.origin, "h5", name, parts, size, layout.lower().removesuffix("_matrix"))

    def numeric_parts(self, group: h5py.Group, name: str, wanted: frozenset[str]) -> dict[str, Source]:
        nodes = {part: node_at(self.origin, group, part) for part in wanted}
        items = {
            part: self.dataset_item(node, f"{name}{self.separator}{part}")
            for part, node in nodes.items()
            if isinstance(node, h5py.Dataset)
        }
        return {part: item for part, item in items.items() if isinstance(item, Source)}

    def _item(self, node: Any, name: str) -> Item | None:
        if isinstance(node, BrokenLink):
            return node
        if isinstance(node, h5py.Group):
            item = self.group_item(node, name)
            return None if item is None else self._broken_part(node) or item
        if not isinstance(node, h5py.Dataset):
            return "a type definition or a damaged object"
        try:
            _ = node.dtype
        except (TypeError, ValueError):
            return "values of a type that NumPy lacks"
        return self.dataset_item(node, name)

    def _broken_part(self, group: h5py.Group) -> BrokenLink | None:
        nodes = (node_at(self.origin, group, part) for part in self.sparse_names if part in group)
        return next((node for node in nodes if isinstance(node, BrokenLink)), None)

    def _walk(self, group: h5py.Group, prefix: str, seen: set[Any]) -> Iterator[tuple[str, Item]]:
        """Each object once, however many links lead to it."""
        for key in group:
            node = node_at(self.origin, group, key)
            if isinstance(node, h5py.HLObject):
                if node.id in seen:
                    continue
                seen.add(node.id)
            name = prefix + as_text(key)
            if (item := self._item(node, name)) is not None:
                yield name, item
            else:
                yield from self._walk(node, name + self.separator, seen)

    def _doubts(self, dataset: h5py.Dataset, name: str) -> Iterator[str]:
        if dataset.ndim > 1 and (writer := self._column_major_writer(dataset)):
            yield f"{writer} stores the transpose of a matrix, so this file needs --transpose."
        if "scale_factor" in dataset.attrs or "add_offset" in dataset.attrs:
            yield f"{name!r} has a scale_factor or an add_offset, which was not applied."

    def _column_major_writer(self, dataset: h5py.Dataset) -> str | None:
        marks = {
            "Julia": self.origin.head.startswith(_JULIA_BANNERS),
            "Octave": "OCTAVE_NEW_FORMAT" in dataset.parent.attrs,
            "MATLAB": "MATLAB_class" in dataset.attrs,
            "R": "rhdf5-NA.OK" in dataset.attrs,
        }
        return next((writer for writer, marked in marks.items() if marked), None)


def open_container(origin: Origin) -> Container:
    return Hdf5Container(origin)


def as_text(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return value if isinstance(value, str) else ""


def _label(group: h5py.Group, names: tuple[str, ...]) -> Any:
    """The first of these that the group has, as an attribute or as a tiny dataset."""
    for name in names:
        if name in group.attrs:
            return group.attrs[name]
        node = group.get(name)
        if isinstance(node, h5py.Dataset) and node.size in (1, 2):
            return node[()]
    return None
