"""The plan: the command's ladder, narrowed by the flags and the storage, with a device for each rung.

Nothing here reads or computes.
"""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli.backends.discovery import has_fast_doubles
from cusolve_cli.backends.layout import double_type, single_type
from cusolve_cli.commands.declaration import Case, Options
from cusolve_cli.commands.facts import DEFINITE, Facts, Needs, Structure
from cusolve_cli.commands.method import Method, Rung
from cusolve_cli.core import estimates
from cusolve_cli.core.estimates import Machine
from cusolve_cli.errors import CusolveError, DoesNotFitError, InvalidInputError, UnavailableError, UsageError
from cusolve_cli.memory import format_bytes
from cusolve_cli.report.record import Record
from cusolve_cli.sources import Header, stored_type

# A sparse matrix with this share of its entries, or of its values wanted, is faster dense.
_FULL_SHARE = 1 / 5
# A dense method backs a sparse one up to this order: beyond it, it would run for hours.
_DENSE_BACKUP_ON_CPU, _DENSE_BACKUP_ON_GPU = 8_000, 50_000
_LARGE_DENSE_BYTES = 30_000_000
_NO_METHOD = "made dense, since no sparse method takes these flags"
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
        if m != n and options.given(name):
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
    return Facts((header.members, m, n), dtype, stored, header.entries, count=count, memory=options.memory)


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


def warning_if_made_dense(facts: Facts, options: Options) -> str | None:
    """For a large sparse matrix that the flags make dense, which the user may not have known."""
    size = facts.shape[1] * facts.shape[2] * facts.dtype.itemsize
    if (
        facts.entries is None
        or options.dense
        or size < _LARGE_DENSE_BYTES
        or _why_dense(facts, options) != _NO_METHOD
    ):
        return None
    return (
        f"The sparse matrix is made dense, which takes {format_bytes(size)} a copy, because "
        f"{options.limited_by} has no sparse form. Leave that out to keep it sparse, or give --dense."
    )


def _why_dense(facts: Facts, options: Options) -> str:
    (_, m, n), sparse = facts.shape, options.command.sparse
    if facts.saved:
        return ""
    if options.command.spectrum and not options.selects:
        return "made dense for the whole spectrum"
    shapes = sparse and sparse.takes(options, {method.name for method in options.candidates})
    if not (sparse and shapes):
        return _NO_METHOD
    if 0 in (m, n) or (m != n and shapes == "square"):
        return "made dense, since the sparse methods need a square matrix"
    if _is_narrowed(options):
        return ""
    is_full = (facts.entries or 0) >= _FULL_SHARE * m * n
    if is_full or facts.work <= sparse.small**3 or (options.selected_count or 0) >= _FULL_SHARE * min(m, n):
        return "made dense, which is faster at this size"
    return ""


def _is_narrowed(options: Options) -> bool:
    """Whether the flags ask for a certain sparse method, which no dense one may then replace."""
    return options.method != "auto" or any(
        map(options.given, ("tol", "unit_diagonal", "engine", "precondition"))
    )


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
    engine = facts.engines[on_gpu]
    wins = functools.partial(estimates.iterating_wins, facts, options, engine, on_gpu)
    case = Case(facts, options, facts.structure or DEFINITE, on_gpu, allowed, engine, wins)
    rungs = sparse.ladder(case)
    if options.method != "auto":
        rungs = [Rung(method, f"asked for; {reason}") for method, reason in rungs]
    elif facts.matrix_entries:
        rungs = [Rung(method, f"{reason}; faster than the saved factors") for method, reason in rungs]
    if options.device_kind == "gpu":
        return _only_on_gpu(case, rungs)
    if _is_narrowed(options) or sparse.backup is None:
        return rungs
    is_feasible = facts.work <= (_DENSE_BACKUP_ON_GPU if on_gpu else _DENSE_BACKUP_ON_CPU) ** 3
    return rungs + sparse.backup(
        case, _dense_ladder(facts, options, on_gpu, "made dense") if is_feasible else []
    )


def _only_on_gpu(case: Case, rungs: list[Rung]) -> list[Rung]:
    """--device gpu never falls back to the CPU, so a dense method takes the place of its engines."""
    options, own = case.options, [rung for rung in rungs if "gpu" in rung.method.devices]
    if not options.engine and (case.allowed & {"cholesky", "ldl", "lu"} or not _is_narrowed(options)):
        return own + _dense_ladder(case.facts, options, True, "made dense for the GPU")
    if not own:
        what = "cusolverRf is for real matrices" if rungs[-1].method.in_order else "It needs cuDSS or SuperLU"
        raise UnavailableError(f"{what}, so this sparse job has no GPU method. Use --device auto or cpu.")
    return own


def _fitting(methods: list[Method], facts: Facts, options: Options) -> list[Method]:
    """Those that take the matrix, as far as it is known. Raises if none does."""
    structure, command = facts.structure, options.command
    for flag in command.flags if structure and facts.is_square else ():
        if structure and flag.matrix and options.given(flag.name) and not structure.fits(flag.matrix):
            raise StructureError(f"--{flag.name} needs {NEEDS[flag.matrix]}", flag.matrix)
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
        return [one._replace(standby=False) if fitting[0].method.last_resort else one for one in fitting]
    if planned:
        raise _does_not_fit(planned, facts, options, machine)
    method = ladder(facts, options, True)[0].method
    if "gpu" not in method.devices:
        raise UnavailableError(f"{method.name} of this matrix runs only on the CPU. Use --device cpu.")
    raise UnavailableError(
        f"{options.limited_by} runs only on a GPU, and {machine.why_no_gpu(None)}. "
        "Leave that out, or run cusolve doctor."
    )


def wished_for(facts: Facts, options: Options, machine: Machine) -> list[Attempt]:
    """The attempts that would be made if memory were no limit."""
    planned = _planned(facts, options, machine)[0]
    return [attempt for attempt in planned if attempt.device == planned[0].device]


def surely_fits(facts: Facts, options: Options) -> bool:
    """Whether any dense method does, with room for a ridge. It spares a small job a second plan."""
    most = max(estimates.member_bytes(facts, options, method) for method in options.candidates)
    return 3 * most <= min(_SURELY_FITS, facts.memory or _SURELY_FITS)


def first_device(facts: Facts, options: Options, machine: Machine) -> str:
    """Where a dense job would start, if it has the memory. Finding that out takes longer than some jobs."""
    return _gpu_to_use(facts, options, machine)[0] or "cpu"


def members_at_once(attempt: Attempt, facts: Facts, machine: Machine) -> int:
    """How many members of the stack fit the attempt's device together. 0 if not even one does."""
    batch = max(facts.shape[0], 1)
    if attempt.member_bytes * batch <= min(_SURELY_FITS, facts.memory or _SURELY_FITS):
        return batch
    free = machine.free_bytes(attempt.device)
    if facts.held and facts.held[0] == attempt.device:
        free += facts.held[1]
    free = min(free, facts.memory or free)
    if attempt.member_bytes * batch <= free:
        return batch
    return min(
        max(int(_USABLE_SHARE * free // attempt.member_bytes), int(attempt.member_bytes <= free)), batch
    )


def _planned(facts: Facts, options: Options, machine: Machine) -> tuple[list[Attempt], list[Attempt]]:
    """All the attempts, and those that have the memory."""
    if stays_sparse(facts, options):
        facts = _with_engines(facts, options, machine)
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
    return planned, _in_order_of_need(fitting)


def _in_order_of_need(fitting: list[Attempt]) -> list[Attempt]:
    """If cuDSS cannot run, the CPU's engine takes its place, ahead of the slow rungs behind both."""
    by_engine = [at for at, one in enumerate(fitting) if one.method.takes_any_engine and not one.standby]
    head, tail = (fitting[: by_engine[-1] + 1], fitting[by_engine[-1] + 1 :]) if by_engine else (fitting, [])
    tail.sort(key=lambda one: not one.method.takes_any_engine)
    return sorted(head + tail, key=lambda one: one.method.last_resort)


def _with_engines(facts: Facts, options: Options, machine: Machine) -> Facts:
    """Saved factors are passed over if an engine makes new ones in less time than it takes to use them."""
    facts = replace(facts, cores=machine.cores, has_multigrid=machine.has_engine("pyamg"))
    if facts.saved and not (facts.matrix_entries and options.method == "auto"):
        return facts
    afresh = replace(facts, saved=None, entries=facts.matrix_entries) if facts.saved else facts
    times = 3 if options.command.spectrum else 1
    afresh = replace(afresh, engines=estimates.fastest_engines(afresh, options, machine, times))
    return facts if facts.saved and not estimates.beats_saved_factors(afresh, facts.entries or 0) else afresh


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
    if first is None or options.is_in_order or _uses_cudss(facts, options):
        return machine.gpu(None), ""
    seconds = estimates.cpu_seconds(facts, options, first, machine.cores)
    if not estimates.gpu_repays(seconds, machine.has_started_gpu()):
        return None, "too small for a GPU" if machine.has_cupy else ""
    if all("gpu" not in method.devices or method.last_resort for method, _ in ladder(facts, options, True)):
        return None, ""
    gpu = machine.gpu(None)
    if gpu is None:
        return None, "no GPU is usable"
    double = facts.dtype.char in "dD" and options.precision != "mixed"
    arithmetic = estimates.gpu_flops(facts, options, first) / machine.peak_flops(gpu, double)
    if not estimates.gpu_repays(seconds, machine.has_started_gpu(), arithmetic):
        return None, f"{gpu} is too slow in {'double' if double else 'single'} precision to gain"
    return gpu, ""


def _uses_cudss(facts: Facts, options: Options) -> bool:
    return facts.engines[1] == "cudss" and any(
        one.engine == "cudss" for one, _ in ladder(facts, options, True)
    )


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
        if method.sparse and not method.engine:  # An iteration is weighed against it, and a check may use it.
            method = method.but(engine=facts.engines[device != "cpu"])
        size = estimates.member_bytes(facts, options, method)
        placed.append(Attempt(method, device, reason, size, standby or method.last_resort))
    return placed


def _does_not_fit(
    planned: list[Attempt], facts: Facts, options: Options, machine: Machine
) -> DoesNotFitError:
    def room(free: int) -> str:
        if facts.memory and facts.memory < free:
            return f"where --memory is {format_bytes(facts.memory)}"
        return f"which has {format_bytes(free)} free"

    cheapest = {attempt.device: attempt for attempt in sorted(planned, key=lambda one: -one.member_bytes)}
    sizes = " and ".join(
        f"{format_bytes(attempt.member_bytes)} on {device}, {room(machine.free_bytes(device))}"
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
    if facts.memory and fits({}, memory=None):
        ways.append("a larger --memory")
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
        if options.command.takes(name) and not options.selects:
            ways[f"--{name} {usage}"] = {name: value}
        elif options.given(name):
            ways["fewer values"] = {"count" if name == "near" else name: 1}
    return ways | {f"--{name} auto": {name: "auto"} for name in ("method", "device")}
