"""How long an iteration may go on under `auto`: about as long as the factorization that it tries to save.

Both times are modelled and not measured, so the same input always takes the same way.
"""

from functools import cached_property

from cusolve_cli.backends.direct.catalog import ENGINES, step_seconds
from cusolve_cli.backends.direct.engines import engine_of
from cusolve_cli.backends.operand import Operand
from cusolve_cli.backends.sparse import SparseOperand

# The estimate is far too high for a graph that is wide but easy to cut, such as a tree.
_MOST_STEPS = 30_000


class Effort:
    def __init__(self, a: Operand, vector_passes: float, on_gpu: bool, factorizations: float = 1) -> None:
        assert isinstance(a, SparseOperand)
        self._pattern, self._engine, self._factorizations = a.pattern, engine_of(a), factorizations
        self._step_seconds = step_seconds(a.shape[1], a.matrix.nnz, vector_passes, on_gpu)
        # No factorization takes less, so until then there is no need to measure the front.
        self._least_seconds = ENGINES[self._engine.name].seconds(
            a.shape[1], a.matrix.nnz, 0, self._engine.threads
        )

    def is_spent(self, steps: int) -> bool:
        seconds = steps * self._step_seconds
        return seconds > self._least_seconds and (steps >= _MOST_STEPS or seconds > self._direct_seconds)

    @cached_property
    def _direct_seconds(self) -> float:
        return self._engine.seconds(self._pattern, self._factorizations)
