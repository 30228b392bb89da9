"""Read the examples out of a Markdown page, and run a shell example as a reader would."""

import re
import shlex
import subprocess

from command_line import PROGRAM, cusolve, environment

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
_STEP = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)
_NEEDS_A_SHELL = re.compile(r"[|<>$*&;\\]")


def blocks(page, *languages):
    found = _BLOCK.findall(page.read_text(encoding="utf-8"))
    return [text for language, text in found if language in languages]


def console_steps(page):
    """Each command after a `$ `, with the output that the page shows for it."""
    return [step for block in blocks(page, "console") for step in _STEP.findall(block)]


def run_step(line):
    """Its exit code, and both of its streams in order."""
    if line.startswith("cusolve ") and not _NEEDS_A_SHELL.search(line):
        result = cusolve(line.removeprefix("cusolve "))
        return result.exit_code, result.output
    script = f'cusolve() {{ {shlex.join(PROGRAM)} "$@"; }}\nset -o pipefail\n{line}'
    done = subprocess.run(
        ["bash", "-c", script], env=environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return done.returncode, done.stdout
