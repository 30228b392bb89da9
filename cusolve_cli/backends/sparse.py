"""A sparse input as methods and checks see it. It is always a stack of one, and the host keeps a copy."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cusolve_cli.backends.arrays import Kind, Per, Scale
from cusolve_cli.backends.base import Backend, TooLargeError
from cusolve_cli.backends.layout import Array, Host, double_type
from cusolve_cli.backends.operand import Operand

Csr = Any
"""A SciPy `csr_array` with sorted indices and no duplicates."""


class Pattern:
    """Where a matrix stores its entries. The matrices of a sequence share one, and all that it has cached."""

    def __init__(self, matrix: Csr) -> None:
        if max(matrix.nnz, *matrix.shape) >= 2**31:
            raise TooLargeError(
                f"The sparse solvers take fewer than 2³¹ entries, and this has {matrix.nnz:,}."
            )
        self.shape: tuple[int, int] = matrix.shape
        self.starts: Host = matrix.indptr.astype(np.int32)
        self.columns: Host = matrix.indices.astype(np.int32)
        self.on_devices: dict[str, Any] = {}

    def matches(self, matrix: Csr) -> bool:
        same_rows = self.shape == matrix.shape and np.array_equal(self.starts, matrix.indptr)
        return same_rows and np.array_equal(self.columns, matrix.indices)

    def filled(self, values: Host) -> Csr:
        return sparse.csr_array((values, self.columns, self.starts), shape=self.shape)

    @cached_property
    def lengths(self) -> Host:
        return np.diff(self.starts)

    @cached_property
    def rows(self) -> Host:
        """The row of each entry."""
        return np.repeat(np.arange(self.shape[0], dtype=np.int32), self.lengths)

    @cached_property
    def transposed(self) -> tuple["Pattern", Host]:
        """The pattern of the transpose, and where each of its entries is stored in this one."""
        places = self.filled(np.arange(len(self.columns), dtype=np.int32)).T.tocsr()
        return Pattern(places), places.data

    @cached_property
    def is_symmetric(self) -> bool:
        return self.transposed[0].matches(self.filled(self.columns))


class SparseOperand(Operand):
    def __init__(self, backend: Backend, matrix: Csr, pattern: Pattern) -> None:
        self.backend = backend
        self.pattern = pattern
        self.shape = (1, *pattern.shape)
        self.dtype = matrix.dtype
        self.matrix = pattern.filled(matrix.data.astype(double_type(matrix.dtype), copy=False))
        """On the host, in double."""

    @abstractmethod
    def substitute(self, b: Array, *, lower: bool, unit: bool, adjoint: bool) -> Array:
        """Solve with one triangle, whose diagonal is taken as ones if `unit`. b has the matrix's dtype."""

    @abstractmethod
    def _reduce(self, kind: Kind, transposed: bool, own: Host | None, other: Host | None) -> Host:
        """Reduce each row of A or of Aᵀ. `own` scales those rows, and `other` their columns."""

    def magnitudes(self, kind: Kind, per: Per, row_scale: Scale = None, column_scale: Scale = None) -> Host:
        rows, columns = (
            None if scale is None else np.asarray(scale, float).reshape(-1)
            for scale in (row_scale, column_scale)
        )
        if per == "column":
            return self._reduce(kind, True, columns, rows)[None]
        values = self._reduce(kind, False, rows, columns)[None]
        if per == "row":
            return values
        return np.asarray(values.max(axis=1) if kind == "max" else values.sum(axis=1))

    def with_values(self, values: Host) -> "SparseOperand":
        """Another matrix of this pattern, on this device."""
        return sparse_operand(self.backend, self.pattern.filled(values), self.pattern)

    @property
    def diagonal(self) -> Host:
        return np.asarray(self.matrix.diagonal()[None])


def sparse_operand(backend: Backend, matrix: Csr, pattern: Pattern | None = None) -> SparseOperand:
    operand: SparseOperand = backend.sparse_operand(matrix, pattern or Pattern(matrix))
    return operand


def canonical(matrix: Any) -> Csr:
    """Any SciPy sparse matrix as a `Csr`. It may share memory with the argument, and sort it."""
    matrix = sparse.csr_array(matrix)
    matrix.sum_duplicates()
    return matrix


def entries_where(matrix: Csr, kept: Host) -> Csr:
    """Unlike SciPy's arithmetic, this keeps stored zeros, and so a sequence's pattern."""
    starts = np.concatenate([[0], np.cumsum(kept)])[matrix.indptr].astype(matrix.indptr.dtype)
    return sparse.csr_array((matrix.data[kept], matrix.indices[kept], starts), shape=matrix.shape)


def offsets(matrix: Csr) -> Host:
    """Each entry's column less its row: negative below the diagonal."""
    rows = np.repeat(np.arange(matrix.shape[0], dtype=matrix.indices.dtype), np.diff(matrix.indptr))
    return np.asarray(matrix.indices - rows)


def triangle(matrix: Csr, lower: bool) -> Csr:
    return entries_where(matrix, offsets(matrix) <= 0 if lower else offsets(matrix) >= 0)


def off_diagonal(matrix: Csr) -> Csr:
    return entries_where(matrix, offsets(matrix) != 0)


def joined(*parts: Any) -> Csr:
    """The sum of sparse matrices, with stored zeros kept."""
    triplets = [part.tocoo() for part in parts]
    values, rows, columns = (
        np.concatenate([getattr(part, name) for part in triplets]) for name in ("data", "row", "col")
    )
    return canonical(sparse.coo_array((values, (rows, columns)), shape=parts[0].shape))


def scaled(matrix: Csr, rows: Host | None, columns: Host | None) -> Csr:
    """diag(rows)·A·diag(columns), with A's pattern."""
    values = matrix.data
    if rows is not None:
        values = values * np.repeat(rows.reshape(-1), np.diff(matrix.indptr))
    if columns is not None:
        values = values * columns.reshape(-1)[matrix.indices]
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)
