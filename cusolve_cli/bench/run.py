"""One run of `bench`: its cases, smallest first, and a record for each."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from cusolve_cli.bench.machine import Machine, blas_threads, describe_machine, start_devices
from cusolve_cli.bench.matrices import SeededSource, flop_count, kind_for, load_input, work_of
from cusolve_cli.bench.series import CaseRecord
from cusolve_cli.bench.settings import Operation, Settings, Shape
from cusolve_cli.bench.timing import Sample, Timer, TooSlowError
from cusolve_cli.core import Session
from cusolve_cli.errors import CusolveError, UnavailableError, UsageError
from cusolve_cli.options import Options
from cusolve_cli.report.record import SCHEMA, json_value
from cusolve_cli.sources import Source
from cusolve_cli.version import VERSION


@dataclass(frozen=True)
class Case:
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
        self.devices, self.why_no_gpu = start_devices(settings.devices, self._session)
        with blas_threads(settings.threads):
            self.machine: Machine = describe_machine(self.devices)

    def planned(self) -> list[CaseRecord]:
        """The records before any is timed."""
        return [self._new_record(case, device) for case in self._cases for device in self.devices]

    def records(self, on_start: Callable[[CaseRecord], None]) -> Iterator[CaseRecord]:
        """The smallest come first, so that a time limit costs the largest sizes and no whole operation."""
        timer = Timer(self._session, self._settings.repeat, self._settings.time_limit)
        left = len(self._cases) * len(self.devices)
        with blas_threads(self._settings.threads):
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
        options = Options(operation.command, method, device, case.precision)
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
        flops = flop_count(case.operation.command, str(worst["method"]), case.shape, self._is_complex)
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
