"""Where an input's bytes come from (a file, a compressed file or a pipe), and errors that name it."""

import contextlib
import errno
import functools
import importlib
import io
import os
import re
import stat
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from cusolve_cli.errors import CusolveError, InvalidInputError, UnavailableError
from cusolve_cli.memory import format_bytes, host_free_bytes

HEAD_BYTES = 16_384
# A file this small is read whole by the one call that looks at its start.
_WHOLE_FILE_BYTES = 262_144
# Asking how much memory is free costs more than an allocation of this size can.
_ALWAYS_FITS_BYTES = 32_000_000
_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bzip2", b"\xfd7z": "xz"}
# Text of numbers packs about 3 to 30 times. Past both of these limits a file is refused.
ALWAYS_UNPACKED_BYTES = 100_000_000
LARGEST_RATIO = 200
_STEP_BYTES = 1 << 20
_COMPRESSION_MODULES = {"gzip": "gzip", "bzip2": "bz2", "xz": "lzma"}
# HDF5 and zlib report a failed allocation with the exception that they raise for damage.
_FAILED_ALLOCATION = re.compile(
    r"(?:can't|cannot|unable to|failed to) (?:re)?allocate|allocation failed", re.I
)


class Reading(NamedTuple):
    """The flags that say how a matrix's file is meant. Each field is the flag of the same name."""

    read_as: str | None = None
    fill: str | None = None
    """The other triangle may be blank in a table. Readers neither mirror nor transpose."""
    transpose: bool = False

    def flag_for(self, stored: str) -> str:
        """The --fill that takes this triangle of the file, since --transpose comes first."""
        return "--fill " + ("lower" if (stored == "lower") != self.transpose else "upper")


NO_FLAGS = Reading()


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
        with self.naming_errors(), open(self.path, "rb") as stream:
            if self.compression is None:
                yield stream
            else:
                with _unpacking(stream, self) as unpacked:
                    yield unpacked

    def unpacked(self) -> "Origin":
        """The same content as a plain file, for the formats whose readers jump about."""
        if self.compression is None:
            return self
        with self.open() as stream:
            return _spool(self.name, stream)

    @contextmanager
    def naming_errors(self, kind: str = "", damage: tuple[type[Exception], ...] = ()) -> Iterator[None]:
        """Turn what the system raises, and what a library raises for a damaged file, into our errors."""
        caught: tuple[type[Exception], ...] = (MemoryError, OSError, *damage)
        try:
            yield
        except CusolveError:
            raise
        except caught as error:
            if _is_lack_of_memory(error):
                raise UnavailableError(f"{self.label}: there is too little memory to read it.") from error
            if isinstance(error, OSError) and not isinstance(error, damage):
                raise _unreadable(self.label, error) from error
            cause = " ".join(str(error).split()) or type(error).__name__
            raise self.invalid(f"the {kind} file is damaged or cut short ({cause}).") from error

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
                return _spool_pipe(name, stream)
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
    return _spool_pipe("-", stream)


def _spool_pipe(name: str, stream: IO[bytes]) -> Origin:
    is_in_memory = not hasattr(stream, "raw")
    if not is_in_memory and stat.S_ISCHR(os.fstat(stream.fileno()).st_mode):
        raise InvalidInputError(f"{_label(name)}: it is empty or a device, and holds no matrix.")
    return _spool(name, stream)


def _spool(name: str, stream: IO[bytes]) -> Origin:
    """Copy a stream to a temporary file that lasts as long as the origin that is returned."""
    import shutil
    import tempfile

    # A file with no name cannot be left behind by a kill, but only Linux can open one by a path.
    nameless = os.path.isdir("/proc/self/fd")
    make: Any = tempfile.TemporaryFile if nameless else tempfile.NamedTemporaryFile
    try:
        with contextlib.ExitStack() as stack:
            copy = stack.enter_context(make(prefix="cusolve-"))
            shutil.copyfileobj(stream, copy, _STEP_BYTES)
            copy.flush()
            origin = Origin(name, f"/proc/{os.getpid()}/fd/{copy.fileno()}" if nameless else copy.name)
            weakref.finalize(origin, stack.pop_all().close)
            return origin
    except OSError as error:
        if error.errno is None:  # Not the disk's doing: the stream itself is damaged.
            raise
        raise UnavailableError(
            f"{_label(name)}: cannot keep a copy in the temporary folder ({error.strerror}). "
            "Set TMPDIR to a folder with room."
        ) from error


def _is_lack_of_memory(error: Exception) -> bool:
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or _FAILED_ALLOCATION.search(str(error)) is not None


def _unreadable(label: str, error: OSError) -> InvalidInputError:
    if isinstance(error, FileNotFoundError):
        return InvalidInputError(f"{label}: no such file. Check the path.")
    if isinstance(error, IsADirectoryError):
        return InvalidInputError(f"{label}: it is a folder. Name a matrix file in it.")
    return InvalidInputError(f"{label}: it cannot be read ({error.strerror or error}).")


@contextmanager
def _unpacking(packed: IO[bytes], origin: Origin) -> Iterator[IO[bytes]]:
    import lzma
    import zlib

    name, damage = str(origin.compression), (OSError, EOFError, zlib.error, lzma.LZMAError)
    with origin.naming_errors(name, damage), open_compressed(name, packed, "rb") as stream:
        yield io.BufferedReader(_Bounded(stream, packed, origin))


def open_compressed(compression: str, file: IO[bytes], mode: str) -> Any:
    return importlib.import_module(_COMPRESSION_MODULES[compression]).open(file, mode)


def refuse_swelling(origin: Origin) -> None:
    """Find a file that swells without end before a parser has spent time and memory on its start."""
    if origin.compression is None:
        return
    with open(origin.path, "rb") as packed, _unpacking(packed, origin) as stream:
        produced = 0
        while block := stream.read(_STEP_BYTES):
            produced += len(block)
            if produced > 4 * _STEP_BYTES and produced < packed.tell() * LARGEST_RATIO / 2:
                return


class _Bounded(io.RawIOBase):
    def __init__(self, stream: IO[bytes], packed: IO[bytes], origin: Origin) -> None:
        self.stream = stream
        self.packed = packed
        self.origin = origin
        self.produced = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self.stream.read(min(len(buffer), _STEP_BYTES))
        self.produced += len(block)
        if self.produced > max(ALWAYS_UNPACKED_BYTES, LARGEST_RATIO * self.packed.tell()):
            raise UnavailableError(
                f"{self.origin.label}: its first {format_bytes(self.packed.tell())} unpack to more than "
                f"{format_bytes(self.produced)}, past the limit of {LARGEST_RATIO} times. "
                "If that is as it should be, unpack it first."
            )
        buffer[: len(block)] = block
        return len(block)


def shape_text(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape)) or "1"


def quoted(text: str) -> str:
    """A piece of a file, safe and short enough for a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")
