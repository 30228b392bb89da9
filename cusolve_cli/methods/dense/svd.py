"""The whole SVD, by any of the routines that give one."""

import functools
from collections.abc import Callable

import numpy as np

from cusolve_cli.backends.base import Backend, Jacobi, Triplets
from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.commands.declaration import Options
from cusolve_cli.methods.dense.cholesky_qr import broke_down, cholesky_qr, tall_view
from cusolve_cli.methods.dense.gram import gram_svd
from cusolve_cli.problem import Fault, Outcome, Problem, faults_where


def scaled_triplets(problem: Problem, vectors: bool, full: bool, jacobi: Jacobi) -> Triplets:
    """Of scale·A, by the routine that the problem's method is named for."""
    backend = problem.backend
    routines: dict[str, Callable[[Array, bool, bool], Triplets]] = {
        "gram": functools.partial(gram_svd, backend),
        "gesvd": backend.gesvd,
        "gesdd": backend.gesdd,
        "gesvdj": functools.partial(backend.gesvdj, jacobi=jacobi),
    }
    triplets = routines[problem.method.name](problem.tall_copy(problem.a.scale, None), vectors, full)
    if problem.is_wide:
        triplets.u, triplets.v = triplets.v, triplets.u
    return triplets


def whole(problem: Problem) -> Outcome:
    options, jacobi = problem.options, jacobi_controls(problem.options)
    return _outcome(problem, scaled_triplets(problem, problem.wants_vectors, options.full, jacobi), jacobi)


def after_cholesky_qr(problem: Problem) -> Outcome:
    """A = Q·R and R = U·S·Vᴴ, so the only work on the long side is in matrix products."""
    backend = problem.backend
    thin = cholesky_qr(backend, tall_view(problem))
    if thin is None:
        return broke_down()
    triplets = best_svd(backend, backend.copy(thin.r, row_scale=problem.a.scale), problem.wants_vectors)
    if triplets.u is not None:
        long = thin.times(triplets.u)
        triplets.u, triplets.v = (triplets.v, long) if problem.is_wide else (long, triplets.v)
    return _outcome(problem, triplets, None)


def _outcome(problem: Problem, triplets: Triplets, jacobi: Jacobi | None) -> Outcome:
    options = problem.options
    values = np.sort(triplets.s)[:, ::-1] if options.no_sort else triplets.s
    largest = values[:, 0].astype(float)
    cutoff = max(problem.a.shape[1:]) * problem.epsilon * largest
    details = {"rank": _ranks(values, cutoff), "condition": largest / values[:, -1]}
    details |= jacobi_details(jacobi, problem.a.scale)
    faults = not_converged(triplets.info, problem.method.name, options)
    return Outcome(svd_arrays(problem, triplets), details, faults)


def _ranks(values: Host, cutoff: Host) -> Host:
    if (values[:, -1] > cutoff).all():
        return np.full(len(values), values.shape[1])
    return np.asarray((values > cutoff[:, None]).sum(axis=1))


def svd_arrays(problem: Problem, triplets: Triplets) -> dict[str, Array]:
    """The result's arrays, from the triplets of the scaled A."""
    backend = problem.backend
    values = (triplets.s / problem.a.scale).astype(triplets.s.dtype, copy=False)
    if triplets.u is None:
        return {"S": values}
    backend.normalize_phases(triplets.v, triplets.u[:, :, : values.shape[1]])
    return {"U": triplets.u, "S": values, "Vh": backend.adjoint(triplets.v)}


def best_svd(backend: Backend, a: Array, vectors: bool = True) -> Triplets:
    """The thin SVD of a tall, scaled stack, by the fastest routine of its device."""
    return gram_svd(backend, a, vectors, False) if backend.is_gpu else backend.gesdd(a, vectors, False)


def jacobi_controls(options: Options) -> Jacobi:
    return Jacobi(options.tol, options.max_sweeps, not options.no_sort)


def jacobi_details(jacobi: Jacobi | None, scale: Host | None) -> dict[str, Host]:
    """`scale` is what A was multiplied by."""
    if jacobi is None or not jacobi.sweeps:
        return {}
    residuals = np.array(jacobi.residuals) / (1 if scale is None else scale[:, 0])
    return {"sweeps": np.array(jacobi.sweeps), "jacobi_residual": residuals}


def not_converged(info: Host, routine: str, options: Options | None = None) -> dict[int, Fault]:
    message = f"{routine} did not converge. Try another --method."
    if options and (options.max_sweeps or options.tol):
        sweeps = options.max_sweeps or 100
        message = f"{routine} did not converge in {sweeps} sweeps. Raise --max-sweeps or --tol."
    return faults_where(info > 0, lambda _: Fault(message))
