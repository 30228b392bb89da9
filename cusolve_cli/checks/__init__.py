"""Judge a result by the input and the result's arrays alone. See docs/accuracy.md."""

from cusolve_cli.checks.eig import check_eig
from cusolve_cli.checks.factor import check_factors
from cusolve_cli.checks.measure import Check, Findings
from cusolve_cli.checks.solve import check_solution
from cusolve_cli.checks.svd import check_svd
from cusolve_cli.problem import Outcome, Problem

__all__ = ["Check", "Findings", "verify"]


def verify(method: str, problem: Problem, outcome: Outcome) -> Findings:
    command = problem.options.command
    if 0 in problem.a.shape or (
        command != "eig" and problem.second is not None and 0 in problem.second.shape
    ):
        return Findings()
    if command == "factor":
        return Findings(check_factors(method, problem, outcome.arrays))
    if command == "solve":
        return Findings(check_solution(problem, outcome))
    if method == "lanczos":
        from cusolve_cli.checks.partial import check_partial  # It loads SciPy.

        return check_partial(problem, outcome)
    return check_svd(problem, outcome) if command == "svd" else check_eig(problem, outcome)
