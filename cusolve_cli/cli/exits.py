"""How the process ends: each error becomes one message and its exit code."""

import contextlib
import io
import os
import sys
import traceback
from collections.abc import Iterator

import click

from cusolve_cli.errors import EXIT_CODES, EXIT_INTERRUPTED, CusolveError
from cusolve_cli.jobs.failures import is_debugging, own_fault
from cusolve_cli.report.text import print_error

EXIT_CLOSED_PIPE = 141  # What a shell shows for any Unix tool that SIGPIPE ended.


@contextlib.contextmanager
def clean_exits() -> Iterator[None]:
    # A stream that the caller closed, as `>&-` does, is None.
    sys.stdout = sys.stdout or io.StringIO()
    sys.stderr = sys.stderr or io.StringIO()
    try:
        yield
        sys.stdout.flush()
    except (click.ClickException, click.exceptions.Exit):
        raise
    except BrokenPipeError:
        _discard_output()
        sys.exit(EXIT_CLOSED_PIPE)
    except (KeyboardInterrupt, click.Abort):
        _finish("Interrupted.", EXIT_INTERRUPTED)
    except CusolveError as error:
        _finish(str(error), error.exit_code)
    except MemoryError as error:
        _finish(f"Out of memory. {error}".strip(), EXIT_CODES["unavailable"])
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        _finish(f"{subject}{error.strerror or error}.", EXIT_CODES["unavailable"])
    except Exception as error:
        _finish(own_fault(error), EXIT_CODES["failed"])


def _finish(message: str, code: int) -> None:
    with contextlib.suppress(OSError):
        if is_debugging():
            traceback.print_exc()
        print_error(message)
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()
    sys.exit(code)


def _discard_output() -> None:
    """Python flushes both streams as it exits, and would complain if that failed again."""
    with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(nowhere.fileno(), stream.fileno())
