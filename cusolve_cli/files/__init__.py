"""Matrices in files: one module a format, chosen by content. Importing this loads no NumPy."""

from cusolve_cli.files.names import format_of_suffix, split_spec, stem_of
from cusolve_cli.files.reading import (
    array_names,
    linked_files,
    list_matrices,
    looks_like_matrix,
    open_matrix,
    read_report,
)
from cusolve_cli.files.writing import require_holds, write_array, write_container, write_text

__all__ = [
    "array_names",
    "format_of_suffix",
    "linked_files",
    "list_matrices",
    "looks_like_matrix",
    "open_matrix",
    "read_report",
    "require_holds",
    "split_spec",
    "stem_of",
    "write_array",
    "write_container",
    "write_text",
]
