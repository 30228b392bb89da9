"""The warnings that a table earns once all of it is read."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from cusolve_cli.files.arrays import Array
from cusolve_cli.files.delimited.cells import is_grouped, is_number, is_whole, split_cells
from cusolve_cli.files.delimited.layout import Layout
from cusolve_cli.files.delimited.rows import Table
from cusolve_cli.files.delimited.sample import Sample
from cusolve_cli.files.messages import quoted
from cusolve_cli.files.text import text_lines

_SUMMARY_ROW = re.compile(r"\W*(?:grand |sub)?(?:totals?|summ?e?|mean|average|all|gesamt)\b", re.I)
_LISTED_LINES = 8
_COMPARED_PLACES = 1000


def remarks(table: Table, values: Array, sample: Sample) -> Iterator[str]:
    if blank := _blank_lines(table):
        more = f" and {len(blank) - _LISTED_LINES} more" if len(blank) > _LISTED_LINES else ""
        lines = "line" if len(blank) == 1 else "lines"
        yield f"skipped the blank {lines} {', '.join(map(str, blank[:_LISTED_LINES]))}{more}."
    if _SUMMARY_ROW.match(table.last_text):
        yield f"line {table.last_line} is read as a row, but may be a total. If so, start it with #."
    if table.grouped:
        line, cell = table.grouped
        yield f"{quoted(cell)} on line {line}, and its like, are read as having thousands separators."
    elif pointed := _cell_with_doubtful_point(table, sample):
        yield f"the point in {quoted(pointed)} is read as a decimal point, not as thousands."
    if row := _cell_that_may_be_a_row(table, values, sample):
        yield (
            f"{quoted(row)} is read as one number with a decimal comma. If semicolons end rows, as in "
            "MATLAB, drop them and give each row its own line."
        )
    if are_sized_triplets(values) or _may_be_triplets(values):
        yield (
            "it is read as a dense matrix of 3 columns. If its lines are `row column value`, "
            "give it a Matrix Market banner and size line."
        )
    if _may_start_with_size(table.layout, values):
        line = table.layout.first.line
        yield f"line {line} is read as numbers, but may give the size. If so, start it with #."


def are_sized_triplets(values: Array) -> bool:
    """Whether the rows are `rows columns entries`, and then that many of `row column value`."""
    places = _places(values)
    return places is not None and values[0, 2] == len(values) - 1 and bool(np.all(places[1:] <= places[0]))


def _may_be_triplets(values: Array) -> bool:
    places = _places(values)
    if places is None or len(places) <= 3 or places.max() >= len(places):
        return False
    first = places[:_COMPARED_PLACES]
    return len(np.unique(first, axis=0)) >= len(first) - 1 and bool(np.ptp(first[:, 0]))


def _places(values: Array) -> Array | None:
    """The first two columns of three, if they could be indices."""
    if values.shape[1] != 3 or len(values) < 2:
        return None
    places = values[:, :2].real
    return places if np.all((places >= 0) & (places == np.floor(places))) else None


def _blank_lines(table: Table) -> list[int]:
    among = [line for line in table.blank_lines if line < table.last_line]
    if table.layout.width > 1:
        return among
    # In one column, a blank line is all that an empty cell leaves, even at the top.
    above = itertools.islice(text_lines(table.origin), table.layout.first.line - 1)
    return [line for line, text in enumerate(above, 1) if text.strip() in ("", '""')] + among


def _cell_with_doubtful_point(table: Table, sample: Sample) -> str | None:
    """Semicolons go with decimal commas, so there 1.234 may be a thousand and more."""
    layout = table.layout
    if layout.delimiter != ";" or table.decimal != ".":
        return None
    rows = (split_cells(text, ";") for line, text in sample if line >= layout.first.line)
    pointed = [cell for row in rows for cell in row[layout.start : layout.stop] if "." in cell]
    return pointed[0] if pointed and all(is_grouped(cell, ",") for cell in pointed) else None


def _cell_that_may_be_a_row(table: Table, values: Array, sample: Sample) -> str | None:
    """MATLAB's 1,2;3,4 is also two numbers with decimal commas, on one line or on a line each."""
    if table.decimal != "," or 1 not in values.shape or not any(";" in text for _, text in sample):
        return None
    cells = [cell for _, text in sample for cell in split_cells(text, ";") if cell]
    return cells[0] if all("," in cell and is_number(cell) for cell in cells) else None


def _may_start_with_size(layout: Layout, values: Array) -> bool:
    rest = values[1:]
    if layout.width > 2 or len(rest) < 2 or not all(map(is_whole, filter(None, layout.first.cells))):
        return False
    return values[0].tolist() == list(rest.shape[: layout.width]) and bool(np.any(rest != np.round(rest)))
