"""The banner and the size line of a Matrix Market file."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cusolve_cli.files.detection import MATRIX_MARKET_BANNER
from cusolve_cli.files.messages import quoted, shape_text
from cusolve_cli.files.numbers import parse_integer
from cusolve_cli.files.origin import Origin
from cusolve_cli.files.text import text_lines

# The format has no one-dimensional arrays, so this comment marks a column that was written from one.
VECTOR_COMMENT = "% cusolve: a vector"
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


@dataclass(frozen=True)
class Banner:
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


def read_banner(origin: Origin) -> Banner:
    words: list[str] = []
    is_vector = False
    for number, line in enumerate(text_lines(origin), 1):
        if not words and (banner := MATRIX_MARKET_BANNER.match(line)):
            words = _banner_words(origin, banner[1], number)
        elif content := without_comment(line):
            if not words:
                raise origin.invalid(f"{quoted(content)} stands before the %%MatrixMarket banner.", number)
            return _with_sizes(origin, words, content, number, is_vector)
        is_vector |= line.strip() == VECTOR_COMMENT
    raise origin.invalid("it ends before its size line. The file is cut short.")


def without_comment(line: str) -> str:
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


def _with_sizes(origin: Origin, words: list[str], text: str, line: int, is_vector: bool) -> Banner:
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
    return Banner(field, declared, (rows, columns), indices, count, line, is_vector)
