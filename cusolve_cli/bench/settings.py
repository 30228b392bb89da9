"""The flags of `bench`, checked before anything is read. Imports no NumPy."""

import math
import re
from typing import NamedTuple

from cusolve_cli.commands import DECLARED, FUNCTIONS
from cusolve_cli.commands.declaration import Command, default_device
from cusolve_cli.commands.flags import LAPACK_NAMES, PRECISION
from cusolve_cli.commands.method import BOTH, Method
from cusolve_cli.errors import UsageError

Shape = tuple[int, ...]

OPERATIONS = {
    name: command for command in DECLARED.values() for name in command.benchmark.operations or [command.name]
}
DEFAULT_OPERATIONS = tuple(name for name in OPERATIONS if name not in FUNCTIONS)
DEFAULT_SIZES = "128,512,2048,4096"
DEFAULT_STACK_SIZES = "16,64,256"
DEFAULT_REPEAT = 5
DEFAULT_TIME_LIMIT = 45
"""In seconds. It holds only for the default sizes, which the user did not ask for."""


class Operation(NamedTuple):
    """A command and one of its methods, or `auto`, under a name such as `svd` or `svd:gesvdj`."""

    name: str
    command: Command
    method: str

    @property
    def methods(self) -> list[Method]:
        """The methods that it may run."""
        return [method for method in self.command.methods if self.method in ("auto", method.name)]

    @property
    def devices(self) -> tuple[str, ...]:
        return BOTH if self.method == "auto" else self.methods[0].devices

    @property
    def needs_symmetry(self) -> bool:
        return all(method.needs in ("hermitian", "symmetric") for method in self.methods)

    @property
    def matrix_kind(self) -> str:
        """The kind of seeded matrix that it is timed on."""
        declared = self.command.benchmark.matrices
        needs = None if self.method == "auto" else self.methods[0].needs
        suitable = {"hermitian": "definite", "square": None, None: None}.get(needs, needs)
        return declared.get(self.method) or suitable or declared.get("auto", "gaussian")

    def method_on(self, kind: str, against_a_gpu: bool) -> str:
        """The method to ask of this kind of device."""
        takes_its_best = kind == "cpu" and against_a_gpu and self.command.benchmark.against_cpu_auto
        return "auto" if takes_its_best or kind not in self.devices else self.method

    def why_unfit(self, shape: Shape, precision: str) -> str | None:
        is_square = shape[-2] == shape[-1]
        if not is_square and all(method.needs for method in self.methods):
            return f"{self.name} needs a square matrix."
        if precision == "mixed" and not (is_square and any("mixed" in one.flags for one in self.methods)):
            return "Mixed precision is for a square solve by cholesky, lu or ldl."
        return None


class Settings:
    """The parsed flags. Building it raises `UsageError` on any conflict."""

    def __init__(
        self,
        operations: tuple[str, ...],
        sizes: str | None = None,
        batch: int | None = None,
        input: str | None = None,
        precision: str | None = None,
        device: str | None = None,
        repeat: int | None = None,
        time_limit: float | None = None,
        threads: int | None = None,
    ) -> None:
        for flag, count in (("--batch", batch), ("--repeat", repeat), ("--threads", threads)):
            if count is not None and not 1 <= count < 2**31:
                raise UsageError(f"{flag} is {count}. Give a whole number, 1 or more.")
        if time_limit is not None and not 0 < time_limit < math.inf:
            raise UsageError(f"--time-limit is {time_limit:g}. Give a number of seconds above 0.")
        if input is not None and (sizes, batch) != (None, None):
            flag = "--batch" if sizes is None else "--sizes"
            raise UsageError(f"{flag} does not go with --input, which has its own shape. Give one of them.")
        if input is None and sizes is None:
            sizes = DEFAULT_STACK_SIZES if batch else DEFAULT_SIZES
            time_limit = time_limit or DEFAULT_TIME_LIMIT
        self.input, self.repeat, self.time_limit, self.threads = input, repeat, time_limit, threads
        self.operations_were_named = bool(operations)
        self.operations = list(dict.fromkeys(map(_operation, operations or DEFAULT_OPERATIONS)))
        self.shapes = list(dict.fromkeys(_shape(size, batch) for size in _items(sizes)))
        self.precisions = list(dict.fromkeys(map(_precision, _items(precision))))
        self.devices = set(map(_device, _items(default_device() if device is None else device)))
        for operation in self.operations:
            if {name.partition(":")[0] for name in self.devices}.isdisjoint(("auto", *operation.devices)):
                kind = operation.devices[0]
                raise UsageError(f"{operation.name} runs only on the {kind.upper()}. Add {kind} to --device.")


def _items(text: str | None) -> list[str]:
    return [] if text is None else [item.strip() for item in text.split(",")]


def _operation(text: str) -> Operation:
    name, colon, method = text.partition(":")
    if name not in OPERATIONS:
        raise UsageError(
            f"{text!r} is not an operation. Choose from: {', '.join(OPERATIONS)}. "
            "For a file of your own, use --input."
        )
    method = LAPACK_NAMES.get(method, method) if colon else "auto"
    command = OPERATIONS[name]
    # The other methods need a selection or a sequence of matrices, which bench does not have.
    whole = [one.name for one in command.methods if not (one.partial or one.sparse)]
    usual, others = (name, []) if command.benchmark.operations else ("auto", whole)
    if method in ("auto", usual):
        return Operation(name, command, usual)
    if method not in others:
        choices = ", ".join([name, *(f"{name}:{other}" for other in others)])
        raise UsageError(f"bench cannot time {text}. Choose from: {choices}.")
    return Operation(f"{name}:{method}", command, method)


def _shape(size: str, batch: int | None) -> Shape:
    match = re.fullmatch(r"([0-9]{1,12})(?:[xX×]([0-9]{1,12}))?", size)
    shape = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if 0 in shape:
        raise UsageError(f"--sizes holds {size!r}. Give orders or shapes above 0, such as 512,2048,8192x512.")
    return shape if batch is None else (batch, *shape)


def _precision(name: str) -> str:
    if not PRECISION.allows(precision := PRECISION.aliases.get(name, name)):
        raise UsageError(f"--precision holds {name!r}. {PRECISION.advice}.")
    return precision


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|gpu(:[0-9]{1,6})?", name):
        raise UsageError(f"--device holds {name!r}. Use auto, cpu, gpu or gpu:N, or a list such as cpu,gpu.")
    return f"gpu:{int(name[4:] or 0)}" if name.startswith("gpu") else name
