"""Parameters of which a GPU takes every combination and the CPU half, to keep the suite short."""

import itertools

import pytest

DEVICES = ["cpu", "gpu"]
ENGINES = ["superlu", "pardiso", "cudss"]
_NEED_A_GPU = ("gpu", "cudss")


def marks_for(place):
    """Of a device or an engine."""
    return [pytest.mark.gpu] if place in _NEED_A_GPU else []


def alternating(**axes):
    """As `parametrize` on each axis, but the CPU takes only the black squares of that chessboard.

    So every combination of all the axes but one is still there. The colours along an axis go black, white,
    white, black, which gives a case two of `DTYPES`: a single and a double, of which one is complex.
    """
    fixtures, rows = [name for name in axes if name in ("device", "engine")], []
    for square in itertools.product(*map(enumerate, axes.values())):
        indices, values = zip(*square, strict=True)
        case = dict(zip(axes, values, strict=True))
        marks = [mark for name in fixtures for mark in marks_for(case[name])]
        if marks or sum(map(int.bit_count, indices)) % 2 == 0:
            rows.append(pytest.param(*values, marks=marks))
    return pytest.mark.parametrize(list(axes), rows, indirect=fixtures)
