"""`load`: a file as an array."""

import os
from typing import Any, Literal

import numpy as np

from cusolve_cli import files
from cusolve_cli.api.calls import warn_of
from cusolve_cli.commands.flags import FILLS
from cusolve_cli.errors import UsageError
from cusolve_cli.files.fill import filled
from cusolve_cli.files.formats import READ_AS


def load(
    path: str | os.PathLike[str],
    dataset: str | None = None,
    *,
    transpose: bool = False,
    read_as: Literal["triplets", "abaqus"] | None = None,
    fill: Literal["lower", "upper"] | None = None,
) -> Any:
    """Read a matrix file of any format that the commands read.

    Args:
        path: The file. `file.h5:/group/A` also names the array in a container.
        dataset: The array in a container that holds several.
        transpose: The file holds the plain transpose.
        read_as: The file is text that lists a sparse matrix's entries in this form.
        fill: Read only that triangle, and take the other as its mirror.

    Returns:
        A NumPy array, or a SciPy `csr_array` if the file is sparse. A declared mirror is expanded.

    Raises:
        InvalidInputError: The file is missing, broken or ambiguous.
        UnavailableError: It does not fit in memory.
    """
    for name, value, choices in (("read_as", read_as, READ_AS), ("fill", fill, FILLS)):
        if value is not None and value not in choices:
            raise UsageError(f"{name} is {value!r}. Choose from: {', '.join(choices)}.")
    reading = files.Reading(read_as, fill, bool(transpose))
    source = filled(files.open_matrix(os.fspath(path), dataset, reading), reading)
    array = source.read()
    warn_of(source.warnings, stacklevel=3)
    if source.header.sparse:
        return array.T.tocsr() if transpose else array
    if transpose and array.ndim > 1:
        array = array.swapaxes(-1, -2)
    # A reader may hand over a read-only view of the file, which would change with the file.
    return array if array.flags.writeable and not isinstance(array, np.memmap) else np.array(array)
