"""What an engine for sparse factorizations provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.cpu.library import thread_count
from cusolve_cli.backends.direct.catalog import ENGINES
from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.backends.sparse import Csr, Pattern, SparseOperand, off_diagonal, offsets, scaled
from cusolve_cli.errors import UnavailableError
from cusolve_cli.memory import usable_cores

Symmetry = Literal["definite", "hermitian", "symmetric", "general"]
"""All but `general` let an engine read one triangle. `symmetric` is for a complex A = Aᵀ."""
Pivoting = Literal["static", "threshold", "partial", "diagonal"]
"""`static` keeps to the order with least fill, and may perturb a pivot for it. `threshold` leaves that order
where it must, and `partial` wherever that is more stable. `diagonal` is for the inertia. An engine that has
only static pivots takes no notice."""


class Factors(ABC):
    ordering: str
    entries: int
    is_static = False
    """The pivots were not chosen for stability, so these may be the factors of a nearby matrix."""
    perturbed = 0
    """How many pivots were too small, and were replaced."""
    in_host_memory = False
    """Those of a GPU's engine that outgrew the card."""

    @abstractmethod
    def solve(self, b: Array, adjoint: bool = False) -> Array:
        """A⁻¹b or A⁻ᴴb. b is a column-major stack in the factors' dtype, and may be overwritten."""

    @abstractmethod
    def negatives(self) -> int | None:
        """The count of negative eigenvalues of a Hermitian matrix. None if the pivots do not show it."""

    def orders(self) -> tuple[Host, Host]:
        """perm and col_perm, with A[perm][:, col_perm] = L·U."""
        raise UnavailableError("This sparse engine does not give out its factors.")

    def triangles(self) -> tuple[Csr, Csr]:
        """L with its ones, and U. They leave out the entries that are zero."""
        raise UnavailableError("This sparse engine does not give out its factors.")


class Engine(ABC):
    """It takes and gives arrays on its back end, wherever it runs itself. A session keeps one of each."""

    name: str
    runs_on_gpu = False

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.on_progress: Callable[[str], None] = lambda step: None

    @property
    def device(self) -> str:
        return self.backend.name if self.runs_on_gpu else "cpu"

    @property
    def threads(self) -> int:
        """A worker is held to its share of the cores through BLAS's limit."""
        return min(thread_count(), usable_cores())

    @abstractmethod
    def factor(
        self,
        matrix: Csr,
        symmetry: Symmetry = "general",
        pivoting: Pivoting = "threshold",
        pattern: Pattern | None = None,
    ) -> Factors | None:
        """None if it is exactly singular, or not `definite`. Raises `FactorsTooLargeError`.

        Static pivots are judged against 1, so the rows must be scaled to about that size. A known `pattern`
        of the matrix spares measuring it again.
        """

    def seconds(self, pattern: Pattern, factorizations: float = 1) -> float:
        """About how long it would take for a matrix of this pattern."""
        sizes = pattern.shape[0], len(pattern.columns), pattern.front
        return ENGINES[self.name].seconds(*sizes, self.threads, factorizations)

    def release(self, more_to_come: bool) -> None:  # noqa: B027
        """Ends a job. It frees what it kept for another matrix of the same pattern, unless that may come."""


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
