"""What this machine offers cusolve, whether it works, and how to install what is missing."""

import dataclasses
import importlib
import importlib.metadata
import importlib.util
import os
import platform
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from cusolve_cli import api
from cusolve_cli.backends.cpu.library import within_core_quota
from cusolve_cli.backends.direct import catalog, engines
from cusolve_cli.backends.discovery import GpuInfo, driver_version, gpus
from cusolve_cli.errors import CusolveError
from cusolve_cli.memory import host_free_bytes, usable_cores
from cusolve_cli.version import VERSION

_CUDA_RELEASES = (13, 12)
# CUDA 13 compiles for no older card, whatever the driver supports.
_LEAST_CAPABILITY_OF_CUDA_13 = (7, 5)
_CUDA_LIBS = ("cublas", "cuda-nvrtc", "cuda-runtime", "cufft", "curand", "cusolver", "cusparse", "nvjitlink")
_CUSOLVER_OF_CUDA_13 = "12."
_LEAST_CUPY = 14
_OPTIONAL = {
    "matplotlib": "--plot",
    "distributed": "--scheduler",
    "hdf5plugin": "HDF5 files compressed with Blosc, LZ4 or Zstandard",
    **catalog.HELPERS,
}
_TRIAL_SIZE = 64


def examine() -> dict[str, Any]:
    """Examine the machine. `problems` keep a device from working, and `optional` is merely not installed."""
    cards, driver = gpus(), driver_version()
    cupy_version, cusolver_version, cupy_error = _cuda_libraries()
    devices = ["cpu", *(f"gpu:{card.index}" for card in cards if cusolver_version)]
    trials = [_trial(device) for device in devices]
    wheels = [name for name in ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x") if _installed(name)]
    problems = gpu_problems(
        driver,
        len(cards),
        cupy_version,
        cupy_error,
        wheels,
        capability=_oldest_capability(cards),
        cusolver_version=cusolver_version,
        cuda_13_wheels=[f"nvidia-{name}" for name in _CUDA_LIBS if _installed(f"nvidia-{name}")],
    )
    missing, missing_for = _missing_routines() if cupy_version else (None, [])
    if not cusolver_version:  # A cuSOLVER that does not load is one problem, and not one for each method.
        missing_for = []
    elif not all(item["optional"] for item in missing_for):
        release = 13 if cusolver_version.startswith(_CUSOLVER_OF_CUDA_13) else 12
        fix = f"pip install --upgrade 'cuda-toolkit[cublas,cudart,cusolver,cusparse,nvrtc]=={release}.*'"
        problems.append({"problem": "The CUDA libraries lack routines that some methods need.", "fix": fix})
    return {
        "version": VERSION,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "cpu": {"cores": usable_cores(), "free_bytes": host_free_bytes()},
        "blas": _blas_libraries(),
        "packages": {name: _installed(name) for name in ("numpy", "scipy", "h5py", *_OPTIONAL)},
        "driver": driver,
        "gpus": [{**dataclasses.asdict(card), "capability": _dotted(card.capability)} for card in cards],
        "cupy": cupy_version,
        "cusolver": cusolver_version,
        "missing_routines": missing,
        "missing_for": missing_for,
        "engines": [_engine(name, bool(cards and cusolver_version)) for name in catalog.ENGINES],
        "solves": trials,
        "problems": problems,
        "optional": [
            {"name": name, "for": purpose, "install": f"pip install {name}"}
            for name, purpose in _OPTIONAL.items()
            if importlib.util.find_spec(name) is None
        ],
    }


def cuda_extra() -> str | None:
    """The extra that fits this machine's driver and cards, or None if there is no GPU that CuPy could use."""
    release = _cuda_release(driver_version(), _oldest_capability(gpus())) if gpus() else None
    return f"cuda{release}" if release else None


def gpu_problems(
    driver: str | None,
    gpu_count: int,
    cupy_version: str | None,
    cupy_error: str | None,
    wheels: list[str],
    *,
    capability: tuple[int, int] | None = None,
    cusolver_version: str | None = None,
    cuda_13_wheels: Sequence[str] = (),
) -> list[dict[str, str | None]]:
    """What keeps cusolve from using a GPU, each with the command that mends it where there is one."""
    release = _cuda_release(driver, capability)
    wanted = f"cupy-cuda{release or _CUDA_RELEASES[0]}x"
    install = f"pip install --upgrade '{wanted}[ctk]>={_LEAST_CUPY}'"
    # CuPy loads CUDA 13's libraries in preference to CUDA 12's, so they must go too.
    unwanted = [*wheels, *(cuda_13_wheels if release == 12 else ())]
    reinstall = f"pip uninstall -y {' '.join(unwanted)} && {install}" if unwanted else install
    has_cuda_13 = "cupy-cuda13x" in wheels or (cusolver_version or "").startswith(_CUSOLVER_OF_CUDA_13)
    problems: dict[str, str | None] = {}
    if driver is None:
        problems["There is no NVIDIA driver. If this machine has an NVIDIA GPU, install its driver."] = None
    elif release is None:
        problems[f"The driver supports CUDA {driver}, and CuPy needs 12 or later. Update it."] = None
    elif not gpu_count and (hidden := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        cause = f"CUDA_VISIBLE_DEVICES is {hidden!r}."
        problems[f"The driver shows no GPU. {cause}"] = "unset CUDA_VISIBLE_DEVICES"
    elif not gpu_count:
        problems["The driver shows no GPU."] = None
    if len(wheels) > 1:
        problems[f"{' and '.join(wheels)} are both installed, and break each other."] = reinstall
    elif has_cuda_13 and release == 12:
        older = f"a driver of CUDA {driver}"
        if capability and capability < _LEAST_CAPABILITY_OF_CUDA_13:
            older = f"a card of compute capability {_dotted(capability)}"
        # Only conda, or a build from source, installs CuPy under its plain name.
        fix = "conda install -c conda-forge cupy cuda-version=12" if wheels == ["cupy"] else reinstall
        problems[f"CuPy uses CUDA 13, which is too new for {older}."] = fix
    elif cupy_error is not None:
        problems[f"CuPy cannot load its CUDA libraries: {cupy_error}"] = reinstall
    elif cupy_version is None:
        problems["CuPy is not installed. A GPU needs it."] = reinstall
    elif int(cupy_version.partition(".")[0]) < _LEAST_CUPY:
        problems[f"CuPy is {cupy_version}, and cusolve needs {_LEAST_CUPY} or later."] = reinstall
    return [{"problem": problem, "fix": fix} for problem, fix in problems.items()]


def _oldest_capability(cards: list[GpuInfo]) -> tuple[int, int] | None:
    return min((card.capability for card in cards), default=None)


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _cuda_release(driver: str | None, capability: tuple[int, int] | None) -> int | None:
    supported = int(driver.partition(".")[0]) if driver else 0
    if capability and capability < _LEAST_CAPABILITY_OF_CUDA_13:
        supported = min(supported, 12)
    return next((release for release in _CUDA_RELEASES if release <= supported), None)


def _cuda_libraries() -> tuple[str | None, str | None, str | None]:
    """CuPy's version, cuSOLVER's version, and why either could not be loaded."""
    if importlib.util.find_spec("cupy") is None:
        return None, None, None
    cupy_version = None
    try:
        cupy_version = importlib.import_module("cupy").__version__
        from cusolve_cli.backends.gpu.loading import cusolver_version

        return cupy_version, _dotted(cusolver_version()), None
    except Exception as error:  # A broken install fails in many ways, and each is a finding.
        lines = [line for line in str(error).splitlines() if line.strip(" =")]
        return cupy_version, None, lines[0].strip() if lines else type(error).__name__


def _missing_routines() -> tuple[list[str], list[dict[str, Any]]]:
    """List the routines that the libraries lack, and again by what they are for."""
    from cusolve_cli.backends.gpu.loading import missing_routines
    from cusolve_cli.backends.gpu.routines import GROUPS

    missing = missing_routines()
    return missing, [
        {"for": group.purpose, "optional": group.optional, "routines": lacking}
        for group in GROUPS
        if (lacking := [symbol for symbol in group.symbols if symbol in missing])
    ]


def _engine(name: str, has_gpu: bool) -> dict[str, Any]:
    """A sparse engine's version, or why it cannot be used. cuDSS is loaded only where it could run."""
    found: dict[str, Any] = {"name": name, "version": None, "problem": None, "install": None}
    if not catalog.is_installed(name):
        install = catalog.install_command(name) if catalog.can_install(name) else None
        return found | {"problem": "not installed", "install": install}
    if name == "cudss" and not has_gpu:
        return found | {"problem": "no usable GPU"}
    try:
        return found | {"version": engines.version(name)}
    except CusolveError as error:
        return found | {"problem": str(error)}


def _installed(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:  # None is the finding.
        return None


def _blas_libraries() -> list[dict[str, Any]]:
    importlib.import_module("scipy.linalg")  # Only a loaded library is listed.
    with within_core_quota():
        pools = threadpool_info()
    return [
        {"name": pool["internal_api"], "version": pool["version"], "threads": pool["num_threads"]}
        for pool in pools
        if pool["user_api"] == "blas"
    ]


def _trial(device: str) -> dict[str, Any]:
    """Run a small solve, which passes cusolve's own check and must also give the answer that is known."""
    n = _TRIAL_SIZE
    a = np.random.default_rng(0).standard_normal((n, n)) + n * np.eye(n)
    known = np.arange(1.0, n + 1)
    trial: dict[str, Any] = {
        "device": device,
        "status": "ok",
        "residual": None,
        "seconds": None,
        "error": None,
    }
    started = time.perf_counter()
    try:
        result = api.solve(a, a @ known, method="lu", device=device)
    except CusolveError as error:
        return {**trial, "status": error.status, "error": str(error)}
    except Exception as error:  # CUDA's errors have no common class.
        return {**trial, "status": "unavailable", "error": f"{type(error).__name__}: {error}"}
    trial.update(residual=result.report["residual"], seconds=time.perf_counter() - started)
    if not np.allclose(result.arrays["X"], known, rtol=1e-10, atol=0):
        trial.update(status="inaccurate", error="The answer differs from the known one.")
    return trial
