"""`cusolve bench`."""

import math
import sys
from typing import TYPE_CHECKING, Any

import click

from cusolve_cli.bench.settings import (
    DEFAULT_REPEAT,
    DEFAULT_SIZES,
    DEFAULT_STACK_SIZES,
    DEFAULT_TIME_LIMIT,
    OPERATIONS,
    Settings,
)
from cusolve_cli.cli.exits import second_interrupt_kills
from cusolve_cli.cli.helptext import GroupedCommand
from cusolve_cli.cli.shared import PATH, REPORTS, completing, flag, valued
from cusolve_cli.errors import UsageError
from cusolve_cli.report.text import (
    LiveLine,
    Phases,
    is_terminal,
    json_line,
    print_error,
    print_warning,
    write_line,
)

if TYPE_CHECKING:
    from cusolve_cli.bench.baseline import Baseline
    from cusolve_cli.bench.display import CaseRecord
    from cusolve_cli.bench.run import Bench

EXIT_REGRESSION = 1
EXAMPLES = (
    ("Every operation at four sizes, within a minute", "cusolve bench"),
    ("Two SVD methods, with a plot", "cusolve bench svd svd:gesvdj --sizes 512,2048,8192x512 --plot svd.png"),
    ("Your own matrix, in both precisions", "cusolve bench eig --input A.npy --precision single,double"),
    ("Fail if a case got 10% slower", "cusolve bench lu --sizes 4096 --baseline old.json --max-slowdown 10"),
)
*_OTHERS, _LAST = OPERATIONS
_HELP = f"""Time the GPU against the CPU on the same matrices, and check every timed answer.

An OPERATION is {", ".join(_OTHERS)} or {_LAST}, or one method of one, as svd:gesvdj. The default is all of
them. With no GPU, the CPU is timed alone.
"""
_CASES, _TIMING, _REGRESSIONS = "What to time", "Timing", "Regressions"


@click.command("bench", cls=GroupedCommand, help=_HELP, examples=EXAMPLES)
@click.argument("operations", nargs=-1, metavar="[OPERATION]...", shell_complete=completing(list(OPERATIONS)))
@valued(
    _CASES,
    "--sizes",
    "LIST",
    str,
    f"Orders or shapes, as 512,2048,8192x512. The default is {DEFAULT_SIZES}, "
    f"or {DEFAULT_STACK_SIZES} with --batch.",
)
@valued(_CASES, "--batch", "N", int, "Time a stack of N matrices of each size.")
@valued(_CASES, "--input", "PATH", PATH, "Time your own matrix or stack, in place of seeded ones.")
@valued(_CASES, "--precision", "LIST", str, "single, double or mixed. The default is double, or the input's.")
@valued(
    _CASES,
    "--device",
    "LIST",
    str,
    "cpu, gpu or gpu:N. The default is $CUSOLVE_DEVICE, or auto: the CPU, and the GPU if there is one.",
)
@valued(
    _TIMING, "--repeat", "N", int, f"Samples of each case. The default is {DEFAULT_REPEAT}, fewer if slow."
)
@valued(
    _TIMING,
    "--time-limit",
    "S",
    float,
    "Seconds for the whole run. A case that would not fit is skipped. "
    f"The default is {DEFAULT_TIME_LIMIT}, or no limit with --sizes or --input.",
)
@valued(_TIMING, "--threads", "N", int, "The CPU's threads. The default is one for each core.")
@valued(_REGRESSIONS, "--baseline", "FILE", PATH, "An earlier --report of the same cases.")
@valued(_REGRESSIONS, "--max-slowdown", "PERCENT", float, "Exit 1 if a median grew by more than this.")
@flag(REPORTS, "--json", "as_json", help="Print one line of JSON for each case, in place of the table.")
@valued(REPORTS, "--report", "FILE", PATH, "Write the records as .jsonl, .json or .csv.")
@valued(REPORTS, "--plot", "FILE", PATH, "Draw time and speed-up against size as .png, .svg or .pdf.")
@flag(REPORTS, "-q", "--quiet", help="Print no table or progress. Warnings and errors remain.")
def command(
    operations: tuple[str, ...],
    baseline: str | None,
    max_slowdown: float | None,
    as_json: bool,
    report: str | None,
    plot: str | None,
    quiet: bool,
    **flags: Any,
) -> None:
    settings = Settings(operations, **flags)
    for name, path in (("--input", settings.input), ("--baseline", baseline)):
        if path == "":
            raise UsageError(f"{name} is empty. Is a shell variable unset?")
    if (baseline is None) != (max_slowdown is None):
        raise UsageError("--baseline and --max-slowdown go together. Give both.")
    if max_slowdown is not None and not 0 <= max_slowdown < math.inf:
        raise UsageError(f"--max-slowdown is {max_slowdown:g}. Give a percentage, 0 or more, such as 10.")
    _check_destinations(report, plot, settings.input, baseline)

    from cusolve_cli.bench.baseline import Baseline
    from cusolve_cli.bench.display import save_plot
    from cusolve_cli.bench.run import Bench, exit_code

    earlier = None if baseline is None or max_slowdown is None else Baseline(baseline, max_slowdown)
    with second_interrupt_kills():
        run = Bench(settings)
        for remark in earlier.remarks_on(run.planned) if earlier else []:
            print_warning(remark)
        if run.why_no_gpu:
            print_warning(f"Only the CPU is timed: {run.why_no_gpu}.")
        if (settings.threads or 0) > run.machine["cores"]:
            print_warning(f"--threads is above the {run.machine['cores']} cores here, which slows the CPU.")
        records = _measure(run, earlier, report, as_json, quiet)
    if plot is not None and (timed := [record for record in records if record["status"] == "ok"]):
        save_plot(plot, timed)
    elif plot is not None:
        print_warning(f"--plot {plot} was not drawn: no case ended ok.")
    regressed = any(record.get("regression") for record in records)
    sys.exit(max(EXIT_REGRESSION if regressed else 0, *map(exit_code, records)))


def _check_destinations(report: str | None, plot: str | None, spec: str | None, baseline: str | None) -> None:
    from cusolve_cli import files
    from cusolve_cli.report.export import check_path, require_not_input

    inputs = [path for path in (spec and files.split_spec(spec)[0], baseline) if path]
    if spec and (report or plot):
        inputs += files.linked_files(*files.split_spec(spec))
    for name, path in (("--report", report), ("--plot", plot)):
        if path is not None:
            require_not_input(name, path, inputs)
            check_path(name, path)


def _measure(
    run: "Bench", baseline: "Baseline | None", report: str | None, as_json: bool, quiet: bool
) -> "list[CaseRecord]":
    from cusolve_cli.bench.display import case_name, machine_lines, results_table
    from cusolve_cli.bench.run import exit_code
    from cusolve_cli.report.export import reporting

    records: list[CaseRecord] = []
    errors: list[str | None] = []
    count, progress = len(run.planned), Phases("bench")
    line = LiveLine(progress.render if is_terminal(sys.stderr) and not quiet else None)

    def announce(record: "CaseRecord") -> None:
        progress.title, progress.phase = f"{len(records) + 1} of {count}: {case_name(record)}", "timing"

    try:
        with reporting(report) as add:
            for record in run.records(announce):
                if exit_code(record):
                    errors.append(f"{case_name(record)}: {record['error']}")
                errors.append(baseline.judge(record) if baseline else None)
                records.append(record)
                add(record)
                if as_json:
                    with line.erased():
                        write_line(json_line(record), sys.stdout)
    finally:
        # After Ctrl-C too: what was measured is worth seeing.
        line.close()
        if records and not (as_json or quiet):
            write_line(machine_lines(run.machine, sys.stdout) + "\n", sys.stdout)
            write_line(results_table(records, sys.stdout), sys.stdout)
    for warning in dict.fromkeys(warning for record in records for warning in record["warnings"]):
        print_warning(warning)
    for error in filter(None, errors):
        print_error(error)
    if not any(record["samples"] or exit_code(record) for record in records):
        print_warning(f"No case was timed. {records[0]['error']}")
    return records
