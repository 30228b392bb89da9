"""The two-stage eigensolver on a GPU: the time of each stage, where it overtakes syevd, and hard matrices.

python benchmarks/two_stage.py [stages] [crossover] [hard] [--orders 4096,8192] [--dtypes d,D,f,F]
"""

import argparse
import sys
import time
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

import cupy
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import cusolve_cli
from cusolve_cli.methods.dense.two_stage import BandReduction, BulgeChase, Tridiagonal

STAGES = {
    "band": (BandReduction, "__init__"),
    "chase": (BulgeChase, "__init__"),
    "values": (Tridiagonal, "__init__"),
    "vectors": (Tridiagonal, "vectors"),
    "back through chase": (BulgeChase, "transform_back"),
    "back through band": (BandReduction, "transform_back"),
}


def gaussian(n: int, dtype: str):
    g = cupy.random.RandomState(0).standard_normal((n, n))
    return ((g + g.T) + 1j * (g - g.T) if dtype in "FD" else g + g.T).astype(dtype, copy=False)


def hard_matrices(n: int, dtype: str):
    g, steps, far = gaussian(n, dtype), cupy.arange(n), 1e200 if dtype in "dD" else 1e25
    yield "gaussian", g
    kept = (steps % 7 > 0) & (steps // 100 % 3 != 1)
    yield "zero columns and panels", g * (kept & kept[:, None])
    yield "block-diagonal", g * (steps // 100 == steps[:, None] // 100)
    yield "diagonal", cupy.diag(g.diagonal())
    yield "rank one", cupy.outer(g[0], g[0].conj())
    glue = cupy.diag(cupy.where(steps[1:] % 21, 1, 1e-10), 1)
    yield "glued Wilkinson", cupy.diag(abs(steps % 21 - 10)) + glue + glue.T
    yield "tight clusters", cupy.diag(steps % 3) + 1e-13 * g
    scale = cupy.asarray(np.geomspace(1, far**-0.5, n))
    yield "graded", g * scale * scale[:, None]
    yield "huge", g * far
    yield "tiny", g / far


def seconds(call) -> tuple[float, object]:
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    result = call()
    cupy.cuda.Device().synchronize()
    return time.perf_counter() - start, result


def best(a, method: str, **options) -> tuple[float, dict]:
    """The least of three whole calls, or the second of two slow ones."""
    call, times = lambda: cusolve_cli.eig(a, method=method, device="gpu", **options).report, []
    while len(times) < 2 or (len(times) < 3 and times[-1][0] < 1):
        times.append(seconds(call))
    return min(times, key=lambda timed: timed[0])


def stages(n: int, dtype: str) -> None:
    a, times = gaussian(n, dtype), defaultdict(list)
    originals = {stage: getattr(*place) for stage, place in STAGES.items()}
    whole, report = best(a, "two-stage")
    for stage, (owner, name) in STAGES.items():

        def timed(*arguments, stage=stage):
            spent, result = seconds(partial(originals[stage], *arguments))
            times[stage].append(spent)
            return result

        setattr(owner, name, timed)
    cusolve_cli.eig(a, method="two-stage", device="gpu")
    for stage, (owner, name) in STAGES.items():
        setattr(owner, name, originals[stage])
    parts = ", ".join(f"{stage} {sum(spent):.4f}" for stage, spent in times.items())
    errors = ", ".join(f"{check['value']:.0e}" for check in report["checks"])
    print(f"{n} {a.dtype}: whole call {whole:.4f} s; {parts}; checks {errors}")


def crossover(n: int, dtype: str) -> None:
    a = gaussian(n, dtype)
    for values_only in (False, True):
        ours, theirs = (best(a, method, values_only=values_only)[0] for method in ("two-stage", "syevd"))
        job = f"{n} {a.dtype}" + ", values" * values_only
        print(f"{job}: {ours:.4f} s, syevd {theirs:.4f} s, {theirs / ours:.2f}×")


def hard(n: int, dtype: str) -> None:
    usual = None
    for name, a in hard_matrices(n, dtype):
        spent, report = best(a.astype(dtype, copy=False), "two-stage")
        usual = usual or spent
        errors = ", ".join(f"{check['value']:.0e}" for check in report["checks"])
        job = f"{n} {np.dtype(dtype)}, {name}"
        print(f"{job}: {report['status']}, {spent / usual:.2f} of the time; checks {errors}")


def main() -> None:
    parts = {part.__name__: part for part in (stages, crossover, hard)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--orders", default="4096,8192")
    parser.add_argument("--dtypes", default="d", help="NumPy's letters, by commas")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cusolve_cli.CusolveWarning)
    for part in arguments.parts or parts:
        for dtype in arguments.dtypes.split(","):
            for n in map(int, arguments.orders.split(",")):
                parts[part](n, dtype)
                cupy.get_default_memory_pool().free_all_blocks()


if __name__ == "__main__":
    main()
