"""Give each input its second input: the one file for all, or what a template such as `{stem}.b` makes."""

import fnmatch
import os
import re
from collections.abc import Sequence

from cusolve_cli import files
from cusolve_cli.errors import CusolveError, InvalidInputError
from cusolve_cli.names import split_slice
from cusolve_cli.results.destination import Found, stem_of_input
from cusolve_cli.results.fingerprints import path_resolver
from cusolve_cli.runs.request import Request

_FIELD = re.compile(r"\{(stem|dir|match|file|dataset|group)\}")


def pair(
    everything: list[Found], request: Request, opener: files.Opener
) -> Sequence[tuple[Found, str | None]]:
    """Give each input its right-hand side, mass or C. A file or match that serves as one is no input."""
    template = request.second
    if template is None or request.second_is_ones:
        return [(found, None) for found in everything]
    pairs = [(found, _fill_in(template, found, request, opener)) for found in everything]
    if len(pairs) == 1:
        return pairs
    shared = files.split_spec(template)[0]
    if pairs[0][1] == template and shared != "-" and not os.path.exists(shared):
        raise InvalidInputError(f"{shared}: no such file. Check the path of {request.second_flag}.")
    real = path_resolver()
    split = {second: files.split_spec(second) for _, second in pairs}
    # One file may hold both A and its b.
    paired = {real(path) for found, second in pairs if real(path := split[second][0]) != real(found.path)}
    arrays = {(real(path), _spelling(dataset)) for path, dataset in split.values()}
    inputs = [
        (found, second)
        for found, second in pairs
        if real(found.path) not in paired
        and not (found.matched and (real(found.path), _spelling(found.dataset)) in arrays)
    ]
    if not inputs:
        raise InvalidInputError(f"Every input is also a {request.second_flag} file. Check {template}.")
    return inputs


def _spelling(dataset: str | None) -> str:
    """The same for `/k1/S` and `k1.S`, which name one array in a format whose separator is the dot."""
    return split_slice(dataset or "")[0].replace("/", ".").strip(".")


def _fill_in(template: str, found: Found, request: Request, opener: files.Opener) -> str:
    def value(field: re.Match[str]) -> str:
        match field[1]:
            case "stem":
                return stem_of_input(found.path)
            case "dir":
                return os.path.dirname(found.path) or os.curdir
            case "file":
                return found.path
            case "match":
                return _star_match(request.pattern or "*", os.path.basename(found.path))
        dataset, group = _dataset_and_group(found, opener)
        return dataset if field[1] == "dataset" else group

    return template if request.second_is_positional else _FIELD.sub(value, template)


def _dataset_and_group(found: Found, opener: files.Opener) -> tuple[str, str]:
    name, separator = split_slice(found.dataset or "")[0], "/"
    try:
        if "/" not in name and (container := opener.container(found.path)):
            name, separator = name or container.open(None).header.dataset or "", container.separator
    except CusolveError:  # The input gets this error for its record.
        pass
    return name, name.rpartition(separator)[0]


def _star_match(pattern: str, name: str) -> str:
    """What the pattern's first * stands for in this name: the longest part that fits."""
    before, _, after = pattern.partition("*")
    for start in range(len(name) + 1):
        if fnmatch.fnmatchcase(name[:start], before):
            for stop in range(len(name), start - 1, -1):
                if fnmatch.fnmatchcase(name[stop:], after):
                    return name[start:stop]
    return name
