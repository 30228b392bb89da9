"""The numbers of a table whose layout is known, read with one decimal mark."""

import itertools
import re
from array import array
from collections.abc import Iterator

import numpy as np

from cusolve_cli.files.arrays import Array
from cusolve_cli.files.delimited.cells import is_comment, is_grouped, is_number, parse_cell, split_cells
from cusolve_cli.files.delimited.layout import Layout
from cusolve_cli.files.messages import quoted
from cusolve_cli.files.origin import Origin
from cusolve_cli.files.text import text_lines

_LONE_J = re.compile(r"j(?<![\d.]j)")
_VALUES_BETWEEN_MEMORY_CHECKS = 1 << 23
_DELIMITER_NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


class RowError(Exception):
    def __init__(self, line: int, cause: str, column: int = 0) -> None:
        super().__init__(cause)
        self.line = line
        self.column = column


class Table:
    """Reads the whole file, or raises `RowError`."""

    def __init__(self, origin: Origin, layout: Layout, decimal: str) -> None:
        self.origin = origin
        self.layout = layout
        self.decimal = decimal
        self.real = array("d")
        self.imaginary: array[float] | None = None
        self.blank_lines: list[int] = []
        self.last_line, self.last_text = 0, ""
        self.grouped: tuple[int, str] | None = None
        """The line and the text of the first number with a thousands separator."""
        checked = 0
        for line, text in self._lines():
            if not self._add_plain(text) and not self._add_cells(line, text):
                continue
            self.last_line, self.last_text = line, text
            if len(self.real) > checked + _VALUES_BETWEEN_MEMORY_CHECKS:
                checked = len(self.real)
                origin.require_memory(32 * _VALUES_BETWEEN_MEMORY_CHECKS, f"on from line {line}")

    def values(self) -> Array:
        values: Array = np.frombuffer(self.real)
        if self.imaginary is not None:
            values = values.astype(complex)
            values.imag[: len(self.imaginary)] = self.imaginary
        elif 2**53 <= max(values.max(), -values.min()) <= 2**64:
            values = self._exact_integers(values)
        return values.reshape(-1, self.layout.stop - self.layout.start)

    def _lines(self) -> Iterator[tuple[int, str]]:
        return itertools.islice(enumerate(text_lines(self.origin), 1), self.layout.first.line - 1, None)

    def _add_plain(self, text: str) -> bool:
        """The quick way, for a row whose numbers Python reads as they stand."""
        layout = self.layout
        cells = text.split(None if layout.delimiter == " " else layout.delimiter)
        if len(cells) != layout.width or not self._has_plain_labels(text, cells):
            return False
        cells = cells[layout.start : layout.stop]
        numbers = "\n".join(cells)
        if not numbers.isascii() or "_" in numbers or "(" in numbers:
            return False
        if self.decimal == ",":
            if "." in numbers or layout.delimiter in ", ":
                return False
            cells = numbers.replace(",", ".").split("\n")
        try:
            if "j" not in numbers:
                self.real.fromlist(list(map(float, cells)))
            elif _LONE_J.search(numbers):  # Python would take a lone j for a number.
                return False
            else:
                self._add_complex(list(map(complex, cells)))
        except ValueError:
            return False
        return True

    def _has_plain_labels(self, text: str, cells: list[str]) -> bool:
        layout = self.layout
        if layout.stop - layout.start == layout.width:
            return True
        labels = cells[: layout.start] + cells[layout.stop :]
        has_margin = not all(layout.first.cells[: layout.start])
        return not (has_margin or is_comment(text) or any(label.count('"') % 2 for label in labels))

    def _add_complex(self, values: list[complex]) -> None:
        self.imaginary = self.imaginary or array("d")
        self.imaginary.frombytes(bytes(8 * (len(self.real) - len(self.imaginary))))
        self.imaginary.fromlist([value.imag for value in values])
        self.real.fromlist([value.real for value in values])

    def _add_cells(self, line: int, text: str) -> bool:
        if is_comment(text):
            return False
        cells = split_cells(text, self.layout.delimiter)
        # A quoted nothing is how a table of one column shows a missing value.
        if not any(cells) and text.strip() != '""':
            self.blank_lines.append(line)
            return False
        self._require_width(line, text, cells)
        for column in range(self.layout.start, self.layout.stop):
            self._add(line, column + 1, cells[column])
        return True

    def _require_width(self, line: int, text: str, cells: list[str]) -> None:
        layout = self.layout
        for column, cell in enumerate(cells[: layout.start], 1):
            if is_number(cell) and not layout.first.cells[column - 1]:
                raise RowError(layout.first.line, f"column {column} is empty. Fill it in.", column)
        if len(cells) >= layout.width and not any(cells[layout.width :]):
            return
        count = max(at for at, cell in enumerate(cells, 1) if cell)
        if layout.width < count <= len(layout.first.cells):
            raise RowError(layout.first.line, f"column {layout.width + 1} is empty. Fill it in.")
        advice = "Give every row the same number"
        if joined := _joined_numbers(cells if count < layout.width else layout.first.cells):
            advice = (
                f"Cells end at {_DELIMITER_NAMES[layout.delimiter]} here, so {quoted(joined)} is one cell. "
                "Give every row the same delimiter and length"
            )
        raise RowError(
            line,
            f"{quoted(text.strip())} has {count} {'cell' if count == 1 else 'cells'}, where line "
            f"{layout.first.line} has {layout.width}. {advice}, or start this line with # to skip it.",
        )

    def _add(self, line: int, column: int, cell: str) -> None:
        value = parse_cell(cell, self.decimal)
        if value is None:
            raise RowError(line, _why_no_number(column, cell), column)
        if self.grouped is None and is_grouped(cell, self.decimal):
            self.grouped = line, cell
        if isinstance(value, complex):
            self._add_complex([value])
        else:
            self.real.append(value)

    def _exact_integers(self, rounded: Array) -> Array:
        """A double cannot hold every integer past 2⁵³, so a table of integers that large stays integer."""
        layout = self.layout
        rows = (split_cells(text, layout.delimiter) for _, text in self._lines() if not is_comment(text))
        cells = (cell for row in rows if any(row) for cell in row[layout.start : layout.stop])
        try:
            return np.fromiter(map(int, cells), np.uint64 if _needs_unsigned(rounded) else np.int64)
        except (ValueError, OverflowError):
            return rounded


def _joined_numbers(cells: list[str]) -> str | None:
    """The first cell that another delimiter would cut into several numbers."""
    for cell in cells:
        pieces = re.split(r"[\s,;|]+", cell)
        if len(pieces) > 1 and all(map(is_number, pieces)):
            return cell
    return None


def _needs_unsigned(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() >= 2**63)


def _why_no_number(column: int, cell: str) -> str:
    if not cell:
        return f"column {column} is empty. Fill it in: a missing value is not taken as 0."
    if is_number(cell):
        return f"column {column} holds {quoted(cell)}, but other cells have another decimal mark. Use one."
    return f"column {column} holds {quoted(cell)}, which is not a number."
