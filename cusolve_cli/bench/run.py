"""One run of `bench`: its devices and its machine, its cases, smallest first, and a record for each."""

import contextlib
import importlib
import math
import platform
import re
import statistics
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from threadpoolctl import threadpool_info, threadpool_limits

from cusolve_cli.backends import discovery
from cusolve_cli.bench.display import CaseRecord
from cusolve_cli.bench.settings import Operation, Settings, Shape
from cusolve_cli.bench.timing import Sample, SeededSource, Timer, TooSlowError, kind_for, load_input, work_of
from cusolve_cli.commands import COMMANDS
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import Session
from cusolve_cli.errors import EXIT_CODES, CusolveError, UnavailableError, UsageError
from cusolve_cli.memory import system_text, usable_cores
from cusolve_cli.report.record import SCHEMA, json_value
from cusolve_cli.sources import Source
from cusolve_cli.version import VERSION


class Case(NamedTuple):
    """One matrix and one operation, for every device."""

    operation: Operation
    shape: Shape
    precision: str


class Run:
    """Building it reads the input and starts the devices, and raises for what stops the whole run."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._session = settings, Session()
        self._input = None if settings.input is None else load_input(settings.input)
        self._is_complex = self._input is not None and self._input.header.dtype.kind == "c"
        self._cases = self._list_cases()
        self.devices, self.why_no_gpu = _start_devices(settings.devices, self._session)
        with _blas_threads(settings.threads):
            self.machine = _describe_machine(self.devices)

    def planned(self) -> list[CaseRecord]:
        """The records before any is timed."""
        return [self._new_record(case, device) for case in self._cases for device in self.devices]

    def records(self, on_start: Callable[[CaseRecord], None]) -> Iterator[CaseRecord]:
        """Time the smallest first, so that a time limit costs the largest sizes and no whole operation."""
        timer = Timer(self._session, self._settings.repeat, self._settings.time_limit)
        left = len(self._cases) * len(self.devices)
        with _blas_threads(self._settings.threads):
            for case in self._cases:
                dtype = "float32" if case.precision == "single" else "float64"
                source = self._input or SeededSource(kind_for(case.operation), case.shape, dtype)
                on_cpu = None
                for device in self.devices:
                    record = self._new_record(case, device)
                    on_start(record)
                    self._measure(record, case, source, timer, left)
                    left -= 1
                    if record["status"] == "ok" and device == "cpu":
                        on_cpu = record["median_seconds"]
                    elif record["status"] == "ok" and on_cpu:
                        record["speedup"] = on_cpu / record["median_seconds"]
                        record["speedup_with_transfer"] = on_cpu / record["with_transfer_seconds"]
                    yield json_value(record)

    def _list_cases(self) -> list[Case]:
        settings, header = self._settings, self._input.header if self._input else None
        own = "single" if header and header.dtype.char in "efF" else "double"
        cases = [
            Case(operation, shape, precision)
            for shape in sorted([header.shape] if header else settings.shapes, key=work_of)
            for operation in settings.operations
            for precision in settings.precisions or [own]
        ]
        reasons = [case.operation.why_unfit(case.shape, case.precision) for case in cases]
        if all(reasons) and header is None:
            raise UsageError(f"There is nothing to time. {reasons[0]}")
        return cases

    def _new_record(self, case: Case, device: str) -> CaseRecord:
        single, double = ("complex64", "complex128") if self._is_complex else ("float32", "float64")
        return {
            "schema": SCHEMA,
            "version": VERSION,
            "command": "bench",
            "operation": case.operation.name,
            "method": None,
            "shape": list(case.shape),
            "dtype": single if case.precision == "single" else double,
            "precision": case.precision,
            "input": self._settings.input,
            "device": device,
            "samples": [],
            "median_seconds": None,
            "spread": None,
            "with_transfer_samples": [],
            "with_transfer_seconds": None,
            "gflops": None,
            "speedup": None,
            "speedup_with_transfer": None,
            "residual": None,
            "status": "skipped",
            "error": None,
            "warnings": [],
            "routines": [],
            "machine": self.machine,
        }

    def _measure(self, record: CaseRecord, case: Case, source: Source, timer: Timer, cases_left: int) -> None:
        operation, device, asked = case.operation, record["device"], self._input and self._settings.named
        if reason := operation.why_unfit(case.shape, case.precision):
            record.update(status="invalid" if asked else "skipped", error=reason)
            return
        method = operation.method_on(device.partition(":")[0], self.devices != ["cpu"])
        options = Options(COMMANDS[operation.command], method, device=device, precision=case.precision)
        try:
            record.update(self._figures(case, timer.samples(operation, source, options, cases_left)))
        except TooSlowError as error:
            record["error"] = str(error)
        except MemoryError:
            record.update(status="unavailable", error="The host ran out of memory.")
        except UnavailableError as error:
            # The advice names flags of the other commands.
            record.update(status=error.status, error=str(error).partition(" Try ")[0])
        except CusolveError as error:
            # Among all the operations, those for symmetric matrices simply may not suit the user's.
            unsuited = self._input and not asked and operation.name in ("cholesky", "ldl")
            record.update(status="skipped" if unsuited else error.status, error=str(error))

    def _figures(self, case: Case, samples: list[Sample]) -> dict[str, Any]:
        reports = [sample.record for sample in samples]
        worst = next((report for report in reports if report["status"] != "ok"), reports[-1])
        seconds = [sample.seconds for sample in samples]
        with_transfer = [sample.with_transfer_seconds for sample in samples]
        median = statistics.median(seconds)
        flops = _flop_count(case.operation.command, str(worst["method"]), case.shape, self._is_complex)
        residuals = [json_value(report["residual"]) for report in reports]
        return {
            **{key: worst[key] for key in ("method", "status", "error", "warnings", "routines")},
            "samples": seconds,
            "median_seconds": median,
            "spread": (max(seconds) - min(seconds)) / median if len(seconds) > 1 else None,
            "with_transfer_samples": with_transfer,
            "with_transfer_seconds": statistics.median(with_transfer),
            "gflops": flops / median / 1e9 if flops and worst["input"]["storage"] == "dense" else None,
            "residual": None if None in residuals else max(residuals),
        }


def exit_code(record: CaseRecord) -> int:
    """The exit code of one case. One that is too large or too slow is a finding, and no failure."""
    return 0 if record["status"] in ("skipped", "unavailable") else EXIT_CODES[record["status"]]


def _flop_count(command: str, method: str, shape: Shape, is_complex: bool) -> float | None:
    """Count LAPACK's leading terms. None for a method that iterates."""
    short, long = sorted(shape[-2:])
    householder = 2 * long * short**2 - 2 * short**3 / 3
    # Forming the thin Q costs as much again as finding the reflections of its own shape.
    thin_q = 2 * shape[-2] * short**2 - 2 * short**3 / 3
    count = {
        "cholesky": short**3 / 3,
        "ldl": short**3 / 3,
        "lu": householder / 2,
        "qr": householder + thin_q if command == "factor" else householder,
        "triangular": short**2,
    }.get(method)
    return None if count is None else count * math.prod(shape[:-2]) * (4 if is_complex else 1)


def _start_devices(wanted: tuple[str, ...], session: Session) -> tuple[list[str], str | None]:
    """Start the devices. Return them, the CPU first, and why `auto` has no GPU if it has none."""
    devices = {"cpu" if device == "auto" else device for device in wanted}
    for device in sorted(devices - {"cpu"}):
        if reason := _start_gpu(int(device[4:]), session):
            raise UnavailableError(f"--device {device}: {reason}")
    reason = _start_gpu(0, session) if "auto" in wanted else None
    if "auto" in wanted and reason is None:
        devices.add("gpu:0")
    return sorted(devices), reason and reason.split(". ")[0].rstrip(".")


def _start_gpu(index: int, session: Session) -> str | None:
    if device := session.gpu(index):
        with contextlib.suppress(UnavailableError):  # The session keeps the reason.
            session.backend(device)
            return None
    return session.why_no_gpu(index)


@contextlib.contextmanager
def _blas_threads(count: int | None) -> Iterator[None]:
    """Use all cores by default, whatever OMP_NUM_THREADS says, so that nothing holds the CPU back."""
    importlib.import_module("scipy.linalg")  # Only a loaded library can be set.
    with threadpool_limits(count or usable_cores(), user_api="blas"):
        yield


def _describe_machine(devices: list[str]) -> dict[str, Any]:
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    cards = [discovery.gpus()[int(device[4:])].name for device in devices if device != "cpu"]
    machine = {
        "cpu": _processor(),
        "cores": usable_cores(),
        "threads": min((pool["num_threads"] for pool in pools), default=None),
        "blas": ", ".join(sorted({f"{pool['internal_api']} {pool['version']}" for pool in pools})) or None,
        "gpu": ", ".join(cards) or None,
        **dict.fromkeys(("driver", "driver_cuda", "cusolver", "cupy")),
        **{name: importlib.import_module(name).__version__ for name in ("numpy", "scipy")},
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


def _processor() -> str:
    names = re.findall(r"^model name\s*:[ \t]*(.*)", system_text("/proc/cpuinfo"), re.MULTILINE)
    return next((name.strip() for name in names if name.strip() != "unknown"), platform.machine())
