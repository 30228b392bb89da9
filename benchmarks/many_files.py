"""The SVD of a directory of small files, as whole processes: cusolve beside the loops that people write.

python benchmarks/many_files.py [--count 2000] [--scale-to 20000] [--size 64] [--repeat 3]
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
PHASES = ("startup", "read", "compute", "check", "write")
MEMORY_POLL_SECONDS = 0.05

# It checks nothing and writes no report, and its results do not appear whole or not at all.
PLAIN_LOOP = """
import os, sys
import numpy as np
import {module} as xp
source, out = sys.argv[1:]
for name in sorted(os.listdir(source)):
    factors = xp.linalg.svd(xp.asarray(np.load(os.path.join(source, name))), full_matrices=False)
    folder = os.path.join(out, name.removesuffix(".npy") + ".svd")
    os.makedirs(folder)
    for label, factor in zip(("U", "S", "Vh"), factors):
        np.save(os.path.join(folder, label + ".npy"), {to_host})
"""
LOOPS = {
    "NumPy loop": PLAIN_LOOP.format(module="numpy", to_host="factor"),
    "CuPy loop": PLAIN_LOOP.format(module="cupy", to_host="factor.get()"),
}


@dataclass
class Sample:
    seconds: float
    first_result_seconds: float
    last_result_seconds: float
    peak_bytes: int
    records: list[dict]


def command_of(contender: str, source: Path, out: Path) -> list[str]:
    if contender in LOOPS:
        return [sys.executable, "-c", LOOPS[contender], str(source), str(out)]
    flags = contender.split()[1:]
    return [sys.executable, "-m", "cusolve_cli", "svd", str(source), "-o", str(out), "--json", *flags]


def run_once(contender: str, source: Path, watch_memory: bool = False) -> Sample:
    """Watching the memory takes time, so a run is either timed or watched."""
    out, log = source.parent / "out", source.parent / "records.jsonl"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path[1:]])}
    peak = 0
    with log.open("w") as stdout, tempfile.TemporaryFile("w+") as stderr:
        started = time.time()
        process = subprocess.Popen(
            command_of(contender, source, out), stdout=stdout, stderr=stderr, env=environment
        )
        while watch_memory and process.poll() is None:
            peak = max(peak, memory_of_family(process.pid))
            time.sleep(MEMORY_POLL_SECONDS)
        code = process.wait()
        seconds = time.time() - started
        if code:
            stderr.seek(0)
            sys.exit(f"{contender} exited with {code}:\n{stderr.read()[-2000:]}")
    written = [(folder / "S.npy").stat().st_mtime - started for folder in out.iterdir()]
    verify(contender, source, out)
    shutil.rmtree(out)
    records = [json.loads(line) for line in log.read_text().splitlines()]
    return Sample(seconds, min(written), max(written), peak, records)


def verify(contender: str, source: Path, out: Path) -> None:
    inputs = sorted(source.iterdir())
    if len(list(out.iterdir())) != len(inputs):
        sys.exit(f"{contender} did not write one result for each input.")
    for path in inputs[:: max(len(inputs) // 20, 1)]:
        u, s, vh = (np.load(out / f"{path.stem}.svd" / f"{name}.npy") for name in ("U", "S", "Vh"))
        if not np.allclose((u * s) @ vh, np.load(path), rtol=0, atol=1e-11 * s[0]):
            sys.exit(f"{contender} wrote a wrong result for {path.name}.")


def memory_of_family(pid: int) -> int:
    """Of a process and its children: shared pages count once where the kernel can tell, else once each."""
    total = 0
    for entry in filter(str.isdigit, os.listdir("/proc")):
        try:
            parent = Path(f"/proc/{entry}/stat").read_text().rpartition(") ")[2].split()[1]
            if str(pid) in (entry, parent):
                rollup = Path(f"/proc/{entry}/smaps_rollup")
                text = rollup.read_text() if rollup.exists() else Path(f"/proc/{entry}/status").read_text()
                sizes = (line.split()[1] for line in text.splitlines() if line.startswith(("Pss:", "VmRSS:")))
                total += 1024 * int(next(sizes, 0))
        except (OSError, IndexError):
            continue
    return total


def make_inputs(folder: Path, count: int, size: int) -> Path:
    folder.mkdir()
    generator = np.random.default_rng(0)
    for index in range(count):
        np.save(folder / f"m{index}.npy", generator.standard_normal((size, size)))
    return folder


def has_gpu() -> bool:
    probe = "import cupy; assert cupy.cuda.runtime.getDeviceCount()"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


def timed(contenders: list[str], source: Path, repeat: int) -> dict[str, list[Sample]]:
    """In turns, so that a busy spell on the machine slows them all."""
    samples: dict[str, list[Sample]] = {contender: [] for contender in contenders}
    for _ in range(repeat):
        for contender in contenders:
            samples[contender].append(run_once(contender, source))
    return samples


def median_seconds(samples: list[Sample]) -> float:
    return statistics.median(sample.seconds for sample in samples)


def print_comparison(samples: dict[str, list[Sample]]) -> None:
    loops = {name: median_seconds(samples[name]) for name in LOOPS if name in samples}
    for contender, runs in samples.items():
        seconds = median_seconds(runs)
        each = " ".join(f"{run.seconds:.2f}" for run in runs)
        ratios = "".join(f"  {time / seconds:.2f}× the {name}" for name, time in loops.items())
        print(f"  {contender:34} {seconds:6.2f} s  ({each}){'' if contender in LOOPS else ratios}")
    print("\nWhere cusolve's time went in its last run. Phases are summed over all inputs and processes.")
    for contender, runs in samples.items():
        if contender not in LOOPS:
            last = runs[-1]
            ways = Counter(f"{record['method']} on {record['device']}" for record in last.records)
            sums = {phase: sum(record["seconds"][phase] for record in last.records) for phase in PHASES}
            print(f"  {contender}: {', '.join(f'{count} by {way}' for way, count in ways.items())}")
            print(
                f"    first result at {last.first_result_seconds:.2f} s, last at "
                f"{last.last_result_seconds:.2f} s, exit at {last.seconds:.2f} s"
            )
            print("    " + ", ".join(f"{phase} {seconds:.2f} s" for phase, seconds in sums.items()))


def print_scaling(contender: str, sources: list[Path], repeat: int) -> None:
    seconds = [median_seconds(timed([contender], source, repeat)[contender]) for source in sources]
    peaks = [run_once(contender, source, watch_memory=True).peak_bytes / 1e6 for source in sources]
    print(
        f"  {contender}: {seconds[0]:.2f} s to {seconds[1]:.2f} s ({seconds[1] / seconds[0]:.1f}×), "
        f"peak memory {peaks[0]:.0f} MB to {peaks[1]:.0f} MB ({peaks[1] / peaks[0]:.2f}×)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=2000, help="files in the comparison")
    parser.add_argument("--scale-to", type=int, default=20000, help="files in the scaling run; 0 for none")
    parser.add_argument("--size", type=int, default=64, help="rows and columns of each matrix")
    parser.add_argument("--repeat", type=int, default=3, help="timed runs of each contender")
    parser.add_argument("--scale-repeat", type=int, default=1, help="timed runs at each count when scaling")
    parser.add_argument("--jobs", type=int, nargs="*", default=[], help="also try each of these --jobs")
    parser.add_argument("--folder", help="where to put the files; default: the temporary folder")
    arguments = parser.parse_args()

    gpu = has_gpu()
    devices = ["auto", "gpu", "cpu"] if gpu else ["auto", "cpu"]
    ours = [f"cusolve --device {device}" for device in devices]
    tuned = [f"{contender} --jobs {jobs}" for contender in ours[1:] for jobs in arguments.jobs]
    contenders = [*ours, *tuned, "NumPy loop", *(["CuPy loop"] if gpu else [])]
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        # One untimed run of each fills the caches of bytecode and of GPU kernels.
        timed(contenders, make_inputs(Path(scratch, "warm"), min(arguments.count, 100), arguments.size), 1)
        source = make_inputs(Path(scratch, "few"), arguments.count, arguments.size)
        cores = len(os.sched_getaffinity(0))
        print(
            f"{arguments.count} files of {arguments.size}² doubles, {cores} cores, {'a' if gpu else 'no'} GPU"
        )
        print_comparison(timed(contenders, source, arguments.repeat))
        if arguments.scale_to:
            print(f"\nFrom {arguments.count} to {arguments.scale_to} files")
            larger = make_inputs(Path(scratch, "many"), arguments.scale_to, arguments.size)
            for contender in ours[:-1]:
                print_scaling(contender, [source, larger], arguments.scale_repeat)


if __name__ == "__main__":
    main()
