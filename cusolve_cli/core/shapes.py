"""What the headers say of a job: its shapes and precision, checked before any value is read."""

import math
from dataclasses import dataclass

import numpy as np

from cusolve_cli.backends.layout import DType, complex_type, double_type, single_type
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.options import Options
from cusolve_cli.plan.facts import Facts
from cusolve_cli.sources import Header

_ROLES = {"solve": "The right-hand side", "eig": "The mass", "factor": "The matrix of --apply"}


@dataclass(frozen=True)
class SecondShape:
    """How B, the mass or C lines up with the stack."""

    members: int
    """1 if every member of A shares it."""
    rows: int
    columns: int
    is_vector: bool = False
    warning: str | None = None


def stored_type(dtype: DType) -> DType:
    """The LAPACK type that holds a file's values: integers are double, and float16 is single."""
    if dtype.kind not in "biufc":
        raise InvalidInputError(f"Its values are of type {dtype}, which is not numeric.")
    narrow = dtype.kind in "fc" and dtype.itemsize <= (8 if dtype.kind == "c" else 4)
    return single_type(dtype) if narrow else double_type(dtype)


def facts_of_header(header: Header, options: Options, count: int, mass: Header | None = None) -> Facts:
    if len(header.shape) < 2:
        what = f"a vector of {header.shape[0]} entries" if header.shape else "a single number"
        raise InvalidInputError(f"It holds {what}, and {options.command} needs a matrix.")
    m, n = header.shape[-2:]
    if options.transpose != options.adjoint:
        m, n = n, m
    for name in ("fill", "symmetrize"):
        if options.given(name) and m != n:
            raise InvalidInputError(f"--{name} needs a square matrix, and this one is {m}×{n}.")
    size = min(m, n)
    for name in ("largest", "smallest", "count"):
        if (getattr(options, name) or 0) > size:
            values = "singular values" if options.command == "svd" else "eigenvalues"
            raise InvalidInputError(
                f"--{name} is {getattr(options, name)}, but a {m}×{n} matrix has {size} {values}."
            )
    stored = stored_type(header.dtype)
    dtype = stored if mass is None else np.result_type(stored, stored_type(mass.dtype))
    if options.precision:
        dtype = single_type(dtype) if options.precision == "single" else double_type(dtype)
    return Facts((header.members, m, n), dtype, stored, header.entries, count=count)


def result_type(facts: Facts, second: Header | None) -> DType:
    return complex_type(facts.dtype) if second and second.dtype.kind == "c" else facts.dtype


def second_name(second: Header, options: Options) -> str:
    return f"{_ROLES[options.command]} {second.path or ''}".strip()


def second_shape(second: Header, leading: tuple[int, ...], rows: int, options: Options) -> SecondShape:
    """As in NumPy, an operand with two dimensions is one matrix, unless only a stack of vectors fits."""
    shape, members = second.shape, math.prod(leading)
    name = second_name(second, options)
    as_matrix = (*shape[:-2], shape[-1], shape[-2]) if options.transpose and len(shape) > 1 else shape
    fits = len(shape) > 1 and as_matrix[:-2] in ((), leading) and as_matrix[-2] == rows
    if options.mass:
        if not fits or as_matrix[-1] != rows:
            raise InvalidInputError(
                f"{name} has shape {as_matrix}, and A's order is {rows}: it must be {rows}×{rows}."
            )
        return SecondShape(math.prod(shape[:-2]), rows, rows)
    one_each = bool(leading) and shape == (*leading, rows)
    if fits:
        warning = (
            f"{name} is taken as one matrix for the whole stack. To give each matrix its own vector, save it "
            f"with shape {(*shape, 1)}."
        )
        return SecondShape(math.prod(shape[:-2]), rows, as_matrix[-1], warning=warning if one_each else None)
    if shape == (rows,) or one_each:
        return SecondShape(members if one_each else 1, rows, 1, is_vector=True)
    if as_matrix == (1, rows):
        return SecondShape(
            1, rows, 1, is_vector=True, warning=f"{name} is one row, and is taken as a vector."
        )
    stack = f" in each of its {' × '.join(map(str, leading))} matrices" if leading else ""
    raise InvalidInputError(f"{name} has shape {as_matrix}, but A has {rows} rows{stack}.")
