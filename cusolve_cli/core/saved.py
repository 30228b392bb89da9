"""Saved factors as the input of `solve`: what they can do, and the matrix that they stand for."""

import math
from dataclasses import replace

import numpy as np

from cusolve_cli.backends.base import Backend
from cusolve_cli.backends.layout import Array, DType, Host, host_array
from cusolve_cli.commands.declaration import Options, flag_name
from cusolve_cli.commands.facts import Facts
from cusolve_cli.errors import InvalidInputError, UsageError
from cusolve_cli.problem import Problem, Saved
from cusolve_cli.products import Factor, factors_of
from cusolve_cli.sources import Header, SavedFactors, stored_type

_VECTORS = ("perm", "col_perm", "piv", "d", "e")


def _factor_type(saved: SavedFactors) -> DType:
    return np.result_type(
        *(stored_type(source.header.dtype) for name, source in saved.arrays.items() if name not in _VECTORS)
    )


def header_of(saved: SavedFactors) -> Header:
    """Of the matrix that was factored, in the precision of its factors."""
    sparse = [source.header.entries or 0 for source in saved.arrays.values() if source.header.sparse]
    entries = sum(sparse) if sparse else None
    return Header(saved.path, "factors", saved.shape, _factor_type(saved), entries=entries)


def reading_options(saved: SavedFactors, options: Options) -> Options:
    """The options under which the original matrix is the one that was factored."""
    if "QhC" in saved.arrays:
        raise InvalidInputError(
            "It was made with --apply and holds no Q. Factor the matrix again without --apply."
        )
    if options.method not in ("auto", saved.method):
        raise UsageError(
            f"It holds {saved.method} factors, so --method {options.method} does not apply. Leave it out."
        )
    settled = {"fill": None, "no_conjugate": False, "symmetrize": False, "unit_diagonal": "stored-l"}
    for name, default in settled.items():
        if options.given(name) and getattr(options, name) != saved.options.get(name, default):
            raise UsageError(f"{flag_name(name)} was settled when the matrix was factored. Leave it out.")
    for name in ("tol", "mixed", "ridge", "engine", "precondition"):
        if options.given(name):
            raise UsageError(
                f"{flag_name(name)} does not go with saved factors. Give the matrix itself, or leave it out."
            )
    made_with = {name: saved.options.get(name, False) for name in ("transpose", "no_conjugate", "symmetrize")}
    return options.but(unit_diagonal=None, fill=saved.options.get("fill"), **made_with)


def solvable_method(saved: SavedFactors, reading: Options) -> str | None:
    """The saved method, if its factors give the answer directly."""
    m, n = saved.shape[-2:][:: -1 if reading.transpose else 1]
    tall_qr = m > n and saved.method == "qr" and not reading.adjoint
    return saved.method if (m == n and reading.rcond is None and not reading.min_norm) or tall_qr else None


def warnings(saved: SavedFactors, facts: Facts, options: Options) -> list[str]:
    found = []
    if options.transpose and not saved.options.get("transpose"):
        found.append(
            "--transpose applies to the right-hand side alone, since A was factored without it. "
            "To solve with Aᴴ, give --adjoint."
        )
    if saved.original is None:
        found.append(
            "The matrix that was factored is gone or has changed, so X is checked against the factors alone."
        )
    if facts.saved is None:
        found.append(
            f"These {saved.method} factors do not give this answer directly, so the matrix is factored again."
        )
    return found


def load_factors(backend: Backend, saved: SavedFactors, members: Host) -> list[Factor]:
    """The product that equals A, for some members of the stack."""
    batch, dtype = math.prod(saved.shape[:-2]), _factor_type(saved)
    start, stop = int(members[0]), int(members[-1]) + 1
    arrays: dict[str, Array] = {}
    for name, source in saved.arrays.items():
        if name in _VECTORS:
            values = host_array(source.read())
            arrays[name] = values.reshape(batch, values.size // batch)[members]
        elif source.header.sparse:
            arrays[name] = source.read().astype(dtype, copy=False)
        else:
            stack = backend.load(source, start, stop, dtype)
            is_whole = len(members) == stop - start
            arrays[name] = stack if is_whole else backend.copy(stack, members=members - start)
    _require_orders(arrays)
    conjugated = bool(saved.details.get("conjugated"))
    return factors_of(backend, arrays, saved.options.get("unit_diagonal"), conjugated)


def with_factors(problem: Problem, saved: SavedFactors, members: Host) -> Problem:
    """The problem of an attempt on saved factors, which may be one that factors their matrix again."""
    is_gone = saved.original is None
    is_needed = is_gone or problem.method.holds == "saved factors"
    factors = load_factors(problem.backend, saved, members) if is_needed else []
    return replace(problem, saved=Saved(factors, _factor_type(saved), is_gone))


def _require_orders(arrays: dict[str, Array]) -> None:
    """An order that is out of range would read outside a matrix. The members that failed hold -1."""
    for name in ("perm", "col_perm", "piv"):
        if name in arrays:
            rows = arrays["LU" if name == "piv" else "L"].shape[1]
            order = arrays[name].astype(np.int64)
            order[(order == -1).all(axis=1)] = np.arange(order.shape[1])
            is_order = name == "piv" or (np.sort(order, axis=1) == np.arange(rows)).all()
            if not (is_order and ((order >= 0) & (order < rows)).all()):
                raise InvalidInputError(
                    f"Its {name} is not an order of {rows} rows. Run cusolve factor again."
                )
            arrays[name] = order
