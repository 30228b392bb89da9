"""What one command line asks for, checked before anything is read. Imports no NumPy."""

import copy
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cusolve_cli import files
from cusolve_cli.commands.declaration import Command, Options, flag_name
from cusolve_cli.commands.flags import FILE
from cusolve_cli.errors import UsageError
from cusolve_cli.names import split_slice
from cusolve_cli.report.record import Record

FORMATS = ("npy", "h5", "npz", "mtx", "mat", "csv", "tsv", "txt", "safetensors")
TEXT_FORMATS = ("mtx", "csv", "tsv", "txt")
ONES = "ones"


@dataclass(frozen=True)
class Request:
    """Each field is the flag of the same name. Building one raises `UsageError` on any conflict."""

    options: Options
    inputs: tuple[str, ...]
    second: str | None = None
    """--rhs, B, --mass or --apply, with `{stem}` and its kin unexpanded."""
    second_is_positional: bool = False
    second_is_ones: bool = False
    """Whether the second input is the word for a vector of ones, and not a file of that name."""
    dataset: str | None = None
    read_as: str | None = None
    raw: files.Raw | None = None
    """--shape, --dtype, --order and --offset."""
    output: str | None = None
    format: str | None = None
    only: tuple[str, ...] = ()
    no_write: bool = False
    force: bool = False
    dry_run: bool = False
    pattern: str | None = None
    recursive: bool = False
    resume: bool = False
    fail_fast: bool = False
    jobs: int | None = None
    shard: tuple[int, int] | None = None
    scheduler: str | None = None
    report: str | None = None
    table: str | None = None
    plot: str | None = None
    devices: tuple[str, ...] = ()
    """A --device list. `options.device` is then its first."""

    @property
    def second_flag(self) -> str:
        """What the user calls the second input."""
        second = self.options.command.second
        return f"--{second.flag}" if second and not self.second_is_positional else "B"

    @property
    def needs_second(self) -> bool:
        return bool(self.options.command.second and self.options.command.second.required)

    @property
    def reading(self) -> files.Reading:
        options = self.options
        return files.Reading(self.read_as, options.fill, options.transpose, options.flatten, self.raw)

    @property
    def wanted_values(self) -> str | None:
        """The array that each record brings along, for --table and --plot."""
        return None if self.table is None and self.plot is None else values_array(self.options.command)

    def stops_at(self, record: Record) -> bool:
        """Whether --fail-fast ends the run at this record."""
        return self.fail_fast and record["status"] != "ok"

    def __post_init__(self) -> None:
        if not self.inputs:
            raise UsageError("There is no input. Give a file, a directory, a quoted glob or -.")
        names = (*self.inputs, self.second)
        require_inputs(names)
        if "-" in names and self.resume:
            raise UsageError("--resume cannot tell whether standard input (-) has changed. Give a file.")
        if self.pattern is not None and (not self.pattern or "/" in self.pattern):
            raise UsageError(
                f"--pattern is {self.pattern!r}. It matches file names, such as 'A_*.mtx'; "
                "add -r to look in subdirectories."
            )
        if "{match}" in (self.second or "") and "*" not in (self.pattern or ""):
            raise UsageError(f"{{match}} in {self.second_flag} needs a --pattern with a *, as 'A_*.mtx'.")
        require_not_empty({"-o": self.output, "--scheduler": self.scheduler})
        self._check_outputs()
        self._check_workers()

    def _check_outputs(self) -> None:
        if self.output == "-" and (self.resume or self.format in files.CONTAINER_FORMATS):
            flag = "--resume" if self.resume else f"--format {self.format}"
            raise UsageError(f"{flag} does not go with -o -, which prints one array. Give -o a folder.")
        if self.output == self.table == "-":
            raise UsageError("-o and --table cannot share standard output. Give one of them a file.")
        saving = {"-o": self.output, "--format": self.format, "--only": self.only, "--resume": self.resume}
        for flag in (flag for flag, value in (saving | {"--force": self.force}).items() if value):
            if self.no_write:
                raise UsageError(f"--no-write saves no result, so it excludes {flag}. Give one of them.")
        if self.only:
            self._check_only()

    def _check_only(self) -> None:
        names = _array_names(self.options)
        for name in (name for name in self.only if name not in names):
            advice = _way_to(name, self.options) or f"This result can have: {', '.join(names)}."
            raise UsageError(f"--only names {name!r}. {advice}")

    def _check_workers(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"--jobs is {self.jobs}. Give a whole number, 1 or more.")
        if self.shard is not None and not 0 <= self.shard[0] < self.shard[1]:
            raise UsageError(
                f"--shard is {self.shard[0]}/{self.shard[1]}. Shards count from 0, so I/N needs 0 ≤ I < N."
            )
        several_devices = len(self.devices) > 1
        if several_devices and not all(re.fullmatch(r"gpu:[0-9]+", name) for name in self.devices):
            raise UsageError(f"--device is {','.join(self.devices)!r}. A list names GPUs, as gpu:0,gpu:1.")
        ways = {"--jobs": self.jobs, "a --device list": several_devices, "--scheduler": self.scheduler}
        given = [name for name, used in ways.items() if used]
        if len(given) > 1:
            raise UsageError(f"Both {given[0]} and {given[1]} say how to share the work. Give one of them.")
        if given and self.jobs != 1 and self.options.is_in_order:
            raise UsageError(
                f"{self.options.limited_by} runs in order on one worker, so it excludes {given[0]}."
            )


def _array_names(options: Options) -> list[str]:
    arrays = options.command.arrays
    return list(dict.fromkeys(name for method in options.candidates for name in arrays(options, method.name)))


def _way_to(array: str, options: Options) -> str | None:
    """Name the switch to add or drop for a result that has this array."""
    for flag in (flag for flag in options.command.flags if flag.values in (None, FILE)):
        is_given = options.given(flag.name)
        # The bare change, since a switch such as --approximate may need yet another flag.
        changed = copy.copy(options)
        setattr(changed, flag.name, not is_given)
        if array in _array_names(changed):
            return f"The result has that only {'without' if is_given else 'with'} {flag_name(flag.name)}."
    return None


def require_not_empty(values: Mapping[str, str | None]) -> None:
    for name in (name for name, value in values.items() if value == ""):
        raise UsageError(f"{name} is empty. Is a shell variable unset?")


def require_inputs(names: Sequence[str | None]) -> None:
    for name in names:
        require_not_empty({"An input's name": name})
    if names.count("-") > 1:
        raise UsageError("Standard input (-) can be read only once. Put the other input in a file.")


def require_printable(output: str | None, format: str | None) -> None:
    if output == "-" and format not in (None, *TEXT_FORMATS) and sys.stdout.isatty():
        raise UsageError(
            f"--format {format} is binary, and standard output is a terminal. Pipe it, or name a file."
        )


def values_array(command: Command) -> str | None:
    """The array that --table lists: the spectrum, or else the answer to a right-hand side."""
    if command.spectrum:
        return command.spectrum.array
    return command.second.shapes if command.second and command.second.required else None


def require_dataset_used(specs: tuple[str, ...], dataset: str | None) -> None:
    """Raise if --dataset has no effect, because each input names another array."""
    if dataset is None:
        return
    named = [(files.split_spec(spec)[1] or "") for spec in specs]
    if all(split_slice(name)[0] and name.strip("/") != dataset.strip("/") for name in named):
        raise UsageError(f"--dataset is {dataset}, but {specs[0]} names another array. Give one of them.")
