"""A run of `check`: pair each matrix with its result, open them, and yield a record for each."""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Iterator

import numpy as np

from cusolve_cli import files
from cusolve_cli.commands import DECLARED
from cusolve_cli.core import Session
from cusolve_cli.errors import CusolveError, InvalidInputError, UsageError
from cusolve_cli.judge import Given, judge
from cusolve_cli.names import spec_of
from cusolve_cli.report.record import Record, ended_by, new_record
from cusolve_cli.results.destination import Destination, Found, groups_of, places_in
from cusolve_cli.results.saved import read_saved
from cusolve_cli.runs.listing import Listing
from cusolve_cli.runs.pairing import pair
from cusolve_cli.runs.request import Request
from cusolve_cli.sources import Source


class Checking:
    """`result` may have the fields of a second input, such as {stem}."""

    def __init__(self, request: Request, result: str) -> None:
        listing, self._request, self._result = Listing(request), request, result
        self._opener = files.Opener(keeps=True)
        with contextlib.closing(self._opener):
            listing.match_datasets(self._opener)
            of_results = dataclasses.replace(request, second=result, second_is_ones=False)
            self._results = dict(pair(listing.found, of_results, self._opener))
            self._pairs = pair(list(self._results), request, self._opener)
            if set(self._results.values()) == {result}:
                self._results |= _own_results([found for found, _ in self._pairs], result, self._opener)
        self.vectors = listing.vectors
        self.many, self.count, self.passed_over = listing.many, len(self._pairs), listing.passed_over

    def records(self) -> Iterator[Record]:
        session = Session()
        session.expect(self.count)
        for found, second in self._pairs:
            try:
                with contextlib.closing(self._opener):
                    record = self._judged(found, second, session)
            except CusolveError as error:
                if isinstance(error, UsageError) and not self.many:
                    raise
                record = ended_by(error, new_record(self._request.options.command.name, found.path))
                record["input"]["dataset"] = record["input"]["dataset"] or found.dataset
            yield record

    def _judged(self, found: Found, second_path: str | None, session: Session) -> Record:
        request, options = self._request, self._request.options
        if (result := self._results[found]) is None:
            name = spec_of(found.path, found.dataset)
            raise InvalidInputError(
                f"{self._result}: it holds results of the other inputs, and none of {name}."
            )
        given = open_result(result, self._opener)
        a, second = self._opener.open_matrix(found.path, found.dataset, request.reading), None
        if second_path is not None:
            reading = request.reading if options.mass else files.Reading()
            second = self._opener.open_matrix(second_path, None, reading).aligned_with(a)
        return judge(a, second, given, options, session)


def _own_results(inputs: list[Found], spec: str, opener: files.Opener) -> dict[Found, str | None]:
    """If cusolve wrote many results to this file or folder, the one of each input. Otherwise nothing."""
    path, group = files.split_spec(spec)
    group = (group or "").strip("/")
    if read_saved(path, group, opener):
        return {}
    places: list[list[tuple[str, str]]] = []
    if os.path.isdir(path):
        names = functools.cache(_results_by_stem)
        for folder, stem in map(os.path.split, places_in(inputs, path)):
            places.append([(os.path.join(folder, name), "") for name in names(folder).get(stem, [])])
    elif os.path.isfile(path) and files.format_of_suffix(path) == "h5":
        # The run may have had more inputs than this one, from one file or from several.
        matched = [found._replace(matched=True) for found in inputs]
        file = Destination(path, "group", "h5", group=group)
        ways = [
            groups_of(named, file, is_one_file)
            for named in (inputs, matched)
            for is_one_file in (False, True)
        ]
        places = [
            [(path, own) for own in dict.fromkeys(way.group for way in each)]
            for each in zip(*ways, strict=True)
        ]
    results: dict[Found, str | None] = {}
    for found, own in zip(inputs, places, strict=False):
        held = [saved.name for place in own if (saved := read_saved(*place, opener))]
        if len(held) > 1:
            raise UsageError(
                f"Both {held[0]} and {held[1]} may be meant. Name one, with {{stem}} or {{dataset}}."
            )
        results[found] = held[0] if held else None
    return results if any(results.values()) else {}


def _results_by_stem(folder: str) -> dict[str, list[str]]:
    """`A.svd` and `A.eig.npz` both come under `A`."""
    ending = re.compile(rf"(.+)\.({'|'.join(DECLARED)})(\.({'|'.join(files.CONTAINER_FORMATS)}))?")
    names: dict[str, list[str]] = {}
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else []:
        if match := ending.fullmatch(name):
            names.setdefault(match[1], []).append(name)
    return names


def open_result(spec: str, opener: files.Opener = files.ONCE) -> Given:
    """A folder, a container, a group of one, or a file of one array."""
    path, group = files.split_spec(spec)
    saved = None if group and os.path.isdir(path) else read_saved(path, (group or "").strip("/"), opener)
    if saved and saved.why_too_new:
        raise InvalidInputError(f"{path}: {saved.why_too_new}")
    if saved and saved.group:  # Its report names the arrays, so the other groups need not be listed.
        arrays = {name: saved.open_array(name) for name in saved.arrays}
    else:
        arrays = _in_folder(path) if os.path.isdir(path) else _in_file(path, group)
    if saved is None:
        return Given(spec, arrays)
    # Text and MATLAB files do not always keep the precision.
    is_single = any(np.dtype(entry["dtype"]).char in "fF" for entry in saved.arrays.values())
    return Given(spec, arrays, saved.section["options"] | ({"precision": "single"} if is_single else {}))


def _in_folder(folder: str) -> dict[str, Source]:
    arrays: dict[str, Source] = {}
    for file in sorted(os.listdir(folder)):
        path, name = os.path.join(folder, file), files.stem_of(file)
        if file.startswith(".") or not files.looks_like_matrix(path):
            continue
        if name in arrays:
            raise InvalidInputError(f"{folder}: it has two files for the array {name}. Move one away.")
        arrays[name] = files.open_matrix(path)
    return arrays


def _in_file(path: str, group: str | None) -> dict[str, Source]:
    sources = [one for one in files.list_matrices(path) if isinstance(one, Source)]
    named = {(source.header.dataset or "X").strip("/"): source for source in sources}
    if group is None:
        return named or {"X": files.open_matrix(path)}
    # MATLAB's structures part names with a dot.
    prefixes = tuple(group.strip("/") + separator for separator in "/.")
    inside = {name[len(prefixes[0]) :]: source for name, source in named.items() if name.startswith(prefixes)}
    return inside or {"X": files.open_matrix(path, group)}
