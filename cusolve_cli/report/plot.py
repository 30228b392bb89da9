"""The picture of `--plot`: spectra by index or in the complex plane, or bands, saved with no display."""

import contextlib
import io
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cusolve_cli.commands.declaration import Spectrum
from cusolve_cli.files import atomic
from cusolve_cli.report.record import Record, Values, input_shape
from cusolve_cli.report.table import input_name
from cusolve_cli.report.text import plain
from cusolve_cli.report.values import by_member
from cusolve_cli.sources import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_SPECTRA = 2000
_MOST_NAMED = 8
_MOST_MARKED = 120
_LONGEST_NAME = 48
_TITLE_LETTERS = 56
_MOST_POINTS_AVOIDED = 100_000
_WIDE_RANGE = 100
_FEWEST_IN_BANDS = 3
_MOST_PANELS, _MOST_COLUMNS = 20, 4
_MOST_TICKS = 12
_LONGEST_UPRIGHT = 5
_COLOUR_MAP = "viridis"
_NUMBER = re.compile(r"[0-9]+")
_WORD = re.compile(r"[0-9]+|[^\W\d_]+|.")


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


class _Line(NamedTuple):
    """The values of one matrix."""

    position: int
    name: str
    values: Array
    cut: int | None
    """Under --energy, how many of them are kept."""


class SpectrumPlot:
    """Gathers a spectrum for each matrix, up to a number that can still be told apart."""

    def __init__(self, spectrum: Spectrum) -> None:
        self.noun, self.has_bands = spectrum.noun, spectrum.has_bands
        self.lines: list[_Line] = []
        self.seen = 0
        self.inputs = 0
        self.subject = ""
        self.energy: float | None = None
        self._paths: set[str | None] = set()

    def add(self, record: Record, values: Values) -> None:
        name, stack, members = plain(input_name(record)), input_shape(record)[:-2], by_member(record, values)
        details, cuts = record["details"], [None] * len(members)
        if "spectrum" in details:  # The result has only the values that were kept.
            rows = details["spectrum"] if stack else [details["spectrum"]]
            members = [np.array(row or [None] * min(input_shape(record)[-2:]), float) for row in rows]
            cuts = np.ravel(details["kept"]).tolist()
        self.inputs += 1
        self._paths.add(path := record["input"]["path"])
        self.subject = name if self.inputs == 1 else f"{self.inputs:,} inputs"
        if self.inputs > 1 and len(self._paths) == 1:
            self.subject += f" in {plain(path)}"
        self.seen += len(members)
        self.energy = details.get("energy") if self.seen == 1 else None
        room = _MOST_SPECTRA - len(self.lines)
        for index, own, cut in zip(np.ndindex(stack), members[:room], cuts, strict=False):
            self.lines.append(_Line(values.position, f"{name}{list(index) or ''}", np.array(own), cut))

    def save(self, path: str) -> None:
        lines = sorted(self.lines, key=lambda line: line.position)
        everything = np.concatenate([line.values for line in lines] or [np.empty(0)])
        finite = everything[np.isfinite(everything)]
        is_complex = finite.imag.any()
        as_bands = self.has_bands and not is_complex and len(lines) >= _FEWEST_IN_BANDS
        panels = {"": lines} if is_complex or as_bands else _by_kind(lines)
        columns = min(math.ceil(math.sqrt(len(panels))), _MOST_COLUMNS)
        rows = math.ceil(len(panels) / columns)
        with figure_at(path, (6.4, 4.2) if len(panels) == 1 else (4.6 * columns, 3.2 * rows + 0.4)) as figure:
            remarks = self._remarks(everything.size - finite.size)
            is_wide = not (is_complex or as_bands) and _spans_widely(finite.real)
            if is_wide and (zeros := np.count_nonzero(finite == 0)):
                remarks.append(f"not shown: {zeros:,} at zero")
            for number, (kind, own) in enumerate(panels.items(), start=1):
                axes = figure.add_subplot(rows, columns, number)
                axes.set_title(_shortened(kind), fontsize=9, parse_math=False)
                axes.grid(alpha=0.3)
                axes.spines[["top", "right"]].set_visible(False)
                if is_complex:
                    _draw_in_plane(axes, own, finite)
                elif as_bands:
                    _draw_bands(axes, own, self.noun)
                else:
                    _draw_by_index(axes, own, self.noun, is_wide)
                if not finite.size:
                    _say_empty(axes, f"The result has no {'finite ' * bool(everything.size)}{self.noun}.")
            title = _wrapped(f"{self.noun.capitalize()}s of", self.subject, _TITLE_LETTERS * columns)
            title += f"\n({'; '.join(remarks)})" if remarks else ""
            (axes.set_title if len(panels) == 1 else figure.suptitle)(title, fontsize=11, parse_math=False)

    def _remarks(self, not_finite: int) -> list[str]:
        remarks = []
        if self.energy is not None:
            kept = "those kept" if (cut := self.lines[0].cut) is None else f"the first {cut:,}"
            remarks.append(f"{kept} hold {100 * self.energy:.5g}% of the energy")
        if self.seen > len(self.lines):
            remarks.append(f"the first {len(self.lines):,} of {self.seen:,} matrices")
        if not_finite:
            remarks.append(f"not shown: {not_finite:,} not finite")
        return remarks


def _wrapped(start: str, name: str, width: int) -> str:
    """A title in lines that break after a folder, a file or a part of an array's name."""
    lines = [f"{start} "]
    name = name if len(name) <= 2 * width else "..." + name[3 - 2 * width :]
    for piece in re.findall(r"[^:]+:?|:", name):
        for part in [piece] if len(piece) <= width else re.findall(rf"[^/.]{{1,{width - 1}}}[/.]?|.", piece):
            if len(lines[-1] + part) > width:
                lines.append("")
            lines[-1] += part
    return "\n".join(line.rstrip() for line in lines)


def _say_empty(axes: "Axes", words: str) -> None:
    axes.set(xticks=[], yticks=[])
    axes.text(0.5, 0.5, words, ha="center", va="center", transform=axes.transAxes)


def _by_kind(lines: list[_Line]) -> dict[str, list[_Line]]:
    """Give a panel to each kind of layer: the names that differ only in their numbers, as h.*.mlp.weight."""
    prefix, kinds = _shared_file(lines), defaultdict(list)
    for line in lines:
        kinds[_NUMBER.sub("*", line.name.removeprefix(prefix))].append(line)
    panels = {kind: own for kind, own in kinds.items() if len(own) > 1}
    if lone := [own[0] for own in kinds.values() if len(own) == 1]:
        panels["the others"] = lone
    return panels if len(lines) > _MOST_NAMED and 1 < len(panels) <= _MOST_PANELS else {"": lines}


def _draw_by_index(axes: "Axes", lines: list[_Line], noun: str, is_wide: bool) -> None:
    from matplotlib.ticker import MaxNLocator

    are_few = len(lines) <= _MOST_NAMED and all(line.values.size <= _MOST_MARKED for line in lines)
    for line, colour in zip(lines, _colours(len(lines)), strict=True):
        count = line.values.size
        style = "o-" if count == 1 or are_few else "-"
        axes.plot(np.arange(1, count + 1), line.values.real, style, ms=3.5, lw=1.2, color=colour)
    axes.set(xlabel="index", ylabel=noun)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    if is_wide and any(np.any(line.values.real > 0) for line in lines):
        axes.set_yscale("log", nonpositive="mask")
    _add_key(axes, lines)
    for line, colour in zip(lines, _colours(len(lines)), strict=True):
        if line.cut is not None:
            axes.axvline(line.cut + 0.5, color=colour, linestyle="--", lw=1, gid="cut")


def _draw_in_plane(axes: "Axes", lines: list[_Line], finite: Array) -> None:
    size = 4 if finite.size <= _MOST_MARKED else 2
    for line, colour in zip(lines, _colours(len(lines)), strict=True):
        axes.plot(line.values.real, line.values.imag, "o", markersize=size, color=colour)
    axes.set(xlabel="real part", ylabel="imaginary part")
    # A circle should look like one, unless that would squeeze the values into a line.
    if 0.1 * np.ptp(finite.imag) <= np.ptp(finite.real) <= 10 * np.ptp(finite.imag):
        axes.set_aspect("equal", adjustable="datalim")
    _add_key(axes, lines)


def _draw_bands(axes: "Axes", lines: list[_Line], noun: str) -> None:
    """Join the lowest value of each matrix, then the next, and so on."""
    bands = np.full((len(lines), max(line.values.size for line in lines)), np.nan)
    for row, line in zip(bands, lines, strict=True):
        row[: line.values.size] = np.sort(line.values.real)
    if len({line.values.size for line in lines}) > 1:  # Nothing then says which value continues which.
        axes.plot(bands, ".", ms=3, color="C0")
    else:
        axes.plot(bands, ".-" if len(lines) <= _MOST_MARKED else "-", ms=3, lw=1, color="C0")
    shared, labels = _differences(lines)
    ticks = _ticks(len(lines))
    slanted: Any = {"rotation": 30, "ha": "right"} if max(map(len, labels)) > _LONGEST_UPRIGHT else {}
    axes.set_xticks(ticks, [labels[tick] for tick in ticks], parse_math=False, **slanted)
    axes.set_xlabel(shared, parse_math=False)
    axes.set(ylabel=noun, xmargin=0.01)


def _colours(count: int) -> list[Any]:
    from matplotlib import colormaps

    if count <= _MOST_NAMED:
        return [f"C{number}" for number in range(count)]
    return list(colormaps[_COLOUR_MAP](np.linspace(0, 1, count)))


def _add_key(axes: "Axes", lines: list[_Line]) -> None:
    """A legend for a few lines. Many run through a range of colours, and a bar names some of them."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    is_panel = bool(axes.get_title())
    if len(lines) > _MOST_NAMED:
        colours = ScalarMappable(Normalize(0, len(lines) - 1), _COLOUR_MAP)
        bar = axes.figure.colorbar(colours, ax=axes)
        shared, labels = _differences(lines)
        ticks = _ticks(len(lines))
        bar.set_ticks(ticks, labels=[labels[tick] for tick in ticks], fontsize=8, parse_math=False)
        bar.set_label("" if is_panel else shared, parse_math=False)
    elif len(lines) > 1 or is_panel:
        whole = [_shortened(line.name.removeprefix(_shared_file(lines))) for line in lines]
        labels = _differences(lines)[1] if is_panel and len(lines) > 1 else whole
        # The best place is slow to find among long lines, and a falling spectrum leaves this corner free.
        is_long = is_panel and sum(line.values.size for line in lines) > _MOST_POINTS_AVOIDED
        place: Any = "lower left" if is_long else "best"
        columns = 2 if is_panel and max(map(len, labels)) <= _LONGEST_UPRIGHT else 1
        for label in axes.legend(axes.lines, labels, fontsize=8, loc=place, ncols=columns).get_texts():
            label.set_parse_math(False)


def _spans_widely(finite: Array) -> bool:
    positive = finite[finite > 0]
    return bool(positive.size and finite.min() >= 0 and positive.max() / _WIDE_RANGE >= positive.min())


def _ticks(count: int) -> list[int]:
    steps = (size * 10**power for power in itertools.count() for size in (1, 2, 5))
    return list(range(0, count, next(step for step in steps if count <= _MOST_TICKS * step)))


def _shared_file(lines: list[_Line]) -> str:
    """Return a start such as `run.h5:`, if every name has it."""
    names = [line.name for line in lines]
    shared = names[0][: _shared_length(names)] if names else ""
    return shared[: shared.rfind(":") + 1]


def _differences(lines: list[_Line]) -> tuple[str, list[str]]:
    """What the names share, as `run.h5:k*/H`, and what the star stands for in each."""
    words = [_WORD.findall(line.name) for line in lines]
    before = _shared_length(words)
    after = _shared_length([own[before:][::-1] for own in words])
    shared = "".join([*words[0][:before], "*", *words[0][len(words[0]) - after :]])
    labels = [_shortened("".join(own[before : len(own) - after])) or "-" for own in words]
    return _shortened(shared) if before or after else "", labels


def _shared_length(sequences: Sequence[Sequence[str]]) -> int:
    """How many items they all start with."""
    return len(list(itertools.takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))))


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]
