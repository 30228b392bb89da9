"""Solve with sparse triangles: a matrix that is triangular already, or saved LU factors."""

from collections.abc import Sequence

from cusolve_cli.backends.layout import Array, DType, double_type
from cusolve_cli.methods.factorization import Factorization, solved
from cusolve_cli.methods.sparse_lu import sparse_of
from cusolve_cli.problem import Outcome, Problem
from cusolve_cli.products import Rows, SparseTriangle


class Substitution(Factorization):
    """Undoes the factors one after another. It computes in double, whatever precision they were made in."""

    def __init__(
        self, problem: Problem, dtype: DType, factors: Sequence[Rows | SparseTriangle], of_adjoint: bool
    ) -> None:
        super().__init__(problem.backend, dtype)
        self._factors, self._of_adjoint = factors, of_adjoint
        owner = "its" if len(factors) == 1 else "a factor's"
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
            else:
                b = factor.operand.substitute(b, lower=factor.lower, unit=factor.unit, adjoint=adjoint)
        return b


def solve(problem: Problem, method: str) -> Outcome:
    if problem.variant == "saved":
        factors = problem.carried
        dtype = next(factor.operand.dtype for factor in factors if isinstance(factor, SparseTriangle))
        outcome = solved(problem, Substitution(problem, dtype, factors, problem.options.adjoint))
    else:
        a, unit = sparse_of(problem), (problem.options.unit_diagonal or "").startswith("assumed")
        triangle = SparseTriangle(a, problem.structure.lower, unit)
        outcome = solved(problem, Substitution(problem, double_type(a.dtype), [triangle], False))
    outcome.details |= problem.phases(solve=problem.backend.name)
    return outcome
