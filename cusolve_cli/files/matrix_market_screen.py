"""Prove that a block of Matrix Market lines is clean, in a fraction of the time that parsing it takes.

SciPy's parser reads as much of a number as it understands and ignores the rest of the line, so it may
see only lines that match the grammar below to their end.

Each class of characters becomes a bit mask, one bit a byte. A further mask holds one cursor for each
line, and all the cursors move at once: a shift steps them over one character, and an addition carries
them across a whole run. A cursor that meets the wrong character is dropped. The block is clean if every
line's cursor reaches that line's end.
"""

import numpy as np

from cusolve_cli.files.arrays import Array

_PIECE_BYTES = 1 << 19  # Small enough to stay in the processor's cache.
_ONE, _TOP_BIT = np.uint64(1), np.uint64(63)


def count_clean_lines(block: bytes, indices: int, numbers: int, whole: bool) -> int | None:
    """How many lines the block has, if each holds exactly so many indices and numbers. Otherwise None."""
    lines = start = 0
    while start < len(block):
        end = block.find(b"\n", start + _PIECE_BYTES) + 1 or len(block)
        piece = _Piece(np.frombuffer(block, np.uint8, end - start, start))
        if not piece.is_clean(indices, numbers, whole):
            return None
        lines += int(np.bitwise_count(piece.line_end).sum())
        start = end
    return lines


class _Piece:
    def __init__(self, text: Array) -> None:
        self.text = text
        self.flags = np.zeros(-(-(text.size + 1) // 64) * 64, bool)
        self.digit = self._mask(np.less, text - np.uint8(ord("0")), 10)
        self.blank = self._where(" ")
        self.line_end = self._where("\n")
        self.minus = self._where("-")

    def is_clean(self, indices: int, numbers: int, whole: bool) -> bool:
        at = _step(self.line_end)
        at[0] |= _ONE
        at = _over_any(at, self.blank)
        for field in range(indices + numbers):
            if field:
                at = _over_some(at, self.blank)
            if field < indices:
                at = _over_some(at, self.digit)
            elif whole:
                at = _over_some(_over_one_if(at, self.minus), self.digit)
            else:
                at = self._over_real(at)
        return np.array_equal(_over_any(at, self.blank), self.line_end)

    def _over_real(self, at: Array) -> Array:
        point = self._where(".")
        letter = self._mask(np.equal, self.text | np.uint8(0x20), ord("e"))
        at = _over_one_if(at, self.minus)
        from_digits = _over_any(_over_one_if(_over_some(at, self.digit), point), self.digit)
        at = from_digits | _over_some(_step(at & point), self.digit)
        exponent = _over_one_if(_step(at & letter), self.minus | self._where("+"))
        return (at & ~letter) | _over_some(exponent, self.digit)

    def _where(self, character: str) -> Array:
        return self._mask(np.equal, self.text, ord(character))

    def _mask(self, compare: np.ufunc, text: Array, code: int) -> Array:
        compare(text, code, out=self.flags[: text.size])
        return np.packbits(self.flags, bitorder="little").view("<u8")


def _step(at: Array) -> Array:
    moved: Array = at << _ONE
    moved[1:] |= at[:-1] >> _TOP_BIT
    return moved


def _over_one_if(at: Array, wanted: Array) -> Array:
    return (at & ~wanted) | _step(at & wanted)


def _over_any(at: Array, wanted: Array) -> Array:
    """A carry crosses one word at most, so a run of over 64 characters may drop its cursor. That is safe."""
    total: Array = at + wanted
    total[1:] += total[:-1] < at[:-1]
    return total & ~wanted


def _over_some(at: Array, wanted: Array) -> Array:
    return _over_any(at & wanted, wanted)
