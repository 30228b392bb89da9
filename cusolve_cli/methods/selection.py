"""Cut a checked spectrum down to the part that was asked for."""

import numpy as np

from cusolve_cli import wanted
from cusolve_cli.backends.layout import transposed
from cusolve_cli.problem import Outcome, Problem


def truncate_svd(problem: Problem, outcome: Outcome) -> None:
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


def select_eigenpairs(problem: Problem, outcome: Outcome) -> None:
    values, options, asked = outcome.arrays["W"], problem.options, problem.options.selected_count or 0
    finite = (~np.isinf(values)).sum(axis=1)
    count = int(min(asked, finite.max()))
    if options.near is None or options.count:
        outcome.warnings += [
            (int(member), f"{asked} eigenvalues were asked for, but only {finite[member]} are finite.")
            for member in np.flatnonzero(finite < asked)
        ]
    algebraic = wanted.is_algebraic(problem, values.dtype.kind != "c") if options.near is None else None
    chosen = wanted.best(problem, values, count, algebraic)
    outcome.arrays["W"] = np.take_along_axis(values, chosen, 1)
    outcome.details["kept"] = np.minimum(finite, count)
    if "V" in outcome.arrays:
        outcome.arrays["V"] = problem.backend.copy(outcome.arrays["V"], columns=chosen)
    if algebraic is None:
        return
    outcome.details["ordered_by"] = np.where(algebraic[:, 0], "real", "modulus")
    if options.by is None and not algebraic.all():
        others = np.take_along_axis(values, wanted.best(problem, values, count, np.array(True)), 1)
        differs = ~np.isclose(others, outcome.arrays["W"], atol=0).all(axis=1) & wanted.are_real(
            problem, values
        )
        outcome.warnings += [(int(member), wanted.BY_MODULUS) for member in np.flatnonzero(differs)]
