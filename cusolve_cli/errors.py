"""The typed errors, and the status and exit code of each outcome."""

from typing import Any, ClassVar

EXIT_CODES = {"ok": 0, "inaccurate": 1, "usage": 2, "failed": 3, "invalid": 4, "unavailable": 5}
EXIT_INTERRUPTED = 130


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


class AbandonedCall(KeyboardInterrupt):
    """Ctrl-C left a library call running that cannot be stopped. Python waits for it before it exits."""
