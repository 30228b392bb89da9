"""Read one block of a matrix that streams, as the flags say, and take a step on it. Any process can."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, transposed
from cusolve_cli.backends.operand import DenseOperand
from cusolve_cli.core.job import Inputs
from cusolve_cli.core.operands import bad_entry
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.sources import ArraySource, Source
from cusolve_cli.streams import Block, add_to_rows, column_means
from cusolve_cli.streams.row_file import RowFile, in_double

Lock = AbstractContextManager[Any] | None
"""Held while a format's own reader runs, since those are not made for threads."""


class Side(NamedTuple):
    """How an input gives its blocks."""

    name: str
    axis: int
    """The long one, in the file."""
    is_turned: bool = False
    """The blocks' rows are what the user calls columns."""


class Done(NamedTuple):
    found: Any
    device: str
    routines: list[str]


@dataclass(frozen=True)
class Work:
    """A step on one block."""

    step: Callable[[Block], Any]
    index: int
    rows: range
    dtype: DType
    a: Side | None
    """None if the step reads no input."""
    b: Side | None
    conjugates: bool
    centers_rows: bool
    offsets: tuple[Host, ...]
    is_first_read: bool

    def __call__(self, inputs: Inputs, backend: Backend, reading: Lock = None) -> Done:
        return self.take(self.read(inputs, backend, reading))

    def read(self, inputs: Inputs, backend: Backend, reading: Lock = None) -> Block:
        """It calls no library's handle, so it may run beside another block's step."""
        block = Block(backend, self.index, self.rows)
        with backend.active():
            if self.a:
                assert isinstance(inputs.a, Source)
                block.a = self.load(backend, inputs.a, self.a, reading)
            if self.a and self.b:
                ones = ArraySource(np.broadcast_to(1.0, self.rows.stop))
                block.b = self.load(backend, inputs.second or ones, self.b, reading)
            backend.synchronize()
        return block

    def take(self, block: Block) -> Done:
        backend = block.backend
        with backend.active():
            if self.a:
                self._apply_flags(block)
            found = self.step(block)
        block.a = block.b = None
        return Done(found, backend.name, list(backend.routines))

    def load(self, backend: Backend, source: Source, side: Side, reading: Lock = None) -> Array:
        header, raw = source.header, source.header.raw
        if raw and not raw.half:
            file = RowFile(raw.path, raw.offset, header.shape, header.dtype, raw.fortran_order)
            a = (file.turned if side.axis else file).load(backend, self.rows)
        else:
            box = [self.rows if axis == side.axis else range(size) for axis, size in enumerate(header.shape)]
            with reading or nullcontext():
                values = source.read_box(box)
            values = values.toarray() if header.sparse else values
            a = in_double(
                backend, ArraySource((values.T if side.axis else values).reshape(len(self.rows), -1))
            )
        if self.is_first_read:
            self._require_finite(DenseOperand(backend, a), side)
        return a if a.dtype == self.dtype else backend.copy(a, self.dtype)

    def _require_finite(self, a: DenseOperand, side: Side) -> None:
        if np.isfinite(a.peak).all():
            return
        row = int(np.isfinite(a.row_peaks[0]).argmin())
        values = a.backend.download(a.array[:, row : row + 1])[0, 0]
        column = int(np.isfinite(np.abs(values)).argmin())
        place = (column, self.rows[row]) if side.is_turned else (self.rows[row], column)
        raise InvalidInputError(f"{side.name} {bad_entry(values[column], *place)}")

    def _apply_flags(self, block: Block) -> None:
        backend = block.backend
        if self.conjugates or self.centers_rows or self.offsets:
            block.a = backend.copy(block.a, conjugate=self.conjugates)
        for offset in self.offsets:
            add_to_rows(backend, block.a, -offset)
        for _ in range(2 * self.centers_rows):  # The second time takes the rounding of the first.
            means = column_means(backend, transposed(block.a), block.a.shape[2])
            add_to_rows(backend, transposed(block.a), -means)
            block.means = means if block.means is None else block.means + means


def in_order(
    submit: Callable[[Work], Future[Any]], works: Iterable[Work], most: int
) -> Generator[Any, None, None]:
    """At most `most` are under way or waiting to be taken, however many there are."""
    pending: deque[Future[Any]] = deque()
    try:
        for work in works:
            pending.append(submit(work))
            if len(pending) >= most:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
