"""Files that are often given in place of a matrix: say what each is, and how to get the matrix out."""

import os
import re
import shlex

from cusolve_cli.files.origin import Origin
from cusolve_cli.files.text import head_text

_BANNER_WORDS = r"(?:matrix|vector)\W+(?:array|coordinate)\W+(?:real|double|complex|int|pattern)"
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
# A zip archive whose first member is the pickle, or the pickled number that older files start with.
_PYTORCH = re.compile(rb"(?s)PK\x03\x04.{26}[^/]{1,255}/data\.pkl|\x80.{1,10}\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19")
_CONVERSION = (
    "import sys, torch, safetensors.torch as s; d = torch.load(sys.argv[1], 'cpu', weights_only=True); "
    "d = d.get('state_dict', d.get('model', d)) if isinstance(d, dict) else {'A': d}; "
    "s.save_file({k: v.contiguous().clone() for k, v in d.items() if torch.is_tensor(v)}, sys.argv[2])"
)


def refuse_pytorch(origin: Origin) -> None:
    if _PYTORCH.match(origin.head):
        names = shlex.join([origin.name, os.path.splitext(origin.name)[0] + ".safetensors"])
        cause = "it is a pickled PyTorch file, which is never loaded, since that can run code."
        raise origin.invalid(f'{cause} Convert it with `python -c "{_CONVERSION}" {names}`')


def refuse_other_formats(origin: Origin) -> None:
    refuse_pytorch(origin)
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
        raise origin.invalid(
            "it is in no format that cusolve reads, or is damaged. The formats are .npy, .npz, HDF5, MATLAB, "
            "safetensors, PETSc, Matrix Market, Harwell-Boeing and delimited text. For bare numbers or a "
            "Fortran record, give --read-as raw and --shape."
        )
