"""The first lines of a table, and the delimiter that they show."""

import itertools
import re
from collections.abc import Iterable

from cusolve_cli.files.delimited.cells import is_comment, is_label, is_number, split_cells

_SAMPLE_LINES = 100
_SAMPLE_CHARACTERS = 20_000
_FEWEST_SAMPLE_LINES = 6
SAMPLE_CELLS = 64
# Where two of them explain as many lines, the earlier wins: 1,5;2,5 has semicolons and decimal commas.
_DELIMITERS = ("\t", ";", "|", ",", " ")
_SPACED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?")

Sample = list[tuple[int, str]]
"""The number and the text of each line that is neither blank nor a comment."""


def sample_lines(lines: Iterable[str]) -> Sample:
    sample: Sample = []
    size = 0
    for line, text in enumerate(lines, 1):
        if text.strip() and not is_comment(text):
            sample.append((line, text))
            size += len(text)
        if len(sample) >= _SAMPLE_LINES or (
            size > _SAMPLE_CHARACTERS and len(sample) >= _FEWEST_SAMPLE_LINES
        ):
            break
    return sample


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
    return best, scores[best]


def _splits_into_numbers(text: str, delimiter: str) -> bool:
    cells = split_cells(text, delimiter)
    return (len(cells) > 1 or delimiter == " ") and is_data(cells)


def is_data(cells: list[str]) -> bool:
    """Numbers, with at most labels before and after them."""
    inner = list(itertools.dropwhile(is_label, filter(None, cells[:SAMPLE_CELLS])))
    while inner and is_label(inner[-1]):
        inner.pop()
    return bool(inner) and all(map(is_number, inner))


def _has_tabs_between_numbers(text: str) -> bool:
    """Even if they are as 1 234,5 is, whose space must not be taken for a delimiter."""
    cells = split_cells(text, "\t")
    return len(cells) > 1 and all(is_number(cell) or _SPACED_THOUSANDS.fullmatch(cell) for cell in cells)
