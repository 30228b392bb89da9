"""What a back end provides: LAPACK's routines on stacks, and four coarse operations.

A routine takes column-major stacks and overwrites them as LAPACK does. `info` has one entry for each member.
Pivots and reflector scalars stay on the device, and go back to the routine that uses them.
"""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from cusolve_cli.backends.arrays import Arrays, Kind, Per, Scale, null_vector_probe
from cusolve_cli.backends.layout import Array, DType, Host, relative, unit_scale
from cusolve_cli.backends.stages import Stages
from cusolve_cli.backends.sweeps import Sweeps
from cusolve_cli.errors import UnavailableError

_RCOND_STEPS = 4
# An estimate of rcond is seldom off by more than 3. It is refined only within this factor of the limit.
_NEAR_SINGULAR = 100


class TooLargeError(UnavailableError):
    """The matrix is past a limit of the library, or of the device's memory."""


class FactorsTooLargeError(TooLargeError):
    """Sparse factors do not fit in memory, so those of another method or engine would not either."""

    def __init__(self, order: int, needs: str) -> None:
        super().__init__(f"The sparse factors of this {order}×{order} matrix need {needs}.")


@dataclass
class Jacobi:
    """The controls of a Jacobi method, and what it reports. Batched calls report nothing."""

    tolerance: float | None = None
    max_sweeps: int | None = None
    sort: bool = True
    sweeps: list[int] = field(default_factory=list)
    residuals: list[float] = field(default_factory=list)


@dataclass
class Triplets:
    """A = U · diag(S) · Vᴴ. Without vectors, U and V are None."""

    u: Array
    s: Host
    v: Array
    info: Host


class Measurable(Protocol):
    """What the coarse operations need of an `Operand`, dense or sparse."""

    shape: tuple[int, int, int]

    @property
    def row_peaks(self) -> Host: ...

    def magnitudes(
        self, kind: Kind, per: Per, row_scale: Scale = None, column_scale: Scale = None
    ) -> Host: ...


class Residual(NamedTuple):
    """x, b and r = b − A·x, each with its columns multiplied by `scale`."""

    x: Array
    b: Array
    r: Array
    scale: Host | float


class Backend(Arrays):
    """`scan`, `equilibrate`, `backward_error` and `rcond` are made of many small steps, each of which returns
    to the host. A long stack has the fused kernels of `sweeps` instead."""

    has_fast_doubles = True

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"

    @abstractmethod
    def active(self) -> AbstractContextManager[None]:
        """Work on this device. Running out of its memory raises `TooLargeError`."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def sparse_operand(self, matrix: Any, pattern: Any) -> Any:
        """This device's `SparseOperand`. It is built on demand, since it loads SciPy."""

    @abstractmethod
    def recurrence(self, a: Any, weights: Host, r: Array, rho: float) -> Any:
        """This device's `Recurrence`."""

    @abstractmethod
    def stages(self) -> Stages: ...

    @abstractmethod
    def sweeps(self) -> Sweeps: ...

    def prepare_sparse(self) -> None:
        """Compile what sparse operands need, which their first use would otherwise do."""

    def scan(self, a: Array, weights: Host, tolerance: float) -> tuple[Host, ...]:
        """The four flags of `triangles`, and whether a Hermitian member's diagonal is positive."""
        lower, upper, hermitian, symmetric = self.triangles(a, weights, tolerance).T
        positive = (self.diagonal(a).real > 0).all(axis=1) if hermitian.any() else hermitian
        return lower, upper, hermitian, symmetric, np.asarray(positive)

    def equilibrate(self, a: Measurable) -> tuple[Host, Host]:
        """Powers of two that bring the peak of each row, and then of each column, into [½, 1)."""
        rows = unit_scale(a.row_peaks)
        return rows, unit_scale(a.magnitudes("max", "column", rows))

    def backward_error(self, a: Measurable, found: Residual, rows: Host, columns: Host) -> Host:
        """‖r‖∞ / (‖A‖∞‖x‖∞ + ‖b‖∞) of the scaled system, for the worst column."""
        norm = a.magnitudes("sum", "row", rows, columns).max(axis=1, keepdims=True)
        size = norm * self.magnitudes(found.x, "max", "column", 1 / columns)
        size += self.magnitudes(found.b, "max", "column", rows)
        return np.asarray(relative(self.magnitudes(found.r, "max", "column", rows), size).max(axis=1))

    def rcond(
        self, a: Measurable, inverse: Callable[[Array, bool], Array], rows: Host, columns: Host, floor: float
    ) -> Host:
        """1 / (‖M‖₁‖M⁻¹‖₁) of M = diag(rows)·A·diag(columns), by Hager's ascent."""
        batch, n, _ = a.shape
        norm = a.magnitudes("sum", "column", rows, columns).max(axis=1)

        def solve(x: Host, adjoint: bool) -> Host:
            """It overwrites x. On a large stack, each new array on the host costs more than the solve."""
            first, last = (columns, rows) if adjoint else (rows, columns)
            if last.max() > 2.0**900:  # The answer needs room to grow.
                first, last = first * 2.0**64, last * 2.0**-64
            x /= first
            y = self.read_vectors(inverse(self.upload(x[:, :, None]), adjoint))
            return np.divide(y, last, out=y)

        # One column is three times faster than two on the GPU.
        start = null_vector_probe(self, n)[:, :, 0]
        y = solve(np.repeat(start / np.abs(start).sum(), batch, axis=0), False)
        sizes = np.abs(y)
        estimate = np.einsum("bi->b", sizes)
        for _ in range(_RCOND_STEPS):
            signs = np.where(y == 0, 1, np.sign(y)) if y.dtype.kind == "c" else np.copysign(1, y, out=y)
            steepest = np.abs(solve(signs, True), out=sizes).argmax(axis=1)
            signs.fill(0)
            signs[np.arange(batch), steepest] = 1
            y = solve(signs, False)
            previous, estimate = estimate, np.maximum(estimate, np.einsum("bi->b", np.abs(y, out=sizes)))
            if not ((estimate > previous) & (norm * estimate * floor * _NEAR_SINGULAR > 1)).any():
                break
        return np.asarray(np.where(estimate > 0, np.minimum(1 / (norm * estimate), 1), 0))

    @abstractmethod
    def trsm(
        self,
        a: Array,
        b: Array,
        *,
        lower: bool,
        adjoint: bool = False,
        unit: bool = False,
        right: bool = False,
    ) -> None:
        """b ← a⁻¹b, or b·a⁻¹ with `right`, for triangular a."""

    @abstractmethod
    def potrf(self, a: Array) -> Host:
        """Of the lower triangle. The upper one is scratch."""

    @abstractmethod
    def potrs(self, a: Array, b: Array) -> None: ...

    @abstractmethod
    def getrf(self, a: Array) -> tuple[Array, Host]:
        """Pivots, counted from 1, and info."""

    @abstractmethod
    def getrs(self, a: Array, pivots: Array, b: Array, adjoint: bool) -> None: ...

    @abstractmethod
    def laswp(self, b: Array, pivots: Array) -> None: ...

    @abstractmethod
    def geqrf(self, a: Array) -> Array: ...

    @abstractmethod
    def orgqr(self, a: Array, tau: Array) -> None: ...

    @abstractmethod
    def ormqr(self, a: Array, tau: Array, c: Array, adjoint: bool) -> None: ...

    @abstractmethod
    def sytrf(self, a: Array, hermitian: bool) -> tuple[Array, Host]:
        """Of the lower triangle. On a GPU, a complex Hermitian matrix needs a recent cuSOLVER."""

    @abstractmethod
    def sytrs(self, a: Array, pivots: Array, b: Array, hermitian: bool) -> None: ...

    @abstractmethod
    def sytrd(self, a: Array, lower: bool) -> tuple[Host, Host, Array]:
        """d, e and tau."""

    @abstractmethod
    def orgtr(self, a: Array, tau: Array, lower: bool) -> None: ...

    @abstractmethod
    def ormtr(self, a: Array, tau: Array, c: Array, lower: bool) -> None:
        """c ← Qᴴc."""

    @abstractmethod
    def gebrd(self, a: Array) -> tuple[Host, Host, Array, Array]:
        """For m ≥ n: d, e, and the tau of Q and of P."""

    @abstractmethod
    def orgbr(self, a: Array, tau: Array, left: bool, original: int) -> None:
        """Q, given the original number of columns, or Pᴴ, given that of rows."""

    @abstractmethod
    def gesvd(self, a: Array, vectors: bool, full: bool) -> Triplets:
        """For m ≥ n."""

    @abstractmethod
    def syevd(self, a: Array, vectors: bool = True, lower: bool = True) -> tuple[Host, Host]:
        """Ascending values and info. The vectors replace a."""

    @abstractmethod
    def sygvd(self, a: Array, b: Array, problem_type: int, lower: bool) -> tuple[Host, Host]: ...

    @abstractmethod
    def geev(self, a: Array, vectors: bool) -> tuple[Host, Array, Host]:
        """Complex values, right vectors and info. A real matrix packs a conjugate pair in two columns."""

    def gesdd(self, a: Array, vectors: bool, full: bool) -> Triplets:
        raise self._lacks("gesdd")

    def ggev(self, a: Array, b: Array) -> tuple[Host, Host, Array, Host]:
        """alpha, beta, right vectors packed as by geev, and info."""
        raise self._lacks("ggev")

    def gesvdj(self, a: Array, vectors: bool, full: bool, jacobi: Jacobi) -> Triplets:
        raise self._lacks("gesvdj")

    def syevj(self, a: Array, vectors: bool, lower: bool, jacobi: Jacobi) -> tuple[Host, Host]:
        raise self._lacks("syevj")

    def sygvj(self, a: Array, b: Array, problem_type: int, lower: bool, jacobi: Jacobi) -> tuple[Host, Host]:
        raise self._lacks("sygvj")

    def lu_solver(self, a: Array, pivots: Array) -> Callable[..., Array]:
        """Given what `getrf` left: a function of any b, and perhaps `adjoint`, that returns a new x."""

        def solve(b: Array, adjoint: bool = False) -> Array:
            x = self.copy(b, a.dtype)
            self.getrs(a, pivots, x, adjoint)
            return x

        return solve

    def vectors(self, like: Array, dtype: DType) -> Array:
        """Room for a vector as long as the diagonal for each member of a stack, as (batch, length, 1)."""
        return self.empty((like.shape[0], min(like.shape[1:]), 1), dtype)

    def read_vectors(self, a: Array) -> Host:
        return np.asarray(self.download(a)[:, :, 0])

    def _singular_vectors(self, a: Array, vectors: bool, full: bool) -> tuple[Array, Array]:
        """Room for U and for V or Vᴴ of a tall stack."""
        batch, m, n = a.shape
        if not vectors:
            return self.empty((batch, 1, 1), a.dtype), self.empty((batch, 1, 1), a.dtype)
        return self.empty((batch, m, m if full else n), a.dtype), self.empty((batch, n, n), a.dtype)

    def _triplets(self, u: Array, s: Array, vh: Array, info: Host, vectors: bool) -> Triplets:
        if not vectors:
            return Triplets(None, self.read_vectors(s), None, info)
        return Triplets(u, self.read_vectors(s), self.copy(vh.swapaxes(1, 2), conjugate=True), info)

    def _lacks(self, routine: str) -> UnavailableError:
        return UnavailableError(f"{routine} does not run on {self.name}.")
