"""Work out, from its first lines, how a table is laid out: its delimiter, headings and columns of labels."""

import itertools
import operator
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from cusolve_cli.files.delimited.cells import (
    IDLE_LINES,
    TAB_RUNS,
    counts_from,
    is_label,
    is_missing,
    is_number,
    is_truth,
    is_whole,
    none_is_whole,
    split_cells,
    trimmed,
)
from cusolve_cli.files.origin import Origin, quoted
from cusolve_cli.files.text import head_text, lines_of, numbered_lines

_SAMPLE_LINES = 100
_SAMPLE_CHARACTERS = 20_000
_FEWEST_SAMPLE_LINES = 6
_SAMPLE_CELLS = 64
# Where two of them explain as many lines, the earlier wins: 1,5;2,5 has semicolons and decimal commas.
_DELIMITERS = ("\t", ";", "|", ",", " ")
_SPACED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?")

Sample = list[tuple[int, str]]
"""The number and the text of each line that is neither blank nor a comment."""

_WORD = re.compile(r'[^\s,;|"]+')
# R quotes names and never numbers. A spreadsheet quotes a number only if it has a comma.
_QUOTED_NAME = re.compile(r'\s*"[^",]*"')
_INDEX_HEADINGS = ("index", "idx", "id", "row", "no", "no.", "nr", "#")
_FEWEST_ROWS = 3
MISSING_VALUE = "is empty. Fill it in: a missing value is not taken as 0."


def sample_lines(origin: Origin) -> Sample:
    sample: Sample = []
    size = 0
    for line, text in numbered_lines(origin, IDLE_LINES):
        sample.append((line, text))
        size += len(text)
        if len(sample) >= (_FEWEST_SAMPLE_LINES if size > _SAMPLE_CHARACTERS else _SAMPLE_LINES):
            break
    return sample


def shows_numbers(origin: Origin) -> bool:
    """Whether most of the first lines are rows of numbers. Prose that quotes a few is not."""
    texts = [text for _, text in lines_of(head_text(origin) + "\n", 1, IDLE_LINES)][:_SAMPLE_LINES]
    rows = [text for text in texts if len(re.findall(r"[^\W\d]", text)) < len(re.findall(r"\d", text))]
    return bool(rows) and 2 * choose_delimiter(rows)[1] >= len(texts)


def choose_delimiter(texts: list[str]) -> tuple[str, int]:
    """The delimiter that turns the most lines into rows of numbers, and how many those are."""
    present = [mark for mark in _DELIMITERS if mark == " " or any(mark in text for text in texts)]
    scores = {mark: sum(_splits_into_numbers(text, mark) for text in texts) for mark in present}
    best = max(scores, key=lambda mark: scores[mark])
    if scores[best] == 0:
        best = next(mark for mark in present if mark == " " or mark in texts[-1])
    # 1,5 above 2 might be one column with a decimal comma, but is more likely a row that lost a cell.
    if best == " " and scores.get(",") and len(split_cells(texts[-1], " ")) == 1:
        best = ","
    if best == " " and all(map(_has_tabs_between_numbers, texts[1:] or texts)):
        best = "\t"
    return TAB_RUNS if best == "\t" and _is_aligned_by_tabs(texts) else best, scores[best]


def _is_aligned_by_tabs(texts: list[str]) -> bool:
    """Whether runs of tabs part the numbers, every row has as many, and no header names more of them."""
    rows = [trimmed(split_cells(text, "\t")) for text in texts]
    top = next((at for at, cells in enumerate(rows) if is_data(cells)), len(rows))
    counts = [sum(map(bool, cells)) for cells in rows]
    body = rows[top + 1 :] if len(rows) > top + 2 and counts[top] < counts[-1] else rows[top:]
    has_runs = any("" in itertools.dropwhile(operator.not_, cells) for cells in body)
    is_even = set(counts[len(rows) - len(body) :]) == {counts[-1]} and max(counts) == counts[-1]
    return has_runs and is_even


def _splits_into_numbers(text: str, delimiter: str) -> bool:
    cells = split_cells(text, delimiter)
    return (len(cells) > 1 or delimiter == " ") and is_data(cells)


def is_data(cells: list[str]) -> bool:
    """Numbers, with at most labels before and after them."""
    inner = list(itertools.dropwhile(is_label, filter(None, cells[:_SAMPLE_CELLS])))
    while inner and is_label(inner[-1]):
        inner.pop()
    return bool(inner) and all(map(is_number, inner))


def _has_tabs_between_numbers(text: str) -> bool:
    """Even if they are as 1 234,5 is, whose space must not be taken for a delimiter."""
    cells = split_cells(text, "\t")
    return len(cells) > 1 and all(is_number(cell) or _SPACED_THOUSANDS.fullmatch(cell) for cell in cells)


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
    names: list[str] = field(default_factory=list)
    """The cells of its header."""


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
    elif not headings or len(trimmed(headings[-1].cells)) <= 1:
        top, *below = (trimmed(row.cells) for row in rows)
        if below and (_has_quoted_heading(rows) or _numbers_the_columns(top, below)):
            headings.append(rows.pop(0))
        elif below and _may_be_header(top, below):
            notes.append(
                f"line {rows[0].line} is read as numbers, but may be a header. If it is, start it with #."
            )
    skipped = [row for row in headings if not re.fullmatch(r'"?sep=."?', row.text.strip(), re.I)]
    notes += map(skipped_heading, skipped)
    names = next((row.cells for row in reversed(headings) if not _is_rule(row.text)), [])
    layout = _columns(delimiter, names, rows)
    if delimiter == TAB_RUNS and len({len(split_cells(row.text, "\t")) for row in rows}) == 1:
        notes.append("runs of tabs are read as one. If they hold missing values, fill those in.")
    # A quoted nothing is how a table of one column shows a missing value.
    gaps = [
        line
        for line, text in sample
        if text.strip() == '""' and line > (headings[-1].line if headings else 0)
    ]
    if layout.width == 1 and gaps:
        raise origin.invalid(f"column 1 {MISSING_VALUE}", gaps[0])
    layout.warnings[:0] = notes
    layout.size_line, layout.names = size_line, names
    if layout.start == 0 and _may_be_index(names, [row.cells[: layout.stop] for row in rows]):
        layout.warnings.append("column 1 is read as numbers, but may only label the rows. If so, remove it.")
    if delimiter == "," and _may_be_one_column(names, [row.text for row in rows]):
        layout.warnings.append(
            "it is read as two columns. If they are one with decimal commas, write points."
        )
    return layout


def skipped_heading(row: Row) -> str:
    return f"skipped line {row.line}, a title or a header: {quoted(row.text.strip())}."


def _is_rule(text: str) -> bool:
    return set(text.strip()) <= set("-=_+|:, \t")


def _starts_with_size_line(rows: list[Row]) -> bool:
    """`rows columns`, or the order alone, where it is too short to be a row itself."""
    sizes, *below = (trimmed(row.cells) for row in rows)
    if not below or len(sizes) > 2 or not all(map(is_whole, sizes)):
        return False
    return all(len(sizes) < len(cells) and str(len(cells)) == sizes[-1] for cells in below[:2])


def _count_headings(rows: list[Row]) -> int:
    """A row is skipped only if it cannot be a row of numbers with a mistake in it."""
    typical = trimmed(next((row.cells for row in reversed(rows) if is_data(row.cells)), []))
    for count, row in enumerate(rows):
        cells = trimmed(row.cells)
        filled = [cell for cell in cells if cell]
        if (
            any(map(is_truth, filled))
            and not any(map(is_truth, typical))
            and all(is_truth(cell) or is_label(cell) for cell in filled)
        ):
            continue  # True and False name these columns.
        if all(map(is_number, _WORD.findall(row.text)[:_SAMPLE_CELLS])):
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
    top = trimmed(rows[0].cells)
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
    width = len(trimmed(first.cells))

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
    names = trimmed(heading)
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


def _may_be_header(top: list[str], below: list[list[str]]) -> bool:
    """Whole numbers that count the columns, or that rise, as years do, above others that are never whole."""
    if counts_from(top, 0):
        return len(top) > 2 or none_is_whole(below)
    names = top[1:] if is_label(top[0]) else top
    if len(names) < 2 or not all(map(is_whole, names)):
        return False
    if is_label(top[0]) and names[0].isdecimal() and counts_from(names, int(names[0][:9])):
        return True
    rising = list(map(float, names)) == sorted(set(map(float, names)))
    return rising and none_is_whole(below)


def _may_be_index(names: list[str], rows: list[list[str]]) -> bool:
    """Whether the first column of these numbers may only label the rows."""
    side = [cells[0] for cells in rows if cells]
    if len(side) < _FEWEST_ROWS or len(rows[0]) < 2 or not all(map(is_whole, side)):
        return False
    lacks_a_name = len(names) == len(rows[0]) - 1 and len(set(side)) == len(side)
    others_are_whole = all(is_whole(cell) for cells in rows for cell in cells[1:])
    return lacks_a_name or (counts_from(side, 0) and not others_are_whole)


def _may_be_one_column(names: list[str], texts: list[str]) -> bool:
    """Whether lines such as 1,5 may each be one number. A spreadsheet saves one column with no semicolon."""
    matches = [re.fullmatch(r"-?\d+,(\d+)([eE][+-]?\d+)?", text.strip()) for text in texts]
    fractions = [match for match in matches if match]
    if len(fractions) < len(texts) or len(names) > 1:
        return False
    # People type two such lines as a 2×2 matrix, so there the digits must look like a fraction's.
    if names or len(texts) >= _FEWEST_ROWS:
        return True
    return any(match[2] or len(match[1]) > 4 or re.match(r"-0,|.*,0\d", match[0]) for match in fractions)
