"""`cusolve info`: one record for each numeric array in each file."""

import math
import os
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from cusolve_cli import files
from cusolve_cli.errors import CusolveError, InvalidInputError
from cusolve_cli.files.arrays import Array, filled, read_or_map
from cusolve_cli.options import Options
from cusolve_cli.report.record import InfoRecord, Record, ended_by, json_value, new_record
from cusolve_cli.results.saved import read_saved
from cusolve_cli.runs.listing import Listing
from cusolve_cli.runs.request import Request
from cusolve_cli.sources import Source

_TILE = 512
_BLOCK_VALUES = 1 << 20
_ROUNDING_STEPS = 30


def describe(
    inputs: tuple[str, ...], dataset: str | None, reading: files.Reading, pattern: str | None, recursive: bool
) -> Iterator[InfoRecord]:
    """Failures are records too. Directories and globs expand as they do for `svd`."""
    inputs = tuple(path for spec in inputs for path in _array_files(spec))
    request = Request(Options("svd"), inputs, dataset=dataset, pattern=pattern, recursive=recursive)
    try:
        listing = Listing(request)
    except InvalidInputError as error:
        yield _failure(", ".join(inputs), error)
        return
    for found in listing.found:
        try:
            sources = files.list_matrices(found.path, found.dataset, reading)
        except CusolveError as error:
            yield _failure(found.path, error)
            continue
        while sources:  # Each is let go once it is described, with the values that it keeps.
            source = sources.pop(0)
            yield _record(source, reading) if isinstance(source, Source) else _failure(found.path, source)


def _array_files(spec: str) -> list[str]:
    """The arrays in a result's folder, which a listing would pass over. Any other input stays as it is."""
    if not os.path.isdir(spec) or read_saved(spec) is None:
        return [spec]
    return [os.path.join(spec, name) for name in os.listdir(spec) if files.format_of_suffix(name)]


def _brief(record: Record) -> InfoRecord:
    return cast(
        InfoRecord, {name: value for name, value in record.items() if name in InfoRecord.__annotations__}
    )


def _failure(path: str, error: CusolveError) -> InfoRecord:
    return _brief(ended_by(error, new_record("info", path)))


def _record(source: Source, reading: files.Reading) -> InfoRecord:
    header = source.header
    record = new_record("info", header.path, header)
    if reading.transpose:
        record["input"]["shape"] = [*header.shape[:-2], *reversed(header.shape[-2:])]
    record["details"] = {"format": header.format, "declared_symmetry": header.symmetry}
    try:
        source = filled(source, reading)
        with np.errstate(all="ignore"):
            record["details"] |= json_value(_measure(source).summary(reading.transpose))
    except CusolveError as error:
        ended_by(error, record)
    record["warnings"] = source.warnings
    return _brief(record)


class _Figures:
    """Gathered block by block, over the finite values."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.size = math.prod(shape)
        self.is_square = len(shape) > 1 and shape[-1] == shape[-2] and self.size > 0
        self.is_complex = dtype.kind == "c"
        self.epsilon = float(np.finfo(dtype).eps) if dtype.kind in "fc" else 0.0
        self.nonzeros = self.not_finite = 0
        self.norm = self.largest = 0.0
        self.gaps = dict.fromkeys(("symmetric", "hermitian", "skew-symmetric"), 0.0)
        self.has_lower = self.has_upper = False

    def add_values(self, values: Array) -> None:
        self.nonzeros += int(np.count_nonzero(values))
        finite = np.isfinite(values)
        self.not_finite += values.size - int(np.count_nonzero(finite))
        moduli = np.abs(_widened(values[finite]))
        if largest := float(moduli.max(initial=0)):
            self.largest = max(self.largest, largest)
            self.norm = math.hypot(self.norm, largest * float(np.linalg.norm(moduli / largest)))

    def add_mirrored(self, part: Any, mirror: Any) -> None:
        """A part of the matrix, dense or sparse, and the same part of its transpose."""
        part, mirror = _widened(part), _widened(mirror)
        for name, image in zip(self.gaps, (mirror, mirror.conj(), -mirror), strict=True):
            self.gaps[name] = max(self.gaps[name], float(abs(part - image).max()))

    def summary(self, transpose: bool) -> dict[str, Any]:
        lower, upper = (self.has_upper, self.has_lower) if transpose else (self.has_lower, self.has_upper)
        triangle = None if lower and upper else "lower" if lower else "upper" if upper else "diagonal"
        return {
            "nonzeros": self.nonzeros,
            "density": self.nonzeros / self.size if self.size else 0.0,
            "symmetry": self._symmetry(),
            "triangular": triangle if self.is_square else None,
            "norm": self.norm,
            "max_abs": self.largest,
            "not_finite": self.not_finite,
        }

    def _symmetry(self) -> str | None:
        if not self.is_square or self.not_finite:
            return None
        names = ("hermitian",) * self.is_complex + ("symmetric", "skew-symmetric")
        limit = _ROUNDING_STEPS * self.epsilon * self.largest
        return next((name for name in names if self.gaps[name] <= limit), "general")


def _measure(source: Source) -> _Figures:
    header = source.header
    figures = _Figures(header.shape, header.dtype)
    if header.sparse:
        _measure_sparse(source.read(), figures)
    elif len(header.shape) > 2 and figures.size:
        step = max(_BLOCK_VALUES // math.prod(header.shape[-2:]), 1)
        for start in range(0, header.members, step):
            _measure_dense(source.read_members(start, min(start + step, header.members)), figures)
    elif figures.size:
        _measure_dense(np.atleast_2d(read_or_map(source))[None], figures)
    return figures


def _measure_sparse(matrix: Any, figures: _Figures) -> None:
    figures.add_values(matrix.data)
    if figures.is_square:
        figures.add_mirrored(matrix, matrix.T.tocsr())
        rows, columns = matrix.nonzero()
        figures.has_lower, figures.has_upper = bool(np.any(rows > columns)), bool(np.any(rows < columns))


def _measure_dense(stack: Array, figures: _Figures) -> None:
    """In tiles, so that a matrix that is mapped from its file never needs room of its own."""
    _, rows, columns = stack.shape
    height = _TILE * max(_TILE // columns, 1)
    width = _TILE * max(_TILE // rows, 1)
    for top in range(0, rows, height):
        for left in range(0, columns, width):
            tile = stack[:, top : top + height, left : left + width]
            figures.add_values(tile)
            if figures.is_square and left <= top:
                mirror = stack[:, left : left + width, top : top + height].swapaxes(1, 2)
                figures.add_mirrored(tile, mirror)
                figures.has_lower = figures.has_lower or bool(np.tril(tile, top - left - 1).any())
                figures.has_upper = figures.has_upper or bool(np.tril(mirror, top - left - 1).any())


def _widened(values: Any) -> Any:
    return values.astype(np.result_type(values.dtype, np.float64), copy=False)
