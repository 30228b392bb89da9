"""Solve with sparse triangles: a matrix that is triangular already, or saved LU factors."""

from collections.abc import Sequence

from cusolve_cli.backends.layout import Array, DType, double_type
from cusolve_cli.methods.factorization import Factorization, Solution
from cusolve_cli.methods.sparse.lu import sparse_of
from cusolve_cli.problem import Outcome, Problem
from cusolve_cli.products import Factor, Rows, SparseTriangle


class Substitution(Factorization):
    """Undoes the factors one after another. It computes in double, whatever precision they were made in."""

    def __init__(self, problem: Problem, dtype: DType, factors: Sequence[Factor], of_adjoint: bool) -> None:
        super().__init__(problem.backend, dtype)
        self._factors, self._of_adjoint, self.is_saved = factors, of_adjoint, len(factors) > 1
        owner = "a factor's" if self.is_saved else "its"
        for factor in factors:
            if isinstance(factor, SparseTriangle) and not (factor.unit or factor.operand.diagonal.all()):
                entry = (factor.operand.diagonal[0] == 0).argmax()
                self.faults = {0: problem.singular(f"{owner} diagonal entry [{entry}, {entry}] is zero")}

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        backend, adjoint = self.backend, adjoint != self._of_adjoint
        b = backend.copy(b, double_type(self.dtype))
        for factor in reversed(self._factors) if adjoint else self._factors:
            if isinstance(factor, Rows):
                b = factor.times(backend, b, not adjoint)
            elif isinstance(factor, SparseTriangle):
                b = factor.operand.substitute(b, lower=factor.lower, unit=factor.unit, adjoint=adjoint)
        return b


def with_triangle(problem: Problem) -> Outcome:
    a, unit = sparse_of(problem), (problem.options.unit_diagonal or "").startswith("assumed")
    factors = Substitution(
        problem, double_type(a.dtype), [SparseTriangle(a, problem.structure.lower, unit)], False
    )
    return Solution(problem, factors).outcome(**problem.phases(solve=problem.backend.name))


def with_factors(problem: Problem) -> Outcome:
    assert problem.saved is not None
    factors = Substitution(problem, problem.saved.dtype, problem.saved.factors, problem.options.adjoint)
    return Solution(problem, factors).outcome(**problem.phases(solve=problem.backend.name))
