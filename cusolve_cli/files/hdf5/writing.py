"""Write HDF5 files: one result or array as a file, or many results as the groups of one."""

import functools
import io
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5p, h5s, h5t

from cusolve_cli.files import container
from cusolve_cli.files.binary import write_values
from cusolve_cli.files.container import REPORT_NAME
from cusolve_cli.sources import is_sparse

GROUPS_MARK = "cusolve_groups"
"""The attribute of a file that `add_groups` made."""
_CSR_LABELS = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0"}
_CACHE_BYTES = 1 << 18
_COMPACT_BYTES = 1 << 12

Group = tuple[str, Mapping[str, Any], str]
"""A result's place in the file, its arrays on the host, and its report."""


def write(path: str, arrays: Mapping[str, Any], report: Callable[[], str] | None) -> None:
    """Let the library only lay the file out. The values go in by plain writes, from the host or the GPU."""
    places: list[tuple[Any, int | None]] = []
    with _PatientFile(path, "w+") as stream, h5py.File(stream, "w") as file:
        for name, array in arrays.items():
            if is_sparse(array):
                group, parts = _sparse_group(file, name, array), container.parts_of(array).items()
                places += [(part, _reserve(group, leaf, part)) for leaf, part in parts]
            else:
                places.append((array, _reserve(file, name, array)))
    with open(path, "r+b") as values:
        for array, offset in places:
            if offset is not None and math.prod(array.shape):
                values.seek(offset)
                write_values(values, array)
    if report is not None:
        text = report()
        with _PatientFile(path, "r+") as stream, h5py.File(stream, "r+") as file:
            file[REPORT_NAME] = text


def add_groups(path: str, is_new: bool, replaced: Iterable[str], groups: Iterable[Group]) -> None:
    """Change a file in place, so give it a copy. h5py's high-level calls would take four times as long."""
    with (
        _PatientFile(path, "w+" if is_new else "r+") as stream,
        # The groups of HDF5 1.8 are a fifth of the size of older ones.
        h5py.File(stream, "w" if is_new else "r+", libver=("v108", "latest")) as file,
    ):
        cache = file.id.get_mdc_config()  # Nothing is visited twice, and a large cache is slow to search.
        cache.set_initial_size, cache.initial_size, cache.min_size, cache.max_size = True, *[_CACHE_BYTES] * 3
        file.id.set_mdc_config(cache)
        if is_new:
            file.attrs[GROUPS_MARK] = 1
        for name in replaced:  # All of them first, so that their room is used again.
            del file[name]
        adder = _Adder(stream)
        for name, arrays, report in groups:
            group = h5g.create(file.id, name.encode(), adder.linking)
            for leaf, array in arrays.items():
                if is_sparse(array):
                    parts = _sparse_group(h5py.Group(group), leaf, array).id
                    for part_name, part in container.parts_of(array).items():
                        adder.add(parts, part_name, part)
                else:
                    adder.add(group, leaf, array)
            adder.add(group, REPORT_NAME, np.array(report.encode()))
            if stream.failure:
                return


class _Adder:
    """Adds datasets. The values of all but small ones go in by a plain write, as in `write`."""

    def __init__(self, stream: io.FileIO) -> None:
        self._stream = stream
        self.linking = h5p.create(h5p.LINK_CREATE)
        self.linking.set_create_intermediate_group(True)
        self.linking.set_char_encoding(h5t.CSET_UTF8)
        self._settings = functools.lru_cache(maxsize=256)(_settings)

    def add(self, group: h5g.GroupID, name: str, array: Any) -> None:
        type, space, creating = self._settings(array.shape, array.dtype)
        dataset = h5d.create(group, name.encode(), type, space, creating)
        if array.nbytes <= _COMPACT_BYTES:
            dataset.write(h5s.ALL, h5s.ALL, array, type)
        else:
            self._stream.seek(dataset.get_offset())
            self._stream.write(array.reshape(-1).view(np.uint8).data)


def _settings(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, Any, Any]:
    creating = _reserving()
    creating.set_obj_track_times(False)
    if 0 < math.prod(shape) * dtype.itemsize <= _COMPACT_BYTES:  # It then takes no write of its own.
        creating.set_layout(h5d.COMPACT)
    return h5t.py_create(dtype, logical=True), h5s.create_simple(shape), creating


def _sparse_group(parent: h5py.Group, name: str, matrix: Any) -> h5py.Group:
    group = parent.create_group(name)
    group.attrs.update(_CSR_LABELS, shape=matrix.shape)
    return group


def _reserve(group: h5py.Group, name: str, array: Any) -> Any:
    """Make a contiguous dataset, and say where its values go."""
    return group.create_dataset(name, array.shape, array.dtype, dcpl=_reserving()).id.get_offset()


def _reserving() -> Any:
    """The properties of a dataset whose room is set aside at once, but not written."""
    creating = h5p.create(h5p.DATASET_CREATE)
    creating.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    creating.set_fill_time(h5d.FILL_TIME_NEVER)
    return creating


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
