"""Read HDF5 files: datasets at any depth, and groups that hold a sparse matrix."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, cast

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5i, h5l, h5o, h5t

from cusolve_cli.files import container
from cusolve_cli.files.binary import BinarySource
from cusolve_cli.files.container import PART_NAMES, REPORT_NAME, Container, Item, Unreadable
from cusolve_cli.files.hdf5.dataset import DatasetSource, as_text, numeric_dtype
from cusolve_cli.files.hdf5.links import files_behind, keys_of, node_at, opened
from cusolve_cli.files.hdf5.writing import GROUPS_MARK
from cusolve_cli.files.origin import Origin
from cusolve_cli.sources import Header, Source

# As AnnData, h5sparse and SciPy name them.
_SHAPE_LABELS = ("shape", "h5sparse_shape")
_LAYOUT_LABELS = ("encoding-type", "h5sparse_format", "format")
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_JULIA_BANNERS = (b"Julia data file", b"HDF5-based Julia")
_OCTAVE_MARK = b"OCTAVE_NEW_FORMAT"
_NATIVE_TYPES = [(np.dtype(code), h5t.py_create(np.dtype(code))) for code in "dDfF"]
# Groups that link to each other can have far more paths than the file has objects.
_MOST_NAMES = 1_000_000


class Hdf5Container(Container):
    format = "h5"
    sparse_names: tuple[str, ...] = (*sorted(PART_NAMES), *_SHAPE_LABELS, *_LAYOUT_LABELS)
    """What a sparse matrix's group is read from."""

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self._plain: dict[str, tuple[tuple[int, ...], np.dtype[Any], int]] = {}
        """The shape, dtype and offset of each dataset that `list_shapes` found to be bare numbers."""

    def items(self) -> Iterator[tuple[str, Item]]:
        with opened(self.origin) as file:
            root = self._item(file, "")
            return iter(list(self._walk(file, "", {file.id})) if root is None else [("", root)])

    def find(self, name: str) -> Item | None:
        location = self._location(name)
        if location in self._plain:  # The library would take longer to open it than LAPACK to decompose it.
            shape, dtype, offset = self._plain[location]
            header = Header(self.origin.name, "h5", shape, dtype, location)
            return BinarySource(self.origin, header, dtype, offset)
        with opened(self.origin) as file:
            node = node_at(self.origin, file, location or "/")
            return None if node is None else self._item(node, location.replace("/", self.separator))

    def list_shapes(self) -> dict[str, tuple[int, ...] | None]:
        """Look no further than each dataset's shape. An array that has several names is listed under each."""
        shapes: dict[str, tuple[int, ...] | None] = {}
        with opened(self.origin) as file:
            is_own = not self.origin.head.startswith(_JULIA_BANNERS)
            for count, (name, item) in enumerate(self._glance(file.id, "", [], is_own)):
                if count == _MOST_NAMES:
                    raise self.origin.invalid(f"it has more than the limit of {_MOST_NAMES:,} names.")
                if isinstance(item, Source):
                    shapes[name] = item.header.shape
                elif item is not None and not isinstance(item, str):
                    shapes[name] = item.shape if isinstance(item, Unreadable) else item
        return shapes

    def has_groups_of_results(self) -> bool:
        with opened(self.origin) as file:
            return GROUPS_MARK in file.attrs

    def linked_files(self, name: str | None) -> list[str]:
        if name and name.strip("/") in self._plain:
            return []
        # With no name, any array may be the one. A `Problem` brings its right-hand side along.
        location = "" if name is None or "Problem" in name else self._location(name)
        with opened(self.origin) as file:
            paths = dict.fromkeys(map(os.path.realpath, files_behind(file, location or "/", set())))
        return [path for path in paths if path != os.path.realpath(self.origin.path) and os.path.isfile(path)]

    def top_names(self, group: str = "") -> list[str]:
        with opened(self.origin) as file:
            return list(map(as_text, keys_of(file[group or "/"].id)))

    def kind_at(self, location: str) -> str | None:
        with opened(self.origin) as file:
            if location not in file:
                return None
            is_own = file.id.links.get_info(location.encode()).type == h5l.TYPE_HARD
            return "link" if not is_own else "group" if isinstance(file[location], h5py.Group) else "dataset"

    def report(self, group: str = "") -> str | None:
        with opened(self.origin) as file:
            node = file.get(f"{group}/{REPORT_NAME}")
            is_text = isinstance(node, h5py.Dataset) and node.shape == () and node.dtype.kind in "OS"
            return as_text(node[()]) if is_text else None

    def dataset_item(self, dataset: h5py.Dataset, name: str) -> Item:
        if dataset.shape is None:
            return "no values"
        if "NAME" in dataset.attrs and as_text(dataset.attrs["NAME"]).startswith(_BARE_DIMENSION):
            return "a netCDF dimension, and no values"
        if (dtype := numeric_dtype(dataset.dtype)) is None:
            fields = dataset.dtype.names
            return f"records with the fields {fields}" if fields else "text or other values, and not numbers"
        source = DatasetSource(self.origin, dataset, name, dtype, matlab=False)
        if dataset.ndim > 1 and (writer := self._column_major_writer(dataset)):
            doubt = f"{writer} stores the transpose of a matrix, so this file needs --transpose."
            source.warnings.append(f"{self.origin.label}: {doubt}")
        return source

    def group_item(self, group: h5py.Group, name: str) -> Item | None:
        """Return the sparse matrix that the group is, or None for an ordinary group."""
        if _is_pandas_table(group):
            remedy = "Save it with numpy.save('A.npy', pandas.read_hdf(FILE, KEY).to_numpy(float))"
            return Unreadable("is a pandas table, whose columns are not stored as one matrix", remedy)
        if not container.has_sparse_parts(group) or (size := _label(group, _SHAPE_LABELS)) is None:
            return None
        # 10x Genomics files do not say that they store columns.
        layout = as_text(_label(group, _LAYOUT_LABELS)) or ("csc" if "barcodes" in group else "")
        parts = self.numeric_parts(group, name, PART_NAMES)
        return self.sparse_item(name, parts, size, layout.lower().removesuffix("_matrix"))

    def numeric_parts(self, group: h5py.Group, name: str, wanted: Iterable[str]) -> dict[str, Source]:
        nodes = {part: node_at(self.origin, group, part) for part in wanted}
        datasets = (part for part in nodes if isinstance(nodes[part], h5py.Dataset))
        items = {part: self.dataset_item(nodes[part], name + self.separator + part) for part in datasets}
        return {part: item for part, item in items.items() if isinstance(item, Source)}

    def _location(self, name: str) -> str:
        return name.replace(self.separator, "/").strip("/")

    def _item(self, node: Any, name: str) -> Item | None:
        if isinstance(node, Unreadable):
            return node
        if isinstance(node, h5py.Group):
            item = self.group_item(node, name)
            parts = (node_at(self.origin, node, part) for part in self.sparse_names if part in node)
            return item and next((part for part in parts if isinstance(part, Unreadable)), item)
        if not isinstance(node, h5py.Dataset):
            return "a type definition or a damaged object"
        try:
            _ = node.dtype
        except (TypeError, ValueError):
            return "values of a type that NumPy lacks"
        return self.dataset_item(node, name)

    def _walk(self, group: h5py.Group, prefix: str, seen: set[Any]) -> Iterator[tuple[str, Item]]:
        """Yield each object once, however many links lead to it."""
        for key in keys_of(group.id):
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

    def _glance(
        self, group: h5g.GroupID, prefix: str, above: list[h5g.GroupID], is_own: bool
    ) -> Iterator[tuple[str, Item | tuple[int, ...] | None]]:
        """As `_walk`, but a numeric dataset is only its shape, which costs a tenth as much.

        `is_own` says that only hard links lead here, and that nothing has marked the file's writer.
        """
        keys = keys_of(group)
        if b"data" in keys or h5a.get_num_attrs(group):
            name = prefix.removesuffix(self.separator)
            if (item := self._item(h5py.Group(group), name)) is not None:
                yield name, item
                return
            is_own = is_own and not h5a.exists(group, _OCTAVE_MARK)
        for key in keys:
            name = prefix + as_text(key)
            if is_hard := group.links.get_info(key).type == h5l.TYPE_HARD:
                node = h5o.open(group, key)
            elif isinstance(node := node_at(self.origin, h5py.Group(group), key), h5py.HLObject):
                node = node.id
            if isinstance(node, h5d.DatasetID):
                yield name, self._shape_of(node, name, is_own and is_hard)
            elif isinstance(node, h5g.GroupID) and node != group and node not in above:
                yield name, None
                yield from self._glance(node, name + self.separator, [*above, group], is_own and is_hard)
            elif isinstance(node, Unreadable):
                yield name, node

    def _shape_of(self, dataset: h5d.DatasetID, name: str, is_own: bool) -> Item | tuple[int, ...] | None:
        type, shape = dataset.get_type(), dataset.shape
        dtype = next((dtype for dtype, native in _NATIVE_TYPES if type.equal(native)), None)
        if dtype is None and type.get_class() not in (h5t.FLOAT, h5t.INTEGER):
            return self._item(h5py.Dataset(dataset), name)
        if is_own and dtype and shape and not h5a.get_num_attrs(dataset) and (offset := dataset.get_offset()):
            nbytes = math.prod(shape) * dtype.itemsize
            if dataset.get_storage_size() == nbytes <= self.origin.size - offset:
                self._plain[name] = shape, dtype, offset
        return cast("tuple[int, ...] | None", shape)

    def _column_major_writer(self, dataset: h5py.Dataset) -> str | None:
        parent = (h5i.get_name(dataset.id) or b"").rpartition(b"/")[0] or b"/"
        marks = {
            "Julia": self.origin.head.startswith(_JULIA_BANNERS),
            "Octave": h5a.exists(dataset.id, _OCTAVE_MARK, obj_name=parent),
            "MATLAB": h5a.exists(dataset.id, b"MATLAB_class"),
            "R": h5a.exists(dataset.id, b"rhdf5-NA.OK"),
        }
        return next((writer for writer, marked in marks.items() if marked), None)


def _is_pandas_table(group: h5py.Group) -> bool:
    """Whether pandas stored it as a block for each dtype, or as records whose order is in a pickle."""
    if "pandas_type" not in group.attrs:
        return False
    blocks = [group[key] for key in group if re.fullmatch(r"block\d+_values", as_text(key))]
    numeric = [block for block in blocks if block.dtype.kind in "biufc" and "value_type" not in block.attrs]
    return len(numeric) > 1 or "table" in group


def _label(group: h5py.Group, names: tuple[str, ...]) -> Any:
    """Read the first of these that the group has, as an attribute or as a tiny dataset."""
    for name in names:
        if name in group.attrs:
            return group.attrs[name]
        node = group.get(name)
        if isinstance(node, h5py.Dataset) and node.size in (1, 2):
            return node[()]
    return None
