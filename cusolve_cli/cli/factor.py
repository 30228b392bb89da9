"""`cusolve factor`."""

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

EXAMPLES = (
    ("Factor once, to ./K.factor/", "cusolve factor K.mtx"),
    ("Then solve with the saved factors", "cusolve solve K.factor b.npy"),
    ("A full QR in one HDF5 file", "cusolve factor A.npy --method qr --full -o qr.h5"),
    ("What scipy.linalg.lu_solve takes", "cusolve factor A.npy --method lu --packed"),
)


@click.command("factor", cls=Command, examples=EXAMPLES)
@method_option("factor", "auto picks cholesky, lu or qr from the data.")
@flag(METHOD, "--full", help="Write the square Q, not the thin one.")
@flag(METHOD, "--packed", help="Write LU and piv, as scipy.linalg.lu_solve takes them.")
@unit_diagonal_option()
@valued(METHOD, "--apply", "C", PATH, "With qr or tridiagonal, write QhC = Q^H C without forming Q.")
@job_options("factor")
def command(apply: str | None, **flags: Any) -> None:
    """Factor each matrix, check the factors, and write them to NAME.factor/.

    An INPUT is a file, a directory, a quoted glob, or - for standard input.

    \b
    cholesky     L          A = L L^H, or U with --fill upper
    lu           L U perm   A[perm] = L U; a sparse A adds col_perm
    qr           Q R        A = Q R
    ldl          L D perm   A[perm][:, perm] = L D L^T, or L^H if Hermitian
    tridiagonal  Q d e      A = Q T Q^H
    bidiagonal   Q d e Ph   A = Q B Ph
    """
    run_command("factor", {**flags, "apply": apply is not None}, second=apply)
