"""The results for a matrix with no rows or no columns, which the libraries refuse."""

import numpy as np

from cusolve_cli.backends.layout import Array, Host, complex_type, real_type
from cusolve_cli.methods.dense.householder import applied
from cusolve_cli.problem import Outcome, Problem


def _identity(problem: Problem, rows: int, columns: int) -> Array:
    return problem.backend.identity((problem.a.shape[0], rows, columns), problem.dtype)


def _no_values(problem: Problem) -> Host:
    return np.zeros((problem.a.shape[0], 0), real_type(problem.dtype))


def factor(problem: Problem) -> Outcome:
    options, method, (batch, m, n) = problem.options, problem.method.name, problem.a.shape
    left, right = (m, n) if options.full else (0, 0)
    order, none = np.tile(np.arange(m, dtype=np.int64), (batch, 1)), _no_values(problem)
    arrays: dict[str, Array]
    if method == "cholesky":
        arrays = {"U" if options.fill == "upper" else "L": _identity(problem, 0, 0)}
    elif method == "lu" and options.packed:
        arrays = {"LU": _identity(problem, m, n), "piv": none.astype(np.int32)}
    elif method == "lu":
        arrays = {"L": _identity(problem, m, 0), "U": _identity(problem, 0, n), "perm": order}
    elif method == "ldl":
        arrays = {"L": _identity(problem, 0, 0), "D": _identity(problem, 0, 0), "perm": order}
    elif method == "qr":
        arrays = {"Q": _identity(problem, m, left), "R": _identity(problem, left, n)}
    else:
        arrays = {"Q": _identity(problem, m, left), "d": none, "e": none}
        if method == "bidiagonal":
            arrays["Ph"] = _identity(problem, right, n)
    if options.apply:
        arrays["QhC"] = applied(problem, lambda _: None)[:, :left]
    return Outcome(arrays)


def solve(problem: Problem) -> Outcome:
    b = problem.second_matrix
    dtype = complex_type(problem.dtype) if b.dtype.kind == "c" else problem.dtype
    return Outcome({"X": problem.backend.zeros((b.shape[0], problem.a.shape[2], b.shape[2]), dtype)})


def svd(problem: Problem) -> Outcome:
    batch, m, n = problem.a.shape
    left, right = (m, n) if problem.options.full else (0, 0)
    arrays = {"U": _identity(problem, m, left), "S": _no_values(problem), "Vh": _identity(problem, right, n)}
    return Outcome(arrays, {"rank": np.zeros(batch, int)})


def eig(problem: Problem) -> Outcome:
    return Outcome({"W": _no_values(problem), "V": _identity(problem, 0, 0)})


def adjoint_shape(problem: Problem) -> Outcome:
    """Any inverse or root."""
    _, m, n = problem.a.shape
    return Outcome({"X": _identity(problem, n, m)})


def polar(problem: Problem) -> Outcome:
    batch, m, n = problem.a.shape
    return Outcome({"U": _identity(problem, m, n), "P": problem.backend.zeros((batch, n, n), problem.dtype)})


def null(problem: Problem) -> Outcome:
    n = problem.a.shape[2]
    return Outcome({"X": _identity(problem, n, n)})
