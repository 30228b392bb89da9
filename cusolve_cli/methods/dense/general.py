"""Eigenpairs of a general matrix, of the B⁻¹A, A·B or B·A that a mass makes, or of any pencil."""

import numpy as np

from cusolve_cli.backends.arrays import random_block
from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host, complex_type, real_type
from cusolve_cli.methods.dense.svd import best_svd, not_converged
from cusolve_cli.problem import Fault, Outcome, Problem, faults_where
from cusolve_cli.selection import needs_vectors


def geev(problem: Problem) -> Outcome:
    a, b, scale = _scaled_pencil(problem)
    faults = {} if b is None else _divide_by_mass(problem, a, b)
    del b
    w, packed, info = problem.backend.geev(a, needs_vectors(problem) or problem.second is not None)
    arrays = _general_arrays(problem, w / scale, packed, np.sign(w.imag))
    cause = (
        "geev loses accuracy on a badly scaled matrix or an ill-conditioned mass. "
        "Leave --method and --device at auto, which go on to QZ on the CPU."
    )
    return Outcome(arrays, faults=not_converged(info, "geev") | faults, likely_cause=cause)


def _divide_by_mass(problem: Problem, a: Array, b: Array) -> dict[int, Fault]:
    """a ← b⁻¹a. cuSOLVER has no QZ, and this is as accurate while B is well conditioned."""
    backend, (batch, n, _) = problem.backend, a.shape
    pivots, _ = backend.getrf(b)
    probe = backend.copy(random_block(backend, (batch, n, 2), seed=6), a.dtype)
    for columns in (probe, a):
        backend.getrs(b, pivots, columns, adjoint=False)
    usable = backend.magnitudes(probe, "max", "matrix") <= problem.epsilon**-0.5
    backend.copy(a, into=a, row_scale=usable[:, None])
    fault = Fault(
        "The mass is singular or nearly so, and only QZ takes such a pencil. Use --device cpu or auto."
    )
    return faults_where(~usable, lambda _: fault)


def _scaled_pencil(problem: Problem) -> tuple[Array, Array, Host]:
    """A, A·B or B·A with entries near 1, likewise the mass of type 1 or else None, and the values' factor."""
    backend = problem.backend
    a = backend.copy(problem.matrix, problem.dtype, row_scale=problem.a.scale)
    if problem.second is None:
        return a, None, problem.a.scale
    b = backend.copy(problem.second_matrix, problem.dtype, row_scale=problem.b.scale)
    if problem.options.type in (None, 1):
        return a, b, problem.a.scale / problem.b.scale
    product = backend.matmul(a, b) if problem.options.type == 2 else backend.matmul(b, a)
    return product, None, problem.a.scale * problem.b.scale


def _general_arrays(problem: Problem, values: Host, packed: Array, halves: Host) -> dict[str, Array]:
    """W sorted by real and then imaginary part, and unit vectors to match.

    `halves` is 1 for the first of a conjugate pair, -1 for the second and 0 for a real value.
    """
    backend = problem.backend
    values = values.astype(complex_type(problem.dtype))
    order = np.lexsort((values.imag, values.real), axis=1)
    arrays = {"W": np.take_along_axis(values, order, 1)}
    if packed is not None:
        arrays["V"] = v = _unpacked(backend, packed, order, np.take_along_axis(halves, order, 1))
        backend.copy(v, into=v, column_scale=1 / backend.lengths(v))
        backend.normalize_phases(v)
    return arrays


def _unpacked(backend: Backend, packed: Array, order: Host, halves: Host) -> Array:
    if packed.dtype.kind == "c":
        return backend.copy(packed, columns=order)
    # A member that failed may hold any values, and its indices must still stay in bounds.
    real_columns = np.maximum(order - (halves < 0), 0)
    imaginary_columns = np.minimum(order + (halves > 0), order.shape[1] - 1)
    v = backend.copy(packed, complex_type(packed.dtype), columns=real_columns)
    return backend.copy(packed, into=v, columns=imaginary_columns, column_scale=1j * halves, add=True)


def qz(problem: Problem) -> Outcome:
    """It neither inverts the mass nor balances, so it takes any pencil, and is the last resort."""
    backend, n = problem.backend, problem.a.shape[1]
    a, mass, scale = _scaled_pencil(problem)
    pencil = mass is not None
    b = mass if pencil else backend.identity(a.shape, a.dtype)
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
    arrays, faults = arrays or _general_arrays(problem, values, packed, halves), not_converged(info, "QZ")
    if not pencil:
        return Outcome(arrays, faults=faults)
    counts = infinite.sum(axis=1)
    return Outcome(arrays, {"infinite": counts}, faults, _too_large_to_resolve(problem, counts))


def _too_large_to_resolve(problem: Problem, counts: Host) -> list[tuple[int, str]]:
    """Warns where values came out infinite though the mass is only badly scaled, and not singular."""
    if not counts.any():
        return []
    rows, columns = problem.b.equilibration
    mass = problem.backend.copy(problem.second_matrix, problem.dtype, row_scale=rows, column_scale=columns)
    values = best_svd(problem.backend, mass).s
    regular = values[:, -1] > max(values.shape[1], 10) * problem.epsilon * values[:, 0]
    message = (
        "The mass is not singular, but its entries differ so much in size that {} of the eigenvalues are too "
        "large to resolve. They are given as inf, and selections leave them out."
    )
    members = np.flatnonzero(regular & (counts > 0)).tolist()
    return [(member, message.format(counts[member])) for member in members]


def _as_definite(problem: Problem, values: Host, packed: Array, scale: Host) -> dict[str, Array] | None:
    """Real values and B-orthonormal vectors, if the Hermitian pencil turns out to be definite.

    A pair that rounding made complex is a double value, and its two packed columns span its space.
    """
    backend = problem.backend
    # QZ is accurate in the chordal metric, so a large value may stray further from the real axis.
    if not (np.abs(values.imag) * scale <= problem.epsilon**0.5 * (1 + np.abs(values) * scale) ** 2).all():
        return None
    # The vectors of large values are the least accurate, so they are orthogonalized last.
    by_size = np.argsort(np.abs(values), axis=1, kind="stable")
    real = np.take_along_axis(values.real, by_size, 1)
    finite = np.isfinite(real)
    v = backend.copy(packed, np.result_type(packed.dtype, "d"), columns=by_size)
    products = backend.matmul(v, problem.b.times(v), adjoint_a=True)
    backend.copy(products, into=products, row_scale=finite, column_scale=finite)
    backend.set_diagonal(products, np.where(finite, 0, backend.lengths(v) ** 2), add=True)
    if backend.potrf(products).any():
        return None
    backend.trsm(products, v, lower=True, adjoint=True, right=True)
    order = np.argsort(real, axis=1, kind="stable")
    v = backend.copy(v, problem.dtype, columns=order)
    backend.normalize_phases(v)
    return {"W": np.take_along_axis(real, order, 1).astype(real_type(problem.dtype)), "V": v}
