"""--center on a sparse matrix, which would fill it: the means are taken away in each product instead."""

import numpy as np

from cusolve_cli.backends.arrays import Kind, Per, Scale
from cusolve_cli.backends.layout import Array, Host, double_type
from cusolve_cli.backends.operand import Operand
from cusolve_cli.backends.sparse import Csr, SparseOperand, sparse_operand


def sparse_means(matrix: Csr) -> Host:
    """(1, n), in double. SciPy adds up a stored column pairwise."""
    columns = matrix.astype(double_type(matrix.dtype)).tocsc() / matrix.shape[0]
    return np.asarray(columns.sum(axis=0)).reshape(1, -1)


class CenteredOperand(Operand):
    def __init__(self, a: SparseOperand, means: Host) -> None:
        self.backend, self.shape, self.dtype = a.backend, a.shape, a.matrix.dtype
        self._a, self._means = a, means
        under = means[0, a.pattern.columns]
        self._stored, self._under = (
            sparse_operand(a.backend, a.pattern.filled(values), a.pattern)
            for values in (a.matrix.data - under, under)
        )
        # What is taken away is this column times this row.
        self._outer = [self.backend.upload(v) for v in (np.ones((1, a.shape[1], 1)), means[:, None, :])]

    @property
    def diagonal(self) -> Host:
        return np.asarray(self._a.diagonal - self._means[:, : min(self.shape[1:])])

    def times(self, x: Array, adjoint: bool = False) -> Array:
        backend, out = self.backend, self._a.times(x, adjoint)
        last, first = (backend.copy(v, out.dtype) for v in self._outer[:: -1 if adjoint else 1])
        weights = backend.matmul(first, backend.copy(x, out.dtype), adjoint_a=adjoint)
        return backend.matmul(last, weights, adjoint_a=adjoint, factor=-1, add_to=out)

    def magnitudes(self, kind: Kind, per: Per, row_scale: Scale = None, column_scale: Scale = None) -> Host:
        """A largest magnitude may be too high: it counts a column's mean also where an entry is stored."""
        scales = row_scale, column_scale
        rows, columns = (
            np.broadcast_to(1.0 if scale is None else scale, (1, size))
            for scale, size in zip(scales, self.shape[1:], strict=True)
        )
        rows, columns = rows / rows.max(), np.abs(self._means) * rows.max() * columns
        if kind == "squares":
            rows, columns = rows**2, columns**2
        reduce = np.max if kind == "max" else np.sum
        of_means = columns * reduce(rows) if per == "column" else rows * reduce(columns)
        of_means = reduce(of_means, axis=1) if per == "matrix" else of_means
        stored = self._stored.magnitudes(kind, per, *scales)
        if kind == "max":
            return np.asarray(np.maximum(stored, of_means))
        return np.asarray(stored + np.maximum(of_means - self._under.magnitudes(kind, per, *scales), 0))
