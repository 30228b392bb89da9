"""What a file's name says: its dataset, its stem, and the format that it asks for."""

import os
import re
from typing import NamedTuple

StrPath = str | os.PathLike[str]

READ_AS = ("triplets", "abaqus")
COMPRESSION_SUFFIXES = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz"}
_WRITTEN_SUFFIXES = {
    ".npy": "npy",
    ".npz": "npz",
    ".h5": "h5",
    ".hdf5": "h5",
    ".mtx": "mtx",
    ".mat": "mat",
    ".csv": "csv",
}
_OTHER_SUFFIXES = {".hdf", ".he5", ".h5ad", ".mm", ".rb", ".hb", ".tsv", ".txt", ".dat"}
_HARWELL_BOEING_SUFFIX = re.compile(r"\.[rcpi][suhzr]a")


class Reading(NamedTuple):
    """The flags that say how a matrix's file is meant. Each field is the flag of the same name."""

    read_as: str | None = None
    fill: str | None = None
    """The other triangle may be blank in a table. Readers neither mirror nor transpose."""
    transpose: bool = False

    def flag_for(self, stored: str) -> str:
        """The --fill that takes this triangle of the file, since --transpose comes first."""
        return "--fill " + ("lower" if (stored == "lower") != self.transpose else "upper")


NO_FLAGS = Reading()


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
    return (
        suffix in _WRITTEN_SUFFIXES
        or suffix in _OTHER_SUFFIXES
        or _HARWELL_BOEING_SUFFIX.fullmatch(suffix) is not None
    )


def without_compression(name: str) -> str:
    return os.path.splitext(name)[0] if suffix_of(name) in COMPRESSION_SUFFIXES else name


def suffix_of(path: StrPath) -> str:
    return os.path.splitext(path)[1].lower()
