"""The entries of a Matrix Market file, block by block: clean blocks by SciPy, the others line by line."""

import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.io

from cusolve_cli.files.arrays import Array
from cusolve_cli.files.matrix_market_header import Banner, without_comment
from cusolve_cli.files.matrix_market_screen import count_clean_lines
from cusolve_cli.files.numbers import parse_integer, parse_real
from cusolve_cli.files.origin import Origin, shape_text
from cusolve_cli.files.text import decode, line_blocks, quoted

_PLAIN_SPELLING = bytes.maketrans(b"dD\t", b"ee ")
_LEADING_PLUS = re.compile(rb"\+(?<![^ \n]\+)(?=[0-9.])")
_IDLE_LINE = re.compile(rb"\n *(?:%[^\n]*)?(?=\n)")


class Entries(NamedTuple):
    """Indices count from 0, and are empty in the array format."""

    rows: Array
    columns: Array
    values: Array


def entry_blocks(origin: Origin, banner: Banner) -> Iterator[Entries]:
    line = 1
    for block in line_blocks(origin):
        start = 0
        while line <= banner.size_line and start < len(block):
            start = block.index(b"\n", start) + 1
            line += 1
        if not (block := block[start:]):
            continue
        if (entries := _parse_clean(block, banner)) is not None:
            line += entries.values.size
        else:
            entries = _parse_clean(_tidied(block), banner) or _parse_lines(origin, banner, block, line)
            line += block.count(b"\n")
        yield entries


def _tidied(block: bytes) -> bytes:
    """The same entries without the usual quirks, so that a large file that has them stays fast."""
    plain = _LEADING_PLUS.sub(b"", block.translate(_PLAIN_SPELLING))
    return _IDLE_LINE.sub(b"", b"\n" + plain)[1:]


def _parse_clean(block: bytes, banner: Banner) -> Entries | None:
    if banner.indices == 1 or banner.field == "unsigned-integer" or 0 in banner.shape:
        return None
    count = count_clean_lines(block, banner.indices, banner.numbers, whole=banner.field == "integer")
    if not count:
        return None
    layout, sizes = ("coordinate", (*banner.shape, count)) if banner.indices else ("array", (count, 1))
    head = f"%%MatrixMarket matrix {layout} {banner.field} general\n{' '.join(map(str, sizes))}\n"
    try:
        parsed = scipy.io.mmread(_Feed(head.encode(), block), spmatrix=False)
    except (ValueError, OverflowError):
        return None  # An index or an integer is out of range. The careful parser will name its line.
    if banner.indices:
        return Entries(parsed.row, parsed.col, parsed.data)
    return Entries(np.empty(0, int), np.empty(0, int), parsed.ravel())


class _Feed(io.RawIOBase):
    """Hands SciPy whole pieces. From a BytesIO it would take a thousand bytes at a time."""

    def __init__(self, *pieces: bytes) -> None:
        self.pieces = iter(pieces)

    def read(self, size: int | None = -1) -> bytes:
        return next(self.pieces, b"") if size else b""


def _parse_lines(origin: Origin, banner: Banner, block: bytes, first_line: int) -> Entries:
    rows: list[int] = []
    columns: list[int] = []
    values: list[Any] = []
    width = banner.indices + banner.numbers
    # In one row or one column the order of the values is the same however they are laid out.
    any_layout = width == 1 and not banner.indices and 1 in banner.shape
    for line, text in enumerate(decode(block).split("\n"), first_line):
        if not (words := without_comment(text).split()):
            continue
        try:
            if any_layout:
                values += [_number(word, banner) for word in words]
                continue
            if len(words) != width:
                raise ValueError(_wrong_width(words, banner))
            if banner.indices:
                rows.append(_index(words[0], "row", banner))
                columns.append(_index(words[1], "column", banner) if banner.indices == 2 else 0)
            parts = [_number(word, banner) for word in words[banner.indices :]]
            values.append(complex(*parts) if len(parts) == 2 else parts[0] if parts else 1.0)
        except ValueError as error:
            raise origin.invalid(str(error), line) from None
    return Entries(np.array(rows, np.int64), np.array(columns, np.int64), np.array(values, banner.dtype))


def _index(word: str, axis: str, banner: Banner) -> int:
    index = parse_integer(word)
    if index is None:
        raise ValueError(f"the {axis} index {quoted(word)} is not a whole number.")
    if index == 0:
        raise ValueError(
            f"the {axis} index is 0, but Matrix Market indices start at 1. Add 1 to every index."
        )
    if not 1 <= index <= banner.shape[axis == "column"]:
        raise ValueError(f"the {axis} index {index} lies outside the declared {shape_text(banner.shape)}.")
    return index - 1


def _number(word: str, banner: Banner) -> float:
    value = parse_real(word)
    if value is None:
        hint = " It has a decimal comma: write a point." if re.fullmatch(r"[+-]?\d*,\d\S*", word) else ""
        raise ValueError(f"{quoted(word)} is not a number.{hint}")
    if banner.dtype.kind not in "iu":
        return value
    whole, limits = parse_integer(word), np.iinfo(banner.dtype)
    if whole is None or not limits.min <= whole <= limits.max:
        fault = "is not an integer" if whole is None else "does not fit in 64 bits"
        raise ValueError(f"{quoted(word)} {fault}, but the banner says {banner.field}. Change that to real.")
    return whole


def _wrong_width(words: list[str], banner: Banner) -> str:
    width = banner.indices + banner.numbers
    if not banner.indices and len(words) > width:
        return (
            f"it has {len(words)} values on one line. The {banner.field} array format takes one value "
            "per line, column by column."
        )
    hint = ""
    if banner.field == "real" and len(words) == width + 1:
        hint = " If the values are complex, say so in the banner."
    elif len(words) < width:
        hint = " Fields are parted by spaces; or is the file cut short?"
    return (
        f"{quoted(' '.join(words))} has {len(words)} fields, where {banner.field} entries have {width}.{hint}"
    )
