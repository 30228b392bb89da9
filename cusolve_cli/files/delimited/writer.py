"""Write delimited text, with the shortest digits that read back to the same double."""

from typing import IO, Any

import numpy as np

from cusolve_cli.files.arrays import as_double, dense_on_host

# No rows can show the shape of an empty array, so a comment does.
EMPTY_COMMENT = "# empty, of shape"


def write(path: str, array: Any) -> None:
    with open(path, "w", encoding="ascii", newline="") as stream:
        if 0 in array.shape:
            print(EMPTY_COMMENT, *array.shape, file=stream)
        write_rows(stream, array, ",")


def write_rows(stream: IO[str], array: Any, delimiter: str) -> None:
    """A vector is one column."""
    if 0 in array.shape:
        return
    values = as_double(dense_on_host(array), "text")
    values = values.reshape(-1, 1) if values.ndim < 2 else values
    spell: Any = _complex_text if values.dtype.kind == "c" else repr
    for member, index in enumerate(np.ndindex(values.shape[:-2])):
        if member:
            stream.write("\n")
        for row in values[index]:
            stream.write(delimiter.join(map(spell, row.tolist())) + "\n")


def _complex_text(value: complex) -> str:
    return f"{value.real!r}{value.imag:+}j"
