"""The search that suits a problem: which operator, and which of its eigenvalues are wanted."""

import numpy as np
from scipy import linalg

from cusolve_cli import selection
from cusolve_cli.backends.layout import Host
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.backends.pencil import Pencil, host_product
from cusolve_cli.krylov import operators
from cusolve_cli.krylov.deflation import Deflation
from cusolve_cli.krylov.effort import Effort
from cusolve_cli.krylov.operators import NoConvergenceError, Operator
from cusolve_cli.problem import Problem

_NEGLIGIBLE = 1e-100
SEARCH_FAILURES = (NoConvergenceError, linalg.LinAlgError)
# Each product comes with ARPACK's passes over its basis. Shift-invert takes a few factorizations, and solves.
_VECTOR_PASSES = 60
_FACTORIZATIONS = 6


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
        target = 0j if problem.near is None else problem.near.item() / pencil.unit
        # At a zero mode, so small a shift would give a θ that overflows.
        target = 0j if abs(target) < _NEGLIGIBLE * pencil.typical else target
        if known:
            operator = operators.Inverted(pencil, hermitian, known, target)
        else:
            operator = operators.near(pencil, hermitian, target, count)
    elif known:
        operator = operators.Inverted(pencil, hermitian, known, None)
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
