"""Read and write HDF5 files: datasets at any depth, and groups that hold a sparse matrix."""

import io
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import h5py
import numpy as np

from cusolve_cli.files import container
from cusolve_cli.files.container import PART_NAMES, REPORT_NAME, Container, Item, Unreadable
from cusolve_cli.files.hdf5.dataset import DatasetSource, as_text, numeric_dtype
from cusolve_cli.files.hdf5.links import files_behind, node_at, opened
from cusolve_cli.sources import Source, is_on_device, is_sparse

# As AnnData, h5sparse and SciPy name them.
_SHAPE_LABELS = ("shape", "h5sparse_shape")
_LAYOUT_LABELS = ("encoding-type", "h5sparse_format", "format")
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_JULIA_BANNERS = (b"Julia data file", b"HDF5-based Julia")
_CSR_LABELS = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0"}
_BLOCK_VALUES = 1 << 21


class Hdf5Container(Container):
    format = "h5"
    sparse_names: tuple[str, ...] = (*sorted(PART_NAMES), *_SHAPE_LABELS, *_LAYOUT_LABELS)
    """What a sparse matrix's group is read from."""

    def items(self) -> Iterator[tuple[str, Item]]:
        with opened(self.origin) as file:
            root = self._item(file, "")
            return iter(list(self._walk(file, "", {file.id})) if root is None else [("", root)])

    def find(self, name: str) -> Item | None:
        location = name.replace(self.separator, "/").strip("/")
        with opened(self.origin) as file:
            node = node_at(self.origin, file, location or "/")
            return None if node is None else self._item(node, location.replace("/", self.separator))

    def linked_files(self, name: str | None) -> list[str]:
        # With no name, any array may be the one. A `Problem` brings its right-hand side along.
        location = "" if name is None or "Problem" in name else name.replace(self.separator, "/").strip("/")
        with opened(self.origin) as file:
            paths = dict.fromkeys(map(os.path.realpath, files_behind(file, location or "/", set())))
        return [path for path in paths if path != os.path.realpath(self.origin.path) and os.path.isfile(path)]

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

    def _column_major_writer(self, dataset: h5py.Dataset) -> str | None:
        marks = {
            "Julia": self.origin.head.startswith(_JULIA_BANNERS),
            "Octave": "OCTAVE_NEW_FORMAT" in dataset.parent.attrs,
            "MATLAB": "MATLAB_class" in dataset.attrs,
            "R": "rhdf5-NA.OK" in dataset.attrs,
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


def write(path: str, arrays: Mapping[str, Any], report: Callable[[], str] | None) -> None:
    """Let the library only lay the file out. The values go in by plain writes, from the host or the GPU."""
    places: list[tuple[Any, int | None]] = []
    with _PatientFile(path, "w+") as stream, h5py.File(stream, "w") as file:
        for name, array in arrays.items():
            if is_sparse(array):
                file.create_group(name).attrs.update(_CSR_LABELS, shape=array.shape)
                parts = container.parts_of(array).items()
                places += [(part, _reserve(file[name], leaf, part)) for leaf, part in parts]
            else:
                places.append((array, _reserve(file, name, array)))
    for array, offset in places:
        if offset is not None and math.prod(array.shape):
            _write_values(path, array, offset)
    if report is not None:
        text = report()
        with _PatientFile(path, "r+") as stream, h5py.File(stream, "r+") as file:
            file[REPORT_NAME] = text


def _reserve(group: h5py.Group, name: str, array: Any) -> Any:
    """Make a contiguous dataset with its room set aside but not written, and say where that room is."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    return group.create_dataset(name, array.shape, array.dtype, dcpl=properties).id.get_offset()


def _write_values(path: str, array: Any, offset: int) -> None:
    if is_on_device(array):
        array.write_into(path, offset)
        return
    array = np.atleast_1d(array)
    step = max(_BLOCK_VALUES // (array.size // len(array)), 1)
    with open(path, "r+b") as stream:
        stream.seek(offset)
        for start in range(0, len(array), step):
            stream.write(array[start : start + step].ravel().view(np.uint8).data)


class _PatientFile(io.FileIO):
    """A file that raises a failed write only on exit. HDF5 cannot close a file after one, and may crash."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error.with_traceback(None)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error.with_traceback(None)
            return size or 0

    def __exit__(self, *exception: Any) -> None:
        self.close()
        if self.failure is not None:
            raise self.failure
