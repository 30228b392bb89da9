"""Ways to run the `cusolve` command from a test: in this process, in its own, or on a terminal."""

import json
import os
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from cusolve_cli.cli import main

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = [sys.executable, "-m", "cusolve_cli"]


def cusolve(line, **settings):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False, **settings)


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def records_of(line, code=0):
    result = cusolve(f"{line} --json")
    assert result.exit_code == code, result.output
    return [strict_json(text) for text in result.stdout.splitlines()]


def environment_with_gpus():
    """For a process that finds the checkout uninstalled."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS")}
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**inherited, "PYTHONPATH": path}


def environment(**variables):
    """For such a process that sees no GPU."""
    return {**environment_with_gpus(), "CUDA_VISIBLE_DEVICES": "", **variables}


def process(line, **variables):
    command = [*PROGRAM, *shlex.split(line)]
    return subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=120)


def on_terminal(line, columns=80, **variables):
    """Everything that the command sends to a terminal of that width."""
    import fcntl
    import termios

    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    env = environment(TERM="xterm-256color", **variables)
    sent = b""
    with subprocess.Popen(
        [*PROGRAM, *shlex.split(line)], env=env, stdin=theirs, stdout=theirs, stderr=theirs
    ):
        os.close(theirs)
        try:
            while chunk := os.read(ours, 65536):
                sent += chunk
        except OSError:  # Linux ends a terminal's output with EIO.
            pass
    os.close(ours)
    return sent.decode().replace("\r\n", "\n")
