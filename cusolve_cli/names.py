"""How inputs are named: a file, then an array or a pattern of arrays, then a slice. Imports no NumPy."""

import difflib
import fnmatch
import itertools
import re
from collections.abc import Iterable
from types import EllipsisType

Index = tuple[int | slice | EllipsisType | None, ...]
WILDCARD = re.compile(r"[*?[]")

_NUMBER = r"(?:[+-]?[0-9]{1,18})"
_ITEM = rf"(?:\.\.\.|None|{_NUMBER}|{_NUMBER}?:{_NUMBER}?(?::{_NUMBER}?)?)"
_SLICE = re.compile(rf"\[{_ITEM}(?:,{_ITEM})*,?\]")
_IDLE_SPACE = re.compile(r"(?<=[\[,:]) | (?=[\],:])")
_DIGITS = re.compile(r"([0-9]{1,100})")
_SUGGESTED = 3
_COMPARED_LETTERS = 200
_LEAST_LIKENESS = 0.6


def split_slice(name: str) -> tuple[str, str]:
    """Split `H[:, 2:4]` into `H` and `[:, 2:4]`. The second is empty unless the name ends in a slice."""
    before, bracket, inside = name.rpartition("[")
    is_slice = bracket and _SLICE.fullmatch(_IDLE_SPACE.sub("", " ".join((bracket + inside).split())))
    return (before, bracket + inside) if is_slice else (name, "")


def parse_slice(text: str) -> Index:
    """Turn a slice that `split_slice` found into the index that Python would make of it."""

    def item(word: str) -> int | slice | EllipsisType | None:
        if ":" in word:
            return slice(*(int(number) if number else None for number in word.split(":")))
        return ... if word == "..." else None if word == "None" else int(word)

    return tuple(map(item, "".join(text.split()).strip("[,]").split(",")))


def spec_of(path: str, dataset: str | None) -> str:
    """An input as a user would type it: `run.h5:k1/H`, `A.npy[3]`, or the path alone."""
    return path + ("" if not dataset or dataset.startswith("[") else ":") + (dataset or "")


def label_of(path: str) -> str:
    """A file as a message names it."""
    return "standard input" if path == "-" else path


def first_of(names: Iterable[str], count: int, most: int) -> str:
    """List at most so many of `count` names, as `a, b and 3 more`."""
    shown = ", ".join(itertools.islice(names, most))
    return f"{shown} and {count - most} more" if count > most else shown


def with_default(named: str | None, default: str | None) -> str | None:
    """The dataset of an input. --dataset supplies the name where the input has none, or only a slice."""
    return (default or "") + named if named and not split_slice(named)[0] else named or default


def is_pattern(dataset: str | None) -> bool:
    return WILDCARD.search(split_slice(dataset or "")[0]) is not None


def matching(pattern: str, names: Iterable[str], separator: str) -> list[str]:
    """The names that fit, in natural order. A `/` also stands for the format's own separator."""
    spellings = {pattern, pattern.strip("/"), pattern.strip("/").replace("/", separator)}
    fits = re.compile("|".join(map(fnmatch.translate, spellings))).match
    return sorted(filter(fits, names), key=natural_key)


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sort m2 before m10. Text and numbers alternate, so like is always compared with like."""
    return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(name))], name


def nearest(wanted: str, names: Iterable[str]) -> list[str]:
    """The few names that are most like a mistyped name or pattern, the best first."""
    letters = re.sub(r"[*?]", "", wanted).strip("/").lower()
    matcher, scores = difflib.SequenceMatcher(b=letters, autojunk=False), {}
    for name in names:
        matcher.set_seq1(name[-_COMPARED_LETTERS:].lower())
        shared = sum(block.size for block in matcher.get_matching_blocks())
        if shared and shared >= _LEAST_LIKENESS * len(letters):
            scores[name] = shared, matcher.ratio()
    return sorted(scores, key=scores.__getitem__, reverse=True)[:_SUGGESTED]
