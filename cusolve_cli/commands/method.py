"""How a method is declared: what it runs, takes and costs."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cusolve_cli.commands.facts import Needs

BOTH, GPU, CPU = ("gpu", "cpu"), ("gpu",), ("cpu",)


@dataclass(frozen=True)
class Method:
    """One way to compute a command's result."""

    name: str
    """As --method and the record have it. The variants of a method share its name."""
    run: str
    """`module:function` under `methods/`. It takes a `Problem` and `arguments`, and returns an `Outcome`."""
    copies: float = 0
    """Peak memory as a multiple of the dense matrix, the input included."""
    cpu_work: float = 0
    """CPU time on a dense matrix, in units of m·n·min(m, n) flops at the speed of a matrix product."""
    devices: tuple[str, ...] = BOTH
    flags: tuple[str, ...] = ()
    """The flags that it takes and some other method of its command does not."""
    needs: Needs | None = None
    """What A must be. A symmetric matrix may be so plainly or with conjugation."""
    partial: bool = False
    """It finds only part of a spectrum, so it needs a selection."""
    stacks: bool = True
    """Whether small inputs may run as one stack under this method."""
    variant: str | None = None
    """Tells it from the other methods of its name in `details.attempts`. No code depends on the word."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    mixed: bool = False
    """It factors in single precision, and refines in double."""
    sparse: bool = False
    """It is given a sparse matrix. Its cost then follows from `products` and `holds`."""
    products: int = 10
    """About how many products with A it takes for each right-hand side."""
    products_a_level: int = 0
    """About how many an iteration takes for each level of A's graph, once that is measured."""
    vector_passes: int = 5
    """The work on vectors that comes with each product."""
    holds: Literal["saved factors", "sparse factors"] | None = None
    factorizations: int = 1
    engine: str | None = None
    """Who makes its sparse factors."""
    takes_any_engine: bool = False
    last_resort: bool = False
    """It runs only if an earlier method could not run at all."""
    in_order: bool = False
    """When it is named, the inputs run in order on one worker, since each builds on the last."""

    def but(self, **changes: Any) -> "Method":
        return dataclasses.replace(self, **changes)


class Rung(NamedTuple):
    """A method to try, and the reason that the record gives for it. A list of rungs is a ladder."""

    method: Method
    reason: str
