"""`cusolve eig`."""

import re
from typing import Any

import click

from cusolve_cli.cli.drive import run_command
from cusolve_cli.cli.helptext import Command
from cusolve_cli.cli.shared import (
    METHOD,
    PATH,
    flag,
    iteration_options,
    job_options,
    method_option,
    plot_option,
    valued,
)
from cusolve_cli.options import DEFAULT_NEAR_COUNT, ORDERS

EXAMPLES = (
    ("W and V, to ./A.eig/", "cusolve eig A.npy"),
    ("The lowest vibration modes", "cusolve eig K.mtx --mass M.mtx --smallest 4"),
    (
        "Print the three eigenvalues nearest 1+2j",
        "cusolve eig A.npy --near 1+2j --count 3 --values-only -o -",
    ),
    ("Only the lower triangle is stored", "cusolve eig K.mtx --fill lower --plot w.png"),
)
_KEEP = "What to keep"


class Number(click.ParamType[complex]):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> complex:
        try:
            number = complex(re.sub(r"i$", "j", value.replace(" ", "")))
        except ValueError:
            self.fail(f"{value!r} is not a number such as 2.5 or 1+2j.", param, ctx)
        return number if number.imag else number.real


@click.command("eig", cls=Command, examples=EXAMPLES)
@method_option("eig", "auto measures the symmetry, and picks by it.")
@valued(METHOD, "--mass", "B", PATH, "Solve A v = w B v. Expands {stem}, {dir} and {match} for each input.")
@valued(
    METHOD, "--type", "1|2|3", int, "With --mass: A v = w B v (1, the default), A B v = w v, or B A v = w v."
)
@valued(
    METHOD, "--rcond", "X", float, "With --mass: drop its directions below X times its largest eigenvalue."
)
@flag(_KEEP, "--values-only", help="Write W alone.")
@valued(_KEEP, "--largest", "K", int, "The K largest: algebraically if Hermitian, else by modulus.")
@valued(_KEEP, "--smallest", "K", int, "The K smallest, likewise.")
@valued(_KEEP, "--by", "real|modulus", click.Choice(ORDERS), "What --largest and --smallest order by.")
@valued(_KEEP, "--near", "X", Number(), "Those nearest a real or complex number.")
@valued(_KEEP, "--count", "K", int, f"How many --near keeps. The default is {DEFAULT_NEAR_COUNT}.")
@iteration_options("Lanczos")
@job_options("eig")
@plot_option
def command(mass: str | None, **flags: Any) -> None:
    """Find the eigenvalues W and the eigenvectors V, check them, and write them to NAME.eig/.

    Vectors are columns. A Hermitian problem's W ascends; any other is sorted by real, then imaginary part.

    An INPUT is a file, a directory, a quoted glob, or - for standard input.
    """
    run_command("eig", {**flags, "mass": mass is not None}, second=mass)
