"""Work out, from its first lines, how a table is laid out: its headings and its columns of labels."""

import itertools
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from cusolve_cli.files.delimited.cells import (
    counts_from,
    is_label,
    is_missing,
    is_number,
    is_whole,
    none_is_whole,
    split_cells,
)
from cusolve_cli.files.delimited.doubts import may_be_header, may_be_index, may_be_one_column
from cusolve_cli.files.delimited.sample import SAMPLE_CELLS, Sample, choose_delimiter, is_data
from cusolve_cli.files.messages import quoted
from cusolve_cli.files.origin import Origin

_WORD = re.compile(r'[^\s,;|"]+')
# R quotes names and never numbers. A spreadsheet quotes a number only if it has a comma.
_QUOTED_NAME = re.compile(r'\s*"[^",]*"')
_INDEX_HEADINGS = ("index", "idx", "id", "row", "no", "no.", "nr", "#")


class Row(NamedTuple):
    line: int
    text: str
    cells: list[str]


@dataclass
class Layout:
    delimiter: str
    first: Row
    """The first row of numbers."""
    start: int
    stop: int
    """The numbers are the cells from start to stop."""
    width: int
    """How many cells a row has, with its labels."""
    warnings: list[str] = field(default_factory=list)
    size_line: Row | None = None
    """A line above the numbers that starts with how many rows follow."""


def find_layout(origin: Origin, sample: Sample) -> Layout:
    delimiter, _ = choose_delimiter([text for _, text in sample])
    rows = [Row(line, text, split_cells(text, delimiter)) for line, text in sample]
    rows = [row for row in rows if any(row.cells)]
    count = _count_headings(rows)
    if count == len(rows):
        shown = f" Line {rows[-1].line} is {quoted(rows[-1].text)}." if rows else ""
        raise origin.invalid(f"it is text with no rows of numbers, and in no other known format.{shown}")
    headings, rows = rows[:count], rows[count:]
    notes: list[str] = []
    size_line = rows.pop(0) if _starts_with_size_line(rows) else None
    if size_line:
        notes.append(f"skipped line {size_line.line}, which gives the size.")
    elif not headings or len(_trimmed(headings[-1].cells)) <= 1:
        top, *below = (_trimmed(row.cells) for row in rows)
        if below and (_has_quoted_heading(rows) or _numbers_the_columns(top, below)):
            headings.append(rows.pop(0))
        elif below and may_be_header(top, below):
            notes.append(
                f"line {rows[0].line} is read as numbers, but may be a header. If it is, start it with #."
            )
    skipped = [row for row in headings if not re.fullmatch(r'"?sep=."?', row.text.strip(), re.I)]
    notes += [f"skipped line {row.line}, a title or a header: {quoted(row.text.strip())}." for row in skipped]
    names = next((row.cells for row in reversed(headings) if not _is_rule(row.text)), [])
    layout = _columns(delimiter, names, rows)
    layout.warnings[:0] = notes
    layout.size_line = size_line
    if layout.start == 0 and may_be_index(names, [row.cells[: layout.stop] for row in rows]):
        layout.warnings.append("column 1 is read as numbers, but may only label the rows. If so, remove it.")
    if delimiter == "," and may_be_one_column(names, [row.text for row in rows]):
        layout.warnings.append(
            "it is read as two columns. If they are one with decimal commas, write points."
        )
    return layout


def _is_rule(text: str) -> bool:
    return set(text.strip()) <= set("-=_+|:, \t")


def _starts_with_size_line(rows: list[Row]) -> bool:
    """`rows columns`, or the order alone, where it is too short to be a row itself."""
    sizes, *below = (_trimmed(row.cells) for row in rows)
    if not below or len(sizes) > 2 or not all(map(is_whole, sizes)):
        return False
    return all(len(sizes) < len(cells) and str(len(cells)) == sizes[-1] for cells in below[:2])


def _count_headings(rows: list[Row]) -> int:
    """A row is skipped only if it cannot be a row of numbers with a mistake in it."""
    typical = _trimmed(next((row.cells for row in reversed(rows) if is_data(row.cells)), []))
    for count, row in enumerate(rows):
        cells = _trimmed(row.cells)
        filled = [cell for cell in cells if cell]
        if all(map(is_number, _WORD.findall(row.text)[:SAMPLE_CELLS])):
            return count
        if not any(map(is_number, filled)):
            spoilt = len(cells) == len(typical) and (
                any(map(is_missing, filled)) or (len(filled) == 1 and not is_label(filled[0]))
            )
            # Numbers that ran together, as 1.5-2.5 or 2*0.0, make a short row and no title.
            spoilt |= len(cells) < len(typical) and not any(map(is_label, filled)) and "." in row.text
            if spoilt and not _is_rule(row.text):
                return count
        elif not _is_title_with_numbers(cells, typical):
            return count
    return len(rows)


def _is_title_with_numbers(cells: list[str], typical: list[str]) -> bool:
    """As `Run 5 of 12` is, above rows that have fewer words in them."""
    words, usual_words = sum(map(is_label, cells)), sum(map(is_label, typical))
    if not typical or not is_label(next(filter(None, cells))) or words <= usual_words:
        return False
    return len(cells) != len(typical) or words - usual_words > 1


def _has_quoted_heading(rows: list[Row]) -> bool:
    """R quotes the names of columns, even where they are numbers."""
    top = _trimmed(rows[0].cells)
    all_quoted = rows[0].text.count('"') == 2 * len(top) and not any("," in cell for cell in top)
    return all_quoted and not any(row.text.rstrip().endswith('"') for row in rows[1:])


def _numbers_the_columns(top: list[str], below: list[list[str]]) -> bool:
    """Whether a first row of numbers plainly only heads the others, as 0, 1, 2 does from pandas."""
    side = [cells[0] for cells in below]
    if top[0] == "":
        return _are_labels(top[1:], side)
    if not counts_from(top, 0):
        return False
    has_index = len(top) == len(below[0]) - 1 and counts_from(side, 0)
    return (has_index and len(top) > 1) or (len(top) > 2 and none_is_whole(below))


def _are_labels(top: list[str], side: list[str]) -> bool:
    """Whether the cells beside and below an empty corner label the table. If not, the corner is a gap."""
    if all(map(is_label, side)) or (counts_from(side, 0) and counts_from(top, 0)):
        return True
    if len(side) > 1 and side == top[: len(side)] and len(set(side)) == len(side):
        return True
    return len(top) > 1 and (
        (all(side) and counts_from(top, 0)) or (counts_from(side, 1) and counts_from(top, 1))
    )


def _columns(delimiter: str, heading: list[str], rows: list[Row]) -> Layout:
    first = rows[0]
    width = len(_trimmed(first.cells))

    def column(at: int) -> list[str]:
        return [row.cells[at] for row in rows if at < len(row.cells)]

    start, stop = 0, width
    while start < width - 1 and (not any(column(start)) or _holds_labels(column(start))):
        start += 1
    while stop - 1 > start and len(rows) > 1 and _holds_labels(column(stop - 1)):
        stop -= 1
    if len(rows) == 1 and not heading and not any(column(0)):
        start = 0  # In a lone row, nothing shows that an empty cell is a margin.
    layout = Layout(delimiter, first, start, stop, width)
    names = _trimmed(heading)
    if len(names) > width and len(first.cells) >= len(names):
        layout.stop = layout.width = len(names)  # A named column is no margin: its empty cells are errors.
    elif all(len(row.cells) > width and not any(row.cells[width:]) for row in rows):
        layout.warnings.append(f"skipped column {width + 1}, which is empty.")
    if start == 0 and width > 1 and all(_has_quoted_name(row.text) for row in rows):
        layout.start = 1
    while layout.stop - layout.start > 1 and _is_index(names, column(layout.start), layout.start, width):
        layout.start += 1
    for at in (*range(layout.start), *range(layout.stop, layout.width)):
        what = f"holds row labels such as {quoted(column(at)[0])}" if any(column(at)) else "is empty"
        layout.warnings.append(f"skipped column {at + 1}, which {what}.")
    return layout


def _has_quoted_name(text: str) -> bool:
    name = _QUOTED_NAME.match(text)
    return name is not None and '"' not in text[name.end() :]


def _holds_labels(column: list[str]) -> bool:
    """Mostly names, such as `2nd` among others, and no number at all."""
    return 2 * sum(map(is_label, column)) > len(column) and not any(map(is_number, column))


def _is_index(names: list[str], column: list[str], at: int, width: int) -> bool:
    """Whether this column of numbers only labels the rows, as pandas and R write them."""
    counts = counts_from(column, 0) or counts_from(column, 1)
    if len(names) == width - 1 and at == 0:
        return counts and len(column) > 1 and all(len(name.split()) == 1 for name in names) and width > 2
    if len(names) != width or any(map(is_label, column)):
        return False
    name = names[at].lower()
    named = list(itertools.dropwhile(lambda text: not text or text.startswith("Unnamed: 0"), names))
    unnamed = len(names) - len(named)
    if at < unnamed and named and all(named):
        # A title that stands far to the right leaves several cells empty too.
        return (at == 0 and unnamed == 1) or (len(named) > 1 and all(map(is_whole, column)))
    return counts and name in _INDEX_HEADINGS


def _trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells that trailing delimiters make."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]
