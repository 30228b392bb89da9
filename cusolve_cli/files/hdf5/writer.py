"""Write HDF5. The library only lays the file out; the values go in by plain writes, from host or GPU."""

import io
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from cusolve_cli.files.arrays import is_on_device, is_sparse
from cusolve_cli.files.container import REPORT_NAME
from cusolve_cli.files.sparse_parts import parts_of

_BLOCK_VALUES = 1 << 21


def write(path: str, arrays: Mapping[str, Any], report: Callable[[], str] | None) -> None:
    places: list[tuple[Any, int | None]] = []
    with _editing(path, "w") as file:
        for name, array in arrays.items():
            if not is_sparse(array):
                places.append((array, _reserve(file, name, array)))
                continue
            group = file.create_group(name)
            group.attrs.update(
                {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": array.shape}
            )
            places += [(part, _reserve(group, leaf, part)) for leaf, part in parts_of(array).items()]
    for array, offset in places:
        if offset is not None:
            _write_values(path, array, offset)
    if report is not None:
        text = report()
        with _editing(path, "r+") as file:
            file[REPORT_NAME] = text


def _reserve(group: h5py.Group, name: str, array: Any) -> int | None:
    """Make a contiguous dataset with its room set aside but not written, and say where that room is."""
    if not math.prod(array.shape):
        group.create_dataset(name, array.shape, array.dtype)
        return None
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    return int(group.create_dataset(name, array.shape, array.dtype, dcpl=properties).id.get_offset())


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


@contextmanager
def _editing(path: str, mode: str) -> Iterator[h5py.File]:
    with _PatientFile(path, "w+" if mode == "w" else mode) as stream:
        try:
            with h5py.File(stream, mode) as file:
                yield file
        finally:
            if stream.failure is not None:
                raise stream.failure


class _PatientFile(io.FileIO):
    """Keeps a failed write for later. HDF5 cannot close a file after one, and may crash at exit."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error.with_traceback(None)
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error.with_traceback(None)
            return size or 0
