"""Stacks of small matrices on the GPU, by the kernels of the sweep_*.cu files."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from cusolve_cli.backends import sweeps
from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.gpu.arrays import addresses, struct
from cusolve_cli.backends.layout import Array, DType, Host, double_type, real_type
from cusolve_cli.backends.operand import DenseOperand, product, residual
from cusolve_cli.backends.sweeps import Bounds, Figures, Sweeps

_THREADS = 128
# The kernels need up to 11 kB more, of the 48 kB that every card allows.
_SHARED_BYTES = 36_000
_MOST_LIMITS, _VERDICT_BLOCKS = 6, 1024
_STAGED, _JACOBI = ("SOLVE", "INVERSE"), ("EIGH", "SVD")
_JACOBI_UP_TO = 32
# A judge that multiplies matrices loses to cuBLAS beyond the first. That of a solution needs no product.
_JUDGED_UP_TO = 64
_LARGEST_ORDERS = {"SOLVE": _THREADS, **dict.fromkeys(_JACOBI, _JACOBI_UP_TO)}
_NO_BOUNDS = Bounds(0, 0, 0, 0)


def source(task: str, m: int, n: int, dtype: DType) -> str:
    """A task's method and its judge, for one shape and dtype. So each compiles in about a second."""
    types = {"IS_COMPLEX": int(dtype.kind == "c"), "IS_SINGLE": int(dtype.char in "fF")}
    is_fused = _is_fused(task, max(m, n), dtype)
    macros = {task: 1, "M": m, "N": n, "MEMBERS": _block(task, m, n, dtype, False)[1], **types}
    macros["IS_FUSED"] = int(is_fused)
    own = ["jacobi" if task in _JACOBI else "elimination"] * is_fused
    files = (Path(__file__).with_name(f"sweep_{name}.cu") for name in ("common", *own, "judges"))
    lines = [f"#define {name} {value}" for name, value in macros.items()]
    return "\n".join([*lines, *(file.read_text(encoding="utf-8") for file in files)])


def _is_fused(task: str, order: int, dtype: DType) -> bool:
    """Whether one kernel is the method. A thread has registers for a row of 64 reals."""
    return order <= (_JACOBI_UP_TO if task in _JACOBI or dtype.kind == "c" else 64)


@functools.cache
def _block(task: str, m: int, n: int, dtype: DType, is_judge: bool) -> tuple[int, int]:
    """The threads of a member, and how many members a block has the threads and the shared memory for."""
    number, shorter = 16 if dtype.kind == "c" else 8, min(m, n)
    if task in _STAGED and _is_fused(task, n, dtype):
        threads, size = n, n * (n | 1) * number
    elif task in _JACOBI and not is_judge:
        threads, size = -(-shorter // 2), shorter * (((m + n if task == "SVD" else n) | 1) * number + 8)
    else:
        threads, size = max(m, n), 1
    return threads, min(_THREADS // threads, _SHARED_BYTES // size)


@functools.cache
def _module(device: int, task: str, m: int, n: int, dtype: DType) -> Any:
    return cupy.RawModule(code=source(task, m, n, dtype), options=("--std=c++17",))


@functools.cache
def _kernel(module: Any, name: str) -> Any:
    return module.get_function(name)


def _stack(a: Array) -> tuple[int, ...]:
    size = a.itemsize // (2 if a.dtype.kind == "c" else 1)
    return a.data.ptr, *(step // size for step in a.strides)


@functools.lru_cache(maxsize=32)
def _bits(numbers: tuple[float, ...]) -> tuple[int, ...]:
    return tuple(np.array(numbers, float).view(np.int64).tolist())


class GpuSweeps(Sweeps):
    def __init__(self, backend: Backend, index: int) -> None:
        self._backend, self._index = backend, index
        self._last: Any = None
        """The module of the last kernel. Each has `verdict` too."""

    def largest_order(self, kernel: str | None) -> int:
        return _LARGEST_ORDERS.get((kernel or "").upper(), _JUDGED_UP_TO)

    def solve(self, a: Array, b: Array) -> tuple[Array, Figures]:
        conditions = cupy.empty(len(a))
        if _is_fused("SOLVE", a.shape[1], a.dtype):
            self._run("SOLVE", "solve", (a, b, x := cupy.empty(b.shape, a.dtype)), conditions=conditions)
            return x, conditions
        backend, inverse = self._backend, self._inverse_by_library(a)
        x = product(backend, inverse, b)
        for _ in range(2):  # As in the kernel.
            backend.matmul(inverse, residual(DenseOperand(backend, a), x, b), add_to=x)
        self._run("SOLVE", "condition", (a, backend.copy(inverse, a.dtype)), conditions=conditions)
        return backend.copy(x, a.dtype), conditions

    def inverse(self, a: Array) -> Array:
        if not _is_fused("INVERSE", a.shape[1], a.dtype):
            return self._backend.copy(self._inverse_by_library(a), a.dtype)
        self._run("INVERSE", "inverse_of", (a, x := cupy.empty(a.shape, a.dtype)))
        return x

    def _inverse_by_library(self, a: Array) -> Array:
        """In double."""
        backend, factors = self._backend, self._backend.copy(a, double_type(a.dtype))
        inverse = backend.identity(a.shape, factors.dtype)
        backend.getrs(factors, backend.getrf(factors)[0], inverse, adjoint=False)
        return inverse

    def cholesky(self, a: Array) -> Array:
        if not _is_fused("CHOLESKY", a.shape[1], a.dtype):
            self._backend.potrf(lower := self._backend.copy(a))
            return self._backend.copy(lower, part="lower")
        self._run("CHOLESKY", "cholesky", (a, lower := cupy.empty(a.shape, a.dtype)))
        return lower

    def eigh(self, a: Array) -> tuple[Array, Array]:
        w, v = cupy.empty((*a.shape[:2], 1), real_type(a.dtype)), cupy.empty(a.shape, a.dtype)
        self._run("EIGH", "eigh", (a, w, v))
        return w, v

    def svd(self, a: Array) -> tuple[Array, Array, Array]:
        (batch, m, n), k = a.shape, min(a.shape[1:])
        u, vh = cupy.empty((batch, m, k), a.dtype), cupy.empty((batch, k, n), a.dtype)
        self._run("SVD", "svd", (a, u, s := cupy.empty((batch, k, 1), real_type(a.dtype)), vh))
        return u, s, vh

    def judge_solution(self, bounds: Bounds, a: Array, b: Array, x: Array, conditions: Figures) -> Figures:
        rows = len(sweeps.SOLUTION) + b.shape[2]
        return self._run("SOLVE", "judge_solution", (a, b, x), rows, bounds, conditions)

    def judge_inverse(self, bounds: Bounds, a: Array, x: Array) -> Figures:
        return self._run("INVERSE", "judge_inverse", (a, x), len(sweeps.INVERSE), bounds)

    def judge_cholesky(self, bounds: Bounds, a: Array, lower: Array) -> Figures:
        return self._run("CHOLESKY", "judge_cholesky", (a, lower), len(sweeps.CHOLESKY), bounds)

    def judge_eigenpairs(self, bounds: Bounds, a: Array, w: Array, v: Array) -> Figures:
        return self._run("EIGH", "judge_eigenpairs", (a, w, v), len(sweeps.EIGENPAIRS), bounds)

    def judge_triplets(self, bounds: Bounds, a: Array, u: Array, s: Array, vh: Array) -> Figures:
        return self._run("SVD", "judge_triplets", (a, u, s, vh), len(sweeps.TRIPLETS), bounds)

    def verdict(self, figures: Figures, limits: Sequence[float]) -> tuple[Host, Host]:
        members, padded = figures.shape[1], (*limits, *[0] * (_MOST_LIMITS - len(limits)))
        summary, failed = cupy.zeros(_MOST_LIMITS + 1, np.int64), cupy.empty(members, np.int64)
        fields = struct(*addresses(figures, summary, failed), members, len(limits), *_bits(padded))
        _kernel(self._last, "verdict")(
            (min(-(-members // _THREADS), _VERDICT_BLOCKS),), (_THREADS,), (fields,)
        )
        found = summary.get()
        unusual = np.sort(failed[: found[-1]].get()) if found[-1] else np.zeros(0, int)
        return unusual, found[: len(limits)].view(float)

    def _run(
        self,
        task: str,
        name: str,
        stacks: Sequence[Array],
        rows: int = 0,
        bounds: Bounds = _NO_BOUNDS,
        conditions: Figures = None,
    ) -> Figures:
        """A judge has `rows` of figures."""
        (batch, m, n), dtype = stacks[0].shape, stacks[0].dtype
        self._last = _module(self._index, task, m, n, dtype)
        threads, members = _block(task, m, n, dtype, is_judge=rows > 0)
        figures = cupy.empty((rows, batch)) if rows else None
        if not rows:
            self._backend.routines[f"cusolve {name}"] = None
        views = [field for stack in stacks for field in _stack(stack)] + [0] * 4 * (4 - len(stacks))
        fields = struct(*views, *addresses(figures, conditions), batch, stacks[1].shape[2], *_bits(bounds))
        _kernel(self._last, name)((-(-batch // members),), (threads * members,), (fields,))
        return figures
