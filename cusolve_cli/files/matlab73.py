"""MATLAB v7.3: HDF5 with every array's axes reversed, and MATLAB's classes in attributes."""

from typing import Any

import h5py
import numpy as np

from cusolve_cli.files.arrays import DeferredSource
from cusolve_cli.files.container import Item
from cusolve_cli.files.hdf5.dataset import DatasetSource, as_text, numeric_dtype
from cusolve_cli.files.hdf5.groups import Hdf5Container
from cusolve_cli.files.matlab import NUMERIC_CLASSES, stack_warnings
from cusolve_cli.sources import ArraySource, Header, Source


class Matlab73Container(Hdf5Container):
    separator = "."
    sparse_names = ("jc", "ir", "data")

    def dataset_item(self, dataset: h5py.Dataset, name: str) -> Item:
        matlab_class = as_text(dataset.attrs.get("MATLAB_class"))
        dtype = numeric_dtype(dataset.dtype)
        if dtype is None or dataset.shape is None or matlab_class not in ("", *NUMERIC_CLASSES):
            return f"a MATLAB {matlab_class or 'struct'} array, which is not numeric"
        if dataset.attrs.get("MATLAB_empty"):
            return self._empty(dataset, name, np.dtype(NUMERIC_CLASSES.get(matlab_class, float)))
        if matlab_class == "logical":
            dtype = np.dtype(bool)
        source = DatasetSource(self.origin, dataset, name, dtype, matlab=True)
        source.warnings += stack_warnings(self.origin, source.header)
        return source

    def group_item(self, group: h5py.Group, name: str) -> Item | None:
        if name.startswith("#"):
            return "MATLAB's own records"
        if "MATLAB_sparse" not in group.attrs:
            return None
        parts = self.numeric_parts(group, name, frozenset(self.sparse_names))
        rows = int(group.attrs["MATLAB_sparse"])
        if "jc" not in parts or rows < 0 or not group["jc"].size:
            return "a damaged sparse matrix"
        # A matrix of zeros has neither `ir` nor `data`.
        dtype = parts["data"].header.dtype if "data" in parts else np.dtype(float)
        if as_text(group.attrs.get("MATLAB_class")) == "logical":
            dtype = np.dtype(bool)
        entries = group["data"].size if "data" in parts else 0
        header = Header(self.origin.name, "mat", (rows, group["jc"].size - 1), dtype, name, entries)
        return DeferredSource(self.origin, header, lambda warnings: self._assemble(header, parts, warnings))

    def _empty(self, dataset: h5py.Dataset, name: str, dtype: np.dtype[Any]) -> Item:
        """An empty array's dataset holds its shape."""
        shape = tuple(map(int, np.ravel(dataset[()]))) if dataset.size <= 32 else ()
        if 0 not in shape:
            return "a damaged empty array"
        return ArraySource(np.empty(shape, dtype), Header(self.origin.name, "mat", shape, dtype, name))

    def _assemble(self, header: Header, parts: dict[str, Source], warnings: list[str]) -> Any:
        from cusolve_cli.files import assembly

        assembly.require_room(self.origin, header.shape, header.entries or 0, header.dtype)
        pointers, rows, values = (
            parts[part].read() if part in parts else np.empty(0, int) for part in ("jc", "ir", "data")
        )
        warnings += [warning for part in parts.values() for warning in part.warnings]
        values = values.astype(header.dtype, copy=False)
        return assembly.from_compressed(self.origin, "csc", header.shape, pointers, rows, values)
