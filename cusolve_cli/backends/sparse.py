"""A sparse input as methods and checks see it. It is always a stack of one, and the host keeps a copy."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cusolve_cli.backends.arrays import Kind, Per, Scale, random_block
from cusolve_cli.backends.base import Backend, TooLargeError
from cusolve_cli.backends.layout import Array, Host, double_type
from cusolve_cli.backends.operand import Operand

Csr = Any
"""A SciPy `csr_array` with sorted indices and no duplicates."""
# A consistent mass takes conjugate gradients about 60 steps.
_PROBE_STEPS, _PROBE_RESIDUAL = 200, 1e-6
# A row of a dominant matrix adds up to twice its diagonal entry at most, but for rounding.
_DOMINANT = 2.001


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

    @cached_property
    def graph(self) -> Csr:
        """Of a square matrix: True where A or Aᵀ stores an entry."""
        links = self.filled(np.ones(len(self.columns), bool))
        return links if self.is_symmetric else canonical(links + links.T)

    @cached_property
    def front(self) -> float:
        """The mean bandwidth in Cuthill and McKee's order. The last separator is about that wide."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        graph = self.graph
        position = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True)).astype(np.int32)
        filled = np.flatnonzero(np.diff(graph.indptr))
        leftmost = np.minimum.reduceat(position[graph.indices], graph.indptr[filled])
        return max(float(np.maximum(position[filled] - leftmost, 0).sum(dtype=float)) / self.shape[0], 1)


class Union(NamedTuple):
    """The entries of two patterns together, and a mask of each one's own. It is None if it has them all."""

    pattern: Pattern
    of_first: Host | None
    of_second: Host | None

    def sum(self, first: Host, second: Host) -> Csr:
        """Of two matrices, given their values. Unlike SciPy's, its pattern never depends on them."""
        values = np.zeros(len(self.pattern.columns), np.result_type(first, second))
        values[slice(None) if self.of_first is None else self.of_first] = first
        values[slice(None) if self.of_second is None else self.of_second] += second
        return self.pattern.filled(values)


def united(first: Pattern, second: Pattern | None) -> Union:
    """None stands for the pattern of the identity."""
    second = second or Pattern(sparse.eye_array(first.shape[0], format="csr"))
    ones, twos = (one.filled(np.full(len(one.columns), tag, "b")) for one, tag in ((first, 1), (second, 2)))
    tags = ones + twos
    masks = (None if part.nnz == tags.nnz else tags.data != other for part, other in ((ones, 2), (twos, 1)))
    return Union(first if ones.nnz == tags.nnz else Pattern(tags), *masks)


class SparseOperand(Operand):
    engine: Any = None
    """The `Engine` that factors it, and the matrices that are made from it. Ask `engine_of` for it."""

    def __init__(self, backend: Backend, matrix: Csr, pattern: Pattern) -> None:
        self.backend = backend
        self.pattern = pattern
        self.shape = (1, *pattern.shape)
        self.dtype = matrix.dtype
        self.matrix = pattern.filled(matrix.data.astype(double_type(matrix.dtype), copy=False))
        """On the host, in double."""
        self.unions: dict[Pattern | None, Union] = {}
        """With the pattern of a mass, or of the identity. This and the next two spare a check the time."""
        self.inertias: dict[tuple[Operand | None, int, float], int | None] = {}
        self.preconditioners: dict[str, Callable[[Array], Array]] = {}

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
        return self.beside(self.pattern.filled(values), self.pattern)

    def beside(self, matrix: Csr, pattern: Pattern | None = None) -> "SparseOperand":
        """Another matrix, on this device and for this engine."""
        other = sparse_operand(self.backend, matrix, pattern)
        other.engine = self.engine
        return other

    @cached_property
    def is_clearly_definite(self) -> bool:
        """Of a Hermitian matrix, with no factorization. False may only mean that it is ill-conditioned.

        Conjugate gradients cannot shrink the part of a Gaussian vector along a direction that is not
        positive. So such a matrix passes with a chance of about `_PROBE_RESIDUAL`.
        """
        backend, diagonal = self.backend, self.diagonal.real
        if not (diagonal > 0).all():
            return False
        start = random_block(backend, (*self.shape[:2], 1), seed=8)
        r = backend.copy(start, self.matrix.dtype, row_scale=np.sqrt(diagonal))
        run = backend.recurrence(self, 1 / diagonal, r, backend.lengths(start).item() ** 2)
        run.advance(_PROBE_STEPS, _PROBE_RESIDUAL**2)
        return bool(run.rhos[-1] <= _PROBE_RESIDUAL**2)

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


def is_dominant(matrix: Csr) -> bool:
    """Whether no row outweighs its diagonal entry, as in a Laplacian or in upwind differences."""
    return bool((abs(matrix).sum(axis=1) <= _DOMINANT * np.abs(matrix.diagonal())).all())


def is_flow_like(matrix: Csr) -> bool:
    """Whether it is a saddle point like Stokes': constraints with no diagonal, on a dominant block."""
    diagonal = matrix.diagonal().real
    free = diagonal > 0
    if (diagonal < 0).any() or not len(free) / 2 < free.sum() < len(free):
        return False
    within = abs(matrix) @ free.astype(float)
    return bool((within[free] <= _DOMINANT * diagonal[free]).all())


def has_pivots(matrix: Csr) -> bool:
    """Whether each row can be matched to a column of its own, as a flow from the rows to the columns.

    SciPy's `structural_rank` answers the same, but takes minutes on some reordered grids of 10,000 points.
    """
    if matrix.diagonal().all():
        return True
    from scipy.sparse.csgraph import maximum_flow

    n = matrix.shape[0]
    source, sink = 2 * n, 2 * n + 1
    targets = np.concatenate([matrix.indices + n, np.full(n, sink), np.arange(n)]).astype(np.int32)
    starts = np.concatenate([matrix.indptr, matrix.nnz + np.arange(1, n + 1), [len(targets)] * 2])
    capacities = np.concatenate([matrix.data != 0, np.ones(2 * n, bool)]).astype(np.int32)
    graph = sparse.csr_array((capacities, targets, starts.astype(np.int32)), shape=(sink + 1, sink + 1))
    return bool(maximum_flow(graph, source, sink).flow_value == n)
