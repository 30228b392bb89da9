"""The search that suits a problem: which operator, and how its wanted eigenpairs are collected.

A Krylov space holds one vector of each eigenspace, so a single run of ARPACK skips repeated values. So a
search restarts, with the pairs that it has found deflated, until none is better.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from cusolve_cli import selection
from cusolve_cli.backends.layout import DOUBLE_EPSILON, Host
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.backends.pencil import Pencil, host_product
from cusolve_cli.krylov import operators
from cusolve_cli.krylov.effort import Effort
from cusolve_cli.krylov.operators import Inverted, NoConvergenceError, Operator
from cusolve_cli.problem import Problem

SEARCH_FAILURES = (NoConvergenceError, linalg.LinAlgError)
# Each product comes with ARPACK's passes over its basis. Shift-invert takes a few factorizations, and solves.
_VECTOR_PASSES = 60
_FACTORIZATIONS = 6
_SPARE_ROUNDS = 30
_MIXING_SEED = 2**30
# A run gets each pair only to ε times its largest θ. Those further down than this wait for the next run.
_RANGE_A_ROUND = 1e3
_ROUGH_TOLERANCES = (1e-4, 1e-8)
# A rough θ is taken to be off by at most this many tolerances.
_SAFETY = 30
# In units of ε, closer values count as equal.
_TIE = 100
_PARALLEL = 1e-4
_INDEPENDENT = {True: 1e-2, False: 1e-13}


class Deflation:
    """The pairs found so far, best first. `distance` says how far a value is from being wanted."""

    def __init__(self, operator: Operator, distance: Callable[[Host], Host], tolerance: float) -> None:
        self.operator, self._distance, self._tolerance = operator, distance, tolerance
        self.values: Host = np.zeros(0)
        self.vectors = self._basis = self._dual = np.zeros((operator.pencil.size, 0), operator.dtype)
        self.rounds = 0

    def collect(self, count: int) -> None:
        """Ends with fewer than `count` pairs only if the rest of the spectrum is infinite."""
        operator, extra = self.operator, 1
        while len(self.values) < operator.pencil.size:
            self.rounds += 1
            if self.rounds > 2 * count + _SPARE_ROUNDS:
                raise NoConvergenceError(f"New eigenvalues still turned up after {self.rounds} restarts")
            start, wanted = operator.random_vector(self.rounds), count - len(self.values)
            if wanted <= 0:
                last = slice(count - 1, count)
                noise = operator.pencil.noise(self.values[last], self.vectors[:, last])
                goal = self._distance(self.values[last]).item() - _TIE * self._tolerance * noise
                best, start = self._search(start, goal)
                if best >= goal:
                    break
                wanted, extra = extra, min(2 * extra, count)
            thetas, vectors = operator.dominant(start, wanted, self._tolerance, self._project)
            if self._is_exhausted(thetas[0]):
                break
            sizes = operator.sizes(thetas)
            self._extend(vectors[:, sizes * _RANGE_A_ROUND >= sizes[0]])
        self.values, self.vectors = self.values[:count], self.vectors[:, :count]

    def best_left_out(self, values: Host, vectors: Host, seed: int) -> float:
        """The distance of the best eigenvalue outside these pairs. Call it in place of `collect`."""
        operator, goal, best = self.operator, self._distance(values).max(), np.inf
        if operator.hermitian or linalg.svdvals(vectors)[-1] >= _PARALLEL:
            self._set_basis(self._orthonormal(vectors))
        else:  # The vectors of a defective value do not span its space, so a basis of that is found afresh.
            self.collect(len(values))
        for turn in range(_SPARE_ROUNDS):
            if self._basis.shape[1] >= len(vectors):
                return best
            bound, start = self._search(operator.random_vector(seed + turn), goal)
            if bound >= goal or not operator.is_aside:
                break
            # From a shift beside the target that is only a bound, so the value itself is found and set aside.
            thetas, found = operator.dominant(start, 1, self._tolerance, self._project)
            best = min(best, self._distance(operator.eigenvalues(thetas)).item())
            self._set_basis(np.hstack([self._basis, self._orthonormal(self._project(found))]))
        return min(best, bound)

    def _search(self, start: Host, goal: float) -> tuple[float, Host]:
        """The best distance left, as exactly as it takes to compare it with the goal, and a new start."""
        operator = self.operator
        rougher = [rough for rough in _ROUGH_TOLERANCES if rough > self._tolerance]
        for tolerance in (*rougher, self._tolerance):
            thetas, vectors = operator.dominant(start, 1, tolerance, self._project)
            modulus = float(operator.sizes(thetas)[0])
            start = vectors[:, 0] if operator.dtype.kind == "c" else (vectors.real + vectors.imag)[:, 0]
            if operator.least_distance(modulus * (1 + _SAFETY * tolerance)) >= goal:
                break
        # Mixing in a fresh vector lets a run that starts from here find more than this one pair.
        fresh = operator.random_vector(_MIXING_SEED + self.rounds)
        start = start / np.linalg.norm(start) + fresh / len(start) ** 0.5
        return operator.least_distance(modulus * (1 - _TIE * DOUBLE_EPSILON)), start

    def _is_exhausted(self, theta: complex) -> bool:
        if self.operator.pencil.b is None or not isinstance(self.operator, Inverted):
            return theta == 0
        value = self.operator.eigenvalues(np.array([theta]))
        return not np.abs(value).item() < self.operator.pencil.horizon

    def _project(self, x: Host) -> Host:
        """For a Hermitian pencil it is B-orthogonal, and so commutes with the operator."""
        return x - self._basis @ (self._dual.conj().T @ x) if self._basis.size else x

    def _set_basis(self, basis: Host) -> None:
        self._basis = np.asfortranarray(basis)
        self._dual = self.operator.pencil.b_times(self._basis) if self.operator.hermitian else self._basis

    def _orthonormal(self, x: Host) -> Host:
        """A basis of the independent columns. A real operator keeps a real one, with each conjugate in it."""
        operator = self.operator
        weighted = operator.pencil.b_times if operator.hermitian else lambda y: y
        x = x / np.sqrt(np.abs((x.conj() * weighted(x)).sum(axis=0)))
        if operator.dtype.kind != "c" and x.dtype.kind == "c":
            x = np.hstack([x.real, x.imag])
        if not operator.hermitian:
            return np.asarray(linalg.orth(x, _INDEPENDENT[False]))
        squares, turns = linalg.eigh(x.conj().T @ weighted(x))
        kept = squares > _INDEPENDENT[True] ** 2
        return np.asarray(x @ (turns[:, kept] / np.sqrt(squares[kept])))

    def _extend(self, vectors: Host) -> None:
        operator, pencil = self.operator, self.operator.pencil
        new = self._orthonormal(self._project(vectors))
        new = self._orthonormal(self._project(self._project(operator.polish(self._project(new)))))
        basis = np.hstack([self._basis, self._project(new)])
        adjoint = basis.conj().T
        if operator.hermitian:
            values, turns = linalg.eigh(adjoint @ pencil.a_times(basis), adjoint @ pencil.b_times(basis))
            vectors = basis = basis @ turns
        else:
            image = operator.polish(basis) if isinstance(operator, Inverted) else operator.apply(basis)
            thetas, turns = linalg.eig(adjoint @ image)
            values = operator.eigenvalues(thetas)
            vectors = (image if isinstance(operator, Inverted) else basis) @ turns
            vectors = vectors / np.linalg.norm(vectors, axis=0)
        self._set_basis(basis)
        order = np.argsort(self._distance(values), kind="stable")
        self.values, self.vectors = values[order], vectors[:, order]


def eigenvalue_search(
    problem: Problem, count: int, invert: bool = False, bounded: bool = False, shift: complex | None = None
) -> Deflation:
    """Of one member. Its values and distances are in the pencil's `unit`.

    `invert` asks for factors even where products would do, and `bounded` gives up after the time of those.
    A known `shift` spares the search for one.
    """
    options, mass = problem.options, problem.second
    algebraic = np.array(problem.near is None and selection.is_algebraic(problem).item())
    is_definite = mass is None or (
        problem.structure.nearly_hermitian and operators.is_semidefinite(Pencil(mass, None))
    )
    hermitian = problem.structure.hermitian and is_definite
    pencil = Pencil(problem.a, mass, negated=bool(algebraic and options.largest))
    known = None if shift is None else pencil.factored(shift / pencil.unit)
    operator: Operator
    if problem.near is not None or (options.smallest and not algebraic):
        target = operators.target_of(pencil, problem.near)
        if known:
            operator = Inverted(pencil, hermitian, known, target)
        else:
            operator = operators.near(pencil, hermitian, target, count)
    elif known:
        operator = Inverted(pencil, hermitian, known, None)
    elif not algebraic:
        operator = operators.Plain(pencil, hermitian)
    elif not (problem.structure.nearly_hermitian and is_definite):
        if mass:
            raise NoConvergenceError("Arnoldi cannot order the values of this pencil by their real part")
        operator = operators.Reflected(pencil, hermitian)
    # A dense matrix costs no more to factor than a few hundred products do.
    elif mass or invert or (options.smallest and isinstance(problem.a, DenseOperand)):
        operator = operators.lowest(pencil, hermitian, count)
    else:
        operator = operators.Reflected(pencil, hermitian)
        operator.effort = Effort(problem.a, _VECTOR_PASSES, False, _FACTORIZATIONS) if bounded else None

    def distances(w: Host) -> Host:
        in_given_units = selection.distances(problem, w[None] * pencil.unit, algebraic)
        return np.asarray(in_given_units[0] / abs(pencil.unit))

    return Deflation(operator, distances, _tolerance(problem))


def singular_value_search(problem: Problem) -> Deflation:
    """Its values are −σ² of the scaled A, and its vectors are the singular vectors of the shorter side."""
    operator = operators.Reflected(_Gram(problem.a), hermitian=True)
    return Deflation(operator, lambda values: values, _tolerance(problem))


def _tolerance(problem: Problem) -> float:
    """Single precision gets more than it needs, so that close values are still told apart."""
    return (problem.options.tol or 0) / 100 or min(4 * problem.epsilon, 1e-11)


class _Gram(Pencil):
    """−AᴴA, or −AAᴴ if that is the smaller."""

    def __init__(self, a: Operand) -> None:
        super().__init__(a, None, negated=True)
        self.is_wide, self.size = a.shape[1] < a.shape[2], min(a.shape[1:])
        # No more than σ₁², so that adding it loses no digits.
        self.ceiling = 0.25

    def a_times(self, x: Host) -> Host:
        return -host_product(self.a, host_product(self.a, x, self.is_wide), not self.is_wide)

    def noise(self, values: Host, vectors: Host) -> float:
        return float(np.abs(values).max()) + self.ceiling
