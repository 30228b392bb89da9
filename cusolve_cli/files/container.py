"""Files of several named arrays: find the one that is meant, and recognize a sparse matrix's parts."""

import bisect
import copy
import functools
import math
import shlex
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli import names
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.files.origin import Origin, shape_text
from cusolve_cli.sources import DeferredSource, Header, Source

REPORT_NAME = "report"
_LISTED = 12
_NEIGHBOURS = 20
_INDEX_PARTS = ({"indices", "indptr"}, {"row", "col"}, {"coords"}, {"offsets"})
PART_NAMES = frozenset({"data"}).union(*_INDEX_PARTS)


class Unreadable(NamedTuple):
    """An item that may be the matrix that is meant, such as a broken link. It is never passed over."""

    cause: str
    """What follows its name in a message."""
    remedy: str
    shape: tuple[int, ...] | None = None


Item = Source | Unreadable | str
"""A numeric array, or a description of what the item holds instead."""


class Matches(NamedTuple):
    """The names that a pattern matches, in natural order."""

    every: list[str]
    matrices: list[str]
    """Without the vectors and single numbers."""

    def sliced(self, index: str) -> "Matches":
        return Matches(*([name + index for name in found] for found in self))


class Container(ABC):
    """A file of named arrays. A format lists its items, and this class finds the one that is meant."""

    format: str
    separator = "/"

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self._has_missed = False

    @abstractmethod
    def items(self) -> Iterator[tuple[str, Item]]:
        """List everything in the file, at any depth, from its headers alone."""

    def report(self, group: str = "") -> str | None:
        """Read the text that is stored under `REPORT_NAME`. Only HDF5 has results in groups."""
        return None

    def find(self, name: str) -> Item | None:
        item = self._by_name.get(name) or self._by_name.get(name.strip("/").replace("/", self.separator))
        if isinstance(item, Source):  # Each job gets its own, for the values and warnings that it gathers.
            item = copy.copy(item)
            item.warnings = item.warnings[:]
        return item

    def list_shapes(self) -> dict[str, tuple[int, ...] | None]:
        """The shape of each array that is numeric or may be. None where it is not known."""
        found = ((name, item) for name, item in self._by_name.items() if not isinstance(item, str))
        return {name: item.header.shape if isinstance(item, Source) else item.shape for name, item in found}

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int, ...] | None]:
        return self.list_shapes()

    def matches(self, pattern: str) -> Matches:
        def is_matrix(shape: tuple[int, ...] | None) -> bool:
            if shape is None or self.format == "mat":  # MATLAB's vectors have two dimensions.
                return shape is None or _rank(shape) == 2
            return len(shape) > 1 and _rank(shape) > 0

        every = names.matching(pattern, self.shapes, self.separator)
        return Matches(every, [name for name in every if is_matrix(self.shapes[name])])

    def linked_files(self, name: str | None) -> list[str]:
        """List the other files that `open(name)` depends on."""
        return []

    def has_groups_of_results(self) -> bool:
        """Whether cusolve made this file, to hold a result in each of its groups."""
        return False

    def kind_at(self, location: str) -> str | None:
        """Say whether a `group`, a `dataset` or a `link` lies there. Only HDF5 has such places."""
        return None

    def top_names(self, group: str = "") -> list[str]:
        return list(dict.fromkeys(name.split(self.separator)[0] for name in self._by_name))

    def array_names(self, group: str = "") -> list[str]:
        """List the top names but the report's. An array or a group that has that name is no report."""
        return [name for name in self.top_names(group) if name != REPORT_NAME or self.report(group) is None]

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
        if not (matches := self.matches(name)).every:
            fact = "no array matches" if names.is_pattern(name) else "it has no array named"
            held = f"It holds {self._listing(self.shapes)}."
            raise self.origin.invalid(f"{fact} {name!r}.{self._guesses(name)} {held}")
        if not matches.matrices:
            raise self.origin.invalid(f"{name!r} matches no matrix, only {self._listing(matches.every)}.")
        raise self.origin.invalid(
            f"{name!r} matches {self._listing(matches.every)}, and one array is wanted here. Name it in "
            "full. To pair each input with its own, write a template such as '{file}:{group}/S'."
        )

    @functools.cached_property
    def _by_name(self) -> dict[str, Item]:
        return dict(self.items())

    @functools.cached_property
    def _sorted_names(self) -> list[str]:
        return sorted(self.shapes)

    def _guesses(self, name: str) -> str:
        """Suggest names. A mistyped template misses for each input, so only the first miss searches all."""
        candidates = self._sorted_names
        if self._has_missed:
            place = bisect.bisect(candidates, name.strip("/"))
            candidates = candidates[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]
        self._has_missed = True
        if not (guesses := names.nearest(name, candidates)):
            return ""
        return f" The nearest {'are' if guesses[1:] else 'is'} {', '.join(map(_printable, guesses))}."

    def _listing(self, listed: Collection[str]) -> str:
        described = (_described(name, self.shapes[name]) for name in listed)
        return names.first_of(described, len(listed), _LISTED) or "no numeric array"

    def _only_matrix(self) -> Source:
        items = self._items_to_choose_from()
        sources = _sources(items)
        if isinstance(problem := items.get("Problem.A"), Source):
            return problem
        for name, item in items.items():
            if isinstance(item, Unreadable):
                raise self._refusal(name, item, _listing_of(sources))
        # Files often keep sizes, times and tolerances beside their one matrix.
        ranks = [_rank(source.header.shape) for source in sources]
        chosen = sources[ranks.index(max(ranks))]
        if ranks.count(max(ranks)) > 1:
            name, every = self.origin.name, shlex.quote(f"{self.origin.name}:*")
            advice = f"Name one with --dataset, or as in {name}:{_printable(chosen.header.dataset)}."
            advice += f" {every} takes every matrix." if max(ranks) == 2 else ""
            raise self.origin.invalid(f"it holds several arrays: {_listing_of(sources)}. {advice}")
        if vectors := [source for source, rank in zip(sources, ranks, strict=True) if rank == 1 < max(ranks)]:
            choice = f"took its one matrix, {_listing_of([chosen])}, and passed over {_listing_of(vectors)}"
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


def _rank(shape: tuple[int, ...]) -> int:
    """Return 0 for a number or nothing, 1 for a row or a column, and 2 for a matrix or a stack."""
    return 0 if 0 in shape else min(sum(size > 1 for size in shape), 2)


def _listing_of(sources: list[Source]) -> str:
    described = (_described(source.header.dataset, source.header.shape) for source in sources)
    return names.first_of(described, len(sources), _LISTED)


def _described(name: str | None, shape: tuple[int, ...] | None) -> str:
    return _printable(name) + ("" if shape is None else f" ({shape_text(shape)})")


def _printable(name: str | None) -> str:
    return name if name and name.isprintable() else repr(name)


def has_sparse_parts(names: Collection[str]) -> bool:
    return "data" in names and any(all(part in names for part in parts) for parts in _INDEX_PARTS)


def parts_of(matrix: Any) -> dict[str, Any]:
    matrix = matrix.tocsr()
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
