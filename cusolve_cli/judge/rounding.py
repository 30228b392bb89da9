"""How coarsely a result was rounded, as far as its values show: to single precision, or to printed digits."""

import statistics
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli.sources import Header, is_sparse

_TEXT_FORMATS = ("csv", "mtx", "hb", "triplets", "abaqus")
_SAMPLES = 1000
# Numbers as short as 1, 2.5 and 40 are more likely exact than rounded. 17 digits hold any double.
_FEWEST_DIGITS, _ALL_DIGITS = 3, 17
# Any number with fewer digits than this is the print of some single.
_TELLING_DIGITS = 8


class Rounding(NamedTuple):
    is_single: bool
    digits: int | None = None
    """The significant digits of a text that has lost some."""
    tol: float = 0
    """Twice the relative error of that text, since a residual has two rounded factors."""
    coarsest: float = 0
    """The same of the array that has the fewest digits."""
    last_place: float = 0
    """The unit of the smallest decimal that is printed. With fixed decimals, any entry may be off by it."""


def rounding_of(arrays: Sequence[tuple[Header, Any]]) -> Rounding:
    is_single = any(values.dtype.char in "fF" for _, values in arrays)
    samples = [(header, sample) for header, values in arrays if (sample := _sample(values))]
    numbers = [number for _, sample in samples for number in sample]
    is_single |= _most_digits(numbers) >= _TELLING_DIGITS and all(map(_is_a_single, numbers))
    texts = [sample for header, sample in samples if header.format in _TEXT_FORMATS]
    printed = [number for sample in texts for number in sample]
    if not _FEWEST_DIGITS <= (digits := _most_digits(printed)) < _ALL_DIGITS:
        return Rounding(is_single)
    # With a fixed number of decimals, the array of the smallest numbers keeps the fewest digits.
    typical = min(statistics.mean(map(abs, sample)) for sample in texts)
    last_place = min(map(_last_place, printed))
    tol = min(max(10.0 ** (1 - digits), float(last_place / typical)), 10.0 ** (1 - _FEWEST_DIGITS))
    fewest = min(own for own in map(_most_digits, texts) if own >= _FEWEST_DIGITS)
    return Rounding(is_single, digits, tol, 10.0 ** (1 - fewest), float(last_place))


def _sample(values: Any) -> list[Decimal]:
    """Some entries that are finite and not zero, each in the fewest digits that give it."""
    values = values.data if is_sparse(values) else values
    places = np.random.default_rng(0).choice(values.size, min(values.size, _SAMPLES), replace=False)
    chosen = values.flat[places]
    parts = np.concatenate([chosen.real, chosen.imag]).astype(float)
    return [Decimal(repr(part)).normalize() for part in parts[np.isfinite(parts) & (parts != 0)].tolist()]


def _most_digits(numbers: list[Decimal]) -> int:
    return max((len(number.as_tuple().digits) for number in numbers), default=0)


def _last_place(number: Decimal) -> Decimal:
    return Decimal(1).scaleb(int(number.as_tuple().exponent))


def _is_a_single(number: Decimal) -> bool:
    with np.errstate(over="ignore"):
        nearest = float(np.float32(float(number)))
    return nearest == float(number) or abs(Decimal(nearest) - number) <= _last_place(number) / 2
