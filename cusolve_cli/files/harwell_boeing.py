"""Harwell-Boeing and Rutherford-Boeing: assembled matrices and right-hand sides, in Fortran's fields."""

import functools
import itertools
import re
from array import array
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli.files import assembly
from cusolve_cli.files.origin import Origin, quoted
from cusolve_cli.files.reading import Reading
from cusolve_cli.files.text import cut_number_warnings, numbered_lines, parse_real
from cusolve_cli.sources import Array, DeferredSource, Header, Source

_FORMAT = re.compile(
    r"\((?:(?P<scale>[+-]?\d)P,?)?(?P<repeat>\d{0,4})\(?(?:(?P<gap>\d)X,?)?(?:(?P<inner>[+-]?\d)P,?)?"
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


class _FieldReader:
    """Reads numbers in fixed-width fields, as a format such as (16I5) or (1P,5D16.9) lays them out."""

    def __init__(self, origin: Origin, after_line: int, warnings: list[str]) -> None:
        self.origin, self.warnings, self.has_warned = origin, warnings, False
        self.lines = itertools.dropwhile(lambda numbered: numbered[0] <= after_line, numbered_lines(origin))

    def read(self, layout: _FieldFormat, count: int, what: str) -> Array:
        """Read the next `count` numbers, which start on a new line."""
        numbers: array[Any] = array("q" if layout.letter == "I" else "d")
        while (found := len(numbers)) < count:
            line, text = next(self.lines, (0, ""))
            if not line:
                raise self.origin.invalid(f"it is cut short: {count} {what} are declared, {found} found.")
            wanted = min(layout.per_line, count - found)
            quick = _plain_words(text, layout, wanted)
            numbers.extend(quick or self._fields(text, layout, wanted, line, what))
        return np.array(numbers)

    def _fields(self, text: str, layout: _FieldFormat, wanted: int, line: int, what: str) -> list[Any]:
        # Many writers ignore the widths that they declare, so spaces count first.
        words = text.split()
        numbers: list[Any] = [_number(word, layout) for word in words]
        if len(words) != wanted or None in numbers:
            words = [text[n * layout.width : (n + 1) * layout.width].strip() for n in range(wanted)]
            numbers = [_number(word, layout) for word in words]
        if None in numbers:
            word = words[numbers.index(None)]
            found = f"{quoted(word)} is not a number" if word else f"field {numbers.index(None) + 1} is blank"
            raise self.origin.invalid(f"{found}, among the {what} in the format {layout.text}.", line)
        # Fortran would rescale these, and C readers would not. Their writers nearly always meant C's way.
        for word, number in zip(words, numbers, strict=True) if layout.letter != "I" else ():
            no_point = layout.decimals and "." not in word
            no_exponent = layout.scale and layout.letter != "F" and not re.search(r"[\d.][a-zA-Z+-]", word)
            if (no_point or no_exponent) and not self.has_warned and number and np.isfinite(number):
                self.has_warned = True
                self.warnings.append(
                    f"{self.origin.label}, line {line}: {quoted(word)} and its like are read as written, "
                    f"though under {layout.text} Fortran would move the decimal point."
                )
        return numbers


def _plain_words(text: str, layout: _FieldFormat, wanted: int) -> list[Any] | None:
    """Parse a line of ordinary numbers with spaces between them, quickly. None for any other line."""
    words = text.replace("D", "E").split()
    if len(words) != wanted or layout.scale or _NOT_PLAIN.search(" ".join(words)):
        return None
    try:
        if layout.letter == "I":
            return list(map(int, words)) if max(map(len, words)) < 19 else None
        return list(map(float, words)) if text.count(".") == wanted else None
    except ValueError:  # The slow way reads the line, or names the fault.
        return None


def _number(word: str, layout: _FieldFormat) -> float | None:
    if layout.letter == "I":
        return int(word) if re.fullmatch(r"[+-]?[0-9]{1,18}", word) else None
    # Old compilers wrote a blank for an exponent's plus sign.
    word = re.sub(r"(?<=[EeDd]) (?=\d)", "+", word)
    if layout.letter == "F" and layout.scale and not re.search("[a-zA-Z]", word):
        word += f"e{-layout.scale}"
    return parse_real(word)


class HarwellBoeingSource(DeferredSource):
    """Parses the header at once, and the matrix or its right-hand side when asked."""

    def __init__(self, origin: Origin, reading: Reading) -> None:
        lines = list(itertools.islice(numbered_lines(origin), 5))
        # The title may be blank, so the type is on the second or third line that holds anything.
        at = next((at for at, (_, text) in enumerate(lines[:3]) if _TYPE_LINE.fullmatch(text)), None)
        if at is None or at + 1 == len(lines):
            raise origin.invalid("a Harwell-Boeing header has a type and three sizes, as `RUA 5 5 13`.", 3)
        (line, text), (self.formats_line, formats) = lines[at : at + 2]
        self.formats = _FORMATS.findall(formats)
        self.right_side = _RIGHT_SIDE_LINE.fullmatch(lines[at + 2][1]) if at + 2 < len(lines) else None
        self.header_end = lines[at + 2][0] if self.right_side else self.formats_line
        code, rows, columns, count, *_ = text.lower().split()
        self.field, self.count, shape = code[0], int(count), (int(rows), int(columns))
        if code[2] == "e":
            raise origin.invalid(f"type {code.upper()} is an elemental matrix. Assemble it first.", line)
        if self.field == "q":
            raise origin.invalid(f"type {code.upper()} keeps its values in another file.", line)
        word = _SYMMETRIES.get(code[1], "general")
        symmetry = assembly.declared_symmetry(origin, word, shape, self.field == "c", line)
        if not origin.compression and self.count + shape[1] > origin.size:
            declared = f"the {shape[1]} columns and {self.count} entries that are declared"
            raise origin.invalid(f"it is cut short: {origin.size} bytes cannot hold {declared}.", line)
        dtype = np.dtype({"c": complex, "i": np.int64}.get(self.field, float))
        header = Header(origin.name, "hb", shape, dtype, None, self.count * (2 if symmetry else 1), symmetry)
        super().__init__(origin, header, self._read_matrix, cut_number_warnings(origin))
        self.origin = origin

    def _read_matrix(self, warnings: list[str]) -> Any:
        assembly.require_room(self.origin, self.header.shape, 3 * self.count, self.header.dtype)
        reader, entries = self._past_matrix(warnings)
        line, text = next(reader.lines, (0, ""))
        if not self.right_side and re.match(r"\s*[+-]?\.?\d", text):
            raise self.origin.invalid(f"more numbers follow the {self.count} declared entries.", line)
        return assembly.from_entries(self.origin, self.header.shape, entries, self.header.symmetry, warnings)

    def right_hand_side(self) -> Source | None:
        if not self.right_side or not int(self.right_side[2]):
            return None
        shape = (self.header.shape[0], int(self.right_side[2]))
        stored = int(self.right_side[3] or 0) if self.right_side[1] in "mM" else None
        header = Header(self.origin.name, "hb", shape, np.result_type(self.header.dtype, float), "rhs")
        load = functools.partial(self._read_right_side, header, stored)
        return DeferredSource(self.origin, header, load, cut_number_warnings(self.origin))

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

    def _past_matrix(self, warnings: list[str]) -> tuple[_FieldReader, assembly.Entries]:
        reader = _FieldReader(self.origin, self.header_end, warnings)
        rows, columns = self._places(reader, self.header.shape, self.count)
        if self.field == "p" or not self.count:
            return reader, (rows, columns, np.ones(self.count, self.header.dtype))
        values = self._values(reader, self._format("values"), self.count, "values")
        if self.field == "i" and values.dtype.kind == "f":
            whole = (np.abs(values) < 2**63) & (values == np.round(values))
            if not whole.all():
                raise self.origin.invalid(f"its type says integer, but it holds {values[whole.argmin()]}.")
        return reader, (rows, columns, values.astype(self.header.dtype, copy=False))

    def _places(self, reader: _FieldReader, shape: tuple[int, ...], count: int) -> tuple[Array, Array]:
        pointers = reader.read(self._format("pointers"), shape[1] + 1, "column pointers")
        if pointers[0] != 1 or pointers[-1] != count + 1 or np.any(np.diff(pointers) < 0):
            raise self.origin.invalid(
                f"the column pointers must rise from 1 to {count + 1}, for {count} entries. "
                f"They run from {pointers[0]} to {pointers[-1]}, or fall on the way."
            )
        rows = reader.read(self._format("indices"), count, "row indices")
        if (outside := (rows < 1) | (rows > shape[0])).any():
            at, size = outside.argmax(), shape[0]
            raise self.origin.invalid(f"row index {rows[at]}, of entry {at + 1}, lies outside 1 to {size}.")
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
        text = self.formats[position]
        match = _FORMAT.fullmatch(text.upper().replace(" ", ""))
        if match is None or (position < 2 and match["letter"] != "I"):
            cause = f"{quoted(text)} is no Fortran format for the {role}."
            raise self.origin.invalid(f"{cause} One looks like (16I5) or (1P,4E20.12).", self.formats_line)
        number = {name: int(value or 0) for name, value in match.groupdict().items() if name != "letter"}
        width, scale = number["gap"] + number["width"] + number["tail"], number["scale"] or number["inner"]
        return _FieldFormat(text, number["repeat"] or 1, width, match["letter"], number["decimals"], scale)
