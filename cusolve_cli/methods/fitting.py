"""What the least-squares methods share: the rank cutoff, and refinement to the exact answer of the data.

A small backward error leaves an error of ε·cond·(1 + cond·‖r‖/‖x‖) in X. Björck's refinement removes it. It
corrects x and r together in r + Ax = b and Aᴴr = 0, whose residuals it forms in more than double precision.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host, double_type, unit_scale
from cusolve_cli.backends.operand import DenseOperand, Operand, residual
from cusolve_cli.methods.factorization import Factorization, Solution
from cusolve_cli.problem import Fault, Problem

RCOND_MARGIN = 4
"""The estimate of rcond errs on the high side. Under auto, the SVD decides whatever is this close."""
_MOST_STEPS = 12
_GOOD_ENOUGH = 20
# The estimated error, in units of ε, from which it is worth the time.
_WORTHWHILE, _WORTHWHILE_IF_SMALL = 4096, 4
_SMALL_PRODUCT = 2**16
_SLICES = 3


class LeastSquares(Factorization):
    """Factors whose `solve` gives A⁺b."""

    @abstractmethod
    def solve_normal(self, gradient: Array) -> Array:
        """Solve with AᴴA of the scaled matrix, as `solve_scaled` does with A."""

    def correction(self, problem: Problem, residuals: Array) -> Array:
        """Aᴴr is formed from A itself, so the rounding in Q does not limit the refinement."""
        return self.seminormal(problem, residuals, lambda r: problem.a.times(r, adjoint=True))

    def seminormal(
        self, problem: Problem, residuals: Array, adjoint_times: Callable[[Array], Array]
    ) -> Array:
        """(AᴴA)⁻¹·Aᴴr."""
        size = problem.a.scale_for_adjoint(self.backend.magnitudes(residuals, "max", "column"))
        gradient = adjoint_times(self.backend.copy(residuals, column_scale=size))
        step = self.through(self.solve_normal, gradient, self.columns, self.columns)
        return self.backend.copy(step, into=step, column_scale=1 / size)


def rank_cutoff(problem: Problem) -> float:
    given = problem.options.rcond
    return max(problem.a.shape[1:]) * problem.epsilon if given is None else given


def rank_deficient(problem: Problem, rcond: float) -> Fault:
    advice = "Solve with the matrix itself and --method svd" if problem.saved else "Use --method svd"
    # An rcond near ε is only rounding, and a cutoff below it would give an X of noise.
    if rcond > 2 * RCOND_MARGIN * problem.epsilon:
        advice += f", or give --rcond {rcond / 2 / RCOND_MARGIN:.0e} to keep the full rank"
    return Fault(
        f"The matrix is rank-deficient: its scaled rcond is {rcond:.1e}, "
        f"and the cutoff is {rank_cutoff(problem):.1e}. {advice}."
    )


def fitted(problem: Problem, factors: LeastSquares, rcond: Host, cutoff: Host) -> Solution:
    """`cutoff` is 0 for the members of full rank. Only they have an exact answer to be refined to."""
    solution = Solution(problem, factors, cutoff)
    solution.rcond = rcond
    if solution.x is not None and not problem.is_wide:
        has_exact = cutoff == 0
        has_exact[list(factors.faults)] = False
        solution.refinements = _polish(problem, factors, solution.x, np.where(has_exact, rcond, 0))
        if solution.refinements:  # A step in plain double would only put rounding back.
            factors.good_enough = _GOOD_ENOUGH
    return solution


def _polish(problem: Problem, factors: LeastSquares, x: Array, rcond: Host) -> int:
    """Improves X in place, in the members whose rcond is not 0. Returns the number of steps."""
    backend, a, b = problem.backend, problem.a, problem.second_matrix
    # No residual is longer than b, so most large problems are done with before r is formed.
    if not (x.size and _lacks_digits(problem, x, b, rcond)):
        return 0
    r = residual(a, x, b)
    if not (_lacks_digits(problem, x, r, rcond) and _has_room(problem)):
        return 0
    precise = PreciseOperand(a)

    def adjoint_times(r: Array) -> Array:
        first, *others = precise.terms(r, adjoint=True)
        for term in others:
            backend.copy(term, into=first, add=True)
        return first

    active = np.repeat(rcond[:, None] > 0, x.shape[2], axis=1)
    last = np.full(active.shape, np.inf)
    for step in range(_MOST_STEPS):
        misfit = precise_difference(backend, b, [r, *precise.terms(x)])
        change = factors.seminormal(problem, r, adjoint_times)
        backend.copy(factors.solve(misfit), into=change, add=True)
        size = backend.lengths(change, a.column_lengths)
        # The first step may do more for r than for x, so the second need not be the shorter.
        active &= size < (last / 2 if step > 1 else np.inf)
        backend.copy(change, into=x, column_scale=active, add=True)
        active &= size > problem.epsilon * backend.lengths(x, a.column_lengths)
        if not active.any():
            break
        backend.copy(residual(a, change, misfit), into=r, column_scale=active, add=True)
        last = size
    return step + 1


def _lacks_digits(problem: Problem, x: Array, r: Array, rcond: Host) -> bool:
    """Whether X is off as a whole, or in a coefficient whose share of the fit is far below the others'."""
    backend, lengths, (batch, m, n) = problem.backend, problem.a.column_lengths, problem.a.shape
    sizes = backend.lengths(x, lengths)
    shares = backend.magnitudes(x, "max", "row", lengths, np.where(sizes > 0, 1 / sizes, 0))
    residuals = np.nan_to_num(backend.lengths(r) / sizes).max(axis=1)
    errors = np.where(rcond > 0, (1 + residuals / rcond) / rcond, 0)[:, None]
    if m > n and batch * m * n * x.shape[2] <= _SMALL_PRODUCT:
        return bool((errors > _WORTHWHILE_IF_SMALL * shares).any())
    # By chance alone the kth smallest share is near k/n^1.5. One that is below its error may well be zero.
    shares = np.sort(shares, axis=1)
    spread = np.where(shares > errors * problem.epsilon, np.arange(1, n + 1) / n**1.5 / shares, 1)
    return bool(max(errors.max(), np.median((errors * spread).max(axis=1))) > _WORTHWHILE)


def _has_room(problem: Problem) -> bool:
    """Without it X stays as it is, which is as good as `digits` says."""
    if not isinstance(problem.a, DenseOperand) or problem.matrix.size <= _SMALL_PRODUCT:
        return True
    copy_bytes = problem.matrix.size * double_type(problem.dtype).itemsize
    budget = (problem.options.memory or np.inf) - problem.method.copies * problem.matrix.nbytes
    return bool((_SLICES + 1) * copy_bytes < min(problem.backend.free_bytes(), budget))


class PreciseOperand:
    """Products in nearly twice double precision. It holds `_SLICES` copies of A in double.

    A and x are cut into slices of so few bits that BLAS multiplies and adds them without rounding (Ozaki,
    Ogita, Oishi and Rump, 2012). Only the products of the last, smallest slices are rounded.
    """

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
            from cusolve_cli.backends.sparse import SparseOperand, scaled  # It loads SciPy.

            assert isinstance(a, SparseOperand)
            values = scaled(scaled(a.matrix, None, self._columns), self._rows, None).data[None, :, None]
            parts = map(backend.read_vectors, self._cut(backend.upload(values)))
            self._slices = [a.with_values(part[0]) for part in parts]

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
        for level in range(1, _SLICES):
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
