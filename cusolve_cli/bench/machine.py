"""The devices and the threads of a run, and the description that makes its figures worth publishing."""

import contextlib
import importlib
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info, threadpool_limits

from cusolve_cli.backends import discovery
from cusolve_cli.core import Session
from cusolve_cli.errors import UnavailableError
from cusolve_cli.memory import usable_cores

Machine = dict[str, Any]


def start_devices(wanted: tuple[str, ...], session: Session) -> tuple[list[str], str | None]:
    """The devices, with the CPU first, and why `auto` has no GPU if it has none."""
    devices = {"cpu" if device == "auto" else device for device in wanted}
    for device in sorted(devices - {"cpu"}):
        if reason := _start_gpu(int(device[4:]), session):
            raise UnavailableError(f"--device {device}: {reason}")
    reason = _start_gpu(0, session) if "auto" in wanted else None
    if "auto" in wanted and reason is None:
        devices.add("gpu:0")
    return sorted(devices), reason and reason.split(". ")[0].rstrip(".")


def _start_gpu(index: int, session: Session) -> str | None:
    if device := session.gpu(index):
        with contextlib.suppress(UnavailableError):
            session.backend(device)
            return None
    return session.why_no_gpu(index)


@contextlib.contextmanager
def blas_threads(count: int | None) -> Iterator[None]:
    """All the cores by default, whatever OMP_NUM_THREADS says, so that the CPU is not held back by chance."""
    importlib.import_module("scipy.linalg")  # Only a loaded library can be set.
    with threadpool_limits(count or usable_cores(), user_api="blas"):
        yield


def describe_machine(devices: list[str]) -> Machine:
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    cards = [discovery.gpus()[int(device[4:])].name for device in devices if device != "cpu"]
    machine = {
        "cpu": _processor(),
        "cores": usable_cores(),
        "threads": min((pool["num_threads"] for pool in pools), default=None),
        "blas": ", ".join(sorted({f"{pool['internal_api']} {pool['version']}" for pool in pools})) or None,
        "gpu": ", ".join(cards) or None,
        "driver": _first_word("/sys/module/nvidia/version") if cards else None,
        "driver_cuda": discovery.driver_version() if cards else None,
        "cusolver": None,
        "cupy": None,
        **{name: importlib.import_module(name).__version__ for name in ("numpy", "scipy")},
        "python": platform.python_version(),
        "platform": platform.platform(),
    }
    if cards:
        import cupy
        from cupy_backends.cuda.libs import cusolver

        machine.update(cupy=cupy.__version__, cusolver=".".join(map(str, cusolver._getVersion())))
    return machine


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            name, _, value = line.partition(":")
            if name.strip() == "model name" and value.strip() != "unknown":
                return value.strip()
    return platform.machine()


def _first_word(path: str) -> str | None:
    with contextlib.suppress(OSError, IndexError):
        return Path(path).read_text().split()[0]
    return None
