"""One pair (A, B) as ARPACK needs it: scaled to unit size, applied to vectors on the host, and shifted."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from cusolve_cli.backends import direct
from cusolve_cli.backends.layout import Array, DType, Host, double_type, epsilon, unit_scale
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.backends.sparse import SparseOperand, canonical, scaled

# How many times the typical eigenvalue, and the stiffest row over its mass, a finite one may be.
_BEYOND_TYPICAL, _BEYOND_ROWS = 1e10, 1e4
_LEAST_SCALE = 1e-6


@dataclass(frozen=True)
class Shifted:
    """The factors of A − shift·B."""

    shift: complex
    solve: Callable[[Host], Host]
    negatives: int | None = None
    """How many negative eigenvalues it has, where the factors show that."""


def host_product(a: Operand, x: Host, adjoint: bool = False) -> Host:
    """scale·A·x for the columns of a 2-D array."""
    product = a.times(a.backend.upload((x * a.scale.item())[None]), adjoint)
    return np.asarray(a.backend.download(product)[0])


def row_sums(a: Operand) -> Host:
    """Of scale·|A|. The largest bounds every eigenvalue."""
    return a.magnitudes("sum", "row", a.scale)


def typical_values(a: Operand, b: Operand | None) -> Host:
    """The size of an ordinary eigenvalue of each scaled member. A few penalty rows do not change it."""

    def medians(operand: Operand) -> Host:
        return np.array([np.median(sums[sums > 0]) if sums.any() else 1 for sums in row_sums(operand)])

    return np.asarray(medians(a) / (medians(b) if b else 1))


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


def sparse_solver(
    a: Operand, b: Operand | None, shift: complex, scales: tuple[Host, Host]
) -> Callable[[Array, bool], Array]:
    """Solves with the scaled A − shift·B or its adjoint. If that is exactly singular, it gives Inf."""
    assert isinstance(a, SparseOperand)
    mass = b.matrix if isinstance(b, SparseOperand) else sparse.eye_array(a.shape[1])
    matrix = scaled(canonical(a.matrix - shift * mass), *scales)
    factors = direct.engine(a.backend).factor(matrix)
    if factors is None:
        return lambda x, adjoint: x * np.inf
    return lambda x, adjoint: factors.solve(x[0].astype(matrix.dtype), adjoint)[None]


class Pencil:
    """With `negated` it is (−A, B), whose smallest eigenvalues are A's largest."""

    def __init__(self, a: Operand, b: Operand | None, negated: bool = False) -> None:
        self.a, self.b, self.size = a, b, a.shape[2]
        self.dtype = double_type(a.dtype, (b or a).dtype)
        self._sign = -1 if negated else 1
        self.unit: float = self._sign * (b.scale.item() if b else 1) / a.scale.item()
        """An eigenvalue of this pencil, times `unit`, is one of the given pair."""

    def a_times(self, x: Host) -> Host:
        product = host_product(self.a, x)
        return product if self._sign > 0 else -product

    def b_times(self, x: Host) -> Host:
        return x if self.b is None else host_product(self.b, x)

    @cached_property
    def ceiling(self) -> float:
        """Above every eigenvalue, if there is no mass."""
        return 1.01 * float(row_sums(self.a).max()) or 1

    @cached_property
    def typical(self) -> float:
        return float(typical_values(self.a, self.b)[0])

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

    def factored(self, shift: complex, counting: bool = False, dtype: DType | None = None) -> Shifted | None:
        """None if it is exactly singular. `counting` keeps the pivots on the diagonal, for their signs."""
        shift = shift if shift.imag else shift.real
        dtype = np.result_type(dtype or self.dtype, shift)
        if isinstance(self.a, SparseOperand):
            return self._sparse_factors(self.a, shift, counting, dtype)
        return self._dense_factors(shift, counting, dtype)

    def negatives(self, shift: float) -> int | None:
        """By Sylvester's law, it goes up by one at each eigenvalue that the shift passes."""
        factors = self.factored(shift, counting=True)
        return factors.negatives if factors else None

    @cached_property
    def negatives_below_all(self) -> int | None:
        """Not 0 where A is indefinite on the null space of the mass."""
        return 0 if self.b is None else self.negatives(-self.horizon)

    def _sparse_factors(
        self, a: SparseOperand, shift: complex, counting: bool, dtype: DType
    ) -> Shifted | None:
        b = self.b
        mass = b.matrix * b.scale.item() if isinstance(b, SparseOperand) else sparse.eye_array(self.size)
        matrix = canonical(a.matrix * (self._sign * a.scale.item()) - shift * mass)
        weights = unit_scale(np.sqrt(abs(matrix).max(axis=1).toarray().reshape(-1, 1)))
        matrix = scaled(matrix, weights, weights).astype(dtype, copy=False)
        factors = direct.engine(a.backend).factor(matrix, "diagonal" if counting else "threshold")
        if factors is None:
            return None
        negatives = factors.negatives() if counting else None
        return Shifted(shift, lambda x: weights * factors.solve(weights * x), negatives)

    def _dense_factors(self, shift: complex, counting: bool, dtype: DType) -> Shifted | None:
        """Cholesky shows only that there is no negative eigenvalue, and that is enough to place a shift."""
        a, b, backend = self.a, self.b, self.a.backend
        assert isinstance(a, DenseOperand)
        matrix = backend.copy(a.array, dtype, row_scale=self._sign * a.scale)
        if isinstance(b, DenseOperand):
            backend.copy(b.array, into=matrix, row_scale=-shift * b.scale, add=True)
        else:
            backend.set_diagonal(matrix, np.array(-shift), add=True)
        pivots, info = (None, backend.potrf(matrix)) if counting else backend.getrf(matrix)

        def solve(x: Host) -> Host:
            y = backend.copy(backend.upload(x[None]), matrix.dtype)
            if counting:
                backend.potrs(matrix, y)
            else:
                backend.getrs(matrix, pivots, y, False)
            return np.asarray(backend.download(y)[0])

        return None if info.any() else Shifted(shift, solve, 0 if counting else None)
