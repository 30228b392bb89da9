"""LU in panels of columns, for a matrix with more entries than cuSOLVER's pivoting can count."""

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host


def getrf_in_panels(backend: Backend, a: Array, width: int) -> tuple[Array, Host]:
    """Gives what `backend.getrf` would, and hands that routine at most `width` columns at a time."""
    batch, m, n = a.shape
    size = min(m, n)
    pivots, info = np.empty((batch, size, 1), np.int32), np.zeros(batch, np.int32)
    for start in range(0, size, width):
        stop = min(start + width, size)
        panel_pivots, panel_info = backend.getrf(a[:, start:, start:stop])
        swaps = backend.read_vectors(panel_pivots)
        pivots[:, start:stop, 0] = swaps + start
        info = np.where((info == 0) & (panel_info > 0), panel_info + start, info)
        if start > 0:
            _swap_rows(backend, a[:, start:, :start], swaps)
        if stop < n:
            _swap_rows(backend, a[:, start:, stop:], swaps)
            upper = a[:, start:stop, stop:]
            backend.trsm(a[:, start:stop, start:stop], upper, lower=True, unit=True)
            if stop < m:
                backend.matmul(a[:, stop:, start:stop], upper, factor=-1, add_to=a[:, stop:, stop:])
    return backend.upload(pivots), info


def _swap_rows(backend: Backend, a: Array, swaps: Host) -> None:
    batch, m, n = a.shape
    partners = np.tile(np.arange(m), (batch, 1))
    partners[:, : swaps.shape[1]] = swaps - 1
    backend.swap_rows(a, partners, widths=np.full((batch, m), n))
