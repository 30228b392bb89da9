"""`cusolve svd`."""

from typing import Any

import click

from cusolve_cli.cli.drive import run_command
from cusolve_cli.cli.helptext import Command
from cusolve_cli.cli.shared import (
    METHOD,
    flag,
    iteration_options,
    job_options,
    method_option,
    plot_option,
    valued,
)

EXAMPLES = (
    ("U, S and Vh, to ./A.svd/", "cusolve svd A.npy"),
    ("Print the singular values", "cusolve svd A.npy --values-only -o -"),
    ("PCA to 99% of the variance, with a plot", "cusolve svd A.npy --center --energy 0.99 --plot s.png"),
    ("A directory, going on where the last run stopped", "cusolve svd runs/ -o out --resume"),
)
_KEEP = "What to keep"


@click.command("svd", cls=Command, examples=EXAMPLES)
@method_option("svd", "auto tries the fastest first, and the next if a check fails.")
@flag(METHOD, "--center", help="Take each column's mean away first (rows are samples), and write it as mean.")
@flag(_KEEP, "--values-only", help="Write S alone.")
@flag(_KEEP, "--full", help="Write the square U and Vh, not the thin ones.")
@valued(_KEEP, "--largest", "K", int, "The K largest triplets.")
@valued(_KEEP, "--energy", "F", float, "The fewest triplets that hold the fraction F of the sum of squares.")
@iteration_options("subspace")
@job_options("svd")
@plot_option
def command(**flags: Any) -> None:
    """Find A = U diag(S) Vh, check it, and write it to NAME.svd/. S descends.

    An INPUT is a file, a directory, a quoted glob, or - for standard input.
    """
    run_command("svd", flags)
