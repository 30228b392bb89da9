"""Whole stacks of small matrices at once: kernels that solve them, and others that judge the answers.

A judge returns figures, which stay on the device: one row for each of its fields below, and a column for each
member. `oddness` is 1 for a member that needs a warning or a scaling, and so the ordinary way.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from cusolve_cli.backends.layout import Array, Host

Figures = Any
SOLUTION = ("oddness", "error", "condition", "forward_error")
"""After them come the lengths of the residual's columns."""
INVERSE = ("oddness", "error", "condition", "forward_error", "plain_condition")
CHOLESKY = ("oddness", "error", "peak_over_pivot", "log_det")
EIGENPAIRS = ("oddness", "error", "of_v", "value_error")
TRIPLETS = ("oddness", "error", "of_u", "of_v", "value_error", "condition", "rank", "largest", "norm")


class Bounds(NamedTuple):
    """What makes a member odd, and its precision."""

    epsilon: float
    extreme: float
    """No peak may be above this, or below its inverse."""
    asymmetry: float
    """The gap between mirrored entries that is only rounding, relative to the peaks of their rows."""
    spread: float
    """Rows that differ more in size cost the small values their digits."""


class Sweeps(ABC):
    """Stacks may have any strides. Values are stacks of one column. A member that fails gets NaN or noise."""

    @abstractmethod
    def largest_order(self, kernel: str | None) -> int:
        """For `solve`, `inverse`, `cholesky`, `eigh` or `svd`. With None, for the judges of the last two."""

    @abstractmethod
    def solve(self, a: Array, b: Array) -> tuple[Array, Figures]:
        """X, refined in double, and the exact condition of the equilibrated A in the 1-norm, as one row."""

    @abstractmethod
    def inverse(self, a: Array) -> Array: ...

    @abstractmethod
    def cholesky(self, a: Array) -> Array: ...

    @abstractmethod
    def eigh(self, a: Array) -> tuple[Array, Array]:
        """Ascending values, and vectors whose phases are as `normalize_phases` leaves them."""

    @abstractmethod
    def svd(self, a: Array) -> tuple[Array, Array, Array]:
        """The thin U, S and Vh, with phases likewise."""

    @abstractmethod
    def judge_solution(
        self, bounds: Bounds, a: Array, b: Array, x: Array, conditions: Figures
    ) -> Figures: ...

    @abstractmethod
    def judge_inverse(self, bounds: Bounds, a: Array, x: Array) -> Figures: ...

    @abstractmethod
    def judge_cholesky(self, bounds: Bounds, a: Array, lower: Array) -> Figures: ...

    @abstractmethod
    def judge_eigenpairs(self, bounds: Bounds, a: Array, w: Array, v: Array) -> Figures: ...

    @abstractmethod
    def judge_triplets(self, bounds: Bounds, a: Array, u: Array, s: Array, vh: Array) -> Figures: ...

    @abstractmethod
    def verdict(self, figures: Figures, limits: Sequence[float]) -> tuple[Host, Host]:
        """The members whose first figures are not all within these limits, and the others' worst figures."""
