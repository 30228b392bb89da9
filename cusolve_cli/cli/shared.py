"""The click options that more than one kind of command takes."""

from collections.abc import Callable, Sequence
from typing import Any

import click
from click.shell_completion import CompletionItem

from cusolve_cli.cli.helptext import option
from cusolve_cli.commands.flags import FILL, FILLS
from cusolve_cli.files.formats import READ_AS

Decorator = Callable[[Any], Any]
PATH = click.Path(readable=False)
"""For completion alone: a bad file gets its own record, not a usage error."""

REPORTS = "Reports"


def flag(group: str, *names: str, help: str) -> Decorator:
    return option(group, *names, is_flag=True, help=help)


def valued(group: str, name: str, metavar: str, kind: Any, help: str) -> Decorator:
    return option(group, name, metavar=metavar, type=kind, help=help)


def completing(words: Sequence[str]) -> Callable[[Any, Any, str], list[CompletionItem]]:
    return lambda ctx, param, start: [CompletionItem(word) for word in words if word.startswith(start)]


# info and convert take these two as well, under no heading.
READ_AS_OPTION: dict[str, Any] = {
    "metavar": "FORM",
    "type": click.Choice(READ_AS),
    "help": "Text that lists a sparse matrix's entries: triplets (row column value) or abaqus "
    "(node, dof, node, dof, value).",
}


FILL_OPTION: dict[str, Any] = {"metavar": FILL.metavar, "type": click.Choice(FILLS), "help": FILL.help}
