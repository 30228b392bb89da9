"""cusolve beside CuPy, PyTorch, JAX and SciPy: the same matrices, warm, with the data on the device.

python benchmarks/peers.py [--rows 'svd-*,qr,hard'] [--peers none|cupy,torch,...] [--json FILE] [--small]

A call that takes over a second is timed once, after a warm-up on a small matrix. A faster one is run once
to warm up and then several times, and the median counts. One routine computes everyone's residual.
"""

import argparse
import fnmatch
import gc
import json
import statistics
import sys
import time
import traceback
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from peer_libraries import LIBRARIES, Library
from peer_rows import FUNCTIONS, ROWS, Row, errors, make_operands, small_shape

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import cusolve_cli
from cusolve_cli.backends import discovery
from cusolve_cli.errors import InaccurateError
from cusolve_cli.memory import usable_cores
from cusolve_cli.report.record import json_value

SLOW_SECONDS = 1.0
SAMPLING_SECONDS = 0.5
LEAST_SAMPLES = 3
WARM_ORDER, WARM_MEMBERS = 1100, 4
"""Just above 1024, where JAX changes its SVD routine."""
WRONG_ABOVE, WRONG_IN_SINGLE_ABOVE = 1e-10, 1e-2
MOST_SLOWDOWN = 5
"""Of a stack of mixed ranks, against a Gaussian one."""
FULL_SVD = "full-svd"
"""The peer of `--largest`: cusolve's own SVD of the whole matrix."""
PHASES = ("read", "compute", "check")
ARRAY_ORDER = ("Q", "R", "W", "V", "X", "LU", "piv", "L", "U", "P", "perm", "S", "Vh")


class Bench:
    def __init__(self, gpu: bool, repeat: int) -> None:
        self.gpu, self.repeat, self.xp = gpu, repeat, np
        self._warmed: set[tuple] = set()
        if gpu:
            import cupy

            self.xp = cupy

    def wait(self) -> None:
        if self.gpu:
            self.xp.cuda.Device().synchronize()

    def release(self) -> None:
        gc.collect(1)
        if self.gpu:
            self.xp.get_default_memory_pool().free_all_blocks()

    def sampled(self, run, once_above: float) -> tuple[list[float], object]:
        """The first call is a warm-up, unless it is too slow to repeat."""
        samples: list[float] = []
        answer = None
        while len(samples) <= max(self.repeat, 1):
            if len(samples) > LEAST_SAMPLES and sum(samples[1:]) > SAMPLING_SECONDS:
                break
            del answer
            self.wait()
            start = time.perf_counter()
            answer = run()
            samples.append(time.perf_counter() - start)
            if samples[0] > once_above:
                return samples, answer
        return samples[1:], answer

    def warm_up(self, prepare, who: str, operation: str, operands: tuple) -> None:
        """Loads the library and its kernels, on a corner of the matrix or on a few members of the stack."""
        a = operands[0]
        key = who, operation, a.shape[1:] if a.ndim == 3 else None
        if key not in self._warmed:
            self._warmed.add(key)
            part = np.s_[:WARM_MEMBERS] if a.ndim == 3 else np.s_[:WARM_ORDER, :WARM_ORDER]
            corner = tuple(array[part].copy() for array in operands)
            self.wait()
            prepare(corner)()

    def judged(self, operation: str, operands: tuple, answer: tuple) -> dict:
        residual, orthogonality = errors(self.xp, operation, operands, answer)
        limit = WRONG_IN_SINGLE_ABOVE if operands[0].dtype == np.float32 else WRONG_ABOVE
        right = residual < limit and (orthogonality or 0) < limit
        return {"residual": residual, "orthogonality": orthogonality, "right": right}

    def time_peer(self, entry: dict, library: Library, row: Row, operands: tuple) -> None:
        prepare = partial(library.prepared, row.operation)
        self.warm_up(prepare, library.name, row.operation, operands)
        samples, answer = self.sampled(prepare(operands), SLOW_SECONDS)
        entry.update(seconds=statistics.median(samples), samples=samples, default=library.is_default)
        entry.update(self.judged(row.operation, operands, library.common(self.xp, row.operation, answer)))
        self.wait()

    def time_cusolve(self, entry: dict, operation: str, options: dict, operands: tuple, once: bool) -> None:
        command = operation.partition("_")[0].replace("lstsq", "solve")
        if command in ("cholesky", "lu", "qr"):
            command, options = "factor", {**options, "method": command}
        if operation == "eig_tenth":
            options = {"smallest": len(operands[0]) // 10}
        call = partial(cusolve_cli.func, command) if command in FUNCTIONS else getattr(cusolve_cli, command)
        function = partial(call, device="gpu" if self.gpu else "cpu", **options)
        reports = []

        def run(arrays: tuple) -> dict:
            try:
                result = function(*arrays)
            except InaccurateError as error:
                result = error.result
            self.wait()
            # Reading the report lists a figure for each member of a stack, which is no part of the call.
            reports.append(object.__getattribute__(result, "report"))
            return result.arrays

        if once:
            self.warm_up(lambda corner: partial(run, corner), "cusolve", operation, operands)
        calls, arrays = self.sampled(partial(run, operands), 0 if once else 4 * SLOW_SECONDS)
        timed, last = reports[-len(calls) :], reports[-1]
        samples = [report["seconds"]["compute"] for report in timed]
        phases = {name: statistics.median(report["seconds"][name] for report in timed) for name in PHASES}
        entry.update(seconds=phases["compute"], samples=samples, default=True, phases=phases)
        entry.update(call_seconds=statistics.median(calls), check_share=phases["check"] / phases["compute"])
        entry.update({key: last[key] for key in ("status", "method", "routines", "error")})
        entry["counts"] = {key: value for key, value in last["details"].items() if type(value) is int}
        entry["attempts"] = last["details"].get("attempts", [])
        answer = tuple(arrays[name] for name in ARRAY_ORDER if name in arrays)
        entry.update(self.judged(operation, operands, answer))


def measure_row(bench: Bench, row: Row, libraries: list[Library], arguments: argparse.Namespace) -> dict:
    shape = small_shape(row.shape) if arguments.small else row.shape
    result = {"row": row.name, "operation": row.operation, "kind": row.kind, "shape": shape}
    result |= {"group": row.group, "dtype": row.dtype, "target": row.target, "times": {}}
    say(f"\n{row.name}: {row.kind}, {' × '.join(map(str, shape))}")
    operands = make_operands(bench.xp, row, shape)

    def measure(name: str, timer, *given) -> None:
        entry = result["times"][name] = {}
        try:
            timer(entry, *given)
        except Exception as error:
            entry["failure"] = described(error)
        say(line_of(name, entry))
        bench.release()

    measure("cusolve", bench.time_cusolve, row.operation, row.options, operands, row.group == "hard")
    if row.operation == "svd_largest" and FULL_SVD in arguments.peers:
        measure(FULL_SVD, bench.time_cusolve, "svd", {}, operands, True)
    scipy_too = row.scipy_is_quick or arguments.scipy_everywhere or not bench.gpu
    for library in libraries if row.group == "main" else []:
        if library.takes(row.operation, shape) and (library.name != "scipy" or scipy_too):
            measure(library.name, bench.time_peer, library, row, operands)
            library.release()
    return result


def compare(result: dict, row: Row, earlier: list[dict]) -> None:
    times = {name: entry for name, entry in result["times"].items() if "seconds" in entry}
    ours = times.pop("cusolve", None)
    if ours is None:
        return
    if defaults := {name: entry["seconds"] for name, entry in times.items() if entry["default"]}:
        fastest = min(defaults, key=defaults.get)
        result.update(fastest_peer=fastest, ratio=defaults[fastest] / ours["seconds"])
        result["ratio_whole_call"] = defaults[fastest] / ours["call_seconds"]
        result["met"] = result["ratio_whole_call" if row.whole_call else "ratio"] >= row.target and is_sound(
            ours
        )
    for other in earlier:
        if other["row"] == row.against and (seconds := other["times"].get("cusolve", {}).get("seconds")):
            result.update(against=row.against, slowdown=ours["seconds"] / seconds)
    if verdict := verdict_of(result):
        say(f"  => {verdict}")


def is_sound(entry: dict) -> bool:
    return entry.get("status") == "ok" and entry.get("right", False)


def verdict_of(result: dict) -> str:
    if "ratio" in result:
        outcome = "met" if result["met"] else "MISSED"
        return (
            f"{result['ratio']:.2f}× {result['fastest_peer']}, target {result['target']:g}×: {outcome} "
            f"(whole call {result['ratio_whole_call']:.2f}×)"
        )
    if "slowdown" in result:
        return f"{result['slowdown']:.2f} times the time of {result['against']}, limit {MOST_SLOWDOWN}"
    return ""


def line_of(name: str, entry: dict) -> str:
    parts = [f"  {name:10}"]
    if "seconds" in entry:
        parts.append(f"{entry['seconds']:9.4f} s  n={len(entry['samples'])}")
    if "residual" in entry:
        parts.append(f"residual {entry['residual']:.1e}")
        parts += [] if entry["orthogonality"] is None else [f"orth {entry['orthogonality']:.1e}"]
        parts += [] if entry["right"] else ["WRONG"]
    if entry.get("default") is False:
        parts.append("(not a default)")
    if "phases" in entry:
        phases = entry["phases"]
        counts = "".join(f" {key}={value}" for key, value in entry["counts"].items())
        parts.append(f"{entry['status']} by {entry['method']}{counts}")
        parts.append(
            f"read {phases['read']:.4f} check {phases['check']:.4f} ({entry['check_share']:.0%}) "
            f"call {entry['call_seconds']:.4f}"
        )
        parts += [f"[{attempt['method']}: {attempt['problem']}]" for attempt in entry["attempts"]]
    return "  ".join(parts + ([f"FAILED: {entry['failure']}"] if "failure" in entry else []))


def print_summary(results: list[dict]) -> None:
    say(f"\n{'row':16} {'cusolve':>9} {'check':>6}  outcome")
    for result in results:
        ours = result["times"].get("cusolve", {})
        if "seconds" not in ours:
            say(f"{result['row']:16} FAILED")
            continue
        state = f"{ours['status']} by {ours['method']}" + ("" if ours.get("right") else ", NOT CONFIRMED")
        figures = f"{ours['seconds']:7.4f} s {ours['check_share']:6.0%}"
        say(f"{result['row']:16} {figures}  {state}  {verdict_of(result)}".rstrip())


def described(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]} ({places})"


def say(line: str) -> None:
    print(line, flush=True)


def load_libraries(names: list[str], gpu: bool) -> list[Library]:
    libraries = []
    for name in filter(names.__contains__, LIBRARIES):
        try:
            libraries.append(LIBRARIES[name](gpu))
        except Exception as error:  # A missing or broken installation raises errors of many types.
            say(f"{name} is skipped: {' '.join(str(error).split())[:200]}")
    return libraries


def parse_arguments() -> argparse.Namespace:
    peers = [*LIBRARIES, FULL_SVD]
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], epilog=f"Rows: {', '.join(row.name for row in ROWS)}."
    )
    parser.add_argument("--rows", default="*", help="names, globs or groups (main, ranks, hard), by commas")
    parser.add_argument("--peers", default=",".join(peers), help="none, or some of: %(default)s")
    parser.add_argument("--scipy-everywhere", action="store_true", help="also where SciPy takes minutes")
    parser.add_argument("--repeat", type=int, default=7, help="the most samples of a fast call")
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if there is one")
    parser.add_argument("--small", action="store_true", help="tiny matrices, to try the script itself")
    parser.add_argument("--json", type=Path, help="write every figure to this file, after each row")
    arguments = parser.parse_args()

    arguments.peers = [] if arguments.peers == "none" else arguments.peers.split(",")
    if unknown := set(arguments.peers) - set(peers):
        parser.error(f"there is no peer {unknown.pop()}")
    chosen = set()
    for pattern in arguments.rows.split(","):
        matches = {row.name for row in ROWS if pattern == row.group or fnmatch.fnmatch(row.name, pattern)}
        if not matches:
            parser.error(f"no row matches {pattern}")
        chosen |= matches
    chosen |= {row.against for row in ROWS if row.name in chosen}
    arguments.rows = [row for row in ROWS if row.name in chosen]
    return arguments


def main() -> int:
    arguments, started = parse_arguments(), time.perf_counter()
    warnings.simplefilter("ignore", cusolve_cli.CusolveWarning)
    gpu = arguments.device == "gpu" or (arguments.device is None and bool(discovery.gpus()))
    libraries = load_libraries(arguments.peers, gpu)
    bench = Bench(gpu, arguments.repeat)
    machine = {"gpu": discovery.gpus()[0].name if gpu else None, "cores": usable_cores()}
    machine |= {library.name: library.version for library in libraries}
    say(", ".join(f"{key} {value}" for key, value in machine.items()))

    results: list[dict] = []
    for row in arguments.rows:
        try:
            result = measure_row(bench, row, libraries, arguments)
            compare(result, row, results)
        except Exception as error:
            result = {"row": row.name, "times": {}, "failure": described(error)}
            say(f"  FAILED: {result['failure']}")
        results.append(result)
        if arguments.json:
            arguments.json.write_text(json.dumps(json_value({"machine": machine, "rows": results}), indent=1))
    print_summary(results)
    say(f"\n{time.perf_counter() - started:.0f} s in all")
    return 0 if all(is_sound(result["times"].get("cusolve", {})) for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
