"""The options that more than one of factor, solve, svd and eig take, declared once."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import click
from click.shell_completion import CompletionItem

from cusolve_cli.catalog import ALIASES, methods_of
from cusolve_cli.cli.helptext import Decorated, option
from cusolve_cli.files.formats import READ_AS
from cusolve_cli.options import CHECKS, FILLS, PRECISIONS, UNIT_DIAGONALS
from cusolve_cli.runs.request import FORMATS

Decorator = Callable[[Any], Any]
PATH = click.Path(readable=False)
"""For completion alone: a bad file gets its own record, not a usage error."""

METHOD = "Method"
_READING = "Reading"
_COMPUTING = "Device and accuracy"
_RESULTS = "Results"
_MANY = "Many inputs"
REPORTS = "Reports"


class Shard(click.ParamType[tuple[int, int]]):
    name = "shard"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[int, int]:
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", value)
        if match is None:
            self.fail(f"{value!r} is not I/N. The first of four shards is 0/4.", param, ctx)
        return int(match[1]), int(match[2])


def together(*decorators: Decorator) -> Callable[[Decorated], Decorated]:
    def decorate(function: Decorated) -> Decorated:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def flag(group: str, *names: str, help: str) -> Decorator:
    return option(group, *names, is_flag=True, help=help)


def valued(group: str, name: str, metavar: str, kind: Any, help: str) -> Decorator:
    return option(group, name, metavar=metavar, type=kind, help=help)


def method_option(command: str, auto: str) -> Decorator:
    names = [method.name for method in methods_of(command)]
    aliases = [alias for alias, name in ALIASES.items() if name in names]
    text = f"auto (the default), {', '.join(names)}. {auto}"
    if aliases:
        text += f" LAPACK's names work too: {', '.join(aliases)}."
    choices = click.Choice(["auto", *names, *aliases])
    return option(METHOD, "--method", metavar="NAME", type=choices, default="auto", help=text)


def unit_diagonal_option(more: str = "") -> Decorator:
    text = (
        "Which LU factor has the unit diagonal, and whether its ones are stored: "
        f"stored-l (the default), stored-u, assumed-l or assumed-u. {more}"
    )
    return valued(METHOD, "--unit-diagonal", "MODE", click.Choice(UNIT_DIAGONALS), text)


def iteration_options(iterative_method: str) -> Decorator:
    group = "Iterative methods"
    return together(
        valued(group, "--tol", "X", float, f"Where the Jacobi or {iterative_method} iteration stops."),
        valued(group, "--max-sweeps", "N", int, "The most Jacobi sweeps."),
        flag(group, "--no-sort", help="Leave Jacobi's values unsorted. Excludes any selection of values."),
    )


def completing(words: Sequence[str]) -> Callable[[Any, Any, str], list[CompletionItem]]:
    return lambda ctx, param, start: [CompletionItem(word) for word in words if word.startswith(start)]


# info and convert take these two as well, under no heading.
READ_AS_OPTION: dict[str, Any] = {
    "metavar": "FORM",
    "type": click.Choice(READ_AS),
    "help": "Text that lists a sparse matrix's entries: triplets (row column value) or abaqus "
    "(node, dof, node, dof, value).",
}
FILL_OPTION: dict[str, Any] = {
    "metavar": "lower|upper",
    "type": click.Choice(FILLS),
    "help": "Read only that triangle, and take the other as its mirror.",
}

_reading_options = together(
    valued(_READING, "--dataset", "NAME", str, "A's array in a container. Or write file.h5:/group/A."),
    option(_READING, "--read-as", **READ_AS_OPTION),
    option(_READING, "--fill", **FILL_OPTION),
    flag(_READING, "--no-conjugate", help="With --fill, mirror a complex triangle without conjugating it."),
    flag(_READING, "--symmetrize", help="Take (A + A^H)/2, for a matrix that is Hermitian but for rounding."),
    flag(
        _READING, "--transpose", help="The files hold plain transposes, as HDF5 from Fortran or Julia does."
    ),
    flag(_READING, "--dense", help="Treat a sparse matrix as dense."),
)


def _computing_options(command: str) -> Decorator:
    precisions = "single or double. The default is the file's own."
    if command == "solve":
        precisions += " mixed factors in single and refines to double."
    return together(
        option(
            _COMPUTING,
            "--device",
            metavar="DEVICE",
            shell_complete=completing(("auto", "cpu", "gpu", "gpu:0", "gpu:1")),
            help="auto (the default, or $CUSOLVE_DEVICE), cpu, gpu or gpu:N. auto takes the GPU where the "
            "job repays its start-up; gpu never falls back. Many inputs take a list: gpu:0,gpu:1.",
        ),
        valued(_COMPUTING, "--precision", "NAME", click.Choice(tuple(PRECISIONS)), precisions),
        option(
            _COMPUTING,
            "--check",
            type=click.Choice(CHECKS),
            default="auto",
            metavar="MODE",
            help="auto (the default) is exact where that is cheap, and uses seeded probes where it is not. "
            "full is always exact. none checks nothing.",
        ),
    )


_result_options = together(
    option(
        _RESULTS,
        "-o",
        "--output",
        type=PATH,
        metavar="PATH",
        help="A folder for results; one .h5, .npz or .mat file; or, for a result of one array, "
        "a .npy, .mtx or .csv file or - for standard output.",
    ),
    valued(
        _RESULTS, "--format", "NAME", click.Choice(FORMATS), "npy (the default), h5, npz, mtx, mat or csv."
    ),
    flag(_RESULTS, "--force", help="Replace the result of another matrix."),
    flag(_RESULTS, "--dry-run", help="Print the plan and the memory it needs, from the header alone."),
)

_many_options = together(
    valued(_MANY, "--pattern", "GLOB", str, "In a directory, take only the files whose names match."),
    flag(_MANY, "-r", "--recursive", help="Look in subdirectories too."),
    flag(_MANY, "--resume", help="Skip each input whose result is whole and up to date."),
    flag(_MANY, "--fail-fast", help="Stop at the first input that does not end ok."),
    valued(_MANY, "--jobs", "N", int, "How many inputs run at once on the CPU."),
    valued(_MANY, "--shard", "I/N", Shard(), "Run block I of N of the sorted inputs, counted from 0."),
    valued(_MANY, "--scheduler", "ADDRESS", str, "Run on the Dask cluster at this address."),
)

_report_options = together(
    flag(REPORTS, "--json", "as_json", help="Print one line of JSON for each input, in place of the table."),
    valued(REPORTS, "--report", "FILE", PATH, "Write the records as .jsonl, .json or .csv. Expands {shard}."),
    flag(REPORTS, "-q", "--quiet", help="Print no table, progress or summary. Warnings and errors remain."),
)

plot_option = valued(REPORTS, "--plot", "FILE", PATH, "Draw the spectrum as .png, .svg or .pdf.")


def job_options(command: str, inputs: str = "INPUT...") -> Callable[[Decorated], Decorated]:
    """The inputs, and every option that all four commands take."""
    return together(
        click.argument("inputs", nargs=-1, required=True, type=PATH, metavar=inputs),
        _reading_options,
        _computing_options(command),
        _result_options,
        _many_options,
        _report_options,
    )
