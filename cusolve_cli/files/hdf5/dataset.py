"""One dense HDF5 dataset: its dtype, where its bytes lie, and reading all or part of it."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from cusolve_cli.files.arrays import Array
from cusolve_cli.files.hdf5.gaps import require_sources
from cusolve_cli.files.hdf5.links import DAMAGE
from cusolve_cli.files.hdf5.unwritten import unwritten
from cusolve_cli.files.messages import shape_text
from cusolve_cli.files.origin import Origin
from cusolve_cli.sources import Header, RawLayout, Source

_COMPLEX_FIELDS = (("r", "i"), ("re", "im"), ("real", "imag"), ("real", "imaginary"))
_FILTER_NAMES = {
    307: "bzip2",
    32001: "blosc",
    32004: "lz4",
    32008: "bitshuffle",
    32013: "zfp",
    32015: "zstd",
    32017: "sz",
    32026: "blosc2",
}


@contextlib.contextmanager
def opened(origin: Origin) -> Iterator[h5py.File]:
    with origin.reading("HDF5", DAMAGE), contextlib.ExitStack() as stack:
        # HDF5 resolves links in a path, which a temporary copy with no name does not survive.
        source = stack.enter_context(origin.open()) if origin.is_copy else origin.path
        try:
            file = stack.enter_context(h5py.File(source, "r"))
        except BlockingIOError:
            raise origin.invalid("another program has it open for writing. Close it there first.") from None
        yield file


def numeric_dtype(stored: np.dtype[Any]) -> np.dtype[Any] | None:
    """What the values are once read, or None if they are not numbers."""
    if stored.kind in "biufc":
        return np.dtype(stored.newbyteorder("=").str)
    if fields := _complex_fields(stored):
        return np.result_type(np.complex64, *(stored[field] for field in fields))
    return None


class DatasetSource(Source):
    def __init__(
        self, origin: Origin, dataset: h5py.Dataset, name: str, dtype: np.dtype[Any], matlab: bool
    ) -> None:
        """MATLAB stores columns first, so its dataset is the array with its axes reversed."""
        shape = tuple(dataset.shape[::-1] if matlab else dataset.shape) or (1, 1)
        offset = _raw_offset(origin, dataset, dtype)
        raw = None if offset is None else RawLayout(origin.path, offset, fortran_order=matlab)
        super().__init__(Header(origin.name, "mat" if matlab else "h5", shape, dtype, name, raw=raw))
        self.origin = origin
        self.reversed = matlab
        self.location = name.replace(".", "/") if matlab else name
        self.was_read = False

    def read(self) -> Array:
        with self._dataset(math.prod(self.header.shape)) as dataset:
            return self._part(dataset, ()).reshape(self.header.shape)

    def read_members(self, start: int, stop: int) -> Any:
        *leading, rows, columns = self.header.shape
        start, stop, _ = slice(start, stop).indices(self.header.members)
        if not leading or stop <= start:
            return super().read_members(start, stop)
        runs = []
        with self._dataset((stop - start) * rows * columns) as dataset:
            while start < stop:
                *outer, first = map(int, np.unravel_index(start, leading))
                count = min(stop - start, leading[-1] - first)
                runs.append(
                    self._part(dataset, (*outer, slice(first, first + count), slice(None), slice(None)))
                )
                start += count
        return runs[0] if len(runs) == 1 else np.concatenate(runs)

    @contextlib.contextmanager
    def _dataset(self, count: int) -> Iterator[h5py.Dataset]:
        with opened(self.origin) as file:
            dataset = file[self.location]
            copies = 1 if dataset.dtype == self.header.dtype else 2
            needed = (copies * count + math.prod(dataset.chunks or (0,))) * self.header.dtype.itemsize
            self.origin.require_memory(needed, f"{self.location!r}, of {shape_text(self.header.shape)},")
            self._require_filters(dataset)
            require_sources(self.origin, dataset, self.location)
            if not self.was_read and (gap := unwritten(dataset)):
                self.warnings.append(
                    f"{self.origin.label}: {gap.extent} of {self.header.dataset!r} was never written, and is "
                    f"read as {gap.fill}. Did the program that wrote it finish?"
                )
            self.was_read = True
            yield dataset

    def _part(self, dataset: h5py.Dataset, selection: tuple[Any, ...]) -> Array:
        stored = np.asarray(dataset[selection[::-1] if self.reversed else selection])
        if fields := _complex_fields(stored.dtype):
            values = np.empty(stored.shape, self.header.dtype)
            values.real, values.imag = stored[fields[0]], stored[fields[1]]
        else:
            values = stored.astype(self.header.dtype, copy=False)
        return values.T if self.reversed else values

    def _require_filters(self, dataset: h5py.Dataset) -> None:
        properties = dataset.id.get_create_plist()
        for index in range(properties.get_nfilters()):
            code = properties.get_filter(index)[0]
            if h5py.h5z.filter_avail(code) or (_load_plugins() and h5py.h5z.filter_avail(code)):
                continue
            known_as = f" ({_FILTER_NAMES[code]})" if code in _FILTER_NAMES else ""
            remedy = (
                "hdf5plugin lacks it too: save the file with gzip compression."
                if _load_plugins()
                else "Install it with `pip install hdf5plugin`."
            )
            raise self.origin.invalid(
                f"{self.location!r} needs the compression filter {code}{known_as}, which is missing. {remedy}"
            )


def _complex_fields(stored: np.dtype[Any]) -> tuple[str, str] | None:
    names = {name.lower().strip("_"): name for name in stored.names or ()}
    for real, imaginary in _COMPLEX_FIELDS:
        if names.keys() == {real, imaginary} and all(stored[name].kind in "iuf" for name in names.values()):
            return names[real], names[imaginary]
    return None


def _raw_offset(origin: Origin, dataset: h5py.Dataset, dtype: np.dtype[Any]) -> int | None:
    """Where the values start, if they lie in this file exactly as NumPy holds them."""
    if dataset.chunks or dataset.external or not dataset.id.get_storage_size():
        return None
    if not origin.is_copy and dataset.file.filename != origin.path:  # Behind an external link.
        return None
    expected = dtype
    if fields := _complex_fields(dataset.dtype):
        expected = np.dtype([(field, np.finfo(dtype).dtype) for field in fields])
    if not dataset.id.get_type().equal(h5py.h5t.py_create(expected, logical=True)):
        return None
    offset: int | None = dataset.id.get_offset()
    return offset if offset is not None and offset + dataset.nbytes <= origin.size else None


@functools.cache
def _load_plugins() -> bool:
    try:
        import hdf5plugin  # noqa: F401  (importing it registers its filters)
    except ImportError:
        return False
    return True
