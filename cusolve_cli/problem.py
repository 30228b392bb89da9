"""What a method is given and what it gives back. Methods and checks share these, and nothing else."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, epsilon, ldexp
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.options import Options

_SVD_UP_TO = 8_000


@dataclass(frozen=True)
class Structure:
    """What was measured, to rounding, in every member of a stack."""

    lower: bool = False
    upper: bool = False
    hermitian: bool = False
    symmetric: bool = False
    positive_diagonal: bool = False
    nearly_hermitian: bool = False
    """To the digits that a file may hold. It is measured for eigenproblems alone."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "nearly_hermitian", self.nearly_hermitian or self.hermitian)


@dataclass(frozen=True)
class Problem:
    options: Options
    dtype: DType
    """The working precision, complex if A or the mass is."""
    a: Operand
    """After --transpose, --fill and --adjoint, in the file's precision. Never changed."""
    second: Operand | None
    """B, the mass or C."""
    structure: Structure
    variant: str | None = None
    """Which form of its method the attempt asks for."""
    carried: Any = None
    """What an attempt takes over from outside this input: saved factors, or a sequence's state."""
    from_factors: bool = False
    """The input is a saved result of `factor`."""
    uncertainty: Callable[[Host, Host], Host] | None = None
    """Set where A is only the product of saved factors. Given scales for its rows and columns, how far an
    entry of each scaled member may be from that of the matrix that was factored."""
    value_exponents: Host | None = None
    """Set where the inputs were scaled: each member's eigenvalues are the user's times 2 to this power."""

    @property
    def backend(self) -> Backend:
        return self.a.backend

    @property
    def matrix(self) -> Array:
        assert isinstance(self.a, DenseOperand)
        return self.a.array

    @property
    def second_matrix(self) -> Array:
        assert isinstance(self.second, DenseOperand)
        return self.second.array

    @property
    def epsilon(self) -> float:
        return epsilon(self.dtype)

    @property
    def rounding(self) -> float:
        """The share of a matrix's largest eigenvalue below which another is zero to rounding."""
        return 10 * math.sqrt(max(self.a.shape[1], 10)) * self.epsilon

    @property
    def wants_vectors(self) -> bool:
        return not self.options.values_only or self.options.check == "full"

    @property
    def near(self) -> Host | None:
        """--near, for each member's scaled eigenvalues."""
        if self.options.near is None:
            return None
        near = np.full((self.a.shape[0], 1), self.options.near, complex)
        return near if self.value_exponents is None else np.nan_to_num(ldexp(near, self.value_exponents))

    def in_given_units(self, value: Any, member: int) -> Any:
        """An eigenvalue, a singular value or an error in one, for a message."""
        if self.value_exponents is None:
            return value
        return ldexp(np.array([value]), -self.value_exponents[member])[0]

    def singular(self, fact: str) -> "Fault":
        """For a matrix that is exactly singular."""
        return Fault(f"The matrix is singular: {fact}. {self._singular_advice()}.", final=True)

    def singular_to_rounding(self, rcond: float, final: bool = True) -> "Fault":
        retry = ", or try --precision double" if self.dtype.char in "fF" else ""
        return Fault(
            f"The matrix is singular to working precision: its equilibrated rcond is {rcond:.1e}, "
            f"below ε = {self.epsilon:.1e}. {self._singular_advice()}{retry}.",
            status="inaccurate",
            final=final,
        )

    def _singular_advice(self) -> str:
        if self.options.command == "factor":
            return "--method qr factors any matrix"
        # The SVD needs the dense form.
        if not isinstance(self.a, DenseOperand) and self.a.shape[1] > _SVD_UP_TO:
            return "Look for unknowns with no support or ground, and for repeated constraints"
        how = "solve with the matrix itself and" if self.from_factors else "use"
        return f"For a least-squares answer of minimum norm, {how} --method svd"

    def phases(self, **devices: str) -> dict[str, Any]:
        """The details that say where each phase of a sparse method ran."""
        checked = {} if self.options.check == "none" else {"check": self.backend.name}
        return {"phases": devices | checked}


@dataclass
class Sequence:
    """What a session keeps of the last sparse matrix that `refactor` factored afresh."""

    pattern: Any = None
    pivots: Any = None


@dataclass(frozen=True)
class Fault:
    message: str
    status: str = "failed"
    """`failed` has no result. `inaccurate` has one that is not to be trusted. `imprecise` has one that is
    `ok` with a warning, unless a later attempt does better."""
    final: bool = False
    """It is a fact about the matrix, so no other attempt will do better."""


@dataclass
class Outcome:
    arrays: dict[str, Any]
    """Stacks on the device, vectors as (batch, length) on the host, or sparse matrices."""
    details: dict[str, Any] = field(default_factory=dict)
    """An array has a row or a value for each member. Anything else holds for them all."""
    faults: dict[int, Fault] = field(default_factory=dict)
    warnings: list[tuple[int, str]] = field(default_factory=list)
    likely_cause: str = ""
    """What to tell the user if a check fails."""
    refine: Callable[[Host], bool] | None = None
    """Given the errors that the check found, improves X in place. False once there is nothing to gain."""
    inverse: Callable[[Array, bool], Array] | None = None
    """Applies A⁻¹ or A⁻ᴴ, so that the checks can estimate `rcond`."""
    probe: Callable[[], None] | None = None
    """Set where `rcond` has seen only what b excites. Solves for a random vector too, and brings `rcond` and
    the faults up to date."""
    cutoff: Host | None = None
    """Set for a least-squares answer: each member's rank cutoff, or 0 where nothing was dropped.
    Likewise for the directions of a mass."""
    next_best: Callable[[Array], Host] | None = None
    """Set for part of a spectrum. Searches afresh with the given vectors deflated, and gives the best value
    that is left: a singular value, or an eigenvalue's distance from being wanted."""


def faults_where(bad: Host, describe: Callable[[int], Fault]) -> dict[int, Fault]:
    return {int(member): describe(int(member)) for member in np.flatnonzero(bad)}
