"""One claim through the core, which reads and plans as usual and then checks the given arrays."""

import dataclasses
import functools
from typing import Any

import numpy as np

from cusolve_cli.backends.layout import Array, Host, complex_type, double_type, real_type, relative
from cusolve_cli.backends.operand import DenseOperand
from cusolve_cli.checks.measure import usual_limit
from cusolve_cli.commands.check import OF_FUNCTIONS, SOLUTION, judging
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import Inputs, Session, compute
from cusolve_cli.core.job import Job
from cusolve_cli.core.operands import Operands
from cusolve_cli.core.plan import Attempt
from cusolve_cli.core.trials import Trial, failed_check, verify
from cusolve_cli.judge.answers import Prepared, prepared
from cusolve_cli.judge.claims import Claim
from cusolve_cli.krylov.operators import Inverted
from cusolve_cli.krylov.searches import SEARCH_FAILURES, eigenvalue_search
from cusolve_cli.problem import Answer, Check, Fault, Findings, Outcome, Problem
from cusolve_cli.report.record import Record
from cusolve_cli.sources import is_sparse


def options_of(claim: Claim) -> Options:
    is_triangular = claim.form is SOLUTION and bool(claim.flags.get("unit_diagonal"))
    return Options(judging(claim.form, is_triangular), **claim.flags)


def verdict(claim: Claim, limit: float | None, session: Session) -> Record:
    """Check a claim whose arrays fit. `limit` replaces that of every check."""
    with np.errstate(all="ignore"):
        try_ = functools.partial(_checked, claim, prepared(claim), limit)
    return compute(Inputs(claim.a, claim.second), options_of(claim), session, try_=try_).record


def _checked(
    claim: Claim,
    given: Prepared,
    limit: float | None,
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
            answer = Answer(arrays, cutoff=_cutoff(claim, problem), shift=_shift(problem, arrays))
            found = verify(problem, answer)
            for name, values in given.departures.items():
                found.checks.append(Check(name, values[members], usual_limit(problem)))
            if mean is not None:
                found.checks.append(_of_mean(problem, mean))
            if "W" in arrays and arrays["W"].dtype.kind == "c":
                found += _of_independence(problem, arrays["V"])
    checks = found.checks
    if limit is not None:  # A check that counts still fails at 1, since the limit is below that.
        checks = [dataclasses.replace(check, limits=limit) for check in checks]
    faults: dict[int, Fault] = {}
    for check in checks:
        for local in np.flatnonzero(~check.passed).tolist():
            # The check's own cause advises another method, which is not this user's to choose.
            faults.setdefault(local, failed_check(check, local, " "))
    faults = {
        local: dataclasses.replace(fault, message=fault.message.strip(), final=True)
        for local, fault in (found.faults | faults).items()
    }
    # The summary reads the spectrum, and needs no other array.
    spectrum = problem.options.command.spectrum
    kept = {spectrum.array: arrays[spectrum.array]} if spectrum else {}
    if spectrum:
        found.details["kept"] = np.full(len(members), arrays[spectrum.array].shape[1])
    outcome = Outcome(kept, found.details, faults, found.warnings)
    return Trial(attempt, backend, members, problem.structure, outcome, checks, list(backend.routines))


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
