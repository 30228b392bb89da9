"""What every subcommand is built from: options under headings, and a `--help` that ends with examples."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from cusolve_cli.commands.flags import FILL, FILLS, FLATTEN, READING
from cusolve_cli.errors import UnavailableError
from cusolve_cli.files import READ_AS, Raw, Reading, raw_of
from cusolve_cli.report.text import print_warning

Examples = Sequence[tuple[str, str]]
"""Pairs of what an example does and its command line."""
Row = tuple[str, str]
"""An option as `--help` lists it: its names and its help."""

PATH = click.Path(readable=False)
"""For completion alone: a bad file gets its own record, not a usage error."""
REPORTS = "Reports"
_UNGROUPED = "Options"
"""The one heading of a command that has few options. They stay in the order in which they are declared."""
_COMMON, _RARE = "Common options", "Rare options"
_MOVED = {
    _COMMON: """--output --rhs --mass --values-only --largest --smallest --by --between --near --count
        --energy --center --sizes --batch --input --method --device --precision --json""",
    _RARE: """--unit-diagonal --max-sweeps --no-sort --read-as --shape --dtype --order --offset --shard
        --scheduler""",
}
"""The flags that `--help` takes from their own headings, to list them first or last and in this order."""


class Option(click.Option):
    """An option that `--help` lists under a heading. With no `metavar` it is a switch."""

    def __init__(self, heading: str, names: str, help: str, metavar: str = "", type: Any = None, **more: Any):
        kind = {"metavar": metavar, "type": type} if metavar else {"is_flag": True}
        super().__init__(names.split(), help=help, **kind, **more)
        self.heading = heading


_READ_AS = (
    "Text that lists a sparse matrix's entries: triplets (row column value) or abaqus "
    "(node, dof, node, dof, value). Or raw: bare binary, or one Fortran record."
)


def file_options(dataset: str, heading: str = READING) -> list[Option]:
    """The options that say where in a file the matrix is. `dataset` starts the help of --dataset."""
    order = click.Choice(("C", "F"), case_sensitive=False)
    return [
        Option(heading, "--dataset", f"{dataset} Or write file.h5:/group/A.", "NAME"),
        Option(heading, "--read-as", _READ_AS, "FORM", click.Choice(READ_AS)),
        Option(heading, "--shape", "Of a raw file, as 50x40.", "SIZES"),
        Option(
            heading, "--dtype", "Of a raw or PETSc file: f8 (raw's default), f4, c16, >f8 and so on.", "TYPE"
        ),
        Option(
            heading, "--order", "Of a raw file. The default is C, or F for a Fortran record.", "C|F", order
        ),
        Option(heading, "--offset", "The bytes before a raw file's numbers or record.", "N", int),
    ]


def reading_options(dataset: str, transpose: str) -> list[click.Parameter]:
    """The options of a command that only reads. `take_reading` takes their values."""
    return [
        *file_options(dataset, _UNGROUPED),
        Option(_UNGROUPED, "--fill", FILL.help, FILL.metavar, click.Choice(FILLS)),
        Option(_UNGROUPED, "--transpose", transpose),
        Option(_UNGROUPED, "--flatten", FLATTEN.help),
    ]


def take_raw(flags: dict[str, Any]) -> Raw | None:
    """Take the values of the raw file's options out of `flags`."""
    return raw_of(flags["read_as"], *map(flags.pop, ("shape", "dtype", "order", "offset")))


def take_reading(flags: dict[str, Any]) -> Reading:
    return Reading(raw=take_raw(flags), **flags)


class GroupedCommand(click.Command):
    """Use as `@click.command("name", cls=GroupedCommand, examples=[(purpose, command line), ...])`."""

    def __init__(self, *args: Any, examples: Examples, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples
        # Click keeps the help option that it first builds, with or without the group above.
        self.context_settings.setdefault("help_option_names", ["-h", "--help"])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click lets the last of a repeated option win, and says nothing of the others."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for param, times in Counter(given).items():
            takes_one = isinstance(param, click.Option) and not (param.is_flag or param.multiple)
            if takes_one and times > 1 and not ctx.resilient_parsing:
                print_warning(f"{param.opts[-1]} is given {times} times. Only the last one counts.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if sys.platform == "win32":  # Results are written safely only with POSIX locks and renames.
            raise UnavailableError(
                "On Windows, cusolve's commands need WSL (the Windows Subsystem for Linux)."
            )
        return super().invoke(ctx)

    def sections(self, ctx: click.Context) -> dict[str, list[Row]]:
        """The options by heading, from common to rare. One that has no heading joins the one before it."""
        rows: dict[str, tuple[str, Row]] = {}
        heading = _UNGROUPED
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                heading = getattr(param, "heading", heading)
                rows[max(param.opts, key=len)] = heading, row
        movable = {flag for flag, (heading, _) in rows.items() if heading != _UNGROUPED}
        common, rare = (
            [(title, rows.pop(flag)[1]) for flag in _MOVED[title].split() if flag in movable]
            for title in (_COMMON, _RARE)
        )
        sections: dict[str, list[Row]] = {}
        for heading, row in (*common, *rows.values(), *rare):
            sections.setdefault(heading, []).append(row)
        return sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_sections(formatter, self.sections(ctx))

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, self.examples)


def write_sections(formatter: click.HelpFormatter, sections: dict[str, list[Row]]) -> None:
    for heading, rows in sections.items():
        with formatter.section(heading):
            formatter.write_dl(rows, col_max=22)


def write_examples(formatter: click.HelpFormatter, examples: Examples) -> None:
    with formatter.section("Examples"):
        indent = " " * formatter.current_indent
        # Written as they are: a wrapped command line cannot be pasted.
        formatter.write("\n".join(f"{indent}# {purpose}\n{indent}{line}\n" for purpose, line in examples))


def completing(words: Iterable[str]) -> Callable[[Any, Any, str], list[str]]:
    return lambda ctx, param, start: [word for word in words if word.startswith(start)]
