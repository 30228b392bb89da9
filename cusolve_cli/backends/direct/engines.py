"""Load an engine by its name. Each is imported only when it is used."""

import importlib
from typing import Any

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.direct.protocol import Engine, Refactorer
from cusolve_cli.backends.layout import Host
from cusolve_cli.backends.sparse import SparseOperand


def _module(name: str) -> Any:
    """It has the engine's class as `ENGINE`, and `version`."""
    return importlib.import_module(f"cusolve_cli.backends.direct.{name}")


def started(name: str, backend: Backend) -> Engine:
    """Its library loads with its first factorization."""
    engine: Engine = _module(name).ENGINE(backend)
    return engine


def version(name: str) -> str:
    """Loads its library. Raises `UnavailableError` if that fails, or if the version is not to be used."""
    return str(_module(name).version())


def engine_of(a: SparseOperand) -> Engine:
    """The one that the plan chose, or else SuperLU."""
    engine: Engine = a.engine or started("superlu", a.backend)
    return engine


def refactorer(a: SparseOperand, perm: Host, col_perm: Host, mode: str) -> Refactorer:
    """For the matrices of A's pattern, on A's device, with the pivots of earlier factors."""
    from cusolve_cli.backends.direct.superlu import CpuRefactorer, full_pattern

    if not a.backend.is_gpu:
        return CpuRefactorer(a.backend, perm, col_perm)
    from cusolve_cli.backends.direct.rf import GpuRefactorer

    return GpuRefactorer(a, full_pattern(a, perm, col_perm, mode))
