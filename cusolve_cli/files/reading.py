"""The flags that say how to read a file, checked before anything is read. Imports no NumPy."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from cusolve_cli.errors import UsageError

_CODES = {"f": "float", "c": "complex", "i": "int", "u": "uint"}
_SIZES = {"f": (2, 4, 8), "c": (8, 16), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}
_DTYPES = {f"{name}{8 * size}": f"{code}{size}" for code, name in _CODES.items() for size in _SIZES[code]}
_DTYPES |= {code: code for code in _DTYPES.values()} | {"single": "f4", "double": "f8"}
_PETSC_DTYPES = {name: code for name, code in _DTYPES.items() if code in ("f4", "f8", "c8", "c16")}
_PETSC_DTYPES |= {"f16": "f16", "float128": "f16", "c32": "c32", "complex256": "c32"}
_SHAPE = re.compile(r"\(?\s*[1-9][0-9]{0,17}(?:\s*[x×,]\s*[1-9][0-9]{0,17}){0,31},?\s*\)?", re.I)


class Raw(NamedTuple):
    """How a file of bare numbers is laid out. Each field is the flag of the same name."""

    shape: tuple[int, ...]
    """Empty where only --dtype is given, for a PETSc file."""
    dtype: str
    order: Literal["C", "F"] | None
    offset: int | None


class Reading(NamedTuple):
    """The flags that say how to read a file. Each field is the flag of the same name."""

    read_as: str | None = None
    fill: str | None = None
    """The other triangle may be blank in a table. Readers neither mirror nor transpose."""
    transpose: bool = False
    flatten: bool = False
    raw: Raw | None = None

    @property
    def petsc_dtype(self) -> str | None:
        return self.raw.dtype if self.raw and not self.raw.shape else None

    def flag_for(self, stored: str) -> str:
        """Name the --fill that takes this triangle of the file, given that --transpose comes first."""
        return "--fill " + ("lower" if (stored == "lower") != self.transpose else "upper")


NO_FLAGS = Reading()


def raw_of(
    read_as: str | None, shape: str | Sequence[int] | None, dtype: str | None, order: Any, offset: int | None
) -> Raw | None:
    """Return None if none of the flags applies."""
    if read_as != "raw":
        for flag, value in {"shape": shape, "order": order, "offset": offset}.items():
            if value is not None:
                raise UsageError(f"--{flag} needs --read-as raw.")
        if dtype is not None and (read_as or dtype not in _PETSC_DTYPES):
            raise UsageError(
                "--dtype needs --read-as raw, or is f4, f8, f16, c8, c16 or c32 for a PETSc file."
            )
        return None if dtype is None else Raw((), _PETSC_DTYPES[dtype], None, None)
    if shape is None:
        raise UsageError("--read-as raw needs --shape, as 50x40. Bare numbers do not give their own.")
    text = "x".join(map(str, shape)) if isinstance(shape, list | tuple) else str(shape)
    if not _SHAPE.fullmatch(text):
        raise UsageError(f"--shape is {shape!r}. Give sizes of 1 or more, as 50x40, or 10x50x40 for a stack.")
    dtype = "f8" if dtype is None else dtype
    byte_order = dtype[:1] if dtype.startswith(("<", ">")) else ""
    if (code := _DTYPES.get(dtype.removeprefix(byte_order))) is None:
        raise UsageError(
            f"--dtype is {dtype!r}. Give NumPy's name, as f8, f4, c16 or int32. >f8 is big-endian."
        )
    if order not in (None, "C", "F"):
        raise UsageError(f"--order is {order!r}. Give C for rows first, or F for columns first.")
    if offset is not None and not 0 <= offset < 2**62:
        raise UsageError(f"--offset is {offset}. Give a number of bytes, 0 or more.")
    return Raw(tuple(map(int, re.findall("[0-9]+", text))), byte_order + code, order, offset)
