"""Factor, solve and decompose matrices, on the GPU or the CPU, with every result checked."""

import importlib
from typing import TYPE_CHECKING, Any

from cusolve_cli.errors import (
    CusolveError,
    FailedError,
    InaccurateError,
    InvalidInputError,
    UnavailableError,
    UsageError,
)
from cusolve_cli.version import VERSION

if TYPE_CHECKING:
    from cusolve_cli.api import CusolveWarning, Result, check, eig, factor, func, load, solve, svd

__version__ = VERSION
__all__ = [
    "CusolveError",
    "CusolveWarning",
    "FailedError",
    "InaccurateError",
    "InvalidInputError",
    "Result",
    "UnavailableError",
    "UsageError",
    "check",
    "eig",
    "factor",
    "func",
    "load",
    "solve",
    "svd",
]


def __getattr__(name: str) -> Any:
    """The functions load NumPy, which the command line's `--help` must not wait for."""
    if name in __all__:
        return getattr(importlib.import_module("cusolve_cli.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
