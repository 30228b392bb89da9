"""The types in which commands are declared, and `Options`, the checked flags of one command."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from cusolve_cli.commands.facts import Facts, Needs, Structure
from cusolve_cli.commands.method import CPU, GPU, Method, Rung
from cusolve_cli.errors import UsageError

DEFAULT_NEAR_COUNT = 6
BY_PRODUCT = "mean"
"""The array that is left out where there is room for only one."""


@dataclass(frozen=True)
class Values:
    """What a flag takes. `str` is a word, `os.PathLike` a file, and `tuple` two numbers."""

    type: type
    advice: str = ""
    """What to tell a user whose value is not allowed."""
    test: Callable[[Any], object] | None = None
    """With none, a value must be one of `choices`."""
    choices: tuple[Any, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    convert: Callable[[Any], Any] = lambda value: value
    """Brings an allowed value into the one form that the code knows. None leaves the flag unset."""

    def allows(self, value: Any) -> bool:
        if self.test is None:
            return value in self.choices
        return (self.type is not str or isinstance(value, str)) and bool(self.test(value))


@dataclass(frozen=True)
class Flag:
    """A flag of the command line, and the Python keyword of its name. With no `values` it is a switch."""

    name: str
    heading: str
    help: str
    metavar: str = ""
    values: Values | None = None
    default: Any = None
    excludes: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    """It needs one of these flags."""
    stacks: bool = False
    """Small inputs may still run as one stack, since each gets the result that it would get alone."""
    matrix: Needs | None = None
    """What A must be, whatever the method."""
    on_cpu: tuple[str, ...] = ()
    """The values that keep the job on the CPU."""

    def checked(self, value: Any) -> Any:
        if self.values is None or self.values.type is os.PathLike:
            return bool(value)
        value = self.values.aliases.get(value, value) if isinstance(value, str) else value
        if value is None and self.default is None:
            return None
        if not self.values.allows(value):
            raise UsageError(f"{flag_name(self.name)} is {value!r}. {self.values.advice}.")
        return self.values.convert(value)


class Case(NamedTuple):
    """What a ladder is chosen from."""

    facts: Facts
    options: "Options"
    structure: Structure
    """Until A is read, a guess."""
    on_gpu: bool
    allowed: set[str]
    """The names of the methods that take the flags and the matrix."""
    engine: str = "superlu"
    iterating_wins: Callable[[Method], bool] = lambda method: False
    """Whether this iteration should beat that engine."""

    def by_engine(self, method: Method) -> Method:
        return method.but(
            engine=self.engine, takes_any_engine=True, devices=GPU if self.engine == "cudss" else CPU
        )

    @property
    def may_use_superlu(self) -> bool:
        """Only SuperLU's pivots are free, so it stands behind the other engines unless one is named."""
        return self.options.engine in (None, "superlu")


class Second(NamedTuple):
    """A command's second input."""

    flag: str
    keyword: str
    """Its name in the Python function."""
    noun: str
    shapes: str | None
    """The result array with a column for each of its own, such as X. None if it is a matrix like A."""
    required: bool = False
    """It may then follow A with no flag, be the word `ones`, or come from A's file."""


class Spectrum(NamedTuple):
    array: str
    noun: str
    has_bands: bool = False
    """Over many matrices, a plot follows each value from one to the next, as bands are drawn."""


class Sparse(NamedTuple):
    """How a command treats a sparse matrix."""

    ladder: Callable[[Case], list[Rung]]
    takes: Callable[["Options", set[str]], Literal["any", "square"] | None]
    """Which shapes can stay sparse, given the options and the names of the methods that they allow."""
    small: int
    """Up to this order a dense method is faster."""
    backup: Callable[[Case, list[Rung]], list[Rung]] | None = None
    """What follows the ladder under `auto`, given the dense rungs that would end in reasonable time."""
    from_factors: Method | None = None
    without_factors: str = ""
    """Advice for a matrix whose factors do not fit."""


class Streaming(NamedTuple):
    """How a command takes one rectangular matrix that is too large for memory."""

    run: str
    """As `Method.run`, but it takes a `Stream`."""
    check: str
    takes: Callable[["Options"], bool]
    """Whether the flags allow it."""


class Sweep(NamedTuple):
    """How `auto` takes a long stack of small matrices all at once."""

    method: Method
    """Its `run` takes the back end and the stacks that were read, and returns the arrays."""
    check: str
    """`module:Class` under `checks/`, a `SweepCheck`."""
    kernel: str | None
    """The one of `backends/sweeps.py` that limits the order."""

    @classmethod
    def of(cls, method: Method, run: str, check: str, **changes: Any) -> "Sweep":
        own = method.but(run=f"dense.sweeps:{run}", variant="swept", **changes)
        return cls(own, f"sweeps:{check}", None if run.endswith("by_library") else run)


class Benchmark(NamedTuple):
    """How `bench` times a command."""

    matrices: Mapping[str, str] = {}
    """The kind of seeded matrix for a method, where its `needs` do not say. `auto` stands for the rest."""
    operations: tuple[str, ...] = ()
    """Methods that are timed under their own names, in place of the command, since their results differ."""
    against_cpu_auto: bool = False
    """A GPU's method is compared with the CPU's best, and not with the CPU's version of that method."""


Degrees = tuple[float, float]
"""(p, q): an array grows as the size of A to the power p, times that of the second input to the q."""


@dataclass(frozen=True, eq=False)
class Command:
    name: str
    summary: str
    description: str
    examples: tuple[tuple[str, str], ...]
    flags: tuple[Flag, ...]
    methods: tuple[Method, ...]
    """What --method takes. If a stack's members end with different arrays, the last one used runs on all."""
    ladder: Callable[[Case], list[Rung]]
    """For a dense matrix. Rungs that the flags rule out are dropped. If none is left, any method serves."""
    arrays: Callable[["Options", str], Mapping[str, Degrees]]
    """The arrays that the method of this name may write. A method's other arrays serve only the check."""
    check: str
    """`module:function` under `checks/`. It takes a `Problem` and an `Answer`, and returns `Findings`."""
    empty: str
    """As `Method.run`, for a matrix with no rows or no columns, which the libraries refuse."""
    select: str | None = None
    """The function of `selection.py` that cuts a checked `Outcome` down to the values that are wanted."""
    derive: str | None = None
    """As `Method.run`. It takes the unscaled `Problem` and the final `Outcome`, and adds what follows."""
    more_entries: Callable[["Options", int, int], int] = lambda options, m, n: 0
    """For an m×n matrix, the size of any arrays that can dwarf those that `Method.copies` counts."""
    second: Second | None = None
    spectrum: Spectrum | None = None
    sparse: Sparse | None = None
    streaming: Streaming | None = None
    sweeps: tuple[Sweep, ...] = ()
    """The first that takes the stack is used."""
    benchmark: Benchmark = field(default_factory=Benchmark)
    conflict: Callable[["Options"], str | None] = lambda options: None
    """What is wrong with the flags, beyond what each of them declares."""
    from_factors: Method | None = None
    """The method for saved factors, if they may stand in for A."""
    makes_factors: bool = False
    orders_by_symmetry: bool = False
    """Its answer depends on whether A is Hermitian, so members of a stack that differ in that run apart."""
    any_shape: str = "--method qr takes any shape."
    if_singular: str = ""
    """Advice for a singular matrix, in place of that on least squares."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Its functions cannot be pickled, so a worker looks it up by name."""
        import pkgutil

        return pkgutil.resolve_name, (f"cusolve_cli.commands.{self.name}:COMMAND",)

    def takes(self, flag: str) -> bool:
        return any(own.name == flag for own in self.flags)


class Options:
    """The flags of one computation, as attributes. Building it raises `UsageError` on any conflict."""

    method: str
    device: str
    precision: str | None
    fill: str | None
    check: str
    # Code that serves every command reads these, so they are off where a command does not declare them.
    full = apply = adjoint = no_sort = values_only = center = mass = flatten = min_norm = False
    unit_diagonal: str | None = None
    tol: float | None = None
    rcond: float | None = None
    max_sweeps: int | None = None
    largest: int | None = None
    smallest: int | None = None
    near: complex | None = None
    count: int | None = None
    type: int | None = None
    between: tuple[float, float] | None = None
    engine: str | None = None
    precondition: str | None = None
    memory: int | None = None

    if TYPE_CHECKING:

        def __getattr__(self, flag: str) -> Any: ...

    def __init__(self, command: Command, method: str = "auto", **given: Any) -> None:
        self.command = command
        self.typed_method = method
        """As it was given, which may be the name of a LAPACK routine."""
        given = {"method": method, "device": default_device(), **given}
        for flag in command.flags:
            setattr(self, flag.name, flag.checked(given.pop(flag.name, flag.default)))
        if given:
            raise TypeError(f"{command.name}() got an unexpected keyword argument {min(given)!r}")
        self._require_no_conflict()
        self.candidates = self._candidates()
        """The methods that take every given flag and run on the given device."""

    def but(self, **changes: Any) -> "Options":
        flags = {flag.name: getattr(self, flag.name) for flag in self.command.flags}
        return Options(self.command, **flags | {"method": self.typed_method} | changes)

    def given(self, name: str) -> bool:
        value = self.precision == "mixed" if name == "mixed" else getattr(self, name, None)
        return value is not None and value is not False

    @cached_property
    def given_flags(self) -> frozenset[str]:
        return frozenset(flag.name for flag in self.command.flags if self.given(flag.name))

    def as_dict(self) -> dict[str, Any]:
        """The options that were given, as JSON values. Equal dicts ask for the same result."""
        given = {flag.name: getattr(self, flag.name) for flag in self.command.flags if self.given(flag.name)}
        given.pop("memory", None)
        if self.near is not None:
            given["near"] = [complex(self.near).real, complex(self.near).imag]
        if self.between:
            given["between"] = list(self.between)
        plain = {name: value.item() if hasattr(value, "item") else value for name, value in given.items()}
        return {"command": self.command.name, **plain}

    @cached_property
    def device_kind(self) -> str:
        """auto, cpu or gpu."""
        return "cpu" if self._flag_for_the_cpu else self.device.partition(":")[0]

    @cached_property
    def _flag_for_the_cpu(self) -> str | None:
        flags = [
            flag for flag in self.command.flags if flag.on_cpu and getattr(self, flag.name) in flag.on_cpu
        ]
        return next((f"{flag_name(flag.name)} {getattr(self, flag.name)}" for flag in flags), None)

    @property
    def gpu_index(self) -> int | None:
        index = self.device.partition(":")[2]
        return int(index) if index else None

    @property
    def selected_count(self) -> int | None:
        """How many values `--largest`, `--smallest` or `--near` keeps."""
        if self.near is not None:
            return int(self.count or DEFAULT_NEAR_COUNT)
        return self.largest or self.smallest

    @property
    def selects(self) -> bool:
        """Whether only part of a spectrum is kept."""
        return self.selected_count is not None or self.between is not None

    @property
    def is_in_order(self) -> bool:
        return self.method != "auto" and self.candidates[0].in_order

    @property
    def is_triangular(self) -> bool:
        """Whether the flags ask for a triangular solve, under which --fill makes no mirror."""
        return self.candidates[0].needs == "triangular" and bool(self.method != "auto" or self.unit_diagonal)

    @cached_property
    def stacks(self) -> bool:
        """Whether small inputs of one shape may run as one stack."""
        flags = [flag for flag in self.command.flags if self.given(flag.name)]
        return all(flag.stacks for flag in flags) and any(method.stacks for method in self.candidates)

    @property
    def one_array(self) -> bool:
        """Whether the result is known, before any work, to be a single array."""
        return len(self.command.arrays(self, self.method).keys() - {BY_PRODUCT}) == 1

    @property
    def narrowing_flags(self) -> str:
        """The flags that narrow the choice of method, in words."""
        if self.method != "auto":
            return f"--method {self.method}"
        names = sorted({name for method in self.candidates for name in method.flags})
        return " and ".join(flag_name(name) for name in names if self.given(name))

    @property
    def limited_by(self) -> str:
        """What narrows the choice of method, as the subject of a sentence."""
        flags, name = self.narrowing_flags, self.command.name
        return flags if self.method != "auto" else f"{name} with {flags}" if flags else name

    def _require_no_conflict(self) -> None:
        command = self.command
        if self.precision == "mixed" and not any("mixed" in method.flags for method in command.methods):
            raise UsageError(f"--precision mixed belongs to solve. {command.name} takes single or double.")
        for flag in (flag for flag in command.flags if self.given(flag.name)):
            name = flag_name(flag.name)
            for other in filter(self.given, flag.excludes):
                raise UsageError(f"{name} and {flag_name(other)} exclude each other. Give one of them.")
            if flag.needs and not any(map(self.given, flag.needs)):
                raise UsageError(f"{name} needs {' or '.join(map(flag_name, flag.needs))}.")
        if self._flag_for_the_cpu and self.device.startswith("gpu"):
            raise UsageError(f"{self._flag_for_the_cpu} runs only on the CPU. Use --device cpu or auto.")
        if message := command.conflict(self):
            raise UsageError(message)

    def _candidates(self) -> tuple[Method, ...]:
        everything = self.command.methods
        methods = [method for method in everything if self.method in ("auto", method.name)]
        limits = [] if self.method == "auto" else [f"--method {self.method}"]
        if not self.selects:
            methods = [method for method in methods if not method.partial]
            if not methods:
                wanted = "--largest K" + ", --smallest K or --near X" * self.command.takes("near")
                raise UsageError(f"--method {self.method} finds part of the spectrum. Give {wanted}.")
        for name in sorted({name for method in everything for name in method.flags}):
            is_default = name == "type" and self.type == 1  # Every method solves that type.
            if self.given(name) and not is_default:
                methods = [method for method in methods if name in method.flags]
                if not methods:
                    owners = ", ".join(method.name for method in everything if name in method.flags)
                    raise UsageError(
                        f"{flag_name(name)} does not go with {' and '.join(limits)}. It belongs to: {owners}."
                    )
                limits.append(flag_name(name))
        usable = tuple(method for method in methods if self.device_kind in ("auto", *method.devices))
        if not usable:
            other = methods[0].devices[0]
            raise UsageError(
                f"{' with '.join(limits)} runs only on the {other.upper()}, but the device is "
                f"{self.device}. Use --device {other} or --device auto."
            )
        return usable


def default_device() -> str:
    return os.environ.get("CUSOLVE_DEVICE") or "auto"


def flag_name(name: str) -> str:
    return "--precision mixed" if name == "mixed" else "--" + name.replace("_", "-")
