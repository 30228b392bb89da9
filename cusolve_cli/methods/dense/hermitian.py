"""Hermitian eigenproblems, standard or with a positive definite mass B."""

import numpy as np

from cusolve_cli.backends.base import Backend, Jacobi, TooLargeError
from cusolve_cli.backends.layout import Array, Host, is_moderate, unit_scale
from cusolve_cli.backends.operand import Operand, hermitian_copy
from cusolve_cli.methods.dense.svd import jacobi_controls, jacobi_details, not_converged
from cusolve_cli.problem import Fault, Outcome, Problem, faults_where
from cusolve_cli.selection import needs_vectors

ILL_CONDITIONED_MASS = "The mass is ill-conditioned, and a Hermitian method loses accuracy with cond(B)."


def syevd(problem: Problem) -> Outcome:
    return _eig(problem, None)


def syevj(problem: Problem) -> Outcome:
    return _eig(problem, jacobi_controls(problem.options))


def _eig(problem: Problem, jacobi: Jacobi | None) -> Outcome:
    outcome = _standard(problem, jacobi) if problem.second is None else _generalized(problem, jacobi)
    if "V" in outcome.arrays:
        problem.backend.normalize_phases(outcome.arrays["V"])
    return outcome


def root_scale(mass: Operand) -> Host:
    """The power of two whose square brings the mass near 1."""
    return unit_scale(np.sqrt(mass.peak))[:, None]


def _standard(problem: Problem, jacobi: Jacobi | None) -> Outcome:
    backend, vectors, lower = problem.backend, needs_vectors(problem), problem.options.fill != "upper"
    scale = None if is_moderate(problem.a.scale) else problem.a.scale
    a = hermitian_copy(problem.a, problem.dtype, scale)
    w, info = backend.syevj(a, vectors, lower, jacobi) if jacobi else backend.syevd(a, vectors, lower)
    arrays = {"W": w if scale is None else (w / scale).astype(w.dtype)} | ({"V": a} if vectors else {})
    details = jacobi_details(jacobi, scale)
    return Outcome(arrays, details, not_converged(info, "syevj" if jacobi else "syevd", problem.options))


def _generalized(problem: Problem, jacobi: Jacobi | None) -> Outcome:
    """The vectors are always computed: nothing else can check these values."""
    assert problem.second is not None
    backend, kind, lower = problem.backend, problem.options.type or 1, problem.options.fill != "upper"
    batch, n, _ = problem.a.shape
    root = root_scale(problem.second)
    a = hermitian_copy(problem.a, problem.dtype, problem.a.scale)
    b = hermitian_copy(problem.second, problem.dtype, root**2)
    if jacobi:
        w, info = backend.sygvj(a, b, kind, lower, jacobi)
    elif batch > 1:
        w, info = _by_cholesky(backend, a, b, kind)
    else:
        try:
            w, info = backend.sygvd(a, b, kind, lower)
        except TooLargeError:
            w, info = _by_cholesky(backend, a, b, kind)

    def not_definite(member: int) -> Fault:
        return Fault(
            f"The mass is not positive definite: its leading minor of order {info[member] - n} is not "
            "positive. --method auto or geev takes such a mass."
        )

    # sygvj reports both a first minor that is not positive and a failure to converge as n + 1.
    first_is_positive = problem.second.diagonal[:, 0].real > 0
    indefinite = (info > n) & ~((info == n + 1) & first_is_positive & (jacobi is not None))
    faults = not_converged(info, "sygvj" if jacobi else "sygvd", problem.options) | faults_where(
        indefinite, not_definite
    )
    values = w / problem.a.scale * (root**2 if kind == 1 else root**-2)
    backend.copy(a, into=a, row_scale=1 / root if kind == 3 else root)
    arrays, details = {"W": values.astype(w.dtype), "V": a}, jacobi_details(jacobi, problem.a.scale)
    return Outcome(arrays, details, faults, likely_cause=ILL_CONDITIONED_MASS)


def _by_cholesky(backend: Backend, a: Array, b: Array, kind: int) -> tuple[Host, Host]:
    """What sygvd does, from routines that are batched and have no 32-bit limit."""
    minors = backend.potrf(b)
    usable = (minors == 0)[:, None]
    backend.copy(b, into=b, part="lower", row_scale=usable)
    backend.set_diagonal(b, ~usable, add=True)
    if kind == 1:
        backend.trsm(b, a, lower=True)
        backend.trsm(b, a, lower=True, adjoint=True, right=True)
    else:
        backend.copy(backend.matmul(b, backend.matmul(a, b), adjoint_a=True), into=a)
    w, info = backend.syevd(a)
    if kind == 3:
        backend.copy(backend.matmul(b, a), into=a)
    else:
        backend.trsm(b, a, lower=True, adjoint=True)
    return w, np.where(minors > 0, a.shape[1] + minors, np.minimum(info, 1))
