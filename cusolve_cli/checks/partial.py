"""Checks of a few eigenpairs: each one's residual, and evidence that no better value was missed."""

import dataclasses

import numpy as np
from scipy import sparse

from cusolve_cli import wanted
from cusolve_cli.backends.cpu.superlu import estimated_seconds
from cusolve_cli.backends.grading import is_semidefinite
from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.backends.operand import Operand
from cusolve_cli.backends.pencil import Pencil, row_sums, value_scales
from cusolve_cli.backends.sparse import SparseOperand, canonical, sparse_operand
from cusolve_cli.checks.accuracy import judge_mass, judge_pairs
from cusolve_cli.checks.eig import mass_orthogonality
from cusolve_cli.checks.measure import PARTIAL_LIMIT, Check, Findings, orthogonality, relative
from cusolve_cli.checks.pairs import Pairs
from cusolve_cli.checks.sensitivity import judge_sensitivity
from cusolve_cli.problem import Outcome, Problem

# Factors with no pivoting grow, so a count is trusted only this far from a value, relative to its scale.
_COUNTING_MARGIN = 1e5 * 2.0**-52
_SECONDS_FOR_A_WARNING = 2


def check_partial(problem: Problem, outcome: Outcome) -> Findings:
    v, options = outcome.arrays["V"], problem.options
    pairs = Pairs(problem, outcome.arrays["W"], v, _largest_row_sum)
    w, limit = pairs.w, max(PARTIAL_LIMIT * problem.epsilon, options.tol or 0)
    found = Findings([Check("pair residual", pairs.residuals.max(axis=1), limit)])
    if pairs.are_real and problem.second is None:
        found.checks.append(dataclasses.replace(orthogonality(problem, "V", v), limits=limit))
    elif pairs.are_real:
        found.checks.append(mass_orthogonality(pairs, limit))
    elif _can_afford_factors(problem):
        found += judge_sensitivity(pairs)
    if problem.second is not None and problem.structure.nearly_hermitian:
        found += judge_mass(pairs)

    distances = wanted.distances(problem, w)
    scales = np.take_along_axis(
        value_scales(problem.a, problem.second, w, v), distances.argmax(1)[:, None], 1
    )
    # A count takes a factorization, which is known to be affordable where the method has made one.
    countable = pairs.are_real and problem.variant == "shift-invert" and w.size == options.selected_count
    missed = _missed_by_inertia(problem, w[0], scales.item()) if countable else None
    if missed is None:
        found.checks.append(_by_restart(outcome, v, distances, scales[:, 0], limit))
    else:
        found.checks.append(Check("none missed (inertia)", np.array([float(missed)]), 0.5))
    if not pairs.are_real and options.by is None and options.near is None:
        found.warnings += [(member, wanted.BY_MODULUS) for member in _real_order_may_differ(problem, w)]
    # The method behind this one is dense, and is not worth its cost for a few digits.
    return found + judge_pairs(pairs, max(limit, problem.epsilon ** (2 / 3)))


def _real_order_may_differ(problem: Problem, w: Host) -> list[int]:
    """The members whose values are real and were kept by modulus, if the spectrum may go below zero."""
    members = np.flatnonzero(wanted.are_real(problem, w) & ~wanted.is_algebraic(problem)[:, 0]).tolist()
    lowest, a = w.real.min(axis=1), problem.a
    if problem.options.largest or not isinstance(a, SparseOperand):
        return [member for member in members if problem.options.smallest or lowest[member] < 0]
    if not members or not _can_afford_factors(problem):
        return members
    # No real part lies below the spectrum of the Hermitian part.
    mass = (
        problem.second.matrix if isinstance(problem.second, SparseOperand) else sparse.eye_array(a.shape[1])
    )
    shifted = a.matrix - min(lowest.item(), 0) * mass
    is_above = is_semidefinite(sparse_operand(a.backend, canonical(shifted + shifted.conj().T)))
    return [] if is_above.all() else members


def _largest_row_sum(a: Operand) -> Host:
    """The Frobenius norm grows with √n, and would loosen the limit a thousand times on a large mesh."""
    return np.asarray(row_sums(a).max(axis=1))


def _can_afford_factors(problem: Problem) -> bool:
    """It is known where the method has factored. --device gpu allows no sparse factors on the CPU."""
    a = problem.a
    if problem.variant == "shift-invert" or not isinstance(a, SparseOperand):
        return True
    sizes = abs(a.matrix)
    return not a.backend.is_gpu and estimated_seconds(canonical(sizes + sizes.T)) <= _SECONDS_FOR_A_WARNING


def _by_restart(outcome: Outcome, v: Array, distances: Host, scales: Host, limit: float) -> Check:
    assert outcome.next_best is not None
    excess = np.maximum(distances.max(axis=1) - outcome.next_best(v), 0)
    return Check("none missed (deflated restart)", relative(excess, scales), limit, "probes")


def _missed_by_inertia(problem: Problem, w: Host, scale: float) -> int | None:
    """How many absent eigenvalues are clearly better than the worst one given. None if it is not known."""
    options = problem.options
    if options.by == "modulus" and options.largest:
        return None
    pencil = Pencil(problem.a, problem.second, negated=bool(options.largest))
    center = 0.0 if options.by == "modulus" else None
    center = center if problem.near is None else problem.near.item().real / pencil.unit
    distances = w / pencil.unit if center is None else np.abs(w / pencil.unit - center)
    margin = scale / abs(pencil.unit) * max(_COUNTING_MARGIN, 16 * problem.epsilon, options.tol or 0)
    edge = distances.max() - (margin or _COUNTING_MARGIN * pencil.typical)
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
