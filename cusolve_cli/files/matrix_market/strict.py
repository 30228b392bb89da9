"""Parse Matrix Market entries line by line: slowly, but taking every spelling and naming every fault."""

import re
from typing import Any

import numpy as np

from cusolve_cli.files.matrix_market.header import Banner, without_comment
from cusolve_cli.files.messages import quoted, shape_text
from cusolve_cli.files.numbers import parse_integer, parse_real
from cusolve_cli.files.origin import Origin
from cusolve_cli.files.text import decode


def rewritten(origin: Origin, banner: Banner, block: bytes, first_line: int) -> bytes:
    """The block's entries as clean lines, one to a line."""
    lines = []
    for line, text in enumerate(decode(block).split("\n"), first_line):
        try:
            entries = _line_entries(without_comment(text).split(), banner)
        except ValueError as error:
            raise origin.invalid(str(error), line) from None
        lines += [" ".join(map(repr, entry)) + "\n" for entry in entries]
    return "".join(lines).encode()


def _line_entries(words: list[str], banner: Banner) -> list[list[Any]]:
    width = banner.indices + banner.numbers
    # In one row or one column the order of the values is the same however they are laid out.
    if not words or (width == 1 and not banner.indices and 1 in banner.shape):
        return [[_number(word, banner)] for word in words]
    if len(words) != width:
        raise ValueError(_wrong_width(words, banner))
    place = []
    if banner.indices:
        place.append(_index(words[0], "row", banner))
        place.append(_index(words[1], "column", banner) if banner.indices == 2 else 1)
    return [[*place, *(_number(word, banner) for word in words[banner.indices :])]]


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
    return index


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
