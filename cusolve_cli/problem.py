"""The values that pass between the core, a method and a check."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, epsilon, ldexp, single_type, transposed
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.backends.sweeps import Figures, Sweeps
from cusolve_cli.commands.declaration import Options, flag_name
from cusolve_cli.commands.facts import Structure
from cusolve_cli.commands.method import Method
from cusolve_cli.products import Factor


@dataclass(frozen=True)
class Fault:
    """What went wrong with one member."""

    message: str
    status: str = "failed"
    """`failed` has no result. `inaccurate` has one that is not to be trusted. `imprecise` has one that is
    `ok` with a warning, unless a later attempt does better."""
    final: bool = False
    """It is a fact about the matrix, so no other attempt will do better."""


class Saved(NamedTuple):
    """Saved factors that stand in for A."""

    factors: list[Factor]
    """Empty if the attempt factors their matrix again, and that is still there."""
    dtype: DType
    is_gone: bool
    """The matrix is gone, so A is only their product."""


@dataclass
class Series:
    """What a session keeps of its last sparse matrices."""

    pattern: Any = None
    pivots: Any = None
    """Those of the last matrix that `refactor` factored afresh, which has that pattern."""
    last_factored: Any = None
    """The pattern of the last matrix that any other method factored."""
    last_iterated: Any = None
    products: int = 0
    """What the last iteration took, on a matrix of that pattern."""


@dataclass(frozen=True)
class Problem:
    """The input of one attempt."""

    options: Options
    dtype: DType
    """The working precision, complex if A or the mass is."""
    a: Operand
    """After --transpose, --fill and --adjoint, in the file's precision. Never changed."""
    second: Operand | None
    """B, the mass or C."""
    structure: Structure
    method: Method
    series: Series = field(default_factory=Series)
    saved: Saved | None = None
    value_exponents: Host | None = None
    """Set where the inputs were scaled: each member's eigenvalues are the user's times 2 to this power."""
    matrix_exponents: Host | int = 0
    """Likewise for A itself."""
    means: Host | None = None
    """What --center took from each column."""
    on_progress: Callable[[str], None] = lambda step: None
    """Hears what a long method is doing, in a few words."""

    @property
    def backend(self) -> Backend:
        return self.a.backend

    @property
    def matrix(self) -> Array:
        assert isinstance(self.a, DenseOperand)
        return self.a.array

    @property
    def b(self) -> Operand:
        """The second input, for code that runs only where there is one."""
        assert self.second is not None
        return self.second

    @property
    def second_matrix(self) -> Array:
        assert isinstance(self.second, DenseOperand)
        return self.second.array

    @property
    def is_wide(self) -> bool:
        return self.a.shape[1] < self.a.shape[2]

    @property
    def factor_type(self) -> DType:
        return single_type(self.dtype) if self.method.mixed else self.dtype

    @property
    def epsilon(self) -> float:
        return epsilon(self.dtype)

    @property
    def rounding(self) -> float:
        """The share of a matrix's largest eigenvalue below which another is zero to rounding."""
        return 10 * math.sqrt(max(self.a.shape[1], 10)) * self.epsilon

    @property
    def mild_condition(self) -> float:
        """Up to this condition of the mass, part of a spectrum can be checked without the other vectors."""
        return float(self.epsilon ** (-1 / 3))

    @property
    def solve_limit(self) -> float:
        """The largest backward error that a solution may have. It has no factor n."""
        return max(30 * self.epsilon, self.options.tol or 0)

    @property
    def wants_vectors(self) -> bool:
        return not self.options.values_only or self.options.check == "full"

    @property
    def near(self) -> Host | None:
        """--near, for each member's scaled eigenvalues."""
        return None if self.options.near is None else self._scaled_values([complex(self.options.near)])

    @property
    def band(self) -> Host:
        """The two ends of --between, likewise."""
        return self._scaled_values(self.options.between)

    def _scaled_values(self, given: Any) -> Host:
        values = np.tile(given, (self.a.shape[0], 1))
        return values if self.value_exponents is None else np.nan_to_num(ldexp(values, self.value_exponents))

    def member(self, index: int) -> "Problem":
        """One member of the stack."""
        if self.a.shape[0] == 1:
            return self
        a = DenseOperand(self.backend, self.matrix[index : index + 1])
        second = self.second and DenseOperand(self.backend, self.second_matrix[index : index + 1])
        exponents = None if self.value_exponents is None else self.value_exponents[[index]]
        return replace(self, a=a, second=second, value_exponents=exponents)

    def tall_copy(self, rows: Host | None, columns: Host | None) -> Array:
        """diag(rows)·A·diag(columns), or its adjoint if A is wide, since the routines need m ≥ n."""
        a, wide = self.matrix, self.is_wide
        if wide:
            a, rows, columns = transposed(a), columns, rows
        return self.backend.copy(a, self.dtype, conjugate=wide, row_scale=rows, column_scale=columns)

    def in_given_units(self, value: Any, member: int) -> Any:
        """An eigenvalue, a singular value or an error in one, for a message."""
        if self.value_exponents is None:
            return value
        return ldexp(np.array([value]), -self.value_exponents[member])[0]

    def singular(self, fact: str) -> Fault:
        """For a matrix that is exactly singular."""
        return Fault(f"The matrix is singular: {fact}. {self.singular_advice}.", final=True)

    def singular_to_rounding(self, rcond: float, final: bool = True) -> Fault:
        retry = ", or try --precision double" if self.dtype.char in "fF" else ""
        return Fault(
            f"The matrix is singular to working precision: its equilibrated rcond is {rcond:.1e}, "
            f"below ε = {self.epsilon:.1e}. {self.singular_advice}{retry}.",
            status="inaccurate",
            final=final,
        )

    @property
    def singular_advice(self) -> str:
        options = self.options
        if options.command.if_singular:
            return options.command.if_singular
        how = "solve with the matrix itself and" if self.saved else "use"
        unfit = [
            flag_name(name)
            for name in ("tol", "precondition", "mixed", "unit_diagonal")
            if options.given(name)
        ]
        is_dense, is_named = isinstance(self.a, DenseOperand), options.method != "auto"
        ways = ["--method svd"] * is_dense + ["--min-norm"] * (not (is_dense and is_named))
        unfit += ["--method"] * (is_named and not is_dense)
        without = f", without {' or '.join(unfit)}" if unfit else ""
        advice = f"a least-squares answer of minimum norm, {how} {' or '.join(ways)}{without}"
        if is_dense:
            return f"For {advice}"
        return f"Look for unknowns with no support or ground, and for repeated constraints. Or, for {advice}"

    def phases(self, **devices: str) -> dict[str, Any]:
        """The details that say where each phase of a sparse method ran."""
        checked = {} if self.options.check == "none" else {"check": self.backend.name}
        return {"phases": devices | checked}


@dataclass(frozen=True)
class Check:
    """A measured error and its limit."""

    name: str
    values: Host
    """One for each member."""
    limits: Host | float
    how: str = "exact"
    """exact, probes or invariants."""
    cause: str = ""
    """What to tell the user if it fails, where the check knows better than the method."""

    @property
    def passed(self) -> Host:
        """NaN fails."""
        return np.asarray(self.values <= self.limits)

    def entry(self, value: float, limit: float) -> dict[str, Any]:
        """As a record lists it, at one member."""
        return {"name": self.name, "value": value, "limit": limit, "passed": value <= limit, "how": self.how}


@dataclass
class Findings:
    """What was found about a result. The first check is the main residual."""

    checks: list[Check] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    """An array has a row or a value for each member. Anything else holds for them all."""
    warnings: list[tuple[int, str]] = field(default_factory=list)
    faults: dict[int, Fault] = field(default_factory=dict)

    def __add__(self, later: "Findings") -> "Findings":
        """A member keeps its first fault."""
        return Findings(
            self.checks + later.checks,
            self.details | later.details,
            self.warnings + later.warnings,
            later.faults | self.faults,
        )


@dataclass
class Answer:
    """What a check judges. Whoever computed it, it is only arrays and numbers."""

    arrays: dict[str, Any]
    """Stacks on the device, vectors as (batch, length) on the host, or sparse matrices. If V has fewer
    columns than W has values, it holds the vectors of those that the flags select."""
    cutoff: Host | None = field(default=None, kw_only=True)
    """For a least-squares answer, each member's rank cutoff, or 0 where nothing was dropped. Likewise for the
    directions of a mass."""
    shift: Host | None = field(default=None, kw_only=True)
    """For part of a spectrum, where each member was inverted. It spares the check a search for a shift."""
    preconditioner: str | None = field(default=None, kw_only=True)
    """For part of a spectrum, the one with which it was found. The check then searches with it too."""


class Solver(ABC):
    """The factors behind a solution. The core hands it what the check found, and it never sees the check."""

    @abstractmethod
    def refine(self, errors: Host) -> bool:
        """Improves X in place, given its backward errors. False once there is nothing to gain."""

    @abstractmethod
    def conclude(self, errors: Host, residual_norms: Host) -> Findings:
        """How far X can be trusted, and what it took."""


@dataclass
class Outcome(Answer):
    """What a method returns: an answer, and its own findings."""

    details: dict[str, Any] = field(default_factory=dict)
    faults: dict[int, Fault] = field(default_factory=dict)
    warnings: list[tuple[int, str]] = field(default_factory=list)
    likely_cause: str = ""
    """What to tell the user if a check fails."""
    solver: Solver | None = None


class SweepCheck(ABC):
    """The check of a whole stack at once. Its first figure is the oddness, and the named checks follow."""

    names: tuple[str, ...]
    limits: list[float]
    """For as many of the figures as decide whether a member is unusual."""
    listed: tuple[str, ...] = ()
    """The details that have an entry for each member."""

    @abstractmethod
    def figures(self, kernels: Sweeps, inputs: list[Array], arrays: Mapping[str, Array]) -> Figures: ...

    def summary(self, worst: Host) -> dict[str, Any]:
        """The details that the worst figures give."""
        return {}

    def lists(self, figures: Host) -> list[Host]:
        """The values of `listed`."""
        return []


def faults_where(bad: Host, describe: Callable[[int], Fault]) -> dict[int, Fault]:
    return {int(member): describe(int(member)) for member in np.flatnonzero(bad)}
