"""`load`: a file as an array."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from cusolve_cli import files
from cusolve_cli.api.calls import warn_of
from cusolve_cli.commands.flags import FILLS
from cusolve_cli.errors import UsageError
from cusolve_cli.files.fill import filled
from cusolve_cli.files.formats import READ_AS
from cusolve_cli.names import with_default
from cusolve_cli.sources import Source, transposed


def load(
    path: str | os.PathLike[str],
    dataset: str | None = None,
    *,
    transpose: bool = False,
    read_as: Literal["triplets", "abaqus", "raw"] | None = None,
    fill: Literal["lower", "upper"] | None = None,
    flatten: bool = False,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    order: Literal["C", "F"] | None = None,
    offset: int | None = None,
) -> Any:
    """Read a matrix file of any format that the commands read.

    Args:
        path: The file. `file.h5:/group/A` also names the array in a container, `d.csv:age,dose` a
            table's columns, and `A.npy[3]` a slice.
        dataset: The array in a container that holds several, or a pattern such as `k*/H`.
        transpose: The file holds the plain transpose.
        read_as: The file is text that lists a sparse matrix's entries in this form, or is raw binary.
        fill: Read only that triangle, and take the other as its mirror.
        flatten: Make an array of three or more dimensions one matrix: its first axis by the rest.
        shape, dtype, order, offset: How a raw file is laid out. `dtype` also names a PETSc file's scalars.

    Returns:
        A NumPy array, or a SciPy `csr_array` if the file is sparse. A declared mirror is expanded.
        For a pattern, a dict of every matching array by its name, in natural order.

    Raises:
        InvalidInputError: The file is missing, broken or ambiguous.
        UnavailableError: It does not fit in memory.
    """
    for keyword, value, choices in (("read_as", read_as, READ_AS), ("fill", fill, FILLS)):
        if value is not None and value not in choices:
            raise UsageError(f"{keyword} is {value!r}. Choose from: {', '.join(choices)}.")
    # NumPy names a native type without a byte order, which leaves that to a Fortran record.
    code = dtype if dtype is None or isinstance(dtype, str) else str(np.dtype(dtype))
    reading = files.Reading(
        read_as, fill, bool(transpose), bool(flatten), files.raw_of(read_as, shape, code, order, offset)
    )
    file, named = files.split_spec(path)
    arrays: dict[str | None, Any] = {}
    with contextlib.closing(files.Opener(keeps=True)) as opener:
        matches = opener.matches(file, dataset := with_default(named, dataset))
        names: Sequence[str | None] = matches.every if matches else []
        for name in names or [dataset]:
            source = filled(opener.open_matrix(file, name, reading), reading)
            arrays[name] = _array_of(source, transpose)
            warn_of(source.warnings, stacklevel=3)
    return arrays if matches else arrays[dataset]


def _array_of(source: Source, transpose: bool) -> Any:
    array = source.read()
    array = transposed(array) if transpose and array.ndim > 1 else array
    if source.header.sparse:
        return array
    # A reader may hand over a read-only view of the file, which would change with the file.
    return array if array.flags.writeable and not isinstance(array, np.memmap) else np.array(array)
