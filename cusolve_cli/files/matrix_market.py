"""Matrix Market: array and coordinate, with every field and symmetry.

SciPy's fast parser reads the entries, but never from the file itself, since it takes 1.5D+02 for 1.5. It is
fed block by block: a block that is proved clean as it stands, and any other once it is parsed and rewritten.
"""

import functools
import io
import math
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import scipy.io
from scipy import sparse

from cusolve_cli.errors import CusolveError, InvalidInputError
from cusolve_cli.files import assembly, text
from cusolve_cli.files.matrix_market_screen import Clean, Screen
from cusolve_cli.files.origin import Origin, quoted, shape_text
from cusolve_cli.files.reading import Reading
from cusolve_cli.memory import usable_cores
from cusolve_cli.sources import Array, DeferredSource, Header, Source, as_double, is_sparse, on_host

# The format has no one-dimensional arrays, so this comment marks a column that was written from one.
_VECTOR_COMMENT = "% cusolve: a vector"
_FIELD_DTYPES = {"real": "f8", "complex": "c16", "integer": "i8", "unsigned-integer": "u8", "pattern": "f8"}
_SYNONYMS = {
    **{"dense": "array", "sparse": "coordinate", "int": "integer"},
    **dict.fromkeys(("double", "float", "single"), "real"),
    **dict.fromkeys(("skew", "skewsymmetric"), "skew-symmetric"),
    **dict.fromkeys(("unsymmetric", "asymmetric"), "general"),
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
_IDLE_BODY = rf"{text.BLANK_LINES}|[^\S\n]*[%#].*\n"
# Blank lines, and comments that can be neither the banner nor the mark of a vector.
_IDLE_HEADING = rf"{text.BLANK_LINES}|[^\S\n]*(?:#|%(?!.*(?i:market|cusolve))).*\n"
# On fewer cores, our threads would only get in the way of SciPy's. More threads would queue for the GIL.
_FEWEST_THREADS, _MOST_THREADS = 4, 8
_BLOCK_ENTRIES = 1 << 20


class _Banner(NamedTuple):
    """What the banner and the size line declare."""

    field: str
    symmetry: str | None
    shape: tuple[int, int]
    indices: int
    """How many indices open each line: 2, 1 for a sparse vector, or 0 in the array format."""
    numbers: int
    """How many numbers make one value."""
    entries: int
    size_line: int
    is_vector: bool
    dtype: np.dtype[Any]


def read(origin: Origin, reading: Reading) -> Source:
    banner = _read_banner(origin)
    if not origin.compression and 2 * banner.entries * (banner.indices + banner.numbers) > origin.size:
        raise _wrong_count(origin, banner, _count_entries(origin, banner))  # Before any room is set aside.
    entries = banner.entries * (2 if banner.symmetry else 1) if banner.indices else None
    shape = banner.shape[:1] if banner.is_vector else banner.shape
    header = Header(origin.name, "mtx", shape, banner.dtype, entries=entries, symmetry=banner.symmetry)
    load = functools.partial(_read_sparse if banner.indices else _read_dense, origin, banner)
    return DeferredSource(origin, header, load, text.cut_number_warnings(origin))


def _read_banner(origin: Origin) -> _Banner:
    words: list[str] = []
    is_vector = False
    for line, content in text.numbered_lines(origin, _IDLE_HEADING):
        if not words and (banner := text.MATRIX_MARKET_BANNER.match(content)):
            words = _banner_words(origin, banner[1], line)
        elif sizes := _without_comment(content):
            if not words:
                raise origin.invalid(f"{quoted(sizes)} stands before the %%MatrixMarket banner.", line)
            return _with_sizes(origin, words, sizes, line, is_vector)
        is_vector |= content.strip() == _VECTOR_COMMENT
    raise origin.invalid("it ends before its size line. The file is cut short.")


def _without_comment(line: str) -> str:
    """Strip a comment. A percent sign right after a number starts none, and stays to be refused."""
    content = line.partition("%")[0].strip()
    if content and line.lstrip()[len(content) :].startswith("%"):
        return line.strip()
    return "" if content.startswith("#") else content


def _banner_words(origin: Origin, banner: str, line: int) -> list[str]:
    words = [_SYNONYMS.get(word, word) for word in banner.lower().replace("_", "-").split()]
    words += ["general"] if len(words) == 3 else []
    if len(words) != 4:
        rule = "It takes four, such as `matrix coordinate real general`."
        raise origin.invalid(f"the banner has {len(words)} words after %%MatrixMarket. {rule}", line)
    for word, (role, known) in zip(words, _BANNER_WORDS, strict=True):
        if word not in known:
            choices = " or ".join(known)
            raise origin.invalid(f"the banner's {role} is {quoted(word)}. It must be {choices}.", line)
    if words[1:3] == ["array", "pattern"]:
        raise origin.invalid("the banner says `array pattern`, but a pattern needs coordinates.", line)
    if words[2:] == ["unsigned-integer", "skew-symmetric"]:
        raise origin.invalid("a matrix of unsigned integers cannot be skew-symmetric.", line)
    return words


def _with_sizes(origin: Origin, words: list[str], content: str, line: int, is_vector: bool) -> _Banner:
    kind, layout, field, symmetry = words
    sizes = [-1 if size is None else size for size in map(text.parse_integer, content.split())]
    indices = 0 if layout == "array" else 1 if kind == "vector" and len(sizes) == 2 else 2
    if indices == 1 or (indices == 0 and len(sizes) == 1):
        sizes.insert(1, 1)
    if indices == 0 and len(sizes) == 3 and sizes[2] == sizes[0] * sizes[1]:  # Some writers add a count.
        sizes.pop()
    if len(sizes) != (3 if indices else 2) or not all(0 <= size < 2**62 for size in sizes):
        wanted = "rows, columns and entries" if indices else "rows and columns"
        raise origin.invalid(f"the size line is {quoted(content)}. The {layout} format needs {wanted}.", line)
    rows, columns = shape = sizes[0], sizes[1]
    declared = assembly.declared_symmetry(origin, symmetry, shape, field == "complex", line)
    stored = {"general": rows * columns, "skew-symmetric": rows * (rows - 1) // 2}
    entries = sizes[2] if indices else stored.get(symmetry, rows * (rows + 1) // 2)
    numbers, dtype = {"pattern": 0, "complex": 2}.get(field, 1), np.dtype(_FIELD_DTYPES[field])
    is_vector = is_vector and columns == 1 and not indices and not declared
    return _Banner(field, declared, shape, indices, numbers, entries, line, is_vector, dtype)


def _read_entries(origin: Origin, banner: _Banner) -> assembly.Entries:
    """Read the declared entries, or all of a symmetric array that is stored whole."""
    feed, nothing = _Feed(origin, banner), np.empty(0, np.int32)
    parsed = _parsed(feed) if banner.entries and 0 not in banner.shape else None
    found = _count_entries(origin, banner) if parsed is None else feed.found
    if feed.fault or (parsed is None and found == banner.entries > 0):
        raise feed.fault or origin.invalid("its entries cannot be read.")
    if found != banner.entries:
        if banner.symmetry and not banner.indices and found == banner.shape[0] ** 2:
            return _read_entries(origin, banner._replace(entries=found))
        raise _wrong_count(origin, banner, found)
    if parsed is None:
        return nothing, nothing, np.empty(0, banner.dtype)
    for start, signs in feed.signs:
        numbers = parsed.ravel().view(np.float64)[start : start + signs.size]
        np.copysign(numbers, -1.0, out=numbers, where=signs)
    return (parsed.row, parsed.col, parsed.data) if banner.indices else (nothing, nothing, parsed.ravel())


def _count_entries(origin: Origin, banner: _Banner) -> int:
    """Count the entries, and refuse the first that is out of range with its line number."""
    return sum(block.entries for block in _clean_blocks(origin, banner, checks_ranges=True))


def _heading(banner: _Banner, count: int) -> bytes:
    """Make the banner and the size line for SciPy, which is to neither mirror nor reshape the entries."""
    layout, sizes = ("coordinate", (*banner.shape, count)) if banner.indices else ("array", (count, 1))
    return f"%%MatrixMarket matrix {layout} {banner.field} general\n{' '.join(map(str, sizes))}\n".encode()


def _parsed(stream: Any) -> Any:
    """Parse by SciPy. Return None if an index or an integer is out of range, or the count is wrong."""
    try:
        return scipy.io.mmread(stream, spmatrix=False)
    except (ValueError, OverflowError):  # The caller looks for the fault, to give the file's own line number.
        return None
    except RuntimeError as error:  # It could not start a thread, for lack of room for the stack.
        raise MemoryError from error


def _wrong_count(origin: Origin, banner: _Banner, found: int) -> InvalidInputError:
    counts = f"{banner.entries} entries are declared, and {found} were found."
    cause = "The file is cut short, or its" if found < banner.entries else "Its"
    return origin.invalid(f"{counts} {cause} size line is wrong.", banner.size_line)


class _Feed:
    """The stream that SciPy reads. Its threads parse some blocks while ours screen the next."""

    def __init__(self, origin: Origin, banner: _Banner) -> None:
        self.pieces, self.found = self._pieces(origin, banner), 0
        self.fault: CusolveError | None = None
        self.signs: list[tuple[int, Array]] = []
        """For each block of an array that has a -0: how many numbers precede it, and which have a minus."""

    def read(self, size: int = -1) -> bytes:
        """Give a whole block, whatever size is asked for. SciPy takes it, which saves a thousand calls."""
        return next(self.pieces, b"") if size else b""

    def _pieces(self, origin: Origin, banner: _Banner) -> Iterator[bytes]:
        yield _heading(banner, banner.entries)
        try:
            for block in _clean_blocks(origin, banner):
                if block.has_minus_zero:
                    self.signs.append((self.found * banner.numbers, _minus_signs(block.lines)))
                self.found += block.entries
                if block.entries and self.found <= banner.entries:
                    yield block.lines
        except CusolveError as error:
            self.fault = error  # Kept, so that it need not pass through C++ while threads are at work.


def _clean_blocks(origin: Origin, banner: _Banner, checks_ranges: bool = False) -> Iterator[Clean]:
    """Yield the file's entries in clean blocks. The screen itself leaves ranges to SciPy."""
    is_strict = banner.indices == 1 or banner.field == "unsigned-integer" or 0 in banner.shape
    line = banner.size_line + 1
    for block, lines, clean in _screened_blocks(origin, banner):
        if clean and clean.entries and checks_ranges and not is_strict:
            is_strict = _parsed(io.BytesIO(_heading(banner, clean.entries) + clean.lines)) is None
        yield _rewritten(origin, banner, block, line) if not clean or (is_strict and clean.entries) else clean
        line += lines


def _screened_blocks(origin: Origin, banner: _Banner) -> Iterator[tuple[bytes, int, Clean | None]]:
    """Screen the blocks below the size line in order, on threads that work a few blocks ahead."""
    screen = Screen(banner.indices, banner.numbers, whole=banner.field == "integer")
    cores = 1 if origin.head_is_whole else usable_cores()
    threads = 1 if cores < _FEWEST_THREADS else min(cores, _MOST_THREADS)
    readers, heading = text.block_readers(origin, threads), banner.size_line
    for read in readers:
        if (lines := (block := read()).count(b"\n")) >= heading:
            yield _screened(screen, functools.partial(bytes, block.split(b"\n", heading)[-1]))
            break
        heading -= lines
    if threads == 1:
        yield from (_screened(screen, read) for read in readers)
        return
    pending: deque[Future[tuple[bytes, int, Clean | None]]] = deque()
    with ThreadPoolExecutor(threads) as pool:  # Its `map` would read every block at once.
        for read in readers:
            pending.append(pool.submit(_screened, screen, read))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _screened(screen: Screen, read: Callable[[], bytes]) -> tuple[bytes, int, Clean | None]:
    """Return the block, its number of lines, and its clean form unless that takes a strict parsing."""
    if (block := read()).isspace():
        return block, block.count(b"\n"), Clean(b"", 0, False)
    if clean := screen.prove_clean(block):
        return block, clean.entries, clean
    # Without the usual quirks it may be clean, so that a large file that has them stays fast.
    tidy = _IDLE_LINES.sub(b"", b"\n" + _LEADING_PLUS.sub(b"", block.translate(_PLAIN_SPELLING)))[1:]
    return block, block.count(b"\n"), screen.prove_clean(tidy)


def _minus_signs(clean: bytes) -> Array:
    characters = np.frombuffer(b" " + clean, np.uint8)
    in_number = characters > ord(" ")
    return np.asarray(characters[1:][in_number[1:] > in_number[:-1]] == ord("-"))


def _read_sparse(origin: Origin, banner: _Banner, warnings: list[str]) -> Any:
    assembly.require_room(origin, banner.shape, banner.entries * (3 if banner.symmetry else 1), banner.dtype)
    entries = _read_entries(origin, banner)
    if banner.field == "pattern":  # A place that is named twice still holds a 1.
        places = assembly.from_entries(origin, banner.shape, entries, None, []).tocoo()
        entries = places.row, places.col, np.ones(places.nnz)
    return assembly.from_entries(origin, banner.shape, entries, banner.symmetry, warnings)


def _read_dense(origin: Origin, banner: _Banner, warnings: list[str]) -> Array:
    needed = (2 if banner.symmetry else 1) * math.prod(banner.shape) * banner.dtype.itemsize
    origin.require_memory(needed, f"a {shape_text(banner.shape)} matrix")
    _, _, values = _read_entries(origin, banner)
    if banner.symmetry is None:
        return values if banner.is_vector else values.reshape(banner.shape, order="F")
    if values.size == banner.entries:
        assembly.require_negatable(origin, values, banner.symmetry)
        matrix = np.zeros(banner.shape, values.dtype, order="F")
        upper = ~np.tri(len(matrix), k=0 if banner.symmetry == "skew-symmetric" else -1, dtype=bool)
        matrix[upper], matrix.T[upper] = assembly.mirror_of(values, banner.symmetry), values
    else:
        matrix = values.reshape(banner.shape, order="F")
        rows, columns = np.tril_indices(len(matrix), -1)
        assembly.require_equal_mirror(origin, matrix, rows, columns, banner.symmetry)
    assembly.require_fitting_diagonal(origin, np.arange(len(matrix)), matrix.diagonal(), banner.symmetry)
    return matrix


def _rewritten(origin: Origin, banner: _Banner, block: bytes, first_line: int) -> Clean:
    """Parse the block and write it again. This is slow, but takes every spelling and names every fault."""
    lines = []
    for line, content in text.lines_of(text.decode(block), first_line, _IDLE_BODY):
        try:
            entries = _line_entries(_without_comment(content).split(), banner)
        except ValueError as error:
            raise origin.invalid(str(error), line) from None
        lines += [" ".join(map(repr, entry)) + "\n" for entry in entries]
    clean = "".join(lines).encode()
    return Clean(clean, len(lines), not banner.indices and b"-0.0" in clean)


def _line_entries(words: list[str], banner: _Banner) -> list[list[Any]]:
    width, field = banner.indices + banner.numbers, banner.field
    # In one row or one column the order of the values is the same however they are laid out.
    if width == 1 and not banner.indices and 1 in banner.shape:
        return [[_number(word, banner)] for word in words]
    if not banner.indices and len(words) > width:
        rule = f"The {field} array format takes one value per line, column by column."
        raise ValueError(f"it has {len(words)} values on one line. {rule}")
    if len(words) != width:
        found = f"{quoted(' '.join(words))} has {len(words)} fields, where {field} entries have {width}."
        if field == "real" and len(words) == width + 1:
            found += " If the values are complex, say so in the banner."
        elif len(words) < width:
            found += " Fields are parted by spaces; or is the file cut short?"
        raise ValueError(found)
    place = [_index(word, axis, banner) for axis, word in enumerate(words[: banner.indices])]
    place += [1] if banner.indices == 1 else []
    return [[*place, *(_number(word, banner) for word in words[banner.indices :])]]


def _index(word: str, axis: int, banner: _Banner) -> int:
    index, name = text.parse_integer(word), f"the {('row', 'column')[axis]} index"
    if index is None:
        raise ValueError(f"{name} {quoted(word)} is not a whole number.")
    if index == 0:
        raise ValueError(f"{name} is 0, but Matrix Market indices start at 1. Add 1 to every index.")
    if not 1 <= index <= banner.shape[axis]:
        raise ValueError(f"{name} {index} lies outside the declared {shape_text(banner.shape)}.")
    return index


def _number(word: str, banner: _Banner) -> float:
    value = text.parse_real(word)
    if value is None:
        hint = " It has a decimal comma: write a point." if re.fullmatch(r"[+-]?\d*,\d\S*", word) else ""
        raise ValueError(f"{quoted(word)} is not a number.{hint}")
    if banner.dtype.kind not in "iu":
        return value
    whole, limits = text.parse_integer(word), np.iinfo(banner.dtype)
    if whole is None or not limits.min <= whole <= limits.max:
        fault = "is not an integer" if whole is None else "does not fit in 64 bits"
        raise ValueError(f"{quoted(word)} {fault}, but the banner says {banner.field}. Change that to real.")
    return whole


def write(path: str, array: Any) -> None:
    array = as_double(on_host(array), "mtx")
    is_large = array.dtype == np.uint64 and array.size and array.max() >= 2**63
    field = {"f": "real", "c": "complex"}.get(array.dtype.kind, "unsigned-integer" if is_large else "integer")
    array = array.astype(_FIELD_DTYPES[field], copy=False)
    if is_sparse(array):
        array = array.tocoo()
        values, head = array.data, "coordinate {} general\n{} {} {}".format(field, *array.shape, array.nnz)
    else:
        sizes = "{} {}".format(*array.shape) if array.ndim == 2 else f"{_VECTOR_COMMENT}\n{array.size} 1"
        values, head = array.ravel("F"), f"array {field} general\n{sizes}"
    with open(path, "wb") as stream:
        stream.write(f"%%MatrixMarket matrix {head}\n".encode())
        for start in range(0, values.size, _BLOCK_ENTRIES):
            part = slice(start, start + _BLOCK_ENTRIES)
            if is_sparse(array):
                block = sparse.coo_array((values[part], (array.row[part], array.col[part])), array.shape)
            else:
                block = values[part, None]
            stream.write(_entry_lines(block, field))


def _entry_lines(block: Any, field: str) -> memoryview:
    """Let SciPy format into memory, so that a failed write raises here and not among its threads."""
    buffer = io.BytesIO()
    scipy.io.mmwrite(buffer, block, field=field, symmetry="general")
    buffer.seek(0)
    while buffer.readline().startswith(b"%"):
        pass  # The loop ends having read the size line.
    return buffer.getbuffer()[buffer.tell() :]
