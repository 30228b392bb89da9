"""The memory and cores that this process may use, and sizes in words."""

import functools
import math
import os
import re
from pathlib import Path

_PROCESS = Path("/proc/self")
# For versions 2 and 1 of cgroups: the file with the limit, and the kinds of use that cannot be reclaimed.
_MEMORY_LIMITS = {"memory.max": ("anon", "shmem"), "memory.limit_in_bytes": ("total_rss", "total_shmem")}
_UNLIMITED_BYTES = 2**62
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?) ?(?:([kmgtp])(i?))?b?", re.IGNORECASE)


def host_free_bytes() -> int:
    """What this process can still allocate, within the limits of its container or its batch job."""
    available = _fields(Path("/proc/meminfo")).get("MemAvailable:")
    free = _physical_bytes() if available is None else available * 1024
    for group in _cgroups("memory"):
        for limit_file, kinds in _MEMORY_LIMITS.items():
            limit = system_text(group / limit_file).strip()
            if limit.isdigit() and int(limit) < _UNLIMITED_BYTES:
                used = _fields(group / "memory.stat")
                free = min(free, int(limit) - sum(used.get(kind, 0) for kind in kinds))
    return max(free, 0)


@functools.cache
def keep_freed_memory(block_bytes: int = 16 << 20) -> None:
    """Tune the allocator for many temporaries smaller than this block. Only our own processes may call it.

    glibc maps and faults in each one anew, which takes longer than the arithmetic on it, until it has seen
    a larger block freed. From then on, each thread keeps up to twice the block.
    """
    bytes(block_bytes)


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its CPU time is rationed."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, core_quota() or cores)


@functools.cache
def core_quota() -> int | None:
    """How many cores' worth of time the cgroups allow, as `docker run --cpus` sets it. Rounded up."""
    quotas = []
    for group in _cgroups("cpu"):
        # Version 2 has the quota and the period in one file. No limit is "max" there, and -1 in version 1.
        texts = (system_text(group / f"cpu.{name}") for name in ("max", "cfs_quota_us", "cfs_period_us"))
        words = " ".join(texts).split()
        if len(words) == 2 and words[0].isdigit():
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas, default=None)


def parse_bytes(size: object) -> int:
    """Of a size such as 500MB or 20GiB, or of a plain number. 0 if it is none."""
    if not (match := _SIZE.fullmatch(str(size))):
        return 0
    power = " kmgtp".index((match[2] or " ").lower())
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def format_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} PB"


@functools.cache
def _cgroups(controller: str) -> list[Path]:
    """The folders of this process's cgroup and of those above it. A limit on any of them binds."""
    paths: dict[str, Path] = {}
    for line in system_text(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), Path(path))
    # Version 1 names its controllers, and version 2 has those that are left.
    wanted, own = ("cgroup", paths[controller]) if controller in paths else ("cgroup2", paths.get(""))
    folders = []
    for words in map(str.split, system_text(_PROCESS / "mountinfo").splitlines()):
        root, mount, system, options = words[3], words[4], words[-3], words[-1].split(",")
        if own and system == wanted and (system == "cgroup2" or controller in options):
            # A container's mount shows only the part of the tree from `root` down.
            below = own.relative_to(root) if own.is_relative_to(root) else Path()
            folders += [Path(mount, level) for level in (below, *below.parents)]
    return folders


def system_text(path: str | Path) -> str:
    """Read a file of /proc or /sys."""
    try:
        return os.fsdecode(Path(path).read_bytes())
    except OSError:  # This system has no such file, or hides it.
        return ""


def _fields(path: Path) -> dict[str, int]:
    lines = map(str.split, system_text(path).splitlines())
    return {words[0]: int(words[1]) for words in lines if len(words) > 1}


def _physical_bytes() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):
        return _UNLIMITED_BYTES  # Unknown: let the allocation itself decide.
