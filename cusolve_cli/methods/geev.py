"""Eigenvalues and right eigenvectors of a general matrix, or of the B⁻¹A, A·B or B·A that a mass makes."""

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host, complex_type
from cusolve_cli.backends.operand import random_block
from cusolve_cli.methods.svd import not_converged
from cusolve_cli.problem import Fault, Outcome, Problem, faults_where
from cusolve_cli.wanted import needs_vectors


def eig(problem: Problem, method: str) -> Outcome:
    a, scale = scaled_matrix(problem)
    faults = {}
    if problem.second is not None and problem.options.type in (None, 1):
        faults, scale = _divide_by_mass(problem, a), scale / problem.second.scale
    w, packed, info = problem.backend.geev(a, needs_vectors(problem) or problem.second is not None)
    arrays = general_arrays(problem, w / scale, packed, np.sign(w.imag))
    cause = (
        "geev loses accuracy on a badly scaled matrix or an ill-conditioned mass. "
        "Leave --method and --device at auto, which go on to QZ on the CPU."
    )
    return Outcome(arrays, faults=not_converged(info, "geev") | faults, likely_cause=cause)


def _divide_by_mass(problem: Problem, a: Array) -> dict[int, Fault]:
    """a ← B⁻¹a. cuSOLVER has no QZ, and this is as accurate while B is well conditioned."""
    assert problem.second is not None
    backend, (batch, n, _) = problem.backend, a.shape
    b = backend.copy(problem.second_matrix, a.dtype, row_scale=problem.second.scale)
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


def scaled_matrix(problem: Problem) -> tuple[Array, Host]:
    """A, A·B or B·A with entries near 1, and the factor that made it so."""
    backend = problem.backend
    a = backend.copy(problem.matrix, problem.dtype, row_scale=problem.a.scale)
    if problem.second is None or problem.options.type in (None, 1):
        return a, problem.a.scale
    b = backend.copy(problem.second_matrix, problem.dtype, row_scale=problem.second.scale)
    return backend.matmul(
        *((a, b) if problem.options.type == 2 else (b, a))
    ), problem.a.scale * problem.second.scale


def general_arrays(problem: Problem, values: Host, packed: Array, halves: Host) -> dict[str, Array]:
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
