"""What a set of named arrays claims to be: its form, with its arrays under cusolve's names and shapes."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cusolve_cli.backends.layout import Host, host_array
from cusolve_cli.commands.check import (
    EIGENPAIRS,
    EIGENVALUES,
    FORMS,
    OF_FUNCTIONS,
    SINGULAR_VALUES,
    SOLUTION,
    Form,
    with_method,
)
from cusolve_cli.commands.declaration import Options, flag_name
from cusolve_cli.errors import InvalidInputError, UsageError
from cusolve_cli.judge.rounding import Rounding, rounding_of
from cusolve_cli.sources import Source, dense_on_host, is_sparse, stored_type, transposed

ORDERS = ("perm", "col_perm", "piv")
SELECTIONS = ("largest", "smallest", "near", "by", "between")
_ONLY_OF_EIG = ("mass", "type", "smallest", "near", "by", "between")
# Of the flags that made one of cusolve's own results, these say what problem it answers.
_INHERITED = (
    *("fill", "no_conjugate", "symmetrize", "transpose", "adjoint", "unit_diagonal"),
    *("type", "rcond", "min_norm", "ridge", "tol", "precision", *SELECTIONS),
)


@dataclass(frozen=True)
class Given:
    """A result as it was handed in."""

    name: str
    """For messages: its path, or the Python argument."""
    arrays: Mapping[str, Source]
    made_with: Mapping[str, Any] = field(default_factory=dict)
    """If cusolve made it, what is known of that run, as `Options.as_dict` has it."""


@dataclass(frozen=True)
class Claim:
    """A claim that these arrays are a result of this form for this matrix, under these flags."""

    form: Form
    a: Source
    second: Source | None
    arrays: Mapping[str, Any]
    """On the host: (batch, length), (batch, rows, columns) or sparse. They may not fit A."""
    flags: Mapping[str, Any]
    names: Mapping[str, str]
    """What the user calls each array."""
    rounding: Rounding
    has_permutation_matrix: bool = False
    """Whether an order came as a matrix. Programs differ on whether that multiplies A or its factors."""
    tolerance: float = 0
    """The residual at which its computation stopped. `flags["tol"]` also allows for printing."""

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of A, as the flags read it."""
        m, n = self.a.header.shape[-2:]
        return (n, m) if bool(self.flags.get("transpose")) != bool(self.flags.get("adjoint")) else (m, n)

    def with_arrays(self, **arrays: Any) -> "Claim":
        return dataclasses.replace(self, arrays={**self.arrays, **arrays})

    def with_flags(self, **flags: Any) -> "Claim":
        return dataclasses.replace(self, flags={**self.flags, **flags})

    def without_selection(self) -> "Claim":
        return self.with_flags(**dict.fromkeys(self.flags.keys() & set(SELECTIONS)))


def claim_of(a: Source, second: Source | None, given: Given, options: Options) -> Claim:
    form, names = _recognized(given, options)
    sources = {name: given.arrays[own] for name, own in names.items()}
    stack, axes, arrays = a.header.shape[:-2], {**form.axes, **form.optional}, {}
    has_permutation_matrix = False
    for name, source in sources.items():
        values = source.read()
        if is_sparse(values) and (stack or name not in form.bands or set(form.bands) - {"L", "U"}):
            values = dense_on_host(values)
        values = values if is_sparse(values) else _as_stack(host_array(values), stack, names[name], given)
        if len(axes[name]) == 1 and values.ndim == 3:
            has_permutation_matrix |= name in ORDERS and min(values.shape[1:]) > 1
            values = _as_vectors(name, values)
        elif len(axes[name]) == 2 and not is_sparse(values):
            values = values[:, :, None] if values.ndim == 2 else values
        arrays[name] = values if name in ORDERS else values.astype(stored_type(values.dtype), copy=False)
    if names.get("Vh", "").lower() == "v":
        arrays["Vh"] = transposed(arrays["Vh"]).conj()
    rounding = rounding_of([(sources[name].header, arrays[name]) for name in arrays if name not in ORDERS])
    flags = _flags(form, given, options, rounding) | ({"center": True} if "mean" in arrays else {})
    if stack and ("between" in flags or ("energy" in given.made_with and not arrays["S"].all())):
        raise InvalidInputError(f"{given.name}: each member has its own count of values. Check each alone.")
    if form is SOLUTION:
        cutoff = rank_cutoff(a.header.shape, flags["precision"])
        flags = with_method(flags, given.made_with.get("method"), cutoff)
    tolerance = options.tol or given.made_with.get("tol", 0)
    return Claim(form, a, second, arrays, flags, names, rounding, has_permutation_matrix, tolerance)


def with_lone_array_named(given: Given, options: Options) -> Given:
    """One array with no telling name is X, but under a flag that only eig takes it is W."""
    if len(given.arrays) != 1 or options.rhs or options.func or not any(map(options.given, _ONLY_OF_EIG)):
        return given
    if any(_names_in(form, given).keys() >= form.axes.keys() for form in (SINGULAR_VALUES, EIGENVALUES)):
        return given
    (source,) = given.arrays.values()
    is_vectors = _names_in(EIGENPAIRS, given).keys() == {"V"}
    return given if is_vectors else dataclasses.replace(given, arrays={"W": source})


def rank_cutoff(shape: tuple[int, ...], precision: Any) -> float:
    """The share of the largest singular value below which this precision cannot tell one from zero."""
    return max(shape[-2:]) * float(np.finfo(precision).eps)


def _recognized(given: Given, options: Options) -> tuple[Form, dict[str, str]]:
    function = options.func or str(given.made_with.get("command"))
    forms = [OF_FUNCTIONS[function]] if function in OF_FUNCTIONS else [SOLUTION] if options.rhs else FORMS
    if "QhC" in given.arrays:
        raise InvalidInputError(f"{given.name}: it holds QhC in place of Q. Factor without --apply to check.")
    for form in forms:
        if (names := _names_in(form, given)).keys() >= form.axes.keys():
            return form, names
    if len(given.arrays) == 1 and (lone := [form for form in forms if list(form.axes) == ["X"]]):
        return lone[0], {"X": next(iter(given.arrays))}
    wanted = "; ".join(dict.fromkeys(" ".join(form.axes) for form in forms))
    held = ", ".join(map(repr, list(given.arrays)[:12])) or "no array"
    raise InvalidInputError(f"{given.name}: it holds {held}, and a result has arrays named {wanted}.")


def _names_in(form: Form, given: Given) -> dict[str, str]:
    """Match the form's names to the given ones: exactly, else in another case, else by an alias."""
    own = [*form.axes, *form.optional]
    names = {name: name for name in own if name in given.arrays}
    for spellings in ({name.lower(): name for name in own}, form.aliases):
        for held in given.arrays:
            if held.lower() in spellings and held not in names.values():
                names.setdefault(spellings[held.lower()], held)
    return {name: names[name] for name in own if name in names}


def _as_stack(values: Host, stack: tuple[int, ...], name: str, given: Given) -> Host:
    rest = values.shape[len(stack) :]
    if values.shape[: len(stack)] != stack or len(rest) > 2:
        held = f"a stack of shape {stack}" if stack else "one matrix"
        raise InvalidInputError(f"{given.name}: {name} has shape {values.shape}, and A is {held}.")
    return values.reshape(math.prod(stack), *rest or (1,))


def _as_vectors(name: str, matrices: Host) -> Host:
    """Make vectors of rows, columns, diagonal or permutation matrices. Any other stays, and will not fit."""
    if 1 in matrices.shape[1:] and not (name == "S" and not matrices.reshape(len(matrices), -1)[:, 1:].any()):
        return matrices.reshape(len(matrices), -1)
    if name in ORDERS:
        is_permutation = np.isin(matrices, (0, 1)).all() and (matrices.sum(axis=2) == 1).all()
        return matrices.argmax(axis=1 if name == "col_perm" else 2) if is_permutation else matrices
    diagonals = matrices.diagonal(axis1=1, axis2=2)
    return diagonals if np.count_nonzero(diagonals) == np.count_nonzero(matrices) else matrices


def _flags(form: Form, given: Given, options: Options, rounding: Rounding) -> dict[str, Any]:
    """Take the flags that made the result, and let the user's overrule them."""
    command, made_with = form.command, given.made_with
    if made_with.get("mass") and not options.mass:
        raise UsageError(f"{given.name} was made with --mass. Give that here too.")
    typed = {name: getattr(options, name) for name in options.as_dict() if name not in ("command", "method")}
    flags = {name: made_with[name] for name in _INHERITED if name in made_with}
    if flags.get("precision") == "mixed":
        del flags["precision"]
    if "near" in flags:
        flags["near"] = complex(*flags["near"])
    if typed.keys() & set(SELECTIONS):
        flags = {name: value for name, value in flags.items() if name not in SELECTIONS}
    if form is SOLUTION and options.largest and not options.rhs:
        raise UsageError(
            f"{given.name} may hold eigenvalues or singular values. For eigenvalues, add --by real or "
            "--by modulus. For singular values, give a folder or container in which the array is named S."
        )
    for name in typed.keys() - {"rhs", "func", "tol"}:
        if not command.takes(name):
            raise UsageError(f"{flag_name(name)} does not go with the {form.name} that {given.name} holds.")
        flags[name] = typed[name]
    flags.setdefault("precision", "single" if rounding.is_single else "double")
    flags["tol"] = options.tol or max(flags.get("tol", 0), rounding.tol) or None
    return flags
