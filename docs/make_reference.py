"""Write commands.md from the commands' own help: make reference"""

import os
from pathlib import Path

import click

from cusolve_cli.cli import main

PAGE = Path(__file__).with_name("commands.md")
WIDTH = 100
INTRODUCTION = """\
# Commands

`make reference` writes this page from the commands' `--help`. `python -m cusolve_cli` is the same program.

{contents}

No flag is ignored in silence. A flag that belongs to some methods limits `auto` to them, and a method that
exists on one device selects that device. Any other conflict is a usage error, before anything is read.
[reports.md](reports.md) lists the exit codes.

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


def reference() -> str:
    root = click.Context(main, info_name="cusolve", terminal_width=WIDTH, **main.context_settings)
    names = main.list_commands(root)
    sections = [INTRODUCTION.format(contents=" · ".join(f"[{name}](#{name})" for name in names))]
    for name in names:
        command = main.get_command(root, name)
        text = command.get_help(click.Context(command, parent=root, info_name=name))
        sections.append(f"## {name}\n\n```text\n{text}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
    print(f"Wrote {os.path.relpath(PAGE)}")
