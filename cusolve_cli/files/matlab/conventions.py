"""What the versions of MATLAB's format share."""

from cusolve_cli.files.messages import shape_text
from cusolve_cli.files.origin import Origin
from cusolve_cli.sources import Header

# In the order of their codes in a v5 file, which start at 6. `logical` has a flag there, not a code.
NUMERIC_CLASSES = {
    "double": "f8",
    "single": "f4",
    "int8": "i1",
    "uint8": "u1",
    "int16": "i2",
    "uint16": "u2",
    "int32": "i4",
    "uint32": "u4",
    "int64": "i8",
    "uint64": "u8",
    "logical": "?",
}
# MATLAB has no one-dimensional arrays, so cusolve lists its vectors in the free text that opens the file.
OWN_BANNER = b"MATLAB 5.0 MAT-file, written by cusolve. Vectors:"
BANNER_BYTES = 116


def own_vectors(origin: Origin) -> list[str]:
    if not origin.head.startswith(OWN_BANNER):
        return []
    return origin.head[len(OWN_BANNER) : BANNER_BYTES].decode("ascii", "replace").split()


def stack_warnings(origin: Origin, header: Header) -> list[str]:
    if len(header.shape) < 3 or origin.head.startswith(OWN_BANNER):
        return []
    return [
        f"{origin.label}: {header.dataset!r} is {shape_text(header.shape)}, and is read as {header.members} "
        f"matrices of {shape_text(header.shape[-2:])}. If they are MATLAB's pages, save permute(A, [3 1 2])."
    ]
