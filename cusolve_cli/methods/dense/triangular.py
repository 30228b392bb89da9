"""Substitution, for a matrix that is triangular already."""

from cusolve_cli.backends.layout import Array, is_column_major, transposed
from cusolve_cli.methods.factorization import Factorization, Solution, is_well_scaled
from cusolve_cli.problem import Fault, Outcome, Problem, faults_where


class Triangular(Factorization):
    def __init__(self, problem: Problem) -> None:
        scales = (None, None) if is_well_scaled(problem) else problem.a.equilibration
        super().__init__(problem.backend, problem.dtype, *scales)
        self._lower = problem.structure.lower
        self._matrix = problem.matrix
        # A real C-ordered matrix is solved as the transpose of the column-major one that it already is.
        self._flipped = self.dtype.kind != "c" and is_column_major(transposed(self._matrix))
        if scales[0] is not None or self._matrix.dtype != self.dtype or not self._flipped:
            self._matrix = self.backend.copy(
                self._matrix, self.dtype, row_scale=self.rows, column_scale=self.columns
            )
            self._flipped = False
        zeros = problem.a.diagonal == 0

        def describe(member: int) -> Fault:
            entry = zeros[member].argmax()
            return problem.singular(f"its diagonal entry [{entry}, {entry}] is zero")

        self.faults = faults_where(zeros.any(axis=1), describe)

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        a = transposed(self._matrix) if self._flipped else self._matrix
        self.backend.trsm(a, b, lower=self._lower != self._flipped, adjoint=adjoint != self._flipped)
        return b


def solve(problem: Problem) -> Outcome:
    return Solution(problem, Triangular(problem)).outcome()
