"""`solve --ridge`: the flag, and the rungs of least squares on the damped matrix."""

import math

from cusolve_cli.commands import flags
from cusolve_cli.commands.declaration import Case, Flag
from cusolve_cli.commands.method import Method, Rung

RIDGE = Flag(
    "ridge",
    flags.METHOD,
    "Minimize |Ax - b|^2 + L |x|^2.",
    "L",
    flags.number(lambda value: 0 <= value < math.inf, "that is finite, and 0 or more"),
    excludes=("min_norm",),
    stacks=True,
)
# Below this, the factors are quick however they fill.
_ITERATING_FROM = 500


def damped(case: Case, rungs: list[Rung]) -> list[Rung]:
    """Under --ridge, each method is given A with √L·I joined to it, which may double its size."""
    if not case.options.given("ridge"):
        return rungs
    return [
        Rung(
            method.but(
                run="ridge:solve",
                arguments={"by": method.run, **method.arguments},
                copies=2 * method.copies + 1,
            ),
            f"{reason}, with the ridge joined to A",
        )
        for method, reason in rungs
    ]


def iterating_first(case: Case, lsmr: Method) -> list[Rung]:
    """A ridge bounds the condition, and so the steps. The factors of a wide table of features fill in."""
    options, size = case.options, min(case.facts.shape[1:])
    if not options.ridge or options.rcond is not None or options.engine or size < _ITERATING_FROM:
        return []
    return damped(case, [Rung(lsmr.but(variant="bounded lsmr", arguments={"bounded": True}), "by LSMR")])
