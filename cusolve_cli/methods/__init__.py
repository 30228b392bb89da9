"""One module a method, written once for both devices. Each turns a `Problem` into an `Outcome`."""

import importlib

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
_VARIANT_MODULES = {"saved": "saved", "condensed": "condensed", "qz": "qz"}


def run(method: str, problem: Problem) -> Outcome:
    command = problem.options.command
    if 0 in problem.a.shape:
        name = "empty"
    else:
        name = _VARIANT_MODULES.get(problem.variant or "") or _MODULES.get((command, method), method)
    function = getattr(importlib.import_module(f"{__name__}.{name}"), command)
    outcome: Outcome = function(problem, method)
    return outcome
