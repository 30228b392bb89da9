"""How long an iteration may go on under `auto`: about as long as the factorization that it tries to save.

Both times are modelled and not measured, so the same input always takes the same way.
"""

from functools import cached_property

from cusolve_cli.backends import direct
from cusolve_cli.backends.operand import Operand
from cusolve_cli.backends.sparse import SparseOperand

# Seconds for one step: a fixed part, and a part for each entry of A or of a vector.
_ON_CPU = 2e-5, 1.1e-9
_ON_GPU = 4e-5, 8e-12
# No factorization takes less than this for each entry, so until then there is no need to estimate one.
_LEAST_SECONDS_AN_ENTRY = 4e-7
# The estimate is far too high for a graph that is wide but easy to cut, such as a tree.
_MOST_STEPS = 30_000


class Effort:
    def __init__(self, a: Operand, vector_passes: float, on_gpu: bool, factorizations: float = 1) -> None:
        assert isinstance(a, SparseOperand)
        self._matrix, self._backend = a.matrix, a.backend
        fixed, each = _ON_GPU if on_gpu else _ON_CPU
        self._step_seconds = (fixed + each * (a.matrix.nnz + vector_passes * a.shape[1])) / factorizations

    def is_spent(self, steps: int) -> bool:
        seconds = steps * self._step_seconds
        if seconds <= _LEAST_SECONDS_AN_ENTRY * self._matrix.nnz:
            return False
        return steps >= _MOST_STEPS or seconds > self._direct_seconds

    @cached_property
    def _direct_seconds(self) -> float:
        return direct.engine(self._backend).seconds(self._matrix)
