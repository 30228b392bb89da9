"""A = Q·R, by Householder reflections."""

from collections.abc import Callable

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, complex_type, unit_scale
from cusolve_cli.methods.factorization import log_abs_product
from cusolve_cli.problem import Outcome, Problem


def factor(problem: Problem, method: str) -> Outcome:
    backend, options = problem.backend, problem.options
    _, m, n = problem.a.shape
    # Scaling columns by powers of two changes no rounding, and keeps their norms from overflowing.
    scale = unit_scale(problem.a.magnitudes("max", "column"))
    packed = backend.copy(problem.matrix, problem.dtype, column_scale=scale)
    tau = backend.geqrf(packed)
    rows = m if options.full else min(m, n)
    r = backend.copy(packed[:, :rows], part="upper", column_scale=1 / scale)
    arrays = {}
    if options.apply:
        product = applied(problem, lambda c: backend.ormqr(packed, tau, c, adjoint=True))
        arrays["QhC"] = product[:, :rows]
    if not options.apply or options.check == "full":
        arrays["Q"] = q = widened(backend, packed, rows)
        backend.orgqr(q, tau)
    details = {"log_abs_det": log_abs_product(backend.diagonal(r))} if m == n else {}
    return Outcome({**arrays, "R": r}, details)


def widened(backend: Backend, packed: Array, columns: int) -> Array:
    """The reflectors in a stack of as many columns as Q is to have."""
    batch, m, n = packed.shape
    if columns <= n:
        return packed[:, :, :columns]
    q = backend.zeros((batch, m, columns), packed.dtype)
    backend.copy(packed, into=q[:, :, :n])
    return q


def applied(problem: Problem, reflect: Callable[[Array], None]) -> Array:
    """A copy of C after `reflect`. Real reflectors take the two parts of a complex C in turn."""
    backend, c = problem.backend, problem.second_matrix

    def of_part(dtype: DType, turn: complex | None) -> Array:
        part = backend.copy(c, dtype, row_scale=turn)
        if part.size:
            reflect(part)
        return part

    if c.dtype.kind != "c" or problem.dtype.kind == "c":
        return of_part(problem.dtype, None)
    out = backend.copy(of_part(problem.dtype, None), complex_type(problem.dtype))
    return backend.copy(of_part(problem.dtype, -1j), into=out, row_scale=1j, add=True)
