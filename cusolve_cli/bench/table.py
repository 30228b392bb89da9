"""The table of a run: the machine, then each operation by size and device."""

from collections.abc import Callable, Iterator
from typing import Any, TextIO

from cusolve_cli.bench.machine import Machine
from cusolve_cli.bench.series import CaseRecord, crossovers, grouped, series_name, size_text
from cusolve_cli.report.text import counted, labelled, listed, plain, styled


def _time(seconds: float) -> str:
    """Three digits even below a millisecond, where a table of small sizes lives."""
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


def machine_lines(machine: Machine, stream: TextIO) -> str:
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
        figures = [text(record[key]) if _shown(record, key) else "-" for _, key, text in columns]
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
            marks = [record["status"]] * (record["status"] != "ok")
            marks += ["regression"] * record.get("regression", False)
            yield "  ".join([aligned(cells(record)), *(styled(mark, "red", stream) for mark in marks)])
        yield from (f"  {sentence}" for sentence in crossovers(series))

    return "\n\n".join("\n".join(lines(*group)) for group in grouped(records, series_name).items())


def _shown(record: CaseRecord, key: str) -> bool:
    no_transfer = key == "with_transfer_seconds" and record["device"] == "cpu"
    return record.get(key) not in (None, []) and not no_transfer
