"""Sparse jobs as whole cusolve processes, beside SciPy on the same matrices in the same run.

python benchmarks/sparse_jobs.py                      every part at full size
python benchmarks/sparse_jobs.py cg --cg-side 40      one part, smaller
python benchmarks/sparse_jobs.py large --rows 'modes*'   3-D problems for a GPU, beside cuDSS and PARDISO too
python benchmarks/sparse_jobs.py cpu                  3-D problems on one core
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import sparse_problems as problems
import sparse_rows
from scipy import io, sparse
from scipy.sparse import linalg

ROOT = Path(__file__).resolve().parent.parent
TIMEOUT_SECONDS = 45
SYMMETRIC = {"diag_pivot_thresh": 0.01, "options": {"SymmetricMode": True}}
ORDERINGS = {
    "COLAMD": {"permc_spec": "COLAMD"},
    "MMD_AT_PLUS_A": {"permc_spec": "MMD_AT_PLUS_A"},
    "MMD_AT_PLUS_A, symmetric mode": {"permc_spec": "MMD_AT_PLUS_A", **SYMMETRIC},
}
# A child inherits its parent's peak memory, so a small process in between starts and measures it.
MEASURED = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "cusolve_cli", *sys.argv[2:]], timeout=float(sys.argv[1]))
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def laplacian(side, dimensions):
    return problems.tidy(problems.laplacian(side, dimensions))


def cusolve(*words, device):
    """The records, the seconds and the peak host memory of one process."""
    command = [sys.executable, "-c", MEASURED, str(TIMEOUT_SECONDS), *map(str, words), "--device", device]
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    start = time.perf_counter()
    done = subprocess.run(
        [*command, "--json"], capture_output=True, text=True, env={**os.environ, "PYTHONPATH": path}
    )
    seconds, lines = time.perf_counter() - start, done.stdout.splitlines()
    if done.returncode or len(lines) < 2:
        raise RuntimeError(f"cusolve ended with no result:\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}")
    if "Traceback" in done.stderr:
        print(f"  standard error: {done.stderr[-600:].strip()}")
    return [json.loads(line) for line in lines[:-1]], seconds, int(lines[-1])


def described(record):
    shown = ("engine", "iterations", "refinements", "refactored", "attempts")
    details = " ".join(f"{name} {record['details'][name]}" for name in shown if name in record["details"])
    phases = " ".join(f"{phase} {seconds:.3f}" for phase, seconds in record["seconds"].items())
    head = f"{record['status']} by {record['method']} on {record['device']}"
    return f"{head}, residual {record['residual'] or 0:.1e}, {details}; {phases} {record['error'] or ''}"


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def conjugate_gradients(folder, settings):
    a = laplacian(settings.cg_side, 3)
    b = np.random.default_rng(0).standard_normal(a.shape[0])
    io.mmwrite(folder / "A.mtx", sparse.tril(a), symmetry="symmetric")
    np.save(folder / "b.npy", b)
    print(f"3-D Laplacian, n = {a.shape[0]:,}, from .mtx under auto")
    for label in ("first process", "second process"):
        words = "solve", folder / "A.mtx", folder / "b.npy", "-o", folder / "x.npy"
        (record,), seconds, peak = cusolve(*words, device=settings.device)
        print(f"  {label}: {seconds:.2f} s, {peak / 1e9:.2f} GB of host memory (aim: under 4)")
        print(f"    {described(record)}")

    def residual(x):
        return np.linalg.norm(b - a @ x) / np.linalg.norm(b)

    ours = residual(np.load(folder / "x.npy"))
    (x, _), seconds = timed(linalg.cg, a, b, rtol=ours)
    print(f"  scipy cg: {seconds:.2f} s to a relative residual of {residual(x):.1e} (cusolve: {ours:.1e})")
    print(f"  compute is {seconds / record['seconds']['compute']:.1f} times shorter (aim: 20)")


def sequence(folder, settings):
    base, rng = laplacian(settings.sequence_side, 2), np.random.default_rng(0)
    n, steps = base.shape[0], []
    for name in ("steps", "rhs"):
        (folder / name).mkdir()
    for index in range(settings.steps + 1):
        a = base.copy()
        a.data *= np.where(a.data > 0, 1 + 0.01 * rng.random(a.nnz), 1 - 0.01 * rng.random(a.nnz))
        if index == settings.steps:  # One more, on which the pivots so far break down.
            a.setdiag(np.where(np.arange(n) % 997, a.diagonal(), 0))
        steps.append((a, rng.standard_normal(n)))
        sparse.save_npz(folder / "steps" / f"{index:03}.npz", a, compressed=False)
        np.save(folder / "rhs" / f"{index:03}.npy", steps[-1][1])
    print(f"{settings.steps} perturbed 2-D Laplacians, n = {n:,}, with --method refactor")
    words = "solve", folder / "steps", "--rhs", folder / "rhs" / "{stem}.npy", "-o", folder / "out"
    records, seconds, _ = cusolve(*words, "--method", "refactor", device=settings.device)
    shown = {"first": 0, "second": 1, "last": -2, "needs other pivots": -1}
    for label, index in shown.items():
        print(f"  {label}: {described(records[index])}")
    later = records[1:-1]
    reused = sum(bool(record["details"].get("refactored")) for record in later)
    good = sum(record["status"] == "ok" for record in records)
    print(f"  {seconds:.2f} s in all; {good} of {len(records)} ok; {reused} of {len(later)} refactored")

    words = "solve", folder / "steps", "--rhs", folder / "rhs" / "{stem}.npy", "-o", folder / "auto"
    automatic, seconds, _ = cusolve(*words, device=settings.device)
    print(f"  under auto: {seconds:.2f} s in all; the last regular step: {described(automatic[-2])}")
    for label, own in (("refactor", records), ("auto", automatic)):
        totals = [record["seconds"]["total"] for record in own[:-1]]
        print(f"  {label}: {sum(totals):.2f} s but for the last, median {statistics.median(totals):.3f} s")

    a, b = steps[1][0].tocsc(), steps[1][1]
    times = {
        name: timed(lambda chosen: linalg.splu(a, **chosen).solve(b), options)[1]
        for name, options in ORDERINGS.items()
    }
    print("  splu and one solve: " + "; ".join(f"{name} {seconds:.2f} s" for name, seconds in times.items()))
    for label, phases in (
        ("compute", ["compute"]),
        ("read, compute and check", ["read", "compute", "check"]),
    ):
        each = [sum(record["seconds"][phase] for phase in phases) for record in later]
        for kind, seconds in (("median", statistics.median(each)), ("slowest", max(each))):
            ratio = min(times.values()) / seconds
            print(f"  {label}, {kind} step: {seconds:.3f} s, {ratio:.1f} times faster than the best (aim: 8)")


def spectrum(folder, settings):
    side, count = settings.spectrum_side, 17
    a = laplacian(side, 3)
    io.mmwrite(folder / "A.mtx", a)
    line = 4 * np.sin(np.pi * np.arange(1, side + 1) / (2 * side + 2)) ** 2
    exact = np.sort(np.add.outer(np.add.outer(line, line), line), axis=None)[:count]
    print(f"The {count} smallest eigenvalues of the {side}³ Laplacian")
    words = "eig", folder / "A.mtx", "--smallest", count, "--values-only", "-o", folder / "w.npy"
    (record,), seconds, _ = cusolve(*words, device=settings.device)
    print(f"  cusolve: {seconds:.2f} s, off by {abs(np.load(folder / 'w.npy') - exact).max():.1e}")
    print(f"    {described(record)}")
    for label, options in (("which='SA'", {"which": "SA"}), ("sigma=0", {"sigma": 0})):
        (values, _), seconds = timed(linalg.eigsh, a.tocsc(), count, **options)
        print(f"  scipy eigsh, {label}: {seconds:.2f} s, off by {abs(np.sort(values) - exact).max():.1e}")


PARTS = {
    "cg": conjugate_gradients,
    "sequence": sequence,
    "spectrum": spectrum,
    "large": sparse_rows.large,
    "cpu": sparse_rows.on_one_core,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--device", default="auto")
    for name, default in (("cg-side", 100), ("sequence-side", 500), ("steps", 20), ("spectrum-side", 20)):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--rows", default="*", help="of large and cpu: patterns, separated by commas")
    parser.add_argument("--peers", default="*", help="likewise, for the scripts that those rows run")
    parser.add_argument("--shrink", type=float, default=1, help="divide the order of those rows by this")
    parser.add_argument("--limit", type=float, default=60, help="seconds for each of their processes")
    settings = parser.parse_args()
    if unknown := set(settings.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    sys.stdout.reconfigure(line_buffering=True)
    failed = False
    for name in settings.parts or PARTS:
        try:
            with tempfile.TemporaryDirectory() as folder:
                _, seconds = timed(PARTS[name], Path(folder), settings)
            print(f"  ({name} took {seconds:.0f} s)\n")
        except Exception:
            failed = True
            traceback.print_exc(file=sys.stdout)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
