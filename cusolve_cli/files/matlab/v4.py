"""MATLAB v4, which simulation tools still write. It has no structs and no compression."""

import warnings
from collections.abc import Iterator

import numpy as np
import scipy.io

from cusolve_cli.files import assembly
from cusolve_cli.files.arrays import is_sparse
from cusolve_cli.files.container import Container, Item
from cusolve_cli.files.origin import Origin
from cusolve_cli.sources import ArraySource, Header

_DAMAGE = (ValueError, TypeError, LookupError, OverflowError, Warning, scipy.io.matlab.MatReadError)


class Matlab4Container(Container):
    separator = "."

    def items(self) -> Iterator[tuple[str, Item]]:
        self.origin.require_memory(3 * self.origin.size, "it")
        with self.origin.reading("MATLAB", _DAMAGE), self.origin.open() as file, warnings.catch_warnings():
            # SciPy only warns of a byte order that it cannot read.
            warnings.simplefilter("error", UserWarning)
            variables = scipy.io.loadmat(file, spmatrix=False)
        for name, array in variables.items():
            if array.dtype.kind not in "iufc":
                yield name, "text, not a numeric array"
                continue
            if is_sparse(array):
                assembly.require_room(self.origin, array.shape, array.nnz, array.dtype)
                array = assembly.from_coordinates(self.origin, array.shape, array.row, array.col, array.data)
            else:
                array = np.asarray(array, array.dtype.newbyteorder("="))
            entries = array.nnz if is_sparse(array) else None
            header = Header(self.origin.name, "mat", array.shape, array.dtype, name, entries)
            yield name, ArraySource(array, header)

    def report(self) -> str | None:
        return None


def open_container(origin: Origin) -> Container:
    return Matlab4Container(origin)
