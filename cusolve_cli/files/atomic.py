"""Files and folders that appear whole or not at all: written aside, then renamed into place.

Nothing is synced, so this holds against a dying process or a full disk, and not against a power cut.
Syncing would about triple the time to write a large result.
"""

import contextlib
import ctypes
import errno
import fcntl
import glob
import os
import shutil
from collections.abc import Iterator

from cusolve_cli.errors import UnavailableError

STAGING_PREFIX = ".cusolve-partial-"
_LOCK = "lock"
_EARLIER = "earlier"
_OPENING_TRIES = 5
_RANDOM_DIGITS = 12
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_REMEDIES = dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Free some space, or write to another disk")
_REMEDIES[errno.EFBIG] = "Raise the limit on a file's size (ulimit -f), or use a file system that has none"


@contextlib.contextmanager
def writing_errors(target: str, advice: str = "Give another path") -> Iterator[None]:
    """Turn an `OSError` into an error that names the target, and the remedy for its cause."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        remedy = _REMEDIES.get(error.errno or 0, advice)
        raise UnavailableError(f"Cannot write {target}: {cause}. {remedy}.") from error


class Staging:
    """A hidden folder beside the final names. Its lock tells `sweep` that its owner is alive."""

    def __init__(self, folder: str, prefix: str = STAGING_PREFIX) -> None:
        self.folder = folder
        for _ in range(_OPENING_TRIES):
            self.path = _new_staging_path(folder, prefix)
            os.mkdir(self.path)
            try:
                self._lock = _open_lock(self.path)
            except FileNotFoundError:  # Another run swept the folder away before it was locked.
                continue
            except OSError:
                remove(self.path)
                raise
            with contextlib.suppress(OSError):  # Some file systems have no locks.
                fcntl.flock(self._lock, fcntl.LOCK_EX)
            if os.path.isdir(self.path):
                return
            os.close(self._lock)
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.path)

    def replace_folder(self, new: str, final: str) -> None:
        """Put the folder `new` in the place of the folder `final`, and delete that one."""
        if _exchange(new, final):
            remove(new)
            return
        # Two renames leave a gap. If we die in it, `sweep` finds the earlier folder here.
        shelf = os.path.join(self.path, _EARLIER)
        os.makedirs(shelf, exist_ok=True)
        earlier = os.path.join(shelf, os.path.basename(final))
        try:
            os.rename(final, earlier)
            os.rename(new, final)
        finally:
            _restore_earlier(self.path, self.folder)

    def abandon(self) -> None:
        """Leave the folder, as a killed run would."""
        os.close(self._lock)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # The next `sweep` finishes this.
            _restore_earlier(self.path, self.folder)
            remove(self.path)
        os.close(self._lock)
        remove(self.path, quietly=True)  # NFS keeps the folder for as long as the lock file is open.


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield a temporary path with the same suffix, and rename it to `path` if the block succeeds.

    A link is followed and stays a link. A device or a pipe is yielded as it is. Raises `OSError`,
    and before the block runs if the folder cannot be written to.
    """
    path = os.fspath(path)
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if os.path.exists(path) and not os.path.isfile(path):
        yield path
        return
    final = os.path.realpath(path)
    folder = os.path.dirname(final)
    sweep(folder)
    with contextlib.closing(Staging(folder)) as staging:
        temporary = os.path.join(staging.path, "new" + os.path.splitext(path)[1])
        yield temporary
        replace_file(temporary, final)


def replace_file(new: str, final: str) -> None:
    """Rename, keeping the permissions of the file that is replaced."""
    with contextlib.suppress(OSError):  # There may be no such file, or no permissions on its file system.
        shutil.copymode(final, new)
    os.replace(new, final)


def sweep(folder: str) -> None:
    """Delete what dead runs left in a folder, and put back any result that they had moved aside."""
    with contextlib.suppress(OSError):  # The next run tries again.
        for path in abandoned(folder, STAGING_PREFIX):
            _restore_earlier(path, folder)


def abandoned(folder: str, prefix: str) -> Iterator[str]:
    """Yield each staging folder whose owner is dead, and delete it when the next is asked for."""
    digits = "*" if prefix == STAGING_PREFIX else "[0-9a-f]" * _RANDOM_DIGITS  # Others' prefixes hold a name.
    for name in glob.glob(glob.escape(prefix) + digits, root_dir=folder):
        path, taken = os.path.join(folder, name), _new_staging_path(folder, prefix)
        with contextlib.ExitStack() as stack:
            try:
                if os.path.islink(path):
                    continue
                lock = stack.enter_context(open(_open_lock(path), "rb"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Where locks do not reach other hosts, the owner may be alive. Once its folder has another
                # name, it can no longer publish a result that we have half deleted.
                os.rename(path, taken)
            except OSError:  # Its owner lives, or it is another user's and not ours to delete.
                continue
            yield taken
        remove(taken, quietly=True)


@contextlib.contextmanager
def exclusively(path: str) -> Iterator[None]:
    """Wait for the lock of this name, and hold it. Its file is there only meanwhile."""
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "rb") as lock:
            with contextlib.suppress(OSError):  # Some file systems have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(lock.fileno())):
                try:
                    yield
                    return
                finally:
                    remove(path, quietly=True)


def remove(path: str, quietly: bool = False) -> None:
    """Delete a file or a folder, if it is there. `quietly` lets an earlier error be the one told."""
    with contextlib.suppress(OSError if quietly else FileNotFoundError):
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path, ignore_errors=quietly)
        else:
            os.unlink(path)


def _restore_earlier(staging: str, folder: str) -> None:
    shelf = os.path.join(staging, _EARLIER)
    if not os.path.isdir(shelf):
        return
    for name in os.listdir(shelf):
        earlier, final = os.path.join(shelf, name), os.path.join(folder, name)
        if os.path.lexists(final):
            # Off the shelf first, so that a half-deleted folder is never put back.
            discarded = _new_staging_path(staging)
            os.rename(earlier, discarded)
            remove(discarded)
        else:
            os.rename(earlier, final)


def _new_staging_path(folder: str, prefix: str = STAGING_PREFIX) -> str:
    return os.path.join(folder, prefix + os.urandom(_RANDOM_DIGITS // 2).hex())


def _open_lock(staging: str) -> int:
    return os.open(os.path.join(staging, _LOCK), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)


def _exchange(first: str, second: str) -> bool:
    """Swap two names in one step. False where the system or the file system cannot."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    names = _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second)
    return renameat2 is not None and renameat2(*names, _RENAME_EXCHANGE) == 0
