"""Find the inputs that a request names: files, the files of directories and globs, and matching datasets."""

import contextlib
import fnmatch
import glob
import os
import shlex
from collections.abc import Iterable, Iterator

from cusolve_cli import files
from cusolve_cli.commands import makes_factors
from cusolve_cli.errors import CusolveError, InvalidInputError, UsageError
from cusolve_cli.files import CONTAINER_FORMATS
from cusolve_cli.names import WILDCARD, is_pattern, matching, natural_key, with_default
from cusolve_cli.report.export import is_csv_report
from cusolve_cli.results.destination import Found
from cusolve_cli.results.replacing import has_groups_of_results
from cusolve_cli.results.saved import read_saved
from cusolve_cli.runs.request import Request, require_dataset_used


class Listing:
    """The inputs in natural order, and how many entries were passed over on the way.

    Each step of the walk yields a `Found` for an input, and None for an entry that it passes over.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self._output = os.path.realpath(request.output) if request.output else None
        self._scanned: set[str] = set()
        self._unopened: list[str] = []
        """The folders that -r would have looked in."""
        self.many = len(request.inputs) > 1
        require_dataset_used(request.inputs, request.dataset)
        entries = [entry for spec in request.inputs for entry in self._expand(spec)]
        if request.recursive and not self._scanned:
            raise UsageError("-r looks below directories, and no input is one. Give a directory.")
        found = list(filter(None, self._require_any(", ".join(request.inputs), entries)))
        self.passed_over = len(entries) - len(found)
        self.found = _in_order(found, may_repeat=len(request.inputs) > 1)
        self.vectors = 0
        """How many matches of a pattern of datasets were passed over."""

    def match_datasets(self, opener: files.Opener) -> None:
        """Replace each input whose dataset is a pattern by the matrices that it matches."""
        if any(is_pattern(found.dataset) for found in self.found):
            matches = [match for found in self.found for match in self._datasets(found, opener)]
            self.found = _in_order(matches, may_repeat=len(self._request.inputs) > 1)

    def _datasets(self, found: Found, opener: files.Opener) -> list[Found]:
        """An input that matches no matrix stays as it is, and opening it then says why."""
        try:
            names = self._saved_groups(found, opener)
            if not names and (matches := opener.matches(found.path, found.dataset)):
                names = matches.matrices
                self.vectors += len(matches.every) - len(names)
        except CusolveError:
            return [found]
        self.many |= bool(names)
        return [found._replace(dataset=name, matched=True) for name in names] or [found]

    def _saved_groups(self, found: Found, opener: files.Opener) -> list[str]:
        """The matching groups that hold saved factors, if the command takes those."""
        takes_them = self._request.options.command.from_factors and is_pattern(found.dataset)
        if not (takes_them and (container := opener.container(found.path)) and container.format == "h5"):
            return []
        groups = matching(
            str(found.dataset), {name.rpartition("/")[0] for name in container.shapes} - {""}, "/"
        )
        results = (read_saved(found.path, group, opener) for group in groups)
        return [saved.group for saved in results if saved and makes_factors(saved.record.get("command"))]

    def _expand(self, spec: str) -> Iterable[Found | None]:
        path, dataset = files.split_spec(spec)
        dataset, is_alone = with_default(dataset, self._request.dataset), len(self._request.inputs) == 1
        if WILDCARD.search(path) and not os.path.lexists(path):
            self.many = True
            return self._require_any(path, list(self._glob(path, dataset)))
        if path == "-" or not os.path.isdir(path):
            return [Found(path, dataset, os.path.dirname(path)) if self._matches(path) else None]
        folder = path.rstrip("/") or "/"
        if read_saved(folder) is not None:
            is_input = is_alone or self._is_saved_factors(folder)
            return [Found(folder, dataset, os.path.dirname(folder)) if is_input else None]
        self.many = True
        entries = list(self._scan(Found(folder, dataset, folder, in_directory=True)))
        # Among several arguments, a shell glob may have put any folder there.
        return self._require_any(folder, entries) if is_alone else entries

    def _glob(self, pattern: str, dataset: str | None) -> Iterator[Found | None]:
        root = os.path.dirname(WILDCARD.split(pattern, maxsplit=1)[0])
        for match in sorted(glob.glob(pattern, recursive=True)):
            found = Found(path := match.rstrip("/"), dataset, root)
            if self._is_saved_factors(path):
                yield found
            elif os.path.isdir(path):
                yield from self._descend(found, self._request.recursive or pattern.endswith("/"))
            else:
                yield found if not _has_strayed(path, pattern) and self._takes(path, pattern) else None

    def _scan(self, folder: Found) -> Iterator[Found | None]:
        real = os.path.realpath(folder.path)
        if real in self._scanned:  # A link has led back to it.
            return
        self._scanned.add(real)
        try:
            # Real folders first, so that no link to one decides what its files are called.
            entries = sorted(os.scandir(folder.path), key=lambda entry: (entry.is_symlink(), entry.name))
        except OSError as error:
            raise InvalidInputError(f"{folder.path}: it cannot be listed ({error.strerror}).") from error
        for entry in entries:
            found = folder._replace(path=entry.name if folder.path == os.curdir else entry.path)
            if entry.name.startswith("."):
                yield None
            elif os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                yield from self._descend(found, self._request.recursive)
            else:
                # A broken link is taken, to get its error. A pipe would wait for ever.
                readable = entry.is_file(follow_symlinks=False) or not is_special_file(found.path)
                yield found if readable and self._takes(found.path, self._request.pattern) else None

    def _descend(self, folder: Found, is_wanted: bool) -> Iterator[Found | None]:
        if not is_wanted:
            self._unopened.append(folder.path)
        if not is_wanted or os.path.realpath(folder.path) == self._output or read_saved(folder.path):
            yield None
        elif os.access(folder.path, os.R_OK | os.X_OK):
            yield from self._scan(folder)
        else:  # It gets a record, like any input that cannot be read, and the run goes on.
            yield folder

    def _takes(self, path: str, pattern: str | None) -> bool:
        # A pattern that spells out the extension has already said which kind of file is meant.
        extension = os.path.splitext(pattern or "")[1]
        names_kind = bool(extension) and not WILDCARD.search(extension)
        if not self._matches(path) or not (
            names_kind or files.looks_like_matrix(path, self._request.read_as)
        ):
            return False
        return not _is_own_file(path)

    def _matches(self, path: str) -> bool:
        pattern = self._request.pattern
        return pattern is None or fnmatch.fnmatchcase(os.path.basename(path), pattern)

    def _is_saved_factors(self, path: str) -> bool:
        if not self._request.options.command.from_factors:
            return False
        if not (files.format_of_suffix(path) in CONTAINER_FORMATS or os.path.isdir(path)):
            return False
        saved = read_saved(path)
        return saved is not None and makes_factors(saved.record.get("command"))

    def _require_any(self, where: str, entries: list[Found | None]) -> list[Found | None]:
        if any(entries):
            return entries
        pattern = self._request.pattern
        fact = f"no matrix file matches --pattern {pattern!r}" if pattern else "no matrix file was found"
        passed = f" ({len(entries)} passed over)" if entries else ""
        has_depth = any(read_saved(folder) is None for folder in self._unopened)
        advice = "Check the name, or add -r to look deeper." if has_depth else "Check the name."
        for ending in ("", *(f".{format}" for format in CONTAINER_FORMATS)):
            factors = os.path.join(glob.escape(where), f"*.factor{ending}")
            if any(map(self._is_saved_factors, glob.iglob(factors))):
                advice = f"Saved factors are taken only by name or glob, such as {shlex.quote(factors)}."
        raise InvalidInputError(f"{where}: {fact}{passed}. {advice}")


def is_special_file(path: str) -> bool:
    """Whether it is a pipe, a socket or a device."""
    return not os.path.isfile(path) and not os.path.isdir(path) and os.path.exists(path)


def _has_strayed(path: str, pattern: str) -> bool:
    """Whether a glob such as `**/*.npy` strayed into a result. `out/*/S.npy` goes there on purpose."""
    is_broad = all(map(WILDCARD.search, os.path.split(pattern)))
    return is_broad and read_saved(os.path.dirname(path) or os.curdir) is not None


def _in_order(found: list[Found], may_repeat: bool) -> list[Found]:
    def key(one: Found) -> tuple[object, ...]:
        return natural_key(one.path), natural_key(one.dataset or "")

    return sorted(_without_repeats(found) if may_repeat else found, key=key)


def _without_repeats(everything: list[Found]) -> list[Found]:
    here = os.getcwd()
    unique: dict[tuple[str, str | None], Found] = {}
    for found in everything:
        unique.setdefault((os.path.normpath(os.path.join(here, found.path)), found.dataset), found)
    return list(unique.values())


def _is_own_file(path: str) -> bool:
    """Whether it is a container of one result or of many, a `--report` or a `--table`."""
    format = files.format_of_suffix(path)
    if format in CONTAINER_FORMATS:
        with contextlib.closing(files.Opener(keeps=True)) as opener:
            return read_saved(path, "", opener) is not None or has_groups_of_results(path, opener)
    return format == "csv" and os.path.isfile(path) and is_csv_report(path)
