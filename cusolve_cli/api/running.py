"""One call of a Python function, from its keywords to its result."""

import contextlib
import os
import threading
import time
import warnings
from collections.abc import Iterable
from typing import Any

from cusolve_cli.api.arguments import as_source, is_on_gpu
from cusolve_cli.api.result import CusolveWarning, Result
from cusolve_cli.core import Computed, Inputs, Session, compute
from cusolve_cli.errors import CusolveError, InaccurateError, UnavailableError, UsageError
from cusolve_cli.files.arrays import is_sparse
from cusolve_cli.options import Options
from cusolve_cli.report.record import Record, ended_by, json_value, new_record
from cusolve_cli.sources import ArraySource, DeviceArray, SavedFactors

_SECOND_NAMES = {"factor": "apply", "solve": "b", "eig": "mass"}
_threads = threading.local()


def run(options: Options, a: Any, second: Any = None) -> Result:
    started = time.perf_counter()
    matrix = _factors_of(a, options) if isinstance(a, Result) else as_source(a, "a")
    inputs = Inputs(matrix, None if second is None else as_source(second, _SECOND_NAMES[options.command]))
    given = [*(a.arrays.values() if isinstance(a, Result) else [a]), second]
    gpu = next((_gpu_of(value) for value in given if is_on_gpu(value)), None)
    try:
        computed = compute(inputs, options, _session())
        arrays, factors = _handed_over(computed, matrix, options, gpu)
    except CusolveError as error:
        error.report = json_value(ended_by(error, new_record(options.command, None)))
        raise
    computed.record["seconds"]["total"] = time.perf_counter() - started
    result = Result(arrays, dict(computed.record), factors)
    warn_of(result.report["warnings"], stacklevel=4)
    if result.report["status"] == "inaccurate":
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


def _factors_of(result: Result, options: Options) -> SavedFactors:
    if options.command != "solve" or result.factors is None:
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
        if options.command != "factor" or isinstance(matrix, SavedFactors):
            return arrays, None
        return arrays, _saved(arrays, computed.record, options, matrix)
    except MemoryError as error:  # CuPy's is one too.
        raise UnavailableError(f"There is no room for the result: {str(error).rstrip('.')}.") from error


def _saved(arrays: dict[str, Any], record: Record, options: Options, matrix: ArraySource) -> SavedFactors:
    """Holds a copy of A: the caller may change theirs, and X must be refined against what was factored."""
    sources = {name: as_source(array, name) for name, array in arrays.items()}
    with _on_device_of(matrix.array):
        original = ArraySource(matrix.array.copy())
    shape, details = matrix.header.shape, dict(record["details"])
    return SavedFactors(None, str(record["method"]), options.as_dict(), shape, sources, original, details)


def _gpu_of(value: Any) -> Any:
    """The CuPy device of a dense or sparse CuPy array."""
    return (value.data if is_sparse(value) else value).device


def _on_device_of(array: Any) -> Any:
    return _gpu_of(array) if is_on_gpu(array) else contextlib.nullcontext()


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
