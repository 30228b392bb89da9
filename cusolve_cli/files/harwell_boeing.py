"""Harwell-Boeing and Rutherford-Boeing: assembled matrices and right-hand sides, in Fortran's fields."""

import functools
import itertools
import re
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli.files import assembly
from cusolve_cli.files.arrays import Array, DeferredSource
from cusolve_cli.files.origin import Origin, Reading, quoted, shape_text
from cusolve_cli.files.text import cut_number_warnings, numbered_lines, parse_real
from cusolve_cli.sources import Header, Source

_FORMAT = re.compile(
    r"\((?:(?P<scale>[+-]?\d)P,?)?(?P<repeat>\d{0,4})\(?(?:(?P<gap>\d)X,?)?(?:(?P<inner_scale>[+-]?\d)P,?)?"
    r"(?P<letter>I|ES|EN|[EDFG])(?P<width>\d{1,3})(?:\.(?P<decimals>\d{1,3})(?:E\d)?)?(?:,(?P<tail>\d)X)?\)?\)",
    re.A,
)
_NOT_PLAIN = re.compile(r"[^0-9eE+\-. ]")
_TYPE_LINE = re.compile(r"\s*([rcpiq][suhzr][ae])\s+(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})(?:\s+\d+)?\s*", re.I)
_RIGHT_SIDE_LINE = re.compile(r"\s*([fm])[a-z ]{0,2}\s*(\d{1,18})(?:\s+(\d{1,18}))?\s*", re.I)
_FORMATS = re.compile(r"\((?:[^()]|\([^()]*\))*\)")
_FORMAT_ROLES = ("pointers", "indices", "values", "right-hand side")
_SYMMETRIES = {"s": "symmetric", "h": "hermitian", "z": "skew-symmetric"}


class _FieldFormat(NamedTuple):
    text: str
    per_line: int
    width: int
    letter: str
    decimals: int
    scale: int


def _parse_format(text: str) -> _FieldFormat | None:
    match = _FORMAT.fullmatch(text.upper().replace(" ", ""))
    if match is None:
        return None
    number = {name: int(value or 0) for name, value in match.groupdict().items() if name != "letter"}
    width = number["gap"] + number["width"] + number["tail"]
    scale = number["scale"] or number["inner_scale"]
    return _FieldFormat(text, number["repeat"] or 1, width, match["letter"], number["decimals"], scale)


class _FieldReader:
    """Reads numbers in fixed-width fields, as a format such as (16I5) or (1P,5D16.9) lays them out."""

    def __init__(self, origin: Origin, lines: Iterator[tuple[int, str]], warnings: list[str]) -> None:
        self.origin = origin
        self.lines = lines
        self.warnings = warnings
        self.doubted = False

    def read(self, layout: _FieldFormat, count: int, what: str) -> Array:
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

    def _fields(self, text: str, layout: _FieldFormat, wanted: int, line: int, what: str) -> list[Any]:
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
        self, words: list[str], numbers: list[Any], layout: _FieldFormat, line: int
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


def _plain_words(text: str, layout: _FieldFormat, wanted: int) -> list[Any] | None:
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


def _number(word: str, layout: _FieldFormat) -> float | None:
    if layout.letter == "I":
        return int(word) if re.fullmatch(r"[+-]?[0-9]{1,18}", word) else None
    # Old compilers wrote a blank for an exponent's plus sign.
    word = re.sub(r"(?<=[EeDd]) (?=\d)", "+", word)
    if layout.letter == "F" and layout.scale and not re.search("[a-zA-Z]", word):
        word += f"e{-layout.scale}"
    return parse_real(word)


class _File:
    """Parses the header at once, and the matrix or its right-hand side when asked."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        lines = list(itertools.islice(numbered_lines(self.origin), 5))
        # The title may be blank, so the type is on the second or third line that holds anything.
        at = next((at for at, (_, text) in enumerate(lines[:3]) if _TYPE_LINE.fullmatch(text)), None)
        if at is None or at + 1 == len(lines):
            raise origin.invalid(
                "a Harwell-Boeing header has a type and three sizes here, as in `RUA 5 5 13`.", 3
            )
        self._read_type(*lines[at])
        self.formats_line, formats = lines[at + 1]
        self.formats = _FORMATS.findall(formats)
        self.right_side = _RIGHT_SIDE_LINE.fullmatch(lines[at + 2][1]) if at + 2 < len(lines) else None
        self.header_end = lines[at + 2][0] if self.right_side else self.formats_line
        self.dtype = np.dtype({"c": complex, "i": np.int64}.get(self.field, float))

    def _read_type(self, line: int, text: str) -> None:
        code, *sizes = text.lower().split()
        self.field = code[0]
        self.shape = (int(sizes[0]), int(sizes[1]))
        self.count = int(sizes[2])
        self.symmetry = _SYMMETRIES.get("s" if code[1] == "h" and self.field != "c" else code[1])
        if code[2] == "e":
            raise self.origin.invalid(f"type {code.upper()} is an elemental matrix. Assemble it first.", line)
        if self.field == "q":
            raise self.origin.invalid(f"type {code.upper()} keeps its values in another file.", line)
        if self.symmetry and self.shape[0] != self.shape[1]:
            raise self.origin.invalid(
                f"a {self.symmetry} matrix is square, and this is {shape_text(self.shape)}.", line
            )
        if not self.origin.compression and self.count + self.shape[1] > self.origin.size:
            raise self.origin.invalid(
                f"it is cut short: {self.origin.size} bytes cannot hold the {self.shape[1]} columns and "
                f"{self.count} entries that are declared.",
                line,
            )

    def read_matrix(self, warnings: list[str]) -> Any:
        assembly.require_room(self.origin, self.shape, 3 * self.count, self.dtype)
        reader, entries = self._past_matrix(warnings)
        if not self.right_side:
            line, text = next(reader.lines, (0, ""))
            if line and re.match(r"\s*[+-]?\.?\d", text):
                raise self.origin.invalid(f"more numbers follow the {self.count} declared entries.", line)
        return assembly.from_entries(self.origin, self.shape, entries, self.symmetry, warnings)

    def right_hand_side(self) -> Source | None:
        if not self.right_side or not int(self.right_side[2]):
            return None
        shape = (self.shape[0], int(self.right_side[2]))
        stored = int(self.right_side[3] or 0) if self.right_side[1] in "mM" else None
        header = Header(self.origin.name, "hb", shape, np.result_type(self.dtype, float), "rhs")
        source = DeferredSource(self.origin, header, functools.partial(self._read_right_side, header, stored))
        source.warnings += cut_number_warnings(self.origin)
        return source

    def _read_right_side(self, header: Header, stored: int | None, warnings: list[str]) -> Array:
        rows, columns = header.shape
        self.origin.require_memory(2 * rows * columns * header.dtype.itemsize, "its right-hand side")
        reader, _ = self._past_matrix(warnings)
        # With only three formats, the last one serves the right-hand side too.
        layout = self._format("right-hand side" if len(self.formats) > 3 else "values")
        if stored is None:
            values = self._values(reader, layout, rows * columns, "right-hand side values")
            return values.astype(header.dtype).reshape(header.shape, order="F")
        places = self._places(reader, header.shape, stored)
        dense = np.zeros(header.shape, header.dtype)
        np.add.at(dense, places, self._values(reader, layout, stored, "right-hand side values"))
        return dense

    def _past_matrix(self, warnings: list[str]) -> tuple[_FieldReader, tuple[Array, Array, Array]]:
        lines = itertools.dropwhile(
            lambda numbered: numbered[0] <= self.header_end, numbered_lines(self.origin)
        )
        reader = _FieldReader(self.origin, lines, warnings)
        rows, columns = self._places(reader, self.shape, self.count)
        if self.field == "p" or not self.count:
            return reader, (rows, columns, np.ones(self.count, self.dtype))
        values = self._values(reader, self._format("values"), self.count, "values")
        if self.field == "i" and values.dtype.kind == "f":
            whole = (np.abs(values) < 2**63) & (values == np.round(values))
            if not whole.all():
                raise self.origin.invalid(f"its type says integer, but it holds {values[whole.argmin()]}.")
        return reader, (rows, columns, values.astype(self.dtype, copy=False))

    def _places(self, reader: _FieldReader, shape: tuple[int, ...], count: int) -> tuple[Array, Array]:
        pointers = reader.read(self._format("pointers"), shape[1] + 1, "column pointers")
        if pointers[0] != 1 or pointers[-1] != count + 1 or np.any(np.diff(pointers) < 0):
            raise self.origin.invalid(
                f"the column pointers must rise from 1 to {count + 1}, for {count} entries. "
                f"They run from {pointers[0]} to {pointers[-1]}, or fall on the way."
            )
        rows = reader.read(self._format("indices"), count, "row indices")
        if (outside := (rows < 1) | (rows > shape[0])).any():
            raise self.origin.invalid(
                f"row index {rows[outside.argmax()]}, of entry {outside.argmax() + 1}, "
                f"lies outside 1 to {shape[0]}."
            )
        index = assembly.index_dtype(*shape)
        return (rows - 1).astype(index), np.repeat(np.arange(shape[1], dtype=index), np.diff(pointers))

    def _values(self, reader: _FieldReader, layout: _FieldFormat, count: int, what: str) -> Array:
        if self.field != "c":
            return reader.read(layout, count, what)
        return reader.read(layout, 2 * count, f"parts of complex {what}").astype(float).view(complex)

    def _format(self, role: str) -> _FieldFormat:
        position = _FORMAT_ROLES.index(role)
        if position >= len(self.formats):
            raise self.origin.invalid(f"there is no Fortran format for the {role}.", self.formats_line)
        layout = _parse_format(self.formats[position])
        if layout is None or (position < 2 and layout.letter != "I"):
            raise self.origin.invalid(
                f"{quoted(self.formats[position])} is no Fortran format for the {role}. "
                "One looks like (16I5) or (1P,4E20.12).",
                self.formats_line,
            )
        return layout


def read(origin: Origin, reading: Reading) -> Source:
    file = _File(origin)
    entries = file.count * (2 if file.symmetry else 1)
    header = Header(origin.name, "hb", file.shape, file.dtype, entries=entries, symmetry=file.symmetry)
    matrix = DeferredSource(origin, header, file.read_matrix)
    matrix.warnings += cut_number_warnings(origin)
    matrix.find_right_hand_side = file.right_hand_side
    return matrix
