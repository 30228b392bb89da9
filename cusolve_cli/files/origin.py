"""Where an input's bytes come from (a file, a compressed file or a pipe), and errors that name it."""

import errno
import functools
import importlib
import io
import mmap
import os
import stat
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from cusolve_cli.errors import CusolveError, InvalidInputError, UnavailableError
from cusolve_cli.memory import format_bytes, host_free_bytes
from cusolve_cli.names import label_of

HEAD_BYTES = 16_384
# A file this small is read whole by the one call that looks at its start.
_WHOLE_FILE_BYTES = 262_144
# Asking how much memory is free costs more than an allocation of this size can.
_ALWAYS_FITS_BYTES = 32_000_000
_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bzip2", b"\xfd7z": "xz"}
_COMPRESSION_MODULES = {"gzip": "gzip", "bzip2": "bz2", "xz": "lzma"}
# Text of numbers packs about 3 to 30 times. Past both of these limits a file is refused.
ALWAYS_UNPACKED_BYTES = 100_000_000
LARGEST_RATIO = 200
_STEP_BYTES = 1 << 20
_UNREADABLE = {
    errno.ENOENT: "no such file. Check the path.",
    errno.EISDIR: "it is a folder. Name a matrix file in it.",
}


class Origin:
    """A file that can be read any number of times, and the name that the user knows it by."""

    def __init__(self, name: str, content: IO[bytes] | None = None) -> None:
        """`content` is read in place of the named file. It is copied, as a pipe is, to a temporary file."""
        self.name = self.path = name
        self.label = label_of(name)
        with self.naming_errors():
            if content is not None:
                self._keep_copy(content)
            elif not os.path.isfile(name):
                with open(name, "rb") as pipe:
                    self._keep_copy(pipe)
            with open(self.path, "rb", buffering=0) as file:
                self.size = os.fstat(file.fileno()).st_size
                self.head = bytearray(file.read(self.size if self.size <= _WHOLE_FILE_BYTES else HEAD_BYTES))
        self.is_copy = self.path != name
        self.keeps_handle = False
        self.handle: Any = None
        """A library's own open file. It stays open between reads only under `keeps_handle`."""
        self.head_text: str | None = None  # Kept by `text.head_text`, which may pass millions of blank lines.
        self.compression = _COMPRESSIONS.get(bytes(self.head[:3]))
        self.head_is_whole = self.compression is None and len(self.head) == self.size
        if self.compression:
            with self.open() as stream:
                self.head = bytearray(stream.read(HEAD_BYTES))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the content, and unpack it on the way if it is compressed."""
        with self.naming_errors(), open(self.path, "rb") as file:
            yield io.BufferedReader(_Unpacker(file, self)) if self.compression else file

    def unpacked(self) -> "Origin":
        """Return the same content as a plain file, for the readers that seek."""
        if self.compression is None:
            return self
        with self.open() as stream:
            return Origin(self.name, stream)

    def refuse_swelling(self) -> None:
        """Refuse a file that unpacks past the limit, before a parser spends time and memory on its start."""
        if self.compression:
            with open(self.path, "rb") as packed, _Unpacker(packed, self) as stream:
                while stream.read(_STEP_BYTES):
                    if 4 * _STEP_BYTES < stream.produced < packed.tell() * LARGEST_RATIO / 2:
                        return

    @contextmanager
    def naming_errors(self, kind: str = "", damage: tuple[type[Exception], ...] = ()) -> Iterator[None]:
        """Turn what the system raises, and what a library raises for a damaged file, into our errors."""
        caught: tuple[type[Exception], ...] = (MemoryError, OSError, *damage)
        try:
            yield
        except CusolveError:
            raise
        except caught as error:
            code, cause = getattr(error, "errno", None), " ".join(str(error).split()) or type(error).__name__
            # HDF5 and zlib report a failed allocation with the exception that they raise for damage.
            if isinstance(error, MemoryError) or (code == errno.ENOMEM if code else _is_out_of_memory()):
                raise UnavailableError(f"{self.label}: there is too little memory to read it.") from error
            if isinstance(error, damage):
                raise self.damaged(kind, cause) from error
            unreadable = f"it cannot be read ({os.strerror(code) if code else cause})."
            raise self.invalid(_UNREADABLE.get(code or 0, unreadable)) from error

    def invalid(self, cause: str, line: int | None = None) -> InvalidInputError:
        place = self.label if line is None else f"{self.label}, line {line}"
        return InvalidInputError(f"{place}: {cause}")

    def damaged(self, kind: str, cause: str) -> InvalidInputError:
        return self.invalid(f"the {kind} file is damaged or cut short ({cause}).")

    def require_memory(self, needed: int, what: str) -> None:
        if needed > _ALWAYS_FITS_BYTES and needed > (free := host_free_bytes()):
            raise UnavailableError(
                f"{self.label}: reading {what} needs {format_bytes(needed)} of memory, and "
                f"{format_bytes(free)} is free. Check the declared size, or use a larger machine."
            )

    def _keep_copy(self, stream: IO[bytes]) -> None:
        """Point `path` at a temporary copy of the stream, which lasts as long as this object."""
        import shutil
        import tempfile

        is_descriptor = isinstance(getattr(stream, "raw", None), io.FileIO)
        if is_descriptor and stat.S_ISCHR(os.fstat(stream.fileno()).st_mode):
            raise self.invalid("it is empty or a device, and holds no matrix.")
        # A file with no name cannot be left behind by a kill, but only Linux can open one by a path.
        nameless = os.path.isdir("/proc/self/fd")
        make: Any = tempfile.TemporaryFile if nameless else tempfile.NamedTemporaryFile
        try:
            copy = make(prefix="cusolve-", buffering=0)
            weakref.finalize(self, copy.close)
            with open(copy.fileno(), "wb", closefd=False) as writer:
                shutil.copyfileobj(stream, writer, _STEP_BYTES)
        except OSError as error:
            cause = f"cannot keep a copy in the temporary folder ({error.strerror})"
            raise UnavailableError(f"{self.label}: {cause}. Set TMPDIR to a folder with room.") from error
        self.path = f"/proc/{os.getpid()}/fd/{copy.fileno()}" if nameless else copy.name


def _is_out_of_memory() -> bool:
    try:
        mmap.mmap(-1, _ALWAYS_FITS_BYTES, mmap.MAP_PRIVATE).close()
    except OSError:
        return True
    return False


# Kept, because one run may open `-` twice, for two datasets.
_piped_origin = functools.lru_cache(maxsize=1)(Origin)


def open_origin(name: str) -> Origin:
    """Open a path, or standard input for `-`."""
    if name == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise InvalidInputError("standard input: nothing is piped in. Pipe a matrix in, or name a file.")
    return _piped_origin(name, sys.stdin.buffer) if name == "-" else Origin(name)


def open_compressed(compression: str, file: IO[bytes], mode: str) -> Any:
    return importlib.import_module(_COMPRESSION_MODULES[compression]).open(file, mode)


class _Unpacker(io.RawIOBase):
    """Unpacks a compressed file, and refuses one that is damaged or swells past the limit."""

    def __init__(self, packed: IO[bytes], origin: Origin) -> None:
        import lzma
        import zlib

        self.packed, self.origin, self.produced = packed, origin, 0
        self.stream = open_compressed(str(origin.compression), packed, "rb")
        self.damage = (OSError, EOFError, zlib.error, lzma.LZMAError)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self.origin.naming_errors(str(self.origin.compression), self.damage):
            count: int = self.stream.readinto(memoryview(buffer)[:_STEP_BYTES])
        self.produced += count
        if self.produced > max(ALWAYS_UNPACKED_BYTES, LARGEST_RATIO * self.packed.tell()):
            raise UnavailableError(
                f"{self.origin.label}: its first {format_bytes(self.packed.tell())} unpack to more than "
                f"{format_bytes(self.produced)}, past the limit of {LARGEST_RATIO} times. "
                "If that is as it should be, unpack it first."
            )
        return count


def shape_text(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape)) or "1"


def quoted(text: str) -> str:
    """Quote a piece of a file, so that it is safe and short enough for a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")
