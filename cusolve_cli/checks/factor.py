"""Checks of a factorization."""

from collections.abc import Mapping

import numpy as np

from cusolve_cli.backends.layout import Array, relative
from cusolve_cli.checks.measure import distance, invariant, orthogonality, reconstruction, usual_limit
from cusolve_cli.problem import Answer, Check, Findings, Problem
from cusolve_cli.products import Band, Factor, Input, Matrix, factors_of


def check_factors(problem: Problem, answer: Answer) -> Findings:
    arrays, conjugated = answer.arrays, not problem.structure.symmetric
    if "QhC" in arrays and "Q" not in arrays:
        return Findings((_qr_without_q if "R" in arrays else _tridiagonal_without_q)(problem, arrays))
    factors = factors_of(problem.backend, arrays, problem.options.unit_diagonal, conjugated)
    checks = [reconstruction(problem, factors)]
    if "Q" in arrays:
        checks.append(orthogonality(problem, "Q", arrays["Q"]))
    if "Ph" in arrays:
        checks.append(orthogonality(problem, "Ph", arrays["Ph"], rows=True))
    if "QhC" in arrays:
        c, product = problem.b, arrays["QhC"]
        applied: list[Factor] = [Matrix(arrays["Q"], True), Input(c)]
        error, how = distance(problem, applied, [Matrix(product)], product.shape[1:], c.scale)
        checks.append(Check("QhC", relative(error, c.scaled_norm), usual_limit(problem), how))
    return Findings(checks)


def _identity(problem: Problem, name: str, left: list[Factor], right: list[Factor]) -> Check:
    """Two products that must be equal, relative to the product of the norms of the inputs on the left."""
    operands = [factor.operand for factor in left if isinstance(factor, Input)]
    first, last = operands[0], operands[-1]
    # A scale at each end keeps the products in range, whichever end they are multiplied from.
    scale = Band(last.scale)
    error, _ = distance(problem, [*left, scale], [*right, scale], (first.shape[2], last.shape[2]))
    size = np.prod([operand.scaled_norm for operand in operands], axis=0)
    return Check(name, relative(error, size), usual_limit(problem), "invariants")


def _qr_without_q(problem: Problem, arrays: Mapping[str, Array]) -> list[Check]:
    """With Y = QᴴC: RᴴR = AᴴA and RᴴY = AᴴC, and Y is as long as C if Q is square."""
    a, c, r, y = Input(problem.a), Input(problem.b), Matrix(arrays["R"]), Matrix(arrays["QhC"])
    ah: list[Factor] = [Band(problem.a.scale), Input(problem.a, True)]
    rh: list[Factor] = [Band(problem.a.scale), Matrix(arrays["R"], True)]
    checks = [
        _identity(problem, "RᴴR = AᴴA", [*ah, a], [*rh, r]),
        _identity(problem, "Rᴴ·QhC = AᴴC", [*ah, c], [*rh, y]),
    ]
    return checks + ([_same_products(problem, y.array)] if y.array.shape[1] == problem.a.shape[1] else [])


def _same_products(problem: Problem, y: Array) -> Check:
    c, scale = problem.b, Band(problem.b.scale)
    of_c: list[Factor] = [scale, Input(c, True), Input(c)]
    return _identity(problem, "QhCᴴ·QhC = CᴴC", of_c, [scale, Matrix(y, True), Matrix(y)])


def _tridiagonal_without_q(problem: Problem, arrays: Mapping[str, Array]) -> list[Check]:
    """T has A's norm and trace, and with Y = QᴴC: YᴴTY = CᴴAC and YᴴY = CᴴC."""
    a, c, y = problem.a, problem.b, arrays["QhC"]
    d, e = arrays["d"] * a.scale, arrays["e"] * a.scale
    squares = a.scaled_norm**2
    trace = (a.diagonal.real * a.scale).sum(axis=1)
    of_a: list[Factor] = [Band(c.scale), Input(c, True), Input(a), Band(a.scale), Input(c)]
    of_t: list[Factor] = [Band(c.scale), Matrix(y, True), Band(d, e, e), Matrix(y)]
    return [
        _identity(problem, "QhCᴴ·T·QhC = CᴴAC", of_a, of_t),
        _same_products(problem, y),
        invariant(problem, "trace", d.sum(axis=1), trace, np.maximum(a.scaled_norm, np.abs(trace))),
        invariant(problem, "norm", (d**2).sum(axis=1) + 2 * (e**2).sum(axis=1), squares, squares),
    ]
