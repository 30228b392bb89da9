"""`solve --ridge`: the flag, and the rungs of least squares on the damped matrix."""

import math

from cusolve_cli.commands import flags
from cusolve_cli.commands.declaration import Case, Flag, Rung

RIDGE = Flag(
    "ridge",
    flags.METHOD,
    "Minimize |Ax - b|^2 + L |x|^2.",
    "L",
    flags.number(lambda value: 0 <= value < math.inf, "that is finite, and 0 or more"),
    stacks=True,
)


def damped(case: Case, rungs: list[Rung]) -> list[Rung]:
    """Under --ridge, each method is given A with √L·I joined to it, which may double its size."""
    if not case.options.given("ridge"):
        return rungs
    return [
        Rung(
            method.but(run="ridge:solve", arguments={"by": method.run}, copies=2 * method.copies + 1),
            f"{reason}, with the ridge joined to A",
        )
        for method, reason in rungs
    ]
