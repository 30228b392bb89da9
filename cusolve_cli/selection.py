"""Which values of a spectrum the flags select, and the cut that keeps them. Methods and checks ask here."""

import numpy as np

from cusolve_cli.backends.grading import is_semidefinite
from cusolve_cli.backends.layout import DOUBLE_EPSILON, Host, transposed
from cusolve_cli.backends.operand import typical_values
from cusolve_cli.commands.declaration import Options
from cusolve_cli.problem import Outcome, Problem

BY_MODULUS = (
    "The problem is not Hermitian, so the values were chosen by modulus. They are real, and --by real, which "
    "counts their sign, may choose others."
)
_EMPTY_BAND = "No eigenvalue lies in the band. If its ends are frequencies, give their unit, as in 20Hz."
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
    if problem.options.between:
        found = np.maximum(problem.band[:, :1] - w.real, w.real - problem.band[:, 1:])
    elif problem.near is not None:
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
    if problem.options.between:
        return np.asarray(distances(problem, w) <= _band_slack(problem, w))
    count = problem.options.selected_count
    mask = np.full(w.shape, count is None)
    if count is not None:
        np.put_along_axis(mask, best(problem, w, count), True, 1)
    return np.asarray(mask & np.isfinite(w))


def reach(problem: Problem, w: Host) -> Host:
    """(batch, 1): the distance below which a value would be kept."""
    if problem.options.between:
        return np.zeros((len(w), 1))
    return np.asarray(np.where(kept(problem, w), distances(problem, w), -np.inf).max(axis=1, keepdims=True))


def edge_rounding(problem: Problem) -> float:
    """A value counts as on an end of --between if it is within this share of the spectrum's scale."""
    return max(8 * problem.epsilon, 32 * DOUBLE_EPSILON)


def _band_slack(problem: Problem, w: Host) -> Host:
    """So a zero mode that comes out as −1e-16 lies in a band from 0. A few penalty rows do not widen it."""
    a, b = problem.a, problem.second
    scale = typical_values(a, b)[:, None] * (b.scale if b else 1) / a.scale
    if w.shape[1] == a.shape[1]:
        largest = np.abs(w).max(axis=1, keepdims=True, where=np.isfinite(w), initial=0)
        scale = np.minimum(scale, largest) if problem.options.type in (None, 1) else largest
    return np.asarray(edge_rounding(problem) * (scale + np.nan_to_num(np.abs(w), posinf=0)))


def needs_vectors(problem: Problem) -> bool:
    """Even under --values-only, only the vectors show if a general or a badly scaled value is right."""
    options = problem.options
    if problem.wants_vectors or options.check == "none":
        return problem.wants_vectors
    return not problem.structure.hermitian or bool(options.selects and problem.a.is_graded().any())


def kept_triplets(options: Options, scaled: Host, squares_of_a: Host | None = None) -> dict[str, Host]:
    """How many of these singular values are kept, and what they hold. A part of them needs ‖A‖²_F."""
    batch, found = scaled.shape
    # tails[:, k] is what is left out when k triplets are kept. Summed from the small end, it does not cancel.
    tails = np.concatenate([np.cumsum(scaled[:, ::-1] ** 2, axis=1)[:, ::-1], np.zeros((batch, 1))], axis=1)
    total = tails[:, 0] if squares_of_a is None else squares_of_a
    if options.energy:
        kept = (tails > (1 - options.energy) * total[:, None]).sum(axis=1)
    else:
        kept = np.full(batch, min(options.largest or found, found))
    left_out = tails[np.arange(batch), kept] if squares_of_a is None else np.maximum(total - tails[:, 0], 0)
    share = left_out / np.where(total > 0, total, 1)
    return {"kept": kept, "energy": 1 - share, "truncation_error": np.sqrt(share)}


def truncate_svd(problem: Problem, outcome: Outcome) -> None:
    backend, options, arrays, a = problem.backend, problem.options, outcome.arrays, problem.a
    is_whole = arrays["S"].shape[1] == min(a.shape[1:])
    details = kept_triplets(options, arrays["S"] * a.scale, None if is_whole else a.scaled_norm**2)
    if options.energy:
        outcome.details["spectrum"] = arrays["S"]
    kept = details["kept"]
    outcome.details |= {name: value for name, value in details.items() if name not in outcome.details}

    # A stack has one shape, so a member that keeps fewer triplets is padded with zeros.
    width = int(kept.max())
    mask = np.arange(width) < kept[:, None]
    arrays["S"] = arrays["S"][:, :width] * mask
    if "U" in arrays:
        arrays["U"] = backend.copy(arrays["U"][:, :, :width], column_scale=mask)
        arrays["Vh"] = transposed(backend.copy(transposed(arrays["Vh"])[:, :, :width], column_scale=mask))


def _select_band(problem: Problem, outcome: Outcome) -> None:
    """A member of a stack that keeps fewer values than another is padded with zeros."""
    arrays, mask = outcome.arrays, kept(problem, outcome.arrays["W"])
    mask[[member for member, fault in outcome.faults.items() if fault.status == "failed"]] = False
    chosen = np.argsort(~mask, axis=1, kind="stable")[:, : mask.sum(axis=1).max()]
    is_kept = np.take_along_axis(mask, chosen, 1)
    if "V" in arrays:
        columns = chosen if arrays["V"].shape[2] == mask.shape[1] else np.arange(chosen.shape[1])[None]
        arrays["V"] = problem.backend.copy(arrays["V"], columns=columns, column_scale=is_kept)
    arrays["W"] = np.where(is_kept, np.take_along_axis(arrays["W"], chosen, 1), 0)
    outcome.details["kept"] = is_kept.sum(axis=1)
    if problem.second and len(mask) == 1 and not (mask.any() or outcome.faults):
        outcome.warnings.append((0, _EMPTY_BAND))


def select_eigenpairs(problem: Problem, outcome: Outcome) -> None:
    if problem.options.between:
        _select_band(problem, outcome)
        return
    values, options, asked = outcome.arrays["W"], problem.options, problem.options.selected_count or 0
    finite = (~np.isinf(values)).sum(axis=1)
    count = int(min(asked, finite.max()))
    if options.near is None or options.count:
        outcome.warnings += [
            (int(member), f"{asked} eigenvalues were asked for, but only {finite[member]} are finite.")
            for member in np.flatnonzero(finite < asked)
        ]
    algebraic = is_algebraic(problem, values.dtype.kind != "c") if options.near is None else None
    chosen = best(problem, values, count, algebraic)
    outcome.arrays["W"] = np.take_along_axis(values, chosen, 1)
    outcome.details["kept"] = np.minimum(finite, count)
    if "V" in outcome.arrays and outcome.arrays["V"].shape[2] == values.shape[1]:
        outcome.arrays["V"] = problem.backend.copy(outcome.arrays["V"], columns=chosen)
    if algebraic is None:
        return
    outcome.details["ordered_by"] = np.where(algebraic[:, 0], "real", "modulus")
    if options.by is None and not algebraic.all():
        others = np.take_along_axis(values, best(problem, values, count, np.array(True)), 1)
        differs = ~np.isclose(others, outcome.arrays["W"], atol=0).all(axis=1) & are_real(problem, values)
        outcome.warnings += [(int(member), BY_MODULUS) for member in np.flatnonzero(differs)]
