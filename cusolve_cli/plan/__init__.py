"""Facts, options and the machine give the attempts to make. Nothing here reads or computes."""

from cusolve_cli.errors import UnavailableError
from cusolve_cli.memory import format_bytes
from cusolve_cli.options import Options
from cusolve_cli.plan import costs
from cusolve_cli.plan.facts import Attempt, Facts, Machine, Step
from cusolve_cli.plan.sparse import sparse_ways, steps

# A job this small is not worth asking how much memory is free.
_SURELY_FITS = 64 << 20
_USABLE_SHARE = 0.8


def attempts(facts: Facts, options: Options, machine: Machine) -> list[Attempt]:
    """Never empty: raises `UnavailableError` or `InvalidInputError` if nothing can run."""
    gpu, note = _gpu_to_use(facts, options, machine)
    planned = _placed(facts, options, gpu, note)
    fitting = [attempt for attempt in planned if members_at_once(attempt, facts, machine)]
    if gpu and options.device_kind == "auto":
        # Under auto the CPU stands by, for a job that does not fit the GPU or that its libraries refuse.
        too_large = planned and planned[0] not in fitting
        note = f"too large for {gpu}" if too_large else f"{gpu} could not run it"
        spare = [
            attempt
            for attempt in _placed(facts, options, None, note, not too_large)
            if attempt not in planned
        ]
        planned += spare
        fitting += [attempt for attempt in spare if members_at_once(attempt, facts, machine)]
    if not planned:
        raise UnavailableError(_why_not_on_this_device(facts, options, machine))
    if not fitting:
        raise UnavailableError(_why_too_large(planned, facts, options, machine))
    return fitting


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
            raise UnavailableError(f"--device {options.device}: {machine.why_no_gpu(options.gpu_index)}")
        return gpu, ""
    if facts.held and facts.held[0] != "cpu":
        return facts.held[0], ""
    if facts.resident:
        return facts.resident, ""
    first = next((step for step in steps(facts, options, "cpu") if "cpu" in step.devices), None)
    if first is None or options.method == "refactor":
        return machine.gpu(None), ""
    seconds = costs.cpu_seconds(facts, options, first, machine.cores)
    if not costs.gpu_repays(seconds, machine.has_started_gpu()):
        return None, "too small for a GPU" if machine.has_cupy else ""
    if all("gpu" not in step.devices for step in steps(facts, options, "gpu")):
        return None, ""
    gpu = machine.gpu(None)
    if gpu is None:
        return None, "no GPU is usable"
    double = facts.dtype.char in "dD" and options.precision != "mixed"
    arithmetic = costs.gpu_flops(facts, options, first) / machine.peak_flops(gpu, double)
    if not costs.gpu_repays(seconds, machine.has_started_gpu(), arithmetic):
        return None, f"{gpu} is too slow in {'double' if double else 'single'} precision to gain"
    return gpu, ""


def _placed(
    facts: Facts, options: Options, gpu: str | None, note: str, standby: bool = False
) -> list[Attempt]:
    def device_of(step: Step) -> str | None:
        if gpu and "gpu" in step.devices:
            return gpu
        return "cpu" if "cpu" in step.devices and options.device_kind != "gpu" else None

    return [
        Attempt(
            step.method,
            device,
            f"{step.reason}; {note}" if note and ("gpu" in step.devices or not step.sparse) else step.reason,
            step.variant,
            costs.member_bytes(facts, options, step),
            standby,
            step.sparse,
        )
        for step in steps(facts, options, "gpu" if gpu else "cpu")
        if (device := device_of(step))
    ]


def _why_not_on_this_device(facts: Facts, options: Options, machine: Machine) -> str:
    step = steps(facts, options, "gpu")[0]
    if "gpu" in step.devices:
        # The usual advice, to use the CPU, would only lead to a usage error.
        why = machine.why_no_gpu(None).partition(". ")[0].rstrip(".")
        return f"{options.limited_by} runs only on a GPU, and {why}. Leave that out, or run cusolve doctor."
    return f"{step.method} of this matrix runs only on the CPU. Use --device cpu."


def _why_too_large(planned: list[Attempt], facts: Facts, options: Options, machine: Machine) -> str:
    cheapest = {attempt.device: attempt for attempt in sorted(planned, key=lambda one: -one.member_bytes)}
    sizes = " and ".join(
        f"{format_bytes(attempt.member_bytes)} on {device}, "
        f"which has {format_bytes(machine.free_bytes(device))} free"
        for device, attempt in cheapest.items()
    )
    half_fits = any(one.member_bytes / 2 <= machine.free_bytes(device) for device, one in cheapest.items())
    ways = ["--precision single"] if facts.dtype.char in "dD" and half_fits else []
    if options.command == "solve" and facts.second_columns > 1 and planned[0].sparse:
        ways = [f"fewer than {facts.second_columns:,} right-hand sides, since X is dense"]
    if options.command == "svd" and not options.largest:
        ways.append("the thin SVD" if options.full else "--largest K")
    if facts.entries is not None and not planned[0].sparse:
        ways = sparse_ways(facts, options) + ways
    if options.device_kind == "gpu":
        ways.append("--device auto")
    advice = f" Try {' or '.join(ways)}." if ways else ""
    return f"{planned[0].method} of a {facts.shape[1]}×{facts.shape[2]} matrix needs {sizes}.{advice}"
