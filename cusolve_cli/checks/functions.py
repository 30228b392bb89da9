"""Checks of a function of a matrix, by the equations that define it and leave only one answer."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cusolve_cli.backends.arrays import random_block
from cusolve_cli.backends.layout import Array, Host, relative, unit_scale
from cusolve_cli.backends.operand import digits_within
from cusolve_cli.checks.measure import PROBES, distance, orthogonality, reconstruction, usual_limit
from cusolve_cli.problem import Answer, Check, Findings, Problem, faults_where
from cusolve_cli.products import Band, Factor, Input, Matrix, multiply

_POWER_STEPS = 4
_UNEVEN = 16
# However ill-conditioned A is, A·X·A may differ from it by no more than this share.
_GROSS = 0.25
# Probes may find a residual a few times too small.
_MARGIN = 4
_NO_CERTAIN_DIGIT = "The inverse is so sensitive to rounding that no digit of it is certain."


class _Inverse(NamedTuple):
    """With M = diag(rows)·A·diag(columns), and Y the inverse of M that X implies."""

    gap: Host
    """‖MY − I‖_F, which bounds the relative error of Y."""
    error: Host
    rcond: Host


def check_inv(problem: Problem, answer: Answer) -> Findings:
    a, x, limit = problem.a, answer.arrays["X"], usual_limit(problem)
    (found, how), rows = _on_scales(problem, x, *a.equilibration), a.equilibration[0]
    if ((rows.max(axis=1) > _UNEVEN * rows.min(axis=1)) & ~(found.rcond >= problem.epsilon**0.5)).any():
        # Scaling rows first can make a graded matrix look singular. Another one counts if X passes it too.
        balanced, _ = _on_scales(problem, x, *a.balanced_scales)
        is_better = (balanced.rcond > found.rcond) & (balanced.error <= limit)
        found = _Inverse(*np.where(is_better, balanced, found))
    check, digits = (
        Check("A·X = I", found.error, limit, how),
        digits_within(_MARGIN * found.gap + problem.epsilon),
    )
    is_singular = check.passed & ~(found.rcond >= problem.epsilon)
    return Findings(
        [check],
        {
            "condition": 1 / _rcond(problem, x, a.scale, np.ones((1, 1))),
            "rcond": found.rcond,
            "digits": digits,
        },
        [
            (at, _NO_CERTAIN_DIGIT)
            for at in np.flatnonzero(check.passed & ~is_singular & (digits == 0)).tolist()
        ],
        faults_where(is_singular, lambda member: problem.singular_to_rounding(found.rcond[member])),
    )


def _on_scales(problem: Problem, x: Array, rows: Host, columns: Host) -> tuple[_Inverse, str]:
    """The error is the gap over ‖M‖_F‖Y‖_F/√n, which is what a wrong Y of the same size would leave."""
    a, n = problem.a, problem.a.shape[1]
    gap, how = distance(problem, [Band(rows), Input(a), Matrix(x), Band(1 / rows)], [], (n, n))
    of_m = a.magnitudes("squares", "matrix", rows, columns)
    of_y = problem.backend.magnitudes(x, "squares", "matrix", 1 / columns, 1 / rows)
    return _Inverse(gap, relative(gap, np.sqrt(of_m * of_y / n)), _rcond(problem, x, rows, columns)), how


def _rcond(problem: Problem, x: Array, rows: Host, columns: Host) -> Host:
    """1 / (‖M‖₁‖Y‖₁)."""
    of_m = problem.a.magnitudes("sum", "column", rows, columns).max(axis=1)
    of_y = problem.backend.magnitudes(x, "sum", "column", 1 / columns, 1 / rows).max(axis=1)
    return np.asarray(np.minimum(1 / (of_m * of_y), 1))


def check_pinv(problem: Problem, answer: Answer) -> Findings:
    x = answer.arrays["X"]
    return Findings(_penrose(problem, answer, "X", [Matrix(x)], [Matrix(x, True)]))


def check_invsqrt(problem: Problem, answer: Answer) -> Findings:
    x = answer.arrays["X"]
    squared = _penrose(problem, answer, "X²", [Matrix(x)] * 2, [Matrix(x, True)] * 2)
    return Findings(squared + _semidefinite(problem, "X", x))


def _penrose(problem: Problem, answer: Answer, name: str, x: list[Factor], xh: list[Factor]) -> list[Check]:
    """The four conditions on a pseudoinverse, each relative to what a change of X by its own size does."""
    (_, m, n), scale, limit = problem.a.shape, problem.a.scale, usual_limit(problem)
    a: list[Factor] = [Input(problem.a), Band(scale)]
    ah: list[Factor] = [Input(problem.a, True), Band(scale)]
    x, xh = [*x, Band(1 / scale)], [*xh, Band(1 / scale)]
    of_a, (of_x, whole_x) = _norms(problem, a, n)[0], _norms(problem, x, m)
    growth = np.maximum(of_a * whole_x, 1)

    def check(
        words: str, sides: tuple[list[Factor], list[Factor]], shape: tuple[int, int], size: Host
    ) -> Check:
        error, how = distance(problem, *sides, shape)
        return Check(words, relative(error, size), limit, how)

    allowed = np.minimum(growth, max(_GROSS / limit, 1))
    first = check(f"A·{name}·A = A", (a + x + a, a), (m, n), of_a * allowed)
    return [
        dataclasses.replace(first, limits=limit + _dropped(problem, answer) / allowed),
        check(f"{name}·A·{name} = {name}", (x + a + x, x), (n, m), of_x * growth),
        check(f"symmetry of A·{name}", (a + x, xh + ah), (m, m), growth),
        check(f"symmetry of {name}·A", (x + a, ah + xh), (n, n), growth),
    ]


def check_sqrt(problem: Problem, answer: Answer) -> Findings:
    x = answer.arrays["X"]
    squared = reconstruction(problem, [Matrix(x), Matrix(x)])
    squared = dataclasses.replace(squared, name="X·X = A", limits=squared.limits + _dropped(problem, answer))
    return Findings([squared, *_semidefinite(problem, "X", x)])


def check_polar(problem: Problem, answer: Answer) -> Findings:
    u, p = answer.arrays["U"], answer.arrays["P"]
    checks = [
        reconstruction(problem, [Matrix(u), Matrix(p)]),
        orthogonality(problem, "U", u, problem.is_wide),
    ]
    if problem.is_wide:  # P must have nothing that U takes to zero.
        a = problem.a
        error, how = distance(problem, [Matrix(u, True), Input(a)], [Matrix(p)], p.shape[1:], a.scale)
        checks.append(Check("Uᴴ·A = P", relative(error, a.scaled_norm), usual_limit(problem), how))
    return Findings(checks + _semidefinite(problem, "P", p))


def check_null(problem: Problem, answer: Answer) -> Findings:
    """Columns of zeros are a stack's padding. One that should have been a vector counts as missed."""
    backend, a, x, limit = problem.backend, problem.a, answer.arrays["X"], usual_limit(problem)
    assert answer.cutoff is not None
    (_, m, n), width = a.shape, x.shape[2]
    largest, _ = _norms(problem, [Input(a), Band(a.scale)], n)
    # A value that is just above the cutoff may be just below it by another rounding.
    missed = relative(answer.cutoff * largest, _least_left(problem, x))
    image = gap = np.zeros(len(x)), "exact"
    if width:
        is_used = Band((backend.magnitudes(x, "max", "column") != 0).astype(float))
        zeros: list[Factor] = [Matrix(backend.zeros((len(x), m, width), x.dtype))]
        image = distance(problem, [Input(a), Matrix(x)], zeros, (m, width), a.scale)
        gap = distance(problem, [Matrix(x, True), Matrix(x)], [is_used], (width, width))
    return Findings(
        [
            Check("A·X = 0", relative(image[0], a.scaled_norm), limit + answer.cutoff * width**0.5, image[1]),
            Check("orthogonality of X", gap[0] / math.sqrt(max(width, 1)), limit, gap[1]),
            Check("none missed (deflated QR)", missed, 2, "probes"),
        ]
    )


def _least_left(problem: Problem, x: Array) -> Host:
    """An upper bound on the least singular value of scale·A with Xᴴ below it, by inverse iteration."""
    backend, a, (batch, m, n) = problem.backend, problem.a, problem.a.shape
    rows, dtype = m + x.shape[2], np.result_type(problem.dtype, x.dtype)
    both = backend.zeros((batch, max(rows, n), n), dtype)
    backend.copy(problem.matrix, into=both[:, :m], row_scale=a.scale)
    backend.copy(backend.adjoint(x), into=both[:, m:rows], row_scale=np.maximum(a.scaled_norm, 1)[:, None])
    backend.geqrf(both)

    def solve(block: Array, adjoint: bool) -> Array:
        block = backend.copy(block, dtype)
        backend.trsm(both[:, :n], block, lower=False, adjoint=adjoint)
        return block

    return np.asarray(np.nan_to_num(1 / _by_power_iteration(problem, solve, n)[0]))


def _semidefinite(problem: Problem, name: str, x: Array) -> list[Check]:
    """With another sign on any eigenvalue, a root would still meet its equation."""
    backend, limit = problem.backend, usual_limit(problem)
    scale = unit_scale(backend.magnitudes(x, "max", "matrix"))[:, None]
    norm = np.sqrt(backend.magnitudes(x, "squares", "matrix", scale))
    gap, how = distance(problem, [Matrix(x)], [Matrix(x, True)], x.shape[1:], scale)
    shifted = backend.copy(x, row_scale=scale)
    backend.set_diagonal(shifted, limit * np.maximum(norm, 1)[:, None], add=True)
    is_indefinite = (backend.potrf(shifted) != 0) | ~np.isfinite(norm)
    return [
        Check(f"symmetry of {name}", relative(gap, norm), limit, how),
        Check(f"semidefiniteness of {name}", is_indefinite.astype(float), 0.5),
    ]


def _dropped(problem: Problem, answer: Answer) -> Host:
    """The most that the values below the cutoff can add up to, as a share of the largest."""
    assert answer.cutoff is not None
    return np.asarray(answer.cutoff * math.sqrt(min(problem.a.shape[1:])))


def _norms(problem: Problem, factors: Sequence[Factor], columns: int) -> tuple[Host, Host]:
    return _by_power_iteration(
        problem, lambda x, adjoint: multiply(problem.backend, factors, x, adjoint), columns
    )


def _by_power_iteration(
    problem: Problem, times: Callable[[Array, bool], Array], columns: int
) -> tuple[Host, Host]:
    """A lower bound on an operator's 2-norm, and an estimate of its Frobenius norm."""
    backend = problem.backend
    x = times(random_block(backend, (problem.a.shape[0], columns, PROBES), seed=10), False)
    lengths = backend.lengths(x)
    whole = np.sqrt((lengths**2).mean(axis=1))
    for step in range(_POWER_STEPS):
        x = times(backend.copy(x, column_scale=1 / np.where(lengths > 0, lengths, 1)), step % 2 == 0)
        lengths = backend.lengths(x)
    largest = lengths.max(axis=1)
    return largest, np.maximum(whole, largest)
