"""Show a run's records as they arrive. Warnings and errors always go to standard error."""

import sys
from dataclasses import dataclass
from typing import TextIO

from cusolve_cli.report.progress import Bar, LiveLine, Phases
from cusolve_cli.report.record import Record
from cusolve_cli.report.summary import Summary, heading_line, record_line
from cusolve_cli.report.table import input_name, plan_table, result_table
from cusolve_cli.report.text import is_terminal, json_line, print_error, print_warning, write_line

_MOST_LINES_ON_A_TERMINAL = 40


@dataclass(frozen=True)
class Style:
    stream: TextIO
    """For the table or the JSON: standard output, unless the result itself goes there."""
    as_json: bool
    quiet: bool
    dry_run: bool

    @property
    def live(self) -> bool:
        return not self.quiet and not self.dry_run and is_terminal(sys.stderr)


def _show_in_full(record: Record, style: Style) -> None:
    """Its JSON, its plan or its table."""
    if style.as_json:
        write_line(json_line(record), style.stream)
    elif not style.quiet and record["status"] in ("ok", "inaccurate"):
        write_line((plan_table if style.dry_run else result_table)(record, style.stream), style.stream)


class OneDisplay:
    def __init__(self, style: Style, title: str, typed_input: bool) -> None:
        self._style = style
        self._phases = Phases(title)
        # The live line would erase what the user types.
        self._line = LiveLine(self._phases.render if style.live and not typed_input else None)

    def phase(self, name: str) -> None:
        if name == "write" and self._style.stream is not sys.stdout:
            self._line.close()  # The result is about to be printed.
        self._phases.phase = name
        self._line.draw()

    def show(self, record: Record) -> None:
        self._line.close()
        _show_in_full(record, self._style)
        _show_remarks(record, among_many=False)

    def close(self) -> None:
        self._line.close()


class ManyDisplay:
    def __init__(self, style: Style, summary: Summary) -> None:
        self._style = style
        self._summary = summary
        self._bar = Bar(summary.command, summary.count) if style.live else None
        self._line = LiveLine(self._bar.render if self._bar else None)
        # Thousands of lines would only push the errors off the screen.
        fits = summary.count <= _MOST_LINES_ON_A_TERMINAL or not style.stream.isatty()
        self._one_line_each = fits and not style.quiet

    def phase(self, name: str) -> None:
        """The bar stands for the inputs' own phases, so this is a wait that holds up the whole run."""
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
                _show_in_full(record, style)
                _show_remarks(record, among_many=True)
        elif self._one_line_each or record["error"] or record["warnings"]:
            with self._line.erased():
                if self._one_line_each and first:
                    write_line(heading_line(style.stream), style.stream)
                if self._one_line_each:
                    write_line(record_line(record, style.stream), style.stream)
                _show_remarks(record, among_many=True)

    def close(self) -> None:
        """Also after Ctrl-C, to say how far the run came."""
        self._line.close()
        style = self._style
        if not style.quiet and not style.dry_run:
            stream = sys.stderr if style.as_json else style.stream
            write_line(("\n" if self._summary.statuses else "") + self._summary.table(stream), stream)


def _show_remarks(record: Record, among_many: bool) -> None:
    for warning in record["warnings"]:
        print_warning(_naming_input(record, warning))
    if record["error"]:
        # An error names its own subject, which may be B or the result: among many, that is not enough.
        print_error(_naming_input(record, record["error"]) if among_many else record["error"])


def _naming_input(record: Record, message: str) -> str:
    path = str(record["input"]["path"])
    named = ("standard input" if path == "-" else path).lower() in message.lower()
    return message if named else f"{input_name(record)}: {message}"
