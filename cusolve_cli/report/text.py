"""Text for the terminal: safe names, colour, messages, labelled rows, and a live line at its foot.

Rich is not used here: importing it would add a fifth to the time of a small job.
"""

import contextlib
import json
import os
import re
import sys
import textwrap
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TextIO

_STYLES = {"bold": "1", "dim": "2", "red": "1;31", "green": "1;32", "yellow": "1;33"}
_LEAST_WIDTH = 40
_ERASE = "\r\x1b[K"
_REDRAW_SECONDS = 0.1
GLUE = "\ue000"
"""A space at which `labelled` does not break a line."""


def plain(text: object) -> str:
    """The text with each character that a terminal would act on, or could not encode, spelled out."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def styled(text: str, style: str, stream: TextIO) -> str:
    """Make the text bold, dim, red, green or yellow, if this is a terminal and NO_COLOR is not set."""
    if os.environ.get("NO_COLOR") or not is_terminal(stream):
        return text
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def width_of(stream: TextIO) -> int | None:
    """The terminal's columns, or None for a pipe or a file, where lines stay whole for grep."""
    if not stream.isatty():
        return None
    columns = os.environ.get("COLUMNS", "")
    width = int(columns) if columns.isdecimal() else os.get_terminal_size(stream.fileno()).columns
    return max(width or 80, _LEAST_WIDTH)


def write_line(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
        stream.flush()
    except OSError as error:
        error.filename = "standard error" if stream is sys.stderr else "standard output"
        raise


def json_line(record: Any) -> str:
    return json.dumps(record, allow_nan=False)


def print_error(message: str, label: str = "Error:", style: str = "red") -> None:
    # A command between backticks stays on one line, so that it can be pasted.
    message = re.sub("`[^`]*`", lambda command: command[0].replace(" ", GLUE), plain(message))
    text = "\n".join(_wrapped(f"{label} {message}", width_of(sys.stderr), indent="  ")).replace(GLUE, " ")
    write_line(styled(label, style, sys.stderr) + text.removeprefix(label), sys.stderr)


def print_warning(message: str) -> None:
    print_error(message, "Warning:", "yellow")


def own_fault(error: Exception) -> str:
    """The message for an error that nothing was meant to raise."""
    again = "Run it again with CUSOLVE_DEBUG=1 for the traceback, and please report it."
    advice = "Please report it." if _is_debugging() else again
    return f"cusolve met a fault of its own ({type(error).__name__}: {error}). {advice}"


def print_traceback_if_debugging(error: BaseException) -> None:
    if _is_debugging():
        lines = "".join(traceback.format_exception(error)).rstrip("\n").split("\n")
        write_line("\n".join(map(plain, lines)), sys.stderr)


def _is_debugging() -> bool:
    return os.environ.get("CUSOLVE_DEBUG") == "1"


def _wrapped(text: str, width: int | None, indent: str = "") -> list[str]:
    """Wrap the text without breaking any word, such as a path."""
    if width is None:
        return [text]
    settings: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.wrap(text, width, subsequent_indent=indent, **settings) or [text]


def labelled(rows: Iterable[tuple[str, str]], stream: TextIO, label_width: int = 8) -> str:
    """Indented rows of a label and its text, wrapped to the terminal with the text in one column."""
    width = width_of(stream)
    room = width and width - label_width - 3
    lines = []
    for label, text in rows:
        text = GLUE.join(plain(part) for part in text.split(GLUE))
        for number, part in enumerate(_wrapped(text, room)):
            heading = styled(plain("" if number else label).ljust(label_width), "dim", stream)
            lines.append(f"  {heading} {part.replace(GLUE, ' ')}")
    return "\n".join(lines)


def listed(items: Iterable[str]) -> str:
    """Join items for `labelled`, which then breaks the line only between them."""
    return ", ".join(item.replace(" ", GLUE) for item in items)


def either(words: Sequence[str]) -> str:
    """Join words as `a, b or c`."""
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def seconds_text(seconds: float) -> str:
    if seconds >= 3599.5:
        return "{} h {} min".format(*divmod(round(seconds / 60), 60))
    if seconds >= 99.5:
        return "{} min {} s".format(*divmod(round(seconds), 60))
    if seconds >= 0.9995:
        return f"{seconds:.3g} s"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.00995 else f"{seconds * 1000:.1f} ms"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


class LiveLine:
    """Keeps `render(columns)` on standard error, if that is wanted and is a terminal, until it is closed."""

    def __init__(self, render: Callable[[int], str], is_wanted: bool) -> None:
        self._render, self._lock, self._closed = render, threading.Lock(), threading.Event()
        if is_wanted and is_terminal(sys.stderr):
            self.draw()
            threading.Thread(target=self._keep_drawing, daemon=True).start()
        else:
            self._closed.set()

    def draw(self) -> None:
        with self._lock:
            if not self._closed.is_set():
                # The last column stays free: some terminals wrap as soon as it is filled.
                self._write(self._render((width_of(sys.stderr) or 80) - 1))

    @contextlib.contextmanager
    def erased(self) -> Iterator[None]:
        """Erase the live line while lines that stay are printed."""
        with self._lock:
            if not self._closed.is_set():
                self._write("")
            yield

    def close(self) -> None:
        with self.erased():
            self._closed.set()

    def _keep_drawing(self) -> None:
        while not self._closed.wait(_REDRAW_SECONDS):
            self.draw()

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # A terminal that went away must not end the run.
            print(_ERASE + text, end="", file=sys.stderr, flush=True)


def doing_text(title: str, doing: str, columns: int) -> str:
    """Format the live line of one job, as `svd A.npy: reading...`."""
    title, state = plain(title), f"{doing}..."
    room = letters_within(columns - len(state) - 2, title)
    return styled(f"{title[:room]}: {state}", "dim", sys.stderr)


def letters_within(columns: int, text: str) -> int:
    """How many of the text's letters surely fit. One outside ASCII may take two columns."""
    return max(columns, 0) // (1 if text.isascii() else 2)
