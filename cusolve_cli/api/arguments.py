"""The caller's arrays as sources, without changing them."""

import sys
from typing import Any

import numpy as np

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.sources import ArraySource


def is_on_gpu(value: Any) -> bool:
    """A caller who holds a CuPy array has imported CuPy, so nothing is imported here."""
    cupy = sys.modules.get("cupy")
    return _is_sparse(value, "cupyx.scipy.sparse") or (cupy is not None and isinstance(value, cupy.ndarray))


def as_source(value: Any, name: str) -> ArraySource:
    if _is_sparse(value, "cupyx.scipy.sparse"):
        value = value.get()
    if _is_sparse(value, "scipy.sparse"):
        return ArraySource(_sparse_array(value, name))
    if not is_on_gpu(value):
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
