"""What each method takes, where it runs and what it costs, as data. Imports no NumPy."""

from dataclasses import dataclass

BOTH = ("gpu", "cpu")
GPU = ("gpu",)
CPU = ("cpu",)
_JACOBI = ("tol", "max_sweeps", "no_sort")


@dataclass(frozen=True)
class Method:
    command: str
    name: str
    devices: tuple[str, ...]
    copies: float
    """Peak memory as a multiple of the dense matrix, the input included."""
    cpu_work: float
    """CPU time in units of m·n·min(m, n) flops at the speed of a matrix product."""
    options: tuple[str, ...] = ()
    """The method-specific options that it takes."""
    needs: str | None = None
    """The structure that A must have: square, triangular, symmetric (plain or conjugate) or hermitian."""
    partial: bool = False
    """It finds part of a spectrum only, so it needs a selection."""


METHODS = (
    Method("factor", "cholesky", BOTH, 3, 0.6, needs="hermitian"),
    Method("factor", "lu", BOTH, 4, 2, ("packed", "unit_diagonal")),
    Method("factor", "qr", BOTH, 4, 8, ("full", "apply")),
    Method("factor", "ldl", BOTH, 5, 3, needs="symmetric"),
    Method("factor", "tridiagonal", BOTH, 4, 14, ("apply",), needs="hermitian"),
    Method("factor", "bidiagonal", BOTH, 5, 45, ("full",)),
    Method("solve", "triangular", BOTH, 2.2, 0.1, ("unit_diagonal",), needs="triangular"),
    Method("solve", "cholesky", BOTH, 2.2, 0.6, ("mixed",), needs="hermitian"),
    Method("solve", "lu", BOTH, 2.2, 2, ("mixed",), needs="square"),
    Method("solve", "ldl", BOTH, 3, 3, ("mixed",), needs="symmetric"),
    Method("solve", "qr", BOTH, 3, 4, ("rcond",)),
    Method("solve", "svd", BOTH, 8, 60, ("rcond",)),
    Method("solve", "cg", BOTH, 2, 1, ("tol",), needs="hermitian"),
    Method("solve", "refactor", BOTH, 2, 2, ("unit_diagonal",), needs="square"),
    Method("svd", "gram", BOTH, 8, 30, ("full", "energy")),
    Method("svd", "gesvd", BOTH, 7, 400, ("full", "energy")),
    Method("svd", "gesvdj", GPU, 7, 400, ("full", "energy", *_JACOBI)),
    Method("svd", "gesdd", CPU, 8, 60, ("full", "energy")),
    Method("svd", "subspace", BOTH, 2.5, 2, ("tol",), partial=True),
    Method("eig", "syevd", BOTH, 6.2, 17, ("type", "rcond"), needs="hermitian"),
    Method("eig", "syevj", GPU, 6, 200, ("type", *_JACOBI), needs="hermitian"),
    Method("eig", "geev", BOTH, 9, 150, ("type",), needs="square"),
    Method("eig", "lanczos", BOTH, 3, 3, ("tol",), needs="square", partial=True),
)

ALIASES = {
    "potrf": "cholesky",
    "getrf": "lu",
    "geqrf": "qr",
    "sytrf": "ldl",
    "sytrd": "tridiagonal",
    "gebrd": "bidiagonal",
}


def methods_of(command: str) -> tuple[Method, ...]:
    return tuple(method for method in METHODS if method.command == command)


def method_named(command: str, name: str) -> Method:
    return next(method for method in methods_of(command) if method.name == name)
