"""The spectrum of a badly scaled Hermitian problem, each value as accurately as its own rows allow.

With A + δB = L·Lᴴ, the eigenvalues of δ·L⁻¹·B·L⁻ᴴ are θ = δ/(λ + δ). Cholesky is blind to the scaling, and
syevd gets the large θ right, so one round resolves the λ up to about 100δ. The next takes a larger δ.
"""

import math

import numpy as np

from cusolve_cli.backends.grading import sizes_of
from cusolve_cli.backends.layout import Array, DType, Host, double_type, real_type
from cusolve_cli.backends.operand import hermitian_copy
from cusolve_cli.methods.dense.condensed import split_mass
from cusolve_cli.methods.members import member_by_member
from cusolve_cli.problem import Fault, Outcome, Problem

# As shares of the largest θ: a round must take those above the first, and may take those above the second.
_TAKEN, _RESOLVED = 0.1, 0.01
_NOISE = 1e-13
# Each round gains a factor of 100 at least, and doubles span 1e616.
_MOST_ROUNDS = 320
_NO_SHIFT = Fault("No shift makes the problem definite, so it cannot be inverted. Scale its rows alike.")


class _ShiftedPair:
    """±A + δB of one member, in double. The sign puts the largest diagonal entries at the top."""

    def __init__(self, problem: Problem) -> None:
        self._a, self._b, self._backend = problem.a, problem.second, problem.backend
        self.dtype: DType = double_type(problem.dtype)
        diagonal = problem.a.diagonal.real.astype(float)
        self.sign = 1 if diagonal.max() >= -diagonal.min() else -1
        self._diagonal = self.sign * diagonal
        self._masses = np.ones_like(diagonal) if self._b is None else self._b.diagonal.real.astype(float)
        sizes = sizes_of(problem.a, diagonal.shape, hermitian=True).rows ** 2
        self._ratios = (sizes / self._masses)[self._masses > 0]

    def first_shift(self) -> float | None:
        """About the smallest row, or twice the least δ that makes it definite."""
        low, high = self._ratios.min() / 8, self._ratios.max() / _NOISE**0.5
        if self._factored(low):
            return 2 * float(low)
        if not self._factored(high):
            return None
        while high > 2 * low:
            middle = math.sqrt(low) * math.sqrt(high)
            low, high = (low, middle) if self._factored(middle) else (middle, high)
        return 2 * float(high)

    def inverted(self, shift: float) -> tuple[Host, Array] | None:
        """The θ, descending, and their vectors with vᴴBv = θ/δ."""
        backend, factored = self._backend, self._factored(shift)
        if factored is None:
            return None
        lower, scale = factored
        y = self._scaled_mass(shift, scale)
        backend.trsm(lower, y, lower=True)
        backend.trsm(lower, y, lower=True, adjoint=True, right=True)
        thetas, info = backend.syevd(y)
        backend.trsm(lower, y, lower=True, adjoint=True)
        return None if info.any() else (thetas[0, ::-1], backend.copy(y[:, :, ::-1], row_scale=scale))

    def _factored(self, shift: float) -> tuple[Array, Host] | None:
        """The Cholesky factor on a unit diagonal, and that scale."""
        diagonal = self._diagonal + shift * self._masses
        if not (np.isfinite(diagonal) & (diagonal > 0)).all():
            return None
        scale = diagonal**-0.5
        lower = hermitian_copy(self._a, self.dtype, self.sign * scale, scale)
        self._backend.copy(self._scaled_mass(shift, scale), into=lower, add=True)
        return None if self._backend.potrf(lower).any() else (lower, scale)

    def _scaled_mass(self, shift: float, scale: Host) -> Array:
        if self._b is not None:
            return hermitian_copy(self._b, self.dtype, shift * scale, scale)
        identity = self._backend.zeros(self._a.shape, self.dtype)
        self._backend.set_diagonal(identity, shift * scale * scale)
        return identity


def eig(problem: Problem) -> Outcome:
    return member_by_member(problem, _eig)


def _eig(problem: Problem) -> Outcome:
    backend, (_, n, _) = problem.backend, problem.a.shape
    w, v, finite = np.full((1, n), np.inf), backend.zeros(problem.a.shape, problem.dtype), n
    if problem.second is not None:
        split = split_mass(problem)
        if isinstance(split, Fault) or not split.rest.size:
            return Outcome({}, faults={0: split if isinstance(split, Fault) else _NO_SHIFT})
        finite = split.rest.shape[2]
        backend.copy(split.null, into=v[:, :, finite:], column_scale=1 / backend.lengths(split.null))
    pair = _ShiftedPair(problem)
    shift, done = pair.first_shift(), 0
    for _ in range(_MOST_ROUNDS):
        if shift is None or (found := pair.inverted(shift)) is None:
            break
        thetas, vectors = np.append(found[0][:finite], 0), found[1]
        taken = slice(done, done := _cut(thetas, done))
        w[:, taken] = pair.sign * shift * (1 / thetas[taken] - 1)
        lengths = (shift / thetas[None, taken]) ** 0.5
        backend.copy(vectors[:, :, taken], into=v[:, :, taken], column_scale=lengths)
        if done == finite:
            order = np.argsort(w, axis=1, kind="stable")
            v = backend.copy(v, columns=order)
            backend.normalize_phases(v)
            details = {"infinite": np.array([n - finite])} if problem.second else {}
            return Outcome({"W": np.sort(w).astype(real_type(problem.dtype)), "V": v}, details)
        shift /= _TAKEN * max(thetas[done] / thetas[0], _NOISE)
    return Outcome({}, faults={0: _NO_SHIFT})


def _cut(thetas: Host, done: int) -> int:
    """Where this round ends: at the widest gap, so that vectors of different rounds stay orthogonal."""
    allowed = (thetas[:-1] >= _RESOLVED * thetas[0]) & (thetas[1:] < _TAKEN * thetas[0])
    gaps = np.where(allowed, thetas[:-1] - thetas[1:], 0)[done:]
    return done + int(gaps.argmax()) + 1 if gaps.any() else done
