"""A Hermitian pencil with a singular, semidefinite mass, by static condensation.

Split the space into the null space N of B and a B-orthonormal rest Y. A finite eigenvector has NᴴAv = 0,
which fixes its part in N. That leaves a standard problem on Y. The columns of N have infinite eigenvalues.
"""

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host, epsilon, real_type, unit_scale
from cusolve_cli.methods.copies import hermitian_copy
from cusolve_cli.methods.hermitian import ILL_CONDITIONED_MASS, root_scale
from cusolve_cli.problem import Fault, Outcome, Problem


def eig(problem: Problem, method: str) -> Outcome:
    assert problem.second is not None
    backend, (batch, n, _) = problem.backend, problem.a.shape
    root = root_scale(problem.second)
    a = hermitian_copy(problem.a, problem.dtype, problem.a.scale)
    b = hermitian_copy(problem.second, problem.dtype, root**2)
    w, v, faults = np.full((batch, n), np.inf), backend.zeros(a.shape, a.dtype), {}
    for member in range(batch):
        one = slice(member, member + 1)
        found = _condense(backend, a[one], b[one], v[one])
        if isinstance(found, Fault):
            faults[member] = found
        else:
            w[one, : found.shape[1]] = found
    finite = np.isfinite(w)
    backend.copy(v, into=v, column_scale=np.where(finite, root, 1 / backend.lengths(v)))
    backend.normalize_phases(v)
    values = (w / problem.a.scale * root**2).astype(real_type(a.dtype))
    return Outcome(
        {"W": values, "V": v}, {"infinite": (~finite).sum(axis=1)}, faults, likely_cause=ILL_CONDITIONED_MASS
    )


def _condense(backend: Backend, a: Array, b: Array, vectors: Array) -> Host | Fault:
    """The finite eigenvalues of one pencil. Fills `vectors` with theirs, and then with the null space."""
    n = a.shape[1]
    # On a unit diagonal, a small mass is not mistaken for none.
    balance = unit_scale(np.sqrt(np.abs(backend.diagonal(b))))
    basis = backend.copy(b, row_scale=balance, column_scale=balance)
    masses, info = backend.syevd(basis)
    cutoff = max(n, 10) * epsilon(a.dtype) * np.abs(masses).max()
    if info.any() or masses[0, 0] < -cutoff:
        return Fault("The mass is indefinite. --method geev takes such a mass, on the CPU.")
    nullity = int((masses <= cutoff).sum())
    null = backend.copy(basis[:, :, :nullity], row_scale=balance)
    rest = backend.copy(basis[:, :, nullity:], row_scale=balance, column_scale=masses[:, nullity:] ** -0.5)
    backend.copy(null, into=vectors[:, :, n - nullity :])
    if nullity:
        a_null = backend.matmul(a, null)
        massless = backend.matmul(null, a_null, adjoint_a=True)
        pivots, info = backend.getrf(massless)
        if info.any():
            return Fault("A is singular on the null space of the mass. --method geev takes such a pencil.")
        if nullity == n:
            return np.zeros((1, 0))
        coupling = backend.matmul(a_null, rest, adjoint_a=True)
        backend.getrs(massless, pivots, coupling, adjoint=False)
        backend.matmul(null, coupling, factor=-1, add_to=rest)
    reduced = backend.matmul(rest, backend.matmul(a, rest), adjoint_a=True)
    if not np.isfinite(backend.magnitudes(reduced, "max", "matrix")).all():
        return Fault("The condensed problem overflowed. Try --method geev.")
    values, info = backend.syevd(reduced)
    backend.copy(backend.matmul(rest, reduced), into=vectors[:, :, : n - nullity])
    return Fault("syevd did not converge. Try --method geev.") if info.any() else values
