"""Matrices by kind, in the manner of LAPACK's testers, and a way to run a job and see its verdict."""

import json
import warnings

import numpy as np

import cusolve_cli
from cusolve_cli.errors import InaccurateError

DTYPES = ["float32", "float64", "complex64", "complex128"]
FULL_RANK = ["gaussian", "positive", "graded", "clustered", "identity", "huge", "tiny"]
DEFICIENT = ["singular to rounding", "low rank", "ones", "zeros", "zero row and column"]
FORMS = {"cholesky": "definite", "ldl": "symmetric", "tridiagonal": "hermitian"}
"""The form of matrix that a method of `factor` needs."""


def eps(dtype):
    return float(np.finfo(dtype).eps)


def wide(array):
    """In double, so that a judgement adds no rounding of its own."""
    return np.asarray(array).astype(np.result_type(array.dtype, np.float64))


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def gaussian(shape, dtype="float64", seed=0):
    rng = np.random.default_rng([seed, *shape])
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def orthonormal(m, n, dtype, seed):
    return np.linalg.qr(wide(gaussian((m, n), dtype, seed)))[0]


def extreme(dtype):
    """A magnitude whose square overflows."""
    return 1e25 if eps(dtype) > 1e-10 else 1e200


def spectrum(kind, size, dtype):
    steps = np.linspace(0, 1, size)
    return {
        "graded": (1e4 * eps(dtype)) ** steps,
        "clustered": np.where(steps < 0.5, 1.0, 1 / 15.9),
        "singular to rounding": (eps(dtype) / 10) ** steps,
        "low rank": np.where(np.arange(size) < max(size // 4, 1), 1 + steps, 0),
    }.get(kind)


def matrix(kind, m, n, dtype, form="general", seed=0):
    """`form` is general, symmetric (plain), hermitian or definite."""
    size = min(m, n)
    values = spectrum(kind, size, dtype)
    if values is not None:
        left = orthonormal(m, size, dtype, seed)
        right = orthonormal(n, size, dtype, seed + 1).T if form == "general" else left.T
        signs = (-1.0) ** np.arange(size) if form == "hermitian" else 1
        a = (left * values * signs) @ (right if form == "symmetric" else right.conj())
    elif kind in ("ones", "zeros", "identity"):
        a = {"ones": np.ones, "zeros": np.zeros, "identity": lambda shape: np.eye(*shape)}[kind]((m, n))
    else:
        a = wide(gaussian((m, n), dtype, seed))
        a = np.abs(a) + 0 * a if kind == "positive" else a
        a = a @ adjoint(a) / n + np.eye(n) if form == "definite" else a
    if form != "general":
        a = (a + (a.T if form == "symmetric" else adjoint(a))) / 2
    if kind == "zero row and column":
        a[size // 2], a[:, size // 2] = 0, 0
    return (a * {"huge": extreme(dtype), "tiny": 1 / extreme(dtype)}.get(kind, 1)).astype(dtype)


def run(command, *arrays, **options):
    """The result, also if it is inaccurate. Warnings are left to the report."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cusolve_cli.CusolveWarning)
        try:
            result = getattr(cusolve_cli, command)(*arrays, **options)
        except InaccurateError as error:
            result = error.result
    assert json.loads(json.dumps(result.report, allow_nan=False)) == result.report
    return result


def run_ok(command, *arrays, **options):
    result = run(command, *arrays, **options)
    assert result.report["status"] == "ok", result.report["error"]
    return result
