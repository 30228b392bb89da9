"""The kernels of the two-stage eigensolver, which a back end provides. See docs/two-stage.md."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli.backends.layout import Array, DType, Host

SECULAR = {
    # The matrix is scaled to 1, and nothing is deflated: a coupling or a weight is raised to the floor, and
    # equal poles are moved apart by the spacing. Both change the matrix by far less than rounding does.
    "FLOOR": 2.0**-66,
    "SPACING": 2.0**-76,
    # A root that is this close to its pole owes the distance to the floor, so the pole is its value.
    "NOISE": 2.0**-60,
    # No root is nearer to a pole than about FLOOR² · SPACING.
    "NEAREST": 2.0**-260,
    # ‖z‖² is 2, so the last root is within half of this many couplings of its pole.
    "BEYOND": 4.1,
    "TOLERANCE": 2.0**-51,
    # After the quick turns every other one halves the bracket's logarithm, and 64 of those exhaust a double.
    "QUICK_TURNS": 16,
    "MOST_TURNS": 150,
}
"""The constants of the secular equation, for the kernels and for their twins."""


@dataclass(frozen=True)
class Level:
    """The blocks that one level of divide and conquer makes, each from two halves."""

    bounds: Host
    """Block b runs from bounds[2b] to bounds[2b + 2], and its second half starts at bounds[2b + 1]."""
    size: int
    """No block is larger."""
    half: int
    """Nor is a half. A first half is smaller only if the second is empty."""

    @property
    def count(self) -> int:
        return len(self.bounds) // 2


class Wall(NamedTuple):
    """Where the reflectors of the chase are kept.

    A brick holds two steps of 2·width consecutive sweeps, and acts on two tiles of 2·width rows. It is stored
    as four quarters, each one step of `width` sweeps. Bricks that share no tile form a course, and the
    courses follow each other.
    """

    tiles: int
    first_steps: Host
    starts: Host
    """The first brick of each course, and then the count of them all."""

    @classmethod
    def of(cls, order: int, width: int) -> "Wall":
        tiles = -(-(order - 1) // (2 * width))
        courses = np.arange(2 * tiles - 1)
        first_steps = np.maximum(courses - tiles + 1, 0)
        return cls(tiles, first_steps, np.append(0, np.cumsum(courses // 2 + 1 - first_steps)))

    @property
    def first_bricks(self) -> Host:
        """Each course's first brick, less the pair of steps that it holds."""
        return np.asarray(self.starts[:-1] - self.first_steps, np.int64)

    def quarter(self, group: int, step: int) -> int:
        """Where a step of one of `width` sweeps is kept. `group` is the sweep over `width`."""
        brick = self.first_bricks[self.tiles - 1 - group // 2 + step // 2] + step // 2
        return int(4 * brick + 2 * (group % 2) + step % 2)


class Stages(ABC):
    """A reflector is I − τvvᴴ with v[0] = 1 and τ = 2/‖v‖². So it is Hermitian, and v alone gives it.

    Arrays are column-major stacks of one, and the matrix is scaled to entries of at most 1.
    """

    width = 64
    """Of the band, and so of a panel."""

    @abstractmethod
    def factor_panel(self, panel: Array, copies: tuple[Array, Array, Array]) -> Array:
        """QR in place, as by geqrf. The copies get the reflectors Y. Returns T⁻¹, where Q = I − Y·T·Yᴴ."""

    @abstractmethod
    def chase(self, band: Array, order: int, wall: Wall, reflectors: Array) -> None:
        """Reduce a band to tridiagonal form. band[0, i, j] is entry [j + i, j], and has room for the bulges.

        Each v goes to a column of its quarter in `reflectors`, unless that is None.
        """

    @abstractmethod
    def merge(self, level: Level, couplings: Array, spectra: Array) -> tuple[Array, Any]:
        """The spectra of the blocks from those of their halves, and what `merged_vectors` needs.

        The three columns of `spectra` are the ascending values, and the first and last rows of the vectors.
        """

    @abstractmethod
    def merged_vectors(self, level: Level, roots: Any, chosen: Host | None, dtype: DType) -> Array:
        """Each block's vectors in the basis of its halves', padded with zeros to 2·half rows."""
