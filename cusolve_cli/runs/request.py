"""What one command line asks for, checked before anything is read. Imports no NumPy."""

import re
from dataclasses import dataclass

from cusolve_cli import files
from cusolve_cli.commands.declaration import Options
from cusolve_cli.errors import UsageError
from cusolve_cli.report.record import Record

FORMATS = ("npy", "h5", "npz", "mtx", "mat", "csv")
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
    report: str | None = None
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
        return files.Reading(self.read_as, self.options.fill, self.options.transpose)

    def stops_at(self, record: Record) -> bool:
        """Whether --fail-fast ends the run at this record."""
        return self.fail_fast and record["status"] != "ok"

    def __post_init__(self) -> None:
        if not self.inputs:
            raise UsageError("There is no input. Give a file, a directory, a quoted glob or -.")
        names = (*self.inputs, self.second)
        if "" in names:
            raise UsageError("An input's name is empty. Is a shell variable unset?")
        if names.count("-") > 1:
            raise UsageError("Standard input (-) can be read only once. Put the other input in a file.")
        if "-" in names and self.resume:
            raise UsageError("--resume cannot tell whether standard input (-) has changed. Give a file.")
        if self.pattern is not None and (not self.pattern or "/" in self.pattern):
            raise UsageError(
                f"--pattern is {self.pattern!r}. It matches file names, such as 'A_*.mtx'; "
                "add -r to look in subdirectories."
            )
        if "{match}" in (self.second or "") and "*" not in (self.pattern or ""):
            raise UsageError(f"{{match}} in {self.second_flag} needs a --pattern with a *, as 'A_*.mtx'.")
        for flag, value in (("-o", self.output), ("--scheduler", self.scheduler)):
            if value == "":
                raise UsageError(f"{flag} is empty. Is a shell variable unset?")
        if self.output == "-" and (self.format or self.resume):
            flag = "--format" if self.format else "--resume"
            raise UsageError(f"{flag} does not go with -o -, which prints text. Give -o a folder.")
        self._check_workers()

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


def require_dataset_used(specs: tuple[str, ...], dataset: str | None) -> None:
    """Raise if --dataset has no effect, because each input names another array."""
    if dataset is None:
        return
    named = [(files.split_spec(spec)[1] or dataset).strip("/") for spec in specs]
    if dataset.strip("/") not in named:
        raise UsageError(f"--dataset is {dataset}, but {specs[0]} names another array. Give one of them.")
