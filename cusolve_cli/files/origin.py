"""Where an input's bytes come from (a file, a compressed file or a pipe), and errors that name it."""

import functools
import os
import stat
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from cusolve_cli.errors import CusolveError, InvalidInputError, UnavailableError
from cusolve_cli.memory import format_bytes, host_free_bytes

HEAD_BYTES = 16_384
# A file this small is read whole by the one call that looks at its start.
_WHOLE_FILE_BYTES = 262_144
# Asking how much memory is free costs more than an allocation of this size can.
_ALWAYS_FITS_BYTES = 32_000_000
_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bzip2", b"\xfd7z": "xz"}


class Origin:
    """A file that can be read any number of times, and the name that the user knows it by."""

    def __init__(self, name: str, path: str) -> None:
        self.name = name
        self.path = path
        self.head, self.size = _read_start(path)
        self.compression = _COMPRESSIONS.get(bytes(self.head[:3]))
        if self.compression:
            with self.open() as stream:
                self.head = bytearray(stream.read(HEAD_BYTES))

    @property
    def label(self) -> str:
        return _label(self.name)

    @property
    def is_copy(self) -> bool:
        """Whether the path is a temporary copy of a pipe, or of what a compressed file holds."""
        return self.path != self.name

    @property
    def head_is_whole(self) -> bool:
        return self.compression is None and len(self.head) == self.size

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, unpacked if it is compressed."""
        with self.reading(), open(self.path, "rb") as stream:
            if self.compression is None:
                yield stream
            else:
                from cusolve_cli.files.compression import unpacking

                with unpacking(stream, self) as unpacked:
                    yield unpacked

    def unpacked(self) -> "Origin":
        """The same content as a plain file, for the formats whose readers jump about."""
        if self.compression is None:
            return self
        with self.open() as stream:
            return _spool(self.name, stream)

    @contextmanager
    def reading(self, kind: str = "", damage: tuple[type[Exception], ...] = ()) -> Iterator[None]:
        """Turn what the system raises, and what a library raises for a damaged file, into our errors."""
        try:
            yield
        except CusolveError:
            raise
        except MemoryError:
            raise UnavailableError(f"{self.label}: there is too little memory to read it.") from None
        except damage as error:
            cause = " ".join(str(error).split()) or type(error).__name__
            raise self.invalid(f"the {kind} file is damaged or cut short ({cause}).") from error
        except OSError as error:
            raise _unreadable(self.label, error) from error

    def invalid(self, cause: str, line: int | None = None) -> InvalidInputError:
        place = self.label if line is None else f"{self.label}, line {line}"
        return InvalidInputError(f"{place}: {cause}")

    def require_memory(self, needed: int, what: str) -> None:
        if needed > _ALWAYS_FITS_BYTES and needed > (free := host_free_bytes()):
            raise UnavailableError(
                f"{self.label}: reading {what} needs {format_bytes(needed)} of memory, and "
                f"{format_bytes(free)} is free. Check the declared size, or use a larger machine."
            )


def open_origin(name: str) -> Origin:
    try:
        if name == "-":
            return _standard_input(_binary_stdin())
        try:
            return Origin(name, name)
        except _NotRegularError:
            with open(name, "rb") as stream:
                return _spool(name, stream)
    except OSError as error:
        raise _unreadable(_label(name), error) from error


def _label(name: str) -> str:
    return "standard input" if name == "-" else name


class _NotRegularError(OSError):
    """A pipe, a device or a folder: it has no size, and may be readable only once."""


def _read_start(path: str) -> tuple[bytearray, int]:
    # Opening a named pipe just to look at it would end its writer, so look first.
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise _NotRegularError
    descriptor = os.open(path, os.O_RDONLY)
    try:
        wanted = status.st_size if status.st_size <= _WHOLE_FILE_BYTES else HEAD_BYTES
        return bytearray(os.read(descriptor, wanted)), status.st_size
    finally:
        os.close(descriptor)


def _binary_stdin() -> IO[bytes]:
    if sys.stdin is None or sys.stdin.isatty():
        raise InvalidInputError("standard input: nothing is piped in. Pipe a matrix in, or name a file.")
    return sys.stdin.buffer


@functools.lru_cache(maxsize=1)
def _standard_input(stream: IO[bytes]) -> Origin:
    """Kept, because one run may open `-` twice, for two datasets."""
    return _spool("-", stream)


def _spool(name: str, stream: IO[bytes]) -> Origin:
    """Copy a stream to a temporary file that lasts as long as the origin that is returned."""
    import shutil
    import tempfile

    if stat.S_ISCHR(_mode_of(stream)):
        raise InvalidInputError(f"{_label(name)}: it is empty or a device, and holds no matrix.")
    # A file with no name cannot be left behind by a kill, but only Linux can open one by a path.
    nameless = os.path.isdir("/proc/self/fd")
    try:
        descriptor, path = tempfile.mkstemp(prefix="cusolve-")
        if nameless:
            os.unlink(path)
            path = f"/proc/{os.getpid()}/fd/{descriptor}"
        try:
            with open(descriptor, "wb", closefd=False) as copy:
                shutil.copyfileobj(stream, copy, 1 << 20)
            origin = Origin(name, path)
        except BaseException:
            _discard(descriptor, None if nameless else path)
            raise
    except OSError as error:
        if error.errno is None:  # Not the disk's doing: the stream itself is damaged.
            raise
        raise UnavailableError(
            f"{_label(name)}: cannot keep a copy in the temporary folder ({error.strerror}). "
            "Set TMPDIR to a folder with room."
        ) from error
    weakref.finalize(origin, _discard, descriptor, None if nameless else path)
    return origin


def _mode_of(stream: IO[bytes]) -> int:
    try:
        return os.fstat(stream.fileno()).st_mode
    except OSError:
        return 0


def _discard(descriptor: int, path: str | None) -> None:
    os.close(descriptor)
    if path is not None:
        os.unlink(path)


def _unreadable(label: str, error: OSError) -> InvalidInputError:
    if isinstance(error, FileNotFoundError):
        return InvalidInputError(f"{label}: no such file. Check the path.")
    if isinstance(error, IsADirectoryError):
        return InvalidInputError(f"{label}: it is a folder. Name a matrix file in it.")
    return InvalidInputError(f"{label}: it cannot be read ({error.strerror or error}).")
