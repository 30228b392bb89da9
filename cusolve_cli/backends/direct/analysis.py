"""Engines that analyse a pattern once, and then factor any matrix of it with static pivots.

Ordering is most of their time. So an analysis whose factors are done with serves the next matrix of its
pattern: the next shift, the check's count, or the next input. One that is still in use lends its ordering.
"""

import weakref
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.direct.catalog import ENGINES
from cusolve_cli.backends.direct.protocol import Engine, Factors, Pivoting, Symmetry
from cusolve_cli.backends.layout import Array, DType, Host
from cusolve_cli.backends.sparse import Csr, Pattern, has_pivots, offsets, united

# With a smaller diagonal entry in a scaled matrix, rows are matched to larger ones before the ordering.
_WEAK = 0.005


class Form(NamedTuple):
    """What an analysis depends on, besides the pattern."""

    symmetry: Symmetry
    dtype: DType
    is_matched: bool


class Pivots(NamedTuple):
    perturbed: int
    negatives: int | None


class Analysis(ABC):
    """The ordering and the symbolic factorization of a pattern, with room for one set of factors."""

    order: Any = None
    """In the library's own form, if another analysis can start from it."""
    entries: int
    bytes: int
    in_host_memory = False

    @abstractmethod
    def factor(self, values: Host) -> Pivots | None:
        """None if the library finds the matrix singular, or not definite."""

    @abstractmethod
    def solve(self, b: Array, adjoint: bool) -> Array:
        """`adjoint` is only ever asked of a general matrix."""


class _Layout:
    """The entries that the libraries want: the whole diagonal, and of a symmetric matrix the upper half."""

    def __init__(self, pattern: Pattern, is_general: bool) -> None:
        self.given, self.is_general = pattern, is_general
        whole, self._stored, _ = united(pattern, None)
        self.starts, self.columns, self._kept = whole.starts, whole.columns, None
        if not is_general:
            self._kept = offsets(whole.filled(whole.columns)) >= 0
            lengths = np.add.reduceat(self._kept, whole.starts[:-1], dtype=np.int32)
            self.starts, self.columns = np.append(0, lengths.cumsum()), whole.columns[self._kept]

    def matrix(self, values: Host) -> Csr:
        if self._stored is not None:
            values, given = np.zeros(len(self._stored), values.dtype), values
            values[self._stored] = given
        values = values if self._kept is None else values[self._kept]
        return sparse.csr_array((values, self.columns, self.starts.astype(np.int32)), shape=self.given.shape)


class AnalysingEngine(Engine):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._layout: _Layout | None = None
        self._order: Any = None
        self._idle: tuple[Form, Analysis] | None = None

    @abstractmethod
    def analyse(self, matrix: Csr, form: Form, order: Any) -> Analysis:
        """`order` is that of an earlier analysis, or None. Raises `FactorsTooLargeError`."""

    def factor(
        self,
        matrix: Csr,
        symmetry: Symmetry = "general",
        pivoting: Pivoting = "threshold",
        pattern: Pattern | None = None,
    ) -> Factors | None:
        is_weak = bool(np.abs(matrix.diagonal()).min() < _WEAK)
        if is_weak and not has_pivots(matrix):
            return None
        form = Form(symmetry, matrix.dtype, is_weak and symmetry != "definite")
        layout = self._layout_for(matrix, pattern, symmetry == "general")
        stored = layout.matrix(matrix.data)
        analysis, self._idle = self._idle[1] if self._idle and self._idle[0] == form else None, None
        pivots = self._factored(analysis, stored) if analysis else None
        # The rows were matched by the values of an earlier matrix, and that may not suit this one.
        if analysis is None or (form.is_matched and (pivots is None or pivots.perturbed)):
            analysis = None  # This frees its factors first.
            self.on_progress(f"ordering for {ENGINES[self.name].title}")
            analysis = self.analyse(stored, form, None if form.is_matched else self._order)
            self._order = self._order if analysis.order is None else analysis.order
            pivots = self._factored(analysis, stored)
        if pivots is None:
            self._keep(layout, form, analysis)
            return None
        factors = _Factors(self.backend, analysis, symmetry, pivots)
        weakref.finalize(factors, self._keep, layout, form, analysis).atexit = False
        return factors

    def release(self, more_to_come: bool) -> None:
        if not (more_to_come and self._idle and 4 * self._idle[1].bytes < self.backend.free_bytes()):
            self._idle = None

    def _layout_for(self, matrix: Csr, pattern: Pattern | None, is_general: bool) -> _Layout:
        layout = self._layout
        is_known = layout is not None and (layout.given is pattern or layout.given.matches(matrix))
        if not (layout and is_known and layout.is_general == is_general):
            self._layout = layout = _Layout(pattern or Pattern(matrix), is_general)
            self._idle, self._order = None, self._order if is_known else None
        return layout

    def _factored(self, analysis: Analysis, stored: Csr) -> Pivots | None:
        self.on_progress(f"factoring by {ENGINES[self.name].title}, {analysis.entries:,} entries")
        return analysis.factor(stored.data)

    def _keep(self, layout: _Layout, form: Form, analysis: Analysis) -> None:
        if layout is self._layout:
            self._idle = form, analysis


class _Factors(Factors):
    ordering, is_static = "nested dissection", True

    def __init__(self, backend: Backend, analysis: Analysis, symmetry: Symmetry, pivots: Pivots) -> None:
        self._backend, self._analysis, self._symmetry, self._pivots = backend, analysis, symmetry, pivots
        self.entries, self.perturbed = analysis.entries, pivots.perturbed
        self.in_host_memory = analysis.in_host_memory

    def solve(self, b: Array, adjoint: bool = False) -> Array:
        if b.size == 0:
            return b
        if adjoint and self._symmetry == "symmetric":  # Its adjoint is its conjugate.
            x = self._analysis.solve(self._backend.copy(b, conjugate=True), False)
            return self._backend.copy(x, conjugate=True)
        return self._analysis.solve(b, adjoint and self._symmetry == "general")

    def negatives(self) -> int | None:
        """The sign of a perturbed pivot is arbitrary."""
        if self._symmetry == "definite":
            return 0
        return self._pivots.negatives if self._symmetry == "hermitian" and not self.perturbed else None
