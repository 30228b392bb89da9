"""What the text formats share: decoding, lines, numbers, and the signs of a file that is cut short."""

import codecs
import functools
import io
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from cusolve_cli.files.origin import HEAD_BYTES, Origin, quoted
from cusolve_cli.memory import format_bytes

BLOCK_BYTES = 1 << 20  # Small enough to stay in the processor's cache.
LONGEST_LINE_BYTES = 64_000_000
BLANK_LINES = r"\s*\n"
MATRIX_MARKET_BANNER = re.compile(
    r"^[ \t]*(?:%+[ \t]*MatrixMarket\b|%*[ \t]*Matrix.?Market(?= +(?:matrix|vector) +(?:array|coord)))(.*)",
    re.I | re.M,
)
_PROBE_BYTES = 4096
# Latin-1 takes the five bytes that Windows-1252 lacks, so that any text can be decoded.
_NARROW_ENCODINGS = ["utf_8", "cp1252", "latin_1"]
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]

UNSIGNED = r"(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[edq][+-]?[0-9]+)?|inf(?:inity)?|nan)"
_REAL = re.compile(rf"[+-]?{UNSIGNED}", re.I | re.A)
# Fortran drops the letter from an exponent of three digits.
_BARE_EXPONENT = re.compile(r"([+-]?(?:[0-9]+\.[0-9]*|\.[0-9]+))([+-][0-9]{3})")
_EXPONENT_LETTERS = str.maketrans("dDqQ", "eeee")

_TAIL_BYTES = 2048
_FRACTION = re.compile(rb"\d*\.\d+(?:[edq][+-]?\d+)?|\d+,\d+(?:e[+-]?\d+)?(?=[;\t])", re.I)
_LAST_NUMBER = re.compile(rb"[\d.]+(?:[edq][+-]?\d+)?\Z", re.I)
_LAST_WITH_COMMA = re.compile(rb"[\d,]+(?:e[+-]?\d+)?\Z", re.I)
_EXPONENT = re.compile(rb"[edq]", re.I)
_FEWEST_PEERS = 3
_SHORTEST_PEER = 6


def head_text(origin: Origin) -> str:
    """Decode the start of the text, with plain line ends. Blank lines are left out if they fill the head."""
    if origin.head_text is None:
        head, wide = bytes(origin.head[:HEAD_BYTES]), _wide_encoding(origin)
        head = head.decode(wide, "replace").encode() if wide else head
        if (head := _plain_lines(head)).isspace():
            head = next(filter(None, map(bytes.lstrip, line_blocks(origin))), b"")[:HEAD_BYTES]
        origin.head_text = decode(head)
    return origin.head_text


def decode(block: bytes) -> str:
    # Its measure of noise suits prose, and takes a UTF-8 minus for Windows-1252. One byte's worth is none.
    return block.decode() if block.isascii() else str(_best_match(block, _NARROW_ENCODINGS, chunk_size=1))


def _wide_encoding(origin: Origin) -> str | None:
    """Name the encoding if it is UTF-16 or UTF-32, which start with a mark or are full of zero bytes."""
    start = bytes(origin.head[: min(len(origin.head) // 2 * 2, _PROBE_BYTES)])
    may_be_wide = 4 * start.count(0) > len(start) or start[:2] in (codecs.BOM_LE, codecs.BOM_BE)
    return match.encoding if may_be_wide and (match := _best_match(start, _WIDE_ENCODINGS)) else None


def _best_match(content: bytes, encodings: list[str], chunk_size: int = _PROBE_BYTES) -> Any:
    from charset_normalizer import from_bytes

    return from_bytes(content, 1, chunk_size, math.inf, encodings, preemptive_behaviour=False).best()


def text_blocks(origin: Origin) -> Iterator[tuple[int, str]]:
    """Yield blocks of whole lines, each with the number of its first line."""
    line = 1
    for block in line_blocks(origin):
        yield line, decode(block)
        line += block.count(b"\n")


def lines_of(block: str, line: int, idle: str = BLANK_LINES) -> Iterator[tuple[int, str]]:
    """Yield a block's lines with their numbers. Pass quickly over those that `idle` matches."""
    if block.isspace():
        return
    is_mostly_line_ends = 8 * block.count("\n", 0, _PROBE_BYTES) > _PROBE_BYTES
    if is_mostly_line_ends and all(re.fullmatch(idle, text + "\n") for text in set(block.split("\n"))):
        return
    for match in re.finditer(rf"(?:{idle}){{1,1000}}|(.*)\n", block):
        if match[1] is None:
            line += block.count("\n", *match.span())
        else:
            yield line, match[1]
            line += 1


def numbered_lines(origin: Origin, idle: str = BLANK_LINES) -> Iterator[tuple[int, str]]:
    for line, block in text_blocks(origin):
        yield from lines_of(block, line, idle)


def line_blocks(origin: Origin) -> Iterator[bytes]:
    """Yield blocks whose lines all end in one line feed. UTF-16 and UTF-32 become UTF-8."""
    wide = _wide_encoding(origin)  # Latin-1 passes the bytes of any other encoding through.
    with origin.open() as stream, io.TextIOWrapper(stream, wide or "latin_1", "replace", newline="") as file:
        while text := file.read(BLOCK_BYTES) + file.readline(LONGEST_LINE_BYTES):
            text += file.readline(LONGEST_LINE_BYTES) if text.endswith("\r") else ""  # Keep CR CR LF whole.
            block = _plain_lines(text.encode("utf_8" if wide else "latin_1"))
            if len(block) - block.rfind(b"\n", 0, -1) > LONGEST_LINE_BYTES:
                limit = format_bytes(LONGEST_LINE_BYTES)
                raise origin.invalid(f"a line is longer than the limit of {limit}.")
            yield block


def block_readers(origin: Origin, threads: int) -> Iterator[Callable[[], bytes]]:
    """Yield a function that reads each of the `line_blocks`, so that threads can share a plain file."""
    in_turn = (functools.partial(bytes, block) for block in line_blocks(origin))
    if origin.compression or origin.head_is_whole or _wide_encoding(origin):
        return in_turn
    # Many threads need larger blocks, for fewer turns at the GIL. That costs cache misses and memory.
    step = max(BLOCK_BYTES, min(origin.size // 128, threads * BLOCK_BYTES // 2))
    cuts = [0]
    with origin.open() as stream:
        while cuts[-1] + step + _PROBE_BYTES < origin.size:
            stream.seek(cuts[-1] + step)
            if not stream.readline(_PROBE_BYTES).endswith(b"\n"):  # Its lines are long, or end in CR alone.
                return in_turn
            cuts.append(stream.tell())
    spans = itertools.pairwise([*cuts, origin.size])
    return (functools.partial(_read_lines, origin, *span) for span in spans)


def _read_lines(origin: Origin, start: int, stop: int) -> bytes:
    with origin.open() as stream:
        stream.seek(start)
        return _plain_lines(stream.read(stop - start))


def _plain_lines(block: bytes) -> bytes:
    """End each line in one line feed. Drop a byte-order mark, and the Ctrl-Z that ends a DOS file."""
    block = block.removeprefix(codecs.BOM_UTF8).rstrip(b"\x1a")
    for _ in range(2):  # Python's csv module writes CR CR LF on Windows, unless it is given newline="".
        block = block.replace(b"\r\n", b"\n") if b"\r" in block and b"\n" in block else block
    block = block.replace(b"\r", b"\n")
    return block if block.endswith(b"\n") else block + b"\n"


def parse_real(text: str) -> float | None:
    """Parse a number as C or Fortran writes it. `float` would also take 1_000 and digits of any script."""
    if _REAL.fullmatch(text):
        return float(text.translate(_EXPONENT_LETTERS))
    bare = _BARE_EXPONENT.fullmatch(text)
    return float(f"{bare[1]}e{bare[2]}") if bare else None


def parse_integer(text: str) -> int | None:
    """Parse a whole number, even one that is written as 3.0 or 3e0."""
    if re.fullmatch(r"[+-]?[0-9]{1,30}", text):
        return int(text)
    value = parse_real(text)
    return int(value) if value is not None and value.is_integer() else None


def cut_number_warnings(origin: Origin) -> list[str]:
    """Warn of text that seems cut inside its last number, since that still parses.

    People often leave out the last line end, but programs do not, and they write numbers of one length.
    """
    if origin.compression:  # Its checksum tells if it is whole.
        return []
    with origin.open() as stream:
        stream.seek(max(origin.size - _TAIL_BYTES, 0))
        tail = stream.read()
    last = (_LAST_NUMBER if b"." in tail else _LAST_WITH_COMMA).search(tail[-64:])
    peers = _FRACTION.findall(tail[: -len(last[0])])[-20:] if last and not tail.endswith(b",") else []
    if last is None or len(peers) < _FEWEST_PEERS:
        return []
    lengths = sorted(map(len, peers))
    usual = lengths[len(lengths) // 2]
    # The shortest digits of a double vary in number by two or so, and a fixed format's not at all.
    is_shorter = len(last[0]) < usual - (0 if lengths[0] == lengths[-1] else 3)
    lost_exponent = all(map(_EXPONENT.search, peers)) and not _EXPONENT.search(last[0])
    if usual < _SHORTEST_PEER or not (is_shorter or lost_exponent):
        return []
    sign = f"it ends with no line end in {quoted(last[0].decode())}"
    return [
        f"{origin.label}: {sign}, which is shorter than the numbers before it. The file may be cut short."
    ]
