"""A stack that is swept in spans: the next is read, and the last is written, while one is computed."""

import math
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.core.job import Job
from cusolve_cli.core.operands import load_columns, read_stack
from cusolve_cli.core.scratch import Scratch
from cusolve_cli.sources import FileArray, is_on_device
from cusolve_cli.streams.row_file import RowFile

_SPAN_BYTES = 256 << 20
# A span is on the device with its results and its figures, beside the next one and the last one's results.
_COPIES = 8


def spans(job: Job, backend: Backend) -> Generator[tuple[int, list[Array]], None, None]:
    """The first member of each, and its stacks on the device: A, and any B."""
    batch, step = job.facts.shape[0], _members_a_span(job, backend)
    if step >= batch:
        with job.phase("read"):
            inputs = _read(job, backend, 0, batch)
        yield 0, inputs
        return

    def read_from(start: int) -> list[Array]:
        with backend.active():
            return _read(job, backend, start, min(start + step, batch))

    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(read_from, 0)
        for start in range(0, batch, step):
            with job.phase("read"):
                inputs = coming.result()
            if start + step < batch:
                coming = reader.submit(read_from, start + step)
            yield start, inputs


def _members_a_span(job: Job, backend: Backend) -> int:
    facts, (batch, m, n) = job.facts, job.facts.shape
    size = m * (n + facts.second_columns) * facts.dtype.itemsize
    if facts.resident or not (facts.memory or size * batch > _SPAN_BYTES // _COPIES):
        return batch
    room = min(job.session.free_bytes(backend.name), facts.memory or math.inf) // _COPIES
    return max(int(min(_SPAN_BYTES, room)) // size, 1)


def _read(job: Job, backend: Backend, start: int, stop: int) -> list[Array]:
    assert job.source is not None
    a, shape = read_stack(backend, job.source, start, stop), job.second_shape
    if shape is None:
        return [a]
    b = load_columns(job, backend, *((start, stop) if shape.members > 1 else (0, 1))).array
    b = b if b.dtype == a.dtype else backend.copy(b, a.dtype)
    return [a, b if shape.members > 1 else backend.broadcast(b, stop - start)]


class Results:
    """The spans' arrays, on the host, or in files if they are bound for one or memory is limited."""

    def __init__(self, job: Job, backend: Backend) -> None:
        self._job, self._backend, self._batch = job, backend, job.facts.shape[0]
        self._in_files = job.inputs.folder is not None or job.facts.memory is not None
        self._scratch, self._writer = Scratch(job.inputs.folder), ThreadPoolExecutor(1)
        self._places: dict[str, Host | RowFile] = {}
        self._writing: Future[None] | None = None

    def add(self, start: int, arrays: dict[str, Array]) -> None:
        self._wait()
        self._writing = self._writer.submit(self._write, start, arrays)

    def whole(self) -> dict[str, Host | FileArray]:
        self._wait()
        owner = self._scratch.handed_over()
        return {
            name: FileArray(one.path, one.shape, one.dtype, owner) if isinstance(one, RowFile) else one
            for name, one in self._places.items()
        }

    def close(self) -> None:
        self._writer.shutdown()
        self._scratch.close()

    def _wait(self) -> None:
        if self._writing:
            with self._job.phase("write"):
                self._writing.result()

    def _write(self, start: int, arrays: dict[str, Array]) -> None:
        backend = self._backend
        with self._scratch.naming_errors(), backend.active():
            for name, array in arrays.items():
                if name not in self._places:
                    self._places[name] = self._place_for(array)
                place = self._places[name]
                if not isinstance(place, RowFile):
                    place[start : start + len(array)] = backend.download(array)
                elif is_on_device(delivered := backend.deliver(array, array.shape)):
                    delivered.write_into(place.path, place.offset_of(start))
                else:
                    place.write(start, delivered)

    def _place_for(self, array: Array) -> Host | RowFile:
        shape = (self._batch, *array.shape[1:])
        return self._scratch.new_file(shape, array.dtype) if self._in_files else np.empty(shape, array.dtype)
