"""The least-squares answer of least norm for a square sparse A that may be singular, such as a Laplacian.

One entry is added for each null vector, as an engineer grounds a node. That makes A regular, and changes no
solution of a consistent system but to choose among them. b is made consistent first, and the null vectors are
taken out of X afterwards.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from cusolve_cli.backends.direct.engines import engine_of
from cusolve_cli.backends.layout import DOUBLE_EPSILON, Array, Host, double_type, epsilon, relative
from cusolve_cli.backends.operand import SLOWEST_RATE, refinement_rate, residual
from cusolve_cli.backends.sparse import Pattern, scaled, united
from cusolve_cli.methods.factorization import Factorization, Solution
from cusolve_cli.methods.iterative.cg import ConjugateGradients
from cusolve_cli.methods.sparse import null_space
from cusolve_cli.methods.sparse.direct import Form, SparseFactors, sparse_of
from cusolve_cli.methods.sparse.null_space import Parts
from cusolve_cli.problem import Fault, Outcome, Problem

# The matrix that is factored for the search is this far from A, which is above any engine's smallest pivot.
_LEAST_SHIFT = 1e-12
_REFINEMENTS = 3
# A singular matrix that was saved with six to ten digits has an rcond below this.
_SUSPECT_RCOND = 1e-7
_NO_NULL_SPACE = Fault(
    f"The null space could not be found: a connected part has more than {null_space.MOST_IN_A_PART} null "
    "vectors, or they are not set apart from the rest of the spectrum. Try another --rcond."
)


class _NullSpace:
    """It starts with the constant vector of each part in which that is a null vector."""

    def __init__(self, problem: Problem) -> None:
        a, given = sparse_of(problem), problem.options.rcond
        self._problem, self.parts = problem, Parts(a.matrix)
        self.cutoff = (
            max(4 * max(epsilon(a.dtype), problem.epsilon), 100 * DOUBLE_EPSILON) if given is None else given
        )
        self._scales = (a.balanced_scales[0],) * 2 if problem.structure.hermitian else a.equilibration
        self._matrix = scaled(a.matrix, *self._scales)
        ones = self.parts.unit(1 / self._scales[1].T).astype(self._matrix.dtype)
        constant = np.where(null_space.is_null(self._matrix, self.parts, ones, self.cutoff), ones, 0)
        self._right = self._left = [constant] if constant.any() else []

    def complete(self) -> bool:
        """Finds the rest of it, on both sides, with one factorization. False if that fails."""
        a, matrix, hermitian = sparse_of(self._problem), self._matrix, self._problem.structure.hermitian
        union, backend = united(a.pattern, None), a.backend
        nearby = union.sum(matrix.data, np.array([max(self.cutoff, _LEAST_SHIFT)]))
        factors = engine_of(a).factor(
            nearby, "hermitian" if hermitian else "general", "static", union.pattern
        )
        if factors is None:
            return False

        def side(known: list[Host], adjoint: bool) -> list[Host] | None:
            def solve(x: Host) -> Host:
                return np.asarray(backend.download(factors.solve(backend.upload(x[None].copy()), adjoint))[0])

            own = matrix.conj().T if adjoint else matrix
            return null_space.searched(own, solve, self.parts, known, self.cutoff)

        right = side(self._right, False)
        left = right if hermitian or right is None else side([], True)
        if right is None or left is None:
            return False
        self._right, self._left = right, left
        return np.array_equal(*(self.parts.labels[self.parts.pivots(one)] for one in (right, left)))

    def grounded(self) -> tuple[Problem, int]:
        """The problem of the regular matrix, and how many entries that took."""
        a, (rows, columns) = sparse_of(self._problem), map(self.parts.pivots, (self._left, self._right))
        sizes = 1 / self._scales[0][0, rows] / self._scales[1][0, columns]
        added = sparse.csr_array((sizes, (rows, columns)), shape=a.matrix.shape)
        union = united(a.pattern, Pattern(added))
        return replace(self._problem, a=a.beside(union.sum(a.matrix.data, added.data), union.pattern)), len(
            rows
        )

    def bases(self) -> tuple[list[Host], list[Host]]:
        """The left and the right null vectors of A itself."""
        left, right = (
            self.parts.orthonormal([vector * scale.T for vector in vectors])
            for vectors, scale in zip((self._left, self._right), self._scales, strict=True)
        )
        return left, right


class _LeastNorm(Factorization):
    def __init__(self, space: _NullSpace, grounded: Problem, inner: Factorization, refinements: int) -> None:
        super().__init__(inner.backend, inner.dtype)
        self._parts, (self._left, self._right) = space.parts, space.bases()
        self._regular, self._inner, self._refinements = grounded.a, inner, refinements

    def consistent(self, b: Array) -> Array:
        return self._without(b, self._left)

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        b = self.consistent(b)
        x = self._inner.solve(b)
        for _ in range(self._refinements):
            self.backend.copy(self._inner.solve(residual(self._regular, x, b)), into=x, add=True)
        return self._without(x, self._right)

    def _without(self, x: Array, basis: list[Host]) -> Array:
        columns = self._parts.without(self.backend.download(x)[0], basis)
        return self.backend.upload(np.asfortranarray(columns)[None])


def by_factors(problem: Problem) -> Outcome:
    space = _NullSpace(problem)
    if not space.complete():
        return Outcome({}, faults={0: _NO_NULL_SPACE})
    grounded, nullity = space.grounded()
    form: Form = "ldl" if problem.structure.hermitian else "lu"
    inner, a = SparseFactors(grounded, double_type(problem.dtype), form, "static"), grounded.a
    if inner.faults or not refinement_rate(a, inner.solve, a.equilibration[1]).item() < SLOWEST_RATE:
        return Outcome({}, faults={0: _NO_NULL_SPACE})
    rcond = a.backend.rcond(a, inner.solve, *a.equilibration, DOUBLE_EPSILON).item()
    if not rcond >= DOUBLE_EPSILON:
        return Outcome({}, faults={0: _NO_NULL_SPACE})
    device = engine_of(sparse_of(problem)).device
    details = inner.details | problem.phases(factor=device, solve=device)
    return _outcome(problem, _LeastNorm(space, grounded, inner, _REFINEMENTS), space, nullity, rcond, details)


def by_cg(problem: Problem, bounded: bool = False) -> Outcome:
    """For a semidefinite A with no null vectors but constants. Any other one stalls the run on a probe."""
    space = _NullSpace(problem)
    grounded, nullity = space.grounded()
    inner = ConjugateGradients(grounded, bounded)
    if not inner.faults:
        inner.probe()
    if inner.faults or inner.is_singular:
        return Outcome(
            {}, faults={0: Fault("Conjugate gradients did not converge with the constants taken out.")}
        )
    details = {"preconditioner": "jacobi"} | problem.phases(solve=problem.backend.name)
    inner.iterations = 0
    outcome = _outcome(problem, _LeastNorm(space, grounded, inner, 0), space, nullity, inner.rcond, details)
    outcome.details["iterations"] = inner.iterations
    return Outcome({}, faults=inner.faults) if inner.faults else outcome


def _outcome(
    problem: Problem,
    factors: _LeastNorm,
    space: _NullSpace,
    nullity: int,
    rcond: float,
    details: dict[str, Any],
) -> Outcome:
    backend, b, n = problem.backend, problem.second_matrix, problem.a.shape[1]
    solution = Solution(problem, factors, np.array([space.cutoff if nullity else 0]))
    solution.rcond = np.array([rcond])
    outcome = solution.outcome(rank=n - nullity, **details)
    outside = backend.copy(b, into=backend.copy(factors.consistent(b), row_scale=-1), add=True)
    share = relative(backend.lengths(outside), backend.lengths(b)).max(initial=0)
    if share > problem.epsilon**0.5:
        message = f"The system has no solution: {share:.1e} of b lies outside A's range. X fits the rest."
        outcome.warnings.append((0, message))
    if not nullity and rcond < _SUSPECT_RCOND and problem.options.rcond is None:
        message = (
            "A has no null vector. If it is a singular matrix that was saved with few digits, give --rcond."
        )
        outcome.warnings.append((0, message))
    return outcome
