"""What the formats that hold several named arrays share: finding the one that is meant."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files.deferred import PairedSource
from cusolve_cli.files.messages import shape_text
from cusolve_cli.files.origin import Origin
from cusolve_cli.sources import Source

REPORT_NAME = "report"
_LISTED = 12


@dataclass(frozen=True)
class BrokenLink:
    """It may have led to a matrix, so it is never passed over."""

    target: str
    fault: str


Item = Source | BrokenLink | str
"""A numeric array, or what the item holds instead."""


class Container(ABC):
    separator = "/"

    def __init__(self, origin: Origin) -> None:
        self.origin = origin

    @abstractmethod
    def items(self) -> Iterator[tuple[str, Item]]:
        """Everything in the file, at any depth, from its headers alone."""

    @abstractmethod
    def report(self) -> str | None:
        """The text that is stored under `REPORT_NAME`."""

    def find(self, name: str) -> Item | None:
        wanted = name.strip("/").replace("/", self.separator)
        return next((item for found, item in self.items() if found == wanted), None)

    def linked_files(self, name: str | None) -> list[str]:
        """The other files that `open(name)` depends on."""
        return []

    def top_names(self) -> list[str]:
        return list(dict.fromkeys(name.split(self.separator)[0] for name, _ in self.items()))

    def array_names(self) -> list[str]:
        """An array or a group that merely has the report's name is one of them."""
        return [name for name in self.top_names() if name != REPORT_NAME or self.report() is None]

    def open(self, name: str | None) -> Source:
        source = self._only_matrix() if name is None else self._named(name)
        if source.header.dataset == "Problem.A":
            return PairedSource(source, self._problem_b)
        return source

    def open_all(self) -> list[Source | InvalidInputError]:
        """Each numeric array, and the error of each broken link."""
        items = dict(self.items())
        found: list[Source | InvalidInputError] = [*_sources(items)]
        found += [self._broken(name, item) for name, item in items.items() if isinstance(item, BrokenLink)]
        if not found:
            raise self._nothing_numeric(items)
        return found

    def _named(self, name: str) -> Source:
        item = self.find(name)
        if item is None and name == "Problem":
            item = self.find("Problem.A")
        if isinstance(item, Source):
            return item
        if isinstance(item, BrokenLink):
            raise self._broken(name, item)
        if item is not None:
            raise self.origin.invalid(f"{name!r} holds {item}.")
        held = _listing(_sources(dict(self.items()))) or "no numeric array"
        raise self.origin.invalid(f"it has no array named {name!r}. It holds {held}.")

    def _only_matrix(self) -> Source:
        items = dict(self.items())
        sources = _sources(items)
        if isinstance(problem := items.get("Problem.A"), Source):
            return problem
        for name, item in items.items():
            if isinstance(item, BrokenLink):
                advice = f" Mend the link, or name another array with --dataset: {_listing(sources)}."
                raise self._broken(name, item, advice if sources else "")
        if not sources:
            raise self._nothing_numeric(items)
        # Files often keep sizes, times and tolerances beside their one matrix.
        top_rank = max(map(_rank, sources))
        candidates = [source for source in sources if _rank(source) == top_rank]
        if len(candidates) > 1:
            raise self.origin.invalid(
                f"it holds several arrays: {_listing(sources)}. Name one with --dataset, or as in "
                f"{self.origin.name}:{_printable(candidates[0].header.dataset)}."
            )
        chosen = candidates[0]
        if vectors := [source for source in sources if source is not chosen and _rank(source) == 1]:
            chosen.warnings.append(
                f"{self.origin.label}: took its one matrix, {_listing([chosen])}, "
                f"and passed over {_listing(vectors)}."
            )
        return chosen

    def _problem_b(self) -> Source | None:
        item = self.find("Problem.b")
        if isinstance(item, BrokenLink):
            raise self._broken("Problem.b", item)
        return item if isinstance(item, Source) else None

    def _broken(self, name: str, link: BrokenLink, advice: str = "") -> InvalidInputError:
        return self.origin.invalid(f"{name or '/'!r} links to {link.target!r}, which {link.fault}.{advice}")

    def _nothing_numeric(self, items: dict[str, Item]) -> InvalidInputError:
        held = "; ".join(f"{name!r} holds {item}" for name, item in list(items.items())[:3])
        return self.origin.invalid("it holds no numeric array" + (f": {held}." if held else "."))


def _sources(items: dict[str, Item]) -> list[Source]:
    return [item for item in items.values() if isinstance(item, Source)]


def _rank(source: Source) -> int:
    """0 for a number or nothing, 1 for a row or a column, 2 for a matrix or a stack."""
    shape = source.header.shape
    return 0 if 0 in shape else min(sum(size > 1 for size in shape), 2)


def _listing(sources: list[Source]) -> str:
    shown = [f"{_printable(s.header.dataset)} ({shape_text(s.header.shape)})" for s in sources[:_LISTED]]
    more = f" and {len(sources) - _LISTED} more" if len(sources) > _LISTED else ""
    return ", ".join(shown) + more


def _printable(name: str | None) -> str:
    return name if name and name.isprintable() else repr(name)
