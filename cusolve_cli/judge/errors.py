"""How far a claim is from cusolve's own answer, and how much of that its rounding can explain.

Printing moves an answer by its last digit, whatever the condition. The residual that this leaves would also
excuse an error that is larger by the condition, so a limit on the residual alone cannot judge rounded text.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cusolve_cli.backends.layout import DOUBLE_EPSILON, Host, double_type, relative
from cusolve_cli.commands.check import SOLUTION
from cusolve_cli.judge.claims import Claim
from cusolve_cli.judge.reference import Own
from cusolve_cli.problem import Check, Findings, Problem
from cusolve_cli.sources import transposed

CLOSE = 1e-3
"""A larger relative error is always told, and is more likely a mistake's than an iteration's."""
# In units of ε: what a stable method may leave in a solution, and in a spectrum beside our own bound.
_OF_SOLVING, _OF_VALUES = 30, 100
# A tolerance bounds a residual, but nobody who gives a small one means to accept a larger error than this.
_MOST_BY_TOL = 0.01
_NO_DIGIT = 0.1


@dataclass
class Errors(Findings):
    remarks: dict[int, str] = field(default_factory=dict)
    """How far off a member is, in words that follow those of any check that it fails."""


def errors_of(claim: Claim, own: Own, problem: Problem, members: Host) -> Errors:
    if claim.form.command.spectrum:
        return _of_spectrum(claim, own, problem, members)
    return _of_x(claim, own, problem, members)


def _of_x(claim: Claim, own: Own, problem: Problem, members: Host) -> Errors:
    """Each column of a solution is measured by its largest entry, and a function by the largest of all."""
    name, details, is_solution = claim.names["X"], own.record["details"], claim.form is SOLUTION
    x = claim.arrays["X"][members]
    best, axes = own.arrays["X"][members].reshape(x.shape), (1,) if is_solution else (1, 2)
    gaps, peaks = (np.abs(one).max(axis=axes, initial=0).reshape(len(x), -1) for one in (x - best, best))
    errors, printing = relative(gaps, peaks), _printing(claim, peaks)
    # Our own digits allow for all that the condition does, such as its square in least squares.
    condition = max(10.0 ** -details["digits"] / DOUBLE_EPSILON, details.get("condition") or 1)
    growth = condition * (_unevenness(problem, best, peaks) if is_solution else 1)
    explained = printing + _OF_SOLVING * problem.epsilon * growth + _by_tol(claim, growth, 1)
    value, limit, _ = _worst(errors, np.fmin(explained, _NO_DIGIT) if is_solution else explained)
    found = Errors(details={"relative_error": errors.max(axis=1)})
    if is_solution and own.rank(x.shape[1]) < x.shape[1]:
        for at in np.flatnonzero(value > limit).tolist():
            words = f"Many X fit equally well. This one differs from that of least norm {_by(value[at])}"
            found.warnings.append((at, f"{words}, and its digits are counted on that."))
        return Errors(warnings=found.warnings)
    found.checks.append(Check(f"error of {name}", value, limit))
    for at in np.flatnonzero(np.isfinite(value)).tolist():
        words = f"{name} is off {_by(errors[at].max())}."
        if value[at] > _NO_DIGIT:
            is_explained = not claim.tolerance and bool((errors[at] <= explained[at]).all())
            cause = f" A is too ill-conditioned for {claim.flags['precision']} precision." * is_explained
            words = f"No digit of {name} is right: it is off {_by(errors[at].max())}.{cause}"
        found.remarks[at] = words
        if value[at] <= limit[at] and (errors - printing)[at].max() > CLOSE:
            found.warnings.append((at, f"{words} {_excuse(claim)}"))
    return found


def _unevenness(problem: Problem, x: Host, peaks: Host) -> Host:
    """The condition is that of scaled columns, and the unknown of a small column may lose this much more."""
    a = problem.a
    scale = a.equilibration[1] if a.shape[1] == a.shape[2] else a.unit_columns
    weighted = (np.abs(x) / scale[:, :, None]).max(axis=1) * scale.max(axis=1, keepdims=True)
    return np.asarray(np.fmax(weighted / peaks, 1))


def _of_spectrum(claim: Claim, own: Own, problem: Problem, members: Host) -> Errors:
    spectrum = claim.form.command.spectrum
    assert spectrum is not None
    given, best = (one[spectrum.array][members] for one in (claim.arrays, own.arrays))
    if given.shape != best.shape or not (np.isfinite(given).all() and np.isfinite(best).all()):
        return Errors()
    given, name = given.astype(double_type(given.dtype)), claim.names[spectrum.array]
    orders, keys = _paired(claim, given, best)
    given, best = (np.take_along_axis(*pair, 1) for pair in zip((given, best), orders, strict=True))
    # A general eigenvalue has no bound, and so its error can be told but not judged.
    bound = own.record["details"].get("error_bound")
    sizes = np.abs(best)
    unit = np.maximum(bound or 0, DOUBLE_EPSILON * sizes.max(axis=1, keepdims=True))
    is_zero = sizes <= _OF_VALUES * unit
    working = _OF_VALUES * problem.epsilon * unit / DOUBLE_EPSILON
    by_tol = _by_tol(claim, _OF_VALUES * unit / DOUBLE_EPSILON, np.where(is_zero, np.inf, sizes))
    sizes = np.where(is_zero, np.fmax(sizes.max(axis=1, keepdims=True), unit), sizes)
    errors, printing = relative(np.abs(keys[0] - keys[1]), sizes), _printing(claim, sizes)
    limits = np.fmax(printing + relative(working + by_tol, sizes), DOUBLE_EPSILON)
    is_part = given.shape[1] < min(claim.shape)  # These values were asked for, so each must have a digit.
    value, limit, _ = _worst(errors, np.fmin(limits, _NO_DIGIT) if is_part else limits)
    found, is_far = Errors(details={"relative_error": errors.max(axis=1)}), errors - printing > CLOSE
    for at in np.flatnonzero((value > limit) | is_far.any(axis=1)).tolist():
        slack = np.minimum(limits[at], printing[at] + CLOSE) * sizes[at]
        found.remarks[at] = _mismatch(name, spectrum.noun, given[at], best[at], slack, value[at])
        if value[at] > limit[at] and (errors[at] <= limits[at]).all() and not claim.tolerance:
            found.remarks[at] += f" A is too ill-conditioned for {claim.flags['precision']} precision."
        if is_far[at].any() and (bound is None or value[at] <= limit[at]):
            excuse = "" if bound is None else _excuse(claim)
            found.warnings.append((at, f"{found.remarks[at]} {excuse}".strip()))
    if bound is None:
        return found
    found.checks.append(Check(f"error of {name}", value, limit))
    if (value > limit).all():  # Its vectors would be paired with the wrong ones.
        return found
    drift = (working + claim.tolerance * _OF_VALUES * unit / DOUBLE_EPSILON) / _gaps(claim, keys[1])
    for side in filter(claim.names.__contains__, ("V", "U", "Vh")):
        theirs, ours = (
            np.take_along_axis(
                (transposed if side == "Vh" else np.asarray)(one[side][members]), at[:, None], 2
            )
            for one, at in zip((claim.arrays, own.arrays), orders, strict=True)
        )
        _of_vectors(claim, claim.names[side], theirs, ours, drift, found, orders[0])
    return found


def _paired(claim: Claim, given: Host, best: Host) -> tuple[list[Host], list[Host]]:
    """The orders that pair the given values with ours, and in those orders the figures to compare.

    Part of a spectrum is compared by what selects it, since values that tie there are equally right.
    """
    flags, both = claim.flags, [given, best]
    is_complex, is_whole = given.imag.any() or best.imag.any(), given.shape[1] == min(claim.shape)
    if is_whole and is_complex:
        from scipy.optimize import linear_sum_assignment

        order = [linear_sum_assignment(np.abs(b[:, None] - g))[1] for g, b in zip(given, best, strict=True)]
        orders, keys = [np.array(order), np.indices(best.shape)[1]], both
    else:
        by_modulus = flags.get("by") == "modulus" or (is_complex and flags.get("by") != "real")
        is_distance = not is_whole and (by_modulus or flags.get("near") is not None)
        keys = [np.abs(one - (flags.get("near") or 0)) if is_distance else one.real for one in both]
        keys = [-key if flags.get("largest") else key for key in keys]
        orders = [np.argsort(key, axis=1) for key in keys]
    return orders, [np.take_along_axis(*pair, 1) for pair in zip(keys, orders, strict=True)]


def _gaps(claim: Claim, keys: Host) -> Host:
    """At least how far each value is from any other. Nothing is known of what follows part of a spectrum."""
    (m, n), steps = claim.shape, np.abs(np.diff(keys, axis=1))
    last = np.inf if keys.shape[1] == min(m, n) else 0
    gaps = np.pad(steps, ((0, 0), (1, 1)), constant_values=((0, 0), (np.inf, last)))
    return np.asarray(np.minimum(np.minimum(gaps[:, :-1], gaps[:, 1:]), np.inf if m == n else np.abs(keys)))


def _of_vectors(
    claim: Claim, name: str, given: Host, best: Host, drift: Host, found: Errors, order: Host
) -> None:
    """The sine of each vector's angle with ours. `drift` is what the computation may have left in it."""
    peaks = np.abs(given).max(axis=1)
    given, best = given / peaks[:, None].astype(float), best / np.abs(best).max(axis=1, keepdims=True)
    lengths, best = np.linalg.norm(given, axis=1), best / np.linalg.norm(best, axis=1, keepdims=True)
    sines = np.linalg.norm(given - best * (best.conj() * given).sum(axis=1, keepdims=True), axis=1) / lengths
    limits = _printing(claim, peaks * lengths / given.shape[1] ** 0.5) + drift + _OF_VALUES * DOUBLE_EPSILON
    sines = np.where(limits < 1, sines, 0)  # The others belong to values that are repeated, or may be.
    value, limit, worst = _worst(sines, np.fmin(limits, 1))
    found.checks.append(Check(f"error of {name}", value, limit))
    found.details["relative_error"] = np.fmax(
        found.details["relative_error"], np.where(value > limit, value, 0)
    )
    for at in np.flatnonzero(value > limit).tolist():
        place = order[at, worst[at]] + 1
        found.remarks.setdefault(at, f"Vector {place} of {len(order[at])} in {name} is off {_by(value[at])}.")


def _mismatch(name: str, noun: str, given: Host, best: Host, slack: Host, error: float) -> str:
    """Name the first of our values that none of the given ones is, and the one that stands in for it."""
    others, lacking = given, []
    for value, within in zip(best, slack, strict=True):
        distances = np.abs(others - value)
        if distances.min() <= within:
            others = np.delete(others, distances.argmin())
        else:
            lacking.append(value)
    if not lacking or error <= CLOSE:
        return f"{name} is off {_by(error)}."
    if len(lacking) > max(len(best) / 2, 1):
        at = np.abs(given - best).argmax()
        words = f"{name} has {number_text(given[at])} where {number_text(best[at])} is right"
        return f"{len(lacking)} of the {len(best)} values are wrong: {words}."
    instead = others[np.abs(others - lacking[0]).argmin()]
    more = f" It lacks {len(lacking) - 1} more." * (len(lacking) > 1)
    return f"{name} lacks the {noun} {number_text(lacking[0])}, and has {number_text(instead)} instead.{more}"


def _printing(claim: Claim, sizes: Host) -> Host:
    """The relative error that printing may leave in numbers of these sizes."""
    rounding = claim.rounding
    return np.asarray(rounding.coarsest + np.where(sizes > 0, rounding.last_place / sizes, 0))


def _by_tol(claim: Claim, growth: Host | float, sizes: Host | float) -> Host:
    return np.asarray(np.minimum(claim.tolerance * growth, max(claim.tolerance, _MOST_BY_TOL) * sizes))


def _worst(errors: Host, limits: Host) -> tuple[Host, Host, Host]:
    """Each member's largest error that fails, or else the nearest to failing, with its limit and place."""
    limits = np.broadcast_to(limits, errors.shape)
    at = np.where(errors <= limits, errors / limits - 1, errors).argmax(axis=1)
    rows = np.arange(len(at))
    return errors[rows, at], limits[rows, at], at


def _excuse(claim: Claim) -> str:
    cause = "the tolerance" if claim.tolerance else f"{claim.flags['precision']} precision"
    return f"It passes only because {cause} can leave that much with so ill-conditioned a problem."


def _by(error: float) -> str:
    if error >= 10:
        return f"by {error:.3g} times its right size"
    return f"by {100 * error:.3g}%" if error >= CLOSE else f"by a relative {error:.0e}"


def number_text(number: Any) -> str:
    return f"{number:.6g}" if number.imag else f"{number.real:.6g}"
