"""Compile the kernels of dense.cu and sparse.cu, and pack their arguments."""

import functools
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from cusolve_cli.backends.layout import DType, Host

KINDS = {"max": 0, "sum": 1, "squares": 2}
SPARSE_THREADS = 256
_NAMES = {
    "dense": ("copy", "magnitudes", "triangles", "normalize_phases", "swap_rows"),
    "sparse": ("product", "row_magnitudes", "cg_curvature", "cg_update", "cg_direction"),
}


@functools.cache
def kernels(file: str, device: str) -> dict[str, Any]:
    """The two files are compiled apart, since most jobs need only the dense one."""
    with cupy.cuda.Device(int(device.removeprefix("gpu:"))):
        code = Path(__file__).with_name(f"{file}.cu").read_text(encoding="utf-8")
        module = cupy.RawModule(code=code, options=("--std=c++17",))
        return {name: module.get_function(name) for name in _NAMES[file]}


def struct(*fields: int) -> Host:
    """A kernel argument of 8-byte fields."""
    return np.array(fields, np.int64).view(_struct_type(len(fields)))


def addresses(*arrays: Any) -> list[int]:
    """None is a null pointer."""
    return [0 if array is None else array.data.ptr for array in arrays]


@functools.cache
def _struct_type(count: int) -> DType:
    return np.dtype([("fields", np.int64, count)])
