"""The operators whose dominant eigenvalues are the wanted ones, the choice of their shifts, and ARPACK."""

import contextlib
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy.sparse import linalg

from cusolve_cli.backends.layout import DType, Host
from cusolve_cli.backends.pencil import Pencil, Purpose, Shifted
from cusolve_cli.backends.sparse import SparseOperand
from cusolve_cli.krylov.effort import Effort

_LEAST_BASIS = 32
_LEAST_RESTARTS, _MOST_RESTARTS = 200, 3000
_WIDER = 4
# After a breakdown ARPACK draws a new vector. From SciPy 1.17 that differs in each run, unless it is seeded.
_SEEDED = {"rng": 0} if "rng" in inspect.signature(linalg.eigs).parameters else {}
# As shares of a typical eigenvalue: a shift's first distance from a zero mode, and its least from any value.
_BELOW_ZERO, _CLOSEST = 1e-10, 1e-13
_NEGLIGIBLE = 1e-100
_ROUGH = 1e-2
_MOST_MOVES = 6
# A shift is moved up while it is this many times further from the lowest values than they are spread.
_TOO_FAR = 10
# Arnoldi loses as many digits as θ₁/θₖ has.
_WIDEST_RANGE = 300


class NoConvergenceError(ArithmeticError):
    """Its message, with no full stop, opens the fault of the attempt."""


class Operator(ABC):
    """It has the pencil's eigenvectors, and its eigenvalues θ are largest for the wanted ones."""

    by_real_part = False
    """Whether the real part of θ counts, and not its modulus. It is then positive."""
    is_aside = False
    """Whether its shift is beside the target, so that the largest θ need not be the most wanted."""

    def __init__(self, pencil: Pencil, hermitian: bool, dtype: DType | None = None) -> None:
        self.pencil, self.hermitian, self.dtype = pencil, hermitian, dtype or pencil.dtype
        self.products = 0
        self.effort: Effort | None = None

    @abstractmethod
    def apply(self, x: Host) -> Host: ...

    @abstractmethod
    def eigenvalues(self, thetas: Host) -> Host: ...

    @abstractmethod
    def least_distance(self, modulus: float) -> float:
        """How close to being wanted an eigenvalue can be, if its θ has this modulus or less."""

    def sizes(self, thetas: Host) -> Host:
        return np.asarray(thetas.real if self.by_real_part else np.abs(thetas))

    def polish(self, x: Host) -> Host:
        """Better eigenvectors, of any length, where that can be had cheaply."""
        return x

    def dominant(
        self, start: Host, count: int, tolerance: float, project: Callable[[Host], Host] = lambda x: x
    ) -> tuple[Host, Host]:
        """Some θ of the projected operator, largest first, and their vectors. Repeats may be missing."""
        n = self.pencil.size

        def times(x: Host) -> Host:
            self.products += 1
            if self.effort and self.effort.is_spent(self.products):
                raise NoConvergenceError(f"Lanczos had not converged after {self.products} products")
            return project(self.apply(project(x.reshape(n, -1))))

        width = max(2 * count + 1, _LEAST_BASIS)
        if width + 2 >= n:
            thetas, vectors = np.linalg.eig(times(np.eye(n, dtype=self.dtype)))
        elif not times(start).any():
            return np.zeros(1), start.reshape(n, 1)
        else:
            thetas, vectors = self._iterate(times, start, count, width, tolerance)
        order = np.argsort(-self.sizes(thetas), kind="stable")[:count]
        return thetas[order], vectors[:, order]

    def _iterate(
        self, times: Callable[[Host], Host], start: Host, count: int, width: int, tolerance: float
    ) -> tuple[Host, Host]:
        # With a mass the operator is not symmetric. Arnoldi takes it as it is, even if the mass is singular.
        symmetric = self.hermitian and self.dtype.kind != "c" and self.pencil.b is None
        routine = "dsaupd" if symmetric else "znaupd" if self.dtype.kind == "c" else "dnaupd"
        self.pencil.a.backend.routines[f"ARPACK {routine}"] = None
        operator = linalg.LinearOperator((len(start), len(start)), times, dtype=self.dtype)
        which = "LR" if self.by_real_part else "LM"
        iterate = linalg.eigsh if symmetric else functools.partial(linalg.eigs, which=which)
        restarts = min(max(len(start) // 4, _LEAST_RESTARTS), _MOST_RESTARTS)
        # A narrow basis is the cheapest, but stalls where many values are about equally wanted.
        for basis, most in ((width, restarts), (min(_WIDER * width, len(start) - 1), restarts // _WIDER)):
            with contextlib.suppress(linalg.ArpackError):  # The next basis is tried, and then it fails below.
                thetas, vectors = iterate(
                    operator, count, v0=start, ncv=basis, tol=tolerance, maxiter=most, **_SEEDED
                )
                if np.isfinite(thetas).all() and np.isfinite(vectors).all():
                    return thetas, vectors
        raise NoConvergenceError(f"ARPACK had not converged after {self.products} products")

    def _solved(self, factors: Shifted, x: Host) -> Host:
        backend = self.pencil.backend
        return np.asarray(backend.download(factors.solve(backend.upload(x[None])))[0])

    def random_vector(self, seed: int) -> Host:
        return np.random.default_rng(seed).standard_normal(self.pencil.size).astype(self.dtype)


class Reflected(Operator):
    """c·I − A, for the values of least real part. Zero modes then converge like any other."""

    by_real_part = True

    def apply(self, x: Host) -> Host:
        return np.asarray(self.pencil.ceiling * x - self.pencil.a_times(x))

    def eigenvalues(self, thetas: Host) -> Host:
        return self.pencil.ceiling - thetas

    def least_distance(self, modulus: float) -> float:
        return self.pencil.ceiling - modulus


class Plain(Operator):
    """B⁻¹A, for the values of largest modulus."""

    def __init__(self, pencil: Pencil, hermitian: bool) -> None:
        super().__init__(pencil, hermitian)
        self._mass = None
        if pencil.b is not None:
            self._mass = Pencil(pencil.b, None).factored(0, dtype=self.dtype)
            if self._mass is None:
                raise NoConvergenceError("The mass is singular, so Arnoldi cannot find the largest values")

    def apply(self, x: Host) -> Host:
        return self._solved(self._mass, self.pencil.a_times(x)) if self._mass else self.pencil.a_times(x)

    def eigenvalues(self, thetas: Host) -> Host:
        return thetas

    def least_distance(self, modulus: float) -> float:
        return -modulus


class Inverted(Operator):
    """(A − σB)⁻¹B, for the values nearest a target. With no target, σ lies below them all."""

    def __init__(self, pencil: Pencil, hermitian: bool, factors: Shifted, target: complex | None) -> None:
        super().__init__(pencil, hermitian, np.result_type(pencil.dtype, factors.shift))
        self._factors, self._target, self.shift = factors, target, factors.shift
        self.is_aside = target is not None and self.shift != (target.real if hermitian else target)

    def apply(self, x: Host) -> Host:
        return self._solved(self._factors, self.pencil.b_times(x))

    def polish(self, x: Host) -> Host:
        """One refined step of inverse iteration. It also clears what the mass cannot see."""
        y = self.apply(x)
        residual = self.pencil.b_times(x + self.shift * y) - self.pencil.a_times(y)
        return np.asarray(y + self._solved(self._factors, residual))

    def eigenvalues(self, thetas: Host) -> Host:
        return np.asarray(self.shift + 1 / thetas)

    def least_distance(self, modulus: float) -> float:
        radius = 1 / modulus if modulus else np.inf
        if self._target is None:
            return self.shift.real + radius
        # A real spectrum is searched from the target's real part.
        aside = self._target.imag if self.hermitian else 0
        return float(np.hypot(max(radius - abs(self.shift - self._target + 1j * aside), 0), aside))

    def rough_distances(self, count: int) -> Host:
        """From the shift to the nearest few eigenvalues, ascending."""
        return np.asarray(1 / np.abs(self.dominant(self.random_vector(0), count, _ROUGH)[0]))


def target_of(pencil: Pencil, given: Host | None) -> complex:
    """--near in the pencil's units, or else zero."""
    target = 0j if given is None else complex(given.item() / pencil.unit)
    if abs(target) * _CLOSEST > (pencil.horizon if pencil.b else pencil.ceiling):
        raise NoConvergenceError("--near is so far beyond the spectrum that every value is as near to it")
    # At a zero mode, so small a shift would give a θ that overflows.
    return 0j if abs(target) < _NEGLIGIBLE * pencil.typical else target


def near(pencil: Pencil, hermitian: bool, target: complex, count: int) -> Inverted:
    """Deflation copes with a shift at a Hermitian eigenvalue. At a general one, it has to step aside."""
    center = target.real if hermitian else target
    operator = Inverted(pencil, hermitian, factored_near(pencil, center), target)
    for _ in range(0 if hermitian or count == 1 else _MOST_MOVES):
        distances = operator.rough_distances(count)
        if not _WIDEST_RANGE * distances[0] < distances[-1] < pencil.horizon:
            break
        # The other distances are only noise while the nearest is at the level of rounding.
        size = pencil.typical + abs(center)
        step = 1e-8 * size if distances[0] < 1e-11 * size else 3 * distances[-1] / _WIDEST_RANGE
        operator = Inverted(pencil, hermitian, factored_near(pencil, operator.shift + step), target)
    return operator


def factored_near(pencil: Pencil, shift: complex, purpose: Purpose = "solving") -> Shifted:
    """At the shift, or just above it if that is an eigenvalue."""
    size = pencil.typical + abs(shift)
    for step in (0, *(size * _CLOSEST / 10 * 100.0 ** np.arange(_MOST_MOVES - 1))):
        if factors := pencil.factored(shift + step, purpose):
            return factors
    raise NoConvergenceError("A − σB is singular for every shift σ: A and the mass share a null vector")


def lowest(pencil: Pencil, hermitian: bool, count: int) -> Inverted:
    """With a shift that inertia proves to be below every eigenvalue, and that is close to the lowest."""
    operator = Inverted(pencil, hermitian, below_all(pencil), None)
    for _ in range(_MOST_MOVES):
        distances = operator.rough_distances(min(count + 1, 6))
        gap, spread = distances[0], distances[-1] - distances[0]
        if not gap > max(_TOO_FAR * spread, 30 * _CLOSEST * (pencil.typical + abs(operator.shift))):
            break
        closer = (_if_below_all(pencil, operator.shift.real + share * gap) for share in (0.97, 0.7))
        if (factors := next(filter(None, closer), None)) is None:
            break
        operator = Inverted(pencil, hermitian, factors, None)
    # The factors that count have read one triangle, or have not pivoted.
    if hermitian or (factors := pencil.factored(operator.shift)) is None:
        return operator
    return Inverted(pencil, hermitian, factors, None)


def _if_below_all(pencil: Pencil, shift: float) -> Shifted | None:
    factors = pencil.factored(shift, "counting")
    if factors is None or factors.negatives is None:
        return None
    return factors if factors.negatives == 0 or factors.negatives == pencil.negatives_below_all else None


def below_all(pencil: Pencil) -> Shifted:
    floor, margin = pencil.gershgorin_floor, _BELOW_ZERO * pencil.typical
    # Most matrices that are asked for their smallest values are positive semidefinite.
    if (floor >= 0 or pencil.unit > 0) and (factors := _if_below_all(pencil, max(floor, 0) - margin)):
        return factors
    shift = min(floor * (1 + _BELOW_ZERO), -1e-3 * pencil.typical) - margin
    while True:
        if factors := _if_below_all(pencil, shift):
            return factors
        if shift < -pencil.horizon:
            raise NoConvergenceError("No shift could be shown to lie beyond the end of the spectrum")
        shift *= 8


def is_semidefinite(mass: Pencil) -> bool:
    margin, b = _BELOW_ZERO * mass.typical, mass.a
    if mass.gershgorin_floor >= -margin or (isinstance(b, SparseOperand) and b.is_clearly_definite):
        return True
    return mass.negatives(-margin) == 0
