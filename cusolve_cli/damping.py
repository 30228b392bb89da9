"""A ridge problem as plain least squares: [√L·I; A]·x ≈ [0; b]. The method and the check both start here."""

import math
from dataclasses import replace

import numpy as np

from cusolve_cli.backends.arrays import Kind, Per, Scale
from cusolve_cli.backends.layout import Array, Host, double_type
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.commands.facts import Structure
from cusolve_cli.problem import Problem


def damping(problem: Problem) -> Host:
    """(batch, 1): √L, scaled as A was."""
    root = np.full((problem.a.shape[0], 1), math.sqrt(problem.options.ridge))
    return np.asarray(np.ldexp(root, problem.matrix_exponents))


def as_least_squares(problem: Problem) -> Problem:
    backend, b, n = problem.backend, problem.second_matrix, problem.a.shape[2]
    padded = backend.zeros((b.shape[0], n + b.shape[1], b.shape[2]), b.dtype)
    backend.copy(b, into=padded[:, n:])
    a = DampedOperand(problem.a, damping(problem))
    return replace(problem, a=a, second=DenseOperand(backend, padded), structure=Structure())


class DampedOperand(Operand):
    """[root·I; A], never formed: for a wide A that would take far more memory than A does."""

    def __init__(self, a: Operand, root: Host) -> None:
        batch, m, self._n = a.shape
        self.backend, self.shape, self.dtype = a.backend, (batch, self._n + m, self._n), a.dtype
        self._a, self._root = a, root

    @property
    def diagonal(self) -> Host:
        return np.repeat(self._root, self._n, axis=1)

    @property
    def share_of_a(self) -> Host:
        """(batch, 1): the most that A has of a column's length."""
        return np.asarray((self._a.column_lengths * self.unit_columns).max(axis=1, keepdims=True))

    def times(self, x: Array, adjoint: bool = False) -> Array:
        backend, n = self.backend, self._n
        if adjoint:
            out = self._a.times(backend.copy(x[:, n:]), adjoint=True)
            return backend.copy(x[:, :n], into=out, row_scale=self._root, add=True)
        out = backend.empty((*self.shape[:2], x.shape[2]), double_type(self.dtype, x.dtype))
        backend.copy(x, into=out[:, :n], row_scale=self._root)
        backend.copy(self._a.times(x), into=out[:, n:])
        return out

    def magnitudes(self, kind: Kind, per: Per, row_scale: Scale = None, column_scale: Scale = None) -> Host:
        rows = np.broadcast_to(1.0 if row_scale is None else row_scale, self.shape[:2])
        own = self._root * rows[:, : self._n] * (1.0 if column_scale is None else column_scale)
        own, combine = own**2 if kind == "squares" else own, np.maximum if kind == "max" else np.add
        of_a = self._a.magnitudes(kind, per, rows[:, self._n :], column_scale)
        if per == "row":
            return np.hstack([own, of_a])
        return np.asarray(combine(own if per == "column" else combine.reduce(own, axis=1), of_a))
