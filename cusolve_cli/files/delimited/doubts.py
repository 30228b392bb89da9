"""Signs, in its first rows, that a table which reads as it stands may have been meant another way."""

import re

from cusolve_cli.files.delimited.cells import counts_from, is_label, is_whole, none_is_whole

_FEWEST_ROWS = 3


def may_be_header(top: list[str], below: list[list[str]]) -> bool:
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


def may_be_index(names: list[str], rows: list[list[str]]) -> bool:
    """Whether the first column of these numbers may only label the rows."""
    side = [cells[0] for cells in rows if cells]
    if len(side) < _FEWEST_ROWS or len(rows[0]) < 2 or not all(map(is_whole, side)):
        return False
    lacks_a_name = len(names) == len(rows[0]) - 1 and len(set(side)) == len(side)
    others_are_whole = all(is_whole(cell) for cells in rows for cell in cells[1:])
    return lacks_a_name or (counts_from(side, 0) and not others_are_whole)


def may_be_one_column(names: list[str], texts: list[str]) -> bool:
    """Whether lines such as 1,5 may each be one number. A spreadsheet saves one column with no semicolon."""
    matches = [re.fullmatch(r"-?\d+,(\d+)([eE][+-]?\d+)?", text.strip()) for text in texts]
    fractions = [match for match in matches if match]
    if len(fractions) < len(texts) or len(names) > 1:
        return False
    # People type two such lines as a 2×2 matrix, so there the digits must look like a fraction's.
    if names or len(texts) >= _FEWEST_ROWS:
        return True
    return any(match[2] or len(match[1]) > 4 or re.match(r"-0,|.*,0\d", match[0]) for match in fractions)
