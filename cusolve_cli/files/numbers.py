"""One number from text, strictly: all of the text must be the number."""

import re

UNSIGNED = r"(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[edq][+-]?[0-9]+)?|inf(?:inity)?|nan)"
_REAL = re.compile(rf"[+-]?{UNSIGNED}", re.I | re.A)
# Fortran drops the letter from an exponent of three digits.
_BARE_EXPONENT = re.compile(r"([+-]?(?:[0-9]+\.[0-9]*|\.[0-9]+))([+-][0-9]{3})")
_EXPONENT_LETTERS = str.maketrans("dDqQ", "eeee")


def parse_real(text: str) -> float | None:
    """As C or Fortran writes it. Python's own `float` would also take 1_000 and digits of any script."""
    if _REAL.fullmatch(text):
        return float(text.translate(_EXPONENT_LETTERS))
    bare = _BARE_EXPONENT.fullmatch(text)
    return float(f"{bare[1]}e{bare[2]}") if bare else None


def parse_integer(text: str) -> int | None:
    """A whole number, even one that is written as 3.0 or 3e0."""
    if re.fullmatch(r"[+-]?[0-9]{1,30}", text):
        return int(text)
    value = parse_real(text)
    return int(value) if value is not None and value.is_integer() else None
