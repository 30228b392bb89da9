"""Bring inputs from the ends of the floating-point range to its middle, and take the result back.

Scaling by a power of two is exact, so methods and checks see the same problem. Only the way back can lose
digits, and that loss is a check of its own.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, Host, double_type, ldexp, relative
from cusolve_cli.backends.operand import DenseOperand, Operand, is_extreme
from cusolve_cli.problem import Check, Outcome, Problem
from cusolve_cli.sources import is_sparse

# In units of ε, as for a solve.
_LOSS_LIMIT = 30
# Sums and products of numbers this many powers of ten from either end of the range can leave it.
_MARGIN = 4


@dataclass(frozen=True)
class Scaling:
    """The even powers of two, (batch, 1), by which A and the second input were multiplied."""

    of_a: Host
    of_second: Host


def in_range(problem: Problem) -> tuple[Problem, Scaling | None]:
    """The problem to compute with. It is the same one, with no scaling, unless an input is extreme."""

    def is_far(operand: Operand | None) -> bool:
        return operand is not None and is_extreme(operand.peak, problem.dtype)

    if not (is_far(problem.a) or is_far(problem.second)):
        return problem, None
    none = np.zeros((problem.a.shape[0], 1), int)
    # Saved factors fix the size of A. Then b goes halfway to it, and X comes out as far on the other side.
    a, of_a = _rescaled(problem.a, none) if is_far(problem.a) and not problem.saved else (problem.a, none)
    target = _middle(a) // 2 if problem.saved else none
    second, of_second = _rescaled(problem.second, target) if problem.second else (None, none)
    scaling, spectrum = Scaling(of_a, of_second), problem.options.command.spectrum
    value_exponents = spectrum and _exponents(problem, scaling)[spectrum.array]
    scaled = dataclasses.replace(problem, a=a, second=second, value_exponents=value_exponents)
    return dataclasses.replace(scaled, matrix_exponents=of_a), scaling


def scale_back(problem: Problem, outcome: Outcome, scaling: Scaling) -> Check:
    """Gives the outcome of the scaled problem the sizes of the given one, and measures what that loses."""
    backend, details = problem.backend, outcome.details
    exponents, loss = _exponents(problem, scaling), np.zeros(problem.a.shape[0])
    if "V" in outcome.arrays:  # Only the vectors of finite real values are normalized by the mass.
        values = outcome.arrays["W"]
        exponents["V"] = exponents["V"] * (np.isfinite(values) & (values.dtype.kind != "c"))
    for name in [name for name in outcome.arrays if name in exponents and exponents[name].any()]:
        scaled = outcome.arrays[name]
        outcome.arrays[name] = given = _times_power(backend, scaled, -exponents[name], name == "LU")
        again = _times_power(backend, given, exponents[name], name == "LU")
        loss = np.maximum(loss, _loss(problem, name, scaled, again, outcome.cutoff is not None))
    for name in exponents.keys() & details.keys():
        details[name] = ldexp(details[name], -exponents[name].reshape(-1, *[1] * (details[name].ndim - 1)))
    if "log_abs_det" in details:
        details["log_abs_det"] -= problem.a.shape[1] * math.log(2) * scaling.of_a[:, 0]
    if "digits" in details:
        details["digits"] = np.fmin(details["digits"], np.floor(-np.log10(loss))).clip(0).astype(int)
    if "error_bound" in details:
        details["error_bound"] += np.finfo(problem.dtype).smallest_subnormal
    return Check("rounding to the range", loss, _LOSS_LIMIT * problem.epsilon)


def edge_of_range(problem: Problem, member: int) -> str | None:
    """What to tell the user, if an input or the result that it implies is at the edge of the precision."""
    command, limits = problem.options.command, np.finfo(problem.dtype)
    # As powers of ten, since the result's size may not fit a float.
    a, second = (np.log10(one.peak[member] if one else 0.0) for one in (problem.a, problem.second))
    sizes = {"The matrix has entries": a, f"{command.second and command.second.noun} has entries": second}
    for name, (of_a, of_second) in command.arrays(problem.options, problem.method.name).items():
        if of_a and of_second:
            subject = f"The {command.spectrum.noun}s are" if command.spectrum else f"{name} has entries"
            sizes[subject] = of_a * a + of_second * second
    least, most = np.log10(limits.tiny) + _MARGIN, np.log10(limits.max) - _MARGIN
    for subject, size in sizes.items():
        if np.isfinite(size) and not least <= size <= most:
            wider = ", or use --precision double" if problem.dtype.char in "fF" else ""
            return (
                f"{subject} of size 1e{round(size):+d}, at or past the end of "
                f"{problem.dtype}'s range. Scale the input{wider}."
            )
    return None


def _exponents(problem: Problem, scaling: Scaling) -> dict[str, Host]:
    """By what power of two each array and detail of the scaled problem is too large."""
    command = problem.options.command
    degrees = {
        **command.arrays(problem.options, problem.method.name),
        "jacobi_residual": (1, 0),
        "residual_norm": (0, 1),
    }
    if command.spectrum:
        degrees |= dict.fromkeys(("error_bound", "shift", "spectrum"), degrees[command.spectrum.array])
    return {
        name: (a * scaling.of_a + second * scaling.of_second).astype(int)
        for name, (a, second) in degrees.items()
    }


def _middle(operand: Operand) -> Host:
    """The exponent halfway between those of the largest row and the smallest."""
    peaks = operand.row_peaks
    least = np.where(peaks > 0, peaks, operand.peak[:, None]).min(axis=1, initial=np.inf)
    return np.asarray((np.frexp(operand.peak)[1] + np.frexp(least)[1])[:, None] // 2)


def _rescaled(operand: Operand, target: Host) -> tuple[Operand, Host]:
    """With its middle at the target. A member whose smallest entries would be rounded stays as it is."""
    backend, exponents = operand.backend, (target - _middle(operand)) // 2 * 2
    if isinstance(operand, DenseOperand):
        array = operand.array
    else:
        from cusolve_cli.backends.sparse import SparseOperand

        if not isinstance(operand, SparseOperand):
            return operand, 0 * exponents
        array = operand.matrix.astype(operand.dtype)
    again = _times_power(backend, _times_power(backend, array, exponents), -exponents)
    exponents = exponents * (_gap(backend, array, again, None).max(axis=1, keepdims=True, initial=0) == 0)
    array = _times_power(backend, array, exponents)
    if isinstance(operand, DenseOperand):
        return DenseOperand(backend, array), exponents
    return operand.beside(array, operand.pattern), exponents


def _times_power(backend: Backend, array: Any, exponents: Host, upper_only: bool = False) -> Any:
    """A stack, host vectors or a sparse matrix times 2 ** exponents, as a new one."""
    if is_sparse(array):
        array = array.copy()
        array.data = ldexp(array.data, exponents.item())
        return array
    if array.ndim == 2:
        return ldexp(array, exponents)
    # In three steps, since the whole factor may not be a float.
    third = exponents // 3
    out: Array = backend.copy(array, double_type(array.dtype), part="upper" if upper_only else None)
    for step in (third, (exponents - third) // 2, (exponents - third + 1) // 2):
        backend.copy(out, into=out, column_scale=np.ldexp(1.0, step))
    if upper_only:
        backend.copy(array[:, 1:], into=out[:, 1:], part="lower", add=True)
    return out if out.dtype == array.dtype else backend.copy(out, array.dtype)


def _gap(backend: Backend, array: Any, other: Any, row_scale: Host | None) -> Host:
    """The largest difference in each column of a stack, or among all the values of anything else."""
    if is_sparse(array):
        array, other = array.data[None], other.data[None]
    if array.ndim == 2:
        return np.asarray(np.abs(np.where(array == other, 0, array - other)).max(1, keepdims=True, initial=0))
    gap = backend.copy(other, into=backend.copy(array), row_scale=-1, add=True)
    return backend.magnitudes(gap, "max", "column", row_scale)


def _loss(problem: Problem, name: str, array: Any, again: Any, is_fit: bool) -> Host:
    """Relative to the largest entry. Each column of X counts alone, scaled as `digits` takes it."""
    backend = problem.backend
    weights = None
    if name == "X":
        weights = problem.a.column_lengths if is_fit else 1 / problem.a.equilibration[1]
    if is_sparse(array) or array.ndim == 2:
        values = np.abs(array.data[None] if is_sparse(array) else array)
        sizes = np.where(np.isinf(values), 0, values).max(axis=1, keepdims=True, initial=0)
    else:
        sizes = backend.magnitudes(array, "max", "column", weights)
        sizes = sizes if name == "X" else sizes.max(axis=1, keepdims=True, initial=0)
    return np.asarray(relative(_gap(backend, array, again, weights), sizes).max(axis=1, initial=0))
