"""An input that is a slice of an array, or is that array flattened to one matrix."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files.origin import shape_text
from cusolve_cli.names import parse_slice
from cusolve_cli.sources import Box, Header, RawLayout, Source

# A convolution's window is at most this wide, or else it is a patch of an image's three colours.
_WIDEST_WINDOW, _WIDEST_PATCH = 7, 32
_FEWEST_FILTERS = 16


class SlicedSource(Source):
    """What NumPy's basic slicing takes from an array. Only that is read, where the format allows."""

    def __init__(self, whole: Source, text: str) -> None:
        header, index = whole.header, parse_slice(text)
        try:
            shape = np.broadcast_to(False, header.shape)[index].shape or (1, 1)
        except (IndexError, ValueError) as error:
            cause = f"{text} does not fit its shape, {shape_text(header.shape)}: {error}"
            raise InvalidInputError(f"{header.name}: {cause}.") from None
        if 0 in shape:
            cause = f"{text} takes nothing from its shape, {shape_text(header.shape)}"
            raise InvalidInputError(f"{header.name}: {cause}. Indices count from 0.")
        self.whole, self.box = whole, _box_of(index, header.shape)
        stays_sparse = header.entries is not None and len(shape) == 2
        super().__init__(
            Header(
                header.path,
                header.format,
                shape,
                header.dtype,
                (header.dataset or "") + text,
                min(header.entries or 0, math.prod(shape)) if stays_sparse else None,
                raw=header.raw and _raw_part(header, header.raw, self.box),
                may_be_column=header.format == "csv" and len(shape) == 1,
            )
        )
        self.warnings = whole.warnings  # Shared, since reading may add to them.

    def read(self) -> Any:
        values = self.whole.read_box(self.box)
        if self.header.sparse:
            return values.reshape(self.header.shape).tocsr().sorted_indices()
        return (values.toarray() if self.whole.header.sparse else values).reshape(self.header.shape)

    def read_members(self, start: int, stop: int) -> Any:
        shape = self.header.shape
        if len(shape) != 3 or shape[0] == 1 or self.whole.header.sparse:
            return super().read_members(start, stop)
        box = list(self.box)
        axis = next(axis for axis, kept in enumerate(box) if len(kept) > 1)
        box[axis] = box[axis][start:stop]
        return self.whole.read_box(box).reshape(len(box[axis]), *shape[1:])


def _box_of(index: tuple[Any, ...], shape: tuple[int, ...]) -> Box:
    items = [item for item in index if item is not None]
    gap = items.index(...) if ... in items else len(items)
    items[gap : gap + 1] = [slice(None)] * (len(shape) - len(items) + (... in items))
    taken = (range(size)[item] for size, item in zip(shape, items, strict=True))
    return [range(kept, kept + 1) if isinstance(kept, int) else kept for kept in taken]


def _raw_part(header: Header, raw: RawLayout, box: Box) -> RawLayout | None:
    """Where the box lies in the file, if it is one run of values."""
    axis = next((axis for axis, kept in enumerate(box) if len(kept) > 1), len(box) - 1)
    is_run = box[axis].step == 1 and box[axis + 1 :] == [range(size) for size in header.shape[axis + 1 :]]
    if raw.fortran_order or not is_run:
        return None
    first = int(np.ravel_multi_index([kept.start for kept in box], header.shape))
    return replace(raw, offset=raw.offset + first * (2 if raw.half else header.dtype.itemsize))


class _FlattenedSource(Source):
    def __init__(self, whole: Source) -> None:
        header = whole.header
        raw = None if header.raw is None or header.raw.fortran_order else header.raw
        super().__init__(replace(header, shape=(header.shape[0], math.prod(header.shape[1:])), raw=raw))
        self.whole, self.warnings = whole, whole.warnings

    def read(self) -> Any:
        return self.whole.read().reshape(self.header.shape)


def flattened(source: Source) -> Source:
    """An array of three or more dimensions as one matrix: its first axis by the rest, in C order."""
    return _FlattenedSource(source) if len(source.header.shape) > 2 else source


def kernel_hint(header: Header) -> str | None:
    """Advice on --flatten, for a stack that has the shape of a convolution's weights."""
    shape = header.shape
    if len(shape) != 4 and not (len(shape) > 2 and header.format == "safetensors"):
        return None
    if shape[0] < _FEWEST_FILTERS or max(shape[2:]) > (_WIDEST_PATCH if shape[1] == 3 else _WIDEST_WINDOW):
        return None
    return (
        f"It is {shape_text(shape)}, and is taken as {header.members:,} matrices of "
        f"{shape_text(shape[-2:])}. If it is a convolution kernel, --flatten makes it one matrix of "
        f"{shape_text((shape[0], math.prod(shape[1:])))}."
    )
