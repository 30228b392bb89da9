"""Time and peak memory of cusolve's Matrix Market reader, beside `scipy.io.mmread`.

    python benchmarks/read_matrix_market.py [--megabytes 125,250,500] [--kinds banded,scattered,array]
    python benchmarks/read_matrix_market.py --quick    # 500 MB alone, for a short run

Each reading is a process of its own, on a file in the page cache. The readers take turns, and the
least time of each is kept. cusolve returns a sorted CSR matrix, where mmread stops at COO; so
`mmread().tocsr()` is shown too. Imports are outside the time, and inside the memory.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy
import scipy.io
from scipy import sparse

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import cusolve_cli.files.matrix_market  # noqa: F401  (its import is not to be timed)
from cusolve_cli.files import open_matrix
from cusolve_cli.memory import usable_cores

READERS = ("mmread", "mmread+tocsr", "cusolve")
BYTES_PER_ENTRY = {"banded": 35.5, "scattered": 35.5, "array": 21.2}
ENTRIES_PER_COLUMN = 10


def write_sample(path: Path, kind: str, megabytes: int) -> None:
    """`banded` is sorted by column, as published matrices are. `scattered` is in no order at all."""
    random = np.random.default_rng(0)
    count = int(megabytes * 1e6 / BYTES_PER_ENTRY[kind])
    if kind == "array":
        scipy.io.mmwrite(path, random.standard_normal((int(count**0.5),) * 2), symmetry="general")
        return
    size = count // ENTRIES_PER_COLUMN
    if kind == "banded":
        columns = np.repeat(np.arange(size), ENTRIES_PER_COLUMN)
        rows = (columns + np.tile(np.arange(ENTRIES_PER_COLUMN) ** 3, size)) % size
    else:
        rows, columns = random.integers(size, size=(2, count))
    matrix = sparse.coo_array((random.standard_normal(rows.size), (rows, columns)), shape=(size, size))
    scipy.io.mmwrite(path, matrix, symmetry="general")


def read_once(reader: str, path: str) -> dict[str, float]:
    start, cpu_start = time.perf_counter(), time.process_time()
    matrix = open_matrix(path).read() if reader == "cusolve" else scipy.io.mmread(path, spmatrix=False)
    if reader == "mmread+tocsr" and sparse.issparse(matrix):
        matrix = matrix.tocsr()
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    values = matrix.data if sparse.issparse(matrix) else matrix
    return {"seconds": seconds, "cpu": cpu, "peak": peak, "sum": float(values.sum())}


def in_own_process(*arguments: object) -> str:
    """A child's peak memory starts from its parent's, so the parent never holds a matrix."""
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def compare(path: Path, readers: tuple[str, ...], repeat: int) -> str:
    runs: dict[str, list[dict[str, float]]] = {reader: [] for reader in readers}
    for _ in range(repeat):
        for reader in readers:
            runs[reader].append(json.loads(in_own_process("--read", reader, path)))
    best = {reader: min(runs[reader], key=lambda run: run["seconds"]) for reader in readers}
    ours, theirs = best["cusolve"], best["mmread"]
    if not np.isclose(ours["sum"], theirs["sum"], rtol=1e-9):
        sys.exit(f"The readers disagree: the values sum to {ours['sum']} and {theirs['sum']}.")
    cells = [f"{run['seconds']:.2f} s, {run['peak'] / 1e6:.0f} MB" for run in best.values()]
    ratios = [f"{ours[figure] / theirs[figure]:.2f}" for figure in ("seconds", "cpu", "peak")]
    return " | ".join([*cells, *ratios])


def main() -> None:
    parser = argparse.ArgumentParser(description="cusolve's Matrix Market reader beside scipy.io.mmread.")
    parser.add_argument("--megabytes", default="125,250,500")
    parser.add_argument("--kinds", default=",".join(BYTES_PER_ENTRY))
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="500 MB, twice each, without mmread+tocsr")
    parser.add_argument("--read", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--write", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    readers: tuple[str, ...] = READERS
    if arguments.quick:
        readers = ("mmread", "cusolve")
        arguments.megabytes, arguments.repeat = "500", 2
    if arguments.read:
        print(json.dumps(read_once(*arguments.read)))
        return
    if arguments.write:
        write_sample(Path(arguments.write[0]), arguments.write[1], int(arguments.write[2]))
        return
    print(f"SciPy {scipy.__version__}, NumPy {np.__version__}, {usable_cores()} cores\n")
    titles = ("File", *readers, "Time ratio", "CPU ratio", "Memory ratio")
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "sample.mtx"
        for kind in arguments.kinds.split(","):
            for megabytes in arguments.megabytes.split(","):
                in_own_process("--write", path, kind, megabytes)
                size = path.stat().st_size / 1e6
                print(f"| {kind}, {size:.0f} MB | {compare(path, readers, arguments.repeat)} |", flush=True)


if __name__ == "__main__":
    main()
