"""The few array operations that methods and checks are written in.

Matrices stay on the device. Vectors of length n, such as scalings, orders and eigenvalues, are NumPy
arrays on the host. So the GPU needs only five small kernels, and never waits for CuPy to compile one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, cast

import numpy as np

from cusolve_cli.backends.layout import Array, DType, Host, is_column_major, transposed, unit_scale
from cusolve_cli.sources import Source

Kind = Literal["max", "sum", "squares"]
Per = Literal["row", "column", "matrix"]
NEARLY_LARGEST = 0.9
"""The share of a vector's largest entry from which the first one sets its phase."""
Scale = Host | complex | None
"""One factor for all, or (batch or 1, length or 1) of them."""
# Drawing the probes costs as much as a check on the GPU, so small ones are kept.
_KEPT_ENTRIES = 2**18


@dataclass(frozen=True)
class Recipe:
    """The arguments of `Arrays.copy`, with every scale as a 2-D array."""

    conjugate: bool
    members: Host | None
    rows: Host | None
    columns: Host | None
    row_scale: Host | None
    column_scale: Host | None
    part: str | None
    mirror: str | None
    add: bool


class Arrays(ABC):
    name: str
    """`cpu` or `gpu:N`."""

    def __init__(self) -> None:
        self.routines: dict[str, None] = {}
        """The library routines called so far, in order of first use."""

    @abstractmethod
    def empty(self, shape: tuple[int, int, int], dtype: DType) -> Array:
        """A new column-major stack."""

    @abstractmethod
    def zeros(self, shape: tuple[int, int, int], dtype: DType) -> Array: ...

    @abstractmethod
    def upload(self, array: Any) -> Array:
        """The array on this device. It may share memory with the argument."""

    @abstractmethod
    def download(self, a: Array) -> Host: ...

    @abstractmethod
    def load(self, source: Source, start: int, stop: int, dtype: DType) -> Array:
        """Members start to stop of a dense input, not to be changed."""

    @abstractmethod
    def deliver(self, a: Array, shape: tuple[int, ...]) -> Any:
        """A finished array in its final shape: a NumPy array or a `DeviceArray`."""

    @abstractmethod
    def broadcast(self, a: Array, batch: int) -> Array:
        """A view that repeats a stack of one."""

    @abstractmethod
    def ones(self, shape: tuple[int, int, int]) -> Array:
        """A view of a single 1.0, for `copy` to read."""

    @abstractmethod
    def diagonal_view(self, a: Array) -> Array:
        """The diagonals as a writable (batch, k, 1) view."""

    @abstractmethod
    def triangles(self, a: Array, weights: Host, tolerance: float) -> Host:
        """For each square member, four flags: lower triangular, upper triangular, Hermitian, symmetric.

        The last two allow a gap of tolerance / (weights[i] · weights[j]) between mirrored entries.
        """

    @abstractmethod
    def normalize_phases(self, v: Array, partner: Array = None) -> None:
        """Turn each column so that its first entry within 0.9 of the largest is real and positive.

        Works in place on a column-major stack. The partner's columns turn with v's first ones.
        """

    @abstractmethod
    def swap_rows(self, a: Array, partners: Host, widths: Host) -> None:
        """For each i in turn, swap the first widths[b, i] entries of rows i and partners[b, i], in place."""

    @abstractmethod
    def _copy(self, a: Array, out: Array, recipe: Recipe) -> None: ...

    @abstractmethod
    def _magnitudes(self, a: Array, kind: Kind, rows: Host | None, columns: Host | None, total: bool) -> Host:
        """Reduce each row, or with `total` each member."""

    @abstractmethod
    def _gemm(self, ops: str, alpha: complex, a: Array, b: Array, beta: complex, out: Array) -> None:
        """BLAS's gemm on column-major stacks. `ops` holds its two letters, each N, T or C."""

    def copy(
        self,
        a: Array,
        dtype: DType | None = None,
        *,
        conjugate: bool = False,
        members: Host | None = None,
        rows: Host | None = None,
        columns: Host | None = None,
        row_scale: Scale = None,
        column_scale: Scale = None,
        part: str | None = None,
        mirror: str | None = None,
        into: Array = None,
        add: bool = False,
    ) -> Array:
        """out[b, i, j] = a[members[b], rows[b, i], columns[b, j]] · row_scale[b, i] · column_scale[b, j].

        `part` keeps the lower or upper triangle. The other is zero, or its plain, conjugate or skew `mirror`.
        A zero scale gives zero even from NaN, and a real dtype takes the real part. The result is a new
        column-major stack, or is written or added `into` a given one.
        """
        if into is None:
            shape = (
                a.shape[0] if members is None else len(members),
                a.shape[1] if rows is None else rows.shape[1],
                a.shape[2] if columns is None else columns.shape[1],
            )
            into = self.empty(shape, dtype or a.dtype)
        if into.size:
            conjugate = conjugate and a.dtype.kind == "c"
            scales = _as_table(row_scale), _as_table(column_scale)
            self._copy(a, into, Recipe(conjugate, members, rows, columns, *scales, part, mirror, add))
        return into

    def magnitudes(
        self, a: Array, kind: Kind, per: Per, row_scale: Scale = None, column_scale: Scale = None
    ) -> Host:
        """The largest, the sum or the sum of squares of the scaled |a|, in double. NaN gives NaN or Inf."""
        rows, columns = _as_table(row_scale), _as_table(column_scale)
        if per == "column":
            a, rows, columns = transposed(a), columns, rows
        if a.size == 0:
            return np.zeros(a.shape[:1] if per == "matrix" else a.shape[:2])
        return self._magnitudes(a, kind, rows, columns, per == "matrix")

    def matmul(
        self,
        a: Array,
        b: Array,
        *,
        adjoint_a: bool = False,
        adjoint_b: bool = False,
        factor: complex = 1,
        add_to: Array = None,
        into: Array = None,
    ) -> Array:
        """factor · a · b for stacks of one dtype: a new one, or added or written to a column-major one."""
        shape = (a.shape[0], a.shape[2 if adjoint_a else 1], b.shape[1 if adjoint_b else 2])
        if a.size == 0 or b.size == 0:
            return self.zeros(shape, a.dtype) if add_to is None else add_to
        out = add_to if add_to is not None else into if into is not None else self.empty(shape, a.dtype)
        (a, op_a), (b, op_b) = self._for_blas(a, adjoint_a), self._for_blas(b, adjoint_b)
        self._gemm(op_a + op_b, factor, a, b, 0 if add_to is None else 1, out)
        return out

    def dot(self, x: Array, y: Array) -> complex:
        """xᴴy. This and the next two are an iteration's steps on contiguous vectors in double."""
        return cast(complex, self.download(self.matmul(x, y, adjoint_a=True)).item())

    def add_multiple(self, y: Array, factor: complex, x: Array) -> None:
        """y += factor·x."""
        self.copy(x, into=y, row_scale=factor, add=True)

    def rescale(self, y: Array, factor: complex) -> None:
        self.copy(y, into=y, row_scale=factor)

    def row_scaling(self, weights: Host) -> Callable[[Array], Array]:
        """Makes scaled copies, for a caller that wants many. The weights are finite and not zero."""
        return lambda x: self.copy(x, row_scale=weights)

    def gram(self, a: Array) -> Array:
        """aᴴa. Only its lower triangle is sure to be set."""
        return self.matmul(a, a, adjoint_a=True)

    def adjoint(self, a: Array) -> Array:
        """aᴴ, not to be changed: it is a view where that is exact."""
        if a.dtype.kind != "c":
            return transposed(a)
        return transposed(self.copy(a, conjugate=True))

    def identity(self, shape: tuple[int, int, int], dtype: DType) -> Array:
        out = self.zeros(shape, dtype)
        self.set_diagonal(out, 1.0)
        return out

    def diagonal(self, a: Array) -> Host:
        return self.download(self.copy(self.diagonal_view(a)))[:, :, 0]

    def set_diagonal(self, a: Array, values: Scale, add: bool = False) -> None:
        view = self.diagonal_view(a)
        if view.size:
            self.copy(self.ones(view.shape), into=view, row_scale=values, add=add)

    def lengths(self, a: Array, row_scale: Scale = None) -> Host:
        """The 2-norm of each column, safe from overflow and underflow."""
        scale = unit_scale(self.magnitudes(a, "max", "column", row_scale))
        return np.asarray(np.sqrt(self.magnitudes(a, "squares", "column", row_scale, scale)) / scale)

    def _for_blas(self, a: Array, adjoint: bool) -> tuple[Array, str]:
        """A column-major stack, and the operation that turns it into a or aᴴ."""
        if not is_column_major(a):
            if is_column_major(transposed(a)) and not (adjoint and a.dtype.kind == "c"):
                return transposed(a), "N" if adjoint else "T"
            a = self.copy(a)
        return a, adjoint_letter(a.dtype, adjoint)


def adjoint_letter(dtype: DType, adjoint: bool) -> str:
    return "N" if not adjoint else "C" if dtype.kind == "c" else "T"


def _as_table(scale: Scale) -> Host | None:
    if scale is None:
        return None
    table = np.asarray(scale)
    table = table.astype("D" if table.dtype.kind == "c" else "d", copy=False)
    return table if table.ndim == 2 else table.reshape(1, 1)


def random_block(backend: Arrays, shape: tuple[int, int, int], seed: int) -> Array:
    """Seeded Gaussian columns in double, the same for each member and on each device. Not to be changed."""
    batch, rows, columns = shape
    draw = _gaussian if rows * columns > _KEPT_ENTRIES else _kept_gaussian
    return backend.broadcast(draw(backend, rows, columns, seed), batch)


def null_vector_probe(backend: Arrays, length: int) -> Host:
    """Ones suit a smooth null vector, and the random part catches one that is orthogonal to them."""
    return np.asarray(1 + backend.download(random_block(backend, (1, length, 1), seed=7)))


def _gaussian(backend: Arrays, rows: int, columns: int, seed: int) -> Array:
    values = np.random.default_rng(seed).standard_normal((1, columns, rows)).swapaxes(1, 2)
    values.flags.writeable = False
    return backend.upload(values)


_kept_gaussian = lru_cache(maxsize=8)(_gaussian)
