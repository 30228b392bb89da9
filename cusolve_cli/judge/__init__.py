"""Judge a result that any program may have made, by the checks that cusolve's own results get."""

import time
from collections.abc import Iterator

from cusolve_cli.backends.layout import Host
from cusolve_cli.commands.check import EIGENVALUES, SINGULAR_VALUES, SOLUTION
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import Inputs, Session
from cusolve_cli.core.job import Job, start_record
from cusolve_cli.core.plan import facts_of_header
from cusolve_cli.errors import CusolveError, UsageError
from cusolve_cli.judge.answers import MisfitError, require_fit
from cusolve_cli.judge.claims import Claim, Given, claim_of
from cusolve_cli.judge.reference import OwnSolution, as_nearest, with_vectors
from cusolve_cli.judge.slips import slips, with_inverse_orders
from cusolve_cli.judge.verdict import options_of, verdict
from cusolve_cli.report.record import Record
from cusolve_cli.sources import Source

__all__ = ["Given", "judge"]

_FEW_DIGITS = 6
# A residual below this is more likely an iteration's than a mistake's.
_NEARLY = 1e-3
_UNKNOWN_SELECTION = (
    "The values are not the smallest, the largest, or a run with none left out. "
    "If they are the nearest to some number, give it as --near."
)


def judge(a: Source, second: Source | None, given: Given, options: Options, session: Session) -> Record:
    """Return a record whose status is ok or inaccurate. Raise for inputs that cannot be judged."""
    started, a = time.perf_counter(), a.as_matrix()
    if len(a.header.shape) < 2:
        facts_of_header(a.header, options, 1)  # It raises, in the words of every command.
    claim = claim_of(a, second, given, options)
    if claim.form is SOLUTION and not options.rhs:
        if (b := a.right_hand_side()) is None:
            raise UsageError(
                f"{given.name} is taken as X. Give its B with --rhs, or name a function of A with --func."
            )
        claim = claim_of(a, b, given, options)
    own = OwnSolution(claim, session) if claim.form is SOLUTION else None
    claim = own.claim if own else claim
    record = _best_reading(claim, options.tol, session)
    if record["status"] != "ok":
        _name_the_slip(claim, record, options.tol, session)
    if own and record["checks"]:
        own.add_digits(record)
    _describe(claim, given, options, record)
    record["seconds"]["total"] = time.perf_counter() - started
    return record


def _best_reading(claim: Claim, limit: float | None, session: Session) -> Record:
    """The record of the first reading that passes, or else of the one that comes closest."""
    inputs = Inputs(claim.a, claim.second)
    options = options_of(claim.without_selection())
    job = Job(inputs, options, session, start_record(inputs, options), None)
    try:
        require_fit(claim, job.facts.second_columns)
        if "between" in claim.flags:
            claim = as_nearest(claim, session)
            if not claim.arrays["W"].size:  # The count was all that there is to judge.
                return job.record
        return _first_that_passes(claim, limit, session)
    except MisfitError as error:
        job.record["status"], job.record["error"] = "inaccurate", str(error)
        return job.record


def _first_that_passes(claim: Claim, limit: float | None, session: Session) -> Record:
    is_bare, records = claim.form in (SINGULAR_VALUES, EIGENVALUES), []
    for selection, reading in _readings(claim):
        record = verdict(with_vectors(reading, session) if is_bare else reading, limit, session)
        if record["status"] == "ok":
            record["details"] |= {"selection": selection} if selection else {}
            return record
        records.append(record)
        failed = [check["name"] for check in record["checks"] if not check["passed"]]
        if selection and not is_bare and not all(name.startswith("none missed") for name in failed):
            return record  # No other selection would mend that.
    record = min(records, key=lambda one: 1 if one["residual"] is None else one["residual"])
    if len(records) > 2:  # No selection was named.
        record["error"] = f"{record['error']} {_UNKNOWN_SELECTION}"
    return record


def _readings(claim: Claim) -> Iterator[tuple[str, Claim]]:
    """Each thing that the claim may mean, with the selection of values that this is."""
    spectrum, flags = claim.form.command.spectrum, claim.flags
    if spectrum is None:
        yield "", claim
        if claim.has_permutation_matrix:
            yield "", with_inverse_orders(claim)
        return
    values = claim.arrays[spectrum.array]
    count, asked = values.shape[1], flags.get("largest") or flags.get("smallest")
    if asked not in (None, count):
        raise MisfitError(f"It has {count} values, and not the {asked} that were asked for.")
    if count == min(claim.shape):
        yield "", claim.without_selection()
    elif "near" in flags:
        yield "nearest", claim.with_flags(count=count)
    elif asked or not claim.form.command.takes("smallest"):
        end = "smallest" if "smallest" in flags else "largest"
        yield end, claim.with_flags(**{end: count})
    else:
        for end in ("largest", "smallest") if _seem_high(claim, values) else ("smallest", "largest"):
            yield f"{end} by real part", claim.with_flags(**{end: count}, by="real")
            yield f"{end} by modulus", claim.with_flags(**{end: count}, by="modulus")
        first = values[0]
        middle = complex(first.real.min() + first.real.max(), first.imag.min() + first.imag.max()) / 2
        if abs(middle) < float("inf"):
            yield "a run inside the spectrum", claim.with_flags(near=middle, count=count)


def _seem_high(claim: Claim, values: Host) -> bool:
    """Whether the values lie above the diagonal's mean. A search at a sparse matrix's wrong end is slow."""
    if not all(source.header.sparse for source in (claim.a, claim.second) if source):
        return False
    of_a, of_mass = (abs(one.read().diagonal()).mean() if one else 1 for one in (claim.a, claim.second))
    return bool(abs(values).mean() * of_mass > of_a)


def _name_the_slip(claim: Claim, record: Record, limit: float | None, session: Session) -> None:
    for words, changed in slips(claim):
        try:
            passes = _best_reading(changed, limit, session)["status"] == "ok"
        except CusolveError:  # The changed claim does not suit the inputs.
            continue
        if passes:
            record["error"], record["details"]["slip"] = f"{record['error']} It would pass if {words}.", words
            return
    residual_failed = record["checks"] and not record["checks"][0]["passed"]
    if limit is None and residual_failed and (record["residual"] or 1) < _NEARLY:
        record["error"] = f"{record['error']} For an iteration that stopped early, give --tol."


def _describe(claim: Claim, given: Given, options: Options, record: Record) -> None:
    """Say what was judged, and by what limits, where another record has its method."""
    digits, used = claim.rounding.digits, list(claim.names.values())
    limits = f"{claim.flags['precision']} precision" + (f" printed to {digits} digits" if digits else "")
    record["method"] = claim.form.name
    record["device"] = record["device"] or "cpu"
    record["reason"] = (
        f"{', '.join(used)} of {given.name}, to the limits of {'--tol' if options.tol else limits}"
    )
    record["details"] |= {"printed_digits": digits} if digits else {}
    if others := [name for name in given.arrays if name not in used]:
        record["details"]["notes"] = [f"Not judged: {', '.join(others[:12])}."]
    for source in given.arrays.values():
        record["warnings"] += [warning for warning in source.warnings if warning not in record["warnings"]]
    stored = {source.header.dtype.char for source in given.arrays.values()}
    if claim.rounding.is_single and stored.isdisjoint("efF") and not (given.made_with or options.precision):
        record["warnings"].append(f"{given.name} holds only single-precision values, and is judged as such.")
    if digits and digits < _FEW_DIGITS and not options.tol:
        record["warnings"].append(f"{given.name} has only {digits} digits, so the limits are loose.")
