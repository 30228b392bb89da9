"""A[perm][:, col_perm] = L·U of a sparse matrix, by an engine that runs on the host."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cusolve_cli.backends import direct
from cusolve_cli.backends.direct.protocol import in_mode
from cusolve_cli.backends.layout import Array, DType, Host
from cusolve_cli.backends.sparse import SparseOperand, scaled
from cusolve_cli.methods.determinant import add_determinant
from cusolve_cli.methods.factorization import Factorization, Solution, is_well_scaled
from cusolve_cli.problem import Outcome, Problem


def sparse_of(problem: Problem) -> SparseOperand:
    assert isinstance(problem.a, SparseOperand)
    return problem.a


class SparseLU(Factorization):
    def __init__(self, problem: Problem, dtype: DType, pivoting: bool, equilibrate: bool = True) -> None:
        a = sparse_of(problem)
        scales = a.equilibration if equilibrate and not is_well_scaled(problem) else (None, None)
        super().__init__(a.backend, dtype, *scales)
        matrix = scaled(a.matrix, *scales).astype(dtype, copy=False)
        factors = direct.engine(a.backend).factor(matrix, "partial" if pivoting else "threshold")
        self.factors = factors
        self.details = {"ordering": factors.ordering, "factor_entries": factors.entries} if factors else {}
        if self.factors is None:
            self.faults = {0: problem.singular(_why_singular(a))}

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        assert self.factors is not None
        return self.backend.upload(self.factors.solve(self.backend.download(b)[0], adjoint)[None])


def _why_singular(a: SparseOperand) -> str:
    for name, peaks in (("row", a.row_peaks), ("column", a.column_peaks)):
        if not peaks.all():
            return f"its {name} {peaks.argmin()} is zero"
    return "a pivot is exactly zero"


def solve(problem: Problem, pivoting: bool = False) -> Outcome:
    lu = SparseLU(problem, problem.factor_type, pivoting)
    return Solution(problem, lu).outcome(**lu.details, **problem.phases(factor="cpu", solve="cpu"))


def factor(problem: Problem, pivoting: bool = False) -> Outcome:
    lu = SparseLU(problem, problem.dtype, pivoting, equilibrate=False)
    if lu.factors is None:
        return Outcome({}, faults=lu.faults)
    lower, upper = lu.factors.triangles()
    perm, col_perm = lu.factors.perm, lu.factors.col_perm
    outcome = Outcome({}, lu.details)
    add_determinant(problem, outcome, upper.diagonal()[None], _sign_of_order(perm[col_perm]), lu.solve)
    lower, upper = in_mode(lower, upper, problem.options.unit_diagonal or "stored-l")
    outcome.arrays = {"L": lower, "U": upper, "perm": perm[None], "col_perm": col_perm[None]}
    outcome.details |= problem.phases(factor="cpu")
    return outcome


def _sign_of_order(order: Host) -> int:
    """A cycle of k rows takes k − 1 swaps."""
    n = len(order)
    cycles, _ = connected_components(sparse.csr_array((np.ones(n), order, np.arange(n + 1))))
    return -1 if (n - cycles) % 2 else 1
