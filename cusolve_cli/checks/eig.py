"""Checks of a whole spectrum of eigenvalues, with or without its vectors."""

from dataclasses import replace

import numpy as np

from cusolve_cli import selection
from cusolve_cli.backends.layout import Array, Host, double_type, relative, transposed
from cusolve_cli.backends.operand import DenseOperand, hermitian_copy
from cusolve_cli.checks.measure import (
    distance,
    invariant,
    lost_to_scaling,
    orthogonality,
    usual_limit,
    value_bound,
)
from cusolve_cli.checks.pairs import Pairs, judge_mass, judge_pairs, mass_orthogonality
from cusolve_cli.checks.sensitivity import judge_sensitivity
from cusolve_cli.problem import Answer, Check, Findings, Problem
from cusolve_cli.products import Band, Factor, Input, Matrix

# Where a basis is nearly dependent, the residual that dropping leaves is within this many times √cutoff.
_DROPPED_RESIDUAL = 30


def check_eig(problem: Problem, answer: Answer) -> Findings:
    w, v = answer.arrays["W"], answer.arrays.get("V")
    is_whole = w.shape[1] == problem.a.shape[1] and isinstance(problem.a, DenseOperand)
    if not is_whole and answer.cutoff is None:
        from cusolve_cli.checks.partial import check_partial  # It loads SciPy.

        return check_partial(problem, answer)
    w, limit = w.astype(double_type(w.dtype)), usual_limit(problem)
    if problem.second is None and w.dtype.kind != "c":
        return _check_hermitian(problem, w, v)
    if v is None:
        return Findings(_invariants(problem, w))
    if v.shape[2] < w.shape[1]:
        return _check_selected_pairs(problem, w, v)
    pairs = Pairs(problem, w, v)
    if answer.cutoff is not None and answer.cutoff.any():
        return _check_on_the_range_of_the_mass(pairs, answer.cutoff)
    found = Findings([Check("pair residual", pairs.residuals.max(axis=1), limit)])
    if pairs.are_real:
        found.checks.append(mass_orthogonality(pairs, limit))
    if not pairs.are_real or np.isinf(w).any():
        found += judge_sensitivity(pairs)
    if problem.second is None:  # General vectors are not orthogonal. These show a value that was given twice.
        found.checks += _invariants(problem, w)
    elif problem.structure.nearly_hermitian and not pairs.is_product:
        found += judge_mass(pairs)
    return found + judge_pairs(pairs, limit)


def _check_hermitian(problem: Problem, w: Host, v: Array) -> Findings:
    a, limit, count = problem.a, usual_limit(problem), 0 if v is None else v.shape[2]
    largest = np.abs(w if problem.options.no_sort else w[:, [0, -1]]).max(axis=1)
    found, bound = Findings(), np.zeros(len(w))
    if v is not None:
        own = w if count == w.shape[1] else _selected(problem, w, count)
        error, how = distance(problem, [Input(a), Matrix(v)], [Matrix(v), Band(own)], v.shape[1:], a.scale)
        residuals = relative(error, a.scaled_norm)
        found.checks = [Check("eigen-residual", residuals, limit, how), orthogonality(problem, "V", v)]
        if problem.options.selects and a.is_graded().any():
            return found + judge_pairs(Pairs(problem, own, v), limit)
        bound = value_bound(problem, largest, residuals)
    if count < w.shape[1]:  # These show that no value is missing.
        found.checks += _invariants(problem, w)
        bound = np.maximum(bound, value_bound(problem, largest, None))
    found.details["error_bound"] = bound
    kept = np.where(selection.kept(problem, w), w, np.inf) if problem.options.selects else w
    found.warnings = lost_to_scaling(problem, kept, problem.epsilon * largest[:, None])
    return found


def _selected(problem: Problem, w: Host, count: int) -> Host:
    return np.take_along_axis(w, selection.best(problem, w, count), 1)


def _check_selected_pairs(problem: Problem, w: Host, v: Array) -> Findings:
    """Of a definite pair. The trace of B⁻¹A, or of B·A, shows that no value is missing."""
    backend, mass, limit = problem.backend, problem.second, usual_limit(problem)
    assert mass is not None
    pairs, dtype = Pairs(problem, _selected(problem, w, v.shape[2]), v), double_type(problem.dtype)
    lower, a = (hermitian_copy(one, dtype, None) for one in (mass, problem.a))
    backend.potrf(lower)
    if problem.options.type == 3:  # Its vectors are orthonormal in B⁻¹.
        x = backend.copy(v, dtype)
        backend.trsm(lower, x, lower=True)
        orthonormal = replace(orthogonality(problem, "V", x), name="B-orthogonality of V")
    else:
        orthonormal = mass_orthogonality(pairs, limit)
    if pairs.is_product:
        a = mass.quick_times(a)
    else:
        backend.potrs(lower, a)
    # The trace is as sensitive as the largest values are, and they lose a digit for each of the mass's.
    size = np.abs(w).sum(axis=1) + np.abs(w).max(axis=1) * problem.mild_condition / w.shape[1]
    trace = invariant(problem, "trace", w.sum(axis=1), backend.diagonal(a).real.sum(axis=1), size)
    checks = [Check("pair residual", pairs.residuals.max(axis=1), limit), orthonormal, trace]
    return Findings(checks) + judge_pairs(pairs, limit)


def _check_on_the_range_of_the_mass(pairs: Pairs, cutoff: Host) -> Findings:
    """With directions left out, the pairs are exact only within the space that their vectors span."""
    problem, mass, finite = pairs.problem, pairs.problem.second, np.isfinite(pairs.w)
    assert mass is not None
    limit, kept = usual_limit(problem), selection.kept(problem, pairs.w)
    projector: list[Factor] = [
        Input(mass),
        Matrix(pairs.v),
        Band(finite.astype(float)),
        Matrix(pairs.v, True),
    ]
    gap, how = distance(problem, [*projector, Input(mass)], [Input(mass)], mass.shape[1:], mass.scale)
    # The cutoff is a share of the largest eigenvalue on a unit diagonal, and that is at most n.
    spanned = (limit + cutoff) * mass.shape[1] + limit * np.sqrt(pairs.mass_growth.max(axis=1))
    found = Findings(
        [
            Check("projected residual", pairs.projected_residuals.max(axis=1), limit + cutoff),
            mass_orthogonality(pairs, limit + cutoff),
            Check("range of the mass", relative(gap, mass.scaled_norm), spanned, how),
        ]
    )
    largest = np.where(finite, np.abs(pairs.w), 0).max(axis=1)
    errors = (limit + cutoff[:, None]) * pairs.weights + value_bound(problem, largest, None)[:, None]
    found.details["error_bound"] = np.where(kept, errors, 0).max(axis=1)
    found.warnings = lost_to_scaling(
        problem, np.where(kept, pairs.w, np.inf), problem.epsilon * largest[:, None], False
    )
    residuals = np.where(kept, pairs.residuals, 0).max(axis=1)
    for member in np.flatnonzero(residuals > limit + _DROPPED_RESIDUAL * np.sqrt(cutoff)).tolist():
        message = (
            f"A acts on the directions that were dropped, and leaves a residual of {residuals[member]:.0e}. "
            "If they are unknowns with no mass, leave out --rcond."
        )
        found.warnings.append((member, message))
    return found + Findings(faults=judge_mass(pairs).faults)


def _invariants(problem: Problem, w: Host) -> list[Check]:
    """Σλ = tr A and Σλ² = tr A². They catch gross faults only."""
    backend, a = problem.backend, problem.a
    scaled, squares = w * a.scale, a.scaled_norm**2
    trace = (a.diagonal * a.scale).sum(axis=1)
    square_trace = squares
    if w.dtype.kind == "c":
        # ‖A + Aᴴ‖² = 2‖A‖² + 2·Re tr A².
        both = backend.copy(problem.matrix, double_type(a.dtype), row_scale=a.scale)
        backend.copy(transposed(problem.matrix), into=both, conjugate=True, row_scale=a.scale, add=True)
        square_trace = backend.magnitudes(both, "squares", "matrix") / 2 - squares
    return [
        invariant(problem, "trace", scaled.sum(axis=1), trace, np.maximum(a.scaled_norm, np.abs(trace))),
        invariant(problem, "trace of the square", (scaled**2).real.sum(axis=1), square_trace, squares),
    ]
