"""A live line at the foot of a terminal: the phase of one job, or a progress bar for many."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from cusolve_cli.report.text import plain, styled, width_of

_ERASE = "\r\x1b[K"
_REDRAW_SECONDS = 0.1
_DOING = {
    "startup": "starting",
    "read": "reading",
    "compute": "computing",
    "check": "checking",
    "write": "writing",
}


class LiveLine:
    """Keeps `render(columns)` on standard error, and leaves nothing behind. With no `render` it is silent."""

    def __init__(self, render: Callable[[int], str] | None) -> None:
        self._render = render
        self._lock = threading.Lock()
        self._closed = threading.Event()
        if render is not None:
            self.draw()
            threading.Thread(target=self._keep_drawing, daemon=True).start()

    def draw(self) -> None:
        with self._lock:
            if self._render is not None and not self._closed.is_set():
                # The last column stays free: some terminals wrap as soon as it is filled.
                self._write(self._render((width_of(sys.stderr) or 80) - 1))

    @contextlib.contextmanager
    def erased(self) -> Iterator[None]:
        """Makes room for lines that stay."""
        with self._lock:
            if self._render is not None and not self._closed.is_set():
                self._write("")
            yield

    def close(self) -> None:
        with self.erased():
            self._closed.set()

    def _keep_drawing(self) -> None:
        while not self._closed.wait(_REDRAW_SECONDS):
            self.draw()

    def _write(self, text: str) -> None:
        # A terminal that went away must not end the run.
        with contextlib.suppress(OSError):
            sys.stderr.write(_ERASE + text)
            sys.stderr.flush()


class Phases:
    def __init__(self, title: str) -> None:
        self.title = title
        self.phase = "startup"

    def render(self, columns: int) -> str:
        state = f"{_DOING.get(self.phase, self.phase)}..."
        title = plain(self.title)
        # A letter outside ASCII may take two columns.
        room = (columns - len(state) - 2) // (1 if title.isascii() else 2)
        return styled(f"{title[: max(room, 0)]}: {state}", "dim", sys.stderr)


class Bar:
    def __init__(self, title: str, total: int) -> None:
        from rich import progress
        from rich.console import Console

        self._console = Console(stderr=True, highlight=False)
        self._progress = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left{task.fields[trouble]}", markup=False),
            console=self._console,
        )
        self._task = self._progress.add_task(title, total=total, trouble="")
        self._troubles = 0

    def advance(self, ok: bool) -> None:
        self._troubles += not ok
        trouble = f", {self._troubles:,} not ok" if self._troubles else ""
        self._progress.update(self._task, advance=1, trouble=trouble)

    def render(self, columns: int) -> str:
        with self._console.capture() as capture:
            self._console.print(self._progress.get_renderable(), width=columns)
        return capture.get().partition("\n")[0]
