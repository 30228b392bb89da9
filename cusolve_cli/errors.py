"""The typed errors, and the status and exit code of each outcome."""

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import Any, ClassVar

EXIT_CODES = {"ok": 0, "inaccurate": 1, "usage": 2, "failed": 3, "invalid": 4, "unavailable": 5}
EXIT_INTERRUPTED = 130
_REMEDIES = {
    errno.ENOSPC: "Free some space, or write to another disk",
    errno.EDQUOT: "Free some space, or write to another disk",
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or use a file system that has none",
}


class CusolveError(Exception):
    """The base of every error that cusolve raises on purpose."""

    status: ClassVar[str] = "failed"
    report: dict[str, Any] | None = None
    """The job's record up to the error, where a job had begun."""

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]


class UsageError(CusolveError, ValueError):
    """The options are wrong or contradict each other."""

    status = "usage"


class FailedError(CusolveError, ArithmeticError):
    """The matrix is exactly singular or not positive definite, or the method did not converge."""

    status = "failed"


class InvalidInputError(CusolveError, ValueError):
    """The input cannot be read, holds NaN or Inf, or has the wrong shape or structure."""

    status = "invalid"


class UnavailableError(CusolveError, RuntimeError):
    """There is no GPU, too little memory, a missing library, or nowhere to write."""

    status = "unavailable"


class DoesNotFitError(UnavailableError):
    """No method has the memory for the job."""

    def __init__(self, fact: str, advice: str = "") -> None:
        super().__init__(f"{fact} {advice}".strip())
        self.fact, self.advice = fact, advice


class InaccurateError(CusolveError, ArithmeticError):
    """A result was computed but failed a check. It is kept in `result`."""

    status = "inaccurate"
    result: Any = None


@contextlib.contextmanager
def writing_errors(target: str, advice: str = "Give another path") -> Iterator[None]:
    """Turn an `OSError` into an error that names the target, and the remedy for its cause."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        remedy = _REMEDIES.get(error.errno or 0, advice)
        raise UnavailableError(f"Cannot write {target}: {cause}. {remedy}.") from error
