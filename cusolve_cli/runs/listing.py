"""Expand files, directories and globs into a sorted list of inputs, and pair each with its second file."""

import fnmatch
import glob
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from cusolve_cli import files
from cusolve_cli.errors import InvalidInputError, UsageError
from cusolve_cli.files import CONTAINER_FORMATS
from cusolve_cli.report.export import is_csv_report
from cusolve_cli.results.destination import stem_of_input
from cusolve_cli.results.saved import REPORT_NAME, read_saved
from cusolve_cli.runs.request import Request

_WILDCARD = re.compile(r"[*?[]")
_DIGITS = re.compile(r"([0-9]+)")
_FIELD = re.compile(r"\{(stem|dir|match)\}")


@dataclass(slots=True)
class Found:
    """One input, and where the listing came upon it."""

    path: str
    dataset: str | None
    root: str
    """The folder below which the output mirrors its path."""
    in_directory: bool = False
    """Whether the root is a directory that the user named."""


class Listing:
    """The inputs in natural order, and how many entries were passed over on the way."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._output = os.path.realpath(request.output) if request.output else None
        self._scanned: set[str] = set()
        self._saw_directory = False
        self._unopened: list[str] = []
        """The folders that -r would have looked in."""
        self.found: list[Found] = []
        self.passed_over = 0
        self.many = len(request.inputs) > 1
        require_dataset_used(request.inputs, request.dataset)
        for spec in request.inputs:
            self._add(spec)
        if request.recursive and not self._saw_directory:
            raise UsageError("-r looks below directories, and no input is one. Give a directory.")
        if not self.found:
            raise InvalidInputError(self._nothing_found(", ".join(request.inputs), self.passed_over))
        if len(request.inputs) > 1:
            self.found = _without_repeats(self.found)
        self.found.sort(key=lambda found: (_natural_key(found.path), found.path, found.dataset or ""))

    def _add(self, spec: str) -> None:
        path, dataset = files.split_spec(spec)
        dataset = dataset or self._request.dataset
        if _WILDCARD.search(path) and not os.path.lexists(path):
            self.many = True
            self._add_glob(path, dataset)
        elif path != "-" and os.path.isdir(path):
            self._add_named_folder(path.rstrip("/") or "/", dataset)
        elif self._matches(os.path.basename(path)):
            self.found.append(Found(path, dataset, os.path.dirname(path)))
        else:
            self.passed_over += 1

    def _add_named_folder(self, folder: str, dataset: str | None) -> None:
        if read_saved(folder) is None:
            self.many = True
            found, passed_over = len(self.found), self.passed_over
            self._scan(folder, folder, dataset, in_directory=True)
            # Among several arguments, a shell glob may have put any folder there.
            if len(self.found) == found and len(self._request.inputs) == 1:
                raise InvalidInputError(self._nothing_found(folder, self.passed_over - passed_over))
        elif len(self._request.inputs) == 1 or self._is_saved_factors(folder):
            self.found.append(Found(folder, dataset, os.path.dirname(folder)))
        else:
            self.passed_over += 1

    def _add_glob(self, pattern: str, dataset: str | None) -> None:
        root = os.path.dirname(_WILDCARD.split(pattern, maxsplit=1)[0])
        found, passed_over = len(self.found), self.passed_over
        for match in sorted(glob.glob(pattern, recursive=True)):
            path = match.rstrip("/")
            if self._is_saved_factors(path):
                self.found.append(Found(path, dataset, root))
            elif not os.path.isdir(path):
                wanted = not self._is_in_result(path, pattern) and self._takes(path, pattern)
                self._take_if(wanted, Found(path, dataset, root))
            elif self._request.recursive or pattern.endswith("/"):
                self._descend(path, root, dataset, in_directory=False)
            else:
                self._unopened.append(path)
                self.passed_over += 1
        if len(self.found) == found:
            raise InvalidInputError(self._nothing_found(pattern, self.passed_over - passed_over))

    def _scan(self, folder: str, root: str, dataset: str | None, in_directory: bool) -> None:
        self._saw_directory = True
        real = os.path.realpath(folder)
        if real in self._scanned:  # A link has led back to it.
            return
        self._scanned.add(real)
        try:
            with os.scandir(folder) as scan:
                # Real folders first, so that no link to one decides what its files are called.
                entries = sorted(scan, key=lambda entry: (entry.is_symlink(), entry.name))
        except OSError as error:
            raise InvalidInputError(f"{folder}: it cannot be listed ({error.strerror}).") from error
        for entry in entries:
            path = entry.name if folder == os.curdir else entry.path
            if entry.name.startswith("."):
                self.passed_over += 1
            elif not _is_folder(entry):
                # A broken link is taken, to get its error. A pipe would wait for ever.
                readable = entry.is_file(follow_symlinks=False) or not is_special_file(path)
                wanted = readable and self._takes(path, self._request.pattern)
                self._take_if(wanted, Found(path, dataset, root, in_directory))
            elif self._request.recursive:
                self._descend(path, root, dataset, in_directory)
            else:
                self._unopened.append(path)
                self.passed_over += 1

    def _descend(self, folder: str, root: str, dataset: str | None, in_directory: bool) -> None:
        if os.path.realpath(folder) == self._output or read_saved(folder) is not None:
            self.passed_over += 1
        elif os.access(folder, os.R_OK | os.X_OK):
            self._scan(folder, root, dataset, in_directory)
        else:  # It gets a record, like any input that cannot be read, and the run goes on.
            self.found.append(Found(folder, dataset, root, in_directory))

    def _take_if(self, wanted: bool, found: Found) -> None:
        if wanted:
            self.found.append(found)
        else:
            self.passed_over += 1

    def _takes(self, path: str, pattern: str | None) -> bool:
        if not self._matches(os.path.basename(path)):
            return False
        # A pattern that spells out the extension has already said which kind of file is meant.
        extension = os.path.splitext(pattern or "")[1]
        kind_is_named = bool(extension) and not _WILDCARD.search(extension)
        return (kind_is_named or files.looks_like_matrix(path)) and not _is_own_file(path)

    def _matches(self, name: str) -> bool:
        return self._request.pattern is None or fnmatch.fnmatchcase(name, self._request.pattern)

    def _is_in_result(self, path: str, pattern: str) -> bool:
        """Whether a glob such as `**/*.npy` strayed into a result. `out/*/S.npy` goes there on purpose."""
        if not (_WILDCARD.search(os.path.dirname(pattern)) and _WILDCARD.search(os.path.basename(pattern))):
            return False
        folder = os.path.dirname(path)
        return os.path.exists(os.path.join(folder, REPORT_NAME)) and read_saved(folder or ".") is not None

    def _is_saved_factors(self, path: str) -> bool:
        if self._request.options.command != "solve":
            return False
        if not (files.format_of_suffix(path) in CONTAINER_FORMATS or os.path.isdir(path)):
            return False
        saved = read_saved(path)
        return saved is not None and saved.record.get("command") == "factor"

    def _nothing_found(self, where: str, passed_over: int) -> str:
        pattern = self._request.pattern
        fact = f"no matrix file matches --pattern {pattern!r}" if pattern else "no matrix file was found"
        passed = f" ({passed_over} passed over)" if passed_over else ""
        has_depth = any(read_saved(folder) is None for folder in self._unopened)
        advice = "Check the name, or add -r to look deeper." if has_depth else "Check the name."
        for ending in ("", *(f".{format}" for format in CONTAINER_FORMATS)):
            factors = os.path.join(glob.escape(where), f"*.factor{ending}")
            if any(map(self._is_saved_factors, glob.iglob(factors))):
                advice = f"Saved factors are taken only by name or glob, such as {shlex.quote(factors)}."
        return f"{where}: {fact}{passed}. {advice}"


def require_dataset_used(specs: tuple[str, ...], dataset: str | None) -> None:
    """Raise if --dataset has no effect, because each input names another array."""
    if dataset is None:
        return
    named = [(files.split_spec(spec)[1] or dataset).strip("/") for spec in specs]
    if dataset.strip("/") not in named:
        raise UsageError(f"--dataset is {dataset}, but {specs[0]} names another array. Give one of them.")


def is_special_file(path: str) -> bool:
    """Whether it is a pipe, a socket or a device."""
    return not os.path.isfile(path) and not os.path.isdir(path) and os.path.exists(path)


def _natural_key(path: str) -> list[str | int]:
    """Sorts m2 before m10. Text and numbers alternate, so like is always compared with like."""
    parts = _DIGITS.split(path)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _without_repeats(everything: list[Found]) -> list[Found]:
    here = os.getcwd()
    unique: dict[tuple[str, str | None], Found] = {}
    for found in everything:
        unique.setdefault((os.path.normpath(os.path.join(here, found.path)), found.dataset), found)
    return list(unique.values())


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def _is_own_file(path: str) -> bool:
    """Whether it is a result in a container, or a `--report` table."""
    format = files.format_of_suffix(path)
    if format in CONTAINER_FORMATS:
        return read_saved(path) is not None
    return format == "csv" and os.path.isfile(path) and is_csv_report(path)


def pair(everything: list[Found], request: Request) -> Sequence[tuple[Found, str | None]]:
    """Give each input its right-hand side, mass or C. A file that serves as one is not an input."""
    template = request.second
    if template is None or request.second_is_ones:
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
