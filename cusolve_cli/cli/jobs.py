"""The click command of each declaration in `commands/`: flags into a request, and records onto the screen."""

import contextlib
import inspect
import os
import re
import sys
from typing import TYPE_CHECKING, Any

import click

from cusolve_cli.cli.exits import second_interrupt_kills
from cusolve_cli.cli.helptext import GroupedCommand, option
from cusolve_cli.cli.shared import PATH, READ_AS_OPTION, REPORTS, Decorator, completing, valued
from cusolve_cli.cli.shared import flag as switch
from cusolve_cli.commands.declaration import Command, Flag, Options, default_device, flag_name
from cusolve_cli.commands.flags import READING
from cusolve_cli.errors import EXIT_CODES, CusolveError, UsageError
from cusolve_cli.report.record import ended_by, new_record
from cusolve_cli.report.summary import ManyDisplay, Summary
from cusolve_cli.report.table import OneDisplay, Style
from cusolve_cli.report.text import json_line, write_line
from cusolve_cli.runs.request import FORMATS, STANDARD_STREAM, Request

if TYPE_CHECKING:
    from cusolve_cli.cli.report_and_plot import ReportAndPlot
    from cusolve_cli.runs.run import Run


_RESULTS = "Results"
_MANY = "Many inputs"
_INPUTS = "An INPUT is a file, a directory, a quoted glob, or - for standard input."


class _Shard(click.ParamType[tuple[int, int]]):
    name = "shard"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[int, int]:
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", value)
        if match is None:
            self.fail(f"{value!r} is not I/N. The first of four shards is 0/4.", param, ctx)
        return int(match[1]), int(match[2])


class _Number(click.ParamType[complex]):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> complex:
        try:
            number = complex(re.sub(r"i$", "j", value.replace(" ", "")))
        except ValueError:
            self.fail(f"{value!r} is not a number such as 2.5 or 1+2j.", param, ctx)
        return number if number.imag else number.real


_FILE_OPTIONS = (
    valued(READING, "--dataset", "NAME", str, "A's array in a container. Or write file.h5:/group/A."),
    option(READING, "--read-as", **READ_AS_OPTION),
)
_RUN_OPTIONS = (
    option(
        _RESULTS,
        "-o",
        "--output",
        type=PATH,
        metavar="PATH",
        help="A folder for results; one .h5, .npz or .mat file; or, for a result of one array, "
        "a .npy, .mtx or .csv file or - for standard output.",
    ),
    valued(
        _RESULTS, "--format", "NAME", click.Choice(FORMATS), "npy (the default), h5, npz, mtx, mat or csv."
    ),
    switch(_RESULTS, "--force", help="Replace the result of another matrix."),
    switch(_RESULTS, "--dry-run", help="Print the plan and the memory it needs, from the header alone."),
    valued(_MANY, "--pattern", "GLOB", str, "In a directory, take only the files whose names match."),
    switch(_MANY, "-r", "--recursive", help="Look in subdirectories too."),
    switch(_MANY, "--resume", help="Skip each input whose result is whole and up to date."),
    switch(_MANY, "--fail-fast", help="Stop at the first input that does not end ok."),
    valued(_MANY, "--jobs", "N", int, "How many inputs run at once on the CPU."),
    valued(_MANY, "--shard", "I/N", _Shard(), "Run block I of N of the sorted inputs, counted from 0."),
    valued(_MANY, "--scheduler", "ADDRESS", str, "Run on the Dask cluster at this address."),
    switch(
        REPORTS, "--json", "as_json", help="Print one line of JSON for each input, in place of the table."
    ),
    valued(REPORTS, "--report", "FILE", PATH, "Write the records as .jsonl, .json or .csv. Expands {shard}."),
    switch(REPORTS, "-q", "--quiet", help="Print no table, progress or summary. Warnings and errors remain."),
)


def job_command(declared: Command) -> click.Command:
    second, usage = declared.second, "INPUT..."
    options = [_option_of(flag) for flag in declared.flags]
    first_on_reading = [flag.heading for flag in declared.flags].index(READING)
    options[first_on_reading:first_on_reading] = _FILE_OPTIONS
    options += _RUN_OPTIONS
    if second and second.required:
        text = "A file, or the word ones. Expands {stem}, {dir} and {match} for each input."
        options.insert(
            0, valued(second.noun.removeprefix("The ").capitalize(), f"--{second.flag}", "B", PATH, text)
        )
        usage = f"A [B] | INPUT... --{second.flag} B"
    if declared.spectrum:
        options.append(valued(REPORTS, "--plot", "FILE", PATH, "Draw the spectrum as .png, .svg or .pdf."))

    def callback(**flags: Any) -> None:
        _run_command(declared, flags)

    for decorate in reversed(
        [click.argument("inputs", nargs=-1, required=True, type=PATH, metavar=usage), *options]
    ):
        decorate(callback)
    text = f"{inspect.cleandoc(declared.description)}\n\n{_INPUTS}"
    return click.command(declared.name, cls=GroupedCommand, help=text, examples=declared.examples)(callback)


def _option_of(flag: Flag) -> Decorator:
    values, settings = flag.values, {"help": flag.help, "metavar": flag.metavar}
    if values is None:
        return option(flag.heading, flag_name(flag.name), is_flag=True, help=flag.help)
    if flag.name == "device":  # It may be a list, and its default comes from the environment.
        complete = completing(("auto", "cpu", "gpu", "gpu:0", "gpu:1"))
        return option(flag.heading, "--device", shell_complete=complete, **settings)
    types = {os.PathLike: PATH, complex: _Number(), str: click.Choice([*values.choices, *values.aliases])}
    return option(
        flag.heading,
        flag_name(flag.name),
        type=types.get(values.type, values.type),
        default=flag.default,
        **settings,
    )


def _run_command(command: Command, flags: dict[str, Any]) -> None:
    as_json, quiet, report, plot = (flags.pop(name, None) for name in ("as_json", "quiet", "report", "plot"))
    request = _request(command, flags)
    stream = sys.stderr if request.output == STANDARD_STREAM else sys.stdout
    files = None
    if report is not None or plot is not None:
        from cusolve_cli.cli.report_and_plot import ReportAndPlot

        files = ReportAndPlot(request, report, plot)
    with second_interrupt_kills():
        code = _run(request, Style(stream, as_json, quiet, request.dry_run), files)
    sys.exit(code)


def _request(command: Command, flags: dict[str, Any]) -> Request:
    chosen = {flag.name: flags.pop(flag.name) for flag in command.flags}
    if (second := command.second) and second.required:
        flags["second"], inputs = flags.pop(second.flag), flags["inputs"]
        if flags["second"] is None and len(inputs) > 2:
            raise UsageError(
                f"{command.name} got {len(inputs)} files, but takes A and B. "
                f"For many matrices, name B with --{second.flag}."
            )
        if flags["second"] is None and len(inputs) == 2:
            flags |= {"inputs": inputs[:1], "second": inputs[1], "second_is_positional": True}
    elif second:
        flags["second"], chosen[second.flag] = chosen[second.flag], chosen[second.flag] is not None
    device = default_device() if chosen["device"] is None else chosen["device"]
    devices = tuple(name.strip() for name in device.split(","))
    try:
        options = Options(command, **{**chosen, "device": devices[0]})
    except UsageError as error:
        if chosen["device"] is not None:
            raise
        Options(command, **{**chosen, "device": "auto"})  # Raises if the device is not the cause.
        raise UsageError(f"{error} The device comes from CUSOLVE_DEVICE={device}.") from error
    return Request(options, devices=devices if len(devices) > 1 else (), **flags)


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
    command = request.options.command.name
    if run.many or not run.count:
        return ManyDisplay(style, Summary(command, run.count, run.passed_over))
    typed_input = STANDARD_STREAM in (*request.inputs, request.second) and sys.stdin.isatty()
    return OneDisplay(style, f"{command} {request.inputs[0]}", typed_input)


def _record_refusal(
    error: CusolveError, request: Request, style: Style, files: "ReportAndPlot | None"
) -> None:
    """Give each INPUT a record, so that a script learns why nothing ran and finds no stale report."""
    records = [ended_by(error, new_record(request.options.command.name, name)) for name in request.inputs]
    if style.as_json:
        for record in records:
            write_line(json_line(record), style.stream)
    if files:
        files.report_refusal(records)
