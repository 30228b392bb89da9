"""Triplets and Abaqus's export: sparse matrices as lines of text, read under --read-as."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files import assembly
from cusolve_cli.files.delimited.layout import NO_NUMBERS, Layout, sample_rows
from cusolve_cli.files.delimited.rows import read_table, table_rows
from cusolve_cli.files.delimited.syntax import is_label, is_number, is_whole, trimmed
from cusolve_cli.files.origin import Origin, quoted, shape_text
from cusolve_cli.files.reading import Reading
from cusolve_cli.files.text import cut_number_warnings
from cusolve_cli.sources import Array, ArraySource, Header, Source

_LARGEST_INDEX = 2**53
_DOFS_PER_NODE = 1000


class AbaqusSource(ArraySource):
    """A matrix that knows the node and the degree of freedom of each row."""

    keys: Array
    """For each row, its node times `_DOFS_PER_NODE` plus its degree of freedom. They ascend."""

    def aligned_with(self, matrix: Source) -> Source:
        """Spread this mass over the stiffness's rows. Abaqus leaves zeros out, so it may lack some."""
        if not isinstance(matrix, AbaqusSource) or np.array_equal(self.keys, matrix.keys):
            return self
        if (extra := np.setdiff1d(self.keys, matrix.keys)).size:
            node, dof = divmod(int(extra[0]), _DOFS_PER_NODE)
            cause = f"it has node {node}, dof {dof}, which {matrix.header.path} lacks"
            raise InvalidInputError(f"{self.header.path}: {cause}. Export both matrices from one step.")
        places, own = np.searchsorted(matrix.keys, self.keys), self.array.tocoo()
        spread = sparse.csr_array((own.data, (places[own.row], places[own.col])), shape=matrix.header.shape)
        lacking = f"{matrix.keys.size - self.keys.size} of the degrees of freedom of {matrix.header.path}"
        warning = f"{self.header.path}: it lacks {lacking}. Their rows and columns are taken as zero."
        return ArraySource(spread, replace(self.header, shape=spread.shape), [*self.warnings, warning])


def read_triplets(origin: Origin, reading: Reading) -> Source:
    lines = _Lines(origin, (3, 4), "`row column value` or `row column re im`")
    places = lines.indices([0, 1], least=0)
    values = lines.cells[:, 2].copy()
    if lines.cells.shape[1] == 4:
        values = values.astype(complex)
        values.imag = lines.cells[:, 3].real
    sizes, warnings = lines.sizes, lines.warnings
    if not sizes and _starts_with_sizes(lines, places):
        sizes, places, values = [*map(int, places[0]), len(values) - 1], places[1:], values[1:]
        warnings.append(f"{origin.label}: {lines.first.as_size_line()}")
    places -= min(places.min(), 1)
    shape = _shape(origin, places, sizes)
    shape = (max(shape), max(shape)) if reading.fill else shape
    # spconvert takes a last entry of zero to give the size.
    if values[-1] == 0 and tuple(places[-1] + 1) == shape:
        places, values = places[:-1], values[:-1]
    rows, columns = places.T
    if not reading.fill and shape[0] == shape[1] and np.any(rows < columns) != np.any(rows > columns):
        side = reading.flag_for("upper" if np.any(rows < columns) else "lower")
        warnings.append(f"{origin.label}: it holds one triangle. If the other is its mirror, give {side}.")
    return ArraySource(*lines.assembled("triplets", shape, (rows, columns, values)), warnings)


def read_abaqus(origin: Origin, reading: Reading) -> Source:
    lines = _Lines(origin, (5,), "`node, dof, node, dof, value`")
    # Abaqus gives its internal nodes negative numbers.
    nodes = lines.indices([0, 2], least=-_LARGEST_INDEX)
    dofs = lines.indices([1, 3], least=0, most=_DOFS_PER_NODE - 1)
    keys, places = np.unique((nodes * _DOFS_PER_NODE + dofs).ravel(), return_inverse=True)
    rows, columns = places.reshape(-1, 2).T
    shape = (keys.size, keys.size)
    # A triangle in Abaqus's own order may lie on both sides of our diagonal, so look for stored pairs.
    numbers = np.maximum(rows, columns) * keys.size + np.minimum(rows, columns)
    above, below = numbers[rows < columns], numbers[rows > columns]
    symmetry = None if np.isin(above, below).any() else "symmetric"
    if symmetry and above.size and below.size and nodes.min() > 0:
        doubt = "it has entries on both sides of the diagonal, but none with its mirror"
        lines.warnings.append(f"{origin.label}: {doubt}. It is read as one half of a symmetric matrix.")
    entries = rows, columns, lines.cells[:, 4]
    source = AbaqusSource(*lines.assembled("abaqus", shape, entries, symmetry), lines.warnings)
    source.keys = keys
    return source


class _Lines:
    """The file as a table whose rows have one of these widths."""

    def __init__(self, origin: Origin, widths: tuple[int, ...], form: str) -> None:
        self.origin, self.form = origin, form
        delimiter, sample = sample_rows(origin)
        if not (rows := [row for row in sample if any(row.cells)]):
            raise origin.invalid(NO_NUMBERS)
        headings = list(itertools.takewhile(lambda row: _is_heading(row.cells), rows))
        rows = rows[len(headings) :] or rows[-1:]
        self.warnings = [f"{origin.label}: {row.as_skipped()}" for row in headings]
        self.sizes: list[int] = []
        top, *below = (row.cells for row in rows[:2])
        if below and 1 < len(top) < len(trimmed(below[0])) < 5 and all(map(is_whole, top)):
            self.sizes = list(map(int, top))
            self.warnings.append(f"{origin.label}: {rows.pop(0).as_size_line()}")
        self.first = first = rows[0]
        width = len(trimmed(first.cells))
        # pandas and R write an index under an empty heading.
        self.start = int(bool(headings) and headings[-1].cells[0] == "" and width - 1 in widths)
        if width - self.start not in widths:
            raise origin.invalid(f"{quoted(first.text.strip())} is not {form}.", first.line)
        self.layout = Layout(delimiter, [first], self.start, width, width)
        cells, _ = read_table(origin, self.layout)
        self.cells = cells.astype(np.result_type(cells, float), copy=False)
        self.warnings += cut_number_warnings(origin)

    def indices(self, columns: list[int], least: int, most: int = _LARGEST_INDEX) -> Array:
        cells = self.cells[:, columns]
        wrong = (cells != np.floor(cells.real)) | (cells.real < least) | (cells.real > most)
        if wrong.any():
            row, at = np.argwhere(wrong)[0]
            line, _, cells_of_line = next(itertools.islice(table_rows(self.origin, self.layout), row, None))
            column = self.start + columns[at]
            cause = f"column {column + 1} holds {quoted(cells_of_line[column])}, which is not an index"
            raise self.origin.invalid(f"{cause}. Each line must be {self.form}.", line)
        return np.asarray(cells.real, np.int64)

    def assembled(
        self, format: str, shape: tuple[int, int], entries: assembly.Entries, symmetry: str | None = None
    ) -> tuple[Any, Header]:
        rows, columns, values = entries
        assembly.require_room(self.origin, shape, values.size, values.dtype)
        index = assembly.index_dtype(*shape, 2 * values.size)
        entries = rows.astype(index), columns.astype(index), values
        matrix = assembly.from_entries(self.origin, shape, entries, symmetry, self.warnings)
        return matrix, Header(self.origin.name, format, shape, matrix.dtype, None, matrix.nnz, symmetry)


def _is_heading(cells: list[str]) -> bool:
    """Whether the cells are words, and so not an entry with one mistake in it."""
    return not any(map(is_number, cells)) or sum(map(is_label, cells)) > 1


def _starts_with_sizes(lines: _Lines, places: Array) -> bool:
    """Whether the first line is `rows columns entries`, as in a Matrix Market file that lost its banner."""
    if lines.cells.shape[1] != 3 or not is_whole(lines.first.cells[lines.start + 2]):
        return False
    return bool(0 < lines.cells[0, 2].real == len(places) - 1 and np.all(places <= places[0]))


def _shape(origin: Origin, places: Array, sizes: list[int]) -> tuple[int, int]:
    rows, columns = map(int, places.max(axis=0) + 1)
    if sizes and (rows > sizes[0] or columns > sizes[1] or sizes[2:] not in ([], [len(places)])):
        raise origin.invalid(
            f"its size line is `{' '.join(map(str, sizes))}`, but {len(places)} entries follow, which need "
            f"{shape_text((rows, columns))}. The file is cut short, or that line is wrong."
        )
    return (sizes[0], sizes[1]) if sizes else (rows, columns)
