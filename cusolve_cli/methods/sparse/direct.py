"""Cholesky, LDL and LU of a square sparse matrix, by whichever engine the plan chose."""

from typing import Any, Literal

import numpy as np
from scipy import sparse

from cusolve_cli.backends.direct.engines import engine_of
from cusolve_cli.backends.direct.protocol import Pivoting, Symmetry, in_mode
from cusolve_cli.backends.layout import Array, DType, Host, unit_scale
from cusolve_cli.backends.operand import SLOWEST_RATE, refinement_rate
from cusolve_cli.backends.sparse import SparseOperand, has_pivots, scaled
from cusolve_cli.methods.determinant import add_determinant
from cusolve_cli.methods.factorization import Factorization, Solution, is_well_scaled, probe_vector
from cusolve_cli.problem import Fault, Findings, Outcome, Problem

Form = Literal["cholesky", "ldl", "lu"]
_NULL_VECTOR_STEPS = 8
# In units of ε. It is what rounding leaves of A·x for a true null vector.
_NULL_RESIDUAL = 4
_FREE_PIVOTS = "SuperLU chooses them freely: use --engine auto or superlu, with --device auto or cpu."
_NOT_DEFINITE = Fault("The matrix is not positive definite: a pivot is not positive. Use --method ldl or lu.")


def sparse_of(problem: Problem) -> SparseOperand:
    assert isinstance(problem.a, SparseOperand)
    return problem.a


class SparseFactors(Factorization):
    def __init__(
        self, problem: Problem, dtype: DType, form: Form, pivoting: Pivoting, equilibrate: bool = True
    ) -> None:
        a, engine = sparse_of(problem), engine_of(sparse_of(problem))
        scales = _scales(problem, form, pivoting) if equilibrate else (None, None)
        super().__init__(a.backend, dtype, *scales)
        symmetry: Symmetry = "hermitian" if problem.structure.hermitian else "symmetric"
        symmetry = "definite" if form == "cholesky" else "general" if form == "lu" else symmetry
        matrix = scaled(a.matrix, *scales).astype(dtype, copy=False)
        self.factors = factors = engine.factor(matrix, symmetry, pivoting, a.pattern)
        self.details: dict[str, Any] = {"engine": engine.name}
        if factors is None:
            self.faults = {0: _why_no_factors(problem, form)}
            return
        self.details |= {"ordering": factors.ordering, "factor_entries": factors.entries}
        if factors.is_static:
            self.details["perturbed_pivots"] = factors.perturbed
        if factors.in_host_memory:
            self.details["factors_in"] = "host memory"

    def solve_scaled(self, b: Array, adjoint: bool) -> Array:
        assert self.factors is not None
        return self.factors.solve(b, adjoint)


def _scales(problem: Problem, form: Form, pivoting: Pivoting) -> tuple[Host | None, Host | None]:
    a = problem.a
    if form == "lu":
        return (None, None) if pivoting != "static" and is_well_scaled(problem) else a.equilibration
    if form == "cholesky":
        return (unit_scale(np.sqrt(np.abs(a.diagonal))),) * 2
    return (a.balanced_scales[0] if a.is_graded().any() else unit_scale(np.sqrt(a.row_peaks)),) * 2


def _why_no_factors(problem: Problem, form: Form) -> Fault:
    a = sparse_of(problem)
    for name, peaks in (("row", a.row_peaks), ("column", a.column_peaks)):
        if not peaks.all():
            return problem.singular(f"its {name} {peaks.argmin()} is zero")
    if not has_pivots(a.matrix):
        return problem.singular("by its structure, some set of its rows has entries in too few columns")
    return _NOT_DEFINITE if form == "cholesky" else problem.singular("a pivot is exactly zero")


class _StaticSolution(Solution):
    """Its factors may be those of a nearby regular matrix. Their rcond counts only if they invert A."""

    factors: SparseFactors

    def conclude(self, errors: Host, residual_norms: Host) -> Findings:
        found, a = super().conclude(errors, residual_norms), self.problem.a
        is_doubtful = (
            self.rcond is not None and not self.rcond.item() > np.finfo(self.factors.dtype).eps ** 0.5
        )
        if not (is_doubtful or self.factors.details["perturbed_pivots"]):
            return found
        if refinement_rate(a, self.factors.solve, a.equilibration[1]).item() < SLOWEST_RATE:
            return found
        residual = self._null_residual()
        found.details |= {"rcond": np.array([residual]), "digits": np.zeros(1, int)}
        if residual <= _NULL_RESIDUAL * self.problem.epsilon:
            message = f"The matrix is singular to working precision: it has a null vector, to {residual:.0e}."
            fault = Fault(f"{message} {self.problem.singular_advice}.", status="inaccurate", final=True)
        else:
            message = "The factors do not invert the matrix: it is singular, or needs other pivots."
            fault = Fault(f"{message} {_FREE_PIVOTS}", status="inaccurate")
        return Findings(details=found.details, faults={0: fault})

    def _null_residual(self) -> float:
        """Refinement of A·x = 0 leaves only a null vector. Whatever x it leaves, this is above rcond."""
        a, backend = self.problem.a, self.problem.backend
        rows, columns = a.equilibration
        x, norm, least = probe_vector(a, columns), a.magnitudes("sum", "column", rows, columns).max(), 1.0
        for _ in range(_NULL_VECTOR_STEPS):
            size = backend.magnitudes(x, "sum", "column", 1 / columns)
            if not 0 < size.item() < np.inf:
                break
            image = a.times(backend.copy(x, into=x, column_scale=1 / size))
            least = min(least, backend.magnitudes(image, "sum", "column", rows).item() / norm)
            backend.copy(self.factors.solve(image), into=x, row_scale=-1, add=True)
        return least


def solve(problem: Problem, form: Form = "lu", pivoting: Pivoting = "static") -> Outcome:
    factors = SparseFactors(problem, problem.factor_type, form, pivoting)
    solution = (_StaticSolution if factors.factors and factors.factors.is_static else Solution)(
        problem, factors
    )
    device = engine_of(sparse_of(problem)).device
    problem.series.last_factored = sparse_of(problem).pattern
    outcome = solution.outcome(**factors.details, **problem.phases(factor=device, solve=device))
    if isinstance(solution, _StaticSolution):
        outcome.likely_cause = (
            f"The pivots were fixed beforehand, and do not suit this matrix. {_FREE_PIVOTS}"
        )
    return outcome


def factor(problem: Problem, pivoting: Pivoting = "threshold") -> Outcome:
    lu = SparseFactors(problem, problem.dtype, "lu", pivoting, equilibrate=False)
    if lu.factors is None:
        return Outcome({}, faults=lu.faults)
    (lower, upper), (perm, col_perm) = lu.factors.triangles(), lu.factors.orders()
    outcome = Outcome({}, lu.details)
    add_determinant(problem, outcome, upper.diagonal()[None], _sign_of_order(perm[col_perm]), lu.solve)
    lower, upper = in_mode(lower, upper, problem.options.unit_diagonal or "stored-l")
    outcome.arrays = {"L": lower, "U": upper, "perm": perm[None], "col_perm": col_perm[None]}
    outcome.details |= problem.phases(factor="cpu")
    return outcome


def _sign_of_order(order: Host) -> int:
    """A cycle of k rows takes k − 1 swaps."""
    from scipy.sparse.csgraph import connected_components

    n = len(order)
    cycles, _ = connected_components(sparse.csr_array((np.ones(n), order, np.arange(n + 1))))
    return -1 if (n - cycles) % 2 else 1
