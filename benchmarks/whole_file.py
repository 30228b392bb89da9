"""Every matrix of one file in one command, as whole processes.

python benchmarks/whole_file.py checkpoint [--small]   a bfloat16 model, beside PyTorch and CuPy loops
python benchmarks/whole_file.py datasets [--small] [--scale-to 20000]   HDF5 datasets, beside one stack
"""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import h5py
import numpy as np

ROOT = Path(__file__).resolve().parent.parent
CUSOLVE = [sys.executable, "-m", "cusolve_cli"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path[1:]])}
# Width, width of the keys and values, width of the MLP, vocabulary and layers. The first is Llama 3.2 1B's
# but for its vocabulary, and has 1.04 billion parameters.
MODELS = {"full": (2048, 512, 8192, 32_000, 16), "small": (128, 32, 512, 1000, 2)}
# Each maps the file, as the safetensors library does, widens on the device, checks nothing and saves a table.
PEER = """
import json, sys
import numpy as np
{imports}
path, out = sys.argv[1:]
content = np.memmap(path, np.uint8, "c")
start = 8 + int(content[:8].view("<u8")[0])
with open(out, "w", buffering=1) as table:
    for name, entry in json.loads(bytes(content[8:start])).items():
        if len(entry["shape"]) == 2:
            first, last = entry["data_offsets"]
            bits = content[start + first : start + last].view(np.int16).reshape(entry["shape"])
            print(name, *({values}).tolist(), file=table)
"""
PEERS = {
    "torch": (
        "import torch",
        "torch.linalg.svdvals(torch.from_numpy(bits).cuda().view(torch.bfloat16).float())",
    ),
    "cupy": (
        "import cupy",
        "cupy.linalg.svd((cupy.asarray(bits).astype('i4') << 16).view('f4'), False, compute_uv=False)",
    ),
    "numpy": ("", "np.linalg.svd((bits.astype('i4') << 16).view('f4'), compute_uv=False)"),
}


def timed(command: list, folder: Path, limit: float | None = None) -> tuple[float, bool]:
    """The seconds that it took, and whether it ended by itself."""
    started = time.perf_counter()
    try:
        subprocess.run(command, cwd=folder, env=ENVIRONMENT, check=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return time.perf_counter() - started, False
    return time.perf_counter() - started, True


def shapes_of(size: str) -> dict[str, tuple[int, ...]]:
    width, keys, mlp, vocabulary, layers = MODELS[size]
    layer = {"q": (width, width), "k": (keys, width), "v": (keys, width), "o": (width, width)}
    layer |= {"gate": (mlp, width), "up": (mlp, width), "down": (width, mlp), "norm": (width,)}
    shapes = {f"layers.{n}.{name}.weight": shape for n in range(layers) for name, shape in layer.items()}
    return shapes | {"embed.weight": (vocabulary, width)}


def write_checkpoint(path: str, size: str, on_gpu: bool) -> None:
    """Each matrix is U diag(1/i) Vᵀ, rounded to bfloat16. They share U and V, with rows shuffled."""
    xp = importlib.import_module("cupy" if on_gpu else "numpy")
    rng, shapes, entries, end = np.random.default_rng(0), shapes_of(size), {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * int(np.prod(shape))
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    header, bases = json.dumps(entries).encode(), {}
    header += b" " * (-len(header) % 8)

    def basis(rows: int, columns: int):
        if (rows, columns) not in bases:
            bases[rows, columns] = xp.linalg.qr(xp.asarray(rng.standard_normal((rows, columns), np.float32)))[
                0
            ]
        return bases[rows, columns][xp.asarray(rng.permutation(rows))]

    with open(path, "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for shape in shapes.values():
            rank = min(shape)
            matrix = xp.ones(shape, np.float32)
            if len(shape) == 2:
                matrix = (basis(shape[0], rank) / xp.arange(1, rank + 1, dtype="f4")) @ basis(
                    shape[1], rank
                ).T
            bits = ((matrix.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
            file.write((bits.get() if on_gpu else bits).data)


def checkpoint(folder: Path, arguments: argparse.Namespace) -> None:
    size = "small" if arguments.small else "full"
    on_gpu = bool(importlib.util.find_spec("cupy")) and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    # In a process of its own, so that this one holds no GPU while the others are timed.
    maker = (
        f"import runpy; runpy.run_path({__file__!r})['write_checkpoint']('m.safetensors', {size!r}, {on_gpu})"
    )
    seconds, _ = timed([sys.executable, "-c", maker], folder)
    matrices = {name: shape for name, shape in shapes_of(size).items() if len(shape) == 2}
    parameters = sum(rows * columns for rows, columns in matrices.values())
    print(f"{len(matrices)} matrices of {parameters:,} parameters, written in {seconds:.1f} s", flush=True)

    flags = ["--values-only", "--table", "t.csv", "--report", "r.jsonl", "-q"]
    runs = [
        timed([*CUSOLVE, "svd", "m.safetensors:*.weight", *flags], folder)[0] for _ in range(arguments.repeat)
    ]
    records = [json.loads(line) for line in (folder / "r.jsonl").read_text().splitlines()]
    print(f"cusolve {min(runs):6.2f} s, the best of {[round(run, 2) for run in runs]}")
    print_phases(records)
    ours = np.loadtxt(
        folder / "t.csv", [("name", "U40"), ("value", float)], delimiter=",", skiprows=1, usecols=(1, 4)
    )
    ours = {name: ours["value"][ours["name"] == name] for name in matrices}
    print(
        f"  largest gap to 1/i: {max(abs(s - 1 / np.arange(1, len(s) + 1)).max() for s in ours.values()):.1e}"
    )

    for peer in arguments.peers.split(",") if arguments.peers else ["torch", "cupy"] if on_gpu else ["numpy"]:
        script = PEER.format(imports=PEERS[peer][0], values=PEERS[peer][1])
        command = [sys.executable, "-c", script, "m.safetensors", "peer.txt"]
        (folder / "peer.txt").write_text("")
        seconds, ended = timed(command, folder, arguments.peer_limit)
        lines = [line.split() for line in (folder / "peer.txt").read_text().split("\n")[:-1]]
        gap = max(
            (abs(np.array(values, float) - ours[name]).max() for name, *values in lines), default=np.nan
        )
        how = "" if ended else f"stopped after {len(lines)} of {len(matrices)} matrices, so more than "
        print(f"{peer:7} {seconds:6.2f} s: {how}{seconds / min(runs):.1f} times ours. Largest gap {gap:.1e}")


def print_phases(records: list[dict]) -> None:
    kinds = Counter(f"{record['status']} by {record['method']} on {record['device']}" for record in records)
    totals = {phase: sum(record["seconds"][phase] for record in records) for phase in records[0]["seconds"]}
    print(
        f"  {dict(kinds)}; seconds summed: { ({phase: round(total, 2) for phase, total in totals.items()}) }",
        flush=True,
    )


def datasets(folder: Path, arguments: argparse.Namespace) -> None:
    count = 20 if arguments.small else 2000
    stack = write_datasets(folder / "many.h5", count)
    with h5py.File(folder / "stack.h5", "w") as file:
        file["H"] = stack

    def seconds_of(spec: str, output: str, device: str) -> float:
        (folder / output).unlink(missing_ok=True)
        return timed([*CUSOLVE, "svd", spec, "-o", output, "--device", device, "-q"], folder)[0]

    for device in arguments.devices.split(","):
        turns = [
            (seconds_of("stack.h5", "one.h5", device), seconds_of("many.h5:/k*/H", "all.h5", device))
            for _ in range(arguments.repeat)
        ]
        whole, many = np.min(turns, axis=0)
        with h5py.File(folder / "one.h5") as one, h5py.File(folder / "all.h5") as groups:
            gap = abs(np.array([groups[f"k{k}/H/S"] for k in range(count)]) - one["S"]).max()
            used = [
                json.loads(file[name][()])["device"]
                for file, name in ((one, "report"), (groups, "k0/H/report"))
            ]
        print(
            f"--device {device}: one stack {whole:.2f} s on {used[0]}, "
            f"{count:,} datasets {many:.2f} s on {used[1]}: "
            f"{many / whole:.2f} times as long. Largest gap {gap:.1e}",
            flush=True,
        )
    if arguments.scale_to:
        write_datasets(folder / "many.h5", arguments.scale_to)
        more = seconds_of("many.h5:/k*/H", "all.h5", device)
        each = f"{1000 * more / arguments.scale_to:.2f} ms each, against {1000 * many / count:.2f} ms"
        print(f"{arguments.scale_to:,} datasets {more:.2f} s: {each}")


def write_datasets(path: Path, count: int) -> np.ndarray:
    stack = np.random.default_rng(0).standard_normal((count, 64, 64))
    with h5py.File(path, "w") as file:
        for k, matrix in enumerate(stack):
            file[f"k{k}/H"] = matrix
    return stack


def main() -> None:
    jobs = {"checkpoint": checkpoint, "datasets": datasets}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--small", action="store_true", help="sizes for a quick trial")
    parser.add_argument("--repeat", type=int, default=2, help="runs of cusolve, of which the fastest counts")
    parser.add_argument("--peers", help=f"some of {','.join(PEERS)}; by default those for this machine")
    parser.add_argument("--peer-limit", type=float, default=20, help="seconds after which a peer is stopped")
    parser.add_argument("--devices", default="auto", help="for datasets, such as auto,cpu")
    parser.add_argument("--scale-to", type=int, help="for datasets, a larger count to time too")
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="cusolve-"))
    try:
        jobs[arguments.job](folder, arguments)
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
