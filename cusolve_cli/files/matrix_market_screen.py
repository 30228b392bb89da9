"""Prove that a block of Matrix Market lines is clean, in a fraction of the time that parsing it takes.

SciPy's parser reads as much of a number as it understands and ignores the rest of the line, so it may
see only lines that match the grammar below to their end.

Each class of characters becomes a bit mask, one bit a byte. A further mask holds one cursor for each
line, and all the cursors move at once: a shift steps them over one character, and an addition carries
them across a whole run. A cursor that meets the wrong character is dropped. The block is clean if every
line's cursor reaches that line's end.
"""

import functools
import threading
from typing import NamedTuple

import numpy as np

from cusolve_cli.sources import Array

_ONE, _TOP_BIT = np.uint64(1), np.uint64(63)


class Clean(NamedTuple):
    """Lines that SciPy reads right."""

    lines: bytes
    entries: int
    has_minus_zero: bool
    """In an array SciPy adds each value to 0, and so loses the sign of -0."""


class Screen(threading.local):
    """Screens lines of so many indices and then so many numbers, which may have to be `whole`."""

    def __init__(self, indices: int, numbers: int, whole: bool) -> None:
        self.indices, self.numbers, self.whole = indices, numbers, whole
        # Each thread keeps its own from block to block: fresh memory would cost as much as the screening.
        self.room = np.empty(0, np.uint8)

    def prove_clean(self, block: bytes) -> Clean | None:
        """Return None if any line of the block is not clean."""
        padded = (len(block) // 64 + 1) * 64
        if self.room.size < padded:
            self.room = np.empty(padded + padded // 8, np.uint8)
        text = _Text(block, self.room[:padded])
        at = _step(text.line_end)
        at[0] |= _ONE
        if np.any(at & text.blank.mask):
            at = text.blank.over_any(at)
        for field in range(self.indices + self.numbers):
            if field:
                at = text.blank.over_some(at)
            if field < self.indices:
                at = text.digit.over_some(at)
            elif self.whole:
                at = text.digit.over_some(text.minus.over_one_if(at))
            else:
                at = text.over_real(at)
        if np.array_equal(at, text.line_end) or np.array_equal(text.blank.over_any(at), text.line_end):
            lines = int(np.bitwise_count(text.line_end).sum())
            return Clean(block, lines, not self.indices and not self.whole and text.has_minus_zero())
        return None


class _Text:
    """One block, as a mask for each class of characters."""

    def __init__(self, block: bytes, room: Array) -> None:
        self.block, self.text = block, np.frombuffer(block, np.uint8)
        room[len(block) :] = 0
        self.flags = room.view(bool)
        from_zero = np.subtract(self.text, ord("0"), out=room[: len(block)])
        self.digit = _Class(self._mask(np.less, from_zero, 10))
        self.line_end = self._mask(np.equal, self.text, ord("\n"))
        self.blank, self.minus, self.plus, self.point = map(self._class_of, (b" ", b"-", b"+", b"."))
        self.letter = self._class_of(b"eE")

    def over_real(self, at: Array) -> Array:
        at = self.minus.over_one_if(at)
        fraction = self.point.over_one_if(self.digit.over_some(at))
        if np.any(at & self.point.mask):  # 1.5, 1. and 1 may have no digits after the point. .5 must.
            fraction |= self.point.over_one(at) & self.digit.mask
        at = self.digit.over_any(fraction)
        if not np.any(at & self.letter.mask):
            return at
        exponent = _Class(self.minus.mask | self.plus.mask).over_one_if(self.letter.over_one(at))
        return (at & self.letter.others) | self.digit.over_some(exponent)

    def has_minus_zero(self) -> bool:
        """Whether a minus that is no exponent's has only zeros and a point after it."""
        signs = self.minus.mask & ~_step(self.letter.mask)
        nothing = _Class(self._class_of(b"0").mask | self.point.mask | signs)
        return bool(np.any(nothing.over_any(signs) & self.digit.others))

    def _class_of(self, characters: bytes) -> "_Class":
        present = [code for code in characters if code in self.block]
        masks = [self._mask(np.equal, self.text, code) for code in present]
        return _Class(functools.reduce(np.bitwise_or, masks) if masks else np.zeros_like(self.line_end))

    def _mask(self, compare: np.ufunc, text: Array, code: int) -> Array:
        compare(text, code, out=self.flags[: text.size])
        return np.packbits(self.flags, bitorder="little").view("<u8")


class _Class:
    """Where the characters of one class stand. Each method moves the cursors `at` over them."""

    def __init__(self, mask: Array) -> None:
        self.mask, self.others = mask, ~mask

    def over_one(self, at: Array) -> Array:
        return _step(at & self.mask)

    def over_one_if(self, at: Array) -> Array:
        return _step(at & self.mask) | (at & self.others)

    def over_any(self, at: Array) -> Array:
        """Cross a run. A carry crosses one word at most, so a run of over 64 may fail the screen, safely."""
        total: Array = at + self.mask
        total[1:] += total[:-1] < at[:-1]
        total &= self.others
        return total

    def over_some(self, at: Array) -> Array:
        return self.over_any(at & self.mask)


def _step(at: Array) -> Array:
    moved: Array = at << _ONE
    moved[1:] |= at[:-1] >> _TOP_BIT
    return moved
