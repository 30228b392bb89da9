"""Refuse a bad `--report` or `--plot` path before the work starts."""

import contextlib
import errno
import os
import re
from collections.abc import Iterable, Iterator, Sequence

from cusolve_cli.errors import UnavailableError, UsageError
from cusolve_cli.files.names import has_matrix_suffix

_REMEDIES = {
    errno.ENOSPC: "Free some space, or write to another disk",
    errno.EDQUOT: "Free some space, or write to another disk",
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or use a file system that has none",
}


@contextlib.contextmanager
def writing_errors(target: str, advice: str = "Give another path") -> Iterator[None]:
    """Turn an `OSError` into an error that names the target, and the remedy for its cause."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        remedy = _REMEDIES.get(error.errno or 0, advice)
        raise UnavailableError(f"Cannot write {target}: {cause}. {remedy}.") from error


def place_in_file(path: str) -> tuple[str, str] | None:
    """The file and the group of a path such as `bands.h5:/k1`, unless a folder really has such a name."""
    for colon in re.finditer(":([^/]*)", path):
        file = path[: colon.start()]
        is_file = has_matrix_suffix(file) or (not colon[1] and os.path.isfile(file))
        if is_file and not os.path.lexists(path[: colon.end()]):
            return file, path[colon.start() + 1 :]
    return None


def suffix_of(flag: str, path: str, suffixes: Sequence[str]) -> str:
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in suffixes:
        choices = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise UsageError(f"{flag} is {path!r}. Give a file name that ends in {choices}.")
    if place := place_in_file(path):
        raise UsageError(f"{flag} {path} names a place inside {place[0]}. Give it a file of its own.")
    return suffix


def require_writable(flag: str, path: str) -> None:
    """Creates nothing. Missing folders are fine if they can be made."""
    if os.path.isdir(path):
        raise UnavailableError(f"Cannot write {flag} {path}: it is a folder. Give a file's name.")
    existing = os.path.abspath(path)
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if existing != os.path.abspath(path) and not os.path.isdir(existing):
        raise UnavailableError(f"Cannot write {flag} {path}: {existing} is not a folder. Give another path.")
    if not os.access(existing, os.W_OK):
        raise UnavailableError(f"Cannot write {flag} {path}: {existing} is read-only. Give another path.")


def require_not_input(flag: str, path: str, inputs: Iterable[str]) -> None:
    """Compares the files themselves, so that a link or another spelling does not hide an input."""
    if not os.path.exists(path):
        return
    for name in inputs:
        if os.path.exists(name) and os.path.samefile(path, name):
            raise UsageError(f"{flag} {path} would overwrite the input {name}. Give another path.")


def make_parent(path: str) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)


def for_shard(path: str, shard: tuple[int, int] | None) -> str:
    """Each shard's own file: `{shard}` expanded, or else its index before the extension."""
    if "{shard}" in path:
        return path.replace("{shard}", str(shard[0] if shard else 0))
    if shard is None:
        return path
    stem, suffix = os.path.splitext(path)
    return f"{stem}.{shard[0]}{suffix}"
