"""The Python functions. They run the same code as the commands, on arrays in memory."""

import os
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from cusolve_cli import files
from cusolve_cli.api.calls import CusolveWarning, Result, run, warn_of
from cusolve_cli.commands import COMMANDS
from cusolve_cli.commands.flags import FILLS
from cusolve_cli.errors import UsageError
from cusolve_cli.files.fill import filled
from cusolve_cli.files.formats import READ_AS

__all__ = ["CusolveWarning", "Result", "eig", "factor", "load", "solve", "svd"]

Matrix = Any
"""A NumPy, CuPy, SciPy sparse or cupyx sparse array, or anything that `numpy.asarray` takes."""

UnitDiagonal = Literal["stored-l", "stored-u", "assumed-l", "assumed-u"]


class CommonOptions(TypedDict, total=False):
    """The keywords that all four functions take. Each is the command line's flag of the same name."""

    device: str
    """auto, cpu, gpu or gpu:N. The default is $CUSOLVE_DEVICE, or else auto."""
    precision: Literal["single", "double", "mixed", "fp32", "fp64", "float32", "float64"] | None
    fill: Literal["lower", "upper"] | None
    no_conjugate: bool
    symmetrize: bool
    transpose: bool
    dense: bool
    check: Literal["auto", "full", "none"]


def load(
    path: str | os.PathLike[str],
    dataset: str | None = None,
    *,
    transpose: bool = False,
    read_as: Literal["triplets", "abaqus"] | None = None,
    fill: Literal["lower", "upper"] | None = None,
) -> Any:
    """Read a matrix file of any format that the commands read.

    Args:
        path: The file. `file.h5:/group/A` also names the array in a container.
        dataset: The array in a container that holds several.
        transpose: The file holds the plain transpose.
        read_as: The file is text that lists a sparse matrix's entries in this form.
        fill: Read only that triangle, and take the other as its mirror.

    Returns:
        A NumPy array, or a SciPy `csr_array` if the file is sparse. A declared mirror is expanded.

    Raises:
        InvalidInputError: The file is missing, broken or ambiguous.
        UnavailableError: It does not fit in memory.
    """
    for name, value, choices in (("read_as", read_as, READ_AS), ("fill", fill, FILLS)):
        if value is not None and value not in choices:
            raise UsageError(f"{name} is {value!r}. Choose from: {', '.join(choices)}.")
    reading = files.Reading(read_as, fill, bool(transpose))
    source = filled(files.open_matrix(os.fspath(path), dataset, reading), reading)
    array = source.read()
    warn_of(source.warnings, stacklevel=3)
    if source.header.sparse:
        return array.T.tocsr() if transpose else array
    if transpose and array.ndim > 1:
        array = array.swapaxes(-1, -2)
    # A reader may hand over a read-only view of the file, which would change with the file.
    return array if array.flags.writeable and not isinstance(array, np.memmap) else np.array(array)


def factor(
    a: Matrix,
    *,
    method: str = "auto",
    full: bool = False,
    packed: bool = False,
    unit_diagonal: UnitDiagonal | None = None,
    apply: Matrix | None = None,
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
        **common: device, precision, fill, no_conjugate, symmetrize, transpose, dense and check.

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
    **common: Unpack[CommonOptions],
) -> Result:
    """Solve A X = B: by least squares for a tall A, with the least norm for a wide or rank-deficient one.

    Args:
        a: The matrix, or a result of `factor`. It is never changed.
        b: A vector, a matrix of right-hand sides, or the word "ones".
        method: auto, cholesky, lu, qr, ldl, svd, triangular, refactor or cg.
        adjoint: Solve Aᴴ X = B.
        unit_diagonal: With method triangular, an assumed- mode takes A's diagonal as ones.
        tol: The residual at which cg stops.
        rcond: The rank cutoff, on scaled columns. The default is max(m, n)·ε.
        **common: device, precision (also "mixed"), fill, no_conjugate, symmetrize, transpose, dense, check.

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
        tol: Where the Jacobi or subspace iteration stops.
        max_sweeps: The most Jacobi sweeps.
        no_sort: Leave Jacobi's values unsorted.
        **common: device, precision, fill, no_conjugate, symmetrize, transpose, dense and check.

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
        method: auto, syevd, syevj, geev or lanczos.
        values_only: `W` alone.
        largest: Keep this many of the largest: algebraically if Hermitian, else by modulus.
        smallest: Keep this many of the smallest, likewise.
        near: Keep the eigenvalues nearest this real or complex number.
        count: How many `near` keeps. The default is 6.
        by: What `largest` and `smallest` order by.
        rcond: Drop the directions in which the scaled mass is below this share of its largest eigenvalue.
        tol: Where the Jacobi or Lanczos iteration stops.
        max_sweeps: The most Jacobi sweeps.
        no_sort: Leave Jacobi's values unsorted.
        **common: device, precision, fill, no_conjugate, symmetrize, transpose, dense and check.

    Returns:
        `W`, and `V` with the vectors as columns. A Hermitian problem's W is real and ascends.

    Raises:
        CusolveError: As for `factor`.
    """
    return run(COMMANDS["eig"], locals())
