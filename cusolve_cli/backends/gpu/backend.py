"""The GPU back end: its device, and cuSOLVER's singular value and eigenvalue routines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import cupy
import numpy as np
from cupy_backends.cuda.libs import cusolver

from cusolve_cli.backends import discovery
from cusolve_cli.backends.base import Jacobi, TooLargeError, Triplets
from cusolve_cli.backends.gpu.factorizations import TAIL, GpuFactorizations, cuda_type, uplo
from cusolve_cli.backends.gpu.kernels import kernels
from cusolve_cli.backends.gpu.library import BYTES, INFO, LENGTH, WORK
from cusolve_cli.backends.gpu.loading import MissingRoutineError, require
from cusolve_cli.backends.gpu.routines import JACOBI
from cusolve_cli.backends.layout import Array, Host, complex_type, real_type, with_leading
from cusolve_cli.commands.flags import BATCHED_JACOBI_UP_TO
from cusolve_cli.errors import UnavailableError
from cusolve_cli.memory import format_bytes

_BATCHED_SYEV_UP_TO = 2048
# XsyevBatched fails somewhere between 40,000 and 70,000 members, and its workspace dwarfs small ones.
_MOST_MEMBERS = 32768
_MOST_WORKSPACE = 4 << 30


class GpuBackend(GpuFactorizations):
    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            with cupy.cuda.Device(self.index), np.errstate(all="ignore"):
                yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            free = format_bytes(self.free_bytes())
            raise TooLargeError(f"{self.name} ran out of memory, with {free} free. {error}") from None
        except MemoryError as error:
            raise TooLargeError(f"The host ran out of memory: {error}.") from error
        except (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
            raise UnavailableError(f"{self.name} failed: {error}. Try --device cpu.") from error

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream(self.index).synchronize()

    def free_bytes(self) -> int:
        with cupy.cuda.Device(self.index) as device:
            return int(device.mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def sparse_operand(self, matrix: Any, pattern: Any) -> Any:
        from cusolve_cli.backends.gpu.sparse import GpuSparse

        return GpuSparse(self, matrix, pattern)

    def recurrence(self, a: Any, weights: Host, r: Array, rho: float) -> Any:
        from cusolve_cli.backends.gpu.sparse import GpuRecurrence

        return GpuRecurrence(a, weights, r, rho)

    def prepare_sparse(self) -> None:
        kernels("sparse", self.name)

    @cached_property
    def _misreads_zero_strides(self) -> bool:
        """cuBLAS's batched products are reported to read out of bounds on compute capability 12."""
        return discovery.gpus()[self.index].capability[0] == 12

    def _gemm(self, ops: str, alpha: complex, a: Array, b: Array, beta: complex, out: Array) -> None:
        if self._misreads_zero_strides and out.shape[0] > 1:
            a, b = (self.copy(factor) if factor.strides[0] == 0 else factor for factor in (a, b))
        super()._gemm(ops, alpha, a, b, beta, out)

    def gesvd(self, a: Array, vectors: bool, full: bool) -> Triplets:
        _batch, m, n = a.shape
        s, unconverged = (self.vectors(a, real_type(a.dtype)) for _ in range(2))
        u, vh = self._singular_vectors(a, vectors, full)
        jobs = (ord("N"), ord("N")) if not vectors else (ord("A" if full else "S"), ord("A"))
        arguments = *jobs, m, n, *with_leading(a), s, u, m, vh, n, WORK, LENGTH, unconverged, INFO
        return self._triplets(
            u, s, vh, self.library.solver("gesvd", a.dtype, *arguments, query=(m, n)), vectors
        )

    def gesvdj(self, a: Array, vectors: bool, full: bool, jacobi: Jacobi) -> Triplets:
        batch, m, n = a.shape
        batched = batch > 1 and m <= BATCHED_JACOBI_UP_TO
        s = self.vectors(a, real_type(a.dtype))
        # The routine needs room for the vectors even when it computes none.
        u, v = self._singular_vectors(a, True, full or batched)
        arguments: tuple[object, ...]
        body = m, n, *with_leading(a), s, *with_leading(u), *with_leading(v), *TAIL
        with self._jacobi("gesvdj", jacobi) as (params, note):
            if batched:
                arguments = int(vectors), *body, params, batch
                info = self.library.solver("gesvdjBatched", a.dtype, *arguments, batched=True)
            else:
                arguments = int(vectors), int(not full), *body, params
                info = self.library.solver("gesvdj", a.dtype, *arguments, after_each=note)
        if not vectors:
            return Triplets(None, self.read_vectors(s), None, info)
        return Triplets(u if full else u[:, :, :n], self.read_vectors(s), v, info)

    def syevd(self, a: Array, vectors: bool = True, lower: bool = True) -> tuple[Host, Host]:
        batch, n, _ = a.shape
        w = self.vectors(a, real_type(a.dtype))

        def arguments(members: slice) -> tuple[object, ...]:
            head = self.library.params, int(vectors), uplo(lower), n, cuda_type(a.dtype)
            return *head, *with_leading(a[members]), cuda_type(w.dtype), w[members], cuda_type(a.dtype)

        step, sizes = self._members_a_call(a, arguments(slice(None)))
        if not step:
            info = self.library.solver("Xsyevd", a.dtype, *arguments(slice(None)), BYTES, INFO)
            return self.read_vectors(w), info
        infos = []
        for start in range(0, batch, step):
            count = min(step, batch - start)
            part = *arguments(slice(start, start + count)), BYTES, INFO, count
            known = sizes if count == step else None
            infos.append(self.library.solver("XsyevBatched", a.dtype, *part, sizes=known, batched=True))
        return self.read_vectors(w), np.concatenate(infos)

    def _members_a_call(self, a: Array, arguments: tuple[object, ...]) -> tuple[int, list[int]]:
        """How many members XsyevBatched should take at once, if any, and its workspace for them."""
        batch, n, _ = a.shape
        count = min(batch, _MOST_MEMBERS, (2**31 - 1) // n**2) if n <= _BATCHED_SYEV_UP_TO else 0
        while count > 1:
            try:
                sizes = self.library.workspace_size("XsyevBatched", a.dtype, (*arguments, count), 1)
                if sizes[0] <= _MOST_WORKSPACE and self._has_room_for(sizes[0]):
                    return int(count), sizes
            except MissingRoutineError:
                break
            except TooLargeError:
                pass
            count = -(-count // 2)
        return 0, []

    def _has_room_for(self, size: int) -> bool:
        """Asking the pool is far cheaper than asking the driver."""
        return size <= cupy.get_default_memory_pool().free_bytes() or size <= self.free_bytes() // 2

    def syevj(self, a: Array, vectors: bool, lower: bool, jacobi: Jacobi) -> tuple[Host, Host]:
        batch, n, _ = a.shape
        w = self.vectors(a, real_type(a.dtype))
        arguments = int(vectors), uplo(lower), n, *with_leading(a), w, *TAIL
        with self._jacobi("syevj", jacobi) as (params, note):
            if batch > 1 and n <= BATCHED_JACOBI_UP_TO:
                info = self.library.solver("syevjBatched", a.dtype, *arguments, params, batch, batched=True)
            else:
                info = self.library.solver("syevj", a.dtype, *arguments, params, after_each=note)
        return self.read_vectors(w), info

    def sygvd(self, a: Array, b: Array, problem_type: int, lower: bool) -> tuple[Host, Host]:
        w = self.vectors(a, real_type(a.dtype))
        arguments = problem_type, 1, uplo(lower), a.shape[1], *with_leading(a), *with_leading(b), w, *TAIL
        info = self.library.solver("sygvd", a.dtype, *arguments)
        return self.read_vectors(w), info

    def sygvj(self, a: Array, b: Array, problem_type: int, lower: bool, jacobi: Jacobi) -> tuple[Host, Host]:
        w = self.vectors(a, real_type(a.dtype))
        arguments = problem_type, 1, uplo(lower), a.shape[1], *with_leading(a), *with_leading(b), w, *TAIL
        with self._jacobi("syevj", jacobi) as (params, note):
            info = self.library.solver("sygvj", a.dtype, *arguments, params, after_each=note)
        return self.read_vectors(w), info

    def geev(self, a: Array, vectors: bool) -> tuple[Host, Array, Host]:
        batch, n, _ = a.shape
        w = self.vectors(a, complex_type(a.dtype))
        v = self.empty((batch, n, n) if vectors else (batch, 1, 1), a.dtype)
        kind = cuda_type(a.dtype)
        head = self.library.params, 0, int(vectors), n, kind, *with_leading(a), cuda_type(w.dtype), w
        info = self.library.solver("Xgeev", a.dtype, *head, kind, v, n, kind, v, n, kind, BYTES, INFO)
        return self.read_vectors(w), v if vectors else None, info

    @contextmanager
    def _jacobi(self, family: str, jacobi: Jacobi) -> Iterator[tuple[int, Callable[[], None]]]:
        """cuSOLVER's parameter object for these controls, and a function that notes what a call reported."""
        require(JACOBI[family])
        params = getattr(cusolver, f"create{family.title()}Info")()

        def control(name: str, *arguments: object) -> float:
            return getattr(cusolver, f"x{family}{name}")(*arguments)  # type: ignore[no-any-return]

        def note() -> None:
            jacobi.sweeps.append(int(control("GetSweeps", self.library.solver_handle, params)))
            jacobi.residuals.append(control("GetResidual", self.library.solver_handle, params))

        try:
            control("SetSortEig", params, int(jacobi.sort))
            if jacobi.tolerance is not None:
                control("SetTolerance", params, jacobi.tolerance)
            if jacobi.max_sweeps is not None:
                control("SetMaxSweeps", params, jacobi.max_sweeps)
            yield params, note
        finally:
            getattr(cusolver, f"destroy{family.title()}Info")(params)
