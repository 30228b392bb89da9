"""The host's memory and cores, and sizes in words."""

import functools
import os
from pathlib import Path

_CGROUP_FILES = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", "total_rss"),
)


def host_free_bytes() -> int:
    """What this process can still allocate, within its container's limit if it has one."""
    free = _field("/proc/meminfo", "MemAvailable:")
    free = free * 1024 if free is not None else _physical_bytes()
    for limit_file, usage_file, usage_field in _CGROUP_FILES:
        try:
            limit = int(Path(limit_file).read_text())
        except (OSError, ValueError):
            continue
        free = min(free, limit - (_field(usage_file, usage_field) or 0))
    return max(free, 0)


@functools.cache
def keep_freed_memory(block_bytes: int) -> None:
    """Call before work that makes many temporaries smaller than this block, which is never touched.

    glibc maps and faults in each one anew, which takes longer than the arithmetic on it, until it has seen
    a larger block freed. From then on, each thread keeps up to twice the block.
    """
    bytes(block_bytes)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def format_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} PB"


def _field(path: str, name: str) -> int | None:
    try:
        lines = Path(path).read_text().splitlines()
    except OSError:
        return None
    return next((int(words[1]) for words in map(str.split, lines) if words[:1] == [name]), None)


def _physical_bytes() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):
        return 2**62  # Unknown: let the allocation itself decide.
