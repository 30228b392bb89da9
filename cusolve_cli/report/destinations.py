"""Refuse a bad `--report` or `--plot` path before the work starts."""

import os
from collections.abc import Iterable, Sequence

from cusolve_cli.errors import UnavailableError, UsageError


def suffix_of(flag: str, path: str, suffixes: Sequence[str]) -> str:
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in suffixes:
        choices = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise UsageError(f"{flag} is {path!r}. Give a file name that ends in {choices}.")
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
