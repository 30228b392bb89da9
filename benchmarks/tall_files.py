"""Tall matrices in cached files, as whole processes: least squares, and singular values beyond memory.

python benchmarks/tall_files.py [--rows lstsq,stream] [--gigabytes 30] [--memory 4GB] [--dask-seconds 30]
"""

import argparse
import importlib.util
import sys
import tempfile
from pathlib import Path

from processes import Run, Workshop

FIT_ROWS, FIT_COLUMNS, COLUMNS = 10**6, 256, 100
FIT_TARGET, DASK_TARGET, MOST_OVER_READING = 2, 3, 2
AGREEMENT = 1e-10

FIT_SCRIPT = """
import os
import numpy as np
import {library} as xp
from {triangular} import solve_triangular
a, b = xp.asarray(np.load("A.npy")), xp.asarray(np.load("b.npy"))
{call}
os.mkdir("out")
xp.save("out/X.npy", x)
"""
FIT_CALLS = {
    "lstsq": "x = xp.linalg.lstsq(a, b, rcond=None)[0]",
    "qr": "q, r = xp.linalg.qr(a)\nx = solve_triangular(r, q.T @ b)",
}
DASK_SCRIPT = """
import os
import dask.array as da
import numpy as np
a = np.load("A.npy", mmap_mode="r")
values = da.linalg.svd(da.from_array(a, chunks=(2**16, -1), name=False))[1].compute()
os.mkdir("out")
np.save("out/S.npy", values)
"""
READ_SCRIPT = """
import os
from concurrent.futures import ThreadPoolExecutor
import numpy as np
file, size, step = os.open("A.npy", os.O_RDONLY), os.path.getsize("A.npy"), 4 << 20
def read(first):
    buffer = bytearray(step)
    return sum(os.preadv(file, [buffer], at) for at in range(first * step, size, {threads} * step))
with ThreadPoolExecutor({threads}) as pool:
    total = sum(sum(pool.map(read, range({threads}))) for _ in range({passes}))
assert total == {passes} * size
os.mkdir("out")
np.save("out/S.npy", total)
"""


def shown(run: Run) -> Run:
    print(f"  {run.label:22} {run.summary()}", flush=True)
    return run


def best_of(count: int, shop: Workshop, label: str, operation: str, words: list[str]) -> Run:
    """The first run also fills the caches of kernels and libraries. A failure is never hidden."""
    runs = [shop.timed(label, operation, words, {}) for _ in range(count)]
    return shown(min(runs, key=lambda run: (not run.failure, run.seconds)))


def verdict(ours: Run, peer: Run, target: float) -> bool:
    """Returns whether the two agree."""
    ratio, gap = peer.seconds / ours.seconds, ours.gap_to(peer)
    outcome = "met" if ratio >= target else "MISSED"
    print(f"  => {ratio:.2f}× {peer.label}, target {target}×: {outcome}. The answers differ by {gap:.0e}.")
    return gap < AGREEMENT


def least_squares(shop: Workshop, arguments: argparse.Namespace) -> bool:
    rows = min(FIT_ROWS, int(arguments.gigabytes * 1e9) // (8 * FIT_COLUMNS))
    print(f"least squares, {rows} × {FIT_COLUMNS}", flush=True)
    shop.tall("A.npy", rows, FIT_COLUMNS)
    shop.tall("b.npy", rows, 1)
    words = ["-m", "cusolve_cli", "solve", "A.npy", "b.npy", "-o", "out", "--json"]
    ours = best_of(arguments.repeat, shop, "cusolve", "solve", words)
    library, triangular = ("cupy", "cupyx.scipy.linalg") if shop.gpu else ("numpy", "scipy.linalg")
    peers = []
    for name, call in FIT_CALLS.items():
        script = FIT_SCRIPT.format(library=library, triangular=triangular, call=call)
        peers.append(best_of(arguments.repeat, shop, f"{library} {name}", "solve", ["-c", script]))
    peers = [peer for peer in peers if not peer.failure]
    if ours.failure or not peers:
        return False
    return verdict(ours, min(peers, key=lambda run: run.seconds), FIT_TARGET)


def beyond_memory(shop: Workshop, arguments: argparse.Namespace) -> bool:
    rows = int(arguments.gigabytes * 1e9) // (8 * COLUMNS)
    print(f"singular values, {rows} × {COLUMNS}, --memory {arguments.memory}", flush=True)
    shop.tall("A.npy", rows, COLUMNS)
    words = ["-m", "cusolve_cli", "svd", "A.npy", "--values-only", "--memory", arguments.memory]
    words += ["-o", "out", "--json"]
    ours = best_of(arguments.repeat, shop, "cusolve", "svd", words)
    if ours.failure:
        return False
    passes = ours.record["details"]["passes"]
    for threads in (1, shop.cores):
        script = READ_SCRIPT.format(threads=threads, passes=passes)
        reading = shown(shop.timed(f"{passes} reads, {threads} threads", "svd", ["-c", script], {}))
        print(f"  => {ours.seconds / reading.seconds:.2f} times that, limit {MOST_OVER_READING}")
    if arguments.cpu_too:
        shown(shop.timed("cusolve on the CPU", "svd", [*words, "--device", "cpu"], {}))
    if not importlib.util.find_spec("dask"):
        print("  dask is skipped: it is not installed")
        return True
    # Its threads take a block each, so BLAS gets no more of its own.
    limit, settings = arguments.dask_seconds, {"OPENBLAS_NUM_THREADS": "1"}
    dask = shown(shop.timed("dask.array.linalg.svd", "svd", ["-c", DASK_SCRIPT], settings, limit))
    if not dask.failure:
        return verdict(ours, dask, DASK_TARGET)
    if dask.seconds >= limit:
        print(f"  => over {limit / ours.seconds:.1f}× Dask, which was stopped, target {DASK_TARGET}×")
    return dask.seconds >= limit


ROWS = {"lstsq": least_squares, "stream": beyond_memory}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", default=",".join(ROWS), help="some of: %(default)s")
    parser.add_argument("--gigabytes", type=float, default=30, help="of the largest file")
    parser.add_argument("--memory", default="4GB", help="cusolve's budget for that file")
    parser.add_argument("--dask-seconds", type=float, default=30, help="after which Dask is stopped")
    parser.add_argument("--repeat", type=int, default=2, help="the best of so many runs counts")
    parser.add_argument("--cpu-too", action="store_true", help="also stream the file on the CPU")
    parser.add_argument("--folder", type=Path, help="where the files go; by default, the temporary folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows.split(",")) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder, Workshop(Path(folder)) as shop:
        print(f"gpu {shop.gpu or None}, cores {shop.cores}")
        sound = [ROWS[name](shop, arguments) for name in arguments.rows.split(",")]
    return 0 if all(sound) else 1


if __name__ == "__main__":
    sys.exit(main())
