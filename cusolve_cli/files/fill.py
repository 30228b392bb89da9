"""--fill for `info`, `convert` and `load`. The solvers fill their operands on their own device."""

import dataclasses

import numpy as np

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files.origin import shape_text
from cusolve_cli.files.reading import Reading
from cusolve_cli.sources import ArraySource, Source

# A diagonal is real if its imaginary parts are at most this share of its largest entry.
_REAL_TO = 1e-5


def filled(source: Source, reading: Reading) -> Source:
    """Keep one triangle of the input, and add its conjugate mirror. --transpose is left to the caller."""
    header = source.header
    if reading.fill is None:
        return source
    if len(header.shape) < 2 or header.shape[-1] != header.shape[-2]:
        shape = shape_text(header.shape)
        raise InvalidInputError(f"{header.path}: --fill needs a square matrix, and this one is {shape}.")
    if header.symmetry:  # The reader has added the mirror that the file declares.
        return source
    array, warnings = source.read(), source.warnings[:]
    diagonal = array.diagonal() if header.sparse else array.diagonal(0, -2, -1)
    is_complex = header.dtype.kind == "c"
    conjugates = is_complex and not np.any(np.abs(diagonal.imag) > _REAL_TO * np.abs(diagonal).max(initial=0))
    if is_complex and not conjugates:
        warnings.append(f"{header.path}: its diagonal is not real, so the mirror is not conjugated.")
    elif is_complex and diagonal.imag.any():
        warnings.append(f"{header.path}: the imaginary parts of its diagonal are dropped as rounding.")
    lower = (reading.fill == "lower") != reading.transpose
    if header.sparse:
        from scipy import sparse

        kept, side = (sparse.tril, -1) if lower else (sparse.triu, 1)
        mirror = kept(array, side).T
        whole = sparse.csr_array(kept(array) + (mirror.conj() if conjugates else mirror))
        if conjugates:
            whole.data.imag[whole.tocoo().row == whole.indices] = 0
    else:
        below, mirror = np.tri(header.shape[-1], dtype=bool), array.swapaxes(-1, -2)
        whole = np.where(below if lower else below.T, array, mirror.conj() if conjugates else mirror)
        if conjugates:
            np.einsum("...ii->...i", whole.imag)[...] = 0
    header = dataclasses.replace(header, raw=None, entries=getattr(whole, "nnz", None))
    return ArraySource(whole, header, warnings)
