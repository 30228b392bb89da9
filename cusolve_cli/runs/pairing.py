"""Give each matrix its right-hand side, mass matrix or C."""

import fnmatch
import os
import re
from collections.abc import Sequence

from cusolve_cli import files
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.runs.inputs import Found
from cusolve_cli.runs.request import Request

ONES = "ones"
_FIELD = re.compile(r"\{(stem|dir|match)\}")


def pair(everything: list[Found], request: Request) -> Sequence[tuple[Found, str | None]]:
    """Each input with its second file. A file that is another's second is not an input."""
    template = request.second
    if template is None or is_ones(request):
        return [(found, template) for found in everything]
    expands = not request.second_is_positional
    pairs = [(found, _expand(template, found.path, request) if expands else template) for found in everything]
    if len(pairs) == 1:
        return pairs
    shared = files.split_spec(template)[0]
    if pairs[0][1] == template and shared != "-" and not os.path.exists(shared):
        raise InvalidInputError(f"{shared}: no such file. Check the path of {request.second_flag}.")
    paired = _paired_paths(pairs)
    inputs = [(found, second) for found, second in pairs if found.path not in paired]
    if not inputs:
        raise InvalidInputError(f"Every input is also a {request.second_flag} file. Check {template}.")
    return inputs


def is_ones(request: Request) -> bool:
    if request.options.command != "solve" or request.second != ONES:
        return False
    return not (request.second_is_positional and os.path.exists(ONES))


def stem_of_input(path: str) -> str:
    if path == "-":
        return "stdin"
    return files.stem_of(os.path.abspath(path) if os.path.basename(path) in (".", "..") else path)


def _expand(template: str, path: str, request: Request) -> str:
    def value(field: re.Match[str]) -> str:
        if field[1] == "stem":
            return stem_of_input(path)
        if field[1] == "dir":
            return os.path.dirname(path) or os.curdir
        return _star_match(request.pattern or "*", os.path.basename(path))

    return _FIELD.sub(value, template)


def _star_match(pattern: str, name: str) -> str:
    """What the pattern's first * stands for in this name: the longest part that fits."""
    before, _, after = pattern.partition("*")
    for start in range(len(name) + 1):
        if fnmatch.fnmatchcase(name[:start], before):
            for stop in range(len(name), start - 1, -1):
                if fnmatch.fnmatchcase(name[stop:], after):
                    return name[start:stop]
    return name


def _paired_paths(pairs: list[tuple[Found, str]]) -> set[str]:
    """The inputs that serve as some other input's second. One file may hold both A and its b."""
    real_folders: dict[str, str] = {}

    def real(path: str) -> tuple[str, str]:
        folder, name = os.path.split(path)
        if folder not in real_folders:
            real_folders[folder] = os.path.realpath(folder)
        return real_folders[folder], name

    own_seconds = {found.path: files.split_spec(second)[0] for found, second in pairs}
    seconds = {real(second) for path, second in own_seconds.items() if real(second) != real(path)}
    return {found.path for found, _ in pairs if real(found.path) in seconds}
