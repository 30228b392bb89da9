"""Matrices in files: one module a format, chosen by content. Importing this loads no NumPy."""

from cusolve_cli.files.formats import COMPRESSION_SUFFIXES as COMPRESSION_SUFFIXES
from cusolve_cli.files.formats import CONTAINER_FORMATS as CONTAINER_FORMATS
from cusolve_cli.files.formats import NPY_SIGNATURE as NPY_SIGNATURE
from cusolve_cli.files.formats import READ_AS as READ_AS
from cusolve_cli.files.formats import format_of_suffix as format_of_suffix
from cusolve_cli.files.formats import has_matrix_suffix as has_matrix_suffix
from cusolve_cli.files.formats import looks_like_matrix as looks_like_matrix
from cusolve_cli.files.formats import may_link as may_link
from cusolve_cli.files.formats import require_holds as require_holds
from cusolve_cli.files.formats import split_spec as split_spec
from cusolve_cli.files.formats import stem_of as stem_of
from cusolve_cli.files.formats import suffix_of as suffix_of
from cusolve_cli.files.formats import write_array as write_array
from cusolve_cli.files.formats import write_container as write_container
from cusolve_cli.files.formats import write_text as write_text
from cusolve_cli.files.opening import ONCE as ONCE
from cusolve_cli.files.opening import Opener as Opener
from cusolve_cli.files.opening import array_names as array_names
from cusolve_cli.files.opening import file_state as file_state
from cusolve_cli.files.opening import linked_files as linked_files
from cusolve_cli.files.opening import list_matrices as list_matrices
from cusolve_cli.files.opening import open_matrix as open_matrix
from cusolve_cli.files.opening import read_report as read_report
from cusolve_cli.files.reading import Raw as Raw
from cusolve_cli.files.reading import Reading as Reading
from cusolve_cli.files.reading import raw_of as raw_of
