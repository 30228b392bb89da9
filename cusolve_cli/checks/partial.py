"""Checks of a few eigenpairs: each one's residual, and evidence that no better value was missed."""

import dataclasses

import numpy as np

from cusolve_cli.backends.cpu.superlu import estimated_seconds
from cusolve_cli.backends.layout import Array, Host, double_type
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.backends.pencil import Pencil, row_sums, value_scales
from cusolve_cli.backends.sparse import SparseOperand, canonical
from cusolve_cli.checks.eig import mass_orthogonality, pair_residuals
from cusolve_cli.checks.measure import PARTIAL_LIMIT, Check, orthogonality, relative
from cusolve_cli.checks.sensitivity import ASIDE, LEAST_ASIDE, undetermined, warn_of_undetermined_values
from cusolve_cli.problem import Outcome, Problem

# Factors with no pivoting grow, so a count is trusted only this far from a value, relative to its scale.
_COUNTING_MARGIN = 1e5 * 2.0**-52
# As a share of a typical value. These methods work in double.
_LEAST_ASIDE = LEAST_ASIDE * 2.0**-26
_LOOKS_SINGULAR = 1e-3 / 2.0**-52
_SECONDS_FOR_A_WARNING = 2


def check_partial(problem: Problem, outcome: Outcome) -> list[Check]:
    w, v = outcome.arrays["W"], outcome.arrays["V"]
    w, hermitian = w.astype(double_type(w.dtype)), w.dtype.kind != "c"
    limit = max(PARTIAL_LIMIT * problem.epsilon, problem.options.tol or 0)
    checks = [Check("pair residual", pair_residuals(problem, w, v, _largest_row_sum), limit)]
    if hermitian and problem.second is None:
        checks.append(dataclasses.replace(orthogonality(problem, "V", v), limits=limit))
    elif hermitian:
        checks.append(mass_orthogonality(problem, w, v, limit))

    distances = problem.distance_from_wanted(w)
    if not hermitian and _can_afford_superlu(problem):
        _warn_if_undetermined(problem, outcome, complex(w[0, distances[0].argmax()]))
    elif not hermitian and isinstance(problem.a, DenseOperand) and problem.second is None:
        warn_of_undetermined_values(problem, outcome)
    scales = np.take_along_axis(
        value_scales(problem.a, problem.second, w, v), distances.argmax(1)[:, None], 1
    )
    # A count takes a factorization, which is known to be affordable where the method has made one.
    countable = hermitian and problem.variant == "shift-invert" and w.size == problem.options.selected_count
    missed = _missed_by_inertia(problem, w[0], scales.item()) if countable else None
    if missed is not None:
        return [*checks, Check("none missed (inertia)", np.array([float(missed)]), 0.5)]
    return [*checks, _by_restart(outcome, v, distances, scales[:, 0], limit)]


def _largest_row_sum(a: Operand) -> Host:
    """The Frobenius norm grows with √n, and would loosen the limit a thousand times on a large mesh."""
    return np.asarray(row_sums(a).max(axis=1))


def _can_afford_superlu(problem: Problem) -> bool:
    """It is known where the method has factored. --device gpu allows no factors on the CPU."""
    a = problem.a
    if problem.variant == "shift-invert":
        return True
    if not isinstance(a, SparseOperand) or a.backend.is_gpu:
        return False
    sizes = abs(a.matrix)
    return estimated_seconds(canonical(sizes + sizes.T)) <= _SECONDS_FOR_A_WARNING


def _warn_if_undetermined(problem: Problem, outcome: Outcome, value: complex) -> None:
    """`warn_of_undetermined_values` for a sparse pencil, beside one value."""
    pencil = Pencil(problem.a, problem.second)
    scaled = value / pencil.unit
    factors = pencil.factored(scaled + max(ASIDE * abs(scaled), _LEAST_ASIDE * pencil.typical))
    if factors is None:
        return
    start = np.random.default_rng(0).standard_normal((pencil.size, 1))
    growth = np.abs(factors.solve(pencil.b_times(start))).max() / np.abs(start).max()
    if not growth * (pencil.typical + abs(scaled)) < _LOOKS_SINGULAR:
        outcome.warnings.append((0, undetermined(value)))


def _by_restart(outcome: Outcome, v: Array, distances: Host, scales: Host, limit: float) -> Check:
    assert outcome.next_best is not None
    excess = np.maximum(distances.max(axis=1) - outcome.next_best(v), 0)
    return Check("none missed (deflated restart)", relative(excess, scales), limit, "probes")


def _missed_by_inertia(problem: Problem, w: Host, scale: float) -> int | None:
    """How many absent eigenvalues are clearly better than the worst one given. None if it is not known."""
    options = problem.options
    pencil = Pencil(problem.a, problem.second, negated=bool(options.largest))
    center = None if problem.near is None else problem.near.item().real / pencil.unit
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
