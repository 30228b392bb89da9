"""How the process ends: each error becomes one message and its exit code."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import TextIO

import click

from cusolve_cli.errors import EXIT_CODES, EXIT_INTERRUPTED, CusolveError
from cusolve_cli.report.text import plain, print_error, print_traceback
from cusolve_cli.runs.failures import is_debugging, own_fault

EXIT_CLOSED_PIPE = 141  # What a shell shows for any Unix tool that SIGPIPE ended.


@contextlib.contextmanager
def clean_exits() -> Iterator[None]:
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
    with contextlib.suppress(OSError):
        if is_debugging() and (error := sys.exception()):
            print_traceback(error)
        print_error(message)
    sys.exit(code)


def _flushes(stream: TextIO) -> bool:
    try:
        stream.flush()
    except OSError:
        return False
    return True


def _discard_unwritable_output() -> None:
    """Python flushes both streams as it exits, and would exit 120 if that failed again."""
    for stream in (sys.stdout, sys.stderr):
        if not _flushes(stream):
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
