"""Show a run of `bench`: its progress, its table, the size from which a GPU wins, and the plot."""

import contextlib
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TextIO

from cusolve_cli.bench.baseline import Baseline
from cusolve_cli.bench.run import Bench, CaseRecord, case_name, exit_code, series_name, size_text
from cusolve_cli.bench.timing import work_of
from cusolve_cli.report import text
from cusolve_cli.report.export import reporting
from cusolve_cli.report.plot import figure_at
from cusolve_cli.report.text import counted, labelled, listed, plain, styled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "osD^v"


def show_run(
    bench: Bench, baseline: Baseline | None, report: str | None, as_json: bool, quiet: bool
) -> list[CaseRecord]:
    """Time the cases, show each and add it to the report, and return their records."""
    for remark in [*(baseline.remarks_on(bench.planned) if baseline else []), *bench.warnings]:
        text.print_warning(remark)
    records: list[CaseRecord] = []
    errors: list[str | None] = []

    def progress(columns: int) -> str:
        number = min(len(records) + 1, count := len(bench.planned))
        title = f"{number} of {count}: {case_name(bench.planned[number - 1])}"
        return text.doing_text(title, "timing", columns)

    line = text.LiveLine(progress, not quiet)
    try:
        with reporting(report) if report else contextlib.nullcontext(lambda record: None) as add:
            for record in bench.records():
                if exit_code(record):
                    errors.append(f"{case_name(record)}: {record['error']}")
                errors.append(baseline.judge(record) if baseline else None)
                records.append(record)
                add(record)
                if as_json:
                    with line.erased():
                        text.write_line(text.json_line(record), sys.stdout)
    finally:
        # After Ctrl-C too: what was measured is worth seeing.
        line.close()
        if records and not (as_json or quiet):
            text.write_line(_machine_lines(bench.machine, sys.stdout) + "\n", sys.stdout)
            text.write_line(results_table(records, sys.stdout), sys.stdout)
    for warning in dict.fromkeys(warning for record in records for warning in record["warnings"]):
        text.print_warning(warning)
    for error in filter(None, errors):
        text.print_error(error)
    if not any(record["samples"] or exit_code(record) for record in records):
        text.print_warning(f"No case was timed. {records[0]['error']}")
    return records


def _grouped(records: list[CaseRecord], name_of: Callable[[CaseRecord], str]) -> dict[str, list[CaseRecord]]:
    groups: dict[str, list[CaseRecord]] = {}
    for record in records:
        groups.setdefault(name_of(record), []).append(record)
    return groups


def crossovers(series: list[CaseRecord]) -> list[str]:
    """Say from which size each GPU beats the CPU. The series ascends in size."""
    compared = _grouped([record for record in series if record["speedup"]], lambda record: record["device"])
    return [
        f"{device} wins {_where_it_wins(records, 'speedup')}; "
        f"with transfer, {_where_it_wins(records, 'speedup_with_transfer')}."
        for device, records in compared.items()
    ]


def _where_it_wins(records: list[CaseRecord], field: str) -> str:
    """Name the sizes that win. A win counts as the start only if no larger size loses."""
    wins = [size_text(record) for record in records if record[field] > 1]
    start = max((place + 1 for place, record in enumerate(records) if record[field] <= 1), default=0)
    if start == len(records):
        return f"only at {', '.join(wins)}" if wins else "at no size compared"
    return f"from {size_text(records[start])} up" if start else "at every size compared"


def _time(seconds: float) -> str:
    """Format three digits even below a millisecond, where a table of small sizes lives."""
    return f"{_three_digits(seconds)} s" if seconds >= 0.9995 else f"{_three_digits(seconds * 1000)} ms"


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _ratio(value: float) -> str:
    return f"{_three_digits(value)}x"


_NAMES = ("size", "device", "method")
_COLUMNS: tuple[tuple[str, str, Callable[[Any], str]], ...] = (
    ("median", "median_seconds", _time),
    ("spread", "spread", "{:.0%}".format),
    ("runs", "samples", lambda samples: str(len(samples))),
    ("+transfer", "with_transfer_seconds", _time),
    ("GFLOP/s", "gflops", _three_digits),
    ("speed-up", "speedup", _ratio),
    ("+transfer", "speedup_with_transfer", _ratio),
    ("residual", "residual", "{:.1e}".format),
    ("baseline", "slowdown_percent", "{:+.0f}%".format),
)


def _machine_lines(machine: dict[str, Any], stream: TextIO) -> str:
    threads = counted(machine["threads"], "thread") if machine["threads"] else "unknown threads"
    rows = [("cpu", f"{machine['cpu']}, {threads} on {counted(machine['cores'], 'core')}")]
    if machine["gpu"]:
        driver = " ".join(filter(None, ["driver", machine["driver"], f"for CUDA {machine['driver_cuda']}"]))
        rows.append(("gpu", f"{machine['gpu']}, {driver}"))
    names = {"cusolver": "cuSOLVER", "cupy": "CuPy", "blas": "BLAS", "scipy": "SciPy", "numpy": "NumPy"}
    rows.append(("with", listed(f"{name} {machine[key]}" for key, name in names.items() if machine[key])))
    return labelled(rows, stream, label_width=4)


def results_table(records: list[CaseRecord], stream: TextIO) -> str:
    columns = [column for column in _COLUMNS if any(_shown(record, column[1]) for record in records)]
    heading = [*_NAMES, *(title for title, _, _ in columns)]

    def cells(record: CaseRecord) -> list[str]:
        figures = [format(record[key]) if _shown(record, key) else "-" for _, key, format in columns]
        return [size_text(record), record["device"], record["method"] or "-", *figures]

    widths = [max(map(len, column)) for column in zip(heading, *map(cells, records), strict=True)]

    def aligned(row: list[str]) -> str:
        pads = [str.ljust] * len(_NAMES) + [str.rjust] * len(columns)
        return "  " + "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=False))

    def lines(name: str, series: list[CaseRecord]) -> Iterator[str]:
        yield styled(name, "bold", stream)
        yield styled(aligned(heading), "dim", stream)
        for record in series:
            if not record["samples"]:
                yield f"{aligned(cells(record)[:2])}  {record['status']}: {plain(record['error'])}"
                continue
            marks = [] if record["status"] == "ok" else [record["status"]]
            marks += ["regression"] if record.get("regression") else []
            yield "  ".join([aligned(cells(record)), *(styled(mark, "red", stream) for mark in marks)])
        yield from (f"  {sentence}" for sentence in crossovers(series))

    return "\n\n".join("\n".join(lines(*group)) for group in _grouped(records, series_name).items())


def _shown(record: CaseRecord, key: str) -> bool:
    no_transfer = key == "with_transfer_seconds" and record["device"] == "cpu"
    return record.get(key) not in (None, []) and not no_transfer


def save_plot(path: str, records: list[CaseRecord]) -> None:
    """Plot time and speed-up against size. There is at least one record, and all ended ok."""
    compared = any(record["speedup"] for record in records)
    devices = sorted({record["device"] for record in records})
    markers = dict(zip(devices, itertools.cycle(_MARKERS)))
    with figure_at(path, (11 if compared else 8, 4.8)) as figure:
        panels = figure.subplots(1, 1 + compared, squeeze=False)[0]
        for number, (name, series) in enumerate(_grouped(records, series_name).items()):
            for device, points in _grouped(series, lambda record: record["device"]).items():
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
        cpu = f"{machine['cpu']} ({machine['threads']} threads)" if "cpu" in devices else None
        figure.suptitle(" against ".join(filter(None, [machine["gpu"], cpu])), fontsize="medium")
        figure.legend(loc="outside right center", fontsize="x-small", frameon=False)


def _order(record: CaseRecord) -> float:
    """The order of the square matrix that takes as much work."""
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
