"""The files that a run writes beside its results: `--report` and `--plot`."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cusolve_cli import files
from cusolve_cli.errors import CusolveError, UsageError
from cusolve_cli.report.export import check_path, for_shard, is_csv_report, reporting, require_not_input
from cusolve_cli.report.plot import SpectrumPlot
from cusolve_cli.report.record import Record
from cusolve_cli.report.text import print_warning
from cusolve_cli.results.saved import read_saved
from cusolve_cli.runs.request import STANDARD_STREAM, Request
from cusolve_cli.runs.run import Run


class ReportAndPlot:
    """Feeds a run's records to its report and its plot. Either path may be None."""

    def __init__(self, request: Request, report: str | None, plot: str | None) -> None:
        self._request = request
        self._report = None if report is None else for_shard(report, request.shard)
        self._plot = None if plot is None else for_shard(plot, request.shard)

    def _check(self, run: Run) -> None:
        """Raise unless both can be written without harm to an input or the result."""
        output = self._request.output
        for flag, path in (("--report", self._report), ("--plot", self._plot)):
            if path is None:
                continue
            require_not_input(flag, path, run.input_paths())
            if _may_be_input(path):
                require_not_input(flag, path, run.linked_paths())
                if self._request.options.command.from_factors:
                    require_not_input(flag, path, _factored_matrices(run))
            if output is not None and os.path.realpath(path) == os.path.realpath(output):
                raise UsageError(f"{flag} and -o both name {path}. Give each its own file.")
            if _is_in_result(path) or (not run.many and self._is_in_coming_result(path)):
                raise UsageError(
                    f"{flag} {path} lies inside a result, which is replaced as a whole. Put it elsewhere."
                )
            check_path(flag, path)

    def report_refusal(self, records: list[Record]) -> None:
        """Report a run that never began. Its inputs are not known, so whatever may be one is left alone."""
        if self._report is None or _may_be_input(self._report) or _is_in_result(self._report):
            return
        # The error that stopped the run matters more than one about its report.
        with contextlib.suppress(CusolveError), reporting(self._report) as add:
            for record in records:
                add(record)

    @contextlib.contextmanager
    def written(self, run: Run) -> Iterator[Callable[[Record], None]]:
        """Check both paths, and yield the function that takes each record."""
        self._check(run)
        with reporting(self._report) as add_to_report, self._plotting() as add_to_plot:

            def add(record: Record) -> None:
                add_to_report(record)
                add_to_plot(record)

            yield add

    @contextlib.contextmanager
    def _plotting(self) -> Iterator[Callable[[Record], None]]:
        """Plot the values as they are read back, since a worker or an earlier run may have made them."""
        if self._plot is None:
            yield lambda record: None
            return
        spectrum = self._request.options.command.spectrum
        assert spectrum is not None, "Only such a command has --plot."
        plot = SpectrumPlot(spectrum.noun)
        screen, printed = sys.stdout, io.StringIO()

        def add(record: Record) -> None:
            if self._request.dry_run:
                return
            if record["output"] == STANDARD_STREAM:
                screen.write(printed.getvalue())
                screen.flush()
                plot.add(record, np.array([complex(word) for word in printed.getvalue().split()]))
            elif record["output"] is not None:
                plot.add(record, _saved_values(record))

        with contextlib.redirect_stdout(printed if self._request.output == STANDARD_STREAM else screen):
            yield add
        if plot.inputs:
            plot.save(self._plot)
        else:
            cause = "this is a dry run" if self._request.dry_run else "there is no result"
            print_warning(f"--plot {self._plot} was not drawn: {cause}.")

    def _is_in_coming_result(self, path: str) -> bool:
        above, folder = os.path.split(os.path.dirname(os.path.realpath(path)))
        in_output = above == os.path.realpath(self._request.output or os.curdir)
        return in_output and folder.endswith(f".{self._request.options.command.name}")


def _is_in_result(path: str) -> bool:
    return read_saved(os.path.dirname(os.path.realpath(path))) is not None


def _factored_matrices(run: Run) -> Iterator[str]:
    """Yield the matrices that saved factors came from, which are read too."""
    for saved in map(read_saved, run.input_paths()):
        if saved is not None and saved.has_known_version:
            for path in saved.matrix_places():
                yield path
                yield from files.linked_files(path, saved.section["input"]["dataset"])


def _saved_values(record: Record) -> Any:
    path, name = str(record["output"]), "S" if record["command"] == "svd" else "W"
    saved = read_saved(path)
    return (files.open_matrix(path) if saved is None else saved.open_array(name)).read()


def _may_be_input(path: str) -> bool:
    return (
        os.path.exists(path) and files.looks_like_matrix(os.path.realpath(path)) and not is_csv_report(path)
    )
