"""Solutions in 700 digits, by mpmath, as a reference that shares nothing with the code under test."""

import mpmath
import numpy as np

DIGITS = 700


def exact_solution(a, b):
    """Of the data as they are stored: least squares if A is tall, and of least norm if it is wide."""
    with mpmath.workdps(DIGITS):
        a, b = as_exact(a), as_exact(b.reshape(len(b), -1))
        if a.shape[0] == a.shape[1]:
            return _eliminate(a, b)
        adjoint = np.conjugate(a).T
        if len(a) > len(adjoint):
            return _eliminate(adjoint @ a, adjoint @ b)
        return adjoint @ _eliminate(a @ adjoint, b)


def as_exact(array):
    return np.array([mpmath.mpmathify(value) for value in array.ravel().tolist()]).reshape(array.shape)


def _eliminate(a, b):
    """mpmath's own solver takes a badly scaled matrix for singular. Raises ZeroDivisionError if A is."""
    n, rows = len(a), np.hstack([a, b])
    for k in range(n):
        pivot = k + np.abs(rows[k:, k]).argmax()
        rows[[k, pivot]] = rows[[pivot, k]]
        rows[k] = rows[k] / rows[k, k]
        others = np.arange(n) != k
        rows[others, k:] -= np.outer(rows[others, k], rows[k, k:])
    return rows[:, n:]
