"""MATLAB v7.3: HDF5 with every array's axes reversed, and MATLAB's classes in attributes."""

import dataclasses

import h5py
import numpy as np

from cusolve_cli.files.container import Container, Item
from cusolve_cli.files.hdf5.dataset import DatasetSource, as_text, numeric_dtype
from cusolve_cli.files.hdf5.groups import Hdf5Container
from cusolve_cli.files.matlab import NUMERIC_CLASSES, stack_warnings
from cusolve_cli.sources import ArraySource, Header


class Matlab73Container(Hdf5Container):
    format = "mat"
    separator = "."
    sparse_names = ("jc", "ir", "data")
    list_shapes = Container.list_shapes  # A dataset's class is in its attributes, so a glance will not do.

    def dataset_item(self, dataset: h5py.Dataset, name: str) -> Item:
        matlab_class = as_text(dataset.attrs.get("MATLAB_class"))
        dtype = numeric_dtype(dataset.dtype)
        if dtype is None or dataset.shape is None or matlab_class not in ("", *NUMERIC_CLASSES):
            return f"a MATLAB {matlab_class or 'struct'} array, which is not numeric"
        if dataset.attrs.get("MATLAB_empty"):  # Its dataset then holds its shape.
            shape = tuple(map(int, np.ravel(dataset[()]))) if dataset.size <= 32 else ()
            if 0 not in shape:
                return "a damaged empty array"
            dtype = np.dtype(NUMERIC_CLASSES.get(matlab_class, float))
            return ArraySource(np.empty(shape, dtype), Header(self.origin.name, "mat", shape, dtype, name))
        dtype = np.dtype(bool) if matlab_class == "logical" else dtype
        source = DatasetSource(self.origin, dataset, name, dtype, matlab=True)
        source.warnings += stack_warnings(self.origin, source.header)
        return source

    def group_item(self, group: h5py.Group, name: str) -> Item | None:
        if name.startswith("#"):
            return "MATLAB's own records"
        if "MATLAB_sparse" not in group.attrs:
            return None
        parts, rows = self.numeric_parts(group, name, self.sparse_names), int(group.attrs["MATLAB_sparse"])
        if "jc" not in parts or rows < 0 or not group["jc"].size:
            return "a damaged sparse matrix"
        nothing = ArraySource(np.empty(0))  # A matrix of zeros has neither `ir` nor `data`.
        data = parts.get("data", nothing)
        if as_text(group.attrs.get("MATLAB_class")) == "logical":
            data.header = dataclasses.replace(data.header, dtype=np.dtype(bool))
        renamed = {"indptr": parts["jc"], "indices": parts.get("ir", nothing), "data": data}
        return self.sparse_item(name, renamed, (rows, group["jc"].size - 1), "csc")
