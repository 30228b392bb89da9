"""The checks of a whole stack of small matrices: the same as for any other, with the verdict on the device.

A member past any limit here is not refused. It is solved again the ordinary way, whose checks then decide.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from cusolve_cli.backends import sweeps
from cusolve_cli.backends.layout import Array, DType, Host, epsilon, extreme_size
from cusolve_cli.backends.operand import digits_within
from cusolve_cli.backends.sweeps import Bounds, Figures, Sweeps
from cusolve_cli.checks.measure import DIGITS_LEFT, limit_for
from cusolve_cli.problem import SweepCheck

# A forward error above this leaves no certain digit, which needs a warning.
_ONE_DIGIT = 0.1
_NOT_ODD = 0.5


class _Check(SweepCheck, ABC):
    def __init__(self, shape: tuple[int, int], dtype: DType, asymmetry: float) -> None:
        self._dtype, self._epsilon = dtype, epsilon(dtype)
        extreme = extreme_size(dtype)
        self._bounds = Bounds(self._epsilon, extreme, asymmetry, self._epsilon**-DIGITS_LEFT)
        self.limits = [_NOT_ODD, *self._limits(limit_for(max(shape), self._epsilon))]

    @abstractmethod
    def _limits(self, usual: float) -> list[float]:
        """Of the figures after the oddness."""


class Solution(_Check):
    names, listed = ("backward error",), ("residual_norm",)

    def _limits(self, usual: float) -> list[float]:
        return [30 * self._epsilon, 1 / self._epsilon, _ONE_DIGIT]

    def figures(self, kernels: Sweeps, inputs: list[Array], arrays: Mapping[str, Array]) -> Figures:
        return kernels.judge_solution(self._bounds, inputs[0], inputs[1], arrays["X"], arrays["conditions"])

    def summary(self, worst: Host) -> dict[str, Any]:
        return {"refinements": 2, "rcond": np.minimum(1 / worst[[2]], 1), "digits": digits_within(worst[[3]])}

    def lists(self, figures: Host) -> list[Host]:
        return [figures[len(sweeps.SOLUTION) :].T]


class Inverse(_Check):
    names = ("A·X = I",)

    def _limits(self, usual: float) -> list[float]:
        return [usual, 1 / self._epsilon, _ONE_DIGIT, math.inf]

    def figures(self, kernels: Sweeps, inputs: list[Array], arrays: Mapping[str, Array]) -> Figures:
        return kernels.judge_inverse(self._bounds, inputs[0], arrays["X"])

    def summary(self, worst: Host) -> dict[str, Any]:
        return {
            "condition": worst[[4]],
            "rcond": np.minimum(1 / worst[[2]], 1),
            "digits": digits_within(worst[[3]]),
        }


class Cholesky(_Check):
    names, listed = ("reconstruction",), ("log_abs_det", "det_sign")

    def _limits(self, usual: float) -> list[float]:
        """With a smaller pivot, the determinant may mean nothing."""
        return [usual, self._epsilon**-0.25]

    def figures(self, kernels: Sweeps, inputs: list[Array], arrays: Mapping[str, Array]) -> Figures:
        return kernels.judge_cholesky(self._bounds, inputs[0], arrays["L"])

    def lists(self, figures: Host) -> list[Host]:
        count = figures.shape[1]
        signs = np.tile([1.0, 0.0], (count, 1)) if self._dtype.kind == "c" else np.ones(count, int)
        return [figures[sweeps.CHOLESKY.index("log_det")], signs]


class Eigenpairs(_Check):
    names = ("eigen-residual", "orthogonality of V")

    def _limits(self, usual: float) -> list[float]:
        return [usual, usual, math.inf]

    def figures(self, kernels: Sweeps, inputs: list[Array], arrays: Mapping[str, Array]) -> Figures:
        return kernels.judge_eigenpairs(self._bounds, inputs[0], arrays["W"], arrays["V"])

    def summary(self, worst: Host) -> dict[str, Any]:
        return {"error_bound": worst[[3]]}


class Triplets(_Check):
    names = ("reconstruction", "orthogonality of U", "orthogonality of Vh")
    listed = ("rank", "spectral_norm", "frobenius_norm", "stable_rank")

    def _limits(self, usual: float) -> list[float]:
        return [usual, usual, usual, math.inf, math.inf]

    def figures(self, kernels: Sweeps, inputs: list[Array], arrays: Mapping[str, Array]) -> Figures:
        return kernels.judge_triplets(self._bounds, inputs[0], arrays["U"], arrays["S"], arrays["Vh"])

    def summary(self, worst: Host) -> dict[str, Any]:
        return {"error_bound": worst[[4]], "condition": worst[[5]]}

    def lists(self, figures: Host) -> list[Host]:
        rank, largest, norm = figures[sweeps.TRIPLETS.index("rank") :]
        return [rank.astype(int), largest, norm, (norm / largest) ** 2]
