"""Any pencil, by the QZ algorithm. It neither inverts the mass nor balances, so it is the last resort."""

import numpy as np

from cusolve_cli.backends.layout import Array, Host, real_type
from cusolve_cli.methods.geev import general_arrays, scaled_matrix
from cusolve_cli.methods.svd import best_svd, not_converged
from cusolve_cli.problem import Outcome, Problem


def eig(problem: Problem, method: str) -> Outcome:
    backend, n = problem.backend, problem.a.shape[1]
    a, scale = scaled_matrix(problem)
    pencil = problem.second is not None and problem.options.type in (None, 1)
    if problem.second is not None and pencil:
        b = backend.copy(problem.second_matrix, problem.dtype, row_scale=problem.second.scale)
        scale = scale / problem.second.scale
    else:
        b = backend.identity(a.shape, a.dtype)
    noise = max(n, 10) * problem.epsilon * backend.lengths(b).max(axis=1, keepdims=True)
    alpha, beta, packed, info = backend.ggev(a, b)

    infinite = np.abs(beta) <= noise
    values = np.where(infinite, np.inf, alpha.astype("D") / np.where(infinite, 1, beta) / scale)
    halves = np.sign(alpha.imag) if a.dtype.kind != "c" else np.zeros(alpha.shape)
    # The two halves of a pair have their own beta, so they are conjugates only to rounding.
    values = np.where(halves < 0, np.roll(values, 1, axis=1).conj(), values)
    arrays = None
    if pencil and problem.structure.hermitian and problem.options.method == "auto":
        arrays = _as_definite(problem, values, packed, scale)
    return Outcome(
        arrays or general_arrays(problem, values, packed, halves),
        {"infinite": infinite.sum(axis=1)} if pencil else {},
        not_converged(info, "QZ"),
        _too_large_to_resolve(problem, infinite.sum(axis=1)) if pencil else [],
    )


def _too_large_to_resolve(problem: Problem, counts: Host) -> list[tuple[int, str]]:
    """Warns where values came out infinite though the mass is only badly scaled, and not singular."""
    assert problem.second is not None
    if not counts.any():
        return []
    rows, columns = problem.second.equilibration
    mass = problem.backend.copy(problem.second_matrix, problem.dtype, row_scale=rows, column_scale=columns)
    values = best_svd(problem.backend, mass).s
    regular = values[:, -1] > max(values.shape[1], 10) * problem.epsilon * values[:, 0]
    message = (
        "The mass is not singular, but its entries differ so much in size that {} of the eigenvalues are too "
        "large to resolve. They are given as inf, and selections leave them out."
    )
    return [
        (int(member), message.format(counts[member])) for member in np.flatnonzero(regular & (counts > 0))
    ]


def _as_definite(problem: Problem, values: Host, packed: Array, scale: Host) -> dict[str, Array] | None:
    """Real values and B-orthonormal vectors, if the Hermitian pencil turns out to be definite.

    A pair that rounding made complex is a double value, and its two packed columns span its space.
    """
    assert problem.second is not None
    backend = problem.backend
    # QZ is accurate in the chordal metric, so a large value may stray further from the real axis.
    if not (np.abs(values.imag) * scale <= problem.epsilon**0.5 * (1 + np.abs(values) * scale) ** 2).all():
        return None
    # The vectors of large values are the least accurate, so they are orthogonalized last.
    by_size = np.argsort(np.abs(values), axis=1, kind="stable")
    real = np.take_along_axis(values.real, by_size, 1)
    finite = np.isfinite(real)
    v = backend.copy(packed, np.result_type(packed.dtype, "d"), columns=by_size)
    products = backend.matmul(v, problem.second.times(v), adjoint_a=True)
    backend.copy(products, into=products, row_scale=finite, column_scale=finite)
    backend.set_diagonal(products, np.where(finite, 0, backend.lengths(v) ** 2), add=True)
    if backend.potrf(products).any():
        return None
    backend.trsm(products, v, lower=True, adjoint=True, right=True)
    order = np.argsort(real, axis=1, kind="stable")
    v = backend.copy(v, problem.dtype, columns=order)
    backend.normalize_phases(v)
    return {"W": np.take_along_axis(real, order, 1).astype(real_type(problem.dtype)), "V": v}
