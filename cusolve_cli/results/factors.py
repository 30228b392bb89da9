"""Open a saved factorization as an input, in place of its matrix."""

import contextlib
import dataclasses
import math
import os

import numpy as np

from cusolve_cli import files
from cusolve_cli.commands import makes_factors
from cusolve_cli.commands.declaration import Command
from cusolve_cli.errors import CusolveError, InvalidInputError
from cusolve_cli.report.record import input_shape
from cusolve_cli.results.fingerprints import Fingerprinter
from cusolve_cli.results.saved import SavedResult, read_saved
from cusolve_cli.sources import ArraySource, SavedFactors, Source


def open_factors(
    path: str, dataset: str | None, command: Command, opener: files.Opener = files.ONCE
) -> SavedFactors | None:
    """Return None if the input is no saved result. Raise if it is one that the command cannot take."""
    group = "" if os.path.isdir(path) else (dataset or "").strip("/")
    if path == "-" or (saved := read_saved(path, group, opener)) is None:
        return None
    path, dataset = saved.name, None if group else dataset
    if saved.why_too_new:
        raise InvalidInputError(f"{path}: {saved.why_too_new}")
    made_by = saved.record["command"]
    if not (command.from_factors and makes_factors(made_by) and dataset is None):
        takes = "a matrix or a whole result of factor" if command.from_factors else "a matrix"
        raise InvalidInputError(
            f"{path}: it is a result of {made_by}, and {command.name} takes {takes}. {_advice(saved)}"
        )
    if only := saved.section["options"].get("only"):
        raise InvalidInputError(
            f"{path}: it was saved with --only {','.join(only)}. Factor it again without."
        )
    if damaged := saved.damaged_names():
        raise InvalidInputError(
            f"{path}: {damaged[0]} is missing or has changed in size. Run cusolve factor again."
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


def _advice(saved: SavedResult) -> str:
    for name, entry in saved.arrays.items():
        if len(entry["shape"]) >= 2:
            inside = f"{saved.name}{'/' if saved.group else ':'}{name}"
            example = os.path.join(saved.path, entry["file"]) if saved.is_folder else inside
            return f"To use one of its arrays, name it: {example}."
    return "It holds no matrix."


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
    # Text and MATLAB files do not always keep a vector's shape or the dtype.
    array = source.read().astype(dtype)
    header = dataclasses.replace(source.header, shape=shape, dtype=dtype, raw=None)
    return ArraySource(array if header.sparse else array.reshape(shape), header)


def _open_original(saved: SavedResult) -> Source | None:
    fingerprint, options = saved.section["input"], saved.section["options"]
    raw = fingerprint.get("raw") and files.raw_of(fingerprint.get("read_as"), **fingerprint["raw"])
    switches = options.get("transpose", False), options.get("flatten", False)
    reading = files.Reading(fingerprint.get("read_as"), options.get("fill"), *switches, raw)
    for path in saved.matrix_places():
        if Fingerprinter().digest(path, fingerprint["dataset"]) == fingerprint["digest"]:
            with contextlib.suppress(CusolveError):  # The answer is then checked against the factors.
                return files.open_matrix(path, fingerprint["dataset"], reading)
    return None
