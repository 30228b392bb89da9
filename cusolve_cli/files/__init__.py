"""Matrices in files: one module a format, chosen by content. Importing this loads no NumPy."""

from cusolve_cli.files.detection import NPY_SIGNATURE, starts_as_hdf5
from cusolve_cli.files.names import (
    COMPRESSION_SUFFIXES,
    Reading,
    format_of_suffix,
    has_matrix_suffix,
    split_spec,
    stem_of,
    suffix_of,
)
from cusolve_cli.files.reading import (
    array_names,
    linked_files,
    list_matrices,
    looks_like_matrix,
    open_matrix,
    read_report,
)
from cusolve_cli.files.writing import (
    CONTAINER_FORMATS,
    require_holds,
    write_array,
    write_container,
    write_text,
)

__all__ = [
    "COMPRESSION_SUFFIXES",
    "CONTAINER_FORMATS",
    "NPY_SIGNATURE",
    "Reading",
    "array_names",
    "format_of_suffix",
    "has_matrix_suffix",
    "linked_files",
    "list_matrices",
    "looks_like_matrix",
    "open_matrix",
    "read_report",
    "require_holds",
    "split_spec",
    "starts_as_hdf5",
    "stem_of",
    "suffix_of",
    "write_array",
    "write_container",
    "write_text",
]
