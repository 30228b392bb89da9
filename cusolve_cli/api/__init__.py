"""The Python functions. They run the same code as the commands, on arrays in memory."""

from cusolve_cli.api.functions import eig, factor, load, solve, svd
from cusolve_cli.api.result import CusolveWarning, Result

__all__ = ["CusolveWarning", "Result", "eig", "factor", "load", "solve", "svd"]
