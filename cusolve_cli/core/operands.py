"""A job's operands: read as the flags say, measured once, and moved to where an attempt runs."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property, reduce
from typing import Generic, TypeVar

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, double_type, epsilon, transposed
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.commands.declaration import Options
from cusolve_cli.commands.facts import Needs, Structure
from cusolve_cli.core import saved, structures
from cusolve_cli.core.job import Job
from cusolve_cli.core.plan import NEEDS, Attempt, StructureError
from cusolve_cli.core.structures import NEARLY_HERMITIAN, Structures, asymmetry, half_sum, lenient_peaks
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.problem import Problem
from cusolve_cli.products import multiply
from cusolve_cli.sources import ArraySource, Source, stored_type

_DECLARED_MIRRORS = {"symmetric": "plain", "hermitian": "conjugate", "skew-symmetric": "skew"}
Matrix = TypeVar("Matrix")


class Operands(ABC, Generic[Matrix]):
    """Members start to stop of the job's stack, dense or sparse."""

    held: tuple[str, int] | None = None
    """The device that holds the operands, and their bytes."""

    def __init__(self, job: Job, start: int, stop: int) -> None:
        self._job, self._start, self._stop = job, start, stop
        self.members = np.arange(start, stop)
        self.defects: dict[int, str] = {}
        """Why a member, counted in the whole stack, cannot be used."""
        self.warnings: list[tuple[int, str]] = []
        self.asymmetry: Host | None = None
        self.means: Host | None = None
        self._measured: list[tuple[Matrix, Structures]] = []
        """A, and then the mass if there is one."""

    @abstractmethod
    def problem(self, attempt: Attempt, backend: Backend, members: Host) -> Problem: ...

    @abstractmethod
    def _asymmetry(self, matrix: Matrix, lenient: bool) -> Host:
        """Of each member, relative to the peaks of its rows or to their `lenient_peaks`."""

    @abstractmethod
    def _worst_asymmetry(self, matrix: Matrix, local: int) -> str:
        """The two mirrored entries of a member that are furthest from being conjugates, in words."""

    @property
    def usable(self) -> Host:
        return np.setdiff1d(self.members, list(self.defects)) if self.defects else self.members

    @cached_property
    def _structures(self) -> Structures:
        return reduce(Structures.with_mass, (found for _, found in self._measured))

    def structure(self, members: Host) -> Structure:
        return self._structures.shared_by(members - self._start)

    def structure_groups(self) -> list[Host]:
        """The usable members, grouped so that each group gets the plan that its members would get alone."""
        members = self.usable
        codes = self._structures.codes()[members - self._start]
        return [members[codes == code] for code in np.unique(codes)]

    def kinds(self) -> list[Host]:
        """The usable members, parted only where one plan for all would change an answer or refuse it."""
        members, needs = self.usable, self._needs()
        if not self._job.options.command.orders_by_symmetry and self.structure(members).fits(needs):
            return [members]
        found = self._structures
        kinds = found.lower if needs == "triangular" else found.hermitian + found.nearly_hermitian.astype(int)
        own = kinds[members - self._start]
        return [members[own == kind] for kind in (2, 1, 0)]

    def explain(self, error: StructureError) -> str:
        """Completes a plan's refusal with the entries that show it, and advice that keeps the problem."""
        if error.needs == "triangular":
            return f"{error}, and this one has entries in both triangles. To use one of them, give --fill."
        job, misfits = self._job, (m for m in self.usable if not self.structure(m[None]).fits(error.needs))
        index = next(misfits, self.usable[-1])
        local, (_, of_a) = int(index - self._start), self._measured[0]
        is_of_mass = len(self._measured) > 1 and bool(of_a.hermitian[local])
        matrix, own = self._measured[is_of_mass]
        name = "the mass" if is_of_mass else "this one"
        if job.stack_shape:
            name = f"{'the mass of' if is_of_mass else 'matrix'} {job.member_name(index)}"
        if own.lower[local] != own.upper[local]:
            stored = "lower" if own.lower[local] else "upper"
            advice = f"If it is one half of a symmetric matrix, give --fill {stored}."
        elif own.hermitian[local] or self._asymmetry(matrix, lenient=False)[local] <= NEARLY_HERMITIAN:
            advice = "If that is rounding, give --symmetrize."
        elif all(method.needs == error.needs for method in job.options.command.methods):
            advice = job.options.command.any_shape
        else:
            advice = f"Leave out {job.options.narrowing_flags}."
        return f"{error}, but in {name} {self._worst_asymmetry(matrix, local)}. {advice}"

    def _problem(self, attempt: Attempt, members: Host, a: Operand, second: Operand | None) -> Problem:
        job, structure, series = self._job, self.structure(members), self._job.session.series
        means = None if self.means is None else self.means[members - self._start]
        problem = Problem(job.options, job.facts.dtype, a, second, structure, attempt.method, series)
        problem = replace(problem, on_progress=job.show_progress, means=means)
        return saved.with_factors(problem, job.saved, members) if job.saved else problem

    def _note_symmetrizing(self, gaps: Host, name: str) -> None:
        self.asymmetry = np.maximum(gaps, 0 if self.asymmetry is None else self.asymmetry)
        for local in np.flatnonzero(gaps > 100 * NEARLY_HERMITIAN).tolist():
            message = (
                f"{name} has an asymmetry of {gaps[local]:.1e}, which is more than rounding, and "
                "--symmetrize changes it as much. If only one triangle is stored, give --fill instead."
            )
            self.warnings.append((self._start + local, message))

    def _note_structure(self, matrix: Matrix, found: Structures, name: str) -> None:
        """Keeps what was found of A or the mass, with a warning where the user may have meant another."""
        job = self._job
        if not (job.saved or job.options.is_triangular):
            in_file = found.of_adjoint() if job.options.adjoint else found
            for local in np.flatnonzero(found.lower != found.upper).tolist():
                stored, empty = ("lower", "upper") if in_file.lower[local] else ("upper", "lower")
                message = (
                    f"{name} has an empty {empty} triangle, and is taken as triangular. If it is one half of "
                    f"a symmetric matrix, give --fill {stored}."
                )
                self.warnings.append((self._start + local, message))
        if job.options.command.orders_by_symmetry and job.facts.is_square and not found.hermitian.all():
            gaps = self._asymmetry(matrix, lenient=True)
            found = found._replace(nearly_hermitian=found.hermitian | (gaps <= NEARLY_HERMITIAN))
            for local in np.flatnonzero(found.nearly_hermitian != found.hermitian).tolist():
                message = (
                    f"{name} is Hermitian only to {gaps[local]:.1e}, so it is solved as a general matrix, "
                    "and W is complex. If that is rounding, --symmetrize is faster and gives real values."
                )
                self.warnings.append((self._start + local, message))
        self._measured.append((matrix, found))

    def _needs(self) -> Needs | None:
        """The structure that the flags demand of every member, if all the methods left need it."""
        if self._job.saved:
            return None
        if self._job.options.is_triangular:
            return "triangular"
        first, *others = {method.needs for method in self._job.options.candidates}
        return None if others or first == "square" else first


class DenseOperands(Operands[DenseOperand]):
    def __init__(self, job: Job, backend: Backend, start: int, stop: int) -> None:
        super().__init__(job, start, stop)
        with backend.active(), job.phase("read", backend):
            self._a = self._load_a(backend)
            self._second = self._load_second(backend)
            found = structures.measure(self._a, job.facts.dtype)
            if job.options.adjoint:
                self._a, found = DenseOperand(backend, backend.adjoint(self._a.array)), found.of_adjoint()
            self._note_structure(self._a, found, "The matrix")
            if job.options.mass and self._second:
                of_mass = structures.measure(self._second, job.facts.dtype)
                self._note_structure(self._second, of_mass, "The mass")
            self._set_aside_misfits()
        if job.options.center:
            with backend.active(), job.phase("compute", backend):
                self._a, self.means = _centered(self._a)
            self._measured[0] = self._a, found  # This frees the matrix as it was read.
        self.held = backend.name, sum(one.array.nbytes for one in (self._a, self._second) if one)

    def problem(self, attempt: Attempt, backend: Backend, members: Host) -> Problem:
        with self._job.phase("read", backend):
            a = self._part(self._a, backend, members)
            second = self._second and self._part(self._second, backend, members)
            return self._problem(attempt, members, a, second)

    def _asymmetry(self, matrix: DenseOperand, lenient: bool) -> Host:
        with matrix.backend.active():
            return asymmetry(matrix, lenient_peaks(matrix.row_peaks) if lenient else matrix.row_peaks)

    def _worst_asymmetry(self, matrix: DenseOperand, local: int) -> str:
        backend, one = matrix.backend, matrix.array[local : local + 1]
        with backend.active():
            weights = structures.symmetry_weights(matrix.row_peaks[local : local + 1])
            gap = half_sum(DenseOperand(backend, one), -1)
            i = int(backend.magnitudes(gap, "max", "row", weights, weights).argmax())
            j = int((np.abs(backend.download(gap[:, i : i + 1])[0]) * weights).argmax())
            entries = [backend.download(one[:, r : r + 1, c : c + 1]).item() for r, c in ((i, j), (j, i))]
        return structures.unequal_mirrors(i, j, *entries)

    def _load_a(self, backend: Backend) -> DenseOperand:
        job = self._job
        if job.source is not None:
            a = read_stack(backend, job.source, self._start, self._stop)
            return self._as_flagged(backend, a, job.source, job.options_of_a, "The matrix")
        assert job.saved is not None
        factors = saved.load_factors(backend, job.saved, self.members)
        n = job.facts.shape[1 if job.options.adjoint else 2]
        identity = backend.identity((len(self.members), n, n), double_type(job.header.dtype))
        product = DenseOperand(backend, multiply(backend, factors, identity))
        self._set_aside(product, defects_of(product, job.facts.dtype), "The matrix")
        return product

    def _load_second(self, backend: Backend) -> DenseOperand | None:
        job, source, shape = self._job, self._job.second, self._job.second_shape
        if source is None or shape is None:
            return None
        start, stop = (self._start, self._stop) if shape.members > 1 else (0, 1)
        if job.options.mass:
            stored = read_stack(backend, source, start, stop)
            second = self._as_flagged(backend, stored, source, job.options, job.second_name)
        else:
            second = load_columns(job, backend, start, stop)
            self._set_aside(second, defects_of(second, job.facts.dtype), job.second_name)
        if stop - start == len(self.members):
            return second
        return DenseOperand(backend, backend.broadcast(second.array, len(self.members)))

    def _as_flagged(
        self, backend: Backend, a: Array, source: Source, options: Options, name: str
    ) -> DenseOperand:
        """A or the mass: --transpose, then --fill or --symmetrize, then a unit diagonal."""
        a = stored = transposed(a) if options.transpose else a
        assumed_ones = options.is_triangular and (options.unit_diagonal or "").startswith("assumed")
        mirror = None if options.is_triangular else mirror_of(source, options)
        if options.fill or assumed_ones:
            a = backend.copy(a, part=options.fill, mirror=mirror)
        if assumed_ones:
            backend.set_diagonal(a, 1.0)
        operand = DenseOperand(backend, a)
        defects = defects_of(operand, self._job.facts.dtype, options.fill if mirror else None)
        if mirror == "conjugate" and a.dtype.kind == "c":
            defects |= self._make_diagonal_real(operand, DenseOperand(backend, stored))
        self._set_aside(operand, defects, name)
        if not options.symmetrize:
            return operand
        self._note_symmetrizing(asymmetry(operand, operand.row_peaks), name)
        return DenseOperand(backend, half_sum(operand, 1))

    def _make_diagonal_real(self, a: DenseOperand, stored: DenseOperand) -> dict[int, str]:
        """Returns the defects of the members whose imaginary parts are more than rounding."""
        diagonal, peaks = a.diagonal, a.row_peaks
        shares = imaginary_shares(diagonal, peaks)
        a.backend.set_diagonal(a.array, diagonal.real)
        tolerance = structures.symmetry_tolerance(a.shape[1], self._job.facts.dtype)
        worst, limit, defects = shares.max(axis=1, initial=0), max(NEARLY_HERMITIAN, tolerance), {}
        for local in np.flatnonzero((worst > tolerance) & (worst <= limit)).tolist():
            self.warnings.append((self._start + local, dropped_imaginary_parts(worst[local])))
        if (worst > limit).any():
            looks_hermitian = 2 * asymmetry(stored, peaks) < asymmetry(stored, peaks, conjugate=False)
            for local in np.flatnonzero(worst > limit).tolist():
                entry = int((shares[local] > limit).argmax())
                defects[local] = complex_diagonal(diagonal[local, entry], entry, looks_hermitian[local])
        return defects

    def _set_aside(self, operand: DenseOperand, defects: dict[int, str], name: str) -> None:
        """A defect loses its own member, unless the whole stack shares the operand."""
        for local, defect in defects.items():
            if operand.shape[0] < len(self.members):
                raise InvalidInputError(f"{name} {defect}")
            self.defects.setdefault(self._start + local, f"{name} {defect}")

    def _set_aside_misfits(self) -> None:
        """A member without the structure that the flags demand does not lose the others."""
        needs = self._needs()
        if needs is None or not self._job.stack_shape:
            return
        groups = [(members, self.structure(members).fits(needs)) for members in self.structure_groups()]
        defect = f"It is not {NEEDS[needs]}, as {self._job.options.limited_by} needs."
        if any(fitting for _, fitting in groups):
            for member in (member for members, fitting in groups if not fitting for member in members):
                self.defects[int(member)] = defect

    def _part(self, operand: DenseOperand, backend: Backend, members: Host) -> DenseOperand:
        home, array = operand.backend, operand.array
        if len(members) < len(self.members):
            with home.active():
                array = home.copy(array, members=members - self._start)
        if home is not backend:
            with home.active():
                array = home.download(array)
            array = backend.upload(array)
        return operand if array is operand.array else DenseOperand(backend, array)


def read_stack(backend: Backend, source: Source, start: int, stop: int) -> Array:
    if source.header.sparse:
        source = ArraySource(source.read().toarray())
    return backend.load(source, start, stop, stored_type(source.header.dtype))


def defects_of(a: DenseOperand, dtype: DType, triangle: str | None = None) -> dict[int, str]:
    """Why a member is not finite or does not fit the working precision, as the end of a sentence about it."""
    peak, limits, narrowed = a.peak, np.finfo(dtype), epsilon(dtype) > epsilon(a.dtype)
    unusable = ~(peak <= limits.max) | (narrowed & (peak > 0) & (peak < limits.tiny))
    return {member: _defect(a, member, triangle) for member in np.flatnonzero(unusable).tolist()}


def mirror_of(source: Source, options: Options) -> str | None:
    if not options.fill:
        return None
    default = "plain" if options.no_conjugate else "conjugate"
    return _DECLARED_MIRRORS.get(source.header.symmetry or "", default)


def _defect(a: DenseOperand, member: int, triangle: str | None) -> str:
    if np.isfinite(a.peak[member]):
        return out_of_range(a.peak[member])
    row = int(np.isfinite(a.row_peaks[member]).argmin())
    values = a.backend.download(a.array[member : member + 1, row : row + 1])[0, 0]
    column = int(np.isfinite(np.abs(values)).argmin())
    value = values[column]
    if triangle == "lower":
        row, column = max(row, column), min(row, column)
    return bad_entry(value, row, column)


def bad_entry(value: complex, row: int, column: int) -> str:
    what = "NaN" if np.isnan(value) else "Inf" if np.isinf(value) else "an entry whose modulus overflows"
    return f"holds {what} at [{row}, {column}] (row, column, counted from 0)."


def out_of_range(peak: float) -> str:
    return (
        f"has a largest entry of {peak:.1e}, outside the range of single precision. Use --precision double."
    )


def complex_diagonal(value: complex, entry: int, looks_hermitian: bool) -> str:
    advice = "For a complex symmetric matrix, add --no-conjugate."
    if looks_hermitian:
        advice = "Its two triangles are nearly conjugates, so give --symmetrize in place of --fill."
    return f"has {value:.6g} at [{entry}, {entry}], but a Hermitian diagonal is real. {advice}"


def imaginary_shares(diagonal: Host, row_peaks: Host) -> Host:
    return np.asarray(np.abs(diagonal.imag) / np.maximum(lenient_peaks(row_peaks), np.finfo(float).tiny))


def dropped_imaginary_parts(share: float) -> str:
    return f"The diagonal has imaginary parts of {share:.1e} of its rows, which are dropped as rounding."


def load_columns(job: Job, backend: Backend, start: int, stop: int) -> DenseOperand:
    """B or C, dense whatever its file holds."""
    source, shape = job.second, job.second_shape
    assert source is not None and shape is not None
    header = source.header
    if shape.is_vector and len(header.shape) > 1 and shape.members > 1 and not header.sparse:
        # Whole slices of the first axis are read, since the vectors of a long stack may not fit in memory.
        each = shape.members // header.shape[0]
        first, box = start // each, [range(size) for size in header.shape[1:]]
        values = source.read_box([range(first, -(-stop // each)), *box]).reshape(-1, shape.rows, 1)
        array = read_stack(backend, ArraySource(values), start - first * each, stop - first * each)
    elif shape.is_vector:
        values = source.read().toarray() if source.header.sparse else source.read()
        array = read_stack(backend, ArraySource(values.reshape(shape.members, shape.rows, 1)), start, stop)
    else:
        array = read_stack(backend, source, start, stop)
        array = transposed(array) if job.options.transpose else array
    return DenseOperand(backend, array)


def _centered(a: DenseOperand) -> tuple[DenseOperand, Host]:
    """The matrix less each column's mean, in double, and the means.

    A second pass removes the rounding error of the first, which counts where the mean dwarfs the spread.
    """
    backend, (batch, m, n) = a.backend, a.shape
    centered = DenseOperand(backend, backend.copy(a.array, double_type(a.dtype)))
    ones = backend.broadcast(backend.upload(np.ones((1, m, 1), centered.dtype)), batch)
    weights = backend.broadcast(backend.upload(np.full((1, m, 1), 1 / max(m, 1), centered.dtype)), batch)
    total = np.zeros((batch, n), centered.dtype)
    for _ in range(2):
        means = backend.read_vectors(centered.times(weights, adjoint=True)).conj()
        backend.matmul(ones, backend.upload(means[:, None, :]), factor=-1, add_to=centered.array)
        total += means
    return centered, total
