"""What follows from checked singular triplets: A's norms, principal components and an approximation."""

from cusolve_cli.backends.layout import Array, relative
from cusolve_cli.problem import Outcome, Problem


def derive(problem: Problem, outcome: Outcome) -> None:
    a, options, arrays = problem.a, problem.options, outcome.arrays
    values, norm = arrays["S"], a.scaled_norm
    largest = values.max(axis=1, initial=0).astype(float)
    outcome.details |= {
        "spectral_norm": largest,
        "frobenius_norm": norm / a.scale[:, 0],
        "stable_rank": relative(norm, largest * a.scale[:, 0]) ** 2,
    }
    if not (options.scores or options.approximate):
        return
    count = values.shape[1]
    scores = problem.backend.copy(arrays["U"][:, :, :count], column_scale=values)
    if options.scores:
        arrays["scores"] = scores
        arrays["explained"] = (relative(values * a.scale, norm[:, None]) ** 2).astype(values.dtype)
    if options.approximate:
        arrays["approximation"] = _approximation(problem, scores, arrays["Vh"][:, :count])


def _approximation(problem: Problem, scores: Array, vh: Array) -> Array:
    backend = problem.backend
    product = backend.matmul(scores, vh)
    if problem.means is None:
        return product

    return backend.copy(backend.ones(product.shape), into=product, column_scale=problem.means, add=True)
