"""A few eigenpairs or singular triplets by ARPACK's Lanczos and Arnoldi methods, always in double."""

import numpy as np
from scipy import linalg

from cusolve_cli.backends.base import Triplets
from cusolve_cli.backends.direct.engines import engine_of
from cusolve_cli.backends.layout import real_type
from cusolve_cli.backends.pencil import host_product
from cusolve_cli.backends.sparse import SparseOperand
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.krylov.operators import Inverted, NoConvergenceError
from cusolve_cli.krylov.searches import eigenvalue_search, singular_value_search
from cusolve_cli.methods.dense.svd import svd_arrays
from cusolve_cli.methods.iterative.pairs import guarded, pairs_outcome, with_shift
from cusolve_cli.methods.members import member_by_member
from cusolve_cli.problem import Outcome, Problem


def eig(problem: Problem, invert: bool = False, bounded: bool = False) -> Outcome:
    if problem.options.between:
        raise InvalidInputError(
            "Lanczos takes --between only for a sparse matrix. Leave out --method and --tol."
        )
    return member_by_member(problem, lambda member: guarded(member, lambda one: _eig(one, invert, bounded)))


def svd(problem: Problem) -> Outcome:
    return guarded(problem, _svd)


def _eig(problem: Problem, invert: bool, bounded: bool) -> Outcome:
    backend, count = problem.backend, min(problem.options.selected_count or 1, problem.a.shape[1])
    found = eigenvalue_search(problem, count, invert, bounded)
    operator, pencil = found.operator, found.operator.pencil
    found.collect(count)
    if len(found.values) < (count if pencil.b is None else 1):
        raise NoConvergenceError(f"Only {len(found.values)} eigenvalues could be found")
    details = {"iterations": np.array([operator.products]), "restarts": found.rounds - 1}
    vectors, phases = backend.upload(found.vectors[None]), {"products": backend.name, "arpack": "cpu"}
    outcome = pairs_outcome(problem, pencil, found.values, vectors, operator.hermitian, **details)
    if isinstance(operator, Inverted):
        with_shift(outcome, operator.shift * pencil.unit)
        phases = {"factor": backend.name} | phases
        if isinstance(problem.a, SparseOperand):
            outcome.details["engine"] = engine_of(problem.a).name
    outcome.details |= problem.phases(**phases)
    return outcome


def _svd(problem: Problem) -> Outcome:
    backend, found = problem.backend, singular_value_search(problem)
    found.collect(problem.options.largest or 1)
    product = host_product(problem.a, found.vectors, problem.is_wide)
    image, values, turns = linalg.svd(product, full_matrices=False)
    sides = image, found.vectors @ turns.conj().T
    u, v = (backend.copy(backend.upload(side[None]), problem.dtype) for side in sides)
    u, v = (v, u) if problem.is_wide else (u, v)
    triplets = Triplets(u, values[None].astype(real_type(problem.dtype)), v, np.zeros(1, int))
    details = {"iterations": found.operator.products, "restarts": found.rounds - 1}
    phases = problem.phases(products=problem.backend.name, arpack="cpu")
    return Outcome(svd_arrays(problem, triplets), details | phases)
