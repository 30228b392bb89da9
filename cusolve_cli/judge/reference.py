"""What only cusolve's own answer can tell of a claim: a solution's digits, and the vectors of bare values."""

import dataclasses
from typing import Any

import numpy as np

from cusolve_cli.backends.layout import Host, relative
from cusolve_cli.backends.operand import digits_within
from cusolve_cli.commands.check import EIGENPAIRS, SINGULAR_VALUES, SVD
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import Inputs, Session, compute
from cusolve_cli.errors import FailedError, UnavailableError
from cusolve_cli.judge.claims import Claim
from cusolve_cli.report.record import Record
from cusolve_cli.sources import on_host

_SINGULAR = (
    "The matrix is singular to working precision, so a small residual does not show that X is right. "
    "To judge X as a least-squares answer, give --rcond."
)


def _own_answer(claim: Claim, session: Session) -> tuple[dict[str, Host], Record]:
    """In double, with a leading axis for the stack."""
    options = Options(claim.form.command, **claim.with_flags(precision="double", tol=None).flags)
    computed = compute(Inputs(claim.a, claim.second), options, session)
    stack = claim.a.header.shape[:-2]
    arrays = {name: on_host(array) for name, array in computed.arrays.items()}
    batch = int(np.prod(stack))
    return {name: a.reshape(batch, *a.shape[len(stack) :]) for name, a in arrays.items()}, computed.record


def with_vectors(claim: Claim, session: Session) -> Claim:
    """Sums of the values would catch only gross faults. With a vector, each value has its own residual."""
    from scipy.optimize import linear_sum_assignment

    form, name = (SVD, "S") if claim.form is SINGULAR_VALUES else (EIGENPAIRS, "W")
    own, _ = _own_answer(claim, session)
    given, found = claim.arrays[name], own[name]
    if found.shape != given.shape:
        raise FailedError(f"It has only {found.shape[1]} finite eigenvalues.")
    paired = np.empty(given.shape, np.result_type(given.dtype, 1j if found.dtype.kind == "c" else 1.0))
    for member, (values, ours) in enumerate(zip(given, found, strict=True)):
        if paired.dtype.kind == "c":
            gaps = np.nan_to_num(np.abs(ours[:, None] - values), nan=0, posinf=1e300)
            paired[member] = values[linear_sum_assignment(gaps)[1]]
        else:
            paired[member, np.argsort(ours)] = np.sort(values)
    vectors = {one: own[one] for one in form.axes if one != name}
    return dataclasses.replace(claim, form=form).with_arrays(**vectors, **{name: paired})


def add_digits(claim: Claim, record: Record, session: Session) -> None:
    """By comparison with a refined solution. That gives the digits that X has, and no mere bound."""
    try:
        own, report = _own_answer(claim, session)
    except UnavailableError as error:
        record["warnings"].append(f"The digits of X are not known, since A could not be solved here. {error}")
        return
    except FailedError:
        _fail(record, _SINGULAR)
        return
    x, found = claim.arrays["X"], report["details"]
    best = own["X"].reshape(x.shape)
    with np.errstate(all="ignore"):
        gaps = relative(*(np.abs(one).max(axis=1, initial=0) for one in (x - best, best)))
        agreed = int(digits_within(gaps).min(initial=15))
    trusted: dict[str, Any] = {name: found[name] for name in ("rcond", "rank") if name in found}
    if "digits" in found:
        trusted["digits"] = min(agreed, found["digits"])
    record["details"] |= trusted
    ranks = [rank for rank in np.ravel(found.get("rank", claim.shape[1])) if rank is not None]
    if report["status"] != "ok":
        _fail(record, _SINGULAR if claim.shape[0] == claim.shape[1] else str(report["error"]))
    elif "digits" not in found:
        record["warnings"].append("The digits of X are not known, since the condition of A is not.")
    elif not found["digits"]:
        record["warnings"].append("X is so sensitive to rounding that no digit of it is certain.")
    elif not agreed and min(ranks) < claim.shape[1]:
        record["warnings"].append(
            "Many X fit equally well, and the digits are counted on that of least norm."
        )
    elif not agreed:
        _fail(record, f"No digit of X is right, despite its small residual: rcond is {found['rcond']:.1e}.")


def _fail(record: Record, message: str) -> None:
    if record["status"] == "ok":
        record["status"], record["error"] = "inaccurate", message
