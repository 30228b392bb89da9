"""Hermitian eigenproblems, standard or with a positive definite mass B."""

import contextlib

import numpy as np

from cusolve_cli.backends.arrays import random_block
from cusolve_cli.backends.base import Backend, Jacobi, TooLargeError
from cusolve_cli.backends.layout import Array, Host, is_moderate, real_type, unit_scale
from cusolve_cli.backends.operand import hermitian_copy
from cusolve_cli.methods.dense.svd import jacobi_controls, jacobi_details, not_converged
from cusolve_cli.problem import Fault, Outcome, Problem, faults_where
from cusolve_cli.selection import best, kept, needs_vectors

ILL_CONDITIONED_MASS = "The mass is ill-conditioned, and a Hermitian method loses accuracy with cond(B)."


def syevd(problem: Problem) -> Outcome:
    return _eig(problem, None)


def syevj(problem: Problem) -> Outcome:
    return _eig(problem, jacobi_controls(problem.options))


def two_stage(problem: Problem) -> Outcome:
    """Under a selection, W is whole and V may hold only the vectors that are kept."""
    if problem.second is None:
        vectors = needs_vectors(problem)
        w, v = _by_two_stages(problem, problem.matrix, problem.a.scale, np.ones((1, 1)), vectors, True)
        return _with_phases(problem, Outcome({"W": w} | ({"V": v} if vectors else {})))
    backend, (a, b, root, unit) = problem.backend, _scaled_pair(problem)
    minors = _reduce_by_cholesky(backend, a, b, problem.options.type or 1)
    scale = unit_scale(backend.magnitudes(a, "max", "matrix"))[:, None]
    may_choose = problem.options.selects and _is_well_conditioned(problem, b)
    w, v = _by_two_stages(problem, a, scale, unit, True, may_choose)
    del a
    v = _back_from_cholesky(backend, v, b, problem.options.type or 1)
    info = np.where(minors > 0, b.shape[1] + minors, 0)
    return _with_phases(problem, _pair_outcome(problem, w, v, info, root, None))


def _by_two_stages(
    problem: Problem, a: Array, scale: Host, unit: Host, vectors: bool, may_choose: bool
) -> tuple[Host, Array]:
    """The eigenvalues of a, times `unit`, are the problem's."""
    from cusolve_cli.methods.dense.two_stage import eigenpairs

    count, dtype = problem.options.selected_count, real_type(problem.dtype)
    factors, inputs = np.broadcast_to(unit / scale, scale.shape), filter(None, (problem.a, problem.second))
    # Where rows are uneven, only its vector shows whether a value that is left out could be a wanted one.
    may_choose &= problem.options.selects and not any(one.is_graded().any() for one in inputs)
    # The members of a stack have as many vectors each, and a band may hold another number in each.
    may_choose &= bool(count or (problem.options.between and len(a) == 1)) and problem.options.check != "full"

    def choose(member: int, values: Host) -> Host | None:
        if not may_choose:
            return None
        w = (values * factors[member]).astype(dtype)[None]
        chosen: Host = best(problem.member(member), w, count or max(int(kept(problem, w).sum()), 1))[0]
        return chosen if len(chosen) < len(values) else None

    lower = problem.options.fill != "upper"
    values, v = eigenpairs(problem.backend, a, problem.dtype, scale, lower, choose if vectors else None)
    return (values * factors).astype(dtype), v


def _is_well_conditioned(problem: Problem, lower: Array) -> bool:
    """By inverse iteration on the factor of a scaled mass. Otherwise its checks need every vector."""
    backend, (batch, n, _) = problem.backend, lower.shape
    x = backend.copy(random_block(backend, (batch, n, 1), seed=6), lower.dtype)
    for _ in range(2):
        backend.copy(x, into=x, column_scale=1 / backend.lengths(x))
        backend.potrs(lower, x)
    return bool(backend.lengths(x).max() < problem.mild_condition)


def _eig(problem: Problem, jacobi: Jacobi | None) -> Outcome:
    return _with_phases(problem, (_standard if problem.second is None else _generalized)(problem, jacobi))


def _with_phases(problem: Problem, outcome: Outcome) -> Outcome:
    if "V" in outcome.arrays:
        problem.backend.normalize_phases(outcome.arrays["V"])
    return outcome


def _standard(problem: Problem, jacobi: Jacobi | None) -> Outcome:
    backend, vectors, lower = problem.backend, needs_vectors(problem), problem.options.fill != "upper"
    scale = None if is_moderate(problem.a.scale) else problem.a.scale
    a = hermitian_copy(problem.a, problem.dtype, scale)
    w, info = backend.syevj(a, vectors, lower, jacobi) if jacobi else backend.syevd(a, vectors, lower)
    arrays = {"W": w if scale is None else (w / scale).astype(w.dtype)} | ({"V": a} if vectors else {})
    details = jacobi_details(jacobi, scale)
    return Outcome(arrays, details, not_converged(info, "syevj" if jacobi else "syevd", problem.options))


def _scaled_pair(problem: Problem) -> tuple[Array, Array, Host, Host]:
    """Copies near 1, the square root of the mass's scale, and the factor for their eigenvalues."""
    assert problem.second is not None
    root = unit_scale(np.sqrt(problem.second.peak))[:, None]
    a = hermitian_copy(problem.a, problem.dtype, problem.a.scale)
    b = hermitian_copy(problem.second, problem.dtype, root**2)
    return a, b, root, (root**2 if problem.options.type in (None, 1) else root**-2) / problem.a.scale


def _generalized(problem: Problem, jacobi: Jacobi | None) -> Outcome:
    """The vectors are always computed: nothing else can check these values."""
    backend, kind, lower = problem.backend, problem.options.type or 1, problem.options.fill != "upper"
    a, b, root, unit = _scaled_pair(problem)
    found = backend.sygvj(a, b, kind, lower, jacobi) if jacobi else None
    if not found and len(a) == 1:
        with contextlib.suppress(TooLargeError):  # The steps below have no 32-bit limit.
            found = backend.sygvd(a, b, kind, lower)
    if not found:
        minors = _reduce_by_cholesky(backend, a, b, kind)
        w, info = backend.syevd(a)
        found = w, np.where(minors > 0, a.shape[1] + minors, np.minimum(info, 1))
        a = _back_from_cholesky(backend, a, b, kind)
    w, info = found
    return _pair_outcome(problem, (w * unit).astype(w.dtype), a, info, root, jacobi)


def _pair_outcome(
    problem: Problem, w: Host, v: Array, info: Host, root: Host, jacobi: Jacobi | None
) -> Outcome:
    """v belongs to the scaled mass, and `info` is as sygvd's."""
    assert problem.second is not None
    n = problem.a.shape[1]

    def not_definite(member: int) -> Fault:
        return Fault(
            f"The mass is not positive definite: its leading minor of order {info[member] - n} is not "
            "positive. --method auto or geev takes such a mass."
        )

    # sygvj reports both a first minor that is not positive and a failure to converge as n + 1.
    first_is_positive = problem.second.diagonal[:, 0].real > 0
    indefinite = (info > n) & ~((info == n + 1) & first_is_positive & (jacobi is not None))
    faults = not_converged(info, "sygvj" if jacobi else "sygvd", problem.options)
    faults |= faults_where(indefinite, not_definite)
    problem.backend.copy(v, into=v, row_scale=1 / root if problem.options.type == 3 else root)
    details = jacobi_details(jacobi, problem.a.scale)
    return Outcome({"W": w, "V": v}, details, faults, likely_cause=ILL_CONDITIONED_MASS)


def _reduce_by_cholesky(backend: Backend, a: Array, b: Array, kind: int) -> Host:
    """To a standard problem in a, as sygvd does. b becomes L, or I where potrf's `info` is not 0."""
    minors = backend.potrf(b)
    usable = (minors == 0)[:, None]
    backend.copy(b, into=b, part="lower", row_scale=usable)
    backend.set_diagonal(b, ~usable, add=True)
    if kind == 1:
        backend.trsm(b, a, lower=True)
        backend.trsm(b, a, lower=True, adjoint=True, right=True)
    else:
        backend.matmul(b, backend.matmul(a, b), adjoint_a=True, into=a)
    return minors


def _back_from_cholesky(backend: Backend, v: Array, lower: Array, kind: int) -> Array:
    if kind == 3:
        return backend.matmul(lower, v)
    backend.trsm(lower, v, lower=True, adjoint=True)
    return v
