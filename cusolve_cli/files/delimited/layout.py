"""Work out, from its first lines, how a table is laid out: its delimiter, headings and columns of labels."""

import itertools
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cusolve_cli.files.delimited import syntax
from cusolve_cli.files.delimited.syntax import counts_from, is_label, is_number, is_whole, trimmed
from cusolve_cli.files.origin import Origin, quoted
from cusolve_cli.files.text import head_text, lines_of, numbered_lines

_SAMPLE_LINES = 100
_SAMPLE_CHARACTERS = 20_000
_FEWEST_SAMPLE_LINES = 6
_SAMPLE_CELLS = 64
# Where two of them explain as many lines, the earlier wins: 1,5;2,5 has semicolons and decimal commas.
DELIMITERS = ("\t", ";", "|", ",", " ")
_SPACED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?")
_WORD = re.compile(r'[^\s,;|"]+')
# R quotes names and never numbers. A spreadsheet quotes a number only if it has a comma.
_QUOTED_NAME_FIRST = re.compile(r'\s*"[^",]*"[^"]*')
_RULE = re.compile(r"\s*[-=_+|:, \t]*\s*")
_INDEX_HEADINGS = ("index", "idx", "id", "row", "no", "no.", "nr", "#")
MISSING_VALUE = "is empty. Fill it in: a missing value is not taken as 0."
NO_NUMBERS = "it holds no numbers: every line is blank or a comment."


class Row(NamedTuple):
    line: int
    text: str
    cells: list[str]

    def as_skipped(self) -> str:
        return f"skipped line {self.line}, a title or a header: {quoted(self.text.strip())}."

    def as_size_line(self) -> str:
        return f"skipped line {self.line}, which gives the size."


@dataclass
class Layout:
    delimiter: str
    rows: list[Row]
    """The first rows of numbers."""
    start: int
    stop: int
    """The numbers are the cells from start to stop."""
    width: int
    """How many cells a row has, with its labels."""
    headings: list[Row] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """The cells of the heading that names the columns."""
    size_line: Row | None = None
    """A line above the numbers that starts with how many rows follow."""
    lacks_header: bool = False
    """At most a title stands above the numbers, so their first row may be meant as a header."""
    picked: list[int] | None = None
    """The columns that the user named, in that order."""

    @property
    def columns(self) -> Sequence[int]:
        return self.picked or range(self.start, self.stop)

    def is_plain_header(self, row: Row) -> bool:
        """Whether the line is what tables usually start with: a name for each column of numbers."""
        names = trimmed(row.cells)[self.start - self.width :][: self.stop - self.start]
        is_as_wide = len(trimmed(row.cells)) in (self.width, self.width - min(self.start, 1))
        return row.cells is self.names and is_as_wide and all(map(is_label, names))


def sample_rows(origin: Origin) -> tuple[str, list[Row]]:
    """Return the delimiter, and the first lines that are neither blank nor comments."""
    lines, size = [], 0
    for line, text in numbered_lines(origin, syntax.IDLE_LINES):
        lines.append((line, text))
        size += len(text)
        if len(lines) >= (_FEWEST_SAMPLE_LINES if size > _SAMPLE_CHARACTERS else _SAMPLE_LINES):
            break
    delimiter = _choose_delimiter([text for _, text in lines])[0] if lines else " "
    return delimiter, list(split_rows(lines, delimiter))


def split_rows(lines: Iterable[tuple[int, str]], delimiter: str) -> Iterable[Row]:
    return (Row(line, text, syntax.split_cells(text, delimiter)) for line, text in lines)


def shows_numbers(origin: Origin) -> bool:
    """Whether most of the first lines are rows of numbers. Prose that quotes a few is not."""
    texts = [text for _, text in lines_of(head_text(origin) + "\n", 1, syntax.IDLE_LINES)][:_SAMPLE_LINES]
    rows = [text for text in texts if len(re.findall(r"[^\W\d]", text)) < len(re.findall(r"\d", text))]
    return bool(rows) and 2 * _choose_delimiter(rows)[1] >= len(texts)


def _choose_delimiter(texts: list[str]) -> tuple[str, int]:
    """Find the delimiter that turns the most lines into rows of numbers, and how many those are."""
    scores = {}
    for mark in DELIMITERS:
        if mark == " " or any(mark in text for text in texts):
            rows = (syntax.split_cells(text, mark) for text in texts)
            scores[mark] = sum((len(cells) > 1 or mark == " ") and _is_data(cells) for cells in rows)
    best = max(scores, key=lambda mark: scores[mark])
    if scores[best] == 0:
        best = next(mark for mark in scores if mark == " " or mark in texts[-1])
    # 1,5 above 2 might be one column with a decimal comma, but is more likely a row that lost a cell.
    if best == " " and scores.get(",") and len(syntax.split_cells(texts[-1], " ")) == 1:
        best = ","
    if best == " " and all(map(_has_tabs_between_numbers, texts[1:] or texts)):
        best = "\t"
    return syntax.TAB_RUNS if best == "\t" and _is_aligned_by_tabs(texts) else best, scores[best]


def _has_tabs_between_numbers(text: str) -> bool:
    """Whether tabs part its numbers. The space in 1 234,5 must then not be taken for a delimiter."""
    cells = syntax.split_cells(text, "\t")
    return len(cells) > 1 and all(is_number(cell) or _SPACED_THOUSANDS.fullmatch(cell) for cell in cells)


def _is_aligned_by_tabs(texts: list[str]) -> bool:
    """Whether runs of tabs part the numbers, every row has as many, and no header names more of them."""
    rows = [trimmed(syntax.split_cells(text, "\t")) for text in texts]
    counts = [sum(map(bool, cells)) for cells in rows]
    top = next((at for at, cells in enumerate(rows) if _is_data(cells)), len(rows))
    top += len(rows) > top + 2 and counts[top] < counts[-1]  # A header of numbers may be shorter.
    has_runs = any("" in itertools.dropwhile(operator.not_, cells) for cells in rows[top:])
    return has_runs and set(counts[top:]) == {max(counts)}


def _is_data(cells: list[str]) -> bool:
    """Whether they are numbers, with at most labels before and after them."""
    inner = list(itertools.dropwhile(is_label, filter(None, cells[:_SAMPLE_CELLS])))
    while inner and is_label(inner[-1]):
        inner.pop()
    return bool(inner) and all(map(is_number, inner))


def find_layout(origin: Origin, delimiter: str, sample: list[Row]) -> Layout:
    rows = [row for row in sample if any(row.cells)]
    typical = trimmed(next((row.cells for row in reversed(rows) if _is_data(row.cells)), []))
    headings = list(itertools.takewhile(lambda row: _is_heading(row, typical), rows))
    if len(headings) == len(rows):
        shown = f" Line {rows[-1].line} is {quoted(rows[-1].text)}." if rows else ""
        raise origin.invalid(f"it is text with no rows of numbers, and in no other known format.{shown}")
    rows = rows[len(headings) :]
    size_line = rows.pop(0) if _starts_with_size_line(rows) else None
    lacks_header = not size_line and (not headings or len(trimmed(headings[-1].cells)) <= 1)
    if lacks_header and len(rows) > 1 and _starts_with_numeric_header(rows):
        headings.append(rows.pop(0))
        lacks_header = False
    names = next((row.cells for row in reversed(headings) if not _RULE.fullmatch(row.text)), [])
    layout = Layout(delimiter, rows, *_number_columns(names, rows), headings, names, size_line, lacks_header)
    # A quoted nothing is how a table of one column shows a missing value.
    for row in sample if layout.width == 1 else []:
        if row.text.strip() == '""' and (not headings or row.line > headings[-1].line):
            raise origin.invalid(f"column 1 {MISSING_VALUE}", row.line)
    return layout


def _is_heading(row: Row, typical: list[str]) -> bool:
    """Whether it cannot be a row of numbers with a mistake in it. `typical` is a sound row."""
    cells = trimmed(row.cells)
    filled = [cell for cell in cells if cell]
    others = [cell for cell in filled if cell.lower() not in syntax.TRUTHS]
    has_truths_below = any(cell.lower() in syntax.TRUTHS for cell in typical)
    if others != filled and not has_truths_below and all(map(is_label, others)):
        return True  # True and False name these columns.
    if all(map(is_number, _WORD.findall(row.text)[:_SAMPLE_CELLS])):
        return False
    words, usual_words = sum(map(is_label, filled)), sum(map(is_label, typical))
    if any(map(is_number, filled)):  # A title such as `Run 5 of 12` has more words than the rows below.
        return bool(typical) and is_label(filled[0]) and words - usual_words > (len(cells) == len(typical))
    if len(cells) == len(typical):
        is_spoilt = any(map(syntax.is_missing, filled)) or (len(filled) == 1 and not words)
    else:  # Numbers that ran together, as 1.5-2.5 or 2*0.0, make a short row and no title.
        is_spoilt = len(cells) < len(typical) and not words and "." in row.text
    return not is_spoilt or _RULE.fullmatch(row.text) is not None


def _starts_with_size_line(rows: list[Row]) -> bool:
    """Whether the first row is `rows columns`, or the order alone, and too short to be a row itself."""
    sizes, *below = (trimmed(row.cells) for row in rows[:3])
    if not below or len(sizes) > 2 or not all(map(is_whole, sizes)):
        return False
    return all(len(sizes) < len(cells) and str(len(cells)) == sizes[-1] for cells in below)


def _starts_with_numeric_header(rows: list[Row]) -> bool:
    """Whether a first row of numbers plainly only heads the others, as 0, 1, 2 does from pandas."""
    top, *below = (trimmed(row.cells) for row in rows)
    side = [cells[0] for cells in below]
    # R quotes the names of columns, even where they are numbers.
    is_quoted = rows[0].text.count('"') == 2 * len(top) and not any("," in cell for cell in top)
    if is_quoted and not any(row.text.rstrip().endswith('"') for row in rows[1:]):
        return True
    if top[0] == "":
        return _are_labels(top[1:], side)
    has_index = 1 < len(top) == len(below[0]) - 1 and counts_from(side, 0)
    has_no_integer = len(top) > 2 and not any(map(is_whole, itertools.chain(*below)))
    return counts_from(top, 0) and (has_index or has_no_integer)


def _are_labels(top: list[str], side: list[str]) -> bool:
    """Whether the cells beside and below an empty corner label the table. If not, the corner is a gap."""
    if all(map(is_label, side)) or (counts_from(side, 0) and counts_from(top, 0)):
        return True
    if len(side) > 1 and side == top[: len(side)] and len(set(side)) == len(side):
        return True
    both_count = counts_from(side, 1) and counts_from(top, 1)
    return len(top) > 1 and (both_count or (all(side) and counts_from(top, 0)))


def _number_columns(heading: list[str], rows: list[Row]) -> tuple[int, int, int]:
    """Find the `start`, `stop` and `width` of a `Layout`."""
    first, names = rows[0].cells, trimmed(heading)
    start, stop, width = 0, len(trimmed(first)), len(trimmed(first))

    def column(at: int) -> list[str]:
        return [row.cells[at] for row in rows if at < len(row.cells)]

    while start < width - 1 and (not any(column(start)) or _holds_labels(column(start))):
        start += 1
    while stop - 1 > start and len(rows) > 1 and _holds_labels(column(stop - 1)):
        stop -= 1
    if len(rows) == 1 and not heading and not first[0]:
        start = 0  # In a lone row, nothing shows that an empty cell is a margin.
    if start == 0 and width > 1 and all(_QUOTED_NAME_FIRST.fullmatch(row.text) for row in rows):
        start = 1
    if width < len(names) <= len(first):  # A named column is no margin: its empty cells are errors.
        return start, len(names), len(names)
    while stop - start > 1 and _is_index(names, column(start), start, width):
        start += 1
    return start, stop, width


def _holds_labels(column: list[str]) -> bool:
    """Whether it has mostly names, such as `2nd` among others, and no number at all."""
    return 2 * sum(map(is_label, column)) > len(column) and not any(map(is_number, column))


def _is_index(names: list[str], column: list[str], at: int, width: int) -> bool:
    """Whether this column of numbers only labels the rows, as pandas and R write them."""
    counts = counts_from(column, 0) or counts_from(column, 1)
    if len(names) == width - 1 and at == 0:
        return counts and len(column) > 1 and all(len(name.split()) == 1 for name in names) and width > 2
    if len(names) != width or any(map(is_label, column)):
        return False
    named = list(itertools.dropwhile(lambda text: not text or text.startswith("Unnamed: 0"), names))
    unnamed = len(names) - len(named)
    if at < unnamed and named and all(named):
        # A title that stands far to the right leaves several cells empty too.
        return (at == 0 and unnamed == 1) or (len(named) > 1 and all(map(is_whole, column)))
    return counts and names[at].lower() in _INDEX_HEADINGS
