"""Text in any ordinary encoding and with any line ends, as blocks of whole UTF-8 lines."""

import codecs
import functools
import itertools
from collections.abc import Callable, Iterator

from cusolve_cli.files.origin import HEAD_BYTES, Origin
from cusolve_cli.memory import format_bytes

BLOCK_BYTES = 1 << 20  # Small enough to stay in the processor's cache.
LONGEST_LINE_BYTES = 64_000_000
_PROBE_BYTES = 4096
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def head_text(origin: Origin) -> str:
    head = bytes(origin.head[:HEAD_BYTES])
    encoding = _wide_encoding(head)
    text = head.decode(encoding, "replace") if encoding else decode(head)
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def decode(text: bytes) -> str:
    try:
        return text.decode("utf-8")
    except UnicodeDecodeError as error:
        # A character that was cut in two at the end is no sign of Windows' encoding.
        return text.decode("utf-8" if error.reason == "unexpected end of data" else "cp1252", "replace")


def line_blocks(origin: Origin) -> Iterator[bytes]:
    """Blocks of about `BLOCK_BYTES` in which every line, the last one too, ends in one line feed."""
    rest = b""
    for block in _utf8_blocks(origin, BLOCK_BYTES):
        if b"\r" in block or b"\r" in rest:
            block, rest = _with_line_feeds(rest + block), b""
        end = block.rfind(b"\n") + 1
        if end:
            yield b"".join((rest, memoryview(block)[:end]))
            rest = b""
        rest += block[end:]
        if len(rest) > LONGEST_LINE_BYTES:
            raise origin.invalid(f"a line is longer than the limit of {format_bytes(LONGEST_LINE_BYTES)}.")
    if last := _last_line(rest):
        yield last


def block_readers(origin: Origin, threads: int) -> Iterator[Callable[[], bytes]]:
    """Blocks as `line_blocks` has them, each behind a call, so that threads can share a plain file's."""
    cuts = _cuts_between_lines(origin, threads)
    if cuts is None:
        return (functools.partial(bytes, block) for block in line_blocks(origin))
    return (functools.partial(_read_lines, origin, *span) for span in itertools.pairwise(cuts))


def text_lines(origin: Origin) -> Iterator[str]:
    for block in line_blocks(origin):
        yield from decode(block).split("\n")[:-1]


def _cuts_between_lines(origin: Origin, threads: int) -> list[int] | None:
    """None for a file that must be read from its start, or whose lines are long or end in CR alone."""
    if origin.compression or origin.head_is_whole or _wide_encoding(bytes(origin.head[:256])):
        return None
    # Many threads need larger blocks, for fewer turns at the GIL. That costs cache misses and memory.
    step = max(BLOCK_BYTES, min(origin.size // 128, threads * BLOCK_BYTES // 2))
    cuts = [len(codecs.BOM_UTF8) if origin.head.startswith(codecs.BOM_UTF8) else 0]
    with origin.open() as stream:
        while cuts[-1] + step + _PROBE_BYTES < origin.size:
            stream.seek(cuts[-1] + step)
            if not stream.readline(_PROBE_BYTES).endswith(b"\n"):
                return None
            cuts.append(stream.tell())
    return [*cuts, origin.size]


def _read_lines(origin: Origin, start: int, stop: int) -> bytes:
    with origin.open() as stream:
        stream.seek(start)
        block = stream.read(stop - start)
    if b"\r" in block:
        block = _with_line_feeds(block)
    end = block.rfind(b"\n") + 1
    return block[:end] + _last_line(block[end:])


def _last_line(rest: bytes) -> bytes:
    """What follows the last line feed, as a whole line. DOS ends a file with Ctrl-Z."""
    rest = rest.rstrip(b"\x1a")
    return rest and rest.rstrip(b"\r") + b"\n"


def _with_line_feeds(block: bytes) -> bytes:
    """Carriage returns at the very end stay, since their line feed may open the next block."""
    body = block.rstrip(b"\r")
    lines = body.replace(b"\r\n", b"\n")
    if b"\r" in lines:
        # Python's csv module writes CR CR LF on Windows, unless the file was opened with newline="".
        lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return lines + block[len(body) :]


def _utf8_blocks(origin: Origin, size: int) -> Iterator[bytes]:
    encoding = _wide_encoding(bytes(origin.head[:256]))
    with origin.open() as stream:
        if encoding is None:
            if origin.head.startswith(codecs.BOM_UTF8):
                stream.read(len(codecs.BOM_UTF8))
            yield from iter(lambda: stream.read(size), b"")
        else:
            for text in codecs.iterdecode(iter(lambda: stream.read(size), b""), encoding, "replace"):
                yield text.encode()


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # UTF-16 with no mark: of the two bytes of an ASCII character, one is zero.
    even, odd = head[:256:2], head[1:256:2]
    for zeros, letters, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > 0.7 * len(zeros) and 0 not in letters:
            return encoding
    return None
