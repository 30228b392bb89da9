"""Approximate inverses that speed an iteration up. Each is positive definite if the matrix is."""

from collections.abc import Callable
from typing import cast

import numpy as np
from scipy import sparse

from cusolve_cli.backends.direct import catalog
from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.backends.sparse import Csr, SparseOperand, canonical, scaled
from cusolve_cli.errors import UnavailableError

Preconditioner = Callable[[Array], Array]
"""From a stack of one on the device to a new one."""
# Multigrid inverts its coarsest level, which is singular for a Laplacian.
_SHIFT = 1e-10
_COARSEST, _MOST_LEVELS = 300, 10
# Of the Jacobi step that smooths a prolongation.
_DAMPING = 4 / 3


def preconditioner(a: Operand, name: str, hermitian: bool) -> Preconditioner:
    if name == "amg":
        return _multigrid(a, hermitian)
    return a.backend.row_scaling(jacobi_weights(a, hermitian) if name == "jacobi" else a.scale)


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
    """One V-cycle of pyamg's smoothed aggregation, on the host."""
    if not catalog.is_installed("pyamg"):
        raise UnavailableError("--precondition amg needs pyamg. Run: pip install pyamg")
    from pyamg.relaxation.relaxation import gauss_seidel

    a.backend.routines["pyamg smoothed aggregation"] = None
    matrix = a.matrix if isinstance(a, SparseOperand) else sparse.csr_array(cast(DenseOperand, a).array[0])
    matrix = canonical(matrix + _SHIFT * sparse.diags_array(1 / jacobi_weights(a, True)[0]))
    steps, last = _levels(matrix, hermitian)
    # A matrix with no strong links is not coarsened, and is then only smoothed.
    inverse = np.linalg.pinv(last.toarray()) if last.shape[0] <= _COARSEST else None

    def cycle(b: Host, depth: int = 0) -> Host:
        """pyamg's own measures two residuals and smooths twice as often, which doubles its time."""
        if depth == len(steps) and inverse is not None:
            return np.asarray(inverse @ b)
        x, own = np.zeros_like(b), steps[depth][0] if depth < len(steps) else last
        gauss_seidel(own, x, b, sweep="forward")
        if depth < len(steps):
            x += steps[depth][2] @ cycle(steps[depth][1] @ (b - own @ x), depth + 1)
        gauss_seidel(own, x, b, sweep="backward")
        return x

    return lambda x: np.stack([cycle(np.ascontiguousarray(column)) for column in x[0].T]).T[None]


def _levels(matrix: Csr, hermitian: bool) -> tuple[list[tuple[Csr, Csr, Csr]], Csr]:
    """Each level's matrix, restriction and prolongation, and the coarsest matrix.

    pyamg's own set-up either draws an unseeded random vector, or loops over the entries in Python.
    """
    from pyamg.aggregation import fit_candidates, standard_aggregation

    def smoothed(tentative: Csr, a: Csr) -> Csr:
        sums = abs(a).sum(axis=1)
        return tentative - scaled(a @ tentative, _DAMPING / np.where(sums > 0, sums, np.inf), None)

    levels: list[tuple[Csr, Csr, Csr]] = []
    constant = np.ones((matrix.shape[0], 1), matrix.dtype)
    while matrix.shape[0] > _COARSEST and len(levels) < _MOST_LEVELS:
        tentative, constant = fit_candidates(standard_aggregation(matrix)[0], constant)
        prolongation = smoothed(tentative.tocsr(), matrix)
        adjoint = prolongation if hermitian else smoothed(tentative.tocsr(), canonical(matrix.conj().T))
        restriction = canonical(adjoint.conj().T)
        levels.append((matrix, restriction, prolongation))
        matrix = canonical(restriction @ (matrix @ prolongation))
    return levels, matrix
