"""Matrix Market: array and coordinate, with every field and symmetry."""

import functools
import math
from typing import Any

import numpy as np

from cusolve_cli.files import assembly
from cusolve_cli.files.arrays import Array
from cusolve_cli.files.cut_number import cut_number_warnings
from cusolve_cli.files.deferred import DeferredSource
from cusolve_cli.files.matrix_market.body import Entries, count_entries, read_entries, wrong_count
from cusolve_cli.files.matrix_market.header import Banner, read_banner
from cusolve_cli.files.messages import shape_text
from cusolve_cli.files.origin import Origin
from cusolve_cli.sources import Header, Source

# A file up to this size is parsed to its end even when it cannot be whole, for the more exact message.
_COUNTED_BYTES = 1_000_000


def open_source(origin: Origin) -> Source:
    banner = read_banner(origin)
    shortest = 2 * banner.count * (banner.indices + banner.numbers)
    if not origin.compression and shortest > origin.size:
        if origin.size > _COUNTED_BYTES:
            raise origin.invalid(
                f"{banner.count} entries are declared, and its {origin.size} bytes cannot hold them. "
                "The file is cut short, or its size line is wrong."
            )
        raise wrong_count(origin, banner, count_entries(origin, banner))
    entries = banner.count * (2 if banner.symmetry else 1) if banner.indices else None
    shape = banner.shape[:1] if banner.is_vector else banner.shape
    header = Header(origin.name, "mtx", shape, banner.dtype, entries=entries, symmetry=banner.symmetry)
    if banner.indices:
        source = DeferredSource(header, functools.partial(_read_sparse, origin, banner))
    else:
        source = DeferredSource(header, lambda _: _read_dense(origin, banner).reshape(shape))
    source.warnings += cut_number_warnings(origin)
    return source


def _read_sparse(origin: Origin, banner: Banner, warnings: list[str]) -> Any:
    assembly.require_room(origin, banner.shape, banner.count * (3 if banner.symmetry else 1), banner.dtype)
    entries = read_entries(origin, banner)
    if banner.field == "pattern":  # A place that is named twice still holds a 1.
        places = assembly.from_entries(origin, banner.shape, entries, None, []).tocoo()
        entries = Entries(places.row, places.col, np.ones(places.nnz))
    return assembly.from_entries(origin, banner.shape, entries, banner.symmetry, warnings)


def _read_dense(origin: Origin, banner: Banner) -> Array:
    size = math.prod(banner.shape)
    copies = 2 if banner.symmetry else 1
    origin.require_memory(copies * size * banner.dtype.itemsize, f"a {shape_text(banner.shape)} matrix")
    values = read_entries(origin, banner).values
    if banner.symmetry is None:
        return values.reshape(banner.shape, order="F")
    if values.size == banner.count:
        assembly.require_negatable(origin, values, banner.symmetry)
        matrix = _from_triangle(values, banner.shape[0], banner.symmetry)
    else:
        matrix = values.reshape(banner.shape, order="F")
        rows, columns = np.tril_indices(len(matrix), -1)
        lower, upper = matrix[rows, columns], matrix[columns, rows]
        assembly.require_equal_mirror(origin, rows, columns, lower, upper, banner.symmetry)
    assembly.require_fitting_diagonal(origin, np.arange(len(matrix)), matrix.diagonal(), banner.symmetry)
    return matrix


def _from_triangle(values: Array, size: int, symmetry: str) -> Array:
    matrix = np.zeros((size, size), values.dtype, order="F")
    start = 0
    for column in range(size):
        top = column + (symmetry == "skew-symmetric")
        part = values[start : start + size - top]
        matrix[column, top:] = assembly.mirror_of(part, symmetry)
        matrix[top:, column] = part
        start += part.size
    return matrix
