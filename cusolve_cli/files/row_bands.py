"""Turn many coordinates into canonical CSR, one band of rows at a time.

SciPy's conversion runs on one core, and for entries in no order it misses the cache at every one.
A band fits the cache, and the bands can be converted side by side.
"""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from cusolve_cli.files.arrays import Array
from cusolve_cli.files.threads import map_in_order
from cusolve_cli.memory import usable_cores

_BAND_BITS = 6
_RUNS = 48
_FEWEST_ENTRIES = 2_000_000
_FEWEST_CORES_IF_SORTED = 6


def pays(rows: Array, columns: Array) -> bool:
    """Sorted entries suit SciPy's conversion so well that bands take several cores to beat it."""
    if rows.size < _FEWEST_ENTRIES:
        return False
    if usable_cores() >= _FEWEST_CORES_IF_SORTED:
        return True
    # A symmetric file's mirror follows its entries, so look at the start alone.
    start = slice(_FEWEST_ENTRIES // 2)
    return not (_ascends(rows[start]) or _ascends(columns[start]))


def to_csr(shape: tuple[int, ...], entries: tuple[Array, Array, Array], index: type[Any]) -> Any:
    """From (rows, columns, values) within the shape, which are reordered in place. Repeats are added."""
    count = entries[0].size
    shift = max((shape[0] - 1).bit_length() - _BAND_BITS, 0)
    tops = [*range(0, shape[0], 1 << shift), shape[0]]
    step = count // _RUNS + 1
    runs = [tuple(part[start : start + step] for part in entries) for start in range(0, count, step)]
    edges = list(map_in_order(functools.partial(_group_by_band, shift, len(tops) - 1, shape[1]), runs))

    def convert(band: int) -> Any:
        spans = [slice(edge[band], edge[band + 1]) for edge in edges]
        pieces = [(run, span) for run, span in zip(runs, spans, strict=True) if span.start < span.stop]
        size = (tops[band + 1] - tops[band], shape[1])
        if not pieces:
            return sparse.csr_array(size, dtype=entries[2].dtype)
        rows, columns, values = (np.concatenate([run[at][span] for run, span in pieces]) for at in range(3))
        rows -= tops[band]
        return sparse.coo_array((values, (rows, columns)), shape=size).tocsr()

    bands = map_in_order(convert, range(len(tops) - 1))
    return _stacked(shape, bands, np.empty(count, entries[2].dtype), np.empty(count, index))


def _group_by_band(shift: int, band_count: int, width: int, run: tuple[Array, ...]) -> list[int]:
    """Reorder a run of entries so that each band's lie together, and say where each band starts."""
    rows, columns, values = run
    bands = rows >> shift
    if _ascends(bands):
        return list(map(int, bands.searchsorted(np.arange(band_count + 1, dtype=bands.dtype))))
    # With a row for each band, `tocsr` is a stable counting sort, and much faster than `argsort`.
    for part in (rows, values):
        entries = sparse.coo_array((part, (bands, columns)), shape=(band_count, width))
        entries.has_canonical_format = True  # So that nothing is added or sorted within a band.
        grouped = entries.tocsr()
        part[:] = grouped.data
    columns[:] = grouped.indices
    return list(map(int, grouped.indptr))


def _ascends(indices: Array) -> bool:
    return not np.any(indices[1:] < indices[:-1])


def _stacked(shape: tuple[int, ...], bands: Iterable[Any], values: Array, columns: Array) -> Any:
    """Unlike `sparse.vstack`, it drops each band once that is copied, and copies on threads."""
    pointers = np.zeros(shape[0] + 1, columns.dtype)

    def placed() -> Iterator[tuple[Any, int, int]]:
        top = start = 0
        for band in bands:
            yield band, top, start
            top, start = top + band.shape[0], start + band.nnz

    def copy(placement: tuple[Any, int, int]) -> int:
        band, top, start = placement
        values[start : start + band.nnz] = band.data
        columns[start : start + band.nnz] = band.indices
        ends = pointers[top + 1 : top + 1 + band.shape[0]]
        np.add(band.indptr[1:], start, out=ends, dtype=ends.dtype)
        return int(band.nnz)

    count = sum(map_in_order(copy, placed()))
    matrix = sparse.csr_array((values[:count], columns[:count], pointers), shape=shape)
    matrix.has_canonical_format = True
    return matrix
