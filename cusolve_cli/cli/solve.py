"""`cusolve solve`."""

from typing import Any

import click

from cusolve_cli.cli.drive import run_command
from cusolve_cli.cli.helptext import Command
from cusolve_cli.cli.shared import (
    METHOD,
    PATH,
    flag,
    job_options,
    method_option,
    unit_diagonal_option,
    valued,
)
from cusolve_cli.errors import UsageError

EXAMPLES = (
    ("One system, to ./A.b.solve/", "cusolve solve A.npy b.npy"),
    ("Print the solution", "cusolve solve K.mtx --rhs ones -o -"),
    (
        "The minimum-norm answer, at a chosen rank cutoff",
        "cusolve solve A.npy b.npy --method svd --rcond 1e-10",
    ),
    ("Each matrix with its own right-hand side", "cusolve solve steps/ --rhs 'rhs/{stem}.npy' -o out"),
)


@click.command("solve", cls=Command, examples=EXAMPLES)
@valued(
    "Right-hand side",
    "--rhs",
    "B",
    PATH,
    "A file, or the word ones. Expands {stem}, {dir} and {match} for each input.",
)
@method_option("solve", "auto picks by shape and structure.")
@flag(METHOD, "--adjoint", help="Solve A^H X = B.")
@unit_diagonal_option("With --method triangular, an assumed- mode takes A's diagonal as ones.")
@valued(METHOD, "--tol", "X", float, "The residual at which cg stops.")
@valued(METHOD, "--rcond", "X", float, "The rank cutoff, on scaled columns. The default is max(m, n) * eps.")
@job_options("solve", inputs="A [B] | INPUT... --rhs B")
def command(inputs: tuple[str, ...], rhs: str | None, **flags: Any) -> None:
    """Solve A X = B, check X, and write it to NAME.solve/.

    X is the least-squares answer for a tall A, and has the least norm for a wide or rank-deficient A.
    A may be a saved result of `cusolve factor`. With no B, the file's own right-hand side is used.

    An INPUT is a file, a directory, a quoted glob, or - for standard input.
    """
    if rhs is None and len(inputs) > 2:
        raise UsageError(
            f"solve got {len(inputs)} files, but takes A and B. For many matrices, name B with --rhs."
        )
    if rhs is None and len(inputs) == 2:
        run_command("solve", {**flags, "inputs": inputs[:1]}, second=inputs[1], second_is_positional=True)
    else:
        run_command("solve", {**flags, "inputs": inputs}, second=rhs)
