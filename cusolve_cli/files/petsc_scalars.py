"""PETSc's scalar types, and how the values of a file tell two types of one width apart.

A complex single is as wide as a double, and a real quadruple as a complex double. Any bytes are valid as
either. The second half of a value is the best evidence: an imaginary part looks like a number, and trailing
digits look like noise. Where that half is zero, both readings are sound, as 1 and 2⁻⁷ are, and the rare
type can only be suspected.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli.sources import Array

# The rare type must describe the values in so many fewer bits to be suspected, and to be taken.
_SUSPECTED_BITS, _CERTAIN_BITS = 5, 40
# An exponent that is d away from the one before it has a chance of about 1 / (11 · (1 + d)).
_EXPONENT_BITS = 3.5
_NOT_FINITE_BITS = 128
# Parts of one complex single whose exponents lie so far apart take so many more bits.
_LOPSIDED_EXPONENTS, _LOPSIDED_BITS = 60, 24
# The least ratio of magnitudes that a wrong reading usually has.
_WILD_SPREAD = 2.0**24
_ROUND_DIGITS = 10
# A single's 23 binary places are 20 of a double's. Samples of 16 bits stay below this.
_FILLED_PLACES = 16
_QUAD_BIAS, _QUAD_HIGH_BITS, _QUAD_SPARE_BITS = 16383, 48, 60


class Scalar(NamedTuple):
    code: str
    """As --dtype has it: NumPy's letter, and the width in bytes."""
    name: str

    @property
    def width(self) -> int:
        return int(self.code[1:])

    @property
    def is_quad(self) -> bool:
        return self.code in ("f16", "c32")

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values once they are read. Quadruples are rounded to doubles."""
        return np.dtype(f"{self.code[0]}{self.width // 2}" if self.is_quad else self.code)

    def decoded(self, content: Array) -> Array:
        """Turn a file's bytes into values."""
        if self.is_quad:
            return _rounded_quads(content).view(self.dtype)
        return content.view(self.dtype.newbyteorder(">")).astype(self.dtype)


USUAL = (
    Scalar("f8", "real double"),
    Scalar("c16", "complex double"),
    Scalar("f4", "real single"),
    Scalar("c32", "complex quadruple"),
)
"""The most usual type of each width."""
RARE = {8: Scalar("c8", "complex single"), 16: Scalar("f16", "real quadruple")}
"""The other type of that width."""
BY_CODE = {scalar.code: scalar for scalar in (*USUAL, *RARE.values())}


def is_certainly_rare(usual: Scalar, sample: list[bytes]) -> bool:
    """Whether these distinct values, none of them zero, are of the rare type of their width."""
    if _bits_saved(usual, sample) < _CERTAIN_BITS:
        return False
    # The trailing digits of an even progression can pass for numbers, but its magnitudes are not wild.
    sizes = np.abs(usual.decoded(_joined(sample)).view(float))
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    least, most = sizes.min(initial=np.inf), sizes.max(initial=0)
    return bool(least < max(most / _WILD_SPREAD, np.finfo(float).smallest_normal))


def may_be_rare(usual: Scalar, sample: list[bytes]) -> bool:
    """Whether they look more like the rare type than like the usual one."""
    saved = _bits_saved(usual, sample)
    if not 0 <= saved < _SUSPECTED_BITS:
        return saved > 0
    # That was not enough to tell, so ask the values that are real and exact under both readings.
    content = _joined([value for value in sample if not _has_second_half(value)])
    as_usual, as_rare = (np.abs(one.decoded(content).real) for one in (usual, RARE[usual.width]))
    is_plain = (as_usual > 0) & (as_usual < np.inf) & (as_rare < np.inf)
    if not is_plain.any() or not as_rare[is_plain].all():
        return False
    as_usual, as_rare = as_usual[is_plain], as_rare[is_plain].astype(float)
    return _is_rounder(as_rare, as_usual) or (usual.code == "f8" and _fill_singles(as_usual))


def _has_second_half(value: bytes) -> bool:
    """Whether that half is neither 0 nor -0."""
    return any(value[len(value) // 2 :].removeprefix(b"\x80"))


def _joined(sample: list[bytes]) -> Array:
    return np.frombuffer(b"".join(sample), np.uint8)


def _is_rounder(sizes: Array, others: Array) -> bool:
    """Whether they have few digits, and fewer than the others. A stencil times 2⁻²⁰ is round in binary."""
    digits = list(map(_decimal_digits, sizes))
    if max(digits) > _ROUND_DIGITS or sum(digits) >= sum(map(_decimal_digits, others)):
        return False
    is_stencil = len(set(others)) > 1 and not any(map(_binary_places, others))
    return (_are_whole(sizes) and not is_stencil) or _fixed_point_bits(sizes) <= _fixed_point_bits(others)


def _fill_singles(doubles: Array) -> bool:
    """Whether some digits run on until they stop where a single's do. Those of 1,234,567 or 1e8 just end."""
    return any(_binary_places(size) >= _FILLED_PLACES and _decimal_digits(size) > 7 for size in doubles)


def _bits_saved(usual: Scalar, sample: list[bytes]) -> float:
    """The log odds of the rare type. A wrong reading has long digits and wild exponents, which take bits."""
    half, telling = usual.width // 2, list(filter(_has_second_half, sample))
    # Values that share a half, as those of a nearly constant vector do, are one piece of evidence.
    by_first = {value[:half] if any(value[:half]) else value: value for value in telling}
    content = _joined(list({value[half:]: value for value in by_first.values()}.values()))
    return _bits_as(usual, content) - _bits_as(RARE[usual.width], content)


def _bits_as(scalar: Scalar, content: Array) -> float:
    values = scalar.decoded(content)
    if scalar.is_quad:
        values[values == 0] = np.nan  # It has underflowed.
        rounded = np.count_nonzero(content.view(">u8")[1::2] % 2**_QUAD_SPARE_BITS)
        return _bits_of_reals(values) + _QUAD_SPARE_BITS * int(rounded)
    bits = _bits_of_reals(values.real) + _bits_of_reals(values.imag)
    if scalar.code == "c8":  # The rounding error of a double that is nearly round looks like a tiny single.
        gaps = np.frexp(values.real)[1] - np.frexp(values.imag)[1]
        bits += _LOPSIDED_BITS * int(np.count_nonzero(abs(gaps) > _LOPSIDED_EXPONENTS))
    return bits


def _bits_of_reals(values: Array) -> float:
    """Describe each by its sign, its digits and the step from the exponent before, or as a whole number."""
    is_finite = np.isfinite(values)
    total, previous = float(_NOT_FINITE_BITS * np.count_nonzero(~is_finite)), 0
    for size in np.abs(values[is_finite & (values != 0)]):
        bits = _bits_of_digits(size) + _EXPONENT_BITS + math.log2(1 + abs(_exponent(size) - previous))
        total += 1 + (min(bits, math.log2(size)) if _are_whole(size) else bits)
        previous = _exponent(size)
    return total


def _bits_of_digits(size: np.floating[Any]) -> float:
    """They are few in binary or in decimal, or fill a type, or are a round number's with an error."""
    places = _binary_places(size)
    few = min(places, _decimal_digits(size) * math.log2(10))
    bits = min(few + 2 * math.log2(1 + few), 23 if places <= 23 else 52)
    if places > 32:
        first_half = np.float64(math.floor(math.frexp(size)[0] * 2**21))
        bits = min(bits, 32 + _bits_of_digits(first_half))
    return bits


def _fixed_point_bits(sizes: Array) -> float:
    """The width of the integers that hold them all as multiples of one power of two."""
    return math.log2(sizes.max()) - min(_exponent(size) - _binary_places(size) for size in sizes)


def _are_whole(sizes: Any) -> bool:
    return bool(np.all(sizes == np.floor(sizes)))


def _exponent(size: np.floating[Any]) -> int:
    return math.frexp(size)[1] - 1


def _binary_places(size: np.floating[Any]) -> int:
    """Count the binary digits after the first, up to the last that is 1."""
    return len(f"{size.as_integer_ratio()[0]:b}".rstrip("0")) - 1


def _decimal_digits(size: np.floating[Any]) -> int:
    return len(np.format_float_scientific(size).partition("e")[0].replace(".", ""))


def _rounded_quads(content: Array) -> Array:
    """Decode IEEE's binary128 by hand, since NumPy's long double is another type on most machines."""
    high, low = content.view(">u8").reshape(-1, 2).T
    exponent, fraction = (high >> _QUAD_HIGH_BITS & 0x7FFF).astype(np.int32), high % 2**_QUAD_HIGH_BITS
    with np.errstate(over="ignore", under="ignore"):  # Zero underflows to 0, and infinity overflows to inf.
        sizes = np.ldexp(
            fraction + 2**_QUAD_HIGH_BITS + low / 2.0**64, exponent - _QUAD_BIAS - _QUAD_HIGH_BITS
        )
    sizes[(exponent == 0x7FFF) & ((fraction | low) != 0)] = np.nan
    return np.asarray(np.where(high >> 63, -sizes, sizes))
