"""The table of formats, and how a file's first bytes or its name point to one of them."""

import enum
import importlib
import os
import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from cusolve_cli.files.origin import Origin

StrPath = str | os.PathLike[str]

COMPRESSION_SUFFIXES = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz"}
NPY_SIGNATURE = b"\x93NUMPY"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# It stands at 0, or after a user block of 512 bytes times a power of two.
_HDF5_OFFSETS = (0, *(1 << power for power in range(9, 25)))
MATRIX_MARKET_BANNER = re.compile(
    r"^[ \t]*(?:%+[ \t]*MatrixMarket\b|%*[ \t]*Matrix.?Market(?= +(?:matrix|vector) +(?:array|coord)))(.*)",
    re.I | re.M,
)
_SPOILT_BANNER = re.compile(
    r"%.{0,12}MatrixMarket|(?:matrix|vector)\W+(?:array|coordinate)\W+(?:real|double|complex|int|pattern)",
    re.I,
)
_HARWELL_BOEING_HEADER = re.compile(
    r"^[ \t]*[rcpiq][suhzr][ae][ \t]+\d.*\n[ \t]*\(\s*\d*\s*I\s*\d", re.I | re.M
)
_NOT_MATRICES = {
    b"version https://git-lfs": "a Git LFS pointer, not the data. Fetch the data with `git lfs pull`",
    b"/annex/objects/": "a git-annex pointer, not the data. Fetch the data with `git annex get`",
    b"<!doctype html": "a web page, perhaps from a failed download. Download the file itself",
    b"<html": "a web page, perhaps from a failed download. Download the file itself",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it first, or pipe it in with `zstd -dc`",
    b"\x0e\x03\x13\x01": "an HDF4 file. Convert it to HDF5 with `h4toh5`",
    b"cdf\x01": "a classic NetCDF file. Convert it with `nccopy -k nc4`",
    b"cdf\x02": "a classic NetCDF file. Convert it with `nccopy -k nc4`",
    b"octave-1-": "in Octave's own binary format. Save it with `save -v7`",
    b"\xd0\xcf\x11\xe0": "an Excel or Office document. Save the sheet as CSV",
    b"par1\x15": "a Parquet file. Save the matrix as .npy or CSV",
    **{
        bytes([0x80, protocol]): "a Python pickle, which is never loaded. Save the matrix with numpy.save"
        for protocol in range(2, 6)
    },
}


class Holds(enum.Flag):
    """What a format has room for, beyond one dense matrix."""

    NAMES = enum.auto()
    STACKS = enum.auto()
    SPARSE = enum.auto()
    ALL = NAMES | STACKS | SPARSE


class Format(NamedTuple):
    name: str
    """As --format, --read-as and the reports have it. The versions of a format share one."""
    recognizes: Callable[[Origin], object] | None
    """Tells whether a file is of this format. None for one that its content cannot show."""
    reader: str
    """`module:name`, imported on use. It takes an `Origin` and a `Reading`, and returns a `Source`. Where the
    format holds names, it is a `Container`."""
    holds: Holds
    suffixes: tuple[str, ...] = ()
    """Those that choose it for an output. With any, the reader's module also has a function `write`."""

    @property
    def is_container(self) -> bool:
        return Holds.NAMES in self.holds

    @property
    def writer(self) -> str:
        return self.reader.split(":")[0] + ":write"


def imported(name: str) -> Any:
    """What `module:name` names in this package. A .npy job thus imports no other format, and no SciPy."""
    module, function = name.split(":")
    return getattr(importlib.import_module(f"cusolve_cli.files.{module}"), function)


def _starts_with(*signatures: bytes) -> Callable[[Origin], bool]:
    return lambda origin: origin.head.startswith(signatures)


def _text_has(pattern: re.Pattern[str]) -> Callable[[Origin], object]:
    return lambda origin: pattern.search(imported("text:head_text")(origin))


def starts_as_hdf5(head: bytes | bytearray) -> bool:
    return not head.startswith(NPY_SIGNATURE) and any(
        head.startswith(_HDF5_SIGNATURE, at) for at in _HDF5_OFFSETS
    )


def has_hdf5_signature(origin: Origin) -> bool:
    if starts_as_hdf5(origin.head):
        return True
    further = [offset for offset in _HDF5_OFFSETS if len(origin.head) <= offset < origin.size]
    if origin.compression or not further:
        return False
    with origin.open() as stream:
        for offset in further:
            stream.seek(offset)
            if stream.read(8) == _HDF5_SIGNATURE:
                return True
    return False


def _is_matlab73(origin: Origin) -> object:
    # The first releases that wrote v7.3 files called them 7.0.
    return re.match(rb"MATLAB \d\.\d MAT-file|MATLAB 7\.3", origin.head) and has_hdf5_signature(origin)


def _is_matlab5(origin: Origin) -> bool:
    return origin.head.startswith((b"\x00\x01IM", b"\x01\x00MI"), 124)


def _is_matlab4(origin: Origin) -> bool:
    """It has no signature: its first variable's type code, size and name must all make sense."""
    head = origin.head
    if len(head) < 22:
        return False
    for order, machine in (("<", 0), (">", 1000)):
        code, rows, columns, imaginary, name_length = struct.unpack_from(order + "5i", head)
        sized = min(rows, columns) >= 0 and imaginary in (0, 1) and 1 < name_length <= 64
        if sized and 0 <= code - machine <= 52 and head[20:21].isalpha():
            return True
    return False


# A file is of the first format that recognizes it. Text of no other format is a table.
FORMATS = (
    Format("npy", _starts_with(NPY_SIGNATURE), "npy:read", Holds.STACKS, (".npy",)),
    Format("mat", _is_matlab73, "matlab73:Matlab73Container", Holds.ALL),
    Format("h5", has_hdf5_signature, "hdf5.groups:Hdf5Container", Holds.ALL, (".h5", ".hdf5")),
    Format("npz", _starts_with(b"PK\x03\x04", b"PK\x05\x06"), "npz:NpzContainer", Holds.ALL, (".npz",)),
    Format("mat", _is_matlab5, "matlab:Matlab5Container", Holds.ALL, (".mat",)),
    Format("mat", _is_matlab4, "matlab:Matlab4Container", Holds.NAMES | Holds.SPARSE),
    Format("mtx", _text_has(MATRIX_MARKET_BANNER), "matrix_market:read", Holds.SPARSE, (".mtx",)),
    Format("hb", _text_has(_HARWELL_BOEING_HEADER), "harwell_boeing:read", Holds.SPARSE),
    Format("triplets", None, "coordinates:read_triplets", Holds.SPARSE),
    Format("abaqus", None, "coordinates:read_abaqus", Holds.SPARSE),
    Format("csv", None, "delimited.table:read", Holds(0), (".csv",)),
)
TABLE = FORMATS[-1]
WRITTEN = {format.name: format for format in FORMATS if format.suffixes}
CONTAINER_FORMATS = tuple(name for name, format in WRITTEN.items() if format.is_container)
READ_AS = tuple(format.name for format in FORMATS if format.recognizes is None and format is not TABLE)
_WRITTEN_SUFFIXES = {suffix: format.name for format in FORMATS for suffix in format.suffixes}
_OTHER_SUFFIXES = re.compile(r"\.(?:hdf|he5|h5ad|mm|rb|hb|[rcpi][suhzr]a|tsv|txt|dat)")


def detect_format(origin: Origin, read_as: str | None = None) -> Format:
    """What the file declares itself to be, or else what --read-as says, or else a table."""
    if not origin.head:
        raise origin.invalid("it is empty.")
    for format in FORMATS:
        if format.recognizes and format.recognizes(origin):
            return format
    _refuse_other_formats(origin)
    return next((format for format in FORMATS if format.name == read_as), TABLE)


def _refuse_other_formats(origin: Origin) -> None:
    start = bytes(origin.head[:64]).lstrip().lower()
    for signature, what in _NOT_MATRICES.items():
        if start.startswith(signature):
            raise origin.invalid(f"it is {what}.")
    if origin.head[257:262] == b"ustar":
        raise origin.invalid("it is a tar archive. Unpack it with `tar xf`, and name the matrix file in it.")
    if re.match(rb"MATLAB [57](?:.{0,10}\Z|\.\d MAT-file)", origin.head):
        raise origin.invalid("the MATLAB file is damaged or cut short.")
    text = imported("text:head_text")(origin)
    # As a table, its banner would be a comment and its size line would be data.
    if _SPOILT_BANNER.search(text):
        raise origin.invalid("its banner is damaged. It must start with %%MatrixMarket and four words.")
    if re.search(r"[\x00-\x08\x0e-\x19]", text):
        raise origin.invalid(
            "it is in no format that cusolve reads, or is damaged. The formats are .npy, .npz, HDF5, "
            "MATLAB, Matrix Market, Harwell-Boeing and delimited text."
        )


def split_spec(spec: StrPath) -> tuple[str, str | None]:
    """`file.h5:/group/A` as the file and the dataset. A file whose name holds a colon stays whole."""
    spec = os.fspath(spec)
    if ":" not in spec or os.path.lexists(spec):
        return spec, None
    colons = [colon.start() for colon in re.finditer(":", spec)]
    splits = [(spec[:colon], spec[colon + 1 :]) for colon in reversed(colons)]
    for path, dataset in splits:
        if path == "-" or os.path.isfile(path):
            return path, dataset or None
    # A glob, a template or a missing file: only the suffix can tell where its name ends.
    for path, dataset in splits:
        if has_matrix_suffix(path):
            return path, dataset or None
    return spec, None


def stem_of(name: StrPath) -> str:
    """The file's name, less one compression suffix and one format suffix."""
    base = without_compression(os.path.basename(name))
    return os.path.splitext(base)[0] if has_matrix_suffix(base) else base


def format_of_suffix(path: StrPath) -> str | None:
    """The output format that this name asks for: npy, h5, npz, mtx, mat or csv."""
    return _WRITTEN_SUFFIXES.get(suffix_of(path))


def has_matrix_suffix(path: StrPath) -> bool:
    suffix = suffix_of(without_compression(os.fspath(path)))
    return suffix in _WRITTEN_SUFFIXES or _OTHER_SUFFIXES.fullmatch(suffix) is not None


def without_compression(name: str) -> str:
    return os.path.splitext(name)[0] if suffix_of(name) in COMPRESSION_SUFFIXES else name


def suffix_of(path: StrPath) -> str:
    return os.path.splitext(path)[1].lower()
