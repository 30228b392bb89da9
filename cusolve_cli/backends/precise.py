"""Products and sums in nearly twice double precision, made of ordinary ones.

A and x are cut into slices of so few bits that BLAS multiplies and adds them without rounding (Ozaki, Ogita,
Oishi and Rump, 2012). Only the products of the last, smallest slices are rounded.
"""

from collections.abc import Sequence

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, double_type, unit_scale
from cusolve_cli.backends.operand import DenseOperand, Operand

SLICES = 3


class PreciseOperand:
    """Holds `SLICES` copies of A in double."""

    def __init__(self, a: Operand) -> None:
        self._backend = backend = a.backend
        # The sum of so many products, with two terms each if they are complex, must fit in 53 bits.
        self._bits = (52 - max(a.shape[1:]).bit_length()) // 2
        self._columns = unit_scale(a.column_peaks)
        self._rows = unit_scale(a.magnitudes("max", "row", None, self._columns))
        self._slices: Sequence[Operand]
        if isinstance(a, DenseOperand):
            values = backend.copy(a.array, double_type(a.dtype), column_scale=self._columns)
            backend.copy(values, into=values, row_scale=self._rows)
            self._slices = [DenseOperand(backend, part) for part in self._cut(values)]
        else:
            from cusolve_cli.backends.sparse import SparseOperand, scaled, sparse_operand  # It loads SciPy.

            assert isinstance(a, SparseOperand)
            values = scaled(scaled(a.matrix, None, self._columns), self._rows, None).data[None, :, None]
            parts = map(backend.read_vectors, self._cut(backend.upload(values)))
            self._slices = [sparse_operand(backend, a.pattern.filled(part[0]), a.pattern) for part in parts]

    def terms(self, x: Array, adjoint: bool = False) -> list[Array]:
        """Three arrays whose sum is A·x or Aᴴ·x, to 30 to 50 bits more than a double holds."""
        backend = self._backend
        first, last = (self._rows, self._columns) if adjoint else (self._columns, self._rows)
        size = unit_scale(backend.magnitudes(x, "max", "column", 1 / first))
        x = backend.copy(x, double_type(x.dtype), row_scale=1 / first, column_scale=size)
        (a1, a2, a3), (x1, x2, x3) = self._slices, self._cut(backend.copy(x))
        terms = []
        for pairs in ([(a1, x1)], [(a1, x2), (a2, x1)], [(a1, x3), (a2, _plus(backend, x2, x3)), (a3, x)]):
            term, *others = (a.quick_times(part, adjoint) for a, part in pairs)
            for other in others:
                backend.copy(other, into=term, add=True)
            terms.append(backend.copy(term, into=term, row_scale=1 / last, column_scale=1 / size))
        return terms

    def _cut(self, rest: Array) -> list[Array]:
        """Slices that add up to an array of entries below 1. The array itself becomes the last."""
        backend, slices = self._backend, []
        for level in range(1, SLICES):
            # Adding this number rounds away every bit past the slice, and subtracting it again is exact.
            shift = 1.5 * 2.0 ** (52 - level * self._bits) * (1 + 1j if rest.dtype.kind == "c" else 1)
            head = backend.copy(rest)
            for sign in (1, -1):
                backend.copy(backend.ones(rest.shape), into=head, row_scale=sign * shift, add=True)
            backend.copy(head, into=rest, row_scale=-1, add=True)
            slices.append(head)
        return [*slices, rest]


def precise_difference(backend: Backend, first: Array, terms: Sequence[Array]) -> Array:
    """first − Σ terms, with the rounding error of each step kept apart and added last (Knuth's two-sum)."""
    total, lost = backend.copy(first, terms[0].dtype), backend.zeros(first.shape, terms[0].dtype)
    for term in terms:
        before, total = total, _plus(backend, total, term, -1)
        taken = _plus(backend, before, total, -1)
        of_before = _plus(backend, before, _plus(backend, total, taken), -1)
        backend.copy(_plus(backend, of_before, _plus(backend, taken, term, -1)), into=lost, add=True)
    return backend.copy(lost, into=total, add=True)


def _plus(backend: Backend, first: Array, second: Array, sign: int | None = None) -> Array:
    return backend.copy(second, into=backend.copy(first), row_scale=sign, add=True)
