"""What the iterations for a few eigenpairs share: their guard, and the outcome of what they find."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cusolve_cli.backends.layout import Array, Host, complex_type, real_type
from cusolve_cli.backends.pencil import Pencil
from cusolve_cli.backends.recurrence import threads_for_iterating
from cusolve_cli.krylov.searches import SEARCH_FAILURES
from cusolve_cli.problem import Fault, Outcome, Problem

LOOSER_OR_DENSE = "Try a looser --tol, or --dense with --method auto"


def guarded(problem: Problem, method: Callable[[Problem], Outcome], advice: str = LOOSER_OR_DENSE) -> Outcome:
    """Runs a method on one member. A search that gives up becomes a fault."""
    if problem.second and (unused := (problem.a.row_peaks == 0) & (problem.second.row_peaks == 0)).any():
        message = f"The pencil is singular: row {unused.argmax()} is zero in both A and the mass."
        return Outcome({}, faults={0: Fault(f"{message} Leave out such unknowns.", final=True)})
    try:
        with threads_for_iterating(problem.a):
            return method(problem)
    except SEARCH_FAILURES as error:
        return Outcome({}, faults={0: Fault(f"{error}. {advice}.")})


def pairs_outcome(
    problem: Problem, pencil: Pencil, values: Host, vectors: Array, hermitian: bool, **details: Any
) -> Outcome:
    """From the pencil's units to the problem's. The vectors are a stack of one on the device."""
    dtype = problem.dtype if hermitian else complex_type(problem.dtype)
    values = (values * pencil.unit).astype(real_type(dtype) if hermitian else dtype)
    order = np.lexsort((values.imag, values.real))
    length = np.sqrt(pencil.b.scale) if pencil.b and hermitian else None
    v = problem.backend.copy(vectors, dtype, columns=order[None], row_scale=length)
    if v.size:
        problem.backend.normalize_phases(v)
    outcome = Outcome({"W": values[None, order], "V": v}, details)
    outcome.likely_cause = "Try other selection flags, or --dense with --method auto."
    return outcome


def with_shift(outcome: Outcome, shift: complex) -> Outcome:
    outcome.shift = np.array([complex(shift)])
    outcome.details["shift"] = np.array([[shift.real, shift.imag] if shift.imag else shift.real])
    return outcome
