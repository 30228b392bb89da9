"""`cusolve check`."""

import contextlib
import inspect
import sys
from typing import Any

import click

from cusolve_cli.cli.jobs import FILE_OPTIONS, option_of
from cusolve_cli.cli.options import PATH, REPORTS, GroupedCommand, Option, take_raw
from cusolve_cli.commands.check import COMMAND
from cusolve_cli.commands.declaration import Options, default_device
from cusolve_cli.errors import EXIT_CODES
from cusolve_cli.report.table import Style, display_of
from cusolve_cli.runs.request import ONES, Request, require_inputs


def _check(a: str, result: str, dataset: str | None, as_json: bool, quiet: bool, **flags: Any) -> None:
    raw, read_as = take_raw(flags), flags.pop("read_as")
    options = Options(COMMAND, **flags | {"device": flags["device"] or default_device()})
    require_inputs(inputs := (a, result, flags["rhs"], flags["mass"]))
    second, style = flags["rhs"] or flags["mass"], Style(sys.stdout, as_json, quiet, dry_run=False)
    request = Request(
        options, (a,), second, second_is_ones=flags["rhs"] == ONES, dataset=dataset, read_as=read_as, raw=raw
    )
    from cusolve_cli.runs.checking import Checking  # Only now, so that --help loads no NumPy.

    run, code = Checking(request, result), 0
    with contextlib.closing(display_of(run, style, COMMAND.name, inputs)) as display:
        for record in run.records():
            code = max(code, EXIT_CODES[record["status"]])
            display.show(record)
    sys.exit(code)


command = GroupedCommand(
    COMMAND.name,
    callback=_check,
    params=[
        click.Argument(["a"], type=PATH),
        click.Argument(["result"], type=PATH),
        *(option_of(flag) for flag in COMMAND.flags if flag.name != "method"),
        *FILE_OPTIONS,
        Option(REPORTS, "--json as_json", "Print one line of JSON for each matrix, in place of the table."),
        Option(REPORTS, "-q --quiet", "Print only warnings and errors."),
    ],
    help=inspect.cleandoc(COMMAND.description),
    examples=COMMAND.examples,
)
