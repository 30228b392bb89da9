"""How accurate the kept eigenvalues and singular values are, where scaling or the mass can hide an error."""

import numpy as np

from cusolve_cli import wanted
from cusolve_cli.backends.grading import is_graded, spread
from cusolve_cli.backends.layout import Host
from cusolve_cli.checks.measure import Check, Findings
from cusolve_cli.checks.pairs import Pairs
from cusolve_cli.problem import Fault, Problem, faults_where

# As a power of ε: a value has lost too much if fewer than this share of its digits is left.
_DIGITS_LEFT = 0.4
# A value is out of order if its vector is this much longer than that of a higher one.
_OUT_OF_ORDER = 1e4


def judge_pairs(pairs: Pairs, limit: float) -> Findings:
    """Above `limit` a scaled residual asks for a better method, and above √ε it fails."""
    problem, w = pairs.problem, pairs.w
    kept, found = wanted.kept(problem, w), Findings()
    errors = np.where(np.isfinite(w), pairs.errors, 0)
    worst = np.where(kept, errors, 0).max(axis=1)
    hermitian = problem.structure.hermitian
    is_uneven = is_graded(problem.a, hermitian) | bool(
        problem.second and is_graded(problem.second, hermitian).any()
    )
    if problem.options.selected_count and not pairs.is_product and is_uneven.any():
        # A value that was left out counts too, if its error could bring it among the kept ones.
        distances = wanted.distances(problem, w)
        judged = kept | (distances - errors < np.where(kept, distances, -np.inf).max(axis=1, keepdims=True))
        worst = np.where(judged, errors, 0).max(axis=1)
        residuals = np.where(judged & is_uneven[:, None], pairs.scaled_residuals, 0).max(axis=1)
        cause = (
            "The rows differ so much in size that this method's rounding swamps the wanted values. "
            "Leave --method at auto, or take out the rows that penalties fix."
        )
        found.checks = [
            Check("scaled pair residual", residuals, max(limit, problem.epsilon**0.5), cause=cause)
        ]
        found.faults = faults_where(
            found.checks[0].passed & (residuals > limit),
            lambda member: Fault(_lost(problem.in_given_units(worst[member], member)), status="imprecise"),
        )
    if pairs.are_real:
        found.details["error_bound"] = worst
    # A true zero mode has an error as small as the rounding of the smallest row.
    floor = problem.epsilon ** (1 - _DIGITS_LEFT) * pairs.row_values.min(axis=1, keepdims=True)
    warnings = lost_to_scaling(problem, np.where(kept & (errors > floor), w, np.inf), errors)
    found.warnings = [warning for warning in warnings if warning[0] not in found.faults]
    return found


def lost_to_scaling(
    problem: Problem, values: Host, errors: Host, advise: bool = True
) -> list[tuple[int, str]]:
    """A warning for each member whose uneven rows leave some of these values few digits."""
    share = problem.epsilon**_DIGITS_LEFT
    worst = np.where(errors > share * np.abs(values), errors, 0).max(axis=1, initial=0)
    structure = problem.structure
    if not worst.any() or (structure.lower and structure.upper):
        return []
    spreads = np.max(
        [spread(one, not structure.hermitian) for one in (problem.a, problem.second) if one], axis=0
    )
    advice = " --smallest K finds the lowest more accurately." * (
        advise and not problem.options.selected_count
    )
    return [
        (member, _lost(problem.in_given_units(worst[member], member)) + advice)
        for member in np.flatnonzero((worst > 0) & (spreads * share > 1)).tolist()
    ]


def _lost(error: float) -> str:
    return f"The matrix is badly scaled, so its small values may be off by {error:.0e}, or be only noise."


def judge_mass(pairs: Pairs) -> Findings:
    """A vector that is long against its mass has a value that the mass's last digits decide."""
    problem, growth, found = pairs.problem, pairs.mass_growth, Findings()
    options, kept = problem.options, wanted.kept(problem, pairs.w)
    is_long = kept & (growth > problem.epsilon**-0.5)
    if problem.structure.hermitian:
        advice = "Give --rcond 1e-8" if options.method == "auto" else "Leave --method at auto"
        advice = advice if options.rcond is None else "Give a larger --rcond"
    else:
        advice = "Give --symmetrize"
    singular = Fault(
        f"The mass is singular to the digits that it holds, so some eigenvalues are arbitrary. {advice}.",
        status="inaccurate",
        final=not problem.structure.hermitian,
    )
    if not pairs.are_real:
        is_noise = is_long.any(axis=1) & wanted.has_real_spectrum(problem) & bool(options.selected_count)
        return Findings(faults=faults_where(is_noise, lambda _: singular))
    is_noise = growth.max(axis=1) * problem.rounding >= 1
    if options.smallest and options.method == "auto" and options.rcond is None:
        # In a basis the long vectors belong to the high states. A low one on which A vanishes too is noise.
        above = np.minimum.accumulate(np.where(growth > 0, growth, np.inf)[:, ::-1], axis=1)[:, ::-1]
        if pairs.is_partial:  # The higher ones are not there to compare with.
            above = np.ones_like(growth)
        is_low = np.abs(pairs.w) < growth / _OUT_OF_ORDER * np.median(pairs.row_values, axis=1, keepdims=True)
        is_noise |= (is_long & is_low & (growth > _OUT_OF_ORDER * above)).any(axis=1)
    found.faults = faults_where(is_noise, lambda _: singular)
    for member in np.flatnonzero(is_long.any(axis=1) & ~is_noise & (options.rcond is None)).tolist():
        share = 1 / growth[member, kept[member]].max()
        message = (
            f"The mass is nearly singular: some values rest on directions with {share:.0e} "
            "of its size, and depend on its last digits. --rcond drops such directions."
        )
        found.warnings.append((member, message))
    return found
