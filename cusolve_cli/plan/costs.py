"""Estimates of memory and time. docs/performance.md says how the constants were measured."""

from cusolve_cli.catalog import method_named
from cusolve_cli.options import Options
from cusolve_cli.plan import sparse_costs
from cusolve_cli.plan.facts import Facts, Step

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
_QZ_COPIES = 2


def member_bytes(facts: Facts, options: Options, step: Step) -> int:
    if step.sparse:
        return sparse_costs.member_bytes(facts, options, step)
    _, m, n = facts.shape
    size = min(m, n)
    copies = method_named(options.command, "lu" if step.variant == "saved" else step.method).copies
    whole = min(copies, _RECTANGULAR_COPIES)
    entries = whole * m * n + (copies - whole) * size * size
    entries += 2 * max(m, n) ** 2 * options.full + 5 * max(m, n) * facts.second_columns * (not options.mass)
    entries += n * n * (2 * options.mass + _QZ_COPIES * (step.variant in ("qz", "condensed", "saved")))
    wider_input = max(facts.input_dtype.itemsize - facts.dtype.itemsize, 0) * m * n
    centered = options.center * m * n * (16 if facts.dtype.kind == "c" else 8)
    return int(entries * facts.dtype.itemsize + wider_input + centered)


def cpu_seconds(facts: Facts, options: Options, step: Step, cores: int) -> float:
    """For the whole run, if it has many inputs like this one."""
    if step.sparse:
        return sparse_costs.cpu_seconds(facts, options, step)
    batch, m, n = facts.shape
    size, matrices = min(m, n), batch * facts.count
    flops = _member_flops(facts, options, step) * (0.5 if facts.dtype.char in "fF" else 1)
    busy_cores = min(cores, matrices * max(1, size / _COLUMNS_A_CORE))
    passes = m * n * facts.dtype.itemsize / _PASSES_BYTES_A_SECOND / min(cores, facts.count)
    return matrices * (flops / (_FLOPS_A_CORE * max(busy_cores, 1)) + passes)


def gpu_flops(facts: Facts, options: Options, step: Step) -> float:
    """The whole run's work at a card's peak rate. Sparse work waits for memory, so it counts as none."""
    return 0 if step.sparse else facts.shape[0] * facts.count * _member_flops(facts, options, step)


def gpu_repays(seconds_on_cpu: float, started: bool, arithmetic_seconds: float = 0) -> bool:
    """Without the time that a known card needs for the arithmetic, this answers for a fast card."""
    overhead = _GPU_JOB_SECONDS + (0 if started else GPU_START_SECONDS)
    return overhead + max(seconds_on_cpu / _GPU_SPEEDUP, arithmetic_seconds) < seconds_on_cpu


def _member_flops(facts: Facts, options: Options, step: Step) -> float:
    """The size of a matrix product that takes as long as the method does on one dense matrix."""
    _, m, n = facts.shape
    work = 0 if step.variant == "saved" else method_named(options.command, step.method).cpu_work
    if options.values_only and options.check != "full" and not options.mass:
        work /= 2
    return (work * min(m, n) + 6 * facts.second_columns) * m * n * (3 if facts.dtype.kind == "c" else 1)
