"""`cusolve bench`."""

import math
import sys
from typing import Any

import click

from cusolve_cli import files
from cusolve_cli.bench import settings
from cusolve_cli.cli.options import PATH, REPORTS, GroupedCommand, Option, completing
from cusolve_cli.errors import UsageError
from cusolve_cli.report.text import either, print_warning
from cusolve_cli.runs.request import require_not_empty

EXIT_REGRESSION = 1
EXAMPLES = (
    ("Every operation at four sizes, within a minute", "cusolve bench"),
    ("Two SVD methods, with a plot", "cusolve bench svd svd:gesvdj --sizes 512,2048,8192x512 --plot svd.png"),
    ("Your own matrix, in both precisions", "cusolve bench eig --input A.npy --precision single,double"),
    ("Fail if a case got 10% slower", "cusolve bench lu --sizes 4096 --baseline old.json --max-slowdown 10"),
)
_HELP = f"""Time the GPU against the CPU on the same matrices, and check every timed answer.

An OPERATION is {either(list(settings.OPERATIONS))}, or one method of one, as svd:gesvdj. The default is all
but the functions of func. With no GPU, the CPU is timed alone.
"""
_SIZES = (
    f"Orders or shapes, as 512,2048,8192x512. The default is {settings.DEFAULT_SIZES}, "
    f"or {settings.DEFAULT_STACK_SIZES} with --batch."
)
_PRECISION = "single, double or mixed. The default is double, or the input's."
_DEVICE = "cpu, gpu or gpu:N. The default is $CUSOLVE_DEVICE, or auto: the CPU, and the GPU if there is one."
_REPEAT = f"Samples of each case. The default is {settings.DEFAULT_REPEAT}, fewer if slow."
_TIME_LIMIT = (
    "Seconds for the whole run. A case that would not fit is skipped. "
    f"The default is {settings.DEFAULT_TIME_LIMIT}, or no limit with --sizes or --input."
)
_CASES, _TIMING, _REGRESSIONS = "What to time", "Timing", "Regressions"
_OPTIONS = [
    Option(_CASES, "--sizes", _SIZES, "LIST"),
    Option(_CASES, "--batch", "Time a stack of N matrices of each size.", "N", int),
    Option(_CASES, "--input", "Time your own matrix or stack, in place of seeded ones.", "PATH", PATH),
    Option(_CASES, "--precision", _PRECISION, "LIST"),
    Option(_CASES, "--device", _DEVICE, "LIST"),
    Option(_TIMING, "--repeat", _REPEAT, "N", int),
    Option(_TIMING, "--time-limit", _TIME_LIMIT, "S", float),
    Option(_TIMING, "--threads", "The CPU's threads. The default is one for each core.", "N", int),
    Option(_REGRESSIONS, "--baseline", "An earlier --report of the same cases.", "FILE", PATH),
    Option(_REGRESSIONS, "--max-slowdown", "Exit 1 if a median grew by more than this.", "PERCENT", float),
    Option(REPORTS, "--json as_json", "Print one line of JSON for each case, in place of the table."),
    Option(REPORTS, "--report", "Write the records as .jsonl, .json or .csv.", "FILE", PATH),
    Option(REPORTS, "--plot", "Draw time and speed-up against size as .png, .svg or .pdf.", "FILE", PATH),
    Option(REPORTS, "-q --quiet", "Print no table or progress. Warnings and errors remain."),
]


@click.command("bench", cls=GroupedCommand, help=_HELP, examples=EXAMPLES, params=_OPTIONS)
@click.argument(
    "operations", nargs=-1, metavar="[OPERATION]...", shell_complete=completing(settings.OPERATIONS)
)
def command(baseline: str | None, max_slowdown: float | None, plot: str | None, **flags: Any) -> None:
    report, as_json, quiet = (flags.pop(name) for name in ("report", "as_json", "quiet"))
    chosen = settings.Settings(**flags)
    require_not_empty({"--input": chosen.input, "--baseline": baseline})
    if (baseline is None) != (max_slowdown is None):
        raise UsageError("--baseline and --max-slowdown go together. Give both.")
    if max_slowdown is not None and not 0 <= max_slowdown < math.inf:
        raise UsageError(f"--max-slowdown is {max_slowdown:g}. Give a percentage, 0 or more, such as 10.")

    from cusolve_cli.bench.baseline import Baseline
    from cusolve_cli.bench.display import save_plot, show_run
    from cusolve_cli.bench.run import Bench, exit_code
    from cusolve_cli.cli.report_and_plot import check_path, require_not_input

    inputs = [baseline] if baseline else []
    if chosen.input and (report or plot):
        file, dataset = files.split_spec(chosen.input)
        inputs += [file, *files.linked_files(file, dataset)]
    for name, path in (("--report", report), ("--plot", plot)):
        if path is not None:
            require_not_input(name, path, inputs)
            check_path(name, path)
    earlier = None if baseline is None or max_slowdown is None else Baseline(baseline, max_slowdown)
    bench = Bench(chosen)
    records = show_run(bench, earlier, report, as_json, quiet)
    if plot is not None and (timed := [record for record in records if record["status"] == "ok"]):
        save_plot(plot, timed)
    elif plot is not None:
        print_warning(f"--plot {plot} was not drawn: no case ended ok.")
    regressed = any(record.get("regression") for record in records)
    sys.exit(max(EXIT_REGRESSION if regressed else 0, *map(exit_code, records)))
