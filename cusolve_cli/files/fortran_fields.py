"""Numbers in fixed-width fields, as a Fortran format such as (16I5) or (1P,5D16.9) lays them out."""

import re
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli.files.arrays import Array
from cusolve_cli.files.messages import quoted
from cusolve_cli.files.numbers import parse_real
from cusolve_cli.files.origin import Origin

_FORMAT = re.compile(
    r"\((?:(?P<scale>[+-]?\d)P,?)?(?P<repeat>\d{0,4})\(?(?:(?P<gap>\d)X,?)?(?:(?P<inner_scale>[+-]?\d)P,?)?"
    r"(?P<letter>I|ES|EN|[EDFG])(?P<width>\d{1,3})(?:\.(?P<decimals>\d{1,3})(?:E\d)?)?(?:,(?P<tail>\d)X)?\)?\)",
    re.A,
)
_NOT_PLAIN = re.compile(r"[^0-9eE+\-. ]")


class FieldFormat(NamedTuple):
    text: str
    per_line: int
    width: int
    letter: str
    decimals: int
    scale: int


def parse_format(text: str) -> FieldFormat | None:
    match = _FORMAT.fullmatch(text.upper().replace(" ", ""))
    if match is None:
        return None
    number = {name: int(value or 0) for name, value in match.groupdict().items() if name != "letter"}
    width = number["gap"] + number["width"] + number["tail"]
    scale = number["scale"] or number["inner_scale"]
    return FieldFormat(text, number["repeat"] or 1, width, match["letter"], number["decimals"], scale)


class FieldReader:
    def __init__(self, origin: Origin, lines: Iterator[tuple[int, str]], warnings: list[str]) -> None:
        self.origin = origin
        self.lines = lines
        self.warnings = warnings
        self.doubted = False

    def read(self, layout: FieldFormat, count: int, what: str) -> Array:
        """The next `count` numbers, which start on a new line."""
        numbers: array[Any] = array("q" if layout.letter == "I" else "d")
        while len(numbers) < count:
            line, text = next(self.lines, (0, ""))
            if not line:
                raise self.origin.invalid(
                    f"it is cut short: {count} {what} are declared, {len(numbers)} found."
                )
            wanted = min(layout.per_line, count - len(numbers))
            numbers.extend(
                _plain_words(text, layout, wanted) or self._fields(text, layout, wanted, line, what)
            )
        return np.array(numbers)

    def _fields(self, text: str, layout: FieldFormat, wanted: int, line: int, what: str) -> list[Any]:
        # Many writers ignore the widths that they declare, so spaces count first.
        words = text.split()
        numbers = [_number(word, layout) for word in words]
        if len(words) != wanted or None in numbers:
            words = [text[n * layout.width : (n + 1) * layout.width].strip() for n in range(wanted)]
            numbers = [_number(word, layout) for word in words]
        if None in numbers:
            word = words[numbers.index(None)]
            found = f"{quoted(word)} is not a number" if word else f"field {numbers.index(None) + 1} is blank"
            raise self.origin.invalid(f"{found}, among the {what} in the format {layout.text}.", line)
        if layout.letter != "I" and not self.doubted:
            self._doubt_implied_scale(words, numbers, layout, line)
        return numbers

    def _doubt_implied_scale(
        self, words: list[str], numbers: list[Any], layout: FieldFormat, line: int
    ) -> None:
        """Fortran would rescale these, and C readers would not. Their writers nearly always meant C's way."""
        for word, number in zip(words, numbers, strict=True):
            no_point = layout.decimals and "." not in word
            no_exponent = layout.scale and layout.letter != "F" and not re.search(r"[\d.][a-zA-Z+-]", word)
            if number and np.isfinite(number) and (no_point or no_exponent):
                self.doubted = True
                self.warnings.append(
                    f"{self.origin.label}, line {line}: {quoted(word)} and its like are read as written, "
                    f"though under {layout.text} Fortran would move the decimal point."
                )
                return


def _plain_words(text: str, layout: FieldFormat, wanted: int) -> list[Any] | None:
    """The quick way, for a line of ordinary numbers with spaces between them."""
    words = text.replace("D", "E").split()
    if len(words) != wanted or layout.scale or _NOT_PLAIN.search(" ".join(words)):
        return None
    try:
        if layout.letter == "I":
            return list(map(int, words)) if max(map(len, words)) < 19 else None
        return list(map(float, words)) if text.count(".") == wanted else None
    except ValueError:
        return None


def _number(word: str, layout: FieldFormat) -> float | None:
    if layout.letter == "I":
        return int(word) if re.fullmatch(r"[+-]?[0-9]{1,18}", word) else None
    # Old compilers wrote a blank for an exponent's plus sign.
    word = re.sub(r"(?<=[EeDd]) (?=\d)", "+", word)
    if layout.letter == "F" and layout.scale and not re.search("[a-zA-Z]", word):
        word += f"e{-layout.scale}"
    return parse_real(word)
