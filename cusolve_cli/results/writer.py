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
from cusolve_cli.errors import UnavailableError, writing_errors
from cusolve_cli.files import atomic
from cusolve_cli.files.arrays import is_sparse
from cusolve_cli.results.destination import Destination
from cusolve_cli.results.saved import REPORT_NAME

Arrays = Mapping[str, Any]
Report = Callable[[dict[str, Any]], str]
"""Given a description of the arrays once they are written, it returns the report's text."""

_ALWAYS_SHORT_NAME_BYTES = 128
_TRIES = 8
_TAKEN = (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR)
_ELSEWHERE = "Give another path with -o"


class ResultWriter:
    """Writes one process's results through a hidden folder, which `close` removes."""

    def __init__(self) -> None:
        self._staging: atomic.Staging | None = None
        self._writable: set[str] = set()

    def require_writable(self, path: str) -> None:
        """Find out now, by trying, whether the folder of this path takes new files."""
        folder, name = os.path.split(path)
        with writing_errors(path, _ELSEWHERE):
            if folder not in self._writable:
                self._staging_in(folder)
                self._writable.add(folder)
        if len(os.fsencode(name)) > _ALWAYS_SHORT_NAME_BYTES:
            # Another folder would not help, since the name comes from the input's.
            advice = "Give the input a shorter name, or name the result itself, as -o r.h5"
            with writing_errors(path, advice), contextlib.suppress(FileNotFoundError):
                os.lstat(path)

    def write(
        self,
        destination: Destination,
        arrays: Arrays,
        report: Report,
        require_replaceable: Callable[[], None],
    ) -> None:
        if destination.form == "text":
            _print(_only(arrays))
            return
        with writing_errors(destination.path, _ELSEWHERE):
            for tries_left in reversed(range(_TRIES)):
                try:
                    self._write_aside_and_rename(destination, arrays, report, require_replaceable)
                    return
                except FileNotFoundError:
                    # Where locks do not reach other hosts, another run may have swept our folder away.
                    self.close()
                    if not tries_left:
                        raise

    def close(self) -> None:
        staging, self._staging = self._staging, None
        if staging is not None:
            staging.close()

    def _write_aside_and_rename(
        self,
        destination: Destination,
        arrays: Arrays,
        report: Report,
        require_replaceable: Callable[[], None],
    ) -> None:
        final = destination.path
        if os.path.islink(final):
            final = os.path.realpath(final)
        staging = self._staging_in(os.path.dirname(final))
        new = os.path.join(
            staging.path, "new" if destination.form == "folder" else f"new.{destination.format}"
        )
        try:
            if destination.form == "folder":
                _write_folder(new, destination.format, arrays, report)
                _publish_folder(staging, new, final, require_replaceable)
                return
            if destination.form == "container":
                entries = {name: _entry(array) for name, array in arrays.items()}
                files.write_container(new, destination.format, arrays, lambda: report(entries))
            else:
                files.write_array(new, destination.format, _only(arrays))
            require_replaceable()
            atomic.replace_file(new, final)
        except BaseException:
            atomic.remove(new, quietly=True)
            raise

    def _staging_in(self, folder: str) -> atomic.Staging:
        folder = folder or os.curdir
        if self._staging is not None and self._staging.folder == folder:
            return self._staging
        self.close()
        for tries_left in reversed(range(_TRIES)):
            try:
                with contextlib.suppress(FileExistsError):  # It is a file, as the next line will say.
                    os.makedirs(folder, exist_ok=True)
                self._staging = atomic.Staging(folder)
                break
            except FileNotFoundError:
                # Another run that made this folder may have just removed it, since it was empty.
                if not tries_left:
                    raise
        assert self._staging is not None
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


def _publish_folder(
    staging: atomic.Staging, new: str, final: str, require_replaceable: Callable[[], None]
) -> None:
    """Rename the new folder into place. That fails if the name is taken, so it needs no look first."""
    for tries_left in reversed(range(_TRIES)):
        try:
            os.rename(new, final)
            return
        except OSError as error:
            if error.errno not in _TAKEN:
                raise
        require_replaceable()
        try:
            staging.replace_folder(new, final)
            return
        except OSError as error:
            if error.errno not in (errno.ENOENT, *_TAKEN) or not tries_left:
                raise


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
    """Cached, because NumPy works the name out in Python each time."""
    return dtype.name
