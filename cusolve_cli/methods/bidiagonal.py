"""A = Q·B·Pᴴ, with B real and bidiagonal: upper for a tall A, lower for a wide one."""

from cusolve_cli.methods.copies import is_wide, tall_copy
from cusolve_cli.methods.qr import widened
from cusolve_cli.problem import Outcome, Problem


def factor(problem: Problem, method: str) -> Outcome:
    backend, scale = problem.backend, problem.a.scale
    packed = tall_copy(problem, scale, None)
    _, m, n = packed.shape
    d, e, tau_q, tau_p = backend.gebrd(packed)
    ph = backend.copy(packed[:, :n])
    backend.orgbr(ph, tau_p, left=False, original=m)
    q = widened(backend, packed, m if problem.options.full else n)
    backend.orgbr(q, tau_q, left=True, original=n)
    if is_wide(problem):
        q, ph = backend.adjoint(ph), backend.adjoint(q)
    return Outcome({"Q": q, "d": (d / scale).astype(d.dtype), "e": (e / scale).astype(e.dtype), "Ph": ph})
