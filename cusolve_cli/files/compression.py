"""gzip, bzip2 and xz, with a limit on how far a small file may swell."""

import bz2
import gzip
import io
import lzma
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from cusolve_cli.errors import UnavailableError
from cusolve_cli.files.origin import Origin
from cusolve_cli.memory import format_bytes

# Text of numbers packs about 3 to 30 times. Past both of these limits a file is refused.
ALWAYS_UNPACKED_BYTES = 100_000_000
LARGEST_RATIO = 200
_STEP_BYTES = 1 << 20
_OPENERS: dict[str | None, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError)


@contextmanager
def unpacking(packed: IO[bytes], origin: Origin) -> Iterator[IO[bytes]]:
    with (
        origin.reading(str(origin.compression), _DAMAGE),
        _OPENERS[origin.compression](packed) as stream,
    ):
        yield io.BufferedReader(_Bounded(stream, packed, origin))


def pack(path: str, target: IO[bytes], compression: str) -> None:
    with open(path, "rb") as plain, _OPENERS[compression](target, "wb") as packed:
        shutil.copyfileobj(plain, packed, _STEP_BYTES)


def refuse_swelling(origin: Origin) -> None:
    """Find a file that swells without end before a parser has spent time and memory on its start."""
    with open(origin.path, "rb") as packed, unpacking(packed, origin) as stream:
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
