"""Block Lanczos on (A − σB)⁻¹B, for a Hermitian pencil whose mass is semidefinite.

A sparse engine solves for a block of columns in little more time than for one, and a block finds as many
copies of a repeated value as it has columns. The basis stays on the device, which ARPACK's cannot.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from cusolve_cli.backends.layout import Array, Host
from cusolve_cli.backends.pencil import Pencil, Shifted
from cusolve_cli.krylov import blocks
from cusolve_cli.krylov.operators import NoConvergenceError

# A run gets each pair only to ε times its largest θ. Those further down than this wait for the next run.
_RANGE_A_RUN = 1e4
# However small the residual would be, a vector is wanted to about this many digits.
_LOOSEST = 1e-10
# A run has room for three vectors a wanted value, and for so many steps more.
_SPARE_STEPS = 24
# So many steps would have shown another value in the window, unless it is a copy of one that was found.
_STEPS_TO_SEE = 12
MOST_A_RUN = 120
_POLISHING_STEPS = 4
_COPIES_WITHIN = 1e-6
_SPARE_RUNS = 30

Window = tuple[float, float]
EVERYWHERE = (-np.inf, np.inf)


class Run(NamedTuple):
    values: Host
    """Those that it added."""
    has_converged: bool
    """Every wanted value that it saw was found, or left for a run with the dominant ones deflated."""


class BlockLanczos:
    """The pairs found so far, which each run deflates. `goal` is the error that `blocks.Ritz` may show."""

    def __init__(self, pencil: Pencil, width: int, goal: float) -> None:
        self.pencil, self.width, self._goal = pencil, width, goal
        self.values: Host = np.zeros(0)
        self.vectors = pencil.backend.empty((1, pencil.size, 0), pencil.dtype)
        self.solves = self.runs = 0

    def collect_nearest(self, factors: Shifted, count: int) -> None:
        """At least the `count` pairs nearest the shift, unless the rest of the spectrum is infinite."""
        while self.runs < count + _SPARE_RUNS:
            distances = np.sort(np.abs(self.values - factors.shift))
            run = self.run(factors, min(count - len(distances), MOST_A_RUN) if count > len(distances) else 1)
            if not run.has_converged:
                raise NoConvergenceError(f"Block Lanczos had not converged after {self.solves} solves")
            if not len(run.values):
                return
            new = np.abs(run.values - factors.shift)
            distances = np.sort(np.append(distances, new))
            # Another run is needed only if a wanted value has filled the block, and may have more copies.
            wanted = run.values[new < distances[:count][-1] * (1 - _COPIES_WITHIN)]
            gaps = np.abs(wanted[:, None] - run.values)
            copies = (gaps <= _COPIES_WITHIN * np.abs(wanted - factors.shift)[:, None]).sum(axis=1)
            was_short = len(distances) - len(new) < count
            if len(distances) >= count and (
                copies.max(initial=0) < self.width if was_short else not len(wanted)
            ):
                return
        raise NoConvergenceError(f"New eigenvalues still turned up after {self.runs} restarts")

    def run(self, factors: Shifted, count: int, window: Window = EVERYWHERE, also: Window = (0, 0)) -> Run:
        """Looks for the `count` new values in the window that are nearest the shift.

        Those in `also` are kept too, if they happen to converge.
        """
        pencil, backend, count = self.pencil, self.pencil.backend, min(count, MOST_A_RUN)
        self.runs += 1
        block = blocks.orthonormal(pencil, blocks.random_start(pencil, self.width, self.runs), [self.vectors])
        if pencil.b is not None:  # This clears what the mass cannot see.
            block = blocks.orthonormal(pencil, self._inverted(factors, block), [self.vectors])
        room = 3 * count + _SPARE_STEPS * self.width
        basis = backend.empty((1, pencil.size, min(room, pencil.size) + self.width), pencil.dtype)
        projected, stop, steps = np.zeros((basis.shape[2],) * 2, pencil.dtype), 0, 0
        if not block.shape[2]:
            return Run(np.zeros(0), True)
        while True:
            start, stop, steps = stop, stop + block.shape[2], steps + 1
            backend.copy(block, into=basis[:, :, start:stop])
            solved = self._inverted(factors, block)
            image = pencil.b_block(solved)
            projected[:stop, start:stop] = blocks.inner(pencil, basis[:, :, :stop], image)
            block = blocks.orthonormal(pencil, solved, [self.vectors, basis[:, :, :stop]], image)
            is_last = not block.shape[2] or stop + self.width > basis.shape[2]
            if stop < count and not is_last:
                continue
            thetas, turns = linalg.eigh(projected[:stop, :stop], lower=False)
            order = np.argsort(-np.abs(thetas))
            thetas, turns = thetas[order], turns[:, order]
            remainders = blocks.inner(pencil, block, image) @ turns[start:]
            values, sizes = factors.shift.real + 1 / thetas, np.abs(thetas)
            is_good = np.linalg.norm(remainders, axis=0) <= self._tolerances(sizes) * sizes
            is_finite = np.abs(values) < pencil.horizon if pencil.b else sizes > 0
            is_wanted = is_finite & (window[0] <= values) & (values <= window[1])
            is_wanted &= np.cumsum(is_wanted) <= count
            in_range = is_finite & (sizes * _RANGE_A_RUN >= sizes[0])
            is_limited = (is_wanted & ~in_range).any()
            is_needed = in_range & (is_wanted | is_limited)
            has_seen_enough = is_wanted.sum() == count or is_limited or steps >= _STEPS_TO_SEE
            if is_last or (has_seen_enough and is_good[is_needed].all()):
                break
        kept = is_good & (is_needed | (in_range & (also[0] < values) & (values < also[1])))
        vectors = blocks.combined(pencil, basis[:, :, :stop], turns[:, kept])
        del basis
        if (
            block.shape[2] and kept.any()
        ):  # One step of inverse iteration, for free (Ericsson and Ruhe, 1980).
            blocks.combined(pencil, block, remainders[:, kept] / thetas[kept], add_to=vectors)
        return Run(self._add(factors, vectors), bool(is_good[is_needed].all()))

    def pairs(self, kept: Host) -> tuple[Host, Array]:
        """The values and the vectors at these places. Those of different runs are mixed once more."""
        vectors = self.pencil.backend.copy(self.vectors, columns=kept[None])
        return (
            blocks.ritz(self.pencil, vectors)[:2]
            if len(kept) and self.runs > 1
            else (self.values[kept], vectors)
        )

    def _tolerances(self, sizes: Host) -> Host:
        """On θ's residual. The pair's own is that times the distance from the shift."""
        loosest = max(_LOOSEST, self._goal)
        return np.asarray((self._goal * self.pencil.typical * sizes).clip(self._goal, loosest))

    def _inverted(self, factors: Shifted, block: Array) -> Array:
        self.solves += block.shape[2]
        return factors.solve(self.pencil.b_block(block))

    def _add(self, factors: Shifted, vectors: Array) -> Host:
        """Polishes the new pairs against A itself, since factors with static pivots may be a little off."""
        pencil, last = self.pencil, np.inf
        for step in range(_POLISHING_STEPS + 1):
            vectors = blocks.orthonormal(pencil, vectors, [self.vectors])
            if not vectors.shape[2]:
                return np.zeros(0)
            found = blocks.ritz(pencil, vectors)
            # A penalty's entry is tiny, and gets its own digits only from a solve.
            goal = 0 if step == 0 and pencil.row_weights is not None else 2 * self._goal
            if step == _POLISHING_STEPS or not goal < found.errors.max() < last / 2:
                break
            # Both are inverse iteration. The first clears what the mass cannot see, and the second refines.
            if step == 0 and pencil.b is not None:
                vectors = self._inverted(factors, found.vectors)
            else:
                vectors, last = factors.solve(found.residuals), found.errors.max()
                pencil.backend.copy(found.vectors, into=vectors, row_scale=-1, add=True)
                self.solves += vectors.shape[2]
        self.values = np.append(self.values, found.values)
        self.vectors = blocks.side_by_side(pencil, self.vectors, found.vectors)
        return found.values
