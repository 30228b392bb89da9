"""QR of one tall matrix from its Gram matrix, repeated and shifted until Q is orthonormal.

A round factors YᴴY = RᴴR and replaces Y by Y·R⁻¹, which is all matrix products. Past a condition of about
1/√ε the factorization needs a shift, and the round then only lowers the condition. Every round is backward
stable column by column, so the result is as good as Householder's.
"""

import math
from typing import NamedTuple

import numpy as np

from cusolve_cli.backends.arrays import random_block
from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host, double_type, epsilon, transposed
from cusolve_cli.backends.operand import long_product
from cusolve_cli.problem import Fault, Outcome, Problem

# A round leaves an error of ε·cond² in QᴴQ, so the last one must start from about this condition.
_NEARLY_ORTHOGONAL = 2.5
_MOST_ROUNDS = 5
# In units of n·ε, which bounds the rounding in a Gram matrix with a unit diagonal.
_SHIFT = 16
_POWER_STEPS = 4


class ThinQR(NamedTuple):
    """A = Q·R, where Q = y·last⁻¹ is not formed until it is needed. `y` may be A itself."""

    backend: Backend
    y: Array
    last: Array
    r: Array
    rcond: float | None
    """Of A with unit columns, if one round sufficed."""

    def times(self, small: Array) -> Array:
        """Q·small."""
        small = self.backend.copy(small)
        self.backend.trsm(self.last, small, lower=False)
        return self.backend.matmul(self.y, small)

    def adjoint_times(self, b: Array) -> Array:
        """Qᴴ·b."""
        small = long_product(self.backend, self.y, b)
        self.backend.trsm(self.last, small, lower=False, adjoint=True)
        return small

    def project(self, b: Array) -> Array:
        """Qᴴ·b, and b becomes its residual. Projecting that too squares Q's loss of orthogonality."""
        first = self.adjoint_times(b)
        self.backend.copy(self.times(first), into=b, row_scale=-1, add=True)
        return self.backend.copy(self.adjoint_times(b), into=first, add=True)

    def q(self) -> Array:
        return self.times(self.backend.identity(self.r.shape, self.r.dtype))


def cholesky_qr(backend: Backend, a: Array, condition: float = _NEARLY_ORTHOGONAL) -> ThinQR | None:
    """It ends once y has at most this condition. None if A's rank or range needs Householder's QR."""
    limits, eps, y, r = np.finfo(a.dtype), epsilon(a.dtype), a, None
    shift = _SHIFT * a.shape[2] * eps
    for _ in range(_MOST_ROUNDS):
        gram = long_product(backend, y, y)
        squares = backend.diagonal(gram).real.astype(float)
        if not float(limits.tiny) / eps**2 < squares.min() <= squares.max() < float(limits.max) * eps:
            return None
        upper = _cholesky(backend, backend.copy(gram))
        found = math.inf if upper is None else condition_of(backend, upper, np.sqrt(squares))
        if not found < shift**-0.5:
            backend.set_diagonal(gram, shift * squares, add=True)
            if (upper := _cholesky(backend, gram)) is None:
                return None
        r = upper if r is None else backend.matmul(upper, r)
        if found <= condition:
            return ThinQR(backend, y, upper, r, 1 / found if y is a else None)
        y = backend.copy(a) if y is a else y
        backend.trsm(upper, y, lower=False, right=True)
    return None


def _cholesky(backend: Backend, gram: Array) -> Array | None:
    if backend.potrf(gram).any():
        return None
    return backend.copy(transposed(gram), part="upper", conjugate=True)


def condition_of(backend: Backend, r: Array, lengths: Host) -> float:
    """Of a triangle whose columns are divided by their lengths. It errs low, and is not finite past 1e19."""
    unit = backend.copy(r, double_type(r.dtype), column_scale=1 / lengths)
    inverse = backend.identity(unit.shape, unit.dtype)
    backend.trsm(unit, inverse, lower=False)
    start = backend.copy(random_block(backend, (1, r.shape[1], 2), seed=1), unit.dtype)

    def norm(matrix: Array) -> float:
        """The iterates are not rescaled, since each length would make the host wait for the device."""
        x = before = start
        for step in range(2 * _POWER_STEPS):
            before, x = x, backend.matmul(matrix, x, adjoint_a=step % 2 == 1)
        after, before = (backend.magnitudes(one, "squares", "column") for one in (x, before))
        return float(np.sqrt((after / before).max()))

    return norm(unit) * norm(inverse)


def tall_view(problem: Problem) -> Array:
    """A, or Aᴴ if A is wide, in the working precision. It is copied only if it must be."""
    a = problem.backend.adjoint(problem.matrix) if problem.is_wide else problem.matrix
    return a if a.dtype == problem.dtype else problem.backend.copy(a, problem.dtype)


def broke_down() -> Outcome:
    return Outcome({}, faults={0: Fault("The columns are dependent, or too unequal, for Cholesky QR.")})


def factor(problem: Problem) -> Outcome:
    """A = Q·R, where R has a positive diagonal."""
    thin = cholesky_qr(problem.backend, tall_view(problem))
    return broke_down() if thin is None else Outcome({"Q": thin.q(), "R": thin.r})
