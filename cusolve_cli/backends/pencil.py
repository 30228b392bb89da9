"""The pair (A, B) of an eigenproblem as iterations see it: scaled to about 1, with products and factors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from cusolve_cli.backends.direct.engines import engine_of
from cusolve_cli.backends.direct.protocol import Symmetry
from cusolve_cli.backends.layout import Array, DType, Host, double_type, epsilon, unit_scale
from cusolve_cli.backends.operand import (
    SLOWEST_RATE,
    DenseOperand,
    Operand,
    refinement_rate,
    row_sums,
    typical_values,
)
from cusolve_cli.backends.sparse import Csr, Pattern, SparseOperand, scaled, united

# How many times the typical eigenvalue, and the stiffest row over its mass, a finite one may be.
_BEYOND_TYPICAL, _BEYOND_ROWS = 1e10, 1e4
_LEAST_SCALE = 1e-6
_HEAVY = 4
Purpose = Literal["solving", "hermitian solving", "counting"]
"""The last two are for a Hermitian pair. Factors that count its inertia may be less stable."""


@dataclass(frozen=True)
class Shifted:
    """The factors of A − shift·B."""

    shift: complex
    solve: Callable[[Array], Array]
    """For a stack of one on the device, which it leaves as it is."""
    negatives: int | None = None
    """How many negative eigenvalues it has, where the factors show that."""


def host_product(a: Operand, x: Host, adjoint: bool = False) -> Host:
    """scale·A·x for the columns of a 2-D array."""
    product = a.times(a.backend.upload((x * a.scale.item())[None]), adjoint)
    return np.asarray(a.backend.download(product)[0])


def value_scales(a: Operand, b: Operand | None, w: Host, v: Array) -> Host:
    """What rounding moves each eigenvalue by, over ε. Unlike ‖A‖, it ignores rows that the vector avoids."""
    backend = a.backend

    def weight(operand: Operand) -> Host:
        roots = np.sqrt(row_sums(operand)) / np.sqrt(operand.scale)
        return backend.magnitudes(v, "squares", "column", roots)

    # A vector that lies in empty rows has no weight, but its value is still rounded as its neighbours are.
    floor = _LEAST_SCALE * typical_values(a, b)[:, None] * (b.scale if b else 1) / a.scale
    floor = floor + np.abs(w).max(axis=1, keepdims=True)
    if b is None:
        return np.asarray(weight(a) + floor)
    size = weight(a) + np.abs(w) * weight(b)
    # The vectors of a Hermitian pair have vᴴBv = 1, and the others have unit length.
    return np.asarray(floor + (size / backend.lengths(b.times(v)) if w.dtype.kind == "c" else size))


def _combined(a: SparseOperand, b: Operand | None, of_a: float, of_b: complex) -> tuple[Csr, Pattern]:
    """of_a·A + of_b·B on the host. Its pattern is the same for all factors, so that one ordering serves."""
    key, values = (b.pattern, b.matrix.data) if isinstance(b, SparseOperand) else (None, np.ones(1))
    if key not in a.unions:
        a.unions[key] = united(a.pattern, key)
    return a.unions[key].sum(of_a * a.matrix.data, of_b * values), a.unions[key].pattern


def sparse_solver(
    a: Operand, b: Operand | None, shift: complex, scales: tuple[Host, Host]
) -> Callable[[Array, bool], Array]:
    """Solves with the scaled A − shift·B or its adjoint. If that is singular to rounding, it may give Inf."""
    assert isinstance(a, SparseOperand)
    matrix, pattern = _combined(a, b, 1, -shift)
    factors = engine_of(a).factor(scaled(matrix, *scales), pattern=pattern)
    if factors is None or factors.perturbed:
        return lambda x, adjoint: a.backend.copy(x, row_scale=np.inf)
    return lambda x, adjoint: factors.solve(a.backend.copy(x, matrix.dtype), adjoint)


class Pencil:
    """With `negated` it is (−A, B), whose smallest eigenvalues are A's largest."""

    def __init__(self, a: Operand, b: Operand | None, negated: bool = False) -> None:
        self.a, self.b, self.size, self.backend = a, b, a.shape[2], a.backend
        self.dtype = double_type(a.dtype, (b or a).dtype)
        self._sign = -1 if negated else 1
        self.unit: float = self._sign * (b.scale.item() if b else 1) / a.scale.item()
        """An eigenvalue of this pencil, times `unit`, is one of the given pair."""

    def a_times(self, x: Host) -> Host:
        product = host_product(self.a, x)
        return product if self._sign > 0 else -product

    def b_times(self, x: Host) -> Host:
        return x if self.b is None else host_product(self.b, x)

    def a_block(self, x: Array) -> Array:
        """As `a_times`, for a stack of one on the device."""
        product = self.a.quick_times(x)
        return self.backend.copy(product, into=product, row_scale=self._sign * self.a.scale)

    def b_block(self, x: Array) -> Array:
        """With no mass it is x itself, and no copy."""
        if self.b is None:
            return x
        product = self.b.quick_times(x)
        return self.backend.copy(product, into=product, row_scale=self.b.scale)

    @cached_property
    def ceiling(self) -> float:
        """Above every eigenvalue, if there is no mass."""
        return 1.01 * float(row_sums(self.a).max()) or 1

    @cached_property
    def typical(self) -> float:
        return float(typical_values(self.a, self.b)[0])

    @cached_property
    def row_weights(self) -> Host | None:
        """They bring the rows of hubs and penalties down to a typical size. None if there are none."""
        sums = row_sums(self.a)
        most = _HEAVY * np.median(sums[sums > 0]) if sums.any() else 1
        return most / np.maximum(sums, most) if sums.max() > most else None

    @cached_property
    def horizon(self) -> float:
        """An eigenvalue of larger modulus is taken to belong to the null space of the mass."""
        masses = row_sums(self.b) if self.b else np.ones((1, self.size))
        has_mass = masses > epsilon(self.dtype) * masses.max()
        stiffest = (row_sums(self.a)[has_mass] / masses[has_mass]).max(initial=0)
        return max(_BEYOND_TYPICAL * self.typical, _BEYOND_ROWS * float(stiffest))

    @cached_property
    def gershgorin_floor(self) -> float:
        """Below every eigenvalue of a Hermitian A. With a mass it is only a guess."""
        diagonal = self._sign * self.a.diagonal.real * self.a.scale
        floors = diagonal + np.abs(diagonal) - row_sums(self.a)
        if self.b is None:
            return float(floors.min())
        masses = self.b.diagonal.real * self.b.scale
        return float((floors[masses > 0] / masses[masses > 0]).min(initial=0))

    def noise(self, values: Host, vectors: Host) -> float:
        """`value_scales` at its largest, for pairs of this pencil."""
        if self.b is not None and values.dtype.kind != "c":
            vectors = vectors * np.sqrt(self.b.scale.item())
        scales = value_scales(self.a, self.b, values[None] * self.unit, self.a.backend.upload(vectors[None]))
        return float(scales.max() / abs(self.unit))

    def factored(
        self, shift: complex, purpose: Purpose = "solving", dtype: DType | None = None
    ) -> Shifted | None:
        """None if it is singular, or a pivot was perturbed."""
        shift = shift if shift.imag else shift.real
        dtype = np.result_type(dtype or self.dtype, shift)
        if isinstance(self.a, SparseOperand):
            return self._sparse_factors(self.a, shift, purpose, dtype)
        return self._dense_factors(shift, purpose == "counting", dtype)

    def negatives(self, shift: float) -> int | None:
        """By Sylvester's law, it goes up by one at each eigenvalue that the shift passes."""
        known, key = self.a.inertias if isinstance(self.a, SparseOperand) else {}, (self.b, self._sign, shift)
        if key not in known:
            factors = self.factored(shift, "counting")
            known[key] = factors.negatives if factors else None
        return known[key]

    @cached_property
    def negatives_below_all(self) -> int | None:
        """Not 0 where A is indefinite on the null space of the mass."""
        return 0 if self.b is None else self.negatives(-self.horizon)

    def _sparse_factors(
        self, a: SparseOperand, shift: complex, purpose: Purpose, dtype: DType
    ) -> Shifted | None:
        b, backend = self.b, self.backend
        of_a, of_b = self._sign * a.scale.item(), -shift * (b.scale.item() if b else 1)
        matrix, pattern = _combined(a, b, of_a, of_b)
        # These are the sizes that the entries were rounded at, whatever has cancelled in them.
        weights = unit_scale(
            np.sqrt(np.maximum(abs(of_a) * a.row_peaks, abs(of_b) * (b.row_peaks if b else 1)))
        )
        matrix = scaled(matrix, weights, weights).astype(dtype, copy=False)
        counting = purpose == "counting"
        symmetry: Symmetry = "general" if purpose == "solving" else "hermitian"
        factors = engine_of(a).factor(matrix, symmetry, "diagonal" if counting else "threshold", pattern)
        if factors is None or factors.perturbed:
            return None

        def solve(x: Array) -> Array:
            y = factors.solve(backend.copy(x, dtype, row_scale=weights))
            return backend.copy(y, into=y, row_scale=weights)

        negatives = factors.negatives() if counting else None
        # Factors that are not definite can grow. If refinement still converges, no singular matrix lies
        # between their product and A − σB, and so the two have the same inertia.
        if negatives and not refinement_rate(_ShiftedProduct(self, shift), solve, weights) < SLOWEST_RATE:
            negatives = None
        return Shifted(shift, solve, negatives)

    def _dense_factors(self, shift: complex, counting: bool, dtype: DType) -> Shifted | None:
        """Cholesky shows only that there is no negative eigenvalue, and that is enough to place a shift."""
        a, b, backend = self.a, self.b, self.a.backend
        assert isinstance(a, DenseOperand)
        matrix = backend.copy(a.array, dtype, row_scale=self._sign * a.scale)
        if isinstance(b, DenseOperand):
            backend.copy(b.array, into=matrix, row_scale=-shift * b.scale, add=True)
        else:
            backend.set_diagonal(matrix, np.array(-shift), add=True)
        if not counting:
            pivots, info = backend.getrf(matrix)
            return None if info.any() else Shifted(shift, backend.lu_solver(matrix, pivots))

        def solve(x: Array) -> Array:
            backend.potrs(matrix, y := backend.copy(x, dtype))
            return y

        return None if backend.potrf(matrix).any() else Shifted(shift, solve, 0)


class _ShiftedProduct:
    """A − shift·B, as far as `refinement_rate` needs it."""

    def __init__(self, pencil: Pencil, shift: complex) -> None:
        self._pencil, self._shift = pencil, shift
        self.backend, self.shape, self.dtype = pencil.backend, pencil.a.shape, pencil.dtype

    def quick_times(self, x: Array) -> Array:
        pencil = self._pencil
        return self.backend.copy(pencil.b_block(x), into=pencil.a_block(x), row_scale=-self._shift, add=True)
