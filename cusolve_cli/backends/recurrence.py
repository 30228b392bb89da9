"""The recurrence of conjugate gradients for one right-hand side, which a device runs many steps at a time."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from cusolve_cli.backends.cpu.library import one_blas_thread
from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.backends.operand import DenseOperand, Operand

_WORTH_THREADS = 500_000


class Recurrence(ABC):
    """Starts from x = 0. `weights` (1, n) is the preconditioner, and `r`, in double, is overwritten."""

    def __init__(self, a: Operand, weights: Host, r: Array, rho: float) -> None:
        self.a, self.weights, self.r = a, weights, r
        self.x = a.backend.zeros(r.shape, r.dtype)
        self.p = a.backend.copy(r, row_scale=weights)
        self.rhos = [rho]
        """rᴴ·diag(weights)·r, at the start and after each step."""
        self.curvatures: list[float] = []
        """pᴴAp of each step."""
        self.broke_down = False
        """A curvature was not positive, and that step was not made."""

    @abstractmethod
    def advance(self, steps: int, target: float) -> None:
        """Make so many steps, or fewer if rho falls to the target or a curvature is not positive."""


def threads_for_iterating(a: Operand) -> AbstractContextManager[Any]:
    """Only a dense product on the CPU, or a very long vector, has enough work for BLAS's threads."""
    has_work = max(a.shape) >= _WORTH_THREADS or (isinstance(a, DenseOperand) and not a.backend.is_gpu)
    return nullcontext() if has_work else one_blas_thread
