"""Ask the NVIDIA driver what is there. Far cheaper than importing CuPy, and works without it."""

import ctypes
import functools
import math
import sys
from dataclasses import dataclass

# The driver's numbers for a device's attributes.
_KILOHERTZ, _MULTIPROCESSORS, _MAJOR, _MINOR, _SINGLE_TO_DOUBLE = 13, 16, 75, 76, 87
# A multiprocessor has 128 single-precision lanes, except at these compute capabilities.
_WITH_64_LANES = {(6, 0), (7, 0), (7, 2), (7, 5), (8, 0)}


@dataclass(frozen=True)
class GpuInfo:
    index: int
    name: str
    total_bytes: int
    capability: tuple[int, int]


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
        capability = _attribute(index, _MAJOR), _attribute(index, _MINOR)
        found.append(GpuInfo(index, name.value.decode(errors="replace"), total.value, capability))
    return found


@functools.cache
def peak_flops(index: int, double: bool) -> float:
    """The card's arithmetic rate without tensor cores, or infinity if the driver does not say."""
    lanes = 64 if gpus()[index].capability in _WITH_64_LANES else 128
    # Each lane multiplies and adds once a cycle.
    single = 2e3 * _attribute(index, _KILOHERTZ) * _attribute(index, _MULTIPROCESSORS) * lanes
    ratio = _attribute(index, _SINGLE_TO_DOUBLE) if double else 1
    return single / ratio if single and ratio else math.inf


def has_fast_doubles(double_rate: float, single_rate: float) -> bool:
    """Cards are made either with half the rate in double, or with a thirty-second or less."""
    return 4 * double_rate >= single_rate


def _attribute(index: int, attribute: int) -> int:
    """0 if the driver does not say."""
    driver, device, value = _driver(), ctypes.c_int(), ctypes.c_int()
    if driver is not None and driver.cuDeviceGet(ctypes.byref(device), index) == 0:
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
    return value.value


def create_context(index: int) -> None:
    """Create the context that CuPy will use. It frees the GIL, so it can overlap with CuPy's import."""
    driver, device, context = _driver(), ctypes.c_int(), ctypes.c_void_p()
    if driver is not None and index < len(gpus()):
        driver.cuDeviceGet(ctypes.byref(device), index)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
