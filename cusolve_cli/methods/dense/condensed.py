"""A Hermitian pencil whose mass B is singular, or is so to the digits that it was saved with.

Split the space into the null space N of B and a B-orthonormal rest Y. Where A is null too, as in a basis that
is nearly dependent, the direction is dropped. In the others a finite eigenvector has NᴴAv = 0, which fixes
its part there, and the direction itself has an infinite eigenvalue. That leaves a standard problem on Y.
"""

import math
from typing import NamedTuple

import numpy as np

from cusolve_cli.backends.grading import SAVED_DIGITS, sizes_of, unit_diagonal
from cusolve_cli.backends.layout import Array, Host, real_type
from cusolve_cli.backends.operand import hermitian_copy
from cusolve_cli.methods.dense.hermitian import ILL_CONDITIONED_MASS
from cusolve_cli.methods.members import member_by_member
from cusolve_cli.problem import Fault, Outcome, Problem

# A negative eigenvalue shows the size of the noise. Directions within this many times of it are noise too.
_NOISE_MARGIN = 30
# Along a dependent direction, A may be this many times larger than the cutoff, since such states lie high.
_HIGH_STATES = 1e3


class MassSplit(NamedTuple):
    null: Array
    rest: Array
    """B-orthonormal."""
    least: float
    """The least eigenvalue of B on a unit diagonal, as a share of the largest."""
    cutoff: float


def split_mass(problem: Problem) -> MassSplit | Fault:
    """Of one member. On a unit diagonal, a small mass is not mistaken for none."""
    backend, mass, given = problem.backend, problem.b, problem.options.rcond
    # A row of nothing but noise must not be scaled up, and it shows by making the mass indefinite.
    for floor in (0, SAVED_DIGITS):
        scale = unit_diagonal(mass, floor)
        basis = hermitian_copy(mass, problem.dtype, scale, scale)
        masses, info = backend.syevd(basis)
        shares = masses[0].astype(float) / (np.abs(masses).max() or 1)
        if not info.any() and shares[0] >= -max(SAVED_DIGITS, problem.rounding, given or 0):
            break
    else:
        advice = "Leave out --rcond" if given is not None else "Use --method geev, on the CPU"
        return Fault(f"The mass is indefinite, down to {shares[0]:.1e} of its largest eigenvalue. {advice}.")
    noise = -shares[0] * (-shares[0] > problem.rounding / 2)
    if problem.options.smallest and problem.rounding / 2 < shares[0] < problem.epsilon**0.5:
        least = backend.copy(basis[:, :, :1], row_scale=scale)
        noise = shares[0] * (_stiffness(problem, least)[0].max() < _HIGH_STATES * _NOISE_MARGIN * shares[0])
    cutoff = max(problem.rounding, _NOISE_MARGIN * noise) if given is None else given
    nullity = int((shares <= cutoff).sum())
    null = backend.copy(basis[:, :, :nullity], row_scale=scale)
    rest = backend.copy(basis[:, :, nullity:], row_scale=scale, column_scale=masses[:, nullity:] ** -0.5)
    return MassSplit(null, rest, float(shares[0]), float(cutoff))


def _stiffness(problem: Problem, space: Array) -> tuple[Host, Host, Array]:
    """|nᴴAn| and ‖An‖² of the balanced A, and the basis n of the space in which A is diagonal."""
    backend = problem.backend
    sizes = sizes_of(problem.a, problem.a.shape[:2], hermitian=True).rows
    basis = backend.copy(space, row_scale=sizes / sizes.max())
    backend.orgqr(basis, backend.geqrf(basis))
    a = hermitian_copy(problem.a, problem.dtype, 1 / sizes, 1 / sizes)
    image = backend.matmul(a, basis)
    turns = backend.matmul(basis, image, adjoint_a=True)
    values, _ = backend.syevd(turns)
    turned = backend.copy(backend.matmul(basis, turns), row_scale=sizes.max() / sizes)
    return np.abs(values[0]), backend.lengths(backend.matmul(image, turns))[0] ** 2, turned


def eig(problem: Problem) -> Outcome:
    return member_by_member(problem, _eig)


def _eig(problem: Problem) -> Outcome:
    backend, n, split = problem.backend, problem.a.shape[1], split_mass(problem)
    if isinstance(split, Fault):
        return Outcome({}, faults={0: split})
    massless = _massless(problem, split)
    if isinstance(massless, Fault):
        return Outcome({}, faults={0: massless})
    finite, infinite = split.rest.shape[2], massless.shape[2]
    if not finite + infinite:
        return Outcome({}, faults={0: Fault("The pencil is singular: the mass is zero.", final=True)})
    w, v = np.full((1, finite + infinite), np.inf), backend.empty((1, n, finite + infinite), problem.dtype)
    if finite:
        found = _condense(problem, massless, split.rest)
        if isinstance(found, Fault):
            return Outcome({}, faults={0: found})
        w[:, :finite] = found[0]
        backend.copy(found[1], into=v[:, :, :finite])
    backend.copy(massless, into=v[:, :, finite:], column_scale=1 / backend.lengths(massless))
    backend.normalize_phases(v)

    dropped, is_noisy = n - finite - infinite, split.cutoff > problem.rounding
    details = {"infinite": np.array([infinite]), "dropped": np.array([dropped])}
    outcome = Outcome({"W": w.astype(real_type(problem.dtype)), "V": v}, details)
    outcome.likely_cause = ILL_CONDITIONED_MASS
    outcome.cutoff = np.array([max(split.cutoff, problem.rounding) * (finite < n and (dropped or is_noisy))])
    if outcome.cutoff.any() and problem.options.rcond is None:
        fate = "they count as massless"
        if dropped:
            fate = f"{dropped} of them, on which A vanishes too, are dropped"
        message = (
            f"The mass is singular to the digits that it holds: its least eigenvalue is {split.least:.1e} of "
            f"the largest. {n - finite} of its directions are below {split.cutoff:.1e}, and {fate}."
        )
        outcome.warnings = [(0, message + " --rcond sets another cutoff." * bool(dropped))]
    return outcome


def _massless(problem: Problem, split: MassSplit) -> Array | Fault:
    """The part of the null space that A acts on. --rcond asks for all of it to be dropped."""
    null = split.null
    if problem.options.rcond is not None or not null.size:
        return null[:, :, :0]
    stiffness, coupling, basis = _stiffness(problem, null)
    # Rows with no mass at all are no accident of a basis, and A may be soft on them without being null.
    is_lumped = (problem.b.row_peaks == 0).sum() == null.shape[2]
    negligible = problem.rounding if is_lumped else min(_HIGH_STATES * split.cutoff, math.sqrt(split.cutoff))
    shared = stiffness <= negligible
    if (coupling[shared] > _HIGH_STATES * negligible).any():
        return Fault("A is singular on the null space of the mass. --method geev takes such a pencil.")
    return problem.backend.copy(basis, columns=np.flatnonzero(~shared)[None]) if shared.any() else null


def _condense(problem: Problem, massless: Array, rest: Array) -> tuple[Host, Array] | Fault:
    """The finite eigenpairs. Overwrites `rest`."""
    backend, scale = problem.backend, problem.a.scale
    a = hermitian_copy(problem.a, problem.dtype, scale)
    if massless.size:
        image = backend.matmul(a, massless)
        inner = backend.matmul(massless, image, adjoint_a=True)
        coupling = backend.matmul(image, rest, adjoint_a=True)
        backend.getrs(inner, backend.getrf(inner)[0], coupling, adjoint=False)
        backend.matmul(massless, coupling, factor=-1, add_to=rest)
    reduced = backend.matmul(rest, backend.matmul(a, rest), adjoint_a=True)
    if not np.isfinite(backend.magnitudes(reduced, "max", "matrix")).all():
        return Fault("The condensed problem overflowed. Try --method geev.")
    values, info = backend.syevd(reduced)
    if info.any():
        return Fault("syevd did not converge. Try --method geev.")
    return values / scale, backend.matmul(rest, reduced)
