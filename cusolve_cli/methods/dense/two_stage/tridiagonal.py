"""The eigenproblem of a Hermitian tridiagonal matrix, by divide and conquer from blocks of order 1.

Tearing at a coupling e leaves two halves and e·z·zᵀ, where z is one row of each half's vectors. So the
values need only those rows, and cost n². The vectors follow, as one batched product for each level.
"""

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, double_type, transposed, unit_scale
from cusolve_cli.backends.stages import Level

# Large halves are a multiple of this, for the sake of the products.
_ALIGNMENT, _ALIGNED_FROM = 8, 128


class Tridiagonal:
    def __init__(self, backend: Backend, diagonal: Host, below: Host) -> None:
        self._backend, self._stages = backend, backend.stages()
        below = below.astype(double_type(below.dtype))
        couplings = np.abs(below)
        # The tridiagonal matrix is P·T·Pᴴ, with T real and no coupling negative.
        turns = np.where(couplings > 2.0**-1000, np.sign(below), 1)
        self.phases: Host = np.sign(np.cumprod(np.append(1, turns)))[None]
        """The diagonal of P. `vectors` gives those of T."""
        scale = unit_scale(np.array([max(np.abs(diagonal).max(), couplings.max(initial=0))])).item()
        couplings = np.append(couplings * scale, 0)
        torn = diagonal.astype(float) * scale - couplings - np.roll(couplings, 1)
        spectra = backend.upload(transposed(np.stack([torn, np.ones(len(torn)), np.ones(len(torn))])[None]))
        on_device, self._merges = backend.upload(couplings[None, :, None]), []
        for level in levels(len(torn)):
            spectra, roots = self._stages.merge(level, on_device, spectra)
            self._merges.append((level, roots))
        self.values: Host = backend.read_vectors(spectra[:, :, :1])[0] / scale

    def vectors(self, chosen: Host | None, dtype: DType) -> Array:
        backend = self._backend
        halves = backend.copy(
            backend.ones((2 * self._merges[0][0].count if self._merges else 1, 1, 1)), dtype
        )
        for level, roots in self._merges:
            turns = self._stages.merged_vectors(level, roots, chosen if level.count == 1 else None, dtype)
            merged = backend.empty(turns.shape, dtype)
            for side, rows in enumerate((slice(level.half), slice(level.half, None))):
                backend.matmul(halves[side::2], turns[:, rows], into=merged[:, rows])
            halves = merged[:, : level.size]
            del turns, merged
        return halves


def levels(order: int) -> list[Level]:
    """From the smallest blocks to the whole. The blocks of a level differ little, so they form one stack."""
    found, edges, size = [], np.array([0, order], np.int64), order
    while size > 1:
        half = -(-size // 2)
        half += -half % _ALIGNMENT * (half >= _ALIGNED_FROM)
        edges = np.sort(np.append(edges, np.minimum(edges[:-1] + half, edges[1:])))
        found.append(Level(edges, size, half))
        size = half
    return found[::-1]
