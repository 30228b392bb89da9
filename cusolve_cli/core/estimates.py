"""What a method needs of time and memory, and which sparse engine is the fastest. A plan asks here.

docs/performance.md says how the constants were measured.
"""

import math
from typing import Protocol

from cusolve_cli.backends.direct.catalog import ENGINES, LEVELS_FOR_MULTIGRID, install_command, step_seconds
from cusolve_cli.commands.declaration import Options
from cusolve_cli.commands.facts import Facts
from cusolve_cli.commands.method import Method
from cusolve_cli.errors import UnavailableError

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
# To read it, and to pass over it in the solves for X and for rcond.
_SECONDS_A_SAVED_ENTRY = 6e-8
_VECTORS = 12
# For each vector of LOBPCG, whatever the size of the graph.
_MULTIGRID_PRODUCTS = 50
_VECTORS_A_VALUE = 8


class Machine(Protocol):
    """Asking about the GPU starts its driver, so a plan asks only when the answer matters."""

    @property
    def cores(self) -> int: ...

    @property
    def has_cupy(self) -> bool: ...

    def has_engine(self, name: str) -> bool: ...

    def gpu(self, index: int | None) -> str | None:
        """The name of that GPU, or of the first, if it can be used."""

    def why_no_gpu(self, index: int | None) -> str:
        """As a clause, with no full stop."""

    def has_started_gpu(self) -> bool: ...

    def peak_flops(self, gpu: str, double: bool) -> float:
        """That card's arithmetic rate, in double or in single precision."""

    def free_bytes(self, device: str) -> int: ...


def member_bytes(facts: Facts, options: Options, method: Method) -> int:
    _, m, n = facts.shape
    more = options.command.more_entries(options, m, n) * facts.dtype.itemsize
    if method.sparse:
        return _sparse_bytes(facts, options, method) + more
    size = min(m, n)
    whole = min(method.copies, _RECTANGULAR_COPIES)
    entries = whole * m * n + (method.copies - whole) * size * size
    entries += 2 * max(m, n) ** 2 * options.full + 5 * max(m, n) * facts.second_columns * (not options.mass)
    entries += 2 * n * n * options.mass
    wider_input = max(facts.input_dtype.itemsize - facts.dtype.itemsize, 0) * m * n
    centered = options.center * m * n * (16 if facts.dtype.kind == "c" else 8)
    return int(entries * facts.dtype.itemsize + wider_input + centered + more)


def cpu_seconds(facts: Facts, options: Options, method: Method, cores: int) -> float:
    """For the whole run, if it has many inputs like this one."""
    if method.sparse:
        return _sparse_seconds(facts, options, method)
    batch, m, n = facts.shape
    size, matrices = min(m, n), batch * facts.count
    flops = _member_flops(facts, options, method) * (0.5 if facts.dtype.char in "fF" else 1)
    busy_cores = min(cores, matrices * max(1, size / _COLUMNS_A_CORE))
    passes = m * n * facts.dtype.itemsize / _PASSES_BYTES_A_SECOND / min(cores, facts.count)
    return matrices * (flops / (_FLOPS_A_CORE * max(busy_cores, 1)) + passes)


def gpu_flops(facts: Facts, options: Options, method: Method) -> float:
    """The whole run's work at a card's peak rate. Sparse work waits for memory, so it counts as none."""
    return 0 if method.sparse else facts.shape[0] * facts.count * _member_flops(facts, options, method)


def gpu_repays(seconds_on_cpu: float, started: bool, arithmetic_seconds: float = 0) -> bool:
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
    products = method.products * (1 if options.mass else max(facts.second_columns, 1))
    seconds = products * step_seconds(
        max(facts.shape), facts.entries or 0, method.vector_passes, on_gpu=False
    )
    if method.holds == "sparse factors":
        seconds += _engine_seconds(
            facts, method.engine or "superlu", _fronts(facts)[0], method.factorizations
        )
    return facts.count * seconds


def _fronts(facts: Facts) -> tuple[float, float]:
    """Those of a 2-D and of a 3-D mesh of this order."""
    n = max(facts.shape)
    return 0.67 * n**0.5, 0.55 * n ** (2 / 3)


def _engine_seconds(facts: Facts, name: str, front: float, factorizations: int) -> float:
    times = factorizations * (3 if facts.dtype.kind == "c" else 1)
    return ENGINES[name].seconds(max(facts.shape), facts.entries or 0, front, facts.cores, times)


def fastest_engines(facts: Facts, options: Options, machine: Machine, factorizations: int) -> tuple[str, str]:
    """For `Facts.engines`. Raises if the one that is named is not there."""
    if name := options.engine:
        if not machine.has_engine(name):
            raise UnavailableError(
                f"--engine {name}: {ENGINES[name].title} is not installed. Run: {install_command(name)}"
            )
        if name == "cudss" and not machine.gpu(options.gpu_index):
            raise UnavailableError(
                f"--engine cudss: {machine.why_no_gpu(options.gpu_index)}. Run cusolve doctor."
            )
        return name, name

    def beats(challenger: str, holder: str, start: float) -> bool:
        def gains(front: float) -> bool:
            old, new = (_engine_seconds(facts, one, front, factorizations) for one in (holder, challenger))
            return facts.count * (old - new) > start + ENGINES[challenger].start

        # Measuring the front takes a pass, and so does looking for a library. No front is wider than n/2.
        if not (gains(max(facts.shape) / 2) and machine.has_engine(challenger)):
            return False
        flat, solid = _fronts(facts)
        return gains(flat) or gains(facts.graph.front if facts.graph else solid)

    on_cpu = "pardiso" if beats("pardiso", "superlu", 0) else "superlu"
    if options.device_kind == "gpu" or facts.resident:
        return on_cpu, "cudss" if machine.has_engine("cudss") else on_cpu
    start = 0 if machine.has_started_gpu() else GPU_START_SECONDS
    repays = options.device_kind == "auto" and machine.has_cupy and beats("cudss", on_cpu, start)
    return on_cpu, "cudss" if repays else on_cpu


def iterating_wins(facts: Facts, options: Options, engine: str, on_gpu: bool, method: Method) -> bool:
    """Jacobi's preconditioner carries news one level of the graph further in each step."""
    if facts.graph is None:
        return False
    n, front = facts.shape[1], facts.graph.front
    if facts.earlier_products and engine == "cudss":  # One analysis would serve the rest of the sequence.
        once = _engine_seconds(facts, engine, front, 0)
        each = _engine_seconds(facts, engine, front, 1) - once
        step = step_seconds(n, facts.entries or 0, method.vector_passes, on_gpu)
        return facts.earlier_products * step < each + (ENGINES[engine].start + once) / (facts.count - 1)
    vectors = options.selected_count + 2 if options.selected_count else max(facts.second_columns, 1)
    products = method.products_a_level * n / front * vectors
    if options.selected_count and facts.has_multigrid and not on_gpu and n > LEVELS_FOR_MULTIGRID * front:
        products = _MULTIGRID_PRODUCTS * vectors if facts.graph.is_dominant else products
    seconds = products * step_seconds(n, facts.entries or 0, method.vector_passes, on_gpu)
    start = ENGINES[engine].start / facts.count
    return seconds < start + _engine_seconds(facts, engine, front, method.factorizations)


def beats_saved_factors(facts: Facts, factor_entries: int) -> bool:
    """The facts are of the matrix. SuperLU made the factors, so it can never beat them."""
    name, front = facts.engines[1], facts.graph.front if facts.graph else _fronts(facts)[1]
    seconds = ENGINES[name].start + _engine_seconds(facts, name, front, 1)
    return name != "superlu" and seconds < _SECONDS_A_SAVED_ENTRY * factor_entries
