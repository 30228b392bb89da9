"""Read the numbers of a table whose layout is known, or of one triangle, and settle their decimal mark."""

import functools
import itertools
import re
from array import array
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cusolve_cli.files.arrays import Array
from cusolve_cli.files.delimited.cells import (
    IDLE_LINES,
    TAB_RUNS,
    counts_from,
    is_grouped,
    is_label,
    is_missing,
    is_number,
    is_whole,
    parse_cell,
    split_cells,
)
from cusolve_cli.files.delimited.layout import (
    MISSING_VALUE,
    Layout,
    Row,
    Sample,
    choose_delimiter,
    skipped_heading,
)
from cusolve_cli.files.origin import Origin, quoted
from cusolve_cli.files.text import lines_of, numbered_lines, text_blocks

_VALUES_BETWEEN_MEMORY_CHECKS = 1 << 23
_DELIMITER_NAMES = {
    "\t": "tabs",
    TAB_RUNS: "tabs",
    ";": "semicolons",
    "|": "bars",
    ",": "commas",
    " ": "spaces",
}
_SWAPPED_MARKS = str.maketrans(",.", ".,")
# In a spreadsheet, brackets around a real number mean a minus. NumPy would drop them.
_BRACKETED_REAL = re.compile(r"\([^j()]*\)")


class _RowError(Exception):
    def __init__(self, line: int, cause: str, column: int = 0) -> None:
        super().__init__(cause)
        self.line = line
        self.column = column


class Numbers:
    """The numbers of a file in their order, as they read with one decimal mark."""

    def __init__(self, origin: Origin, decimal: str) -> None:
        self.origin = origin
        self.decimal = decimal
        self.real = array("d")
        self.imaginary: array[float] | None = None
        self.last_line, self.last_text = 0, ""
        self.grouped: tuple[int, str] | None = None
        """The line and the text of the first number with a thousands separator."""

    def add_cell(self, line: int, column: int, cell: str) -> None:
        value = parse_cell(cell, self.decimal)
        if value is None:
            raise _RowError(line, _why_no_number(column, cell), column)
        if self.grouped is None and is_grouped(cell, self.decimal):
            self.grouped = line, cell
        if isinstance(value, complex):
            self.add_array(np.array(value))
        else:
            self.real.append(value)

    def add_array(self, values: Array) -> None:
        if values.dtype.kind == "c":
            self.imaginary = self.imaginary or array("d")
            self.imaginary.frombytes(
                bytes(8 * (len(self.real) - len(self.imaginary))) + values.imag.tobytes()
            )
        self.real.frombytes(values.real.tobytes())

    def values(self) -> Array:
        values: Array = np.frombuffer(self.real)
        if self.imaginary is not None:
            values = values.astype(complex)
            values.imag[: len(self.imaginary)] = self.imaginary
        return values


def read_table(origin: Origin, layout: Layout) -> tuple[Array, Numbers]:
    numbers = _with_decimal_mark(origin, layout.delimiter, functools.partial(_add_table, layout))
    values = numbers.values()
    if values.dtype.kind == "f" and 2**53 <= max(values.max(), -values.min()) <= 2**64:
        values = _exact_integers(origin, layout, values)
    return values.reshape(-1, layout.stop - layout.start), numbers


def table_rows(origin: Origin, layout: Layout) -> Iterator[Row]:
    for line, text in numbered_lines(origin, IDLE_LINES):
        if line >= layout.first.line and any(cells := split_cells(text, layout.delimiter)):
            yield Row(line, text, cells)


def read_triangle(origin: Origin, sample: Sample, is_expected: bool) -> tuple[Array, str, list[str]] | None:
    """A square table with one triangle blank or absent: its matrix, the side that it has, and warnings."""
    delimiter = choose_delimiter([text for _, text in sample])[0].replace(TAB_RUNS, "\t")
    last = [len(_number_columns(split_cells(text, delimiter))) for _, text in sample[-2:]]
    if abs(step := last[-1] - last[0]) != 1 and not is_expected:
        return None
    # The triangle is the last lines, as far up as each has one number more or less than the next.
    lines = list(numbered_lines(origin, IDLE_LINES))
    counts = [len(_number_columns(split_cells(text, delimiter))) for _, text in lines]
    top = len(lines) - 1
    while top and abs(step) == 1 and counts[top - 1] == counts[top] - step > 0:
        top -= 1
    # With an index, the shortest row has two numbers.
    order, extra = len(lines) - top, min(counts[top:]) - 1
    headings = [Row(line, text, split_cells(text, delimiter)) for line, text in lines[:top]]
    labels, starts = [], []
    for _, text in lines[top:]:
        cells = split_cells(text, delimiter)
        labels.append(cells[0])
        starts += _number_columns(cells)[extra : extra + 1]
    is_index = counts_from(labels, 0) or (
        top > 0 and all(map(is_whole, labels)) and len(set(labels)) == order
    )
    is_in_line = delimiter == " " or set(np.diff(starts)) in ({0}, {max(-step, 0)})
    is_whole_triangle = order > 1 and (extra == 0 or (extra == 1 and is_index)) and is_in_line
    if not (is_whole_triangle and all(_heads_triangle(row, order, labels) for row in headings)):
        if is_expected and len(set(counts) - {0}) > 2:
            line, _ = lines[max(top - 1, 0) if order > 1 else -1]
            raise origin.invalid(
                "its numbers do not fit one triangle, with the diagonal. Is one missing?", line
            )
        return None

    def add_rows(numbers: Numbers) -> None:
        for (line, text), start, count in zip(lines[top:], starts, counts[top:], strict=True):
            for column, cell in enumerate(
                split_cells(text, delimiter)[start : start + count - extra], start + 1
            ):
                numbers.add_cell(line, column, cell)

    values = _with_decimal_mark(origin, delimiter, add_rows).values()
    matrix, below = np.zeros((order, order), values.dtype), np.tri(order, dtype=bool)
    matrix[below if step > 0 else below.T] = values
    warnings = list(map(skipped_heading, headings))
    if extra or is_label(labels[0]):
        warnings.append(f"skipped column 1, which holds row labels such as {quoted(labels[0])}.")
    return matrix, "lower" if step > 0 else "upper", warnings


def _number_columns(cells: list[str]) -> list[int]:
    """Where a row has something other than its leading labels, blanks and marks such as NA."""
    filled = [at for at, cell in enumerate(cells) if cell and not is_missing(cell)]
    return list(itertools.dropwhile(lambda at: is_label(cells[at]), filled))


def _heads_triangle(row: Row, order: int, index: list[str]) -> bool:
    """Whether it is words, the order, or the columns' numbers, and so no row of the triangle gone wrong."""
    names = list(itertools.dropwhile(is_label, filter(None, row.cells)))
    if not any(map(is_number, names)) or any(map(is_label, names)):
        return True
    counts = len(names) == order and (counts_from(names, 0) or counts_from(names, 1))
    return counts or names in (index, [str(order)], [str(order)] * 2)


def _with_decimal_mark(origin: Origin, delimiter: str, add_all: Callable[[Numbers], None]) -> Numbers:
    """Read with decimal points. Where a comma is in doubt, read with decimal commas too."""

    def attempt(decimal: str) -> Numbers | _RowError:
        try:
            add_all(numbers := Numbers(origin, decimal))
        except _RowError as error:
            return error.with_traceback(None)
        return numbers

    with_points = attempt(".")
    if isinstance(with_points, Numbers) and with_points.grouped is None:
        return with_points
    with_commas = attempt(",")
    if isinstance(with_points, _RowError):
        if isinstance(with_commas, Numbers):
            return with_commas
        furthest = max(with_points, with_commas, key=lambda error: (error.line, error.column))
        raise origin.invalid(str(furthest), furthest.line)
    if isinstance(with_commas, _RowError) or with_commas.real == with_points.real:
        return with_points
    if delimiter == ";":
        return with_commas
    line, cell = with_points.grouped or (0, "")
    raise origin.invalid(
        f"{quoted(cell)} may have a decimal comma or a thousands separator, and no other cell tells. "
        "Save it with decimal points and no separators.",
        line,
    )


def _add_table(layout: Layout, numbers: Numbers) -> None:
    checked = 0
    for first, block in text_blocks(numbers.origin):
        rows = [row for row in lines_of(block, first, IDLE_LINES) if row[0] >= layout.first.line]
        if not rows:
            continue
        if (values := _plain_rows([text for _, text in rows], layout, numbers.decimal)) is not None:
            numbers.add_array(values)
            numbers.last_line, numbers.last_text = rows[-1]
        else:
            for line, text in rows:
                _add_row(layout, numbers, Row(line, text, split_cells(text, layout.delimiter)))
        if len(numbers.real) > checked + _VALUES_BETWEEN_MEMORY_CHECKS:
            checked = len(numbers.real)
            numbers.origin.require_memory(32 * _VALUES_BETWEEN_MEMORY_CHECKS, f"on from line {rows[-1][0]}")


def _plain_rows(texts: list[str], layout: Layout, decimal: str) -> Array | None:
    """The quick way, by NumPy. None if any row needs more care, or has a fault that is to be named."""
    if decimal == ",":
        if layout.delimiter in ", ":
            return None
        texts = [text.translate(_SWAPPED_MARKS) for text in texts]
    delimiter = None if layout.delimiter in (" ", TAB_RUNS) else layout.delimiter
    labels: Any = dict.fromkeys([*range(layout.start), *range(layout.stop, layout.width)], len)
    margins = [at for at in range(layout.start) if not layout.first.cells[at]]
    for dtype in (float, complex):
        try:
            cells: Array = np.loadtxt(texts, dtype, None, delimiter, labels, ndmin=2, quotechar='"')
        except ValueError:
            if any(map(_BRACKETED_REAL.search, texts)):
                break
        else:
            is_sound = cells.shape == (len(texts), layout.width) and not cells[:, margins].any()
            return cells[:, layout.start : layout.stop] if is_sound else None
    return None


def _add_row(layout: Layout, numbers: Numbers, row: Row) -> None:
    line, text, cells = row
    if any(cells) or text.strip() == '""':
        _require_width(layout, line, text, cells)
        for column in range(layout.start, layout.stop):
            numbers.add_cell(line, column + 1, cells[column])
        numbers.last_line, numbers.last_text = line, text


def _require_width(layout: Layout, line: int, text: str, cells: list[str]) -> None:
    for column, cell in enumerate(cells[: layout.start], 1):
        if is_number(cell) and not layout.first.cells[column - 1]:
            raise _RowError(layout.first.line, f"column {column} is empty. Fill it in.", column)
    if len(cells) >= layout.width and not any(cells[layout.width :]):
        return
    count = max(at for at, cell in enumerate(cells, 1) if cell)
    if layout.width < count <= len(layout.first.cells):
        raise _RowError(layout.first.line, f"column {layout.width + 1} is empty. Fill it in.")
    advice = "Give every row the same number"
    if joined := _joined_numbers(cells if count < layout.width else layout.first.cells):
        advice = (
            f"Cells end at {_DELIMITER_NAMES[layout.delimiter]} here, so {quoted(joined)} is one cell. "
            "Give every row the same delimiter and length"
        )
    raise _RowError(
        line,
        f"{quoted(text.strip())} has {count} {'cell' if count == 1 else 'cells'}, where line "
        f"{layout.first.line} has {layout.width}. {advice}, or start this line with # to skip it.",
    )


def _exact_integers(origin: Origin, layout: Layout, rounded: Array) -> Array:
    """A double cannot hold every integer past 2⁵³, so a table of integers that large stays integer."""
    cells = (cell for row in table_rows(origin, layout) for cell in row.cells[layout.start : layout.stop])
    needs_unsigned = rounded.min() >= 0 and rounded.max() >= 2**63
    try:
        return np.fromiter(map(int, cells), np.uint64 if needs_unsigned else np.int64)
    except (ValueError, OverflowError):  # They are not all integers of one type.
        return rounded


def _joined_numbers(cells: list[str]) -> str | None:
    """The first cell that another delimiter would cut into several numbers."""
    for cell in cells:
        pieces = re.split(r"[\s,;|]+", cell)
        if len(pieces) > 1 and all(map(is_number, pieces)):
            return cell
    return None


def _why_no_number(column: int, cell: str) -> str:
    if not cell:
        return f"column {column} {MISSING_VALUE}"
    if is_number(cell):
        return f"column {column} holds {quoted(cell)}, but other cells have another decimal mark. Use one."
    return f"column {column} holds {quoted(cell)}, which is not a number."
