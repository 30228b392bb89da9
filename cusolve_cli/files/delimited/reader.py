"""Delimited text, as spreadsheets, NumPy, pandas, R and people write it."""

import itertools
import re

import numpy as np

from cusolve_cli.files.arrays import Array
from cusolve_cli.files.cut_number import cut_number_warnings
from cusolve_cli.files.delimited.layout import Layout, find_layout
from cusolve_cli.files.delimited.remarks import are_sized_triplets, remarks
from cusolve_cli.files.delimited.rows import RowError, Table
from cusolve_cli.files.delimited.sample import Sample, choose_delimiter, sample_lines
from cusolve_cli.files.delimited.writer import EMPTY_COMMENT
from cusolve_cli.files.messages import quoted, shape_text
from cusolve_cli.files.names import suffix_of, without_compression
from cusolve_cli.files.origin import Origin
from cusolve_cli.files.text import head_text, text_lines
from cusolve_cli.sources import ArraySource, Header, Source

_OCTAVE_TABLES = re.compile(r"(?:float |bool )?(?:complex )?(?:matrix|scalar)")


def open_source(origin: Origin) -> Source:
    """Text has no header, so all of it is read here."""
    sample = sample_lines(text_lines(origin))
    if not sample:
        return _source(origin, _empty_array(origin), [])
    _refuse_octave_structures(origin)
    _refuse_printed_sparse(origin, sample)
    layout = find_layout(origin, sample)
    table = read_table(origin, layout)
    values = table.values()
    if layout.size_line and float(layout.size_line.cells[0]) != len(values):
        raise origin.invalid(
            f"{quoted(layout.size_line.text.strip())} is too short for a row, and is not the size of the "
            f"{shape_text(values.shape)} matrix below it. Is the file whole?",
            layout.size_line.line,
        )
    _refuse_bare_matrix_market(origin, values)
    warnings = [*layout.warnings, *remarks(table, values, sample)]
    return _source(origin, values, warnings)


def shows_numbers(origin: Origin) -> bool:
    """Whether most of the first lines are rows of numbers. Prose that quotes a few is not."""
    texts = [text for _, text in sample_lines(head_text(origin).split("\n"))]
    rows = [text for text in texts if len(re.findall(r"[^\W\d]", text)) < len(re.findall(r"\d", text))]
    return bool(rows) and 2 * choose_delimiter(rows)[1] >= len(texts)


def _source(origin: Origin, values: Array, warnings: list[str]) -> Source:
    is_column = values.shape[1:] == (1,) and values.size > 1
    values = values[:, 0] if is_column else values
    header = Header(origin.name, "csv", values.shape, values.dtype, may_be_column=is_column)
    source = ArraySource(values, header)
    source.warnings += [f"{origin.label}: {warning}" for warning in warnings] + cut_number_warnings(origin)
    return source


def _empty_array(origin: Origin) -> Array:
    declared = re.fullmatch(rf"{EMPTY_COMMENT}((?: \d{{1,9}}){{1,2}})\s*", head_text(origin))
    shape = tuple(map(int, declared[1].split())) if declared else ()
    if 0 not in shape:
        raise origin.invalid("it holds no numbers: every line is blank or a comment.")
    return np.empty(shape)


def read_table(origin: Origin, layout: Layout) -> Table:
    """Read it with decimal points. Where a comma is in doubt, read it with decimal commas too."""
    with_points = _attempt(origin, layout, ".")
    if isinstance(with_points, Table) and with_points.grouped is None:
        return with_points
    with_commas = _attempt(origin, layout, ",")
    if isinstance(with_points, RowError):
        if isinstance(with_commas, Table):
            return with_commas
        furthest = max(with_points, with_commas, key=lambda error: (error.line, error.column))
        raise origin.invalid(str(furthest), furthest.line)
    if isinstance(with_commas, RowError) or with_commas.real == with_points.real:
        return with_points
    if layout.delimiter == ";":
        return with_commas
    line, cell = with_points.grouped or (0, "")
    raise origin.invalid(
        f"{quoted(cell)} may have a decimal comma or a thousands separator, and no other cell tells. "
        "Save it with decimal points and no separators.",
        line,
    )


def _attempt(origin: Origin, layout: Layout, decimal: str) -> Table | RowError:
    try:
        return Table(origin, layout, decimal)
    except RowError as error:
        return error.with_traceback(None)


def _refuse_bare_matrix_market(origin: Origin, values: Array) -> None:
    if suffix_of(without_compression(origin.name)) in (".mtx", ".mm") and are_sized_triplets(values):
        raise origin.invalid(
            "it has the lines of a Matrix Market file, but no banner. Start it with a line such as "
            "`%%MatrixMarket matrix coordinate real general`."
        )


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
    labels = (text for text in text_lines(origin) if text.startswith(("# type: ", "# ndims: ")))
    first, *more = itertools.islice(labels, 2)
    if more or not _OCTAVE_TABLES.fullmatch(first.removeprefix("# type: ").strip()):
        raise origin.invalid(
            "it is in Octave's text format, and holds something other than one full matrix. "
            "Save it with `save -v7`."
        )
