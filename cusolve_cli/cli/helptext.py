"""Commands whose `--help` lists the options in groups and ends with examples."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from cusolve_cli.report.text import print_warning

Examples = Sequence[tuple[str, str]]
"""Pairs of what an example does and its command line."""

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


class Option(click.Option):
    def __init__(self, *args: Any, group: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.group = group


class GroupedCommand(click.Command):
    """Use as `@click.command("name", cls=GroupedCommand, examples=[(purpose, command line), ...])`."""

    def __init__(self, *args: Any, examples: Examples = (), **kwargs: Any) -> None:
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

    def grouped_options(self, ctx: click.Context) -> dict[str, list[tuple[str, str]]]:
        """Each group's rows of flag and meaning. An option with no group joins the one before it."""
        groups: dict[str, list[tuple[str, str]]] = {}
        title = "Options"
        for param in self.get_params(ctx):
            row = param.get_help_record(ctx) if isinstance(param, click.Option) else None
            if row is not None:
                title = getattr(param, "group", title)
                groups.setdefault(title, []).append(row)
        return groups

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, rows in self.grouped_options(ctx).items():
            with formatter.section(title):
                formatter.write_dl(rows, col_max=22)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, self.examples)


def option(group: str, *names: str, **settings: Any) -> Callable[[Decorated], Decorated]:
    """`click.option`, listed in the help under the heading `group`."""
    return click.option(*names, cls=Option, group=group, **settings)


def write_examples(formatter: click.HelpFormatter, examples: Examples) -> None:
    if not examples:
        return
    with formatter.section("Examples"):
        indent = " " * formatter.current_indent
        # Written as they are: a wrapped command line cannot be pasted.
        formatter.write("\n".join(f"{indent}# {purpose}\n{indent}{line}\n" for purpose, line in examples))
