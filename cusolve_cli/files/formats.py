"""The table of formats: tell a file's format by its content or its name, and write it by that."""

import functools
import importlib
import os
import re
import struct
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple

from cusolve_cli.errors import CusolveError, UnavailableError
from cusolve_cli.files.origin import HEAD_BYTES, Origin
from cusolve_cli.files.refusals import refuse_other_formats, refuse_pytorch
from cusolve_cli.files.text import MATRIX_MARKET_BANNER, head_text
from cusolve_cli.names import split_slice

StrPath = str | os.PathLike[str]

COMPRESSION_SUFFIXES = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz"}
NPY_SIGNATURE = b"\x93NUMPY"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# It stands at 0, or after a user block of 512 bytes times a power of two.
_HDF5_OFFSETS = (0, *(1 << power for power in range(9, 25)))
_HARWELL_BOEING_HEADER = re.compile(r"(?im)^[ \t]*[rcpiq][suhzr][ae][ \t]+\d.*\n[ \t]*\(\s*\d*\s*I\s*\d")
_UNWRITTEN_SUFFIXES = re.compile(r"\.(?:hdf|he5|h5ad|mm|rb|hb|[rcpi][suhzr]a|dat|petsc)")
_INDEX_SUFFIX = ".safetensors.index.json"
_RAW_SUFFIXES = (".bin", ".raw", ".unf", ".dat", "")
# The numbers that start a matrix, a vector and an index set, as integers of 32 and of 64 bits.
_PETSC_SIGNATURES = [kind.to_bytes(width) for kind in (1211216, 1211214, 1211218) for width in (4, 8)]
# Notes and logs have these suffixes too, so such a file must show numbers to count as a matrix.
_VAGUE_SUFFIXES = (".txt", ".dat", ".rb", ".mm", "")


class Format(NamedTuple):
    name: str
    """As --format, --read-as and the reports have it. The versions of a format share one."""
    recognizes: Callable[[Origin], object] | None
    """Tells whether a file is of this format. None for one that its content cannot show."""
    reader: str
    """`module:name` of what makes a `Source` from an `Origin` and a `Reading`, or of a `Container`."""
    holds: set[str]
    """What it has room for beyond one dense matrix: "sparse", "stacks", and for a container "names"."""
    suffixes: tuple[str, ...] = ()
    """Those that choose it for an output."""
    writer: str = ""
    """`module:name` of what writes it, where that is not the function `write` beside its reader."""

    def read(self, *arguments: Any) -> Any:
        return _imported(self.reader)(*arguments)

    def write(self, *arguments: Any) -> None:
        _imported(self.writer or self.reader.partition(":")[0] + ":write")(*arguments)


@functools.cache
def _imported(name: str) -> Any:
    """Import `module:name` when it is needed. A .npy job thus loads no other format, nor SciPy."""
    module, function = name.split(":")
    return getattr(importlib.import_module(f"cusolve_cli.files.{module}"), function)


def _starts_with(*signatures: bytes, at: int = 0) -> Callable[[Origin], bool]:
    return lambda origin: origin.head.startswith(signatures, at)


def _text_has(pattern: re.Pattern[str]) -> Callable[[Origin], object]:
    return lambda origin: pattern.search(head_text(origin))


def _starts_as_hdf5(head: bytes | bytearray) -> bool:
    is_signed = any(head.startswith(_HDF5_SIGNATURE, offset) for offset in _HDF5_OFFSETS)
    return is_signed and not head.startswith(NPY_SIGNATURE)


def may_link(head: bytes) -> bool:
    """Whether a file with this whole content may take its values from other files."""
    return _starts_as_hdf5(head) or _starts_as_index(head)


def can_link(origin: Origin) -> bool:
    """As `may_link`, for a file of any size. A compressed one cannot reach other files."""
    return not origin.compression and (_is_hdf5(origin) or _starts_as_index(origin.head))


def _starts_as_index(head: bytes | bytearray) -> bool:
    return head[:64].lstrip().startswith(b"{") and b'"weight_map"' in head[:HEAD_BYTES]


def _is_safetensors(origin: Origin) -> object:
    # Eight bytes give the header's length. Text has no zeros there.
    return re.match(rb'(?s).{4}\0{4}\{\s*["}]|.{8}\{"[^"]*":\{"(?:dtype|format)"', origin.head)


def _is_hdf5(origin: Origin) -> bool:
    if origin.compression or origin.head_is_whole:
        return _starts_as_hdf5(origin.head)
    with origin.open() as file:
        return any(os.pread(file.fileno(), 8, offset) == _HDF5_SIGNATURE for offset in _HDF5_OFFSETS)


def _is_matlab73(origin: Origin) -> object:
    # The first releases that wrote v7.3 files called them 7.0.
    return re.match(rb"MATLAB \d\.\d MAT-file|MATLAB 7\.3", origin.head) and _is_hdf5(origin)


def _is_matlab4(origin: Origin) -> bool:
    """Version 4 has no signature, so its first variable's type code, size and name must all make sense."""
    for order, machine in (("<", 0), (">", 1000)) if len(origin.head) >= 22 else ():
        code, rows, columns, imaginary, name_length, letter = struct.unpack_from(order + "5ic", origin.head)
        sized = min(rows, columns) >= 0 and imaginary in (0, 1) and 1 < name_length <= 64
        if sized and 0 <= code - machine <= 52 and letter.isalpha():
            return True
    return False


_is_matlab5 = _starts_with(b"\x00\x01IM", b"\x01\x00MI", at=124)
_EVERYTHING = {"sparse", "stacks", "names"}
# A file is of the first format that recognizes it. Text of no other format is a table.
FORMATS = (
    Format("npy", _starts_with(NPY_SIGNATURE), "npy:read", {"stacks"}, (".npy",)),
    Format("mat", _is_matlab73, "matlab73:Matlab73Container", _EVERYTHING),
    Format("h5", _is_hdf5, "hdf5.groups:Hdf5Container", _EVERYTHING, (".h5", ".hdf5"), "hdf5.writing:write"),
    Format("npz", _starts_with(b"PK\x03\x04", b"PK\x05\x06"), "npz:NpzContainer", _EVERYTHING, (".npz",)),
    Format("mat", _is_matlab5, "matlab:Matlab5Container", _EVERYTHING, (".mat",)),
    INDEX := Format(
        "safetensors", lambda origin: _starts_as_index(origin.head), "safetensors:IndexContainer", {"names"}
    ),
    Format(
        "safetensors",
        _is_safetensors,
        "safetensors:SafetensorsContainer",
        {"stacks", "names"},
        (".safetensors",),
    ),
    Format("petsc", _starts_with(*_PETSC_SIGNATURES), "petsc:PetscContainer", {"sparse", "names"}),
    _MATLAB4 := Format("mat", _is_matlab4, "matlab:Matlab4Container", {"sparse", "names"}),
    Format("mtx", _text_has(MATRIX_MARKET_BANNER), "matrix_market:read", {"sparse"}, (".mtx",)),
    Format("hb", _text_has(_HARWELL_BOEING_HEADER), "harwell_boeing:HarwellBoeingSource", {"sparse"}),
    Format("triplets", None, "coordinates:read_triplets", {"sparse"}),
    Format("abaqus", None, "coordinates:read_abaqus", {"sparse"}),
    Format("raw", None, "raw:read", {"stacks"}),
    TABLE := Format("csv", None, "delimited.table:read", set(), (".csv",)),
    TABLE._replace(name="tsv", suffixes=(".tsv",), writer="delimited.table:write_with_tabs"),
    TABLE._replace(name="txt", suffixes=(".txt",), writer="delimited.table:write_with_spaces"),
)
WRITTEN = {format.name: format for format in FORMATS if format.suffixes}
CONTAINER_FORMATS = tuple(name for name, format in WRITTEN.items() if "names" in format.holds)
PLAIN_TEXT = ("tsv", "txt")
"""Formats whose suffix says little: --format may overrule it, and a folder may have it."""
READ_AS = tuple(format.name for format in FORMATS if format.recognizes is None and not format.suffixes)
_WRITTEN_SUFFIXES = {suffix: format.name for format in FORMATS for suffix in format.suffixes}


def looks_like_matrix(path: StrPath, read_as: str | None = None) -> bool:
    """Whether a scan of its folder should take this file. A broken `.npy` counts, to get its error."""
    suffix = suffix_of(without_compression(path))
    is_vague = suffix in _VAGUE_SUFFIXES
    if (has_matrix_suffix(path) and not is_vague) or (read_as == "raw" and suffix in _RAW_SUFFIXES):
        return True
    if not os.path.isfile(path):  # Looking into a pipe would use it up.
        return False
    try:
        format = detect_format(origin := Origin(os.fspath(path)))
    except CusolveError:  # Nothing shows that it is a matrix.
        return False
    if format.name == "npz":
        return b".npy" in origin.head[:512]
    if format is INDEX:  # The scan takes its shards.
        return False
    return format is not TABLE or (is_vague and _imported("delimited.layout:shows_numbers")(origin))


def write_array(path: StrPath, format: str, array: Any) -> None:
    """Write one array as one file. A sparse one is dense in npy and csv, and has SciPy's layout in npz."""
    require_holds(format, array.shape)
    if format in CONTAINER_FORMATS:
        write_container(path, format, {"" if format == "npz" and hasattr(array, "nnz") else "A": array})
    else:
        WRITTEN[format].write(os.fspath(path), array)


def write_container(
    path: StrPath, format: str, arrays: Mapping[str, Any], report: Callable[[], str] | None = None
) -> None:
    """Write several arrays as one container file. The report is asked for once they are written."""
    WRITTEN[format].write(os.fspath(path), arrays, report)


def write_text(stream: IO[str], array: Any) -> None:
    """Write one array as lines of numbers with spaces between. A blank line parts a stack's matrices."""
    _imported("delimited.table:write_rows")(stream, array, " ")


def require_holds(format: str, shape: tuple[int, ...]) -> None:
    """Refuse an array that the format has no room for. Ask before the work, where the shape is known."""
    if format in WRITTEN and "stacks" not in WRITTEN[format].holds and len(shape) > 2:
        cause = f"A stack of shape {tuple(shape)} cannot be written as {format}, which holds one matrix."
        raise UnavailableError(f"{cause} Use npy, h5, npz or mat.")


def detect_format(origin: Origin, read_as: str | None = None) -> Format:
    """Choose the format that the file declares, or else what --read-as says, or else a table."""
    if not origin.head:
        raise origin.invalid("it is empty.")
    refuse_pytorch(origin)  # First, since it is a zip archive, as a .npz is.
    is_raw = read_as == "raw"  # Bare numbers can look like anything that has no signature.
    for format in FORMATS:
        if format.recognizes and not (is_raw and format is _MATLAB4) and format.recognizes(origin):
            return format
    if not is_raw:
        refuse_other_formats(origin)
    return next((format for format in FORMATS if format.name == read_as), TABLE)


def split_spec(spec: StrPath) -> tuple[str, str | None]:
    """Split `file.h5:/group/A` into the file and the dataset. A slice counts as part of the dataset.

    A file that exists as it is typed stays whole, whatever colons and brackets its name has.
    """
    spec = os.fspath(spec)
    if (":" not in spec and not spec.endswith("]")) or os.path.lexists(spec):
        return spec, None
    file, index = split_slice(spec)
    if index and (file == "-" or os.path.isfile(file) or (":" not in file and has_matrix_suffix(file))):
        return file, index
    splits = [(spec[:at], spec[at + 1 :]) for at in reversed(range(len(spec))) if spec[at] == ":"]
    found = [split for split in splits if split[0] == "-" or os.path.isfile(split[0])]
    # For a glob, a template or a missing file, only the suffix can tell where its name ends.
    found = found or [split for split in splits if has_matrix_suffix(split[0])]
    return (found[0][0], found[0][1] or None) if found else (spec, None)


def stem_of(name: StrPath) -> str:
    """Return the file's name, less one compression suffix and one format suffix."""
    base = without_compression(os.path.basename(name))
    if base.endswith(_INDEX_SUFFIX):
        return base.removesuffix(_INDEX_SUFFIX)
    return os.path.splitext(base)[0] if has_matrix_suffix(base) else base


def format_of_suffix(path: StrPath) -> str | None:
    """Return the output format that this name asks for, if any."""
    return _WRITTEN_SUFFIXES.get(suffix_of(path))


def has_matrix_suffix(path: StrPath) -> bool:
    suffix = suffix_of(without_compression(path))
    return suffix in _WRITTEN_SUFFIXES or _UNWRITTEN_SUFFIXES.fullmatch(suffix) is not None


def without_compression(path: StrPath) -> str:
    return os.path.splitext(path)[0] if suffix_of(path) in COMPRESSION_SUFFIXES else os.fspath(path)


def suffix_of(path: StrPath) -> str:
    return os.path.splitext(path)[1].lower()
