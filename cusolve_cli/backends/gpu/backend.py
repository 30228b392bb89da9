"""cuSOLVER's routines on the GPU. A stack takes a batched routine where that wins, or a loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import cupy
import numpy as np
from cupy_backends.cuda.libs import cusolver

from cusolve_cli.backends import base, discovery
from cusolve_cli.backends.arrays import adjoint_letter
from cusolve_cli.backends.base import Jacobi, TooLargeError, Triplets
from cusolve_cli.backends.gpu.arrays import LOWER, OPS, UPPER, GpuArrays, cuda_type, kernels
from cusolve_cli.backends.gpu.library import BYTES, INFO, LENGTH, WORK, Pointers
from cusolve_cli.backends.gpu.loading import MissingRoutineError, cusolver_version, require
from cusolve_cli.backends.gpu.panels import getrf_in_panels
from cusolve_cli.backends.gpu.routines import HERMITIAN_LDL, JACOBI
from cusolve_cli.backends.gpu.stages import GpuStages
from cusolve_cli.backends.gpu.sweeps import GpuSweeps
from cusolve_cli.backends.layout import Array, Host, complex_type, leading, real_type, with_leading
from cusolve_cli.backends.stages import Stages
from cusolve_cli.backends.sweeps import Sweeps
from cusolve_cli.commands.flags import BATCHED_JACOBI_UP_TO
from cusolve_cli.errors import UnavailableError
from cusolve_cli.memory import format_bytes

LEFT, RIGHT = 0, 1
TAIL = WORK, LENGTH, INFO
_INT32 = np.dtype(np.int32)
_PANEL = 32
_UNBLOCKED_UP_TO = 96
# Older libraries are reported to overflow in Xgetrf's pivoting past this, and getrf may share that code.
_MOST_PIVOTED_ENTRIES = 2**31 - 1
_PIVOTING_MENDED_IN = (12, 4, 2)
_BATCHED_SYEV_UP_TO = 2048
# XsyevBatched fails somewhere between 40,000 and 70,000 members, and its workspace dwarfs small ones.
_MOST_MEMBERS = 32768
_MOST_WORKSPACE = 4 << 30


def uplo(lower: bool) -> int:
    return LOWER if lower else UPPER


def _op(a: Array, adjoint: bool) -> int:
    return OPS[adjoint_letter(a.dtype, adjoint)]


def _batching_wins(a: Array, rows_per_member: int, largest: int) -> bool:
    """A batched routine gives each member one block of threads, so large members need to be many."""
    batch, m, n = a.shape
    return bool(batch > 1 and min(m, n) <= largest and max(m, n) <= max(32, rows_per_member * batch))


def _lu_is_batched(a: Array) -> bool:
    return bool(a.shape[1] == a.shape[2]) and _batching_wins(a, 16, 512)


def _require_32_bit(routine: str, a: Array) -> None:
    if a[0].size >= 2**31:
        raise TooLargeError(f"cuSOLVER's {routine} takes fewer than 2³¹ entries, and this has {a[0].size:,}.")


class GpuBackend(GpuArrays, base.Backend):
    def __init__(self, index: int) -> None:
        super().__init__(index)
        rates = discovery.peak_flops(index, True), discovery.peak_flops(index, False)
        self.has_fast_doubles = discovery.has_fast_doubles(*rates)
        self._sweeps = GpuSweeps(self, index)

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

    def stages(self) -> Stages:
        return GpuStages(self)

    def sweeps(self) -> Sweeps:
        return self._sweeps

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

    def trsm(
        self,
        a: Array,
        b: Array,
        *,
        lower: bool,
        adjoint: bool = False,
        unit: bool = False,
        right: bool = False,
    ) -> None:
        batch = a.shape[0]
        head = (
            RIGHT if right else LEFT,
            uplo(lower),
            _op(a, adjoint),
            int(unit),
            *b.shape[1:],
            np.array(1, a.dtype),
        )
        if _batching_wins(a, 64, 1024):
            self.library.blas(
                "trsmBatched", a.dtype, *head, Pointers(a), leading(a), Pointers(b), leading(b), batch
            )
        else:
            self.library.blas("trsm", a.dtype, *head, *with_leading(a), *with_leading(b), members=batch)

    def potrf(self, a: Array) -> Host:
        batch, n, _ = a.shape
        if _batching_wins(a, 32, 1024):
            arguments = LOWER, n, Pointers(a), leading(a), INFO, batch
            return self.library.solver("potrfBatched", a.dtype, *arguments, batched=True)
        return self.library.solver("potrf", a.dtype, LOWER, n, *with_leading(a), *TAIL)

    def potrs(self, a: Array, b: Array) -> None:
        batch, n, columns = b.shape
        if not _batching_wins(a, 32, 1024):
            self.library.solver("potrs", a.dtype, LOWER, n, columns, *with_leading(a), *with_leading(b), INFO)
        elif columns == 1:
            arguments = LOWER, n, 1, Pointers(a), leading(a), Pointers(b), leading(b), INFO, batch
            self.library.solver("potrsBatched", a.dtype, *arguments, batched=True)
        else:
            self.trsm(a, b, lower=True)
            self.trsm(a, b, lower=True, adjoint=True)

    def getrf(self, a: Array) -> tuple[Array, Host]:
        batch, m, n = a.shape
        width = max(_MOST_PIVOTED_ENTRIES // leading(a), 1)
        if n > width and cusolver_version() < _PIVOTING_MENDED_IN:
            return getrf_in_panels(self, a, width)
        pivots = self.vectors(a, _INT32)
        if _lu_is_batched(a):
            info = self.empty((batch, 1, 1), _INT32)
            self.library.blas("getrfBatched", a.dtype, n, Pointers(a), leading(a), pivots, info, batch)
            return pivots, self.read_vectors(info)[:, 0]
        return pivots, self.library.solver("getrf", a.dtype, m, n, *with_leading(a), WORK, pivots, INFO)

    def getrs(self, a: Array, pivots: Array, b: Array, adjoint: bool) -> None:
        head = _op(a, adjoint), *b.shape[1:]
        if _lu_is_batched(a):
            self._batched_blas(
                "getrsBatched", a, *head, Pointers(a), leading(a), pivots, Pointers(b), leading(b)
            )
        else:
            self.library.solver("getrs", a.dtype, *head, *with_leading(a), pivots, *with_leading(b), INFO)

    def laswp(self, b: Array, pivots: Array) -> None:
        self.library.solver("laswp", b.dtype, b.shape[2], *with_leading(b), 1, pivots.shape[1], pivots, 1)

    def geqrf(self, a: Array) -> Array:
        _, m, n = a.shape
        _require_32_bit("geqrf", a)
        tau = self.vectors(a, a.dtype)
        if _batching_wins(a, 8, 512):
            self._batched_geqrf(a, tau)
        else:
            self.library.solver(
                "geqrf", a.dtype, m, n, *with_leading(a), tau, *TAIL, query=(m, n, *with_leading(a))
            )
        return tau

    def _batched_geqrf(self, a: Array, tau: Array) -> None:
        """cuBLAS's routine is unblocked, so it gets one panel at a time, and products do the rest."""
        _, m, n = a.shape
        width = _PANEL if n > _UNBLOCKED_UP_TO else n
        for start in range(0, min(m, n), width):
            stop = start + width
            panel, scalars = a[:, start:, start:stop], tau[:, start:stop]
            self._batched_blas(
                "geqrfBatched", a, *panel.shape[1:], Pointers(panel), leading(a), Pointers(scalars)
            )
            if stop < n:
                self._reflect(panel, scalars, a[:, start:, stop:], adjoint=True)

    def orgqr(self, a: Array, tau: Array) -> None:
        if _batching_wins(a, 64, 1024):
            q = self.identity(a.shape, a.dtype)
            self._reflect(a, tau, q, False)
            self.copy(q, into=a)
        else:
            _require_32_bit("orgqr", a)
            self.library.solver("orgqr", a.dtype, *a.shape[1:], tau.shape[1], *with_leading(a), tau, *TAIL)

    def ormqr(self, a: Array, tau: Array, c: Array, adjoint: bool) -> None:
        if _batching_wins(a, 64, 1024):
            self._reflect(a, tau, c, adjoint)
        else:
            head = LEFT, _op(a, adjoint), *c.shape[1:], tau.shape[1]
            self.library.solver("ormqr", a.dtype, *head, *with_leading(a), tau, *with_leading(c), *TAIL)

    def _reflect(self, a: Array, tau: Array, c: Array, adjoint: bool) -> None:
        """ormqr for a stack: Q = I − V·T·Vᴴ, where T⁻¹ is VᴴV's upper triangle with 1/τ on its diagonal."""
        scalars = self.read_vectors(tau)
        used = scalars != 0
        v = self.copy(a[:, :, : tau.shape[1]], part="lower", column_scale=used)
        self.set_diagonal(v, used)
        inverse_t = self.matmul(v, v, adjoint_a=True)
        # Re 1/τ is ‖v‖²/2. Taken so, Q is unitary even where the norm of a negligible column underflowed.
        inverses = 1 / np.where(used, scalars, 1)
        halves = np.where(used, self.diagonal(inverse_t).real / 2, 1)
        self.set_diagonal(inverse_t, halves + (inverses - inverses.real))
        weights = self.matmul(v, c, adjoint_a=True)
        self.trsm(inverse_t, weights, lower=False, adjoint=adjoint)
        self.matmul(v, weights, factor=-1, add_to=c)

    def _batched_blas(self, routine: str, a: Array, *arguments: object) -> None:
        """These routines report a bad argument in one integer on the host."""
        info = np.zeros(1, np.int32)
        self.library.blas(routine, a.dtype, *arguments, info, a.shape[0])
        if info[0] != 0:
            raise TooLargeError(f"cuBLAS's {routine} refused its argument {-info[0]}.")

    def sytrf(self, a: Array, hermitian: bool) -> tuple[Array, Host]:
        if hermitian and a.dtype.kind == "c":
            return self._hetrf(a)
        n = a.shape[1]
        _require_32_bit("sytrf", a)
        pivots = self.vectors(a, _INT32)
        info = self.library.solver(
            "sytrf", a.dtype, LOWER, n, *with_leading(a), pivots, *TAIL, query=(n, *with_leading(a))
        )
        # Xsytrs takes 64-bit pivots.
        return self.upload(self.download(pivots).astype(np.int64)), info

    def _hetrf(self, a: Array) -> tuple[Array, Host]:
        require(HERMITIAN_LDL)
        kind, pivots = cuda_type(a.dtype), self.vectors(a, np.dtype(np.int64))
        arguments = self.library.params, LOWER, a.shape[1], kind, *with_leading(a), pivots, kind, BYTES, INFO
        return pivots, self.library.solver("Xhetrf", a.dtype, *arguments)

    def sytrs(self, a: Array, pivots: Array, b: Array, hermitian: bool) -> None:
        kind = cuda_type(a.dtype)
        arguments = LOWER, *b.shape[1:], kind, *with_leading(a), pivots, kind, *with_leading(b), BYTES, INFO
        if hermitian and a.dtype.kind == "c":
            self.library.solver("Xhetrs", a.dtype, self.library.params, *arguments)
        else:
            self.library.solver("Xsytrs", a.dtype, *arguments)

    def sytrd(self, a: Array, lower: bool) -> tuple[Host, Host, Array]:
        batch, n, _ = a.shape
        d, e = (self.vectors(a, real_type(a.dtype)) for _ in range(2))
        tau = self.zeros((batch, n, 1), a.dtype)
        self.library.solver("sytrd", a.dtype, uplo(lower), n, *with_leading(a), d, e, tau, *TAIL)
        return self.read_vectors(d), self.read_vectors(e)[:, :-1], tau

    def orgtr(self, a: Array, tau: Array, lower: bool) -> None:
        self.library.solver("orgtr", a.dtype, uplo(lower), a.shape[1], *with_leading(a), tau, *TAIL)

    def ormtr(self, a: Array, tau: Array, c: Array, lower: bool) -> None:
        head = LEFT, uplo(lower), _op(a, True), *c.shape[1:]
        self.library.solver("ormtr", a.dtype, *head, *with_leading(a), tau, *with_leading(c), *TAIL)

    def gebrd(self, a: Array) -> tuple[Host, Host, Array, Array]:
        batch, m, n = a.shape
        _require_32_bit("gebrd", a)
        d, e = (self.vectors(a, real_type(a.dtype)) for _ in range(2))
        tau_q, tau_p = (self.zeros((batch, n, 1), a.dtype) for _ in range(2))
        self.library.solver("gebrd", a.dtype, m, n, *with_leading(a), d, e, tau_q, tau_p, *TAIL, query=(m, n))
        return self.read_vectors(d), self.read_vectors(e)[:, :-1], tau_q, tau_p

    def orgbr(self, a: Array, tau: Array, left: bool, original: int) -> None:
        self.library.solver(
            "orgbr", a.dtype, LEFT if left else RIGHT, *a.shape[1:], original, *with_leading(a), tau, *TAIL
        )

    def gesvd(self, a: Array, vectors: bool, full: bool) -> Triplets:
        _, m, n = a.shape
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
        values = self.read_vectors(w)
        if (values[:, :-1] > values[:, 1:]).any():  # cuSOLVER 12.4.2 can leave some of them out of order.
            order = np.argsort(values, axis=1, kind="stable")
            values = np.take_along_axis(values, order, 1)
            self.copy(self.copy(a, columns=order), into=a)
        return values, np.concatenate(infos)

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
