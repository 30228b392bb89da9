"""Read and write delimited text, as spreadsheets, NumPy, pandas, R and people have it."""

import itertools
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files.arrays import Array, as_double, dense_on_host
from cusolve_cli.files.delimited.cells import is_grouped, is_number, is_whole, split_cells
from cusolve_cli.files.delimited.layout import Layout, Sample, find_layout, sample_lines
from cusolve_cli.files.delimited.rows import Numbers, read_table, read_triangle
from cusolve_cli.files.formats import suffix_of, without_compression
from cusolve_cli.files.origin import Origin, Reading, quoted, shape_text
from cusolve_cli.files.text import cut_number_warnings, head_text, numbered_lines, text_blocks
from cusolve_cli.sources import ArraySource, Header, Source

_OCTAVE_TABLES = re.compile(r"(?:float |bool )?(?:complex )?(?:matrix|scalar)")
_SUMMARY_ROW = re.compile(r"\W*(?:grand |sub)?(?:totals?|summ?e?|mean|average|all|gesamt)\b", re.I)
_PRINTOUTS = {
    r"^%?Mat Object:(?:.*\n)+?(?:row 0:|zzz = )": "PETSc's text. Save it as Matrix Market, with the viewer "
    "ascii:A.mtx:ascii_matrixmarket",
    r"^ *\[(?:,1|1,)\] ": "a matrix as R prints it, with few digits. Save it with write.csv",
}
_MOST_DOFS = 32
_LISTED_LINES = 8
_COMPARED_PLACES = 1000
# No rows can show the shape of an empty array, so a comment does.
_EMPTY_COMMENT = "# empty, of shape"


def read(origin: Origin, reading: Reading) -> Source:
    """Text has no header, so all of it is read here."""
    sample = sample_lines(origin)
    if not sample:
        return _source(origin, _empty_array(origin), [])
    _refuse_octave_structures(origin)
    _refuse_printed_sparse(origin, sample)
    try:
        layout = find_layout(origin, sample)
        values, table = read_table(origin, layout)
    except InvalidInputError as error:
        for pattern, what in _PRINTOUTS.items():
            if re.search(pattern, head_text(origin), re.M):
                raise origin.invalid(f"it is {what}.") from None
        if (triangle := read_triangle(origin, sample, reading.fill is not None)) is None:
            raise
        values, side, warnings = triangle
        if reading.flag_for(side) != f"--fill {reading.fill}":
            advice = f"If it is one triangle of a symmetric matrix, give {reading.flag_for(side)}."
            raise InvalidInputError(f"{error} {advice}") from None
        return _source(origin, values, warnings)
    if layout.size_line and float(layout.size_line.cells[0]) != len(values):
        raise origin.invalid(
            f"{quoted(layout.size_line.text.strip())} is too short for a row, and is not the size of the "
            f"{shape_text(values.shape)} matrix below it. Is the file whole?",
            layout.size_line.line,
        )
    doubts = [*_remarks(layout, table, values, sample), *_doubt_coordinates(origin, layout, values)]
    return _source(origin, values, layout.warnings + doubts)


def _source(origin: Origin, values: Array, warnings: list[str]) -> Source:
    is_column = values.shape[1:] == (1,) and values.size > 1
    values = values[:, 0] if is_column else values
    header = Header(origin.name, "csv", values.shape, values.dtype, may_be_column=is_column)
    source = ArraySource(values, header)
    source.warnings += [f"{origin.label}: {warning}" for warning in warnings] + cut_number_warnings(origin)
    return source


def _empty_array(origin: Origin) -> Array:
    declared = re.fullmatch(rf"{_EMPTY_COMMENT}((?: \d{{1,9}}){{1,2}})\s*", head_text(origin))
    shape = tuple(map(int, declared[1].split())) if declared else ()
    if 0 not in shape:
        raise origin.invalid("it holds no numbers: every line is blank or a comment.")
    return np.empty(shape)


def _refuse_printed_sparse(origin: Origin, sample: Sample) -> None:
    """MATLAB and SciPy print `(row, column) value`, whose brackets would pass for a complex number."""
    entries = [text for _, text in sample if re.match(r"\s*\(\d+, ?\d+\)\s+[^(\s][^(]*$", text)]
    if 2 * len(entries) > len(sample):
        raise origin.invalid(
            f"lines such as {quoted(entries[0].strip())} are a printed sparse matrix, which may lack digits "
            "and entries. Save it as .mat, .npz or Matrix Market."
        )


def _refuse_octave_structures(origin: Origin) -> None:
    """Octave's text format keeps names, types and shapes in comments, which would be skipped."""
    if not re.search(r"^# name: .*\n# type: ", head_text(origin), re.M):
        return
    labels = (text for _, text in numbered_lines(origin) if text.startswith(("# type: ", "# ndims: ")))
    first, *more = itertools.islice(labels, 2)
    if more or not _OCTAVE_TABLES.fullmatch(first.removeprefix("# type: ").strip()):
        raise origin.invalid(
            "it is in Octave's text format, and holds something other than one full matrix. "
            "Save it with `save -v7`."
        )


def _remarks(layout: Layout, table: Numbers, values: Array, sample: Sample) -> Iterator[str]:
    """The warnings that a table earns once all of it is read."""
    if blank := list(itertools.islice(_blank_lines(layout, table, len(values)), _LISTED_LINES + 1)):
        more = " and more" if len(blank) > _LISTED_LINES else ""
        lines = "line" if len(blank) == 1 else "lines"
        yield f"skipped the blank {lines} {', '.join(map(str, blank[:_LISTED_LINES]))}{more}."
    if _SUMMARY_ROW.match(table.last_text):
        yield f"line {table.last_line} is read as a row, but may be a total. If so, start it with #."
    if table.grouped:
        line, cell = table.grouped
        yield f"{quoted(cell)} on line {line}, and its like, are read as having thousands separators."
    elif pointed := _cell_with_doubtful_point(layout, table, sample):
        yield f"the point in {quoted(pointed)} is read as a decimal point, not as thousands."
    if row := _cell_that_may_be_a_row(table, values, sample):
        yield (
            f"{quoted(row)} is read as one number with a decimal comma. If semicolons end rows, as in "
            "MATLAB, drop them and give each row its own line."
        )
    if _may_start_with_size(layout, values):
        yield f"line {layout.first.line} is read as numbers, but may give the size. If so, start it with #."


def _doubt_coordinates(origin: Origin, layout: Layout, values: Array) -> Iterator[str]:
    """Warn of a table that may list a sparse matrix's entries, and refuse one that surely does."""
    rows, width = values.shape
    places = values[:, : 4 if width == 5 else 2].real
    if not 3 <= width <= 5 or rows < 2 or np.any(places != np.floor(places)):
        return
    is_named_mtx = suffix_of(without_compression(origin.name)) in (".mtx", ".mm")
    is_sized = width == 3 and values[0, 2] == rows - 1 and np.all((places >= 0) & (places <= places[0]))
    if is_sized and is_named_mtx:
        raise origin.invalid(
            "it has the lines of a Matrix Market file, but no banner. Start it with a line such as "
            "`%%MatrixMarket matrix coordinate real general`, or give --read-as triplets."
        )
    if width == 5 and _may_be_abaqus(places):
        if len(layout.names) != layout.width and (
            is_named_mtx or not is_whole(layout.first.cells[layout.stop - 1])
        ):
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


def _blank_lines(layout: Layout, table: Numbers, rows: int) -> Iterator[int]:
    # In one column, a blank line is all that an empty cell leaves, even at the top.
    top = layout.first.line if layout.width > 1 else 1
    if table.last_line - top < rows:
        return
    for line, block in text_blocks(table.origin):
        at = 0
        for blank in re.finditer(r'\n(?=[ \t,;|"]*\n)', "\n" + block):
            line, at = line + block.count("\n", at, blank.start()), blank.start()
            if line >= table.last_line:
                return
            if line >= top:
                yield line


def _cell_with_doubtful_point(layout: Layout, table: Numbers, sample: Sample) -> str | None:
    """Semicolons go with decimal commas, so there 1.234 may be a thousand and more."""
    if layout.delimiter != ";" or table.decimal != ".":
        return None
    rows = (split_cells(text, ";") for line, text in sample if line >= layout.first.line)
    pointed = [cell for row in rows for cell in row[layout.start : layout.stop] if "." in cell]
    return pointed[0] if pointed and all(is_grouped(cell, ",") for cell in pointed) else None


def _cell_that_may_be_a_row(table: Numbers, values: Array, sample: Sample) -> str | None:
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


def write(path: str, array: Any) -> None:
    with open(path, "w", encoding="ascii", newline="") as stream:
        if 0 in array.shape:
            print(_EMPTY_COMMENT, *array.shape, file=stream)
        write_rows(stream, array, ",")


def write_rows(stream: IO[str], array: Any, delimiter: str) -> None:
    """A vector is one column."""
    if 0 in array.shape:
        return
    values = as_double(dense_on_host(array), "text")
    values = values.reshape(-1, 1) if values.ndim < 2 else values
    spell: Any = _complex_text if values.dtype.kind == "c" else repr
    for member, index in enumerate(np.ndindex(values.shape[:-2])):
        if member:
            stream.write("\n")
        for row in values[index]:
            stream.write(delimiter.join(map(spell, row.tolist())) + "\n")


def _complex_text(value: complex) -> str:
    return f"{value.real!r}{value.imag:+}j"
