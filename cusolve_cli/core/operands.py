"""The operands of a dense stack: read as the flags say, measured once, and moved to where an attempt runs."""

from dataclasses import dataclass, field

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, double_type, epsilon, transposed
from cusolve_cli.backends.operand import DenseOperand
from cusolve_cli.commands.declaration import Needs, Options, Structure
from cusolve_cli.core import saved, structures
from cusolve_cli.core.job import Job
from cusolve_cli.core.plan import NEEDS, Attempt, StructureError
from cusolve_cli.core.structures import (
    NEARLY_HERMITIAN,
    Structures,
    asymmetry,
    half_sum,
    lenient_peaks,
    symmetry_tolerance,
)
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.problem import Problem
from cusolve_cli.sources import ArraySource, Source, stored_type

_DECLARED_MIRRORS = {"symmetric": "plain", "hermitian": "conjugate", "skew-symmetric": "skew"}


@dataclass
class Inspected:
    """An operand, and what was found while it was read."""

    operand: DenseOperand
    defects: dict[int, str]
    """Why a member cannot be used, as the end of a sentence about it."""
    warnings: list[tuple[int, str]] = field(default_factory=list)
    asymmetry: Host | None = None
    """Of each member, before --symmetrize."""


class DenseOperands:
    """Members start to stop of the job's stack."""

    def __init__(self, job: Job, backend: Backend, start: int, stop: int) -> None:
        self._job, self._start, self._stop = job, start, stop
        self.members = np.arange(start, stop)
        self.defects: dict[int, str] = {}
        """Why a member, counted in the whole stack, cannot be used."""
        self.warnings: list[tuple[int, str]] = []
        self.asymmetry: Host | None = None
        with backend.active(), job.phase("read", backend):
            self._a = self._usable(self._load_a(backend), "The matrix")
            self._second = self._load_second(backend)
            self._of_a = self._structures = self._measure(self._a, "The matrix")
            if job.options.mass and self._second:
                self._structures = self._of_a.with_mass(self._measure(self._second, "The mass"))
            if job.options.adjoint:
                self._a = DenseOperand(backend, backend.adjoint(self._a.array))
                self._structures = self._structures.of_adjoint()
            self._set_aside_misfits()
        self.means: Host | None = None
        if job.options.center:
            with backend.active(), job.phase("compute", backend):
                self._a, self.means = _centered(self._a)

    @property
    def usable(self) -> Host:
        return np.setdiff1d(self.members, list(self.defects)) if self.defects else self.members

    @property
    def held(self) -> tuple[str, int]:
        """The device that holds the operands, and their bytes."""
        return self._a.backend.name, sum(
            operand.array.nbytes for operand in (self._a, self._second) if operand
        )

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

    def problem(self, attempt: Attempt, backend: Backend, members: Host) -> Problem:
        job, structure = self._job, self.structure(members)
        with job.phase("read", backend):
            a = self._part(self._a, backend, members)
            second = self._second and self._part(self._second, backend, members)
            problem = Problem(job.options, job.facts.dtype, a, second, structure, attempt.method)
            return saved.with_factors(problem, job.saved, members) if job.saved else problem

    def explain(self, error: StructureError) -> str:
        misfits = (m for m in self.usable if not self.structure(np.array([m])).fits(error.needs))
        index = next(misfits, self.usable[-1])
        name, operand, local = "this one", self._a, int(index - self._start)
        with operand.backend.active():
            if self._job.options.mass and self._second and self._of_a.hermitian[local]:
                name, operand = "the mass", self._second
            found = structures.worst_asymmetry(operand, local)
            own = structures.measure(operand, self._job.facts.dtype)
            is_near = structures.asymmetry(operand, operand.row_peaks) <= structures.NEARLY_HERMITIAN
        if self._job.leading:
            name = f"{'matrix' if operand is self._a else 'the mass of'} {self._job.member_name(index)}"
        structure = own._replace(nearly_hermitian=is_near).shared_by(np.array([local]))
        return refusal(error, self._job.options, name, found, structure)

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
        self._note(loaded.warnings)
        if loaded.asymmetry is not None:
            self._note(structures.symmetrizing_warnings(loaded.asymmetry, name))
            self.asymmetry = np.maximum(loaded.asymmetry, 0 if self.asymmetry is None else self.asymmetry)
        return loaded.operand

    def _note(self, warnings: list[tuple[int, str]]) -> None:
        self.warnings += [(self._start + local, text) for local, text in warnings]

    def _measure(self, operand: DenseOperand, name: str) -> Structures:
        job = self._job
        found = structures.measure(operand, job.facts.dtype)
        if not (job.saved or job.options.is_triangular):
            self._note(found.empty_triangles(name))
        if (
            job.options.command.orders_by_symmetry
            and operand.shape[1] == operand.shape[2]
            and not found.hermitian.all()
        ):
            gaps = structures.asymmetry(operand, structures.lenient_peaks(operand.row_peaks))
            is_near = ~found.hermitian & (gaps <= structures.NEARLY_HERMITIAN)
            self._note(structures.nearly_hermitian_warnings(gaps, is_near, name))
            found = found._replace(nearly_hermitian=found.hermitian | is_near)
        return found

    def _needs(self) -> Needs | None:
        """The structure that the flags demand of every member, if they leave just one method."""
        if self._job.saved:
            return None
        if self._job.options.is_triangular:
            return "triangular"
        first, *others = self._job.options.candidates
        return None if others or first.needs == "square" else first.needs

    def _set_aside_misfits(self) -> None:
        """A member without the structure that the flags demand does not lose the others."""
        needs = self._needs()
        if needs is None or not self._job.leading:
            return
        groups = [(members, self.structure(members).fits(needs)) for members in self.structure_groups()]
        if any(fitting for _, fitting in groups):
            for member in (member for members, fitting in groups if not fitting for member in members):
                self.defects[int(member)] = (
                    f"It is not {NEEDS[needs]}, as {self._job.options.limited_by} needs."
                )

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
    return _DECLARED_MIRRORS.get(
        source.header.symmetry or "", "plain" if options.no_conjugate else "conjugate"
    )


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
    worst, tolerance = shares.max(axis=1, initial=0), symmetry_tolerance(a.shape[1], dtype)
    limit = max(NEARLY_HERMITIAN, tolerance)
    is_complex = worst > limit
    for member in np.flatnonzero((worst > tolerance) & ~is_complex).tolist():
        loaded.warnings.append((member, dropped_imaginary_parts(worst[member])))
    if is_complex.any():
        looks_hermitian = 2 * asymmetry(stored, a.row_peaks) < asymmetry(stored, a.row_peaks, conjugate=False)
        for member in np.flatnonzero(is_complex).tolist():
            entry = int((shares[member] > limit).argmax())
            loaded.defects[member] = complex_diagonal(diagonal[member, entry], entry, looks_hermitian[member])


def refusal(error: StructureError, options: Options, name: str, found: str, structure: Structure) -> str:
    """Completes a plan's refusal with the entries that show it, and with advice that keeps the problem."""
    if error.needs == "triangular":
        return f"{error}, and this one has entries in both triangles. To use one of them, give --fill."
    if structure.lower != structure.upper:
        advice = (
            f"If it is one half of a symmetric matrix, give --fill {'lower' if structure.lower else 'upper'}."
        )
    elif structure.nearly_hermitian:
        advice = "If that is rounding, give --symmetrize."
    else:
        advice = f"Leave out {options.narrowing_flags}."
    return f"{error}, but in {name} {found}. {advice}"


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
