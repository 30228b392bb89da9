"""How a Python function runs its command: arrays in, a `Result` out."""

import contextlib
import functools
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import numpy as np

from cusolve_cli.commands.check import COMMAND as CHECK
from cusolve_cli.commands.declaration import Command, Options, default_device
from cusolve_cli.core import Computed, Inputs, Session, compute
from cusolve_cli.errors import CusolveError, InaccurateError, InvalidInputError, UnavailableError, UsageError
from cusolve_cli.files.views import flattened
from cusolve_cli.report.record import Record, ended_by, fill_in, json_value, new_record
from cusolve_cli.sources import ArraySource, SavedFactors, is_on_device, is_sparse

Matrix = Any
"""A NumPy, CuPy, SciPy sparse or cupyx sparse array, or anything that `numpy.asarray` takes."""

_threads = threading.local()
_kept_options = functools.lru_cache(maxsize=32)(Options)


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

    def __getattribute__(self, name: str) -> Any:
        """A report's lists of a million members are made only for a caller who reads it."""
        value = super().__getattribute__(name)
        if name in ("report", "__dict__"):
            fill_in(super().__getattribute__("report").get("details", {}))
        return value

    def __repr__(self) -> str:
        report = self.report
        arrays = ", ".join(f"{name} {array.shape}" for name, array in self.arrays.items())
        return f"<{report['command']} {report['status']}, {report['method']} on {report['device']}: {arrays}>"


class CommonOptions(TypedDict, total=False):
    """The keywords that all the functions take. Each is the command line's flag of the same name."""

    device: str
    """auto, cpu, gpu or gpu:N. The default is $CUSOLVE_DEVICE, or else auto."""
    precision: Literal["single", "double", "mixed", "fp32", "fp64", "float32", "float64"] | None
    fill: Literal["lower", "upper"] | None
    no_conjugate: bool
    symmetrize: bool
    transpose: bool
    flatten: bool
    dense: bool
    memory: int | str | None
    """In bytes, or as "500MB"."""
    check: Literal["auto", "full", "none"]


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
    options = _options(command, {"device": default_device(), **flags})
    matrix = _factors_of(a, command) if isinstance(a, Result) else _as_source(a, "a")
    other = _as_source(second, declared.keyword) if declared and second is not None else None
    if options.flatten and isinstance(matrix, ArraySource):
        matrix, other = _flattened(matrix), _flattened(other) if other and options.mass else other
    inputs = Inputs(matrix, other)
    given = [*(a.arrays.values() if isinstance(a, Result) else [a]), second]
    gpu = next((_gpu_of(value) for value in given if _is_on_gpu(value)), None)
    try:
        computed = compute(inputs, options, _session(), defer=True)
        arrays, factors = _handed_over(computed, matrix, options, gpu)
    except CusolveError as error:
        error.report = json_value(ended_by(error, new_record(command.name, None)))
        raise
    computed.record["seconds"]["total"] = time.perf_counter() - started
    return _if_accurate(Result(arrays, dict(computed.record), factors), computed.record)


def run_check(arguments: dict[str, Any]) -> Result:
    """As `run`, with the arguments of `check`."""
    from cusolve_cli.judge import Given, judge  # It loads SciPy.

    flags = {**arguments, **arguments["common"]}
    a, arrays, _ = map(flags.pop, ("a", "arrays", "common"))
    seconds = {name: flags[name] for name in ("rhs", "mass") if flags[name] is not None}
    flags.update(rhs="rhs" in seconds, mass="mass" in seconds)
    options = Options(CHECK, **flags)
    if isinstance(seconds.get("rhs"), str) and seconds["rhs"] == "ones":
        seconds = {}
    made_with = {"command": arrays.report["command"]} if isinstance(arrays, Result) else {}
    arrays = arrays.arrays if isinstance(arrays, Result) else arrays
    named = arrays if isinstance(arrays, Mapping) and not is_sparse(arrays) else {"X": arrays}
    given = Given("arrays", {str(name): _as_source(one, name) for name, one in named.items()}, made_with)
    second = next((_as_source(value, name) for name, value in seconds.items()), None)
    matrix = _as_source(a, "a")
    if options.flatten:
        matrix, second = _flattened(matrix), _flattened(second) if second and options.mass else second
    record = judge(matrix, second, given, options, _session())
    return _if_accurate(Result({}, dict(record)), record)


def _options(command: Command, flags: dict[str, Any]) -> Options:
    """Checking the flags takes a tenth of a short call, so the usual ones are checked once."""
    is_plain = all(value is None or type(value) in (bool, str) for value in flags.values())
    return _kept_options(command, **flags) if is_plain else Options(command, **flags)


def _if_accurate(result: Result, record: Record) -> Result:
    warn_of(record["warnings"], stacklevel=5)
    if record["status"] == "inaccurate":
        inaccurate = InaccurateError(result.report["error"])
        inaccurate.result, inaccurate.report = result, result.report
        raise inaccurate
    return result


def warn_of(messages: Iterable[str], stacklevel: int) -> None:
    for message in messages:
        warnings.warn(message, CusolveWarning, stacklevel=stacklevel)


def _session() -> Session:
    """One a thread, since a session is not shared. A forked child cannot use its parent's GPU context."""
    if getattr(_threads, "process", None) != os.getpid():
        _threads.process, _threads.session = os.getpid(), Session()
    session: Session = _threads.session
    return session


def _flattened(source: ArraySource) -> ArraySource:
    with _on_device_of(source.array):
        return ArraySource(flattened(source).read())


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
        # A matrix that had to stream leaves no room for a copy.
        original = None if "passes" in record["details"] else ArraySource(matrix.array.copy())
    shape, details = matrix.header.shape, dict(record["details"])
    return SavedFactors(None, str(record["method"]), options.as_dict(), shape, sources, original, details)


def _gpu_of(value: Any) -> Any:
    """The CuPy device of a dense or sparse CuPy array."""
    return (value.data if is_sparse(value) else value).device


def _on_device_of(array: Any) -> Any:
    return _gpu_of(array) if _is_on_gpu(array) else contextlib.nullcontext()


def _delivered(array: Any, gpu: Any) -> Any:
    """The array where the caller's own arrays are: on that GPU, or on the host if it is None."""
    if is_on_device(array):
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
    return cupy is not None and (isinstance(value, cupy.ndarray) or _is_sparse(value, "cupyx.scipy.sparse"))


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
