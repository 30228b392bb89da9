"""MINRES, BiCGSTAB and preconditioned conjugate gradients for one right-hand side, on either device.

They update their vectors in place, which is up to twice as fast as SciPy's. The caller stops them.
"""

import math
from collections.abc import Callable, Iterator

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array

Linear = Callable[[Array], Array]
"""From a vector to a new one."""
Steps = Iterator[float]
"""Each step adds to x, and yields its own estimate of the residual, relative to r. A breakdown ends them."""


def minres(backend: Backend, times: Linear, precondition: Linear, x: Array, r: Array) -> Steps:
    """Paige and Saunders (1975): Lanczos' recurrence, with a rotation a step that factors its matrix."""
    v, z = r, precondition(r)
    v_before, w_before, w = (backend.zeros(r.shape, r.dtype) for _ in range(3))
    first = beta = beta_before = _root(backend.dot(v, z))
    cosine_before, cosine, sine_before, sine, share = 1.0, 1.0, 0.0, 0.0, 1.0
    while beta > 0:
        backend.rescale(z, 1 / beta)
        v_next = times(z)
        alpha = backend.dot(z, v_next).real
        backend.add_multiple(v_next, -alpha / beta, v)
        backend.add_multiple(v_next, -beta / beta_before, v_before)
        z_next = precondition(v_next)
        beta_next = _root(backend.dot(v_next, z_next))
        unrotated = cosine * alpha - cosine_before * sine * beta
        if not (pivot := math.hypot(unrotated, beta_next)) > 0:
            return
        backend.add_multiple(z, -sine_before * beta, w_before)
        backend.add_multiple(z, -sine * alpha - cosine_before * cosine * beta, w)
        backend.rescale(z, 1 / pivot)
        cosine_before, cosine, sine_before, sine = cosine, unrotated / pivot, sine, beta_next / pivot
        backend.add_multiple(x, cosine * share * first, z)
        v_before, v, w_before, w, z = v, v_next, w, z, z_next
        beta_before, beta, share = beta, beta_next, -sine * share
        yield abs(share)


def bicgstab(backend: Backend, times: Linear, precondition: Linear, x: Array, r: Array) -> Steps:
    """Van der Vorst (1992), preconditioned from the right."""
    shadow, p = backend.copy(r), backend.copy(r)
    rho = first = backend.dot(r, r)
    while True:
        step = precondition(p)
        image = times(step)
        if not abs(slope := backend.dot(shadow, image)) > 0:
            return
        alpha = rho / slope
        backend.add_multiple(x, alpha, step)
        backend.add_multiple(r, -alpha, image)
        step = precondition(r)
        second_image = times(step)
        if not (square := backend.dot(second_image, second_image).real) > 0:
            return
        omega = backend.dot(second_image, r) / square
        backend.add_multiple(x, omega, step)
        backend.add_multiple(r, -omega, second_image)
        yield _root(backend.dot(r, r) / first)
        rho_before, rho = rho, backend.dot(shadow, r)
        if not (abs(rho) > 0 and abs(omega) > 0):
            return
        backend.add_multiple(p, -omega, image)
        backend.rescale(p, rho / rho_before * alpha / omega)
        backend.add_multiple(p, 1, r)


def conjugate_gradients(backend: Backend, times: Linear, precondition: Linear, x: Array, r: Array) -> Steps:
    """With Jacobi's preconditioner, `Backend.recurrence` is faster."""
    p = precondition(r)
    rho = first = backend.dot(r, p).real
    while rho > 0:
        image = times(p)
        if not (curvature := backend.dot(p, image).real) > 0:
            return
        backend.add_multiple(x, rho / curvature, p)
        backend.add_multiple(r, -rho / curvature, image)
        p_before, p = p, precondition(r)
        rho_before, rho = rho, backend.dot(r, p).real
        backend.add_multiple(p, rho / rho_before, p_before)
        yield _root(rho / first)


def _root(square: complex) -> float:
    """NaN if a preconditioner that is not definite has made the square negative."""
    return math.sqrt(square.real) if square.real >= 0 else math.nan
