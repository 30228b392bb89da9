"""A long array that lies in a file as plain bytes, and is read and written by rows.

It is not mapped: mapped pages count as the process's memory, and a file that is cut short would kill it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, double_type, transposed
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.sources import Header, RawLayout, Source, is_on_device, stored_type


@dataclass(frozen=True)
class RowFile:
    path: str
    offset: int
    shape: tuple[int, ...]
    """A vector is read as one column, and each member of a stack as one row."""
    dtype: DType
    by_columns: bool = False

    @property
    def columns(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def turned(self) -> "RowFile":
        return replace(self, shape=self.shape[::-1], by_columns=not self.by_columns)

    def offset_of(self, row: int) -> int:
        return self.offset + row * self.dtype.itemsize * (1 if self.by_columns else self.columns)

    def read(self, rows: range) -> Host:
        values = np.empty((len(rows), self.columns), self.dtype, "F" if self.by_columns else "C")
        try:
            with open(self.path, "rb") as file:
                for offset, run in self._runs(rows.start, values):
                    file.seek(offset)
                    if file.readinto(run) < len(run):
                        raise InvalidInputError(f"{self.path} ends before its data does.")
        except OSError as error:
            raise InvalidInputError(f"{self.path} cannot be read: {error.strerror}.") from error
        return values

    def write(self, start: int, values: Host) -> None:
        values = np.asarray(values, self.dtype, "F" if self.by_columns else "C")
        with open(self.path, "r+b") as file:
            for offset, run in self._runs(start, values):
                file.seek(offset)
                file.write(run)

    def load(self, backend: Backend, rows: range) -> Array:
        """As a stack of one, in double."""
        return in_double(backend, _Rows(self, rows))

    def store(self, backend: Backend, start: int, values: Array) -> None:
        if not values.size:
            return
        if self.by_columns:
            self.write(start, backend.download(backend.copy(values, self.dtype))[0])
            return
        in_c_order = backend.deliver(
            transposed(backend.copy(transposed(values), self.dtype)), values.shape[1:]
        )
        if is_on_device(in_c_order):
            in_c_order.write_into(self.path, self.offset_of(start))
        else:
            self.write(start, in_c_order)

    def _runs(self, start: int, values: Host) -> Iterator[tuple[int, Any]]:
        """Each stretch of the values that is one stretch of the file: its offset, and its bytes."""
        for index, run in enumerate(values.T if self.by_columns else [values.reshape(-1)]):
            yield self.offset_of(start) + index * self.shape[0] * self.dtype.itemsize, run.view(np.uint8).data


class _Rows(Source):
    """Some rows as an input of their own, so that they stream to a GPU as a whole file would."""

    def __init__(self, file: RowFile, rows: range) -> None:
        raw = None if file.by_columns else RawLayout(file.path, file.offset_of(rows.start), False)
        super().__init__(Header(file.path, "raw", (len(rows), file.columns), file.dtype, raw=raw))
        self._file, self._rows = file, rows

    def read(self) -> Host:
        return self._file.read(self._rows)


def in_double(backend: Backend, source: Source) -> Array:
    a = backend.load(source, 0, 1, stored_type(source.header.dtype))
    return a if a.dtype == double_type(a.dtype) else backend.copy(a, double_type(a.dtype))
