"""Text that is cut inside its last number still parses, so look for the signs of it."""

import re

from cusolve_cli.files.messages import quoted
from cusolve_cli.files.origin import Origin

_TAIL_BYTES = 2048
_FRACTION = re.compile(rb"\d*\.\d+(?:[edq][+-]?\d+)?|\d+,\d+(?:e[+-]?\d+)?(?=[;\t])", re.I)
_LAST_NUMBER = re.compile(rb"[\d.]+(?:[edq][+-]?\d+)?\Z", re.I)
_LAST_WITH_COMMA = re.compile(rb"[\d,]+(?:e[+-]?\d+)?\Z", re.I)
_FEWEST_PEERS = 3
_SHORTEST_PEER = 6


def cut_number_warnings(origin: Origin) -> list[str]:
    """People often leave out the last line end, but programs do not, and they write numbers of one length."""
    if origin.compression:  # Its checksum tells if it is whole.
        return []
    with origin.open() as stream:
        stream.seek(max(origin.size - _TAIL_BYTES, 0))
        tail = stream.read()
    if not tail[-1:].isdigit() and not tail.endswith(b"."):
        return []
    last = (_LAST_NUMBER if b"." in tail else _LAST_WITH_COMMA).search(tail[-64:])
    if last is None:
        return []
    peers = _FRACTION.findall(tail[: -len(last[0])])[-20:]
    if len(peers) < _FEWEST_PEERS or not _is_shorter(last[0], peers):
        return []
    return [
        f"{origin.label}: it ends with no line end in {quoted(last[0].decode())}, which is shorter than the "
        "numbers before it. The file may be cut short."
    ]


def _is_shorter(last: bytes, peers: list[bytes]) -> bool:
    lengths = list(map(len, peers))
    usual = sorted(lengths)[len(lengths) // 2]
    # The shortest digits of a double vary in number by two or so, and a fixed format's not at all.
    slack = 0 if len(set(lengths)) == 1 else 3
    lost_exponent = all(map(_has_exponent, peers)) and not _has_exponent(last)
    return usual >= _SHORTEST_PEER and (len(last) < usual - slack or lost_exponent)


def _has_exponent(number: bytes) -> bool:
    return re.search(rb"[edq]", number, re.I) is not None
