"""A few extreme pairs of a Hermitian problem by LOBPCG, always in double."""

import numpy as np

from cusolve_cli.backends.direct import catalog
from cusolve_cli.backends.pencil import Pencil
from cusolve_cli.backends.sparse import SparseOperand, is_dominant
from cusolve_cli.krylov.blocks import error_goal
from cusolve_cli.krylov.effort import Effort
from cusolve_cli.krylov.lobpcg import extreme_search
from cusolve_cli.krylov.operators import NoConvergenceError
from cusolve_cli.methods.iterative.pairs import guarded, pairs_outcome
from cusolve_cli.methods.members import member_by_member
from cusolve_cli.problem import Outcome, Problem

_ADVICE = "Try a looser --tol, another --precondition, or --method lanczos"


def eig(problem: Problem, bounded: bool = False) -> Outcome:
    """`bounded` gives up after about the time that shift-invert would take."""
    return member_by_member(problem, lambda member: guarded(member, lambda one: _eig(one, bounded), _ADVICE))


def _eig(problem: Problem, bounded: bool) -> Outcome:
    if problem.near is not None or problem.options.by == "modulus":
        raise NoConvergenceError("LOBPCG finds only an end of the spectrum")
    if problem.second and not (problem.second.diagonal.real > 0).all():
        raise NoConvergenceError(
            "LOBPCG needs a positive definite mass, and this one's diagonal is not positive"
        )
    name = problem.options.precondition or _suitable_preconditioner(problem)
    pencil = Pencil(problem.a, problem.second, negated=bool(problem.options.largest))
    effort = Effort(problem.a, problem.method.vector_passes, problem.backend.is_gpu, 3) if bounded else None
    search = extreme_search(pencil, name, effort)
    count = problem.options.selected_count or 1
    found = search.lowest(count, count // 4 + (name != "amg"), error_goal(problem), problem.on_progress)
    details = {"iterations": np.array([search.steps]), "preconditioner": name}
    outcome = pairs_outcome(problem, pencil, found.values, found.vectors, True, **details)
    outcome.details |= problem.phases(products=problem.backend.name)
    outcome.preconditioner = name
    return outcome


def _suitable_preconditioner(problem: Problem) -> str:
    """Both stand for the inverse of a definite A, which helps only at the low end of its spectrum."""
    a = problem.a
    if problem.options.largest or (a.diagonal.real < 0).any():
        return "none"
    if a.backend.is_gpu or not (isinstance(a, SparseOperand) and catalog.is_installed("pyamg")):
        return "jacobi"
    return (
        "amg"
        if a.shape[1] > catalog.LEVELS_FOR_MULTIGRID * a.pattern.front and is_dominant(a.matrix)
        else "jacobi"
    )
