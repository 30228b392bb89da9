"""macOS and Windows, as far as Linux can stand in for them."""

import subprocess
import sys

from command_line import environment
from job_support import assert_are_svds, finish, names_in, save, save_many, start

AS_MACOS = """
import os, sys, scipy.linalg, threadpoolctl, multiprocessing.connection
threadpoolctl.ThreadpoolController._load_libraries = lambda self: None
sys.platform = "darwin"
os.fork = lambda: sys.exit("forked")
import multiprocessing.util as util
spawn = util.spawnv_passfds
util.spawnv_passfds = lambda *arguments: print("spawned", file=sys.stderr) or spawn(*arguments)
"""
AS_WINDOWS = """
import sys
from click.testing import CliRunner
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "termios", "resource", "pwd", "grp"]))
from cusolve_cli.cli import COMMANDS, main
for line in ["--version", "--help", *(f"{name} --help" for name in COMMANDS)]:
    assert CliRunner().invoke(main, line).exit_code == 0, line
for line in ["svd A.npy", "solve A.npy A.npy", "info A.npy", "convert A.npy A.csv", "bench", "doctor"]:
    result = CliRunner().invoke(main, line)
    print(result.exit_code, result.output, end="")
"""


def test_on_macos_workers_are_started_afresh_and_never_forked():
    matrices = save_many("runs", 8)
    outcome = finish(start("svd runs -o out --jobs 2", AS_MACOS))
    assert (outcome.code, outcome.stderr.count("spawned") >= 2) == (0, True), outcome
    assert_are_svds("out", matrices)


def test_on_windows_help_works_and_each_command_says_that_it_needs_wsl():
    save("A.npy")
    done = subprocess.run(
        [sys.executable, "-c", AS_WINDOWS], env=environment(), capture_output=True, text=True
    )
    sentence = "5 Error: On Windows, cusolve's commands need WSL (the Windows Subsystem for Linux)."
    assert (done.stdout.splitlines(), done.stderr) == ([sentence] * 6, "")
    assert names_in() == ["A.npy"]
