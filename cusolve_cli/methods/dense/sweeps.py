"""The methods for a whole stack of small matrices. Each takes the stacks as they were read."""

from typing import Any

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host, transposed, unit_scale
from cusolve_cli.methods.dense.svd import best_svd


def solve(backend: Backend, a: Array, b: Array) -> dict[str, Any]:
    x, conditions = backend.sweeps().solve(a, b)
    return {"X": x, "conditions": conditions}


def inverse(backend: Backend, a: Array) -> dict[str, Any]:
    return {"X": backend.sweeps().inverse(a)}


def cholesky(backend: Backend, a: Array) -> dict[str, Any]:
    return {"L": backend.sweeps().cholesky(a)}


def eigh(backend: Backend, a: Array) -> dict[str, Any]:
    return dict(zip("WV", backend.sweeps().eigh(a), strict=True))


def svd(backend: Backend, a: Array) -> dict[str, Any]:
    return dict(zip(("U", "S", "Vh"), backend.sweeps().svd(a), strict=True))


def eigh_by_library(backend: Backend, a: Array) -> dict[str, Any]:
    scale = _scales(backend, a)
    v = backend.copy(transposed(a), conjugate=True, row_scale=scale)
    values, _ = backend.syevd(v)
    backend.normalize_phases(v)
    return {"W": _unscaled(backend, values, scale), "V": v}


def svd_by_library(backend: Backend, a: Array) -> dict[str, Any]:
    scale, is_wide = _scales(backend, a), a.shape[1] < a.shape[2]
    found = best_svd(
        backend, backend.copy(transposed(a) if is_wide else a, conjugate=is_wide, row_scale=scale)
    )
    u, v = (found.v, found.u) if is_wide else (found.u, found.v)
    backend.normalize_phases(v, u)
    return {"U": u, "S": _unscaled(backend, found.s, scale), "Vh": backend.adjoint(v)}


def _scales(backend: Backend, a: Array) -> Host:
    """Zero for a member that is not finite, which the libraries must not see."""
    peaks = backend.magnitudes(a, "max", "matrix")[:, None]
    return np.where(np.isfinite(peaks), unit_scale(peaks), 0)


def _unscaled(backend: Backend, values: Host, scale: Host) -> Array:
    return backend.upload(np.divide(values, scale, out=values, casting="same_kind")[:, :, None])
