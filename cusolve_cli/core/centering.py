"""Take each column's mean away, as --center does before an SVD."""

import numpy as np

from cusolve_cli.backends.layout import Host, double_type
from cusolve_cli.backends.operand import DenseOperand, Operand


def column_means(a: Operand) -> Host:
    """(batch, n), in double."""
    backend, (batch, m, _) = a.backend, a.shape
    weights = backend.broadcast(backend.upload(np.full((1, m, 1), 1 / max(m, 1))), batch)
    return np.asarray(backend.download(a.times(weights, adjoint=True))[:, :, 0].conj())


def centered(a: DenseOperand) -> tuple[DenseOperand, Host]:
    """The centered matrix in double, and the means.

    A second pass removes the rounding error of the first, which counts where the mean dwarfs the spread.
    """
    backend, (batch, m, n) = a.backend, a.shape
    array = backend.copy(a.array, double_type(a.dtype))
    ones = backend.broadcast(backend.upload(np.ones((1, m, 1), array.dtype)), batch)
    total = np.zeros((batch, n), array.dtype)
    for _ in range(2):
        means = column_means(DenseOperand(backend, array))
        backend.matmul(ones, backend.upload(means[:, None, :]), factor=-1, add_to=array)
        total += means
    return DenseOperand(backend, array), total
