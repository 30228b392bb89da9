"""The determinant of a factored matrix, and whether rounding has left it any meaning.

With F the product of the factors, det A = det F · det(I − G) for G = I − F⁻¹A. So the eigenvalues of G are
the error of log |det F|. No scaling of A changes them, and one of them is 1 if A is singular.
"""

from collections.abc import Callable

import numpy as np

from cusolve_cli.backends.layout import Array, Host, double_type
from cusolve_cli.backends.operand import DenseOperand, refinement_rate
from cusolve_cli.methods.factorization import is_well_scaled
from cusolve_cli.problem import Outcome, Problem

_MOST_ERROR = 0.03
_MEANINGLESS = (
    "The matrix is singular to working precision, so log_abs_det and det_sign are mostly rounding error."
)


def add_determinant(
    problem: Problem, outcome: Outcome, pivots: Host, sign: Host | int, solve: Callable[[Array], Array]
) -> None:
    """Adds `log_abs_det` and `det_sign` of sign·∏pivots, with a warning where they mean nothing."""
    logs, signs, smallest = _product(pivots, sign)
    doubtful = np.full(len(logs), problem.options.check == "full")
    if problem.options.check != "none":
        # The pivots of a kernel matrix fall only as the cube root of its smallest eigenvalue.
        doubtful |= ~(smallest > problem.epsilon**0.25 * problem.a.peak)
    doubtful[list(outcome.faults)] = False
    is_single = len(logs) == 1
    if is_single and doubtful[0]:
        columns = None if is_well_scaled(problem) else problem.a.balanced_scales[1]
        doubtful = refinement_rate(problem.a, solve, columns) > _MOST_ERROR
    # Pivoting and reflections can lose the small rows of a badly scaled matrix. In a stack, factoring a few
    # members again is cheaper than solving with them all.
    if doubtful.any() and isinstance(problem.a, DenseOperand) and not (is_single and is_well_scaled(problem)):
        members = np.flatnonzero(doubtful)
        new_logs, new_signs, errors = _by_equilibrated_lu(problem, members)
        sound = errors <= _MOST_ERROR
        mended = members[sound]
        signs = signs.astype(new_signs.dtype)
        logs[mended], signs[mended], doubtful[mended] = new_logs[sound], new_signs[sound], False
    outcome.warnings += [(int(member), _MEANINGLESS) for member in np.flatnonzero(doubtful)]
    if problem.dtype.kind == "c":
        signs = np.sign(signs.real) if problem.structure.hermitian else signs
        signs = np.stack([signs.real, signs.imag], axis=1)
    else:
        signs = signs.astype(int)
    outcome.details |= {"log_abs_det": logs, "det_sign": signs}


def sign_of_swaps(swaps: Host) -> Host:
    """Of the permutation that swaps row k with row swaps[k], for each k in turn."""
    return np.asarray(1 - 2 * (np.count_nonzero(swaps != np.arange(swaps.shape[1]), axis=1) % 2))


def _product(pivots: Host, sign: Host | int) -> tuple[Host, Host, Host]:
    """The logarithm of its modulus, its sign (0 for zero, as in NumPy) and its smallest factor."""
    # NumPy reduces many short rows slowly, and a few long columns fast.
    pivots = np.ascontiguousarray(pivots.T, double_type(pivots.dtype))
    signs = np.nan_to_num(np.sign(sign * np.sign(pivots).prod(axis=0)))
    sizes = np.abs(pivots)
    return np.log(sizes).sum(axis=0), signs, sizes.min(axis=0)


def _by_equilibrated_lu(problem: Problem, members: Host) -> tuple[Host, Host, Host]:
    """The logarithms and the signs of these members, and their errors."""
    backend = problem.backend
    a = DenseOperand(backend, backend.copy(problem.matrix, members=members))
    rows, columns = a.equilibration
    backend.copy(a.array, into=a.array, row_scale=rows, column_scale=columns)
    packed = backend.copy(a.array, problem.dtype)
    swaps, _ = backend.getrf(packed)
    solve = backend.lu_solver(packed, swaps)
    logs, signs, _ = _product(backend.diagonal(packed), sign_of_swaps(backend.read_vectors(swaps) - 1))
    return logs - np.log(rows).sum(axis=1) - np.log(columns).sum(axis=1), signs, refinement_rate(a, solve)
