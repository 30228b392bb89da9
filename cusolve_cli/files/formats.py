"""The table of formats: tell a file's format by its content or its name, and open or write it by that."""

import functools
import importlib
import os
import re
import struct
from collections.abc import Callable, Mapping
from typing import IO, TYPE_CHECKING, Any, NamedTuple, cast

from cusolve_cli.errors import CusolveError, InvalidInputError, UnavailableError
from cusolve_cli.files.origin import NO_FLAGS, Origin, Reading, open_origin
from cusolve_cli.files.text import MATRIX_MARKET_BANNER, head_text

if TYPE_CHECKING:
    from cusolve_cli.files.container import Container
    from cusolve_cli.sources import Source

StrPath = str | os.PathLike[str]

COMPRESSION_SUFFIXES = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz"}
NPY_SIGNATURE = b"\x93NUMPY"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# It stands at 0, or after a user block of 512 bytes times a power of two.
_HDF5_OFFSETS = (0, *(1 << power for power in range(9, 25)))
_BANNER_WORDS = r"(?:matrix|vector)\W+(?:array|coordinate)\W+(?:real|double|complex|int|pattern)"
_HARWELL_BOEING_HEADER = re.compile(r"(?im)^[ \t]*[rcpiq][suhzr][ae][ \t]+\d.*\n[ \t]*\(\s*\d*\s*I\s*\d")
# What other files start with, in lower case, and how to get a matrix from them.
_NOT_MATRICES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Fetch the data with `git lfs pull`",
    rb"/annex/objects/": "a git-annex pointer, not the data. Fetch the data with `git annex get`",
    rb"<!doctype html|<html": "a web page, perhaps from a failed download. Download the file itself",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it first, or pipe it in with `zstd -dc`",
    rb"\x0e\x03\x13\x01": "an HDF4 file. Convert it to HDF5 with `h4toh5`",
    rb"cdf[\x01\x02]": "a classic NetCDF file. Convert it with `nccopy -k nc4`",
    rb"octave-1-": "in Octave's own binary format. Save it with `save -v7`",
    rb"\xd0\xcf\x11\xe0": "an Excel or Office document. Save the sheet as CSV",
    rb"par1\x15": "a Parquet file. Save the matrix as .npy or CSV",
    rb"\x80[\x02-\x05]": "a Python pickle, which is never loaded. Save the matrix with numpy.save",
}
_UNWRITTEN_SUFFIXES = re.compile(r"\.(?:hdf|he5|h5ad|mm|rb|hb|[rcpi][suhzr]a|tsv|txt|dat)")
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
    """Those that choose it for an output. With any, the reader's module also has a function `write`."""


@functools.cache
def _imported(name: str, instead: str = "") -> Any:
    """Import `module:name`, or that module's `instead`. A .npy job thus loads no other format, nor SciPy."""
    module, function = name.split(":")
    return getattr(importlib.import_module(f"cusolve_cli.files.{module}"), instead or function)


def _starts_with(*signatures: bytes, at: int = 0) -> Callable[[Origin], bool]:
    return lambda origin: origin.head.startswith(signatures, at)


def _text_has(pattern: re.Pattern[str]) -> Callable[[Origin], object]:
    return lambda origin: pattern.search(head_text(origin))


def starts_as_hdf5(head: bytes | bytearray) -> bool:
    is_signed = any(head.startswith(_HDF5_SIGNATURE, offset) for offset in _HDF5_OFFSETS)
    return is_signed and not head.startswith(NPY_SIGNATURE)


def _is_hdf5(origin: Origin) -> bool:
    if origin.compression or origin.head_is_whole:
        return starts_as_hdf5(origin.head)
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
    Format("h5", _is_hdf5, "hdf5.groups:Hdf5Container", _EVERYTHING, (".h5", ".hdf5")),
    Format("npz", _starts_with(b"PK\x03\x04", b"PK\x05\x06"), "npz:NpzContainer", _EVERYTHING, (".npz",)),
    Format("mat", _is_matlab5, "matlab:Matlab5Container", _EVERYTHING, (".mat",)),
    Format("mat", _is_matlab4, "matlab:Matlab4Container", {"sparse", "names"}),
    Format("mtx", _text_has(MATRIX_MARKET_BANNER), "matrix_market:read", {"sparse"}, (".mtx",)),
    Format("hb", _text_has(_HARWELL_BOEING_HEADER), "harwell_boeing:HarwellBoeingSource", {"sparse"}),
    Format("triplets", None, "coordinates:read_triplets", {"sparse"}),
    Format("abaqus", None, "coordinates:read_abaqus", {"sparse"}),
    _TABLE := Format("csv", None, "delimited.table:read", set(), (".csv",)),
)
WRITTEN = {format.name: format for format in FORMATS if format.suffixes}
CONTAINER_FORMATS = tuple(name for name, format in WRITTEN.items() if "names" in format.holds)
READ_AS = tuple(format.name for format in FORMATS if format.recognizes is None and format is not _TABLE)
_WRITTEN_SUFFIXES = {suffix: format.name for format in FORMATS for suffix in format.suffixes}


def open_matrix(spec: StrPath, dataset: str | None = None, reading: Reading = NO_FLAGS) -> "Source":
    """Open `path`, `path:dataset` or `-`, and read only its header. A dataset in the spec comes first."""
    path, named = split_spec(spec)
    origin, dataset = open_origin(path), named or dataset
    with origin.naming_errors():
        opened = _open(origin, format := _detect_format(origin, reading.read_as), reading)
        if not isinstance(opened, list):
            source = opened.open(dataset)
        elif matching := [source for source in opened if source.header.dataset == dataset]:
            source = matching[0]
        else:
            raise origin.invalid(f"it holds one unnamed matrix, so it has no dataset {dataset!r}. Drop it.")
    if reading.read_as not in (None, format.name):
        source.warnings.append(f"{origin.label}: --read-as is not used, since the file declares its format.")
    return source


def list_matrices(
    spec: StrPath, dataset: str | None = None, reading: Reading = NO_FLAGS
) -> "list[Source | InvalidInputError]":
    """Open the matrix that is named, or else every numeric array. A broken link is listed as its error."""
    path, named = split_spec(spec)
    if named or dataset:
        return [open_matrix(spec, dataset, reading)]
    origin = open_origin(path)
    with origin.naming_errors():
        opened = _open(origin, _detect_format(origin, reading.read_as), reading)
        return [*opened] if isinstance(opened, list) else opened.open_all()


def linked_files(path: str, dataset: str | None) -> list[str]:
    """List the other files that an input's values come from. Only a plain HDF5 file can have any."""
    try:
        origin = Origin(path) if path != "-" and os.path.isfile(path) else None
        container = _container(origin) if origin and not origin.compression and _is_hdf5(origin) else None
        return container.linked_files(dataset) if container else []
    except CusolveError:  # Reading the file raises this again, for its record.
        return []


def looks_like_matrix(path: StrPath) -> bool:
    """Whether a scan of its folder should take this file. A broken `.npy` counts, to get its error."""
    is_vague = suffix_of(without_compression(path)) in _VAGUE_SUFFIXES
    if has_matrix_suffix(path) and not is_vague:
        return True
    if not os.path.isfile(path):  # Looking into a pipe would use it up.
        return False
    try:
        format = _detect_format(origin := Origin(os.fspath(path)))
    except CusolveError:  # Nothing shows that it is a matrix.
        return False
    if format.name == "npz":
        return b".npy" in origin.head[:512]
    return format is not _TABLE or (is_vague and _imported("delimited.layout:shows_numbers")(origin))


def read_report(path: StrPath) -> str | None:
    """Read the report inside a container that cusolve wrote. Any other file gives None."""
    try:
        return container.report() if (container := _container(open_origin(os.fspath(path)))) else None
    except CusolveError:  # A file that cannot be read is not known to be a result, and so is not replaced.
        return None


def array_names(path: StrPath) -> list[str]:
    """List everything at the top of a container, numeric or not, but the report."""
    return container.array_names() if (container := _container(open_origin(os.fspath(path)))) else []


def write_array(path: StrPath, format: str, array: Any) -> None:
    """Write one array as one file. A sparse one is dense in npy and csv, and has SciPy's layout in npz."""
    require_holds(format, array.shape)
    if format in CONTAINER_FORMATS:
        write_container(path, format, {"" if format == "npz" and hasattr(array, "nnz") else "A": array})
    else:
        _imported(WRITTEN[format].reader, "write")(os.fspath(path), array)


def write_container(
    path: StrPath, format: str, arrays: Mapping[str, Any], report: Callable[[], str] | None = None
) -> None:
    """Write several arrays as one h5, npz or mat file. The report is asked for once they are written."""
    _imported(WRITTEN[format].reader, "write")(os.fspath(path), arrays, report)


def write_text(stream: IO[str], array: Any) -> None:
    """Write one array as lines of numbers with spaces between. A blank line parts a stack's matrices."""
    _imported("delimited.table:write_rows")(stream, array, " ")


def require_holds(format: str, shape: tuple[int, ...]) -> None:
    """Refuse an array that the format has no room for. Ask before the work, where the shape is known."""
    if format in WRITTEN and "stacks" not in WRITTEN[format].holds and len(shape) > 2:
        cause = f"A stack of shape {tuple(shape)} cannot be written as {format}, which holds one matrix."
        raise UnavailableError(f"{cause} Use npy, h5, npz or mat.")


def _open(origin: Origin, format: Format, reading: Reading) -> "Container | list[Source]":
    """Open the container, or else the file's one matrix and any right-hand side that comes with it."""
    origin.refuse_swelling()
    if "names" in format.holds:
        return cast("Container", _imported(format.reader)(origin.unpacked()))
    source: Source = _imported(format.reader)(origin, reading)
    return [source, partner] if (partner := source.right_hand_side()) else [source]


def _container(origin: Origin) -> "Container | None":
    format = _detect_format(origin)
    return cast("Container", _open(origin, format, NO_FLAGS)) if "names" in format.holds else None


def _detect_format(origin: Origin, read_as: str | None = None) -> Format:
    """Choose the format that the file declares, or else what --read-as says, or else a table."""
    if not origin.head:
        raise origin.invalid("it is empty.")
    for format in FORMATS:
        if format.recognizes and format.recognizes(origin):
            return format
    _refuse_other_formats(origin)
    return next((format for format in FORMATS if format.name == read_as), _TABLE)


def _refuse_other_formats(origin: Origin) -> None:
    start = bytes(origin.head[:64]).lstrip().lower()
    for signature, what in _NOT_MATRICES.items():
        if re.match(signature, start):
            raise origin.invalid(f"it is {what}.")
    if origin.head[257:262] == b"ustar":
        raise origin.invalid("it is a tar archive. Unpack it with `tar xf`, and name the matrix file in it.")
    if re.match(rb"MATLAB [57](?:.{0,10}\Z|\.\d MAT-file)", origin.head):
        raise origin.invalid("the MATLAB file is damaged or cut short.")
    # As a table, its banner would be a comment and its size line would be data.
    if re.search(r"%.{0,12}MatrixMarket|" + _BANNER_WORDS, text := head_text(origin), re.I):
        raise origin.invalid("its banner is damaged. It must start with %%MatrixMarket and four words.")
    if re.search(r"[\x00-\x08\x0e-\x19]", text):
        known = "The formats are .npy, .npz, HDF5, MATLAB, Matrix Market, Harwell-Boeing and delimited text."
        raise origin.invalid(f"it is in no format that cusolve reads, or is damaged. {known}")


def split_spec(spec: StrPath) -> tuple[str, str | None]:
    """Split `file.h5:/group/A` into the file and the dataset. A file whose name has a colon stays whole."""
    spec = os.fspath(spec)
    if ":" not in spec or os.path.lexists(spec):
        return spec, None
    splits = [(spec[:at], spec[at + 1 :]) for at in reversed(range(len(spec))) if spec[at] == ":"]
    found = [split for split in splits if split[0] == "-" or os.path.isfile(split[0])]
    # For a glob, a template or a missing file, only the suffix can tell where its name ends.
    found = found or [split for split in splits if has_matrix_suffix(split[0])]
    return (found[0][0], found[0][1] or None) if found else (spec, None)


def stem_of(name: StrPath) -> str:
    """Return the file's name, less one compression suffix and one format suffix."""
    base = without_compression(os.path.basename(name))
    return os.path.splitext(base)[0] if has_matrix_suffix(base) else base


def format_of_suffix(path: StrPath) -> str | None:
    """Return the output format that this name asks for: npy, h5, npz, mtx, mat or csv."""
    return _WRITTEN_SUFFIXES.get(suffix_of(path))


def has_matrix_suffix(path: StrPath) -> bool:
    suffix = suffix_of(without_compression(path))
    return suffix in _WRITTEN_SUFFIXES or _UNWRITTEN_SUFFIXES.fullmatch(suffix) is not None


def without_compression(path: StrPath) -> str:
    return os.path.splitext(path)[0] if suffix_of(path) in COMPRESSION_SUFFIXES else os.fspath(path)


def suffix_of(path: StrPath) -> str:
    return os.path.splitext(path)[1].lower()
