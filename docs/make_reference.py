"""Write commands.md from the commands' own help: make reference"""

import copy
import os
from collections import Counter
from pathlib import Path

import click

from cusolve_cli.cli import main
from cusolve_cli.cli.jobs import INPUTS_HELP
from cusolve_cli.cli.options import GroupedCommand, Option, Row, write_sections

PAGE = Path(__file__).with_name("commands.md")
WIDTH = 100
SHARED_BY = 3
"""A flag is given once if so many commands have it with the same help."""
INTRODUCTION = """\
# Commands

`cusolve COMMAND --help`, or `-h`, prints a command's flags, and `make reference` writes this page
from that help. `python -m cusolve_cli` is the same program.

{contents} · [shared flags](#shared-flags)

No flag is ignored in silence. A flag that belongs to some methods limits `auto` to them, and a method that
exists on one device selects that device. Any other conflict is a usage error, before anything is read.
[reports.md](reports.md) lists the exit codes.
"""
ENDING = """\
## Environment

| Variable | Meaning |
|---|---|
| `CUSOLVE_DEVICE` | The default of `--device` |
| `CUSOLVE_DEBUG=1` | Show the traceback of an error |
| `NO_COLOR` | Print no colour |

## Shell completion

Commands, flags, their choices and file names complete once you add the line for your shell:

| Shell | File | Line |
|---|---|---|
| Bash 4.4 or later | `~/.bashrc` | `eval "$(_CUSOLVE_COMPLETE=bash_source cusolve)"` |
| Zsh | `~/.zshrc`, after `compinit` | `eval "$(_CUSOLVE_COMPLETE=zsh_source cusolve)"` |
| Fish | `~/.config/fish/completions/cusolve.fish` | `_CUSOLVE_COMPLETE=fish_source cusolve \\| source` |
"""


def _shared_sections(commands: dict[GroupedCommand, click.Context]) -> dict[str, list[Row]]:
    """The flags that several commands have, under the headings that they are declared with."""
    headings: dict[Row, str] = {}
    counts: Counter[Row] = Counter()
    for command, context in commands.items():
        for param in command.params:
            if isinstance(param, Option) and (row := param.get_help_record(context)):
                headings.setdefault(row, param.heading)
                counts[row] += 1
    sections: dict[str, list[Row]] = {}
    for row, heading in headings.items():
        if counts[row] >= SHARED_BY:
            sections.setdefault(heading, []).append(row)
    return sections


def _flags(rows: list[Row]) -> str:
    return ", ".join(f"`{names.split()[0].rstrip(',')}`" for names, _ in rows)


def _which_shared(shared: list[Row], rows: list[Row]) -> str:
    """Names the shared flags that are among a command's rows, or those that are not if they are fewer."""
    taken, others = [row for row in shared if row in rows], [row for row in shared if row not in rows]
    if len(taken) <= len(others):
        return f"\nOf the [shared flags](#shared-flags), it takes {_flags(taken)}.\n" if taken else ""
    but = f", with its own {_flags(others)}" if others else ""
    if {names for names, _ in others} - {names for names, _ in rows}:
        but = f" but {_flags(others)}"
    return f"\nIt also takes all the [shared flags](#shared-flags){but}.\n"


def _section(command: GroupedCommand, context: click.Context, shared: list[Row]) -> str:
    """A command's help, less what the page says once for all."""
    sections, formatter, shorter = command.sections(context), context.make_formatter(), copy.copy(command)
    own = {
        heading: [row for row in rows if row not in shared and "--help" not in row[0]]
        for heading, rows in sections.items()
    }
    shorter.help = (command.help or "").removesuffix(INPUTS_HELP).rstrip()
    shorter.format_usage(context, formatter)
    shorter.format_help_text(context, formatter)
    write_sections(formatter, {heading: rows for heading, rows in own.items() if rows})
    shorter.format_epilog(context, formatter)
    which = _which_shared(shared, [row for rows in sections.values() for row in rows])
    return f"## {command.name}\n\n```text\n{formatter.getvalue()}```\n{which}"


def reference() -> str:
    root = click.Context(main, info_name="cusolve", terminal_width=WIDTH, **main.context_settings)
    names = main.list_commands(root)
    commands: dict[GroupedCommand, click.Context] = {}
    for name in names:
        command = main.get_command(root, name)
        assert isinstance(command, GroupedCommand)
        commands[command] = click.Context(command, parent=root, info_name=name)
    shared, formatter = _shared_sections(commands), root.make_formatter()
    formatter.write_text(f"For factor, solve, svd, eig and func: {INPUTS_HELP}")
    write_sections(formatter, shared)
    rows = [row for rows in shared.values() for row in rows]
    contents = " · ".join(f"[{name}](#{name})" for name in names)
    return "\n".join(
        [
            INTRODUCTION.format(contents=contents),
            *(_section(command, context, rows) for command, context in commands.items()),
            f"## Shared flags\n\n```text\n{formatter.getvalue()}```\n",
            ENDING,
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
    print(f"Wrote {os.path.relpath(PAGE)}")
