"""Cut a checked result down to what was asked for: part of a spectrum, or the values alone."""

import numpy as np

from cusolve_cli.backends.layout import Host, transposed
from cusolve_cli.backends.operand import DenseOperand
from cusolve_cli.problem import Outcome, Problem


def select(problem: Problem, outcome: Outcome) -> None:
    options, arrays = problem.options, outcome.arrays
    if options.values_only:
        for name in ("U", "Vh", "V"):
            arrays.pop(name, None)
    if options.apply:
        arrays.pop("Q", None)
    if options.command == "svd" and (options.largest or options.energy):
        _truncate_svd(problem, outcome)
    if options.command == "eig" and options.selected_count:
        _select_eigenpairs(problem, outcome, options.selected_count)


def _truncate_svd(problem: Problem, outcome: Outcome) -> None:
    backend, options, arrays = problem.backend, problem.options, outcome.arrays
    batch, found = arrays["S"].shape
    squares = (arrays["S"] * problem.a.scale) ** 2
    # tails[:, k] is what is left out when k triplets are kept. Summed from the small end, it does not cancel.
    tails = np.concatenate([np.cumsum(squares[:, ::-1], axis=1)[:, ::-1], np.zeros((batch, 1))], axis=1)
    whole = found == min(problem.a.shape[1:])
    total = tails[:, 0] if whole else problem.a.scaled_norm**2
    if options.energy:
        kept = (tails > (1 - options.energy) * total[:, None]).sum(axis=1)
    else:
        kept = np.full(batch, min(options.largest or found, found))
    left_out = tails[np.arange(batch), kept] if whole else np.maximum(total - tails[:, 0], 0)
    share = left_out / np.where(total > 0, total, 1)
    outcome.details |= {"kept": kept, "energy": 1 - share}
    outcome.details.setdefault("truncation_error", np.sqrt(share))

    # A stack has one shape, so a member that keeps fewer triplets is padded with zeros.
    width = int(kept.max())
    mask = np.arange(width) < kept[:, None]
    arrays["S"] = arrays["S"][:, :width] * mask
    if "U" in arrays:
        arrays["U"] = backend.copy(arrays["U"][:, :, :width], column_scale=mask)
        arrays["Vh"] = transposed(backend.copy(transposed(arrays["Vh"])[:, :, :width], column_scale=mask))


def _select_eigenpairs(problem: Problem, outcome: Outcome, wanted: int) -> None:
    values = outcome.arrays["W"]
    finite = (~np.isinf(values)).sum(axis=1)
    count = int(min(wanted, finite.max()))
    if problem.options.near is None or problem.options.count:
        outcome.warnings += [
            (int(member), f"{wanted} eigenvalues were asked for, but only {finite[member]} are finite.")
            for member in np.flatnonzero(finite < wanted)
        ]
    distance = problem.distance_from_wanted(values)
    if values.dtype.kind == "c" and problem.structure.hermitian and problem.options.near is None:
        # geev gives a Hermitian problem complex values, but a method must not change which ones are kept.
        distance = np.where(_is_definite(problem), problem.distance_from_wanted(values.real), distance)
    distance = np.where(np.isinf(values), np.inf, distance)
    chosen = np.sort(np.argsort(distance, axis=1, kind="stable")[:, :count], axis=1)
    outcome.arrays["W"] = np.take_along_axis(values, chosen, 1)
    outcome.details["kept"] = np.minimum(finite, count)
    if "V" in outcome.arrays:
        outcome.arrays["V"] = problem.backend.copy(outcome.arrays["V"], columns=chosen)


def _is_definite(problem: Problem) -> Host:
    """(batch, 1): whether each member's mass is positive definite, as no mass at all is."""
    if not isinstance(problem.second, DenseOperand):
        return np.array([[problem.second is None]])
    mass = problem.backend.copy(problem.second_matrix, problem.dtype, row_scale=problem.second.scale)
    return np.asarray(problem.backend.potrf(mass) == 0)[:, None]
