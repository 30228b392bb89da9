"""The kernels of sparse.cu. They are compiled apart from the dense ones, which every job needs."""

import functools
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from cusolve_cli.backends.layout import Host

THREADS = 256
_NAMES = ("product", "row_magnitudes", "cg_curvature", "cg_update", "cg_direction")


@functools.cache
def kernels(device: str) -> dict[str, Any]:
    with cupy.cuda.Device(int(device.removeprefix("gpu:"))):
        module = cupy.RawModule(code=Path(__file__).with_name("sparse.cu").read_text(encoding="utf-8"))
        return {name: module.get_function(name) for name in _NAMES}


def struct(*fields: Any) -> Host:
    """A kernel argument of 8-byte fields: integers, and arrays or None as pointers."""
    values = tuple(field.data.ptr if isinstance(field, cupy.ndarray) else int(field or 0) for field in fields)
    return np.array([values], [(f"field{index}", np.int64) for index in range(len(values))])
