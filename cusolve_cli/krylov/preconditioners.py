"""Approximate inverses that speed an iteration up. Each is positive definite if the matrix is."""

from collections.abc import Callable
from typing import cast

import numpy as np
from scipy import sparse

from cusolve_cli.backends.direct.catalog import is_installed
from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.backends.sparse import SparseOperand, canonical
from cusolve_cli.errors import UnavailableError

Preconditioner = Callable[[Array], Array]
"""From a stack of one on the device to a new one."""
# Multigrid inverts its coarsest level, which is singular for a Laplacian.
_SHIFT = 1e-10
_COARSEST = 300


def preconditioner(a: Operand, name: str, hermitian: bool) -> Preconditioner:
    if name == "amg":
        return _multigrid(a, hermitian)
    backend, weights = a.backend, jacobi_weights(a, hermitian) if name == "jacobi" else a.scale
    return lambda x: backend.copy(x, row_scale=weights)


def jacobi_weights(a: Operand, positive: bool) -> Host:
    """One over the diagonal. A constraint, which has none, takes that of its Schur complement."""
    sizes = np.abs(a.diagonal).astype(float)
    is_usable = sizes > np.sqrt(np.finfo(float).eps) * a.row_peaks
    if not is_usable.all():
        complement = a.magnitudes("squares", "row", None, np.where(is_usable, sizes, np.inf) ** -0.5)
        sizes = np.where(is_usable, sizes, np.where(complement > 0, complement, a.row_peaks))
    signs = np.where(is_usable & (not positive), np.sign(a.diagonal).conj(), 1)
    return np.asarray((signs.real if positive else signs) / np.where(sizes > 0, sizes, a.peak[:, None] + 1))


def _multigrid(a: Operand, hermitian: bool) -> Preconditioner:
    """One cycle of pyamg's smoothed aggregation, on the host."""
    if not is_installed("pyamg"):
        raise UnavailableError("--precondition amg needs pyamg. Run: pip install pyamg")
    import pyamg

    a.backend.routines["pyamg smoothed aggregation"] = None
    matrix = a.matrix if isinstance(a, SparseOperand) else sparse.csr_array(cast(DenseOperand, a).array[0])
    matrix = canonical(matrix + _SHIFT * sparse.diags_array(1 / jacobi_weights(a, True)[0]))
    # Its default smoothing estimates a spectral radius from an unseeded random vector.
    smooth = "jacobi", {"weighting": "local"}
    symmetry = "hermitian" if hermitian else "nonsymmetric"
    levels = pyamg.smoothed_aggregation_solver(matrix, symmetry=symmetry, smooth=smooth, max_coarse=_COARSEST)
    cycle = levels.aspreconditioner()
    return lambda x: np.asfortranarray(cycle @ x[0])[None]
