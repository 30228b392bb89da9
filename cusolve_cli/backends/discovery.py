"""Ask the NVIDIA driver what is there. Far cheaper than importing CuPy, and works without it."""

import ctypes
import functools
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class GpuInfo:
    index: int
    name: str
    total_bytes: int


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def driver_version() -> str | None:
    """The newest CUDA version that the driver supports."""
    driver, version = _driver(), ctypes.c_int()
    if driver is None or driver.cuDriverGetVersion(ctypes.byref(version)) != 0:
        return None
    return f"{version.value // 1000}.{version.value % 1000 // 10}"


@functools.cache
def gpus() -> list[GpuInfo]:
    """The visible GPUs. This initializes CUDA, which a process forked afterwards cannot use."""
    driver, count = _driver(), ctypes.c_int()
    if driver is None or driver.cuInit(0) != 0 or driver.cuDeviceGetCount(ctypes.byref(count)) != 0:
        return []
    found = []
    for index in range(count.value):
        device, name, total = ctypes.c_int(), ctypes.create_string_buffer(256), ctypes.c_size_t()
        driver.cuDeviceGet(ctypes.byref(device), index)
        driver.cuDeviceGetName(name, len(name), device)
        driver.cuDeviceTotalMem_v2(ctypes.byref(total), device)
        found.append(GpuInfo(index, name.value.decode(errors="replace"), total.value))
    return found


def create_context(index: int) -> None:
    """Create the context that CuPy will use. It frees the GIL, so it can overlap with CuPy's import."""
    driver, device, context = _driver(), ctypes.c_int(), ctypes.c_void_p()
    if driver is not None and index < len(gpus()):
        driver.cuDeviceGet(ctypes.byref(device), index)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
