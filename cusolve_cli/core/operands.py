"""A job's operands: read as the flags say, measured once, and moved to where an attempt runs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Generic, TypeVar

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, double_type, epsilon, transposed
from cusolve_cli.backends.operand import DenseOperand, Operand
from cusolve_cli.commands.declaration import Needs, Options, Structure
from cusolve_cli.core import saved, structures
from cusolve_cli.core.job import Job
from cusolve_cli.core.plan import NEEDS, Attempt, StructureError
from cusolve_cli.core.structures import NEARLY_HERMITIAN, Structures, asymmetry, half_sum, lenient_peaks
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.problem import Problem
from cusolve_cli.sources import ArraySource, Source, stored_type

_DECLARED_MIRRORS = {"symmetric": "plain", "hermitian": "conjugate", "skew-symmetric": "skew"}
Matrix = TypeVar("Matrix")


@dataclass
class Inspected:
    """An operand, and what was found while it was read."""

    operand: DenseOperand
    defects: dict[int, str]
    """Why a member cannot be used, as the end of a sentence about it."""
    warnings: list[tuple[int, str]] = field(default_factory=list)
    asymmetry: Host | None = None
    """Of each member, before --symmetrize."""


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
        if job.leading:
            name = f"{'the mass of' if is_of_mass else 'matrix'} {job.member_name(index)}"
        if own.lower[local] != own.upper[local]:
            stored = "lower" if own.lower[local] else "upper"
            advice = f"If it is one half of a symmetric matrix, give --fill {stored}."
        elif own.hermitian[local] or self._asymmetry(matrix, lenient=False)[local] <= NEARLY_HERMITIAN:
            advice = "If that is rounding, give --symmetrize."
        else:
            advice = f"Leave out {job.options.narrowing_flags}."
        return f"{error}, but in {name} {self._worst_asymmetry(matrix, local)}. {advice}"

    def _problem(self, attempt: Attempt, members: Host, a: Operand, second: Operand | None) -> Problem:
        job, structure = self._job, self.structure(members)
        problem = Problem(
            job.options, job.facts.dtype, a, second, structure, attempt.method, job.session.series
        )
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
        """The structure that the flags demand of every member, if they leave just one method."""
        if self._job.saved:
            return None
        if self._job.options.is_triangular:
            return "triangular"
        first, *others = self._job.options.candidates
        return None if others or first.needs == "square" else first.needs


class DenseOperands(Operands[DenseOperand]):
    def __init__(self, job: Job, backend: Backend, start: int, stop: int) -> None:
        super().__init__(job, start, stop)
        with backend.active(), job.phase("read", backend):
            self._a = self._usable(self._load_a(backend), "The matrix")
            self._second = self._load_second(backend)
            found = structures.measure(self._a, job.facts.dtype)
            if job.options.adjoint:
                self._a, found = DenseOperand(backend, backend.adjoint(self._a.array)), found.of_adjoint()
            self._note_structure(self._a, found, "The matrix")
            if job.options.mass and self._second:
                self._note_structure(
                    self._second, structures.measure(self._second, job.facts.dtype), "The mass"
                )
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
        with matrix.backend.active():
            return structures.worst_asymmetry(matrix, local)

    def _load_a(self, backend: Backend) -> Inspected:
        job = self._job
        if job.source is not None:
            return load_matrix(backend, job.source, self._start, self._stop, job.reading, job.facts.dtype)
        assert job.saved is not None
        factors = saved.load_factors(backend, job.saved, self.members)
        columns = job.facts.shape[1 if job.options.adjoint else 2]
        product = saved.multiplied_out(
            backend, factors, len(self.members), columns, double_type(job.header.dtype)
        )
        return inspect(backend, product, job.facts.dtype)

    def _load_second(self, backend: Backend) -> DenseOperand | None:
        job, source, shape = self._job, self._job.second, self._job.second_shape
        if source is None or shape is None:
            return None
        start, stop = (self._start, self._stop) if shape.members > 1 else (0, 1)
        if job.options.mass:
            loaded = load_matrix(backend, source, start, stop, job.options, job.facts.dtype)
        else:
            loaded = load_columns(job, backend, start, stop)
        name = job.second_name
        if shape.members > 1 or len(self.members) == 1:
            return self._usable(loaded, name)
        if loaded.defects:
            raise InvalidInputError(f"{name} {loaded.defects[0]}")
        return DenseOperand(backend, backend.broadcast(self._usable(loaded, name).array, len(self.members)))

    def _usable(self, loaded: Inspected, name: str) -> DenseOperand:
        for local, defect in loaded.defects.items():
            self.defects.setdefault(self._start + local, f"{name} {defect}")
        self.warnings += [(self._start + local, text) for local, text in loaded.warnings]
        if loaded.asymmetry is not None:
            self._note_symmetrizing(loaded.asymmetry, name)
        return loaded.operand

    def _set_aside_misfits(self) -> None:
        """A member without the structure that the flags demand does not lose the others."""
        needs = self._needs()
        if needs is None or not self._job.leading:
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


def load_matrix(
    backend: Backend, source: Source, start: int, stop: int, options: Options, dtype: DType
) -> Inspected:
    """A or the mass: --transpose, then --fill or --symmetrize, then a unit diagonal."""
    a = read_stack(backend, source, start, stop)
    a = stored = transposed(a) if options.transpose else a
    assumed_ones = options.is_triangular and (options.unit_diagonal or "").startswith("assumed")
    mirror = None if options.is_triangular else mirror_of(source, options)
    if options.fill or assumed_ones:
        a = backend.copy(a, part=options.fill, mirror=mirror)
    if assumed_ones:
        backend.set_diagonal(a, 1.0)
    loaded = inspect(backend, a, dtype, options.fill if mirror else None)
    if mirror == "conjugate" and a.dtype.kind == "c":
        _make_diagonal_real(loaded, DenseOperand(backend, stored), dtype)
    if options.symmetrize:
        loaded.asymmetry = asymmetry(loaded.operand, loaded.operand.row_peaks)
        loaded.operand = DenseOperand(backend, half_sum(loaded.operand, 1))
    return loaded


def inspect(backend: Backend, a: Array, dtype: DType, triangle: str | None = None) -> Inspected:
    """Finds the members that are not finite, or that the working precision cannot hold."""
    operand, limits = DenseOperand(backend, a), np.finfo(dtype)
    peak, defects = operand.peak, {}
    narrowed = epsilon(dtype) > epsilon(a.dtype)
    for member in np.flatnonzero(~(peak <= limits.max) | (narrowed & (peak > 0) & (peak < limits.tiny))):
        if np.isfinite(peak[member]):
            defects[int(member)] = out_of_range(peak[member])
        else:
            defects[int(member)] = _first_bad_entry(operand, int(member), triangle)
    return Inspected(operand, defects)


def mirror_of(source: Source, options: Options) -> str | None:
    if not options.fill:
        return None
    default = "plain" if options.no_conjugate else "conjugate"
    return _DECLARED_MIRRORS.get(source.header.symmetry or "", default)


def _first_bad_entry(a: DenseOperand, member: int, triangle: str | None) -> str:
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


def _make_diagonal_real(loaded: Inspected, stored: DenseOperand, dtype: DType) -> None:
    a = loaded.operand
    diagonal = a.diagonal
    shares = imaginary_shares(diagonal, a.row_peaks)
    a.backend.set_diagonal(a.array, diagonal.real)
    worst, tolerance = shares.max(axis=1, initial=0), structures.symmetry_tolerance(a.shape[1], dtype)
    limit = max(NEARLY_HERMITIAN, tolerance)
    is_complex = worst > limit
    for member in np.flatnonzero((worst > tolerance) & ~is_complex).tolist():
        loaded.warnings.append((member, dropped_imaginary_parts(worst[member])))
    if is_complex.any():
        looks_hermitian = 2 * asymmetry(stored, a.row_peaks) < asymmetry(stored, a.row_peaks, conjugate=False)
        for member in np.flatnonzero(is_complex).tolist():
            entry = int((shares[member] > limit).argmax())
            loaded.defects[member] = complex_diagonal(diagonal[member, entry], entry, looks_hermitian[member])


def load_columns(job: Job, backend: Backend, start: int, stop: int) -> Inspected:
    """B or C, dense whatever its file holds."""
    source, shape = job.second, job.second_shape
    assert source is not None and shape is not None
    if shape.is_vector:
        values = source.read().toarray() if source.header.sparse else source.read()
        array = read_stack(backend, ArraySource(values.reshape(shape.members, shape.rows, 1)), start, stop)
    else:
        array = read_stack(backend, source, start, stop)
        array = transposed(array) if job.options.transpose else array
    return inspect(backend, array, job.facts.dtype)


def _centered(a: DenseOperand) -> tuple[DenseOperand, Host]:
    """The matrix less each column's mean, in double, and the means.

    A second pass removes the rounding error of the first, which counts where the mean dwarfs the spread.
    """
    backend, (batch, m, n) = a.backend, a.shape
    centered = DenseOperand(backend, backend.copy(a.array, double_type(a.dtype)))
    ones, weights = (
        backend.broadcast(backend.upload(np.full((1, m, 1), value, centered.dtype)), batch)
        for value in (1, 1 / max(m, 1))
    )
    total = np.zeros((batch, n), centered.dtype)
    for _ in range(2):
        means = backend.read_vectors(centered.times(weights, adjoint=True)).conj()
        backend.matmul(ones, backend.upload(means[:, None, :]), factor=-1, add_to=centered.array)
        total += means
    return centered, total
