"""The matrices that are timed: seeded ones that suit each operation, or the user's own."""

import dataclasses
import math
from typing import Any

import numpy as np

from cusolve_cli import files
from cusolve_cli.bench.settings import Operation, Shape
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.sources import ArraySource, Header, Source

SEED = 0
_KINDS = {
    "cholesky": "definite",
    "cg": "definite",
    "ldl": "symmetric",
    "triangular": "triangular",
    "geev": "gaussian",
}


class SeededSource(Source):
    """Made when it is first read, so that a size that cannot fit is refused from its header."""

    def __init__(self, kind: str, shape: Shape, dtype: Any) -> None:
        super().__init__(Header(None, "array", shape, np.dtype(dtype)))
        self.kind = kind
        self._array: Any = None

    def read(self) -> Any:
        if self._array is None:
            self._array = seeded(self.kind, self.header.shape).astype(self.header.dtype, copy=False)
        return self._array


def kind_for(operation: Operation) -> str:
    if operation.command == "solve" and operation.method == "ldl":
        return "indefinite"
    usual = {"solve": "well-conditioned", "eig": "symmetric"}.get(operation.command, "gaussian")
    return _KINDS.get(operation.method, usual)


def seeded(kind: str, shape: Shape) -> Any:
    """A Gaussian matrix can be singular to single precision, so a solve gets one with a shifted spectrum."""
    generator, n = np.random.default_rng(SEED), shape[-1]
    a = generator.standard_normal(shape)
    if kind == "gaussian" or shape[-2] != n:
        return a
    if kind in ("symmetric", "definite", "indefinite"):
        a = a + a.swapaxes(-1, -2)
    if kind == "symmetric":
        return a
    # The eigenvalues of G + Gᵀ lie within about 2.83·√n of zero.
    shift, diagonal = 3 * math.sqrt(n) + 12, np.arange(n)
    a[..., diagonal, diagonal] += shift * (-1.0) ** diagonal if kind == "indefinite" else shift
    if kind == "well-conditioned":
        # Shuffled rows make elimination pivot, as it does on a general matrix.
        return np.take(a, generator.permutation(n), axis=-2)
    return np.tril(a) if kind == "triangular" else a


def load_input(spec: str) -> Source:
    """The whole file in memory, so that no sample includes reading it."""
    source = files.open_matrix(spec)
    header = source.header
    if len(header.shape) < 2 or 0 in header.shape:
        raise InvalidInputError(f"{spec} has shape {header.shape}. bench needs a matrix or a stack of them.")
    array = source.read()
    if not header.sparse and (isinstance(array, np.memmap) or not array.flags.writeable):
        array = np.array(array)
    loaded = ArraySource(array, dataclasses.replace(header, raw=None))
    loaded.warnings = source.warnings
    return loaded


def smaller_like(source: Source, shape: Shape) -> Source:
    """A stack of that shape that takes the same path: the user's matrix gives its leading corner."""
    if isinstance(source, SeededSource):
        return ArraySource(SeededSource(source.kind, shape, source.header.dtype).read())
    members, m, n = shape
    if source.header.sparse:
        return ArraySource(source.read()[:m, :n])
    return ArraySource(np.array(source.read_members(0, members)[:, :m, :n]))


def work_of(shape: Shape) -> int:
    """What the time of every dense method grows with."""
    return math.prod(shape) * min(shape[-2:])


def flop_count(command: str, method: str, shape: Shape, is_complex: bool) -> float | None:
    """LAPACK's leading terms. None for a method that iterates."""
    short, long = sorted(shape[-2:])
    householder = 2 * long * short**2 - 2 * short**3 / 3
    # Forming the thin Q costs as much again as finding the reflections of its own shape.
    thin_q = 2 * shape[-2] * short**2 - 2 * short**3 / 3
    count = {
        "cholesky": short**3 / 3,
        "ldl": short**3 / 3,
        "lu": householder / 2,
        "qr": householder + thin_q if command == "factor" else householder,
        "triangular": short**2,
    }.get(method)
    return None if count is None else count * math.prod(shape[:-2]) * (4 if is_complex else 1)
