"""What is known of an input when its method is chosen."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    import numpy as np

Needs = Literal["square", "triangular", "symmetric", "hermitian"]


@dataclass(frozen=True)
class Structure:
    """What was measured, to rounding, in every member of a stack."""

    lower: bool = False
    upper: bool = False
    hermitian: bool = False
    symmetric: bool = False
    positive_diagonal: bool = False
    nearly_hermitian: bool = False
    """To the digits that a file may hold. It is measured only where `Command.orders_by_symmetry`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "nearly_hermitian", self.nearly_hermitian or self.hermitian)

    def fits(self, needs: Needs | None) -> bool:
        if needs == "triangular":
            return self.lower or self.upper
        return needs in (None, "square") or self.hermitian or (needs == "symmetric" and self.symmetric)


DEFINITE = Structure(hermitian=True, symmetric=True, positive_diagonal=True)


class Graph(Protocol):
    """What can be measured of a sparse matrix that has been read. Each takes a pass over it, so ask late."""

    @property
    def front(self) -> float:
        """About how many rows its widest separator has."""

    @property
    def is_dominant(self) -> bool:
        """No row outweighs its diagonal entry."""

    @property
    def is_flow_like(self) -> bool:
        """It is dominant but for some constraints, which have no diagonal entry."""


@dataclass(frozen=True)
class Facts:
    """What a plan knows of the input."""

    shape: tuple[int, int, int]
    """(batch, m, n), after --transpose and --adjoint."""
    dtype: "np.dtype[Any]"
    """The working precision."""
    input_dtype: "np.dtype[Any]"
    entries: int | None = None
    """Of a sparse A."""
    second_columns: int = 0
    structure: Structure | None = None
    """None until A is read. With a mass, `hermitian` is of both and `positive_diagonal` of the mass."""
    resident: str | None = None
    """The GPU that holds the input already."""
    held: tuple[str, int] | None = None
    """The device that the input has been read to, and the bytes that it takes there."""
    count: int = 1
    """How many inputs like this one the run has."""
    saved: str | None = None
    """The method of saved factors that can be solved with."""
    matrix_entries: int | None = None
    """Of the sparse matrix behind saved factors, if it is still there."""
    continues_sequence: bool = False
    """A has the pattern of the sparse matrix that `refactor` last factored afresh."""
    repeats_pattern: bool = False
    """A has the pattern of an earlier input of the run, which had to be factored."""
    earlier_products: int = 0
    """What an iteration took on an earlier input of the run with A's pattern."""
    graph: Graph | None = None
    engines: tuple[str, str] = ("superlu", "superlu")
    """The fastest that are there, without a GPU and with one."""
    has_multigrid: bool = False
    cores: int = 1
    fast_doubles: bool = True
    """The GPU is not many times slower in double precision than in single."""
    memory: int | None = None
    """--memory."""

    @property
    def is_square(self) -> bool:
        return self.shape[1] == self.shape[2]

    @property
    def work(self) -> int:
        """m·n·min(m, n), to which a dense method's time is proportional."""
        return self.shape[1] * self.shape[2] * min(self.shape[1:])
