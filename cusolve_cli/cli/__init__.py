"""The `cusolve` program: it finds the subcommand, and turns any error into a message and an exit code.

A subcommand is declared in `commands/`, or has a module of its name here.
"""

import contextlib
import ctypes
import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, TextIO

import click

from cusolve_cli import commands
from cusolve_cli.cli.options import write_examples
from cusolve_cli.commands.check import COMMAND as CHECK
from cusolve_cli.commands.func import ANY_FUNCTION
from cusolve_cli.errors import EXIT_CODES, EXIT_INTERRUPTED, AbandonedCall, CusolveError
from cusolve_cli.memory import keep_freed_memory
from cusolve_cli.report.text import own_fault, plain, print_error, print_traceback_if_debugging
from cusolve_cli.version import VERSION

COMMANDS = {
    **{name: declared.summary for name, declared in commands.COMMANDS.items()},
    "func": ANY_FUNCTION.summary,
    "check": CHECK.summary,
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
_EXIT_CLOSED_PIPE = 141  # What a shell shows for any Unix tool that SIGPIPE ended.
# Each of a reader's threads keeps up to twice this. More would raise its peak, and save no time.
_READERS_KEEP_BYTES = 8_000_000


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in commands.COMMANDS:
            from cusolve_cli.cli.jobs import job_command

            return job_command(commands.COMMANDS[cmd_name])
        return importlib.import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, EXAMPLES)

    def make_context(self, info_name: str | None, *args: Any, **kwargs: Any) -> click.Context:
        with _clean_exits():
            return super().make_context(info_name and plain(info_name), *args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _clean_exits():
            return super().invoke(ctx)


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
    context = click.get_current_context()
    if context.invoked_subcommand in ("info", "convert"):
        keep_freed_memory(_READERS_KEEP_BYTES)
    else:
        keep_freed_memory()
        context.with_resource(second_interrupt_kills())


@contextlib.contextmanager
def _clean_exits() -> Iterator[None]:
    """Turn any error inside into one message and its exit code."""
    # A stream that the caller closed, as `>&-` does, is None.
    sys.stdout = sys.stdout or io.StringIO()
    sys.stderr = sys.stderr or io.StringIO()
    try:
        yield
        sys.stdout.flush()
    except (click.exceptions.NoArgsIsHelpError, click.exceptions.Exit):
        raise
    except click.ClickException as error:
        # Click quotes some arguments as they were typed.
        error.message = plain(error.message)  # type: ignore[misc]
        raise
    except BrokenPipeError:
        sys.exit(_EXIT_CLOSED_PIPE)
    except (KeyboardInterrupt, click.Abort):
        _finish("Interrupted.", EXIT_INTERRUPTED)
    except CusolveError as error:
        _finish(str(error), error.exit_code)
    except MemoryError as error:
        _finish(f"Out of memory. {error}".strip(), EXIT_CODES["unavailable"])
    except OSError as error:
        # Click prints --help by itself, and its error names no file.
        file = error.filename or (None if _flushes(sys.stdout) else "standard output")
        subject = f"{file}: " if file else ""
        _finish(f"{subject}{error.strerror or error}.", EXIT_CODES["unavailable"])
    except Exception as error:
        _finish(own_fault(error), EXIT_CODES["failed"])
    finally:
        # Python flushes both streams as it exits, and would exit 120 if that failed again.
        for stream in (sys.stdout, sys.stderr):
            if not _flushes(stream):
                with open(os.devnull, "w") as nowhere:
                    os.dup2(nowhere.fileno(), stream.fileno())


def _finish(message: str, code: int) -> None:
    with contextlib.suppress(OSError):  # With standard error gone, the exit code is all that can be said.
        if error := sys.exception():
            print_traceback_if_debugging(error)
        print_error(message)
    if isinstance(sys.exception(), AbandonedCall):
        _flushes(sys.stdout)
        os._exit(code)
    sys.exit(code)


def _flushes(stream: TextIO) -> bool:
    try:
        stream.flush()
    except OSError:  # The callers report it, or have done so.
        return False
    return True


@contextlib.contextmanager
def second_interrupt_kills() -> Iterator[None]:
    """Let a second Ctrl-C end the process at once.

    Python acts on Ctrl-C only after a LAPACK call returns, which can take an hour.
    System V's `signal` keeps Python's handler for the first Ctrl-C, and leaves the second to the kernel.
    That is as safe as SIGKILL, which results are written to survive.
    """
    install_once = getattr(ctypes.CDLL(None), "sysv_signal", None) if sys.platform == "linux" else None
    ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if install_once is None or not ours or threading.current_thread() is not threading.main_thread():
        yield
        return
    current_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    install_once(signal.SIGINT, ctypes.c_void_p(current_handler(signal.SIGINT)))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
