"""The options of one computation, checked before anything is read. Imports no NumPy."""

import cmath
import numbers
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from cusolve_cli.catalog import ALIASES, Method, methods_of
from cusolve_cli.errors import UsageError

PRECISIONS = {
    "single": "single",
    "fp32": "single",
    "float32": "single",
    "double": "double",
    "fp64": "double",
    "float64": "double",
    "mixed": "mixed",
}
FILLS = ("lower", "upper")
CHECKS = ("auto", "full", "none")
ORDERS = ("real", "modulus")
UNIT_DIAGONALS = ("stored-l", "stored-u", "assumed-l", "assumed-u")
DEFAULT_NEAR_COUNT = 6

_OWN_OPTIONS = {
    "factor": ("full", "packed", "unit_diagonal", "apply"),
    "solve": ("adjoint", "unit_diagonal", "tol", "rcond"),
    "svd": ("values_only", "full", "largest", "energy", "center", "tol", "max_sweeps", "no_sort"),
    "eig": (
        *("values_only", "mass", "type", "largest", "smallest", "near", "count"),
        *("by", "rcond", "tol", "max_sweeps", "no_sort"),
    ),
}
_SELECTIONS = ("largest", "smallest", "near", "energy")
_EXCLUSIVE = (
    _SELECTIONS,
    ("full", "values_only"),
    ("full", "largest", "energy"),
    ("no_sort", *_SELECTIONS),
    ("fill", "symmetrize"),
)
_REQUIRES = {"count": "near", "type": "mass", "no_conjugate": "fill"}


def default_device() -> str:
    return os.environ.get("CUSOLVE_DEVICE") or "auto"


@dataclass(frozen=True)
class Options:
    """Each field is the flag of the same name. Building one raises `UsageError` on any conflict."""

    command: str
    method: str = "auto"
    device: str = field(default_factory=default_device)
    precision: str | None = None
    fill: str | None = None
    no_conjugate: bool = False
    transpose: bool = False
    dense: bool = False
    check: str = "auto"
    full: bool = False
    packed: bool = False
    unit_diagonal: str | None = None
    apply: bool = False
    """Whether a matrix C is given. The matrix itself is an input, like the mass."""
    adjoint: bool = False
    tol: float | None = None
    rcond: float | None = None
    max_sweeps: int | None = None
    no_sort: bool = False
    values_only: bool = False
    largest: int | None = None
    smallest: int | None = None
    near: complex | None = None
    count: int | None = None
    energy: float | None = None
    center: bool = False
    mass: bool = False
    type: int | None = None
    by: str | None = None
    symmetrize: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "method", ALIASES.get(self.method, self.method))
        if self.precision is not None:
            _require_choice("precision", self.precision, tuple(PRECISIONS))
            object.__setattr__(self, "precision", PRECISIONS[self.precision])
        self._check_values()
        self._check_combinations()
        self.candidates()  # Raises if there is none.

    @property
    def device_kind(self) -> str:
        """auto, cpu or gpu."""
        return self.device.partition(":")[0]

    @property
    def gpu_index(self) -> int | None:
        index = self.device.partition(":")[2]
        return int(index) if index else None

    @property
    def selected_count(self) -> int | None:
        """How many values `--largest`, `--smallest` or `--near` keeps."""
        if self.near is not None:
            return self.count or DEFAULT_NEAR_COUNT
        return self.largest or self.smallest

    @property
    def one_array(self) -> bool:
        """Whether the result is known, before any work, to be a single array."""
        if self.command == "factor":
            return self.method == "cholesky"
        return self.command == "solve" or (self.values_only and not self.center)

    @property
    def limited_by(self) -> str:
        """What narrows the choice of method, as the subject of a sentence."""
        if self.method != "auto":
            return f"--method {self.method}"
        names = sorted({name for method in self.candidates() for name in method.options})
        flags = " and ".join(flag_name(name) for name in names if self.given(name))
        return f"{self.command} with {flags}" if flags else self.command

    def given(self, name: str) -> bool:
        value = self.precision == "mixed" if name == "mixed" else getattr(self, name)
        return value is not None and value is not False

    def as_dict(self) -> dict[str, Any]:
        """The options that were given, as JSON values. Equal dicts ask for the same result."""
        given = {item.name: getattr(self, item.name) for item in fields(self) if self.given(item.name)}
        if self.near is not None:
            given["near"] = [complex(self.near).real, complex(self.near).imag]
        return {name: value.item() if hasattr(value, "item") else value for name, value in given.items()}

    def candidates(self) -> tuple[Method, ...]:
        """The methods that take every given flag and run on the given device."""
        everything = methods_of(self.command)
        methods = [method for method in everything if self.method in ("auto", method.name)]
        limits = [] if self.method == "auto" else [f"--method {self.method}"]
        if self.selected_count is None:
            methods = [method for method in methods if not method.partial]
            if not methods:
                wanted = "--largest K" if self.command == "svd" else "--largest K, --smallest K or --near X"
                raise UsageError(f"--method {self.method} finds part of the spectrum. Give {wanted}.")
        for name in sorted({name for method in everything for name in method.options}):
            is_default = name == "type" and self.type == 1  # Every method solves that type.
            if self.given(name) and not is_default:
                methods = [method for method in methods if name in method.options]
                if not methods:
                    owners = ", ".join(method.name for method in everything if name in method.options)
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

    def _check_values(self) -> None:
        _require_choice("command", self.command, tuple(_OWN_OPTIONS))
        _require_choice("method", self.method, ("auto", *(m.name for m in methods_of(self.command))))
        _require_choice("check", self.check, CHECKS)
        for name, choices in (
            ("fill", FILLS),
            ("unit_diagonal", UNIT_DIAGONALS),
            ("type", (1, 2, 3)),
            ("by", ORDERS),
        ):
            if getattr(self, name) is not None:
                _require_choice(name, getattr(self, name), choices)
        if not isinstance(self.device, str) or not re.fullmatch(r"auto|cpu|gpu(:[0-9]+)?", self.device):
            raise UsageError(f"--device is {self.device!r}. Use auto, cpu, gpu or gpu:N.")
        for name in ("largest", "smallest", "count", "max_sweeps"):
            value = getattr(self, name)
            whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
            if value is not None and not (whole and 1 <= value < 2**31):
                raise UsageError(f"{flag_name(name)} is {value!r}. Give a whole number, 1 or more.")
        intervals: tuple[tuple[str, str, Callable[[Any], bool]], ...] = (
            ("tol", "above 0 and below 1", lambda value: 0 < value < 1),
            ("rcond", "from 0 to below 1", lambda value: 0 <= value < 1),
            ("energy", "above 0 and at most 1, such as 0.99", lambda value: 0 < value <= 1),
        )
        for name, interval, inside in intervals:
            value = getattr(self, name)
            if value is not None and not (isinstance(value, numbers.Real) and inside(value)):
                raise UsageError(f"{flag_name(name)} is {value!r}. Give a number {interval}.")
        near: Any = self.near
        if near is not None and not (isinstance(near, numbers.Complex) and cmath.isfinite(near)):
            raise UsageError(f"--near is {near!r}. Give a finite number, such as 2.5 or 1+2j.")

    def _check_combinations(self) -> None:
        for name in sorted({name for names in _OWN_OPTIONS.values() for name in names}):
            if self.given(name) and name not in _OWN_OPTIONS[self.command]:
                raise UsageError(f"{self.command} does not take {flag_name(name)}.")
        if self.precision == "mixed" and self.command != "solve":
            raise UsageError(f"--precision mixed belongs to solve. {self.command} takes single or double.")
        for group in _EXCLUSIVE:
            clash = [flag_name(name) for name in group if self.given(name)]
            if len(clash) > 1:
                raise UsageError(f"{clash[0]} and {clash[1]} exclude each other. Give one of them.")
        for name, needed in _REQUIRES.items():
            if self.given(name) and not self.given(needed):
                raise UsageError(f"{flag_name(name)} needs {flag_name(needed)}.")
        if self.by and not (self.largest or self.smallest):
            raise UsageError("--by needs --smallest or --largest.")
        if self.command == "eig" and self.given("rcond") and (not self.mass or self.type in (2, 3)):
            raise UsageError("--rcond needs --mass, and a problem of type 1.")
        if self.packed and self.unit_diagonal not in (None, "assumed-l"):
            raise UsageError(
                f"--packed always holds the assumed-l form, not --unit-diagonal {self.unit_diagonal}."
            )
        implies_triangular = self.command == "solve" and self.unit_diagonal and self.method == "auto"
        for name in ("no_conjugate", "symmetrize"):
            if self.given(name) and (self.method == "triangular" or implies_triangular):
                raise UsageError(
                    f"{flag_name(name)} does not go with a triangular solve, which has no mirror."
                )
        if self.dense and self.method == "refactor":
            raise UsageError("--dense does not go with --method refactor, which is for sparse matrices.")


def flag_name(name: str) -> str:
    return "--precision mixed" if name == "mixed" else "--" + name.replace("_", "-")


def _require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise UsageError(f"{flag_name(name)} is {value!r}. Choose from: {', '.join(map(str, choices))}.")
