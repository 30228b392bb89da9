"""One HDF5 file with a result in each group, as `-o all.h5` and `-o bands.h5:/k1` write it.

The file is never changed in place. A run's results gather in journals, in a hidden folder beside it. At the
end they are added to a copy, which takes its name. The next run merges the journals of one that was killed.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator

from cusolve_cli import files
from cusolve_cli.errors import UnavailableError
from cusolve_cli.files import atomic
from cusolve_cli.results import journal
from cusolve_cli.results.replacing import CannotReplaceError, objection_to_group, require_takes_groups
from cusolve_cli.results.saved import read_saved

_TRIES = 8


class GroupedFile:
    """`names_group` says whether `-o` named a group, which is consent to add to another program's file."""

    def __init__(self, path: str, names_group: bool) -> None:
        self._path, self._names_group = path, names_group
        self._folder, name = os.path.split(os.path.realpath(path))
        self._prefix = f".cusolve-unmerged-{name}-"
        require_takes_groups(path, names_group)

    @contextlib.contextmanager
    def gathering(self) -> Iterator[str]:
        """Yield the folder for this run's journals, and merge them however the block ends."""
        with atomic.writing_errors(self._path, "Give another path with -o"):
            os.makedirs(self._folder, exist_ok=True)
            for abandoned in atomic.abandoned(self._folder, self._prefix):
                self._merge(abandoned)
            staging = atomic.Staging(self._folder, self._prefix)
        try:
            yield staging.path
        finally:
            try:
                self._merge(staging.path)
            except BaseException:
                staging.abandon()
                raise
            staging.close()

    def _merge(self, folder: str) -> None:
        if not os.path.isdir(folder):
            cause = "another run took its unmerged results, since locks do not reach that run's host"
            raise UnavailableError(f"Cannot finish {self._path}: {cause}. Run it again with --resume.")
        try:
            with atomic.writing_errors(self._path, "Mend that"):
                if entries := {entry.group: entry for entry in journal.entries_in(folder)}:
                    with atomic.exclusively(os.path.join(self._folder, self._prefix + "lock")):
                        self._add([entries[name] for name in sorted(entries)])
        except UnavailableError as error:
            kept = f"The finished results are kept in {folder}, and --resume adds them."
            raise UnavailableError(f"{error} {kept}") from error

    def _add(self, entries: list[journal.Entry]) -> None:
        """Start again if another run's merge came between, as it can where locks do not reach."""
        from cusolve_cli.files.hdf5.writing import add_groups

        for _ in range(_TRIES):
            before = files.file_state(self._path)
            require_takes_groups(self._path, self._names_group)
            is_new = before is None or not os.path.getsize(self._path) or read_saved(self._path) is not None
            replaced = [] if is_new else self._taken([entry.group for entry in entries])
            with contextlib.suppress(_OvertakenError), atomic.replacing(self._path) as new:
                if not is_new:
                    shutil.copyfile(self._path, new)
                add_groups(new, is_new, replaced, ((one.group, one.arrays(), one.report) for one in entries))
                if files.file_state(self._path) != before:
                    raise _OvertakenError
                return
        raise UnavailableError(
            f"Cannot write {self._path}: another program keeps changing it. Stop that one."
        )

    def _taken(self, groups: list[str]) -> list[str]:
        """List the groups that exist. Each was judged before its work, but the file may have changed."""
        opener = files.Opener(keeps=True)
        with contextlib.closing(opener):
            container = opener.container(self._path)
            for group in groups:
                if objection := objection_to_group(self._path, group, opener):
                    raise CannotReplaceError(f"Cannot replace {self._path}:/{group}: {objection}")
            return [group for group in groups if container and container.kind_at(group)]


class _OvertakenError(Exception):
    """The file changed while its copy was being added to."""
