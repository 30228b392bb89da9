"""The files that a run writes beside its results, `--report`, `--table` and `--plot`, and their paths."""

import contextlib
import importlib.util
import itertools
import os
from collections.abc import Callable, Iterable, Iterator

from cusolve_cli import files
from cusolve_cli.errors import CusolveError, UnavailableError, UsageError
from cusolve_cli.report.export import SUFFIXES, is_csv_report, reporting
from cusolve_cli.report.plot import SpectrumPlot
from cusolve_cli.report.record import Record, Values
from cusolve_cli.report.text import either, print_warning
from cusolve_cli.report.values import tabulating
from cusolve_cli.results.destination import place_in_file
from cusolve_cli.results.replacing import require_creatable
from cusolve_cli.results.saved import read_saved
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.run import Run

Receiver = Callable[[Record, Values | None], None]


def open_files(request: Request, run: Run, stack: contextlib.ExitStack) -> list[Receiver]:
    """Check the paths and open the files on the stack. Return the functions that take each record."""
    given = {"--report": request.report, "--plot": request.plot, "--table": request.table}
    paths = {flag: for_shard(path, request.shard) for flag, path in given.items() if path is not None}
    on_disk = {flag: path for flag, path in paths.items() if (flag, path) != ("--table", "-")}
    for flag, path in on_disk.items():
        require_not_input(flag, path, set(run.input_paths()))
        if _may_be_input(path):
            require_not_input(flag, path, _unnamed_inputs(request, run))
        if _is_in_result(path) or (not run.many and _is_in_coming_result(path, request)):
            raise UsageError(
                f"{flag} {path} lies inside a result, which is replaced as a whole. Put it elsewhere."
            )
    others = {} if request.output is None else {"-o": request.output}
    for (flag, path), (other, its_path) in itertools.combinations((on_disk | others).items(), 2):
        if os.path.realpath(path) == os.path.realpath(its_path):
            raise UsageError(f"{flag} and {other} both name {path}. Give each its own file.")
    for flag, path in on_disk.items():
        check_path(flag, path)
    opening = {"--report": _reporting, "--plot": _plotting, "--table": _tabulating}
    return [stack.enter_context(opening[flag](path, request)) for flag, path in paths.items()]


def report_refusal(request: Request, records: list[Record]) -> None:
    """Report a run that never began. Its inputs are not known, so whatever may be one is left alone."""
    path = for_shard(request.report or "", request.shard)
    if request.report is None or _may_be_input(path) or _is_in_result(path):
        return
    with contextlib.suppress(CusolveError):  # The error that stopped the run matters more than this one.
        check_path("--report", path)
        with reporting(path) as add:
            for record in records:
                add(record)


@contextlib.contextmanager
def _reporting(path: str, request: Request) -> Iterator[Receiver]:
    with reporting(path) as add:
        yield lambda record, values: add(record)


@contextlib.contextmanager
def _tabulating(path: str, request: Request) -> Iterator[Receiver]:
    if request.dry_run:
        yield lambda record, values: None
        print_warning(f"--table {path} was not written: this is a dry run.")
        return
    with tabulating(path) as add:
        yield lambda record, values: add(record, values) if values else None


@contextlib.contextmanager
def _plotting(path: str, request: Request) -> Iterator[Receiver]:
    spectrum = request.options.command.spectrum
    assert spectrum is not None, "Only such a command has --plot."
    plot = SpectrumPlot(spectrum)
    yield lambda record, values: plot.add(record, values) if values else None
    if plot.inputs:
        plot.save(path)
    else:
        cause = "this is a dry run" if request.dry_run else "there is no result"
        print_warning(f"--plot {path} was not drawn: {cause}.")


def check_path(flag: str, path: str) -> None:
    """Raise unless the file of `--report`, `--table` or `--plot` can be made at this path."""
    if os.path.splitext(path)[1].lower() not in SUFFIXES[flag]:
        raise UsageError(f"{flag} is {path!r}. Give a file name that ends in {either(SUFFIXES[flag])}.")
    if place := place_in_file(path):
        raise UsageError(f"{flag} {path} names a place inside {place[0]}. Give it a file of its own.")
    require_creatable(f"{flag} {path}", path)
    if flag == "--plot" and importlib.util.find_spec("matplotlib") is None:
        raise UnavailableError("--plot needs matplotlib. Install it with: pip install matplotlib")


def require_not_input(flag: str, path: str, inputs: Iterable[str]) -> None:
    """Raise if the path is an input. Files are compared, so that no link or other spelling hides one."""
    for name in inputs if os.path.exists(path) else []:
        if os.path.exists(name) and os.path.samefile(path, name):
            raise UsageError(f"{flag} {path} would overwrite the input {name}. Give another path.")


def for_shard(path: str, shard: tuple[int, int] | None) -> str:
    """Give each shard its own file: expand `{shard}`, or else put the index before the extension."""
    if path == "-":
        return path
    if "{shard}" in path:
        return path.replace("{shard}", str(shard[0] if shard else 0))
    stem, suffix = os.path.splitext(path)
    return f"{stem}.{shard[0]}{suffix}" if shard else path


def _unnamed_inputs(request: Request, run: Run) -> Iterator[str]:
    """Yield the files that HDF5 inputs link to, and the matrices that saved factors came from."""
    yield from run.linked_paths()
    for saved in map(read_saved, run.input_paths() if request.options.command.from_factors else []):
        if saved is not None and not saved.why_too_new:
            for path in saved.matrix_places():
                yield from (path, *files.linked_files(path, saved.section["input"]["dataset"]))


def _may_be_input(path: str) -> bool:
    is_matrix = os.path.exists(path) and files.looks_like_matrix(os.path.realpath(path))
    return is_matrix and not is_csv_report(path)


def _is_in_result(path: str) -> bool:
    return read_saved(os.path.dirname(os.path.realpath(path))) is not None


def _is_in_coming_result(path: str, request: Request) -> bool:
    above, folder = os.path.split(os.path.dirname(os.path.realpath(path)))
    in_output = above == os.path.realpath(request.output or os.curdir)
    return in_output and folder.endswith(f".{request.options.command.name}")
