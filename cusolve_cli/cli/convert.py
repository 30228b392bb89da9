"""`cusolve convert`."""

import sys
from typing import Any

import click

from cusolve_cli.cli.options import PATH, GroupedCommand, reading_options, take_reading
from cusolve_cli.files.formats import WRITTEN
from cusolve_cli.report.text import plain, print_warning, shape_text, write_line
from cusolve_cli.runs.request import FORMATS, require_dataset_used, require_printable

EXAMPLES = (
    ("Parse a large text file once", "cusolve convert A.mtx.gz A.npz"),
    ("One array of a container, for a spreadsheet", "cusolve convert run.h5:/modes/V V.csv"),
    ("For MATLAB, as the variable K", "cusolve convert K.rsa model.mat:K"),
    ("Print the numbers", "cusolve convert A.npy -"),
)
_READING = reading_options("The array in a container.", "Write the plain transpose.")


@click.command("convert", cls=GroupedCommand, examples=EXAMPLES, params=_READING)
@click.argument("input_spec", type=PATH, metavar="INPUT")
@click.argument("output", type=PATH, metavar="OUTPUT")
@click.option(
    "--format",
    type=click.Choice(FORMATS),
    metavar="NAME",
    help="npy, h5, npz, mtx, mat, safetensors, csv, tsv or txt, where OUTPUT's name does not say.",
)
@click.option("--force", is_flag=True, help="Replace OUTPUT if it exists. The input is never replaced.")
@click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
def command(
    input_spec: str,
    output: str,
    dataset: str | None,
    format: str | None,
    force: bool,
    quiet: bool,
    **flags: Any,
) -> None:
    """Write a matrix in the format that OUTPUT's name gives, losing no digit.

    A sparse matrix becomes dense only in .npy, .safetensors and tables. A further .gz, .bz2 or .xz
    compresses the file. Either argument may be - for a pipe.
    """
    from cusolve_cli.files.conversion import Target, convert

    require_dataset_used((input_spec,), dataset)
    target = Target(output, format)
    require_printable(target.path, format)
    written = convert(input_spec, target, dataset, take_reading(flags), force)
    for warning in written.warnings:
        print_warning(warning)
    if quiet or target.path == "-":
        return
    storage = "sparse" if written.header.sparse and "sparse" in WRITTEN[str(target.format)].holds else "dense"
    write_line(plain(f"Wrote {output}: {shape_text(written.header.shape)}, {storage}."), sys.stderr)
