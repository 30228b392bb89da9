"""Put the records of parallel workers back in input order, as far as that delays none for long."""

import time
from collections import deque
from collections.abc import Iterator

from cusolve_cli.report.record import Record

_HOLD_SECONDS = 1.0


class Ordering:
    def __init__(self, indices: list[int]) -> None:
        self._expected = deque(indices)
        self._finished: set[int] = set()
        self._held: dict[int, tuple[float, Record]] = {}

    def add(self, index: int, record: Record | None) -> None:
        """None says that this input's record will not come through here."""
        self._finished.add(index)
        if record is not None:
            self._held[index] = time.monotonic() + _HOLD_SECONDS, record

    def patience(self) -> float | None:
        """The seconds until a record is due, whatever comes in."""
        if not self._held:
            return None
        deadline, _ = next(iter(self._held.values()))
        return max(deadline - time.monotonic(), 0.0)

    def due(self) -> Iterator[Record]:
        while self._expected and self._expected[0] in self._finished:
            index = self._expected.popleft()
            self._finished.remove(index)
            if index in self._held:
                yield self._held.pop(index)[1]
        if self.patience() == 0:
            yield from self.rest()

    def rest(self) -> Iterator[Record]:
        for index in sorted(self._held):
            yield self._held.pop(index)[1]
