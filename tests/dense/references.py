"""Eigenvalues and singular values to 120 digits, by mpmath, which shares no code with LAPACK."""

import functools

import mpmath
import numpy as np

DIGITS = 120


def exact(a):
    return mpmath.matrix(np.asarray(a).astype(np.result_type(a.dtype, "d")).tolist())


def _remembered(function):
    """Many tests share a matrix, and differ in their options."""
    known = {}

    @functools.wraps(function)
    def remembering(*arrays):
        key = tuple((array.shape, array.dtype, array.tobytes()) for array in arrays)
        if key not in known:
            known[key] = function(*arrays)
        return known[key].copy()

    return remembering


@_remembered
@mpmath.workdps(DIGITS)
def hermitian_values(a, b=None):
    """Ascending. With a singular mass, A must be definite, and only the finite ones are given."""
    if b is None:
        values = mpmath.eigh(exact(a), eigvals_only=True)
    elif b.diagonal().all():
        values = mpmath.eigh(_reduced(a, b), eigvals_only=True)
    else:
        inverses = sorted(mpmath.eigh(_reduced(b, a), eigvals_only=True))
        values = [1 / value for value in inverses[(b.diagonal() == 0).sum() :]]
    return np.sort([float(value) for value in values])


def _reduced(a, b):
    inverse = mpmath.inverse(mpmath.cholesky(exact(b), tol=0))
    return inverse * exact(a) * inverse.H


@mpmath.workdps(DIGITS)
def general_values(a, b=None):
    matrix = exact(a) if b is None else mpmath.inverse(exact(b)) * exact(a)
    return np.array([complex(value) for value in mpmath.eig(matrix, right=False)])


@_remembered
@mpmath.workdps(DIGITS)
def singular_values(a):
    return np.sort([float(value) for value in mpmath.svd(exact(a), compute_uv=False)])[::-1]
