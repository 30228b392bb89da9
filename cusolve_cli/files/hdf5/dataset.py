"""One dense HDF5 dataset or netCDF variable: its dtype, its coding, and reading all or part of it."""

import functools
import itertools
import math
import os
from typing import Any

import h5py
import numpy as np

from cusolve_cli.files.binary import BinarySource, Order, native
from cusolve_cli.files.hdf5.links import opened, require_sources, unwritten, virtual_parts
from cusolve_cli.files.origin import Origin, shape_text
from cusolve_cli.sources import Array, Box, Header, RawLayout, Source

_COMPLEX_FIELDS = (("r", "i"), ("re", "im"), ("real", "imag"), ("real", "imaginary"))
_FILTER_NAMES = {307: "bzip2", 32001: "blosc", 32004: "lz4", 32008: "bitshuffle", 32013: "zfp", 32015: "zstd"}
_FILTER_NAMES |= {32017: "sz", 32026: "blosc2"}
# HDF5 takes several kB for each chunk that one read touches, however small the chunk is.
_CHUNKS_PER_READ = 1024
_NETCDF_MARKS = {"_Netcdf4Coordinates", "_Netcdf4Dimid"}
_NETCDF_FILLS = {"i2": 1 - 2**15, "i4": 1 - 2**31, "i8": 2 - 2**63, "f4": 15.0 * 2**119, "f8": 15.0 * 2**119}
_NETCDF_FILLS |= {"u2": 2**16 - 1, "u4": 2**32 - 1, "u8": 2**64 - 2}


def numeric_dtype(stored: np.dtype[Any]) -> np.dtype[Any] | None:
    """Return the dtype of the values once they are read, or None if they are not numbers."""
    if stored.kind in "biufc":
        return native(stored)
    if fields := _complex_fields(stored):
        return np.result_type(np.complex64, *(stored[field] for field in fields))
    return None


class _Coding:
    """How netCDF's conventions turn stored numbers into values: gaps become NaN, and the rest is unpacked."""

    def __init__(self, origin: Origin, dataset: h5py.Dataset, name: str) -> None:
        stored, names = dataset.dtype, set(dataset.attrs)
        self.is_unsigned = "_Unsigned" in names and as_text(dataset.attrs["_Unsigned"]).lower() == "true"

        def numbers(key: str) -> list[Any]:
            values = np.ravel(dataset.attrs[key] if key in names else [])
            try:
                values = values if values.dtype.kind in "iuf" else values.astype(float)
            except (ValueError, TypeError):
                raise origin.invalid(f"the {key} of {name!r} is not a number. Correct or drop it.") from None
            if key.startswith("valid") and stored.kind != "f" and values.dtype.kind == "f":
                return []  # It is then in the units of the unpacked values, and netCDF's readers ignore it.
            values = _unsigned(values) if key.startswith("valid") and self.is_unsigned else values
            with np.errstate(over="ignore"):
                is_rounded = stored.kind == "f" and key not in ("scale_factor", "add_offset")
                return list((values.astype(stored) if is_rounded else values)[~np.isnan(values)])

        self.gaps, valid = numbers("_FillValue") + numbers("missing_value"), numbers("valid_range")
        least, most = valid[:1] or numbers("valid_min"), valid[1:] or numbers("valid_max")
        scale, offset = numbers("scale_factor"), numbers("add_offset")
        if max(len(scale), len(offset)) > 1:
            raise origin.invalid(f"{name!r} has several values as its scale_factor or add_offset. Keep one.")
        # If only the default fill value applies, integers stay integers, and a gap in them is refused.
        self.is_declared = any((self.gaps, least, most, scale, offset, self.is_unsigned))
        is_netcdf = names & _NETCDF_MARKS or "_NCProperties" in dataset.file.attrs
        if is_netcdf and "_FillValue" not in names and stored.str[1:] in _NETCDF_FILLS:
            self.gaps.append(stored.type(_NETCDF_FILLS[stored.str[1:]]))
        self.dtype = np.dtype(stored.char if stored.kind == "f" and not (scale or offset) else float)
        self.least, self.most = min(least, default=-np.inf), max(most, default=np.inf)
        self.scale, self.offset = float(max(scale, default=1)), float(max(offset, default=0))

    def decoded(self, stored: Array) -> Array:
        counts = _unsigned(stored) if self.is_unsigned else stored
        values = counts.astype(self.dtype)
        values[np.isin(stored, self.gaps) | (counts < self.least) | (counts > self.most)] = np.nan
        if (self.scale, self.offset) != (1, 0):
            values *= self.scale
            values += self.offset
        return values


class DatasetSource(Source):
    """A dataset. It holds no handle of its own, so that none outlives a run or crosses a fork."""

    reads_in_parts = True

    def __init__(self, origin: Origin, dataset: h5py.Dataset, name: str, dtype: Any, matlab: bool) -> None:
        """MATLAB stores columns first, so its dataset is the array with its axes reversed."""
        shape = tuple(dataset.shape[::-1] if matlab else dataset.shape) or (1, 1)
        may_be_coded = not matlab and dataset.dtype.kind in "iuf" and len(dataset.attrs)
        coding = _Coding(origin, dataset, name) if may_be_coded else None
        self.coding = coding if coding and (coding.is_declared or coding.gaps) else None
        dtype = coding.dtype if coding and coding.is_declared else dtype
        # Coded values are not the file's bytes, so they cannot be streamed or mapped.
        offset = _raw_offset(origin, dataset, dtype) if self.coding is None else None
        raw = None if offset is None else RawLayout(origin.path, offset, fortran_order=matlab)
        super().__init__(Header(origin.name, "mat" if matlab else "h5", shape, dtype, name, raw=raw))
        self.origin, self.reversed, self.was_read = origin, matlab, False
        self.location = name.replace(".", "/") if matlab else name

    def read(self) -> Array:
        header, raw = self.header, self.header.raw
        if raw is None:
            return self._read([[range(size) for size in header.shape]])[0]
        # The library would take longer to find a small matrix than to read it.
        order: Order = "F" if self.reversed else "C"
        return BinarySource(self.origin, header, header.dtype, raw.offset, order).read()

    def read_box(self, box: Box) -> Any:
        """A step along the first axis is read piece by piece, and any other is taken from what it spans."""
        first, *others = box
        spans = [range(min(kept), max(kept) + 1) if kept else kept for kept in others]
        pieces = [first] if first.step == 1 else [range(at, at + 1) for at in first]
        steps = (slice(None), *(slice(None, None, kept.step) for kept in others))
        parts = [values[steps] for values in self._read([[piece, *spans] for piece in pieces])]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def read_members(self, start: int, stop: int) -> Any:
        *leading, rows, columns = self.header.shape
        start, stop, _ = slice(start, stop).indices(self.header.members)
        if not leading or stop <= start:
            return super().read_members(start, stop)
        boxes = []
        while start < stop:
            *outer, first = map(int, np.unravel_index(start, leading))
            run = range(first, min(first + stop - start, leading[-1]))
            boxes.append([*(range(at, at + 1) for at in outer), run, range(rows), range(columns)])
            start += len(run)
        runs = [values.reshape(values.shape[-3:]) for values in self._read(boxes)]
        return runs[0] if len(runs) == 1 else np.concatenate(runs)

    def _read(self, boxes: list[Box]) -> list[Array]:
        """Read boxes, each of which is a range of indices for each axis."""
        count = sum(math.prod(map(len, box)) for box in boxes)
        with opened(self.origin) as file:
            dataset = file[self.location]
            copies = 1 if dataset.dtype == self.header.dtype and self.coding is None else 2
            chunk_bytes = math.prod(dataset.chunks or (0,)) * self.header.dtype.itemsize
            needed = copies * count * self.header.dtype.itemsize + chunk_bytes
            self.origin.require_memory(needed, f"{self.location!r}, of {shape_text(self.header.shape)},")
            self._require_filters(dataset)
            require_sources(self.origin, dataset, self.location)
            if not self.was_read and (gap := unwritten(dataset)):
                fill = self.coding.decoded(np.array(gap[1:]))[0] if self.coding else gap[1]
                doubt = f"{gap[0]} of {self.header.dataset!r} was never written, and is read as {fill}"
                self.warnings.append(f"{self.origin.label}: {doubt}. Did the program that wrote it finish?")
            self.was_read = True
            try:
                return [self._values(dataset, box) for box in boxes]
            except OSError:
                # A filter that runs out of memory fails as it does on damage. Then this raises MemoryError.
                np.empty(needed + 3 * chunk_bytes, np.uint8)
                raise

    def _values(self, dataset: h5py.Dataset, box: Box) -> Array:
        stored = _read_box(dataset, box[::-1] if self.reversed else box)
        if fields := _complex_fields(stored.dtype):
            values = np.empty(stored.shape, self.header.dtype)
            values.real, values.imag = stored[fields[0]], stored[fields[1]]
        elif self.coding and self.header.dtype.kind == "f":
            values = self.coding.decoded(stored)
        elif self.coding and (gaps := np.argwhere(np.isin(stored, self.coding.gaps))).size:
            place = ", ".join(str(axis[at] + 1) for axis, at in zip(box, gaps[0], strict=True))
            cause = f"entry ({place}) of {self.location!r} is missing"
            raise self.origin.invalid(f"{cause}: it has netCDF's fill value.")
        else:
            values = stored.astype(self.header.dtype, copy=False)
        return values.T if self.reversed else values

    def _require_filters(self, dataset: h5py.Dataset) -> None:
        properties = dataset.id.get_create_plist()
        for index in range(properties.get_nfilters()):
            code = properties.get_filter(index)[0]
            if h5py.h5z.filter_avail(code) or (_load_plugins() and h5py.h5z.filter_avail(code)):
                continue
            named = f"{code} ({_FILTER_NAMES[code]})" if code in _FILTER_NAMES else code
            cause = f"{self.location!r} needs the compression filter {named}, which is missing."
            if _load_plugins():
                raise self.origin.invalid(f"{cause} hdf5plugin lacks it too: save the file with gzip.")
            raise self.origin.invalid(f"{cause} Install it with `pip install hdf5plugin`.")


def _read_box(dataset: h5py.Dataset, box: Box) -> Array:
    """Read in slabs of at most `_CHUNKS_PER_READ` chunks, whose edges are edges of chunks."""
    stored = np.zeros([len(axis) for axis in box], dataset.dtype)
    if not dataset.ndim or not stored.size:
        return np.full_like(stored, dataset[()]) if stored.size else stored
    sources = (part.dataset for part in virtual_parts(dataset) if part.dataset is not None)
    chunks = dataset.chunks or next(filter(None, (source.chunks for source in sources)), dataset.shape)
    cuts: list[list[tuple[slice, slice]]] = []  # For each axis, its pieces in the dataset and in the box.
    left = _CHUNKS_PER_READ
    for axis, size in zip(box[::-1], itertools.chain(chunks[::-1], itertools.repeat(1)), strict=False):
        first, corner = axis.start, axis.start - axis.start % size
        count = min(len(range(corner, axis.stop, size)), left)
        left //= count
        edges = itertools.pairwise([first, *range(corner, axis.stop, count * size)[1:], axis.stop])
        cuts.insert(0, [(slice(low, high), slice(low - first, high - first)) for low, high in edges])
    for slab in itertools.product(*cuts):
        dataset.read_direct(stored, *zip(*slab, strict=True))
    return stored


def _unsigned(integers: Array) -> Array:
    return np.asarray(integers.view(integers.dtype.str.replace("i", "u")))


def _complex_fields(stored: np.dtype[Any]) -> tuple[str, str] | None:
    names = {name.lower().strip("_"): name for name in stored.names or ()}
    for real, imaginary in _COMPLEX_FIELDS:
        if names.keys() == {real, imaginary} and all(stored[name].kind in "iuf" for name in names.values()):
            return names[real], names[imaginary]
    return None


def _raw_offset(origin: Origin, dataset: h5py.Dataset, dtype: np.dtype[Any]) -> int | None:
    """Find where the values start, if they lie in this file exactly as NumPy holds them."""
    is_linked = not origin.is_copy and h5py.h5f.get_name(dataset.id) != os.fsencode(origin.path)
    if is_linked or dataset.chunks or dataset.external or not dataset.id.get_storage_size():
        return None
    if fields := _complex_fields(dataset.dtype):
        dtype = np.dtype([(field, np.finfo(dtype).dtype) for field in fields])
    is_same_type = dataset.id.get_type().equal(h5py.h5t.py_create(dtype, logical=True))
    offset: int | None = dataset.id.get_offset() if is_same_type else None
    return offset if offset is not None and offset + dataset.nbytes <= origin.size else None


@functools.cache
def _load_plugins() -> bool:
    try:
        import hdf5plugin  # noqa: F401  (importing it registers its filters)
    except ImportError:
        return False
    return True


def as_text(value: Any) -> str:
    value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    value = value.decode("utf-8", "replace") if isinstance(value, bytes) else value
    return value if isinstance(value, str) else ""
