"""`cusolve info`: one record for each numeric array in each file."""

import contextlib
import math
import os
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from cusolve_cli import files
from cusolve_cli.commands import svd
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core.structures import symmetry_tolerance, symmetry_weights
from cusolve_cli.errors import CusolveError, InvalidInputError
from cusolve_cli.files.fill import filled
from cusolve_cli.report.record import InfoRecord, Record, ended_by, json_value, new_record
from cusolve_cli.results.destination import Found
from cusolve_cli.results.saved import read_saved
from cusolve_cli.runs.listing import Listing
from cusolve_cli.runs.request import Request
from cusolve_cli.sources import Array, Source, stored_type

_TILE = 512
_BLOCK_VALUES = 1 << 20


def describe(
    inputs: tuple[str, ...], dataset: str | None, reading: files.Reading, pattern: str | None, recursive: bool
) -> Iterator[InfoRecord]:
    """Failures are records too. Directories and globs expand as they do for `svd`."""
    inputs = tuple(path for spec in inputs for path in _array_files(spec))
    request = Request(
        Options(svd.COMMAND),
        inputs,
        dataset=dataset,
        read_as=reading.read_as,
        pattern=pattern,
        recursive=recursive,
    )
    try:
        listing = Listing(request)
    except InvalidInputError as error:
        yield _failure(", ".join(inputs), error)
        return
    with contextlib.closing(files.Opener(keeps=True)) as opener:
        for found in listing.found:
            yield from _records_of(found, reading, opener)


def _records_of(found: Found, reading: files.Reading, opener: files.Opener) -> Iterator[InfoRecord]:
    try:
        sources = opener.list_matrices(found.path, found.dataset, reading)
    except CusolveError as error:
        yield _failure(found.path, error)
        return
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
            record["details"] |= json_value(_measure(source, reading.transpose).summary())
    except CusolveError as error:
        ended_by(error, record)
    record["warnings"] = source.warnings
    return _brief(record)


class _Figures:
    """The details of one array, gathered block by block over its finite values."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.size = math.prod(shape)
        self.is_square = len(shape) > 1 and shape[-1] == shape[-2] and self.size > 0
        self.dtype = stored_type(dtype)
        self.longest_row = shape[-1]
        self.nonzeros = self.not_finite = 0
        self.norm = self.largest = 0.0
        self.gaps = dict.fromkeys(("hermitian", "symmetric", "skew-symmetric"), 0.0)
        """For each symmetry, the largest gap between mirrored entries, weighted as the solvers weigh it."""
        self.has_lower = self.has_upper = False

    def add_values(self, values: Array) -> None:
        self.nonzeros += int(np.count_nonzero(values))
        finite = np.isfinite(values)
        self.not_finite += values.size - int(np.count_nonzero(finite))
        moduli = np.abs(_widened(values[finite]))
        if largest := float(moduli.max(initial=0)):
            self.largest = max(self.largest, largest)
            self.norm = math.hypot(self.norm, largest * float(np.linalg.norm(moduli / largest)))

    def add_gaps(self, part: Any, mirror: Any, row_weights: Array, column_weights: Array) -> None:
        """Compare a part of the matrix, dense or sparse, with the same part of its transpose."""
        part, mirror = _widened(part) / 2, _widened(mirror) / 2  # Halves cannot overflow.

        def gap(image: Any) -> float:
            return 2 * float((abs(part - image) * row_weights * column_weights).max())

        plain = gap(mirror)
        found = (gap(mirror.conj()) if self.dtype.kind == "c" else plain, plain, gap(-mirror))
        self.gaps = {name: max(self.gaps[name], new) for name, new in zip(self.gaps, found, strict=True)}

    def summary(self) -> dict[str, Any]:
        lower, upper = self.has_lower, self.has_upper
        triangle = None if lower and upper else "lower" if lower else "upper" if upper else "diagonal"
        has_mirror = self.is_square and not self.not_finite
        return {
            "nonzeros": self.nonzeros,
            "density": self.nonzeros / self.size if self.size else 0.0,
            "symmetry": self._symmetry() if has_mirror else None,
            "asymmetry": self.gaps["hermitian"] if has_mirror else None,
            "triangular": triangle if self.is_square else None,
            "norm": self.norm,
            "max_abs": self.largest,
            "not_finite": self.not_finite,
        }

    def _symmetry(self) -> str:
        limit = symmetry_tolerance(self.longest_row, self.dtype)
        found = next((name for name, gap in self.gaps.items() if gap <= limit), "general")
        return "symmetric" if found == "hermitian" and self.dtype.kind != "c" else found


def _measure(source: Source, transpose: bool) -> _Figures:
    header = source.header
    figures = _Figures(header.shape, header.dtype)
    if header.sparse:
        _measure_sparse(source.read().T.tocsr() if transpose else source.read(), figures)
    elif figures.size:
        for stack in _stacks(source):
            _measure_dense(stack.swapaxes(1, 2) if transpose else stack, figures)
    return figures


def _stacks(source: Source) -> Iterator[Array]:
    """A dense input as stacks that are small, or are mapped from the file."""
    header = source.header
    if len(header.shape) <= 2:
        yield np.atleast_2d(source.read_or_map())[None]
        return
    step = max(_BLOCK_VALUES // math.prod(header.shape[-2:]), 1)
    for start in range(0, header.members, step):
        yield source.read_members(start, min(start + step, header.members))


def _measure_sparse(matrix: Any, figures: _Figures) -> None:
    figures.add_values(matrix.data)
    if figures.is_square:
        matrix = _widened(matrix)
        figures.longest_row = int(np.diff(matrix.indptr).max())
        weights = symmetry_weights(abs(matrix).max(axis=1).toarray().ravel())
        figures.add_gaps(matrix, matrix.T.tocsr(), weights[:, None], weights[None, :])
        rows, columns = matrix.nonzero()
        figures.has_lower, figures.has_upper = bool(np.any(rows > columns)), bool(np.any(rows < columns))


def _measure_dense(stack: Array, figures: _Figures) -> None:
    """Measure in tiles, so that a matrix that is mapped from its file never needs room of its own."""
    _, m, n = stack.shape
    height, width = _TILE * max(_TILE // n, 1), _TILE * max(_TILE // m, 1)
    tiles = [
        (slice(top, top + height), slice(left, left + width))
        for top in range(0, m, height)
        for left in range(0, n, width)
    ]
    peaks = np.zeros(stack.shape[:2] if figures.is_square else 0)
    for rows, columns in tiles:
        figures.add_values(tile := stack[:, rows, columns])
        if figures.is_square:
            peaks[:, rows] = np.maximum(peaks[:, rows], np.abs(_widened(tile)).max(axis=2))
    weights = symmetry_weights(peaks)
    for rows, columns in tiles:
        if figures.is_square and columns.start <= rows.start:
            tile, mirror = stack[:, rows, columns], stack[:, columns, rows].swapaxes(1, 2)
            figures.add_gaps(tile, mirror, weights[:, rows, None], weights[:, None, columns])
            below = rows.start - columns.start - 1
            figures.has_lower = figures.has_lower or bool(np.tril(tile, below).any())
            figures.has_upper = figures.has_upper or bool(np.tril(mirror, below).any())


def _widened(values: Any) -> Any:
    return values.astype(np.result_type(values.dtype, np.float64), copy=False)
