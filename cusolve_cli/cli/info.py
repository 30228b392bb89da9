"""`cusolve info`."""

import sys
from collections.abc import Iterator
from typing import Any

import click

from cusolve_cli.cli.options import PATH, GroupedCommand, reading_options, take_reading
from cusolve_cli.errors import EXIT_CODES
from cusolve_cli.report.record import InfoRecord, input_shape
from cusolve_cli.report.table import input_name
from cusolve_cli.report.text import (
    counted,
    json_line,
    labelled,
    plain,
    print_error,
    print_warning,
    shape_text,
    styled,
    write_line,
)

EXAMPLES = (
    ("One matrix", "cusolve info A.mtx"),
    ("Every array in a container", "cusolve info snapshots.h5"),
    ("The shapes in a directory", "cusolve info runs/ --json | jq -c '[.input.path, .input.shape]'"),
)
_FORMAT_NAMES = {
    "npy": "NumPy .npy",
    "npz": "NumPy .npz",
    "h5": "HDF5",
    "mat": "MATLAB",
    "mtx": "Matrix Market",
    "hb": "Harwell-Boeing",
    "csv": "delimited text",
    "triplets": "triplets",
    "abaqus": "Abaqus matrix",
    "safetensors": "safetensors",
    "petsc": "PETSc binary",
    "raw": "raw binary",
}
_READING = reading_options(
    "Only this array of a container, or those that match.", "The files hold plain transposes."
)


@click.command("info", cls=GroupedCommand, examples=EXAMPLES, params=_READING)
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@click.option("--pattern", metavar="GLOB", help="In a directory, take only the files whose names match.")
@click.option("-r", "--recursive", is_flag=True, help="Look in subdirectories too.")
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each array.")
def command(
    inputs: tuple[str, ...],
    dataset: str | None,
    pattern: str | None,
    recursive: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Say what each file holds: every array's shape, dtype, density, symmetry and norm.

    It reads the values as the other commands do, so it also shows whether a file is sound.
    """
    from cusolve_cli.runs.describe import describe

    code, gap = 0, ""
    for record in describe(inputs, dataset, take_reading(flags), pattern, recursive):
        if as_json:
            write_line(json_line(record), sys.stdout)
        elif record["input"]["shape"] is not None:
            title = styled(plain(input_name(record)), "bold", sys.stdout)
            write_line(f"{gap}{title}\n{labelled(_rows(record), sys.stdout)}", sys.stdout)
            gap = "\n"
        for warning in record["warnings"]:
            print_warning(warning)
        if record["error"]:
            print_error(record["error"])
        code = max(code, EXIT_CODES[record["status"]])
    sys.exit(code)


def _rows(record: InfoRecord) -> Iterator[tuple[str, str]]:
    facts, details = record["input"], record["details"]
    shape = input_shape(record)
    kind = {1: ", a vector", 2: ""}.get(len(shape), f", a stack of {shape_text(shape[-2:])} matrices")
    yield "format", _FORMAT_NAMES[details["format"]]
    yield "shape", shape_text(shape) + kind
    yield "dtype", f"{facts['dtype']}, {facts['storage']}"
    if record["error"]:
        return
    yield "density", f"{100 * details['density']:.3g}%, {counted(details['nonzeros'], 'nonzero')}"
    if symmetry := _symmetry_text(record):
        yield "symmetry", symmetry
    yield "norm", f"{_number(details['norm'])} (Frobenius), largest entry {_number(details['max_abs'])}"
    if details["not_finite"]:
        yield "note", f"NaN or Inf in {counted(details['not_finite'], 'place')}, which the norm leaves out"


def _symmetry_text(record: InfoRecord) -> str:
    details = record["details"]
    shapes = {"lower": "lower triangular", "upper": "upper triangular", "diagonal": "diagonal"}
    declared = details["declared_symmetry"]
    words = (details["symmetry"], shapes.get(details["triangular"]), declared and f"declared {declared}")
    # The figure says nothing more of a triangle or a skew-symmetric matrix.
    tells = details["asymmetry"] and not details["triangular"] and details["symmetry"] != "skew-symmetric"
    return ", ".join(filter(None, words)) + (f", asymmetry {details['asymmetry']:.1e}" if tells else "")


def _number(value: float | None) -> str:
    return "past the range of a double" if value is None else f"{value:.6g}"
