"""Write MATLAB v5, which MATLAB, Octave and SciPy all load."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.io

from cusolve_cli.errors import UnavailableError
from cusolve_cli.files.arrays import as_double, is_sparse, on_host
from cusolve_cli.files.container import REPORT_NAME
from cusolve_cli.files.matlab.conventions import BANNER_BYTES, OWN_BANNER
from cusolve_cli.memory import format_bytes

_LARGEST_VARIABLE_BYTES = 2**31 - 1024


def write(path: str, arrays: Mapping[str, Any], report: Callable[[], str] | None) -> None:
    for name, array in arrays.items():
        _require_fit(name, array)
    banner = OWN_BANNER
    for name, array in arrays.items():
        if len(array.shape) == 1 and len(banner) + 1 + len(name) <= BANNER_BYTES:
            banner += b" " + name.encode()
    with open(path, "wb") as stream:
        # The version, and the letters whose order shows the byte order. `savemat` adds to a begun file.
        stream.write(banner.ljust(BANNER_BYTES) + bytes(8) + np.array([0x0100, 0x4D49], np.uint16).tobytes())
        for name, array in arrays.items():
            scipy.io.savemat(stream, {name: _in_matlab_class(on_host(array))})
        if report is not None:
            scipy.io.savemat(stream, {REPORT_NAME: report()})


def _require_fit(name: str, array: Any) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", name):
        raise UnavailableError(
            f"{name!r} cannot name a MATLAB variable. Use letters, digits and underscores."
        )
    if is_sparse(array):
        size = array.nnz * (20 if array.dtype.kind == "c" else 12) + 4 * array.shape[1]
    else:
        size = math.prod(array.shape) * array.dtype.itemsize
    if max(size, *array.shape) > _LARGEST_VARIABLE_BYTES:
        raise UnavailableError(
            f"{name} takes {format_bytes(size)}, and a variable in a .mat file holds at most 2 GiB and "
            "2³¹ rows. Use h5, which MATLAB reads with h5read."
        )


def _in_matlab_class(array: Any) -> Any:
    if is_sparse(array):
        return _sparse_double(array)
    if array.dtype == np.float16:
        array = array.astype(np.float32)
    elif array.dtype in (np.longdouble, np.clongdouble):
        array = as_double(array, "mat")
    return array.reshape(array.size, 1) if array.ndim < 2 else array


def _sparse_double(matrix: Any) -> Any:
    """MATLAB's sparse matrices are double or logical."""
    if matrix.dtype.kind in "iu":
        if matrix.nnz and max(int(matrix.data.max()), -int(matrix.data.min())) > 2**53:
            raise UnavailableError("Sparse integers above 2⁵³ would lose digits as mat. Use mtx, npz or h5.")
        return matrix.astype(np.float64).tocsc()
    return (matrix if matrix.dtype.kind == "b" else as_double(matrix, "mat")).tocsc(copy=True)
