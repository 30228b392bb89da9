"""Many inputs, for people: one line each, and a summary at the end."""

import os
import time
from collections import Counter
from typing import TextIO

from cusolve_cli.errors import EXIT_CODES
from cusolve_cli.report.record import Record
from cusolve_cli.report.table import input_name, status_text
from cusolve_cli.report.text import counted, labelled, listed, plain, seconds_text, styled

_LISTED_FAILURES = 10
_COLUMNS = "{:<12} {:<11} {:<6} {:>8} {:>8}  {}"
_STATUS_WIDTH = len("unavailable")


def heading_line(stream: TextIO) -> str:
    titles = _COLUMNS.format("shape", "method", "device", "residual", "time", "input")
    return styled(f"{'status':{_STATUS_WIDTH}} {titles}", "dim", stream)


def record_line(record: Record, stream: TextIO) -> str:
    """The name comes last, so that a long one leaves the columns in place."""
    shape, residual = record["input"]["shape"], record["residual"]
    columns = _COLUMNS.format(
        "x".join(map(str, shape)) if shape else "-",
        record["method"] or "-",
        record["device"] or "-",
        "-" if residual is None else f"{residual:.1e}",
        "resumed" if record.get("resumed") else seconds_text(record["seconds"]["total"]),
        input_name(record),
    )
    return f"{status_text(record['status'], stream, _STATUS_WIDTH)} {plain(columns)}"


class Summary:
    """Running totals of a run. It keeps no records."""

    def __init__(self, command: str, count: int, passed_over: int) -> None:
        self.command = command
        self.count = count
        self.passed_over = passed_over
        self.statuses: Counter[str] = Counter()
        self.resumed = 0
        self.worst: tuple[float, str] | None = None
        self.failures: list[tuple[str, str]] = []
        self.folders: set[str] = set()
        self.started = time.perf_counter()

    def add(self, record: Record) -> None:
        self.statuses[record["status"]] += 1
        self.resumed += bool(record.get("resumed"))
        if record["output"] is not None:
            self.folders.add(os.path.dirname(record["output"]))
        residual = record["residual"]
        if residual is not None and (self.worst is None or residual > self.worst[0]):
            self.worst = (residual, input_name(record))
        if record["status"] != "ok" and len(self.failures) < _LISTED_FAILURES:
            self.failures.append((record["status"], input_name(record)))

    def table(self, stream: TextIO) -> str:
        done = self.statuses.total()
        counts = [f"{self.statuses[status]:,} {status}" for status in EXIT_CODES if self.statuses[status]]
        if done < self.count:
            counts.append(f"{self.count - done:,} not run")
        title = styled(f"{self.command} of {counted(self.count, 'input')}", "bold", stream)
        rows = []
        if self.resumed:
            rows.append(("resumed", f"{counted(self.resumed, 'result')} from an earlier run"))
        if self.passed_over:
            files = counted(self.passed_over, "file")
            rows.append(("passed over", f"{files}: hidden, of other kinds, or cusolve's own"))
        if self.worst is not None:
            rows.append(("worst", f"residual {self.worst[0]:.1e}, of {listed([self.worst[1]])}"))
        rows.append(("time", self._speed(done - self.resumed)))
        if self.folders:
            rows.append(
                ("results", listed([os.path.join(os.path.commonpath(self.folders) or os.curdir, "")]))
            )
        rows += [(status, listed([name])) for status, name in self.failures]
        unlisted = done - self.statuses["ok"] - len(self.failures)
        if unlisted:
            rows.append(("", f"and {unlisted:,} more: --report FILE lists them all"))
        return f"{title}: {', '.join(counts) or 'nothing to do'}\n{labelled(rows, stream, _STATUS_WIDTH)}"

    def _speed(self, computed: int) -> str:
        seconds = time.perf_counter() - self.started
        if not computed:
            return seconds_text(seconds)
        rate = computed / seconds
        if rate < 2:
            return f"{seconds_text(seconds)}, {seconds_text(1 / rate)} an input"
        return f"{seconds_text(seconds)}, {rate:,.{0 if rate >= 10 else 1}f} inputs a second"
