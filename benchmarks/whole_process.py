"""cusolve as a whole process, from start to saved result, beside the plain scripts that people write.

python benchmarks/whole_process.py [--parts large,cache,tiny,auto] [--no-plain] [--json FILE] [--small]

large: svd, solve and eig of large files against CuPy scripts that check nothing, with peak host memory.
cache: the first run with empty kernel caches against the second.
tiny:  the SVD of a 100 × 100 file against a SciPy script, with the GPU visible and hidden.
auto:  --device auto against cpu and gpu, size by size.
"""

import argparse
import compileall
import json
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from processes import ROOT, Run, Workshop

LARGE = (("svd", 8192, 4.5), ("eig", 8192, 1.2), ("solve", 32768, 3.5))
"""Each job, its order, and the speed that it should have over the plain script."""
MOST_SOLVE_BYTES = 2e9
MOST_FIRST_RUN_SECONDS = 3
MOST_TINY_RATIO = 1.5
MOST_AUTO_RATIO = 1.25
MOST_CPU_SECONDS = 5
OPERATIONS = ("svd", "eig", "solve")
WARM_ORDER = 600


def say(line: str) -> None:
    print(line, flush=True)


def judged(met: bool) -> str:
    return "met" if met else "MISSED"


def shown(label: str, run: Run) -> Run:
    say(f"  {label:24} {run.summary()}")
    return run


def median_run(runs: list[Run]) -> Run:
    """A run that failed, if there is one, so that no failure hides behind a median."""
    middle = statistics.median_low(run.seconds for run in runs)
    return next((run for run in runs if run.failure), next(run for run in runs if run.seconds == middle))


def large(shop: Workshop, arguments: argparse.Namespace) -> None:
    library = "cupy" if shop.gpu else "scipy"
    for operation, order, target in LARGE:
        order //= 64 if arguments.small else 1
        say(f"\n{operation} of {order}², as a whole process")
        if arguments.plain:
            shop.plain(library, operation, min(order, WARM_ORDER))
        shop.warm(operation)
        ours = median_run(
            [shown("cusolve", shop.cusolve(operation, order)) for _ in range(arguments.repeat or 1)]
        )
        if arguments.plain:
            plain = shown(f"plain {library}", shop.plain(library, operation, order))
            if not (ours.failure or plain.failure):
                ratio, gap = plain.seconds / ours.seconds, ours.gap_to(plain)
                met = judged(ratio >= target)
                say(f"  => {ratio:.2f}×, target {target}×: {met}; the answers differ by {gap:.0e}")
        if operation == "solve":
            if not ours.failure:
                met = judged(ours.peak_bytes < MOST_SOLVE_BYTES)
                say(f"  => {ours.peak_bytes / 1e9:.2f} GB, limit {MOST_SOLVE_BYTES / 1e9:g} GB: {met}")
            shop.discard(operation, order)


def cache(shop: Workshop, arguments: argparse.Namespace) -> None:
    if not shop.gpu:
        say("\nThe kernel cache is not measured: there is no GPU.")
        return
    for operation in arguments.operations:
        say(f"\n{operation} of {WARM_ORDER}² on the GPU, from empty kernel caches")
        shop.warm(operation)
        caches = {name: tempfile.mkdtemp(dir=shop.folder) for name in ("CUPY_CACHE_DIR", "CUDA_CACHE_PATH")}
        first, second = (
            shown(label, shop.cusolve(operation, WARM_ORDER, "gpu", caches)) for label in ("first", "second")
        )
        if not (first.failure or second.failure):
            extra = first.seconds - second.seconds
            met = judged(extra <= MOST_FIRST_RUN_SECONDS)
            say(f"  => {extra:.2f} s more, limit {MOST_FIRST_RUN_SECONDS} s: {met}")


def tiny(shop: Workshop, arguments: argparse.Namespace) -> None:
    repeat = arguments.repeat or 5
    say(f"\nsvd of 100², as a whole process: the median of {repeat}")
    contenders = {"plain scipy": lambda: shop.plain("scipy", "svd", 100)}
    if shop.gpu:
        contenders["cusolve, GPU visible"] = lambda: shop.cusolve("svd", 100)
    contenders["cusolve, no GPU"] = lambda: shop.cusolve("svd", 100, "auto", {"CUDA_VISIBLE_DEVICES": ""})
    # In turns, so that a busy spell slows them all. The first turn fills the page cache.
    turns = [{label: run() for label, run in contenders.items()} for _ in range(repeat + 1)][1:]
    plain, *ours = (shown(label, median_run([turn[label] for turn in turns])) for label in contenders)
    if not any(run.failure for run in (plain, *ours)):
        ratios = [run.seconds / plain.seconds for run in ours]
        figures = " and ".join(f"{ratio:.2f}" for ratio in ratios)
        met = judged(max(ratios) <= MOST_TINY_RATIO)
        say(f"  => {figures} times its time, limit {MOST_TINY_RATIO}: {met}")


def auto(shop: Workshop, arguments: argparse.Namespace) -> None:
    shop.cusolve("svd", 64, "cpu")  # Brings SciPy into the page cache.
    for operation in arguments.operations:
        shop.warm(operation)
        cpu_seconds_per_cube = 0.0
        for order in arguments.sizes:
            say(f"\n{operation} of {order}², by device")
            devices = ["cpu", "gpu", "auto"] if shop.gpu else ["cpu", "auto"]
            if (expected := cpu_seconds_per_cube * order**3) > MOST_CPU_SECONDS:
                say(f"  cpu is skipped: the last size says that it would take about {expected:.0f} s")
                devices = devices[1:] if shop.gpu else []
            runs = {}
            for device in devices:
                repeats = [shop.cusolve(operation, order, device) for _ in range(arguments.repeat or 1)]
                runs[device] = shown(device, median_run(repeats))
            if not runs or any(run.failure for run in runs.values()):
                continue
            # A shorter time is mostly overhead, which does not grow as n³.
            if "cpu" in runs and (compute := runs["cpu"].record["seconds"]["compute"]) > 0.15:
                cpu_seconds_per_cube = compute / order**3
            chosen = runs.pop("auto")
            best = min(runs, key=lambda device: runs[device].seconds)
            ratio, took = chosen.seconds / runs[best].seconds, chosen.record["device"]
            met = judged(ratio <= MOST_AUTO_RATIO)
            say(f"  => auto took {took}: {ratio:.2f} times {best}'s time, limit {MOST_AUTO_RATIO}: {met}")


PARTS = {part.__name__: part for part in (large, cache, tiny, auto)}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )

    def some_of(choices):
        def parse(text: str) -> list[str]:
            if set(text.split(",")) - set(choices):
                raise argparse.ArgumentTypeError(f"choose from {','.join(choices)}")
            return text.split(",")

        return parse

    def orders(text: str) -> list[int]:
        return sorted(map(int, text.split(",")))

    add = parser.add_argument
    add("--parts", type=some_of(PARTS), default=list(PARTS), help="default: all")
    add("--operations", type=some_of(OPERATIONS), default=OPERATIONS, help="of cache and auto; default: all")
    add("--sizes", type=orders, help="of auto; default: 64,512,1024,2048,4096,8192")
    add("--no-plain", dest="plain", action="store_false", help="leave the CuPy scripts out of large")
    add("--repeat", type=int, help="runs of cusolve for each figure; default: 1, and 5 for tiny")
    add("--small", action="store_true", help="tiny matrices, to try the script itself")
    add("--folder", help="where to put the files, 11 GB at most; default: the temporary folder")
    add("--json", type=Path, help="write every run to this file, after each part")
    arguments = parser.parse_args()
    arguments.sizes = arguments.sizes or ([64] if arguments.small else [64, 512, 1024, 2048, 4096, 8192])
    return arguments


def main() -> int:
    arguments = parse_arguments()
    # A run that is cut short still saves its figures and removes its gigabytes of files.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # An installed package comes with its bytecode.
    compileall.compile_dir(ROOT / "cusolve_cli", quiet=1)
    runs: dict[str, list[Run]] = {}
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder, Workshop(Path(folder)) as shop:
        say(f"{shop.gpu or 'No GPU'}, {shop.cores} cores")
        for name in arguments.parts:
            started = time.perf_counter()
            runs[name] = shop.runs = []
            try:
                PARTS[name](shop, arguments)
            finally:
                if arguments.json:
                    arguments.json.write_text(json.dumps(runs, indent=1, default=Run.as_dict))
            say(f"({name} took {time.perf_counter() - started:.0f} s)")
    return 1 if any(run.failure for part in runs.values() for run in part) else 0


if __name__ == "__main__":
    sys.exit(main())
