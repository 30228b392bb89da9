"""One input on its way through: its sources, its facts, its record and its clock."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.core import saved
from cusolve_cli.core.session import Session
from cusolve_cli.core.shapes import (
    facts_of_header,
    result_type,
    second_name,
    second_shape,
    stored_type,
)
from cusolve_cli.options import Options
from cusolve_cli.report.record import Record, new_record
from cusolve_cli.sources import ArraySource, Header, SavedFactors, Source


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
    record = new_record(options.command, header.path, header)
    if isinstance(a, SavedFactors):
        record["input"]["storage"] = "factors"
    return record


class Job:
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
        self.second = inputs.second or (ArraySource(np.ones(rows)) if options.command == "solve" else None)
        self.second_shape = (
            second_shape(self.second.header, self.leading, rows, options) if self.second else None
        )
        if self.second and self.second_shape:
            stored_type(self.second.header.dtype)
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
        record["dtype"] = result_type(facts, self.second.header if self.second else None).name

    @property
    def second_name(self) -> str:
        assert self.second is not None
        return second_name(self.second.header, self.options)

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
