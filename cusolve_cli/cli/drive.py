"""Run factor, solve, svd or eig: flags into a request, and its records onto the screen and into files."""

import contextlib
import dataclasses
import sys
from typing import TYPE_CHECKING, Any

from cusolve_cli.cli.exits import second_interrupt_kills
from cusolve_cli.errors import EXIT_CODES, CusolveError, UsageError
from cusolve_cli.options import Options, default_device
from cusolve_cli.report.record import ended_by, new_record
from cusolve_cli.report.summary import ManyDisplay, Summary
from cusolve_cli.report.table import OneDisplay, Style
from cusolve_cli.report.text import json_line, write_line
from cusolve_cli.runs.request import STANDARD_STREAM, Request

if TYPE_CHECKING:
    from cusolve_cli.cli.report_and_plot import ReportAndPlot
    from cusolve_cli.runs.run import Run


def run_command(
    command: str, flags: dict[str, Any], second: str | None = None, second_is_positional: bool = False
) -> None:
    as_json, quiet, report, plot = (flags.pop(name, None) for name in ("as_json", "quiet", "report", "plot"))
    request = _request(command, flags, second, second_is_positional)
    stream = sys.stderr if request.output == STANDARD_STREAM else sys.stdout
    files = None
    if report is not None or plot is not None:
        from cusolve_cli.cli.report_and_plot import ReportAndPlot

        files = ReportAndPlot(request, report, plot)
    with second_interrupt_kills():
        code = _run(request, Style(stream, as_json, quiet, request.dry_run), files)
    sys.exit(code)


def _request(command: str, flags: dict[str, Any], second: str | None, second_is_positional: bool) -> Request:
    device = default_device() if flags["device"] is None else flags["device"]
    devices = tuple(name.strip() for name in device.split(","))
    option_names = {field.name for field in dataclasses.fields(Options)}
    chosen = {name: value for name, value in flags.items() if name in option_names}
    try:
        options = Options(command, **{**chosen, "device": devices[0]})
    except UsageError as error:
        if flags["device"] is not None:
            raise
        Options(command, **{**chosen, "device": "auto"})  # Raises if the device is not the cause.
        raise UsageError(f"{error} The device comes from CUSOLVE_DEVICE={device}.") from error
    return Request(
        options,
        second=second,
        second_is_positional=second_is_positional,
        devices=devices if len(devices) > 1 else (),
        **{name: value for name, value in flags.items() if name not in option_names},
    )


def _run(request: Request, style: Style, files: "ReportAndPlot | None") -> int:
    from cusolve_cli.runs.run import Run  # Only now, so that --help and a usage error wait for no NumPy.

    codes: set[int] = set()
    try:
        run = Run(request)
        with (
            files.written(run) if files else contextlib.nullcontext() as add_to_files,
            contextlib.closing(_display(request, run, style)) as display,
            contextlib.closing(run.records(display.phase)) as records,
        ):
            for record in records:
                codes.add(EXIT_CODES[record["status"]])
                if add_to_files:
                    add_to_files(record)
                display.show(record)
    except CusolveError as error:
        if not codes and not isinstance(error, UsageError):
            _record_refusal(error, request, style, files)
        raise
    return max(codes, default=0)


def _display(request: Request, run: "Run", style: Style) -> OneDisplay | ManyDisplay:
    command = request.options.command
    if run.many or not run.count:
        return ManyDisplay(style, Summary(command, run.count, run.passed_over))
    typed_input = STANDARD_STREAM in (*request.inputs, request.second) and sys.stdin.isatty()
    return OneDisplay(style, f"{command} {request.inputs[0]}", typed_input)


def _record_refusal(
    error: CusolveError, request: Request, style: Style, files: "ReportAndPlot | None"
) -> None:
    """Give each INPUT a record, so that a script learns why nothing ran and finds no stale report."""
    records = [ended_by(error, new_record(request.options.command, name)) for name in request.inputs]
    if style.as_json:
        for record in records:
            write_line(json_line(record), style.stream)
    if files:
        files.report_refusal(records)
