"""Modes of a sparse Hermitian problem by block Lanczos over an engine's factors, always in double."""

import numpy as np

from cusolve_cli import selection
from cusolve_cli.backends.base import TooLargeError
from cusolve_cli.backends.direct.engines import engine_of
from cusolve_cli.backends.layout import Host
from cusolve_cli.backends.pencil import Pencil
from cusolve_cli.krylov import operators, slicing
from cusolve_cli.krylov.block_lanczos import BlockLanczos
from cusolve_cli.krylov.blocks import error_goal
from cusolve_cli.krylov.operators import NoConvergenceError
from cusolve_cli.memory import format_bytes
from cusolve_cli.methods.iterative.pairs import guarded, pairs_outcome, with_shift
from cusolve_cli.methods.sparse.direct import sparse_of
from cusolve_cli.problem import Outcome, Problem

# The vectors, their products with A and B, and the same again after a rotation.
_COPIES = 7
# Values further from a shift crowd together when they are inverted, so more than these go in slices.
_MOST_AT_ONE_SHIFT = 60
# Under auto, a band with this share of the values is left to a dense method, if the order allows that.
_DENSE_SHARE, _DENSE_UP_TO = 0.2, 8000


def nearest(problem: Problem) -> Outcome:
    """For --smallest and --near."""
    return guarded(problem, _nearest)


def band(problem: Problem) -> Outcome:
    """W may reach a little beyond --between, to where the count was taken."""
    return guarded(problem, _band, "Move the ends of the band a little, or try --dense with --method auto")


def _pencil(problem: Problem) -> Pencil:
    if problem.second and not operators.is_semidefinite(Pencil(problem.second, None)):
        raise NoConvergenceError("The mass is indefinite, so the eigenvalues need not be real")
    return Pencil(problem.a, problem.second)


def _search(problem: Problem, pencil: Pencil, count: int) -> BlockLanczos:
    """A GPU solves for 16 columns in about twice the time of four."""
    width = int(np.clip(count // 2, 4, 16 if problem.backend.is_gpu and count > 40 else 8))
    return BlockLanczos(pencil, min(width, pencil.size), error_goal(problem))


def _nearest(problem: Problem) -> Outcome:
    pencil, count = _pencil(problem), min(problem.options.selected_count or 1, problem.a.shape[1])
    is_lowest = problem.near is None and problem.options.by != "modulus"
    if is_lowest:
        factors = operators.below_all(pencil)
    else:
        target = operators.target_of(pencil, problem.near).real
        factors = operators.factored_near(pencil, target, "hermitian solving")
    search = _search(problem, pencil, count)
    problem.on_progress("searching by block Lanczos")
    shift, below = factors.shift.real, slicing.Edge(factors.shift.real, factors.negatives or 0)
    search.collect_nearest(factors, min(count, _MOST_AT_ONE_SHIFT))
    del factors
    if count > _MOST_AT_ONE_SHIFT <= len(search.values):
        _require_room(problem, pencil, count)
        radius = max(np.abs(search.values - shift).max() * count / len(search.values), 1e-9 * pencil.typical)
        edges = slicing.edges_holding(pencil, shift, count, radius, below if is_lowest else None)
        slicing.collect_band(search, *edges, problem.on_progress)
    if len(search.values) < (count if pencil.b is None else 1):
        raise NoConvergenceError(f"Only {len(search.values)} eigenvalues could be found")
    kept = selection.best(problem, search.values[None] * pencil.unit, count)[0]
    return with_shift(_outcome(problem, search, kept), shift * pencil.unit)


def _band(problem: Problem) -> Outcome:
    pencil, n = _pencil(problem), problem.a.shape[1]
    first, last = slicing.edges_of_band(problem, pencil)
    count = last.negatives - first.negatives
    is_free_to_choose = problem.options.method == "auto" and not (
        problem.options.tol or problem.options.engine
    )
    if is_free_to_choose and n <= _DENSE_UP_TO and count > _DENSE_SHARE * n:
        raise NoConvergenceError(f"The band holds {count:,} of {n:,} eigenvalues, which is faster dense")
    _require_room(problem, pencil, count)
    search = _search(problem, pencil, count)
    cuts = slicing.collect_band(search, first, last, problem.on_progress)
    outcome = _outcome(
        problem, search, np.flatnonzero((first.shift < search.values) & (search.values <= last.shift))
    )
    outcome.details["slices"] = cuts
    return outcome


def _require_room(problem: Problem, pencil: Pencil, count: int) -> None:
    needed, free = _COPIES * count * pencil.size * pencil.dtype.itemsize, problem.backend.free_bytes()
    if needed > free:
        raise TooLargeError(
            f"The band holds {count:,} eigenvalues, whose vectors need {format_bytes(needed)} on "
            f"{problem.backend.name}, which has {format_bytes(free)} free. Ask for a narrower one."
        )


def _outcome(problem: Problem, search: BlockLanczos, kept: Host) -> Outcome:
    values, vectors = search.pairs(kept)
    engine, name = engine_of(sparse_of(problem)), problem.backend.name
    details = {
        "iterations": np.array([search.solves]),
        "restarts": max(search.runs - 1, 0),
        "engine": engine.name,
    }
    outcome = pairs_outcome(problem, search.pencil, values, vectors, True, **details)
    # Scripts know Lanczos' recurrence by the name of ARPACK, which ran it in the first release.
    outcome.details |= problem.phases(factor=engine.device, products=name, arpack=name)
    return outcome
