"""The libraries of peers.py, each with its best ordinary call for each operation.

A call returns what `peer_rows.errors` takes: (U, S, Vh), (L,), (LU, swaps), (Q, R), (W, V), (U, P)
or (X,).
Building a library raises an error if it is not installed, or cannot use the device.
"""

import os
from functools import partial

import numpy as np


class Library:
    name: str
    version: str
    calls: dict
    is_default = True
    """Whether it counts in the search for the fastest peer."""

    def __init__(self, gpu: bool) -> None:
        self.gpu = gpu

    def takes(self, operation: str, shape: tuple[int, ...]) -> bool:
        return operation in self.calls

    def own(self, array):
        """The benchmark's array as one of this library's."""
        return array

    def prepared(self, operation: str, operands: tuple):
        """A function that computes the answer and waits for it."""
        owned = [self.own(array) for array in operands]
        call = self.compiled(self.calls[operation], owned)

        def run() -> tuple:
            answer = call(*owned)
            answer = tuple(answer) if isinstance(answer, tuple | list) else (answer,)
            self.wait(answer)
            return answer

        return run

    def compiled(self, call, owned: list):
        return call

    def wait(self, answer: tuple) -> None:
        pass

    def common(self, xp, operation: str, answer: tuple) -> tuple:
        """The answer as the benchmark's arrays."""
        return tuple(xp.asarray(array) for array in answer)

    def release(self) -> None:
        pass


class CuPy(Library):
    name = "cupy"

    def __init__(self, gpu: bool) -> None:
        super().__init__(gpu)
        if not gpu:
            raise RuntimeError("it needs a GPU")
        import cupy
        from cupyx.scipy.linalg import lu_factor

        self.version, self._device = cupy.__version__, cupy.cuda.Device()
        self.calls = {
            "svd": partial(cupy.linalg.svd, full_matrices=False),
            "cholesky": cupy.linalg.cholesky,
            "cholesky_upper": lambda a: cupy.linalg.cholesky(a).T,
            "lu": partial(lu_factor, check_finite=False),
            "qr": cupy.linalg.qr,
            **_eig_calls(cupy.linalg.eigh, cupy.linalg.eigvalsh),
            "solve": cupy.linalg.solve,
            "lstsq": lambda a, b: cupy.linalg.lstsq(a, b, rcond=None)[0],
            **_function_calls(cupy.linalg),
        }

    def wait(self, answer: tuple) -> None:
        self._device.synchronize()


class Torch(Library):
    name = "torch"

    def __init__(self, gpu: bool) -> None:
        super().__init__(gpu)
        import torch

        if gpu and not torch.cuda.is_available():
            raise RuntimeError("this build cannot use the GPU")
        self.version, self._torch = str(torch.__version__), torch
        self.calls = {
            "svd": partial(torch.linalg.svd, full_matrices=False),
            "cholesky": torch.linalg.cholesky,
            "cholesky_upper": partial(torch.linalg.cholesky, upper=True),
            "lu": torch.linalg.lu_factor,
            "qr": torch.linalg.qr,
            **_eig_calls(torch.linalg.eigh, torch.linalg.eigvalsh),
            "solve": torch.linalg.solve,
            "lstsq": lambda a, b: torch.linalg.lstsq(a, b).solution,
            **_function_calls(torch.linalg),
        }

    def own(self, array):
        return self._torch.as_tensor(array, device="cuda" if self.gpu else "cpu")

    def wait(self, answer: tuple) -> None:
        if self.gpu:
            self._torch.cuda.synchronize()

    def common(self, xp, operation: str, answer: tuple) -> tuple:
        if operation == "lu":
            answer = answer[0], answer[1] - 1
        self.wait(answer)
        return super().common(xp, operation, answer)

    def release(self) -> None:
        if self.gpu:
            self._torch.cuda.empty_cache()


class Jax(Library):
    name = "jax"

    def __init__(self, gpu: bool) -> None:
        super().__init__(gpu)
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        if not gpu:
            os.environ["JAX_PLATFORMS"] = "cpu"
        import jax
        import jax.numpy as jnp
        import jax.scipy.linalg

        jax.config.update("jax_enable_x64", True)
        self.version, self._jax = jax.__version__, jax
        self._device = jax.devices("gpu" if gpu else "cpu")[0]
        self.calls = {
            "svd": partial(jnp.linalg.svd, full_matrices=False),
            "cholesky": partial(jnp.linalg.cholesky, symmetrize_input=False),
            "cholesky_upper": partial(jnp.linalg.cholesky, upper=True, symmetrize_input=False),
            "lu": jax.scipy.linalg.lu_factor,
            "qr": jnp.linalg.qr,
            **_eig_calls(
                *(partial(call, symmetrize_input=False) for call in (jnp.linalg.eigh, jnp.linalg.eigvalsh))
            ),
            "solve": jnp.linalg.solve,
            "lstsq": lambda a, b: jnp.linalg.lstsq(a, b)[0],
        }

    def own(self, array):
        # By way of the host, so that the array lies in JAX's own memory, as a user's would.
        return self._jax.device_put(_on_host(array), self._device).block_until_ready()

    def compiled(self, call, owned: list):
        return self._jax.jit(lambda *arrays: call(*arrays)).lower(*owned).compile()

    def wait(self, answer: tuple) -> None:
        self._jax.block_until_ready(answer)

    def common(self, xp, operation: str, answer: tuple) -> tuple:
        return tuple(xp.asarray(np.asarray(array)) for array in answer)

    def release(self) -> None:
        self._jax.clear_caches()


class JaxPolar(Jax):
    """cuSOLVER's gesvdp. It has to be asked for, and can be wrong without saying so."""

    name = "jax-polar"
    is_default = False

    def __init__(self, gpu: bool) -> None:
        if not gpu:
            raise RuntimeError("it needs a GPU")
        super().__init__(gpu)
        linalg = self._jax.lax.linalg
        self.calls = {"svd": partial(linalg.svd, full_matrices=False, algorithm=linalg.SvdAlgorithm.POLAR)}

    def takes(self, operation: str, shape: tuple[int, ...]) -> bool:
        return operation == "svd" and len(shape) == 2


class SciPy(Library):
    name = "scipy"

    def __init__(self, gpu: bool) -> None:
        super().__init__(gpu)
        import scipy.linalg

        self.version = scipy.__version__
        linalg = scipy.linalg

        def by_rank(for_matrix, for_stack):
            """For a stack, NumPy loops over the same LAPACK routine in C."""
            return lambda *arrays: (for_matrix if arrays[0].ndim == 2 else for_stack)(*arrays)

        self.calls = {
            "svd": by_rank(
                partial(linalg.svd, full_matrices=False, check_finite=False),
                partial(np.linalg.svd, full_matrices=False),
            ),
            "cholesky": partial(linalg.cholesky, lower=True, check_finite=False),
            "cholesky_upper": partial(linalg.cholesky, check_finite=False),
            "lu": partial(linalg.lu_factor, check_finite=False),
            "qr": partial(linalg.qr, mode="economic", check_finite=False),
            **_eig_calls(
                by_rank(partial(linalg.eigh, driver="evd", check_finite=False), np.linalg.eigh),
                np.linalg.eigvalsh,
            ),
            "solve": by_rank(partial(linalg.solve, check_finite=False), np.linalg.solve),
            "lstsq": lambda a, b: linalg.lstsq(a, b, check_finite=False)[0],
            **_function_calls(np.linalg),
        }

    def own(self, array):
        return _on_host(array)


def _eig_calls(eigh, eigvalsh) -> dict:
    def lowest_tenth(a) -> tuple:
        """The GPU libraries have no call for part of a spectrum."""
        w, v = eigh(a)
        return w[: len(a) // 10], v[:, : len(a) // 10]

    return {"eig": eigh, "eig_values": eigvalsh, "eig_tenth": lowest_tenth}


def _function_calls(linalg) -> dict:
    """Only the inverses have calls of their own. The others are the few lines that a user would write."""

    def power(exponent: float, a):
        w, v = linalg.eigh(a)
        return (v * w**exponent) @ v.T

    def polar(a) -> tuple:
        u, s, vh = linalg.svd(a, full_matrices=False)
        return u @ vh, (vh.T * s) @ vh

    def null(a):
        _, s, vh = linalg.svd(a, full_matrices=False)
        return vh[int((s > s[0] * len(a) * 2.0**-52).sum()) :].T

    roots = {"sqrt": partial(power, 0.5), "invsqrt": partial(power, -0.5)}
    return {"inv": linalg.inv, "pinv": linalg.pinv, "polar": polar, "null": null, **roots}


def _on_host(array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()


# PyTorch is first, since it is the most particular about which CUDA libraries are loaded before it.
LIBRARIES = {library.name: library for library in (Torch, CuPy, Jax, JaxPolar, SciPy)}
