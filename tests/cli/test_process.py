"""What only a real process shows: signals, pipes, terminals and what it imports."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest
import scipy
from command_line import PROGRAM, environment, on_terminal, process
from numpy.lib import NumpyVersion

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.skipif(sys.platform != "linux", reason="Linux")]

ERASE = "\r\x1b[K"
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def left_on_screen(sent):
    return [COLOUR.sub("", line.rpartition(ERASE)[2]) for line in sent.split("\n")]


def test_a_single_job_shows_its_phases_and_erases_them():
    sent = on_terminal("svd A.npy", NO_COLOR="1")
    phases = re.findall(r"svd A\.npy: (\w+)\.\.\.", sent)
    assert {"reading", "computing", "checking", "writing"} <= set(phases)
    assert left_on_screen(sent)[0] == "svd A.npy: ok"
    assert max(map(len, left_on_screen(sent))) <= 80
    assert not COLOUR.search(sent)


def test_many_inputs_get_a_bar_on_a_terminal_and_none_in_a_pipe():
    sent = on_terminal("svd A.npy P.npy")
    assert "0/2" in sent and COLOUR.search(sent)
    screen = left_on_screen(sent)
    assert screen[0].startswith("status") and "svd of 2 inputs: 2 ok" in screen
    assert not any("/2" in line for line in screen)
    piped = process("svd A.npy P.npy", FORCE_COLOR="1")
    assert (piped.stderr, "\x1b" in piped.stdout) == ("", False)


@pytest.mark.parametrize(
    "line", ["--help", "svd A.npy", "svd A.npy P.npy --json -q", "solve A.npy b.npy -o -"]
)
def test_a_closed_pipe_ends_quietly(line):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PROGRAM, *line.split()], env=environment(), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_closed_streams_do_not_stop_the_work():
    command = ["sh", "-c", '"$@" >&- 2>&-', "sh", *PROGRAM, "svd", "A.npy"]
    assert subprocess.run(command, env=environment()).returncode == 0
    assert os.path.exists("A.svd/S.npy")


def test_ctrl_c_exits_130_and_leaves_nothing():
    os.mkfifo("slow")
    before = sorted(os.listdir())
    settings = {"env": environment(), "stderr": subprocess.PIPE}
    # Opening the pipe returns once the command is reading it.
    with subprocess.Popen([*PROGRAM, "svd", "slow"], **settings) as running, open("slow", "w"):
        running.send_signal(signal.SIGINT)
        assert running.wait(60) == 130
        assert running.stderr.read() == b"Error: Interrupted.\n"
    assert sorted(os.listdir()) == before


def test_a_second_ctrl_c_ends_a_call_that_python_cannot_interrupt():
    script = """
import itertools
from cusolve_cli.cli import second_interrupt_kills
with second_interrupt_kills():
    print(flush=True)
    sum(itertools.repeat(0))
"""
    settings = {"env": environment(), "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **settings) as running:
        running.stdout.readline()
        for _ in range(100):
            time.sleep(0.1)
            running.send_signal(signal.SIGINT)
            if running.poll() is not None:
                break
        running.kill()
    assert running.returncode == -signal.SIGINT


def test_a_small_job_imports_nothing_that_it_does_not_need():
    done = process("svd A.npy", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "numpy" in imported
    assert not imported & {"cupy", "h5py", "rich", "matplotlib", "distributed"}
    # Before 1.17, scipy.linalg loads it itself.
    assert "scipy.sparse" not in imported or NumpyVersion(scipy.__version__) < "1.17.0"
