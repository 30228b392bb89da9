"""NVIDIA's cuDSS, through ctypes. It orders on the host's cores, and factors and solves on the GPU."""

import ctypes
import functools
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib

from cusolve_cli.backends.base import FactorsTooLargeError
from cusolve_cli.backends.direct import catalog
from cusolve_cli.backends.direct.analysis import AnalysingEngine, Analysis, Form, Pivots
from cusolve_cli.backends.direct.waiting import interruptibly
from cusolve_cli.backends.gpu import loading
from cusolve_cli.backends.gpu.arrays import cuda_type
from cusolve_cli.backends.layout import Array, Host, leading
from cusolve_cli.backends.sparse import Csr
from cusolve_cli.errors import UnavailableError
from cusolve_cli.memory import format_bytes, host_free_bytes

TESTED = (1, 0)
"""The numbers below change from one minor release to the next, so no other is used."""
# The real and the complex matrix type.
_TYPES = {"definite": (3, 4), "hermitian": (1, 2), "symmetric": (1, 1), "general": (0, 0)}
_WHOLE, _UPPER, _INT32 = 0, 2, 10
_ANALYSE, _FACTOR, _SOLVE = 3, 4, 1008
_ALLOCATION_FAILED = 2
# Parameters of a configuration, and of its data.
_MATCHING, _SOLVE_MODE, _HYBRID, _HYBRID_LIMIT, _THREADS, _LEVELS = 3, 4, 11, 12, 14, 17
_INFO, _ENTRIES, _PERTURBED, _INERTIA, _ORDER, _USER_ORDER, _MEMORY = 0, 1, 2, 3, 4, 9, 13
_USER_TREE, _TREE, _INTERRUPT = 21, 22, 23
# Places in the estimates of memory.
_ON_GPU, _LEAST_ON_GPU, _MOST_ON_HOST = 1, 4, 5
# The rest of the card is left for the right-hand sides, or for a basis of eigenvectors.
_USABLE_SHARE = 0.85


@functools.cache
def _path() -> Path:
    """The one for CuPy's release of CUDA, if wheels for several are installed."""
    own = "cu13" if loading.cusolver_version()[0] >= 12 else "cu12"
    return max(catalog.libraries("cudss"), key=lambda path: own in path.parts)


@functools.cache
def _any_library() -> ctypes.CDLL:
    try:
        # It then finds these by name, and shares them with CuPy.
        loading.library("cublas")
        load_nvidia_dynamic_lib("nvrtc")
        return ctypes.CDLL(str(_path()))
    except (OSError, RuntimeError) as error:
        fix = catalog.install_command("cudss")
        raise UnavailableError(f"cuDSS could not be loaded ({error}). Run: {fix}") from error


def _found_version() -> str:
    parts = np.zeros(3, np.int32)
    for index in range(len(parts)):
        _any_library().cudssGetProperty(index, parts[index:].ctypes)
    return ".".join(map(str, parts))


@functools.cache
def library() -> ctypes.CDLL:
    tested = ".".join(map(str, TESTED))
    if not _found_version().startswith(f"{tested}."):
        raise UnavailableError(
            f"cuDSS {_found_version()} is installed, and cusolve is tested only with {tested}. "
            f"Run: {catalog.install_command('cudss')}"
        )
    return _any_library()


def version() -> str:
    library()
    return _found_version()


def _call(name: str, *arguments: Any) -> None:
    status = library()[f"cudss{name}"](*arguments)
    if status == _ALLOCATION_FAILED:
        raise MemoryError(f"cudss{name}")
    if status:
        raise UnavailableError(f"cudss{name} could not run (status {status}). Use --engine superlu.")


def _sized(value: Host) -> tuple[Any, Any]:
    return value.ctypes, ctypes.c_size_t(value.nbytes)


def _address(array: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.data.ptr)


class Cudss(AnalysingEngine):
    name, runs_on_gpu = "cudss", True

    @functools.cached_property
    def handle(self) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        _call("Create", ctypes.byref(handle))
        # The layer needs libgomp. Where that is missing it fails to load, and the ordering takes one core.
        layer = _path().with_name(_path().name.replace("cudss", "cudss_mtlayer_gomp"))
        library().cudssSetThreadingLayer(handle, bytes(layer))
        return handle

    def analyse(self, matrix: Csr, form: Form, order: Any) -> Analysis:
        analysis = _Analysis(self, matrix, form, order, in_host_memory=False)
        needs, order, room = analysis.memory, analysis.order, _USABLE_SHARE * self.backend.free_bytes()
        cupy.get_default_memory_pool().free_all_blocks()  # cuDSS allocates for itself.
        if needs[_ON_GPU] <= room:
            return analysis
        if needs[_LEAST_ON_GPU] > room or needs[_MOST_ON_HOST] > host_free_bytes():
            raise FactorsTooLargeError(
                matrix.shape[0],
                f"{format_bytes(needs[_ON_GPU])} on {self.device}, which has room for {format_bytes(room)}, "
                f"or {format_bytes(needs[_LEAST_ON_GPU])} there and {format_bytes(needs[_MOST_ON_HOST])} on "
                f"the host, which has {format_bytes(host_free_bytes())} free",
            )
        del analysis
        hybrid = _Analysis(self, matrix, form, order, in_host_memory=True)
        hybrid.configure(_HYBRID_LIMIT, max(room, hybrid.memory[_LEAST_ON_GPU]), np.int64)
        return hybrid


class _Analysis(Analysis):
    def __init__(self, engine: Cudss, matrix: Csr, form: Form, order: Any, in_host_memory: bool) -> None:
        self._backend, self._handle, self._size = engine.backend, engine.handle, matrix.shape[0]
        self.in_host_memory = in_host_memory
        cleanup = ExitStack()
        # At exit the driver frees everything, and may be gone before this would run.
        weakref.finalize(self, cleanup.close).atexit = False
        self._config, self._data, self._matrix = (ctypes.c_void_p() for _ in range(3))
        _call("ConfigCreate", ctypes.byref(self._config))
        cleanup.callback(library().cudssConfigDestroy, self._config)
        _call("DataCreate", self._handle, ctypes.byref(self._data))
        cleanup.callback(library().cudssDataDestroy, self._handle, self._data)
        self._arrays = [cupy.asarray(part) for part in (matrix.indptr, matrix.indices, matrix.data)]
        starts, columns, values = map(_address, self._arrays)
        _call(
            "MatrixCreateCsr",
            ctypes.byref(self._matrix),
            *map(ctypes.c_int64, (*matrix.shape, matrix.nnz)),
            *(starts, None, columns, values, _INT32, _INT32, cuda_type(form.dtype)),
            _TYPES[form.symmetry][form.dtype.kind == "c"],
            _WHOLE if form.symmetry == "general" else _UPPER,
            0,
        )
        cleanup.callback(library().cudssMatrixDestroy, self._matrix)
        self._vector = self._backend.zeros((1, self._size, 1), form.dtype)
        self._interrupt = np.zeros(1, np.int32)
        self._analyse(form, order, engine.threads)

    def _analyse(self, form: Form, order: tuple[Host, Host] | None, threads: int) -> None:
        self._set(_INTERRUPT, self._interrupt)
        self.configure(_THREADS, threads)
        self.configure(_HYBRID, self.in_host_memory)
        if not form.is_matched:
            self.configure(_MATCHING, 0)
        for parameter, part in zip((_USER_ORDER, _USER_TREE), order or (), strict=False):
            self._set(parameter, part)
        self._execute(_ANALYSE, "analysis", self._vector)
        self.entries, self.memory = int(self._get(_ENTRIES, 1, np.int64)[0]), self._get(_MEMORY, 16, np.int64)
        self.bytes, self.order = int(self.memory[_ON_GPU]), order
        if order is None and not form.is_matched:
            levels = np.zeros(1, np.int32)
            _call("ConfigGet", self._config, _LEVELS, *_sized(levels), ctypes.byref(ctypes.c_size_t()))
            self.order = self._get(_ORDER, self._size), self._get(_TREE, 2 ** int(levels[0]) - 1)

    def factor(self, values: Host) -> Pivots | None:
        self._arrays[2].set(values)
        self._set(_INFO, np.zeros(1, np.int32))  # After a failure, it would otherwise do nothing.
        self._execute(_FACTOR, "factorization", self._vector)
        if self._get(_INFO, 1).any():
            return None
        inertia = self._get(_INERTIA, 2)
        return Pivots(
            int(self._get(_PERTURBED, 1)[0]), int(inertia[1]) if inertia.sum() == self._size else None
        )

    def solve(self, b: Array, adjoint: bool) -> Array:
        self.configure(_SOLVE_MODE, adjoint and (2 if b.dtype.kind == "c" else 1))
        try:
            return self._execute(_SOLVE, "solve", b)
        finally:
            self.configure(_SOLVE_MODE, 0)

    def configure(self, parameter: int, value: float, dtype: type = np.int32) -> None:
        _call("ConfigSet", self._config, parameter, *_sized(np.array([value], dtype)))

    def _set(self, parameter: int, value: Host) -> None:
        _call("DataSet", self._handle, self._data, parameter, *_sized(value))

    def _get(self, parameter: int, length: int, dtype: type = np.int32) -> Host:
        value: Host = np.zeros(length, dtype)
        _call("DataGet", self._handle, self._data, parameter, *_sized(value), ctypes.byref(ctypes.c_size_t()))
        return value

    def _execute(self, phase: int, step: str, b: Array) -> Array:
        """Returns X, which only a solve fills in."""
        self._backend.routines[f"cuDSS {step}"] = None
        x, stream = self._backend.empty(b.shape, b.dtype), cupy.cuda.get_current_stream()
        _call("SetStream", self._handle, ctypes.c_void_p(stream.ptr))
        with ExitStack() as cleanup:
            blocks = [_described(block, cleanup) for block in (x, b)]
            arguments = self._handle, phase, self._config, self._data, self._matrix, *blocks

            def run_to_its_end() -> None:
                cupy.cuda.runtime.setDevice(b.device.id)  # It may be in another thread.
                _call("Execute", *arguments)
                stream.synchronize()

            try:
                if phase == _SOLVE:
                    _call("Execute", *arguments)
                else:
                    interruptibly(run_to_its_end, self._arrays[2].size, lambda: self._interrupt.fill(1))
            except MemoryError:
                raise FactorsTooLargeError(self._size, "more memory than cuDSS could get") from None
        return x


def _described(block: Array, cleanup: ExitStack) -> ctypes.c_void_p:
    matrix, sizes = ctypes.c_void_p(), map(ctypes.c_int64, (*block.shape[1:], leading(block)))
    _call("MatrixCreateDn", ctypes.byref(matrix), *sizes, _address(block), cuda_type(block.dtype), 0)
    cleanup.callback(library().cudssMatrixDestroy, matrix)
    return matrix


ENGINE = Cudss
