"""Judge a result that any program may have made, by the checks that cusolve's own results get."""

import contextlib
import time
from collections.abc import Iterator

import numpy as np

from cusolve_cli.backends.layout import Host
from cusolve_cli.commands.check import EIGENVALUES, SINGULAR_VALUES, SOLUTION
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import Inputs, Session
from cusolve_cli.core.job import Job
from cusolve_cli.core.plan import facts_of_header
from cusolve_cli.errors import CusolveError, InvalidInputError, UsageError
from cusolve_cli.judge.answers import MisfitError, ShapeError, require_fit
from cusolve_cli.judge.claims import Claim, Given, claim_of, with_lone_array_named
from cusolve_cli.judge.errors import CLOSE
from cusolve_cli.judge.reference import Own, OwnSolution, Reference, as_nearest, is_compared, with_vectors
from cusolve_cli.judge.slips import slips, with_inverse_orders
from cusolve_cli.judge.verdict import options_of, verdict
from cusolve_cli.report.record import Record
from cusolve_cli.sources import Source

__all__ = ["Given", "judge"]

_FEW_DIGITS = 6
_UNKNOWN_SELECTION = (
    "The values are not the smallest, the largest, or a run with none left out. "
    "If they are the nearest to some number, give it as --near."
)
_NOT_MEASURED = "Its limits are loose, and its error is not known, since cusolve has no sure answer here."


def judge(a: Source, second: Source | None, given: Given, options: Options, session: Session) -> Record:
    """Return a record whose status is ok or inaccurate. Raise for inputs that cannot be judged."""
    started, a = time.perf_counter(), a.as_matrix()
    if len(a.header.shape) < 2:
        facts_of_header(a.header, options, 1)  # It raises, in the words of every command.
    given = with_lone_array_named(given, options)
    claim = claim_of(a, second, given, options)
    if claim.form is SOLUTION and not options.rhs:
        if (b := a.right_hand_side()) is None:
            raise UsageError(
                f"{given.name} is taken as X. Give its B with --rhs, or name a function of A with --func. "
                "If it holds eigenvalues, say which, as by --smallest K."
            )
        claim = claim_of(a, b, given, options)
    reference = Reference(session)
    own = OwnSolution(claim, reference) if claim.form is SOLUTION else None
    claim = own.claim if own else claim
    try:
        record = _best_reading(claim, options.tol, reference, explains=True)
    except ShapeError as error:
        slip = _slip_that_passes(claim, None, False, options.tol, reference)
        advice = f" It would pass if {slip}." if slip else ""
        raise InvalidInputError(f"{given.name}: {error}{advice}") from None
    if record["status"] != "ok":
        _name_the_slip(claim, record, options.tol, reference)
    if own and record["checks"]:
        own.add_digits(record)
    _describe(claim, given, options, record)
    record["seconds"]["total"] = time.perf_counter() - started
    return record


def _best_reading(claim: Claim, limit: float | None, reference: Reference, explains: bool = False) -> Record:
    """The record of the first reading that passes, or else of one that fails.

    With `explains` a failure says how far off it is, which may take an answer of our own.
    """
    inputs = Inputs(claim.a, claim.second)
    options = options_of(claim.without_selection())
    job = Job(inputs, options, reference.session)
    try:
        require_fit(claim, job.facts.second_columns)
        if "between" in claim.flags:
            claim = as_nearest(claim, reference)
            if not claim.arrays["W"].size:  # The count was all that there is to judge.
                return job.record
        return _first_that_passes(claim, limit, reference, explains)
    except ShapeError:
        raise
    except MisfitError as error:
        job.record["status"], job.record["error"] = "inaccurate", str(error)
        return job.record


def _first_that_passes(claim: Claim, limit: float | None, reference: Reference, explains: bool) -> Record:
    readings, is_bare = list(_readings(claim)), claim.form in (SINGULAR_VALUES, EIGENVALUES)
    is_unknown = len(readings) > 2  # No selection was named.
    for selection, reading in readings:
        record = _measured(reading, limit, reference)
        if record["status"] == "ok":
            record["details"] |= {"selection": selection} if selection else {}
            return record
        if selection and not is_bare and not _has_only_missed(record):
            is_unknown = False
            break  # No other selection would mend that.
    # Of the selections, the last one asks the least: only that the values leave no gap.
    last = readings[-1 if claim.form.command.spectrum else 0][1]
    if explains and (reading is not last or "relative_error" not in record["details"]):
        explained = _measured(last, limit, reference, always=True)
        record = record if explained["status"] == "ok" else explained
    if is_unknown:
        record["error"] = f"{record['error']} {_UNKNOWN_SELECTION}"
    return record


def _measured(claim: Claim, limit: float | None, reference: Reference, always: bool = False) -> Record:
    """The verdict, with the error itself where a residual within its limit may hide a large one."""
    if claim.form in (SINGULAR_VALUES, EIGENVALUES):
        claim = with_vectors(claim, reference)
    if always or (claim.form is SOLUTION and reference.knows(claim)):
        return verdict(claim, limit, reference.session, reference.to_compare(claim))
    record = verdict(claim, limit, reference.session)
    may_pass = record["status"] == "ok" or (claim.rounding.digits and _has_only_missed(record))
    if not (may_pass and _may_hide_an_error(claim)):
        return record
    if own := reference.to_compare(claim):
        return verdict(claim, limit, reference.session, own)
    if claim.form is not SOLUTION and record["status"] == "ok":  # A solution's digits say why.
        record["warnings"].append(_NOT_MEASURED)
    return record


def _has_only_missed(record: Record) -> bool:
    """Whether its pairs have small residuals, and fail only for not being the ones that were wanted."""
    failed = [check["name"] for check in record["checks"] if not check["passed"]]
    return all(name.startswith(("none missed", "error of")) for name in failed)


def _may_hide_an_error(claim: Claim) -> bool:
    """Single precision is loose too, for values that were picked from the low end of a spectrum."""
    is_part = "W" in claim.arrays and 0 < claim.arrays["W"].shape[1] < claim.shape[0]
    is_loose = claim.flags["tol"] or (is_part and claim.flags["precision"] == "single")
    return claim.form is SOLUTION or bool(is_compared(claim) and is_loose)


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


def _name_the_slip(claim: Claim, record: Record, limit: float | None, reference: Reference) -> None:
    failed = [check["name"] for check in record["checks"] if not check["passed"]]
    is_strict = not claim.flags["tol"] and claim.flags["precision"] == "double"
    if is_strict and failed and failed[0].startswith("none missed"):
        return  # The pairs that are there are right, and each slip would cost another search.
    errors = np.array([record["residual"], *np.ravel(record["details"].get("relative_error", 0))], float)
    is_close = bool((errors < CLOSE).all())
    if words := _slip_that_passes(claim, _likeliest_answer(claim, reference), is_close, limit, reference):
        record["error"], record["details"]["slip"] = f"{record['error']} It would pass if {words}.", words
    elif limit is None and is_close and not record["checks"][0]["passed"]:
        record["error"] = f"{record['error']} For an iteration that stopped early, give --tol."


def _likeliest_answer(claim: Claim, reference: Reference) -> Own | None:
    try:
        _, reading = next(_readings(claim)) if "between" not in claim.flags else ("", claim)
        is_bare = claim.form in (SINGULAR_VALUES, EIGENVALUES)
        return reference.to_compare(with_vectors(reading, reference) if is_bare else reading)
    except (MisfitError, CusolveError):
        return None


def _slip_that_passes(
    claim: Claim, own: Own | None, is_close: bool, limit: float | None, reference: Reference
) -> str | None:
    for words, changed in slips(claim, own, is_close):
        # The changed claim may not suit the inputs.
        with contextlib.suppress(CusolveError, ShapeError):
            if _best_reading(changed, limit, reference)["status"] == "ok":
                return words
    return None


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
        record["details"].setdefault("notes", []).append(f"Not judged: {', '.join(others[:12])}.")
    for source in given.arrays.values():
        record["warnings"] += [warning for warning in source.warnings if warning not in record["warnings"]]
    stored = {source.header.dtype.char for source in given.arrays.values()}
    if claim.rounding.is_single and stored.isdisjoint("efF") and not (given.made_with or options.precision):
        record["warnings"].append(f"{given.name} holds only single-precision values, and is judged as such.")
    if digits and digits < _FEW_DIGITS and not options.tol:
        record["warnings"].append(f"{given.name} has only {digits} digits, so the limits are loose.")
