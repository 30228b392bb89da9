"""The picture of `--plot`: a spectrum against its index or in the complex plane, saved with no display."""

import contextlib
import io
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cusolve_cli.files import atomic
from cusolve_cli.report.record import Record, input_shape
from cusolve_cli.report.table import input_name
from cusolve_cli.report.text import plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Values = np.ndarray[Any, Any]

_MOST_SPECTRA = 500
_MOST_NAMED = 8
_MOST_MARKED = 120
_LONGEST_NAME = 48
_WIDE_RANGE = 100


@contextlib.contextmanager
def figure_at(path: str, size: tuple[float, float]) -> Iterator["Figure"]:
    """Yield an empty figure of that size in inches, and save it once it is drawn."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, dpi=150, layout="constrained")
    yield figure
    # Drawn in memory, so that only the errors of writing are reported as such.
    picture = io.BytesIO()
    figure.savefig(picture, format=Path(path).suffix[1:].lower())
    with atomic.writing_errors(f"--plot {path}"):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with atomic.replacing(path) as new:
            Path(new).write_bytes(picture.getvalue())


class SpectrumPlot:
    """Gathers a spectrum for each matrix, up to a number that can still be told apart."""

    def __init__(self, noun: str) -> None:
        self.noun = noun.capitalize()
        self.spectra: list[tuple[str, Values]] = []
        self.cuts: list[int] = []
        """Under --energy, how many values of each spectrum are kept."""
        self.seen = 0
        self.inputs = 0
        self.subject = ""
        self.energy: float | None = None

    def add(self, record: Record, values: Values) -> None:
        name = plain(input_name(record))
        name = name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]
        # Text and MATLAB files do not keep a vector's shape.
        stack = input_shape(record)[:-2]
        details = record["details"]
        if "spectrum" in details:  # The result has only the values that were kept.
            rows = details["spectrum"] if stack else [details["spectrum"]]
            values = np.array([row or [None] * min(input_shape(record)[-2:]) for row in rows], float)
            self.cuts += [count or 0 for count in np.ravel(details["kept"])][
                : _MOST_SPECTRA - len(self.spectra)
            ]
        values = values.reshape(*stack, values.size // max(math.prod(stack), 1))
        self.inputs += 1
        self.subject = name if self.inputs == 1 else f"{self.inputs:,} inputs"
        self.seen += math.prod(stack)
        self.energy = details.get("energy") if self.seen == 1 else None
        for index in itertools.islice(np.ndindex(stack), _MOST_SPECTRA - len(self.spectra)):
            self.spectra.append((f"{name}{list(index) if index else ''}", np.array(values[index])))

    def save(self, path: str) -> None:
        with figure_at(path, (6.4, 4.2)) as figure:
            axes = figure.subplots()
            everything = np.concatenate([values for _, values in self.spectra] or [np.empty(0)])
            finite = everything[np.isfinite(everything)]
            remarks = []
            if self.energy is not None:
                kept = f"the first {self.cuts[0]:,}" if self.cuts else "those kept"
                remarks.append(f"{kept} hold {100 * self.energy:.5g}% of the energy")
            if self.seen > len(self.spectra):
                remarks.append(f"the first {len(self.spectra)} of {self.seen:,} matrices")
            if finite.size < everything.size:
                remarks.append(f"not shown: {everything.size - finite.size:,} not finite")
            if finite.imag.any():
                self._draw_in_plane(axes, finite)
            else:
                remarks += self._draw_by_index(axes, finite.real)
            title = f"{self.noun}s of {self.subject}" + (f"\n({'; '.join(remarks)})" if remarks else "")
            axes.set_title(title, fontsize=11, parse_math=False)
            axes.grid(alpha=0.3)
            axes.spines[["top", "right"]].set_visible(False)
            if 1 < len(self.spectra) <= _MOST_NAMED:
                legend = axes.legend(
                    axes.lines[: len(self.spectra)], [name for name, _ in self.spectra], fontsize=8
                )
                for label in legend.get_texts():
                    label.set_parse_math(False)

    def _draw_in_plane(self, axes: "Axes", finite: Values) -> None:
        size = 4 if finite.size <= _MOST_MARKED else 2
        for _, values in self.spectra:
            axes.plot(values.real, values.imag, "o", markersize=size, **self._colour())
        axes.set(xlabel="real part", ylabel="imaginary part")
        # A circle should look like one, unless that would squeeze the values into a line.
        if 0.1 * np.ptp(finite.imag) <= np.ptp(finite.real) <= 10 * np.ptp(finite.imag):
            axes.set_aspect("equal", adjustable="datalim")

    def _draw_by_index(self, axes: "Axes", finite: Values) -> list[str]:
        from matplotlib.ticker import MaxNLocator

        for _, values in self.spectra:
            marked = values.size == 1 or (values.size <= _MOST_MARKED and len(self.spectra) <= _MOST_NAMED)
            style = "o-" if marked else "-"
            axes.plot(np.arange(1, values.size + 1), values.real, style, ms=3.5, lw=1.2, **self._colour())
        for line, cut in zip(list(axes.lines), self.cuts, strict=False):
            axes.axvline(
                cut + 0.5, color=line.get_color(), alpha=line.get_alpha(), linestyle="--", lw=1, gid="cut"
            )
        axes.set(xlabel="index", ylabel=self.noun.lower())
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        positive = finite[finite > 0]
        if not positive.size or finite.min() < 0 or positive.max() / _WIDE_RANGE < positive.min():
            return []
        axes.set_yscale("log", nonpositive="mask")
        return [f"not shown: {finite.size - positive.size:,} at zero"] if positive.size < finite.size else []

    def _colour(self) -> dict[str, Any]:
        if len(self.spectra) <= _MOST_NAMED:
            return {}
        return {"color": "C0", "alpha": max(0.08, 2 / math.sqrt(len(self.spectra)))}
