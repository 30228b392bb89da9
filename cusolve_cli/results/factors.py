"""Open a saved result of `factor` as the input of `solve`."""

import dataclasses
import math
import os
from typing import Any

import numpy as np

from cusolve_cli import files
from cusolve_cli.errors import CusolveError, InvalidInputError
from cusolve_cli.report.record import input_shape
from cusolve_cli.results.fingerprint import content_digest
from cusolve_cli.results.saved import SavedResult
from cusolve_cli.sources import ArraySource, SavedFactors, Source


def open_factors(saved: SavedResult) -> SavedFactors:
    """It must be a result of `factor`, in a known format."""
    if damaged := saved.damaged_names():
        raise InvalidInputError(
            f"{saved.path}: {damaged[0]} is missing or has changed in size. Run cusolve factor again."
        )
    return SavedFactors(
        path=saved.path,
        method=str(saved.record["method"]),
        options=saved.section["options"],
        shape=input_shape(saved.record),
        arrays={name: _open_array(saved, name) for name in saved.arrays},
        original=_open_original(saved),
        details=saved.record["details"],
    )


def example_matrix(saved: SavedResult) -> str | None:
    """How to name one of a result's matrices as an input. None if it holds only vectors."""
    for name, entry in saved.arrays.items():
        if len(entry["shape"]) >= 2:
            return os.path.join(saved.path, entry["file"]) if saved.is_folder else f"{saved.path}:{name}"
    return None


def _open_array(saved: SavedResult, name: str) -> Source:
    entry, source = saved.arrays[name], saved.open_array(name)
    shape, dtype = tuple(entry["shape"]), np.dtype(entry["dtype"])
    if (source.header.shape, source.header.dtype) == (shape, dtype):
        return source
    if math.prod(source.header.shape) != math.prod(shape):
        raise InvalidInputError(
            f"{saved.path}: {name} has shape {source.header.shape}, and was saved with {shape}. "
            "Run cusolve factor again."
        )
    return _as_written(source, shape, dtype)


def _as_written(source: Source, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Source:
    """Text and MATLAB files keep the digits, but not always a vector's shape or the dtype."""
    array = source.read().astype(dtype)
    header = dataclasses.replace(source.header, shape=shape, dtype=dtype, raw=None)
    return ArraySource(array if header.sparse else array.reshape(shape), header)


def _open_original(saved: SavedResult) -> Source | None:
    fingerprint, options = saved.section["input"], saved.section["options"]
    reading = files.Reading(fingerprint.get("read_as"), options.get("fill"), options.get("transpose", False))
    for path in saved.matrix_places():
        if content_digest(path, fingerprint["dataset"]) == fingerprint["digest"]:
            try:
                return files.open_matrix(path, fingerprint["dataset"], reading)
            except CusolveError:
                continue
    return None
