"""Put the arrays of a job's trials together, in the shape of its input."""

import contextlib
from typing import Any

import numpy as np

from cusolve_cli.backends.base import Backend, TooLargeError
from cusolve_cli.backends.layout import Array, DType, Host
from cusolve_cli.core.job import Job
from cusolve_cli.core.ladder import Trial
from cusolve_cli.files.arrays import is_sparse


def result_arrays(job: Job, answering: list[Trial]) -> dict[str, Any]:
    """Each is a NumPy array, a `DeviceArray` or a sparse matrix."""
    first, batch, arrays = answering[0], job.facts.shape[0], {}
    for name in list(first.outcome.arrays):
        backend, array = first.backend, first.outcome.arrays[name]
        if first.answers.sum() < batch:
            with job.phase("compute"):
                backend, array = _merged(answering, name, batch)
        shape = (*job.leading, *member_shape(job, name, array.shape))
        if isinstance(array, np.ndarray):
            arrays[name] = array.reshape(shape)
        else:
            arrays[name] = array if is_sparse(array) else backend.deliver(array, shape)
    return arrays


def member_shape(job: Job, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """A vector B or C gives a vector."""
    is_vector = name in ("X", "QhC") and job.second_shape is not None and job.second_shape.is_vector
    return shape[1:2] if is_vector else shape[1:]


def _merged(answering: list[Trial], name: str, batch: int) -> tuple[Backend, Array]:
    """A member with no result is NaN, or -1 in an order. One that keeps fewer values is padded with zeros."""
    parts = [trial.outcome.arrays[name] for trial in answering]
    dtype = np.result_type(*(part.dtype for part in parts))
    shape = (batch, *np.max([part.shape[1:] for part in parts], axis=0).tolist())
    on_gpu = [trial for trial in answering if not isinstance(trial.outcome.arrays[name], np.ndarray)]
    backend, merged = (on_gpu or answering)[0].backend, None
    if on_gpu:  # Where it lacks the room for a second copy, the host does it.
        with contextlib.suppress(TooLargeError), backend.active():
            merged = _merged_on_device(backend, answering, name, shape, dtype)
    if merged is None:
        merged = _merged_on_host(answering, name, shape, dtype)
    for trial in answering:
        del trial.outcome.arrays[name]
    return backend, merged


def _merged_on_host(answering: list[Trial], name: str, shape: tuple[int, ...], dtype: DType) -> Host:
    merged = np.full(shape, -1 if dtype.kind == "i" else np.nan, dtype)
    for trial in answering:
        members, part = trial.members[trial.answers], trial.on_host(name)
        if part.shape[1:] != shape[1:]:
            merged[members] = np.inf if name == "W" else 0
        corner: tuple[Any, ...] = (members, *map(slice, part.shape[1:]))
        merged[corner] = part[trial.answers]
    return merged


def _merged_on_device(
    backend: Backend, answering: list[Trial], name: str, shape: tuple[int, ...], dtype: DType
) -> Array:
    """`copy` gathers and cannot scatter. So each part is added to all that it spans, with a mask as scale."""
    batch, m, n = shape
    merged, unanswered = backend.zeros((batch, m, n), dtype), np.full((batch, 1), np.nan)
    for trial in answering:
        part, members = backend.upload(trial.outcome.arrays[name]), trial.members[trial.answers]
        start, stop = int(members[0]), int(members[-1]) + 1
        sources, mask = np.zeros(stop - start, np.int64), np.zeros((stop - start, 1))
        sources[members - start], mask[members - start] = np.flatnonzero(trial.answers), 1
        corner = merged[start:stop, : part.shape[1], : part.shape[2]]
        backend.copy(part, members=sources, row_scale=mask, into=corner, add=True)
        unanswered[members] = 0
    if unanswered.any():
        backend.copy(backend.ones(merged.shape), row_scale=unanswered, into=merged, add=True)
    backend.synchronize()
    return merged
