"""Conjugate gradients on the GPU. The scalars stay there, so the host waits only once for many steps."""

import cupy
import numpy as np

from cusolve_cli.backends.gpu.kernels import SPARSE_THREADS, addresses, kernels, struct
from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.backends.operand import Operand
from cusolve_cli.backends.recurrence import Recurrence

_MOST_BLOCKS = 1024


class GpuRecurrence(Recurrence):
    def __init__(self, a: Operand, weights: Host, r: Array, rho: float) -> None:
        super().__init__(a, weights, r, rho)
        self._weights = a.backend.upload(weights)
        self._parts = [cupy.empty(_MOST_BLOCKS, np.float64) for _ in range(2)]

    def advance(self, steps: int, target: float) -> None:
        backend, pairs = self.a.backend, int(self.r.dtype.kind == "c")
        length, run = self.r.size << pairs, kernels("sparse", backend.name)
        history = backend.upload(np.full((steps + 1, 2), self.rhos[-1], np.float64))
        vectors = struct(
            *addresses(self.x, self.r, self.p, self._weights, *self._parts, history), length, pairs
        )
        launch = (min(-(-length // SPARSE_THREADS), _MOST_BLOCKS),), (SPARSE_THREADS,)
        for step in range(steps):
            q, when = self.a.times(self.p), (np.float64(target), np.int32(step))
            run["cg_curvature"](*launch, (vectors, q))
            run["cg_update"](*launch, (vectors, q, *when))
            run["cg_direction"](*launch, (vectors, *when))
        rhos, curvatures = history.get().T.tolist()
        for step in range(steps):
            if not rhos[step] > target:
                return
            if not curvatures[step] > 0:
                self.broke_down = True
                return
            self.curvatures.append(curvatures[step])
            self.rhos.append(rhos[step + 1])
