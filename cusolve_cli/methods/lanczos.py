"""A few eigenpairs or singular triplets by ARPACK's Lanczos and Arnoldi methods, always in double."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from cusolve_cli import wanted
from cusolve_cli.backends.base import Triplets
from cusolve_cli.backends.layout import Array, DType, Host, complex_type, real_type
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.backends.pencil import Pencil, host_product
from cusolve_cli.backends.recurrence import threads_for_iterating
from cusolve_cli.methods import spectral_transforms as transforms
from cusolve_cli.methods.arpack import NoConvergenceError, Operator
from cusolve_cli.methods.deflation import Deflation
from cusolve_cli.methods.effort import Effort
from cusolve_cli.methods.members import member_by_member
from cusolve_cli.methods.svd import svd_arrays
from cusolve_cli.problem import Fault, Outcome, Problem

_CHECK_SEED = 2**31
# Each product comes with ARPACK's passes over its basis. Shift-invert takes a few factorizations, and solves.
_VECTOR_PASSES = 60
_FACTORIZATIONS = 6


def eig(problem: Problem, method: str) -> Outcome:
    return member_by_member(problem, lambda member: _guarded(member, _eig))


def svd(problem: Problem, method: str) -> Outcome:
    return _guarded(problem, _svd)


def _guarded(problem: Problem, method: Callable[[Problem], Outcome]) -> Outcome:
    try:
        with threads_for_iterating(problem.a):
            return method(problem)
    except (NoConvergenceError, linalg.LinAlgError) as error:
        message = f"{str(error).rstrip('.')}. Try a looser --tol, or --dense with --method auto."
        return Outcome({}, faults={0: Fault(message)})


def _tolerance(problem: Problem) -> float:
    """Single precision gets more than it needs, so that close values are still told apart."""
    return (problem.options.tol or 0) / 100 or min(4 * problem.epsilon, 1e-11)


def _on_device(problem: Problem, vectors: Host, dtype: DType) -> Array:
    return problem.backend.copy(problem.backend.upload(vectors[None]), dtype)


def _operator(problem: Problem, count: int, algebraic: bool) -> Operator:
    options, mass = problem.options, problem.second
    is_definite = mass is None or (
        problem.structure.nearly_hermitian and transforms.is_semidefinite(Pencil(mass, None))
    )
    hermitian = problem.structure.hermitian and is_definite
    by_real_part = algebraic and problem.near is None
    pencil = Pencil(problem.a, mass, negated=by_real_part and bool(options.largest))
    if problem.near is not None or (options.smallest and not by_real_part):
        target = 0j if problem.near is None else problem.near.item()
        return transforms.near(pencil, hermitian, target / pencil.unit, count)
    if not by_real_part:
        return transforms.Plain(pencil, hermitian)
    if not (problem.structure.nearly_hermitian and is_definite):
        if mass:
            raise NoConvergenceError("Arnoldi cannot order the values of this pencil by their real part.")
        return transforms.Reflected(pencil, hermitian)
    # A dense matrix costs no more to factor than a few hundred products do.
    if (
        mass
        or problem.variant == "shift-invert"
        or (options.smallest and isinstance(problem.a, DenseOperand))
    ):
        return transforms.lowest(pencil, hermitian, count)
    operator = transforms.Reflected(pencil, hermitian)
    if problem.variant == "bounded":
        operator.effort = Effort(problem.a, _VECTOR_PASSES, False, _FACTORIZATIONS)
    return operator


def _next_best(problem: Problem, found: Deflation, vectors: Host) -> float:
    """NaN, which fails the check, if the search does not converge."""
    found.operator.effort = None
    try:
        with threads_for_iterating(problem.a):
            return found.best_left_out(vectors.astype(np.result_type(vectors.dtype, "d")), _CHECK_SEED)
    except (NoConvergenceError, linalg.LinAlgError):
        return np.nan


def _eig(problem: Problem) -> Outcome:
    backend, count = problem.backend, min(problem.options.selected_count or 1, problem.a.shape[1])
    if problem.second and (unused := (problem.a.row_peaks == 0) & (problem.second.row_peaks == 0)).any():
        message = f"The pencil is singular: row {unused.argmax()} is zero in both A and the mass."
        return Outcome({}, faults={0: Fault(f"{message} Leave out such unknowns.", final=True)})
    algebraic = np.array(problem.near is None and wanted.is_algebraic(problem).item())
    operator = _operator(problem, count, bool(algebraic))
    pencil, size = operator.pencil, abs(operator.pencil.unit)
    found = Deflation(
        operator,
        lambda w: wanted.distances(problem, w[None] * pencil.unit, algebraic)[0] / size,
        _tolerance(problem),
    )
    found.collect(count)
    if len(found.values) < (count if pencil.b is None else 1):
        raise NoConvergenceError(f"Only {len(found.values)} eigenvalues could be found.")

    dtype = problem.dtype if operator.hermitian else complex_type(problem.dtype)
    values = (found.values * pencil.unit).astype(real_type(dtype) if operator.hermitian else dtype)
    order = np.lexsort((values.imag, values.real))
    length = np.sqrt(pencil.b.scale.item()) if pencil.b and operator.hermitian else 1
    v = _on_device(problem, found.vectors[:, order] * length, dtype)
    backend.normalize_phases(v)

    details = {"iterations": np.array([operator.products]), "restarts": found.rounds - 1}
    phases = {"products": backend.name, "arpack": "cpu"}
    if isinstance(operator, transforms.Inverted):
        shift = complex(operator.shift * pencil.unit)
        details["shift"] = np.array([[shift.real, shift.imag] if shift.imag else shift.real])
        phases = {"factor": backend.name} | phases
    outcome = Outcome({"W": values[None, order], "V": v}, details | problem.phases(**phases))
    outcome.next_best = lambda v: np.array([_next_best(problem, found, backend.download(v)[0]) * size])
    outcome.likely_cause = "Try other selection flags, or --dense with --method auto."
    return outcome


class _Gram(Pencil):
    """−AᴴA, or −AAᴴ if that is the smaller."""

    def __init__(self, a: Operand) -> None:
        super().__init__(a, None, negated=True)
        self.is_wide, self.size = a.shape[1] < a.shape[2], min(a.shape[1:])
        # No more than σ₁², so that adding it loses no digits.
        self.ceiling = 0.25

    def a_times(self, x: Host) -> Host:
        return -host_product(self.a, host_product(self.a, x, self.is_wide), not self.is_wide)

    def noise(self, values: Host, vectors: Host) -> float:
        return float(np.abs(values).max()) + self.ceiling


def _svd(problem: Problem) -> Outcome:
    backend, gram = problem.backend, _Gram(problem.a)
    found = Deflation(transforms.Reflected(gram, hermitian=True), lambda values: values, _tolerance(problem))
    found.collect(problem.options.largest or 1)
    image, values, turns = linalg.svd(
        host_product(problem.a, found.vectors, gram.is_wide), full_matrices=False
    )
    u, v = (_on_device(problem, side, problem.dtype) for side in (image, found.vectors @ turns.conj().T))
    u, v = (v, u) if gram.is_wide else (u, v)
    triplets = Triplets(u, values[None].astype(real_type(problem.dtype)), v, np.zeros(1, int))
    details = {"iterations": found.operator.products, "restarts": found.rounds - 1}
    outcome = Outcome(
        svd_arrays(problem, triplets), details | problem.phases(products=backend.name, arpack="cpu")
    )

    def next_best(vectors: Array) -> Host:
        square = -_next_best(problem, found, backend.download(vectors)[0])
        return np.asarray(np.sqrt(np.maximum([square], 0)) / problem.a.scale.item())

    outcome.next_best = next_best
    return outcome
