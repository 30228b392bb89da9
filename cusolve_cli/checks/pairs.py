"""The error of each eigenpair, and the verdicts on it where scaling or the mass could hide one."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from cusolve_cli import selection
from cusolve_cli.backends.grading import Sizes, sizes_of
from cusolve_cli.backends.layout import DOUBLE_EPSILON, Array, Host, double_type, relative
from cusolve_cli.backends.operand import Operand
from cusolve_cli.checks.measure import DIGITS_LEFT, column_blocks, distance, lost_digits, lost_to_scaling
from cusolve_cli.problem import Check, Fault, Findings, Problem, faults_where
from cusolve_cli.products import Band, Factor, Input, Matrix

# The bounds are of the first order, and the residuals are themselves rounded.
_SAFETY, _ROUNDINGS = 2, 4
_LOOSEST_ORTHOGONALITY = 1e-3
# A value is out of order if its vector is this much longer than that of a higher one.
_OUT_OF_ORDER = 1e4


class Pairs:
    """Each figure has a value for each pair. For types 2 and 3, A is the product and B is I."""

    def __init__(
        self, problem: Problem, w: Host, v: Array, scaled_norm: Callable[[Operand], Host] | None = None
    ) -> None:
        self.problem, self.w, self.v = problem, w.astype(double_type(w.dtype)), v
        self.are_real = w.dtype.kind != "c"
        self.is_partial = v.shape[2] < v.shape[1]
        a, b, kind = problem.a, problem.second, problem.options.type or 1
        self.is_product = b is not None and kind != 1
        self._left: list[Operand] = [a] if b is None or kind == 1 else [b, a] if kind == 2 else [a, b]
        self._right: list[Operand] = [b] if b is not None and kind == 1 else []
        self._scale = math.prod(operand.scale for operand in self._left)

        infinite = np.isinf(self.w)
        self._values = np.where(infinite, 0, self.w)
        scaled = self._values * self._scale / math.prod(operand.scale for operand in self._right)
        # As a pair (α, β) with λ = α/β, an infinite value needs no special case, and nothing overflows.
        self._beta = np.where(infinite, 0, 1 / np.maximum(np.abs(scaled), 1))
        self._alpha = np.where(infinite, 1, scaled * self._beta)
        norm = scaled_norm or (lambda operand: operand.scaled_norm)
        left, right = (
            np.prod([norm(one)[:, None] for one in side], axis=0) for side in (self._left, self._right)
        )
        self._size = self._beta * left + np.abs(self._alpha) * right

    @cached_property
    def sizes(self) -> tuple[Sizes, Sizes]:
        """Of A and of B."""
        problem = self.problem
        shape, hermitian = problem.a.shape[:2], problem.structure.hermitian
        return sizes_of(problem.a, shape, hermitian), sizes_of(problem.second, shape, hermitian)

    @cached_property
    def row_values(self) -> Host:
        """The eigenvalue that each row would have alone, in size."""
        a, b = self.sizes
        return np.asarray(a.rows / b.rows * (a.columns / b.columns))

    @cached_property
    def residuals(self) -> Host:
        """‖Av − λBv‖ / ((‖A‖ + |λ|‖B‖)‖v‖). A vector of zeros, or one that is not finite, gives NaN."""
        return np.asarray(np.where(self._is_usable, relative(self._gaps[0], self._size), np.nan))

    @cached_property
    def projected_residuals(self) -> Host:
        """The same of the largest uᴴ(Av − λBv) over the finite pairs' unit vectors u. Zero for the others."""
        backend, finite = self.problem.backend, np.isfinite(self.w)
        unit = self._unit(slice(None), finite)
        products = backend.matmul(unit, self._gap(unit, slice(None)), adjoint_a=True)
        return relative(backend.magnitudes(products, "max", "column"), self._size)

    @cached_property
    def scaled_residuals(self) -> Host:
        """The least change of the balanced A, or of the balanced B, that makes each pair exact."""
        (of_a, of_b), (by_a, by_b) = self._weighted_residuals, self._weighted_lengths
        return np.asarray(np.fmin(relative(of_a, by_a), relative(of_b, np.abs(self._values) * by_b)))

    @cached_property
    def errors(self) -> Host:
        """How far each value may be from the true one. A general value's condition is left out."""
        if self.is_product:
            return self._product_errors()
        (of_a, of_b), (by_a, by_b) = self._weighted_residuals, self._weighted_lengths
        if not self.are_real:
            typical = np.median(self.row_values, 1, keepdims=True)
            return np.asarray(np.fmin(of_a / by_a * typical, of_b / by_b))
        measured = np.fmin(of_a * by_a, of_b * by_b) + _ROUNDINGS * DOUBLE_EPSILON * self.weights
        return np.asarray(_SAFETY * measured)

    @cached_property
    def weights(self) -> Host:
        """What a relative change of the entries moves each Hermitian value by."""
        by_a, by_b = self._weighted_lengths
        return np.asarray(by_a**2 + np.abs(self._values) * by_b**2)

    @cached_property
    def mass_growth(self) -> Host:
        """Σ bᵢᵢ|vᵢ|² / vᴴBv of each finite pair, which is at most the condition of B on a unit diagonal."""
        backend, mass = self.problem.backend, self.problem.b
        growth = backend.magnitudes(self.v, "squares", "column", np.sqrt(np.abs(mass.diagonal)))
        if not self.are_real:
            image = mass.quick_times(self.v)
            masses = backend.matmul(backend.copy(self.v, image.dtype), image, adjoint_a=True)
            growth /= np.abs(backend.diagonal(masses))
        return np.asarray(np.where(np.isfinite(self.w), growth, 0))

    def _product_errors(self) -> Host:
        """The product is not normal. Its left vectors are Bv for type 2, and Av/λ for type 3."""
        problem = self.problem
        normwise = (self.residuals + _ROUNDINGS * DOUBLE_EPSILON) * self._size / self._beta / self._scale
        if problem.options.type == 2:
            left = problem.backend.lengths(problem.b.quick_times(self.v))
        else:
            left = problem.backend.lengths(problem.a.quick_times(self.v)) / (np.abs(self._values) + normwise)
        return np.asarray(_SAFETY * normwise * np.fmax(left * self._lengths, 1))

    @cached_property
    def _lengths(self) -> Host:
        return self.problem.backend.lengths(self.v)

    @cached_property
    def _is_usable(self) -> Host:
        return np.asarray(np.isfinite(self._lengths) & (self._lengths > 0))

    @cached_property
    def _weighted_lengths(self) -> list[Host]:
        return [self.problem.backend.lengths(self.v, sizes.columns) for sizes in self.sizes]

    @cached_property
    def _weighted_residuals(self) -> list[Host]:
        """‖Av − λBv‖ with its rows divided by their sizes in A, and in B."""
        return [gap * (self._lengths / self._beta / self._scale) for gap in self._gaps[1:]]

    @cached_property
    def _gaps(self) -> list[Host]:
        """The lengths of the scaled residuals of unit vectors: plain, and then by each matrix's rows."""
        row_scales = [None, *(1 / sizes.rows for sizes in self.sizes if not self.is_product)]
        found = np.empty((len(row_scales), *self.w.shape))
        for span in column_blocks(*self.v.shape):
            gap = self._gap(self._unit(span, self._is_usable), span)
            found[:, :, span] = [self.problem.backend.lengths(gap, scale) for scale in row_scales]
        return list(found)

    def _unit(self, span: slice, mask: Host) -> Array:
        scale = np.where(mask, 1 / self._lengths, 0)[:, span]
        dtype = double_type(self.v.dtype, self.w.dtype)
        return self.problem.backend.copy(self.v[:, :, span], dtype, column_scale=scale)

    def _gap(self, unit: Array, span: slice) -> Array:
        backend = self.problem.backend

        def times(operands: list[Operand]) -> Array:
            x = unit
            for operand in operands:
                x = operand.quick_times(backend.copy(x, row_scale=operand.scale))
            return x

        gap = backend.copy(times(self._left), column_scale=self._beta[:, span])
        return backend.copy(times(self._right), into=gap, column_scale=-self._alpha[:, span], add=True)


def judge_pairs(pairs: Pairs, limit: float) -> Findings:
    """Above `limit` a scaled residual asks for a better method, and above √ε it fails."""
    problem, w = pairs.problem, pairs.w
    kept, found = selection.kept(problem, w), Findings()
    errors = np.where(np.isfinite(w), pairs.errors, 0)
    worst = np.where(kept, errors, 0).max(axis=1)
    hermitian, mass = problem.structure.hermitian, problem.second
    is_uneven = problem.a.is_graded(hermitian) | bool(mass and mass.is_graded(hermitian).any())
    if problem.options.selects and not pairs.is_product and is_uneven.any():
        # A value that was left out counts too, if its error could bring it among the kept ones.
        judged = kept | (selection.distances(problem, w) - errors < selection.reach(problem, w))
        worst = np.where(judged, errors, 0).max(axis=1)
        residuals = np.where(judged & is_uneven[:, None], pairs.scaled_residuals, 0).max(axis=1)
        advice = "Take" if problem.options.method == "auto" else "Leave --method at auto, or take"
        cause = (
            "The rows differ so much in size that this method's rounding swamps the wanted values. "
            f"{advice} out the rows that penalties fix."
        )
        check = Check("scaled pair residual", residuals, max(limit, problem.epsilon**0.5), cause=cause)
        found.checks.append(check)
        for member in np.flatnonzero(check.passed & (residuals > limit)).tolist():
            found.faults[member] = Fault(
                lost_digits(problem.in_given_units(worst[member], member)), status="imprecise"
            )
    if pairs.are_real:
        found.details["error_bound"] = worst
    # A true zero mode has an error as small as the rounding of the smallest row.
    floor = problem.epsilon ** (1 - DIGITS_LEFT) * pairs.row_values.min(axis=1, keepdims=True)
    warnings = lost_to_scaling(problem, np.where(kept & (errors > floor), w, np.inf), errors)
    found.warnings = [warning for warning in warnings if warning[0] not in found.faults]
    return found


def judge_mass(pairs: Pairs) -> Findings:
    """A vector that is long against its mass has a value that the mass's last digits decide."""
    problem, growth, found = pairs.problem, pairs.mass_growth, Findings()
    options, kept = problem.options, selection.kept(problem, pairs.w)
    is_long = kept & (growth > problem.epsilon**-0.5)
    if problem.structure.hermitian:
        advice = "Give --rcond 1e-8" if options.method == "auto" else "Leave --method at auto"
        advice = advice if options.rcond is None else "Give a larger --rcond"
    else:
        advice = "Give --symmetrize"
    singular = Fault(
        f"The mass is singular to the digits that it holds, so some eigenvalues are arbitrary. {advice}.",
        status="inaccurate",
        final=not problem.structure.hermitian,
    )
    if not pairs.are_real:
        is_noise = is_long.any(axis=1) & selection.has_real_spectrum(problem) & bool(options.selected_count)
        return Findings(faults=faults_where(is_noise, lambda _: singular))
    is_noise = growth.max(axis=1) * problem.rounding >= 1
    if options.smallest and options.method == "auto" and options.rcond is None:
        # In a basis the long vectors belong to the high states. A low one on which A vanishes too is noise.
        above = np.minimum.accumulate(np.where(growth > 0, growth, np.inf)[:, ::-1], axis=1)[:, ::-1]
        if pairs.is_partial:  # The higher ones are not there to compare with.
            above = np.ones_like(growth)
        is_low = np.abs(pairs.w) < growth / _OUT_OF_ORDER * np.median(pairs.row_values, axis=1, keepdims=True)
        is_noise |= (is_long & is_low & (growth > _OUT_OF_ORDER * above)).any(axis=1)
    found.faults = faults_where(is_noise, lambda _: singular)
    for member in np.flatnonzero(is_long.any(axis=1) & ~is_noise & (options.rcond is None)).tolist():
        share = 1 / growth[member, kept[member]].max()
        message = (
            f"The mass is nearly singular: some values rest on directions with {share:.0e} "
            "of its size, and depend on its last digits. --rcond drops such directions."
        )
        found.warnings.append((member, message))
    return found


def mass_orthogonality(pairs: Pairs, limit: Host | float) -> Check:
    """‖VᴴBV − I‖_F / √n over the finite values. For type 3 it is ‖VVᴴ − B‖_F / ‖B‖_F."""
    problem, b, v = pairs.problem, pairs.problem.b, pairs.v
    if problem.options.type == 3:
        error, how = distance(problem, [Matrix(v), Matrix(v, True)], [Input(b)], b.shape[1:], b.scale)
        return Check("B-orthogonality of V", relative(error, b.scaled_norm), limit, how)
    finite, count = Band((~np.isinf(pairs.w)).astype(float)), v.shape[2]
    products: list[Factor] = [finite, Matrix(v, True), Input(b), Matrix(v), finite]
    error, how = distance(problem, products, [finite], (count, count))
    # Rounding in vᴴBv grows with the vectors' length against their mass.
    growth = np.maximum(pairs.mass_growth.max(axis=1), 1)
    limits = np.fmin(limit * growth, np.maximum(_LOOSEST_ORTHOGONALITY, limit))
    return Check("B-orthogonality of V", error / math.sqrt(count), limits, how)
