"""Matrix Market: array and coordinate, with every field and symmetry.

SciPy's fast parser reads the entries, but never from the file itself, since it takes 1.5D+02 for 1.5. It is
fed block by block: a block that is proved clean as it stands, and any other once it is parsed and rewritten.
"""

import errno
import functools
import io
import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.io
from scipy import sparse

from cusolve_cli.errors import CusolveError, InvalidInputError
from cusolve_cli.files import assembly
from cusolve_cli.files.arrays import Array, DeferredSource, as_double, is_sparse, on_host
from cusolve_cli.files.formats import MATRIX_MARKET_BANNER
from cusolve_cli.files.matrix_market_screen import Screen
from cusolve_cli.files.origin import Origin, Reading, quoted, shape_text
from cusolve_cli.files.text import (
    BLANK_LINES,
    block_readers,
    cut_number_warnings,
    decode,
    lines_of,
    map_in_order,
    numbered_lines,
    parse_integer,
    parse_real,
    thread_count,
)
from cusolve_cli.sources import Header, Source

# The format has no one-dimensional arrays, so this comment marks a column that was written from one.
_VECTOR_COMMENT = "% cusolve: a vector"
_FIELD_DTYPES = {
    "real": "f8",
    "complex": "c16",
    "integer": "i8",
    "unsigned-integer": "u8",
    "pattern": "f8",
}
_SYNONYMS = {
    "double": "real",
    "float": "real",
    "single": "real",
    "int": "integer",
    "dense": "array",
    "sparse": "coordinate",
    "skew": "skew-symmetric",
    "skewsymmetric": "skew-symmetric",
    "unsymmetric": "general",
    "asymmetric": "general",
}
_BANNER_WORDS = (
    ("object", ("matrix", "vector")),
    ("format", ("coordinate", "array")),
    ("field", tuple(_FIELD_DTYPES)),
    ("symmetry", ("general", "symmetric", "skew-symmetric", "hermitian")),
)
_PLAIN_SPELLING = bytes.maketrans(b"dD\t", b"ee ")
_LEADING_PLUS = re.compile(rb"\+(?<![^ \n]\+)(?=[0-9.])")
_IDLE_LINES = re.compile(rb"(?:\n *[%#].*|\n\s*(?=\n)){1,1000}")
# Blank lines, and comments that can be neither the banner nor the mark of a vector.
_IDLE_HEADING = rf"{BLANK_LINES}|[^\S\n]*(?:#|%(?!.*(?i:market|cusolve))).*\n"
_FEWEST_CORES_FOR_THREADS = 4
# A file up to this size is parsed to its end even when it cannot be whole, for the more exact message.
_COUNTED_BYTES = 1_000_000
_BLOCK_ENTRIES = 1 << 20


@dataclass(frozen=True)
class _Banner:
    field: str
    symmetry: str | None
    shape: tuple[int, int]
    indices: int
    """How many indices open each line: 2, 1 for a sparse vector, or 0 in the array format."""
    count: int
    """How many entries must follow."""
    size_line: int
    is_vector: bool

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_FIELD_DTYPES[self.field])

    @property
    def numbers(self) -> int:
        """How many numbers make one value."""
        return {"pattern": 0, "complex": 2}.get(self.field, 1)


def _read_banner(origin: Origin) -> _Banner:
    words: list[str] = []
    is_vector = False
    for number, line in numbered_lines(origin, _IDLE_HEADING):
        if not words and (banner := MATRIX_MARKET_BANNER.match(line)):
            words = _banner_words(origin, banner[1], number)
        elif content := _without_comment(line):
            if not words:
                raise origin.invalid(f"{quoted(content)} stands before the %%MatrixMarket banner.", number)
            return _with_sizes(origin, words, content, number, is_vector)
        is_vector |= line.strip() == _VECTOR_COMMENT
    raise origin.invalid("it ends before its size line. The file is cut short.")


def _without_comment(line: str) -> str:
    content = line.partition("%")[0].strip()
    # A percent sign right after a number is no comment, and must not vanish.
    if content and line.lstrip()[len(content) :].startswith("%"):
        return line.strip()
    return "" if content.startswith("#") else content


def _banner_words(origin: Origin, text: str, line: int) -> list[str]:
    words = [_SYNONYMS.get(word, word) for word in text.lower().replace("_", "-").split()]
    words += ["general"] if len(words) == 3 else []
    if len(words) != 4:
        raise origin.invalid(
            f"the banner has {len(words)} words after %%MatrixMarket. "
            "It takes four, such as `matrix coordinate real general`.",
            line,
        )
    for word, (role, known) in zip(words, _BANNER_WORDS, strict=True):
        if word not in known:
            raise origin.invalid(
                f"the banner's {role} is {quoted(word)}. It must be {' or '.join(known)}.", line
            )
    if words[1:3] == ["array", "pattern"]:
        raise origin.invalid("the banner says `array pattern`, but a pattern needs coordinates.", line)
    if words[2:] == ["unsigned-integer", "skew-symmetric"]:
        raise origin.invalid("a matrix of unsigned integers cannot be skew-symmetric.", line)
    return words


def _with_sizes(origin: Origin, words: list[str], text: str, line: int, is_vector: bool) -> _Banner:
    kind, layout, field, symmetry = words
    parsed = [parse_integer(word) for word in text.split()]
    sizes = [size for size in parsed if size is not None and 0 <= size < 2**62]
    indices = 0 if layout == "array" else 1 if kind == "vector" and len(sizes) == 2 else 2
    if indices == 1 or (indices == 0 and len(sizes) == 1):
        sizes.insert(1, 1)
        parsed.insert(1, 1)
    # Some writers give an array's size line a count too.
    counted_array = indices == 0 and len(sizes) == 3 and sizes[2] == sizes[0] * sizes[1]
    if sizes != parsed or (len(sizes) != (3 if indices else 2) and not counted_array):
        wanted = "rows, columns and entries" if indices else "rows and columns"
        raise origin.invalid(f"the size line is {quoted(text)}. The {layout} format needs {wanted}.", line)
    rows, columns = sizes[:2]
    if symmetry != "general" and rows != columns:
        raise origin.invalid(
            f"a {symmetry} matrix is square, and this is {shape_text((rows, columns))}.", line
        )
    if symmetry == "hermitian" and field != "complex":
        symmetry = "symmetric"
    stored = {"general": rows * columns, "skew-symmetric": rows * (rows - 1) // 2}
    count = sizes[2] if indices else stored.get(symmetry, rows * (rows + 1) // 2)
    declared = None if symmetry == "general" else symmetry
    is_vector = is_vector and columns == 1 and not indices
    return _Banner(field, declared, (rows, columns), indices, count, line, is_vector)


class _Entries(NamedTuple):
    """Indices count from 0, and are empty in the array format."""

    rows: Array
    columns: Array
    values: Array


class _Clean(NamedTuple):
    text: bytes
    entries: int
    signs: Array | None
    """Which numbers have a minus, if one is a -0 in an array: SciPy adds those to 0, and so loses it."""


def _read_entries(origin: Origin, banner: _Banner) -> _Entries:
    """As many as the size line declares, or all of a symmetric array that is stored whole."""
    feed = _Feed(origin, banner, banner.count)
    entries = feed.parse()
    if banner.symmetry and not banner.indices and banner.count != feed.found == banner.shape[0] ** 2:
        entries = _Feed(origin, banner, feed.found).parse()
    if entries is None:
        raise _wrong_count(origin, banner, feed.found)
    return entries


def _count_entries(origin: Origin, banner: _Banner) -> int:
    return sum(block.entries for block in _clean_blocks(origin, banner))


def _wrong_count(origin: Origin, banner: _Banner, found: int) -> InvalidInputError:
    cause = "The file is cut short, or its" if found < banner.count else "Its"
    return origin.invalid(
        f"{banner.count} entries are declared, and {found} were found. {cause} size line is wrong.",
        banner.size_line,
    )


class _Feed:
    """The stream that SciPy reads. Its threads parse some blocks while ours screen the next."""

    def __init__(self, origin: Origin, banner: _Banner, count: int) -> None:
        self.origin = origin
        self.banner = banner
        self.count = count
        self.found = 0
        self.fault: CusolveError | None = None
        self.pieces = self._pieces()
        self.signs: list[tuple[int, Array]] = []
        """For each block of an array that has a -0: how many numbers precede it, and which have a minus."""

    def parse(self) -> _Entries | None:
        """None if the file has another number of entries."""
        nothing = np.empty(0, np.int32)
        if not self.count or 0 in self.banner.shape:
            self.found = sum(block.entries for block in _clean_blocks(self.origin, self.banner, trusted=0))
            empty = _Entries(nothing, nothing, np.empty(0, self.banner.dtype))
            return empty if self.found == self.count else None
        try:
            parsed = scipy.io.mmread(self, spmatrix=False)
        except (ValueError, OverflowError) as error:
            self._explain(error)
            return None
        except RuntimeError as error:
            if str(error) != os.strerror(errno.EAGAIN):
                raise
            raise MemoryError from error  # There was no room for a thread's stack.
        if self.fault is not None:
            raise self.fault
        if self.found != self.count:
            return None
        if self.banner.indices:
            return _Entries(parsed.row, parsed.col, parsed.data)
        values = parsed.ravel()
        for start, signs in self.signs:
            numbers = values.view(np.float64)[start : start + signs.size]
            np.copysign(numbers, -1.0, out=numbers, where=signs)
        return _Entries(nothing, nothing, values)

    def read(self, size: int = -1) -> bytes:
        """A whole block, whatever size is asked for: SciPy takes it, and saves a thousand calls."""
        return next(self.pieces, b"") if size else b""

    def _pieces(self) -> Iterator[bytes]:
        banner = self.banner
        layout = "coordinate" if banner.indices else "array"
        sizes = (*banner.shape, self.count) if banner.indices else (self.count, 1)
        yield f"%%MatrixMarket matrix {layout} {banner.field} general\n{' '.join(map(str, sizes))}\n".encode()
        try:
            for block in _clean_blocks(self.origin, banner):
                if block.signs is not None:
                    self.signs.append((self.found * banner.numbers, block.signs))
                self.found += block.entries
                if block.entries and self.found <= self.count:
                    yield block.text
        except CusolveError as error:
            self.fault = error  # Kept, so that it need not pass through C++ while threads are at work.

    def _explain(self, error: Exception) -> None:
        """Raise the file's own fault, unless that is only its number of entries."""
        out_of_range = re.match(r"Line (\d+): .*out of (?:bounds|range)", str(error))
        if out_of_range:
            # The screen leaves ranges to SciPy. Read its block strictly, for the file's own line number.
            for _ in _clean_blocks(self.origin, self.banner, trusted=int(out_of_range[1]) - 3):
                pass
        for _ in self.pieces:
            pass
        if self.fault is not None:
            raise self.fault from None
        if self.found == self.count:
            raise self.origin.invalid(f"its entries cannot be read ({error}).") from error


def _clean_blocks(origin: Origin, banner: _Banner, trusted: int = 2**63) -> Iterator[_Clean]:
    """Blocks of clean lines. Past `trusted` entries every line is parsed strictly."""
    screen = Screen(banner.indices, banner.numbers, whole=banner.field == "integer")
    if banner.indices == 1 or banner.field == "unsigned-integer":
        trusted = 0
    line = banner.size_line + 1
    spread = map if origin.head_is_whole or _screening_threads() == 1 else map_in_order
    for block, lines, clean in spread(functools.partial(_screened, screen), _body_readers(origin, banner)):
        if clean is None or clean.entries > trusted:
            text = _rewritten(origin, banner, block, line)
            loses_signs = not banner.indices and banner.dtype.kind in "fc" and b"-0.0" in text
            clean = _Clean(text, text.count(b"\n"), _minus_signs(text) if loses_signs else None)
        trusted -= clean.entries
        line += lines
        yield clean


def _screening_threads() -> int:
    """SciPy's own threads fill a few cores, and ours would only get in their way."""
    return thread_count() if thread_count() >= _FEWEST_CORES_FOR_THREADS else 1


def _body_readers(origin: Origin, banner: _Banner) -> Iterator[Callable[[], bytes]]:
    readers = block_readers(origin, _screening_threads())
    heading = banner.size_line
    for read in readers:
        block = read()
        if (lines := block.count(b"\n")) >= heading:
            yield functools.partial(bytes, block.split(b"\n", heading)[-1])
            break
        heading -= lines
    yield from readers


def _screened(screen: Screen, read: Callable[[], bytes]) -> tuple[bytes, int, _Clean | None]:
    """The block, how many lines it has, and its clean form unless that takes a strict parsing."""
    text = block = read()
    if block.isspace():
        return block, block.count(b"\n"), _Clean(b"", 0, None)
    proof = screen.prove_clean(text)
    if proof is None:
        text = _tidied(block)
        proof = screen.prove_clean(text)
    lines = proof.lines if proof and text is block else block.count(b"\n")
    if proof is None:
        return block, lines, None
    return block, lines, _Clean(text, proof.lines, _minus_signs(text) if proof.has_minus_zero else None)


def _minus_signs(clean: bytes) -> Array:
    characters = np.frombuffer(b" " + clean, np.uint8)
    in_number = characters > ord(" ")
    signs: Array = characters[1:][in_number[1:] > in_number[:-1]] == ord("-")
    return signs


def _tidied(block: bytes) -> bytes:
    """The same entries without the usual quirks, so that a large file that has them stays fast."""
    plain = _LEADING_PLUS.sub(b"", block.translate(_PLAIN_SPELLING))
    return _IDLE_LINES.sub(b"", b"\n" + plain)[1:]


def read(origin: Origin, reading: Reading) -> Source:
    banner = _read_banner(origin)
    shortest = 2 * banner.count * (banner.indices + banner.numbers)
    if not origin.compression and shortest > origin.size:
        if origin.size > _COUNTED_BYTES:
            raise origin.invalid(
                f"{banner.count} entries are declared, and its {origin.size} bytes cannot hold them. "
                "The file is cut short, or its size line is wrong."
            )
        raise _wrong_count(origin, banner, _count_entries(origin, banner))
    entries = banner.count * (2 if banner.symmetry else 1) if banner.indices else None
    shape = banner.shape[:1] if banner.is_vector else banner.shape
    header = Header(origin.name, "mtx", shape, banner.dtype, entries=entries, symmetry=banner.symmetry)
    if banner.indices:
        source = DeferredSource(origin, header, functools.partial(_read_sparse, origin, banner))
    else:
        source = DeferredSource(origin, header, lambda _: _read_dense(origin, banner).reshape(shape))
    source.warnings += cut_number_warnings(origin)
    return source


def _read_sparse(origin: Origin, banner: _Banner, warnings: list[str]) -> Any:
    assembly.require_room(origin, banner.shape, banner.count * (3 if banner.symmetry else 1), banner.dtype)
    entries = _read_entries(origin, banner)
    if banner.field == "pattern":  # A place that is named twice still holds a 1.
        places = assembly.from_entries(origin, banner.shape, entries, None, []).tocoo()
        entries = _Entries(places.row, places.col, np.ones(places.nnz))
    return assembly.from_entries(origin, banner.shape, entries, banner.symmetry, warnings)


def _read_dense(origin: Origin, banner: _Banner) -> Array:
    size = math.prod(banner.shape)
    copies = 2 if banner.symmetry else 1
    origin.require_memory(copies * size * banner.dtype.itemsize, f"a {shape_text(banner.shape)} matrix")
    values = _read_entries(origin, banner).values
    if banner.symmetry is None:
        return values.reshape(banner.shape, order="F")
    if values.size == banner.count:
        assembly.require_negatable(origin, values, banner.symmetry)
        matrix = _from_triangle(values, banner.shape[0], banner.symmetry)
    else:
        matrix = values.reshape(banner.shape, order="F")
        rows, columns = np.tril_indices(len(matrix), -1)
        assembly.require_equal_mirror(origin, matrix, rows, columns, banner.symmetry)
    assembly.require_fitting_diagonal(origin, np.arange(len(matrix)), matrix.diagonal(), banner.symmetry)
    return matrix


def _from_triangle(values: Array, size: int, symmetry: str) -> Array:
    matrix = np.zeros((size, size), values.dtype, order="F")
    start = 0
    for column in range(size):
        top = column + (symmetry == "skew-symmetric")
        part = values[start : start + size - top]
        matrix[column, top:] = assembly.mirror_of(part, symmetry)
        matrix[top:, column] = part
        start += part.size
    return matrix


def _rewritten(origin: Origin, banner: _Banner, block: bytes, first_line: int) -> bytes:
    """The block's entries as clean lines. This is slow, but takes every spelling and names every fault."""
    lines = []
    for line, text in lines_of(decode(block), first_line, rf"{BLANK_LINES}|[^\S\n]*[%#].*\n"):
        try:
            entries = _line_entries(_without_comment(text).split(), banner)
        except ValueError as error:
            raise origin.invalid(str(error), line) from None
        lines += [" ".join(map(repr, entry)) + "\n" for entry in entries]
    return "".join(lines).encode()


def _line_entries(words: list[str], banner: _Banner) -> list[list[Any]]:
    width = banner.indices + banner.numbers
    # In one row or one column the order of the values is the same however they are laid out.
    if width == 1 and not banner.indices and 1 in banner.shape:
        return [[_number(word, banner)] for word in words]
    if len(words) != width:
        raise ValueError(_wrong_width(words, banner))
    place = []
    if banner.indices:
        place.append(_index(words[0], "row", banner))
        place.append(_index(words[1], "column", banner) if banner.indices == 2 else 1)
    return [[*place, *(_number(word, banner) for word in words[banner.indices :])]]


def _index(word: str, axis: str, banner: _Banner) -> int:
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


def _number(word: str, banner: _Banner) -> float:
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


def _wrong_width(words: list[str], banner: _Banner) -> str:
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


def write(path: str, array: Any) -> None:
    array = as_double(on_host(array), "mtx")
    field = {"f": "real", "c": "complex"}.get(array.dtype.kind, "integer")
    if field == "integer":
        too_large = array.dtype == np.uint64 and array.size and array.max() >= 2**63
        field = "unsigned-integer" if too_large else field
        array = array.astype(np.uint64 if too_large else np.int64, copy=False)
    if is_sparse(array):
        array = array.tocoo()
        head = f"coordinate {field} general\n{array.shape[0]} {array.shape[1]} {array.nnz}\n"
    elif array.ndim == 2:
        head = f"array {field} general\n{array.shape[0]} {array.shape[1]}\n"
    else:
        head = f"array {field} general\n{_VECTOR_COMMENT}\n{array.size} 1\n"
    values = array.data if is_sparse(array) else array.ravel("F")
    with open(path, "wb") as stream:
        stream.write(f"%%MatrixMarket matrix {head}".encode())
        for start in range(0, values.size, _BLOCK_ENTRIES):
            part = slice(start, start + _BLOCK_ENTRIES)
            if is_sparse(array):
                block = sparse.coo_array((values[part], (array.row[part], array.col[part])), array.shape)
            else:
                block = values[part, None]
            stream.write(_entry_lines(block, field))


def _entry_lines(block: Any, field: str) -> memoryview:
    """SciPy formats into memory, so that a failed write raises here and not among its threads."""
    buffer = io.BytesIO()
    scipy.io.mmwrite(buffer, block, field=field, symmetry="general")
    buffer.seek(0)
    while buffer.readline().startswith(b"%"):
        pass  # The loop ends having read the size line.
    return buffer.getbuffer()[buffer.tell() :]
