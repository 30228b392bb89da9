"""The one place that calls ARPACK, and the operators that it is run on."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy.sparse import linalg

from cusolve_cli.backends.layout import DType, Host
from cusolve_cli.backends.pencil import Pencil
from cusolve_cli.krylov.effort import Effort

_LEAST_BASIS = 32
_LEAST_RESTARTS, _MOST_RESTARTS = 200, 3000
_WIDER = 4


class NoConvergenceError(ArithmeticError):
    """Its message, with no full stop, opens the fault of the attempt."""


class Operator(ABC):
    """It has the pencil's eigenvectors, and its eigenvalues θ are largest for the wanted ones."""

    by_real_part = False
    """Whether the real part of θ counts, and not its modulus. It is then positive."""
    is_aside = False
    """Whether its shift is beside the target, so that the largest θ need not be the most wanted."""

    def __init__(self, pencil: Pencil, hermitian: bool, dtype: DType | None = None) -> None:
        self.pencil, self.hermitian, self.dtype = pencil, hermitian, dtype or pencil.dtype
        self.products = 0
        self.effort: Effort | None = None

    @abstractmethod
    def apply(self, x: Host) -> Host: ...

    @abstractmethod
    def eigenvalues(self, thetas: Host) -> Host: ...

    @abstractmethod
    def least_distance(self, modulus: float) -> float:
        """How close to being wanted an eigenvalue can be, if its θ has this modulus or less."""

    def sizes(self, thetas: Host) -> Host:
        return np.asarray(thetas.real if self.by_real_part else np.abs(thetas))

    def polish(self, x: Host) -> Host:
        """Better eigenvectors, of any length, where that can be had cheaply."""
        return x

    def dominant(
        self, start: Host, count: int, tolerance: float, project: Callable[[Host], Host] = lambda x: x
    ) -> tuple[Host, Host]:
        """Some θ of the projected operator, largest first, and their vectors. Repeats may be missing."""
        n = self.pencil.size

        def times(x: Host) -> Host:
            self.products += 1
            if self.effort and self.effort.is_spent(self.products):
                raise NoConvergenceError(f"Lanczos had not converged after {self.products} products")
            return project(self.apply(project(x.reshape(n, -1))))

        width = max(2 * count + 1, _LEAST_BASIS)
        if width + 2 >= n:
            thetas, vectors = np.linalg.eig(times(np.eye(n, dtype=self.dtype)))
        elif not times(start).any():
            return np.zeros(1), start.reshape(n, 1)
        else:
            thetas, vectors = self._iterate(times, start, count, width, tolerance)
        order = np.argsort(-self.sizes(thetas), kind="stable")[:count]
        return thetas[order], vectors[:, order]

    def _iterate(
        self, times: Callable[[Host], Host], start: Host, count: int, width: int, tolerance: float
    ) -> tuple[Host, Host]:
        # With a mass the operator is not symmetric. Arnoldi takes it as it is, even if the mass is singular.
        symmetric = self.hermitian and self.dtype.kind != "c" and self.pencil.b is None
        routine = "dsaupd" if symmetric else "znaupd" if self.dtype.kind == "c" else "dnaupd"
        self.pencil.a.backend.routines[f"ARPACK {routine}"] = None
        operator = linalg.LinearOperator((len(start), len(start)), times, dtype=self.dtype)
        which = "LR" if self.by_real_part else "LM"
        iterate = linalg.eigsh if symmetric else functools.partial(linalg.eigs, which=which)
        restarts = min(max(len(start) // 4, _LEAST_RESTARTS), _MOST_RESTARTS)
        # A narrow basis is the cheapest, but stalls where many values are about equally wanted.
        for basis, most in ((width, restarts), (min(_WIDER * width, len(start) - 1), restarts // _WIDER)):
            with contextlib.suppress(
                linalg.ArpackError
            ):  # The next basis is tried, or the error below raised.
                thetas, vectors = iterate(operator, count, v0=start, ncv=basis, tol=tolerance, maxiter=most)
                if np.isfinite(thetas).all() and np.isfinite(vectors).all():
                    return thetas, vectors
        raise NoConvergenceError(f"ARPACK had not converged after {self.products} products")

    def random_vector(self, seed: int) -> Host:
        return np.random.default_rng(seed).standard_normal(self.pencil.size).astype(self.dtype)
