"""One input on its way through: its sources, its facts, its record and its clock."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import complex_type
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import saved
from cusolve_cli.core.ladders import facts_of_header
from cusolve_cli.core.session import Session
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.report.record import Record, new_record
from cusolve_cli.sources import ArraySource, Header, SavedFactors, Source, stored_type


@dataclass(frozen=True)
class Inputs:
    a: Source | SavedFactors
    second: Source | None = None
    """B, the mass or C. For `solve`, None is a vector of ones."""


@dataclass
class Computed:
    arrays: dict[str, Any]
    record: Record


def start_record(inputs: Inputs, options: Options) -> Record:
    a = inputs.a
    header = saved.header_of(a) if isinstance(a, SavedFactors) else a.header
    record = new_record(options.command.name, header.path, header)
    if isinstance(a, SavedFactors):
        record["input"]["storage"] = "factors"
    return record


class Job:
    """Building one checks the shapes, before any value is read."""

    def __init__(
        self,
        inputs: Inputs,
        options: Options,
        session: Session,
        record: Record,
        on_phase: Callable[[str], None] | None,
    ) -> None:
        if isinstance(inputs.a, Source):
            inputs = dataclasses.replace(inputs, a=inputs.a.as_matrix())
        self.options, self.session, self.record, self._on_phase = options, session, record, on_phase
        self.saved = inputs.a if isinstance(inputs.a, SavedFactors) else None
        self.source = inputs.a.original if isinstance(inputs.a, SavedFactors) else inputs.a
        """The matrix itself. None for saved factors whose matrix is gone."""
        self.header: Header = (
            saved.header_of(inputs.a) if isinstance(inputs.a, SavedFactors) else inputs.a.header
        )
        self.reading = saved.reading_options(self.saved, options) if self.saved else options
        """The options that say how A is read: for saved factors, those of the run that made them."""
        self.leading = self.header.shape[:-2]

        mass = inputs.second.header if options.mass and inputs.second else None
        facts = facts_of_header(self.header, self.reading, session.expected_inputs, mass)
        rows = facts.shape[1]
        declared = options.command.second
        self.second = inputs.second or (
            ArraySource(np.ones(rows)) if declared and declared.required else None
        )
        self.second_name, self.second_shape = "", None
        if self.second and declared:
            self.second_name = f"{declared.noun} {self.second.header.path or ''}".strip()
            self.second_shape = _second_shape(
                self.second.header, self.second_name, self.leading, rows, options
            )
            stored_type(self.second.header.dtype)  # Raises unless it is numeric.
            facts = dataclasses.replace(facts, second_columns=self.second_shape.columns)
            self.warn(self.second_shape.warning)
        self.facts = dataclasses.replace(facts, resident=_resident(inputs))
        if self.saved:
            self.facts = dataclasses.replace(
                self.facts, saved=saved.solvable_method(self.saved, self.reading)
            )
            record["details"]["checked_against"] = "matrix" if self.source else "factors"
            for warning in saved.warnings(self.saved, self.facts, options):
                self.warn(warning)
        for header in (self.header, mass):
            if header and options.no_conjugate and header.symmetry == "hermitian":
                self.warn(f"--no-conjugate is not used: {header.path} declares its matrix Hermitian.")
        is_complex = self.second is not None and self.second.header.dtype.kind == "c"
        record["dtype"] = (complex_type(facts.dtype) if is_complex else facts.dtype).name

    def warn(self, message: str | None) -> None:
        if message and message not in self.record["warnings"]:
            self.record["warnings"].append(message)

    def note(self, message: str) -> None:
        notes = self.record["details"].setdefault("notes", [])
        if message not in notes:
            notes.append(message)

    def backend(self, device: str) -> Backend:
        with self.phase("startup"):
            return self.session.backend(device)

    @contextmanager
    def phase(self, name: str, backend: Backend | None = None) -> Iterator[None]:
        """Adds the time inside to a phase, waiting for the device to finish what it was given."""
        if self._on_phase:
            self._on_phase(name)
        start = time.perf_counter()
        try:
            yield
            if backend:
                backend.synchronize()
        finally:
            self.record["seconds"][name] += time.perf_counter() - start

    def member_name(self, member: int) -> str:
        """A member's index in the stack as it was given."""
        return "[" + ", ".join(str(index) for index in np.unravel_index(member, self.leading)) + "]"


def _resident(inputs: Inputs) -> str | None:
    sources = list(inputs.a.arrays.values()) if isinstance(inputs.a, SavedFactors) else [inputs.a]
    for source in (*sources, inputs.second):
        if isinstance(source, ArraySource) and hasattr(source.array, "__cuda_array_interface__"):
            return f"gpu:{source.array.device.id}"
    return None


@dataclass(frozen=True)
class SecondShape:
    """How B, the mass or C lines up with the stack."""

    members: int
    """1 if every member of A shares it."""
    rows: int
    columns: int
    is_vector: bool = False
    warning: str | None = None


def _second_shape(
    second: Header, name: str, leading: tuple[int, ...], rows: int, options: Options
) -> SecondShape:
    """As in NumPy, an operand with two dimensions is one matrix, unless only a stack of vectors fits."""
    shape, members = second.shape, math.prod(leading)
    as_matrix = (*shape[:-2], shape[-1], shape[-2]) if options.transpose and len(shape) > 1 else shape
    fits = len(shape) > 1 and as_matrix[:-2] in ((), leading) and as_matrix[-2] == rows
    if options.mass:
        if not fits or as_matrix[-1] != rows:
            raise InvalidInputError(
                f"{name} has shape {as_matrix}, and A's order is {rows}: it must be {rows}×{rows}."
            )
        return SecondShape(math.prod(shape[:-2]), rows, rows)
    one_each = bool(leading) and shape == (*leading, rows)
    if fits:
        warning = (
            f"{name} is taken as one matrix for the whole stack. To give each matrix its own vector, save it "
            f"with shape {(*shape, 1)}."
        )
        return SecondShape(math.prod(shape[:-2]), rows, as_matrix[-1], warning=warning if one_each else None)
    if shape == (rows,) or one_each:
        return SecondShape(members if one_each else 1, rows, 1, is_vector=True)
    if as_matrix == (1, rows):
        return SecondShape(
            1, rows, 1, is_vector=True, warning=f"{name} is one row, and is taken as a vector."
        )
    stack = f" in each of its {' × '.join(map(str, leading))} matrices" if leading else ""
    raise InvalidInputError(f"{name} has shape {as_matrix}, but A has {rows} rows{stack}.")
