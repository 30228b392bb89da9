"""The table of `--table`: the values of every input as one CSV, in the order of the inputs."""

import contextlib
import itertools
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from cusolve_cli.files import atomic
from cusolve_cli.report.export import TABLE_HEADING, csv_cell, csv_line
from cusolve_cli.report.record import Record, Values, input_shape


def by_member(record: Record, values: Values) -> list[np.ndarray[Any, Any]]:
    """The values of each matrix of the input, without the padding of those that kept fewer than others."""
    members = math.prod(input_shape(record)[:-2])
    rows = np.reshape(values.array, (members, values.array.size // max(members, 1)))
    counts = np.resize(np.array(record["details"].get("kept")), members)
    return [row[:count] for row, count in zip(rows, counts, strict=True)]


@contextlib.contextmanager
def tabulating(path: str) -> Iterator[Callable[[Record, Values], None]]:
    """Yield the function that adds an input's values. The table appears whole, once the run has ended.

    Workers finish in any order, so the rows wait in a temporary file.
    """
    naming_errors = atomic.writing_errors(f"--table {path}")
    places: dict[int, tuple[int, int]] = {}

    def add(record: Record, values: Values) -> None:
        start = waiting.tell()
        waiting.writelines(_rows(record, values))
        places[values.position] = start, waiting.tell() - start

    def write(stream: IO[bytes]) -> None:
        stream.write(TABLE_HEADING)
        for _, (start, length) in sorted(places.items()):
            waiting.seek(start)
            stream.write(waiting.read(length))
        stream.flush()

    waiting = naming_errors(_temporary_file)(path)
    try:
        yield naming_errors(add)
        if path == "-":
            sys.stdout.flush()
            write(sys.stdout.buffer)
            return
        with (
            atomic.writing_errors(f"--table {path}"),
            atomic.replacing(path) as new,
            open(new, "wb") as stream,
        ):
            write(stream)
    finally:
        with contextlib.suppress(OSError):  # A full disk has been reported.
            waiting.close()


def _temporary_file(path: str) -> IO[bytes]:
    """Beside the table, where there must be room for it."""
    folder = None if path == "-" else os.path.dirname(path) or os.curdir
    if folder:
        os.makedirs(folder, exist_ok=True)
    return tempfile.TemporaryFile(dir=folder)


def _rows(record: Record, values: Values) -> Iterator[bytes]:
    name = csv_line(map(csv_cell, (record["input"]["path"], record["input"]["dataset"]))).decode()[:-1]
    # Nine digits give a single back exactly, and take a third of the time that the shortest ones do.
    number = "%.9g" if values.array.real.dtype == np.float32 else "%r"
    is_complex = values.array.dtype.kind == "c"
    for member, own in enumerate(by_member(record, values)):
        row = f"{name.replace('%', '%%')},{member},%d,{number},{number if is_complex else 0.0}\n"
        columns = [part.tolist() for part in (own.real, own.imag)[: 1 + is_complex]]
        yield "".join(map(row.__mod__, zip(itertools.count(), *columns))).encode()
