"""What a plan is made from, and what it is made of."""

from dataclasses import dataclass
from typing import Protocol

from cusolve_cli.backends.layout import DType
from cusolve_cli.catalog import BOTH
from cusolve_cli.problem import Structure


@dataclass(frozen=True)
class Facts:
    shape: tuple[int, int, int]
    """(batch, m, n), after --transpose and --adjoint."""
    dtype: DType
    """The working precision."""
    input_dtype: DType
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
    continues_sequence: bool = False
    """A has the pattern of the sparse matrix that `refactor` last factored afresh."""


class Machine(Protocol):
    """Asking about the GPU starts its driver, so a plan asks only when the answer matters."""

    @property
    def cores(self) -> int: ...

    @property
    def has_cupy(self) -> bool: ...

    def gpu(self, index: int | None) -> str | None:
        """The name of that GPU, or of the first, if it can be used."""

    def why_no_gpu(self, index: int | None) -> str: ...

    def has_started_gpu(self) -> bool: ...

    def peak_flops(self, gpu: str, double: bool) -> float:
        """That card's arithmetic rate, in double or in single precision."""

    def free_bytes(self, device: str) -> int: ...


@dataclass(frozen=True)
class Step:
    """A rung of the ladder, before it has a device."""

    method: str
    reason: str
    variant: str | None = None
    devices: tuple[str, ...] = BOTH
    sparse: bool = False


@dataclass(frozen=True)
class Attempt:
    method: str
    device: str
    reason: str
    variant: str | None
    member_bytes: int
    """The peak memory for one member of the stack."""
    standby: bool = False
    """It runs only if an earlier attempt could not run at all."""
    sparse: bool = False
