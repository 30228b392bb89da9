"""SuperLU, through SciPy. It runs on the host."""

import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_flow, reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from cusolve_cli.backends.base import Backend, TooLargeError
from cusolve_cli.backends.direct.protocol import Elimination, Engine, Factors, Pivoting, Refactorer, in_mode
from cusolve_cli.backends.layout import Array, DType, Host, double_type, typed_name
from cusolve_cli.backends.sparse import Csr, SparseOperand, canonical, joined, off_diagonal, scaled

SYMMETRIC_ORDER, COLUMN_ORDER, GIVEN_ORDER = "MMD_AT_PLUS_A", "COLAMD", "NATURAL"
# A diagonal pivot with this share of its column's peak is kept, since any other would spoil the ordering.
_DIAGONAL_THRESHOLD = 0.01
_MIRRORED_SHARE = 0.5
_USABLE_PIVOTS_SHARE = 0.9
# So many steps of conjugate gradients notice a tenth of the eigenvalues being negative, but not a few.
_CURVATURE_STEPS = 3
_DOMINANCE = 1e-10
# Seconds for each entry and for the cube of the front's width, as measured on 2-D and 3-D grids.
_SECONDS_AN_ENTRY, _SECONDS_A_CUBE = 4e-7, 1.2e-8


class SuperLU(Engine):
    def factor(self, matrix: Csr, pivoting: Pivoting = "threshold") -> Factors | None:
        if pivoting == "partial":
            return _gstrf(self.backend, matrix, COLUMN_ORDER, 1)
        if pivoting == "threshold":
            return _gstrf(self.backend, matrix, *_ordering_for(matrix))
        order, lacking = _order_for_diagonal_pivots(matrix), matrix.diagonal() == 0
        if not lacking.any():
            return _gstrf(self.backend, matrix, order, 0)
        # A row with no diagonal entry, such as a constraint, has a pivot only after its unknowns are
        # eliminated. SciPy gives an ordering only with a factorization.
        sizes = abs(matrix)
        dominant = canonical(sizes + sparse.diags_array(1 + sizes.sum(axis=1)))
        stand_in = _gstrf(self.backend, dominant, order, 0)
        assert stand_in is not None
        position = np.argsort(stand_in.col_perm).astype(float)
        neighbours = sparse.csr_array((position[matrix.indices], matrix.indices, matrix.indptr), matrix.shape)
        position[lacking] = neighbours.max(axis=1).toarray().ravel()[lacking] + 0.5
        given = np.argsort(position, kind="stable")
        return _gstrf(self.backend, matrix[given][:, given], GIVEN_ORDER, 0, given)

    def seconds(self, matrix: Csr) -> float:
        """The last separator dominates, and is about one front wide."""
        position = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
        filled = np.flatnonzero(np.diff(matrix.indptr))
        leftmost = np.minimum.reduceat(position[matrix.indices], matrix.indptr[filled])
        width = np.maximum(position[filled] - leftmost, 0).sum() / matrix.shape[0]
        return float(_SECONDS_AN_ENTRY * matrix.nnz + _SECONDS_A_CUBE * width**3)


class _Factors(Factors):
    def __init__(self, backend: Backend, lu: Any, dtype: DType, ordering: str, given: Host | None) -> None:
        self._backend, self._lu, self._dtype, self._given = backend, lu, dtype, given
        self.ordering, self.entries = ordering, int(lu.nnz)
        self.perm, self.col_perm = np.argsort(lu.perm_r), np.argsort(lu.perm_c)
        if given is not None:
            self.perm, self.col_perm = given[self.perm], given[self.col_perm]

    def solve(self, b: Host, adjoint: bool = False) -> Host:
        self._backend.routines[f"SuperLU {typed_name('gstrs', self._dtype)}"] = None
        x = self._lu.solve(b if self._given is None else b[self._given], "H" if adjoint else "N")
        if self._given is not None:
            x[self._given] = x.copy()
        return np.asfortranarray(x)

    def negatives(self) -> int | None:
        is_ldl = np.array_equal(self.perm, self.col_perm)
        return int((self._lu.U.diagonal().real < 0).sum()) if is_ldl else None

    def triangles(self) -> tuple[Csr, Csr]:
        return canonical(self._lu.L), canonical(self._lu.U)


def _gstrf(
    backend: Backend, matrix: Csr, order: str, threshold: float, given: Host | None = None
) -> Factors | None:
    """None if it is exactly singular. A diagonal pivot is kept if it has `threshold` of its column's peak.

    `given` is an order that the rows and columns were put in already.
    """
    # SuperLU can write outside its arrays when no choice of pivots exists.
    if not _has_pivots(matrix):
        return None
    backend.routines[f"SuperLU {typed_name('gstrf', matrix.dtype)}"] = None
    settings = {"SymmetricMode": order != COLUMN_ORDER, "Equil": False}
    try:
        lu = splu(matrix.tocsc(), permc_spec=order, diag_pivot_thresh=threshold, options=settings)
    except (RuntimeError, MemoryError, SystemError) as error:
        # SciPy raises the same types for both causes, and only its words tell them apart.
        if "singular" in str(error) or "failed to factorize" in str(error):
            return None
        raise TooLargeError(
            f"The sparse factors of this {matrix.shape[0]}×{matrix.shape[1]} matrix outgrew the memory that "
            "SuperLU can use. If it is positive definite, use solve --method cg."
        ) from error
    return _Factors(backend, lu, matrix.dtype, order, given)


def _has_pivots(matrix: Csr) -> bool:
    """Whether each row can be matched to a column of its own, as a flow from the rows to the columns.

    SciPy's `structural_rank` answers the same, but takes minutes on some reordered grids of 10,000 points.
    """
    n = matrix.shape[0]
    if matrix.diagonal().all():
        return True
    source, sink = 2 * n, 2 * n + 1
    targets = np.concatenate([matrix.indices + n, np.full(n, sink), np.arange(n)]).astype(np.int32)
    starts = np.concatenate([matrix.indptr, matrix.nnz + np.arange(1, n + 1), [len(targets)] * 2])
    capacities = np.concatenate([matrix.data != 0, np.ones(2 * n, bool)]).astype(np.int32)
    graph = sparse.csr_array((capacities, targets, starts.astype(np.int32)), shape=(sink + 1, sink + 1))
    return bool(maximum_flow(graph, source, sink).flow_value == n)


def _ordering_for(matrix: Csr) -> tuple[str, float]:
    """The ordering and the pivot threshold that fit the structure.

    Minimum degree on A + Aᵀ gives about half the fill of COLAMD, but only while the pivots stay on the
    diagonal. More pivots off it than a separator has rows can make the fill fifty times COLAMD's.
    """
    sizes, n = abs(matrix), matrix.shape[0]
    stored = sparse.csr_array((np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), shape=matrix.shape)
    mirrored = stored.multiply(stored.T).nnz >= _MIRRORED_SHARE * (matrix.nnz + n)
    usable = sizes.diagonal() >= _DIAGONAL_THRESHOLD * sizes.max(axis=0).toarray().ravel()
    few_unusable = usable.mean() >= _USABLE_PIVOTS_SHARE and (~usable).sum() <= math.sqrt(n)
    if not (mirrored and few_unusable) or _is_far_from_definite(matrix):
        return COLUMN_ORDER, 1
    return _order_for_diagonal_pivots(matrix), _DIAGONAL_THRESHOLD


def _is_far_from_definite(matrix: Csr) -> bool:
    """Then the diagonal cancels during elimination, as with a shift into the middle of a spectrum.

    It looks at the couplings √(aᵢⱼaⱼᵢ / aᵢᵢaⱼⱼ), which no scaling of rows or columns changes.
    """
    diagonal = matrix.diagonal().astype(double_type(matrix.dtype))
    with np.errstate(all="ignore"):
        unit = scaled(matrix, np.where(diagonal == 0, 0, 1 / diagonal), None)
        if not abs(unit).sum(axis=1).max() > 2:  # Diagonally dominant.
            return False
        couplings = unit.sign().multiply(unit.multiply(unit.T).real.maximum(0).sqrt())
        r = p = np.random.default_rng(0).standard_normal(len(diagonal)) * (diagonal != 0)
        for _ in range(_CURVATURE_STEPS):
            q, rho = couplings @ p, np.vdot(r, r).real
            curvature = np.vdot(p, q).real
            if curvature < 0:
                return True
            r = r - rho / curvature * q
            p = r + np.vdot(r, r).real / rho * p
    return False


def _order_for_diagonal_pivots(matrix: Csr) -> str:
    """Minimum degree takes quadratic time on a dense row, which COLAMD sets aside."""
    is_dense = np.diff(matrix.indptr).max() > 1000 + 10 * math.sqrt(matrix.shape[0])
    return COLUMN_ORDER if is_dense else SYMMETRIC_ORDER


class CpuRefactorer(Refactorer):
    """SuperLU cannot keep its symbolic work, so this saves the ordering and the search for pivots alone."""

    def __init__(self, backend: Backend, perm: Host, col_perm: Host) -> None:
        self._backend, self._perm, self._col_perm = backend, perm, col_perm
        self._factors: Factors | None = None

    def refactor(self, a: SparseOperand) -> bool:
        self._factors = None  # Free the last ones first.
        self._factors = _gstrf(self._backend, a.matrix[self._perm][:, self._col_perm], GIVEN_ORDER, 0)
        # With no threshold, SuperLU leaves the diagonal only where that is exactly zero.
        return self._factors is not None and np.array_equal(self._factors.perm, self._factors.col_perm)

    def solve(self, b: Array) -> Array:
        assert self._factors is not None
        b[0, self._col_perm] = self._factors.solve(b[0, self._perm])
        return b


def full_pattern(a: SparseOperand, perm: Host, col_perm: Host, mode: str) -> Elimination:
    """Factors with room for every matrix of A's pattern. Their values are those of a stand-in.

    SciPy's own factors leave out each entry that happens to be zero. The stand-in is an M-matrix, in which
    nothing cancels, and is only just diagonally dominant, so that its fill does not decay to an underflow.
    """
    links = off_diagonal(a.pattern.filled(np.full(a.matrix.nnz, -1.0))[perm][:, col_perm])
    stand_in = joined(links, sparse.diags_array(np.diff(links.indptr) * (1 + _DOMINANCE) + _DOMINANCE))
    factors = _gstrf(a.backend, stand_in, GIVEN_ORDER, 0)
    assert factors is not None
    lower, upper = in_mode(*factors.triangles(), mode)
    return Elimination(lower, upper, perm[factors.perm], col_perm[factors.col_perm], mode)
