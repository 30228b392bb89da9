"""The inverse of a square matrix, from the factors that `solve` uses."""

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array
from cusolve_cli.methods.dense.cholesky import Cholesky
from cusolve_cli.methods.dense.least_squares import square_qr
from cusolve_cli.methods.dense.lu import scaled_lu
from cusolve_cli.methods.factorization import Factorization, symmetric_scale
from cusolve_cli.problem import Fault, Outcome, Problem

_NOT_DEFINITE = Fault("The matrix is not positive definite. Use --method lu.")


def by_lu(problem: Problem) -> Outcome:
    return _solved_for_identity(problem, scaled_lu(problem))


def by_qr(problem: Problem) -> Outcome:
    return _solved_for_identity(problem, square_qr(problem))


def _solved_for_identity(problem: Problem, factors: Factorization) -> Outcome:
    backend = problem.backend
    x = factors.solve_scaled(backend.identity(problem.a.shape, problem.dtype), False)
    if factors.rows is not None:
        backend.copy(x, into=x, row_scale=factors.columns, column_scale=factors.rows)
    return Outcome({"X": x}, faults=factors.faults)


def by_cholesky(problem: Problem) -> Outcome:
    """As L⁻ᴴ·L⁻¹, so that X is exactly Hermitian."""
    backend, scale = problem.backend, symmetric_scale(problem, abs(problem.a.diagonal))
    factors, half = Cholesky(problem, scale), backend.identity(problem.a.shape, problem.dtype)
    backend.set_diagonal(half, 1.0 if scale is None else scale)
    backend.trsm(factors.lower, half, lower=True)
    return Outcome({"X": whole_gram(backend, half)}, faults=dict.fromkeys(factors.faults, _NOT_DEFINITE))


def whole_gram(backend: Backend, a: Array) -> Array:
    """aᴴa with both triangles, exactly Hermitian."""
    product = backend.copy(backend.gram(a), part="lower", mirror="conjugate")
    if a.dtype.kind == "c":
        backend.set_diagonal(product, backend.diagonal(product).real)
    return product
