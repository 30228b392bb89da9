"""Checks of part of a spectrum: each pair's residual, and evidence that no better value was missed."""

import dataclasses

import numpy as np
from scipy import sparse

from cusolve_cli import selection
from cusolve_cli.backends.direct.engines import engine_of
from cusolve_cli.backends.grading import is_semidefinite
from cusolve_cli.backends.layout import DOUBLE_EPSILON, Array, Host, double_type, relative
from cusolve_cli.backends.operand import Operand, row_sums
from cusolve_cli.backends.pencil import Pencil, value_scales
from cusolve_cli.backends.recurrence import threads_for_iterating
from cusolve_cli.backends.sparse import SparseOperand, canonical
from cusolve_cli.checks.measure import PARTIAL_LIMIT, orthogonality
from cusolve_cli.checks.pairs import Pairs, judge_mass, judge_pairs, mass_orthogonality
from cusolve_cli.checks.sensitivity import judge_sensitivity
from cusolve_cli.krylov.blocks import error_goal
from cusolve_cli.krylov.lobpcg import extreme_search
from cusolve_cli.krylov.searches import SEARCH_FAILURES, eigenvalue_search, singular_value_search
from cusolve_cli.krylov.slicing import COUNTING_MARGIN, edges_of_band
from cusolve_cli.problem import Answer, Check, Findings, Problem

_SECONDS_FOR_A_WARNING = 2
_SEED = 2**31
_GRAM_ROUNDING = 100 * DOUBLE_EPSILON


def check_partial(problem: Problem, answer: Answer) -> Findings:
    v, options = answer.arrays["V"], problem.options
    if options.between and not v.shape[2]:
        return Findings([_band_count(problem, answer.arrays["W"])])
    pairs = Pairs(problem, answer.arrays["W"], v, _largest_row_sum)
    w, limit = pairs.w, max(PARTIAL_LIMIT * problem.epsilon, options.tol or 0)
    found = Findings([Check("pair residual", pairs.residuals.max(axis=1), limit)])
    if pairs.are_real and problem.second is None:
        found.checks.append(dataclasses.replace(orthogonality(problem, "V", v), limits=limit))
    elif pairs.are_real:
        found.checks.append(mass_orthogonality(pairs, limit))
    elif _can_afford_factors(problem, answer):
        found += judge_sensitivity(pairs)
    if problem.second is not None and problem.structure.nearly_hermitian:
        found += judge_mass(pairs)

    found.checks.append(
        _band_count(problem, w) if options.between else _none_missed(problem, answer, pairs, limit)
    )
    if not pairs.are_real and options.by is None and options.near is None:
        members = _real_order_may_differ(problem, answer, w)
        found.warnings += [(member, selection.BY_MODULUS) for member in members]
    # The method behind this one is dense, and is not worth its cost for a few digits.
    return found + judge_pairs(pairs, max(limit, problem.epsilon ** (2 / 3)))


def _band_count(problem: Problem, w: Host) -> Check:
    """Orthogonality shows that none is doubled. So if as many lie in the band as inertia counts, all do."""
    pencil = Pencil(problem.a, problem.second)
    try:
        first, last = edges_of_band(problem, pencil)
    except SEARCH_FAILURES:
        return Check("none missed (inertia)", np.array([np.nan]), 0.5)
    # A value in single precision may have been rounded across an edge, and is then beyond the band anyway.
    rounding, values = problem.epsilon * np.abs(w[0] / pencil.unit), w[0] / pencil.unit
    given = np.count_nonzero((first.shift < values + rounding) & (values - rounding <= last.shift))
    return Check(
        "none missed (inertia)", np.array([abs(last.negatives - first.negatives - given)], float), 0.5
    )


def _none_missed(problem: Problem, answer: Answer, pairs: Pairs, limit: float) -> Check:
    w, v, options = pairs.w, pairs.v, problem.options
    distances = selection.distances(problem, w)
    furthest = distances.argmax(axis=1, keepdims=True)
    scales = np.take_along_axis(value_scales(problem.a, problem.second, w, v), furthest, 1)
    # A count takes a factorization, which is known to be affordable where the answer comes from one.
    is_inverted = answer.shift is not None and isinstance(problem.a, SparseOperand)
    countable = pairs.are_real and is_inverted and w.size == options.selected_count
    missed = _missed_by_inertia(problem, w[0], scales.item()) if countable else None
    if missed is not None:
        return Check("none missed (inertia)", np.array([float(missed)]), 0.5)
    left_out = [_best_left_out(problem, answer, member) for member in range(len(w))]
    excess = relative(np.maximum(distances.max(axis=1) - left_out, 0), scales[:, 0])
    return Check("none missed (deflated restart)", excess, limit, "probes")


def _real_order_may_differ(problem: Problem, answer: Answer, w: Host) -> list[int]:
    """The members whose values are real and were kept by modulus, if the spectrum may go below zero."""
    members = np.flatnonzero(selection.are_real(problem, w) & ~selection.is_algebraic(problem)[:, 0]).tolist()
    lowest, a, b = w.real.min(axis=1), problem.a, problem.second
    if problem.options.largest or not isinstance(a, SparseOperand):
        return [member for member in members if problem.options.smallest or lowest[member] < 0]
    if not members or not _can_afford_factors(problem, answer):
        return members
    # No real part lies below the spectrum of the Hermitian part.
    mass = b.matrix if isinstance(b, SparseOperand) else sparse.eye_array(a.shape[1])
    shifted = a.matrix - min(lowest.item(), 0) * mass
    is_above = is_semidefinite(a.beside(canonical(shifted + shifted.conj().T)))
    return [] if is_above.all() else members


def _largest_row_sum(a: Operand) -> Host:
    """The Frobenius norm grows with √n, and would loosen the limit a thousand times on a large mesh."""
    return np.asarray(row_sums(a).max(axis=1))


def _can_afford_factors(problem: Problem, answer: Answer) -> bool:
    """It is known where the answer took factors. --device gpu allows no sparse factors on the CPU."""
    a = problem.a
    if answer.shift is not None or problem.second or not isinstance(a, SparseOperand):
        return True
    engine = engine_of(a)
    return engine.device == a.backend.name and engine.seconds(a.pattern) <= _SECONDS_FOR_A_WARNING


def _best_left_out(problem: Problem, answer: Answer, member: int) -> float:
    """The distance of the best eigenvalue that a fresh search finds, with the member's vectors deflated.

    NaN, which fails the check, if the search does not converge or the member has no pairs.
    """
    w, v = answer.arrays["W"][member], problem.backend.download(answer.arrays["V"][member : member + 1])[0]
    w, v = w[np.isfinite(w)], v[:, np.isfinite(w)].astype(double_type(v.dtype))
    if not (v.size and np.isfinite(v).all() and v.any(axis=0).all()):
        return np.nan
    shift = None if answer.shift is None else complex(answer.shift[member])
    try:
        with threads_for_iterating(problem.a):
            if answer.preconditioner:
                return _left_out_by_lobpcg(problem.member(member), answer.preconditioner, w, v)
            search = eigenvalue_search(problem.member(member), len(w), shift=shift)
            unit = search.operator.pencil.unit
            return search.best_left_out(w.astype(double_type(w.dtype)) / unit, v, _SEED) * abs(unit)
    except SEARCH_FAILURES:
        return np.nan


def _left_out_by_lobpcg(problem: Problem, preconditioner: str, w: Host, v: Host) -> float:
    pencil = Pencil(problem.a, problem.second, negated=bool(problem.options.largest))
    search, vectors = extreme_search(pencil, preconditioner), problem.backend.upload(v[None])
    lowest = search.best_left_out(vectors, float((w / pencil.unit).max()), error_goal(problem), _SEED)
    return lowest * abs(pencil.unit)


def largest_left_out(problem: Problem, scaled: Host, shorter: Array) -> Host:
    """The same for the singular values of one scaled matrix, given the vectors of its shorter side."""
    v = problem.backend.download(shorter)[0].astype(double_type(shorter.dtype))
    if not (np.isfinite(v).all() and np.isfinite(scaled).all()):
        return np.array([np.nan])
    try:
        with threads_for_iterating(problem.a):
            square = -singular_value_search(problem).best_left_out(-(scaled[0] ** 2), v, _SEED)
    except SEARCH_FAILURES:
        return np.array([np.nan])
    # AᴴA has lost what is below the rounding of σ₁².
    return np.asarray(np.sqrt(np.maximum([square - _GRAM_ROUNDING * scaled.max() ** 2], 0)))


def _missed_by_inertia(problem: Problem, w: Host, scale: float) -> int | None:
    """How many absent eigenvalues are clearly better than the worst one given. None if it is not known."""
    options = problem.options
    if options.by == "modulus" and options.largest:
        return None
    pencil = Pencil(problem.a, problem.second, negated=bool(options.largest))
    center = 0.0 if options.by == "modulus" else None
    center = center if problem.near is None else problem.near.item().real / pencil.unit
    distances = w / pencil.unit if center is None else np.abs(w / pencil.unit - center)
    margin = scale / abs(pencil.unit) * max(COUNTING_MARGIN, 16 * problem.epsilon, options.tol or 0)
    margin = max(margin, 4 * DOUBLE_EPSILON * abs(distances.max()))  # A smaller one would not move the edge.
    edge = distances.max() - (margin or COUNTING_MARGIN * pencil.typical)
    while (np.abs(distances - edge) < margin / 2).any():
        edge -= margin
    given = int((distances < edge).sum())
    if center is None:
        above = pencil.negatives(edge)
        below = 0 if above == given else pencil.negatives_below_all
    elif edge > 0:
        above, below = pencil.negatives(center + edge), pencil.negatives(center - edge)
    else:
        return 0
    # A count below what is there shows that the factors cannot be trusted.
    return None if above is None or below is None or above - below < given else above - below - given
