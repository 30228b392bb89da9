"""Find a table's columns by the names in its header, as `d.csv:age,dose`. The others may hold any text."""

import itertools
import re

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files.delimited import syntax
from cusolve_cli.files.delimited.layout import DELIMITERS, Layout, Row, split_rows
from cusolve_cli.files.origin import Origin, quoted
from cusolve_cli.files.text import numbered_lines
from cusolve_cli.names import first_of, nearest

_HEADER_WITHIN_LINES = 100
_SAMPLE_ROWS = 100
_LISTED = 12
# numpy.savetxt writes its header as a comment.
_COMMENT_MARK = re.compile(r"\s*[#%]\s*")
_RULE = re.compile(r"[-=_+|: \t]*[-=]{3}[-=_+|: \t]*")


def layout_of_columns(origin: Origin, wanted: str) -> Layout:
    """The header is the first line that has the names. `wanted` is one name, or several between commas."""
    lines = itertools.islice(numbered_lines(origin), _HEADER_WITHIN_LINES)
    headers = [(row, delimiter) for line, text in lines for row, delimiter in _readings(line, text)]
    several = [name.strip() for name in wanted.split(",")]
    for names, (header, delimiter) in itertools.product(([wanted], several), headers):
        spelled = [_as_in(header.cells, name) for name in names]
        if set(spelled) <= set(header.cells) and (layout := _layout(origin, header, delimiter, spelled)):
            return layout
    raise _no_such_columns(origin, several, [header for header, _ in headers])


def _as_in(cells: list[str], name: str) -> str:
    """The header's own spelling of a name, if just one differs from it only in letter case."""
    alike = {cell for cell in cells if cell.casefold() == name.casefold()}
    return alike.pop() if len(alike) == 1 else name


def _readings(line: int, text: str) -> list[tuple[Row, str]]:
    """Split a line at each delimiter that it has. A line with none may name a table's only column."""
    bare = text[mark.end() :] if (mark := _COMMENT_MARK.match(text)) else text
    delimiters = [delimiter for delimiter in DELIMITERS if delimiter in bare] or [";"]
    if delimiters == [" "]:  # The one name may have spaces in it.
        delimiters.append(";")
    spellings = dict.fromkeys([bare, text])
    return [
        (Row(line, text, syntax.split_cells(one, mark)), mark) for one in spellings for mark in delimiters
    ]


def _layout(origin: Origin, header: Row, delimiter: str, names: list[str]) -> Layout | None:
    """Return None if the line cannot head the rows below it. It may be a title that has the names."""
    lines = (line for line in numbered_lines(origin, syntax.IDLE_LINES) if line[0] > header.line)
    below = itertools.dropwhile(lambda line: _RULE.fullmatch(line[1]), lines)
    rows = [row for row in split_rows(itertools.islice(below, _SAMPLE_ROWS), delimiter) if any(row.cells)]
    heads = syntax.trimmed(header.cells)
    if not rows or set(names) <= set(rows[0].cells):
        return None
    # R gives its first column, of row names, no name of its own.
    shift = int(all(len(syntax.trimmed(row.cells)) == len(heads) + 1 for row in rows) and '"' in header.text)
    if not len(syntax.trimmed(rows[0].cells)) <= len(heads) + shift <= len(rows[0].cells):
        return None
    for name in names:
        if heads.count(name) > 1:
            raise origin.invalid(
                f"{heads.count(name)} columns are named {quoted(name)}. Rename one.", header.line
            )
    width, picked = len(heads) + shift, [heads.index(name) + shift for name in names]
    return Layout(delimiter, rows, 0, width, width, [header], heads, picked=picked)


def _no_such_columns(origin: Origin, names: list[str], rows: list[Row]) -> InvalidInputError:
    worded = [row for row in rows if all(map(syntax.is_label, filter(None, row.cells))) and any(row.cells)]
    if not worded:
        cause = f"it holds one unnamed matrix, with no header, so it has no column {quoted(names[0])}."
        return origin.invalid(f"{cause} Take columns by number, as in '{origin.name}[:, 0:2]'.")
    header = max(worded, key=lambda row: (len(set(names) & set(row.cells)), len(row.cells)))
    cells = list(filter(None, header.cells))
    if not (missing := [name for name in names if _as_in(cells, name) not in cells]):
        cause = f"it names {len(syntax.trimmed(header.cells))} columns, and no row of as many follows it."
        return origin.invalid(f"{cause} Give each column one name, and each row one line.", header.line)
    guess = "".join(f" Did you mean {quoted(name)}?" for name in nearest(missing[0], cells)[:1])
    listed = first_of(map(quoted, cells), len(cells), _LISTED)
    return origin.invalid(f"it has no column named {quoted(missing[0])}.{guess} Its columns are {listed}.")
