"""Write results whole or not at all: aside in a hidden folder first, and then renamed into place."""

import contextlib
import errno
import functools
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cusolve_cli import files
from cusolve_cli.errors import UnavailableError
from cusolve_cli.files import atomic
from cusolve_cli.results.destination import Destination
from cusolve_cli.results.saved import REPORT_NAME
from cusolve_cli.sources import is_sparse

Arrays = Mapping[str, Any]
Report = Callable[[dict[str, Any]], str]
"""Given a description of the arrays once they are written, it returns the report's text."""

_ALWAYS_SHORT_NAME_BYTES = 128
_TRIES = 8
_TAKEN = (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR)


class ResultWriter:
    """Writes one process's results through a hidden folder, which `close` removes."""

    def __init__(self) -> None:
        self._staging: atomic.Staging | None = None
        self._writable: set[str] = set()

    def require_writable(self, path: str) -> None:
        """Find out now, by trying, whether the folder of this path takes new files."""
        folder, name = os.path.split(path)
        if folder not in self._writable:
            self._persist(path, lambda: self._staging_in(folder))
            self._writable.add(folder)
        if len(os.fsencode(name)) > _ALWAYS_SHORT_NAME_BYTES:
            # Another folder would not help, since the name comes from the input's.
            advice = "Give the input a shorter name, or name the result itself, as -o r.h5"
            with (
                atomic.writing_errors(path, advice),
                contextlib.suppress(FileNotFoundError),
            ):  # The name fits.
                os.lstat(path)

    def write(
        self, destination: Destination, arrays: Arrays, report: Report, check: Callable[[], None]
    ) -> None:
        """Write a result. `check` raises if what lies at the destination by then must stay."""
        if destination.form == "text":
            _print(_only(arrays))
            return

        def write_aside_and_rename() -> None:
            path, format = destination.path, destination.format
            final = os.path.realpath(path) if os.path.islink(path) else path
            staging = self._staging_in(os.path.dirname(final))
            new = os.path.join(staging.path, "new" if destination.form == "folder" else f"new.{format}")
            if destination.form == "folder":
                _write_folder(new, format, arrays, report)
                if not _rename_if_free(new, final):
                    check()
                    staging.replace_folder(new, final)
                return
            if destination.form == "container":
                entries = {name: _entry(array) for name, array in arrays.items()}
                files.write_container(new, format, arrays, lambda: report(entries))
            else:
                files.write_array(new, format, _only(arrays))
            check()
            atomic.replace_file(new, final)

        self._persist(destination.path, write_aside_and_rename)

    def close(self) -> None:
        staging, self._staging = self._staging, None
        if staging is not None:
            staging.close()

    def _persist(self, path: str, step: Callable[[], object]) -> None:
        """Take a step towards writing the path, and again if another run got in its way.

        That run may have taken the name, removed an empty folder that it made, or swept our hidden folder
        away where locks do not reach other hosts.
        """
        with atomic.writing_errors(path, "Give another path with -o"):
            for tries_left in reversed(range(_TRIES)):
                try:
                    step()
                    return
                except BaseException as error:
                    self.close()  # With whatever is half written.
                    if not tries_left or getattr(error, "errno", None) not in (errno.ENOENT, *_TAKEN):
                        raise

    def _staging_in(self, folder: str) -> atomic.Staging:
        folder = folder or os.curdir
        if self._staging is None or self._staging.folder != folder:
            self.close()
            with contextlib.suppress(FileExistsError):  # It is a file, as the next line will say.
                os.makedirs(folder, exist_ok=True)
            self._staging = atomic.Staging(folder)
        return self._staging


def _write_folder(folder: str, format: str, arrays: Arrays, report: Report) -> None:
    os.mkdir(folder)
    entries = {}
    for name, array in arrays.items():
        own_format = "npz" if is_sparse(array) and format != "mtx" else format
        file = f"{name}.{own_format}"
        path = os.path.join(folder, file)
        files.write_array(path, own_format, array)
        entries[name] = {**_entry(array), "file": file, "bytes": os.path.getsize(path)}
    Path(folder, REPORT_NAME).write_bytes(report(entries).encode())


def _rename_if_free(new: str, final: str) -> bool:
    """Rename a folder. That fails if the name is taken, so it needs no look first."""
    try:
        os.rename(new, final)
    except OSError as error:
        if error.errno not in _TAKEN:
            raise
        return False
    return True


def _print(array: Any) -> None:
    try:
        files.write_text(sys.stdout, array)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UnavailableError(f"Cannot write to standard output: {error.strerror}.") from error


def _entry(array: Any) -> dict[str, Any]:
    return {"shape": [int(size) for size in array.shape], "dtype": _dtype_name(array.dtype)}


def _only(arrays: Arrays) -> Any:
    if len(arrays) != 1:
        raise UnavailableError(f"The result has several arrays ({', '.join(arrays)}). Give -o a folder.")
    return next(iter(arrays.values()))


@functools.cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    """Cache the name, which NumPy works out in Python each time."""
    return dtype.name
