"""Overflow and underflow as the cause of a failed check."""

import math

import numpy as np

from cusolve_cli.problem import Problem

# Sums and products of numbers this many powers of ten from either end of the range can leave it.
_MARGIN = 4


def edge_of_range(problem: Problem, member: int) -> str | None:
    """What to tell the user, if an input or the result that it implies is at the edge of the precision."""
    limits = np.finfo(problem.dtype)
    low, high = math.log10(limits.tiny) + _MARGIN, math.log10(limits.max) - _MARGIN
    for what, exponent in _exponents(problem, member).items():
        if not low <= exponent <= high:
            wider = ", or use --precision double" if problem.dtype.char in "fF" else ""
            return (
                f"{what} of size 1e{round(exponent):+d}, at or past the end of {problem.dtype}'s range. "
                f"Scale the input{wider}."
            )
    return None


def _exponents(problem: Problem, member: int) -> dict[str, float]:
    """Sizes as powers of ten, since the result's may not fit a float."""
    options = problem.options
    a, second = (operand.peak[member] if operand else 0 for operand in (problem.a, problem.second))
    if not 0 < a < math.inf:
        return {}
    sizes = {"The matrix has entries": math.log10(a)}
    if not 0 < second < math.inf:
        return sizes
    if options.command == "solve":
        sizes["The right-hand side has entries"] = math.log10(second)
        sizes["X has entries"] = math.log10(second) - math.log10(a)
    elif options.command == "eig":
        sizes["The mass has entries"] = math.log10(second)
        power = -1 if options.type in (None, 1) else 1
        sizes["The eigenvalues are"] = math.log10(a) + power * math.log10(second)
    return sizes
