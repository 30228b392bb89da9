"""The flags of `bench`, checked before anything is read. Imports no NumPy."""

import math
import re
from dataclasses import dataclass

from cusolve_cli.commands import COMMANDS
from cusolve_cli.commands.declaration import BOTH, Method, default_device
from cusolve_cli.commands.flags import LAPACK_NAMES, PRECISION
from cusolve_cli.errors import UsageError

Shape = tuple[int, ...]

FACTORIZATIONS = ("cholesky", "lu", "qr", "ldl")
OPERATIONS = (*FACTORIZATIONS, "solve", "svd", "eig")
DEFAULT_SIZES = "128,512,2048,4096"
DEFAULT_STACK_SIZES = "16,64,256"
DEFAULT_REPEAT = 5
DEFAULT_TIME_LIMIT = 45
"""For the default sizes, which the user did not ask for."""


@dataclass(frozen=True)
class Operation:
    name: str
    """As `svd` or `svd:gesvdj`."""
    command: str
    method: str

    @property
    def declared(self) -> Method | None:
        return next((one for one in COMMANDS[self.command].methods if one.name == self.method), None)

    @property
    def devices(self) -> tuple[str, ...]:
        return self.declared.devices if self.declared else BOTH

    @property
    def needs_square(self) -> bool:
        if self.name == "lu":
            return False
        return self.command == "eig" or bool(self.declared and self.declared.needs)

    def method_on(self, kind: str, against_a_gpu: bool) -> str:
        """A speed-up is over the CPU's best routine, and not over its version of a slower SVD."""
        if kind not in self.devices or (kind == "cpu" and against_a_gpu and self.command == "svd"):
            return "auto"
        return self.method

    def why_unfit(self, shape: Shape, precision: str) -> str | None:
        if self.needs_square and shape[-2] != shape[-1]:
            return f"{self.name} needs a square matrix."
        takes_mixed = self.command == "solve" and (not self.declared or "mixed" in self.declared.flags)
        if precision == "mixed" and not (takes_mixed and shape[-2] == shape[-1]):
            return "Mixed precision is for a square solve by cholesky, lu or ldl."
        return None


@dataclass(frozen=True)
class Settings:
    operations: tuple[Operation, ...]
    named: bool
    """Whether the user chose the operations."""
    shapes: tuple[Shape, ...]
    """Empty with an input."""
    input: str | None
    precisions: tuple[str, ...]
    """Empty for the input's own, or double."""
    devices: tuple[str, ...]
    """Each is auto, cpu or gpu:N."""
    repeat: int | None
    time_limit: float | None
    threads: int | None


def parse_settings(
    operations: tuple[str, ...],
    *,
    sizes: str | None = None,
    batch: int | None = None,
    input: str | None = None,
    precision: str | None = None,
    device: str | None = None,
    repeat: int | None = None,
    time_limit: float | None = None,
    threads: int | None = None,
) -> Settings:
    for flag, count in (("--batch", batch), ("--repeat", repeat), ("--threads", threads)):
        if count is not None and not 1 <= count < 2**31:
            raise UsageError(f"{flag} is {count}. Give a whole number, 1 or more.")
    if time_limit is not None and not (math.isfinite(time_limit) and time_limit > 0):
        raise UsageError(f"--time-limit is {time_limit:g}. Give a number of seconds above 0.")
    for flag, value in (("--sizes", sizes), ("--batch", batch)):
        if input is not None and value is not None:
            raise UsageError(f"{flag} does not go with --input, which has its own shape. Give one of them.")
    if input is None and sizes is None:
        sizes, time_limit = DEFAULT_STACK_SIZES if batch else DEFAULT_SIZES, time_limit or DEFAULT_TIME_LIMIT
    settings = Settings(
        operations=tuple(dict.fromkeys(_operation(name) for name in operations or OPERATIONS)),
        named=bool(operations),
        shapes=tuple(dict.fromkeys(_shape(size, batch) for size in _items(sizes))),
        input=input,
        precisions=tuple(dict.fromkeys(_precision(name) for name in _items(precision))),
        devices=tuple(_device(name) for name in _items(default_device() if device is None else device)),
        repeat=repeat,
        time_limit=time_limit,
        threads=threads,
    )
    _require_a_device_for_each_method(settings)
    return settings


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
    if name in FACTORIZATIONS:
        command, usual, others = "factor", name, []
    else:
        # The rest need a selection or a sequence of matrices, which bench does not have.
        whole = [one.name for one in COMMANDS[name].methods if not (one.partial or one.sparse)]
        command, usual, others = name, "auto", whole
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


def _require_a_device_for_each_method(settings: Settings) -> None:
    kinds = {device.partition(":")[0] for device in settings.devices}
    for operation in settings.operations:
        if not kinds & {"auto", *operation.devices}:
            kind = operation.devices[0]
            raise UsageError(f"{operation.name} runs only on the {kind.upper()}. Add {kind} to --device.")
