"""Knyazev's LOBPCG, for the lowest pairs of a Hermitian pencil with a definite mass. It needs no factors.

It keeps its three blocks orthonormal, as Hetmaniuk and Lehoucq do (2006). SciPy's does not, and under
multigrid it stalls once a Laplacian's zero mode is among the vectors.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import linalg

from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.backends.pencil import Pencil
from cusolve_cli.backends.sparse import SparseOperand
from cusolve_cli.krylov import blocks
from cusolve_cli.krylov.effort import Effort
from cusolve_cli.krylov.operators import NoConvergenceError
from cusolve_cli.krylov.preconditioners import Preconditioner, preconditioner

_MOST_STEPS = 5000
# The products are carried along with the vectors, and drift. So they are made afresh every so many steps.
_FRESH_EVERY = 20
# A value that is left out is taken as seen once its residual is this share of its distance from the goal.
_SEEN = 0.05
_LEAST_STEPS = 10


class Lobpcg:
    def __init__(self, pencil: Pencil, precondition: Preconditioner, effort: Effort | None = None) -> None:
        self.pencil, self._precondition, self._effort = pencil, precondition, effort
        self.steps = self.products = 0

    def lowest(self, count: int, spare: int, goal: float, on_progress: Callable[[str], None]) -> blocks.Ritz:
        """With the errors that `blocks.Ritz` shows at the goal.

        `spare` vectors keep a value just above the wanted ones from slowing them down.
        """
        pencil = self.pencil
        start = blocks.random_start(pencil, min(count + spare, pencil.size), seed=1)
        if count > 1:  # A Laplacian's lowest vector is constant, and then takes no steps.
            pencil.backend.copy(pencil.backend.ones((1, pencil.size, 1)), into=start[:, :, :1])
        for found in self._iterate(start, [], lambda errors: (errors > goal) & (errors[:count].max() > goal)):
            on_progress(f"LOBPCG, step {self.steps}, residual {found.errors[:count].max():.0e}")
        return blocks.ritz(pencil, found.vectors[:, :, :count])

    def best_left_out(self, vectors: Array, value: float, goal: float, seed: int) -> float:
        """The lowest eigenvalue outside these vectors, as exactly as it takes to compare it with a value."""
        pencil = self.pencil
        known = blocks.orthonormal(pencil, pencil.backend.copy(vectors, pencil.dtype))
        if known.shape[2] >= pencil.size:
            return np.inf
        for found in self._iterate(
            blocks.random_start(pencil, 1, seed), [known], lambda errors: errors > goal
        ):
            lowest, error = float(found.values[0]), found.errors[0] * (pencil.typical + abs(found.values[0]))
            if self.steps >= _LEAST_STEPS and error <= _SEEN * abs(lowest - value):
                break
        return lowest

    def _iterate(
        self, start: Array, known: list[Array], is_active: Callable[[Host], Host]
    ) -> Iterator[blocks.Ritz]:
        """The pairs after each step, until none is active. They are kept orthogonal to the known vectors."""
        pencil, backend = self.pencil, self.pencil.backend
        basis = blocks.orthonormal(pencil, start, known)
        width, of_a, images = basis.shape[2], pencil.a_block(basis), list(map(pencil.b_block, known))
        while True:
            values, turns = linalg.eigh(blocks.inner(pencil, basis, of_a))
            # The next basis starts with the best vectors, and goes on with the directions that they came by.
            moves = turns[:, width:] @ linalg.qr(turns[:width, width:].conj().T, mode="economic")[0]
            turns = np.hstack([turns[:, :width], moves])
            basis, of_a = (blocks.combined(pencil, one, turns) for one in (basis, of_a))
            x = basis[:, :, :width]
            of_x = of_a[:, :, :width]
            for vectors, image in zip(known, images, strict=True):  # They need not be exact eigenvectors.
                of_x = blocks.combined(
                    pencil, image, -blocks.inner(pencil, vectors, of_x), backend.copy(of_x)
                )
            found = blocks.measured(pencil, values[:width], x, of_x, pencil.b_block(x))
            yield found
            active = np.flatnonzero(is_active(found.errors))
            if not len(active):
                return
            self._count(len(active), found.errors)
            if self.steps % _FRESH_EVERY == 0:
                upper = linalg.cholesky(blocks.inner(pencil, basis, pencil.b_block(basis)))
                basis = blocks.combined(pencil, basis, linalg.inv(upper))
                of_a = pencil.a_block(basis)
            residuals = (
                backend.copy(found.residuals, columns=active[None])
                if len(active) < width
                else found.residuals
            )
            new = blocks.orthonormal(pencil, self._precondition(residuals), [*known, basis])
            if not new.shape[2]:
                return
            basis = blocks.side_by_side(pencil, basis, new)
            of_a = blocks.side_by_side(pencil, of_a, pencil.a_block(new))

    def _count(self, products: int, errors: Host) -> None:
        self.steps, self.products = self.steps + 1, self.products + products
        if self.steps > _MOST_STEPS or (self._effort and self._effort.is_spent(self.products)):
            raise NoConvergenceError(
                f"LOBPCG still had a residual of {errors.max():.0e} after {self.steps} steps"
            )


def extreme_search(pencil: Pencil, name: str, effort: Effort | None = None) -> Lobpcg:
    """The preconditioner of this name is made once, for a method and its check."""
    a = pencil.a
    kept = a.preconditioners if isinstance(a, SparseOperand) else {}
    if name not in kept:
        kept[name] = preconditioner(a, name, hermitian=True)
    return Lobpcg(pencil, kept[name], effort)
