"""The factorizations by Householder reflections."""

from collections.abc import Callable

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, complex_type, unit_scale
from cusolve_cli.methods.determinant import add_determinant
from cusolve_cli.problem import Outcome, Problem


def qr(problem: Problem) -> Outcome:
    """A = Q·R."""
    backend, options = problem.backend, problem.options
    _, m, n = problem.a.shape
    # Scaling columns by powers of two changes no rounding, and keeps their norms from overflowing.
    scale = unit_scale(problem.a.column_peaks)
    packed = backend.copy(problem.matrix, problem.dtype, column_scale=scale)
    tau = backend.geqrf(packed)
    rows = m if options.full else min(m, n)
    r = backend.copy(packed[:, :rows], part="upper", column_scale=1 / scale)
    outcome = Outcome({})

    def solve(b: Array) -> Array:
        x = backend.copy(b, problem.dtype)
        backend.ormqr(packed, tau, x, adjoint=True)
        backend.trsm(packed, x, lower=False)
        return backend.copy(x, b.dtype, row_scale=scale)

    if m == n:
        # A reflector's determinant is −τ/τ̄, and τ = 0 stands for the identity.
        turns = np.sign(backend.read_vectors(tau))
        sign = np.where(turns == 0, 1, -(turns**2)).prod(axis=1)
        add_determinant(problem, outcome, backend.diagonal(r), sign, solve)
    arrays = outcome.arrays
    if options.apply:
        product = applied(problem, lambda c: backend.ormqr(packed, tau, c, adjoint=True))
        arrays["QhC"] = product[:, :rows]
    if not options.apply or options.check == "full":
        arrays["Q"] = q = widened(backend, packed, rows)
        backend.orgqr(q, tau)
    arrays["R"] = r
    return outcome


def tridiagonal(problem: Problem) -> Outcome:
    """A = Q·T·Qᴴ for a Hermitian A, with T real and tridiagonal."""
    backend, options, scale = problem.backend, problem.options, problem.a.scale
    lower = options.fill != "upper"
    packed = backend.copy(problem.matrix, problem.dtype, row_scale=scale)
    d, e, tau = backend.sytrd(packed, lower)
    arrays = {}
    if options.apply:
        arrays["QhC"] = applied(problem, lambda c: backend.ormtr(packed, tau, c, lower))
    if not options.apply or options.check == "full":
        backend.orgtr(packed, tau, lower)
        arrays["Q"] = packed
    return Outcome({**arrays, "d": (d / scale).astype(d.dtype), "e": (e / scale).astype(e.dtype)})


def bidiagonal(problem: Problem) -> Outcome:
    """A = Q·B·Pᴴ, with B real and bidiagonal: upper for a tall A, lower for a wide one."""
    backend, scale = problem.backend, problem.a.scale
    packed = problem.tall_copy(scale, None)
    _, m, n = packed.shape
    d, e, tau_q, tau_p = backend.gebrd(packed)
    ph = backend.copy(packed[:, :n])
    backend.orgbr(ph, tau_p, left=False, original=m)
    q = widened(backend, packed, m if problem.options.full else n)
    backend.orgbr(q, tau_q, left=True, original=n)
    if problem.is_wide:
        q, ph = backend.adjoint(ph), backend.adjoint(q)
    return Outcome({"Q": q, "d": (d / scale).astype(d.dtype), "e": (e / scale).astype(e.dtype), "Ph": ph})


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
