"""The null space of a square sparse matrix, on the host.

The connected parts of its graph do not touch each other. So one vector holds a null vector of each part,
and a Laplacian with a million parts costs no more than one with a single part.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.csgraph import connected_components

from cusolve_cli.backends.layout import Host
from cusolve_cli.backends.sparse import Csr

MOST_IN_A_PART = 64
_LEAST_STEPS, _MOST_STEPS = 3, 30
_SURVIVING = 0.5


class Parts:
    """Each figure of a part is given back on every one of its rows."""

    def __init__(self, matrix: Csr) -> None:
        count, self.labels = connected_components(matrix != 0, directed=False)
        self._rows = np.argsort(self.labels, kind="stable")
        self._starts = np.searchsorted(self.labels[self._rows], np.arange(count))

    def sums(self, values: Host) -> Host:
        return np.asarray(np.add.reduceat(values[self._rows], self._starts)[self.labels])

    def lengths(self, x: Host) -> Host:
        return np.asarray(np.sqrt(self.sums(np.abs(x) ** 2)))

    def unit(self, x: Host) -> Host:
        """Of length 1 in each part, or else zero there."""
        lengths = self.lengths(x)
        return np.asarray(x / np.where(lengths > 0, lengths, 1))

    def without(self, x: Host, basis: list[Host]) -> Host:
        """The columns of x, less their projections on an orthonormal basis. Twice, for its rounding."""
        for vector in basis * 2:
            x = x - vector * self.sums(vector.conj() * x)
        return x

    def orthonormal(self, vectors: list[Host]) -> list[Host]:
        basis: list[Host] = []
        for vector in vectors:
            basis.append(self.unit(self.without(vector, basis)))
        return basis

    def pivots(self, vectors: list[Host]) -> Host:
        """Rows at which the vectors are independent, one for each in each part, in the order of the parts."""
        found, left = [np.zeros(0, int)], list(vectors)
        while left:
            vector = left.pop(0)
            peaks = np.lexsort((-np.abs(vector[:, 0]), self.labels))[self._starts]
            found.append(peaks[vector[peaks, 0] != 0])
            at = peaks[self.labels]
            left = [other - vector * other[at] / np.where(vector[at] != 0, vector[at], 1) for other in left]
        rows = np.concatenate(found)
        return np.asarray(rows[np.argsort(self.labels[rows], kind="stable")])


def is_null(matrix: Csr, parts: Parts, x: Host, cutoff: float) -> Host:
    """For each row, whether a unit vector of its part is a null vector of a scaled matrix."""
    return np.asarray(parts.lengths(matrix @ x) <= cutoff * abs(matrix).sum(axis=1).max())


def searched(
    matrix: Csr, solve: Callable[[Host], Host], parts: Parts, known: list[Host], cutoff: float
) -> list[Host] | None:
    """An orthonormal basis that starts with the known vectors. None if a part has too many.

    `solve` inverts a regular matrix near this scaled one. Refining A·x = 0 with it leaves x's null part.
    """
    basis, may_have_more = list(known), np.ones((matrix.shape[0], 1), bool)
    while len(basis) <= MOST_IN_A_PART:
        start = np.random.default_rng(len(basis)).standard_normal(may_have_more.shape) * may_have_more
        x, last = parts.unit(parts.without(start.astype(matrix.dtype), basis)), np.inf
        for step in range(1, _MOST_STEPS):
            image = matrix @ x
            x = parts.without(x - solve(image), basis)
            survives, x = parts.lengths(x) > _SURVIVING, parts.unit(x)
            residual = parts.lengths(image).max(where=survives, initial=0)
            if step >= _LEAST_STEPS and not residual < last / 1.5:
                break
            last = residual
        may_have_more &= survives & is_null(matrix, parts, x, cutoff)
        if not may_have_more.any():
            return basis
        basis.append(np.where(may_have_more, x, 0))
    return None
