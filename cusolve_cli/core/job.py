"""A job, which is one input on its way to a result, and the session that lasts from one job to the next."""

import importlib.util
import math
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from cusolve_cli.backends import discovery
from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.direct import catalog
from cusolve_cli.backends.layout import complex_type
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import plan, saved
from cusolve_cli.core.plan import facts_of_header
from cusolve_cli.errors import InvalidInputError, UnavailableError
from cusolve_cli.memory import host_free_bytes, usable_cores
from cusolve_cli.problem import Series
from cusolve_cli.report.record import Record, new_record
from cusolve_cli.sources import ArraySource, Header, SavedFactors, Source, stored_type

# A context and the libraries' handles take about this much of a GPU.
_CONTEXT_BYTES = 1 << 30


class Session:
    """The started devices. There is one for each thread that computes. It is the `Machine` that plans ask."""

    def __init__(self) -> None:
        self.cores = usable_cores()
        self.has_cupy = importlib.util.find_spec("cupy") is not None
        self.expected_inputs = 1
        self.series = Series()
        self._backends: dict[str, Backend] = {}
        self._broken: dict[str, str] = {}
        self._engines: dict[tuple[str, str], Any] = {}
        self.has_advised_an_engine = False
        self._starting = threading.Lock()

    def expect(self, count: int) -> None:
        """About `count` inputs are coming, so `auto` weighs them all."""
        self.expected_inputs = max(count, 1)

    def device_for(self, header: Header, options: Options) -> str:
        """Where such an input would run. Starts no device, but may initialize the CUDA driver."""
        return plan.attempts(facts_of_header(header, options, self.expected_inputs), options, self)[0].device

    def backend(self, device: str) -> Backend:
        with self._starting:
            if device == "cpu" and device not in self._backends:
                from cusolve_cli.backends.cpu.backend import CpuBackend

                self._backends[device] = CpuBackend()
            elif device not in self._backends and device not in self._broken:
                self._start_gpu(device)
            if device in self._broken:
                raise UnavailableError(f"{self._broken[device]}. {plan.NO_GPU_ADVICE}")
            return self._backends[device]

    def has_engine(self, name: str) -> bool:
        return catalog.is_installed(name)

    def engine(self, name: str, backend: Backend) -> Any:
        from cusolve_cli.backends.direct.engines import started  # It loads SciPy.

        if (name, backend.name) not in self._engines:
            self._engines[name, backend.name] = started(name, backend)
        return self._engines[name, backend.name]

    def end_job(self) -> None:
        for engine in self._engines.values():
            engine.release(more_to_come=self.expected_inputs > 1)

    def gpu(self, index: int | None) -> str | None:
        name = f"gpu:{index or 0}"
        if name in self._backends:
            return name
        usable = name not in self._broken and self.has_cupy and (index or 0) < len(discovery.gpus())
        return name if usable else None

    def why_no_gpu(self, index: int | None) -> str:
        if reason := self._broken.get(f"gpu:{index or 0}"):
            return reason
        count = len(discovery.gpus())
        if count == 0 and discovery.driver_version():
            return "no GPU is visible to the NVIDIA driver"
        if count == 0:
            return "no GPU was found (there is no NVIDIA driver)"
        if (index or 0) >= count:
            return f"there is no such GPU: this machine has {count}, counted from gpu:0"
        return "there is a GPU, but CuPy is not installed"

    def has_started_gpu(self) -> bool:
        return any(backend.is_gpu for backend in list(self._backends.values()))

    def peak_flops(self, gpu: str, double: bool) -> float:
        return discovery.peak_flops(int(gpu[4:]), double)

    def free_bytes(self, device: str) -> int:
        if device == "cpu":
            return host_free_bytes()
        if device in self._backends:
            return self._backends[device].free_bytes()
        return discovery.gpus()[int(device[4:])].total_bytes - _CONTEXT_BYTES

    def _start_gpu(self, device: str) -> None:
        index = int(device[4:])
        context = threading.Thread(target=discovery.create_context, args=(index,))
        context.start()
        try:
            from cusolve_cli.backends.gpu.backend import GpuBackend

            self._backends[device] = GpuBackend(index)
        except Exception as error:  # CuPy reports a broken installation with errors of many unrelated types.
            cause = str(error).strip().splitlines()[:1] or [type(error).__name__]
            self._broken[device] = f"{device} could not be started: {cause[0].rstrip('.')}"
        finally:
            context.join()


class Workers(Protocol):
    """Other machines, which open the inputs for themselves and take the blocks of a matrix that streams."""

    count: int
    least_memory: int | None

    def results(self, works: Iterable[Any]) -> Generator[Any, None, None]:
        """What each `Work` of `blocks.py` gives, in order."""


@dataclass(frozen=True)
class Inputs:
    a: Source | SavedFactors
    second: Source | None = None
    """B, the mass or C. For `solve`, None is a vector of ones."""
    folder: str | None = None
    """Where the result will go, and so where a job that streams keeps its long arrays."""
    workers: Workers | None = None

    @property
    def header(self) -> Header:
        return saved.header_of(self.a) if isinstance(self.a, SavedFactors) else self.a.header


@dataclass
class Computed:
    arrays: dict[str, Any]
    record: Record


@dataclass(frozen=True)
class SecondShape:
    """How B, the mass or C lines up with the stack."""

    members: int
    """1 if every member of A shares it."""
    rows: int
    columns: int
    is_vector: bool = False


def start_record(inputs: Inputs, options: Options) -> Record:
    header = inputs.header
    record = new_record(options.command.name, header.path, header)
    if isinstance(inputs.a, SavedFactors):
        record["input"]["storage"] = "factors"
    return record


class Job:
    """The sources, the facts, the record and the clock. Building it checks the shapes, and reads no value."""

    def __init__(
        self,
        inputs: Inputs,
        options: Options,
        session: Session,
        record: Record | None = None,
        on_phase: Callable[[str], None] | None = None,
    ) -> None:
        record = record or start_record(inputs, options)
        if isinstance(inputs.a, Source) and inputs.header.may_be_column:
            inputs = replace(inputs, a=inputs.a.as_matrix())
        self.options, self.session, self.record, self._on_phase = options, session, record, on_phase
        self.inputs = inputs
        self.saved = inputs.a if isinstance(inputs.a, SavedFactors) else None
        self.source = inputs.a.original if isinstance(inputs.a, SavedFactors) else inputs.a
        """The matrix itself. None for saved factors whose matrix is gone."""
        self.header = inputs.header
        self.options_of_a = saved.reading_options(self.saved, options) if self.saved else options
        """The options that say how A is read: for saved factors, those of the run that made them."""
        self.stack_shape = self.header.shape[:-2]

        mass = inputs.second.header if options.mass and inputs.second else None
        facts = facts_of_header(self.header, self.options_of_a, session.expected_inputs, mass)
        rows = facts.shape[1]
        declared = options.command.second
        self.has_ones = bool(inputs.second is None and declared and declared.required)
        self.second = ArraySource(np.broadcast_to(1.0, rows)) if self.has_ones else inputs.second
        self.second_name, self.second_shape = "", None
        if self.second and declared:
            self.second_name = f"{declared.noun} {self.second.header.name}".strip()
            self.second_shape = self._lined_up(self.second.header, rows)
            stored_type(self.second.header.dtype)  # Raises unless it is numeric.
        columns = self.second_shape.columns if self.second_shape else 0
        self.facts = replace(facts, second_columns=columns, resident=_resident(inputs))
        if self.saved:
            method = saved.solvable_method(self.saved, self.options_of_a)
            entries = self.source.header.entries if self.source and facts.entries else None
            self.facts = replace(self.facts, saved=method, matrix_entries=entries)
            record["details"]["checked_against"] = "matrix" if self.source else "factors"
            for warning in saved.warnings(self.saved, self.facts, options):
                self.warn(warning)
        for header in (self.header, mass):
            if header and options.no_conjugate and header.symmetry == "hermitian":
                self.warn(f"--no-conjugate is not used: {header.path} declares its matrix Hermitian.")
        if options.engine and not plan.stays_sparse(self.facts, options):
            self.warn("--engine is not used, since this job makes no sparse factors.")
        if made_dense := plan.warning_if_made_dense(self.facts, self.options_of_a):
            self.warn(made_dense)
        is_complex = self.second is not None and self.second.header.dtype.kind == "c"
        record["dtype"] = (complex_type(facts.dtype) if is_complex else facts.dtype).name

    def warn(self, message: str) -> None:
        if message not in self.record["warnings"]:
            self.record["warnings"].append(message)

    def show_progress(self, step: str) -> None:
        if self._on_phase:
            self._on_phase(step)

    def backend(self, device: str) -> Backend:
        with self.phase("startup"):
            return self.session.backend(device)

    @contextmanager
    def phase(self, name: str, backend: Backend | None = None) -> Iterator[None]:
        """Adds the time inside to a phase, waiting for the device to finish what it was given."""
        self.show_progress(name)
        start = time.perf_counter()
        try:
            yield
            if backend:
                backend.synchronize()
        finally:
            self.record["seconds"][name] += time.perf_counter() - start

    def member_name(self, member: int) -> str:
        """A member's index in the stack as it was given."""
        return "[" + ", ".join(str(index) for index in np.unravel_index(member, self.stack_shape)) + "]"

    def _lined_up(self, second: Header, rows: int) -> SecondShape:
        """As in NumPy, an operand with two dimensions is one matrix, unless only a stack of vectors fits."""
        name, stack_shape, options = self.second_name, self.stack_shape, self.options
        shape, members = second.shape, math.prod(stack_shape)
        as_matrix = (*shape[:-2], shape[-1], shape[-2]) if options.transpose and len(shape) > 1 else shape
        fits = len(shape) > 1 and as_matrix[:-2] in ((), stack_shape) and as_matrix[-2] == rows
        if options.mass:
            if not fits or as_matrix[-1] != rows:
                raise InvalidInputError(
                    f"{name} has shape {as_matrix}, and A's order is {rows}: it must be {rows}×{rows}."
                )
            return SecondShape(math.prod(shape[:-2]), rows, rows)
        one_each = bool(stack_shape) and shape == (*stack_shape, rows)
        if fits and one_each:
            self.warn(
                f"{name} is taken as one matrix for the whole stack. To give each matrix its own vector, "
                f"save it with shape {(*shape, 1)}."
            )
        if fits:
            return SecondShape(math.prod(shape[:-2]), rows, as_matrix[-1])
        if shape == (rows,) or one_each:
            return SecondShape(members if one_each else 1, rows, 1, is_vector=True)
        if as_matrix == (1, rows):
            self.warn(f"{name} is one row, and is taken as a vector.")
            return SecondShape(1, rows, 1, is_vector=True)
        stack = f" in each of its {' × '.join(map(str, stack_shape))} matrices" if stack_shape else ""
        raise InvalidInputError(f"{name} has shape {as_matrix}, but A has {rows} rows{stack}.")


def _resident(inputs: Inputs) -> str | None:
    sources = list(inputs.a.arrays.values()) if isinstance(inputs.a, SavedFactors) else [inputs.a]
    for source in (*sources, inputs.second):
        if isinstance(source, ArraySource) and hasattr(type(source.array), "__cuda_array_interface__"):
            return f"gpu:{source.array.device.id}"
    return None
