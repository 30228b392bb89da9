"""Show many inputs: a line for each or a progress bar, and a summary at the end."""

import os
import sys
import time
from collections import Counter
from typing import TextIO

from cusolve_cli.errors import EXIT_CODES
from cusolve_cli.report.record import Record
from cusolve_cli.report.table import Style, input_name, show_in_full, show_remarks, status_text
from cusolve_cli.report.text import (
    LiveLine,
    counted,
    labelled,
    listed,
    plain,
    print_warning,
    seconds_text,
    styled,
    write_line,
)

_MOST_LINES_ON_A_TERMINAL = 40
_LISTED_FAILURES = 10
_COLUMNS = "{:<12} {:<11} {:<6} {:>8} {:>8}  {}"
_STATUS_WIDTH = len("unavailable")
_TITLES = ("shape", "method", "device", "residual", "time", "input")
_HEADING = f"{'status':{_STATUS_WIDTH}} {_COLUMNS.format(*_TITLES)}"


class ManyDisplay:
    """Shows a run of many inputs."""

    def __init__(self, style: Style, summary: "Summary") -> None:
        self._style = style
        self._summary = summary
        self._bar = _Bar(summary.command, summary.count) if style.live else None
        self._line = LiveLine(self._bar.render if self._bar else None)
        # Thousands of lines would only push the errors off the screen.
        fits = summary.count <= _MOST_LINES_ON_A_TERMINAL or not style.stream.isatty()
        self._one_line_each = fits and not style.quiet

    def phase(self, name: str) -> None:
        """Report a wait that holds up the whole run. The inputs' own phases are not shown."""
        with self._line.erased():
            print_warning(f"The run is {name}.")

    def show(self, record: Record) -> None:
        style = self._style
        first = not self._summary.statuses
        self._summary.add(record)
        if self._bar is not None:
            self._bar.advance(record["status"] == "ok")
        if style.as_json or style.dry_run:
            with self._line.erased():
                show_in_full(record, style)
                show_remarks(record, among_many=True)
        elif self._one_line_each or record["error"] or record["warnings"]:
            with self._line.erased():
                if self._one_line_each and first:
                    write_line(styled(_HEADING, "dim", style.stream), style.stream)
                if self._one_line_each:
                    write_line(record_line(record, style.stream), style.stream)
                show_remarks(record, among_many=True)

    def close(self) -> None:
        """Print the summary. After Ctrl-C it says how far the run came."""
        self._line.close()
        style = self._style
        if not style.quiet and not style.dry_run:
            stream = sys.stderr if style.as_json else style.stream
            write_line(("\n" if self._summary.statuses else "") + self._summary.table(stream), stream)


def record_line(record: Record, stream: TextIO) -> str:
    """Format one input's line. The name comes last, so that a long one leaves the columns in place."""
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
            folder = os.path.commonpath(self.folders) or os.curdir
            rows.append(("results", listed([os.path.join(folder, "")])))
        rows += [(status, listed([name])) for status, name in self.failures]
        if unlisted := done - self.statuses["ok"] - len(self.failures):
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


class _Bar:
    """Renders the live line of many inputs."""

    def __init__(self, title: str, total: int) -> None:
        from rich import progress
        from rich.console import Console

        self._console = Console(stderr=True, highlight=False)
        self._progress = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left{task.fields[trouble]}", markup=False),
            console=self._console,
        )
        self._task = self._progress.add_task(title, total=total, trouble="")
        self._troubles = 0

    def advance(self, ok: bool) -> None:
        self._troubles += not ok
        trouble = f", {self._troubles:,} not ok" if self._troubles else ""
        self._progress.update(self._task, advance=1, trouble=trouble)

    def render(self, columns: int) -> str:
        with self._console.capture() as capture:
            self._console.print(self._progress.get_renderable(), width=columns)
        return capture.get().partition("\n")[0]
