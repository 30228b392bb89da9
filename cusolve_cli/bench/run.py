"""One run of `bench`: its devices and its machine, its cases, smallest first, and a record for each."""

import contextlib
import platform
import re
import statistics
from collections.abc import Iterator
from typing import Any

import numpy
import scipy.linalg  # Its BLAS can be limited and listed only once it is loaded.
from threadpoolctl import threadpool_info, threadpool_limits

from cusolve_cli.backends import discovery
from cusolve_cli.bench.settings import Operation, Settings, Shape
from cusolve_cli.bench.timing import Sample, SeededSource, Timer, TooSlowError, load_input, work_of
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import Session
from cusolve_cli.errors import EXIT_CODES, CusolveError, DoesNotFitError, UnavailableError, UsageError
from cusolve_cli.memory import system_text, usable_cores
from cusolve_cli.report.record import SCHEMA, json_value
from cusolve_cli.sources import Header, Source
from cusolve_cli.version import VERSION

CaseRecord = dict[str, Any]
"""The figures of one case on one device, as docs/bench.md lists them."""


class Bench:
    """One run. Making it reads the input and starts the devices, and raises for what would stop it all."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._session = settings, Session()
        self._input = None if settings.input is None else load_input(settings.input)
        header = self._input.header if self._input else None
        self._is_complex = header is not None and header.dtype.kind == "c"
        own_precision = "single" if header and header.dtype.char in "efF" else "double"
        self._cases = [
            (operation, shape, precision)
            for shape in sorted([header.shape] if header else settings.shapes, key=work_of)
            for operation in settings.operations
            for precision in settings.precisions or [own_precision]
        ]
        reasons = [operation.why_unfit(shape, precision) for operation, shape, precision in self._cases]
        if all(reasons) and header is None:
            raise UsageError(f"There is nothing to time. {reasons[0]}")
        self.devices, why_no_gpu = _start_devices(settings.devices, self._session)
        with _blas_threads(settings.threads):
            self.machine = _describe_machine(self.devices)
        self.warnings = [f"Only the CPU is timed: {why_no_gpu}."] if why_no_gpu else []
        if (settings.threads or 0) > usable_cores():
            self.warnings.append(f"--threads is above the {usable_cores()} cores here, which slows the CPU.")
        self.planned = [self._new_record(*case, device) for case in self._cases for device in self.devices]
        """A record for each case on each device, before any is timed."""

    def records(self) -> Iterator[CaseRecord]:
        """Time the smallest first, so that a time limit costs the largest sizes and no whole operation."""
        timer = Timer(self._session, self._settings.repeat, self._settings.time_limit)
        left = len(self.planned)
        with _blas_threads(self._settings.threads):
            for operation, shape, precision in self._cases:
                dtype = "float32" if precision == "single" else "float64"
                source = self._input or SeededSource(operation.matrix_kind, shape, dtype)
                on_cpu = None
                for device in self.devices:
                    record = self._new_record(operation, shape, precision, device)
                    record |= self._measure(operation, source, precision, device, timer, left)
                    left -= 1
                    if record["status"] == "ok" and device == "cpu":
                        on_cpu = record["median_seconds"]
                    elif record["status"] == "ok" and on_cpu:
                        record["speedup"] = on_cpu / record["median_seconds"]
                        record["speedup_with_transfer"] = on_cpu / record["with_transfer_seconds"]
                    yield json_value(record)

    def _new_record(self, operation: Operation, shape: Shape, precision: str, device: str) -> CaseRecord:
        single, double = ("complex64", "complex128") if self._is_complex else ("float32", "float64")
        return {
            "schema": SCHEMA,
            "version": VERSION,
            "command": "bench",
            "operation": operation.name,
            "method": None,
            "shape": list(shape),
            "dtype": single if precision == "single" else double,
            "precision": precision,
            "input": self._settings.input,
            "device": device,
            "samples": [],
            **dict.fromkeys(("median_seconds", "spread")),
            "with_transfer_samples": [],
            **dict.fromkeys(("with_transfer_seconds", "gflops", "speedup", "speedup_with_transfer")),
            "residual": None,
            "status": "skipped",
            "error": None,
            "warnings": [],
            "routines": [],
            "machine": self.machine,
        }

    def _measure(
        self, operation: Operation, source: Source, precision: str, device: str, timer: Timer, cases_left: int
    ) -> dict[str, Any]:
        """Time one case, and return the fields of its record that this changes."""
        named = self._settings.operations_were_named
        if reason := operation.why_unfit(source.header.shape, precision):
            return {"status": "invalid" if self._input and named else "skipped", "error": reason}
        method = operation.method_on(device.partition(":")[0], self.devices != ["cpu"])
        options = Options(operation.command, method, device=device, precision=precision)
        try:
            return _figures(timer.samples(source, options, cases_left), options, source.header)
        except TooSlowError as error:
            return {"error": str(error)}
        except MemoryError:
            return {"status": "unavailable", "error": "The host ran out of memory."}
        except DoesNotFitError as error:  # Its advice names flags that bench does not have.
            cause = ": ".join(filter(None, [source.header.path, error.fact]))
            return {"status": error.status, "error": cause}
        except CusolveError as error:
            # Among all the operations, those for symmetric matrices simply may not suit the user's.
            unsuited = self._input and not named and operation.needs_symmetry
            skipped = unsuited and not isinstance(error, UnavailableError)
            return {"status": "skipped" if skipped else error.status, "error": str(error)}


def _figures(samples: list[Sample], options: Options, header: Header) -> dict[str, Any]:
    reports = [sample.record for sample in samples]
    worst = next((report for report in reports if report["status"] != "ok"), reports[-1])
    seconds = [sample.seconds for sample in samples]
    with_transfer = [sample.with_transfer_seconds for sample in samples]
    median, flops = statistics.median(seconds), _flop_count(options, str(worst["method"]), header)
    residuals = [json_value(report["residual"]) for report in reports]
    return {
        **{key: worst[key] for key in ("method", "status", "error", "warnings", "routines")},
        "samples": seconds,
        "median_seconds": median,
        "spread": (max(seconds) - min(seconds)) / median if len(seconds) > 1 else None,
        "with_transfer_samples": with_transfer,
        "with_transfer_seconds": statistics.median(with_transfer),
        "gflops": flops / median / 1e9 if flops and not header.sparse else None,
        "residual": None if None in residuals else max(residuals),
    }


def size_text(record: CaseRecord) -> str:
    return "x".join(map(str, record["shape"]))


def series_name(record: CaseRecord) -> str:
    return f"{record['operation']}, {'mixed' if record['precision'] == 'mixed' else record['dtype']}"


def case_name(record: CaseRecord) -> str:
    return f"{series_name(record)}, {size_text(record)} on {record['device']}"


def exit_code(record: CaseRecord) -> int:
    """The exit code of one case. One that is too large or too slow is a finding, and no failure."""
    return 0 if record["status"] in ("skipped", "unavailable") else EXIT_CODES[record["status"]]


def _flop_count(options: Options, method: str, header: Header) -> float:
    """Count LAPACK's leading terms. A method that iterates has no fixed count, and gets 0."""
    short, long = sorted(header.shape[-2:])
    householder = 2 * long * short**2 - 2 * short**3 / 3
    # Forming the thin Q costs as much again as finding the reflections of its own shape.
    thin_q = 2 * header.shape[-2] * short**2 - 2 * short**3 / 3
    count = {
        "cholesky": short**3 / 3,
        "ldl": short**3 / 3,
        "lu": householder / 2,
        "qr": householder + thin_q if "Q" in options.command.arrays(options, method) else householder,
        "triangular": short**2,
    }.get(method, 0)
    return count * header.members * (4 if header.dtype.kind == "c" else 1)


def _start_devices(wanted: set[str], session: Session) -> tuple[list[str], str | None]:
    """Start the devices. Return them, the CPU first, and why `auto` has no GPU if it has none."""
    devices = {"cpu" if device == "auto" else device for device in wanted}
    for device in sorted(devices - {"cpu"}):
        if reason := _start_gpu(int(device[4:]), session):
            raise UnavailableError(f"--device {device}: {reason}")
    reason = _start_gpu(0, session) if "auto" in wanted else None
    if "auto" in wanted and reason is None:
        devices.add("gpu:0")
    return sorted(devices), reason


def _start_gpu(index: int, session: Session) -> str | None:
    if device := session.gpu(index):
        with contextlib.suppress(UnavailableError):  # The session keeps the reason.
            session.backend(device)
            return None
    return session.why_no_gpu(index)


def _blas_threads(count: int | None) -> Any:
    """Use all cores by default, whatever OMP_NUM_THREADS says, so that nothing holds the CPU back."""
    return threadpool_limits(count or usable_cores(), user_api="blas")


def _describe_machine(devices: list[str]) -> dict[str, Any]:
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    cards = [discovery.gpus()[int(device[4:])].name for device in devices if device != "cpu"]
    models = re.findall(r"^model name\s*:[ \t]*(.*)", system_text("/proc/cpuinfo"), re.MULTILINE)
    machine = {
        "cpu": next((name for name in map(str.strip, models) if name != "unknown"), platform.machine()),
        "cores": usable_cores(),
        "threads": min((pool["num_threads"] for pool in pools), default=None),
        "blas": ", ".join(sorted({f"{pool['internal_api']} {pool['version']}" for pool in pools})) or None,
        "gpu": ", ".join(cards) or None,
        **dict.fromkeys(("driver", "driver_cuda", "cusolver", "cupy")),
        **{package.__name__: package.__version__ for package in (numpy, scipy)},
        "python": platform.python_version(),
        "platform": platform.platform(),
    }
    if cards:
        import cupy
        from cupy_backends.cuda.libs import cusolver

        machine["driver"] = system_text("/sys/module/nvidia/version").strip() or None
        machine["driver_cuda"] = discovery.driver_version()
        machine.update(cupy=cupy.__version__, cusolver=".".join(map(str, cusolver._getVersion())))
    return machine
