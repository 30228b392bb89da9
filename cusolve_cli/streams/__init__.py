"""A matrix that is too large for memory, as methods and checks see it: one block of rows at a time.

A wide matrix is taken by columns. So the blocks are always the rows of a tall T, which is A or its plain
transpose. Whatever is as long as T lies in a file, and whatever is small is a stack of one on the host.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, epsilon
from cusolve_cli.backends.operand import product
from cusolve_cli.commands.declaration import Options
from cusolve_cli.problem import Outcome
from cusolve_cli.streams.row_file import RowFile

Found = TypeVar("Found")
MOST_PASSES = 4


@dataclass
class Block:
    """Some rows of T and of a tall problem's B, on a device and in double. Neither is to be changed."""

    backend: Backend
    index: int
    rows: range
    a: Array = None
    b: Array = None
    means: Host | None = None
    """What --center took from each row, if A is wide."""

    def times(self, small: Host) -> Array:
        return product(self.backend, self.a, self.backend.upload(small), in_runs=False)

    def read(self, file: RowFile) -> Array:
        """The same rows of a long array, in double."""
        return file.load(self.backend, self.rows)

    def write(self, file: RowFile, values: Array) -> None:
        file.store(self.backend, self.rows.start, values)


class Stream(ABC):
    options: Options
    dtype: DType
    """The working precision, which the result has. The blocks are in double whatever it is."""
    backend: Backend
    """For the small matrices."""
    length: int
    width: int
    is_wide: bool
    count: int
    """How many blocks there are. None has fewer rows than columns."""
    b: Host | None = None
    """A wide problem's B."""
    offsets: tuple[Host, ...] = ()
    """Rows that are taken from each of T's, one after the other."""
    passes = 0

    @property
    def epsilon(self) -> float:
        return epsilon(self.dtype)

    def rows_of(self, index: int) -> range:
        """The longer blocks come first, so that the others fit in the memory that they free."""
        height, longer = divmod(self.length, self.count)
        return range(*(at * height + min(at, longer) for at in (index, index + 1)))

    @abstractmethod
    def each(self, step: Callable[[Block], Found], reads: bool = True) -> Iterator[Found]:
        """What the step finds in each block, in order. It is a pass unless the matrix is not read.

        A step may run in another process, and more than once. So it can be pickled, returns only what is
        small and on the host, and never writes to a file that it reads.
        """

    @abstractmethod
    def first(self, step: Callable[[Block], Found]) -> Found:
        """What the step finds in the first block."""

    @abstractmethod
    def new_file(self, shape: tuple[int, ...], dtype: DType, transposed: bool = False) -> RowFile:
        """Room for a long array. As a result, a `transposed` one has its rows as columns."""

    @abstractmethod
    def in_memory(self, a: Host, b: Host | None = None, **changes: Any) -> Outcome:
        """The command's checked outcome for a small matrix, with these changes to its flags."""

    def run(self, step: Callable[[Block], None], reads: bool = True) -> None:
        for _ in self.each(step, reads):
            pass


def column_means(backend: Backend, a: Array, count: int) -> Host:
    """The sum of each column, over `count`."""
    weights = backend.copy(backend.ones((1, a.shape[1], 1)), a.dtype, row_scale=1 / count)
    return backend.read_vectors(product(backend, a, weights, adjoint=True)).conj()


def add_to_rows(backend: Backend, a: Array, row: Host) -> None:
    backend.copy(backend.ones(a.shape), into=a, column_scale=row, add=True)
