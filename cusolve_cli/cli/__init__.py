"""The `cusolve` command. A subcommand is declared in `commands/`, or has a module of its name here."""

import copy
import importlib
import sys
from typing import Any

import click

from cusolve_cli import commands
from cusolve_cli.cli.exits import clean_exits
from cusolve_cli.cli.helptext import write_examples
from cusolve_cli.errors import UnavailableError
from cusolve_cli.memory import keep_freed_memory
from cusolve_cli.report.text import plain
from cusolve_cli.version import VERSION

COMMANDS = {
    **{name: declared.summary for name, declared in commands.COMMANDS.items()},
    "bench": "Time the GPU against the CPU.",
    "info": "Say what a matrix file holds.",
    "convert": "Write a matrix in another format.",
    "doctor": "Check the GPUs, the driver and the libraries.",
}
EXAMPLES = (
    ("The SVD of one file, written to ./A.svd/", "cusolve svd A.npy"),
    ("A linear system", "cusolve solve A.mtx b.mtx -o x.csv"),
    ("Every matrix in a directory", "cusolve eig runs/ -o out"),
    ("All the options of a command", "cusolve svd --help"),
)
# Each of a reader's threads keeps up to twice this. More would raise its peak, and save no time.
_READERS_KEEP_BYTES = 8_000_000


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if cmd_name in commands.COMMANDS:
            from cusolve_cli.cli.jobs import job_command

            command = job_command(commands.COMMANDS[cmd_name])
        else:
            command = importlib.import_module(f"{__name__}.{cmd_name}").command
        if sys.platform == "win32":
            # Only the work is refused, so that --help still answers.
            command = copy.copy(command)
            command.callback = _refuse_windows
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, EXAMPLES)

    def make_context(self, info_name: str | None, *args: Any, **kwargs: Any) -> click.Context:
        with clean_exits():
            return super().make_context(info_name and plain(info_name), *args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with clean_exits():
            return super().invoke(ctx)


def _refuse_windows(**flags: Any) -> None:
    """Refuse to run, since results are written safely only with POSIX locks and renames."""
    raise UnavailableError("On Windows, cusolve's commands need WSL (the Windows Subsystem for Linux).")


@click.group(
    "cusolve",
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(VERSION, message="cusolve %(version)s")
def main() -> None:
    """Factor, solve and decompose matrices stored in files, on the GPU or the CPU.

    Every result is checked before you see it.
    """
    if click.get_current_context().invoked_subcommand in ("info", "convert"):
        keep_freed_memory(_READERS_KEEP_BYTES)
    else:
        keep_freed_memory()
