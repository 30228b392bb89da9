"""Files of several named arrays: find the one that is meant, and recognize a sparse matrix's parts."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files.origin import Origin, shape_text
from cusolve_cli.sources import DeferredSource, Header, Source

REPORT_NAME = "report"
_LISTED = 12
_INDEX_PARTS = ({"indices", "indptr"}, {"row", "col"}, {"coords"}, {"offsets"})
PART_NAMES = frozenset({"data"}).union(*_INDEX_PARTS)


class Unreadable(NamedTuple):
    """An item that may be the matrix that is meant, such as a broken link. It is never passed over."""

    cause: str
    """What follows its name in a message."""
    remedy: str


Item = Source | Unreadable | str
"""A numeric array, or a description of what the item holds instead."""


class Container(ABC):
    """A file of named arrays. A format lists its items, and this class finds the one that is meant."""

    format: str
    separator = "/"

    def __init__(self, origin: Origin) -> None:
        self.origin = origin

    @abstractmethod
    def items(self) -> Iterator[tuple[str, Item]]:
        """List everything in the file, at any depth, from its headers alone."""

    def report(self) -> str | None:
        """Read the text that is stored under `REPORT_NAME`."""
        return None

    def find(self, name: str) -> Item | None:
        wanted = name.strip("/").replace("/", self.separator)
        return next((item for found, item in self.items() if found == wanted), None)

    def linked_files(self, name: str | None) -> list[str]:
        """List the other files that `open(name)` depends on."""
        return []

    def top_names(self) -> list[str]:
        return list(dict.fromkeys(name.split(self.separator)[0] for name, _ in self.items()))

    def array_names(self) -> list[str]:
        """List the top names but the report's. An array or a group that has that name is no report."""
        return [name for name in self.top_names() if name != REPORT_NAME or self.report() is None]

    def open(self, name: str | None) -> Source:
        """Open the array of that name, or with no name the file's one matrix."""
        source = self._only_matrix() if name is None else self._named(name)
        if source.header.dataset == "Problem.A":  # SuiteSparse keeps a matrix and its right-hand side so.
            source.find_right_hand_side = self._problem_b
        return source

    def open_all(self) -> list[Source | InvalidInputError]:
        """List each numeric array, and then the error of each item that is unreadable."""
        items = self._items_to_choose_from()
        errors = [self._refusal(name, item) for name, item in items.items() if isinstance(item, Unreadable)]
        return [*_sources(items), *errors]

    def sparse_item(self, name: str, parts: Mapping[str, Source], size: Any, layout: str | None) -> Item:
        """Make a matrix of the parts, or say why not. `layout` is SciPy's name, if the file gives one."""
        from cusolve_cli.files import assembly  # It loads SciPy, which a dense matrix does not need.

        size = np.ravel(size)
        if size.shape != (2,) or size.dtype.kind not in "iu" or size.min() < 0:
            return "the parts of a sparse matrix, but no shape of two sizes"
        if not has_sparse_parts(parts):
            return "the parts of a sparse matrix, but not as numbers"
        if "indptr" not in parts or "indices" not in parts:
            layout = "dia" if "offsets" in parts else "coo"
        elif layout not in ("csr", "csc", "bsr"):
            if size[0] == size[1]:
                doubt = "does not say whether it is stored by rows or by columns"
                return f"a square sparse matrix that {doubt}. Give it a `format` of csr or csc"
            layout = "csr" if parts["indptr"].header.shape == (int(size[0]) + 1,) else "csc"
        data = parts["data"].header
        dtype, entries = assembly.sparse_dtype(data.dtype), math.prod(data.shape)
        header = Header(self.origin.name, self.format, tuple(size.tolist()), dtype, name or None, entries)
        load = functools.partial(assembly.from_parts, self.origin, header, parts, layout)
        return DeferredSource(self.origin, header, load)

    def _named(self, name: str) -> Source:
        item = self.find(name) or (self.find("Problem.A") if name == "Problem" else None)
        if isinstance(item, Source):
            return item
        if item is not None:
            raise self._refusal(name, item)
        held = _listing(_sources(dict(self.items()))) or "no numeric array"
        raise self.origin.invalid(f"it has no array named {name!r}. It holds {held}.")

    def _only_matrix(self) -> Source:
        items = self._items_to_choose_from()
        sources = _sources(items)
        if isinstance(problem := items.get("Problem.A"), Source):
            return problem
        for name, item in items.items():
            if isinstance(item, Unreadable):
                raise self._refusal(name, item, _listing(sources))
        # Files often keep sizes, times and tolerances beside their one matrix.
        chosen = max(sources, key=_rank)
        others = [source for source in sources if source is not chosen]
        if _rank(chosen) in map(_rank, others):
            advice = f"Name one with --dataset, or as in {self.origin.name}:{_printable(chosen)}."
            raise self.origin.invalid(f"it holds several arrays: {_listing(sources)}. {advice}")
        if vectors := [source for source in others if _rank(source) == 1]:
            choice = f"took its one matrix, {_listing([chosen])}, and passed over {_listing(vectors)}"
            chosen.warnings.append(f"{self.origin.label}: {choice}.")
        return chosen

    def _problem_b(self) -> Source | None:
        return self._named("Problem.b") if isinstance(self.find("Problem.b"), Source | Unreadable) else None

    def _refusal(self, name: str, item: Unreadable | str, others: str = "") -> InvalidInputError:
        if isinstance(item, str):
            return self.origin.invalid(f"{name!r} holds {item}.")
        choice = f", or name another array with --dataset: {others}" if others else ""
        return self.origin.invalid(f"{name or '/'!r} {item.cause}. {item.remedy}{choice}.")

    def _items_to_choose_from(self) -> dict[str, Item]:
        items = dict(self.items())
        if all(isinstance(item, str) for item in items.values()):
            held = "; ".join(f"{name!r} holds {item}" for name, item in list(items.items())[:3])
            raise self.origin.invalid("it holds no numeric array" + (f": {held}." if held else "."))
        return items


def _sources(items: dict[str, Item]) -> list[Source]:
    return [item for item in items.values() if isinstance(item, Source)]


def _rank(source: Source) -> int:
    """Return 0 for a number or nothing, 1 for a row or a column, and 2 for a matrix or a stack."""
    shape = source.header.shape
    return 0 if 0 in shape else min(sum(size > 1 for size in shape), 2)


def _listing(sources: list[Source]) -> str:
    shown = [f"{_printable(source)} ({shape_text(source.header.shape)})" for source in sources[:_LISTED]]
    return ", ".join(shown) + (f" and {len(sources) - _LISTED} more" if len(sources) > _LISTED else "")


def _printable(source: Source) -> str:
    return name if (name := source.header.dataset) and name.isprintable() else repr(name)


def has_sparse_parts(names: Collection[str]) -> bool:
    return "data" in names and any(all(part in names for part in parts) for parts in _INDEX_PARTS)


def parts_of(matrix: Any) -> dict[str, Any]:
    matrix = matrix.tocsr()
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
