"""The 3-D rows of sparse_jobs.py: whole processes from .npz files, cusolve's beside plain scripts."""

import fnmatch
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sparse_problems as problems
from scipy import sparse

HERE = Path(__file__).resolve().parent
ONE_CORE = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# The 201st to the 401st eigenvalue of the beam of 91,200 unknowns lie between these.
BAND = "8.385e8", "1.491e9"


class Row(NamedTuple):
    name: str
    problem: str
    order: int
    flags: tuple[str, ...]
    """Of `eig`. With none, the row is a solve."""
    peers: tuple[str, ...]


DIRECT = ("cudss", "pardiso", "superlu")
TEN_MODES = ("--smallest", "10")
LARGE = [
    Row("convection", "convection_diffusion", 125_000, (), (*DIRECT, "bicgstab")),
    Row("helmholtz", "helmholtz", 125_000, (), DIRECT),
    Row("stokes", "stokes", 95_000, (), DIRECT),
    Row("helmholtz-million", "helmholtz", 10**6, (), DIRECT),
    Row("modes", "elasticity", 91_000, TEN_MODES, DIRECT),
    Row("band", "elasticity", 91_000, ("--between", *BAND), DIRECT),
    Row("modes-million", "elasticity", 10**6, TEN_MODES, DIRECT),
]
ON_ONE_CORE = [
    Row("stokes", "stokes", 31_000, (), ("pardiso", "minres", "superlu")),
    Row("helmholtz", "helmholtz", 31_000, (), ("pardiso", "superlu")),
    Row("convection", "convection_diffusion", 31_000, (), ("pardiso", "bicgstab", "superlu")),
    Row("modes", "elasticity", 31_000, TEN_MODES, ("pardiso", "superlu")),
    Row("fiedler", "neighbours", 50_000, ("--smallest", "2"), ("lobpcg-amg", "pardiso")),
    Row("fiedler-hubs", "hubs", 50_000, ("--smallest", "2"), ("lobpcg",)),
]


def large(folder, settings):
    _run_rows(LARGE, folder, settings, settings.device, {})


def on_one_core(folder, settings):
    """Its times are CPU seconds, which other work on the machine does not change."""
    _run_rows(ON_ONE_CORE, folder, settings, "cpu", ONE_CORE)


def _run_rows(rows, folder, settings, device, variables):
    def is_chosen(name, patterns):
        return any(fnmatch.fnmatch(name, pattern) for pattern in patterns.split(","))

    saved = None
    for row in (row for row in rows if is_chosen(row.name, settings.rows)):
        if saved != (row.problem, row.order):
            saved, (a, has_mass) = (row.problem, row.order), _save(row, folder, settings.shrink)
        print(f"{row.name}: n = {a.shape[0]:,}, {a.nnz:,} entries")
        inputs = ["eig", "A.npz", *["--mass", "M.npz"] * has_mass, *row.flags]
        words = inputs if row.flags else ["solve", "A.npz", "b.npy"]
        ours = ["-m", "cusolve_cli", *words, "-o", "ours.npz", "--json", "--device", device]
        seconds, output = _timed(ours, folder, variables, settings.limit)
        record = json.loads(output) if output.startswith("{") else None
        print(f"  cusolve    {_in_words(seconds)}  {_described(record) if record else output}")
        if not record or record["status"] != "ok":
            continue
        with np.load(folder / "ours.npz") as arrays:
            answer = arrays["W" if row.flags else "X"]
        for peer in (peer for peer in row.peers if is_chosen(peer, settings.peers)):
            # A script cannot count, so it is told how many values the band holds.
            centre = sum(map(float, BAND)) / 2 if "--between" in row.flags else 0
            wanted = [str(len(answer)), str(centre), *["M.npz"] * has_mass] if row.flags else []
            theirs, output = _timed(
                [str(HERE / "sparse_peers.py"), peer, *wanted], folder, variables, settings.limit
            )
            if not output:
                gap = np.abs(np.load(folder / "theirs.npy") - answer).max() / np.abs(answer).max()
                output = (
                    f"cusolve takes {seconds / theirs:.2f} times as long; the answers differ by {gap:.0e}"
                )
            print(f"  {peer:10} {_in_words(theirs)}  {output}")


def _save(row, folder, shrink):
    a, mass = getattr(problems, row.problem)(int(row.order / shrink))
    for name, matrix in (("A", a), ("M", mass)):
        if matrix is not None:
            sparse.save_npz(folder / f"{name}.npz", problems.tidy(matrix), compressed=False)
    np.save(folder / "b.npy", np.random.default_rng(1).standard_normal(a.shape[0]).astype(a.dtype))
    return a, mass is not None


def _timed(words, folder, variables, limit):
    """The seconds, and what it printed or why it failed."""
    path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    clock = (
        (lambda: sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])) if variables else time.perf_counter
    )
    start, environment = clock(), os.environ | variables | {"PYTHONPATH": path}
    try:
        done = subprocess.run(
            [sys.executable, *words],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=limit,
        )
    except subprocess.TimeoutExpired:
        return clock() - start, "stopped"
    failure = done.stderr.strip().splitlines()[-1:] if done.returncode else []
    return clock() - start, done.stdout.strip() or "".join(failure)


def _in_words(seconds):
    return f"{seconds:6.2f} s"


def _described(record):
    details = record["details"]
    shown = ("engine", "preconditioner", "kept", "iterations", "slices", "refinements", "attempts")
    facts = ", ".join(f"{name} {details[name]}" for name in shown if name in details)
    phases = " ".join(f"{phase} {seconds:.2f}" for phase, seconds in record["seconds"].items())
    head = f"{record['status']} by {record['method']} on {record['device']}"
    return f"{head}, {facts}; {phases} {record['error'] or ''}"
