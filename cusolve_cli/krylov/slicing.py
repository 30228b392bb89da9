"""Every eigenvalue of a sparse Hermitian pencil in a band.

Inertia says how many lie between any two shifts. So a slice that still lacks some is cut in two, and block
Lanczos runs at the cut, until the count of the whole band is met.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cusolve_cli import selection
from cusolve_cli.backends.layout import DOUBLE_EPSILON
from cusolve_cli.backends.pencil import Pencil, Shifted
from cusolve_cli.krylov.block_lanczos import MOST_A_RUN, BlockLanczos
from cusolve_cli.krylov.operators import NoConvergenceError, factored_near
from cusolve_cli.problem import Problem

COUNTING_MARGIN = 1e5 * DOUBLE_EPSILON
"""Factors with static pivots grow, so a count is taken this far from a value, relative to its scale."""
# An end moves outwards by so many margins, until its count can be trusted.
_MOVES = (1, 1e2, 1e4, 1e6, 1e7, 1e8)
# They are not round, so that they miss the repeated values of a regular grid.
_CUTS = (0.4859, 0.5313, 0.4127, 0.6091)
_MOST_IDLE_CUTS = 40
_SURPLUS = 1.2


class Edge(NamedTuple):
    shift: float
    negatives: int


def edges_of_band(problem: Problem, pencil: Pencil) -> tuple[Edge, Edge]:
    """They lie just outside --between, and outside the rounding that its ends allow for."""
    (low, high), slack = (problem.band[0] / pencil.unit).tolist(), selection.edge_rounding(problem)
    return _edge(pencil, low, -1, slack), _edge(pencil, high, 1, slack)


def edges_holding(
    pencil: Pencil, centre: float, count: int, radius: float, below: Edge | None
) -> tuple[Edge, Edge]:
    """Around the centre, with `count` values between them and not many more. `radius` is a first guess.

    `below` is an edge at the centre, if no value lies below that.
    """
    short, long, furthest = 0.0, np.inf, pencil.horizon if pencil.b else pencil.ceiling
    for _ in range(_MOST_IDLE_CUTS):
        edges = below or _edge(pencil, centre - radius, -1), _edge(pencil, centre + radius, 1)
        held = edges[1].negatives - edges[0].negatives
        if held >= count or radius > furthest + abs(centre):
            long, enough = radius, edges
        else:
            short = radius
        if long < np.inf and ((long == radius and held <= _SURPLUS * count) or long < _SURPLUS * short):
            return enough
        radius = (
            (short + long) / 2 if long < np.inf else radius * max(min(count / max(held, 1), 100), _SURPLUS)
        )
    raise NoConvergenceError(f"No band could be found that holds {count} eigenvalues")


def _edge(pencil: Pencil, end: float, outwards: int, slack: float = 0) -> Edge:
    furthest = pencil.horizon if pencil.b else pencil.ceiling
    end = min(max(end, -furthest), furthest)
    for move in _MOVES:
        shift = end + outwards * (pencil.typical + abs(end)) * (2 * slack + move * COUNTING_MARGIN)
        if (negatives := pencil.negatives(shift)) is not None:
            return Edge(shift, negatives)
    raise NoConvergenceError(f"No factors gave a count of the eigenvalues near {end * pencil.unit:.3g}")


def collect_band(search: BlockLanczos, first: Edge, last: Edge, on_progress: Callable[[str], None]) -> int:
    """Runs the search until it holds every value between the edges. Returns the number of cuts."""
    pencil, edges, count = search.pencil, [first, last], last.negatives - first.negatives

    def missing(low: Edge, high: Edge) -> int:
        found = np.count_nonzero((low.shift < search.values) & (search.values <= high.shift))
        return high.negatives - low.negatives - int(found)

    cuts = idle = 0
    while (left := missing(first, last)) > 0:
        if idle > _MOST_IDLE_CUTS:
            raise NoConvergenceError(f"{left} of the {count} eigenvalues in the band could not be found")
        # The widest, since a value on a cut can make a narrow slice seem to lack one for ever.
        lacking = [at for at in range(len(edges) - 1) if missing(*edges[at : at + 2]) > 0]
        at = max(lacking, key=lambda at: edges[at + 1].shift - edges[at].shift)
        low, high = edges[at : at + 2]
        factors, cut = _cut(pencil, low, high, cuts)
        edges[at + 1 : at + 1] = [cut] if cut else []
        is_one_sided = cut is not None and cut.negatives in (low.negatives, high.negatives)
        # Far from all the values, narrowing the slice is cheaper than a run.
        goes_on = not (is_one_sided and high.shift - low.shift > pencil.typical)
        while goes_on and (wanted := missing(low, high)) > 0:
            on_progress(f"found {count - missing(first, last)} of {count} eigenvalues")
            run = search.run(factors, wanted, (low.shift, high.shift), also=(first.shift, last.shift))
            goes_on = run.has_converged and 0 < len(run.values) < MOST_A_RUN
        del factors  # The next ones take over their analysis.
        cuts, idle = cuts + 1, idle + 1 if missing(first, last) == left else 0
    return cuts


def _cut(pencil: Pencil, low: Edge, high: Edge, turn: int) -> tuple[Shifted, Edge | None]:
    """Near the middle of a slice, which far out is the geometric one. A cluster may allow no count."""
    start, stop = (math.asinh(edge.shift / pencil.typical) for edge in (low, high))
    for share in np.roll(_CUTS, -turn)[:2]:
        shift = pencil.typical * math.sinh(start + share * (stop - start))
        factors = pencil.factored(shift, "counting")
        if factors and factors.negatives is not None and low.negatives <= factors.negatives <= high.negatives:
            return factors, Edge(shift, factors.negatives)
        del factors
    return factored_near(pencil, shift, "hermitian solving"), None
