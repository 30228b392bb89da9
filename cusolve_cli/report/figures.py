"""What every `--plot` shares: the check of its path, and a figure that is saved with no display."""

import contextlib
import importlib.util
import io
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from cusolve_cli.errors import UnavailableError
from cusolve_cli.files import atomic
from cusolve_cli.report.destinations import make_parent, require_writable, suffix_of, writing_errors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".svg", ".pdf")


def check_plot_path(path: str) -> None:
    suffix_of("--plot", path, SUFFIXES)
    require_writable("--plot", path)
    if importlib.util.find_spec("matplotlib") is None:
        raise UnavailableError("--plot needs matplotlib. Install it with: pip install matplotlib")


@contextlib.contextmanager
def figure_at(path: str, size: tuple[float, float]) -> Iterator["Figure"]:
    """Yields an empty figure of that size in inches, and saves it once it is drawn."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, dpi=150, layout="constrained")
    yield figure
    # Drawn in memory, so that only the errors of writing are reported as such.
    picture = io.BytesIO()
    figure.savefig(picture, format=suffix_of("--plot", path, SUFFIXES)[1:])
    with writing_errors(f"--plot {path}"):
        make_parent(path)
        with atomic.replacing(path) as new:
            Path(new).write_bytes(picture.getvalue())
