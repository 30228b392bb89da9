"""The plan: the command's ladder, narrowed by the flags and the storage, with a device for each rung.

Nothing here reads or computes. docs/performance.md says how the constants of the estimates were measured.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from cusolve_cli.backends.discovery import has_fast_doubles
from cusolve_cli.backends.layout import double_type, single_type
from cusolve_cli.commands.declaration import DEFINITE, Case, Facts, Method, Needs, Options, Rung, Structure
from cusolve_cli.errors import CusolveError, DoesNotFitError, InvalidInputError, UnavailableError, UsageError
from cusolve_cli.memory import format_bytes
from cusolve_cli.report.record import Record
from cusolve_cli.sources import Header, stored_type

# A sparse matrix with this share of its entries, or of its values wanted, is faster dense.
_FULL_SHARE = 1 / 5
# A dense method backs a sparse one up to this order: beyond it, it would run for hours.
_DENSE_BACKUP_ON_CPU, _DENSE_BACKUP_ON_GPU = 8_000, 50_000
NEEDS = {
    "square": "a square matrix",
    "triangular": "a triangular matrix",
    "symmetric": "a symmetric or Hermitian matrix",
    "hermitian": "a Hermitian (real: symmetric) matrix",
}
NO_GPU_ADVICE = "Use --device cpu, or run cusolve doctor."
# A job this small is not worth asking how much memory is free.
_SURELY_FITS = 64 << 20
_USABLE_SHARE = 0.8
GPU_START_SECONDS = 0.25
"""Starting and stopping CUDA and its libraries, less the import of SciPy that a CPU job needs instead."""
_GPU_JOB_SECONDS = 0.002
_GPU_SPEEDUP = 10
_FLOPS_A_CORE = 2.3e10
_COLUMNS_A_CORE = 128
# Reading, scaling, checking and writing pass over the matrix about this fast, whatever the method.
_PASSES_BYTES_A_SECOND = 4e8
# A rectangular matrix is held this many times at most. The rest of a method's memory is min(m, n)².
_RECTANGULAR_COPIES = 4.5
# A value, and its index in the matrix and in the transposed pattern.
_INDEX_BYTES = 16
_VECTORS = 12
_VECTORS_A_VALUE = 8
_SECONDS_AN_ENTRY = 1.1e-9
_SECONDS_A_FACTOR_ENTRY = 9e-8


class StructureError(InvalidInputError):
    """The matrix is not of the kind that the method needs."""

    def __init__(self, message: str, needs: Needs) -> None:
        super().__init__(message)
        self.needs = needs


def facts_of_header(header: Header, options: Options, count: int, mass: Header | None = None) -> Facts:
    if len(header.shape) < 2:
        what = f"a vector of {header.shape[0]} entries" if header.shape else "a single number"
        raise InvalidInputError(f"It holds {what}, and {options.command.name} needs a matrix.")
    m, n = header.shape[-2:]
    if options.transpose != options.adjoint:
        m, n = n, m
    for name in ("fill", "symmetrize"):
        if options.given(name) and m != n:
            raise InvalidInputError(f"--{name} needs a square matrix, and this one is {m}×{n}.")
    size = min(m, n)
    for name in ("largest", "smallest", "count"):
        if (
            options.given(name)
            and (count_asked := getattr(options, name)) > size
            and options.command.spectrum
        ):
            noun = options.command.spectrum.noun
            raise InvalidInputError(f"--{name} is {count_asked}, but a {m}×{n} matrix has {size} {noun}s.")
    stored = stored_type(header.dtype)
    dtype = stored if mass is None else np.result_type(stored, stored_type(mass.dtype))
    if options.precision:
        dtype = single_type(dtype) if options.precision == "single" else double_type(dtype)
    return Facts((header.members, m, n), dtype, stored, header.entries, count=count)


def ladder(facts: Facts, options: Options, on_gpu: bool) -> list[Rung]:
    """A rung may still be for the other kind of device only."""
    if stays_sparse(facts, options):
        return _sparse_ladder(facts, options, on_gpu)
    is_made_dense = facts.entries is not None and not options.dense
    return _dense_ladder(facts, options, on_gpu, _why_dense(facts, options) if is_made_dense else "")


def stays_sparse(facts: Facts, options: Options) -> bool:
    """It depends on the header alone, so it is known before A is read."""
    if facts.entries is not None and facts.saved and options.dense:
        raise UsageError("--dense does not go with sparse factors. Leave it out, or factor with --dense.")
    return facts.entries is not None and not options.dense and not _why_dense(facts, options)


def _why_dense(facts: Facts, options: Options) -> str:
    (_, m, n), sparse = facts.shape, options.command.sparse
    if facts.saved:
        return ""
    if options.command.spectrum and options.selected_count is None:
        return "made dense for the whole spectrum"
    shapes = sparse and sparse.takes(options, {method.name for method in options.candidates})
    if not (sparse and shapes):
        return "made dense, since no sparse method takes these flags"
    if 0 in (m, n) or (m != n and shapes == "square"):
        return "made dense, since the sparse methods need a square matrix"
    if options.method != "auto" or options.unit_diagonal or options.tol:
        return ""
    is_full = (facts.entries or 0) >= _FULL_SHARE * m * n
    if is_full or facts.work <= sparse.small**3 or (options.selected_count or 0) >= _FULL_SHARE * min(m, n):
        return "made dense, which is faster at this size"
    return ""


def _dense_ladder(facts: Facts, options: Options, on_gpu: bool, note: str) -> list[Rung]:
    command, methods = options.command, [method for method in options.candidates if not method.sparse]
    if not methods:
        raise InvalidInputError(
            f"{options.limited_by} is for sparse matrices, and this one is dense. Use --method lu."
        )
    methods = _fitting(methods, facts, options)
    # Until A is read, plan for the commonest case.
    structure = facts.structure or (DEFINITE if command.orders_by_symmetry else Structure())
    case = Case(facts, options, structure, on_gpu, {method.name for method in methods})
    rungs = [rung for rung in command.ladder(case) if rung.method.name in case.allowed]
    rungs = rungs or [Rung(method, "the method that takes these flags") for method in methods]
    if options.method != "auto":
        rungs = [Rung(method, "asked for") for method, _ in rungs]
    if options.precision == "mixed":
        rungs = [Rung(method.but(variant="mixed", mixed=True), reason) for method, reason in rungs] + rungs
    if facts.saved and command.from_factors:
        rungs = [
            Rung(command.from_factors.but(name=facts.saved), "saved factors"),
            *rungs * (options.method == "auto"),
        ]
    return [Rung(method, f"{reason}; {note}") for method, reason in rungs] if note else rungs


def _sparse_ladder(facts: Facts, options: Options, on_gpu: bool) -> list[Rung]:
    sparse = options.command.sparse
    assert sparse is not None
    if facts.saved and sparse.from_factors:
        return [Rung(sparse.from_factors, "saved factors")]
    allowed = {method.name for method in _fitting(list(options.candidates), facts, options)}
    # Until A is read, plan for the case with the most ways open.
    case = Case(facts, options, facts.structure or DEFINITE, on_gpu, allowed)
    rungs = sparse.ladder(case)
    if options.method != "auto":
        rungs = [Rung(method, f"asked for; {reason}") for method, reason in rungs]
    if options.device_kind == "gpu":
        return _only_on_gpu(case, rungs)
    if options.method != "auto" or options.tol or options.unit_diagonal or sparse.backup is None:
        return rungs
    is_feasible = facts.work <= (_DENSE_BACKUP_ON_GPU if on_gpu else _DENSE_BACKUP_ON_CPU) ** 3
    return rungs + sparse.backup(
        case, _dense_ladder(facts, options, on_gpu, "made dense") if is_feasible else []
    )


def _only_on_gpu(case: Case, rungs: list[Rung]) -> list[Rung]:
    """--device gpu never falls back to the CPU, so a dense method takes the place of SuperLU."""
    options, own = case.options, [rung for rung in rungs if "gpu" in rung.method.devices]
    if "lu" in case.allowed or (options.method == "auto" and not (options.tol or options.unit_diagonal)):
        return own + _dense_ladder(case.facts, options, True, "made dense for the GPU")
    if not own:
        what = "cusolverRf is for real matrices" if rungs[-1].method.in_order else "It needs SuperLU"
        raise UnavailableError(f"{what}, so this sparse job has no GPU method. Use --device auto or cpu.")
    return own


def _fitting(methods: list[Method], facts: Facts, options: Options) -> list[Method]:
    """Those that take the matrix, as far as it is known. Raises if none does."""
    structure, command = facts.structure, options.command
    usable = [
        method
        for method in methods
        if method.needs is None or (facts.is_square and (structure is None or structure.fits(method.needs)))
    ]
    if usable:
        return usable
    if not facts.is_square:
        asker = command.name if all(method.needs for method in command.methods) else options.limited_by
        size = f"{facts.shape[1]}×{facts.shape[2]}"
        raise InvalidInputError(f"{asker} needs a square matrix, and this one is {size}. {command.any_shape}")
    needs = methods[-1].needs or "square"
    raise StructureError(f"{options.limited_by} needs {NEEDS[needs]}", needs)


class Machine(Protocol):
    """Asking about the GPU starts its driver, so a plan asks only when the answer matters."""

    @property
    def cores(self) -> int: ...

    @property
    def has_cupy(self) -> bool: ...

    def gpu(self, index: int | None) -> str | None:
        """The name of that GPU, or of the first, if it can be used."""

    def why_no_gpu(self, index: int | None) -> str:
        """As a clause, with no full stop."""

    def has_started_gpu(self) -> bool: ...

    def peak_flops(self, gpu: str, double: bool) -> float:
        """That card's arithmetic rate, in double or in single precision."""

    def free_bytes(self, device: str) -> int: ...


class Attempt(NamedTuple):
    """A rung with its device."""

    method: Method
    device: str
    reason: str
    member_bytes: int
    """The peak memory for one member of the stack."""
    standby: bool = False
    """It runs only if an earlier attempt could not run at all."""

    def describe(self, record: Record) -> None:
        record.update({"device": self.device, "method": self.method.name, "reason": self.reason})

    @property
    def entry(self) -> dict[str, str | None]:
        """As `details.attempts` names it."""
        return {"method": self.method.name, "variant": self.method.variant, "device": self.device}


def attempts(facts: Facts, options: Options, machine: Machine) -> list[Attempt]:
    """Never empty: raises `UnavailableError` or `InvalidInputError` if nothing can run."""
    planned, fitting = _planned(facts, options, machine)
    if fitting:
        return fitting
    if planned:
        raise _does_not_fit(planned, facts, options, machine)
    method = ladder(facts, options, True)[0].method
    if "gpu" not in method.devices:
        raise UnavailableError(f"{method.name} of this matrix runs only on the CPU. Use --device cpu.")
    raise UnavailableError(
        f"{options.limited_by} runs only on a GPU, and {machine.why_no_gpu(None)}. "
        "Leave that out, or run cusolve doctor."
    )


def members_at_once(attempt: Attempt, facts: Facts, machine: Machine) -> int:
    """How many members of the stack fit the attempt's device together. 0 if not even one does."""
    batch = max(facts.shape[0], 1)
    if attempt.member_bytes * batch <= _SURELY_FITS:
        return batch
    free = machine.free_bytes(attempt.device)
    if facts.held and facts.held[0] == attempt.device:
        free += facts.held[1]
    if attempt.member_bytes * batch <= free:
        return batch
    return min(
        max(int(_USABLE_SHARE * free // attempt.member_bytes), int(attempt.member_bytes <= free)), batch
    )


def _planned(facts: Facts, options: Options, machine: Machine) -> tuple[list[Attempt], list[Attempt]]:
    """All the attempts, and those that have the memory."""
    gpu, note = _gpu_to_use(facts, options, machine)
    if gpu and not has_fast_doubles(machine.peak_flops(gpu, True), machine.peak_flops(gpu, False)):
        facts = replace(facts, fast_doubles=False)
    planned = _placed(facts, options, gpu, note)
    fitting = [attempt for attempt in planned if members_at_once(attempt, facts, machine)]
    if gpu and options.device_kind == "auto":
        # Under auto the CPU stands by, for a job that does not fit the GPU or that its libraries refuse.
        too_large = bool(planned) and planned[0] not in fitting
        note = f"too large for {gpu}" if too_large else f"{gpu} could not run it"
        spare = [one for one in _placed(facts, options, None, note, not too_large) if one not in planned]
        planned += spare
        fitting += [attempt for attempt in spare if members_at_once(attempt, facts, machine)]
    return planned, fitting


def _gpu_to_use(facts: Facts, options: Options, machine: Machine) -> tuple[str | None, str]:
    """The GPU or None, and a note for the report if the choice needs one."""
    if options.device_kind == "cpu":
        return None, ""
    if options.device_kind == "gpu":
        gpu = (
            machine.gpu(options.gpu_index)
            if options.gpu_index is not None or not facts.resident
            else facts.resident
        )
        if gpu is None:
            raise UnavailableError(
                f"--device {options.device}: {machine.why_no_gpu(options.gpu_index)}. {NO_GPU_ADVICE}"
            )
        return gpu, ""
    if facts.held and facts.held[0] != "cpu":
        return facts.held[0], ""
    if facts.resident:
        return facts.resident, ""
    first = next((method for method, _ in ladder(facts, options, False) if "cpu" in method.devices), None)
    if first is None or options.is_in_order:
        return machine.gpu(None), ""
    seconds = _cpu_seconds(facts, options, first, machine.cores)
    if not _gpu_repays(seconds, machine.has_started_gpu()):
        return None, "too small for a GPU" if machine.has_cupy else ""
    if all("gpu" not in method.devices for method, _ in ladder(facts, options, True)):
        return None, ""
    gpu = machine.gpu(None)
    if gpu is None:
        return None, "no GPU is usable"
    double = facts.dtype.char in "dD" and options.precision != "mixed"
    arithmetic = _gpu_flops(facts, options, first) / machine.peak_flops(gpu, double)
    if not _gpu_repays(seconds, machine.has_started_gpu(), arithmetic):
        return None, f"{gpu} is too slow in {'double' if double else 'single'} precision to gain"
    return gpu, ""


def _placed(
    facts: Facts, options: Options, gpu: str | None, note: str, standby: bool = False
) -> list[Attempt]:
    placed = []
    for method, reason in ladder(facts, options, gpu is not None):
        device = gpu if gpu and "gpu" in method.devices else "cpu"
        if device == "cpu" and ("cpu" not in method.devices or options.device_kind == "gpu"):
            continue
        if note and ("gpu" in method.devices or not method.sparse):
            reason = f"{reason}; {note}"
        placed.append(Attempt(method, device, reason, _member_bytes(facts, options, method), standby))
    return placed


def _does_not_fit(
    planned: list[Attempt], facts: Facts, options: Options, machine: Machine
) -> DoesNotFitError:
    cheapest = {attempt.device: attempt for attempt in sorted(planned, key=lambda one: -one.member_bytes)}
    sizes = " and ".join(
        f"{format_bytes(attempt.member_bytes)} on {device}, "
        f"which has {format_bytes(machine.free_bytes(device))} free"
        for device, attempt in cheapest.items()
    )

    def fits(changes: dict[str, Any], **known: Any) -> bool:
        try:
            return bool(_planned(replace(facts, **known), options.but(**changes), machine)[1])
        except CusolveError:  # The change does not go with the other flags, or with the matrix.
            return False

    ways = [way for way, changes in _lighter_flags(options).items() if fits(changes)]
    if facts.dtype.char in "dD" and fits({"precision": "single"}, dtype=single_type(facts.dtype)):
        ways.append("--precision single")
    if facts.second_columns > 1 and not options.mass and fits({}, second_columns=1):
        ways.append(
            f"fewer than {facts.second_columns:,} right-hand sides"
            + ", since X is dense" * planned[0].method.sparse
        )
    fact = f"{planned[0].method.name} of a {facts.shape[1]}×{facts.shape[2]} matrix needs {sizes}."
    return DoesNotFitError(fact, f"Try {' or '.join(ways)}." if ways else "")


def _lighter_flags(options: Options) -> dict[str, dict[str, Any]]:
    """The changes of flags that may need less memory, each under the words that advise it."""
    ways: dict[str, dict[str, Any]] = {
        f"leaving out --{name}": {name: False} for name in ("dense", "packed", "full") if options.given(name)
    }
    for name, usage, value in (("largest", "K", 1), ("smallest", "K", 1), ("near", "X", 0)):
        if options.command.takes(name) and options.selected_count is None:
            ways[f"--{name} {usage}"] = {name: value}
        elif options.given(name):
            ways["fewer values"] = {"count" if name == "near" else name: 1}
    return ways | {f"--{name} auto": {name: "auto"} for name in ("method", "device")}


def _member_bytes(facts: Facts, options: Options, method: Method) -> int:
    if method.sparse:
        return _sparse_bytes(facts, options, method)
    _, m, n = facts.shape
    size = min(m, n)
    whole = min(method.copies, _RECTANGULAR_COPIES)
    entries = whole * m * n + (method.copies - whole) * size * size
    entries += 2 * max(m, n) ** 2 * options.full + 5 * max(m, n) * facts.second_columns * (not options.mass)
    entries += 2 * n * n * options.mass
    wider_input = max(facts.input_dtype.itemsize - facts.dtype.itemsize, 0) * m * n
    centered = options.center * m * n * (16 if facts.dtype.kind == "c" else 8)
    return int(entries * facts.dtype.itemsize + wider_input + centered)


def _cpu_seconds(facts: Facts, options: Options, method: Method, cores: int) -> float:
    """For the whole run, if it has many inputs like this one."""
    if method.sparse:
        return _sparse_seconds(facts, options, method)
    batch, m, n = facts.shape
    size, matrices = min(m, n), batch * facts.count
    flops = _member_flops(facts, options, method) * (0.5 if facts.dtype.char in "fF" else 1)
    busy_cores = min(cores, matrices * max(1, size / _COLUMNS_A_CORE))
    passes = m * n * facts.dtype.itemsize / _PASSES_BYTES_A_SECOND / min(cores, facts.count)
    return matrices * (flops / (_FLOPS_A_CORE * max(busy_cores, 1)) + passes)


def _gpu_flops(facts: Facts, options: Options, method: Method) -> float:
    """The whole run's work at a card's peak rate. Sparse work waits for memory, so it counts as none."""
    return 0 if method.sparse else facts.shape[0] * facts.count * _member_flops(facts, options, method)


def _gpu_repays(seconds_on_cpu: float, started: bool, arithmetic_seconds: float = 0) -> bool:
    """Without the time that a known card needs for the arithmetic, this answers for a fast card."""
    overhead = _GPU_JOB_SECONDS + (0 if started else GPU_START_SECONDS)
    return overhead + max(seconds_on_cpu / _GPU_SPEEDUP, arithmetic_seconds) < seconds_on_cpu


def _member_flops(facts: Facts, options: Options, method: Method) -> float:
    """The size of a matrix product that takes as long as the method does on one dense matrix."""
    _, m, n = facts.shape
    work = method.cpu_work
    if options.values_only and options.check != "full" and not options.mass:
        work /= 2
    return (work * min(m, n) + 6 * facts.second_columns) * m * n * (3 if facts.dtype.kind == "c" else 1)


def _factor_entries(facts: Facts, method: Method) -> float:
    """A header does not show the fill, so this assumes a 2-D mesh."""
    fill = {None: 0, "saved factors": 1, "sparse factors": 0.75 * math.log2(max(facts.shape))}[method.holds]
    return min((facts.entries or 0) * fill, (facts.shape[1] + facts.shape[2]) ** 2)


def _sparse_bytes(facts: Facts, options: Options, method: Method) -> int:
    value = 16 if facts.dtype.kind == "c" else 8
    columns = 0 if options.mass else facts.second_columns
    vectors = _VECTORS + _VECTORS_A_VALUE * (columns + (options.selected_count or 0))
    vectors += 100 * (options.selected_count is not None)
    matrices = 2 * (facts.entries or 0) * (value + _INDEX_BYTES) * (1 + options.mass)
    return int(matrices + _factor_entries(facts, method) * (value + 4) + vectors * max(facts.shape) * value)


def _sparse_seconds(facts: Facts, options: Options, method: Method) -> float:
    product = _SECONDS_AN_ENTRY * ((facts.entries or 0) + 5 * max(facts.shape))
    products = method.products * (1 if options.mass else max(facts.second_columns, 1))
    factoring = _SECONDS_A_FACTOR_ENTRY * _factor_entries(facts, method) * (method.holds == "sparse factors")
    return facts.count * (products * product + factoring)
