"""What a result may replace: never an input, and nothing that cusolve did not write."""

import contextlib
import os
import stat
from collections.abc import Collection, Iterable
from pathlib import Path

from cusolve_cli import files
from cusolve_cli.commands import DECLARED
from cusolve_cli.commands.declaration import Options
from cusolve_cli.errors import CusolveError, UnavailableError, UsageError
from cusolve_cli.names import first_of, spec_of
from cusolve_cli.results.destination import Destination, ways_to
from cusolve_cli.results.fingerprints import Fingerprint
from cusolve_cli.results.saved import REPORT_NAME, REPORT_START, SavedResult, read_saved

_LOOKS = 4
_ELSEWHERE = "Move it away, or give another path with -o."


class CannotReplaceError(UnavailableError):
    """Something that must stay lies at a result's path."""


def require_inputs_spared(inputs: Collection[str], results: Iterable[str]) -> None:
    """Raise if a result's path is an input, holds one, or is part of one, under any link or spelling."""
    own = {_identity(0 if path == "-" else path): path for path in inputs}
    holders = {_identity(folder): path for folder, path in {_holder(path): path for path in inputs}.items()}
    for known in (own, holders):
        known.pop(None, None)
    for path in results:
        if (identity := _identity(path)) is None:
            continue
        if harmed := own.get(identity) or holders.get(identity) or own.get(_identity(_holder(path))):
            raise UsageError(f"Writing {path} would overwrite the input {harmed}. Give another path with -o.")


def require_creatable(subject: str, path: str) -> None:
    """Raise unless the file could be written, with any missing folders. Nothing is created."""
    if os.path.isdir(path):
        raise UnavailableError(f"Cannot write {subject}: it is a folder. Give a file's name.")
    existing = os.path.abspath(path)
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if existing != os.path.abspath(path) and not os.path.isdir(existing):
        raise UnavailableError(f"Cannot write {subject}: {existing} is not a folder. Give another path.")
    if not os.access(existing, os.W_OK):
        raise UnavailableError(f"Cannot write {subject}: {existing} is read-only. Give another path.")


def require_replaceable(
    destination: Destination, matrix: Fingerprint, dataset: str | None, force: bool, opener: files.Opener
) -> None:
    """Raise `CannotReplaceError` unless what lies at the destination, if anything, may go."""
    path = destination.path
    for _ in range(_LOOKS):
        if (before := _identity(path)) is None:
            return
        try:
            objection = _objection(destination, opener)
            if not (objection or force or destination.named):
                objection = _other_owner(read_saved(path, destination.group, opener), matrix, dataset)
        except OSError as error:
            objection = f"it cannot be read ({error.strerror}). Give another path with -o."
        except CusolveError as error:
            objection = f"it cannot be read. {error}"
        if objection is None:
            return
        # Another run may have swapped its own result in while we were looking.
        if _identity(path) == before:
            break
    raise CannotReplaceError(f"Cannot replace {destination.name}: {objection}")


def require_takes_groups(path: str, names_group: bool) -> None:
    """Raise unless groups may be added to this file. They replace a lone result, unless -o names a group."""
    if not os.path.exists(path):
        return
    objection = _objection_to_kind(path, is_folder=False)
    if not objection and os.path.getsize(path):
        try:
            objection = _objection_to_adding(path, names_group)
        except CusolveError as error:
            objection = f"it cannot be read. {error}"
    if objection:
        raise CannotReplaceError(f"Cannot add results to {path}: {objection}")


def objection_to_group(path: str, group: str, opener: files.Opener) -> str | None:
    """Say why no result may go there: at or above that place lies something that is not ours to replace."""
    container = opener.container(path) if os.path.getsize(path) else None
    if container is None or read_saved(path, "", opener):  # `require_takes_groups` allowed replacing it.
        return None
    for place in ways_to(group):
        if (kind := container.kind_at(place)) is None:
            return None
        if kind != "group":
            return f"/{place} is a {kind}. {_ELSEWHERE}"
        if (saved := read_saved(path, place, opener)) and place != group:
            return f"it would lie inside the result /{place}. Give another group with -o."
    if saved is None:
        return f"it holds other things than one result. {_ELSEWHERE}" if container.top_names(group) else None
    return _objection_to_result(saved)


def _objection(destination: Destination, opener: files.Opener) -> str | None:
    path = destination.path
    if destination.form == "group":
        return objection_to_group(path, destination.group, opener)
    if objection := _objection_to_kind(path, destination.form == "folder"):
        return objection
    if destination.form == "array":
        return f"it is a container, whatever its name says. {_ELSEWHERE}" if _is_container(path) else None
    if saved := read_saved(path):
        return _objection_to_result(saved)
    if has_groups_of_results(path, opener):
        return f"it holds a result in each of its groups. Name one for this result, as -o {path}:/NAME"
    return None if _is_empty_or_cut_short(path) else f"cusolve did not write it. {_ELSEWHERE}"


def _objection_to_kind(path: str, is_folder: bool) -> str | None:
    mode = os.stat(path).st_mode
    if not (stat.S_ISDIR(mode) if is_folder else stat.S_ISREG(mode)):
        return f"it is not a {'folder' if is_folder else 'plain file'}. {_ELSEWHERE}"
    return None if os.access(path, os.W_OK) else f"it is read-only. {_ELSEWHERE}"


def _objection_to_adding(path: str, names_group: bool) -> str | None:
    container = files.ONCE.container(path)
    if container is None or container.format != "h5" or container.origin.is_copy:
        return f"it is not a plain HDF5 file. {_ELSEWHERE}"
    if saved := read_saved(path):
        if names_group:
            return f"it is one result, and has no groups. {_ELSEWHERE}"
        return _objection_to_result(saved)
    if container.has_groups_of_results() or names_group:
        return None
    return f"cusolve did not write it. To keep what it holds and add to it, name a group, as -o {path}:/NAME"


def _objection_to_result(saved: SavedResult) -> str | None:
    if saved.why_too_new:
        return saved.why_too_new
    if foreign := saved.foreign_names():
        return f"it holds {first_of(foreign, len(foreign), 1)}, which cusolve did not write. {_ELSEWHERE}"
    return None


def _other_owner(saved: SavedResult | None, matrix: Fingerprint, dataset: str | None) -> str | None:
    if saved is None:
        return None
    owner, owner_dataset = saved.section["input"]["path"], saved.record["input"]["dataset"]
    file = matrix["path"]
    is_same_file = owner == file or (file and _identity(file) in map(_identity, saved.matrix_places()))
    if owner_dataset == dataset and is_same_file:
        return None
    owner = spec_of(owner or "standard input", owner_dataset)
    return f"it is the result of another matrix, {owner}. Add --force to replace it, or use -o."


def has_groups_of_results(path: str, opener: files.Opener) -> bool:
    try:
        return (container := opener.container(path)) is not None and container.has_groups_of_results()
    except CusolveError:  # No reader knows it as such.
        return False


def _is_empty_or_cut_short(path: str) -> bool:
    """Whether it is empty, or what a power cut leaves of a result: our names and a report cut short."""
    if not os.path.isdir(path):
        return os.path.getsize(path) == 0
    entries = list(os.scandir(path))
    if not entries:
        return True
    arrays = [entry.name for entry in entries if entry.name != REPORT_NAME]
    if len(arrays) == len(entries) or not all(entry.is_file() for entry in entries):
        return False
    if not all(map(files.format_of_suffix, arrays)) or set(map(files.stem_of, arrays)) - _array_names():
        return False
    text = Path(path, REPORT_NAME).read_bytes().rstrip(b"\0")
    return REPORT_START.startswith(text[: len(REPORT_START)]) and not text.endswith(b"\n}\n")


def _array_names() -> set[str]:
    """The names of the arrays that any command writes, by any method and with any one switch."""
    names: set[str] = set()
    for command in DECLARED.values():
        plain = Options(command, device="auto")
        for switch in [{}, *({flag.name: True} for flag in command.flags)]:
            with contextlib.suppress(UsageError):  # The flag takes a value, or needs another flag.
                options = plain.but(**switch)
                names.update(*(command.arrays(options, method.name) for method in command.methods))
    return names


def _is_container(path: str) -> bool:
    try:
        return bool(files.array_names(path))
    except CusolveError:  # No reader knows it as one.
        return False


def _holder(path: str) -> str:
    """The folder that holds the file, or that holds what it links to."""
    return os.path.dirname(os.path.realpath(path) if os.path.islink(path) else path) or os.curdir


def _identity(path: str | int) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:  # Nothing is there, or nothing that a write could reach.
        return None
    return status.st_dev, status.st_ino
