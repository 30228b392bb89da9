"""`--plot` for bench: time and speed-up against size."""

import itertools
import math
from typing import TYPE_CHECKING, Any

from cusolve_cli.bench.matrices import work_of
from cusolve_cli.bench.series import CaseRecord, grouped, series_name, size_text
from cusolve_cli.report.plot import figure_at

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "osD^v"


def save_plot(path: str, records: list[CaseRecord]) -> None:
    """Takes the records that ended ok, of which there is at least one."""
    compared = any(record["speedup"] for record in records)
    devices = sorted({record["device"] for record in records})
    markers = dict(zip(devices, itertools.cycle(_MARKERS)))
    with figure_at(path, (11 if compared else 8, 4.8)) as figure:
        panels = figure.subplots(1, 1 + compared, squeeze=False)[0]
        for number, (name, series) in enumerate(grouped(records, series_name).items()):
            for device, points in grouped(series, lambda record: record["device"]).items():
                style: dict[str, Any] = {"color": f"C{number % 10}", "marker": markers[device], "ms": 4}
                dashes = "--" if device == "cpu" and len(devices) > 1 else "-"
                _line(panels[0], points, "median_seconds", label=f"{name}, {device}", ls=dashes, **style)
                _line(panels[-1], points, "speedup", **style)
                _line(panels[-1], points, "speedup_with_transfer", ls=":", mfc="none", **style)
        panels[0].set_ylabel("median seconds of computing")
        if compared:
            panels[1].axhline(1, color="0.4", linewidth=0.8)
            panels[1].set_ylabel("speed-up over the CPU (dotted: with transfer)")
        for axes in panels:
            _frame(axes, records)
        machine = records[0]["machine"]
        hardware = [machine["gpu"], f"{machine['cpu']} ({machine['threads']} threads)" * ("cpu" in devices)]
        figure.suptitle(" against ".join(filter(None, hardware)), fontsize="medium")
        figure.legend(loc="outside right center", fontsize="x-small", frameon=False)


def _order(record: CaseRecord) -> float:
    """Of the square matrix that takes as much work."""
    return math.cbrt(work_of(tuple(record["shape"][-2:])))


def _line(axes: "Axes", records: list[CaseRecord], field: str, **style: Any) -> None:
    if points := [record for record in records if record[field]]:
        axes.plot([_order(record) for record in points], [record[field] for record in points], **style)


def _frame(axes: "Axes", records: list[CaseRecord]) -> None:
    sizes = {_order(record): size_text(record) for record in records}
    axes.set(xscale="log", yscale="log", xlabel="size")
    axes.set_xticks(list(sizes), list(sizes.values()), rotation=30, ha="right", fontsize="small")
    axes.set_xticks([], minor=True)
    axes.grid(color="0.9")
