"""Which members of a stack are triangular, symmetric or Hermitian, to rounding."""

import math
from typing import NamedTuple

import numpy as np

from cusolve_cli.backends.grading import SAVED_DIGITS
from cusolve_cli.backends.layout import Array, DType, Host, epsilon, transposed
from cusolve_cli.backends.operand import DenseOperand
from cusolve_cli.commands.facts import Structure


class Structures(NamedTuple):
    """The fields of `Structure`, with a value for each member."""

    lower: Host
    upper: Host
    hermitian: Host
    symmetric: Host
    positive_diagonal: Host
    nearly_hermitian: Host

    def shared_by(self, members: Host) -> Structure:
        return Structure(*(bool(flags[members].all()) for flags in self))

    def codes(self) -> Host:
        """Equal for the members that are alike."""
        return np.asarray(np.packbits(self, axis=0)[0])

    def of_adjoint(self) -> "Structures":
        return self._replace(lower=self.upper, upper=self.lower)

    def with_mass(self, mass: "Structures") -> "Structures":
        """What both have. Only the mass needs a positive diagonal."""
        return Structures(*np.logical_and(self, mass))._replace(positive_diagonal=mass.positive_diagonal)


NEARLY_HERMITIAN = 10 * SAVED_DIGITS
"""The largest asymmetry that is put down to the digits of a file. It allows for the worst of many entries."""


def lenient_peaks(row_peaks: Host) -> Host:
    """A file with a fixed number of decimals rounds its small rows as coarsely as a typical one."""
    return np.asarray(np.maximum(row_peaks, np.median(row_peaks, axis=-1, keepdims=True)))


def symmetry_tolerance(n: int, dtype: DType) -> float:
    """The gap between mirrored entries that rounding explains, relative to the peaks of their two rows."""
    return 16 * math.sqrt(max(n, 10)) * epsilon(dtype)


def symmetry_weights(row_peaks: Host) -> Host:
    """The gap at [i, j] times the weights of i and j is what the tolerance bounds."""
    weights: Host = np.maximum(row_peaks, np.finfo(float).tiny)
    return np.reciprocal(np.sqrt(weights, out=weights), out=weights)


def measure(a: DenseOperand, dtype: DType) -> Structures:
    batch, m, n = a.shape
    if m != n or a.array.size == 0:
        return Structures(*np.full((len(Structures._fields), batch), m == n))
    flags = a.backend.scan(a.array, symmetry_weights(a.row_peaks), symmetry_tolerance(n, dtype))
    return Structures._make((*flags, flags[2]))


def asymmetry(a: DenseOperand, row_peaks: Host, conjugate: bool = True) -> Host:
    """The largest gap between mirrored entries of each member, relative to the peaks of their two rows."""
    weights = symmetry_weights(row_peaks)
    return 2 * a.backend.magnitudes(half_sum(a, -1, conjugate), "max", "matrix", weights, weights)


def half_sum(a: DenseOperand, sign: int, conjugate: bool = True) -> Array:
    """(A ± Aᴴ)/2, which cannot overflow."""
    half = a.backend.copy(a.array, row_scale=0.5)
    return a.backend.copy(transposed(a.array), into=half, conjugate=conjugate, row_scale=sign / 2, add=True)


def unequal_mirrors(i: int, j: int, first: complex, second: complex) -> str:
    if i == j:
        return f"entry [{i}, {i}] is {first:.6g}, which is not real"
    return f"entry [{i}, {j}] is {first:.15g} and entry [{j}, {i}] is {second:.15g}"
