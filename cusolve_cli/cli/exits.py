"""How the process ends: each error becomes one message and its exit code, and Ctrl-C always works."""

import contextlib
import ctypes
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import TextIO

import click

from cusolve_cli.errors import EXIT_CODES, EXIT_INTERRUPTED, CusolveError
from cusolve_cli.report.text import own_fault, plain, print_error, print_traceback_if_debugging

EXIT_CLOSED_PIPE = 141  # What a shell shows for any Unix tool that SIGPIPE ended.


@contextlib.contextmanager
def clean_exits() -> Iterator[None]:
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
        sys.exit(EXIT_CLOSED_PIPE)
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
        _discard_unwritable_output()


def _finish(message: str, code: int) -> None:
    with contextlib.suppress(OSError):  # With standard error gone, the exit code is all that can be said.
        if error := sys.exception():
            print_traceback_if_debugging(error)
        print_error(message)
    sys.exit(code)


def _flushes(stream: TextIO) -> bool:
    try:
        stream.flush()
    except OSError:  # The callers report it, or have done so.
        return False
    return True


def _discard_unwritable_output() -> None:
    """Python flushes both streams as it exits, and would exit 120 if that failed again."""
    for stream in (sys.stdout, sys.stderr):
        if not _flushes(stream):
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())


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
