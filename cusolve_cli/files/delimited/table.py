"""Read and write delimited text, as spreadsheets, NumPy, pandas, R and people have it."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files.delimited import syntax
from cusolve_cli.files.delimited.columns import layout_of_columns
from cusolve_cli.files.delimited.layout import NO_NUMBERS, Layout, Row, find_layout, sample_rows
from cusolve_cli.files.delimited.rows import Numbers, read_table, read_triangle
from cusolve_cli.files.delimited.syntax import TAB_RUNS, counts_from, is_grouped, is_label, is_whole, trimmed
from cusolve_cli.files.origin import Origin, quoted, shape_text
from cusolve_cli.files.reading import Reading
from cusolve_cli.files.text import cut_number_warnings, head_text, numbered_lines, text_blocks
from cusolve_cli.sources import Array, ArraySource, Header, Source, as_double, dense_on_host

_OCTAVE_TABLES = re.compile(r"(?:float |bool )?(?:complex )?(?:matrix|scalar)")
_SUMMARY_ROW = re.compile(r"\W*(?:grand |sub)?(?:totals?|summ?e?|mean|average|all|gesamt)\b", re.I)
_EXCEL_SEP = re.compile(r'"?sep=."?', re.I)
_PAIR = re.compile(r"\s*-?\d+,\d+(?:[eE][+-]?\d+)?\s*")
# Signs that such a pair is one number: an exponent, many decimals, a leading zero, or a minus before a zero.
_FRACTION = re.compile(r"[eE]|,\d{5}|,0\d|-0,")
_PRINTOUTS = {
    r"^%?Mat Object:(?:.*\n)+?(?:row 0:|zzz = )": "PETSc's text. Save it with the viewer binary:A.petsc, or "
    "as Matrix Market with ascii:A.mtx:ascii_matrixmarket",
    r"^ *\[(?:,1|1,)\] ": "a matrix as R prints it, with few digits. Save it with write.csv",
}
_FEWEST_ROWS = 3
_MOST_DOFS = 32
_LISTED_LINES = 8
_COMPARED_PLACES = 1000
# No rows can show the shape of an empty array, so a comment does.
_EMPTY_COMMENT = "# empty, of shape"


def read(origin: Origin, reading: Reading, columns: str | None = None) -> Source:
    """Read all of it at once, or the columns of these names, since nothing in a table gives its shape."""
    if columns is not None:
        layout = layout_of_columns(origin, columns)
        values, numbers = read_table(origin, layout)
        blanks = _skipped_blanks(origin, layout, numbers, len(values))
        warnings = [*blanks, *_doubt_total(numbers), *_doubt_marks(layout, numbers, values)]
        return _source(origin, values, warnings, columns)
    delimiter, sample = sample_rows(origin)
    if not sample:
        declared = re.fullmatch(rf"{_EMPTY_COMMENT}((?: \d{{1,9}}){{1,2}})\s*", head_text(origin))
        if not declared or 0 not in (shape := tuple(map(int, declared[1].split()))):
            raise origin.invalid(NO_NUMBERS)
        return _source(origin, np.empty(shape), [])
    _refuse_lookalikes(origin, sample)
    try:
        layout = find_layout(origin, delimiter, sample)
        values, numbers = read_table(origin, layout)
    except InvalidInputError as error:
        for pattern, what in _PRINTOUTS.items():
            if re.search(pattern, head_text(origin), re.M):
                raise origin.invalid(f"it is {what}.") from None
        if (triangle := read_triangle(origin, delimiter, sample, reading.fill is not None)) is None:
            raise
        values, side, warnings = triangle
        if reading.flag_for(side) != f"--fill {reading.fill}":
            advice = f"If it is one triangle of a symmetric matrix, give {reading.flag_for(side)}."
            raise InvalidInputError(f"{error} {advice}") from None
        return _source(origin, values, warnings)
    if layout.size_line and float(layout.size_line.cells[0]) != len(values):
        (line, text, _), matrix = layout.size_line, f"the {shape_text(values.shape)} matrix below it"
        cause = f"{quoted(text.strip())} is too short for a row, and is not the size of {matrix}."
        raise origin.invalid(f"{cause} Is the file whole?", line)
    warnings = [*_skipped(origin, layout, numbers, len(values)), *_doubt_labels(layout, numbers, values)]
    warnings += [*_doubt_marks(layout, numbers, values), *_doubt_coordinates(origin, layout, values)]
    return _source(origin, values, warnings)


def _source(origin: Origin, values: Array, warnings: list[str], columns: str | None = None) -> Source:
    is_column = values.shape[1:] == (1,) and values.size > 1
    values = values[:, 0] if is_column else values
    header = Header(origin.name, "csv", values.shape, values.dtype, columns, may_be_column=is_column)
    warnings = [f"{origin.label}: {warning}" for warning in warnings]
    return ArraySource(values, header, warnings + cut_number_warnings(origin))


def _refuse_lookalikes(origin: Origin, sample: list[Row]) -> None:
    """Refuse the text that would read as a table of other numbers than it means."""
    # Octave's text format keeps names, types and shapes in comments, which would be skipped.
    if re.search(r"^# name: .*\n# type: ", head_text(origin), re.M):
        labels = (text for _, text in numbered_lines(origin) if text.startswith(("# type: ", "# ndims: ")))
        first, *more = itertools.islice(labels, 2)
        if more or not _OCTAVE_TABLES.fullmatch(first.removeprefix("# type: ").strip()):
            cause = "it is in Octave's text format, and holds something other than one full matrix."
            raise origin.invalid(f"{cause} Save it with `save -v7`.")
    # MATLAB and SciPy print `(row, column) value`, whose brackets would pass for a complex number.
    entries = [row.text for row in sample if re.match(r"\s*\(\d+, ?\d+\)\s+[^(\s][^(]*$", row.text)]
    if 2 * len(entries) > len(sample):
        advice = "It may lack digits and entries, so save it as .mat, .npz or Matrix Market."
        raise origin.invalid(f"{quoted(entries[0].strip())} is a line of a printed sparse matrix. {advice}")


def _skipped(origin: Origin, layout: Layout, numbers: Numbers, count: int) -> Iterator[str]:
    """Warn of each line and column that is left out of a matrix of `count` rows."""
    rows, width = layout.rows, layout.width
    if layout.size_line:
        yield layout.size_line.as_size_line()
    for row in layout.headings:
        if not (layout.is_plain_header(row) or _EXCEL_SEP.fullmatch(row.text.strip())):
            yield row.as_skipped()
    if width == len(trimmed(rows[0].cells)) and all(len(row.cells) > width for row in rows):
        yield f"skipped column {width + 1}, which is empty."
    for at in (*range(layout.start), *range(layout.stop, width)):
        has_labels = any(row.cells[at] for row in rows)
        what = f"holds row labels such as {quoted(rows[0].cells[at])}" if has_labels else "is empty"
        yield f"skipped column {at + 1}, which {what}."
    yield from _skipped_blanks(origin, layout, numbers, count)


def _skipped_blanks(origin: Origin, layout: Layout, numbers: Numbers, count: int) -> Iterator[str]:
    # In one column, a blank line is all that an empty cell leaves, even at the top.
    top, (last, _) = layout.rows[0].line if layout.width > 1 else 1, numbers.last
    blank = itertools.takewhile(lambda line: line < last, _blank_lines(origin, top))
    if last - top >= count and (found := list(itertools.islice(blank, _LISTED_LINES + 1))):
        listed = ", ".join(map(str, found[:_LISTED_LINES]))
        more = " and more" if len(found) > _LISTED_LINES else ""
        yield f"skipped the blank {'line' if len(found) == 1 else 'lines'} {listed}{more}."


def _blank_lines(origin: Origin, top: int) -> Iterator[int]:
    for line, block in text_blocks(origin):
        at = 0
        for blank in re.finditer(r'\n(?=[ \t,;|"]*\n)', "\n" + block):
            line, at = line + block.count("\n", at, blank.start()), blank.start()
            if line >= top:
                yield line


def _doubt_labels(layout: Layout, numbers: Numbers, values: Array) -> Iterator[str]:
    """Warn of a row or a column that is read as numbers, and may not belong to the matrix."""
    top, *below = rows = [trimmed(row.cells) for row in layout.rows]
    first = f"line {layout.rows[0].line} is read as numbers, but may"
    if below and layout.lacks_header and _may_be_header(top, below):
        yield f"{first} be a header. If it is, start it with #."
    rest = values[1:]
    is_size = layout.width <= 2 and len(rest) > 1 and values[0].tolist() == list(rest.shape[: layout.width])
    if is_size and all(map(is_whole, filter(None, top))) and np.any(rest != np.round(rest)):
        yield f"{first} give the size. If so, start it with #."
    side = [cells[0] for cells in rows]
    if layout.start == 0 and layout.stop > 1 and len(side) >= _FEWEST_ROWS and all(map(is_whole, side)):
        lacks_a_name = len(layout.names) == layout.stop - 1 and len(set(side)) == len(side)
        others_are_whole = all(is_whole(cell) for cells in rows for cell in cells[1 : layout.stop])
        if lacks_a_name or (counts_from(side, 0) and not others_are_whole):
            yield "column 1 is read as numbers, but may only label the rows. If so, remove it."
    yield from _doubt_total(numbers)


def _doubt_total(numbers: Numbers) -> Iterator[str]:
    if _SUMMARY_ROW.match(numbers.last[1]):
        yield f"line {numbers.last[0]} is read as a row, but may be a total. If so, start it with #."


def _may_be_header(top: list[str], below: list[list[str]]) -> bool:
    """Whether whole numbers count the columns, or rise, as years do, above others that are never whole."""
    stands_out = not any(map(is_whole, itertools.chain(*below)))
    if counts_from(top, 0):
        return len(top) > 2 or stands_out
    names = top[1:] if is_label(top[0]) else top
    if len(names) < 2 or not all(map(is_whole, names)):
        return False
    counts = is_label(top[0]) and names[0].isdecimal() and counts_from(names, int(names[0][:9]))
    return counts or (stands_out and list(map(float, names)) == sorted(set(map(float, names))))


def _doubt_marks(layout: Layout, numbers: Numbers, values: Array) -> Iterator[str]:
    """Warn of tabs, commas and points that may mean something else."""
    rows, delimiter = layout.rows, layout.delimiter
    if delimiter == TAB_RUNS and len({len(syntax.split_cells(row.text, "\t")) for row in rows}) == 1:
        yield "runs of tabs are read as one. If they hold missing values, fill those in."
    # A spreadsheet saves one column with no semicolon. People type two such lines as a 2×2 matrix.
    is_pair = delimiter == "," and len(layout.names) <= 1 and all(_PAIR.fullmatch(row.text) for row in rows)
    if is_pair and (layout.names or len(rows) >= _FEWEST_ROWS or any(_FRACTION.search(r.text) for r in rows)):
        yield "it is read as two columns. If they are one with decimal commas, write points."
    cells = [row.cells[at] for row in rows for at in layout.columns if at < len(row.cells)]
    pointed = [cell for cell in cells if "." in cell]
    if numbers.grouped:
        line, cell = numbers.grouped
        yield f"{quoted(cell)} on line {line}, and its like, are read as having thousands separators."
    elif delimiter == ";" and pointed and all(is_grouped(cell, ",") for cell in pointed):
        # Semicolons go with decimal commas, so there 1.234 may be a thousand and more.
        yield f"the point in {quoted(pointed[0])} is read as a decimal point, not as thousands."
    is_vector = delimiter == ";" and numbers.decimal == "," and 1 in values.shape and not layout.headings
    if is_vector and all("," in cell for row in rows for cell in row.cells if cell):
        advice = "If semicolons end rows, as in MATLAB, drop them and give each row its own line."
        yield f"{quoted(cells[0])} is read as one number with a decimal comma. {advice}"


def _doubt_coordinates(origin: Origin, layout: Layout, values: Array) -> Iterator[str]:
    """Warn of a table that may list a sparse matrix's entries, and refuse one that surely does."""
    rows, width = values.shape
    places = values[:, : 4 if width == 5 else 2].real
    if not 3 <= width <= 5 or rows < 2 or np.any(places != np.floor(places)):
        return
    is_named_mtx = re.search(r"\.(?:mtx|mm)(?:\.gz|\.bz2|\.xz)?$", origin.name, re.I)
    is_sized = width == 3 and values[0, 2] == rows - 1 and np.all((places >= 0) & (places <= places[0]))
    if is_sized and is_named_mtx:
        raise origin.invalid(
            "it has the lines of a Matrix Market file, but no banner. Start it with a line such as "
            "`%%MatrixMarket matrix coordinate real general`, or give --read-as triplets."
        )
    if width == 5 and _may_be_abaqus(places):
        is_real = not is_whole(layout.rows[0].cells[layout.stop - 1])
        if len(layout.names) != layout.width and (is_named_mtx or is_real):
            raise origin.invalid(
                "its lines are `node, dof, node, dof, value`, as Abaqus exports a matrix. "
                "Give --read-as abaqus. If it is a table of 5 columns, put a line of their names above it."
            )
        yield "it is read as a dense matrix. If it is Abaqus's export, give --read-as abaqus."
    elif is_sized or (width < 5 and _may_be_triplets(values, places)):
        form = "row column value" if width == 3 else "row column re im"
        yield f"it is read as a dense matrix. If its lines are `{form}`, give --read-as triplets."


def _may_be_triplets(values: Array, places: Array) -> bool:
    first = places[:_COMPARED_PLACES]
    # A last entry of zero only gives the size.
    largest = places.max() if values[-1, 2] else places[:-1].max()
    is_small = largest < len(places) or np.array_equal(*places.T)
    if len(places) <= values.shape[1] or places.min() < 0 or not is_small:
        return False
    return len(np.unique(first, axis=0)) >= len(first) - 1 and bool(np.ptp(first[:, 0]))


def _may_be_abaqus(places: Array) -> bool:
    """Whether the places are distinct pairs of (node, dof), and most of those have a diagonal entry."""
    first, dofs = places[:_COMPARED_PLACES], places[:, 1::2]
    if dofs.min() < 1 or dofs.max() > _MOST_DOFS or len(np.unique(first, axis=0)) < 0.9 * len(first):
        return False
    keys = places[:, ::2] * _MOST_DOFS + dofs
    return bool(2 * np.count_nonzero(keys[:, 0] == keys[:, 1]) > np.unique(keys).size)


def write(path: str, array: Any, delimiter: str = ",") -> None:
    with open(path, "w", encoding="ascii", newline="") as stream:
        if 0 in array.shape:
            print(_EMPTY_COMMENT, *array.shape, file=stream)
        write_rows(stream, array, delimiter)


write_with_tabs = functools.partial(write, delimiter="\t")
write_with_spaces = functools.partial(write, delimiter=" ")


def write_rows(stream: IO[str], array: Any, delimiter: str) -> None:
    """Write each row as a line, with the shortest digits that read back the same. A vector is a column."""
    if 0 in array.shape:
        return
    values = as_double(dense_on_host(array), "text")
    values = values.reshape(-1, 1) if values.ndim < 2 else values
    spell: Any = "{0.real!r}{0.imag:+}j".format if values.dtype.kind == "c" else repr
    for member, index in enumerate(np.ndindex(values.shape[:-2])):
        stream.write("\n" if member else "")
        stream.writelines(delimiter.join(map(spell, row.tolist())) + "\n" for row in values[index])
