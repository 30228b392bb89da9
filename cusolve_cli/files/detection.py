"""Tell a file's format from its first bytes."""

import re
import struct

from cusolve_cli.files.origin import Origin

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


def detect_format(origin: Origin) -> str:
    """npy, npz, h5, mat73, mat5, mat4, mtx, hb or csv. Text of no other format counts as csv."""
    head = origin.head
    if head.startswith(NPY_SIGNATURE):
        return "npy"
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "npz"
    if has_hdf5_signature(origin):
        # The first releases that wrote v7.3 files called them 7.0.
        return "mat73" if re.match(rb"MATLAB \d\.\d MAT-file|MATLAB 7\.3", head) else "h5"
    if bytes(head[124:128]) in (b"\x00\x01IM", b"\x01\x00MI"):
        return "mat5"
    _refuse_known_other(origin)
    if _is_matlab4(head):
        return "mat4"
    return _text_format(origin)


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


def _is_matlab4(head: bytearray) -> bool:
    """It has no signature: its first variable's type code, size and name must all make sense."""
    if len(head) < 22:
        return False
    for order, machine in (("<", 0), (">", 1000)):
        code, rows, columns, imaginary, name_length = struct.unpack_from(order + "5i", head)
        sized = min(rows, columns) >= 0 and imaginary in (0, 1) and 1 < name_length <= 64
        if sized and 0 <= code - machine <= 52 and head[20:21].isalpha():
            return True
    return False


def _refuse_known_other(origin: Origin) -> None:
    start = bytes(origin.head[:64]).lstrip().lower()
    for signature, what in _NOT_MATRICES.items():
        if start.startswith(signature):
            raise origin.invalid(f"it is {what}.")
    if origin.head[257:262] == b"ustar":
        raise origin.invalid("it is a tar archive. Unpack it with `tar xf`, and name the matrix file in it.")
    if re.match(rb"MATLAB [57](?:.{0,10}\Z|\.\d MAT-file)", origin.head):
        raise origin.invalid("the MATLAB file is damaged or cut short.")


def _text_format(origin: Origin) -> str:
    from cusolve_cli.files.text import head_text

    if not origin.head:
        raise origin.invalid("it is empty.")
    text = head_text(origin)
    if MATRIX_MARKET_BANNER.search(text):
        return "mtx"
    if _HARWELL_BOEING_HEADER.search(text):
        return "hb"
    # As a table, its banner would be a comment and its size line would be data.
    if _SPOILT_BANNER.search(text):
        raise origin.invalid("its banner is damaged. It must start with %%MatrixMarket and four words.")
    if re.search(r"[\x00-\x08\x0e-\x19]", text):
        raise origin.invalid(
            "it is in no format that cusolve reads, or is damaged. The formats are .npy, .npz, HDF5, "
            "MATLAB, Matrix Market, Harwell-Boeing and delimited text."
        )
    return "csv"
