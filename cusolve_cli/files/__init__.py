"""Matrices in files: one module a format, chosen by content. Importing this loads no NumPy."""

from cusolve_cli.files.access import (
    array_names,
    linked_files,
    list_matrices,
    looks_like_matrix,
    open_matrix,
    read_report,
    require_holds,
    write_array,
    write_container,
    write_text,
)
from cusolve_cli.files.formats import (
    COMPRESSION_SUFFIXES,
    CONTAINER_FORMATS,
    NPY_SIGNATURE,
    READ_AS,
    format_of_suffix,
    has_matrix_suffix,
    split_spec,
    starts_as_hdf5,
    stem_of,
    suffix_of,
)
from cusolve_cli.files.origin import Reading

__all__ = [
    "COMPRESSION_SUFFIXES",
    "CONTAINER_FORMATS",
    "NPY_SIGNATURE",
    "READ_AS",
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
