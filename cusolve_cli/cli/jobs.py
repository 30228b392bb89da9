"""The click command of each declaration in `commands/`: flags into a request, and records onto the screen."""

import contextlib
import inspect
import math
import os
import re
import sys
from typing import Any

import click

from cusolve_cli.cli.options import PATH, REPORTS, GroupedCommand, Option, completing, file_options, take_raw
from cusolve_cli.commands.declaration import Command, Flag, Options, default_device, flag_name
from cusolve_cli.commands.flags import READING
from cusolve_cli.errors import EXIT_CODES, CusolveError, UsageError
from cusolve_cli.report.record import ended_by, new_record
from cusolve_cli.report.table import Style, display_of
from cusolve_cli.report.text import json_line, write_line
from cusolve_cli.runs.request import FORMATS, ONES, Request, require_printable, values_array

_RESULTS, _MANY = "Results", "Many inputs"
INPUTS_HELP = (
    "An INPUT is a file, a directory, a quoted glob, or - for standard input. 'run.h5:/k*/H' takes each "
    "matching array, 'A.npy[3]' a slice, and d.csv:age,dose those columns."
)
_OUTPUT = (
    "A folder; a .h5 file, with a group for each of many inputs; one group, as r.h5:/k1; a .npz, .mat or "
    ".safetensors file; or, for one array, a .npy, .mtx, .csv, .tsv or .txt file or - for standard output."
)
_FORMAT = "npy (the default), h5, npz, mtx, mat, safetensors, csv, tsv or txt."
_TABLE = (
    "Write every input's {} as one CSV, or print it with -. Its columns are path, dataset, member, index, "
    "value and imag."
)
_FREQUENCY = re.compile(r"(.*?) ?([kKM]?)[Hh]z")
_PREFIXES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6}


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)):
        raise click.BadParameter(f"{text!r} is not I/N. The first of four shards is 0/4.")
    return int(match[1]), int(match[2])


def _real(text: str) -> float:
    """A number, or for a frequency the eigenvalue (2πf)². That keeps its sign, to reach just below zero."""
    frequency = _FREQUENCY.fullmatch(text)
    try:
        number = float(frequency[1] if frequency else text)
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a real number, or a frequency in Hz, kHz or MHz."
        ) from None
    if not frequency:
        return number
    angular = 2 * math.pi * number * _PREFIXES[frequency[2]]
    return angular * abs(angular)


def _ends(
    ctx: click.Context, param: click.Parameter, texts: tuple[str, str] | None
) -> tuple[float, ...] | None:
    if texts is None:
        return None
    plain = [text for text in texts if not _FREQUENCY.fullmatch(text)]
    # The 1 of `1 8kHz` is more likely a kHz than an eigenvalue.
    if len(plain) == 1 and 0 < abs(_real(plain[0])) < math.inf:
        raise click.BadParameter(
            f"{plain[0]} has no unit, and the other end has. Give each its own, as 1kHz 8kHz."
        )
    return tuple(map(_real, texts))


def _number(text: str) -> complex:
    if _FREQUENCY.fullmatch(text):
        return _real(text)
    try:
        number = complex(re.sub(r"i$", "j", text.replace(" ", "")))
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a frequency such as 3kHz, or a number such as 2.5 or 1+2j."
        ) from None
    return number if number.imag else number.real


def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for name in text.split(",")))


FILE_OPTIONS = file_options("A's array in a container, or a pattern such as 'k*/H'.")
_RUN_OPTIONS = (
    Option(_RESULTS, "-o --output", _OUTPUT, "PATH", PATH),
    Option(_RESULTS, "--format", _FORMAT, "NAME", click.Choice(FORMATS)),
    Option(_RESULTS, "--only", "Write only these arrays.", "NAME,...", _names),
    Option(_RESULTS, "--no-write", "Check and report, and save no result."),
    Option(_RESULTS, "--force", "Replace the result of another matrix."),
    Option(_RESULTS, "--dry-run", "Print the plan and the memory it needs, from the header alone."),
    Option(_MANY, "--pattern", "In a directory, take only the files whose names match.", "GLOB"),
    Option(_MANY, "-r --recursive", "Look in subdirectories too."),
    Option(_MANY, "--resume", "Skip each input whose result is whole and up to date."),
    Option(_MANY, "--fail-fast", "Stop at the first input that does not end ok."),
    Option(_MANY, "--jobs", "How many inputs run at once on the CPU.", "N", int),
    Option(_MANY, "--shard", "Run block I of N of the sorted inputs, counted from 0.", "I/N", _shard),
    Option(_MANY, "--scheduler", "Run on the Dask cluster at this address.", "ADDRESS"),
    Option(REPORTS, "--json as_json", "Print one line of JSON for each input, in place of the table."),
    Option(REPORTS, "--report", "Write the records as .jsonl, .json or .csv. Expands {shard}.", "FILE", PATH),
    Option(REPORTS, "-q --quiet", "Print no table, progress or summary. Warnings and errors remain."),
)


def job_command(declared: Command) -> click.Command:
    second, usage = declared.second, "INPUT..."
    options = [option_of(flag) for flag in declared.flags]
    first_on_reading = [flag.heading for flag in declared.flags].index(READING)
    options[first_on_reading:first_on_reading] = FILE_OPTIONS
    options += _RUN_OPTIONS
    if second and second.required:
        heading = second.noun.removeprefix("The ").capitalize()
        text = "A file, or the word ones. Expands {stem}, {dir}, {match}, {file}, {dataset} and {group}."
        options.insert(0, Option(heading, f"--{second.flag}", text, "B", PATH))
        usage = f"A [B] | INPUT... --{second.flag} B"
    if array := values_array(declared):
        options.append(Option(REPORTS, "--table", _TABLE.format(array), "FILE", PATH))
    if declared.spectrum:
        options.append(Option(REPORTS, "--plot", "Draw the spectrum as .png, .svg or .pdf.", "FILE", PATH))

    def callback(as_json: bool, quiet: bool, **flags: Any) -> None:
        request = _request(declared, flags)
        require_printable(request.output, request.format)
        stream = sys.stderr if "-" in (request.output, request.table) else sys.stdout
        sys.exit(_run(request, Style(stream, as_json, quiet, request.dry_run, request.options.memory)))

    params = [click.Argument(["inputs"], nargs=-1, required=True, type=PATH, metavar=usage), *options]
    text = f"{inspect.cleandoc(declared.description)}\n\n{INPUTS_HELP}"
    return GroupedCommand(
        declared.name, callback=callback, params=params, help=text, examples=declared.examples
    )


def option_of(flag: Flag) -> Option:
    values, described = flag.values, (flag.heading, flag_name(flag.name), flag.help)
    if values is None:
        return Option(*described)
    if flag.name == "device":  # It may be a list, and its default comes from the environment.
        complete = completing(("auto", "cpu", "gpu", "gpu:0", "gpu:1"))
        return Option(*described, flag.metavar, shell_complete=complete)
    if values.type is tuple:
        return Option(*described, flag.metavar, (str, str), callback=_ends)
    types = {os.PathLike: PATH, complex: _number, str: click.Choice([*values.choices, *values.aliases])}
    return Option(
        *described, flag.metavar or "VALUE", types.get(values.type, values.type), default=flag.default
    )


def _request(command: Command, flags: dict[str, Any]) -> Request:
    chosen = {flag.name: flags.pop(flag.name) for flag in command.flags}
    flags |= {"raw": take_raw(flags), "only": flags["only"] or ()}
    if (second := command.second) and second.required:
        flags["second"], inputs = flags.pop(second.flag), flags["inputs"]
        if flags["second"] is None and len(inputs) > 2:
            raise UsageError(
                f"{command.name} got {len(inputs)} files, but takes A and B. "
                f"For many matrices, name B with --{second.flag}."
            )
        if flags["second"] is None and len(inputs) == 2:
            flags |= {"inputs": inputs[:1], "second": inputs[1], "second_is_positional": True}
        is_file = flags.get("second_is_positional") and os.path.exists(ONES)
        flags["second_is_ones"] = flags["second"] == ONES and not is_file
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


def _run(request: Request, style: Style) -> int:
    """Run the request, show its records, and return the exit code."""
    from cusolve_cli.cli import report_and_plot  # Only now, so that --help and a usage error load no NumPy.
    from cusolve_cli.runs.run import Run

    command, codes = request.options.command.name, set()
    try:
        run = Run(request)
        with contextlib.ExitStack() as stack:
            receivers = report_and_plot.open_files(request, run, stack)
            display = display_of(run, style, command, (*request.inputs, request.second))
            stack.callback(display.close)
            for record, values in stack.enter_context(contextlib.closing(run.records(display.phase))):
                codes.add(EXIT_CODES[record["status"]])
                for receive in receivers:
                    receive(record, values)
                display.show(record)
    except CusolveError as error:
        if not codes and not isinstance(error, UsageError):
            # Each INPUT gets a record, so that a script learns why nothing ran and finds no stale report.
            records = [ended_by(error, new_record(command, name)) for name in request.inputs]
            for record in records if style.as_json else []:
                write_line(json_line(record), style.stream)
            report_and_plot.report_refusal(request, records)
        raise
    return max(codes, default=0)
