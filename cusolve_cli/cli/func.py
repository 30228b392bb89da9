"""`cusolve func`: one set of options, handed to the command of the function that is named."""

from typing import Any

import click

from cusolve_cli.cli.jobs import job_command
from cusolve_cli.commands.func import ANY_FUNCTION, FUNCTIONS


def _run_function(function: str, **flags: Any) -> None:
    click.get_current_context().invoke(job_command(FUNCTIONS[function]), **flags)


command = job_command(ANY_FUNCTION)
command.params.insert(0, click.Argument(["function"], type=click.Choice(list(FUNCTIONS)), metavar="FUNCTION"))
command.callback = _run_function
