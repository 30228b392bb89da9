"""Read the numbers of a table whose layout is known, or of one triangle, and settle their decimal mark."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from cusolve_cli.files.delimited import syntax
from cusolve_cli.files.delimited.layout import MISSING_VALUE, Layout, Row, split_rows
from cusolve_cli.files.delimited.syntax import IDLE_LINES, TAB_RUNS, counts_from, is_label, is_number
from cusolve_cli.files.origin import Origin, quoted
from cusolve_cli.files.text import lines_of, numbered_lines, text_blocks
from cusolve_cli.sources import Array

_BYTES_BETWEEN_MEMORY_CHECKS = 1 << 26
_DELIMITER_NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SWAPPED_MARKS = str.maketrans(",.", ".,")
# In a spreadsheet, brackets around a real number mean a minus. NumPy would drop them.
_BRACKETED_REAL = re.compile(r"\([^j()]*\)")


class _RowError(Exception):
    """A fault under one decimal mark. Its arguments are the line, the column or 0, and the cause."""


class Numbers:
    """The numbers of a file in their order, as they read with one decimal mark."""

    def __init__(self, decimal: str) -> None:
        self.decimal = decimal
        self.content = bytearray()  # It grows in place, where joining arrays would double the memory.
        self.dtype: np.dtype[Any] = np.dtype(float)
        self.last = (0, "")
        """The line and the text of the last row."""
        self.grouped: tuple[int, str] | None = None
        """The line and the text of the first number with a thousands separator."""

    def add_cells(self, row: Row, columns: Iterable[int]) -> None:
        values = []
        for column, cell in ((at + 1, row.cells[at]) for at in columns if at < len(row.cells)):
            if (value := syntax.parse_cell(cell, self.decimal)) is None:
                what = "but other cells have another decimal mark. Use one" if is_number(cell) else ""
                cause = f"holds {quoted(cell)}, {what or 'which is not a number'}." if cell else MISSING_VALUE
                raise _RowError(row.line, column, f"column {column} {cause}")
            if self.grouped is None and syntax.is_grouped(cell, self.decimal):
                self.grouped = row.line, cell
            values.append(value)
        self.add_array(np.array(values), (row.line, row.text))

    def add_array(self, values: Array, last: tuple[int, str]) -> None:
        if values.dtype.kind == "c" and self.dtype.kind != "c":
            self.content, self.dtype = bytearray(self.values().astype(complex).data), values.dtype
        self.content += values.astype(self.dtype, copy=False).tobytes()
        self.last = last

    def values(self) -> Array:
        return np.frombuffer(self.content, self.dtype)


def read_table(origin: Origin, layout: Layout) -> tuple[Array, Numbers]:
    numbers = _with_decimal_mark(origin, layout.delimiter, functools.partial(_add_table, origin, layout))
    values = numbers.values()
    # A double cannot hold every integer past 2⁵³, so a table of integers that large stays integer.
    if values.dtype.kind == "f" and 2**53 <= max(values.max(), -values.min()) <= 2**64:
        cells = (row.cells[at] for row in table_rows(origin, layout) for at in layout.columns)
        is_unsigned = values.min() >= 0 and values.max() >= 2**63
        with contextlib.suppress(ValueError, OverflowError):  # They are not all integers of one type.
            values = np.fromiter(map(int, cells), np.uint64 if is_unsigned else np.int64)
    return values.reshape(-1, len(layout.columns)), numbers


def table_rows(origin: Origin, layout: Layout) -> Iterator[Row]:
    rows = split_rows(numbered_lines(origin, IDLE_LINES), layout.delimiter)
    return (row for row in rows if row.line >= layout.rows[0].line and any(row.cells))


def _with_decimal_mark(origin: Origin, delimiter: str, add_all: Callable[[Numbers], None]) -> Numbers:
    """Read with decimal points. Where a comma is in doubt, read with decimal commas too."""
    readings: list[Numbers] = []
    faults = []
    for numbers in Numbers("."), Numbers(","):
        try:
            add_all(numbers)
        except _RowError as error:
            faults.append(error.args)
            numbers.content = bytearray()
            continue
        if not readings and not numbers.grouped:
            return numbers
        readings.append(numbers)
    if not readings:
        line, _, cause = max(faults, key=lambda fault: fault[:2])
        raise origin.invalid(cause, line)
    if readings[0].content == readings[-1].content:
        return readings[0]
    if delimiter == ";":
        return readings[1]
    line, cell = readings[0].grouped or (0, "")
    cause = f"{quoted(cell)} may have a decimal comma or a thousands separator, and no other cell tells."
    raise origin.invalid(f"{cause} Save it with decimal points and no separators.", line)


def _add_table(origin: Origin, layout: Layout, numbers: Numbers) -> None:
    checked = 0
    for first, block in text_blocks(origin):
        lines = [found for found in lines_of(block, first, IDLE_LINES) if found[0] >= layout.rows[0].line]
        if (values := _plain_rows([text for _, text in lines], layout, numbers.decimal)) is not None:
            numbers.add_array(values, lines[-1])
        for row in split_rows(lines if values is None else [], layout.delimiter):
            if any(row.cells) or row.text.strip() == '""':
                _require_width(layout, row)
                numbers.add_cells(row, layout.columns)
        if len(numbers.content) > checked + _BYTES_BETWEEN_MEMORY_CHECKS:
            checked = len(numbers.content)
            origin.require_memory(4 * _BYTES_BETWEEN_MEMORY_CHECKS, f"on from line {numbers.last[0]}")


def _plain_rows(texts: list[str], layout: Layout, decimal: str) -> Array | None:
    """Parse rows quickly, by NumPy. Return None if any needs more care, or has a fault to be named."""
    if not texts or (decimal == "," and layout.delimiter in ", "):
        return None
    texts = [text.translate(_SWAPPED_MARKS) for text in texts] if decimal == "," else texts
    delimiter = None if layout.delimiter in (" ", TAB_RUNS) else layout.delimiter
    labels: Any = dict.fromkeys(set(range(layout.width)).difference(layout.columns), len)
    margins = [at for at in range(layout.start) if not layout.rows[0].cells[at]]
    for dtype in (float, complex):
        try:
            cells: Array = np.loadtxt(texts, dtype, None, delimiter, labels, ndmin=2, quotechar='"')
        except ValueError:  # The slow way reads the rows, or names the fault.
            if any(map(_BRACKETED_REAL.search, texts)):
                break
        else:
            is_sound = cells.shape == (len(texts), layout.width) and not cells[:, margins].any()
            return cells[:, layout.picked or slice(layout.start, layout.stop)] if is_sound else None
    return None


def _require_width(layout: Layout, row: Row) -> None:
    first, width, count = layout.rows[0], layout.width, len(syntax.trimmed(row.cells))
    for column, cell in enumerate(row.cells[: layout.start], 1):
        if is_number(cell) and not first.cells[column - 1]:
            raise _RowError(first.line, column, f"column {column} is empty. Fill it in.")
    if count <= width <= len(row.cells):
        return
    if width < count <= len(first.cells) and not layout.picked:
        raise _RowError(first.line, 0, f"column {width + 1} is empty. Fill it in.")
    advice = (
        "Keep each quoted cell on one line" if row.text.count('"') % 2 else "Give every row the same number"
    )
    for cell in row.cells if count < width else first.cells:
        if len(pieces := re.split(r"[\s,;|]+", cell)) > 1 and all(map(is_number, pieces)):
            advice = f"Cells end at {_DELIMITER_NAMES[layout.delimiter[0]]} here, so {quoted(cell)} is one "
            advice += "cell. Give every row the same delimiter and length"
            break
    found = f"{quoted(row.text.strip())} has {count} {'cell' if count == 1 else 'cells'}"
    cause = f"{found}, where line {first.line} has {width}. {advice}, or start this line with # to skip it."
    raise _RowError(row.line, 0, cause)


def read_triangle(
    origin: Origin, delimiter: str, sample: list[Row], is_expected: bool
) -> tuple[Array, str, list[str]] | None:
    """Read a square table with one triangle blank or absent: the matrix, the stored side, and warnings."""
    delimiter = delimiter.replace(TAB_RUNS, "\t")
    last = [len(_filled_columns(syntax.split_cells(row.text, delimiter))) for row in sample[-2:]]
    if abs(step := last[-1] - last[0]) != 1 and not is_expected:
        return None
    # The triangle is the last lines, as far up as each has one number more or less than the next.
    lines = list(numbered_lines(origin, IDLE_LINES))
    counts = [len(_filled_columns(row.cells)) for row in split_rows(lines, delimiter)]
    top = len(lines) - 1
    while top and abs(step) == 1 and counts[top - 1] == counts[top] - step > 0:
        top -= 1
    order, extra = len(lines) - top, min(counts[top:]) - 1  # With an index, the shortest row has two numbers.
    headings, labels, starts = list(split_rows(lines[:top], delimiter)), [], []
    for row in split_rows(lines[top:], delimiter):
        labels.append(row.cells[0])
        starts += _filled_columns(row.cells)[extra : extra + 1]
    are_distinct = all(map(syntax.is_whole, labels)) and len(set(labels)) == order
    is_index = counts_from(labels, 0) or (top > 0 and are_distinct)
    is_in_line = delimiter == " " or set(np.diff(starts)) in ({0}, {max(-step, 0)})
    is_whole_triangle = order > 1 and (extra == 0 or (extra == 1 and is_index)) and is_in_line
    if not (is_whole_triangle and all(_heads_triangle(row, order, labels) for row in headings)):
        if is_expected and len(set(counts) - {0}) > 2:
            line, _ = lines[max(top - 1, 0) if order > 1 else -1]
            raise origin.invalid("its numbers do not fit one triangle and a diagonal. Is one missing?", line)
        return None

    def add_rows(numbers: Numbers) -> None:
        for row, start, count in zip(split_rows(lines[top:], delimiter), starts, counts[top:], strict=True):
            numbers.add_cells(row, range(start, start + count - extra))

    values = _with_decimal_mark(origin, delimiter, add_rows).values()
    matrix, below = np.zeros((order, order), values.dtype), np.tri(order, dtype=bool)
    matrix[below if step > 0 else below.T] = values
    warnings = [row.as_skipped() for row in headings]
    if extra or is_label(labels[0]):
        warnings.append(f"skipped column 1, which holds row labels such as {quoted(labels[0])}.")
    return matrix, "lower" if step > 0 else "upper", warnings


def _filled_columns(cells: list[str]) -> list[int]:
    """List where a row has something other than its leading labels, blanks and marks such as NA."""
    filled = [at for at, cell in enumerate(cells) if cell and not syntax.is_missing(cell)]
    return list(itertools.dropwhile(lambda at: is_label(cells[at]), filled))


def _heads_triangle(row: Row, order: int, index: list[str]) -> bool:
    """Whether it is words, the order, or the columns' numbers, and so no row of the triangle gone wrong."""
    names = list(itertools.dropwhile(is_label, filter(None, row.cells)))
    if not any(map(is_number, names)) or any(map(is_label, names)):
        return True
    counts = len(names) == order and (counts_from(names, 0) or counts_from(names, 1))
    return counts or names in (index, [str(order)], [str(order)] * 2)
