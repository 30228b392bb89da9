"""The kinds of value that flags take, and the flags that several commands share."""

import dataclasses
import numbers
import os
import re
from collections.abc import Callable
from typing import Any

from cusolve_cli.commands.declaration import Flag, Options, Values
from cusolve_cli.commands.method import Method
from cusolve_cli.memory import parse_bytes

METHOD, KEEP = "Method", "What to keep"
READING, _COMPUTING, _ITERATING = "Reading", "Device and accuracy", "Iterative methods"
JACOBI = ("tol", "max_sweeps", "no_sort")
"""The flags of the Jacobi methods."""
BATCHED_JACOBI_UP_TO = 32
"""The largest order that cuSOLVER's batched Jacobi routines take."""

LAPACK_NAMES = {
    "potrf": "cholesky",
    "getrf": "lu",
    "geqrf": "qr",
    "sytrf": "ldl",
    "sytrd": "tridiagonal",
    "gebrd": "bidiagonal",
}


def one_of(*choices: Any, **aliases: str) -> Values:
    advice = f"Choose from: {', '.join(map(str, choices))}"
    return Values(type(choices[0]), advice, None, choices, aliases)


def number(inside: Callable[[Any], bool], interval: str) -> Values:
    return Values(
        float, f"Give a number {interval}", lambda value: isinstance(value, numbers.Real) and inside(value)
    )


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and 1 <= int(value) < 2**31


class Size(str):
    """A number of bytes, with or without a unit."""


COUNT = Values(int, "Give a whole number, 1 or more", _is_count)
CUTOFF = number(lambda value: 0 <= value < 1, "from 0 to below 1")
PRECISION = one_of(
    "single", "double", "mixed", fp32="single", float32="single", fp64="double", float64="double"
)
FILE = Values(os.PathLike)
_SIZE = Values(Size, "Give a size, such as 500MB or 20GiB", parse_bytes, convert=parse_bytes)
_DEVICE = Values(str, "Use auto, cpu, gpu or gpu:N", re.compile(r"auto|cpu|gpu(:[0-9]+)?").fullmatch)


def switch(name: str, heading: str, help: str, **rules: Any) -> Flag:
    return Flag(name, heading, help, stacks=True, **rules)


def method_flag(methods: tuple[Method, ...], auto: str) -> Flag:
    """`auto` says how the method is chosen if none is named."""
    names = [method.name for method in methods]
    aliases = {alias: name for alias, name in LAPACK_NAMES.items() if name in names}
    text = f"auto (the default), {', '.join(names)}. {auto}"
    text += f" LAPACK's names work too: {', '.join(aliases)}." if aliases else ""
    return Flag("method", METHOD, text, "NAME", one_of("auto", *names, **aliases), "auto", stacks=True)


def tol_flag(help: str, heading: str = _ITERATING) -> Flag:
    return Flag("tol", heading, help, "X", number(lambda value: 0 < value < 1, "above 0 and below 1"))


def iteration_flags(iteration: str) -> tuple[Flag, ...]:
    return (
        tol_flag(f"Where the Jacobi or {iteration} iteration stops."),
        Flag("max_sweeps", _ITERATING, "The most Jacobi sweeps.", "N", COUNT),
        switch(
            "no_sort",
            _ITERATING,
            "Leave Jacobi's values unsorted. Excludes any selection of values.",
            excludes=("largest", "smallest", "near", "between", "energy"),
        ),
    )


def unit_diagonal_flag(more: str = "") -> Flag:
    text = (
        "Which LU factor has the unit diagonal, and whether its ones are stored: "
        f"stored-l (the default), stored-u, assumed-l or assumed-u. {more}"
    )
    modes = one_of("stored-l", "stored-u", "assumed-l", "assumed-u")
    return Flag("unit_diagonal", METHOD, text, "MODE", modes, stacks=True)


def engine_flag(help: str) -> Flag:
    names = one_of("auto", "cudss", "pardiso", "superlu")
    values = dataclasses.replace(names, convert=lambda name: None if name == "auto" else name)
    return Flag("engine", METHOD, f"Who factors a sparse matrix: {help}", "NAME", values, excludes=("dense",))


def engine_conflict(options: Options, factoring: set[str]) -> str | None:
    """`factoring` names the command's methods that factor a sparse matrix."""
    if options.engine and options.method not in {"auto", *factoring}:
        return f"--engine does not go with --method {options.method}, which makes no sparse factors."
    needed = "gpu" if options.engine == "cudss" else "cpu"
    if options.engine and options.device_kind not in ("auto", needed) and options.method != "refactor":
        return f"--engine {options.engine} runs only on the {needed.upper()}. Use --device {needed} or auto."
    return None


def precondition_flag(help: str, heading: str = _ITERATING) -> Flag:
    values = one_of("jacobi", "amg", "none")
    return Flag(
        "precondition", heading, help, "jacobi|amg|none", values, excludes=("engine",), on_cpu=("amg",)
    )


FILLS = ("lower", "upper")
FILL = Flag(
    "fill",
    READING,
    "Read only that triangle, and take the other as its mirror.",
    "lower|upper",
    one_of(*FILLS),
    excludes=("symmetrize",),
)
FLATTEN = Flag(
    "flatten", READING, "An array of three or more dimensions is one matrix: its first axis by the rest."
)


def common_flags(more_on_precision: str = "") -> tuple[Flag, ...]:
    """How A is read, where the work runs, and how it is checked."""
    flags = (
        FILL,
        Flag(
            "no_conjugate",
            READING,
            "With --fill, mirror a complex triangle without conjugating it.",
            needs=("fill",),
        ),
        Flag("symmetrize", READING, "Take (A + A^H)/2, for a matrix that is Hermitian but for rounding."),
        Flag("transpose", READING, "The files hold plain transposes, as HDF5 from Fortran or Julia does."),
        FLATTEN,
        Flag("dense", READING, "Treat a sparse matrix as dense."),
        Flag(
            "device",
            _COMPUTING,
            "auto (the default, or $CUSOLVE_DEVICE), cpu, gpu or gpu:N. auto takes the GPU where the job "
            "repays its start-up; gpu never falls back. Many inputs take a list: gpu:0,gpu:1.",
            "DEVICE",
            _DEVICE,
            "auto",
        ),
        Flag(
            "precision",
            _COMPUTING,
            f"single or double. The default is the file's own. {more_on_precision}".strip(),
            "NAME",
            PRECISION,
        ),
        Flag(
            "memory",
            _COMPUTING,
            "The most that a job may hold, as 500MB or 20GiB. The default is what is free.",
            "SIZE",
            _SIZE,
        ),
        Flag(
            "check",
            _COMPUTING,
            "auto (the default) is exact where that is cheap, and uses seeded probes where it is not. "
            "full is always exact. none checks nothing.",
            "MODE",
            one_of("auto", "full", "none"),
            "auto",
        ),
    )
    return tuple(dataclasses.replace(flag, stacks=True) for flag in flags)
