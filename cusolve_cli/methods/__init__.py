"""One module a method, written once for both devices. Each turns a `Problem` into an `Outcome`."""

import importlib
from types import ModuleType

from cusolve_cli.backends.operand import DenseOperand
from cusolve_cli.problem import Outcome, Problem

# A method's module is named after it, and its function after the command. These are the exceptions.
_MODULES = {
    ("solve", "qr"): "least_squares",
    ("solve", "svd"): "minimum_norm",
    ("svd", "gesvd"): "svd",
    ("svd", "gesvdj"): "svd",
    ("svd", "gesdd"): "svd",
    ("svd", "gram"): "svd",
    ("eig", "syevd"): "hermitian",
    ("eig", "syevj"): "hermitian",
}
_VARIANT_MODULES = {"saved": "saved", "condensed": "condensed", "qz": "qz", "inverted": "inverted"}
# By variant, or else by method.
_SPARSE_MODULES = {
    "lu": "sparse_lu",
    "triangular": "substitution",
    "saved": "substitution",
    "augmented": "sparse_least_squares",
    "lsmr": "sparse_least_squares",
    "lanczos": "lanczos",
}


def load(command: str, method: str, variant: str | None, sparse: bool) -> ModuleType:
    if sparse:
        name = _SPARSE_MODULES.get(variant or "") or _SPARSE_MODULES.get(method, method)
    else:
        name = _VARIANT_MODULES.get(variant or "") or _MODULES.get((command, method), method)
    return importlib.import_module(f"{__name__}.{name}")


def run(method: str, problem: Problem) -> Outcome:
    command = problem.options.command
    if 0 in problem.a.shape:
        module = importlib.import_module(f"{__name__}.empty")
    else:
        module = load(command, method, problem.variant, not isinstance(problem.a, DenseOperand))
    outcome: Outcome = getattr(module, command)(problem, method)
    return outcome
