"""The arrays of a `factor` result, read as a product of simple matrices that equals A.

This is the one statement of what the arrays mean. The checks multiply by it, and saved factors solve with it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, transposed
from cusolve_cli.backends.operand import Operand, product

if TYPE_CHECKING:
    from cusolve_cli.backends.sparse import SparseOperand


@dataclass(frozen=True)
class Matrix:
    array: Array
    adjoint: bool = False
    form: str = "general"
    """general, lower, upper, orthonormal or blocks (of order 1 and 2 on the diagonal)."""
    plus_identity: bool = False
    """Its unit diagonal is assumed, and zeros are stored there."""

    def times(self, backend: Backend, x: Array, adjoint: bool) -> Array:
        out = product(backend, self.array, x, adjoint != self.adjoint, in_runs=False)
        if self.plus_identity:
            size = min(self.array.shape[1:])
            backend.copy(x[:, :size], into=out[:, :size], add=True)
        return out


@dataclass(frozen=True)
class Input:
    operand: Operand
    adjoint: bool = False

    def times(self, backend: Backend, x: Array, adjoint: bool) -> Array:
        return self.operand.quick_times(x, adjoint != self.adjoint)


@dataclass(frozen=True)
class SparseTriangle:
    operand: "SparseOperand"
    lower: bool
    unit: bool
    """Its diagonal is taken as ones. As a factor, it then stores none."""

    def times(self, backend: Backend, x: Array, adjoint: bool) -> Array:
        out = self.operand.times(x, adjoint)
        return backend.copy(x, into=out, add=True) if self.unit else out


@dataclass(frozen=True)
class Rows:
    """The permutation matrix P with (P·x)[i] = x[order[i]]."""

    order: Host

    def times(self, backend: Backend, x: Array, adjoint: bool) -> Array:
        return backend.copy(x, rows=np.argsort(self.order, axis=1) if adjoint else self.order)


@dataclass(frozen=True)
class Band:
    """A diagonal, with perhaps the one below it and the one above. (batch, 1) values are a multiple of I."""

    diagonal: Host
    below: Host | None = None
    above: Host | None = None

    def times(self, backend: Backend, x: Array, adjoint: bool) -> Array:
        diagonal, below, above = self.diagonal, self.below, self.above
        if adjoint:
            below, above = (None if side is None else side.conj() for side in (above, below))
            diagonal = diagonal.conj()
        out = backend.copy(x, np.result_type(x.dtype, diagonal.dtype), row_scale=diagonal)
        if below is not None:
            backend.copy(x[:, :-1], into=out[:, 1:], row_scale=below, add=True)
        if above is not None:
            backend.copy(x[:, 1:], into=out[:, :-1], row_scale=above, add=True)
        return out

    def as_stack(self, backend: Backend, dtype: DType) -> Array:
        batch, n = self.diagonal.shape
        out = backend.zeros((batch, n, n), dtype)
        for view, values in ((out, self.diagonal), (out[:, 1:], self.below), (out[:, :, 1:], self.above)):
            if values is not None:
                backend.set_diagonal(view, values)
        return out


Factor = Matrix | Input | SparseTriangle | Rows | Band


def multiply(backend: Backend, factors: Sequence[Factor], x: Array, adjoint: bool = False) -> Array:
    """The product of the factors, or its adjoint, times x. In double, if x is."""
    for factor in factors if adjoint else reversed(factors):
        x = factor.times(backend, x, adjoint)
    return x


def largest_term(backend: Backend, factors: Sequence[Factor], rows: Host, columns: Host) -> Host:
    """The largest term of the sums that make up diag(rows)·product·diag(columns), for each member.

    Factoring rounds in proportion to it. An orthonormal factor spreads its rounding over all its entries.
    """
    sizes = columns
    for factor in reversed(factors):
        sizes = _largest_in_rows(backend, factor, sizes)
    return np.asarray((rows * sizes).max(axis=1))


def _largest_in_rows(backend: Backend, factor: Factor, sizes: Host) -> Host:
    """Of |factor|·diag(sizes)."""
    if isinstance(factor, Rows):
        return np.take_along_axis(sizes, factor.order, 1)
    if isinstance(factor, Band):  # It stands between orthonormal factors, where only the largest counts.
        sides = [side for side in (factor.diagonal, factor.below, factor.above) if side is not None]
        return np.asarray(sizes * np.abs(np.hstack(sides)).max(axis=1, keepdims=True))
    if isinstance(factor, SparseTriangle):
        largest = factor.operand.magnitudes("max", "row", None, sizes)
        return np.asarray(np.maximum(largest, sizes * factor.unit))
    assert isinstance(factor, Matrix)
    array = transposed(factor.array) if factor.adjoint else factor.array
    if factor.form == "orthonormal":
        return np.repeat(sizes.max(axis=1, keepdims=True) / array.shape[1] ** 0.5, array.shape[1], axis=1)
    largest, size = backend.magnitudes(array, "max", "row", None, sizes), min(array.shape[1:])
    largest[:, :size] = np.maximum(largest[:, :size], sizes[:, :size] * factor.plus_identity)
    return largest


def factors_of(
    backend: Backend, arrays: Mapping[str, Any], unit_diagonal: str | None, conjugated: bool
) -> list[Factor]:
    """The arrays' names tell the factorization. `conjugated` says whether LDL ends in Lᴴ, and not in Lᵀ."""
    if set(arrays) == {"L"}:
        return [Matrix(arrays["L"], form="lower"), Matrix(arrays["L"], True, "lower")]
    if set(arrays) == {"U"}:
        return [Matrix(arrays["U"], True, "upper"), Matrix(arrays["U"], form="upper")]
    if "U" in arrays or "LU" in arrays:
        return _lu_factors(backend, arrays, unit_diagonal)
    if "D" in arrays:
        lower, last = Matrix(arrays["L"], form="lower"), Matrix(arrays["L"], True, "lower")
        if not conjugated:
            last = Matrix(transposed(arrays["L"]), form="upper")
        back = Rows(np.argsort(arrays["perm"], axis=1))
        return [back, lower, Matrix(arrays["D"], form="blocks"), last, Rows(arrays["perm"])]
    if "R" in arrays:
        size = min(arrays["R"].shape[1:])
        q, r = arrays["Q"][:, :, :size], arrays["R"][:, :size]
        return [Matrix(q, form="orthonormal"), Matrix(r, form="upper")]
    d, e = arrays["d"], arrays["e"]
    q = Matrix(arrays["Q"][:, :, : d.shape[1]], form="orthonormal")
    if "Ph" not in arrays:
        return [q, Band(d, e, e), Matrix(arrays["Q"], True, "orthonormal")]
    wide = arrays["Q"].shape[1] < arrays["Ph"].shape[2]
    middle = Band(d, below=e) if wide else Band(d, above=e)
    return [q, middle, Matrix(arrays["Ph"][:, : d.shape[1]], form="orthonormal")]


def _lu_factors(backend: Backend, arrays: Mapping[str, Any], unit_diagonal: str | None) -> list[Factor]:
    if "LU" in arrays:
        lower, upper = lu_triangles(backend, arrays["LU"], 1.0)
        order, unit_diagonal = permutation_of(arrays["piv"], lower.shape[1]), None
    else:
        lower, upper, order = arrays["L"], arrays["U"], arrays["perm"]
    back = Rows(np.argsort(order, axis=1))
    unit_l, unit_u = unit_diagonal == "assumed-l", unit_diagonal == "assumed-u"
    if "col_perm" not in arrays:
        return [back, Matrix(lower, False, "lower", unit_l), Matrix(upper, False, "upper", unit_u)]
    from cusolve_cli.backends.sparse import sparse_operand

    left = SparseTriangle(sparse_operand(backend, lower), lower=True, unit=unit_l)
    right = SparseTriangle(sparse_operand(backend, upper), lower=False, unit=unit_u)
    return [back, left, right, Rows(arrays["col_perm"])]


def lu_triangles(backend: Backend, packed: Array, diagonal_of_l: float) -> tuple[Array, Array]:
    size = min(packed.shape[1:])
    lower = backend.copy(packed[:, :, :size], part="lower")
    backend.set_diagonal(lower, diagonal_of_l)
    return lower, backend.copy(packed[:, :size], part="upper")


def permutation_of(swaps: Host, rows: int) -> Host:
    """The order that results when row k is swapped with row swaps[k], for each k in turn."""
    if len(swaps) == 1:
        row_at = list(range(rows))
        for row, other in enumerate(swaps[0].tolist()):
            row_at[row], row_at[other] = row_at[other], row_at[row]
        return np.array([row_at], np.int64)
    members = np.arange(len(swaps))
    order = np.tile(np.arange(rows, dtype=np.int64), (len(swaps), 1))
    for step, partner in enumerate(swaps.T):
        order[members, step], order[members, partner] = order[members, partner], order[members, step]
    return order
