"""What only cusolve's own answer can tell of a claim: a solution's digits, and the vectors of bare values."""

import dataclasses

import numpy as np

from cusolve_cli.backends.layout import Host, relative
from cusolve_cli.backends.operand import digits_within
from cusolve_cli.commands.check import EIGENPAIRS, SINGULAR_VALUES, SVD
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import Inputs, Session, compute
from cusolve_cli.errors import FailedError, UnavailableError
from cusolve_cli.judge.answers import MisfitError
from cusolve_cli.judge.claims import Claim, rank_cutoff
from cusolve_cli.report.record import Record
from cusolve_cli.sources import on_host

_SINGULAR = (
    "The matrix is singular to working precision, so a small residual does not show that X is right. "
    "To judge X as a least-squares answer, give --rcond."
)


def _own_answer(claim: Claim, session: Session) -> tuple[dict[str, Host], Record]:
    """Compute the result in double precision. Each array gets one leading axis for the stack."""
    options = Options(claim.form.command, **claim.with_flags(precision="double", tol=None).flags)
    computed = compute(Inputs(claim.a, claim.second), options, session)
    stack = claim.a.header.shape[:-2]
    arrays = {name: on_host(array) for name, array in computed.arrays.items()}
    batch = int(np.prod(stack))
    return {name: a.reshape(batch, *a.shape[len(stack) :]) for name, a in arrays.items()}, computed.record


def with_vectors(claim: Claim, session: Session) -> Claim:
    """Pair bare values with our own vectors, so that each has a residual. Sums catch only gross faults."""
    from scipy.optimize import linear_sum_assignment

    form, name = (SVD, "S") if claim.form is SINGULAR_VALUES else (EIGENPAIRS, "W")
    own, _ = _own_answer(claim, session)
    given, found = claim.arrays[name], own[name]
    if found.shape != given.shape:
        raise MisfitError(f"It has {given.shape[1]} values, and A has {found.shape[1]} such.")
    paired = np.empty(given.shape, np.result_type(given.dtype, 1j if found.dtype.kind == "c" else 1.0))
    for member, (values, ours) in enumerate(zip(given, found, strict=True)):
        if paired.dtype.kind == "c":
            gaps = np.nan_to_num(np.abs(ours[:, None] - values), nan=0, posinf=1e300)
            paired[member] = values[linear_sum_assignment(gaps)[1]]
        else:
            paired[member, np.argsort(ours)] = np.sort(values)
    vectors = {one: own[one] for one in form.axes if one != name}
    return dataclasses.replace(claim, form=form).with_arrays(**vectors, **{name: paired})


def as_nearest(claim: Claim, session: Session) -> Claim:
    """Turn a claim of all the values in an interval into one of as many nearest to their middle."""
    count = claim.arrays["W"].shape[1]
    own = _own_answer(claim.with_flags(values_only=True), session)[0]["W"][0].real
    if count != len(own):
        raise MisfitError(f"It has {count} values, and {len(own)} lie in that interval.")
    flags = {name: value for name, value in claim.flags.items() if name != "between"}
    return dataclasses.replace(claim, flags=flags | ({"near": (own[0] + own[-1]) / 2} if count else {}))


class OwnSolution:
    """A refined solution to compare X with. That gives the digits that X has, and no mere bound."""

    def __init__(self, claim: Claim, session: Session) -> None:
        (m, n), flags = claim.shape, claim.flags
        self._x, self._unavailable = None, ""
        self.claim = claim
        """The claim to judge. It has the rank cutoff of its precision, if that drops anything."""
        cutoff = rank_cutoff(claim.shape, flags["precision"])
        at_cutoff = claim if m == n or "rcond" in flags else claim.with_flags(rcond=cutoff)
        solved = at_cutoff if flags["precision"] == "single" else claim
        try:
            arrays, self._report = _own_answer(solved, session)
        except UnavailableError as error:
            self._unavailable = str(error)
        except FailedError:  # The matrix is exactly singular.
            pass
        else:
            ranks = np.ravel(self._report["details"].get("rank", n))
            self._x, self._rank = arrays["X"], min(rank for rank in ranks if rank is not None)
            self.claim = at_cutoff if self._rank < min(m, n) else claim

    def add_digits(self, record: Record) -> None:
        warn, (m, n), x = record["warnings"].append, self.claim.shape, self.claim.arrays["X"]
        if self._unavailable:
            warn(f"The digits of X are not known, since A could not be solved here. {self._unavailable}")
            return
        if self._x is None:
            _fail(record, _SINGULAR)
            return
        best, found = self._x.reshape(x.shape), self._report["details"]
        with np.errstate(all="ignore"):
            gaps = relative(*(np.abs(one).max(axis=1, initial=0) for one in (x - best, best)))
            agreed = int(digits_within(gaps).min(initial=15))
        record["details"] |= {name: found[name] for name in ("rcond", "rank") if name in found}
        record["details"] |= {"digits": min(agreed, found["digits"])} if "digits" in found else {}
        if self._report["status"] != "ok":
            _fail(record, _SINGULAR if m == n else str(self._report["error"]))
        elif "digits" not in found:
            warn("The digits of X are not known, since the condition of A is not.")
        elif not found["digits"]:
            warn("X is so sensitive to rounding that no digit of it is certain.")
        elif not agreed and self._rank < n:
            warn("Many X fit equally well, and the digits are counted on that of least norm.")
        elif not agreed:
            _fail(record, "No digit of X is right, despite its small residual: A is too ill-conditioned.")


def _fail(record: Record, message: str) -> None:
    if record["status"] == "ok":
        record["status"], record["error"] = "inaccurate", message
