"""Draw the SVD rows of a peers.py run, as the README shows them.

python benchmarks/plot_peers.py peers.json docs/peers.svg
"""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

BARS = {
    "cusolve": ("cusolve", "#2e8b3d"),
    "cupy": ("CuPy", "#5b7fa6"),
    "torch": ("PyTorch", "#d9915a"),
    "jax": ("JAX", "#9a86b8"),
    "jax-polar": ("JAX, polar (not its default)", "#cfc5de"),
    "scipy": ("SciPy, on the CPU", "#a5a5a5"),
}


def label_of(row: dict) -> str:
    *stack, m, n = row["shape"]
    size = f"{m}²" if m == n else f"{m:,} × {n}"
    kind = row["kind"].replace("gaussian", "Gaussian")
    kind += "\nin single" * (row.get("dtype") == "float32")
    return f"{stack[0]:,} of {size}\n{kind}" if stack else f"{size}\n{kind}"


def draw(run: dict) -> Figure:
    rows = [row for row in run["rows"] if row.get("operation") == "svd" and "ratio" in row]
    if not rows:
        raise SystemExit("The run has no SVD row with a peer in it.")
    timed = [{name: one for name, one in row["times"].items() if "seconds" in one} for row in rows]
    names = [name for name in BARS if any(name in times for times in timed)]
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes, width = figure.subplots(), 0.84 / len(names)
    for place, name in enumerate(names):
        seconds = [times[name]["seconds"] if name in times else np.nan for times in timed]
        label, color = BARS[name]
        bars = axes.bar(np.arange(len(rows)) + place * width, seconds, width, label=label, color=color)
        if name == "cusolve":
            ratios = [f"{row['ratio']:.{0 if row['ratio'] >= 20 else 1}f}×" for row in rows]
            axes.bar_label(bars, ratios, padding=2, color=color, fontsize=8, weight="bold", rotation=90)
    axes.set_xticks(np.arange(len(rows)) + (len(names) - 1) * width / 2, map(label_of, rows))
    axes.set(yscale="log", ylabel="seconds (less is better)")
    axes.spines[["top", "right"]].set_visible(False)
    device = run["machine"]["gpu"] or "the CPU"
    axes.set_title(
        f"SVD, in double precision unless marked, on {device}\n(×: cusolve's speed over the fastest default)"
    )
    figure.legend(loc="outside lower center", ncols=len(names), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("json", type=Path, help="written by peers.py --json")
    parser.add_argument("plot", help="a .png, .svg or .pdf file")
    arguments = parser.parse_args()
    draw(json.loads(arguments.json.read_text())).savefig(arguments.plot, dpi=130, facecolor="white")


if __name__ == "__main__":
    main()
