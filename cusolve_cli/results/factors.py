"""Open a saved result of `factor` as the input of `solve`."""

import dataclasses
import math
import os
from typing import Any

import numpy as np

from cusolve_cli import files
from cusolve_cli.errors import CusolveError, InvalidInputError
from cusolve_cli.results.fingerprint import content_digest, places_of
from cusolve_cli.results.saved import SavedResult
from cusolve_cli.sources import ArraySource, SavedFactors, Source


def open_factors(saved: SavedResult) -> SavedFactors:
    saved.require_known_version()
    command = saved.record["command"]
    if command != "factor":
        raise InvalidInputError(
            f"{saved.path}: it is a result of {command}, and solve takes a matrix or a result of factor. "
            f"To use one of its arrays, name it: {example_array(saved)}."
        )
    if damaged := saved.damaged_names():
        raise InvalidInputError(
            f"{saved.path}: {damaged[0]} is missing or has changed in size. Run cusolve factor again."
        )
    return SavedFactors(
        path=saved.path,
        method=saved.record["method"],
        options=saved.section["options"],
        shape=tuple(saved.record["input"]["shape"]),
        arrays={name: _open_array(saved, name) for name in saved.arrays},
        original=_open_original(saved),
        details=saved.record["details"],
    )


def example_array(saved: SavedResult) -> str:
    """How to name one of a result's arrays as an input."""
    name, entry = next(iter(saved.arrays.items()))
    return os.path.join(saved.path, entry["file"]) if saved.is_folder else f"{saved.path}:{name}"


def _open_array(saved: SavedResult, name: str) -> Source:
    entry = saved.arrays[name]
    if saved.is_folder:
        source = files.open_matrix(os.path.join(saved.path, os.path.basename(entry["file"])))
    else:
        source = files.open_matrix(saved.path, name)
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
    fingerprint = saved.section["input"]
    for path in dict.fromkeys(places_of(fingerprint, saved.path)):
        if content_digest(path) == fingerprint["digest"]:
            try:
                return files.open_matrix(path, fingerprint["dataset"])
            except CusolveError:
                continue
    return None
