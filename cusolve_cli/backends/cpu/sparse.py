"""Sparse products and substitution with SciPy, and conjugate gradients by BLAS."""

from functools import cached_property

import numpy as np
from scipy import sparse

from cusolve_cli.backends.arrays import Kind
from cusolve_cli.backends.layout import Array, Host, double_type
from cusolve_cli.backends.recurrence import Recurrence, threads_for_iterating
from cusolve_cli.backends.sparse import Csr, SparseOperand, entries_where, joined, offsets, scaled

# SciPy sums a row from left to right, and a million like terms then drift by thousands of ε. So a long row is
# cut into runs, whose sums NumPy adds pairwise.
_RUN = 32


class _Rows:
    """A matrix whose products are accurate however long its rows are."""

    def __init__(self, matrix: Csr) -> None:
        self.matrix = self._runs = matrix
        self._firsts: Host | None = None
        lengths = np.diff(matrix.indptr)
        if lengths.max(initial=0) > 2 * _RUN:
            counts = np.maximum(-(-lengths // _RUN), 1)
            self._firsts = np.cumsum(counts) - counts
            within = np.arange(counts.sum()) - np.repeat(self._firsts, counts)
            starts = np.append(np.repeat(matrix.indptr[:-1], counts) + _RUN * within, matrix.nnz)
            self._runs = sparse.csr_array(
                (matrix.data, matrix.indices, starts.astype(matrix.indptr.dtype)),
                shape=(len(within), matrix.shape[1]),
            )

    def times(self, x: Host) -> Host:
        """The transpose of A·x, in C order."""
        sums = np.ascontiguousarray((self._runs @ x).T)
        return sums if self._firsts is None else np.add.reduceat(sums, self._firsts, axis=1)


def _with_unit_diagonal(matrix: Csr, lower: bool, unit: bool) -> tuple[Csr, Host]:
    """A copy of one triangle with each row divided by its diagonal entry, and a column of those inverses."""
    beyond = offsets(matrix) > 0 if lower else offsets(matrix) < 0
    part = entries_where(matrix, ~beyond) if beyond.any() else matrix
    inverse = np.ones(matrix.shape[0]) if unit else 1 / part.diagonal()
    part = scaled(part, inverse, None)
    return part if part.diagonal().all() else joined(part, sparse.eye_array(len(inverse))), inverse[:, None]


class CpuSparse(SparseOperand):
    def times(self, x: Array, adjoint: bool = False) -> Array:
        columns = x[0].astype(double_type(self.dtype, x.dtype), copy=False)
        return (self._adjoint if adjoint else self._plain).times(columns).T[None]

    def substitute(self, b: Array, *, lower: bool, unit: bool, adjoint: bool) -> Array:
        from scipy.sparse.linalg import spsolve_triangular

        self.backend.routines["spsolve_triangular"] = None
        if (lower, unit) not in self._triangles:
            self._triangles[lower, unit] = _with_unit_diagonal(self.matrix, lower, unit)
        matrix, inverse = self._triangles[lower, unit]
        # Told of a unit diagonal, SciPy changes nothing but that, and makes no copy.
        settings = {"lower": lower != adjoint, "overwrite_A": True, "unit_diagonal": True}
        if adjoint:
            x = (spsolve_triangular(matrix.T, b[0].conj(), **settings) * inverse).conj()
        else:
            x = spsolve_triangular(matrix, b[0] * inverse, **settings)
        return np.asfortranarray(x)[None]

    @cached_property
    def _triangles(self) -> dict[tuple[bool, bool], tuple[Csr, Host]]:
        return {}

    def _reduce(self, kind: Kind, transposed: bool, own: Host | None, other: Host | None) -> Host:
        matrix = self._adjoint.matrix if transposed else self.matrix
        lengths, sizes = np.diff(matrix.indptr), np.abs(matrix.data)
        # The scale of A's rows comes first, as it does where the scales are found: nothing then overflows.
        factors = [
            own if own is None or own.size == 1 else np.repeat(own, lengths),
            other if other is None or other.size == 1 else other[matrix.indices],
        ]
        for factor in reversed(factors) if transposed else factors:
            if factor is not None:
                sizes *= factor
        if kind == "squares":
            sizes *= sizes
        out, filled = np.zeros(len(lengths)), np.flatnonzero(lengths)
        out[filled] = (np.maximum if kind == "max" else np.add).reduceat(sizes, matrix.indptr[filled])
        return out

    @cached_property
    def _plain(self) -> _Rows:
        return _Rows(self.matrix)

    @cached_property
    def _adjoint(self) -> _Rows:
        pattern, places = self.pattern.transposed
        return _Rows(pattern.filled(self.matrix.data[places].conj()))


class CpuRecurrence(Recurrence):
    def advance(self, steps: int, target: float) -> None:
        backend, x, r, p = self.a.backend, self.x, self.r, self.p
        precondition = backend.row_scaling(self.weights)
        with threads_for_iterating(self.a):
            for _ in range(steps):
                rho = self.rhos[-1]
                if not rho > target:
                    return
                q = self.a.times(p)
                curvature = backend.dot(p, q).real
                if not curvature > 0:
                    self.broke_down = True
                    return
                backend.add_multiple(x, rho / curvature, p)
                backend.add_multiple(r, -rho / curvature, q)
                self.curvatures.append(curvature)
                self.rhos.append(backend.dot(r, z := precondition(r)).real)
                backend.rescale(p, self.rhos[-1] / rho)
                backend.add_multiple(p, 1, z)
