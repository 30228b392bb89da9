"""For the solves whose every step is dear: the size of their errors, and a vector to probe with."""

from functools import cached_property

import numpy as np

from cusolve_cli.backends.layout import Array, Host, double_type
from cusolve_cli.backends.operand import Operand, null_vector_probe


class ScaledSystem:
    """∞-norms in the equilibrated system, one for each column. The check forms its own, to stay apart."""

    def __init__(self, a: Operand) -> None:
        self._a = a

    @cached_property
    def _solution_scale(self) -> Host:
        rows, columns = self._a.equilibration
        return np.asarray(self._a.magnitudes("sum", "row", rows, columns).max() / columns)

    def of_right_side(self, b: Array) -> Host:
        return self._a.backend.magnitudes(b, "max", "column", self._a.equilibration[0])

    def backward_errors(self, x: Array, r: Array, right_side_sizes: Host) -> Host:
        a_times_x = self._a.backend.magnitudes(x, "max", "column", self._solution_scale)
        return np.asarray(self.of_right_side(r) / (a_times_x + right_side_sizes))


def probe_vector(a: Operand, row_scale: Host) -> Array:
    values = a.backend.upload(null_vector_probe(a.backend, a.shape[1]))
    return a.backend.copy(values, double_type(a.dtype), row_scale=row_scale)
