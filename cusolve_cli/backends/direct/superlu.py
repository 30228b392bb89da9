"""SuperLU, through SciPy. It runs on the host."""

import math
import weakref
from typing import Any

import numpy as np
import scipy
from scipy import sparse
from scipy.sparse.linalg import splu

from cusolve_cli.backends.base import Backend, FactorsTooLargeError
from cusolve_cli.backends.direct import catalog, waiting
from cusolve_cli.backends.direct.protocol import (
    Elimination,
    Engine,
    Factors,
    Pivoting,
    Refactorer,
    Symmetry,
    in_mode,
)
from cusolve_cli.backends.layout import Array, DType, Host, double_type, epsilon, typed_name
from cusolve_cli.backends.sparse import (
    Csr,
    Pattern,
    SparseOperand,
    canonical,
    has_pivots,
    joined,
    off_diagonal,
    scaled,
)

SYMMETRIC_ORDER, COLUMN_ORDER, GIVEN_ORDER, DISSECTION = "MMD_AT_PLUS_A", "COLAMD", "NATURAL", "METIS"
# A diagonal pivot with this share of its column's peak is kept, since any other would spoil the ordering.
_DIAGONAL_THRESHOLD = 0.01
_MIRRORED_SHARE = 0.5
_USABLE_PIVOTS_SHARE = 0.9
# So many steps of conjugate gradients notice a tenth of the eigenvalues being negative, but not a few.
_CURVATURE_STEPS = 3
_DOMINANCE = 1e-10
_REAL = 0.05
# Below this order, partial pivoting costs too little to give up its stability.
_STATIC_FROM = 3000
# METIS takes about this long for each row, and saves half the time of a wide front's arithmetic.
_DISSECTION_SECONDS_A_ROW = 1e-5


def version() -> str:
    return f"{scipy.__version__} of SciPy"


class SuperLU(Engine):
    name = "superlu"

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._dissected: tuple[Pattern, Host] | None = None

    def factor(
        self,
        matrix: Csr,
        symmetry: Symmetry = "general",
        pivoting: Pivoting = "threshold",
        pattern: Pattern | None = None,
    ) -> Factors | None:
        if not has_pivots(matrix):  # SuperLU can then write outside its arrays.
            return None
        self.on_progress("factoring by SuperLU")
        pattern = pattern or Pattern(matrix)
        if symmetry == "definite":
            factors = self._on_the_diagonal(matrix, pattern, 0)
            return factors if factors and factors.negatives() == 0 else None
        if pivoting == "diagonal":
            return self._with_constraints_last(matrix, pattern)
        if pivoting != "partial" and _is_mostly_symmetric(pattern):
            if _has_usable_diagonal(matrix) and not _is_far_from_definite(matrix):
                return self._on_the_diagonal(matrix, pattern, _DIAGONAL_THRESHOLD)
            if pivoting == "static" and matrix.shape[0] >= _STATIC_FROM:
                return self._perturbed(matrix, pattern) or _gstrf(self.backend, matrix, COLUMN_ORDER, 1)
        return _gstrf(self.backend, matrix, COLUMN_ORDER, 1)

    def _on_the_diagonal(self, matrix: Csr, pattern: Pattern, threshold: float) -> Factors | None:
        """An order for A + Aᵀ has half the fill of COLAMD, but only while the pivots stay on the diagonal."""
        if (order := self._dissection(pattern)) is None:
            return _gstrf(self.backend, matrix, _order_for_diagonal_pivots(matrix), threshold)
        return _gstrf(self.backend, matrix, DISSECTION, threshold, order)

    def _perturbed(self, matrix: Csr, pattern: Pattern) -> Factors | None:
        """With its zero block at −√ε, a saddle point has diagonal pivots in any order (Vanderbei, 1995)."""
        diagonal, size = matrix.diagonal(), epsilon(matrix.dtype) ** 0.5
        is_small = np.abs(diagonal) < size
        changes = np.where(is_small, -math.copysign(size, diagonal.real.sum()) - diagonal, 0)
        nearby = canonical(matrix + sparse.diags_array(changes.astype(matrix.dtype)))
        factors = self._on_the_diagonal(nearby, pattern, 0) if has_pivots(nearby) else None
        if factors:
            factors.is_static, factors.perturbed = True, int(is_small.sum())
        return factors

    def _with_constraints_last(self, matrix: Csr, pattern: Pattern) -> Factors | None:
        """A row with no diagonal entry has a pivot only after its unknowns are eliminated."""
        lacking = matrix.diagonal() == 0
        if not lacking.any():
            return self._on_the_diagonal(matrix, pattern, 0)
        name, order = DISSECTION, self._dissection(pattern)
        if order is None:  # SciPy gives an ordering only with a factorization.
            sizes, name = abs(matrix), _order_for_diagonal_pivots(matrix)
            stand_in = _gstrf(self.backend, canonical(sizes + sparse.diags_array(1 + sizes.sum(1))), name, 0)
            assert stand_in is not None
            order = stand_in.orders()[1]
        position = np.argsort(order).astype(float)
        neighbours = sparse.csr_array((position[matrix.indices], matrix.indices, matrix.indptr), matrix.shape)
        position[lacking] = neighbours.max(axis=1).toarray().ravel()[lacking] + 0.5
        return _gstrf(self.backend, matrix, name, 0, np.argsort(position, kind="stable"))

    def _dissection(self, pattern: Pattern) -> Host | None:
        """METIS's order, where pymetis is there and that repays its time. It is kept for the next matrix."""
        if self._dissected and self._dissected[0].matches(pattern.filled(pattern.columns)):
            return self._dissected[1]
        n = pattern.shape[0]
        if n < _STATIC_FROM or not catalog.is_installed("pymetis"):
            return None
        if catalog.ENGINES[self.name].cube * pattern.front**3 < 2 * _DISSECTION_SECONDS_A_ROW * n:
            return None
        import pymetis

        links = off_diagonal(pattern.graph)
        order = pymetis.nested_dissection(adjacency=pymetis.CSRAdjacency(links.indptr, links.indices))[0]
        self._dissected = pattern, np.asarray(order)
        return self._dissected[1]


class _Factors(Factors):
    def __init__(
        self, backend: Backend, held: list[Any], dtype: DType, name: str, given: Host | None
    ) -> None:
        self._backend, self._held, self._dtype, self._given = backend, held, dtype, given
        self.ordering, self.entries = name, int(held[0].nnz)

    def solve(self, b: Array, adjoint: bool = False) -> Array:
        self._backend.routines[f"SuperLU {typed_name('gstrs', self._dtype)}"] = None
        columns = self._backend.download(b)[0]
        x = self._held[0].solve(columns if self._given is None else columns[self._given], "NH"[adjoint])
        if self._given is not None:
            x[self._given] = x.copy()
        return self._backend.upload(np.asfortranarray(x)[None])

    def negatives(self) -> int | None:
        lu = self._held[0]
        if self.perturbed or not np.array_equal(lu.perm_r, lu.perm_c):
            return None
        # The pivots of a Hermitian matrix are real, unless they have grown so much that they are only noise.
        pivots = lu.U.diagonal()
        return int((pivots.real < 0).sum()) if (np.abs(pivots.imag) <= _REAL * np.abs(pivots)).all() else None

    def orders(self) -> tuple[Host, Host]:
        perm, col_perm = np.argsort(self._held[0].perm_r), np.argsort(self._held[0].perm_c)
        return (perm, col_perm) if self._given is None else (self._given[perm], self._given[col_perm])

    def triangles(self) -> tuple[Csr, Csr]:
        return canonical(self._held[0].L), canonical(self._held[0].U)


def _gstrf(
    backend: Backend, matrix: Csr, order: str, threshold: float, given: Host | None = None
) -> Factors | None:
    """None if it is exactly singular. A diagonal pivot is kept if it has `threshold` of its column's peak.

    The matrix must have a choice of pivots. With a `given` order, `order` is only its name.
    """
    backend.routines[f"SuperLU {typed_name('gstrf', matrix.dtype)}"] = None
    columns = (matrix if given is None else matrix[given][:, given]).tocsc()
    order_used = order if given is None else GIVEN_ORDER
    settings = {"SymmetricMode": order != COLUMN_ORDER or given is not None, "Equil": False}
    try:
        held = waiting.interruptibly(
            lambda: [splu(columns, order_used, threshold, options=settings)], matrix.nnz
        )
    except (RuntimeError, MemoryError, SystemError) as error:
        # SciPy raises the same types for both causes, and only its words tell them apart.
        if "singular" in str(error) or "failed to factorize" in str(error):
            return None
        raise FactorsTooLargeError(matrix.shape[0], "more memory than SuperLU can use") from error
    factors = _Factors(backend, held, matrix.dtype, order, given)
    if waiting.is_handed_over(matrix.nnz):  # SciPy frees factors only in the thread that made them.
        weakref.finalize(factors, waiting.hand_over, held.clear).atexit = False
    return factors


def _is_mostly_symmetric(pattern: Pattern) -> bool:
    mirrored = 2 * len(pattern.columns) - pattern.graph.nnz
    return bool(mirrored >= _MIRRORED_SHARE * (len(pattern.columns) + pattern.shape[0]))


def _has_usable_diagonal(matrix: Csr) -> bool:
    """More pivots off the diagonal than a separator has rows can make the fill fifty times COLAMD's."""
    sizes = abs(matrix)
    usable = sizes.diagonal() >= _DIAGONAL_THRESHOLD * sizes.max(axis=0).toarray().ravel()
    return bool(usable.mean() >= _USABLE_PIVOTS_SHARE and (~usable).sum() <= math.sqrt(matrix.shape[0]))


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
        if has_pivots(matrix := a.matrix[self._perm][:, self._col_perm]):
            self._factors = _gstrf(self._backend, matrix, GIVEN_ORDER, 0)
        # With no threshold, SuperLU leaves the diagonal only where that is exactly zero.
        return self._factors is not None and np.array_equal(*self._factors.orders())

    def solve(self, b: Array) -> Array:
        assert self._factors is not None
        b[0, self._col_perm] = self._factors.solve(b[:, self._perm])[0]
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
    rows, columns = factors.orders()
    return Elimination(lower, upper, perm[rows], col_perm[columns], mode)


ENGINE = SuperLU
