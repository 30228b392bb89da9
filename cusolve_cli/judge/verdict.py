"""One claim through the core, which reads and plans as usual and then checks the given arrays."""

import dataclasses
import functools
from typing import Any

import numpy as np

from cusolve_cli.backends.layout import Array, Host, complex_type, double_type, real_type, relative
from cusolve_cli.backends.operand import DenseOperand, hermitian_copy
from cusolve_cli.checks.measure import orthogonality, usual_limit
from cusolve_cli.commands.check import OF_FUNCTIONS, SOLUTION, judging
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import Inputs, Session, compute
from cusolve_cli.core.job import Job
from cusolve_cli.core.operands import Operands
from cusolve_cli.core.plan import Attempt
from cusolve_cli.core.trials import Trial, failed_check, verify
from cusolve_cli.judge.answers import Prepared, prepared
from cusolve_cli.judge.claims import Claim
from cusolve_cli.judge.errors import Errors, errors_of
from cusolve_cli.judge.reference import Own
from cusolve_cli.krylov.operators import Inverted
from cusolve_cli.krylov.searches import SEARCH_FAILURES, eigenvalue_search
from cusolve_cli.problem import Answer, Check, Fault, Findings, Outcome, Problem
from cusolve_cli.report.record import Record
from cusolve_cli.sources import is_sparse

_MISSED = "A value was missed."
_DESPITE_THE_RESIDUAL = "The residual is within its limit, but the error is not."


def options_of(claim: Claim) -> Options:
    is_triangular = claim.form is SOLUTION and bool(claim.flags.get("unit_diagonal"))
    return Options(judging(claim.form, is_triangular), **claim.flags)


def verdict(claim: Claim, limit: float | None, session: Session, own: Own | None = None) -> Record:
    """Check a claim whose arrays fit. `limit` replaces that of every residual. `own` measures its error."""
    with np.errstate(all="ignore"):
        try_ = functools.partial(_checked, claim, prepared(claim), limit, own)
    return compute(Inputs(claim.a, claim.second), options_of(claim), session, try_=try_).record


def _checked(
    claim: Claim,
    given: Prepared,
    limit: float | None,
    own: Own | None,
    job: Job,
    operands: Operands[Any],
    attempt: Attempt,
    members: Host,
) -> Trial:
    backend = job.backend(attempt.device)
    backend.routines = {}
    with backend.active():
        problem = operands.problem(attempt, backend, members)
        with job.phase("read", backend):
            arrays = _placed(problem, given.arrays, members)
        with job.phase("check", backend):
            mean = arrays.pop("mean", None)
            is_rescaled = _normalize_vectors(problem, arrays)
            answer = Answer(arrays, cutoff=_cutoff(claim, problem), shift=_shift(problem, arrays))
            found = verify(problem, answer)
            if problem.options.type == 3 and arrays["V"].shape[2] < arrays["V"].shape[1]:
                found.checks = [_for_part_of_type_3(problem, check, arrays["V"]) for check in found.checks]
            for name, values in given.departures.items():
                found.checks.append(Check(name, values[members], usual_limit(problem)))
            if mean is not None:
                found.checks.append(_of_mean(problem, mean))
            if "W" in arrays and arrays["W"].dtype.kind == "c":
                found += _of_independence(problem, arrays["V"])
            with np.errstate(all="ignore"):
                errors = errors_of(claim, own, problem, members) if own else Errors()
    checks = found.checks
    if claim.rounding.digits and errors.checks and errors.checks[0].passed.all():
        # A search can find a pair again through its rounded vector. Our own values show that none is missed.
        checks = [check for check in checks if check.passed.all() or not check.name.startswith("none missed")]
    if limit is not None:  # A check that counts still fails at 1, since the limit is below that.
        checks = [dataclasses.replace(check, limits=limit) for check in checks]
    checks, faults = checks + errors.checks, found.faults | _faults(checks + errors.checks)
    for local, fault in faults.items():
        words = f"{fault.message} {errors.remarks.get(local, '')}".strip()
        faults[local] = dataclasses.replace(
            fault, message=given.defects.get(members[local], words), final=True
        )
    found.details |= errors.details
    found.warnings += [warning for warning in errors.warnings if warning[0] not in faults]
    if is_rescaled:
        how = "in the mass" if problem.second else "to length 1"
        found.details["notes"] = [f"The vectors of {claim.names['V']} are not normalized {how}."]
    # The summary reads the spectrum, and needs no other array.
    spectrum = problem.options.command.spectrum
    kept = {spectrum.array: arrays[spectrum.array]} if spectrum else {}
    if spectrum:
        found.details["kept"] = np.full(len(members), arrays[spectrum.array].shape[1])
    outcome = Outcome(kept, found.details, faults, found.warnings)
    return Trial(attempt, backend, members, problem.structure, outcome, checks, list(backend.routines))


def _faults(checks: list[Check]) -> dict[int, Fault]:
    """Each member's first failure. A check's own cause advises another method, which is not this user's."""
    faults: dict[int, Fault] = {}
    for check in checks:
        for local in np.flatnonzero(~check.passed).tolist():
            fault = failed_check(check, local, " ")
            is_missed = check.name.startswith("none missed") and not np.isnan(check.values[local])
            message = _MISSED if is_missed else fault.message.strip()
            message = _DESPITE_THE_RESIDUAL if check.name.startswith("error of") else message
            faults.setdefault(local, dataclasses.replace(fault, message=message))
    return faults


def _normalize_vectors(problem: Problem, arrays: dict[str, Any]) -> bool:
    """Give eigenvectors the length that the checks expect, since they have none of their own.

    Returns whether they had another. A vector with no length, or of an infinite value, stays as it is.
    """
    if "W" not in arrays or arrays["W"].dtype.kind == "c" or not arrays["V"].size:
        return False
    backend, mass, v = problem.backend, problem.second, arrays["V"]
    with np.errstate(all="ignore"):
        lengths = backend.lengths(v)
        if mass is not None:
            dtype = double_type(v.dtype, problem.dtype)
            unit = backend.copy(v, dtype, column_scale=np.nan_to_num(1 / lengths, posinf=0))
            if problem.options.type == 3:
                lengths = lengths * backend.lengths(_over_the_mass(problem, unit))
            else:
                masses = backend.diagonal(backend.matmul(unit, mass.quick_times(unit), adjoint_a=True))
                lengths = lengths * np.sqrt(masses.real)
        lengths = np.where(np.isfinite(lengths) & (lengths > 0) & np.isfinite(arrays["W"]), lengths, 1)
        arrays["V"] = backend.copy(v, column_scale=1 / lengths)
    return bool((np.abs(lengths - 1) > max(usual_limit(problem), problem.epsilon**0.5)).any())


def _over_the_mass(problem: Problem, v: Array) -> Array:
    """L⁻¹V, where B = LLᴴ. The vectors of type 3 are orthonormal in B⁻¹."""
    backend, dtype = problem.backend, double_type(v.dtype, problem.dtype)
    lower, x = hermitian_copy(problem.b, dtype, None), backend.copy(v, dtype)
    backend.potrf(lower)
    backend.trsm(lower, x, lower=True)
    return x


def _for_part_of_type_3(problem: Problem, check: Check, v: Array) -> Check:
    """The usual test of their orthogonality is VVᴴ = B, which holds only for all the vectors together."""
    if not check.name.startswith("B-orthogonality"):
        return check
    return dataclasses.replace(check, values=orthogonality(problem, "V", _over_the_mass(problem, v)).values)


def _placed(problem: Problem, given: dict[str, Any], members: Host) -> dict[str, Any]:
    """These members' arrays, where a method would have left them, in at least the working precision."""
    arrays = {}
    # The checks take real eigenvalues as the promise of a Hermitian problem's orthonormal vectors.
    is_general = "W" in given and (given["W"].dtype.kind == "c" or not problem.structure.hermitian)
    for name, values in given.items():
        if not is_sparse(values) and len(members) < len(values):
            values = values[members]
        if values.dtype.kind != "i":
            least = complex_type(problem.dtype) if is_general else real_type(problem.dtype)
            values = values.astype(np.result_type(values.dtype, least), copy=False)
        arrays[name] = problem.backend.upload(values) if values.ndim == 3 else values
    return arrays


def _cutoff(claim: Claim, problem: Problem) -> Host | None:
    """What the result may have dropped, as `Answer.cutoff`."""
    (batch, m, n), cutoff = problem.a.shape, problem.options.rcond
    if cutoff is None and claim.form in OF_FUNCTIONS.values():
        cutoff = max(m, n, 10) * problem.epsilon
    elif cutoff is None and claim.form is SOLUTION and (m != n or problem.options.given("ridge")):
        cutoff = 0
    return None if cutoff is None else np.full(batch, float(cutoff))


def _of_mean(problem: Problem, mean: Host) -> Check:
    """Check the given means, relative to the entries before centering."""
    assert problem.means is not None
    gap = np.abs(mean.astype(double_type(mean.dtype)) - problem.means).max(axis=1, initial=0)
    size = np.abs(problem.means).max(axis=1, initial=0) + problem.a.peak
    return Check("mean", relative(gap, size), usual_limit(problem))


def _shift(problem: Problem, arrays: dict[str, Any]) -> Host | None:
    """Find a shift for a sparse matrix's lowest values, where a search by products may not converge."""
    is_lowest = problem.options.smallest and arrays["W"].dtype.kind != "c"
    if not is_lowest or isinstance(problem.a, DenseOperand) or problem.backend.is_gpu:
        return None
    try:
        operator = eigenvalue_search(problem, arrays["W"].shape[1], invert=True).operator
    except SEARCH_FAILURES:
        return None
    return np.array([operator.shift * operator.pencil.unit]) if isinstance(operator, Inverted) else None


def _of_independence(problem: Problem, v: Array) -> Findings:
    """Look for a pair that is given twice. General vectors need not be orthogonal, so no other check does."""
    backend, is_simple = problem.backend, problem.structure.hermitian and problem.second is None
    if not is_simple and v.shape[2] == v.shape[1]:  # There the traces show it.
        return Findings()
    gram = backend.gram(backend.copy(v, double_type(v.dtype), column_scale=1 / backend.lengths(v)))
    backend.set_diagonal(gram, -usual_limit(problem), add=True)
    is_dependent = backend.potrf(gram) != 0
    if is_simple:
        return Findings([Check("independence of V", is_dependent.astype(float), 0.5)])
    message = "Some vectors are parallel: a pair is given twice, or the matrix is defective."
    return Findings(warnings=[(member, message) for member in np.flatnonzero(is_dependent).tolist()])
