"""Inputs that put off their work: parsing the values, or finding a right-hand side."""

from collections.abc import Callable
from typing import Any

from cusolve_cli.files.arrays import members_of
from cusolve_cli.sources import Header, Source


class DeferredSource(Source):
    """Its values are costly to parse, so they are parsed when first asked for, and kept."""

    def __init__(self, header: Header, load: Callable[[list[str]], Any]) -> None:
        """`load` returns the values, and adds its warnings to the list that it is given."""
        super().__init__(header)
        self.load = load
        self.values: Any = None

    def read(self) -> Any:
        if self.values is None:
            self.values = self.load(self.warnings)
        return self.values

    def read_members(self, start: int, stop: int) -> Any:
        return members_of(self.read(), start, stop)


class PairedSource(Source):
    """A matrix whose file may hold its right-hand side too."""

    def __init__(self, matrix: Source, find_partner: Callable[[], Source | None]) -> None:
        super().__init__(matrix.header)
        self.matrix = matrix
        self.warnings = matrix.warnings
        self.find_partner = find_partner

    def read(self) -> Any:
        return self.matrix.read()

    def read_members(self, start: int, stop: int) -> Any:
        return self.matrix.read_members(start, stop)

    def right_hand_side(self) -> Source | None:
        return self.find_partner()
