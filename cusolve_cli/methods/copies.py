"""The scaled copy of A that a method overwrites."""

from cusolve_cli.backends.layout import Array, DType, Host, is_column_major, transposed
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.problem import Problem


def hermitian_copy(
    a: Operand, dtype: DType, rows: Host | None, columns: Host | None = None, part: str | None = None
) -> Array:
    """A C-ordered Hermitian matrix is the conjugate of a column-major one, so no transposing is needed."""
    assert isinstance(a, DenseOperand)
    flipped = not is_column_major(a.array)
    array = transposed(a.array) if flipped else a.array
    return a.backend.copy(array, dtype, conjugate=flipped, part=part, row_scale=rows, column_scale=columns)


def is_wide(problem: Problem) -> bool:
    return problem.a.shape[1] < problem.a.shape[2]


def tall_copy(problem: Problem, rows: Host | None, columns: Host | None) -> Array:
    """diag(rows)·A·diag(columns), or its adjoint if A is wide, since the routines need m ≥ n."""
    a, wide = problem.matrix, is_wide(problem)
    if wide:
        a, rows, columns = transposed(a), columns, rows
    return problem.backend.copy(a, problem.dtype, conjugate=wide, row_scale=rows, column_scale=columns)
