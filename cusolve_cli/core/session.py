"""What lasts from one input to the next: the started devices, and what the run is known to hold."""

import importlib.util
import threading

from cusolve_cli.backends import discovery
from cusolve_cli.backends.base import Backend
from cusolve_cli.commands.declaration import Options
from cusolve_cli.core import plan
from cusolve_cli.core.ladders import facts_of_header
from cusolve_cli.errors import UnavailableError
from cusolve_cli.memory import host_free_bytes, usable_cores
from cusolve_cli.problem import Series
from cusolve_cli.sources import Header

# A context and the libraries' handles take about this much of a GPU.
_CONTEXT_BYTES = 1 << 30


class Session:
    """One for each thread that computes. It is also the `Machine` that plans ask."""

    def __init__(self) -> None:
        self.cores = usable_cores()
        self.has_cupy = importlib.util.find_spec("cupy") is not None
        self.expected_inputs = 1
        self.series = Series()
        self._backends: dict[str, Backend] = {}
        self._broken: dict[str, str] = {}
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
