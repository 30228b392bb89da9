"""What the Python functions return."""

from dataclasses import dataclass, field
from typing import Any

from cusolve_cli.sources import SavedFactors


class CusolveWarning(UserWarning):
    """One of the warnings in a result's report."""


@dataclass(frozen=True, eq=False)
class Result:
    """A checked result."""

    arrays: dict[str, Any]
    """By the names that the command writes, such as U, S and Vh."""
    report: dict[str, Any]
    """The record that `--json` prints."""
    factors: SavedFactors | None = field(default=None, repr=False)
    """What `solve` needs to take a result of `factor` as its matrix."""

    def __repr__(self) -> str:
        report = self.report
        arrays = ", ".join(f"{name} {array.shape}" for name, array in self.arrays.items())
        return f"<{report['command']} {report['status']}, {report['method']} on {report['device']}: {arrays}>"
