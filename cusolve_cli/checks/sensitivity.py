"""General eigenvalues that rounding leaves undetermined, although their residuals are small.

A defective or very non-normal matrix is singular to rounding over a whole region, and any point of that
passes as an eigenvalue. For a singular pencil it is the whole plane. So other points are tried too.
"""

from collections.abc import Callable

import numpy as np

from cusolve_cli import selection
from cusolve_cli.backends.arrays import random_block
from cusolve_cli.backends.grading import sizes_of
from cusolve_cli.backends.layout import Array, Host, complex_type
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.checks.pairs import Pairs
from cusolve_cli.problem import Fault, Findings, Problem, faults_where

# A point counts as an eigenvalue if a change of so many ε in the balanced matrices makes it one.
_ROUNDINGS = 10
# In units of ε. Random matrices in single precision would often warn at the usual least distance, √ε/2.
_LEAST_DISTANCE = 1e4
_FURTHER = 30
# A first-order error may be this many times too small.
_UNSEEN = 1000
# As multiples of a typical value. They are not round, so that they miss any true eigenvalue.
_ANYWHERE = (-0.7312, 23.17, 0.04139)

_SINGULAR_PENCIL = Fault(
    "The pencil is singular to working precision: A − λB is singular for every λ, so some eigenvalues are "
    "arbitrary. Remove the unknowns or the equations that depend on the others.",
    status="inaccurate",
    final=True,
)


def judge_sensitivity(pairs: Pairs) -> Findings:
    problem, w, v = pairs.problem, pairs.w, pairs.v
    shifted = _ShiftedPencil(pairs)
    members, is_whole = np.arange(len(w)), not pairs.is_partial
    judged = selection.kept(problem, w) & ~selection.has_real_spectrum(problem)[:, None]
    is_triangle = (problem.structure.lower or problem.structure.upper) and problem.second is None
    if is_triangle:  # Its values are exact, however sensitive. Only a repeated one can lack a vector.
        judged &= (w == np.roll(w, 1, axis=1)) & (w.shape[1] > 1) & (not problem.options.values_only)

    least = max(shifted.epsilon**0.5 / 2, _LEAST_DISTANCE * shifted.epsilon)
    sizes = np.abs(w) + shifted.typical[:, None]
    if is_whole:
        doubts = shifted.errors(w, v) / (least * sizes)
    else:  # With only a few vectors there are no left ones. The values furthest in are then the likeliest.
        doubts = 2 + np.argsort(np.argsort(selection.distances(problem, w)))
    doubts = np.where(judged, doubts, 0)
    worst = members, doubts.argmax(axis=1)
    # Inwards, since computed values tend to lie on the region's edge.
    inwards = np.where(np.isfinite(w), w, 0).mean(axis=1) - w[worst] if is_whole else np.ones(len(w))
    steps = least * sizes[worst] * np.exp(1j * np.angle(inwards))
    reach, suspects = np.zeros(len(w)), members[doubts[worst] > 1]
    while len(suspects := suspects[shifted.is_singular(suspects, (w[worst] + steps)[suspects])]):
        steps[suspects] *= _FURTHER
        reach[suspects] = np.minimum(np.abs(steps), sizes[worst])[suspects]
        suspects = suspects[(reach < sizes[worst])[suspects]]

    singular = members[(is_whole | (reach > 0)) & (shifted.b is not None)]
    for factor in _ANYWHERE:
        singular = singular[shifted.is_singular(singular, factor * shifted.typical[singular])]
    found = Findings(faults=faults_where(np.isin(members, singular), lambda _: _SINGULAR_PENCIL))
    for member in np.setdiff1d(members[reach > 0], singular).tolist():
        value, distance = (problem.in_given_units(one[member], member) for one in (w[worst], reach))
        message = (
            f"The matrix is so far from normal, or defective, that points around {value:.3g} are eigenvalues "
            f"to rounding too. These values may be off by up to {distance:.0e}, despite small residuals."
        )
        if is_triangle:
            message = f"The matrix is defective: the vectors of its repeated value {value:.3g} are parallel."
        found.warnings.append((member, message))
    return found


class _ShiftedPencil:
    """A − zB, scaled so that neither penalties nor units look like singularity."""

    def __init__(self, pairs: Pairs) -> None:
        problem = pairs.problem
        self.backend, self.a, self.b = problem.backend, problem.a, problem.second
        self._sizes = pairs.sizes
        if pairs.is_product:
            self.a, self.b = _product(problem), None
            self._sizes = sizes_of(self.a, self.a.shape[:2], False), sizes_of(None, self.a.shape[:2], False)
        # ARPACK's methods work in double.
        self._dtype = np.result_type(problem.dtype, "d") if pairs.is_partial else problem.dtype
        self.epsilon = float(np.finfo(self._dtype).eps)
        a, b = self._sizes
        self.typical: Host = np.median(a.rows / b.rows * (a.columns / b.columns), axis=1)

    def errors(self, w: Host, v: Array) -> Host:
        """What rounding moves each value by, to the first order. The left vectors are the rows of (BV)⁻¹."""
        backend, finite = self.backend, np.isfinite(w)
        image = backend.copy(v if self.b is None else self.b.quick_times(v), v.dtype, column_scale=finite)
        if not finite.all():
            backend.copy(self.a.quick_times(v), into=image, column_scale=~finite * self.a.scale, add=True)
        graded = self.a.is_graded(hermitian=False)[:, None] & finite.all()
        gaps = backend.copy(image, column_scale=-w) if graded.any() else None
        pivots, _ = backend.getrf(image)
        errors, probes = np.zeros(w.shape), random_block(backend, (len(w), w.shape[1], 2), seed=9)
        for sizes, factor in zip(self._sizes, (1, np.abs(w)), strict=True):
            x = backend.copy(probes, v.dtype, row_scale=sizes.rows)
            backend.getrs(image, pivots, x, adjoint=False)
            errors += factor * backend.magnitudes(x, "max", "row") * backend.lengths(v, sizes.columns)
        errors *= _ROUNDINGS * self.epsilon
        if gaps is not None:
            # The sizes cannot undo every change of units, and the error that the residuals show needs none.
            backend.copy(self.a.quick_times(v), into=gaps, add=True)
            backend.getrs(image, pivots, gaps, adjoint=False)
            errors = np.where(graded, np.minimum(errors, _UNSEEN * np.abs(backend.diagonal(gaps))), errors)
        return np.asarray(np.nan_to_num(errors, nan=np.inf, posinf=np.inf))

    def is_singular(self, members: Host, points: Host) -> Host:
        """Whether each of these members is singular to rounding at its point, by inverse iteration."""
        backend = self.backend
        if not len(members):
            return np.zeros(0, bool)
        points = points if points.imag.any() else points.real
        root = np.sqrt(np.abs(points))[:, None]
        rows, columns = (
            1 / np.hypot(a[members], root * b[members]) for a, b in zip(*self._sizes, strict=True)
        )
        solve = self._solver(members, points[:, None], rows, columns)
        x = random_block(backend, (len(members), self.a.shape[1], 1), seed=9)
        for adjoint in (False, True):
            x = solve(backend.copy(x, column_scale=1 / backend.lengths(x)), adjoint)
        growth = backend.lengths(x)[:, 0]
        # An overflow in the first solve leaves nothing for the second.
        return np.asarray(~((growth > 0) & (growth * _ROUNDINGS * self.epsilon < 1)))

    def _solver(
        self, members: Host, points: Host, rows: Host, columns: Host
    ) -> Callable[[Array, bool], Array]:
        backend, a, b = self.backend, self.a, self.b
        dtype = complex_type(self._dtype) if points.dtype.kind == "c" else self._dtype
        if not isinstance(a, DenseOperand):
            from cusolve_cli.backends.pencil import sparse_solver

            return sparse_solver(a, b, points.item(), (rows, columns))
        matrix = backend.copy(a.array, dtype, members=members, row_scale=rows, column_scale=columns)
        shifts = -points * rows
        if isinstance(b, DenseOperand):
            backend.copy(
                b.array, into=matrix, members=members, row_scale=shifts, column_scale=columns, add=True
            )
        else:
            backend.set_diagonal(matrix, shifts * columns, add=True)
        return backend.lu_solver(matrix, backend.getrf(matrix)[0])


def _product(problem: Problem) -> Operand:
    backend = problem.backend
    a, b = (backend.copy(one, problem.dtype) for one in (problem.matrix, problem.second_matrix))
    return DenseOperand(backend, backend.matmul(a, b) if problem.options.type == 2 else backend.matmul(b, a))
