"""`cusolve func`. Each function is a command of its own, which names its results and its records."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from cusolve_cli.commands import eig, flags, svd
from cusolve_cli.commands.declaration import Benchmark, Case, Command, Degrees, Flag, Options, Sweep
from cusolve_cli.commands.factor import square_rungs
from cusolve_cli.commands.method import Method, Rung

CHOLESKY = Method("cholesky", "dense.inverse:by_cholesky", 5, 3, needs="hermitian")
LU = Method("lu", "dense.inverse:by_lu", 5, 5, needs="square")
QR = Method("qr", "dense.inverse:by_qr", 6, 9, needs="square")
RCOND = Flag(
    "rcond",
    flags.METHOD,
    "Singular values or eigenvalues below X times the largest count as zero. The default is rounding.",
    "X",
    flags.CUTOFF,
    stacks=True,
)
_DESCRIPTION = """Find a function of each matrix, check it, and write it to NAME.inv/ and so on.

    \b
    inv      X    A X = I
    pinv     X    the pseudoinverse, for any shape and rank
    sqrt     X    X X = A, for a Hermitian semidefinite A
    invsqrt  X    the pseudoinverse of that root
    polar    U P  A = U P, with U orthonormal and P semidefinite
    null     X    orthonormal columns that span the null space
    """
_EXAMPLES = (
    ("The inverse, to ./A.inv/", "cusolve func inv A.npy"),
    ("S^-1/2 of a nearly dependent basis", "cusolve func invsqrt S.npy --rcond 1e-8 -o X.npy"),
    ("Print a null space", "cusolve func null A.csv -o -"),
)


class Function(Command):
    def __reduce__(self) -> tuple[Any, ...]:
        """A worker looks it up by name, as it does a command."""
        return _named, (self.name,)


def _named(name: str) -> Function:
    return FUNCTIONS[name]


def _flags(methods: tuple[Method, ...]) -> tuple[Flag, ...]:
    auto = "inv takes the first three, sqrt and invsqrt the last two, and the others the rest."
    return flags.method_flag(methods, auto), RCOND, *flags.common_flags()


def _function(
    name: str,
    arrays: Mapping[str, Degrees],
    methods: tuple[Method, ...],
    empty: str = "adjoint_shape",
    **more: Any,
) -> Function:
    return Function(
        name,
        summary="Find an inverse, a square root, polar factors or a null space.",
        description=_DESCRIPTION,
        examples=_EXAMPLES,
        flags=_flags(methods),
        methods=methods,
        arrays=lambda options, method: arrays,
        check=f"functions:check_{name}",
        empty=f"dense.empty:{empty}",
        **more,
    )


def _built_on(
    methods: tuple[Method, ...],
    ladder: Callable[[Case], list[Rung]],
    name: str,
    arrays: Mapping[str, Degrees],
    stacks: bool = True,
    **more: Any,
) -> Function:
    """A function that starts with another command's decomposition, and has its methods and its ladder."""
    run = f"dense.functions:{name}"
    own = {
        one.name: one.but(run=run, flags=(), copies=one.copies + 1, stacks=stacks and one.stacks)
        for one in methods
    }

    def own_ladder(case: Case) -> list[Rung]:
        return [Rung(own[method.name], reason) for method, reason in ladder(case)]

    return _function(name, arrays, tuple(own.values()), ladder=own_ladder, **more)


def _hermitian_ladder(case: Case) -> list[Rung]:
    facts, n = case.facts, case.facts.shape[1]
    wins = case.on_gpu and eig.two_stage_wins(n, n, facts.dtype, facts.fast_doubles)
    fastest = [Rung(eig.TWO_STAGE, "fastest for a Hermitian matrix of this size")] * wins
    return [*fastest, Rung(eig.SYEVD, "the matrix is Hermitian")]


def _inverse_ladder(case: Case) -> list[Rung]:
    return [*square_rungs(case, CHOLESKY, LU), Rung(QR, "QR is stable where elimination grows")]


def _inverse_conflict(options: Options) -> str | None:
    return None if options.rcond is None else "--rcond does not go with inv, which drops nothing. Use pinv."


_by_svd = partial(_built_on, (svd.GRAM, svd.GESVD, svd.GESVDJ, svd.GESDD), svd.ladder)
_root = partial(
    _built_on,
    (eig.SYEVD, eig.TWO_STAGE),
    _hermitian_ladder,
    any_shape="func polar takes any matrix, and its P is the square root of AᴴA.",
    benchmark=Benchmark({"auto": "definite"}),
)
FUNCTIONS = {
    function.name: function
    for function in (
        _function(
            "inv",
            {"X": (-1, 0)},
            (CHOLESKY, LU, QR),
            ladder=_inverse_ladder,
            conflict=_inverse_conflict,
            sweeps=(Sweep.of(LU, "inverse", "Inverse"),),
            benchmark=Benchmark({"auto": "well-conditioned"}),
            any_shape="func pinv takes any shape.",
            if_singular="Use func pinv for its pseudoinverse",
        ),
        _by_svd("pinv", {"X": (-1, 0)}),
        _by_svd("polar", {"U": (0, 0), "P": (1, 0)}, empty="polar", more_entries=lambda _, m, n: 3 * n * n),
        # As one stack, small inputs would be padded to the widest null space among them.
        _by_svd("null", {"X": (0, 0)}, stacks=False, empty="null", more_entries=lambda _, m, n: 4 * n * n),
        _root("sqrt", {"X": (0.5, 0)}),
        _root("invsqrt", {"X": (-0.5, 0)}),
    )
}
_METHODS = {method.name: method for function in FUNCTIONS.values() for method in function.methods}
ANY_FUNCTION = dataclasses.replace(FUNCTIONS["inv"], name="func", flags=_flags(tuple(_METHODS.values())))
"""What the command line parses, before it knows the function."""
