"""The syntax of delimited text: comments, how a line is cut into cells, and what each cell is."""

import csv
import re

from cusolve_cli.files.text import UNSIGNED, parse_real

_SIGNED = rf"[+-]?{UNSIGNED}"
_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?")
_COMPLEX = re.compile(
    rf"(?:(?P<real>{_SIGNED})\s*(?=[+-]))?(?P<sign>\+-|[+-]?)\s*(?P<imag>{UNSIGNED})?\*?(?:im|[ij])",
    re.I | re.A,
)
# Fortran, C++ and Octave write (re,im). Julia and MATLAB put spaces around the sign.
_PAIR = re.compile(rf"\(\s*({_SIGNED})\s*,\s*([+-]?)({UNSIGNED})\s*\)", re.I)
_SPACED_SIGN = re.compile(rf"(?<=[\d.fn]) +([+-]) +(?={UNSIGNED}\*?[ij])", re.I)
# A full Fortran field leaves no space before the next one's minus.
_RUN_TOGETHER = re.compile(r"(?<=[ED][+-]\d\d)(?=-\d?\.\d+[ED][+-]\d\d(?![\d*ij]))", re.I)
_JULIA_SINGLE = re.compile(r"(\d\.\d+)f(?=-?\d)")
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?:[,'’\u00a0\u202f]\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?:[.'’\u00a0\u202f]\d{3})+(?:,\d+)?"),
}
_SPREADSHEET_ERROR = r"#(?:N/A|NV|DIV/0!|[A-ZÄÖÜ]{3,7}[!?]|#{2,}(?=[,;\t]))"
_COMMENT_LINE = rf"[^\S\n]*(?:(?!{_SPREADSHEET_ERROR})#|%|//|!|```|\*\*(?= *\n| +[A-Za-z])).*\n"
IDLE_LINES = rf"[\s,;|]*\n|{_COMMENT_LINE}"
TAB_RUNS = "\t+"
"""The delimiter of a table that is aligned by tabs."""
# As pandas, R and Julia write them, and Excel in English, German, French, Spanish, Italian and Dutch.
TRUTHS = dict.fromkeys(("true", "wahr", "vrai", "verdadero", "vero", "waar"), 1.0)
TRUTHS |= dict.fromkeys(("false", "falsch", "faux", "falso", "onwaar"), 0.0)
_END_COMMENT = re.compile(rf"(?<=[\d.ij)])\s+(?:(?!{_SPREADSHEET_ERROR})#|//|%\s+[^\W\d]).*")
_MISSING = re.compile(rf"n/?a|null|none|nil|missing|[-–—?.*]+|{_SPREADSHEET_ERROR}", re.I)
_LIKE_A_NUMBER = re.compile(r"[-+−–(\[{<>~≈$€£¥'=\s]*[.,]?\d")
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{2,4}(?:[ T].*)?|\d{4}-(?:\d\d|Q\d)|\d\d?:\d\d[\d:.]*")


def split_cells(line: str, delimiter: str) -> list[str]:
    """Cut a line into stripped cells. A delimiter of " " stands for any run of spaces and tabs."""
    if any(mark in line for mark in "#/%") and _LIKE_A_NUMBER.match(line):
        line = _END_COMMENT.sub("", line)
    if "(" in line and ";" not in line:
        line = _PAIR.sub(lambda pair: f"{pair[1]}{pair[2] or '+'}{pair[3]}j", line)
    if delimiter == " ":
        line = _RUN_TOGETHER.sub(" ", line.replace("\t", " ").strip())
        if " + " in line or " - " in line:
            line = _SPACED_SIGN.sub(r"\1", line)
    if delimiter == TAB_RUNS:
        return [cell for cell in split_cells(line, "\t") if cell]
    if '"' in line:
        try:
            return list(map(str.strip, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))))
        except csv.Error:  # As one cell it is no number, and is refused with its line.
            return [line]
    return line.split() if delimiter == " " else [cell.strip() for cell in line.split(delimiter)]


def parse_cell(cell: str, decimal: str) -> float | complex | None:
    """Parse a cell with `decimal` as the decimal mark. Return None if it is then no number."""
    if decimal == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    if cell.lower() in TRUTHS:
        return TRUTHS[cell.lower()]
    # Mathematica writes an exponent as *^.
    cell = _JULIA_SINGLE.sub(r"\1e", cell.replace("−", "-").replace("*^", "e"))
    if is_grouped(cell, decimal):
        cell = re.sub(rf"[^\d+\-{decimal}]", "", cell)
    if decimal == ",":
        if "." in cell or cell.endswith(","):
            return None
        cell = cell.replace(",", ".")
    real = parse_real(cell)
    return real if real is not None else _parse_complex(cell)


def is_grouped(cell: str, decimal: str) -> bool:
    """Whether it is a number with thousands separators."""
    return _GROUPED[decimal].fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    return parse_cell(cell, ".") is not None or parse_cell(cell, ",") is not None


def is_whole(cell: str) -> bool:
    return re.fullmatch(r"[+-]?[0-9]+", cell) is not None


def counts_from(cells: list[str], first: int) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, first))


def is_label(cell: str) -> bool:
    """Whether it is a name or a date. A spoilt number (5kg, $3) or a missing one (NA) is not."""
    is_name = cell and not (_LIKE_A_NUMBER.match(cell) or is_missing(cell) or is_number(cell))
    return bool(is_name or _DATE_OR_TIME.fullmatch(cell))


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell) is not None


def _parse_complex(cell: str) -> complex | None:
    # NumPy writes brackets. In a spreadsheet, brackets around a real number mean a minus.
    bare = cell[1:-1].strip() if cell.startswith("(") and cell.endswith(")") else cell
    match = _COMPLEX.fullmatch(bare)
    if match is None or not (match["real"] or match["imag"] or match["sign"]):
        return None
    imaginary = parse_real(match["sign"][-1:] + (match["imag"] or "1"))
    real = parse_real(match["real"] or "0")
    return None if real is None or imaginary is None else complex(real, imaginary)


def trimmed(cells: list[str]) -> list[str]:
    """Drop the empty cells that trailing delimiters make."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]
