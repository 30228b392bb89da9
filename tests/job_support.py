"""Run cusolve on files in a test's own folder, and judge what it leaves there."""

import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from command_line import PROGRAM, environment_with_gpus, strict_json

from cusolve_cli.cli import main

# A prelude for `start`. Python would keep bytecode that the limit had cut short, and fail on it ever after.
LITTLE_ROOM = (
    "import resource, sys; sys.dont_write_bytecode = True; "
    "resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))"
)


class Outcome:
    def __init__(self, code, stdout, stderr):
        self.code, self.stdout, self.stderr = code, stdout, stderr

    @property
    def records(self):
        return [strict_json(line) for line in self.stdout.splitlines()]

    @property
    def record(self):
        (record,) = self.records
        return record

    def __repr__(self):
        return f"exit {self.code}\n{self.stdout[-1500:]}\n{(self.stderr or '')[-1500:]}"


def arguments_of(line):
    """On the CPU and with JSON records, unless the line says otherwise."""
    words = line.split() if isinstance(line, str) else [str(word) for word in line]
    device = [] if "--device" in words else ["--device", "cpu"]
    as_json = [] if "-o -" in " ".join(words) else ["--json"]
    return [*words, *device, *as_json]


def cusolve(line, stdin=None):
    result = CliRunner().invoke(main, arguments_of(line), input=stdin, catch_exceptions=False)
    return Outcome(result.exit_code, result.stdout, result.stderr)


def start(line, prelude="", **popen):
    """As a process of its own. The prelude is Python that runs first, to plant a fault."""
    program = (sys.executable, "-c", f"{prelude}\nfrom cusolve_cli.cli import main\nmain()")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*(program if prelude else PROGRAM), *arguments_of(line)]
    return subprocess.Popen(command, env=environment_with_gpus(), **pipes | popen)


def outcome_in_fork(line, prelude):
    """As `finish(start(line, prelude))`. A fork spares the imports, so that every moment can be tried."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        code = 99
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            exec(prelude, {})
            outcome = cusolve(line)
            with open(writer, "wb") as pipe:
                pickle.dump((outcome.stdout, outcome.stderr), pipe)
            code = outcome.code
        finally:
            os._exit(code)
    os.close(writer)
    with open(reader, "rb") as pipe:
        sent = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return Outcome(code, *(pickle.loads(sent) if sent else ("", "")))


def run_in_fork(line, prelude):
    return outcome_in_fork(line, prelude).code


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=120)
    finally:
        process.kill()
    return Outcome(process.returncode, stdout, stderr)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def save(path, seed=0, shape=(5, 5)):
    """A well-conditioned matrix, or a vector."""
    array = np.random.default_rng(seed).standard_normal(shape)
    if len(shape) > 1:
        array += 6 * np.eye(*shape[-2:])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        np.save(file, array)
    return array


def save_many(folder, count, shape=(6, 6)):
    return {f"m{index}": save(f"{folder}/m{index}.npy", index, shape) for index in range(count)}


def assert_is_svd(folder, matrix):
    u, s, vh = (np.load(Path(folder, f"{name}.npy")) for name in ("U", "S", "Vh"))
    np.testing.assert_allclose(s, np.linalg.svd(matrix, compute_uv=False), rtol=1e-11)
    np.testing.assert_allclose((u * s) @ vh, matrix, atol=1e-11 * s[0])


def assert_are_svds(folder, matrices):
    """The folder holds the result of each named matrix, and nothing else."""
    assert names_in(folder) == sorted(f"{name}.svd" for name in matrices)
    for name, matrix in matrices.items():
        assert_is_svd(f"{folder}/{name}.svd", matrix)


def contents(folder="."):
    """Every file and folder below, hidden ones included, with each file's bytes."""
    paths = Path(folder).rglob("*")
    return {str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None for path in paths}


def names_in(folder="."):
    return sorted(os.listdir(folder))
