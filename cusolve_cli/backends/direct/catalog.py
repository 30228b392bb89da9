"""Which sparse engines exist, whether each is installed, and about how long it takes. It loads none."""

import functools
import importlib.util
import platform
import site
import sys
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    """An engine. Its times were measured on 2-D and 3-D grids, in seconds."""

    title: str
    install: str
    files: str
    """A pattern for its library, below a folder that packages are installed in."""
    start: float
    """Loading it, once in a process."""
    job: float
    row: float
    entry: float
    cube: float
    """For the cube of the front's width, on one core unless it runs on a GPU."""
    is_threaded: bool = False

    def seconds(self, rows: int, entries: int, front: float, cores: int, factorizations: float = 1) -> float:
        """To order a matrix once, and to factor it so many times."""
        arithmetic = self.entry * entries + self.cube * front**3
        return self.job + self.row * rows + factorizations * arithmetic / (cores if self.is_threaded else 1)


ENGINES = {
    "superlu": Entry("SuperLU", "", "", 0, 0, 1e-6, 4e-7, 1.2e-8),
    "pardiso": Entry("PARDISO", "pip install mkl", "lib/libmkl_rt.so*", 0.2, 0.005, 6e-6, 1e-7, 1.2e-9, True),
    "cudss": Entry(
        "cuDSS",
        "pip install 'nvidia-cudss-cu{cuda}==1.0.*'",
        "lib/libcudss.so.*",
        0.3,
        0.1,
        4e-6,
        1e-8,
        1e-11,
    ),
}
HELPERS = {
    "pymetis": "ordering 3-D meshes for SuperLU",
    "pyamg": "--precondition amg, and the lowest modes of large graphs",
}
"""The other packages of the `sparse` extra, and what each is for."""
LEVELS_FOR_MULTIGRID = 20
"""In a graph of fewer levels its coarse matrices fill in, and Jacobi needs few steps anyway."""


@functools.cache
def libraries(engine: str) -> list[Path]:
    """As pip or conda installs them. NVIDIA's wheels have a folder for each release of CUDA."""
    wheels = [folder for entry in sys.path for folder in sorted(Path(entry, "nvidia").glob("cu[0-9]*"))]
    folders = [*wheels, *map(Path, (*sys.path, sys.prefix, site.getuserbase()))]
    return [path for folder in folders for path in sorted(folder.glob(ENGINES[engine].files))]


def is_installed(name: str) -> bool:
    """Of an engine, or of one of `HELPERS`."""
    if name in HELPERS:
        return importlib.util.find_spec(name) is not None
    return not ENGINES[name].files or bool(libraries(name))


def can_install(engine: str) -> bool:
    """Both libraries are looked for as Linux names them, and MKL exists only for x86."""
    return sys.platform == "linux" and (engine != "pardiso" or platform.machine() == "x86_64")


def install_command(engine: str) -> str:
    """cuDSS has to be for the release of CUDA that CuPy is for."""
    from importlib.metadata import distributions

    return ENGINES[engine].install.format(cuda=12 if any(distributions(name="cupy-cuda12x")) else 13)


def step_seconds(rows: int, entries: int, vector_passes: float, on_gpu: bool) -> float:
    """For one step of an iteration, to set against an engine: a product, and some passes over a vector."""
    # On a GPU each pass is a kernel to launch.
    fixed, each = (8e-6 * vector_passes, 8e-12) if on_gpu else (2e-5, 1.1e-9)
    return fixed + each * (entries + vector_passes * rows)
