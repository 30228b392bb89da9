"""A few eigenpairs or singular triplets by ARPACK's Lanczos and Arnoldi methods, always in double."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from cusolve_cli.backends.base import Triplets
from cusolve_cli.backends.layout import Array, DType, Host, complex_type, real_type
from cusolve_cli.backends.pencil import host_product
from cusolve_cli.backends.recurrence import threads_for_iterating
from cusolve_cli.krylov.operators import Inverted, NoConvergenceError
from cusolve_cli.krylov.searches import SEARCH_FAILURES, eigenvalue_search, singular_value_search
from cusolve_cli.methods.dense.svd import svd_arrays
from cusolve_cli.methods.members import member_by_member
from cusolve_cli.problem import Fault, Outcome, Problem


def eig(problem: Problem, invert: bool = False, bounded: bool = False) -> Outcome:
    return member_by_member(problem, lambda member: _guarded(member, lambda one: _eig(one, invert, bounded)))


def svd(problem: Problem) -> Outcome:
    return _guarded(problem, _svd)


def _guarded(problem: Problem, method: Callable[[Problem], Outcome]) -> Outcome:
    try:
        with threads_for_iterating(problem.a):
            return method(problem)
    except SEARCH_FAILURES as error:
        message = f"{error}. Try a looser --tol, or --dense with --method auto."
        return Outcome({}, faults={0: Fault(message)})


def _on_device(problem: Problem, vectors: Host, dtype: DType) -> Array:
    return problem.backend.copy(problem.backend.upload(vectors[None]), dtype)


def _eig(problem: Problem, invert: bool, bounded: bool) -> Outcome:
    backend, count = problem.backend, min(problem.options.selected_count or 1, problem.a.shape[1])
    if problem.second and (unused := (problem.a.row_peaks == 0) & (problem.second.row_peaks == 0)).any():
        message = f"The pencil is singular: row {unused.argmax()} is zero in both A and the mass."
        return Outcome({}, faults={0: Fault(f"{message} Leave out such unknowns.", final=True)})
    found = eigenvalue_search(problem, count, invert, bounded)
    operator, pencil = found.operator, found.operator.pencil
    found.collect(count)
    if len(found.values) < (count if pencil.b is None else 1):
        raise NoConvergenceError(f"Only {len(found.values)} eigenvalues could be found")

    dtype = problem.dtype if operator.hermitian else complex_type(problem.dtype)
    values = (found.values * pencil.unit).astype(real_type(dtype) if operator.hermitian else dtype)
    order = np.lexsort((values.imag, values.real))
    length = np.sqrt(pencil.b.scale.item()) if pencil.b and operator.hermitian else 1
    v = _on_device(problem, found.vectors[:, order] * length, dtype)
    backend.normalize_phases(v)

    details = {"iterations": np.array([operator.products]), "restarts": found.rounds - 1}
    phases = {"products": backend.name, "arpack": "cpu"}
    outcome = Outcome({"W": values[None, order], "V": v})
    if isinstance(operator, Inverted):
        shift = complex(operator.shift * pencil.unit)
        outcome.shift = np.array([shift])
        details["shift"] = np.array([[shift.real, shift.imag] if shift.imag else shift.real])
        phases = {"factor": backend.name} | phases
    outcome.details = details | problem.phases(**phases)
    outcome.likely_cause = "Try other selection flags, or --dense with --method auto."
    return outcome


def _svd(problem: Problem) -> Outcome:
    found = singular_value_search(problem)
    found.collect(problem.options.largest or 1)
    product = host_product(problem.a, found.vectors, problem.is_wide)
    image, values, turns = linalg.svd(product, full_matrices=False)
    u, v = (_on_device(problem, side, problem.dtype) for side in (image, found.vectors @ turns.conj().T))
    u, v = (v, u) if problem.is_wide else (u, v)
    triplets = Triplets(u, values[None].astype(real_type(problem.dtype)), v, np.zeros(1, int))
    details = {"iterations": found.operator.products, "restarts": found.rounds - 1}
    phases = problem.phases(products=problem.backend.name, arpack="cpu")
    return Outcome(svd_arrays(problem, triplets), details | phases)
