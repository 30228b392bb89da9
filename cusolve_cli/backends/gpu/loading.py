"""Find routines in the very libraries that CuPy's bindings call, whose handles cusolve shares.

Nothing here needs a GPU or a driver.
"""

import ctypes
import functools
import importlib
import os
from typing import Any

from cusolve_cli.backends.gpu.routines import GROUP_OF, Group
from cusolve_cli.errors import UnavailableError

# CuPy's name for each library, which starts each of its symbols, and a symbol that every version has.
_LANDMARKS = {"cusolver": "cusolverDnCreate", "cublas": "cublasCreate_v2", "cusparse": "cusparseCreate"}
_VERSION_PARTS = 3


class MissingRoutineError(UnavailableError):
    """The installed CUDA libraries do not have the routine."""


@functools.cache
def library(name: str) -> ctypes.CDLL:
    importlib.import_module("cupy")
    # Asking for the attribute makes CuPy load the library: from a wheel, conda, a toolkit or LD_PRELOAD.
    bindings = getattr(importlib.import_module("cupy_backends.cuda.libs"), name)
    # A process can hold two versions of a library, so look where the bindings do. Up to CuPy 14.2 they are
    # linked to theirs. Later ones take the process's global symbols, and failing that ask pathfinder.
    for path in (bindings.__file__, None):
        if landmark := getattr(ctypes.CDLL(path), _LANDMARKS[name], None):
            return ctypes.CDLL(_file_that_holds(landmark))
    return ctypes.CDLL(importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name).abs_path)


def has(symbol: str) -> bool:
    name = _library_name(symbol)
    return _loads(name) and hasattr(library(name), symbol)


def routine(symbol: str) -> Any:
    """The C function, with no argument types yet. The symbol must be listed in routines.py."""
    group = GROUP_OF[symbol]
    if not has(symbol):
        raise MissingRoutineError(
            f"The installed CUDA libraries lack {symbol}, which is needed for {group.purpose}. {group.advice}"
        )
    return library(_library_name(symbol))[symbol]


@functools.cache
def require(group: Group) -> None:
    """Call before using CuPy's bindings of these routines: it has a binding whether or not they exist."""
    for symbol in group.symbols:
        routine(symbol)


def missing_routines() -> list[str]:
    return [symbol for symbol in GROUP_OF if not has(symbol)]


@functools.cache
def cusolver_version() -> tuple[int, ...]:
    """CuPy 14.3 cannot say this without a driver."""
    parts = [ctypes.c_int() for _ in range(_VERSION_PARTS)]
    for index, part in enumerate(parts):
        library("cusolver").cusolverGetProperty(index, ctypes.byref(part))
    return tuple(part.value for part in parts)


def _file_that_holds(function: Any) -> str:
    # dladdr fills in four pointers, of which the first is to the file's name.
    found: Any = (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(function, found)
    return os.fsdecode(found[0])


@functools.cache
def _loads(name: str) -> bool:
    """Remembered, because a search that fails is slow."""
    try:
        library(name)
    except (ImportError, OSError, RuntimeError):
        return False
    return True


def _library_name(symbol: str) -> str:
    return next(name for name in _LANDMARKS if symbol.startswith(name))
