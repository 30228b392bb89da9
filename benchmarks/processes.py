"""The input files and the timed child processes of whole_process.py."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
PHASES = ("startup", "read", "compute", "check", "write")
TIMEOUT_SECONDS = 90
BLOCK_BYTES = 32 << 20
COMPARED = {"svd": "S", "eig": "W", "solve": "X"}

PLAIN_IMPORTS = {
    "cupy": "import cupy\nfrom cupy import linalg\nput, get = cupy.asarray, cupy.asnumpy",
    "scipy": "from scipy import linalg\nput = get = np.asarray",
}
PLAIN_CALLS = {
    "svd": "zip(('U', 'S', 'Vh'), linalg.svd(*arrays, full_matrices=False))",
    "eig": "zip('WV', linalg.eigh(*arrays))",
    "solve": "[('X', linalg.solve(*arrays))]",
}
PLAIN_SCRIPT = """
import os, sys
import numpy as np
{imports}
out, *paths = sys.argv[1:]
arrays = [put(np.load(path)) for path in paths]
os.mkdir(out)
for name, array in {call}:
    np.save(os.path.join(out, name + ".npy"), get(array))
"""
GPU_PROBE = """
from cusolve_cli.backends.discovery import gpus
print(*[gpu.name for gpu in gpus()[:1]])
"""


@dataclass
class Run:
    label: str
    seconds: float
    peak_bytes: int
    record: dict | None
    failure: str | None
    values: np.ndarray | None
    """The singular values, the eigenvalues or the solution."""

    def summary(self) -> str:
        text = f"{self.seconds:6.2f} s {self.peak_bytes / 1e6:6.0f} MB"
        if self.record:
            seconds = self.record["seconds"]
            phases = " ".join(f"{phase} {seconds[phase]:.3f}" for phase in PHASES)
            text += (
                f"  {self.record['status']} by {self.record['method']} on {self.record['device']}: {phases}"
            )
            text += f" total {seconds['total']:.3f} outside {self.seconds - seconds['total']:.3f}"
        return f"{text}  FAILED: {self.failure}" if self.failure else text

    def gap_to(self, other: "Run") -> float:
        return float(np.linalg.norm(self.values - other.values) / np.linalg.norm(other.values))

    def as_dict(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "values"}


def write_gaussian(path: Path, order: int, symmetric: bool = False, columns: int | None = None) -> None:
    """It is square unless `columns` is given."""
    if symmetric:
        g = np.random.default_rng(0).standard_normal((order, order))
        np.save(path, g + g.T)
        return
    columns = columns or order
    rows = max(BLOCK_BYTES // (8 * columns), 1)
    with path.open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (order, columns)}
        np.lib.format.write_array_header_1_0(file, header)
        file.flush()
        offset = file.tell()

        def write_block(start: int) -> None:
            block = np.random.default_rng(start).standard_normal((min(rows, order - start), columns))
            place = offset + 8 * columns * start
            if os.pwrite(file.fileno(), block.astype("<f8", copy=False), place) < block.nbytes:
                raise OSError(f"{path} could not be written whole.")

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(write_block, range(0, order, rows)))


class Workshop:
    """Makes each input once, and runs commands on it.

    A child's peak memory starts from its parent's, so large arrays and CUDA stay out of this process.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.cores = len(os.sched_getaffinity(0))
        self.runs: list[Run] = []
        self._warmed: set[str] = set()
        self._environment = {name: value for name, value in os.environ.items() if name != "CUSOLVE_DEVICE"}
        paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
        self._environment["PYTHONPATH"] = os.pathsep.join(paths)
        probe = [sys.executable, "-c", GPU_PROBE]
        self.gpu = subprocess.check_output(probe, env=self._environment, text=True).strip()
        self._writer = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def __enter__(self) -> "Workshop":
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.shutdown()

    def inputs(self, operation: str, order: int) -> list[str]:
        matrix = self.folder / f"{'symmetric' if operation == 'eig' else 'gaussian'}{order}.npy"
        if not matrix.exists():
            self._writer.submit(write_gaussian, matrix, order, operation == "eig").result()
        if operation != "solve":
            return [str(matrix)]
        np.save(self.folder / "b.npy", np.random.default_rng(1).standard_normal(order))
        return [str(matrix), str(self.folder / "b.npy")]

    def tall(self, name: str, rows: int, columns: int) -> Path:
        self._writer.submit(write_gaussian, self.folder / name, rows, False, columns).result()
        return self.folder / name

    def discard(self, operation: str, order: int) -> None:
        os.unlink(self.inputs(operation, order)[0])

    def warm(self, operation: str) -> None:
        """Fills the kernel cache, and brings the libraries into the page cache."""
        if operation not in self._warmed and self.gpu:
            self._warmed.add(operation)
            if failure := self.cusolve(operation, 600, "gpu").failure:
                print(f"  the warm-up FAILED: {failure}", flush=True)

    def cusolve(self, operation: str, order: int, device: str = "auto", settings: dict | None = None) -> Run:
        words = ["-m", "cusolve_cli", operation, *self.inputs(operation, order)]
        words += ["-o", "out", "--json", "--device", device]
        label = " ".join([f"cusolve {operation} {order} {device}", *(settings or {})])
        return self.timed(label, operation, words, settings or {})

    def plain(self, library: str, operation: str, order: int) -> Run:
        script = PLAIN_SCRIPT.format(imports=PLAIN_IMPORTS[library], call=PLAIN_CALLS[operation])
        words = ["-c", script, "out", *self.inputs(operation, order)]
        return self.timed(f"{library} {operation} {order}", operation, words, {})

    def timed(
        self, label: str, operation: str, words: list[str], settings: dict, limit: float = TIMEOUT_SECONDS
    ) -> Run:
        environment = self._environment | settings
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            started = time.perf_counter()
            process = subprocess.Popen(
                [sys.executable, *words], stdout=stdout, stderr=stderr, env=environment, cwd=self.folder
            )
            watchdog = threading.Timer(limit, process.kill)
            watchdog.daemon = True
            watchdog.start()
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            watchdog.cancel()
            process.returncode = os.waitstatus_to_exitcode(status)
            stdout.seek(0)
            stderr.seek(0)
            record = next((json.loads(line) for line in stdout if line.startswith("{")), None)
            failure = f"exit {process.returncode}: {stderr.read()[-600:].strip()}" if status else None
        values = next(map(np.load, self.folder.glob(f"out/**/{COMPARED[operation]}.npy")), None)
        if values is None and failure is None:
            failure = "it wrote no result"
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        self.runs.append(Run(label, seconds, usage.ru_maxrss * 1024, record, failure, values))
        return self.runs[-1]
