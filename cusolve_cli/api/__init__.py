"""The Python functions. They run the same code as the commands, on arrays in memory."""

import contextlib
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from cusolve_cli import files
from cusolve_cli.commands import COMMANDS
from cusolve_cli.commands.declaration import Command, Options
from cusolve_cli.commands.flags import FILLS
from cusolve_cli.core import Computed, Inputs, Session, compute
from cusolve_cli.errors import CusolveError, InaccurateError, InvalidInputError, UnavailableError, UsageError
from cusolve_cli.files.fill import filled
from cusolve_cli.files.formats import READ_AS
from cusolve_cli.report.record import Record, ended_by, json_value, new_record
from cusolve_cli.sources import ArraySource, DeviceArray, SavedFactors, is_sparse

__all__ = ["CusolveWarning", "Result", "eig", "factor", "load", "solve", "svd"]

Matrix = Any
"""A NumPy, CuPy, SciPy sparse or cupyx sparse array, or anything that `numpy.asarray` takes."""

UnitDiagonal = Literal["stored-l", "stored-u", "assumed-l", "assumed-u"]

_threads = threading.local()


class CusolveWarning(UserWarning):
    """One of the warnings in a result's report."""


@dataclass(frozen=True, eq=False)
class Result:
    """A checked result."""

    arrays: dict[str, Any]
    """By the names that the command writes, such as U, S and Vh."""
    report: dict[str, Any]
    """The record that `--json` prints."""
    factors: SavedFactors | None = field(default=None, repr=False)
    """What `solve` needs to take a result of `factor` as its matrix."""

    def __repr__(self) -> str:
        report = self.report
        arrays = ", ".join(f"{name} {array.shape}" for name, array in self.arrays.items())
        return f"<{report['command']} {report['status']}, {report['method']} on {report['device']}: {arrays}>"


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
    _warn_of(source.warnings, stacklevel=3)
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
        method: auto, syevd, two-stage, syevj, geev or lanczos.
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


def run(command: Command, arguments: dict[str, Any]) -> Result:
    """`arguments` are a function's own, by name, with its further keywords under `common`."""
    started = time.perf_counter()
    flags = {**arguments, **arguments["common"]}
    a, second, declared = flags.pop("a"), None, command.second
    del flags["common"]
    if declared and declared.required:
        second = flags.pop(declared.keyword)
        if second is None:
            raise UsageError(f'{declared.keyword} is None. Give an array, or the word "ones".')
        second = None if isinstance(second, str) and second == "ones" else second
    elif declared:
        second = flags.get(declared.keyword)
        flags[declared.keyword] = second is not None
    options = Options(command, **flags)
    matrix = _factors_of(a, command) if isinstance(a, Result) else _as_source(a, "a")
    inputs = Inputs(matrix, _as_source(second, declared.keyword) if declared and second is not None else None)
    given = [*(a.arrays.values() if isinstance(a, Result) else [a]), second]
    gpu = next((_gpu_of(value) for value in given if _is_on_gpu(value)), None)
    try:
        computed = compute(inputs, options, _session())
        arrays, factors = _handed_over(computed, matrix, options, gpu)
    except CusolveError as error:
        error.report = json_value(ended_by(error, new_record(command.name, None)))
        raise
    computed.record["seconds"]["total"] = time.perf_counter() - started
    result = Result(arrays, dict(computed.record), factors)
    _warn_of(result.report["warnings"], stacklevel=4)
    if result.report["status"] == "inaccurate":
        inaccurate = InaccurateError(result.report["error"])
        inaccurate.result, inaccurate.report = result, result.report
        raise inaccurate
    return result


def _warn_of(messages: Iterable[str], stacklevel: int) -> None:
    for message in messages:
        warnings.warn(message, CusolveWarning, stacklevel=stacklevel)


def _session() -> Session:
    """One a thread, since a session is not shared. A forked child cannot use its parent's GPU context."""
    if getattr(_threads, "process", None) != os.getpid():
        _threads.process, _threads.session = os.getpid(), Session()
    session: Session = _threads.session
    return session


def _factors_of(result: Result, command: Command) -> SavedFactors:
    if not command.from_factors or result.factors is None:
        raise UsageError(
            f"a is a result of {result.report['command']}. Only solve takes a result, and only "
            "one of factor. Give one of its .arrays."
        )
    return result.factors


def _handed_over(
    computed: Computed, matrix: ArraySource | SavedFactors, options: Options, gpu: Any
) -> tuple[dict[str, Any], SavedFactors | None]:
    try:
        arrays = {name: _delivered(array, gpu) for name, array in computed.arrays.items()}
        if not options.command.makes_factors or isinstance(matrix, SavedFactors):
            return arrays, None
        return arrays, _saved(arrays, computed.record, options, matrix)
    except MemoryError as error:  # CuPy's is one too.
        raise UnavailableError(f"There is no room for the result: {str(error).rstrip('.')}.") from error


def _saved(arrays: dict[str, Any], record: Record, options: Options, matrix: ArraySource) -> SavedFactors:
    """Holds a copy of A: the caller may change theirs, and X must be refined against what was factored."""
    sources = {name: _as_source(array, name) for name, array in arrays.items()}
    with _on_device_of(matrix.array):
        original = ArraySource(matrix.array.copy())
    shape, details = matrix.header.shape, dict(record["details"])
    return SavedFactors(None, str(record["method"]), options.as_dict(), shape, sources, original, details)


def _gpu_of(value: Any) -> Any:
    """The CuPy device of a dense or sparse CuPy array."""
    return (value.data if is_sparse(value) else value).device


def _on_device_of(array: Any) -> Any:
    return _gpu_of(array) if _is_on_gpu(array) else contextlib.nullcontext()


def _delivered(array: Any, gpu: Any) -> Any:
    """The array where the caller's own arrays are: on that GPU, or on the host if it is None."""
    if isinstance(array, DeviceArray):
        return array.to_numpy() if gpu is None else array.to_cupy()
    if gpu is None:
        return array
    import cupy
    import cupyx.scipy.sparse

    with gpu:
        return cupyx.scipy.sparse.csr_matrix(array.tocsr()) if is_sparse(array) else cupy.asarray(array)


def _is_on_gpu(value: Any) -> bool:
    """A caller who holds a CuPy array has imported CuPy, so nothing is imported here."""
    cupy = sys.modules.get("cupy")
    return _is_sparse(value, "cupyx.scipy.sparse") or (cupy is not None and isinstance(value, cupy.ndarray))


def _as_source(value: Any, name: str) -> ArraySource:
    if _is_sparse(value, "cupyx.scipy.sparse"):
        value = value.get()
    if _is_sparse(value, "scipy.sparse"):
        return ArraySource(_sparse_array(value, name))
    if not _is_on_gpu(value):
        value = _host_array(value, name)
    if value.dtype.kind not in "biufc":
        raise InvalidInputError(f"{name} holds {value.dtype} values. Give an array of numbers.")
    if value.ndim == 0:
        raise InvalidInputError(f"{name} is a single number. Give an array, such as [[{value}]].")
    return ArraySource(value)


def _is_sparse(value: Any, module: str) -> bool:
    return module in sys.modules and bool(sys.modules[module].issparse(value))


def _sparse_array(value: Any, name: str) -> Any:
    from scipy.sparse import csr_array

    if value.ndim == 1:
        return value.toarray()
    if value.ndim > 2:
        raise InvalidInputError(f"{name} is sparse with shape {value.shape}. A stack must be dense.")
    # A copy, since SciPy sorts and sums in place.
    matrix = csr_array(value.copy())
    matrix.sum_duplicates()
    return matrix


def _host_array(value: Any, name: str) -> np.ndarray[Any, Any]:
    if isinstance(value, str | bytes) or hasattr(value, "__fspath__"):
        raise InvalidInputError(f"{name} is the text {value!r}, not an array. Read a file with load(path).")
    if "numpy.ma" in sys.modules and np.ma.is_masked(value):
        raise InvalidInputError(f"{name} has masked entries. Give them values, as {name}.filled(0) does.")
    try:
        array = np.asarray(value)
        if array.dtype == object:
            array = _from_objects(array)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InvalidInputError(f"{name} is not an array of numbers: {error}") from error
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _from_objects(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Fractions and huge integers are numbers. NumPy would also turn None and "1" into numbers."""
    numbers = np.vectorize(lambda item: complex(+item), otypes=[complex])(array)
    return np.asarray(numbers if numbers.imag.any() else numbers.real)
