"""Whether a job streams, on which device, and in blocks of what size. Nothing here reads or computes."""

import math
from typing import NamedTuple

from cusolve_cli.backends.layout import DType, double_type
from cusolve_cli.core import plan
from cusolve_cli.core.job import Job
from cusolve_cli.core.plan import Attempt
from cusolve_cli.errors import DoesNotFitError
from cusolve_cli.memory import format_bytes
from cusolve_cli.sources import Source

# A block is held this many times at most, and its part of B more often, in a refinement.
_COPIES, _COPIES_OF_B = 7, 24
_SMALL_COPIES = 16
# Larger blocks gain nothing. The CPU's stay near its caches, and its cores take one each.
_LARGEST_BLOCK = {"cpu": 16 << 20, "gpu": 512 << 20, "cluster": 128 << 20}
_WORTH_A_THREAD = 1 << 20
_USABLE_SHARE = 0.8
# A cluster shares the blocks of a matrix that is this tall and this large, even if one worker could hold it.
_TALL, _SHARED_ABOVE = 8, 512**2
_BLOCKS_A_WORKER = 4


class StreamPlan(NamedTuple):
    attempt: Attempt
    blocks: int
    threads: int


def block_type(job: Job) -> DType:
    return double_type(job.facts.dtype, *([job.second.header.dtype] if job.second else []))


def plan_stream(job: Job) -> StreamPlan | None:
    """None if it runs in memory. Raises `DoesNotFitError` if it cannot, and should have streamed."""
    facts, options, workers = job.facts, job.options, job.inputs.workers
    streaming, (_, m, n) = options.command.streaming, facts.shape
    if not streaming or job.saved or job.stack_shape or job.header.sparse or m == n or not m * n:
        return None
    if (job.second and not facts.second_columns) or not streaming.takes(options):
        return None
    is_shared = workers is not None and max(m, n) >= _TALL * min(m, n) and m * n > _SHARED_ABOVE
    if not is_shared and plan.surely_fits(facts, options):
        return None
    if workers and not any("cpu" in method.devices for method in options.candidates):
        return None
    # With a cluster, this machine only merges, and need not have a GPU.
    wished = plan.wished_for(facts, options.but(device="cpu") if workers else options, job.session)
    fits = [plan.members_at_once(one, facts, job.session) for one in wished]
    attempt = next((one for one in wished if not one.method.partial), None)
    if attempt is None or (all(fits) and not is_shared):
        return None
    try:
        return _in_blocks(
            job, attempt._replace(method=attempt.method.but(run=streaming.run, variant="streamed"))
        )
    except DoesNotFitError as error:
        why_not = error
    try:  # A cheaper method, another device or one worker may still hold it.
        if not workers:
            plan.attempts(facts, options, job.session)
    except DoesNotFitError as error:
        if max(m, n) < _TALL * min(m, n):
            raise
        raise DoesNotFitError(f"{error.fact} {why_not.fact}", why_not.advice or error.advice) from None
    return None


def _in_blocks(job: Job, attempt: Attempt) -> StreamPlan:
    facts, workers = job.facts, job.inputs.workers
    length, width = max(facts.shape[1:]), min(facts.shape[1:])
    free = min(job.session.free_bytes(device) for device in {"cpu", attempt.device})
    free = min(free, (workers.least_memory if workers else None) or free)
    budget = int(min(_USABLE_SHARE * free, facts.memory or math.inf))
    size, columns = block_type(job).itemsize, facts.second_columns
    row = (_COPIES * width + _COPIES_OF_B * columns) * size
    small = int((_SMALL_COPIES + math.log2(length / width)) * (width + 1) * (width + columns) * size)
    # Blocks of twice the width can be evened out, and none then has fewer rows than columns.
    least = small + 2 * width * row
    unsplit = [source for source in (job.source, job.second) if source and not source.reads_in_parts]
    held = sum(map(_bytes_of, unsplit))
    if least + held > budget or (workers and job.source in unsplit):
        raise _no_room(least, held, budget, unsplit, facts.memory == budget)
    room, kind = budget - small - held, "cluster" if workers else attempt.device.partition(":")[0]
    threads = min(job.session.cores, room // max(8 * width * row, _COPIES * _WORTH_A_THREAD))
    threads = max(threads, 1) if kind == "cpu" else 1
    height = min(room // threads // row, max(_LARGEST_BLOCK[kind] // ((width + columns) * size), 8 * width))
    if workers:
        height = min(height, max(length // (_BLOCKS_A_WORKER * workers.count), 2 * width))
    count = -(-length // height)
    where = "to the Dask workers" if workers else "through memory"
    lines = f"{-(-length // count):,} {'rows' if length == facts.shape[1] else 'columns'}"
    reason = f"it streams {where}, in {count:,} blocks of {lines}"
    needed = small + held + threads * height * row
    return StreamPlan(attempt._replace(reason=reason, member_bytes=needed), count, threads)


def _bytes_of(source: Source) -> int:
    header = source.header
    return header.dtype.itemsize * (math.prod(header.shape) if header.entries is None else 2 * header.entries)


def _no_room(least: int, held: int, budget: int, unsplit: list[Source], is_given: bool) -> DoesNotFitError:
    """It follows the message on the job in memory, which has named --memory."""
    if least <= budget:
        name = max(unsplit, key=_bytes_of).header.name
        advice = "Save it as .npy, HDF5 or safetensors, as cusolve convert does."
        return DoesNotFitError(f"{name} cannot stream, since it is read whole.", advice)
    limit = "" if is_given else f", and {format_bytes(budget)} can be used"
    fact = f"To stream, it needs {format_bytes(1.01 * (least + held))}{limit}."
    return DoesNotFitError(fact, "Raise --memory." * is_given)
