"""The engines that factor sparse matrices, and the choice among them. Each is loaded when it is used."""

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.direct.protocol import Engine, Refactorer
from cusolve_cli.backends.layout import Host
from cusolve_cli.backends.sparse import SparseOperand


def engine(backend: Backend) -> Engine:
    from cusolve_cli.backends.direct.superlu import SuperLU

    return SuperLU(backend)


def refactorer(a: SparseOperand, perm: Host, col_perm: Host, mode: str) -> Refactorer:
    """For the matrices of A's pattern, on A's device, with the pivots of earlier factors."""
    from cusolve_cli.backends.direct.superlu import CpuRefactorer, full_pattern

    if not a.backend.is_gpu:
        return CpuRefactorer(a.backend, perm, col_perm)
    from cusolve_cli.backends.direct.rf import GpuRefactorer

    return GpuRefactorer(a, full_pattern(a, perm, col_perm, mode))
