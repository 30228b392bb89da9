"""What an engine for sparse factorizations provides."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.backends.sparse import Csr, SparseOperand, off_diagonal, offsets, scaled
from cusolve_cli.errors import UnavailableError

Pivoting = Literal["threshold", "partial", "diagonal"]
"""`threshold` gives up some stability for less fill. `diagonal` is for the inertia of a Hermitian matrix."""


class Factors(ABC):
    """A[perm][:, col_perm] = L·U."""

    ordering: str
    entries: int
    perm: Host
    col_perm: Host

    @abstractmethod
    def solve(self, b: Host, adjoint: bool = False) -> Host:
        """A⁻¹b or A⁻ᴴb for the columns of a 2-D array."""

    @abstractmethod
    def negatives(self) -> int | None:
        """The count of negative eigenvalues, from `diagonal` pivoting. None if a pivot left the diagonal."""

    def triangles(self) -> tuple[Csr, Csr]:
        """L with its ones, and U. They leave out the entries that are zero."""
        raise UnavailableError("This sparse engine does not give out its factors.")


class Engine(ABC):
    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @abstractmethod
    def factor(self, matrix: Csr, pivoting: Pivoting = "threshold") -> Factors | None:
        """None if it is exactly singular. Raises `TooLargeError` if the factors do not fit."""

    @abstractmethod
    def seconds(self, matrix: Csr) -> float:
        """About how long it would take to factor a matrix of this symmetric pattern."""


class Refactorer(ABC):
    """Factors the matrices of one pattern, with pivots that were chosen once."""

    @abstractmethod
    def refactor(self, a: SparseOperand) -> bool:
        """False if a pivot is exactly zero."""

    @abstractmethod
    def solve(self, b: Array) -> Array:
        """With the matrix last factored. b is column-major and in double, and may be overwritten."""


class Elimination(NamedTuple):
    """A[perm][:, col_perm] = L·U, with the unit diagonal where `mode` says."""

    lower: Csr
    upper: Csr
    perm: Host
    col_perm: Host
    mode: str


def in_mode(lower: Csr, upper: Csr, mode: str) -> tuple[Csr, Csr]:
    """From the stored-l form to another: with D = diag(U), the U modes hold L·D and D⁻¹·U."""
    if mode.endswith("u"):
        pivots = upper.diagonal()
        lower = scaled(lower, None, pivots)
        values = np.where(offsets(upper) == 0, 1, upper.data / np.repeat(pivots, np.diff(upper.indptr)))
        upper = sparse.csr_array((values, upper.indices, upper.indptr), shape=upper.shape)
    if mode == "assumed-l":
        lower = off_diagonal(lower)
    if mode == "assumed-u":
        upper = off_diagonal(upper)
    return lower, upper
