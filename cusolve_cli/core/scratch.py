"""Files for the arrays of a job that are too long for memory."""

import contextlib
import copy
import math
import os
import shutil
import tempfile
import weakref

from cusolve_cli.backends.layout import DType
from cusolve_cli.errors import UnavailableError
from cusolve_cli.files import atomic
from cusolve_cli.memory import format_bytes
from cusolve_cli.sources import FileArray
from cusolve_cli.streams.row_file import RowFile


class Scratch:
    """A hidden folder beside the result, so that a long array takes its place by a rename."""

    def __init__(self, folder: str | None) -> None:
        self._folder, self._count = os.path.abspath(tempfile.gettempdir() if folder is None else folder), 0
        self._advice = "Set TMPDIR to another folder" if folder is None else "Give another path with -o"
        self._staging: atomic.Staging | None = None

    def close(self) -> None:
        if self._staging:
            self._staging.close()

    def handed_over(self) -> object:
        """The folder is deleted as soon as nothing holds what this returns."""
        owner, self._staging = self._staging, None
        if owner:
            weakref.finalize(owner, copy.copy(owner).close)
        return owner

    def naming_errors(self) -> contextlib.AbstractContextManager[None]:
        return atomic.writing_errors(f"the long arrays in {self._folder}", self._advice)

    def new_file(self, shape: tuple[int, ...], dtype: DType, by_columns: bool = False) -> RowFile:
        nbytes = math.prod(shape) * dtype.itemsize
        if self._staging is None:
            atomic.sweep(self._folder)
            self._staging = atomic.Staging(self._folder)
        if nbytes > (free := shutil.disk_usage(self._folder).free):
            raise UnavailableError(
                f"A long array needs {format_bytes(nbytes)} in {self._folder}, "
                f"which has {format_bytes(free)} free. {self._advice}."
            )
        self._count += 1
        with open(os.path.join(self._staging.path, str(self._count)), "xb") as file:
            file.truncate(FileArray.OFFSET + nbytes)
        return RowFile(file.name, FileArray.OFFSET, shape, dtype, by_columns)
