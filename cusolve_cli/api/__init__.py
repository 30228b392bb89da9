"""The Python functions. They run the same code as the commands, on arrays in memory."""

from collections.abc import Mapping
from typing import Literal, Unpack

from cusolve_cli.api.calls import CommonOptions, CusolveWarning, Matrix, Result, run, run_check
from cusolve_cli.api.loading import load
from cusolve_cli.commands import COMMANDS
from cusolve_cli.commands.func import FUNCTIONS
from cusolve_cli.errors import UsageError

__all__ = ["CusolveWarning", "Result", "check", "eig", "factor", "func", "load", "solve", "svd"]

UnitDiagonal = Literal["stored-l", "stored-u", "assumed-l", "assumed-u"]
Engine = Literal["auto", "cudss", "pardiso", "superlu"]
Preconditioner = Literal["jacobi", "amg", "none"]
FunctionName = Literal["inv", "pinv", "sqrt", "invsqrt", "polar", "null"]


def factor(
    a: Matrix,
    *,
    method: str = "auto",
    full: bool = False,
    packed: bool = False,
    unit_diagonal: UnitDiagonal | None = None,
    apply: Matrix | None = None,
    engine: Engine | None = None,
    **common: Unpack[CommonOptions],
) -> Result:
    """Factor a matrix, or each matrix of a stack, and check the factors.

    Args:
        a: The matrix. It is never changed.
        method: auto, cholesky, lu, qr, ldl, tridiagonal or bidiagonal.
        full: The square Q, not the thin one.
        packed: `LU` and `piv`, as `scipy.linalg.lu_solve` takes them.
        unit_diagonal: Which LU factor has the unit diagonal, and whether its ones are stored.
        apply: A matrix C. The result then holds `QhC` in place of `Q`.
        engine: Who factors a sparse matrix. Only superlu gives out its factors.
        **common: device, precision, fill, no_conjugate, symmetrize, transpose, flatten, dense, memory
            and check.

    Returns:
        The factors by name, such as `L`, `U` and `perm`. `solve` takes this result in place of the matrix.

    Raises:
        CusolveError: The subclass says why. `InaccurateError.result` holds a result that failed a check.
    """
    return run(COMMANDS["factor"], locals())


def solve(
    a: Matrix | Result,
    b: Matrix,
    *,
    method: str = "auto",
    adjoint: bool = False,
    unit_diagonal: UnitDiagonal | None = None,
    tol: float | None = None,
    rcond: float | None = None,
    min_norm: bool = False,
    engine: Engine | None = None,
    precondition: Preconditioner | None = None,
    ridge: float | None = None,
    **common: Unpack[CommonOptions],
) -> Result:
    """Solve A X = B: by least squares for a tall A, with the least norm for a wide or rank-deficient one.

    Args:
        a: The matrix, or a result of `factor`. It is never changed.
        b: A vector, a matrix of right-hand sides, or the word "ones".
        method: auto, cholesky, lu, qr, ldl, svd, triangular, cg, minres, bicgstab or refactor.
        adjoint: Solve Aᴴ X = B.
        unit_diagonal: With method triangular, an assumed- mode takes A's diagonal as ones.
        tol: The residual at which an iteration stops.
        rcond: The rank cutoff, on scaled columns. The default is max(m, n)·ε.
        min_norm: Accept a singular A, and give the least-squares answer of least norm.
        engine: Who factors a sparse matrix.
        precondition: For an iteration. The default is jacobi.
        ridge: Minimize ‖Ax − b‖² + ridge·‖x‖².
        **common: device, precision (also "mixed"), fill, no_conjugate, symmetrize, transpose, flatten,
            dense, memory and check.

    Returns:
        `X`, which is a vector if `b` is one.

    Raises:
        CusolveError: As for `factor`. A system that is singular to working precision is `InaccurateError`.
    """
    return run(COMMANDS["solve"], locals())


def svd(
    a: Matrix,
    *,
    method: str = "auto",
    values_only: bool = False,
    full: bool = False,
    largest: int | None = None,
    energy: float | None = None,
    center: bool = False,
    scores: bool = False,
    approximate: bool = False,
    tol: float | None = None,
    max_sweeps: int | None = None,
    no_sort: bool = False,
    **common: Unpack[CommonOptions],
) -> Result:
    """Find A = U diag(S) Vh, and check it.

    Args:
        a: The matrix, or a stack of them. It is never changed.
        method: auto, gram, gesvd, gesvdj, gesdd or subspace.
        values_only: `S` alone.
        full: The square U and Vh, not the thin ones.
        largest: Keep this many triplets.
        energy: Keep the fewest triplets that hold this fraction of the sum of squares.
        center: Take each column's mean away first, and return it as `mean`.
        scores: Add `scores` = U diag(S), and `explained`, each value's share of the sum of squares.
        approximate: Add `approximation` = U diag(S) Vh, plus the mean under `center`.
        tol: Where the Jacobi or subspace iteration stops.
        max_sweeps: The most Jacobi sweeps.
        no_sort: Leave Jacobi's values unsorted.
        **common: device, precision, fill, no_conjugate, symmetrize, transpose, flatten, dense, memory
            and check.

    Returns:
        `U`, `S` and `Vh`. S descends.

    Raises:
        CusolveError: As for `factor`.
    """
    return run(COMMANDS["svd"], locals())


def eig(
    a: Matrix,
    *,
    mass: Matrix | None = None,
    type: Literal[1, 2, 3] | None = None,
    method: str = "auto",
    values_only: bool = False,
    largest: int | None = None,
    smallest: int | None = None,
    near: complex | None = None,
    count: int | None = None,
    by: Literal["real", "modulus"] | None = None,
    between: tuple[float, float] | None = None,
    engine: Engine | None = None,
    precondition: Preconditioner | None = None,
    rcond: float | None = None,
    tol: float | None = None,
    max_sweeps: int | None = None,
    no_sort: bool = False,
    **common: Unpack[CommonOptions],
) -> Result:
    """Find eigenvalues and eigenvectors, and check them.

    Args:
        a: The matrix, or a stack of them. It is never changed.
        mass: The B of a generalized problem.
        type: 1 is A v = w B v (the default), 2 is A B v = w v, and 3 is B A v = w v.
        method: auto, syevd, two-stage, syevj, geev, lanczos or lobpcg.
        values_only: `W` alone.
        largest: Keep this many of the largest: algebraically if Hermitian, else by modulus.
        smallest: Keep this many of the smallest, likewise.
        near: Keep the eigenvalues nearest this real or complex number.
        count: How many `near` keeps. The default is 6.
        by: What `largest` and `smallest` order by.
        between: Keep every eigenvalue of a Hermitian problem from the first number to the second.
        engine: Who factors a sparse matrix.
        precondition: For lobpcg. The default suits the matrix.
        rcond: Drop the directions in which the scaled mass is below this share of its largest eigenvalue.
        tol: Where the Jacobi, Lanczos or LOBPCG iteration stops.
        max_sweeps: The most Jacobi sweeps.
        no_sort: Leave Jacobi's values unsorted.
        **common: device, precision, fill, no_conjugate, symmetrize, transpose, flatten, dense, memory
            and check.

    Returns:
        `W`, and `V` with the vectors as columns. A Hermitian problem's W is real and ascends.

    Raises:
        CusolveError: As for `factor`.
    """
    return run(COMMANDS["eig"], locals())


def func(
    function: FunctionName,
    a: Matrix,
    *,
    method: str = "auto",
    rcond: float | None = None,
    **common: Unpack[CommonOptions],
) -> Result:
    """Find a function of a matrix, and check it.

    Args:
        function: inv, pinv, sqrt, invsqrt, polar or null. The roots take a Hermitian semidefinite matrix.
        a: The matrix, or a stack of them. It is never changed.
        method: auto, or a method of the decomposition that the function starts with.
        rcond: Singular values or eigenvalues below this share of the largest count as zero.
        **common: device, precision, fill, no_conjugate, symmetrize, transpose, flatten, dense, memory
            and check.

    Returns:
        `X`, or for polar `U` and `P` with A = U P.

    Raises:
        CusolveError: As for `factor`.
    """
    if not isinstance(function, str) or function not in FUNCTIONS:
        raise UsageError(f"The first argument names the function. Choose from: {', '.join(FUNCTIONS)}.")
    return run(FUNCTIONS[function], {"a": a, "method": method, "rcond": rcond, "common": common})


def check(
    a: Matrix,
    arrays: Mapping[str, Matrix] | Result | Matrix,
    *,
    rhs: Matrix | None = None,
    adjoint: bool = False,
    min_norm: bool = False,
    ridge: float | None = None,
    func: FunctionName | None = None,
    rcond: float | None = None,
    mass: Matrix | None = None,
    type: Literal[1, 2, 3] | None = None,
    largest: int | None = None,
    smallest: int | None = None,
    by: Literal["real", "modulus"] | None = None,
    near: complex | None = None,
    between: tuple[float, float] | None = None,
    tol: float | None = None,
    **common: Unpack[CommonOptions],
) -> Result:
    """Judge a result from any program, by the checks that cusolve's own results get.

    Args:
        a: The matrix, or a stack of them.
        arrays: The result's arrays by name, such as U, S and Vh. One array alone is X, or W if a
            keyword of `eig` is given. A wrong shape raises `InvalidInputError`.
        rhs: The B of A X = B, or the word "ones".
        adjoint, min_norm, ridge, rcond: As for `solve`.
        func: X is this function of A.
        mass, type: As for `eig`.
        largest, smallest, by, near, between: Which values part of a spectrum must hold.
        tol: The limit of every check. The default follows from the result's precision.
        **common: As for the others. `precision` is what the result was computed in.

    Returns:
        A result with a report and no arrays. For a solution, the report's details have its `digits`.

    Raises:
        InaccurateError: A check failed. Its message names the slip that would explain that, if one does.
    """
    return run_check(locals())
