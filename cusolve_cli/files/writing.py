"""Write arrays in a named format. Each function writes exactly the path given, and is not atomic."""

import importlib
import os
from collections.abc import Callable, Mapping
from typing import IO, Any

from cusolve_cli.errors import UnavailableError
from cusolve_cli.files.names import StrPath

CONTAINER_FORMATS = ("h5", "npz", "mat")
DEFAULT_NAME = "A"
_MODULES = {
    "npy": "npy",
    "mtx": "matrix_market.writer",
    "csv": "delimited.writer",
    "npz": "npz",
    "h5": "hdf5.writer",
    "mat": "matlab.writer",
}


def write_array(path: StrPath, format: str, array: Any) -> None:
    """One array as one file. A sparse one becomes dense in npy and csv; in npz it is SciPy's layout."""
    require_holds(format, array.shape)
    if format in CONTAINER_FORMATS:
        name = "" if format == "npz" and hasattr(array, "nnz") else DEFAULT_NAME
        write_container(path, format, {name: array})
    else:
        _module(format).write(os.fspath(path), array)


def write_container(
    path: StrPath, format: str, arrays: Mapping[str, Any], report: Callable[[], str] | None = None
) -> None:
    """Several arrays as one h5, npz or mat file. The report is asked for once the arrays are written."""
    _module(format).write(os.fspath(path), arrays, report)


def write_text(stream: IO[str], array: Any) -> None:
    """One array as lines of numbers with spaces between. A blank line parts the matrices of a stack."""
    _module("csv").write_rows(stream, array, " ")


def require_holds(format: str, shape: tuple[int, ...]) -> None:
    """Refuse an array that the format has no room for. Ask before the work, where the shape is known."""
    if format in ("mtx", "csv") and len(shape) > 2:
        raise UnavailableError(
            f"A stack of shape {tuple(shape)} cannot be written as {format}, which holds one matrix. "
            "Use npy, h5, npz or mat."
        )


def _module(format: str) -> Any:
    return importlib.import_module(f"cusolve_cli.files.{_MODULES[format]}")
