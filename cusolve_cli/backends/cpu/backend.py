"""LAPACK's routines on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from cusolve_cli.backends import base
from cusolve_cli.backends.arrays import adjoint_letter
from cusolve_cli.backends.base import TooLargeError, Triplets
from cusolve_cli.backends.cpu import library
from cusolve_cli.backends.cpu.arrays import CpuArrays
from cusolve_cli.backends.cpu.library import INFO, Scratch, Work, within_core_quota
from cusolve_cli.backends.layout import Array, Host, real_type, typed_name, with_leading
from cusolve_cli.backends.stages import Stages
from cusolve_cli.backends.sweeps import Sweeps
from cusolve_cli.memory import format_bytes, host_free_bytes

WORK = Work()


def _uplo(lower: bool) -> str:
    return "L" if lower else "U"


def _if_complex(a: Array, *arguments: Any) -> tuple[Any, ...]:
    return arguments if a.dtype.kind == "c" else ()


class CpuBackend(CpuArrays, base.Backend):
    def __init__(self) -> None:
        super().__init__()
        self._integer = library.integer_type()

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"), within_core_quota():
                yield
        except MemoryError as error:
            free = format_bytes(self.free_bytes())
            raise TooLargeError(f"The host ran out of memory, with {free} free: {error}.") from error

    def sparse_operand(self, matrix: Any, pattern: Any) -> Any:
        from cusolve_cli.backends.cpu.sparse import CpuSparse

        return CpuSparse(self, matrix, pattern)

    def recurrence(self, a: Any, weights: Host, r: Array, rho: float) -> Any:
        from cusolve_cli.backends.cpu.sparse import CpuRecurrence

        return CpuRecurrence(a, weights, r, rho)

    def sweeps(self) -> Sweeps:
        from cusolve_cli.backends.cpu.sweeps import CpuSweeps

        return CpuSweeps(self)

    def stages(self) -> Stages:
        from cusolve_cli.backends.cpu.stages import CpuStages

        return CpuStages()

    def synchronize(self) -> None:
        """Every call has finished when it returns."""

    def free_bytes(self) -> int:
        return host_free_bytes()

    def _call(self, routine: str, a: Array, *arguments: Any) -> Host:
        name = typed_name(routine, a.dtype)
        self.routines[name] = None
        return library.call(name, a.dtype, *arguments)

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
        modes = "R" if right else "L", _uplo(lower), adjoint_letter(a.dtype, adjoint), "U" if unit else "N"
        self._call("trsm", a, *modes, *b.shape[1:], np.array(1, a.dtype), *with_leading(a), *with_leading(b))

    def potrf(self, a: Array) -> Host:
        return self._call("potrf", a, "L", a.shape[1], *with_leading(a), INFO)

    def potrs(self, a: Array, b: Array) -> None:
        self._call("potrs", a, "L", *b.shape[1:], *with_leading(a), *with_leading(b), INFO)

    def getrf(self, a: Array) -> tuple[Array, Host]:
        _, m, n = a.shape
        pivots = self.vectors(a, self._integer)
        return pivots, self._call("getrf", a, m, n, *with_leading(a), pivots, INFO)

    def getrs(self, a: Array, pivots: Array, b: Array, adjoint: bool) -> None:
        op = adjoint_letter(a.dtype, adjoint)
        self._call("getrs", a, op, *b.shape[1:], *with_leading(a), pivots, *with_leading(b), INFO)

    def laswp(self, b: Array, pivots: Array) -> None:
        self._call("laswp", b, b.shape[2], *with_leading(b), 1, pivots.shape[1], pivots, 1)

    def geqrf(self, a: Array) -> Array:
        _, m, n = a.shape
        tau = self.vectors(a, a.dtype)
        self._call("geqrf", a, m, n, *with_leading(a), tau, WORK, INFO)
        return tau

    def orgqr(self, a: Array, tau: Array) -> None:
        self._call("orgqr", a, *a.shape[1:], tau.shape[1], *with_leading(a), tau, WORK, INFO)

    def ormqr(self, a: Array, tau: Array, c: Array, adjoint: bool) -> None:
        head = "L", adjoint_letter(a.dtype, adjoint), *c.shape[1:], tau.shape[1]
        self._call("ormqr", a, *head, *with_leading(a), tau, *with_leading(c), WORK, INFO)

    def sytrf(self, a: Array, hermitian: bool) -> tuple[Array, Host]:
        pivots = self.vectors(a, self._integer)
        routine = "hetrf" if hermitian and a.dtype.kind == "c" else "sytrf"
        return pivots, self._call(routine, a, "L", a.shape[1], *with_leading(a), pivots, WORK, INFO)

    def sytrs(self, a: Array, pivots: Array, b: Array, hermitian: bool) -> None:
        routine = "hetrs" if hermitian and a.dtype.kind == "c" else "sytrs"
        self._call(routine, a, "L", *b.shape[1:], *with_leading(a), pivots, *with_leading(b), INFO)

    def sytrd(self, a: Array, lower: bool) -> tuple[Host, Host, Array]:
        n = a.shape[1]
        d, e = (self.vectors(a, real_type(a.dtype)) for _ in range(2))
        tau = self.vectors(a, a.dtype)
        self._call("sytrd", a, _uplo(lower), n, *with_leading(a), d, e, tau, WORK, INFO)
        return d[:, :, 0], e[:, :-1, 0], tau

    def orgtr(self, a: Array, tau: Array, lower: bool) -> None:
        self._call("orgtr", a, _uplo(lower), a.shape[1], *with_leading(a), tau, WORK, INFO)

    def ormtr(self, a: Array, tau: Array, c: Array, lower: bool) -> None:
        modes = "L", _uplo(lower), adjoint_letter(a.dtype, True)
        self._call("ormtr", a, *modes, *c.shape[1:], *with_leading(a), tau, *with_leading(c), WORK, INFO)

    def gebrd(self, a: Array) -> tuple[Host, Host, Array, Array]:
        _, m, n = a.shape
        d, e = (self.vectors(a, real_type(a.dtype)) for _ in range(2))
        tau_q, tau_p = (self.vectors(a, a.dtype) for _ in range(2))
        self._call("gebrd", a, m, n, *with_leading(a), d, e, tau_q, tau_p, WORK, INFO)
        return d[:, :, 0], e[:, :-1, 0], tau_q, tau_p

    def orgbr(self, a: Array, tau: Array, left: bool, original: int) -> None:
        self._call(
            "orgbr", a, "Q" if left else "P", *a.shape[1:], original, *with_leading(a), tau, WORK, INFO
        )

    def gesvd(self, a: Array, vectors: bool, full: bool) -> Triplets:
        job = "N" if not vectors else "A" if full else "S"
        return self._svd("gesvd", a, (job, job), _if_complex(a, Scratch("real", 5 * a.shape[2])))

    def gesdd(self, a: Array, vectors: bool, full: bool) -> Triplets:
        _, m, n = a.shape
        if vectors and 4 * n * n + 7 * n >= 2**31 and self._integer.itemsize == 4:
            raise TooLargeError(f"gesdd's workspace for {n} columns is past LAPACK's 32-bit limit.")
        real_length = n * max(5 * n + 7, 2 * m + 2 * n + 1) if vectors else 7 * n
        scratch = (*_if_complex(a, Scratch("real", real_length)), Scratch("int", 8 * n))
        return self._svd("gesdd", a, ("N" if not vectors else "A" if full else "S",), scratch)

    def _svd(self, routine: str, a: Array, jobs: tuple[str, ...], scratch: tuple[Any, ...]) -> Triplets:
        _, m, n = a.shape
        s = self.vectors(a, real_type(a.dtype))
        u, vh = self._singular_vectors(a, jobs[0] != "N", jobs[0] == "A")
        matrices = *with_leading(a), s, *with_leading(u), *with_leading(vh)
        info = self._call(routine, a, *jobs, m, n, *matrices, WORK, *scratch, INFO)
        return self._triplets(u, s, vh, info, jobs[0] != "N")

    def syevd(self, a: Array, vectors: bool = True, lower: bool = True) -> tuple[Host, Host]:
        return self._divide_and_conquer(
            "syevd", a, "V" if vectors else "N", _uplo(lower), a.shape[1], *with_leading(a)
        )

    def sygvd(self, a: Array, b: Array, problem_type: int, lower: bool) -> tuple[Host, Host]:
        modes = problem_type, "V", _uplo(lower)
        return self._divide_and_conquer("sygvd", a, *modes, a.shape[1], *with_leading(a), *with_leading(b))

    def _divide_and_conquer(self, routine: str, a: Array, *arguments: Any) -> tuple[Host, Host]:
        n = a.shape[1]
        if "V" in arguments[:2] and 2 * n * n + 6 * n >= 2**31 and self._integer.itemsize == 4:
            raise TooLargeError(f"{routine}'s workspace for order {n} is past LAPACK's 32-bit limit.")
        w = self.vectors(a, real_type(a.dtype))
        info = self._call(routine, a, *arguments, w, WORK, *_if_complex(a, Work("real")), Work("int"), INFO)
        return w[:, :, 0], info

    def geev(self, a: Array, vectors: bool) -> tuple[Host, Array, Host]:
        batch, n, _ = a.shape
        parts = self._complex_vectors(a)
        v = self.empty((batch, n, n) if vectors else (batch, 1, 1), a.dtype)
        arguments = "N", "V" if vectors else "N", n, *with_leading(a), *parts, v, 1, *with_leading(v)
        info = self._call("geev", a, *arguments, WORK, *_if_complex(a, Scratch("real", 2 * n)), INFO)
        return _joined(parts), v if vectors else None, info

    def ggev(self, a: Array, b: Array) -> tuple[Host, Host, Array, Host]:
        n = a.shape[1]
        parts, beta, v = (self._complex_vectors(a), self.vectors(a, a.dtype), self.empty(a.shape, a.dtype))
        arguments = "N", "V", n, *with_leading(a), *with_leading(b), *parts, beta, v, 1, *with_leading(v)
        info = self._call("ggev", a, *arguments, WORK, *_if_complex(a, Scratch("real", 8 * n)), INFO)
        return _joined(parts), beta[:, :, 0], v, info

    def _complex_vectors(self, a: Array) -> list[Array]:
        """Room for eigenvalues: the real routines give their two parts apart."""
        return [self.vectors(a, a.dtype) for _ in range(1 if a.dtype.kind == "c" else 2)]


def _joined(parts: list[Array]) -> Host:
    values = parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1]
    return np.asarray(values[:, :, 0])
