"""Which eigenvalues a selection wants. Methods, checks and the final cut all ask here."""

import numpy as np

from cusolve_cli.backends.grading import is_semidefinite
from cusolve_cli.backends.layout import Host
from cusolve_cli.problem import Problem

BY_MODULUS = (
    "The problem is not Hermitian, so the values were chosen by modulus. They are real, and --by real, which "
    "counts their sign, may choose others."
)
# In units of √ε, which is how far rounding can split a double value.
_REAL_WITHIN = 8


def is_algebraic(problem: Problem, real_values: bool = False) -> Host:
    """(batch, 1): whether --smallest and --largest go by the real part, and not by the modulus.

    `real_values` says that a Hermitian method succeeded, which spares factoring the mass.
    """
    by, batch = problem.options.by, problem.a.shape[0]
    if by is not None:
        return np.full((batch, 1), by == "real")
    return np.ones((batch, 1), bool) if real_values else has_real_spectrum(problem)[:, None]


def has_real_spectrum(problem: Problem) -> Host:
    """Whether each member is Hermitian, and its mass semidefinite, to the digits that a file may hold."""
    if problem.structure.nearly_hermitian and problem.second is not None:
        return is_semidefinite(problem.second)
    return np.full(problem.a.shape[0], problem.structure.nearly_hermitian)


def are_real(problem: Problem, w: Host) -> Host:
    """Whether all the values of each member are real to rounding."""
    sizes = np.maximum(np.abs(w), np.median(np.nan_to_num(np.abs(w), posinf=0), axis=1, keepdims=True))
    return np.asarray((np.abs(w.imag) <= _REAL_WITHIN * problem.epsilon**0.5 * sizes).all(axis=1))


def distances(problem: Problem, w: Host, algebraic: Host | None = None) -> Host:
    """A selection keeps the values for which this is least. Infinite ones come last."""
    if problem.near is not None:
        found = np.abs(w - problem.near)
    else:
        algebraic = is_algebraic(problem, w.dtype.kind != "c") if algebraic is None else algebraic
        found = np.where(algebraic, w.real, np.abs(w)) * (-1 if problem.options.largest else 1)
    return np.asarray(np.where(np.isinf(w), np.inf, found))


def best(problem: Problem, w: Host, count: int, algebraic: Host | None = None) -> Host:
    """The places of the `count` values that are wanted most, ascending."""
    return np.sort(np.argsort(distances(problem, w, algebraic), axis=1, kind="stable")[:, :count], axis=1)


def kept(problem: Problem, w: Host) -> Host:
    """A mask of the finite values that the result will hold."""
    count = problem.options.selected_count
    mask = np.full(w.shape, count is None)
    if count is not None:
        np.put_along_axis(mask, best(problem, w, count), True, 1)
    return np.asarray(mask & np.isfinite(w))


def needs_vectors(problem: Problem) -> bool:
    """Even under --values-only, only the vectors show if a general or a badly scaled value is right."""
    options = problem.options
    if problem.wants_vectors or options.check == "none":
        return problem.wants_vectors
    return not problem.structure.hermitian or bool(options.selected_count and problem.a.is_graded().any())
