"""A = Q·T·Qᴴ for a Hermitian A, with T real and tridiagonal."""

from cusolve_cli.methods.qr import applied
from cusolve_cli.problem import Outcome, Problem


def factor(problem: Problem, method: str) -> Outcome:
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
