"""What one command line asks for, checked before anything is read. Imports no NumPy."""

import os
import re
from dataclasses import dataclass

from cusolve_cli import files
from cusolve_cli.commands.declaration import Options
from cusolve_cli.errors import UsageError
from cusolve_cli.report.record import Record

FORMATS = ("npy", "h5", "npz", "mtx", "mat", "csv")
STANDARD_STREAM = "-"
ONES = "ones"


@dataclass(frozen=True)
class Request:
    """Each field is the flag of the same name. Building one raises `UsageError` on any conflict."""

    options: Options
    inputs: tuple[str, ...]
    second: str | None = None
    """--rhs, B, --mass or --apply, with `{stem}` and its kin unexpanded."""
    second_is_positional: bool = False
    dataset: str | None = None
    read_as: str | None = None
    output: str | None = None
    format: str | None = None
    force: bool = False
    dry_run: bool = False
    pattern: str | None = None
    recursive: bool = False
    resume: bool = False
    fail_fast: bool = False
    jobs: int | None = None
    shard: tuple[int, int] | None = None
    scheduler: str | None = None
    devices: tuple[str, ...] = ()
    """A --device list. `options.device` is then its first."""

    def __post_init__(self) -> None:
        self._check_inputs()
        self._check_output()
        self._check_workers()

    @property
    def second_flag(self) -> str:
        """What the user calls the second input."""
        second = self.options.command.second
        return f"--{second.flag}" if second and not self.second_is_positional else "B"

    @property
    def needs_second(self) -> bool:
        return bool(self.options.command.second and self.options.command.second.required)

    @property
    def second_is_ones(self) -> bool:
        """Whether the second input is the word for a vector of ones, and not a file of that name."""
        if not self.needs_second or self.second != ONES:
            return False
        return not (self.second_is_positional and os.path.exists(ONES))

    @property
    def reading(self) -> files.Reading:
        return files.Reading(self.read_as, self.options.fill, self.options.transpose)

    def stops_at(self, record: Record) -> bool:
        """Whether --fail-fast ends the run at this record."""
        return self.fail_fast and record["status"] != "ok"

    def _check_inputs(self) -> None:
        if not self.inputs:
            raise UsageError("There is no input. Give a file, a directory, a quoted glob or -.")
        names = (*self.inputs, self.second)
        if "" in names:
            raise UsageError("An input's name is empty. Is a shell variable unset?")
        if names.count(STANDARD_STREAM) > 1:
            raise UsageError("Standard input (-) can be read only once. Put the other input in a file.")
        if STANDARD_STREAM in names and self.resume:
            raise UsageError("--resume cannot tell whether standard input (-) has changed. Give a file.")
        if self.pattern is not None and (not self.pattern or "/" in self.pattern):
            raise UsageError(
                f"--pattern is {self.pattern!r}. It matches file names, such as 'A_*.mtx'; "
                "add -r to look in subdirectories."
            )
        if "{match}" in (self.second or "") and "*" not in (self.pattern or ""):
            raise UsageError(f"{{match}} in {self.second_flag} needs a --pattern with a *, as 'A_*.mtx'.")

    def _check_output(self) -> None:
        if self.format is not None and self.format not in FORMATS:
            raise UsageError(f"--format is {self.format!r}. Choose from: {', '.join(FORMATS)}.")
        if self.output == "":
            raise UsageError("-o is empty. Is a shell variable unset?")
        if self.output == STANDARD_STREAM:
            for flag, given in (("--format", self.format), ("--resume", self.resume)):
                if given:
                    raise UsageError(f"{flag} does not go with -o -, which prints text. Give -o a folder.")

    def _check_workers(self) -> None:
        if self.scheduler == "":
            raise UsageError("--scheduler is empty. Is a shell variable unset?")
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"--jobs is {self.jobs}. Give a whole number, 1 or more.")
        if self.shard is not None and not 0 <= self.shard[0] < self.shard[1]:
            raise UsageError(
                f"--shard is {self.shard[0]}/{self.shard[1]}. Shards count from 0, so I/N needs 0 ≤ I < N."
            )
        several_devices = len(self.devices) > 1
        if several_devices and not all(re.fullmatch(r"gpu:[0-9]+", name) for name in self.devices):
            raise UsageError(f"--device is {','.join(self.devices)!r}. A list names GPUs, as gpu:0,gpu:1.")
        ways = {
            "--jobs": self.jobs is not None,
            "a --device list": several_devices,
            "--scheduler": self.scheduler is not None,
        }
        given = [name for name, used in ways.items() if used]
        if len(given) > 1:
            raise UsageError(f"Both {given[0]} and {given[1]} say how to share the work. Give one of them.")
        if given and self.jobs != 1 and self.options.is_in_order:
            raise UsageError(
                f"{self.options.limited_by} runs in order on one worker, so it excludes {given[0]}."
            )
