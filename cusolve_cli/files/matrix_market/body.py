"""The entries of a Matrix Market file.

SciPy's fast parser reads them all, but never from the file itself. It is fed block by block: a block
that is proved clean as it stands, and any other only once it has been parsed strictly and written anew.
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.io

from cusolve_cli.errors import CusolveError, InvalidInputError
from cusolve_cli.files.arrays import Array
from cusolve_cli.files.matrix_market.header import Banner
from cusolve_cli.files.matrix_market.screen import Screen
from cusolve_cli.files.matrix_market.strict import rewritten
from cusolve_cli.files.origin import Origin
from cusolve_cli.files.text import block_readers
from cusolve_cli.files.threads import map_in_order, thread_count

_PLAIN_SPELLING = bytes.maketrans(b"dD\t", b"ee ")
_LEADING_PLUS = re.compile(rb"\+(?<![^ \n]\+)(?=[0-9.])")
_IDLE_LINE = re.compile(rb"\n *(?:%[^\n]*)?(?=\n)")
_FEWEST_CORES_FOR_THREADS = 4


class Entries(NamedTuple):
    """Indices count from 0, and are empty in the array format."""

    rows: Array
    columns: Array
    values: Array


class _Clean(NamedTuple):
    text: bytes
    entries: int
    signs: Array | None
    """Which numbers have a minus, if one is a -0 in an array: SciPy adds those to 0, and so loses it."""


def read_entries(origin: Origin, banner: Banner) -> Entries:
    """As many as the size line declares, or all of a symmetric array that is stored whole."""
    feed = _Feed(origin, banner, banner.count)
    entries = feed.parse()
    if banner.symmetry and not banner.indices and banner.count != feed.found == banner.shape[0] ** 2:
        entries = _Feed(origin, banner, feed.found).parse()
    if entries is None:
        raise wrong_count(origin, banner, feed.found)
    return entries


def count_entries(origin: Origin, banner: Banner) -> int:
    return sum(block.entries for block in _clean_blocks(origin, banner))


def wrong_count(origin: Origin, banner: Banner, found: int) -> InvalidInputError:
    cause = "The file is cut short, or its" if found < banner.count else "Its"
    return origin.invalid(
        f"{banner.count} entries are declared, and {found} were found. {cause} size line is wrong.",
        banner.size_line,
    )


class _Feed:
    """The stream that SciPy reads. Its threads parse some blocks while ours screen the next."""

    def __init__(self, origin: Origin, banner: Banner, count: int) -> None:
        self.origin = origin
        self.banner = banner
        self.count = count
        self.found = 0
        self.fault: CusolveError | None = None
        self.pieces = self._pieces()
        self.signs: list[tuple[int, Array]] = []
        """For each block of an array that has a -0: how many numbers precede it, and which have a minus."""

    def parse(self) -> Entries | None:
        """None if the file has another number of entries."""
        nothing = np.empty(0, np.int32)
        if not self.count or 0 in self.banner.shape:
            self.found = sum(block.entries for block in _clean_blocks(self.origin, self.banner, trusted=0))
            empty = Entries(nothing, nothing, np.empty(0, self.banner.dtype))
            return empty if self.found == self.count else None
        try:
            parsed = scipy.io.mmread(self, spmatrix=False)
        except (ValueError, OverflowError) as error:
            self._explain(error)
            return None
        if self.fault is not None:
            raise self.fault
        if self.found != self.count:
            return None
        if self.banner.indices:
            return Entries(parsed.row, parsed.col, parsed.data)
        values = parsed.ravel()
        for start, signs in self.signs:
            numbers = values.view(np.float64)[start : start + signs.size]
            np.copysign(numbers, -1.0, out=numbers, where=signs)
        return Entries(nothing, nothing, values)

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


def _clean_blocks(origin: Origin, banner: Banner, trusted: int = 2**63) -> Iterator[_Clean]:
    """Blocks of clean lines. Past `trusted` entries every line is parsed strictly."""
    screen = Screen(banner.indices, banner.numbers, whole=banner.field == "integer")
    if banner.indices == 1 or banner.field == "unsigned-integer":
        trusted = 0
    line = banner.size_line + 1
    spread = map if origin.head_is_whole or _screening_threads() == 1 else map_in_order
    for block, lines, clean in spread(functools.partial(_screened, screen), _body_readers(origin, banner)):
        if clean is None or clean.entries > trusted:
            text = rewritten(origin, banner, block, line)
            loses_signs = not banner.indices and banner.dtype.kind in "fc" and b"-0.0" in text
            clean = _Clean(text, text.count(b"\n"), _minus_signs(text) if loses_signs else None)
        trusted -= clean.entries
        line += lines
        yield clean


def _screening_threads() -> int:
    """SciPy's own threads fill a few cores, and ours would only get in their way."""
    return thread_count() if thread_count() >= _FEWEST_CORES_FOR_THREADS else 1


def _body_readers(origin: Origin, banner: Banner) -> Iterator[Callable[[], bytes]]:
    readers = block_readers(origin, _screening_threads())
    heading = banner.size_line
    for read in readers:
        *skipped, body = read().split(b"\n", heading)
        heading -= len(skipped)
        if not heading:
            yield functools.partial(bytes, body)
            break
    yield from readers


def _screened(screen: Screen, read: Callable[[], bytes]) -> tuple[bytes, int, _Clean | None]:
    """The block, how many lines it has, and its clean form unless that takes a strict parsing."""
    text = block = read()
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
    return _IDLE_LINE.sub(b"", b"\n" + plain)[1:]
