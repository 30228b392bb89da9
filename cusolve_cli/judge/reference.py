"""What only cusolve's own answer can tell of a claim: a solution's digits, and the vectors of bare values."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli.backends.layout import Host, relative
from cusolve_cli.backends.operand import digits_within
from cusolve_cli.commands.check import EIGENPAIRS, OF_FUNCTIONS, SINGULAR_VALUES, SOLUTION, SVD
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import Inputs, Session, compute
from cusolve_cli.errors import CusolveError, FailedError, UnavailableError
from cusolve_cli.judge.answers import MisfitError
from cusolve_cli.judge.claims import Claim, rank_cutoff
from cusolve_cli.report.record import Record
from cusolve_cli.sources import on_host

_SINGULAR = (
    "The matrix is singular to working precision, so a small residual does not show that X is right. "
    "To judge X as a least-squares answer, give --rcond."
)
# The other results are defined by their residuals, or do not amplify them.
_COMPARED = (SOLUTION, SVD, EIGENPAIRS, *(OF_FUNCTIONS[name] for name in ("inv", "pinv", "invsqrt")))


class Own(NamedTuple):
    """cusolve's answer in double precision. Each array has one leading axis for the stack."""

    arrays: dict[str, Host]
    record: Record

    def rank(self, full: int) -> int:
        """The lowest in the stack."""
        return int(
            min(rank for rank in np.ravel(self.record["details"].get("rank", full)) if rank is not None)
        )


class Reference:
    """Computes cusolve's own answers, once for each problem: most slips change only the result."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._answers: dict[Any, Own] = {}
        self._matrices: list[Any] = []  # A key has the id of its matrix, which must not be used again.

    def answer(self, claim: Claim) -> Own:
        if not self.knows(claim):
            flags = {name: value for name, value in claim.flags.items() if name != "tol"}
            options = Options(claim.form.command, **flags | {"precision": "double"})
            computed = compute(Inputs(claim.a, claim.second), options, self.session)
            stack = claim.a.header.shape[:-2]
            arrays = {name: on_host(array) for name, array in computed.arrays.items()}
            batch = int(np.prod(stack))
            arrays = {name: a.reshape(batch, *a.shape[len(stack) :]) for name, a in arrays.items()}
            self.keep(claim, Own(arrays, computed.record))
        return self._answers[_problem_of(claim)]

    def knows(self, claim: Claim) -> bool:
        return _problem_of(claim) in self._answers

    def keep(self, claim: Claim, own: Own) -> None:
        self._answers[_problem_of(claim)] = own
        self._matrices.append(claim.a)

    def to_compare(self, claim: Claim) -> Own | None:
        """The answer, if there is one that is sure enough to measure the claim's error by."""
        if not is_compared(claim) or not all(array.size for array in claim.arrays.values()):
            return None
        try:
            own = self.answer(claim)
        except CusolveError:
            return None
        is_sure = claim.form.command.spectrum or own.record["details"].get("digits")
        return own if is_sure and own.record["status"] == "ok" else None


def is_compared(claim: Claim) -> bool:
    return any(claim.form is form for form in _COMPARED)


def _problem_of(claim: Claim) -> Any:
    flags = {name: value for name, value in claim.flags.items() if name not in ("tol", "precision")}
    return id(claim.a), repr(sorted(flags.items()))


def with_vectors(claim: Claim, reference: Reference) -> Claim:
    """Pair bare values with our own vectors, so that each has a residual. Sums catch only gross faults."""
    from scipy.optimize import linear_sum_assignment

    form, name = (SVD, "S") if claim.form is SINGULAR_VALUES else (EIGENPAIRS, "W")
    own = reference.answer(claim).arrays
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


def as_nearest(claim: Claim, reference: Reference) -> Claim:
    """Turn a claim of all the values in an interval into one of as many nearest to their middle."""
    from scipy.optimize import linear_sum_assignment

    given, count = claim.arrays["W"][0], claim.arrays["W"].shape[1]
    own = reference.answer(claim.with_flags(values_only=True)).arrays["W"][0].real
    if count != len(own):
        missed = ""
        if count < len(own):
            kept = linear_sum_assignment(np.nan_to_num(np.abs(given[:, None] - own)) ** 0.5)[1]
            missed = f" It misses {np.delete(own, kept)[0]:.6g}."
        raise MisfitError(f"It has {count} values, and {len(own)} lie in that interval.{missed}")
    flags = {name: value for name, value in claim.flags.items() if name != "between"}
    return dataclasses.replace(claim, flags=flags | ({"near": (own[0] + own[-1]) / 2} if count else {}))


class OwnSolution:
    """A refined solution to compare X with. That gives the digits that X has, and no mere bound."""

    def __init__(self, claim: Claim, reference: Reference) -> None:
        (m, n), flags = claim.shape, claim.flags
        self._x, self._unavailable = None, ""
        self.claim = claim
        """The claim to judge. It has the rank cutoff of its precision, if that drops anything."""
        cutoff = rank_cutoff(claim.shape, flags["precision"])
        at_cutoff = claim if m == n or "rcond" in flags else claim.with_flags(rcond=cutoff)
        solved = at_cutoff if flags["precision"] == "single" else claim
        try:
            own = reference.answer(solved)
        except UnavailableError as error:
            self._unavailable = str(error)
        except FailedError:  # The matrix is exactly singular.
            pass
        else:
            self._x, self._report = own.arrays["X"], own.record
            self.claim = at_cutoff if own.rank(n) < min(m, n) else claim
            reference.keep(self.claim, own)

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
        if m == n and "failed" in found:
            _fail_members(record, found["failed"], len(x))
        elif self._report["status"] != "ok":
            _fail(record, _SINGULAR if m == n else str(self._report["error"]))
        elif "digits" not in found:
            warn("The digits of X are not known, since the condition of A is not.")
        elif not found["digits"]:
            warn("X is so sensitive to rounding that no digit of it is certain.")


def _fail(record: Record, message: str) -> None:
    if record["status"] == "ok":
        record["status"], record["error"] = "inaccurate", message


def _fail_members(record: Record, singular: list[Any], count: int) -> None:
    """Add the members that cusolve could not solve to those that failed a check."""
    earlier = record["details"].get("failed", [])
    failed = record["details"]["failed"] = sorted(earlier + [at for at in singular if at not in earlier])
    first = f"The first is {np.ravel(failed[0]).tolist()}: {_SINGULAR}"
    if earlier[:1] == failed[:1]:
        first = str(record["error"]).partition("failed. ")[2]
    record["status"] = "inaccurate" if record["status"] == "ok" else record["status"]
    record["error"] = f"{len(failed)} of {count} matrices failed. {first}"
