"""MKL's PARDISO, through ctypes. It runs on the host's cores."""

import ctypes
import functools
import weakref
from typing import Any

import numpy as np
from scipy import sparse

from cusolve_cli.backends.base import FactorsTooLargeError
from cusolve_cli.backends.direct import catalog
from cusolve_cli.backends.direct.analysis import AnalysingEngine, Analysis, Form, Pivots
from cusolve_cli.backends.direct.protocol import Factors, Pivoting, Symmetry
from cusolve_cli.backends.direct.waiting import interruptibly
from cusolve_cli.backends.layout import Array, Host, transposed
from cusolve_cli.backends.sparse import Csr, Pattern
from cusolve_cli.errors import UnavailableError
from cusolve_cli.memory import format_bytes, host_free_bytes

# The real and the complex matrix type.
_TYPES = {"definite": (2, 4), "hermitian": (-2,), "symmetric": (-2, 6), "general": (11, 13)}
_ANALYSE, _FACTOR, _SOLVE, _FREE = 11, 22, 33, -1
_NO_MEMORY, _ZERO_PIVOT = (-2, -8, -9), (-4, -7)
# Places in `iparm`, counted from 0.
_NO_DEFAULTS, _ORDERING, _USER_ORDER, _SMALL_PIVOT, _SCALING, _TRANSPOSE, _MATCHING = 0, 1, 4, 9, 10, 11, 12
_PERTURBED, _PEAK_KB, _KEPT_KB, _FACTORS_KB, _ENTRIES = 13, 14, 15, 16, 17
_BUNCH_KAUFMAN, _POSITIVES, _NEGATIVES, _SINGLE, _FROM_ZERO = 20, 21, 22, 27, 34
_METIS, _THREADED_METIS = 2, 3
_GIVEN, _RETURNED = 1, 2


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(catalog.libraries("pardiso")[0]))
    except OSError as error:
        raise UnavailableError(f"MKL could not be loaded ({error}). Use --engine superlu.") from error


def version() -> str:
    numbers = np.zeros(16, np.int32)
    _library().MKL_Get_Version(numbers.ctypes)
    return f"{numbers[0]}.{numbers[2]}"


class Pardiso(AnalysingEngine):
    name = "pardiso"

    def analyse(self, matrix: Csr, form: Form, order: Any) -> Analysis:
        return _Analysis(self, matrix, form, order)

    def factor(
        self,
        matrix: Csr,
        symmetry: Symmetry = "general",
        pivoting: Pivoting = "threshold",
        pattern: Pattern | None = None,
    ) -> Factors | None:
        if not (symmetry == "hermitian" and matrix.dtype.kind == "c"):
            return super().factor(matrix, symmetry, pivoting, pattern)
        real, imaginary = matrix.data.real, matrix.data.imag
        blocks = np.stack([real, -imaginary, imaginary, real], axis=1).reshape(-1, 2, 2)
        on_pairs = sparse.bsr_array((blocks, matrix.indices, matrix.indptr), np.multiply(matrix.shape, 2))
        factors = super().factor(on_pairs.tocsr(), symmetry, pivoting)
        return factors and _OnPairs(factors)


class _OnPairs(Factors):
    """Of a complex Hermitian matrix as it acts on pairs of reals.

    PARDISO's own type for it gives no inertia, and in MKL 2026.2 it corrupts memory on small pivots.
    """

    def __init__(self, real: Factors) -> None:
        self._real, self.is_static = real, True
        self.ordering, self.entries, self.perturbed = real.ordering, real.entries, real.perturbed

    def solve(self, b: Array, adjoint: bool = False) -> Array:
        pairs = transposed(np.ascontiguousarray(transposed(b)).view(b.real.dtype))
        return transposed(transposed(self._real.solve(pairs)).view(b.dtype))

    def negatives(self) -> int | None:
        """Each eigenvalue is there twice."""
        count = self._real.negatives()
        return None if count is None or count % 2 else count // 2


class _State:
    """The arguments that every call takes. The library keeps pointers to them."""

    def __init__(self, matrix: Csr, form: Form, order: Host | None, threads: int) -> None:
        self._handle, self.settings, self._threads = np.zeros(64, np.int64), np.zeros(64, np.int64), threads
        self._size, self._type = matrix.shape[0], _TYPES[form.symmetry][form.dtype.kind == "c"]
        self._starts, self._columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
        self.values: Host = np.ascontiguousarray(matrix.data)
        self.order: Host = np.zeros(self._size, np.int64) if order is None else order.copy()

    def call(self, phase: int, b: Host | None = None, x: Host | None = None) -> int:
        """Returns the error. The 64-bit routine is the same under every setting of MKL's interface."""
        library, error = _library(), ctypes.c_int64()

        def number(value: int) -> Any:
            return ctypes.byref(ctypes.c_int64(value))

        library.MKL_Set_Num_Threads_Local(self._threads)
        library.pardiso_64(
            self._handle.ctypes,
            *map(number, (1, 1, self._type, phase, self._size)),
            *(array.ctypes for array in (self.values, self._starts, self._columns, self.order)),
            number(1 if b is None else b.shape[1]),
            self.settings.ctypes,
            number(0),
            *(None if array is None else array.ctypes for array in (b, x)),
            ctypes.byref(error),
        )
        library.MKL_Set_Num_Threads_Local(0)
        return error.value


class _Analysis(Analysis):
    def __init__(self, engine: Pardiso, matrix: Csr, form: Form, order: Host | None) -> None:
        self._backend, self._size, self._dtype = engine.backend, matrix.shape[0], form.dtype
        self._state = state = _State(matrix, form, order, engine.threads)
        is_single, settings = form.dtype.char in "fF", state.settings
        settings[[_NO_DEFAULTS, _BUNCH_KAUFMAN, _FROM_ZERO]] = 1
        settings[_ORDERING] = _THREADED_METIS if engine.threads > 1 else _METIS
        settings[_USER_ORDER] = 0 if form.is_matched else _RETURNED if order is None else _GIVEN
        settings[[_SCALING, _MATCHING]] = form.is_matched
        settings[[_SINGLE, _SMALL_PIVOT, _ENTRIES]] = is_single, 6 if is_single else 13, -1
        weakref.finalize(self, state.call, _FREE).atexit = False
        self._run(_ANALYSE, "ordering")
        self.order = None if form.is_matched else state.order
        self.entries = int(settings[_ENTRIES])
        self.bytes = 1024 * int(settings[_KEPT_KB] + settings[_FACTORS_KB])
        if (needed := 1024 * int(settings[_FACTORS_KB])) > (free := host_free_bytes()):
            raise FactorsTooLargeError(
                self._size, f"{format_bytes(needed)}, and {format_bytes(free)} is free"
            )

    def factor(self, values: Host) -> Pivots | None:
        self._state.values, settings = np.ascontiguousarray(values), self._state.settings
        if not self._run(_FACTOR, "factorization"):
            return None
        is_counted = settings[_POSITIVES] + settings[_NEGATIVES] == self._size
        return Pivots(int(settings[_PERTURBED]), int(settings[_NEGATIVES]) if is_counted else None)

    def solve(self, b: Array, adjoint: bool) -> Array:
        self._backend.routines["PARDISO solve"] = None
        columns = np.asfortranarray(self._backend.download(b)[0], self._dtype)
        x, state = np.empty_like(columns), self._state
        state.settings[_TRANSPOSE] = adjoint and (1 if self._dtype.kind == "c" else 2)
        error = state.call(_SOLVE, columns, x)
        state.settings[_TRANSPOSE] = 0
        if not self._passed(error, "solve"):
            x[...] = np.nan
        return self._backend.upload(x[None])

    def _run(self, phase: int, step: str) -> bool:
        self._backend.routines[f"PARDISO {step}"] = None
        # The call holds on to this analysis, which must not be freed while it runs.
        return self._passed(interruptibly(lambda: self._state.call(phase), len(self._state.values)), step)

    def _passed(self, error: int, step: str) -> bool:
        if error in _NO_MEMORY:
            raise FactorsTooLargeError(self._size, "more memory than PARDISO could get")
        if error and error not in _ZERO_PIVOT:
            raise UnavailableError(f"PARDISO's {step} could not run (error {error}). Use --engine superlu.")
        return not error


ENGINE = Pardiso
